"""Least squares for a waterfall as a mean spectrum plus modes whose amplitudes change from cycle to cycle."""

import numpy as np
from scipy import fft, linalg

from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

CONTINUUM = 2  # the first modes, a level and a slope, follow each cycle; the others are smoothed in time
RIDGE = 1e-2  # in samples: settles cycles that have too few channels to fix every mode
SWEEPS = 3
_STIFFNESS = 10.0 ** np.arange(-3, 11.1, 0.5)  # the weights of a series' curvature that are tried


class Solver:
    """The fit for given weights [cycle, channel], of order 1, and modes [mode, channel]. It is linear in the data."""

    def __init__(self, weight: Floats, modes: Floats) -> None:
        self.weight, self.modes = weight, modes.astype(np.float32)
        self.normal = normal_matrices(weight, self.modes)
        self.inverse = np.linalg.inv(self.normal)
        self.variance = np.einsum("tkk->tk", self.inverse)  # [cycle, mode], for samples of variance 1 / weight
        self.depth = np.ones(len(weight), np.float32) @ weight  # [channel]

    def solve(self, weighted: Floats, sweeps: int = SWEEPS) -> tuple[Floats, Floats]:
        """The mean [channel] and the amplitudes [cycle, mode] of values that are given times their weights."""
        by_cycle, by_channel = weighted @ self.modes.T, np.ones(len(weighted), np.float32) @ weighted
        share = self.normal[:, 0, 0] / self.normal[:, 0, 0].sum()
        mean, target = np.zeros_like(by_channel), by_cycle
        for sweep in range(sweeps):
            if sweep:
                target = by_cycle - self.weight @ (mean * self.modes).T
            amplitudes = np.einsum("tij,tj->ti", self.inverse, target)
            amplitudes -= share @ amplitudes  # else the ridge would pull the cycles with gaps away from the mean
            mean = by_channel / np.maximum(self.depth, 1e-9) - self.mean_of(amplitudes)
        return mean.astype(float), np.einsum("tij,tj->ti", self.inverse, by_cycle - self.weight @ (mean * self.modes).T)

    def mean_of(self, amplitudes: Floats) -> Floats:
        """The weighted mean [channel] of the modes with these amplitudes."""
        total = np.sum((amplitudes.T.astype(np.float32) @ self.weight) * self.modes, axis=0)
        return total / np.maximum(self.depth, 1e-9)

    def stiffness(self, amplitudes: Floats, sigma: float) -> Floats:
        """How much to smooth each mode's amplitudes in time, for the least expected error (Stein's estimate)."""
        ncycle, stiffness = len(amplitudes), np.zeros(len(self.modes))
        bend = (2 - 2 * np.cos(np.pi * np.arange(ncycle) / ncycle)) ** 2
        kept = 1 / (1 + _STIFFNESS[:, None] * bend)
        for mode in range(CONTINUUM, len(self.modes)) if sigma > 0 else ():
            variance = self.variance[:, mode]
            good = variance <= 4 * np.quantile(variance, 0.25)
            power = fft.dct(bridge(amplitudes[:, mode], good), norm="ortho") ** 2 / (sigma**2 * variance[good].mean())
            risk = (1 - kept) ** 2 @ (power - 1) + np.sum(kept**2, 1)
            odds = np.exp(risk.min() - risk)  # a mean over the near-best, so that a faint signal cannot tip the choice
            stiffness[mode] = np.exp(odds @ np.log(_STIFFNESS) / odds.sum()) / variance[good].mean()
        return stiffness

    def smoothed(self, amplitudes: Floats, stiffness: Floats) -> Floats:
        """The amplitudes [cycle, mode] smoothed in time, with the continuum fitted again to what that leaves."""
        result, curvature = amplitudes.copy(), _curvature(len(amplitudes))
        for mode in np.flatnonzero(stiffness):
            bands = stiffness[mode] * curvature
            bands[0] += 1 / self.variance[:, mode]
            result[:, mode] = linalg.solveh_banded(
                bands, amplitudes[:, mode] / self.variance[:, mode], lower=True, check_finite=False
            )
        free = self.normal[:, :CONTINUUM]
        result[:, :CONTINUUM] += np.linalg.solve(free[..., :CONTINUUM], free @ (amplitudes - result)[..., None])[..., 0]
        return result


def normal_matrices(weight: Floats | Mask, modes: Floats) -> Floats:
    """[row, mode, mode] for weights [row, channel], with the ridge."""
    count = len(modes)
    first, second = np.triu_indices(count)
    normal = np.empty((len(weight), count, count))
    normal[:, first, second] = normal[:, second, first] = weight @ (modes[first] * modes[second]).T
    # Rounding in single precision must not outweigh the ridge.
    return normal + (RIDGE + 1e-6 * normal[:, :1, :1]) * np.eye(count)


def fit_rows(values: Floats, weight: Floats | Mask, modes: Floats) -> Floats:
    """The amplitudes [row, mode] that fit each row of finite values [row, channel] best, in double precision."""
    inverse, amplitudes = np.linalg.inv(normal_matrices(weight, modes)), np.zeros((len(values), len(modes)))
    for _ in range(3):  # each takes off most of the ridge's pull
        amplitudes += np.einsum("tij,tj->ti", inverse, (weight * (values - amplitudes @ modes)) @ modes.T)
    return amplitudes


def _curvature(size: int) -> Floats:
    """The lower bands of the matrix that sums a series' squared second differences."""
    bands = np.zeros((3, size))
    for lag, products in enumerate([(1, 4, 1), (-2, -2), (1,)]):
        for start, product in enumerate(products):
            bands[lag, start : start + size - 2] += product
    return bands
