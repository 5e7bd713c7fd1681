"""A matched filter for boxes of any size in time and frequency that stand above their channels' level."""

from typing import Any

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.kernels import NAN, ONE, ZERO, exact, helper, kernel, quantile
from parkes_im.scan import Floats, Ints, Mask

WIDEST = 1 / 3  # of the band; a wider box is like a change of gain
LONGEST = 0.9  # of a channel's samples; a longer one is like the bandpass
LEAST_HEIGHT = 0.2  # sigma of a sample; what is fainter costs a map less than the loss of its samples would
LONGEST_DIP = 0.3  # a dip is set aside, or the rest of its channels would pass for RFI
DIP_RANK = 0.5  # RFI is the likelier, so it is tried before a dip of up to twice its significance
SAMPLED = 600  # boxes of each size, for their scatter
FAINTER = 0.8  # a box that is not aligned with the RFI shows at least this part of its significance


def find_boxes(total: Floats, count: Floats, nsigma: float, least_area: int = 1) -> Ints:
    """[box, 4]: the first cycle and the one past the last, and the same for channels, from the most significant down.

    `total` [cycle, channel] holds sums of `count` values of unit variance. Both are set to zero in the boxes found.
    """
    candidates = np.reshape(_candidates(total, count, nsigma, least_area), (-1, 6))
    candidates = candidates[np.argsort(-candidates[:, 0], kind="stable")]
    bounds = candidates[:, 2:].astype(np.int64)
    return bounds[_confirm(total, count, bounds, candidates[:, 1].copy())]


@helper
def _contrast(inside: Any, count: Any, whole: Any, depth: Any) -> tuple[Any, Any]:
    """A box's sum less its share of the sum over the whole of its channels, and the variance of that or NaN."""
    share = count / max(depth, ONE)
    variance = count * (ONE - share)
    return inside - share * whole, variance if (share > 0) & (share < f4(LONGEST)) else NAN


