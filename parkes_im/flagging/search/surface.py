"""A smooth surface through the cells of a waterfall, no more flexible than the bulk of them asks for."""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.search.constants import CELL, SURFACE_SCALES
from parkes_im.kernels import NAN, ONE, ZERO, exact, helper, kernel, scatter, transposed
from parkes_im.scan import Floats, Ints, Mask


@kernel
def average_cells(
    residual: Floats, masked: Mask, skipped: Mask, fewest: int, picks: Ints
) -> tuple[Floats, Floats, Floats]:
    """The mean and the count [cycle, cell] of the unmasked samples, and the samples [pick, cycle] of some channels.

    Means of under `fewest` samples are NaN, as is all of the `skipped` cycles.
    """
    ncycle, nchan = residual.shape
    means, counts = np.empty((ncycle, nchan // CELL), f4), np.empty((ncycle, nchan // CELL), f4)
    sample, rows, words = np.empty((picks.size, ncycle), f4), np.empty((CELL, nchan), f4), masked.view(np.uint64)
    fours = np.empty(nchan // 4, f4)
    for first in range(0, ncycle, CELL):  # in strips, which stay in the cache while they are turned
        for row in range(min(CELL, ncycle - first)):
            cycle = u8(first + row)
            skip = skipped[cycle]
            for channel in range(nchan):
                value = residual[cycle, channel]
                rows[row, channel] = ZERO if masked[cycle, channel] | skip else value
            for k in range(fours.size):
                c = u8(4 * k)
                fours[k] = rows[row, c] + rows[row, c + u8(1)] + rows[row, c + u8(2)] + rows[row, c + u8(3)]
            for k in range(nchan // CELL):
                hidden = (words[cycle, u8(2 * k)] + words[cycle, u8(2 * k + 1)]) * u8(0x0101010101010101) >> u8(56)
                counts[cycle, k] = 0 if skip else CELL - np.int32(hidden)  # that was the sum of the bytes
            for k in range(nchan // CELL):
                total = fours[u8(4 * k)] + fours[u8(4 * k + 1)] + fours[u8(4 * k + 2)] + fours[u8(4 * k + 3)]
                means[cycle, k] = total / counts[cycle, k] if counts[cycle, k] >= f4(fewest) else NAN
        for pick in range(picks.size):
            for row in range(min(CELL, ncycle - first)):
                sample[pick, u8(first + row)] = rows[row, u8(picks[pick])]
    for pick in range(picks.size):
        for k in range(ncycle):
            sample[pick, k] = sample[pick, k] if sample[pick, k] != ZERO else NAN
    return means, counts, sample


@kernel
def fit_surface(residual: Floats, surface: Floats, means: Floats, counts: Floats, sigma: float, depth: int) -> None:
    """Fit the `surface` [cycle, cell] anew, to the means of a residual whose noise is `sigma`, and update both.

    Each kernel smooths what the last one left, with little weight on the cells that stand out from that. So RFI is
    set aside while the surface is still too stiff to follow it.
    """
    ncycle, ncell = means.shape
    change, stack = np.empty((ncycle, ncell), f4), np.empty((ncycle, 2 * ncell), f4)
    full, noise = np.empty(ncycle * ncell, f4), sigma / np.sqrt(CELL)
    for cycle in range(ncycle):
        for cell in range(ncell):
            change[cycle, cell] = -surface[cycle, cell]
            means[cycle, cell] = means[cycle, cell] if counts[cycle, cell] else ZERO
    for scale in range(depth):
        cycles, cells = SURFACE_SCALES[scale]
        for cycle in range(ncycle):
            for cell in range(ncell):
                left = means[cycle, cell] - change[cycle, cell]
                full[u8(cycle * ncell + cell)] = left if counts[cycle, cell] > CELL // 2 else NAN
        spread = max(scatter(full), noise)
        if spread < 1.1 * noise and cycles < 24:
            break
        factor, prior = f4(1 / (3 * spread)), f4(0.1 if cycles else 2)
        for _ in range(2 if spread > 2 * noise and cycles else 1):
            for cycle in range(ncycle):
                for cell in range(ncell):
                    left = means[cycle, cell] - change[cycle, cell]
                    square = min(left * factor * left * factor, f4(1e6))
                    weight = counts[cycle, cell] / (ONE + square * square)
                    stack[cycle, cell], stack[cycle, u8(ncell + cell)] = weight * left, weight
            _blur(stack, cycles)
            turned = transposed(stack)
            _blur(turned[:ncell], cells)
            _blur(turned[ncell:], cells)
            for cell in range(ncell):
                for cycle in range(ncycle):
                    change[cycle, cell] += turned[cell, cycle] / (turned[u8(ncell + cell), cycle] + prior)
    row = np.empty(residual.shape[1], f4)
    for cycle in range(ncycle):
        _interpolate(change, cycle, row)
        for cell in range(ncell):
            surface[cycle, cell] += change[cycle, cell]
        for channel in range(row.size):
            residual[cycle, channel] -= row[channel]


@exact
def _blur(values: Floats, deviation: int) -> None:
    """Smooth along the first axis, in place, by an exponential filter run twice each way."""
    length, width = values.shape
    keep = f4(1 + (2 - 2 * np.sqrt(1 + deviation**2)) / deviation**2)
    for sweep in range(4 if deviation else 0):
        here = u8(length - 1 if sweep % 2 else 0)
        for column in range(width):
            values[here, column] *= ONE - keep
        for step in range(1, length):
            last, here = here, u8(length - 1 - step if sweep % 2 else step)
            for column in range(width):
                values[here, column] += keep * (values[last, column] - values[here, column])


@helper
def _interpolate(cells: Floats, cycle: int, row: Floats) -> None:
    """Fill a row of channels from one cycle's cells, with parabolas that are straight in the end cells."""
    last = cells.shape[1] - 1
    for cell in range(last + 1):
        before, here, after = (
            cells[cycle, u8(max(cell - 1, 0))],
            cells[cycle, cell],
            cells[cycle, u8(min(cell + 1, last))],
        )
        inside = 0 < cell < last
        slope = (after - before) * f4(0.5 if inside else 1)
        curve = (after + before) * f4(0.5) - here if inside else ZERO
        for k in range(CELL):
            place = f4((k + 0.5) / CELL - 0.5)
            row[u8(cell * CELL + k)] = here + place * (slope + place * curve)


@kernel
def edge_misfit(surface: Floats, channels: Mask) -> Floats:
    """The error to allow for in each channel, as the surface is a local mean and flattens at the band's ends."""
    misfit = np.zeros(channels.size, f4)
    for near, inward in ((0, 1), (-2, -1)):
        total = squares = 0.0
        for cycle in range(len(surface) if surface.shape[1] > 2 else 0):
            slope = surface[cycle, near] - surface[cycle, near + inward]
            total, squares = total + slope / len(surface), squares + slope**2 / len(surface)
        size, channel = 2 * np.sqrt(max(squares - total**2, 0.0)), 0 if inward > 0 else channels.size - 1
        while 0 <= channel < channels.size and size > 0.01:
            misfit[channel] += size
            size *= 0.88 if channels[channel] else 1.0
            channel += inward
    return misfit
