"""A waterfall's white noise, measured from cycle to cycle so that it does not follow the sky."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from parkes_im.jit import compiled
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge, mad_std

FEWEST_DIFFERENCES, FEWEST_CHANNELS = 64, 16
SMOOTH_CHANNELS = 15  # over which the noise is pooled, but for channels that stand out
# Successive second differences of white noise correlate by -2/3, and those of a sky that the beam smooths by over 0.
WHITE_CORRELATION = -0.4
_ABSOLUTE_TO_SIGMA = np.sqrt(np.pi / 2 / 6)  # from the mean size of a second difference
_RELATIVE_ERROR = 1.1  # of sigma from n second differences, times sqrt(n)


class Noise(NamedTuple):
    """The standard deviation of a sample is `by_channel` times `by_cycle`."""

    by_channel: Floats
    by_cycle: Floats  # 1 where it could not be measured
    cycle_error: Floats  # [cycle], relative
    is_white: bool  # else there are too few samples, or they hold a smooth signal and no noise

    @property
    def level(self) -> float:
        return float(np.median(self.by_channel))


def measure_noise(residual: Floats, measured: Mask) -> Noise:
    """The noise of a waterfall [cycle, channel] from which changes of gain have been removed."""
    ncycle, nchan = residual.shape
    sizes, counts = np.zeros((2, nchan), np.float32)
    _sum_by_channel(residual, measured, sizes, counts)
    known = (counts > 0) & (sizes > 0)
    if not known.any():
        return Noise(np.zeros(nchan), np.ones(ncycle), np.full(ncycle, np.inf), False)
    own = _ABSOLUTE_TO_SIGMA * sizes / np.maximum(counts, 1).astype(float)
    by_channel = pooled(own, known & (counts >= np.median(counts[known]) / 4), _error(counts))
    sums = np.zeros((4, ncycle))
    _sum_by_cycle(residual, measured, (_ABSOLUTE_TO_SIGMA / by_channel).astype(np.float32), sums)
    is_white = counts.sum() >= FEWEST_DIFFERENCES and sums[2].sum() < WHITE_CORRELATION * sums[3].sum()
    by_cycle = np.where(sums[1] > 0, sums[0] / np.maximum(sums[1], 1), 1)
    return Noise(by_channel, by_cycle, _error(sums[1]), bool(is_white))


def pooled(sigma: Floats, known: Mask, error: Floats | float) -> Floats:
    """Each channel's scatter, taken from its neighbours unless its own is higher by several times its `error`."""
    smooth = median_filter(bridge(sigma, known), SMOOTH_CHANNELS, mode="mirror")
    return np.fmax(smooth, sigma / (1 + 4 * error))


def quick_noise(data: Floats, measured: Mask) -> float:
    """The typical noise of a waterfall of any bandpass and gain, from some of its cycles; NaN if it is too small."""
    rows = np.arange(0, len(data) - 1, len(data) // 16 + 1)
    first, second = (np.where(measured[at], data[at], np.nan).astype(float) for at in (rows, rows + 1))
    changes = np.diff(second - first).ravel()
    return float(mad_std(changes)) / 2 if np.isfinite(changes).sum() >= FEWEST_DIFFERENCES else np.nan


def repeated_cycles(data: Floats, flagged: Mask, restored: Mask) -> Mask:
    """The cycles in which a stuck back end gave the last spectrum again, noise and all."""
    stuck, some = np.zeros(len(data), bool), np.s_[:, :: data.shape[1] // 32 + 1]

    def alike(earlier: Any, later: Any, fewest: int) -> Mask:
        both = ~(flagged[earlier] | flagged[later] | restored[earlier] | restored[later])
        return ((data[earlier] == data[later]) | ~both).all(1) & (both.sum(1) >= fewest)

    rows = np.flatnonzero(alike((np.s_[:-1], some[1]), (np.s_[1:], some[1]), 1))
    rows = rows[alike(rows, rows + 1, FEWEST_CHANNELS)]
    if rows.size:
        # A mock without noise may repeat too, but its differences shrink with their order, as noise's do not.
        spectra = np.where(flagged[rows] | restored[rows], np.nan, data[rows]).astype(float)
        lower, higher = (mad_std(np.diff(spectra, order)) for order in (7, 8))
        stuck[rows + 1] = (higher > 1.3 * lower) & (higher > 1000 * np.finfo("f4").eps * mad_std(spectra))
    return stuck


def _error(count: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return _RELATIVE_ERROR / np.sqrt(count, dtype=float)


@compiled(fastmath=True)
def _sum_by_channel(residual: Floats, measured: Mask, sizes: Floats, counts: Floats) -> None:
    for t in range(1, len(residual) - 1):
        for c in range(sizes.size):
            whole = np.float32(measured[t - 1, c] & measured[t, c] & measured[t + 1, c])
            sizes[c] += whole * abs(residual[t - 1, c] + residual[t + 1, c] - residual[t, c] - residual[t, c])
            counts[c] += whole


@compiled(fastmath=True)
def _sum_by_cycle(residual: Floats, measured: Mask, scale: Floats, sums: Floats) -> None:
    """Fill [4, cycle] with the sizes of second differences, their count, their product with the last, and squares."""
    last, limit = np.zeros(scale.size, np.float32), np.float32(6)
    for t in range(1, len(residual) - 1):
        size = count = product = square = np.float32(0)
        for c in range(scale.size):
            whole = np.float32(measured[t - 1, c] & measured[t, c] & measured[t + 1, c])
            bend = whole * scale[c] * (residual[t - 1, c] + residual[t + 1, c] - residual[t, c] - residual[t, c])
            size, count = size + abs(bend), count + whole
            bend = min(max(bend, -limit), limit)
            product += bend * last[c]
            square += bend * bend * np.float32(last[c] != 0)
            last[c] = bend
        sums[0, t], sums[1, t], sums[2, t], sums[3, t] = size, count, product, square
