"""What a user may choose about the angular power spectrum."""
# ruff: noqa: RUF009

from dataclasses import dataclass
from typing import Annotated

from parkes_im.runtime.kinds import Count, Extent, Range, Whole
from parkes_im.runtime.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class SpectrumSettings(Settings):
    """The parameters of `imaging_cl` that concern C_l. Angles are in degrees, and None means automatic."""

    STEP, VERSION = "imaging_cl", 1

    deltaell: Count | None = setting(None, "Multipoles to a band; as few as the field can tell apart if not given.")
    lmax: Annotated[int, Range(3)] | None = setting(
        None, "The highest multipole; by default, where the beam and gridding leave 1% of the power.", recorded=False
    )
    apodize: Extent | None = setting(None, "Width of the taper at the field's edges; two beams if not given.")
    seed: Whole = setting(0, "Seed for shuffling the galaxies' redshifts.", recorded=False)
