"""The compiled passes over a waterfall. Arrays are C-ordered float32 [cycle, channel], a whole number of cells wide."""

import numpy as np
from numba import njit

from parkes_im.scan import Floats, Mask

CELL = 16  # channels averaged for the smooth background; a constant, so that the loops over it are vectorised
FOUND, MISSING = np.float32(1e30), np.float32(-1e30)  # stand in for a score, so that one array carries everything
ZERO, ONE = np.float32(0), np.float32(1)

compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@compiled
def sum_cells(residual: Floats, masked: Mask, sums: Floats, counts: Floats) -> None:
    """Sum and count the unmasked samples of each cell."""
    for cycle in range(sums.shape[0]):
        for cell in range(sums.shape[1]):
            total, count = ZERO, ZERO
            for k in range(CELL):
                channel = np.uint64(cell * CELL + k)
                weight = ZERO if masked[cycle, channel] else ONE
                total += weight * residual[cycle, channel]
                count += weight
            sums[cycle, cell], counts[cycle, cell] = total, count


@compiled
def sum_blocks(residual: Floats, masked: Mask, block_of: Floats, moments: Floats) -> None:
    """Add to moments [3, block, channel] the count, sum and sum of squares of each block of cycles; -1 is no block."""
    for cycle in range(residual.shape[0]):
        block = int(block_of[cycle])
        if block >= 0:
            counts, sums, squares = moments[0, block], moments[1, block], moments[2, block]
            for channel in range(residual.shape[1]):
                weight = ZERO if masked[cycle, channel] else ONE
                value = weight * residual[cycle, channel]
                counts[channel] += weight
                sums[channel] += value
                squares[channel] += value * value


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
def mark_runs(
    scores: Floats, odds: Floats, height: np.float32, weight: np.float32, switch: np.float32, seed: np.float32
) -> None:
    """Mark as FOUND the most likely runs of RFI along the first axis: Viterbi's algorithm on two states.

    A score z favours RFI by weight x (z - height / 2) in log odds, one already found by `seed`, and a missing one not at
    all. Each change of state costs `switch`. `odds` is scratch space with one more row than `scores`.
    """
    length, width = scores.shape
    half = height / np.float32(2)
    for column in range(width):
        odds[0, column] = -switch / np.float32(2)
    for step in range(length):
        row, last, here = scores[step], odds[step], odds[step + 1]
        for column in range(width):
            score = row[column]
            gain = seed if score == FOUND else ZERO if score == MISSING else weight * (score - half)
            here[column] = min(max(last[column], -switch), switch) + gain
    limit = odds[0]
    for column in range(width):
        limit[column] = switch / np.float32(2)
    for step in range(length - 1, -1, -1):
        row, here = scores[step], odds[step + 1]
        for column in range(width):
            inside, score = here[column] > limit[column], row[column]
            limit[column] = -switch if inside else switch
            row[column] = FOUND if inside & (score != MISSING) else score
