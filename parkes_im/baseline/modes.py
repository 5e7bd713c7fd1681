"""The spectra that change during a scan: polynomials and standing waves, no more than the data demand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy import fft, special
from scipy.ndimage import median_filter

from parkes_im.baseline.solver import Solver
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge, quantile

FIRST_ORDER, MAX_ORDER = 2, 8
MAX_RIPPLES, MAX_OTHERS = 16, 6
CHANNELS_PER_MODE = 8  # the fewest
FEWEST_PERIODS = 1.5  # in the band; a slower wave is left to the polynomial
FALSE_ALARM = 1e-3  # the chance that noise alone adds a mode
CONTRAST = 10  # a standing wave's power over that of the sky and the gain at nearby delays
RETUNING = 25  # the fall in chi-squared for which a period is changed
TIME_BINS = (8, 32)  # a slow change shows best in long averages, and a quick one in single cycles
SINGLE_CYCLES = 24
_NEARBY = 11  # delays on each side
_PADDING = 2


@dataclass(frozen=True, eq=False)
class Basis:
    """Legendre polynomials to `order`, a cosine and a sine for each standing wave, and any other spectra."""

    nchan: int
    order: int
    ripples: tuple[float, ...] = ()  # periods to a channel
    others: tuple[Floats, ...] = ()

    @classmethod
    def first(cls, live: Mask) -> "Basis":
        """The least that is fitted to a waterfall with these live channels."""
        return cls(live.size, min(FIRST_ORDER, int(live.sum()) // CHANNELS_PER_MODE))

    @property
    def size(self) -> int:
        return self.order + 1 + 2 * len(self.ripples) + len(self.others)

    @property
    def waves(self) -> slice:
        """Where the standing waves are among the modes."""
        start = min(self.order, FIRST_ORDER) + 1
        return slice(start, start + 2 * len(self.ripples))

    @cached_property
    def spectra(self) -> Floats:
        """[mode, channel]: the first polynomials, the standing waves, the further polynomials and the others."""
        curves, start = polynomials(self.nchan)[: self.order + 1], self.waves.start
        waves = [wave for turns in self.ripples for wave in _wave(self.nchan, turns)]
        return np.vstack([curves[:start], *waves, curves[start:], *self.others])

    @cached_property
    def modes(self) -> Floats:
        """The spectra made orthogonal in turn, with a mean square of 1, so that their amplitudes are independent."""
        orthogonal, triangle = np.linalg.qr(self.spectra.T.astype(float))
        return (orthogonal * np.copysign(np.sqrt(self.nchan), triangle.diagonal())).T.astype(np.float32, order="C")

    def of_waves(self, amplitudes: Floats) -> Floats:
        """The part of amplitudes [cycle, mode] that is the standing waves', which have some in the polynomials."""
        overlap = self.spectra[self.waves] @ self.modes.T / self.nchan
        return amplitudes[:, self.waves] @ (np.linalg.pinv(overlap[:, self.waves], 1e-4) @ overlap)

    def standing_waves(self, amplitudes: Floats) -> Floats:
        """That part as a waterfall [cycle, channel]."""
        return self.of_waves(amplitudes).astype(np.float32) @ self.modes


@lru_cache(8)
def polynomials(nchan: int) -> Floats:
    """Legendre's [order, channel]."""
    orders = np.arange(MAX_ORDER + 3)
    return (legendre.legvander(np.linspace(-1, 1, nchan), orders[-1]) * np.sqrt(2 * orders + 1)).T.astype(np.float32)


@lru_cache(64)
def _wave(nchan: int, turns: float) -> Floats:
    phase = 2 * np.pi * turns * (np.arange(nchan) - (nchan - 1) / 2)
    return (np.sqrt(2) * np.array([np.cos(phase), np.sin(phase)])).astype(np.float32)


