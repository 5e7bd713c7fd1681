"""The sigma clip of Li et al. (arXiv:2506.06386), section 3.2."""

import numpy as np

from parkes_im.scan import Floats, Mask


def sigma_clip(data: Floats, missing: Mask, nsigma: float = 3.0) -> Mask:
    """New flags for one waterfall [cycle, channel]: outlying channel means, then the outliers in each cycle.

    A channel's mean is compared with the mean and scatter of all the channel means.
    """
    values = np.where(missing, 0, data).astype(np.float64)
    measured = ~missing
    counts = measured.sum(0)
    channels = _outliers(values.sum(0) / np.maximum(counts, 1), counts > 0, nsigma)
    return measured & (channels | _outliers(values, measured & ~channels, nsigma))


def _outliers(values: Floats, used: Mask, nsigma: float) -> Mask:
    """Which of the used values lie more than nsigma standard deviations from the mean along the last axis."""
    counts = np.maximum(used.sum(-1, keepdims=True), 1)
    squares = (used * (values - (used * values).sum(-1, keepdims=True) / counts)) ** 2
    return squares > nsigma**2 * squares.sum(-1, keepdims=True) / counts
