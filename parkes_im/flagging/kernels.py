"""The compiled passes over a waterfall. Arrays are C-ordered float32 [cycle, channel], a whole number of cells wide."""

import numpy as np
from numba import njit

from parkes_im.scan import Floats, Ints, Mask

CELL = 16  # channels averaged for the smooth background; a constant, so that the loops over it are vectorised
FOUND, MISSING = np.float32(1e30), np.float32(-1e30)  # stand in for a score, so that one array carries everything
ZERO, HALF, ONE, HUGE, NAN = map(np.float32, (0, 0.5, 1, 1e7, np.nan))

compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@compiled
def sum_cells(residual: Floats, masked: Mask, sums: Floats) -> None:
    """Sum the unmasked samples of each cell."""
    row = np.empty(residual.shape[1], np.float32)
    for cycle in range(sums.shape[0]):
        for channel in range(row.size):
            value = residual[cycle, channel]
            row[channel] = ZERO if masked[cycle, channel] else value
        for cell in range(sums.shape[1]):
            total = ZERO
            for k in range(CELL):
                total += row[np.uint64(cell * CELL + k)]
            sums[cycle, cell] = total


@compiled
def block_statistics(residual: Floats, masked: Mask, block_of: Ints, stats: Floats) -> None:
    """Fill zeroed stats [3, block, channel] with the count, mean and standard deviation; block -1 is left out."""
    for cycle in range(residual.shape[0]):
        block = block_of[cycle]
        if block >= 0:
            counts, means, squares = stats[0, block], stats[1, block], stats[2, block]
            for channel in range(residual.shape[1]):
                # Welford's update, since a carrier may stand 1e5 sigma above zero.
                weight = ZERO if masked[cycle, channel] else ONE
                count, offset = counts[channel] + weight, weight * (residual[cycle, channel] - means[channel])
                shift = offset / max(count, ONE)
                counts[channel] = count
                means[channel] += shift
                squares[channel] += offset * (offset - shift)
    for block in range(stats.shape[1]):
        counts, means, squares = stats[0, block], stats[1, block], stats[2, block]
        for channel in range(residual.shape[1]):
            enough = counts[channel] >= 4
            means[channel] = means[channel] if enough else NAN
            squares[channel] = np.sqrt(squares[channel] / (counts[channel] - ONE)) if enough else NAN


@compiled
def rescale(residual: Floats, missing: Mask, factors: Floats) -> None:
    """Scale each channel, zero the missing samples, and keep the rest small enough to be squared."""
    for cycle in range(residual.shape[0]):
        for channel in range(residual.shape[1]):
            value = min(max(residual[cycle, channel] * factors[channel], -HUGE), HUGE)
            residual[cycle, channel] = ZERO if missing[cycle, channel] else value


@compiled
def subtract_surface(residual: Floats, cells: Floats, level: Floats, response: Floats) -> None:
    """Take off level x response, and a surface interpolated between cells [cycle, 1 + cell + 1]."""
    for cycle in range(residual.shape[0]):
        for cell in range(cells.shape[1] - 2):
            before, here, after = cells[cycle, cell], cells[cycle, cell + 1], cells[cycle, cell + 2]
            slope, curve, amount = (
                (after - before) / np.float32(2),
                (after + before) / np.float32(2) - here,
                level[cycle],
            )
            for k in range(CELL):
                channel = np.uint64(cell * CELL + k)
                x = np.float32((k + 0.5) / CELL - 0.5)
                residual[cycle, channel] -= here + x * (slope + x * curve) + amount * response[channel]


@compiled
def blur(values: Floats, keep: np.float32) -> None:
    """Smooth along the first axis, in place, by an exponential filter run twice each way."""
    length = values.shape[0]
    for sweep in range(4):
        for step in range(length):
            here = length - 1 - step if sweep % 2 else step
            row = values[here]
            if step == 0:
                for column in range(row.size):
                    row[column] *= ONE - keep
            else:
                last = values[here + 1 if sweep % 2 else here - 1]
                for column in range(row.size):
                    row[column] += keep * (last[column] - row[column])


