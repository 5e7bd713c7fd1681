"""A waterfall as a mean spectrum plus a few modes, each a time series times a spectrum, fitted around the gaps.

The fit is alternating least squares with learnt noise levels and mode strengths. The factors are float64. The
residual is float32 and only ever changes by increments, so a bright baseline costs no precision.

Factors keep their positions on the last axis, and stand on the left of each product with a waterfall. In the other
layouts a CPU takes several times as long.
"""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# The rank in each sweep. Bright modes settle first, or the fainter ones would fit their errors at the gaps' edges.
RANKS = (1, 4, 6)
FURTHER_RANKS = (6, 9, 12, 15, 15, 15)  # for waterfalls that those sweeps leave unconverged
# Under a very bright sky even a slight error in one mode exceeds the next, so the fit starts again and goes slowly.
SLOW_RANKS, LAST_RANKS = (1, 1, 1, 2, 2, 2, 3, 3, 4, 6, 9), (12, 15, 18, 18)
EXTREME = 1e5  # times the noise power
NOISY_CYCLE = 4.0  # cycles with more than this many times the noise power count for less
BRIGHT = 1e3  # a mode with this many times the noise power needs its normal equations in float64
TINY_VARIANCE = 1e-15  # float32 round-off, on a residual scaled to 1
PRIOR_COUNT = 30  # how many samples' worth of its neighbours' noise level a channel starts from


class Factor(NamedTuple):
    """One side of the fit, [batch, mode, position]. Mode 0 of the spectra is the mean, times 1 in every cycle."""

    fitted: Tensor
    value: Tensor  # what the position's own samples say, with no shrinkage towards zero
    variance: Tensor  # of `value`; vast where nothing was measured


class LowRankFit(NamedTuple):
    """The fit, in units of `scale`."""

    series: Factor
    spectra: Factor
    residual: Tensor  # [batch, cycle, channel], zero where missing
    measured: Tensor  # like the residual: 1 or 0
    per_cycle: Tensor  # [batch, cycle]: the number of measured samples
    per_channel: Tensor
    noise: Tensor  # [batch, channel]: the residual's rms, smooth in frequency
    strength: Tensor  # [batch, mode]: each mode's rms over the noise
    noise_strength: Tensor  # [batch, 1]: the strength that pure noise gives its first mode
    scale: Tensor  # [batch]


def smooth_along(values: Tensor, weights: Tensor, width: int) -> Tensor:
    """A weighted running mean over the last axis, which tends to the overall mean far from any weight."""
    sums, window = torch.stack([values * weights, weights]), 2 * width + 1
    total, weight = sums.sum(-1, keepdim=True)
    for _ in range(2):
        running = functional.pad(sums, (width + 1, width)).cumsum(-1)
        sums = running[..., window:] - running[..., :-window]
    slight = (1e-3 * window**2 / values.shape[-1]) * weight + 1e-30
    return (sums[0] + slight * total / weight.clamp_min(1e-30)) / (sums[1] + slight)


