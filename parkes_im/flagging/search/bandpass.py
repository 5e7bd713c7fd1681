"""Each channel's level and noise, from its statistics [channel, block] in blocks of cycles."""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.search.constants import BLOCK, NOISE_WINDOW, QUIETEST
from parkes_im.flagging.search.noise import low_side
from parkes_im.kernels import (
    NAN,
    ONE,
    ZERO,
    bridge,
    kernel,
    quantile,
    ranked,
    running_quantile,
    scatter,
)
from parkes_im.scan import Floats, Mask


@kernel
def block_statistics(
    residual: Floats, masked: Mask, missing: Mask, skipped: Mask, length: int
) -> tuple[Floats, Mask, float]:
    """The count, mean and deviation [3, channel, block] of the unmasked samples; NaN where they are too few.

    The channels hold about `length` measurements, and the `skipped` cycles are left out. A channel that is nearly all
    masked is judged afresh on all its samples, so that one wrong guess does not hold it for good; which those are, and
    the largest count, are given too.
    """
    ncycle, nchan = residual.shape
    nblock = max(min(length // BLOCK, 32), length // (4 * BLOCK), min(length // 6, 8), 1)
    stats, scarce, totals = np.empty((3, nchan, nblock), f4), np.zeros(nchan, np.bool_), np.zeros(nchan, f4)
    count, mean, squares = np.zeros(nchan, f4), np.zeros(nchan, f4), np.zeros(nchan, f4)
    most = longest = 0.0
    for afresh in (False, True):
        hidden = missing if afresh else masked
        for block in range(nblock):
            for cycle in range(-(-block * ncycle // nblock), -(-(block + 1) * ncycle // nblock)):
                for channel in range(0 if skipped[cycle] else nchan):
                    # Welford's update, since a carrier may stand 1e5 sigma above zero.
                    weight, offset = (
                        ZERO if hidden[u8(cycle), channel] else ONE,
                        residual[u8(cycle), channel] - mean[channel],
                    )
                    count[channel] += weight
                    shift = weight * offset / max(count[channel], ONE)
                    mean[channel] += shift
                    squares[channel] += weight * offset * (offset - shift)
            for channel in range(nchan):
                if scarce[channel] == afresh:
                    enough = count[channel] >= 4
                    stats[0, channel, block] = count[channel]
                    stats[1, channel, block] = mean[channel] if enough else NAN
                    stats[2, channel, block] = (
                        np.sqrt(abs(squares[channel]) / (count[channel] - ONE)) if enough else NAN
                    )
                    totals[channel] += count[channel] * enough
                    most, longest = max(most, totals[channel]), max(longest, count[channel])
                count[channel] = mean[channel] = squares[channel] = 0
        for channel in range(0 if afresh else nchan):
            scarce[channel] = totals[channel] <= 0.25 * most
    return stats, scarce, max(longest, 2.0)


@kernel
def channel_noise(
    deviations: Floats, scarce: Mask, longest: float, floor: Floats, nsigma: float
) -> tuple[float, Floats, Mask]:
    """From sorted deviations: the usual noise, each channel's, and the channels that are noisy at their quietest."""
    middle, quietest = ranked(deviations, 0.5), ranked(deviations, QUIETEST)
    for k in range(middle.size):
        middle[k] = NAN if scarce[k] or not middle[k] > 0 else middle[k]
    sigma = quantile(middle, 0.5)
    sigma = max(sigma, 0.5, quantile(floor, 0.5)) if sigma == sigma else 1.0
    by_channel, noisy = running_quantile(bridge(middle), NOISE_WINDOW, 0.4, True), np.zeros(middle.size, np.bool_)
    allowed = 1 + nsigma * (0.27 + 0.9 / np.sqrt(deviations.shape[1])) / np.sqrt(longest)
    for k in range(middle.size):
        by_channel[k] = max(1.035 * by_channel[k], 0.2 * sigma, floor[k])
        noisy[k] = quietest[k] > allowed * by_channel[k]
    return sigma, by_channel, noisy


@kernel
def channel_levels(
    stats: Floats, ordered: Floats, longest: float, bandpass: Floats, unit: Floats, sigma: float, signed: bool
) -> Floats:
    """Each channel's usual level in the residual, which is in `unit` above the `bandpass`; `ordered` are its means.

    A channel with two levels has RFI at the upper or a dropout at the lower, and its neighbours say which.
    """
    _, nchan, nblock = stats.shape
    level, strays, expected = ranked(ordered, 0.5), np.empty(nchan * nblock, f4), np.empty(nchan)
    for k in range(nchan):
        for block in range(nblock):
            strays[u8(k * nblock + block)] = (stats[1, k, block] - level[k]) * np.sqrt(stats[0, k, block])
    wander = max(scatter(strays), sigma)
    split = 5 * wander / np.sqrt(longest)
    share = int(QUIETEST * (nblock - 1)) / max(nblock - 1, 1)  # of one block, since a blend of two is neither level
    for side in range(2 if signed else 1):
        other = ranked(ordered, 1 - share if side else share)
        for k in range(nchan):
            expected[k] = np.nan if abs(other[k] - level[k]) > split else bandpass[k] + level[k] * unit[k]
        bridge(expected)
        for k in range(nchan):
            target = (expected[k] - bandpass[k]) / unit[k]
            if abs(other[k] - level[k]) > split and abs(other[k] - target) < abs(level[k] - target):
                level[k] = other[k]
    for k in range(nchan):
        total = weight = ZERO
        for block in range(nblock):
            count, offset = stats[0, k, block], stats[1, k, block] - level[k]
            if offset * offset * count <= (3.5 * wander) ** 2:
                total, weight = total + count * offset, weight + count
        level[k] += total / max(weight, ONE)
    return level


@kernel
def channel_misfit(ordered: Floats, level: Floats, longest: float, by_channel: Floats, signed: bool) -> Floats:
    """How far the sorted means of each channel and its neighbours stray beyond their noise."""
    misfit = running_quantile(low_side(ordered, level, signed), 101, 0.5, True)
    for k in range(misfit.size):
        misfit[k] = np.sqrt(max(misfit[k] ** 2 - 1.2 * by_channel[k] ** 2 / longest, 0.0))
    return misfit
