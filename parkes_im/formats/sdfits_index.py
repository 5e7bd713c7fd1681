"""What the rows of an SDFITS table hold, in either dialect, and how they fall into blocks."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from parkes_im.formats import rows as tabular
from parkes_im.formats.base import Limits
from parkes_im.formats.conventions import DAY_S, FITS_POLS, GBT_SPECSYS, HERTZ, geocentric, iso_to_mjd, switching_phases
from parkes_im.formats.fits_bytes import Header, Table
from parkes_im.formats.frames import standardise
from parkes_im.formats.rows import label, lean, rank_within
from parkes_im.formats.sdfits_storage import AXES, LONGITUDES, Quantities, Storage
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Site
from parkes_im.telescopes import site_of

WANTED = (
    "SCAN", "TIMESTAMP", "DATE-OBS", "TIME", "DURATION", "EXPOSURE", "OBJECT", "OBSMODE", "BEAM", "FDNUM", "FEED", "IF",
    "CYCLE", "RADECSYS", "EPOCH",
    "IFNUM", "PLNUM", "SAMPLER", "CAL", "SIG", "INT", "INTNUM", "TSYS", "TCAL", "RESTFRQ", "RESTFREQ", "SPECSYS",
    "RADESYS", "EQUINOX", "TELESCOP", "SITELONG", "SITELAT", "SITEELEV", "OBSGEO-X", "OBSGEO-Y", "OBSGEO-Z",
    *(f"{name}{axis}" for name in ("CTYPE", "CRVAL", "CRPIX", "CDELT") for axis in AXES),
)  # fmt: skip
_SYSTEMS = {
    "ICRS": "icrs", "FK5": "fk5", "J2000": "fk5", "FK4": "fk4", "B1950": "fk4", "FK4-NO-E": "fk4noeterms",
    "GAPPT": "apparent",
}  # fmt: skip


def _system(ctype: str, radesys: str | None, equinox: float) -> str:
    """The frame of a longitude axis, as the FITS standard reads RADESYS and EQUINOX. None is a lack of RADESYS."""
    kind = LONGITUDES.get(ctype.split("-")[0], "")
    if kind != "equatorial":
        return kind
    if radesys:
        return _SYSTEMS.get(radesys.upper(), "")
    if equinox > 0:
        return "fk4" if equinox < 1984 else "fk5"
    return "icrs" if radesys is None else ""


class Index:
    """What each row of a table is a spectrum of. It is large, and serves only to make the blocks."""

    def __init__(self, table: Table, primary: Header) -> None:
        self.values = Quantities(table, primary, WANTED)
        self.storage = Storage(table, self.values)
        self._read_axes()
        self._read_keys()
        self._read_times()
        self._read_positions()

    def _read_axes(self) -> None:
        values, storage, axis = self.values, self.storage, self.storage.freq_axis
        unit = str(storage.table.header.get(f"CUNIT{axis}", "")) or values.unit(f"CRVAL{axis}") or "Hz"
        hertz = HERTZ.get(unit.lower(), np.nan) if values.axis_kind(axis) in ("FREQ", "") else np.nan
        self.step = lean(hertz * values.number(f"CDELT{axis}"))
        self.first = hertz * values.number(f"CRVAL{axis}") + (1 - values.number(f"CRPIX{axis}", default=1)) * self.step
        self.centre = lean(self.first + self.step * (storage.nchan - 1) / 2)
        self.has_band = (values.number(f"CRVAL{axis}") > 0) & np.isfinite(self.centre) & (self.step != 0)
        self.code_step = values.integer(f"CDELT{storage.pol_axis}", 0)
        code = values.integer(f"CRVAL{storage.pol_axis}", 0)
        code = np.where(code == 0, np.where(storage.npol == 1, 1, -5), code)
        self.code_step = lean(np.where(self.code_step == 0, np.sign(code), self.code_step))
        self.code = lean(
            code + (1 - values.integer(f"CRPIX{storage.pol_axis}", 1)) * self.code_step * (storage.npol > 1)
        )
        self.exposure = values.number("EXPOSURE", "DURATION")
        self.tsys, self.tcal = values.vectors("TSYS"), values.vectors("TCAL")

    def _read_keys(self) -> None:
        values, storage = self.values, self.storage
        self.scan = values.integer("SCAN", 1)
        self.run = label(self.scan, values.text("TIMESTAMP"))  # scan numbers can repeat
        beam = (
            values.integer("FDNUM") + 1 if "FDNUM" in values else values.number("BEAM", "FEED", default=1).astype(int)
        )
        self.beam = beam + (beam.min() == 0)
        self.diode, self.reference = values.text("CAL") == "T", values.text("SIG") == "F"
        names = ("OBJECT", "OBSMODE", "TELESCOP", "SPECSYS", storage.unit_key)
        self.texts = {
            name: values.text(name) for name in (*names, f"CTYPE{storage.lon_axis}", f"CTYPE{storage.freq_axis}")
        }
        self.restfreq = values.number("RESTFRQ", "RESTFREQ", default=HI_REST_HZ)
        self.xyz = [values.number(f"OBSGEO-{axis}") for axis in "XYZ"]
        self.place = [values.number(name) for name in ("SITELONG", "SITELAT", "SITEELEV")]
        numbered = "IFNUM" in values or "IF" in values
        window = values.integer("IFNUM") if "IFNUM" in values else values.integer("IF", 1) - 1
        band = tabular.tunings(label(window, self.reference), self.centre, self.step, storage.nchan)
        # Two samplers may record one product of one beam over the same band.
        sampler = values.integer("PLNUM") if numbered else label(values.text("SAMPLER"))
        twin = rank_within(label(self.run, band, self.beam, self.code), sampler)
        self.band = label(band, twin)
        self.product = np.abs(self.code) + 100 * (self.code > 0)
        unnumbered = rank_within(label(self.run, self.reference, self.has_band), self.band) if not numbered else None
        self.spw = window + (window.min() == -1) if unnumbered is None else unnumbered

    def _read_times(self) -> None:
        self.start = tabular.by_runs(iso_to_mjd, self.values.text("DATE-OBS"))
        if "TIME" in self.values.bytes:
            self.mjd = np.floor(self.start) + self.values.number("TIME") / DAY_S
        else:
            self.mjd = self.start + self._integration_lengths() / 2 / DAY_S
        self.unusable = tabular.unusable(self.mjd, self.has_band)

    def _integration_lengths(self) -> Floats:
        """Seconds. The switching phases of an integration are interleaved, and DURATION is only that of one."""
        duration = np.nan_to_num(self.values.number("DURATION", "EXPOSURE"))
        moment, phase = label(self.run, self.start), 2 * self.diode + self.reference
        held = np.bincount(np.unique(4 * moment + phase) // 4)[moment]
        named = tabular.by_runs(np.vectorize(switching_phases), self.texts["OBSMODE"])
        if max(held.max(), named.max()) == 1:
            return duration
        # The time to the next integration shows whether a file that lacks some phases has added up their durations.
        lane = label(self.run, self.band, self.beam, self.product, phase)
        order = np.lexsort((self.start, lane))
        steps, cadence = np.diff(self.start[order]) * DAY_S, np.full(lane.max() + 1, np.inf)
        within = (np.diff(lane[order]) == 0) & (steps > 0)
        np.minimum.at(cadence, lane[order][1:][within], steps[within])
        cadence = cadence[lane]
        duration = (np.bincount(moment, duration) / np.bincount(moment))[moment]
        length = duration * np.where(np.isfinite(cadence), np.maximum(held, named), held)
        return np.where(cadence < 0.75 * length, duration, length)

    def _read_positions(self) -> None:
        values, storage = self.values, self.storage
        key = next((name for name in ("RADESYS", "RADECSYS") if name in values), "")
        ctype, radesys, equinox = self.texts[f"CTYPE{storage.lon_axis}"], values.text(key), values.year()
        systems = np.empty(ctype.size, object)
        for rows in tabular.members(label(ctype, radesys, equinox > 0, equinox < 1984)):
            systems[rows] = _system(ctype[rows[0]], radesys[rows[0]] if key else None, equinox[rows[0]])
        if storage.dialect == "gbt" and f"CTYPE{storage.lon_axis}" not in values:
            systems[:] = "altaz"  # analysis_IM's files name no axes
        lon, lat = (values.number(f"CRVAL{axis}") for axis in (storage.lon_axis, storage.lat_axis))
        site = self._site(int(self.unusable.argmin()))
        self.lon, self.lat, frames = standardise(lon, lat, systems, self.mjd, site, equinox)
        self.frame = lean(frames)

    def _site(self, row: int) -> Site | None:
        xyz, place = ([float(values[row]) for values in triple] for triple in (self.xyz, self.place))
        return site_of(self.texts["TELESCOP"][row], Site(*xyz) if np.isfinite(xyz).all() else geocentric(*place))

    def blocks(self, join: bool, limits: Limits) -> Iterator[tuple[Ints, dict[str, Any]]]:
        """Each block's row numbers [beam, product, cycle], and the fields of its layout.

        Unusable rows come in blocks of their own, so that they can be copied.
        """
        storage, lane = self.storage, label(self.beam, self.product)
        pols = np.where(storage.npol > 1, 1000 * self.code + self.code_step, 0)
        dated = np.isfinite(self.mjd)
        setup = label(self.band, storage.npol, pols, self.diode, self.frame, self.unusable, dated, *self.texts.values())
        leader = tabular.join_scans(self.run, setup, lane, self.mjd) if join else np.arange(setup.size)
        counter = self.values.integer("CYCLE") if "CYCLE" in self.values and not join else None
        scan = self.run[leader]
        together = label(scan, self.texts["OBJECT"], self.spw, self.unusable, dated)
        group = label(tabular.passes(together, scan, label(lane, setup), self.mjd, counter), setup)
        for grid in tabular.arrange(group, self.beam, self.product, self.mjd, storage.size, limits):
            yield grid, self._describe(grid) | {"scan": int(self.scan[leader[grid.max()]])}

    def _describe(self, grid: Ints) -> dict[str, Any]:
        row, storage = tabular.typical_row(grid, self.centre), self.storage
        text = {name: texts[row] for name, texts in self.texts.items()}
        npol, step = int(storage.npol[row]), float(self.step[row])
        codes = self.code[grid.max((0, 2)), None] + self.code_step[row] * np.arange(npol)
        if unknown := set(codes.ravel().tolist()) - set(FITS_POLS):
            raise ValueError(f"it has the unknown polarisation code {min(unknown)}")
        suffix = text[f"CTYPE{storage.freq_axis}"][5:]
        specsys = next((name for name, short in GBT_SPECSYS.items() if short == suffix), suffix)
        return {
            "spw": int(self.spw[row]),
            "pols": tuple(FITS_POLS[code] for code in codes.ravel().tolist()),
            "freq": _channels(float(self.first[row]), step, int(storage.nchan[row])),
            "freq_offset": tabular.drift(grid, self.centre, self.centre[row]),
            "channel_width": abs(step),
            "frame": self.frame[row],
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
            "site": self._site(row),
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
