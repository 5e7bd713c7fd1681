"""The one in-memory block of spectra, and the rules by which its coordinates are understood."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parkes_im.errors import TaskError

if TYPE_CHECKING:
    from astropy.coordinates import EarthLocation, SkyCoord
    from astropy.nddata import NDDataArray
    from astropy.time import Time

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

HI_REST_HZ = 1420405751.77
MAX_TSYS_DROP = 2.5  # a Tsys this many times under the usual is a mistake
# Each product that is not a total power, with the two total powers whose gains set its own.
CROSS_PRODUCTS = {"XY": ("XX", "YY"), "YX": ("XX", "YY"), "RL": ("RR", "LL"), "LR": ("RR", "LL")}
CROSS_PRODUCTS |= dict.fromkeys("QUV", ("I", "I"))

_STOKES_I = (("I",), ("XX", "YY"), ("RR", "LL"), ("XX",), ("YY",), ("RR",), ("LL",))  # in order of preference
_LEAST_TSYS = 2.0  # K: under the microwave background, and over the 1 that raw files hold in place of a value
_CALIBRATION = re.compile(r"^(?!.*OBSERVE_TARGET)(CAL(?![A-Z])|CALON|CALOFF|.*\b(CALIB|CALSEQ|ZERO\b))", re.IGNORECASE)
_OFF_SOURCE = re.compile("^(?!.*OBSERVE_TARGET#ON).*(OFF_SOURCE|PSWITCHOFF)|^OFF$", re.IGNORECASE)


class Site(NamedTuple):
    """A telescope's geocentric position, in metres."""

    x: float
    y: float
    z: float

    def to_location(self) -> "EarthLocation":
        """The same place as astropy holds it."""
        from astropy.coordinates import EarthLocation

        return EarthLocation(*self, unit="m")


