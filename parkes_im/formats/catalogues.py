"""Galaxy catalogues: FITS, ECSV, IPAC or VOTable tables, or text with a line of column names."""

import csv
import logging
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy import units
from astropy.coordinates import Angle, SkyCoord
from astropy.io import ascii as text_tables
from astropy.table import Table
from astropy.utils.data import get_readable_fileobj

from parkes_im.errors import TaskError, naming
from parkes_im.formats.products import open_fits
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
_UNITS = dict.fromkeys(("deg", "degs", "degree", "degrees", "dms", "ddmmss"), units.deg)
_UNITS |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "hms", "hhmmss", "hourangle"), units.hourangle)
_UNITS |= dict.fromkeys(("rad", "radian", "radians"), units.rad) | {"arcmin": units.arcmin, "arcsec": units.arcsec}
_EPOCH = re.compile("j?2000(?:0)?|icrs|fk5|b?1950(?:0)?|fk4")
_DECORATED = re.compile(rf"(.*?)(?:in)?(?:decimal)?({'|'.join(_UNITS)})?")
_SEXAGESIMAL = re.compile(r"[: hd]|\u00b0.")
_SUMMARY = re.compile(r"\W*((grand |sub)?totals?|sum|mean|average|median|count)\b", re.IGNORECASE)
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "-", "--", "#n/a")
_STRUCTURED = {
    ".fits": "fits",
    ".fit": "fits",
    ".fts": "fits",
    ".ecsv": "ascii.ecsv",
    ".tbl": "ascii.ipac",
    ".ipac": "ascii.ipac",
    ".vot": "votable",
    ".xml": "votable",
}
_PREAMBLE_LINES = 1000


class _Name(NamedTuple):
    """What a heading such as `RA_J2000 (deg)` says."""

    bare: str
    unit: str
    epoch: int | None

    @classmethod
    def of(cls, heading: str) -> "_Name":
        text = re.sub("[^a-z0-9]", "", heading.lower().replace("\u00b0", "deg"))
        match = _DECORATED.fullmatch(_EPOCH.sub("", text))
        assert match
        return cls(match[1], match[2] or "", max(_epochs(text), default=None))


def read_catalogue(path: Path | str, *, redshifts: bool = True) -> Catalogue:
    """Read RA and Dec, Z and any WEIGHT, under their usual names.

    Positions come out as ICRS degrees, whatever unit and epoch (J2000 or B1950) the file states. Rows that lack a
    value, and rows of totals, are left out. Randoms need no `redshifts`.
    """
    with naming(path):
        rows = _read_table(Path(path))
        names = {role: _find(role, rows.colnames) for role in _NAMES}
        if absent := [role for role in ("RA", "DEC", "Z")[: 2 + redshifts] if not names[role]]:
            raise TaskError(f"has no column {' or '.join(absent)}, only {', '.join(rows.colnames[:30])}")
        columns = {role: _numbers(rows[name], role) for role, name in names.items() if name}
        if _ends_with_totals(columns.values()):
            log.warning("%s: the last row holds the totals or means of the others, and is left out", path)
            columns = {role: values[:-1] for role, values in columns.items()}
        good = np.all([np.isfinite(values) for values in columns.values()], 0) & (columns.get("Z", 0) > -0.1)
        if not good.any():
            raise TaskError(f"no row has a value in each of {', '.join(filter(None, names.values()))}")
        if not good.all():
            log.warning("%s: %d of %d rows lack a value and are left out", path, (~good).sum(), good.size)
        for role, values in columns.items():
            if (wrong := np.flatnonzero(good & (values != values.clip(*_RANGES[role])))).size:
                raise TaskError(f"row {wrong[0] + 1} has {role} = {values[wrong[0]]:g}, which is out of range")
        kept = {role: values[good] for role, values in columns.items()}
        if _is_b1950(rows, names["RA"], names["DEC"]):
            places = SkyCoord(kept["RA"], kept["DEC"], unit="deg", frame="fk4").icrs
            kept |= {"RA": places.ra.deg, "DEC": places.dec.deg}
        return Catalogue(kept["RA"], kept["DEC"], kept.get("Z"), kept.get("WEIGHT"))


