"""A smooth surface through the cells of a waterfall, no more flexible than the bulk of them asks for."""

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.kernels import CELL
from parkes_im.flagging.statistics import scatter
from parkes_im.scan import Floats

# Standard deviations of the kernels that build the surface, in (cycles, cells), from stiff to flexible.
SCALES = ((48, 6), (24, 3), (12, 2), (12, 1), (5, 2), (5, 1), (0, 4), (0, 2))


def fit_surface(means: Floats, counts: Floats, sigma: float, depth: int) -> Floats:
    """The surface through means [cycle, cell] of `counts` samples whose noise is `sigma`.

    Each kernel smooths what the last one left, with little weight on the cells that stand out from that. So RFI is
    set aside while the surface is still too stiff to follow it.
    """
    left = np.where(counts > 0, means, np.float32(0))
    surface = np.zeros_like(left)
    gaps = np.where(counts > CELL / 2, np.float32(0), np.float32(np.nan))
    noise = sigma / np.sqrt(CELL)
    stack = np.empty((len(means), 2, means.shape[1]), np.float32)
    for cycles, cells in SCALES[:depth]:
        spread = max(scatter(left + gaps), noise)
        if spread < 1.1 * noise and cycles < 24:
            break
        for _ in range(2 if spread > 2 * noise and cycles else 1):
            square = np.square(np.clip(left * np.float32(1 / (3 * spread)), -1e3, 1e3))
            np.divide(counts, 1 + square * square, out=stack[:, 1])
            np.multiply(stack[:, 1], left, out=stack[:, 0])
            total, weight = _blurred(stack, cycles, cells)
            change = (total / (weight + np.float32(0.1 if cycles else 2))).T.copy()
            left -= change
            surface += change
    return surface


def _blurred(stack: Floats, cycles: float, cells: float) -> Floats:
    """A stack [cycle, 2, cell] smoothed with the given standard deviations, as [2, cell, cycle]."""
    ncycle, _, ncell = stack.shape
    flat = stack.reshape(ncycle, -1)
    if cycles:
        kernels.blur(flat, _memory(cycles))
    turned = flat.T.copy().reshape(2, ncell, ncycle)
    for half in turned:
        kernels.blur(half, _memory(cells))
    return turned


def _memory(deviation: float) -> float:
    """The coefficient that gives `kernels.blur` this standard deviation."""
    return 1 + (2 - 2 * (1 + deviation**2) ** 0.5) / deviation**2
