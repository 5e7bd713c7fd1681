"""Find RFI in a residual as runs along time and along frequency, from the brightest to the faintest."""

import numpy as np
from numpy import float32 as f4
from numpy import int16 as i2
from numpy import uint64 as u8
from numpy.typing import NDArray

from parkes_im.flagging.search.constants import BRIGHT, CELL, FAINT, FAINTEST, MISFIT_MARGIN, NSIGMA, SWITCH
from parkes_im.kernels import exact, kernel, quantile
from parkes_im.scan import Floats, Mask

Scores = NDArray[np.int8]

STEPS = 8  # scores are whole numbers of this many steps to a sigma
FOUND, MISSING = np.int8(127), np.int8(-128)  # stand in for a score, so that one array carries everything


@kernel
def standardise(
    residual: Floats,
    missing: Mask,
    factor: float,
    sigma: float,
    by_cycle: tuple[Floats, Floats, Floats],
    by_channel: tuple[Floats, Floats, Floats],
) -> Scores:
    """The residual in steps of sigma, times a factor, less a margin for misfit; padded to whole cells.

    `by_cycle` and `by_channel` each hold the noise, the misfit, and a further allowance. A cycle's noise is a factor.
    """
    (excess, cycle_misfit, cycle_allowance), (noise, channel_misfit, channel_allowance) = by_cycle, by_channel
    ncycle, nchan = residual.shape
    cycle_margin, channel_margin, inverse = np.empty(ncycle, f4), np.empty(nchan, f4), np.empty(nchan, f4)
    for k in range(ncycle):
        # What makes a cycle noisy may be a fine pattern that the fit lacks, which would pass for runs along time.
        doubt = 0.7 * np.sqrt(1 - 1 / excess[k] ** 2) if excess[k] > 1.3 else 0.0
        cycle_margin[k] = max(cycle_misfit[k] / (sigma * excess[k]), doubt)
    for k in range(nchan):
        channel_margin[k], inverse[k] = channel_misfit[k] / noise[k], 1 / noise[k]
    _to_margin(cycle_margin, cycle_allowance, sigma)
    _to_margin(channel_margin, channel_allowance, sigma)
    scores = np.empty((-(-ncycle // CELL) * CELL, nchan), np.int8)
    for cycle in range(ncycle):
        scale, margin = f4(factor * STEPS / excess[cycle]), cycle_margin[cycle]
        for channel in range(nchan):
            value = residual[cycle, channel] * scale * inverse[channel] - max(margin, channel_margin[channel])
            score = np.int8(np.int32(np.rint(min(max(value, f4(-126)), f4(126)))))
            scores[cycle, channel] = MISSING if missing[cycle, channel] else score
    for cycle in range(ncycle, len(scores)):
        for channel in range(nchan):
            scores[cycle, channel] = MISSING
    return scores


@exact
def _to_margin(misfit: Floats, allowance: Floats, sigma: float) -> None:
    """What to take off the scores. The faintest runs that are sought allow for a little misfit already."""
    usual = quantile(misfit, 0.5)
    for k in range(misfit.size):
        misfit[k] = STEPS * (max(MISFIT_MARGIN * max(misfit[k], usual) - 0.3, 0.0) + allowance[k] / sigma)


@kernel
def mark_runs(scores: Scores, nsigma: float, widening: tuple[float, float], depth: int) -> Scores:
    """The scores [cycle, channel] with RFI marked as FOUND. What is found is no evidence for fainter runs beside it.

    Spikes and bright runs are always sought, patches from a `depth` of 1, and faint runs at 2. `widening` is from
    `noise.correlations`.
    """
    in_time, in_frequency = widening[0] * nsigma / NSIGMA, widening[1] * nsigma / NSIGMA
    scores = weigh_runs(
        scores, scores, nsigma / 2, nsigma / 4, 15.0, True
    )  # spikes, and neighbours of half their height
    turned = _lines(_transposed(_lines(scores, BRIGHT, in_time)), BRIGHT, in_frequency)
    scores = _transposed(turned)
    if depth >= 1:
        # Runs in time of the odds along frequency find faint RFI that is both wide and long.
        threshold = FAINTEST * in_frequency / 2
        odds = weigh_runs(turned, turned, threshold, 2 * in_frequency / FAINTEST, threshold, False)
        scores = weigh_runs(_transposed(odds), scores, 0.0, 15.0, 0.0, True)
    if depth >= 2:
        scores = _transposed(_lines(_transposed(_lines(scores, FAINT, in_time)), FAINT, in_frequency))
    return scores


@kernel
def mark_carriers(found: Mask, residual: Floats, missing: Mask, heights: Floats, by_channel: Floats) -> None:
    """Flag the channels whose level includes a carrier of some height, but for the runs in which it is clearly off."""
    channels = np.empty(heights.size, np.int64)
    count = 0
    for k in range(heights.size):
        channels[count], count = k, count + (heights[k] != 0)
    odds = np.empty((len(found), count), np.int8)
    for cycle in range(len(found)):
        for k in range(count):
            channel = u8(channels[k])
            on, off = residual[cycle, channel], residual[cycle, channel] + heights[channel]
            evidence = (min(on * on / by_channel[channel] ** 2, f4(6)) - off * off / by_channel[channel] ** 2) / 2
            odds[cycle, k] = 0 if missing[cycle, channel] else int(STEPS * max(evidence, f4(-4)))
    odds = weigh_runs(odds, odds, 0.0, SWITCH, 0.0, True)
    for cycle in range(len(found)):
        for k in range(count):
            found[cycle, u8(channels[k])] |= odds[cycle, k] != FOUND


@exact
def _lines(scores: Scores, height: float, scale: float) -> Scores:
    return weigh_runs(scores, scores, height * scale / 2, SWITCH * scale / height, 0.0, True)


@exact
def weigh_runs(evidence: Scores, scores: Scores, threshold: float, switch: float, seed: float, decide: bool) -> Scores:
    """The odds that each sample lies in a run of RFI along the first axis: Viterbi's algorithm on two states.

    A sample favours RFI by its evidence less the threshold, one that `scores` marks as FOUND by the seed, and a missing
    one not at all; each change of state costs the switch. These are in sigma. If it is to decide, the result is not
    the odds but the scores with the runs marked.
    """
    bar, most, bonus = _steps(threshold), _steps(switch), _steps(seed)
    least, length = i2(-most), len(scores)
    odds, state, order = np.empty(scores.shape, np.int8), np.empty(scores.shape[1], i2), np.empty(length, np.int64)
    for sweep in range(2):
        for step in range(length):
            order[step] = length - 1 - step if sweep else step  # a loop that counts down is not vectorised
        for column in range(state.size):
            state[column] = least >> 1
        for step in range(length):
            row = u8(order[step])
            for column in range(state.size):
                value, score, before = i2(evidence[row, column]), i2(scores[row, column]), state[column]
                gain = bonus if score == FOUND else i2(value - bar)
                total = i2(before + (i2(0) if value == MISSING else gain))
                state[column] = min(max(total, least), most)
                both = min(max(i2(total + odds[row, column]), i2(-126)), i2(126))
                marked = i2(FOUND) if (both > 0) & (score != MISSING) else score
                odds[row, column] = before if sweep == 0 else marked if decide else both
    return odds


@exact
def _steps(sigmas: float) -> np.int16:
    return i2(min(STEPS * sigmas + 0.5, 126.0))


@exact
def _transposed(scores: Scores) -> Scores:
    """By swapping the bytes of little-endian words, within tiles of 8 x 8."""
    turned = np.empty((scores.shape[1], scores.shape[0]), np.int8)
    source, target = scores.view(np.uint64), turned.view(np.uint64)
    low, middle, high = u8(0x00FF00FF00FF00FF), u8(0x0000FFFF0000FFFF), u8(0x00000000FFFFFFFF)
    for down in range(target.shape[1]):
        for across in range(source.shape[1]):
            i, j = 8 * down, 8 * across
            a, b = _swap(source[u8(i), across], source[u8(i + 1), across], 8, low)
            c, d = _swap(source[u8(i + 2), across], source[u8(i + 3), across], 8, low)
            e, f = _swap(source[u8(i + 4), across], source[u8(i + 5), across], 8, low)
            g, h = _swap(source[u8(i + 6), across], source[u8(i + 7), across], 8, low)
            (a, c), (b, d) = _swap(a, c, 16, middle), _swap(b, d, 16, middle)
            (e, g), (f, h) = _swap(e, g, 16, middle), _swap(f, h, 16, middle)
            target[u8(j), down], target[u8(j + 4), down] = _swap(a, e, 32, high)
            target[u8(j + 1), down], target[u8(j + 5), down] = _swap(b, f, 32, high)
            target[u8(j + 2), down], target[u8(j + 6), down] = _swap(c, g, 32, high)
            target[u8(j + 3), down], target[u8(j + 7), down] = _swap(d, h, 32, high)
    return turned


@exact
def _swap(one: np.uint64, other: np.uint64, bits: int, mask: np.uint64) -> tuple[np.uint64, np.uint64]:
    differing = ((one >> u8(bits)) ^ other) & mask
    return one ^ (differing << u8(bits)), other ^ differing