def _read_table(path: Path) -> Table:
    structured = _STRUCTURED.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    try:
        if structured == "fits":
            with open_fits(path) as hdus:
                return Table.read(hdus).copy()
        if structured:
            return Table.read(path, format=structured)
        with get_readable_fileobj(str(path.resolve()), "binary") as stream:  # it may be compressed
            return _read_text(stream.read().decode("utf-8-sig", "replace"))
    except (OSError, EOFError, zlib.error, ValueError, TypeError, csv.Error) as error:
        raise TaskError(f"cannot be read as a table: {' '.join(str(error).split())[:200]}") from error


def _read_text(text: str) -> Table:
    """The table under the line that names the most of our columns, whatever titles or comments come before it."""
    lines = text.splitlines()
    found = [(number, *_heading(line)) for number, line in enumerate(lines[:_PREAMBLE_LINES])]
    number, header, delimiter, count = max(found, key=lambda heading: heading[3], default=(0, "", "", 0))
    if not count:
        raise TaskError("no line names the columns RA, DEC and Z; a catalogue is FITS, or UTF-8 text with such a line")
    body = [row for row in lines[number + 1 :] if row.strip(f"{delimiter} \t-=:#") and row != lines[number]]
    body = [row.replace("\t", " ") for row in body] if delimiter == " " else body
    start = next((n for n, row in enumerate(body) if _holds_values(row)), len(body))
    values = [row for row in body[start:] if not _SUMMARY.match(row)]
    if len(values) < len(body) - start:
        log.warning("a catalogue's rows of totals are left out: %d", len(body) - start - len(values))
    table = text_tables.read([header, *values], format="basic", delimiter=delimiter, guess=False)
    for row in body[:start]:
        _note_units(table, _cells(row.strip("# "), delimiter))
    table.meta["comments"] = lines[:number] + body[:start]
    return table


def _holds_values(row: str) -> bool:
    """Comments and rows of units do not."""
    return not row.lstrip().startswith("#") and bool(re.search(r"\d", _EPOCH.sub("", row.lower()).replace("s-1", "")))


def _note_units(table: Table, cells: list[str]) -> None:
    """Give RA and Dec their units, if `cells` is a row of units. Between spaces, a missing unit leaves no cell."""
    stated = [name.unit if not name.bare else "" for name in map(_Name.of, cells)]
    angles = [name for name in table.colnames if name in (_find("RA", table.colnames), _find("DEC", table.colnames))]
    if len(cells) == len(table.colnames):
        stated = [stated[table.colnames.index(name)] for name in angles]
    elif len(stated := [unit for unit in stated if unit]) != len(angles):
        if any(_UNITS[unit] != units.deg for unit in stated):
            raise TaskError(f"the units {' '.join(cells)!r} do not line up with the columns; give one for each")
        return
    for name, unit in zip(angles, stated, strict=True):
        table[name].meta.update({"unit": unit} if unit else {})


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _heading(line: str) -> tuple[str, str, int]:
    """The line as a heading, its delimiter, and how many of our columns it names; none unless RA and Dec are two."""
    delimiter = next((mark for mark in "\t;|," if mark in line), " ")
    header = line.strip("# ") if delimiter != " " else re.sub(r" +(?=[(\[])", "", line.strip("# "))
    names = {_Name.of(name).bare for name in _cells(header, delimiter)}
    roles = {role for role, spellings in _NAMES.items() if names.intersection(spellings)}
    return header, delimiter, len(roles) * (roles >= {"RA", "DEC"})


def _epochs(text: str) -> set[int]:
    return {1950 if "1950" in word or word == "fk4" else 2000 for word in _EPOCH.findall(text.lower())}


