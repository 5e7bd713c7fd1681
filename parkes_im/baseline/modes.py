"""The spectra that change during a scan: polynomials and standing waves, no more than the data demand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy import fft, linalg, special

from parkes_im.baseline.solver import Solver
from parkes_im.kernels import kernel, quantile, running_quantile
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import bridge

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
        if not (self.ripples or self.others):
            return curves
        return np.vstack(
            [curves[:start], *(_wave(self.nchan, turns) for turns in self.ripples), curves[start:], *self.others]
        )

    @cached_property
    def modes(self) -> Floats:
        """The spectra made orthogonal in turn, with a mean square of 1, so that their amplitudes are independent."""
        if self.ripples or self.others:
            return _orthogonal(self.spectra)
        return _orthogonal_polynomials(self.nchan, self.order)

    def of_waves(self, amplitudes: Floats) -> Floats:
        """The part of amplitudes [cycle, mode] that is the standing waves', which have some in the polynomials."""
        if not self.ripples:
            return np.zeros_like(amplitudes)
        overlap = self.spectra[self.waves] @ self.modes.T / self.nchan
        return amplitudes[:, self.waves] @ (np.linalg.pinv(overlap[:, self.waves], 1e-4) @ overlap)

    def standing_waves(self, amplitudes: Floats) -> Floats:
        """That part as a waterfall [cycle, channel]."""
        return self.of_waves(amplitudes).astype(np.float32) @ self.modes


@lru_cache(8)
def polynomials(nchan: int) -> Floats:
    """Legendre's [order, channel]."""
    orders = np.arange(MAX_ORDER + 3)
    return (legendre.legvander(np.linspace(-1, 1, nchan), orders[-1]) * np.sqrt(2 * orders + 1)).T.astype(
        np.float32, order="C"
    )


def _orthogonal(spectra: Floats) -> Floats:
    orthogonal, triangle = np.linalg.qr(spectra.T.astype(float))
    return (orthogonal * np.copysign(np.sqrt(spectra.shape[1]), triangle.diagonal())).T.astype(np.float32, order="C")


@lru_cache(32)
def _orthogonal_polynomials(nchan: int, order: int) -> Floats:
    return _orthogonal(polynomials(nchan)[: order + 1])


@lru_cache(64)
def _wave(nchan: int, turns: float) -> Floats:
    phase = 2 * np.pi * turns * (np.arange(nchan) - (nchan - 1) / 2)
    return (np.sqrt(2) * np.array([np.cos(phase), np.sin(phase)])).astype(np.float32)


def enlarge(basis: Basis, averages: "Averages", *, others: bool) -> Basis:
    """The basis with whatever the averages still demand. With `others`, spectra of any shape may be added."""
    room = np.count_nonzero(averages.live) // CHANNELS_PER_MODE + 1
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


class Averages:
    """A few averages over time, and a few single cycles, of the residual and the waves, in units of the noise.

    The residual [cycle, channel] has the white noise `sigma` at a weight of 1.
    """

    def __init__(self, basis: Basis, amplitudes: Floats, residual: Floats, weight: Floats, sigma: float) -> None:
        depth = weight @ np.ones(weight.shape[1], np.float32)
        live = depth.nonzero()[0]
        self.sizes, members = _members(live.size)  # the rows in each group
        self.weight, self.values, means, self.scale = _averages(
            residual, weight, amplitudes, sigma, depth, live, members
        )
        if basis.ripples:
            self.values += basis.standing_waves(means)
        self.live, self.scaled_weight = np.asarray(self.weight.any(0)), self.weight * self.scale[:, None]
        self._last: tuple[Basis, tuple[Floats, Floats, Solver]] | None = None

    def fit(self, basis: Basis) -> tuple[Floats, Floats, Solver]:
        """What the basis and a mean spectrum leave of the rows, the amplitudes [row, mode], and the solver."""
        if not self._last or self._last[0] is not basis:
            solver = Solver(self.weight, basis.spectra)
            self._last = basis, (*solver.residual(self.values), solver)
        return self._last[1]

    def tuned(self, basis: Basis, numbers: Iterable[int]) -> Basis:
        """With the periods of these waves refined by least squares, where that fits significantly better."""
        for number in numbers:
            offsets = (2 * np.pi * (np.arange(basis.nchan) - (basis.nchan - 1) / 2)).astype(np.float32)
            (left, amplitudes, solver), at = self.fit(basis), basis.waves.start + 2 * number
            turned = np.array([-basis.spectra[at + 1], basis.spectra[at]]) * offsets
            slope = solver.residual(amplitudes[:, at : at + 2].astype(np.float32) @ turned)[0]
            gradient, curvature = (float(np.vdot(self.weight * slope, other)) for other in (left, slope))
            if gradient**2 > RETUNING * curvature * max(np.vdot(self.weight * left, left) / left.size, 1):
                ripples = list(basis.ripples)
                ripples[number] += float(np.clip(gradient / curvature, -0.3 / basis.nchan, 0.3 / basis.nchan))
                basis = replace(basis, ripples=tuple(ripples))
        return basis


