"""What the rows of an SDFITS table hold, in either dialect, and how they fall into blocks."""

import math
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats import rows as tabular
from parkes_im.formats.base import Limits, check_channels
from parkes_im.formats.conventions import (
    DAY_S,
    FITS_POLS,
    GBT_SPECSYS,
    HERTZ,
    geocentric,
    iso_to_mjd,
    site_of,
)
from parkes_im.formats.fits_bytes import Header, Table
from parkes_im.formats.rows import label, rank_within
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Site

FLAG_COLUMNS = {"atnf": "FLAGGED", "gbt": "FLAGS"}
MASK_COLUMNS = (*FLAG_COLUMNS.values(), "RESTORED")
AXES = range(1, 5)
WANTED = (
    "SCAN", "TIMESTAMP", "DATE-OBS", "TIME", "DURATION", "EXPOSURE", "OBJECT", "OBSMODE", "BEAM", "FDNUM", "FEED", "IF",
    "IFNUM", "PLNUM", "SAMPLER", "CAL", "SIG", "INT", "INTNUM", "TSYS", "TCAL", "RESTFRQ", "RESTFREQ", "SPECSYS",
    "RADESYS", "EQUINOX", "TELESCOP", "SITELONG", "SITELAT", "SITEELEV", "OBSGEO-X", "OBSGEO-Y", "OBSGEO-Z",
    *(f"{name}{axis}" for name in ("CTYPE", "CRVAL", "CRPIX", "CDELT") for axis in AXES),
)  # fmt: skip
LONGITUDES = {"RA": "equatorial", "GLON": "galactic", "AZ": "altaz", "HA": "", "ELON": "", "OLON": ""}


class Quantities:
    """A table's values for each row, whether they are columns or keywords."""

    def __init__(self, table: Table, primary: Header, names: tuple[str, ...]) -> None:
        self.table, self._primary = table, primary
        self.bytes = table.read_columns(names)

    def __contains__(self, name: str) -> bool:
        return name in self.bytes or name in self.table.header or name in self._primary

    def _keyword(self, name: str, default: Any) -> Any:
        return self.table.header.get(name, self._primary.get(name, default))

    def lengths(self, name: str) -> Ints:
        column = self.table.columns[name]
        if column.descriptor:
            return column.descriptors(self.bytes[name])[:, 0].astype(int)
        return np.full(self.table.nrow, column.repeat)

    def vectors(self, name: str, default: float = np.nan) -> Floats:
        """[row, value], of at most four values."""
        if name not in self.bytes or not (count := min(self.lengths(name).max(), 4)):
            value = self._keyword(name, default)
            return np.full((self.table.nrow, 1), default if isinstance(value, str) else value, float)
        column, header = self.table.columns[name], self.table.header
        if column.code == "A":
            return self.text(name).astype(float)[:, None]
        values = self.table.cells(column, self.bytes[name], count).astype(float)
        return values * header.get(f"TSCAL{column.number}", 1) + header.get(f"TZERO{column.number}", 0)

    def number(self, *names: str, default: float = np.nan) -> Floats:
        """The first of these quantities that the table has."""
        return self.vectors(next((name for name in names if name in self), ""), default)[:, 0]

    def integer(self, name: str, default: int = 0) -> Ints:
        return np.nan_to_num(self.number(name, default=default), nan=default).astype(int)

    def text(self, name: str) -> NDArray[np.object_]:
        if name not in self.bytes or not (length := min(self.lengths(name).max(), 256)):
            value = self._keyword(name, "")
            return np.full(self.table.nrow, "FT"[value] if isinstance(value, bool) else str(value), object)
        column = self.table.columns[name]
        cells = self.table.cells(column, self.bytes[name], length)
        if column.code != "A":
            return np.where(cells[:, 0], "T", "F").astype(object)
        texts = np.ascontiguousarray(cells).view(f"S{length}")[:, 0]
        new = np.r_[True, texts[1:] != texts[:-1]]  # most rows repeat the one before
        decoded = [cell.split(b"\0")[0].decode("latin-1").strip() for cell in texts[new].tolist()]
        return np.array(decoded, object)[np.cumsum(new) - 1]

    def unit(self, name: str) -> str:
        column = self.table.columns.get(name)
        return str(self.table.header.get(f"TUNIT{column.number}", "")) if column else ""


