"""Order statistics of arrays in which NaN stands for a missing value."""

import numpy as np

from parkes_im.scan import Floats, Mask

MAD_TO_SIGMA = 1.4826


def quantile(values: Floats, share: float = 0.5) -> Floats:
    """The quantile along the last axis, NaN where there is no value. Many times as fast as numpy's nanquantile."""
    ordered = np.sort(values, axis=-1)
    position = share * np.maximum(np.count_nonzero(ordered == ordered, axis=-1, keepdims=True) - 1, 0)
    below = position.astype(np.intp)
    low, high = (np.take_along_axis(ordered, index, -1) for index in (below, np.ceil(position).astype(np.intp)))
    return (low + (position - below).astype(values.dtype) * (high - low))[..., 0]


def scatter(values: Floats) -> float:
    """A robust standard deviation about zero, from a few thousand of the values; 0 if there are none."""
    sample = np.abs(values.ravel()[:: values.size // 4096 | 1])
    sample = np.sort(sample[sample == sample])
    return MAD_TO_SIGMA * float(sample[sample.size // 2]) if sample.size else 0.0


def running_quantile(values: Floats, window: int, share: float = 0.5) -> Floats:
    """The quantile in a window of odd length about each value of a series that has no NaN."""
    from scipy.ndimage import rank_filter

    return rank_filter(values, round(share * (window - 1)), window, mode="mirror")


def bridge(values: Floats, known: Mask) -> Floats:
    """A series with straight lines across its unknown values; zero if none is known."""
    if not known.any():
        return np.zeros_like(values)
    index = np.arange(values.size)
    return np.interp(index, index[known], values[known]).astype(values.dtype)
