"""Estimates of the noise that are blind to most RFI."""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im import stats
from parkes_im.flagging.search.constants import CELL, NOISE_WINDOW, NOISY_CYCLE, SAMPLED_CYCLES
from parkes_im.kernels import (
    NAN,
    bridge,
    helper,
    kernel,
    places,
    quantile,
    ranked,
    running_quantile,
    scatter,
    spread_out,
)
from parkes_im.scan import Floats, Mask

ONE_SIGMA = 0.16  # the share of a Gaussian that lies lower


def dither(data: Floats, missing: Mask) -> tuple[Floats, Floats]:
    """Coarsely quantised data spread evenly over their steps, as quantiles need; and the least noise of each channel.

    Where the noise is far below a step, a channel may be still or may flicker between two values. Neither is RFI.
    """
    stride = len(data) // SAMPLED_CYCLES + 1
    first, second, both = data[:-1:stride], data[1::stride], ~(missing[:-1:stride] | missing[1::stride])
    if 5 * np.count_nonzero((first == second) & both) > np.count_nonzero(both):
        changes = np.abs(np.where(both, first, 0).astype(float) - np.where(both, second, 0))
        moved = changes > 0
        if min(moved.any(0).mean(), moved.any(1).mean()) > 0.25:
            from scipy import ndimage

            step = ndimage.rank_filter(stats.bridge(changes.min(0, where=moved, initial=np.inf)), 2, 7)
            return data + step * np.random.default_rng(0).uniform(-0.5, 0.5, data.shape), step / 3**0.5
    return data, np.zeros(data.shape[1])


def first_guess(data: Floats, missing: Mask, cycles: Mask, *, signed: bool) -> tuple[Floats, Floats, bool]:
    """Each channel's level and noise, from some pairs of successive `cycles`, and whether noise follows level.

    It does in total power, through ripples and scallops however fine. Otherwise the noise is taken to be smooth.
    """
    levels, changes = _sample(data, missing, cycles)
    levels.sort()
    level = bridge(ranked(levels, 0.5 if signed else 0.3))
    spread = np.sort(ranked(levels, 0.7) - ranked(levels, 0.1))
    spread = np.fmax(ranked(spread[None], 0.5)[0], 0)
    size = np.abs(level)
    largest = size.max() + spread or 1.0
    # The residual is kept in float32, so its own rounding counts as well as the data's.
    rounding = 4 * np.finfo(data.dtype).eps * size + 1e-6 * spread
    noise, roughness = _white_noise(changes, np.full(level.size, largest))
    radiometer = False
    if not signed and np.count_nonzero(level > 3 * noise) > 0.75 * level.size:
        scaled, other = _white_noise(changes, np.maximum(level, 3 * noise + 1e-12 * largest))
        if radiometer := other < 1.1 * roughness:
            noise = scaled
    return level, np.maximum(np.maximum(noise, rounding), 1e-7 * (noise.max() or rounding.max() or 1)), radiometer


@kernel
def _sample(data: Floats, missing: Mask, cycles: Mask) -> tuple[Floats, Floats]:
    """The values in some cycles, and their changes to the next, as float64 [channel, cycle]."""
    live = places(cycles)
    chosen = spread_out(live.size - 1, SAMPLED_CYCLES)
    levels, changes = np.empty((data.shape[1], chosen.size)), np.empty((data.shape[1], chosen.size))
    for k in range(chosen.size):
        first, second = u8(live[chosen[k]]), u8(live[chosen[k] + 1])
        for channel in range(data.shape[1]):
            level = np.nan if missing[first, channel] else data[first, channel]
            levels[channel, k] = level
            changes[channel, k] = np.nan if missing[second, channel] else data[second, channel] - level
    return levels, changes


def _white_noise(changes: Floats, shape: Floats) -> tuple[Floats, float]:
    """Each channel's noise, as `shape` times a smooth curve, and how far the channels stray from that."""
    sizes = _differences(changes, shape)
    sizes.sort()
    smooth, roughness = _smoothed(sizes)
    return smooth * shape, roughness


