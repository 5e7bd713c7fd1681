"""What a user may choose about maps."""
# ruff: noqa: RUF009

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Angle, Count, Extent, Fraction, Frequency, Range
from parkes_im.runtime.settings import Settings, setting

Outframe = Literal["BARY", "TOPO", "LSRK", "GEO", "HELIO", "native"]
Size = Annotated[Angle, Range(1e-6, 30)]

# The cube itself shows what these came to (its channels, beam, kernel and pixels), and that is what gets compared.
_in_the_cube = partial(setting, recorded=False)


@dataclass(frozen=True, kw_only=True)
class MapSettings(Settings):
    """The parameters of `imaging_cl` that concern gridding. Angles are in degrees, and None means automatic."""

    STEP, VERSION = "gridding", 2

    split: Literal["none", "scan", "day", "beam", "pol"] = _in_the_cube(
        "none",
        """Share the scans, days, beams or polarisations among subsets, write each as a cube, and cross them. With
        galaxies the whole map is crossed, and the subsets serve the null tests.""",
    )
    nsplit: Annotated[int, Range(2, 32)] = _in_the_cube(
        2, "How many subsets `split` makes. All their pairs are crossed."
    )
    width: Count = _in_the_cube(1, "Input channels to each output channel.")
    outframe: Outframe | None = _in_the_cube(
        None, "The frame of the cube's frequencies; BARY if not given. `native` keeps the files' own."
    )
    interpolation: Literal["auto", "linear", "nearest"] = setting(
        "auto",
        """How spectra are shifted to `outframe`. `auto` interpolates channels narrower than 30 km/s, and moves wider
        ones by whole channels, which keeps their power.""",
    )
    beamfwhm: Extent | None = _in_the_cube(
        None, "The beam's full width at half maximum. It is known for Parkes, GBT and FAST, and recorded in cubes."
    )
    beamfreq: Annotated[Frequency, Range(1e6)] | None = _in_the_cube(
        None, "The frequency at which `beamfwhm` holds; the middle of the band if not given."
    )
    beamindex: Annotated[float, Range(-3, 3)] | None = _in_the_cube(
        None, "The beam's width goes as frequency to this power; if not given, the telescope's own, or -1."
    )
    weighting: Literal["measured", "plain"] = setting(
        "measured",
        """`measured` weights by each waterfall's measured noise, and grids its smooth model apart from its residual, so
        that gaps neither leak foreground nor dilute the signal. `plain` averages measured and restored samples alike,
        weighted by TSYS and EXPOSURE, as Li et al. do.""",
    )
    avoid: Annotated[Angle, Range(0, 90)] | None = setting(
        None,
        """Spectra nearer than this to the Sun or the Moon are left out: five beams from the Sun's limb and two from
        the Moon's if not given, or 0 to keep them. Fields named Sun or Moon are always kept.""",
    )
    gridfunction: Literal["gauss", "box"] = _in_the_cube(
        "gauss", "The gridding kernel: a Gaussian, or the pixel that holds the spectrum."
    )
    gwidth: Size | None = _in_the_cube(
        None, "The Gaussian's half width at half maximum; a quarter of `beamfwhm` if not given."
    )
    minweight: Fraction = setting(0.1, "Pixels with less than this part of their field's median weight are blank.")
    frame: Literal["icrs", "galactic"] = _in_the_cube("icrs", "The maps' coordinates.")
    nside: Annotated[int, Range(1, 2**24)] | None = _in_the_cube(
        None, "HEALPix resolution, a power of 2; by default at least three pixels to a beam."
    )
    cell: Size | None = _in_the_cube(None, "Pixel size of the WCS cube; a third of the beam if not given.")
    imsize: tuple[Count, ...] = _in_the_cube((), "Columns and rows of the WCS cube, or one number for both.")
    phasecenter: str = _in_the_cube(
        "", "Centre of the WCS cube, as in `J2000 20h00m00s -5d00m00s` or `GALACTIC 30deg 0deg`."
    )
    projection: Literal["auto", "SIN", "TAN", "CAR", "SFL", "ZEA"] = _in_the_cube(
        "auto", "Of the WCS cube. `auto` is SIN, or for a field over 50 degrees across CAR (ZEA at a pole)."
    )
    telescope: str = _in_the_cube("", "The telescope's name, for files that lack it.")
    site: tuple[float, float, float] | None = _in_the_cube(
        None, "The telescope's geocentric x, y and z in metres, for files that lack them."
    )
    images: bool = True  # make WCS cubes as well as the HEALPix one

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nside and self.nside & (self.nside - 1):
            raise TaskError(f"nside={self.nside}: it must be a power of 2")
        if self.nsplit != 2 and self.split in ("none", "pol"):
            raise TaskError(f"nsplit={self.nsplit}: it needs split=scan, day or beam")
        if len(self.imsize) > 2:
            raise TaskError("imsize: it takes one number or two")
        if self.site and not 6.3e6 < math.hypot(*self.site) < 6.4e6:
            raise TaskError("site: it must be geocentric x, y and z in metres, on the Earth's surface")
        _ = self.centre  # a wrong one must show before any work

    @property
    def centre(self) -> tuple[float, float] | None:
        """`phasecenter` in degrees in `frame`."""
        if not self.phasecenter:
            return None
        from parkes_im.sky import parse_direction

        return parse_direction(self.phasecenter, self.frame)