@compiled
def standardise(residual: Floats, missing: Mask, by_cycle: Floats, by_channel: Floats, scores: Floats) -> None:
    """Scale the residual into scores."""
    for cycle in range(residual.shape[0]):
        factor = by_cycle[cycle]
        for channel in range(residual.shape[1]):
            score = residual[cycle, channel] * factor * by_channel[channel]
            scores[cycle, channel] = MISSING if missing[cycle, channel] else score


@compiled
def transpose(source: Floats, target: Floats) -> None:
    """Copy in strips that stay in the cache."""
    rows, columns = source.shape
    for first in range(0, rows - CELL + 1, CELL):
        for column in range(columns):
            for k in range(CELL):
                target[column, np.uint64(first + k)] = source[np.uint64(first + k), column]
    for row in range(rows - rows % CELL, rows):
        for column in range(columns):
            target[column, row] = source[row, column]


@compiled
def mark_runs(scores: Floats, odds: Floats, state: Floats, settings: Floats) -> None:
    """Mark as FOUND the most likely runs of RFI along the first axis: Viterbi's algorithm on two states.

    `settings` are threshold, weight, switch and seed. A score favours RFI by weight x (score - threshold) in log odds,
    one already found by seed, and a missing one not at all; each change of state costs switch. `odds`, shaped like
    `scores`, and `state`, like one row, are scratch space.
    """
    threshold, weight, switch, seed = settings[0], settings[1], settings[2], settings[3]
    length, width = scores.shape
    for column in range(width):
        state[column] = -switch * HALF
    for step in range(length):
        for column in range(width):
            score = scores[step, column]
            gain = seed if score == FOUND else weight * (score - threshold)
            total = state[column] + (ZERO if score == MISSING else gain)
            odds[step, column] = total
            total = total if total < switch else switch
            state[column] = total if total > -switch else -switch
    for column in range(width):
        state[column] = switch * HALF
    for step in range(length):
        back = np.uint64(length - 1 - step)
        for column in range(width):
            inside = odds[back, column] > state[column]
            state[column] = -switch if inside else switch
            odds[back, column] = FOUND if inside else MISSING
        for column in range(width):
            score, mark = scores[back, column], odds[back, column]
            scores[back, column] = np.maximum(score, MISSING if score == MISSING else mark)


@compiled
def subtract_outer(residual: Floats, level: Floats, response: Floats, offset: Floats) -> None:
    """Take off level x response + offset."""
    for cycle in range(residual.shape[0]):
        amount = level[cycle]
        for channel in range(residual.shape[1]):
            residual[cycle, channel] -= amount * response[channel] + offset[channel]


@compiled
def sum_products(residual: Floats, masked: Mask, level: Floats, skipped: Mask, moments: Floats) -> None:
    """Add up, for each channel, 1, x, y, xx and xy over the unmasked samples, where x is the level and y the residual."""
    for cycle in range(residual.shape[0]):
        x, use = level[cycle], ZERO if skipped[cycle] else ONE
        for channel in range(residual.shape[1]):
            weight = ZERO if masked[cycle, channel] else use
            y = weight * residual[cycle, channel]
            moments[0, channel] += weight
            moments[1, channel] += weight * x
            moments[2, channel] += y
            moments[3, channel] += weight * x * x
            moments[4, channel] += x * y


@compiled
def weigh(left: Floats, counts: Floats, scale: np.float32, stack: Floats) -> None:
    """Fill stack [cycle, 2, cell] with weight x left and with the weight, which falls steeply past left x scale = 1."""
    for cycle in range(left.shape[0]):
        weighted, weights = stack[cycle, 0], stack[cycle, 1]
        for cell in range(left.shape[1]):
            square = min(abs(left[cycle, cell] * scale), np.float32(1000)) ** 2
            weights[cell] = counts[cycle, cell] / (ONE + square * square)
            weighted[cell] = weights[cell] * left[cycle, cell]
