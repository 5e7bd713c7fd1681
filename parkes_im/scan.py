"""The one in-memory block of spectra."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

HI_REST_HZ = 1420405751.77


class Site(NamedTuple):
    """A telescope's geocentric position, in metres."""

    x: float
    y: float
    z: float


PARKES = Site(-4554232.087, 2816759.046, -3454035.950)


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """All that is known of a block but its samples. Numbers that the file does not give are NaN, and text is empty."""

    scan: int
    spw: int  # counted from 0, as in CASA
    beams: tuple[int, ...]  # counted from 1
    pols: tuple[str, ...]  # XX, YY, XY, YX, RR, LL, RL, LR, I, Q, U or V
    freq: Floats  # [channel], centres in Hz, in the file's order and frame
    channel_width: float  # Hz, positive
    mjd: Floats  # [cycle], UTC at mid-integration
    exposure: Floats  # [beam, cycle], s
    lon: Floats  # [beam, cycle], degrees in `frame`
    lat: Floats
    frame: str  # icrs, fk4, galactic or altaz; empty if it is none of these
    tsys: Floats  # [beam, pol, cycle], K
    tcal: Floats  # [beam, pol, cycle], K
    unit: str = ""
    field: str = ""
    intent: str = ""
    diode: bool = False
    reference: bool = False  # the reference phase of a switched observation
    specsys: str = "TOPOCENT"
    restfreq: float = HI_REST_HZ
    telescope: str = ""
    site: Site | None = None
    absent: Mask | None = None  # [beam, pol, cycle]: spectra that a ragged scan lacks; they read as flagged
    address: Hashable = None  # where the format keeps the block; nothing else looks inside

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.beams), len(self.pols), self.mjd.size, self.freq.size

    @property
    def present(self) -> Mask:
        """[beam, pol, cycle]: the spectra that the file holds."""
        return np.ones(self.shape[:3], bool) if self.absent is None else ~self.absent


@dataclass(frozen=True, eq=False)
class Scan:
    """The waterfalls of one scan, window and diode state, as C-ordered native arrays [beam, pol, cycle, channel].

    A sample is measured, flagged or restored, never two of these. Non-finite samples are flagged.
    """

    layout: Layout
    data: Floats  # float32, or float64 where the file has it
    flagged: Mask
    restored: Mask

    @property
    def missing(self) -> Mask:
        """The samples that hold no measurement."""
        return self.flagged | self.restored

    def with_flags(self, more: Mask) -> "Scan":
        """The same block with `more` flagged too."""
        return replace(self, flagged=self.flagged | more, restored=self.restored & ~more)


def make_layout(shape: tuple[int, ...], **fields: Any) -> Layout:
    """The layout of a Parkes drift scan from 800 MHz, of shape [beam, pol, cycle, channel], with `fields` replaced.

    Pointing, exposure, Tsys and Tcal may be anything that broadcasts to their shapes.
    """
    nbeam, npol, ncycle, nchan = shape
    cycle_s, width = 4.5, 1e6 / 54
    seconds = cycle_s * np.arange(ncycle)
    freq = np.asarray(fields.pop("freq", 800e6 + fields.get("channel_width", width) * np.arange(nchan)), float)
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
        "tsys": 65.0,
        "tcal": np.nan,
        "unit": "counts",
        "field": "FIELD",
        "telescope": "ATPKSMB",
        "site": PARKES,
    } | fields
    for name in ("exposure", "lon", "lat"):
        fields[name] = np.full((nbeam, ncycle), fields[name], float)
    for name in ("tsys", "tcal"):
        fields[name] = np.full((nbeam, npol, ncycle), fields[name], float)
    return Layout(freq=freq, **fields)


def make_scan(
    data: ArrayLike, flagged: ArrayLike | None = None, restored: ArrayLike | None = None, **fields: Any
) -> Scan:
    """A block from an array [beam, pol, cycle, channel], whose leading axes may be left out; see `make_layout`."""
    values = np.array(data, ndmin=4)
    values = np.ascontiguousarray(values, "f4" if values.dtype.str[1:] == "f4" else "f8")
    bad, filled = (np.full(values.shape, False if mask is None else mask, bool) for mask in (flagged, restored))
    bad |= ~np.isfinite(values)
    return Scan(make_layout(values.shape, **fields), values, bad, filled & ~bad)
