"""Find RFI in a residual as runs along time and along frequency, from the brightest to the faintest."""

from collections.abc import Sequence

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.scan import Floats, Mask

NSIGMA = 4.5  # the threshold for a lone sample at which the heights below apply
SWITCH = 6.5  # log odds against a run's beginning, and against its end
QUICK, THOROUGH = (1.8,), (3.0, 1.4)  # heights of the faint runs that are looked for, in sigma


def find_runs(scores: Floats, heights: Sequence[float], nsigma: float, excess: float) -> Mask:
    """The samples that lie in positive runs. `scores` is in sigma, holds MISSING where it must, and is overwritten.

    `excess` is how much more the means of many samples scatter than white noise would; faint runs must beat that too.
    What is found at one height is no evidence at the next, so a bright event does not drag in the noise around it.
    """
    strictness = nsigma / NSIGMA
    passes = [(nsigma / 2, nsigma, nsigma**2 / 4, nsigma**2)]
    for height in heights:
        raised = height * excess * strictness
        if raised < nsigma:
            passes.append((raised / 2, raised / excess**2, SWITCH * strictness**2, 0.0))
    here, other = scores, np.empty(scores.shape[::-1], np.float32)
    for settings in passes:
        for turn in (False, True):
            if turn:
                kernels.transpose(here, other)
                here, other = other, here
            state = np.empty(here.shape[1], np.float32)
            kernels.mark_runs(here, other.reshape(here.shape), state, np.array(settings, np.float32))
    if here is not scores:
        kernels.transpose(here, scores)
    return scores == kernels.FOUND
