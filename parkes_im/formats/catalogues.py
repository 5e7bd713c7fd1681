"""Galaxy catalogues: FITS, ECSV or VOTable tables, or text with a line of column names."""

import csv
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import Angle
from astropy.io import ascii as text_tables
from astropy.table import Table

from parkes_im.errors import TaskError, naming
from parkes_im.power.galaxies import Catalogue
from parkes_im.scan import Floats

log = logging.getLogger(__name__)

# Spellings of each column, the most trusted first, in lower case and without punctuation, epoch or unit.
_NAMES = {
    "RA": ("ra", "rightascension", "alpha", "targetra", "plugra"),
    "DEC": ("dec", "de", "decl", "declination", "delta", "targetdec", "plugdec"),
    "Z": ("z", "redshift", "zspec", "specz", "zhelio", "zobs"),
    "WEIGHT": ("weight", "weights"),
}
_RANGES = {"RA": (-360, 360), "DEC": (-90, 90), "Z": (-0.1, 100), "WEIGHT": (0, np.inf)}
_UNITS = {"deg": units.deg, "degrees": units.deg, "rad": units.rad, "radians": units.rad}
_UNITS |= dict.fromkeys(("h", "hr", "hours", "hms", "hourangle"), units.hourangle)
_DECORATED = re.compile(rf"(.+?)(?:j?2000|icrs)?({'|'.join(_UNITS)}|dms)?")
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "-", "--", "#n/a")
_STRUCTURED = {
    ".fits": "fits",
    ".fit": "fits",
    ".fts": "fits",
    ".ecsv": "ascii.ecsv",
    ".vot": "votable",
    ".xml": "votable",
}
_PREAMBLE_LINES = 1000


def read_catalogue(path: Path | str, *, redshifts: bool = True) -> Catalogue:
    """Read RA and Dec (J2000), Z and any WEIGHT. Rows that lack one are left out. Randoms need no `redshifts`."""
    with naming(path):
        rows = _read_table(Path(path))
        names = {role: _find(role, rows.colnames) for role in _NAMES}
        if absent := [role for role in ("RA", "DEC", "Z")[: 2 + redshifts] if not names[role]]:
            raise TaskError(f"has no column {' or '.join(absent)}, only {', '.join(rows.colnames[:30])}")
        columns = {role: _numbers(rows[name], role) for role, name in names.items() if name}
        good = np.all([np.isfinite(values) for values in columns.values()], 0) & (columns.get("Z", 0) > -0.1)
        if not good.any():
            raise TaskError(f"no row has a value in each of {', '.join(filter(None, names.values()))}")
        if not good.all():
            log.warning("%s: %d of %d rows lack a value and are left out", path, (~good).sum(), good.size)
        for role, values in columns.items():
            if (wrong := np.flatnonzero(good & (values != values.clip(*_RANGES[role])))).size:
                raise TaskError(f"row {wrong[0] + 1} has {role} = {values[wrong[0]]:g}, which is out of range")
        kept = {role: values[good] for role, values in columns.items()}
        return Catalogue(kept["RA"], kept["DEC"], kept.get("Z"), kept.get("WEIGHT"))


def _read_table(path: Path) -> Table:
    structured = _STRUCTURED.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    try:
        return Table.read(path, format=structured) if structured else _read_text(path.read_text("utf-8-sig", "replace"))
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise TaskError(f"cannot be read as a table: {' '.join(str(error).split())[:200]}") from error


def _read_text(text: str) -> Table:
    """The table under the line that names the most of our columns, whatever titles or comments come before it."""
    lines = text.splitlines()
    found = [(number, *_heading(line)) for number, line in enumerate(lines[:_PREAMBLE_LINES])]
    number, header, delimiter, count = max(found, key=lambda heading: heading[3], default=(0, "", "", 0))
    if not count:
        raise TaskError("no line names the columns RA, DEC and Z; a catalogue is FITS, or UTF-8 text with such a line")
    body = [row for row in lines[number + 1 :] if row.strip(f"{delimiter} \t-=:") and row != lines[number]]
    if body and not re.search(r"\d", body[0]) and re.search("deg|h:m", body[0]):  # a row of units, as VizieR writes
        del body[0]
    body = [row.replace("\t", " ") for row in body] if delimiter == " " else body
    return text_tables.read([header, *body], format="basic", delimiter=delimiter, guess=False)


def _heading(line: str) -> tuple[str, str, int]:
    """The line as a heading, its delimiter, and how many of our columns it names; none unless RA and Dec are two."""
    delimiter = next((mark for mark in "\t;|," if mark in line), " ")
    header = line.strip("# ") if delimiter != " " else re.sub(r" +(?=[(\[])", "", line.strip("# "))
    names = {_parts(name)[0] for name in next(csv.reader([header], delimiter=delimiter, skipinitialspace=True), [])}
    roles = {role for role, spellings in _NAMES.items() if names.intersection(spellings)}
    return header, delimiter, len(roles) * (roles >= {"RA", "DEC"})


def _parts(name: str) -> tuple[str, str]:
    """The bare name and the unit in a heading such as `RA_J2000 (deg)`."""
    match = _DECORATED.fullmatch(re.sub("[^a-z0-9]", "", name.lower()))
    return (match[1], match[2] or "") if match else ("", "")


def _find(role: str, names: Iterable[str]) -> str:
    for spelling in _NAMES[role]:
        found = [name for name in names if _parts(name)[0] == spelling]
        # Beside Z, z is a magnitude; but so it often is beside `redshift`.
        rivals = [name for name in names if role == "Z" and _parts(name)[0] in ("redshift", "zspec", "specz")]
        if role == "Z" and len({*found, *rivals}) > 1 and found:
            raise TaskError(f"{' and '.join(dict.fromkeys(found + rivals))} could each be the redshift; keep one")
        if found:
            return found[0]
    return ""


def _numbers(column: Any, role: str) -> Floats:
    """The column in degrees, or as it is, with NaN for blanks."""
    unit = _UNITS.get(_parts(column.name)[1]) or _UNITS.get(str(column.unit).lower(), column.unit)
    if column.ndim > 1:
        raise TaskError(f"the column {column.name} has several values a row")
    if column.dtype.kind in "fiu":
        values: Floats = np.ma.filled(np.ma.array(column, float), np.nan)
    else:
        texts = np.char.strip(np.ma.filled(np.ma.array(column), "").astype(str))
        values = np.array([_number(text, role, row) for row, text in enumerate(texts.tolist(), 1)])
        if role in ("RA", "DEC") and any(re.search("[: hd]", text) for text in texts[np.isfinite(values)].tolist()):
            return values
    if role in ("RA", "DEC") and isinstance(unit, units.UnitBase) and unit.is_equivalent(units.deg):
        return np.asarray(values) * unit.to(units.deg)
    return np.asarray(values)


def _number(text: str, role: str, row: int) -> float:
    """A decimal, with a point or a comma; or degrees from a sexagesimal angle, whose RA is in hours."""
    plain = text.replace(",", ".").replace("\u2212", "-")
    try:
        if plain.lower() in _BLANKS:
            return np.nan
        if role in ("RA", "DEC") and re.search("[: hd]", plain):
            return Angle(plain, units.hourangle if role == "RA" else units.deg).deg
        return float(plain.removesuffix("\u00b0"))
    except ValueError:
        raise TaskError(f"row {row} has {role} = {text[:40]!r}, which is not a number") from None
