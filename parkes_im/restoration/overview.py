"""What the compact network sees of whole waterfalls: their modes, and their residual at low resolution.

None of it is learnt, and none depends on the data's unit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.guess import Guess, Profiles
from parkes_im.restoration.kriging import alternatives
from parkes_im.restoration.tensors import asinh, rows_of

CELL = 8  # samples along each side of a cell
GRID = 4 * CELL  # the network's coarsest level
FAINT = 3.0  # modes below this many times the noise may be artefacts of the gaps, so the network may undo them
CLIP = 6.0  # on the residual, so that interference left unflagged does not spread
# Refining the modes gains little if those after the first, and the level's roughness, are below this, in the noise.
PLAIN = (0.8, 1.2)
CHANCE = 1.5  # of the scatter that noise alone gives the texture; so much is discounted

CELL_FEATURES, SEQUENCE_FEATURES, SEQUENCE_CHOICES = 11, 28, 9


class Sequences(NamedTuple):
    """The modes that are kept, along one axis, [count, ..., position]."""

    kept: Tensor  # [count, 2]: the waterfall and the mode of each
    features: Tensor
    choices: Tensor  # corrections to weigh, in `unit`
    unit: Tensor


class Overview(NamedTuple):
    cells: Tensor  # [batch, feature, cycle / CELL, channel / CELL]
    sequences: tuple[Sequences, Sequences] | None  # in time and in frequency, of the waterfalls that need them
    need: Tensor  # [batch]: 0 for the other waterfalls, rising to 1
    series: Tensor  # [batch, mode, cycle], the level first
    spectra: Tensor  # [batch, mode, channel], in units of the noise
    to_noise: Tensor  # like `spectra`: takes a change of the guess's to those units
    faint: Tensor  # like `spectra`: those of the faint modes
    texture: Tensor  # [batch]: 0 if the residual has nothing finer than a cell to predict, rising to 1


def _sequences(profiles: Profiles, need: Tensor, strength: Tensor, is_frequency: bool) -> Sequences:
    profiles = rows_of(profiles, need[profiles.kept[:, 0]].nonzero()[:, 0])
    kriged = profiles.kriged
    best, unit = kriged.best[:, None], kriged.innovation[:, None]
    trust = (1 / (1 + profiles.variance[:, None] / unit**2)).float()
    marks = torch.stack([~kriged.known, kriged.spikes], 1).float()
    strength = strength[profiles.kept.unbind(1)][:, None]
    misfit = (profiles.value[:, None] - best) / unit * (trust > 1e-3)
    padded = functional.pad(best, (2, 2), mode="replicate")
    near, far = (padded[..., 1:-3] + padded[..., 3:-1]) / 2, (padded[..., :-4] + padded[..., 4:]) / 2
    others = (torch.cat([near, far, alternatives(kriged, profiles.value, profiles.variance)], 1) - best) / unit
    height = (best - best.median(-1, keepdim=True)[0]) / unit
    # The last choice shrinks towards the median, which suits a mode that lives in a few places only.
    drastic = torch.cat([others[:, -2:], -height], 1)
    choices = torch.cat([others[:, :-2], misfit * trust.sqrt(), drastic / (1 + drastic.abs() / 30)], 1).float()
    slope = (padded[..., 3:-1] - padded[..., 1:-3]) / (2 * unit)
    signed = asinh(torch.cat([choices, torch.cat([kriged.leave_one_out[:, None], slope, height], 1).float()], 1))
    level = strength.isinf()
    scales = [round((kriged.envelope.shape[-1] - 1) / 3**step) for step in (4, 3, 2, 1)]
    constant = [
        (kriged.envelope[:, scales] / kriged.innovation**2).log() / 10,
        strength.clamp(1e-2, 1e4).log() / 4,
        level,
        torch.full_like(level, is_frequency),
        (kriged.leave_one_out.abs().median(-1, keepdim=True)[0] + 1e-2).log() / 2,
    ]
    constants = torch.cat([part.float() for part in constant], 1)[..., None].expand(-1, -1, best.shape[-1])
    rough = signed[:, [0, 2, 9]].abs()
    features = torch.cat([signed, trust, (trust + 1e-4).log() / 5, marks, rough, torch.ones_like(trust), constants], 1)
    return Sequences(profiles.kept, features, choices, unit.float())


def quarter_sums(plane: Tensor) -> Tensor:
    """Sums over the four quarters of each cell of the grid, [batch, 4, cycle / CELL, channel / CELL]."""
    half, (batch, cycles, channels) = CELL // 2, plane.shape
    rows = plane.new_zeros(batch, (cycles + -cycles % GRID) // half, channels + -channels % GRID)
    for first in range(half):
        part = plane[:, first::half]
        rows[:, : part.shape[1], :channels].add_(part)
    sums = rows.float().unflatten(2, (-1, half)) @ rows.new_ones(half, dtype=torch.float32)
    return functional.pixel_unshuffle(sums[:, None], 2)


def _texture(residual: Tensor, count: Tensor) -> Tensor:
    """From how much more a sample resembles its neighbour than one most of a cell away, on either axis."""
    flat, channels = residual.flatten(1)[:, None], residual.shape[2]
    lags = [lag * stride for stride in (1, channels) for lag in (1, min(6, residual.shape[1] - 1))]
    near_f, far_f, near_t, far_t = ((flat[..., lag:] @ flat[..., : flat.shape[2] - lag].mT)[:, 0, 0] for lag in lags)
    excess = torch.maximum(near_f - far_f, near_t - far_t) - CHANCE * count.sqrt()
    return (excess / count.clamp_min(1) / 0.01 - 1.5).clamp(0, 1)


def _cell_means(factor: Tensor) -> Tensor:
    return functional.pad(factor, (0, -factor.shape[-1] % GRID)).unflatten(-1, (-1, CELL)).mean(-1)


def _need(guess: Guess) -> Tensor:
    profiles, further = guess.in_frequency, (guess.strength * guess.keep)[:, 1:].norm(dim=1)
    rough = profiles.kriged.innovation[profiles.kept[:, 1] == 0, 0] * (guess.bandpass / guess.noise).mean(1)
    return ((torch.maximum(further, rough) - PLAIN[0]) / (PLAIN[1] - PLAIN[0])).clamp(0, 1).float()


def describe(guess: Guess, missing: Tensor, *, thrifty: bool = False) -> Overview:
    """If `thrifty`, the modes of plain waterfalls are left out."""
    series = functional.pad(guess.series.float(), (0, 0, 1, 0), value=1.0)
    keep = functional.pad(guess.keep, (1, 0), value=1.0).float()[..., None]
    strength = functional.pad(guess.strength, (1, 0), value=torch.inf)
    to_noise = keep * (guess.bandpass / guess.noise).float()[:, None]
    spectra = functional.pad(guess.spectra.float(), (0, 0, 1, 0)) * to_noise
    faint = spectra / (1 + (strength[..., None].float() / FAINT) ** 2)

    residual = guess.residual.clamp(-CLIP, CLIP)
    counts = quarter_sums((~missing).view(torch.uint8))
    texture = _texture(residual, counts.sum((1, 2, 3)))
    means = 2 * quarter_sums(residual) / (counts + 2)
    rms = (quarter_sums(residual.abs_()).sum(1, keepdim=True) + 1) / (counts.sum(1, keepdim=True) + 1)
    models = asinh(_cell_means(series).mT[:, None] @ _cell_means(torch.stack([faint, spectra], 1)))
    cells = torch.cat([means, counts / 8 - 1, rms.log(), models[:, :1], 0.3 * models[:, 1:]], 1)
    need = _need(guess) if thrifty else torch.ones_like(texture)
    sides = (guess.in_time, need, guess.strength, False), (guess.in_frequency, need, strength, True)
    return Overview(
        cells.contiguous(memory_format=torch.channels_last),
        (_sequences(*sides[0]), _sequences(*sides[1])) if need.any() else None,
        need,
        series,
        spectra,
        to_noise,
        faint,
        texture,
    )
