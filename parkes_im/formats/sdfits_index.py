"""What the rows of an SDFITS table hold, in either dialect, and how they fall into blocks."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from parkes_im.formats import rows as tabular
from parkes_im.formats.base import Limits
from parkes_im.formats.conventions import DAY_S, FITS_POLS, GBT_SPECSYS, HERTZ, geocentric, iso_to_mjd
from parkes_im.formats.fits_bytes import Header, Table
from parkes_im.formats.rows import label, lean, rank_within
from parkes_im.formats.sdfits_storage import AXES, LONGITUDES, Quantities, Storage
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Site
from parkes_im.telescopes import site_of

WANTED = (
    "SCAN", "TIMESTAMP", "DATE-OBS", "TIME", "DURATION", "EXPOSURE", "OBJECT", "OBSMODE", "BEAM", "FDNUM", "FEED", "IF",
    "IFNUM", "PLNUM", "SAMPLER", "CAL", "SIG", "INT", "INTNUM", "TSYS", "TCAL", "RESTFRQ", "RESTFREQ", "SPECSYS",
    "RADESYS", "EQUINOX", "TELESCOP", "SITELONG", "SITELAT", "SITEELEV", "OBSGEO-X", "OBSGEO-Y", "OBSGEO-Z",
    *(f"{name}{axis}" for name in ("CTYPE", "CRVAL", "CRPIX", "CDELT") for axis in AXES),
)  # fmt: skip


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
    """What each row of a table is a spectrum of. It is large, and serves only to make the blocks."""

    def __init__(self, table: Table, primary: Header) -> None:
        self.values = Quantities(table, primary, WANTED)
        self.storage = Storage(table, self.values)
        self._read_axes()
        self._read_keys()

    def _read_axes(self) -> None:
        values, storage, axis = self.values, self.storage, self.storage.freq_axis
        unit = str(storage.table.header.get(f"CUNIT{axis}", "")) or values.unit(f"CRVAL{axis}") or "Hz"
        hertz = HERTZ.get(unit.lower(), np.nan) if values.axis_kind(axis) in ("FREQ", "") else np.nan
        self.step = lean(hertz * values.number(f"CDELT{axis}"))
        self.first = hertz * values.number(f"CRVAL{axis}") + (1 - values.number(f"CRPIX{axis}", default=1)) * self.step
        self.code_step = values.integer(f"CDELT{storage.pol_axis}", 0)
        code = values.integer(f"CRVAL{storage.pol_axis}", 0)
        code = np.where(code == 0, np.where(storage.npol == 1, 1, -5), code)
        self.code_step = lean(np.where(self.code_step == 0, np.sign(code), self.code_step))
        self.code = lean(
            code + (1 - values.integer(f"CRPIX{storage.pol_axis}", 1)) * self.code_step * (storage.npol > 1)
        )
        self.lon, self.lat = (values.number(f"CRVAL{axis}") for axis in (storage.lon_axis, storage.lat_axis))
        self.exposure = values.number("EXPOSURE", "DURATION")
        self.tsys, self.tcal = values.vectors("TSYS"), values.vectors("TCAL")
        self.start = tabular.by_runs(iso_to_mjd, values.text("DATE-OBS"))
        if "TIME" in values.bytes:
            self.mjd = np.floor(self.start) + values.number("TIME") / DAY_S
        else:
            self.mjd = self.start + np.nan_to_num(values.number("DURATION", "EXPOSURE")) / 2 / DAY_S

    def _read_keys(self) -> None:
        values, storage = self.values, self.storage
        self.scan = values.integer("SCAN", 1)
        self.run = label(self.scan, values.text("TIMESTAMP"))  # scan numbers can repeat
        beam = (
            values.integer("FDNUM") + 1 if "FDNUM" in values else values.number("BEAM", "FEED", default=1).astype(int)
        )
        self.beam = beam + (beam.min() == 0)
        self.diode, self.reference = values.text("CAL") == "T", values.text("SIG") == "F"
        names = ("OBJECT", "OBSMODE", "TELESCOP", "SPECSYS", "RADESYS", storage.unit_key)
        self.texts = {
            name: values.text(name) for name in (*names, f"CTYPE{storage.lon_axis}", f"CTYPE{storage.freq_axis}")
        }
        self.equinox = lean(np.nan_to_num(values.number("EQUINOX")))
        self.restfreq = values.number("RESTFRQ", "RESTFREQ", default=HI_REST_HZ)
        self.xyz = [values.number(f"OBSGEO-{axis}") for axis in "XYZ"]
        self.place = [values.number(name) for name in ("SITELONG", "SITELAT", "SITEELEV")]
        numbered = "IFNUM" in values or "IF" in values
        window = values.integer("IFNUM") if "IFNUM" in values else values.integer("IF", 1) - 1
        grid = label(window, storage.nchan, np.nan_to_num(self.step).astype("f4"), self.reference)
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
        storage = self.storage
        pols = np.where(storage.npol > 1, 1000 * self.code + self.code_step, 0)
        setup = label(self.band, storage.npol, pols, self.diode, self.equinox, *self.texts.values())
        product = np.abs(self.code) + 100 * (self.code > 0)
        leader: Ints = np.arange(setup.size)
        if join:
            leader = tabular.join_scans(self.run, setup, label(self.beam, product), self.mjd)
        group = label(self.run[leader], setup)
        for grid in tabular.arrange(group, self.beam, product, self.mjd, storage.size, limits):
            yield grid, self._describe(grid) | {"scan": int(self.scan[leader[grid.max()]])}

    def _describe(self, grid: Ints) -> dict[str, Any]:
        row, storage = grid.max(), self.storage
        text = {name: texts[row] for name, texts in self.texts.items()}
        npol, step = int(storage.npol[row]), float(self.step[row])
        codes = self.code[grid.max((0, 2)), None] + self.code_step[row] * np.arange(npol)
        if unknown := set(codes.ravel().tolist()) - set(FITS_POLS):
            raise ValueError(f"it has the unknown polarisation code {min(unknown)}")
        if lon_type := text[f"CTYPE{storage.lon_axis}"]:
            frame = _frame(lon_type, text["RADESYS"] if "RADESYS" in self.values else None, self.equinox[row])
        else:  # analysis_IM's files name no axes, and give azimuth and elevation
            frame = "altaz" if storage.dialect == "gbt" and f"CTYPE{storage.lon_axis}" not in self.values else ""
        suffix = text[f"CTYPE{storage.freq_axis}"][5:]
        specsys = next((name for name, short in GBT_SPECSYS.items() if short == suffix), suffix)
        xyz, place = ([float(values[row]) for values in triple] for triple in (self.xyz, self.place))
        position = Site(*xyz) if np.isfinite(xyz).all() else geocentric(*place)
        return {
            "spw": int(self.spw[row]),
            "pols": tuple(FITS_POLS[code] for code in codes.ravel().tolist()),
            "freq": _channels(
                float(np.median(self.first[grid[grid != tabular.ABSENT]])), step, int(storage.nchan[row])
            ),
            "channel_width": abs(step),
            "frame": frame,
            "tsys": tabular.per_pol(self.tsys, grid, npol),
            "tcal": tabular.per_pol(self.tcal, grid, npol),
            "unit": text[storage.unit_key],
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
