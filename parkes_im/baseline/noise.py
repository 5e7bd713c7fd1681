"""A waterfall's white noise, measured from cycle to cycle so that it does not follow the sky."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f4

from parkes_im.kernels import NAN, ZERO, bridge, helper, kernel, quantile, running_quantile
from parkes_im.scan import Floats, Mask
from parkes_im.stats import mad_std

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


def measure_noise(residual: Floats, measured: Mask, by_channel: Floats) -> Noise:
    """The noise of a waterfall [cycle, channel] from which changes of gain are removed, given its `channel_noise`."""
    if not by_channel.any():
        return Noise(by_channel.astype(float), np.ones(len(residual)), np.full(len(residual), np.inf), False)
    sums = np.zeros((4, len(residual)))
    _sum_by_cycle(residual, measured, f4(_ABSOLUTE_TO_SIGMA) / by_channel, sums)
    count, product, square = sums[1:].sum(1)
    is_white = count >= FEWEST_DIFFERENCES and product < WHITE_CORRELATION * square
    by_cycle = np.where(sums[1] > 0, sums[0] / np.maximum(sums[1], 1), 1)
    with np.errstate(divide="ignore"):
        return Noise(by_channel.astype(float), by_cycle, _RELATIVE_ERROR / np.sqrt(sums[1]), bool(is_white))


@kernel
def channel_noise(residual: Floats, measured: Mask) -> Floats:
    """The noise of each channel; zero in all if it cannot be measured."""
    nchan = residual.shape[1]
    own, counts, least = np.zeros(nchan, f4), np.zeros(nchan, f4), np.empty(nchan, f4)
    for t in range(len(residual) - 2):
        for c in range(nchan):
            whole = f4(measured[t, c] & measured[t + 1, c] & measured[t + 2, c])
            own[c] += whole * abs(residual[t, c] + residual[t + 2, c] - residual[t + 1, c] - residual[t + 1, c])
            counts[c] += whole
    for c in range(nchan):
        counts[c] = counts[c] if own[c] > 0 else NAN
    fewest = quantile(counts, 0.5) / 4
    for c in range(nchan):
        sigma = _ABSOLUTE_TO_SIGMA * own[c] / counts[c]
        own[c], least[c] = sigma if counts[c] >= fewest else NAN, sigma / (1 + 4 * _RELATIVE_ERROR / np.sqrt(counts[c]))
    return pooled(own, least)


@helper
def pooled(sigma: Floats, least: Floats) -> Floats:
    """Each channel's scatter, taken from its neighbours unless it is known to be at `least` higher."""
    smooth = running_quantile(bridge(sigma), SMOOTH_CHANNELS, 0.5, True)
    for c in range(smooth.size):
        smooth[c] = least[c] if least[c] > smooth[c] else smooth[c]
    return smooth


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


@kernel
def _sum_by_cycle(residual: Floats, measured: Mask, scale: Floats, sums: Floats) -> None:
    """Fill [4, cycle] with the sizes of second differences, their count, their product with the last, and squares."""
    last, limit = np.zeros(scale.size, f4), f4(6)
    for t in range(len(residual) - 2):
        size = count = product = square = ZERO
        for c in range(scale.size):
            whole = f4(measured[t, c] & measured[t + 1, c] & measured[t + 2, c])
            bend = whole * scale[c] * (residual[t, c] + residual[t + 2, c] - residual[t + 1, c] - residual[t + 1, c])
            size, count = size + abs(bend), count + whole
            bend = min(max(bend, -limit), limit)
            product += bend * last[c]
            square += bend * bend * f4(last[c] != 0)
            last[c] = bend
        sums[0, t + 1], sums[1, t + 1], sums[2, t + 1], sums[3, t + 1] = size, count, product, square
