"""The model of one waterfall: a mean spectrum, and a few smooth spectra that come and go with the gain and the sky.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Fitted with the modes, every channel refers to the same cycles.
"""

from dataclasses import dataclass

import numpy as np

from parkes_im.baseline.modes import Basis, enlarge
from parkes_im.baseline.noise import Noise, measure_noise
from parkes_im.baseline.outliers import ROUNDING, robust_weights, spread
from parkes_im.baseline.solver import Solver
from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import median_and_std, outlier_weight, quantile

MIN_CYCLES = 3  # for a channel's mean
FEWEST_FOR_MODES = 8  # cycles, to look for standing waves or to smooth in time
MAX_SCATTER = 0.3  # of the level: data noisier than this are not total power
ENLARGEMENTS = 3  # of the basis; each sees what the refitted mean spectrum had hidden


@dataclass(frozen=True, eq=False)
class Baseline:
    """data = spectrum + response * (amplitudes @ modes + residual). Channels without a model are NaN in `spectrum`."""

    spectrum: Floats  # [channel], in the data's unit
    response: Floats  # [channel]: `spectrum` for total power, as the bandpass multiplies all else; otherwise constant
    basis: Basis
    amplitudes: Floats  # [cycle, mode]
    residual: Floats  # [cycle, channel], zero where nothing was measured
    noise: Noise  # of `residual`
    solver: Solver
    stiffness: Floats  # [mode], with which the amplitudes were smoothed

    def variation(self, channels: Ints | slice = np.s_[:]) -> Floats:
        """amplitudes @ modes [cycle, channel]."""
        return self.amplitudes @ self.solver.modes[:, channels]


@np.errstate(all="ignore")  # anything may lie under a flag, and empty channels give NaN
def fit_baseline(data: Floats, measured: Mask, *, total_power: bool, others: bool = False) -> Baseline | None:
    """Fit a waterfall around its gaps, unmoved by outliers or by sources that cross the beam.

    Parameters
    ----------
    data, measured
        [cycle, channel]. Samples that are not measured have no effect.
    total_power
        Whether the bandpass is still in the data. Channels that are then not clearly positive get no model.
    others
        Whether modes of any shape may be added, which follow spectral lines and RFI too.

    Returns
    -------
    The model, or None if most of the channels are too short or are not total power.
    """
    data = np.ascontiguousarray(data, data.dtype.newbyteorder("="))
    counts = measured.view(np.uint8).sum(0, np.int32)
    if not (long := counts >= MIN_CYCLES).any():
        return None
    spectrum, level, scatter = _first_guess(data, measured, counts, total_power)
    good = long & (scatter < MAX_SCATTER * spectrum if total_power else np.isfinite(spectrum))
    if 2 * np.count_nonzero(good) <= np.count_nonzero(long):
        return None
    fit = _Fit(data, measured if good.all() else measured & good, spectrum, level, total_power)
    noise = fit.improve()
    for _ in range(ENLARGEMENTS if fit.cycles.size >= FEWEST_FOR_MODES else 0):
        larger = enlarge(fit.basis, fit.amplitudes, fit.residual, fit.weight, fit.sigma, others=others)
        if larger is fit.basis:
            break
        fit.adopt(larger)
        noise = fit.improve()
    solver, stiffness = fit.step(smooth=fit.cycles.size >= FEWEST_FOR_MODES)
    spectrum = np.where(good, fit.spectrum, np.nan)
    return Baseline(spectrum, fit.response, fit.basis, fit.amplitudes, fit.residual, noise, solver, stiffness)


