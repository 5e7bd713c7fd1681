"""Least squares for a waterfall as a mean spectrum plus modes whose amplitudes change from cycle to cycle."""

from functools import lru_cache

import numpy as np
from numpy import float32 as f4
from scipy import fft, linalg

from parkes_im.kernels import NAN, ZERO, bridge, helper, kernel, quantile
from parkes_im.scan import Floats, Ints, Mask

CONTINUUM = 2  # the first modes, a level and a slope, follow each cycle; the others are smoothed in time
RIDGE = 1e-2  # in samples: settles cycles that have too few channels to fix every mode
_ROUNDING = 1e-6  # of a cycle's weight, added to the ridge so that single precision cannot outweigh it
SWEEPS = 3
_STIFFNESS = 10.0 ** np.arange(-3, 11.1, 0.5)  # the weights of a series' curvature that are tried


class Solver:
    """The fit for given weights [cycle, channel], of order 1, and modes [mode, channel]. It is linear in the data."""

    def __init__(self, weight: Floats, modes: Floats) -> None:
        self.weight, self.modes = _single(weight), _single(modes)
        normal, inverse, self.depth = _normal_matrices(self.weight, self.modes)  # the depth is [channel]
        self.normal, self.inverse = normal.T, inverse.T  # [cycle, mode, mode]

    def fit(self, values: Floats, sweeps: int = SWEEPS) -> tuple[Floats, Floats]:
        """The mean [channel] and the amplitudes [cycle, mode] of finite values [cycle, channel]."""
        values, weight, depth, modes = map(_single, (values, self.weight, self.depth, self.modes))
        return _alternate(values, weight, depth, modes, self.normal.T, self.inverse.T, sweeps)

    def residual(self, values: Floats) -> tuple[Floats, Floats]:
        """What the fit leaves of values [cycle, channel] in single precision, and its amplitudes."""
        mean, amplitudes = self.fit(values)
        return _without(values, mean, amplitudes, self.modes), amplitudes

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
        if not (stiff := stiffness.nonzero()[0]).size:
            return amplitudes.copy()
        bands, series = _smoothing_equations(amplitudes, self.inverse.T, stiffness, stiff, _curvature(len(amplitudes)))
        series = linalg.lapack.dpbsv(bands.T, series, lower=True, overwrite_ab=True)[1]
        return _with_continuum(amplitudes, series.reshape(stiff.size, -1), stiff, self.normal.T)


def fit_rows(values: Floats, weight: Floats | Mask, modes: Floats) -> Floats:
    """The amplitudes [row, mode] that fit each row of finite values [row, channel] best, in double precision."""
    weighted = weight[:, None] * modes.astype(float)
    normal, target = weighted @ modes.T, weighted @ values[..., None]
    inverse = np.linalg.inv(normal + (RIDGE + _ROUNDING * normal[:, :1, :1]) * np.eye(len(modes)))
    amplitudes = inverse @ target
    for _ in range(2):  # each takes off most of the ridge's pull
        amplitudes += inverse @ (target - normal @ amplitudes)
    return amplitudes[..., 0]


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


@kernel
def _without(values: Floats, mean: Floats, amplitudes: Floats, modes: Floats) -> Floats:
    left = np.empty(values.shape, f4)
    for t in range(len(values)):
        for c in range(mean.size):
            left[t, c] = values[t, c] - mean[c]
        take_off(left[t], amplitudes[t], modes)
    return left


@kernel
def _normal_matrices(weight: Floats, modes: Floats) -> tuple[Floats, Floats, Floats]:
    """[mode, mode, cycle] with the ridge, their inverses, and each channel's total weight."""
    (ncycle, nchan), count = weight.shape, len(modes)
    normal, inverse = np.empty((count, count, ncycle)), np.empty((count, count, ncycle))
    depth, row, sums = np.zeros(nchan, f4), np.empty(nchan, f4), np.empty(count)
    for t in range(ncycle):
        for c in range(nchan):
            depth[c] += weight[t, c]
        for i in range(count):
            for c in range(nchan):
                row[c] = weight[t, c] * modes[i, c]
            _project(row, modes[i:], sums)
            for j in range(i, count):
                normal[i, j, t] = normal[j, i, t] = inverse[i, j, t] = inverse[j, i, t] = sums[j - i]
        ridge = RIDGE + _ROUNDING * normal[0, 0, t]
        for i in range(count):
            normal[i, i, t] = inverse[i, i, t] = normal[i, i, t] + ridge
    _invert(inverse)
    return normal, inverse, depth


@helper
def _invert(matrices: Floats) -> None:
    """Positive definite [mode, mode, row] in place, all the rows at once, which is many times as fast as LAPACK."""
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
def _smoothing_equations(
    amplitudes: Floats, inverse: Floats, stiffness: Floats, stiff: Ints, curvature: Floats
) -> tuple[Floats, Floats]:
    """The lower bands [place, 3] and the right side for the `stiff` modes' series, end to end."""
    ncycle = len(amplitudes)
    bands, series = np.empty((stiff.size * ncycle, 3)), np.empty(stiff.size * ncycle)
    for k in range(stiff.size):
        mode = stiff[k]
        for t in range(ncycle):
            at, weight = k * ncycle + t, 1 / inverse[mode, mode, t]
            for lag in range(3):
                bands[at, lag] = stiffness[mode] * curvature[lag, t]
            bands[at, 0] += weight
            series[at] = weight * amplitudes[t, mode]
    return bands, series


@kernel
def _with_continuum(amplitudes: Floats, series: Floats, stiff: Ints, normal: Floats) -> Floats:
    """The amplitudes with new series for the `stiff` modes, and the level and slope fitted to what that changes."""
    result = amplitudes.copy()
    for t in range(len(result)):
        level = slope = 0.0
        for k in range(stiff.size):
            change, result[t, stiff[k]] = amplitudes[t, stiff[k]] - series[k, t], series[k, t]
            level, slope = level + normal[0, stiff[k], t] * change, slope + normal[1, stiff[k], t] * change
        a, b, d = normal[0, 0, t], normal[0, 1, t], normal[1, 1, t]
        result[t, 0] += (d * level - b * slope) / (a * d - b * b)
        result[t, 1] += (a * slope - b * level) / (a * d - b * b)
    return result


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
