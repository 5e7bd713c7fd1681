"""Least squares for a waterfall as a mean spectrum plus modes whose amplitudes change from cycle to cycle."""

from functools import lru_cache

import numpy as np
from numpy import float32 as f4
from scipy import fft, linalg

from parkes_im.kernels import NAN, ZERO, bridge, helper, kernel, quantile
from parkes_im.scan import Floats, Ints, Mask

CONTINUUM = 2  # the first modes, a level and a slope, follow each cycle; the others are smoothed in time
RIDGE = 1e-2  # in samples: settles cycles that have too few channels to fix every mode
SWEEPS = 3
_STIFFNESS = 10.0 ** np.arange(-3, 11.1, 0.5)  # the weights of a series' curvature that are tried


class Solver:
    """The fit for given weights [cycle, channel], of order 1, and modes [mode, channel]. It is linear in the data."""

    def __init__(self, weight: Floats, modes: Floats) -> None:
        self.weight, self.modes = _single(weight), _single(modes)
        self.normal = _normal_matrices(self.weight, self.modes)  # [cycle, mode, mode]
        self.inverse = _inverted(self.normal)
        self.variance = self.inverse.diagonal(0, 1, 2)  # [cycle, mode], for samples of variance 1 / weight
        self.depth: Floats = np.ones(len(weight), f4) @ self.weight  # [channel]

    def fit(self, values: Floats, sweeps: int = SWEEPS) -> tuple[Floats, Floats]:
        """The mean [channel] and the amplitudes [cycle, mode] of finite values [cycle, channel]."""
        values, weight, depth, modes = map(_single, (values, self.weight, self.depth, self.modes))
        return _alternate(values, weight, depth, modes, self.normal.T, self.inverse.T, sweeps)

    def mean_of(self, amplitudes: Floats) -> Floats:
        """The weighted mean [channel] of the modes with these amplitudes."""
        total = ((amplitudes.T.astype(f4) @ self.weight) * self.modes).sum(0)
        return total / np.maximum(self.depth, 1e-9)

    def stiffness(self, amplitudes: Floats, sigma: float) -> Floats:
        """How much to smooth each mode's amplitudes in time, for the least expected error (Stein's estimate)."""
        stiffness = np.zeros(len(self.modes))
        if sigma > 0 and len(self.modes) > CONTINUUM:
            series, variance = _well_measured(amplitudes, self.inverse.T)
            lost, passed = _smoothing_filters(len(amplitudes))
            risk = lost @ (fft.dct(series.astype(float), norm="ortho").T ** 2 / (sigma**2 * variance) - 1) + passed
            odds = np.exp(risk.min(0) - risk)  # a mean over the near-best, so that a faint signal cannot tip the choice
            stiffness[CONTINUUM:] = np.exp(np.log(_STIFFNESS) @ odds / odds.sum(0)) / variance
        return stiffness

    def smoothed(self, amplitudes: Floats, stiffness: Floats) -> Floats:
        """The amplitudes [cycle, mode] smoothed in time, with the continuum fitted again to what that leaves."""
        result, stiff = amplitudes.copy(), stiffness.nonzero()[0]
        if not stiff.size:
            return result
        # The modes' series are solved as one, end to end; the bands are zero across the joins.
        weight, bands = 1 / self.variance.T[stiff], stiffness[stiff, None] * _curvature(len(amplitudes))[:, None]
        bands[0] += weight
        series = (amplitudes.T[stiff] * weight).ravel()
        series = linalg.solveh_banded(bands.reshape(3, -1), series, lower=True, check_finite=False)
        result[:, stiff] = series.reshape(stiff.size, -1).T
        free = self.normal[:, :CONTINUUM]
        result[:, :CONTINUUM] += _times(_inverted(free[..., :CONTINUUM]), _times(free, amplitudes - result))
        return result


def fit_rows(values: Floats, weight: Floats | Mask, modes: Floats) -> Floats:
    """The amplitudes [row, mode] that fit each row of finite values [row, channel] best, in double precision."""
    inverse, amplitudes = _inverted(_normal_matrices(weight, modes)), np.zeros((len(values), len(modes)))
    for _ in range(3):  # each takes off most of the ridge's pull
        amplitudes += _times(inverse, (weight * (values - amplitudes @ modes)) @ modes.T)
    return amplitudes


@helper
def take_off(row: Floats, amplitudes: Floats, modes: Floats) -> None:
    """Subtract amplitudes [mode] @ modes from a row, three modes at a time."""
    last = len(modes) - 1
    for i in range(0, last + 1, 3):
        j, k = min(i + 1, last), min(i + 2, last)
        a, b, c = f4(amplitudes[i]), f4(amplitudes[j] * (j > i)), f4(amplitudes[k] * (k > j))
        for n in range(row.size):
            row[n] -= a * modes[i, n] + b * modes[j, n] + c * modes[k, n]


@helper
def _project(row: Floats, modes: Floats, out: Floats) -> None:
    """Fill `out` with modes @ row, three modes at a time."""
    last = len(modes) - 1
    for i in range(0, last + 1, 3):
        j, k = min(i + 1, last), min(i + 2, last)
        a = b = c = ZERO
        for n in range(row.size):
            a, b, c = a + row[n] * modes[i, n], b + row[n] * modes[j, n], c + row[n] * modes[k, n]
        out[k], out[j], out[i] = c, b, a


