"""The compiled passes over a waterfall. Arrays are [cycle, channel] unless stated, and a whole number of cells wide."""

import numpy as np
from numpy import float32 as f4
from numpy import int16 as i2
from numpy import uint64 as u8
from numpy.typing import NDArray

from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask

Scores = NDArray[np.int8]
Words = NDArray[np.uint64]

CELL = 16  # channels averaged for the smooth background; a constant, so that the loops over it are vectorised
STEPS = 8  # scores are whole numbers of this many steps to a sigma
FOUND, MISSING = np.int8(127), np.int8(-128)  # stand in for a score, so that one array carries everything
ZERO, ONE, HUGE, NAN = map(f4, (0, 1, 1e7, np.nan))

kernel = compiled(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")  # NaN keeps its meaning


@kernel
def normalise(data: Floats, missing: Mask, offset: Floats, factor: Floats, residual: Floats) -> None:
    """Shift and scale each channel, zero the missing samples, and keep the rest small enough to be squared."""
    for cycle in range(data.shape[0]):
        for channel in range(data.shape[1]):
            value = min(max(f4((data[cycle, channel] - offset[channel]) * factor[channel]), -HUGE), HUGE)
            residual[cycle, channel] = ZERO if missing[cycle, channel] else value


@kernel
def average_cells(
    residual: Floats, masked: Mask, words: Words, work: Floats, cells: Floats, picks: Ints, sample: Floats
) -> None:
    """Fill cells [2, cycle, cell] with the mean and the count of the unmasked samples, and copy out some channels.

    `words` is the mask again, and `work` [2, channel] is scratch space.
    """
    ncell = cells.shape[2]
    for cycle in range(residual.shape[0]):
        for channel in range(residual.shape[1]):
            value = residual[cycle, channel]
            work[0, channel] = ZERO if masked[cycle, channel] else value
        for quarter in range(4 * ncell):
            k = 4 * quarter
            work[1, quarter] = work[0, u8(k)] + work[0, u8(k + 1)] + work[0, u8(k + 2)] + work[0, u8(k + 3)]
        for cell in range(ncell):
            k, pair = 4 * cell, words[cycle, u8(2 * cell)] + words[cycle, u8(2 * cell + 1)]
            count = f4(CELL - np.int32(pair * u8(0x0101010101010101) >> u8(56)))
            cells[0, cycle, cell] = (
                work[1, u8(k)] + work[1, u8(k + 1)] + work[1, u8(k + 2)] + work[1, u8(k + 3)]
            ) / count
            cells[1, cycle, cell] = count
        for pick in range(picks.size):
            value = work[0, u8(picks[pick])]
            sample[cycle, pick] = value if value != ZERO else NAN


@kernel
def block_statistics(residual: Floats, masked: Mask, block_of: Ints, stats: Floats) -> None:
    """Fill zeroed stats [3, block, channel] with the count, mean and sum of squared deviations; skip block -1."""
    for cycle in range(residual.shape[0]):
        if block_of[cycle] >= 0:
            block = u8(block_of[cycle])
            for channel in range(residual.shape[1]):
                # Welford's update, since a carrier may stand 1e5 sigma above zero.
                weight = ZERO if masked[cycle, channel] else ONE
                count, offset = stats[0, block, channel] + weight, residual[cycle, channel] - stats[1, block, channel]
                shift = weight * offset / max(count, ONE)
                stats[0, block, channel] = count
                stats[1, block, channel] += shift
                stats[2, block, channel] += weight * offset * (offset - shift)


@kernel
def regress(values: Floats, masked: Mask, limits: Floats, basis: Floats, work: Floats, equations: Floats) -> None:
    """Fill equations [row, mode, mode + 1] with each row's normal equations, its values being clipped at its limit.

    `basis` is [mode, column] and `work` [3, column] is scratch space.
    """
    rank, width = basis.shape
    for row in range(values.shape[0]):
        limit = limits[row]
        for column in range(width):
            work[0, column] = ZERO if masked[row, column] else ONE
            work[1, column] = min(max(values[row, column], -limit), limit)
        for mode in range(rank):
            total = ZERO
            for column in range(width):
                weighted = work[0, column] * basis[mode, column]
                work[2, column] = weighted
                total += weighted * work[1, column]
            equations[row, mode, rank] = total
            for other in range(mode + 1):
                total = ZERO
                for column in range(width):
                    total += work[2, column] * basis[other, column]
                equations[row, mode, other] = total
                equations[row, other, mode] = total


@kernel
def solve(equations: Floats) -> None:
    """Reduce positive-definite equations [system, mode, mode + 1] until their last column is the solution."""
    rank = equations.shape[1]
    for system in range(equations.shape[0]):
        for pivot in range(rank):
            inverse = ONE / equations[system, pivot, pivot]
            for column in range(rank + 1):
                equations[system, pivot, column] *= inverse
            for row in range(rank):
                factor = ZERO if row == pivot else equations[system, row, pivot]
                for column in range(rank + 1):
                    equations[system, row, column] -= factor * equations[system, pivot, column]


@kernel
def subtract_modes(residual: Floats, coefficients: Floats, spectra: Floats) -> None:
    """Take off coefficients [cycle, mode] x spectra [mode, channel]."""
    for cycle in range(residual.shape[0]):
        for mode in range(spectra.shape[0]):
            coefficient = coefficients[cycle, mode]
            for channel in range(residual.shape[1]):
                residual[cycle, channel] -= coefficient * spectra[mode, channel]


@kernel
def subtract_surface(residual: Floats, cells: Floats, places: Floats) -> None:
    """Take off parabolas through cells [cycle, 1 + cell + 1]. `places` are the channels' offsets within a cell."""
    for cycle in range(residual.shape[0]):
        for cell in range(cells.shape[1] - 2):
            before, here, after = cells[cycle, cell], cells[cycle, u8(cell + 1)], cells[cycle, u8(cell + 2)]
            slope, curve = (after - before) * f4(0.5), (after + before) * f4(0.5) - here
            for k in range(places.size):
                residual[cycle, u8(cell * CELL + k)] -= here + places[k] * (slope + places[k] * curve)


@kernel
def blur(values: Floats, keep: float) -> None:
    """Smooth along the first axis, in place, by an exponential filter run twice each way."""
    length, width = values.shape
    keep = f4(keep)
    for sweep in range(4):
        for step in range(length):
            here = u8(length - 1 - step if sweep % 2 else step)
            if step == 0:
                for column in range(width):
                    values[here, column] *= ONE - keep
            else:
                last = u8(length - step if sweep % 2 else step - 1)
                for column in range(width):
                    values[here, column] += keep * (values[last, column] - values[here, column])


@kernel
def standardise(residual: Floats, missing: Mask, by_cycle: Floats, by_channel: Floats, scores: Scores) -> None:
    """Turn the residual into scores. `by_cycle` and `by_channel` each hold a row of factors and a row of margins."""
    for cycle in range(residual.shape[0]):
        factor, margin = by_cycle[0, cycle], by_cycle[1, cycle]
        for channel in range(residual.shape[1]):
            value, doubt = (
                residual[cycle, channel] * factor * by_channel[0, channel],
                max(margin, by_channel[1, channel]),
            )
            score = np.int8(np.int32(np.rint(min(max(value - doubt, f4(-126)), f4(126)))))
            scores[cycle, channel] = MISSING if missing[cycle, channel] else score


@kernel
def transpose_bytes(source: Words, target: Words) -> None:
    """Transpose a matrix of bytes, seen as little-endian words, by swapping within tiles of 8 x 8."""
    low, middle, high = u8(0x00FF00FF00FF00FF), u8(0x0000FFFF0000FFFF), u8(0x00000000FFFFFFFF)

    def swap(one: np.uint64, other: np.uint64, bits: int, mask: np.uint64) -> tuple[np.uint64, np.uint64]:
        differing = ((one >> u8(bits)) ^ other) & mask
        return one ^ (differing << u8(bits)), other ^ differing

    for down in range(target.shape[1]):
        for across in range(source.shape[1]):
            i, j = 8 * down, 8 * across
            a, b = swap(source[u8(i), across], source[u8(i + 1), across], 8, low)
            c, d = swap(source[u8(i + 2), across], source[u8(i + 3), across], 8, low)
            e, f = swap(source[u8(i + 4), across], source[u8(i + 5), across], 8, low)
            g, h = swap(source[u8(i + 6), across], source[u8(i + 7), across], 8, low)
            (a, c), (b, d) = swap(a, c, 16, middle), swap(b, d, 16, middle)
            (e, g), (f, h) = swap(e, g, 16, middle), swap(f, h, 16, middle)
            target[u8(j), down], target[u8(j + 4), down] = swap(a, e, 32, high)
            target[u8(j + 1), down], target[u8(j + 5), down] = swap(b, f, 32, high)
            target[u8(j + 2), down], target[u8(j + 6), down] = swap(c, g, 32, high)
            target[u8(j + 3), down], target[u8(j + 7), down] = swap(d, h, 32, high)


@kernel
def weigh_runs(evidence: Scores, scores: Scores, settings: Ints, order: Ints, state: Ints, odds: Scores) -> None:
    """The odds that each sample lies in a run of RFI along the first axis: Viterbi's algorithm on two states.

    `settings` are threshold, switch, seed and decide. A sample favours RFI by its evidence less the threshold, one that
    `scores` marks as FOUND by the seed, and a missing one not at all; each change of state costs the switch, which is
    at most 126. If it is to decide, the result is not the odds but the scores with the runs marked. `order` lists the
    rows forwards and backwards, since a loop that counts down is not vectorised, and `state` is a scratch row.
    """
    threshold, switch, seed, decide = settings[0], settings[1], settings[2], settings[3]
    least = i2(-switch)
    for sweep in range(2):
        for column in range(state.size):
            state[column] = least >> 1
        for step in range(order.shape[1]):
            row = u8(order[sweep, step])
            for column in range(state.size):
                value, score, before = i2(evidence[row, column]), i2(scores[row, column]), state[column]
                gain = seed if score == FOUND else i2(value - threshold)
                total = i2(before + (i2(0) if value == MISSING else gain))
                state[column] = min(max(total, least), switch)
                both = min(max(i2(total + odds[row, column]), i2(-126)), i2(126))
                marked = i2(FOUND) if (both > 0) & (score != MISSING) else score
                odds[row, column] = before if sweep == 0 else marked if decide else both


@kernel
def running_rank(values: Floats, rank: float, window: Floats, result: Floats) -> None:
    """The value of a rank in each window along `values`. `window` [2, length + 1] starts as the first one, sorted."""
    length = window.shape[1] - 1
    window[1, 0], window[1, length] = -np.inf, np.inf
    result[0] = window[0, u8(rank)]
    for start in range(result.size - 1):
        old, new = values[start], values[u8(start + length)]
        for k in range(length - 1):
            here, above = window[0, k], window[0, u8(k + 1)]
            window[1, u8(k + 1)] = here if here < old else above
        for k in range(length):
            window[0, k] = max(window[1, k], min(window[1, u8(k + 1)], new))
        result[u8(start + 1)] = window[0, u8(rank)]


@kernel
def pick_rank(ordered: Floats, share: float, result: Floats) -> None:
    """The quantile of each sorted row, whose NaNs come last."""
    for row in range(ordered.shape[0]):
        count = 0
        for column in range(ordered.shape[1]):
            count += ordered[row, column] == ordered[row, column]
        position = share * max(count - 1, 0)
        low, high = ordered[row, u8(position)], ordered[row, u8(np.ceil(position))]
        result[row] = low + (position - np.floor(position)) * (high - low)
