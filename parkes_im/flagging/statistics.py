"""Order statistics of arrays in which NaN stands for a missing value."""

import numpy as np

from parkes_im.scan import Floats, Mask

MAD_TO_SIGMA = 1.4826


def quantile(values: Floats, share: float = 0.5) -> Floats:
    """The quantile along the last axis, NaN where there is no value. Many times as fast as numpy's nanquantile."""
    return ranked(np.sort(values, axis=-1), share)


def ranked(ordered: Floats, share: float) -> Floats:
    """The quantile of values that are sorted along the last axis."""
    length = ordered.shape[-1]
    rows = ordered.reshape(-1, length)
    counts = np.add.reduce((rows == rows).view(np.uint8), axis=1, dtype=np.int32)
    position = share * np.maximum(counts - 1, 0)
    below = position.astype(np.intp)
    beyond = (position - below).astype(ordered.dtype)
    below += length * np.arange(len(rows))
    low, high = rows.take(below), rows.take(below + (beyond > 0))
    return (low + beyond * (high - low)).reshape(ordered.shape[:-1])


def scatter(values: Floats) -> float:
    """A robust standard deviation about zero, from a few thousand of the values; 0 if there are none."""
    sample = np.abs(values.ravel()[:: values.size // 4096 | 1])
    sample = np.sort(sample[sample == sample])
    return MAD_TO_SIGMA * float(sample[sample.size // 2]) if sample.size else 0.0


def running_quantile(values: Floats, window: int, share: float = 0.5, ends: str = "mirror") -> Floats:
    """The quantile in a window of odd length about each value of a series that has no NaN."""
    from scipy.ndimage import rank_filter

    return rank_filter(values, round(share * (window - 1)), window, mode=ends)


def bridge(values: Floats, known: Mask) -> Floats:
    """A series with straight lines across its unknown values; zero if none is known."""
    if not known.any():
        return np.zeros_like(values)
    index = np.arange(values.size)
    return np.interp(index, index[known], values[known]).astype(values.dtype)


def step_scatter(steps: Floats, measured: Mask) -> Floats:
    """The local standard deviation of a noisy curve's differences, whatever its slope and however many jumps it has."""
    bends = bridge(np.abs(np.diff(steps)), measured[1:] & measured[:-1])
    # The lowest third stays honest where jumps crowd. For a Gaussian it ends at 0.43 sigma.
    sigma = running_quantile(bends, 201, 1 / 3) / (0.43 * np.sqrt(3))
    return np.append(sigma, sigma[-1])
