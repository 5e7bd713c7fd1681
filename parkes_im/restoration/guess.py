"""The statistical first guess: the waterfall's own modes, each filled and denoised along its axis."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.base import Restorer
from parkes_im.restoration.edges import find_edges, mind_edges
from parkes_im.restoration.kriging import Kriged, krige
from parkes_im.restoration.modes import Factor, fit_modes

TOTAL_POWER = 10.0  # a mean spectrum this far above the noise everywhere multiplies all else


class Profiles(NamedTuple):
    """The modes that are kept, along one axis, as sequences [count, position]."""

    kept: Tensor  # [count, 2]: the waterfall and the mode of each
    value: Tensor
    variance: Tensor
    kriged: Kriged


class Guess(NamedTuple):
    """The first guess: `level + (series.mT @ spectra) * bandpass`, in the data's unit."""

    level: Tensor  # [batch, channel]
    series: Tensor  # [batch, mode, cycle]
    spectra: Tensor  # [batch, mode, channel]
    bandpass: Tensor  # [batch, channel]: `level` for total power, else a constant
    noise: Tensor  # [batch, channel]: the rms of what the modes leave
    strength: Tensor  # [batch, mode]: rms over `noise`
    keep: Tensor  # [batch, mode]: 0 for modes that noise alone would give, rising to 1
    residual: Tensor  # [batch, cycle, channel] in `noise`, zero where missing
    in_time: Profiles
    in_frequency: Profiles  # the level comes first

    def waterfalls(self, dtype: torch.dtype = torch.float64) -> Tensor:
        """The guess at every sample."""
        spectra = torch.cat([self.level[:, None], self.spectra * self.keep[..., None] * self.bandpass[:, None]], 1)
        return functional.pad(self.series, (0, 0, 1, 0), value=1.0).to(dtype).mT @ spectra.to(dtype)


def spread(sequences: Tensor, kept: Tensor, batch: int, modes: int) -> Tensor:
    """Kept sequences in their places in [batch, mode, position], with zeros in the others."""
    places = sequences.new_zeros(batch * modes, sequences.shape[1])
    return places.index_copy(0, kept[:, 0] * modes + kept[:, 1], sequences).unflatten(0, (batch, modes))


def _krige_spectra(value: Tensor, variance: Tensor, level: Tensor) -> Kriged:
    edges = find_edges(value[level], variance[level])
    edged = level.masked_scatter(level, edges.low + edges.high > 0)
    kriged = krige(value, variance, edged)
    if edged.any():
        parts = kriged.best, kriged.leave_one_out, value, variance
        kriged.best[level] = mind_edges(edges, *(part[level] for part in parts))
    return kriged


def _profiles(factor: Factor, seen: Tensor, keep: Tensor, has_level: bool) -> tuple[Tensor, Profiles]:
    kept = functional.pad(keep[:, 1:] > 0, (1, 0), value=True).nonzero()
    waterfall, mode = kept.unbind(1)
    value = factor.value[waterfall, mode]
    variance = torch.where(seen[waterfall], factor.variance[waterfall, mode], torch.inf)
    kriged = _krige_spectra(value, variance, mode == 0) if has_level else krige(value, variance)
    return spread(kriged.best, kept, *keep.shape), Profiles(kept, value, variance, kriged)


def first_guess(data: Tensor, missing: Tensor) -> Guess:
    """Guess waterfalls [batch, cycle, channel] that are zero where missing."""
    modes = fit_modes(data, missing)
    cycles, channels = modes.per_cycle > 0, modes.per_channel > 0

    keep = ((modes.strength / modes.noise_strength - 1.3) / 0.3).clamp(0, 1)
    rank = max(int((keep > 0).sum(1).max()), 1)
    keep = keep[:, :rank]

    # Bandpasses multiply, so total power is smoother in the logarithm, and its modes once divided by it.
    level = modes.spectra.value[:, 0]
    sign = torch.where((level * channels).sum(1, keepdim=True) < 0, -1, 1)
    bright = level * sign > TOTAL_POWER * modes.noise
    total_power = (bright.sum(1, keepdim=True) > 0.9 * channels.sum(1, keepdim=True)) & (
        (level * sign > 0) | ~channels
    ).all(1, keepdim=True)
    divisor = torch.where(total_power & channels, level, sign)[:, None]
    value = modes.spectra.value / divisor
    variance = modes.spectra.variance / divisor**2
    variance[:, 1:] += value[:, 1:] ** 2 * variance[:, :1] * (total_power & channels)[:, None]  # the divisor's
    value[:, 0] = torch.where(total_power, (level * sign).clamp_min(1e-30).log(), value[:, 0])
    relative = Factor(modes.spectra.fitted, value, variance)

    series, in_time = _profiles(modes.series, cycles, keep, has_level=False)
    spectra, in_frequency = _profiles(relative, channels, functional.pad(keep, (1, 0), value=1.0), has_level=True)
    level = sign * torch.where(total_power, spectra[:, 0].clamp_max(60).exp(), spectra[:, 0])
    bandpass = torch.where(total_power, level, sign)
    spectra = spectra[:, 1:]

    # Bring the residual from the fitted factors to these, by their differences so that nothing large cancels.
    old_series, old_spectra = modes.series.fitted, modes.spectra.fitted[:, 1:]
    new_spectra = spectra * keep[..., None] * bandpass[:, None]
    left = [torch.ones_like(series[:, :1]), old_series, old_series[:, :rank] - series]
    right = [
        (modes.spectra.fitted[:, 0] - level)[:, None],
        old_spectra[:, :rank] - new_spectra,
        old_spectra[:, rank:],
        new_spectra,
    ]
    noise = modes.noise * sign
    residual = modes.residual.baddbmm_(torch.cat(left, 1).float().mT, torch.cat(right, 1).float())
    residual.div_(noise.float()[:, None]).mul_(modes.measured)
    scale = modes.scale[:, None]
    return Guess(
        level * scale,
        series,
        spectra,
        bandpass * scale,
        noise * scale,
        modes.strength[:, :rank],
        keep,
        residual,
        in_time,
        in_frequency,
    )


class Statistical(Restorer):
    """The first guess on its own: no training and no weights."""

    scaling = "none needed"
    tile, fills_averages = (1024, 1280), True

    def __init__(self) -> None:
        super().__init__()
        self.config = {}

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        return first_guess(data, missing).waterfalls(data.dtype)