@kernel
def _alternate(
    values: Floats, weight: Floats, depth: Floats, modes: Floats, normal: Floats, inverse: Floats, sweeps: int
) -> tuple[Floats, Floats]:
    """Fit the amplitudes, and then `sweeps` times the mean and the amplitudes. Matrices are [mode, mode, cycle]."""
    (ncycle, nchan), count = values.shape, len(modes)
    mean, row, amplitudes = np.zeros(nchan, f4), np.empty(nchan, f4), np.empty((ncycle, count))
    target, own = np.empty(count), np.empty(count)
    for sweep in range(sweeps + 1):
        change, usual, whole = np.zeros(nchan, f4), np.zeros(count), 0.0
        for t in range(ncycle):
            for c in range(nchan):
                row[c] = weight[t, c] * (values[t, c] - mean[c])
            _project(row, modes, target)
            for i in range(count):
                total = 0.0
                for j in range(count):
                    total += inverse[i, j, t] * target[j]
                own[i] = amplitudes[t, i] = total
                usual[i] -= normal[0, 0, t] * total
            whole += normal[0, 0, t]
            if sweep < sweeps:
                for c in range(nchan):
                    row[c] = values[t, c]
                take_off(row, own, modes)
                for c in range(nchan):
                    change[c] += weight[t, c] * row[c]
        if sweep < sweeps:
            # The mean takes the usual amplitudes, or the ridge would pull the cycles with gaps away from the others.
            for i in range(count):
                usual[i] /= whole
            for c in range(nchan):
                mean[c] = change[c] / max(depth[c], 1e-9)
            take_off(mean, usual, modes)
            for c in range(nchan):
                mean[c] *= depth[c] > 0
    return mean, amplitudes


def _single(values: Floats) -> Floats:
    return np.ascontiguousarray(values, f4)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("tij,tj->ti", matrices, vectors)


def _normal_matrices(weight: Floats | Mask, modes: Floats) -> Floats:
    """[row, mode, mode] for weights [row, channel], with the ridge. The rows are adjacent in memory."""
    first, second, place = _pairs(len(modes))
    sums = (weight @ (modes[first] * modes[second]).T).T.astype(float, order="C")
    sums[place.diagonal()] += RIDGE + 1e-6 * sums[0]  # rounding in single precision must not outweigh the ridge
    return sums[place].T


@lru_cache
def _pairs(count: int) -> tuple[Ints, Ints, Ints]:
    """The two modes of each pair, and the pair [mode, mode]."""
    (first, second), place = np.triu_indices(count), np.empty((count, count), int)
    place[first, second] = place[second, first] = np.arange(first.size)
    return first, second, place


def _inverted(normal: Floats) -> Floats:
    """As `np.linalg.inv` for small positive definite matrices [row, mode, mode], but many times as fast."""
    matrices = normal.T.copy()
    _gauss_jordan(matrices)
    return matrices.T


@kernel
def _gauss_jordan(matrices: Floats) -> None:
    """Invert [mode, mode, row] in place, all the rows at once."""
    count, nrow = len(matrices), matrices.shape[2]
    factor = np.empty(nrow)
    for pivot in range(count):
        for t in range(nrow):
            factor[t], matrices[pivot, pivot, t] = 1 / matrices[pivot, pivot, t], 1
        for j in range(count):
            for t in range(nrow):
                matrices[pivot, j, t] *= factor[t]
        for i in range(count):
            if i != pivot:
                for t in range(nrow):
                    factor[t], matrices[i, pivot, t] = matrices[i, pivot, t], 0
                for j in range(count):
                    for t in range(nrow):
                        matrices[i, j, t] -= factor[t] * matrices[pivot, j, t]


@kernel
def _well_measured(amplitudes: Floats, inverse: Floats) -> tuple[Floats, Floats]:
    """The amplitudes [mode, cycle] after the continuum, bridged across noisy cycles, and their variance."""
    ncycle, count = amplitudes.shape
    series, variance = np.empty((count - CONTINUUM, ncycle), f4), np.empty(count - CONTINUUM)
    for mode in range(CONTINUUM, count):
        row, total, used = series[mode - CONTINUUM], 0.0, 0
        for t in range(ncycle):
            row[t] = inverse[mode, mode, t]
        limit = 4 * quantile(row, 0.25)
        for t in range(ncycle):
            good = row[t] <= limit
            total, used, row[t] = total + good * row[t], used + good, amplitudes[t, mode] if good else NAN
        bridge(row)
        variance[mode - CONTINUUM] = total / used
    return series, variance


@lru_cache(8)
def _smoothing_filters(ncycle: int) -> tuple[Floats, Floats]:
    """For each stiffness: the share that is lost of each cosine's power, and the noise that is passed."""
    kept = 1 / (1 + _STIFFNESS[:, None] * (2 - 2 * np.cos(np.pi * np.arange(ncycle) / ncycle)) ** 2)
    return (1 - kept) ** 2, np.sum(kept**2, 1, keepdims=True)


@lru_cache(8)
def _curvature(size: int) -> Floats:
    """The lower bands of the matrix that sums a series' squared second differences."""
    bands = np.zeros((3, size))
    for lag, products in enumerate([(1, 4, 1), (-2, -2), (1,)]):
        for start, product in enumerate(products):
            bands[lag, start : start + size - 2] += product
    return bands