PARKES = Site(-4554232.087, 2816759.046, -3454035.950)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Layout:
    """All that is known of a block but its samples. Numbers that the file does not give are NaN, and text is empty.

    Attributes
    ----------
    scan, spw, beams
        The scan's number, the spectral window counted from 0 as in CASA, and the beams counted from 1.
    pols
        The name of each product: XX, YY, XY, YX, RR, LL, RL, LR, I, Q, U or V.
    freq, channel_width
        Channel centres [channel] in the file's order and in the frame `specsys`, and their positive width, in Hz.
    freq_offset
        [beam, cycle], Hz to add to `freq` for each spectrum, where the tuning drifts; None where it is steady.
    mjd, exposure
        UTC at mid-integration [cycle], and the integration time [beam, cycle] in s.
    lon, lat, frame
        Pointing [beam, cycle] in degrees, in icrs, fk4 (B1950), galactic or altaz (geodetic, without refraction).
        Readers convert other frames to these, and leave `frame` empty if they cannot.
    tsys, tcal
        [beam, pol, cycle] in K, as the file has them. `valid_tsys` is without placeholders.
    diode, reference
        Whether the noise diode is on, and whether this is the reference phase of a switched observation.
    absent
        [beam, pol, cycle]: spectra that a ragged scan lacks, which read as flagged. None if it lacks none.
    unusable_rows
        How many rows of the whole file are in no block, because they alone lack a time or a frequency.
    address
        Where the format keeps the block. Nothing else looks inside.
    """

    scan: int
    spw: int
    beams: tuple[int, ...]
    pols: tuple[str, ...]
    freq: Floats
    channel_width: float
    freq_offset: Floats | None = None
    mjd: Floats
    exposure: Floats
    lon: Floats
    lat: Floats
    frame: str
    tsys: Floats
    tcal: Floats
    unit: str = ""
    field: str = ""
    intent: str = ""
    diode: bool = False
    reference: bool = False
    specsys: str = "TOPOCENT"
    restfreq: float = HI_REST_HZ
    telescope: str = ""
    site: Site | None = None
    absent: Mask | None = None
    unusable_rows: int = 0
    address: Hashable = None

    def __post_init__(self) -> None:
        nbeam, npol, ncycle, nchan = len(self.beams), len(self.pols), np.size(self.mjd), np.size(self.freq)
        _check_shapes(self, "[channel]", (nchan,), "freq")
        _check_shapes(self, "[cycle]", (ncycle,), "mjd")
        _check_shapes(self, "[beam, cycle]", (nbeam, ncycle), "exposure", "lon", "lat", "freq_offset")
        _check_shapes(self, "[beam, pol, cycle]", (nbeam, npol, ncycle), "tsys", "tcal", "absent")

    def __repr__(self) -> str:
        return f"<Layout {self}>"

    def __str__(self) -> str:
        nbeam, _, ncycle, nchan = self.shape
        band = f", {self.freq[0] / 1e6:.6g} to {self.freq[-1] / 1e6:.6g} MHz" if nchan else ""
        sizes = f"{nbeam} beams x {','.join(self.pols)} x {ncycle} cycles x {nchan} channels"
        return f"scan {self.scan} spw {self.spw}{' diode on' * self.diode}: {sizes}{band}"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.beams), len(self.pols), self.mjd.size, self.freq.size

    @property
    def present(self) -> Mask:
        """[beam, pol, cycle]: the spectra that the file holds."""
        return np.ones(self.shape[:3], bool) if self.absent is None else ~self.absent

    @property
    def has_position(self) -> Mask:
        """[beam, cycle]: the spectra whose place on the sky is known."""
        return np.isfinite(self.lon) & (np.abs(self.lat) <= 90) & bool(self.frame)

    @property
    def valid_tsys(self) -> Floats:
        """[beam, pol, cycle] in K; NaN where the file has none, or a placeholder such as 0 or 1."""
        return without_placeholders(self.tsys)

    @property
    def total_power(self) -> Mask:
        """[pol]: the products that are positive powers, unlike the cross-products and Stokes Q, U and V."""
        return np.array([pol not in CROSS_PRODUCTS for pol in self.pols])

    @property
    def stokes_i(self) -> Ints:
        """The places in `pols` of the one or two products whose mean is mapped. Raises TaskError if there are none."""
        for names in _STOKES_I:
            if set(names) <= set(self.pols):
                return np.array([self.pols.index(name) for name in names])
        raise TaskError(f"scan {self.scan} has only {', '.join(self.pols)}, which do not give Stokes I")

    @property
    def is_calibration(self) -> bool:
        """Whether the scan only served calibration, by its MeasurementSet intent or its SDFITS observing mode."""
        return bool(_CALIBRATION.search(self.intent))

    @property
    def is_off_source(self) -> bool:
        """Whether these are the reference spectra of a position-switched or frequency-switched observation."""
        return self.reference or bool(_OFF_SOURCE.search(self.intent))

    def to_time(self) -> "Time":
        """[cycle]: the middle of each integration as astropy's Time, masked where it is not known."""
        from astropy.time import Time

        location = self.site and self.site.to_location()
        return Time(np.ma.masked_invalid(self.mjd), format="mjd", scale="utc", location=location)

    def to_skycoord(self) -> "SkyCoord":
        """[beam, cycle]: the pointing in ICRS as astropy's SkyCoord, whatever the file's frame."""
        from astropy.coordinates import SkyCoord

        from parkes_im.sky import lon_lat, pointing

        return SkyCoord(*lon_lat(pointing(self)), unit="deg")


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """The waterfalls of one scan, window and diode state, as C-ordered native arrays [beam, pol, cycle, channel].

    A sample is measured, flagged or restored, never two of these. Non-finite samples are flagged.

    Attributes
    ----------
    layout
        The coordinates, and the unit.
    data
        float32, or float64 where the file has it.
    flagged, restored
        True where a sample is bad, and where it holds a fill in place of a measurement.
    """

    layout: Layout
    data: Floats
    flagged: Mask
    restored: Mask

    def __post_init__(self) -> None:
        _check_shapes(self, "[beam, pol, cycle, channel]", self.layout.shape, "data", "flagged", "restored")

    def __repr__(self) -> str:
        flagged, restored = (np.count_nonzero(mask) / max(mask.size, 1) for mask in (self.flagged, self.restored))
        return f"<Scan {self.layout}, in {self.layout.unit!r}, {flagged:.1%} flagged, {restored:.1%} restored>"

    @property
    def missing(self) -> Mask:
        """The samples that hold no measurement."""
        return self.flagged | self.restored

    def with_flags(self, more: Mask) -> "Scan":
        """The same block with `more` flagged too."""
        return replace(self, flagged=self.flagged | more, restored=self.restored & ~more)

    def to_nddata(self) -> "NDDataArray":
        """The samples as astropy's NDDataArray, masked where flagged, with `layout` and `restored` in its meta."""
        from astropy.nddata import NDDataArray
        from astropy.units import Unit

        name = {"counts": "count", "JY": "Jy", "JY/BEAM": "Jy/beam"}.get(self.layout.unit, self.layout.unit)
        meta = {"layout": self.layout, "restored": self.restored}
        return NDDataArray(self.data, mask=self.flagged, unit=Unit(name, parse_strict="silent"), meta=meta)


