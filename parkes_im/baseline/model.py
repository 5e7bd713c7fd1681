"""The model of one waterfall: a mean spectrum, and a few smooth spectra that come and go with the gain and the sky.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Fitted with the modes, every channel refers to the same cycles.
"""

from dataclasses import dataclass, replace

import numpy as np

from parkes_im.baseline.modes import Averages, Basis, enlarge
from parkes_im.baseline.noise import Noise, channel_noise, measure_noise
from parkes_im.baseline.outliers import ROUNDING, robust_weights, spread, steadiness
from parkes_im.baseline.solver import SWEEPS, Solver, take_off
from parkes_im.kernels import column_medians, kernel
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA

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
        Whether polynomials above the second order and modes of any shape may be added, which follow spectral lines
        and RFI too. The amplitudes are then not smoothed in time.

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
    fit.improve()
    tried = fit.basis
    for _ in range(ENLARGEMENTS if fit.cycles.size >= FEWEST_FOR_MODES else 0):
        averages = Averages(fit.basis, fit.amplitudes, fit.residual, fit.weight, fit.sigma)
        tried = enlarge(tried, averages, others=others)
        # Further polynomials keep a smooth change from passing for a wave. But they are so like a wave of few periods
        # that, if both were fitted, its amplitudes would swing beside wide gaps.
        larger = tried if others else replace(tried, order=fit.basis.order)
        if (larger.size, larger.ripples) == (fit.basis.size, fit.basis.ripples):
            break
        fit.adopt(larger)
        fit.improve()
    noise = fit.noise()
    solver, stiffness = fit.step(SWEEPS, smooth=fit.cycles.size >= FEWEST_FOR_MODES and not others)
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
        self.unit: Floats = np.ones(spectrum.size)
        if not total_power:
            sample = np.abs(data[spread(self.cycles)][measured[spread(self.cycles)]])
            self.unit *= max(float(sample.max()), float(np.abs(level).max())) or 1.0
        self.basis = Basis.first(self.live)
        self.amplitudes: Floats = np.zeros((len(data), self.basis.size))
        self.amplitudes[:, 0] = level if total_power else level / self.unit[0]
        self.residual, self.weight = np.empty(data.shape, np.float32), np.empty(data.shape, np.float32)
        self.channel_weight: Floats = np.ones(spectrum.size)
        self.by_channel: Floats = np.zeros(spectrum.size, np.float32)  # the noise
        self._subtract()

    @property
    def response(self) -> Floats:
        return self.spectrum if self.total_power else self.unit

    def adopt(self, basis: Basis) -> None:
        self.amplitudes = self.amplitudes @ (self.basis.modes @ basis.modes.T) / basis.nchan
        self.basis, retuned = basis, basis.ripples[: len(self.basis.ripples)] != self.basis.ripples
        if retuned:
            self._subtract()

    def improve(self) -> None:
        """Take a quick step, and measure the noise in what it leaves."""
        self.step(1, smooth=False)
        self.by_channel = channel_noise(self.residual, self.measured)
        sigmas = (self.by_channel * np.sqrt(self.channel_weight))[self.channels]
        self.sigma = max(float(np.partition(sigmas, sigmas.size // 2)[sigmas.size // 2]) * self._absorbed, ROUNDING)

    def noise(self) -> Noise:
        """In full, as the last improvement left it."""
        noise = measure_noise(self.residual, self.measured, self.by_channel)
        is_white = noise.is_white and self.sigma > ROUNDING
        return noise._replace(by_channel=noise.by_channel * self._absorbed, is_white=is_white)

    @property
    def _absorbed(self) -> float:
        """The factor by which fitting the modes lowers the noise."""
        return float((self.channels.size / max(self.channels.size - self.basis.size, 1)) ** 0.5)

    def step(self, sweeps: int, *, smooth: bool) -> tuple[Solver, Floats]:
        self.channel_weight = robust_weights(self.residual, self.measured, self.cycles, self.channels, self.weight)
        solver = Solver(self.weight, self.basis.modes)
        mean, change = solver.fit(self.residual, sweeps)
        amplitudes: Floats = self.amplitudes + change
        stiffness: Floats = np.zeros(self.basis.size)
        if smooth:
            stiffness = solver.stiffness(amplitudes, self.sigma)
            rough, amplitudes = amplitudes, solver.smoothed(amplitudes, stiffness)
            mean += solver.mean_of(rough - amplitudes)
        usual = steadiness(amplitudes[:, 0].astype("f4"), solver.normal[:, 0, 0].astype("f4")) @ amplitudes
        self.spectrum = np.where(self.live, self.spectrum + self.response * (mean + usual @ solver.modes), 1.0)
        self.amplitudes = (amplitudes - usual) / (1 + usual[0] * self.total_power)
        self._subtract()
        return solver, stiffness

    def _subtract(self) -> None:
        model = self.spectrum, 1 / self.response, self.amplitudes, self.basis.modes
        _subtract(self.data, self.measured, *model, self.residual)


def _first_guess(data: Floats, measured: Mask, counts: Ints, total_power: bool) -> tuple[Floats, Floats, Floats]:
    """By medians: the spectrum, each cycle's level (a fraction of it for total power), and each channel's scatter."""
    columns = spread((counts >= 0.5 * counts.max()).nonzero()[0])
    sample = np.where(measured[:, columns], data[:, columns], np.nan)
    usual = _medians(sample)
    level = _medians((sample / np.where(usual > 0, usual, np.nan) - 1 if total_power else sample - usual).T)
    level = np.where(np.isfinite(level) & ((level > -1) | (not total_power)), level, 0)

    def levelled(rows: Ints | slice, channels: Ints | slice) -> tuple[Floats, Floats]:
        values, own = data[rows][:, channels], level[rows, None]
        values = np.where(measured[rows][:, channels], values / (1 + own) if total_power else values - own, np.nan)
        middle = _medians(values)
        return middle, MAD_TO_SIGMA * _medians(np.abs(values - middle))

    rows = spread(np.arange(len(data)))
    spectrum, scatter = levelled(rows, np.s_[:])
    if (scarce := ((measured[rows].sum(0) < rows.size / 3) & (counts > 0)).nonzero()[0]).size:
        spectrum[scarce], scatter[scarce] = levelled(np.s_[:], scarce)
    return spectrum.astype(float), level.astype(float), scatter


def _medians(values: Floats) -> Floats:
    return column_medians(values.copy())


@kernel
def _subtract(
    data: Floats, measured: Mask, spectrum: Floats, scale: Floats, amplitudes: Floats, modes: Floats, residual: Floats
) -> None:
    """Fill in the residual, which is kept small enough to be squared."""
    row, limit = np.empty(spectrum.size, np.float32), np.float32(1e12)
    for t in range(len(data)):
        for c in range(row.size):
            row[c] = (data[t, c] - spectrum[c]) * scale[c]
        take_off(row, amplitudes[t], modes)
        for c in range(row.size):
            value = min(max(row[c], -limit), limit)
            residual[t, c] = value if measured[t, c] else np.float32(0)