def _is_b1950(rows: Table, ra: str, dec: str) -> bool:
    """Going by the columns' names, or else their descriptions, the FITS cards or the comments."""
    stated = {epoch for name in (ra, dec) if (epoch := _Name.of(name).epoch)}
    if not stated and not any(_Name.of(name).epoch == 1950 for name in rows.colnames):
        cards = [str(rows.meta.get(key, "")) for key in ("EQUINOX", "EPOCH", "RADESYS", "RADECSYS")]
        comments = re.findall(r"(?i)b1950|j2000|icrs|fk[45]|(?:equinox|epoch)\W+\d{4}", str(rows.meta.get("comments")))
        stated = _epochs(rows[ra].description or "") or _epochs(" ".join(cards)) or _epochs(" ".join(comments))
    if len(stated) > 1:
        raise TaskError(f"{ra} and {dec} could be B1950 or J2000; name them RA_B1950 and DEC_B1950, or _J2000")
    return stated == {1950}


def _ends_with_totals(columns: Iterable[Floats]) -> bool:
    """Whether the last row is a spreadsheet's sums or means of the rows above, without a label to say so."""
    return all(
        np.isfinite(values).sum() > 3
        and np.isclose(values[-1], [np.nansum(values[:-1]), np.nanmean(values[:-1])], rtol=1e-4, atol=1e-4).any()
        for values in columns
    )


def _find(role: str, names: Iterable[str]) -> str:
    """The column for `role`. One that says it is J2000 comes first: beside it, a bare `ra` is often B1950."""
    spellings = _NAMES[role]
    found = {name: parts for name in names if (parts := _Name.of(name)).bare in spellings}
    if role == "Z":  # beside Z, z is a magnitude; but so it often is beside `redshift`
        rivals = [name for name, parts in found.items() if parts.bare in ("z", "redshift", "zspec", "specz")]
        if len(rivals) > 1:
            raise TaskError(f"{' and '.join(rivals)} could each be the redshift; keep one")
    epochs = 2000, None, 1950
    return min(found, key=lambda name: (epochs.index(found[name].epoch), spellings.index(found[name].bare)), default="")


def _numbers(column: Any, role: str) -> Floats:
    """The column in degrees, or as it is, with NaN for blanks."""
    if column.ndim > 1:
        raise TaskError(f"the column {column.name} has several values a row")
    unit = _angle_unit(column) if role in ("RA", "DEC") else ""
    scale = _UNITS[unit].to(units.deg) if unit else 1.0
    if column.dtype.kind in "fiu":
        return np.asarray(np.ma.filled(np.ma.array(column, float), np.nan)) * scale
    texts = np.char.strip(np.ma.filled(np.ma.array(column), "").astype(str)).tolist()
    sixtieths = {"RA": units.deg if unit in ("dms", "ddmmss") else units.hourangle, "DEC": units.deg}.get(role)
    values = np.empty(len(texts))
    for row, text in enumerate(texts):
        try:
            values[row] = _number(text, scale, sixtieths)
        except ValueError:
            raise TaskError(f"row {row + 1} has {role} = {text[:40]!r}, which is not a number") from None
    return values


def _angle_unit(column: Any) -> str:
    """The unit that the column's name, a row of units or the table's own metadata gives, if any does."""
    declared = _Name.of(str(column.unit or ""))
    if declared.bare and column.dtype.kind in "fiu":
        raise TaskError(f"the column {column.name} is in {column.unit}; give degrees, hours or radians")
    return _Name.of(column.name).unit or column.meta.get("unit") or declared.unit


def _number(text: str, scale: float, sixtieths: units.UnitBase | None) -> float:
    """A decimal, with a point or a comma, times `scale`; or degrees from a sexagesimal angle in `sixtieths`."""
    plain = text.replace(",", ".").replace("\u2212", "-")
    if plain.lower() in _BLANKS:
        return np.nan
    if sixtieths and _SEXAGESIMAL.search(plain):
        return Angle(plain, sixtieths).deg
    return float(plain.removesuffix("\u00b0")) * scale