def _check_shapes(owner: object, axes: str, shape: tuple[int, ...], *names: str) -> None:
    for name in names:
        if (value := getattr(owner, name)) is not None and np.shape(value) != shape:
            raise ValueError(f"{name} has the shape {np.shape(value)}, but must be {axes} = {shape}")


def without_placeholders(tsys: Floats) -> Floats:
    """System temperatures in K, with NaN for values such as 0 or 1."""
    return np.where((tsys > _LEAST_TSYS) & np.isfinite(tsys), tsys, np.nan)


def make_layout(shape: tuple[int, ...], **fields: Any) -> Layout:
    """The layout of a Parkes drift scan from 800 MHz, of shape [beam, pol, cycle, channel], with `fields` replaced.

    Pointing, exposure, frequency offsets, Tsys and Tcal may be anything that broadcasts to their shapes.
    """
    nbeam, npol, ncycle, nchan = shape
    cycle_s, width = 4.5, 1e6 / 54
    seconds = cycle_s * np.arange(ncycle)
    step = fields.get("channel_width", width)
    freq = np.asarray(fields.pop("freq"), float) if "freq" in fields else 800e6 + step * np.arange(nchan)
    elsewhere = fields.keys() & {"telescope", "site"}
    fields = {
        "scan": 1,
        "spw": 0,
        "beams": tuple(range(1, nbeam + 1)),
        "pols": ("XX", "YY", "XY", "YX")[:npol],
        "channel_width": abs(float(freq[1] - freq[0])) if nchan > 1 else width,
        "mjd": 57646.5 + seconds / 86400,
        "exposure": cycle_s,
        "lon": (20 + seconds / 240) % 360,
        "lat": -5 + 0.35 * np.arange(nbeam)[:, None],
        "frame": "icrs",
        "tsys": np.nan if elsewhere else 65.0,
        "tcal": np.nan,
        "unit": "counts",
        "field": "FIELD",
        "telescope": "" if elsewhere else "ATPKSMB",
        "site": None if elsewhere else PARKES,
    } | fields
    for name in fields.keys() & {"exposure", "lon", "lat", "freq_offset"}:
        fields[name] = np.full((nbeam, ncycle), fields[name], float)
    for name in ("tsys", "tcal"):
        fields[name] = np.full((nbeam, npol, ncycle), fields[name], float)
    return Layout(freq=freq, **fields)


def make_scan(
    data: ArrayLike, flagged: ArrayLike | None = None, restored: ArrayLike | None = None, **fields: Any
) -> Scan:
    """A block from plain arrays, which are copied.

    Parameters
    ----------
    data
        [beam, pol, cycle, channel], whose leading axes may be left out. Samples that are not finite are flagged.
    flagged, restored
        Masks that broadcast to the shape of `data`.
    **fields
        Any attributes of `Layout`, such as `freq` in Hz. The others are those of a Parkes drift scan from 800 MHz,
        but with a `telescope` or a `site`, neither Parkes's name, its position nor its Tsys is assumed.
    """
    values = np.array(data, ndmin=4)
    values = np.ascontiguousarray(values, "f4" if values.dtype.str[1:] == "f4" else "f8")
    bad, filled = (np.full(values.shape, False if mask is None else mask, bool) for mask in (flagged, restored))
    bad |= ~np.isfinite(values)
    return Scan(make_layout(values.shape, **fields), values, bad, filled & ~bad)
