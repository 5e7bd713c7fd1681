"""What a user may choose about the angular power spectrum, and the mocks that measure signal loss."""
# ruff: noqa: RUF009

from dataclasses import dataclass
from typing import Annotated, Literal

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


@dataclass(frozen=True, kw_only=True)
class MockSettings(Settings):
    """The parameters of `signal_loss` that concern its mocks."""

    nmocks: Annotated[int, Range(2, 10000)] = setting(
        50, "Mock skies to inject. With 10 or more, their scatter also goes into the covariance."
    )
    amplitude: Annotated[float, Range(1e-2, 1e4)] = setting(
        1.0, "The mocks' brightness, over that of `simulate`'s HI (0.142 mK on average at 810 MHz)."
    )
    tilt: Annotated[float, Range(-1, 1)] = setting(
        0.0, "Multiplies the mocks' P(k) by (k / 0.1 h/Mpc) to this power, before their slope is fitted to the data's."
    )
    tilterr: Annotated[float, Range(0, 1)] = setting(
        0.5, "The standard deviation of the sky's tilt about `tilt`, for that fit. With 0, the mocks keep `tilt`."
    )
    injection: Literal["linear", "full"] = setting(
        "linear",
        """How mocks reach the maps: by the response of calibration and gridding with the data's own models and weights
        (`linear`), or, as a check that costs a reduction for each, by being added to the flagged spectra (`full`).""",
    )
    seed: Whole = setting(0, "Seed of the mocks.")