@kernel
def _differences(changes: Floats, shape: Floats) -> Floats:
    """The sizes of the differences between the changes of adjacent channels, which know nothing of bandpass or gain."""
    sizes, last = np.empty(changes.shape, f4), -1
    for channel in range(len(changes)):
        here, before, known = 1 / shape[channel], 1 / shape[last] if last >= 0 else np.nan, 0
        for k in range(changes.shape[1]):
            sizes[channel, k] = min(abs(changes[channel, k] * here - changes[u8(max(last, 0)), k] * before), 1e30)
            known += changes[channel, k] == changes[channel, k]
        last = channel if known else last
    return sizes


@kernel
def _smoothed(sizes: Floats) -> tuple[Floats, float]:
    noise = ranked(sizes, 0.35)
    strays = np.empty(noise.size, f4)
    for k in range(noise.size):
        strays[k] = noise[k] = noise[k] / (2 * 0.454)  # four samples, and the size that 35% of a Gaussian are within
    smooth = running_quantile(running_quantile(bridge(noise), 5, 0.5, True), NOISE_WINDOW, 0.5, False)
    for k in range(noise.size):
        strays[k] = abs(strays[k] - smooth[k]) / (strays[k] + smooth[k])
    return smooth, quantile(strays, 0.6)


@helper
def low_side(ordered: Floats, centre: Floats, signed: bool) -> Floats:
    """Each sorted row's scatter about its centre. RFI only adds power, so it is read from the values below."""
    low = ranked(ordered, 0.25 if signed else ONE_SIGMA)
    high = ranked(ordered, 0.75) if signed else low
    for k in range(low.size):
        low[k] = (abs(low[k] - centre[k]) + abs(high[k] - centre[k])) / (1.349 if signed else 2)
    return bridge(low)


@kernel
def cycle_noise(
    sample: Floats, means: Floats, sigma: float, noisy: Mask, exempt: Mask, signed: bool
) -> tuple[float, Floats, Floats, bool]:
    """How well the cycles are fitted, from the sorted residual of some channels and the sorted means of the cells.

    Gives the usual scatter; the factor by which each cycle exceeds it, as on a bright source; how far each cycle's
    cells stray beyond their noise; and whether any dips deeply. Cycles that are far noisier than their neighbours, and
    not `exempt`, are added to `noisy`.
    """
    zero = np.zeros(len(sample), f4)
    noise, strays = low_side(sample, zero, signed), low_side(means, zero, signed)
    usual, error, dips = max(quantile(noise, 0.5), 0.5), 1.5 / np.sqrt(sample.shape[1]), False
    excess, misfit = running_quantile(noise, 7, 0.5, True), running_quantile(strays, 9, 0.5, True)
    for k in range(excess.size):
        excess[k] = max(excess[k] / (1 + error), noise[k] / (1 + 3 * error), usual) / usual
        dips |= means[k, 0] < -2.5 * usual * excess[k]
    around = running_quantile(excess, 11, 0.5, True)
    for k in range(excess.size):
        if usual < 1.5 * sigma and not exempt[k] and (noisy[k] or excess[k] > NOISY_CYCLE * around[k]):
            noisy[k], excess[k] = True, 1
        stray = max(misfit[k], strays[k] / (1 + 6 / np.sqrt(means.shape[1])))
        misfit[k] = np.sqrt(max(stray**2 - 1.2 * (sigma * excess[k]) ** 2 / CELL, 0.0))
    return usual, excess, misfit, dips


@kernel
def correlations(residual: Floats, masked: Mask) -> tuple[float, float]:
    """By how much correlated noise widens the mean of many cycles, and of many channels."""
    nchan = residual.shape[1]
    rows = spread_out(len(residual) - 3, max(4095 // nchan, 4))
    changes, sizes = np.empty(rows.size * (nchan - 3), f4), np.empty(4, f4)
    for case, (down, across) in enumerate(((1, 0), (3, 0), (0, 1), (0, 3))):
        for k in range(rows.size):
            row, later, start = u8(rows[k]), u8(rows[k] + down), k * (nchan - 3)
            for channel in range(nchan - 3):
                beside = u8(channel + across)
                change = residual[later, beside] - residual[row, channel]
                changes[u8(start + channel)] = NAN if masked[row, channel] | masked[later, beside] else change
        sizes[case] = max(scatter(changes), 1e-3)
    along_time, along_frequency = 2 * (sizes[1] / sizes[0]) ** 2 - 1.15, 2 * (sizes[3] / sizes[2]) ** 2 - 1.15
    return np.sqrt(min(max(along_time, 1.0), 9.0)), np.sqrt(min(max(along_frequency, 1.0), 9.0))