@kernel
def _candidates(total: Floats, count: Floats, nsigma: float, least_area: int) -> list[tuple[float, ...]]:
    """The significance, the threshold and the bounds of each high or low box whose sides are powers of 2.

    Boxes overlap by half, so each is made of cells of half its sides, which are summed in pairs for the next size.
    """
    (ncycle, nchan), found, length = total.shape, [], 1
    scores, columns = np.empty((2, ncycle, nchan), f4), np.zeros((2, nchan), f4)
    _sum_cycles(total, count, 0, ncycle, 0, nchan, columns)
    while length <= ncycle:
        if length > 2:
            total, count = _paired_cycles(total), _paired_cycles(count)
        sums, counts, whole, width = total, count, columns, 1
        while width <= max(WIDEST * nchan, 1):
            if width > 2:
                sums, counts, whole = _paired_channels(sums), _paired_channels(counts), _paired_channels(whole)
            if length * width >= least_area:
                step, stride = max(length // 2, 1), max(width // 2, 1)
                nrow, ncolumn = len(sums) - (length > 1), sums.shape[1] - (width > 1)
                any_high = _score(sums, counts, whole, nrow, ncolumn, f4(FAINTER * nsigma), scores)
                independent = (ncycle / length) * (nchan / width)
                threshold = nsigma * _scatter(scores, nrow, ncolumn, independent) if any_high else 0.0
                for row in range(nrow if any_high else 0):
                    if _any_beyond(scores, row, ncolumn, f4(FAINTER * threshold)):
                        for column in range(ncolumn):
                            score, t, c = scores[0, row, column], 1.0 * row * step, 1.0 * column * stride
                            if abs(score) > max(FAINTER * threshold, LEAST_HEIGHT / 2 * scores[1, row, column]):
                                rank = max(score, -DIP_RANK * score)
                                found.append((rank, threshold, t, min(t + length, ncycle), c, min(c + width, nchan)))
            width *= 2
        length *= 2
    return found  # type: ignore[return-value]


@exact
def _paired_cycles(cells: Floats) -> Floats:
    paired = np.zeros(((len(cells) + 1) // 2, cells.shape[1]), f4)
    for t in range(len(cells)):
        for c in range(cells.shape[1]):
            paired[t >> 1, c] += cells[t, c]
    return paired


@exact
def _paired_channels(cells: Floats) -> Floats:
    paired = np.empty((len(cells), (cells.shape[1] + 1) // 2), f4)
    for t in range(len(cells)):
        paired[t, -1] = cells[t, -1]
        for c in range(cells.shape[1] // 2):
            paired[t, c] = cells[t, u8(2 * c)] + cells[t, u8(2 * c + 1)]
    return paired


@helper
def _score(sums: Floats, counts: Floats, whole: Floats, nrow: int, ncolumn: int, least: f4, out: Floats) -> bool:
    """Fill [2, row, column] with each box's significance and its sum's standard deviation. Is any beyond `least`?"""
    down, right, beyond = len(sums) - nrow, sums.shape[1] - ncolumn, False
    # Where a box has only one cell along an axis, that is counted twice.
    once, part = f4(1 / (2 - right)), f4(1 / (2 - right) / (2 - down))
    for t in range(nrow):
        below = u8(t + down)
        for c in range(ncolumn):
            beside = u8(c + right)
            excess, variance = _contrast(
                part * (sums[t, c] + sums[t, beside] + sums[below, c] + sums[below, beside]),
                part * (counts[t, c] + counts[t, beside] + counts[below, c] + counts[below, beside]),
                once * (whole[0, c] + whole[0, beside]),
                once * (whole[1, c] + whole[1, beside]),
            )
            out[0, t, c], out[1, t, c] = excess / np.sqrt(variance), np.sqrt(variance)
            beyond |= excess * excess > least * least * variance
    return beyond


@helper
def _any_beyond(scores: Floats, row: int, ncolumn: int, least: f4) -> bool:
    beyond = False
    for c in range(ncolumn):
        beyond |= abs(scores[0, row, c]) > least
    return beyond


@exact
def _scatter(scores: Floats, nrow: int, ncolumn: int, independent: float) -> float:
    """By how much the sky and the gain widen the scatter of boxes of one size. RFI only adds, so the low side tells."""
    sample, size = np.empty(min(SAMPLED, nrow * ncolumn), f4), 0
    for n in range(sample.size):
        t, c = n // ncolumn, n % ncolumn
        if sample.size == SAMPLED:
            t, c = (n * 49471 & 65535) * nrow >> 16, (n * 37345 & 65535) * ncolumn >> 16  # evenly over the plane
        sample[n] = scores[0, t, c]
        size += sample[n] == sample[n]
    scatter = (quantile(sample, 0.5) - quantile(sample, 0.16)) / (1 + 1.5 / np.sqrt(min(size + 1.0, independent)))
    return scatter if scatter > 1 else 1.0


@kernel
def _confirm(total: Floats, count: Floats, bounds: Ints, thresholds: Floats) -> Mask:
    """Fit each box's edges in turn, and if it then passes its threshold, take it out of the arrays."""
    ncycle, nchan = total.shape
    kept, by_cycle, by_channel = np.zeros(len(bounds), np.bool_), np.empty((2, ncycle), f4), np.empty((2, nchan), f4)
    columns = np.zeros((2, nchan), f4)
    _sum_cycles(total, count, 0, ncycle, 0, nchan, columns)
    for number in range(len(bounds)):
        t0, t1, c0, c1 = bounds[number, 0], bounds[number, 1], bounds[number, 2], bounds[number, 3]
        taken = False
        for turn in range(4):
            _sum_cycles(total, count, t0, t1, c0, c1, by_channel)
            inside = size = whole = depth = 0.0
            for c in range(c0, c1):
                inside, size = inside + by_channel[0, c], size + by_channel[1, c]
                whole, depth = whole + columns[0, c], depth + columns[1, c]
            excess, variance = _contrast(inside, size, whole, depth)
            if not abs(excess) >= (FAINTER if turn < 3 else 1) * thresholds[number] * np.sqrt(variance):
                break
            level, height = (whole - inside) / (depth - size), excess / variance
            if turn == 3:
                kept[number] = height > LEAST_HEIGHT
                taken = kept[number] or (height < -LEAST_HEIGHT and size < LONGEST_DIP * depth)
                break
            (first, last), (low, high) = _around(t0, t1, ncycle), _around(c0, c1, nchan)
            _sum_channels(total, count, first, last, c0, c1, by_cycle)
            t0, t1 = _best_run(by_cycle, t0, t1, level + height / 2, np.sign(height))
            _sum_cycles(total, count, t0, t1, low, high, by_channel)
            for c in range(low, high):
                share = by_channel[1, c] / max(columns[1, c], 1.0)
                by_channel[0, c] -= share * columns[0, c]
                by_channel[1, c] *= max(1 - share, 1 - LONGEST)
            c0, c1 = _best_run(by_channel, c0, c1, height / 2, np.sign(height))
        if taken:
            bounds[number, 0], bounds[number, 1], bounds[number, 2], bounds[number, 3] = t0, t1, c0, c1
            for t in range(t0, t1):
                for c in range(c0, c1):
                    columns[0, c] -= total[t, c]
                    columns[1, c] -= count[t, c]
                    total[t, c] = count[t, c] = 0
    return kept


@exact
def _sum_cycles(total: Floats, count: Floats, t0: int, t1: int, c0: int, c1: int, out: Floats) -> None:
    for c in range(c0, c1):
        out[0, c] = out[1, c] = 0
    for t in range(t0, t1):
        for c in range(u8(c0), u8(c1)):
            out[0, c] += total[t, c]
            out[1, c] += count[t, c]


@helper
def _sum_channels(total: Floats, count: Floats, t0: int, t1: int, c0: int, c1: int, out: Floats) -> None:
    for t in range(u8(t0), u8(t1)):
        sums = counts = ZERO
        for c in range(u8(c0), u8(c1)):
            sums, counts = sums + total[t, c], counts + count[t, c]
        out[0, t], out[1, t] = sums, counts


@exact
def _around(start: int, stop: int, size: int) -> tuple[int, int]:
    """The range within two lengths of a run."""
    reach = 2 * (stop - start) + 2
    return max(start - reach, 0), min(stop + reach, size)


@exact
def _best_run(sums: Floats, start: int, stop: int, level: float, sign: float) -> tuple[int, int]:
    """The run, around a first guess, that is most beyond `level` on the side of `sign`."""
    (first, last), best, gain = _around(start, stop, sums.shape[1]), 0.0, 0.0
    for place in range(first, last):
        if gain <= 0:
            first, gain = place, 0.0
        gain += sign * (sums[0, place] - level * sums[1, place])
        if gain > best:
            best, start, stop = gain, first, place + 1
    return start, stop
