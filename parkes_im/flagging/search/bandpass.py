"""Each channel's level and noise, from its statistics [block, channel] in blocks of cycles."""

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
    sort_columns,
)
from parkes_im.scan import Floats, Mask


@kernel
def block_statistics(
    residual: Floats, masked: Mask, missing: Mask, skipped: Mask, length: int
) -> tuple[Floats, Mask, float]:
    """The count, mean and deviation [3, block, channel] of the unmasked samples; NaN where they are too few.

    The channels hold about `length` measurements, and the `skipped` cycles are left out. A channel that is nearly all
    masked is judged afresh on all its samples, so that one wrong guess does not hold it for good; which those are, and
    the largest count, are given too.
    """
    ncycle, nchan = residual.shape
    nblock = max(min(length // BLOCK, 32), length // (4 * BLOCK), min(length // 6, 8), 1)
    stats, scarce, totals = np.empty((3, nblock, nchan), f4), np.zeros(nchan, np.bool_), np.zeros(nchan, f4)
    count, mean, squares = np.zeros(nchan, f4), np.zeros(nchan, f4), np.zeros(nchan, f4)
    most, longest = np.int32(0), np.int32(2)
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
                    enough, deviation = count[channel] >= 4, np.sqrt(abs(squares[channel]) / (count[channel] - ONE))
                    stats[0, block, channel] = count[channel]
                    stats[1, block, channel] = mean[channel] if enough else NAN
                    stats[2, block, channel] = deviation if enough else NAN
                    totals[channel] += count[channel] if enough else ZERO
                    most, longest = max(most, np.int32(totals[channel])), max(longest, np.int32(count[channel]))
                count[channel] = mean[channel] = squares[channel] = 0
        for channel in range(0 if afresh else nchan):
            scarce[channel] = 4 * totals[channel] <= most
    return stats, scarce, float(longest)


@kernel
def channel_noise(
    stats: Floats, scarce: Mask, longest: float, floor: Floats, nsigma: float
) -> tuple[float, Floats, Mask]:
    """The usual noise, each channel's, and the channels that are noisy at their quietest."""
    deviations = sort_columns(stats[2])
    middle, quietest = ranked(deviations, 0.5), ranked(deviations, QUIETEST)
    for k in range(middle.size):
        middle[k] = NAN if scarce[k] or not middle[k] > 0 else middle[k]
    sigma = quantile(middle, 0.5)
    sigma = max(sigma, 0.5, quantile(floor, 0.5)) if sigma == sigma else 1.0
    by_channel, noisy = running_quantile(bridge(middle), NOISE_WINDOW, 0.4, True), np.zeros(middle.size, np.bool_)
    allowed = 1 + nsigma * (0.27 + 0.9 / np.sqrt(len(deviations))) / np.sqrt(longest)
    for k in range(middle.size):
        by_channel[k] = max(1.035 * by_channel[k], 0.2 * sigma, floor[k])
        noisy[k] = quietest[k] > allowed * by_channel[k]
    return sigma, by_channel, noisy


@kernel
def channel_levels(
    stats: Floats, longest: float, bandpass: Floats, unit: Floats, sigma: float, by_channel: Floats, signed: bool
) -> tuple[Floats, Floats]:
    """Each channel's usual level in the residual, which is in `unit` above the `bandpass`, and its misfit.

    A channel with two levels has RFI at the upper or a dropout at the lower, and its neighbours say which. The misfit
    is how far the means of the channel and its neighbours stray beyond their noise.
    """
    _, nblock, nchan = stats.shape
    ordered = sort_columns(stats[1].copy())
    level, strays, expected = ranked(ordered, 0.5), np.empty(nchan * nblock, f4), np.empty(nchan)
    for block in range(nblock):
        for k in range(nchan):
            strays[u8(block * nchan + k)] = (stats[1, block, k] - level[k]) * np.sqrt(stats[0, block, k])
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
    total, weight, limit = np.zeros(nchan, f4), np.zeros(nchan, f4), f4(3.5 * wander) ** 2
    for block in range(nblock):
        for k in range(nchan):
            count, offset = stats[0, block, k], stats[1, block, k] - level[k]
            near = offset * offset * count <= limit
            total[k] += count * offset if near else ZERO
            weight[k] += count if near else ZERO
    for k in range(nchan):
        level[k] += total[k] / max(weight[k], ONE)
    misfit = running_quantile(low_side(ordered, level, signed), 101, 0.5, True)
    for k in range(nchan):
        misfit[k] = np.sqrt(max(misfit[k] ** 2 - 1.2 * by_channel[k] ** 2 / longest, 0.0))
    return level, misfit
