"""Order statistics of arrays in which NaN stands for a missing value."""

from functools import lru_cache

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA, bridge


def quantile(values: Floats, share: float = 0.5) -> Floats:
    """The quantile along the last axis, NaN where there is no value. Many times as fast as numpy's nanquantile."""
    return ranked(np.sort(values, axis=-1), share)


def ranked(ordered: Floats, share: float) -> Floats:
    """The quantile of values that are sorted along the last axis."""
    length = ordered.shape[-1]
    rows = np.ascontiguousarray(ordered.reshape(-1, length))
    result = np.empty(len(rows), ordered.dtype)
    kernels.pick_rank(rows, share, result)
    return result.reshape(ordered.shape[:-1])


def scatter(values: Floats) -> float:
    """A robust standard deviation about zero, from a few thousand of the values; 0 if there are none."""
    sample = np.abs(values.ravel()[:: values.size // 4096 | 1])
    sample = np.sort(sample[sample == sample])
    return MAD_TO_SIGMA * float(sample[sample.size // 2]) if sample.size else 0.0


def running_quantile(values: Floats, window: int, share: float = 0.5, *, mirror: bool = True) -> Floats:
    """The quantile in a window of odd length about each value of a series with no NaN. Its ends reflect, or repeat."""
    padded = values.take(_padding(values.size, window // 2, mirror)).astype(np.float32)
    ordered, result = np.empty((2, window + 1), np.float32), np.empty(values.size, np.float32)
    ordered[0, :-1] = np.sort(padded[:window])
    kernels.running_rank(padded, round(share * (window - 1)), ordered, result)
    return result


@lru_cache(64)
def _padding(size: int, width: int, mirror: bool) -> Ints:
    return np.pad(np.arange(size), width, "reflect" if mirror else "edge")


@lru_cache(8)
def scattered(size: int, count: int) -> Ints:
    """About `count` indices below `size`, at uneven intervals so that no ripple hides between them."""
    places = np.arange(count)
    return ((places + places**2 * 0.618034 % 1) * size / count).astype(np.intp) if size > count else np.arange(size)


def spread_out(size: int, count: int) -> Ints:
    """At most `count` indices, evenly spaced below `size`."""
    count = min(count, size)
    return (2 * np.arange(count) + 1) * size // max(2 * count, 1)


def step_scatter(steps: Floats, measured: Mask) -> Floats:
    """The local standard deviation of a noisy curve's differences, whatever its slope and however many jumps it has."""
    bends = bridge(np.abs(np.diff(steps)), measured[1:] & measured[:-1])
    # The lowest third stays honest where jumps crowd. For a Gaussian it ends at 0.43 sigma.
    sigma = running_quantile(bends, 201, 1 / 3) / (0.43 * np.sqrt(3))
    return np.maximum(np.append(sigma, sigma[-1]), quantile(sigma))  # the local figure is uncertain by a tenth
