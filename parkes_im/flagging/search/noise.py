"""Estimates of the noise that are blind to most RFI."""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im import stats
from parkes_im.flagging.search.constants import BRIGHT_SOURCE, CELL, NOISE_WINDOW, NOISY_CYCLE, SAMPLED_CYCLES
from parkes_im.kernels import (
    NAN,
    bridge,
    exact,
    kernel,
    places,
    quantile,
    ranked,
    running_quantile,
    scatter,
    sort_columns,
    spread_out,
    transposed,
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


@kernel
def sample_pairs(data: Floats, missing: Mask, cycles: Mask) -> tuple[Floats, Floats]:
    """The values [pair, channel] in some of the `cycles`, and their changes to the next, as float64."""
    live = places(cycles)
    chosen = spread_out(live.size - 1, SAMPLED_CYCLES)
    levels, changes = np.empty((chosen.size, data.shape[1])), np.empty((chosen.size, data.shape[1]))
    for k in range(chosen.size):
        first, second = u8(live[chosen[k]]), u8(live[chosen[k] + 1])
        for channel in range(data.shape[1]):
            level, later = np.float64(data[first, channel]), data[second, channel]
            levels[k, channel] = np.nan if missing[first, channel] else level
            changes[k, channel] = np.nan if missing[first, channel] | missing[second, channel] else later - level
    return levels, changes


@kernel
def first_guess(levels: Floats, changes: Floats, precision: float, signed: bool) -> tuple[Floats, Floats, bool]:
    """Each channel's level and noise, from `sample_pairs` of that relative precision, and whether noise follows level.

    It does in total power, through ripples and scallops however fine. Otherwise the noise is taken to be smooth.
    """
    level = bridge(ranked(sort_columns(levels), 0.5 if signed else 0.3))
    high, low, nchan, largest = ranked(levels, 0.7), ranked(levels, 0.1), level.size, 0.0
    for k in range(nchan):
        largest = np.fmax(max(largest, abs(level[k])), high[k] - low[k])
    shape, spreads, positive, largest = np.empty(nchan), np.empty(nchan, f4), 0, largest or 1.0
    for k in range(nchan):
        shape[k], spreads[k] = largest, (high[k] - low[k]) / largest
    noise, roughness = _white_noise(changes, shape)
    for k in range(nchan):
        positive, shape[k] = positive + (level[k] > 3 * noise[k]), max(level[k], 3 * noise[k] + 1e-12 * largest)
    radiometer = False
    if not signed and positive > 0.75 * nchan:
        scaled, other = _white_noise(changes, shape)
        radiometer = other < 1.1 * roughness
        noise = scaled if radiometer else noise
    # The residual is kept in float32, so its own rounding counts as well as the data's.
    least, loudest, coarsest = 1e-6 * largest * np.fmax(quantile(spreads, 0.5), 0.0), 0.0, 0.0
    for k in range(nchan):
        rounding = 4 * precision * abs(level[k]) + least
        loudest, coarsest, noise[k] = max(loudest, noise[k]), max(coarsest, rounding), max(noise[k], rounding)
    for k in range(nchan):
        noise[k] = max(noise[k], 1e-7 * (loudest or coarsest or 1.0))
    return level, noise, radiometer


@exact
def _white_noise(changes: Floats, shape: Floats) -> tuple[Floats, float]:
    """Each channel's noise, as `shape` times a smooth curve, and how far the channels stray from that.

    It is read from the differences between the changes of adjacent channels, which know nothing of bandpass or gain.
    """
    (npair, nchan), last, inverse = changes.shape, -1, np.empty(shape.size)
    sizes, scaled, before = np.empty((npair, nchan), f4), np.empty(nchan + 1, f4), np.empty(nchan, np.uint64)
    for k in range(nchan):
        before[k], inverse[k], pair = last + 1, 1 / shape[k], 0
        while pair < npair and changes[pair, k] != changes[pair, k]:
            pair += 1
        last = k if pair < npair else last
    scaled[0] = NAN
    for pair in range(npair):
        for k in range(nchan):
            scaled[u8(k + 1)] = changes[pair, k] * inverse[k]
        for k in range(nchan):
            sizes[pair, k] = abs(scaled[u8(k + 1)] - scaled[before[k]])
    own, strays, noise = ranked(sort_columns(sizes), 0.35), np.empty(nchan, f4), np.empty(nchan)
    for k in range(nchan):
        strays[k] = own[k]
    smooth = running_quantile(running_quantile(bridge(own), 5, 0.5, True), NOISE_WINDOW, 0.5, False)
    for k in range(nchan):
        strays[k] = abs(strays[k] - smooth[k]) / (strays[k] + smooth[k])
        noise[k] = shape[k] * smooth[k] / (2 * 0.454)  # four samples, and the size that 35% of a Gaussian are within
    return noise, quantile(strays, 0.6)


@exact
def low_side(ordered: Floats, centre: Floats, signed: bool) -> Floats:
    """Each sorted column's scatter about its centre. RFI only adds power, so it is read from the values below."""
    low = ranked(ordered, 0.25 if signed else ONE_SIGMA)
    high = ranked(ordered, 0.75) if signed else low
    for k in range(low.size):
        low[k] = (abs(low[k] - centre[k]) + abs(high[k] - centre[k])) / (1.349 if signed else 2)
    return bridge(low)


@kernel
def cycle_noise(
    sample: Floats, means: Floats, sigma: float, noisy: Mask, source: Floats, signed: bool
) -> tuple[float, Floats, Floats, float, int, bool]:
    """How well the cycles are fitted, from the residual [pick, cycle] of some channels and the means [cycle, cell].

    Gives the usual scatter; the factor by which each cycle exceeds it, as on a bright source; how far each cycle's
    cells stray beyond their noise; the largest factor; the number of cycles that fit badly; and whether any dips
    deeply. Cycles that are far noisier than their neighbours, and have no bright `source`, are added to `noisy`.
    """
    zero, cells = np.zeros(len(means), f4), sort_columns(transposed(means))
    noise, strays = low_side(sort_columns(sample), zero, signed), low_side(cells, zero, signed)
    usual, error = max(quantile(noise, 0.5), 0.5), 1.5 / np.sqrt(len(sample))
    excess, misfit = running_quantile(noise, 7, 0.5, True), running_quantile(strays, 9, 0.5, True)
    worst, bad, dips = 1.0, 0, False
    for k in range(excess.size):
        excess[k] = max(excess[k] / (1 + error), noise[k] / (1 + 3 * error), usual) / usual
        dips |= cells[0, k] < -2.5 * usual * excess[k]
    around = running_quantile(excess, 11, 0.5, True)
    for k in range(excess.size):
        quiet = usual < 1.5 * sigma and source[k] <= BRIGHT_SOURCE * sigma
        if quiet and (noisy[k] or excess[k] > NOISY_CYCLE * around[k]):
            noisy[k], excess[k] = True, 1
        stray = max(misfit[k], strays[k] / (1 + 6 / np.sqrt(len(cells))))
        misfit[k] = np.sqrt(max(stray**2 - 1.2 * (sigma * excess[k]) ** 2 / CELL, 0.0))
        worst, bad = max(worst, excess[k]), bad + (misfit[k] > 0.35 * sigma or excess[k] > 1.3)
    return usual, excess, misfit, worst, bad, dips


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
