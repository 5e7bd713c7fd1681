"""What a user may choose about the search for RFI."""
# ruff: noqa: RUF009

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from parkes_im.runtime.kinds import Positive
from parkes_im.runtime.settings import Settings, setting


@dataclass(frozen=True)
class FlagSettings(Settings):
    """The parameters of `flagdata_sigma`.

    `mode` may be a function `(data, flagged, freq) -> flags` of one waterfall [cycle, channel], with `freq` in Hz.
    """

    STEP, VERSION = "flagdata_sigma", 2

    mode: Literal["robust", "paper"] | Callable[..., Any] = setting(
        "robust",
        """`robust` fits the bandpass, gain and standing waves, finds carriers, bursts and faint extended RFI in what is
        left, and compares polarisations and beams. It leaves sources that cross the beam. `paper` clips channel means,
        then each cycle (Li et al. 2025).""",
    )
    nsigma: Positive | None = setting(
        None,
        """The threshold for a lone sample: 4.5 for `robust`, where the thresholds for extended RFI follow it, and 3 for
        `paper`.""",
    )
    protect: str = setting(
        "HI",
        """Spectral lines to leave alone, separated by commas: `HI` (Galactic HI, 1420.4 +/- 1.5 MHz), ranges of
        frequency (`1665~1668MHz`) or of channels (`0:500~520`), or `none`. Only RFI that spans them is flagged
        there.""",
    )
