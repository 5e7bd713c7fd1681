"""Least squares on many rows at once, each with its own mask."""

import numpy as np
from numpy import float32 as f4

from parkes_im.kernels import NAN, ONE, ZERO, kernel, scatter
from parkes_im.scan import Floats, Mask


@kernel
def regress(values: Floats, masked: Mask, limits: Floats, basis: Floats) -> Floats:
    """Each row's coefficients [row, mode] on a basis [mode, column], its values being clipped at its limit."""
    rank, width = basis.shape
    coefficients, equations, ridge = (
        np.empty((len(values), rank), f4),
        np.empty((rank, rank + 1), f4),
        np.zeros(rank, f4),
    )
    weighted = np.empty(width, f4)
    for mode in range(rank):
        for column in range(width):
            ridge[mode] += basis[mode, column] * basis[mode, column]
    for row in range(len(values)):
        limit = limits[row]
        for mode in range(rank):
            total = ZERO
            for column in range(width):
                weight = basis[mode, column] * (ONE - f4(masked[row, column]))
                weighted[column] = weight
                total += weight * min(max(values[row, column], -limit), limit)
            equations[mode, rank] = total
            for other in range(mode + 1):
                total = ZERO
                for column in range(width):
                    total += weighted[column] * basis[other, column]
                equations[mode, other] = equations[other, mode] = total
            equations[mode, mode] += 1e-3 * ridge[mode] + 1e-9
        for pivot in range(rank):
            for mode in range(rank):
                factor = ZERO if mode == pivot else equations[mode, pivot] / equations[pivot, pivot]
                for other in range(rank + 1):
                    equations[mode, other] -= factor * equations[pivot, other]
        for mode in range(rank):
            coefficients[row, mode] = equations[mode, rank] / equations[mode, mode]
    return coefficients


@kernel
def robust_fit(values: Floats, masked: Mask, basis: Floats, least: float) -> tuple[Floats, Floats]:
    """Like `regress`, with little weight on the outliers of each row. Its scatter, at least `least`, is given too."""
    nrow, width = values.shape
    coefficients, left, sizes = np.zeros((nrow, len(basis)), f4), np.empty((nrow, width), f4), np.empty(nrow, f4)
    hidden, limits, used = np.empty((nrow, width), np.bool_), np.empty(nrow, f4), np.empty(width, f4)
    for row in range(nrow):
        for column in range(width):
            left[row, column] = values[row, column]
    for turn in range(4):
        for row in range(nrow):
            for column in range(width):
                used[column] = NAN if masked[row, column] else left[row, column]
            sizes[row] = size = f4(max(scatter(used), least))
            limits[row] = 2 * size
            for column in range(width):
                hidden[row, column] = not abs(used[column]) <= f4(5) * size
        if turn < 3:
            change = regress(left, hidden, limits, basis)
            subtract_modes(left, change, basis)
            for row in range(nrow):
                for mode in range(len(basis)):
                    coefficients[row, mode] += change[row, mode]
    return coefficients, sizes


@kernel
def subtract_modes(values: Floats, coefficients: Floats, basis: Floats) -> None:
    """Take off coefficients [row, mode] x basis [mode, column]."""
    for row in range(len(values)):
        for mode in range(len(basis)):
            coefficient = coefficients[row, mode]
            for column in range(values.shape[1]):
                values[row, column] -= coefficient * basis[mode, column]
