"""The model of one waterfall: a mean spectrum, and a few smooth spectra that come and go with the gain and the sky.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Fitted with the modes, every channel refers to the same cycles.
"""

from dataclasses import dataclass

import numpy as np

from parkes_im.baseline.modes import Basis, enlarge
from parkes_im.baseline.noise import Noise, measure_noise, pooled
from parkes_im.baseline.solver import Solver
from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std, median_and_std, outlier_weight, quantile

MIN_CYCLES = 3  # for a channel's mean
FEWEST_FOR_MODES = 8  # cycles, to look for standing waves or to smooth in time
MAX_SCATTER = 0.3  # of the level: data noisier than this are not total power
ENLARGEMENTS = 3  # of the basis; each sees what the refitted mean spectrum had hidden
SAMPLED = 48  # cycles or channels, for medians
ROUNDING = 3e-7  # of single precision, with a margin
MAD_ERROR = 1.17  # of a standard deviation from the median of n values, times sqrt(n)
_UNEVEN = (np.arange(SAMPLED) + np.arange(SAMPLED) ** 2 * 0.618034 % 1) / SAMPLED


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
        larger = enlarge(fit.basis, fit.weight * fit.residual, fit.weight, fit.sigma, others=others)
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
        self.spectrum, self.sigma = np.where(self.live, spectrum, 1.0), 0.0
        sample = np.abs(data[_spread(self.cycles)][measured[_spread(self.cycles)]])
        self.unit = np.full(spectrum.size, max(float(sample.max()), float(np.abs(level).max())) or 1.0)
        self.basis = Basis.first(spectrum.size, self.channels.size)
        self.amplitudes = np.zeros((len(data), self.basis.size))
        self.amplitudes[:, 0] = level if total_power else level / self.unit[0]
        self.residual, self.weight = np.empty(data.shape, np.float32), np.empty(data.shape, np.float32)
        self.channel_weight = np.ones(spectrum.size)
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
        self._weigh()
        solver = Solver(self.weight, self.basis.modes)
        mean, change = solver.solve(self.weight * self.residual)
        amplitudes, stiffness = self.amplitudes + change, np.zeros(self.basis.size)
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

    def _weigh(self) -> None:
        """Weights from the residual's scatter in each channel and cycle, and none for its outliers."""
        rows, columns = _spread(self.cycles), _spread(self.channels)
        sample = np.where(self.measured[rows], self.residual[rows], np.nan)
        scatter = mad_std(sample, 0)
        scatter = pooled(scatter, np.isfinite(scatter), MAD_ERROR / np.sqrt(rows.size))
        scatter = np.maximum(scatter, max(0.05 * np.median(scatter[self.live]), ROUNDING))
        sample = np.where(self.measured[:, columns], self.residual[:, columns] / scatter[columns], np.nan)
        excess = np.fmax(mad_std(sample) / (1 + 4 * MAD_ERROR / np.sqrt(columns.size)), 1)
        typical = np.median(scatter[self.live])
        self.channel_weight = (typical / scatter) ** 2
        factors = (1 / scatter).astype(np.float32), (1 / excess).astype(np.float32), np.float32(typical)
        _weights(self.residual, self.measured, *factors, self.weight)


def _first_guess(data: Floats, measured: Mask, counts: Ints, total_power: bool) -> tuple[Floats, Floats, Floats]:
    """By medians: the spectrum, each cycle's level (a fraction of it for total power), and each channel's scatter."""
    columns = _spread(np.flatnonzero(counts >= 0.5 * counts.max()))
    sample = np.where(measured[:, columns], data[:, columns], np.nan)
    usual = quantile(sample, axis=0)
    level = np.nan_to_num(quantile(np.where(usual > 0, sample / usual - 1, np.nan) if total_power else sample - usual))
    level = np.where(level > -1, level, 0) if total_power else level

    def levelled(rows: Ints | slice, channels: Ints | slice) -> tuple[Floats, Floats]:
        values, own = data[rows][:, channels], level[rows, None]
        return median_and_std(
            np.where(measured[rows][:, channels], values / (1 + own) if total_power else values - own, np.nan), 0
        )

    rows = _spread(np.arange(len(data)))
    spectrum, scatter = levelled(rows, np.s_[:])
    scarce = np.flatnonzero((measured[rows].sum(0) < rows.size / 3) & (counts > 0))
    spectrum[scarce], scatter[scarce] = levelled(np.s_[:], scarce)
    return spectrum.astype(float), level.astype(float), scatter


def _spread(places: Ints) -> Ints:
    """At most SAMPLED of them, at uneven intervals so that no period hides in between."""
    return places if places.size <= SAMPLED else places[(_UNEVEN * places.size).astype(int)]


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


@compiled(fastmath=True)
def _weights(residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, unit: float, out: Floats) -> None:
    """Inverse variances, which fade as `outlier_weight` does. The factors turn the residual into sigma."""
    for t in range(len(residual)):
        for c in range(by_channel.size):
            factor = by_channel[c] * by_cycle[t]
            kept = min(
                max(np.float32(3) - np.float32(0.5) * abs(residual[t, c]) * factor, np.float32(0)), np.float32(1)
            )
            out[t, c] = kept * (factor * unit) ** 2 * np.float32(measured[t, c])