class _AlternatingFit:
    def __init__(self, data: Tensor, missing: Tensor) -> None:
        self.measured = (~missing).view(torch.uint8).float()
        self.per_channel, self.per_cycle = self.measured.sum(1).double(), self.measured.sum(2).double()
        level = data.sum(1) / self.per_channel.clamp_min(1).to(data.dtype)
        residual = torch.addcmul(data, self.measured, level[:, None], value=-1)
        extent = torch.maximum(residual.amax((1, 2)), -residual.amin((1, 2)))
        scale = torch.maximum(extent, 1e-9 * level.abs().amax(1))
        scale = torch.where(scale > 0, scale, 1)
        self.residual = residual.div_(scale[:, None, None]).float()
        self.scale = scale.double()
        self.spectra = (level.double() / self.scale[:, None])[:, None]
        self.series = torch.ones_like(self.per_cycle)[:, None]
        self.cycle_weight = torch.ones_like(self.per_cycle)
        self.seen = self.per_cycle.clamp_max(1)[:, None]
        self.cycles, self.channels = (
            (n > 0).sum(1, keepdim=True).clamp_min(1) for n in (self.per_cycle, self.per_channel)
        )
        self.share = self.per_channel / self.per_channel.sum(1, keepdim=True).clamp_min(1)
        self.noise_strength = self.cycles**-0.5 + self.channels**-0.5  # the Marchenko-Pastur edge
        coverage = self.per_cycle.sum(1, keepdim=True) / (self.cycles * self.channels)
        self.least_power = 0.9 * self.noise_strength**2 * coverage
        self.rank = torch.zeros_like(self.cycles)  # modes in use; the rest of a batch's rows are zero
        self.least_variance = torch.zeros_like(self.per_channel)
        self.weigh()

    def weigh(self) -> None:
        """Learn each channel's noise from the residual, and trust noisy cycles less."""
        squares, rank = self.residual * self.residual, self.rank + 1
        spare = (1 - rank / self.cycles - rank / self.channels).clamp_min(0.3)
        total = (self.cycle_weight[:, None].float() @ squares)[:, 0].double() / spare
        count = self.per_channel
        total = torch.maximum(total, self.least_variance * count)
        own = (total / count.clamp_min(1)).clamp_min(TINY_VARIANCE)
        typical = smooth_along(own.log(), (count - rank).clamp_min(0) + 1e-3 * count, 8).exp().clamp_min(TINY_VARIANCE)
        # The floor stops a mode from claiming one channel for itself and calling it noise-free.
        self.channel_weight = 1 / torch.maximum((total + PRIOR_COUNT * typical) / (count + PRIOR_COUNT), typical / 2)
        self.noise = typical.sqrt()
        excess = (self.channel_weight[:, None].float() @ squares.mT)[:, 0].double() / self.per_cycle.clamp_min(1)
        self.cycle_weight = 1 / (excess / NOISY_CYCLE).clamp_min(1)

    def subtract(self, series: Tensor, spectra: Tensor) -> None:
        self.residual.baddbmm_(series.float().mT, spectra.float(), alpha=-1).mul_(self.measured)

    def grow(self, rank: int) -> None:
        """Add those of the residual's leading modes that stand above its noise; by subspace iteration from cosines."""
        cycles = self.residual.shape[1]
        rank = max(min(rank, min(self.residual.shape[1:]) // 4), 1)
        room, count = rank - self.rank, min(rank, 3)
        if not room.any():
            return
        steps = torch.arange(cycles, device=self.residual.device) + 0.5
        series = torch.cos(torch.outer(steps[:count] + 0.5, steps) * (torch.pi / cycles))[None]
        weights = self.channel_weight[:, None].float()
        for _ in range(2):
            found = (series @ self.residual).mul_(weights) @ self.residual.mT
            series = _whiten(found.double() * self.cycle_weight[:, None])[0].float()
        spectra = series @ self.residual / cycles
        power, turn = _eigh(((weights * spectra) @ spectra.mT).double() / self.channels[..., None])
        real = (power > self.least_power) & (torch.arange(count, 0, -1, device=room.device) <= room)
        real[:, -1] |= self.rank[:, 0] == 0
        added = real.sum(1, keepdim=True)
        self.rank = self.rank + added
        if kept := int(added.max()):
            turn = (turn * real[:, None])[..., -kept:].mT
            series, spectra = turn @ series.double(), turn @ spectra.double()
            self.subtract(series, spectra)
            self.series, self.spectra = torch.cat([self.series, series], 1), torch.cat([self.spectra, spectra], 1)

    def rotate(self) -> None:
        """Make the series uncorrelated with unit variance and sort the modes; the model does not change."""
        series, spectra = self.series[:, 1:], self.spectra[:, 1:]
        mean = (series * self.seen).sum(-1, keepdim=True) / self.cycles[..., None]
        level = self.spectra[:, :1] + mean.mT @ spectra
        series, root = _whiten((series - mean) * self.seen)
        spectra = root.mT @ spectra
        power, turn = _eigh(((self.channel_weight * self.share)[:, None] * spectra) @ spectra.mT)
        rank = int(self.rank.max())
        power, turn = (part.flip(-1)[..., :rank] for part in (power, turn))
        series, spectra = turn.mT @ series, turn.mT @ spectra
        # An eigenvector's sign is arbitrary, and differs between devices.
        sign = torch.where(series.pow(3).sum(-1, keepdim=True) < 0, -1, 1)
        self.series = torch.cat([self.series[:, :1], series * sign], 1)
        self.spectra = torch.cat([level, spectra * sign], 1)
        self.power = functional.pad(power.clamp_min(1e-8), (1, 0), value=1e30)

    def ridge(
        self, by_channel: bool, basis: Tensor, weights: Tensor, current: Tensor, prior: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The step to each cycle's or channel's best coefficients, and their variances."""
        residual, measured = (plane if by_channel else plane.mT for plane in (self.residual, self.measured))
        bright = self.power[:, 1, None, None] > BRIGHT
        precision = torch.float64 if bright.any() else torch.float32
        weighted, rank = basis * weights[:, None], basis.shape[1]
        row, column, pair = _pairs(rank, basis.device)
        sums = (weighted.index_select(1, row) * basis.index_select(1, column)).to(precision) @ measured.to(precision)
        rhs = (weighted.float() @ residual).double() - prior * current
        system = torch.cat([sums.double(), rhs], 1).index_select(1, pair).unflatten(1, (rank, rank + 1))
        diagonal = system.diagonal(0, 1, 2).mT
        diagonal += torch.where(bright, 1e-13, 1e-5) * diagonal + prior  # the first term covers the sums' round-off
        _eliminate(system)
        return system[:, :, -1], diagonal

    def fit_series(self) -> tuple[Tensor, Tensor]:
        spectra, prior = self.spectra[:, 1:], 1 / self.cycle_weight[:, None]
        step, variance = self.ridge(False, spectra, self.channel_weight, self.series[:, 1:], prior)
        self.subtract(step, spectra)
        self.series[:, 1:] += step
        return variance, prior

    def fit_spectra(self) -> tuple[Tensor, Tensor]:
        prior = 1 / self.power[..., None]
        step, variance = self.ridge(True, self.series, self.cycle_weight, self.spectra, prior)
        self.subtract(self.series, step)
        self.spectra += step
        return variance, prior

    def sweep(self, ranks: tuple[int, ...]) -> LowRankFit:
        for rank in ranks:
            self.grow(rank)
            self.rotate()
            in_time, in_frequency = self.fit_series(), self.fit_spectra()
            weights, before = (self.cycle_weight, self.channel_weight), self.noise
            self.weigh()
        self.falling = (before / self.noise).log().mean(1)
        return LowRankFit(
            _unshrunk(self.series[:, 1:], *in_time, weights[0]),
            _unshrunk(self.spectra, *in_frequency, weights[1]),
            self.residual,
            self.measured,
            self.per_cycle,
            self.per_channel,
            self.noise,
            self.power[:, 1:].sqrt(),
            self.noise_strength,
            self.scale,
        )

    def extreme(self) -> Tensor:
        return self.power[:, 1] > torch.where(self.falling > 0.15, EXTREME / 10, EXTREME)

    def unconverged(self) -> Tensor:
        """Which waterfalls have more modes to find, or have not converged."""
        full = (self.power[:, 1:] > (2.5 * self.noise_strength) ** 2).sum(1) >= RANKS[-1]
        return full | (self.falling > 0.02) | (self.power[:, 1] > BRIGHT)

    def select(self, chosen: Tensor) -> "_AlternatingFit":
        if chosen.all():
            return self
        part = copy.copy(self)
        vars(part).update({name: value[chosen] for name, value in vars(self).items()})
        return part


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """A waterfall that overflows must not stop the others in its batch."""
    return torch.linalg.eigh(matrices.nan_to_num(0, 0, 0))


def _whiten(series: Tensor) -> tuple[Tensor, Tensor]:
    """(white, root) with series = root @ white."""
    covariance = series @ series.mT / series.shape[-1]
    diagonal = covariance.diagonal(0, -2, -1)
    diagonal += 1e-10 * diagonal + 1e-60
    root = torch.linalg.cholesky_ex(covariance)[0]
    return torch.linalg.solve_triangular(root.mT, series.mT, upper=True, left=False).mT, root


@cache
def _pairs(rank: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct pairs of modes, and where [system | right side] finds its terms in [pairs; right side]."""
    row, column = torch.tril_indices(rank, rank, device=device)
    places = row.new_empty(rank, rank + 1)
    places[row, column] = places[column, row] = torch.arange(len(row), device=device)
    places[:, -1] = len(row) + torch.arange(rank, device=device)
    return row, column, places.flatten()


def _eliminate(systems: Tensor) -> None:
    """Turn positive definite [system | right side], as [batch, row, column, position], into [inverse | solution].

    This is Gauss-Jordan elimination on all at once. LAPACK spends far longer on starting each than on solving it.
    """
    for step in range(systems.shape[1]):
        row, column = systems[:, step], systems[:, :, step]
        factors = column.clone()
        column.zero_()[:, step] = 1
        pivot = row / factors[:, step, None]
        systems.addcmul_(factors[:, :, None], pivot[:, None], value=-1)
        row.copy_(pivot)


def _unshrunk(fitted: Tensor, variance: Tensor, prior: Tensor, weights: Tensor) -> Factor:
    """Take each coefficient's own prior back out, so that its neighbours can stand in for it."""
    total = 1 / variance
    own = torch.maximum(total - prior, 1e-6 * prior)
    return Factor(fitted, fitted * total / own, 1 / (own * weights[:, None]))


def _merged(whole: Any, part: Any, chosen: Tensor) -> Any:
    """`whole` with `part` in place of the chosen waterfalls. Modes that either lacks are zero, and well known to be."""
    if isinstance(whole, tuple):
        return type(whole)(*(_merged(*pair, chosen) for pair in zip(whole, part, strict=True)))
    if whole.shape[1:] != part.shape[1:]:
        rank, rest = max(whole.shape[1], part.shape[1]), (0, 0) * (whole.ndim - 2)
        whole, part = (functional.pad(x, (*rest, 0, rank - x.shape[1]), value=1e-30) for x in (whole, part))
    return whole.index_copy_(0, chosen.nonzero()[:, 0], part)


def _refitted(modes: LowRankFit, chosen: Tensor, refit: Callable[[], LowRankFit]) -> LowRankFit:
    if chosen.all():
        return refit()
    return _merged(modes, refit(), chosen) if chosen.any() else modes


def _fit_slowly(data: Tensor, missing: Tensor) -> LowRankFit:
    fit = _AlternatingFit(data, missing)
    fit.sweep(SLOW_RANKS)
    # Where there is no noise, its estimate would fall for ever, and nothing would restrain modes that hide in gaps.
    fit.least_variance = fit.noise**2
    return fit.sweep(LAST_RANKS)


def fit_modes(data: Tensor, missing: Tensor) -> LowRankFit:
    """Fit waterfalls [batch, cycle, channel] that are zero where missing. None affects the fit of another."""
    fit = _AlternatingFit(data, missing)
    modes = fit.sweep(RANKS)
    extreme = fit.extreme()
    unconverged = fit.unconverged() & ~extreme
    modes = _refitted(modes, unconverged, lambda: fit.select(unconverged).sweep(FURTHER_RANKS))
    return _refitted(modes, extreme, lambda: _fit_slowly(data[extreme], missing[extreme]))
