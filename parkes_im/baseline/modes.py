"""The spectra that change during a scan: polynomials and standing waves, no more than the data demand."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy import fft, special
from scipy.ndimage import median_filter

from parkes_im.baseline.solver import normal_matrices
from parkes_im.scan import Floats
from parkes_im.stats import bridge

FIRST_ORDER, MAX_ORDER = 2, 8
MAX_RIPPLES, MAX_OTHERS = 16, 6
CHANNELS_PER_MODE = 8  # the fewest
FEWEST_PERIODS = 1.5  # in the band; a slower wave is left to the polynomial
FALSE_ALARM = 1e-3  # the chance that noise alone adds a mode
CONTRAST = 10  # a standing wave's power over that of the sky and the gain at nearby delays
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
    def first(cls, nchan: int, live: int) -> "Basis":
        """The least that is fitted to a waterfall with `live` channels."""
        return cls(nchan, min(FIRST_ORDER, live // CHANNELS_PER_MODE))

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

    def standing_waves(self, amplitudes: Floats) -> Floats:
        """[cycle, channel]: the sine waves that give the waves' modes these amplitudes [cycle, mode]."""
        sines = self.spectra[self.waves]
        overlap = sines @ self.modes[self.waves].T / self.nchan
        return (amplitudes[:, self.waves] @ np.linalg.pinv(overlap, 1e-4)).astype(np.float32) @ sines


@lru_cache(8)
def polynomials(nchan: int) -> Floats:
    """Legendre's [order, channel]."""
    orders = np.arange(MAX_ORDER + 3)
    return (legendre.legvander(np.linspace(-1, 1, nchan), orders[-1]) * np.sqrt(2 * orders + 1)).T.astype(np.float32)


@lru_cache(64)
def _wave(nchan: int, turns: float) -> Floats:
    phase = 2 * np.pi * turns * (np.arange(nchan) - (nchan - 1) / 2)
    return (np.sqrt(2) * np.array([np.cos(phase), np.sin(phase)])).astype(np.float32)


def enlarge(basis: Basis, weighted: Floats, weight: Floats, sigma: float, *, others: bool) -> Basis:
    """The basis with whatever the residual of its fit still demands; the same object if that is nothing.

    The residual [cycle, channel] is given times its weights, and its white noise is `sigma` at a weight of 1.
    With `others`, spectra of any shape may be added.
    """
    averages = _Averages(weighted, weight, sigma)
    room = np.count_nonzero(averages.weight.any(0)) // CHANNELS_PER_MODE + 1
    while basis.size < room:
        left = averages.without(basis.spectra)[0]
        larger = _with_smooth_mode(basis, averages, left)
        if larger is None and others and len(basis.others) < MAX_OTHERS:
            larger = _with_other_mode(basis, averages, left)
        if larger is None or larger.size > room:
            break
        basis = larger
    return basis


