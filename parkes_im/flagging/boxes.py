"""A matched filter for boxes of any size in time and frequency that stand above their channels' level."""

import numpy as np

from parkes_im.jit import compiled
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
    tables = np.zeros((len(total) + 1, total.shape[1] + 1, 2))
    _integrate(total, count, tables)
    candidates = np.reshape(_candidates(tables, nsigma, least_area), (-1, 6))
    candidates = candidates[np.argsort(-candidates[:, 0], kind="stable")]
    bounds = candidates[:, 2:].astype(np.int64)
    return bounds[_confirm(total, count, bounds, candidates[:, 1].copy())]


@compiled()
def _integrate(total: Floats, count: Floats, tables: Floats) -> None:
    """Summed-area tables of both."""
    for t in range(len(total)):
        sums = counts = 0.0
        for c in range(total.shape[1]):
            sums, counts = sums + total[t, c], counts + count[t, c]
            tables[t + 1, c + 1, 0], tables[t + 1, c + 1, 1] = tables[t, c + 1, 0] + sums, tables[t, c + 1, 1] + counts


@compiled(inline="always", error_model="numpy")
def _contrast(inside: float, count: float, whole: float, depth: float) -> tuple[float, float]:
    """A box's sum less its share of the sum over the whole of its channels, and the variance of that."""
    share = count / max(depth, 1.0)
    return inside - share * whole, count * (1 - share) if 0 < share < LONGEST else 1e300


@compiled(inline="always")
def _table_contrast(tables: Floats, t0: int, t1: int, c0: int, c1: int) -> tuple[float, float]:
    end = len(tables) - 1
    return _contrast(
        tables[t1, c1, 0] - tables[t0, c1, 0] - tables[t1, c0, 0] + tables[t0, c0, 0],
        tables[t1, c1, 1] - tables[t0, c1, 1] - tables[t1, c0, 1] + tables[t0, c0, 1],
        tables[end, c1, 0] - tables[end, c0, 0],
        tables[end, c1, 1] - tables[end, c0, 1],
    )


@compiled(error_model="numpy")
def _candidates(tables: Floats, nsigma: float, least_area: int) -> list[tuple[float, ...]]:
    """The significance, the threshold and the bounds of each high or low box whose sides are powers of 2."""
    ncycle, nchan, found = len(tables) - 1, tables.shape[1] - 1, []
    for i in range(int(np.log2(ncycle)) + 1):
        for j in range(int(np.log2(max(WIDEST * nchan, 1))) + 1):
            length, width = 1 << i, 1 << j
            if length * width < least_area:
                continue
            threshold = nsigma * _scatter(tables, length, width)
            least, step, stride = (FAINTER * threshold) ** 2, max(length // 2, 1), max(width // 2, 1)
            for t in range(0, ncycle - length + step, step):
                stop = min(t + length, ncycle)
                for c in range(0, nchan - width + stride, stride):
                    end = min(c + width, nchan)
                    excess, variance = _table_contrast(tables, t, stop, c, end)
                    if excess * excess > least * variance and abs(excess) > LEAST_HEIGHT / 2 * variance:
                        rank = max(excess, -DIP_RANK * excess) / np.sqrt(variance)
                        found.append((rank, threshold, 1.0 * t, 1.0 * stop, 1.0 * c, 1.0 * end))
    return found  # type: ignore[return-value]


@compiled(error_model="numpy")
def _scatter(tables: Floats, length: int, width: int) -> float:
    """By how much the sky and the gain widen the scatter of boxes of one size. RFI only adds, so the low side tells."""
    ncycle, nchan = len(tables) - 1, tables.shape[1] - 1
    independent = (ncycle / length) * (nchan / width)
    histogram, size = np.zeros(801), 0
    for n in range(int(min(SAMPLED, 4 * independent))):
        t, c = int(n * 0.7548776662 % 1 * (ncycle - length + 1)), int(n * 0.5698402910 % 1 * (nchan - width + 1))
        excess, variance = _table_contrast(tables, t, t + length, c, c + width)
        if variance < 1e300:
            histogram[int(400.5 + 50 * min(max(np.arcsinh(excess / np.sqrt(variance)), -8.0), 8.0))] += 1
            size += 1
    below = low = middle = 0.0
    for place in range(histogram.size):
        low = place if below < 0.16 * size else low
        middle = place if below < 0.5 * size else middle
        below += histogram[place]
    scatter = np.sinh((middle - 400) / 50) - np.sinh((low - 400) / 50)
    return max(scatter / (1 + 1.5 / np.sqrt(min(size + 1.0, independent))), 1.0)


@compiled(error_model="numpy")
def _confirm(total: Floats, count: Floats, bounds: Ints, thresholds: Floats) -> Mask:
    """Fit each box's edges in turn, and if it then passes its threshold, take it out of the arrays."""
    ncycle, nchan = total.shape
    kept, by_cycle, by_channel = np.zeros(len(bounds), np.bool_), np.empty((2, ncycle)), np.empty((2, nchan))
    columns = np.zeros((2, nchan))
    _sum_cycles(total, count, 0, ncycle, 0, nchan, columns)
    for number in range(len(bounds)):
        t0, t1, c0, c1 = bounds[number, 0], bounds[number, 1], bounds[number, 2], bounds[number, 3]
        taken = False
        for turn in range(4):
            _sum_cycles(total, count, t0, t1, c0, c1, by_channel)
            inside, size = by_channel[0, c0:c1].sum(), by_channel[1, c0:c1].sum()
            whole, depth = columns[0, c0:c1].sum(), columns[1, c0:c1].sum()
            excess, variance = _contrast(inside, size, whole, depth)
            if abs(excess) < (FAINTER if turn < 3 else 1) * thresholds[number] * np.sqrt(variance):
                break
            level, height = (whole - inside) / (depth - size), excess / variance
            if turn == 3:
                kept[number] = height > LEAST_HEIGHT
                taken = kept[number] or (height < -LEAST_HEIGHT and size < LONGEST_DIP * depth)
                break
            _sum_channels(total, count, c0, c1, by_cycle)
            t0, t1 = _best_run(by_cycle, t0, t1, level + height / 2, np.sign(height))
            low, high = max(3 * c0 - 2 * c1 - 2, 0), min(3 * c1 - 2 * c0 + 2, nchan)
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


@compiled(fastmath=True)
def _sum_cycles(total: Floats, count: Floats, t0: int, t1: int, c0: int, c1: int, out: Floats) -> None:
    for c in range(c0, c1):
        out[0, c] = out[1, c] = 0
    for t in range(t0, t1):
        for c in range(c0, c1):
            out[0, c] += total[t, c]
            out[1, c] += count[t, c]


@compiled(fastmath=True)
def _sum_channels(total: Floats, count: Floats, c0: int, c1: int, out: Floats) -> None:
    for t in range(len(total)):
        out[0, t], out[1, t] = total[t, c0:c1].sum(), count[t, c0:c1].sum()


@compiled()
def _best_run(sums: Floats, start: int, stop: int, level: float, sign: float) -> tuple[int, int]:
    """The run, within two of its lengths of a first guess, that is most beyond `level` on the side of `sign`."""
    reach, best, gain = 2 * (stop - start) + 2, 0.0, 0.0
    first = max(start - reach, 0)
    for place in range(first, min(stop + reach, sums.shape[1])):
        if gain <= 0:
            first, gain = place, 0.0
        gain += sign * (sums[0, place] - level * sums[1, place])
        if gain > best:
            best, start, stop = gain, first, place + 1
    return start, stop