@lru_cache(32)
def _members(ncycle: int) -> tuple[tuple[int, ...], Mask]:
    """The number of rows in each group of averages, the last being single cycles, and each row's cycles."""
    cycle, counts = np.arange(ncycle), [count for count in TIME_BINS if 2 * count <= ncycle]
    groups = [np.arange(count)[:, None] == cycle * count // ncycle for count in counts]
    groups.append(np.linspace(0, ncycle - 1, min(SINGLE_CYCLES, ncycle)).astype(int)[:, None] == cycle)
    return tuple(map(len, groups)), np.vstack(groups)


@kernel
def _averages(
    residual: Floats, weight: Floats, amplitudes: Floats, sigma: float, depth: Floats, cycles: Ints, members: Mask
) -> tuple[Floats, Floats, Floats, Floats]:
    """Over each row's members among the cycles: the summed weight, and the mean residual and amplitudes in sigma.

    Last comes the inverse root of each row's whole weight.
    """
    nrow, nchan = len(members), weight.shape[1]
    weights, values = np.zeros((nrow, nchan), np.float32), np.zeros((nrow, nchan), np.float32)
    means, total = np.zeros((nrow, amplitudes.shape[1])), np.zeros(nrow, np.float32)
    for k in range(cycles.size):
        t = cycles[k]
        for row in range(nrow):
            if members[row, k]:
                total[row] += depth[t]
                for i in range(means.shape[1]):
                    means[row, i] += depth[t] * amplitudes[t, i]
                for c in range(nchan):
                    weights[row, c] += weight[t, c]
                    values[row, c] += weight[t, c] * residual[t, c]
    for row in range(nrow):
        for c in range(nchan):
            values[row, c] /= max(weights[row, c], np.float32(1e-9)) * np.float32(sigma)
        for i in range(means.shape[1]):
            means[row, i] /= sigma * total[row]
        total[row] = 1 / np.sqrt(total[row])
    return weights, values, means, total


@lru_cache(32)
def _group_means(sizes: tuple[int, ...]) -> Floats:
    """The matrix [group, row] that averages each group's rows."""
    return np.repeat(np.eye(len(sizes)) / sizes, sizes, 1).astype(np.float32)


@lru_cache(32)
def _threshold(sizes: tuple[int, ...], freedom: int, trials: int) -> Floats:
    """[group]: the mean power that noise seldom reaches, with that many degrees of freedom in a row."""
    total = freedom * np.array(sizes)
    return special.chdtri(total, FALSE_ALARM / trials / len(sizes)) / total


def _with_smooth_mode(basis: Basis, averages: Averages, left: Floats) -> Basis | None:
    """With the standing wave or the further polynomials that explain most, if any is significant."""
    weighted, length = left * averages.scaled_weight, fft.next_fast_len(_PADDING * basis.nchan, real=True)
    groups, lowest = _group_means(averages.sizes), int(FEWEST_PERIODS * length / basis.nchan)
    parts = fft.rfft(weighted, length).view(np.float32)
    parts = groups @ np.square(parts, parts)
    power = parts[:, ::2] + parts[:, 1::2]  # [group, delay]
    floor, place, peak = _highest_peak(power, _threshold(averages.sizes, 2, basis.nchan), lowest)
    curves = groups @ (weighted @ polynomials(basis.nchan)[basis.order + 1 : basis.order + 3].T) ** 2
    # Gaps spread what is not yet fitted over all delays, and so raise the floor.
    demanded = np.max(1.2 * floor * _threshold(averages.sizes, 1, 2) < curves.T, 1)[: MAX_ORDER - basis.order]
    if demanded.any() and curves.sum(1).max() > 1.6 * peak:  # a wave has two modes
        return replace(basis, order=basis.order + (demanded.size if demanded[-1] else 1))
    if not peak or len(basis.ripples) == MAX_RIPPLES:
        return None
    ripples = (*basis.ripples, place / length)
    near = np.flatnonzero(np.abs(np.subtract(ripples, ripples[-1])) < 4 / basis.nchan)[:-4:-1].tolist()
    return averages.tuned(replace(basis, ripples=ripples), 2 * near)


@kernel
def _highest_peak(power: Floats, threshold: Floats, lowest: int) -> tuple[Floats, float, float]:
    """The floor [group] of power [group, delay], and the place and the height of its highest narrow peak, or zeros."""
    floor, last = np.empty(len(power)), (power.shape[1] - 1) // _PADDING
    coarse, before, here, after, place = np.empty(last + 1, np.float32), 0.0, 0.0, 0.0, 0
    for group in range(len(power)):
        floor[group] = max(quantile(power[group], 0.5), 1.0)
        for delay in range(last + 1):
            coarse[delay] = power[group, delay * _PADDING]
        wide = running_quantile(coarse, _NEARBY, 0.5, True)
        narrow = running_quantile(coarse[: 2 * _NEARBY], _NEARBY // 2, 0.5, True)
        for at in range(lowest, power.shape[1] - 1):
            if power[group, at] > max(threshold[group], here):
                # The sky and the gain have power at all low delays, so a wave must stand above both its sides.
                delay, reach = at // _PADDING, _NEARBY // 2 + 2
                if delay < _NEARBY:
                    background = narrow[min(delay + _NEARBY // 4 + 2, last)]
                else:
                    background = max(wide[delay - reach], wide[min(delay + reach, last)])
                if power[group, at] > threshold[group] + CONTRAST * max(background - 1, 0.0):
                    before, here, after, place = power[group, at - 1], power[group, at], power[group, at + 1], at
    if not here > max(before, after):
        return floor, 0.0, 0.0
    return floor, place + (before - after) / (2 * (before - 2 * here + after)), here


def _with_other_mode(basis: Basis, averages: Averages, left: Floats) -> Basis | None:
    """With the strongest pattern that is left, if it is well beyond the largest that noise gives."""
    rows = np.s_[averages.sizes[0] * (len(averages.sizes) > 1) :]  # the longest averages repeat the others
    weight, left = averages.weight[rows], left[rows]
    scaled = left * np.sqrt(weight)
    products, live, last = (scaled @ scaled.T).astype(float), np.asarray(weight.any(0)), len(left) - 1
    limit = 2 * (len(left) ** 0.5 + np.count_nonzero(live) ** 0.5) ** 2
    if not linalg.lapack.dpotrf(limit * np.eye(len(left)) - products)[1]:  # so no eigenvalue reaches the limit
        return None
    series = linalg.eigh(products, subset_by_index=(last, last), check_finite=False)[1][:, 0] * averages.scale[rows]
    depth = series**2 @ weight
    mode = bridge(series @ (weight * left) / np.maximum(depth, 1e-30), depth > 0.02 * np.median(depth[live]))
    return replace(basis, others=(*basis.others, (mode / np.sqrt(np.mean(mode**2))).astype(np.float32)))