class _Averages:
    """A few averages of the residual over time, and a few single cycles, in units of the noise."""

    def __init__(self, weighted: Floats, weight: Floats, sigma: float) -> None:
        live = np.flatnonzero(weight @ np.ones(weight.shape[1], np.float32))
        counts = [count for count in TIME_BINS if 2 * count <= live.size]
        single = live[np.linspace(0, live.size - 1, min(SINGLE_CYCLES, live.size)).astype(int)]
        members = np.zeros((sum(counts), len(weight)), np.float32)
        starts = np.cumsum([0, *counts, single.size])
        for start, count in zip(starts, counts, strict=False):
            members[start + np.arange(live.size) * count // live.size, live] = 1
        self.weight = np.vstack([members @ weight, weight[single]])
        self.values = np.vstack([members @ weighted, weighted[single]]) / (np.maximum(self.weight, 1e-9) * sigma)
        self.sizes = np.diff(starts)  # the rows in each group
        self.groups = np.repeat(np.eye(self.sizes.size) / self.sizes, self.sizes, 1).astype(np.float32)
        self.scale = 1 / np.sqrt(self.weight.sum(1, keepdims=True))

    def without(self, modes: Floats, values: Floats | None = None) -> tuple[Floats, Floats]:
        """The rows less their best fit by the modes, and its amplitudes [row, mode]."""
        values = self.values if values is None else values
        projected = (self.weight * values) @ modes.T
        amplitudes = np.linalg.solve(normal_matrices(self.weight, modes), projected[..., None])[..., 0]
        return values - amplitudes.astype(np.float32) @ modes, amplitudes

    def threshold(self, freedom: int, trials: int) -> Floats:
        """[group, 1]: the mean power that noise seldom reaches, with that many degrees of freedom in a row."""
        total = freedom * self.sizes[:, None]
        return special.chdtri(total, FALSE_ALARM / trials / self.sizes.size) / total


def _with_smooth_mode(basis: Basis, averages: _Averages, left: Floats) -> Basis | None:
    """With the standing wave or the further polynomials that explain most, if any is significant."""
    weighted = left * averages.weight * averages.scale
    curves = averages.groups @ (weighted @ polynomials(basis.nchan)[basis.order + 1 : basis.order + 3].T) ** 2
    demanded = (curves > 1.2 * averages.threshold(1, 2)).any(0)[: MAX_ORDER - basis.order]
    turns, power = _strongest_wave(weighted, averages) if len(basis.ripples) < MAX_RIPPLES else (0, 0)
    if demanded.any() and curves.sum(1).max() > 0.8 * power:
        return replace(basis, order=basis.order + 1 + int(np.flatnonzero(demanded)[0]))
    return _tuned(replace(basis, ripples=(*basis.ripples, turns)), averages) if power else None


def _strongest_wave(weighted: Floats, averages: _Averages) -> tuple[float, float]:
    """The periods to a channel and the power of the highest narrow peak in delay; no power if there is none."""
    nchan = weighted.shape[1]
    length = fft.next_fast_len(_PADDING * nchan, real=True)
    spectra = fft.rfft(weighted, length)
    power = averages.groups @ (spectra.real**2 + spectra.imag**2)
    threshold, lowest = averages.threshold(2, nchan), int(FEWEST_PERIODS * length / nchan)
    if not (power[:, lowest:] > threshold).any():
        return 0, 0
    # The sky and the gain have power at all low delays, so a wave must stand above both its sides.
    nearby = np.array([median_filter(row[::_PADDING], _NEARBY, mode="mirror") for row in power])
    places, reach = np.arange(power.shape[1]) // _PADDING, _NEARBY // 2 + 1
    sides = [nearby[:, np.clip(places + shift, 0, nearby.shape[1] - 1)] for shift in (-reach, reach)]
    peaks = power * (power > threshold + CONTRAST * np.maximum(np.maximum(*sides) - 1, 0))
    peaks[:, :lowest] = peaks[:, -1] = 0
    group, place = np.unravel_index(peaks.argmax(), peaks.shape)
    before, here, after = power[group, place - 1 : place + 2] if peaks.any() else (0, 0, 0)
    if not here > max(before, after):
        return 0, 0
    return float(place + (before - after) / (2 * (before - 2 * here + after))) / length, 2 * float(here)


def _tuned(basis: Basis, averages: _Averages) -> Basis:
    """With the periods of the last wave, and of those near it, refined by least squares."""
    offsets = (2 * np.pi * (np.arange(basis.nchan) - (basis.nchan - 1) / 2)).astype(np.float32)
    near = np.flatnonzero(np.abs(np.subtract(basis.ripples, basis.ripples[-1])) < 4 / basis.nchan)[-3:]
    for number in [*near[::-1], *near[::-1]]:
        modes, at = basis.spectra, basis.waves.start + 2 * number
        left, amplitudes = averages.without(modes)
        slope = amplitudes[:, at : at + 2].astype(np.float32) @ (np.array([-modes[at + 1], modes[at]]) * offsets)
        slope = averages.without(modes, slope)[0]
        step = np.vdot(averages.weight * slope, left) / (np.vdot(averages.weight * slope, slope) + 1e-30)
        ripples = list(basis.ripples)
        ripples[number] += float(np.clip(step, -0.3 / basis.nchan, 0.3 / basis.nchan))
        basis = replace(basis, ripples=tuple(ripples))
    return basis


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
