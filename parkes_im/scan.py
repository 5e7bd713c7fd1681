"""The one in-memory block of spectra."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

HI_REST_HZ = 1420405751.77


class Site(NamedTuple):
    """A telescope's geocentric position, in metres."""

    x: float
    y: float
    z: float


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
    frame: str  # icrs, fk4, galactic or altaz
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
    address: Hashable = None  # where the format keeps the block; nothing else looks inside

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.beams), len(self.pols), self.mjd.size, self.freq.size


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