class _Fit:
    """A fit in progress. Each step solves for what the last one left, so single precision serves at any contrast."""

    def __init__(self, data: Floats, measured: Mask, spectrum: Floats, level: Floats, total_power: bool) -> None:
        self.data, self.measured, self.total_power = data, np.ascontiguousarray(measured), total_power
        self.live = self.measured.view(np.uint8).max(0) > 0
        self.channels, self.cycles = np.flatnonzero(self.live), np.flatnonzero(self.measured.view(np.uint8).max(1))
        self.spectrum: Floats = np.where(self.live, spectrum, 1.0)
        self.sigma = 0.0  # the white noise, at a weight of 1
        sample = np.abs(data[spread(self.cycles)][measured[spread(self.cycles)]])
        self.unit = np.full(spectrum.size, max(float(sample.max()), float(np.abs(level).max())) or 1.0)
        self.basis = Basis.first(self.live)
        self.amplitudes: Floats = np.zeros((len(data), self.basis.size))
        self.amplitudes[:, 0] = level if total_power else level / self.unit[0]
        self.residual, self.weight = np.empty(data.shape, np.float32), np.empty(data.shape, np.float32)
        self.channel_weight: Floats = np.ones(spectrum.size)
        self._subtract()

    @property
    def response(self) -> Floats:
        return self.spectrum if self.total_power else self.unit

    def adopt(self, basis: Basis) -> None:
        self.amplitudes = self.amplitudes @ (self.basis.modes @ basis.modes.T) / basis.nchan
        self.basis = basis
        self._subtract()

    def improve(self) -> Noise:
        """Take a step, and measure the noise in what it leaves."""
        self.step(smooth=False)
        noise = measure_noise(self.residual, self.measured)
        by_channel = noise.by_channel * np.sqrt(self.channels.size / max(self.channels.size - self.basis.size, 1))
        self.sigma = max(float(np.median((by_channel * np.sqrt(self.channel_weight))[self.live])), ROUNDING)
        return noise._replace(by_channel=by_channel, is_white=noise.is_white and self.sigma > ROUNDING)

    def step(self, *, smooth: bool) -> tuple[Solver, Floats]:
        self.channel_weight = robust_weights(self.residual, self.measured, self.cycles, self.channels, self.weight)
        solver = Solver(self.weight, self.basis.modes)
        mean, change = solver.solve(self.weight * self.residual)
        amplitudes = self.amplitudes + change
        stiffness: Floats = np.zeros(self.basis.size)
        if smooth:
            stiffness = solver.stiffness(amplitudes, self.sigma)
            rough, amplitudes = amplitudes, solver.smoothed(amplitudes, stiffness)
            mean += solver.mean_of(rough - amplitudes)
        usual = _steadiness(amplitudes[:, 0], solver.normal[:, 0, 0]) @ amplitudes
        self.spectrum = np.where(self.live, self.spectrum + self.response * (mean + usual @ solver.modes), 1.0)
        self.amplitudes = (amplitudes - usual) / (1 + usual[0] * self.total_power)
        self._subtract()
        return solver, stiffness

    def _subtract(self) -> None:
        np.matmul(self.amplitudes.astype(np.float32), self.basis.modes, out=self.residual)
        _subtract(self.data, self.measured, self.spectrum, 1 / self.response, self.residual)


def _first_guess(data: Floats, measured: Mask, counts: Ints, total_power: bool) -> tuple[Floats, Floats, Floats]:
    """By medians: the spectrum, each cycle's level (a fraction of it for total power), and each channel's scatter."""
    columns = spread(np.flatnonzero(counts >= 0.5 * counts.max()))
    sample = np.where(measured[:, columns], data[:, columns], np.nan)
    usual = quantile(sample, axis=0)
    level = np.nan_to_num(quantile(np.where(usual > 0, sample / usual - 1, np.nan) if total_power else sample - usual))
    level = np.where(level > -1, level, 0) if total_power else level

    def levelled(rows: Ints | slice, channels: Ints | slice) -> tuple[Floats, Floats]:
        values, own = data[rows][:, channels], level[rows, None]
        return median_and_std(
            np.where(measured[rows][:, channels], values / (1 + own) if total_power else values - own, np.nan), 0
        )

    rows = spread(np.arange(len(data)))
    spectrum, scatter = levelled(rows, np.s_[:])
    scarce = np.flatnonzero((measured[rows].sum(0) < rows.size / 3) & (counts > 0))
    spectrum[scarce], scatter[scarce] = levelled(np.s_[:], scarce)
    return spectrum.astype(float), level.astype(float), scatter


def _steadiness(level: Floats, depth: Floats) -> Floats:
    """Weights [cycle], summing to 1, that leave out bright sources and cycles that are mostly missing."""
    covered = depth >= 0.5 * np.quantile(depth, 0.9, method="higher")
    middle, scatter = median_and_std(level[covered])
    weight = outlier_weight(level - middle, max(float(scatter), ROUNDING)) * covered
    return weight / weight.sum()


@compiled()
def _subtract(data: Floats, measured: Mask, spectrum: Floats, scale: Floats, residual: Floats) -> None:
    """Turn the modes' sum, which `residual` holds, into the residual. It is kept small enough to be squared."""
    for t in range(len(data)):
        for c in range(spectrum.size):
            value = min(max((data[t, c] - spectrum[c]) * scale[c] - residual[t, c], -1e12), 1e12)
            residual[t, c] = value if measured[t, c] else 0
