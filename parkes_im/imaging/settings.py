"""What a user may choose about maps and spectra. Angles are in degrees, and None means automatic."""

import math
from dataclasses import dataclass
from typing import Literal

from parkes_im.errors import TaskError

Outframe = Literal["BARY", "TOPO", "LSRK", "GEO", "HELIO", "native"]
Split = Literal["none", "scan", "day"]
Projection = Literal["auto", "SIN", "TAN", "CAR", "SFL", "ZEA"]
Interpolation = Literal["auto", "linear", "nearest"]


@dataclass(frozen=True, kw_only=True)
class MapSettings:
    width: int = 1
    outframe: Outframe = "BARY"
    interpolation: Interpolation = "auto"
    split: Split = "none"
    beamfwhm: float | None = None
    beamfreq: float | None = None  # Hz, at which beamfwhm holds; mid-band by default
    beamindex: float = -1.0
    gridfunction: Literal["gauss", "box"] = "gauss"
    gwidth: float | None = None  # half width at half maximum, as in CASA
    minweight: float = 0.1
    frame: Literal["icrs", "galactic"] = "icrs"
    nside: int | None = None
    images: bool = True  # make WCS cubes as well as the HEALPix one
    cell: float | None = None
    imsize: tuple[int, ...] = ()  # columns and rows, or one number for both
    phasecenter: tuple[float, float] | None = None  # in `frame`
    projection: Projection = "auto"
    telescope: str = ""
    site: tuple[float, float, float] | None = None  # geocentric metres

    def __post_init__(self) -> None:
        if self.nside and self.nside & (self.nside - 1):
            raise TaskError(f"nside={self.nside}: it must be a power of 2")
        if len(self.imsize) > 2:
            raise TaskError("imsize: it takes one number or two")
        if self.site and not 6.3e6 < math.hypot(*self.site) < 6.4e6:
            raise TaskError("site: it must be geocentric x, y and z in metres, on the Earth's surface")

    @property
    def centre(self) -> tuple[float, float] | None:
        return self.phasecenter

    def record(self) -> dict[str, dict[str, object]]:
        return {}


@dataclass(frozen=True, kw_only=True)
class SpectrumSettings:
    deltaell: int | None = None
    lmax: int | None = None
    apodize: float | None = None
    seed: int = 0  # of the shuffled redshifts
