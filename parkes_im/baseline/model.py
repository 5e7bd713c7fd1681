"""The model of one waterfall: a mean spectrum, and a few smooth spectra that come and go with the gain and the sky.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Fitted with the modes, every channel refers to the same cycles.
"""

from dataclasses import dataclass, replace

import numpy as np

from parkes_im.baseline.guess import first_guess
from parkes_im.baseline.modes import Averages, Basis, enlarge
from parkes_im.baseline.noise import Noise, channel_noise, measure_noise
from parkes_im.baseline.outliers import ROUNDING, robust_weights, spread, steadiness
from parkes_im.baseline.solver import SWEEPS, Solver, take_off
from parkes_im.kernels import kernel
from parkes_im.scan import Floats, Ints, Mask

MIN_CYCLES = 3  # for a channel's mean
FEWEST_FOR_MODES = 8  # cycles, to look for standing waves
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
        and RFI too. Without them, the amplitudes of a model with standing waves are smoothed in time.

    Returns
    -------
    The model, or None if most of the channels are too short or are not total power.
    """
    data, measured = np.ascontiguousarray(data, data.dtype.newbyteorder("=")), np.ascontiguousarray(measured)
    spectrum, level, scatter, counts = first_guess(data, measured, total_power)
    long = counts >= MIN_CYCLES
    good = long & (scatter < MAX_SCATTER * spectrum if total_power else np.isfinite(spectrum))
    if 2 * np.count_nonzero(good) <= np.count_nonzero(long):
        return None
    fit = _Fit(data, measured & good if counts[~good].any() else measured, good, spectrum, level, total_power)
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
        grown = larger.size > fit.basis.size
        fit.adopt(larger)
        if not grown:
            break
        fit.improve()
    noise = fit.noise()
    solver, stiffness = fit.step(SWEEPS, smooth=bool(fit.basis.ripples) and not others)
    spectrum = np.where(good, fit.spectrum, np.nan)
    return Baseline(spectrum, fit.response, fit.basis, fit.amplitudes, fit.residual, noise, solver, stiffness)


class _Fit:
    """A fit in progress. Each step solves for what the last one left, so single precision serves at any contrast."""

    def __init__(
        self, data: Floats, measured: Mask, live: Mask, spectrum: Floats, level: Floats, total_power: bool
    ) -> None:
        self.data, self.measured, self.live, self.total_power = data, measured, live, total_power
        self.channels, self.cycles = live.nonzero()[0], np.flatnonzero(measured.any(1))
        self.spectrum: Floats = np.where(live, spectrum, 1.0)
        self.sigma = 0.0  # the white noise, at a weight of 1
        self.unit: Floats = np.ones(spectrum.size)
        if not total_power:
            self.unit *= max(np.abs(level).max(), _largest(data, measured, self.cycles)) or 1.0
        self.basis = Basis.first(self.live)
        self.amplitudes: Floats = np.zeros((len(data), self.basis.size))
        self.amplitudes[:, 0] = level if total_power else level / self.unit[0]
        self.residual, self.weight = np.empty(data.shape, np.float32), np.empty(data.shape, np.float32)
        self.channel_factor: Floats = np.ones(spectrum.size, np.float32)  # the root of each channel's weight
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
        sigmas = (self.by_channel * self.channel_factor)[self.channels]
        sigmas.partition(sigmas.size // 2)
        self.sigma = max(float(sigmas[sigmas.size // 2]) * self._absorbed, ROUNDING)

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
        self.channel_factor = robust_weights(self.residual, self.measured, self.cycles, self.channels, self.weight)
        solver = Solver(self.weight, self.basis.modes)
        mean, change = solver.fit(self.residual, sweeps)
        amplitudes: Floats = self.amplitudes + change
        stiffness: Floats = np.zeros(self.basis.size)
        if smooth:
            stiffness = solver.stiffness(amplitudes, self.sigma)
            rough, amplitudes = amplitudes, solver.smoothed(amplitudes, stiffness)
            mean += solver.mean_of(rough - amplitudes)
        _recentre(
            self.spectrum, self.response, self.live, mean, amplitudes, solver.normal.T, solver.modes, self.total_power
        )
        self.amplitudes = amplitudes
        self._subtract()
        return solver, stiffness

    def _subtract(self) -> None:
        model = self.spectrum, 1 / self.response, self.amplitudes, self.basis.modes
        _subtract(self.data, self.measured, *model, self.residual)


@kernel
def _largest(data: Floats, measured: Mask, cycles: Ints) -> float:
    """The size of the largest measured sample in some of these cycles."""
    largest = 0.0
    for t in spread(cycles):
        for c in range(data.shape[1]):
            largest = max(largest, abs(data[t, c]) if measured[t, c] else 0.0)
    return largest


@kernel
def _recentre(
    spectrum: Floats, response: Floats, live: Mask, mean: Floats, amplitudes: Floats, normal: Floats, modes: Floats,
    total_power: bool,
) -> None:  # fmt: skip
    """Add to the spectrum the residual's `mean` and the modes of a usual cycle, and take those from the amplitudes."""
    (ncycle, count), usual = amplitudes.shape, np.zeros(len(modes))
    level, depth = np.empty(ncycle, np.float32), np.empty(ncycle, np.float32)
    for t in range(ncycle):
        level[t], depth[t] = amplitudes[t, 0], normal[0, 0, t]
    weight = steadiness(level, depth)
    for t in range(ncycle):
        for i in range(count):
            usual[i] += weight[t] * amplitudes[t, i]
    for c in range(spectrum.size):
        change = np.float64(mean[c])
        for i in range(count):
            change += usual[i] * modes[i, c]
        spectrum[c] = spectrum[c] + response[c] * change if live[c] else 1.0
    for t in range(ncycle):
        for i in range(count):
            amplitudes[t, i] = (amplitudes[t, i] - usual[i]) / (1 + usual[0] * total_power)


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