def enlarge(basis: Basis, amplitudes: Floats, residual: Floats, weight: Floats, sigma: float, *, others: bool) -> Basis:
    """The basis with whatever its fit still demands; the same object if that is nothing.

    The residual [cycle, channel] has the white noise `sigma` at a weight of 1. With `others`, spectra of any shape may
    be added.
    """
    averages = _Averages(basis, amplitudes / sigma, weight * residual, weight, sigma)
    room = np.count_nonzero(averages.weight.any(0)) // CHANNELS_PER_MODE + 1
    basis = averages.tuned(basis, range(len(basis.ripples)))
    while basis.size < room:
        left = averages.fit(basis)[0]
        larger = _with_smooth_mode(basis, averages, left)
        if larger is None and others and len(basis.others) < MAX_OTHERS:
            larger = _with_other_mode(basis, averages, left)
        if larger is None or larger.size > room:
            break
        basis = larger
    return basis


class _Averages:
    """A few averages over time, and a few single cycles, of the residual and the waves, in units of the noise."""

    def __init__(self, basis: Basis, amplitudes: Floats, weighted: Floats, weight: Floats, sigma: float) -> None:
        depth = weight @ np.ones(weight.shape[1], np.float32)
        live = np.flatnonzero(depth)
        counts = [count for count in TIME_BINS if 2 * count <= live.size]
        single = live[np.linspace(0, live.size - 1, min(SINGLE_CYCLES, live.size)).astype(int)]
        members = np.zeros((sum(counts), len(weight)), np.float32)
        starts = np.cumsum([0, *counts, single.size])
        for start, count in zip(starts, counts, strict=False):
            members[start + np.arange(live.size) * count // live.size, live] = 1
        self.weight = np.vstack([members @ weight, weight[single]])
        self.values = np.vstack([members @ weighted, weighted[single]]) / (np.maximum(self.weight, 1e-9) * sigma)
        if basis.ripples:
            means = members @ (depth[:, None] * amplitudes) / (members @ depth)[:, None]
            self.values += basis.standing_waves(np.vstack([means, amplitudes[single]]))
        self.sizes = np.diff(starts)  # the rows in each group
        self.groups = np.repeat(np.eye(self.sizes.size) / self.sizes, self.sizes, 1).astype(np.float32)
        self.scale = 1 / np.sqrt(self.weight.sum(1, keepdims=True))
        self._last: tuple[Basis, tuple[Floats, Floats, Solver]] | None = None

    def fit(self, basis: Basis) -> tuple[Floats, Floats, Solver]:
        """What the basis and a mean spectrum leave of the rows, the amplitudes [row, mode], and the solver."""
        if not self._last or self._last[0] is not basis:
            solver = Solver(self.weight, basis.spectra)
            self._last = basis, (*self._without(solver, self.values), solver)
        return self._last[1]

    def tuned(self, basis: Basis, numbers: Iterable[int]) -> Basis:
        """With the periods of these waves refined by least squares, where that fits significantly better."""
        offsets = (2 * np.pi * (np.arange(basis.nchan) - (basis.nchan - 1) / 2)).astype(np.float32)
        for number in numbers:
            (left, amplitudes, solver), at = self.fit(basis), basis.waves.start + 2 * number
            turned = np.array([-basis.spectra[at + 1], basis.spectra[at]]) * offsets
            slope = self._without(solver, amplitudes[:, at : at + 2].astype(np.float32) @ turned)[0]
            gradient, curvature = (float(np.vdot(self.weight * slope, other)) for other in (left, slope))
            if gradient**2 > RETUNING * curvature * max(np.vdot(self.weight * left, left) / left.size, 1):
                ripples = list(basis.ripples)
                ripples[number] += float(np.clip(gradient / curvature, -0.3 / basis.nchan, 0.3 / basis.nchan))
                basis = replace(basis, ripples=tuple(ripples))
        return basis

    def threshold(self, freedom: int, trials: int) -> Floats:
        """[group, 1]: the mean power that noise seldom reaches, with that many degrees of freedom in a row."""
        total = freedom * self.sizes[:, None]
        return special.chdtri(total, FALSE_ALARM / trials / self.sizes.size) / total

    def _without(self, solver: Solver, values: Floats) -> tuple[Floats, Floats]:
        mean, amplitudes = solver.solve(self.weight * values)
        return values - mean.astype(np.float32) - amplitudes.astype(np.float32) @ solver.modes, amplitudes


def _with_smooth_mode(basis: Basis, averages: _Averages, left: Floats) -> Basis | None:
    """With the standing wave or the further polynomials that explain most, if any is significant."""
    weighted, length = left * averages.weight * averages.scale, fft.next_fast_len(_PADDING * basis.nchan, real=True)
    spectra = fft.rfft(weighted, length)
    power = averages.groups @ (spectra.real**2 + spectra.imag**2)  # [group, delay]
    floor = np.maximum(quantile(power), 1)[:, None]  # gaps spread what is not yet fitted over all delays
    curves = averages.groups @ (weighted @ polynomials(basis.nchan)[basis.order + 1 : basis.order + 3].T) ** 2
    demanded = (curves > 1.2 * floor * averages.threshold(1, 2)).any(0)[: MAX_ORDER - basis.order]
    lowest = int(FEWEST_PERIODS * length / basis.nchan)
    place, peak = _highest_peak(power, averages.threshold(2, basis.nchan), lowest)
    if demanded.any() and curves.sum(1).max() > 1.6 * peak:  # a wave has two modes
        return replace(basis, order=basis.order + 1 + int(np.flatnonzero(demanded)[0]))
    if not peak or len(basis.ripples) == MAX_RIPPLES:
        return None
    ripples = (*basis.ripples, place / length)
    near = np.flatnonzero(np.abs(np.subtract(ripples, ripples[-1])) < 4 / basis.nchan)[:-4:-1].tolist()
    return averages.tuned(replace(basis, ripples=ripples), 2 * near)


def _highest_peak(power: Floats, threshold: Floats, lowest: int) -> tuple[float, float]:
    """The place and the height of the highest narrow peak in power [group, delay]; no height if there is none."""
    if not (power[:, lowest:] > threshold).any():
        return 0, 0
    # The sky and the gain have power at all low delays, so a wave must stand above both its sides.
    delay = np.arange(power.shape[1]) // _PADDING

    def beside(width: int, side: int) -> Floats:
        medians = np.array([median_filter(row[::_PADDING], width, mode="mirror") for row in power])
        return medians[:, np.clip(delay + side * (width // 2 + 2), 0, delay[-1])]

    background = np.where(delay < _NEARBY, beside(_NEARBY // 2, 1), np.maximum(beside(_NEARBY, -1), beside(_NEARBY, 1)))
    peaks = power * (power > threshold + CONTRAST * np.maximum(background - 1, 0))
    peaks[:, :lowest] = peaks[:, -1] = 0
    group, place = np.unravel_index(peaks.argmax(), peaks.shape)
    before, here, after = power[group, place - 1 : place + 2] if peaks.any() else (0, 0, 0)
    if not here > max(before, after):
        return 0, 0
    return float(place + (before - after) / (2 * (before - 2 * here + after))), float(here)


def _with_other_mode(basis: Basis, averages: _Averages, left: Floats) -> Basis | None:
    """With the strongest pattern that is left, if it is well beyond the largest that noise gives."""
    rows = np.s_[averages.sizes[0] * (averages.sizes.size > 1) :]  # the longest averages repeat the others
    weight, left = averages.weight[rows], left[rows]
    scaled = left * np.sqrt(weight)
    powers, vectors = np.linalg.eigh((scaled @ scaled.T).astype(float))
    live = np.asarray(weight.any(0))
    if not powers[-1] > 2 * (np.sqrt(len(left)) + np.sqrt(live.sum())) ** 2:
        return None
    series = vectors[:, -1] * averages.scale[rows, 0]
    depth = series**2 @ weight
    mode = bridge(series @ (weight * left) / np.maximum(depth, 1e-30), depth > 0.02 * np.median(depth[live]))
    return replace(basis, others=(*basis.others, (mode / np.sqrt(np.mean(mode**2))).astype(np.float32)))