def _frame(ctype: str, radesys: str | None, equinox: float) -> str:
    kind = LONGITUDES.get(ctype.split("-")[0], "")
    if kind != "equatorial":
        return kind
    dated = equinox > 0
    if radesys == "ICRS" or (radesys is None and not dated):
        return "icrs"
    frame, epoch = {"FK4": ("fk4", 1950), "FK5": ("icrs", 2000)}.get(radesys or "", ("", 0))
    if not radesys:
        return {1950.0: "fk4", 2000.0: "icrs"}.get(equinox, "")
    return frame if not dated or equinox == epoch else ""


class Index:
    """One table of spectra."""

    def __init__(self, table: Table, primary: Header) -> None:
        self.table, self.data = table, table.columns["DATA"]
        number, header = self.data.number, table.header
        check_channels(min(self.data.repeat, 1))
        if self.data.code not in "ED" or header.get(f"TSCAL{number}", 1) != 1 or header.get(f"TZERO{number}"):
            raise ValueError("its DATA column does not hold plain floating-point numbers")
        in_heap = [name for name, column in table.columns.items() if column.descriptor]
        self.values = values = Quantities(table, primary, (*WANTED, f"TDIM{number}", f"TUNIT{number}", *in_heap))
        kinds = {axis: values.text(f"CTYPE{axis}")[0].split("-")[0] for axis in AXES}
        atnf = kinds[2] == "STOKES" or (not kinds[2] and any(name in values for name in ("FLAGGED", "BEAM", "IF")))
        self.dialect = "atnf" if atnf else "gbt"

        def axis(names: Any, default: int) -> int:
            return next((axis for axis in AXES if kinds[axis] in names), default)

        self.freq_axis, self.pol_axis = axis(["FREQ"], 1), axis(["STOKES"], 2 if atnf else 4)
        self.lon_axis = axis(LONGITUDES, 3 if atnf else 2)
        self.lat_axis = axis(["DEC", "GLAT", "EL"], 4 if atnf else 3)
        self.nchan, self.npol = self._shapes()
        self.size = self.nchan * self.npol
        self.flag_columns = [name for name in FLAG_COLUMNS.values() if name in table.columns]
        for name in MASK_COLUMNS:
            if name in table.columns and not self._fits(name):
                raise ValueError(f"its {name} column is not shaped like DATA")
        self._read_axes(kinds[self.freq_axis])
        self._read_keys()

    def _fits(self, name: str) -> bool:
        column, lengths = self.table.columns[name], self.values.lengths(name)
        alike = (lengths == self.values.lengths("DATA")) | (lengths == self.size)
        return column.code not in "ACM" and bool((alike | (bool(column.descriptor) & (lengths == 0))).all())

    def _shapes(self) -> tuple[Ints, Ints]:
        dims, lengths = self.values.text(f"TDIM{self.data.number}"), self.values.lengths("DATA")
        nchan, npol = np.empty((2, self.table.nrow), int)
        for rows in tabular.members(label(dims, lengths)):
            text, length = dims[rows[0]], int(lengths[rows[0]])
            shape = [int(size) for size in re.findall(r"\d+", text)] if "(" in text else []
            if not shape:
                shape = [self.table.header.count(f"MAXIS{axis}", 1) for axis in AXES]
            if math.prod(shape) == 1:  # no shape is given: ATNF files have a Tsys for each polarisation
                products = self.values.vectors("TSYS").shape[1] if self.dialect == "atnf" else 1
                shape[:] = [1] * 4
                shape[self.freq_axis - 1], shape[self.pol_axis - 1] = length // products, products
            channels, products = ([*shape, 1, 1, 1][axis - 1] for axis in (self.freq_axis, self.pol_axis))
            if not 0 < math.prod(shape) <= length:
                raise ValueError(f"row {rows[0] + 1} has {length} values in DATA, but its shape is {tuple(shape)}")
            if products > 4 or channels * products != math.prod(shape):
                raise ValueError(f"DATA of shape {tuple(shape)} is not 1 to 4 spectra along axis {self.freq_axis}")
            check_channels(channels)
            nchan[rows], npol[rows] = channels, products
        return nchan, npol

    def _read_axes(self, spectral: str) -> None:
        values, axis = self.values, self.freq_axis
        unit = str(self.table.header.get(f"CUNIT{axis}", "")) or values.unit(f"CRVAL{axis}") or "Hz"
        hertz = HERTZ.get(unit.lower(), np.nan) if spectral in ("FREQ", "") else np.nan
        self.step = hertz * values.number(f"CDELT{axis}")
        self.first = hertz * values.number(f"CRVAL{axis}") + (1 - values.number(f"CRPIX{axis}", default=1)) * self.step
        self.code_step = values.integer(f"CDELT{self.pol_axis}", 0)
        code = values.integer(f"CRVAL{self.pol_axis}", 0)
        code = np.where(code == 0, np.where(self.npol == 1, 1, -5), code)
        self.code_step = np.where(self.code_step == 0, np.sign(code), self.code_step)
        self.code = code + (1 - values.integer(f"CRPIX{self.pol_axis}", 1)) * self.code_step * (self.npol > 1)
        self.lon, self.lat = (values.number(f"CRVAL{axis}") for axis in (self.lon_axis, self.lat_axis))
        self.exposure = values.number("EXPOSURE", "DURATION")
        self.tsys, self.tcal = values.vectors("TSYS"), values.vectors("TCAL")
        self.start = iso_to_mjd(values.text("DATE-OBS"))
        if "TIME" in values.bytes:
            self.mjd = np.floor(self.start) + values.number("TIME") / DAY_S
        else:
            self.mjd = self.start + np.nan_to_num(values.number("DURATION", "EXPOSURE")) / 2 / DAY_S

    @property
    def unit_key(self) -> str:
        """The column or keyword that holds the unit. ATNF's writer puts it on the column of shapes, if there is one."""
        own, shapes = f"TUNIT{self.data.number}", self.table.columns.get(f"TDIM{self.data.number}")
        misplaced = shapes and own not in self.values and self.values.unit(f"TDIM{self.data.number}")
        return f"TUNIT{shapes.number}" if shapes and misplaced else own

    def _read_keys(self) -> None:
        values = self.values
        self.scan = values.integer("SCAN", 1)
        self.run = label(self.scan, values.text("TIMESTAMP"))  # scan numbers can repeat
        beam = (
            values.integer("FDNUM") + 1 if "FDNUM" in values else values.number("BEAM", "FEED", default=1).astype(int)
        )
        self.beam = beam + (beam.min() == 0)
        self.diode, self.reference = values.text("CAL") == "T", values.text("SIG") == "F"
        names = ("OBJECT", "OBSMODE", "TELESCOP", "SPECSYS", "RADESYS", self.unit_key)
        self.texts = {name: values.text(name) for name in (*names, f"CTYPE{self.lon_axis}", f"CTYPE{self.freq_axis}")}
        self.equinox = np.nan_to_num(values.number("EQUINOX"))
        self.restfreq = values.number("RESTFRQ", "RESTFREQ", default=HI_REST_HZ)
        self.xyz = np.stack([values.number(f"OBSGEO-{axis}") for axis in "XYZ"], axis=1)
        self.place = np.stack([values.number(name) for name in ("SITELONG", "SITELAT", "SITEELEV")], axis=1)
        numbered = "IFNUM" in values or "IF" in values
        window = values.integer("IFNUM") if "IFNUM" in values else values.integer("IF", 1) - 1
        grid = label(window, self.nchan, np.nan_to_num(self.step).astype("f4"), self.reference)
        # Doppler tracking moves the band a little in each integration.
        tolerance = np.maximum(np.abs(self.step) / 2, 1e-7 * np.abs(self.first))
        band = tabular.cluster(grid, self.first, tolerance)
        # Two samplers may record one product of one beam over the same band.
        sampler = values.integer("PLNUM") if numbered else label(values.text("SAMPLER"))
        twin = rank_within(label(self.run, band, self.beam, self.code), sampler)
        self.band = label(band, twin)
        self.spw = (
            window + (window.min() == -1) if numbered else rank_within(label(self.run, self.reference), self.band)
        )

    def blocks(self, join: bool, limits: Limits) -> Iterator[tuple[Ints, dict[str, Any]]]:
        """Each block's row numbers [beam, product, cycle], and the fields of its layout."""
        pols = np.where(self.npol > 1, 1000 * self.code + self.code_step, 0)
        setup = label(self.band, self.npol, pols, self.diode, self.equinox, *self.texts.values())
        product = np.abs(self.code) + 100 * (self.code > 0)
        leader: Ints = np.arange(setup.size)
        if join:
            leader = tabular.join_scans(self.run, setup, label(self.beam, product), self.mjd)
        group = label(self.run[leader], setup)
        for grid in tabular.arrange(group, self.beam, product, self.mjd, self.size, limits):
            yield grid, self._describe(grid) | {"scan": int(self.scan[leader[grid.max()]])}

    def _describe(self, grid: Ints) -> dict[str, Any]:
        row = grid.max()
        text = {name: texts[row] for name, texts in self.texts.items()}
        npol, step = int(self.npol[row]), float(self.step[row])
        codes = self.code[grid.max((0, 2)), None] + self.code_step[row] * np.arange(npol)
        if unknown := set(codes.ravel().tolist()) - set(FITS_POLS):
            raise ValueError(f"it has the unknown polarisation code {min(unknown)}")
        if lon_type := text[f"CTYPE{self.lon_axis}"]:
            frame = _frame(lon_type, text["RADESYS"] if "RADESYS" in self.values else None, self.equinox[row])
        else:  # analysis_IM's files name no axes, and give azimuth and elevation
            frame = "altaz" if self.dialect == "gbt" and f"CTYPE{self.lon_axis}" not in self.values else ""
        suffix = text[f"CTYPE{self.freq_axis}"][5:]
        specsys = next((name for name, short in GBT_SPECSYS.items() if short == suffix), suffix)
        position = (
            Site(*self.xyz[row].tolist()) if np.isfinite(self.xyz[row]).all() else geocentric(*self.place[row].tolist())
        )
        return {
            "spw": int(self.spw[row]),
            "pols": tuple(FITS_POLS[code] for code in codes.ravel().tolist()),
            "freq": _channels(float(np.median(self.first[grid[grid != tabular.ABSENT]])), step, int(self.nchan[row])),
            "channel_width": abs(step),
            "frame": frame,
            "tsys": tabular.per_pol(self.tsys, grid, npol),
            "tcal": tabular.per_pol(self.tcal, grid, npol),
            "unit": text[self.unit_key],
            "field": text["OBJECT"],
            "intent": text["OBSMODE"].rstrip(":"),
            "diode": bool(self.diode[row]),
            "reference": bool(self.reference[row]),
            "specsys": specsys or text["SPECSYS"] or "TOPOCENT",
            "restfreq": float(self.restfreq[row]),
            "telescope": text["TELESCOP"],
            "site": site_of(text["TELESCOP"], position),
            **tabular.coordinates(grid, npol, self.beam, self.mjd, self.exposure, self.lon, self.lat),
        }

    @cached_property
    def rule_fields(self) -> dict[str, Ints]:
        """For each row, the numbers by which a flag file names it."""
        values = self.values
        counted = "INT" in values or "INTNUM" in values
        return {
            "SCAN": self.scan,
            "INTNUM": values.number("INTNUM", "INT").astype(int) if counted else rank_within(self.run, self.start),
            "PLNUM": values.integer("PLNUM") if "PLNUM" in values else rank_within(self.run, label(self.code)),
            "IFNUM": self.spw,
            "FDNUM": self.beam - 1,
        }


@lru_cache(maxsize=64)
def _channels(first: float, step: float, nchan: int) -> Floats:
    """Channel centres, shared by the blocks of a window so that many short scans take little memory."""
    freq = first + step * np.arange(nchan)
    freq.flags.writeable = False
    return freq
