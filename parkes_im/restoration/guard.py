"""Keeping a network from making a waterfall worse than its first guess.

A correction helps only on average. In one place it may as well double the error, and one place can hold most of a
waterfall's error. So a correction is made only as far as it is spread over many places, whose luck cancels.
"""

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.overview import on_grid, quarter_sums
from parkes_im.restoration.tensors import all_along

MODES = 0.7  # the share of the modes' correction that is made; the whole gains no more, and harms more often
GAP_SHARE, LARGEST_GAPS = 0.05, 3  # the most that one gap may take of it, beside the power outside those largest gaps
PLACE = 7  # cells along each side
PLACE_SHARE = 0.2  # of a correction's power, in one place's mean: above this it fades, and at twice this it is gone


def combined(missing: Tensor, correction: Tensor, *from_modes: Tensor) -> Tensor:
    """What it is safe to add of a correction [batch, cycle, channel], and of those to the spectra and the series."""
    gaps = missing.view(torch.uint8).float()
    correction = correction * gaps
    if from_modes:
        correction += _restrained(missing, correction, *(part * gaps for part in from_modes))
    return correction.mul_(_trust(correction, gaps))


def _restrained(missing: Tensor, others: Tensor, by_channel: Tensor, by_cycle: Tensor) -> Tensor:
    """The modes' corrections, held down in each run of dead channels or of dead cycles."""
    rest, runs = others.square().sum((1, 2))[:, None] / MODES**2, []
    for axis, correction in ((1, by_channel), (2, by_cycle)):
        dead, power = all_along(missing, axis).squeeze(axis), correction.square().sum(axis)
        run = (~dead).cumsum(-1)
        runs.append((dead, run, functional.pad(torch.zeros_like(power), (0, 1)).scatter_add_(-1, run, power * dead)))
        rest += (power * ~dead).sum(-1, keepdim=True)
    ordered = torch.cat([power for _, _, power in runs], -1).sort(descending=True)[0]
    most = GAP_SHARE * (rest + ordered[:, LARGEST_GAPS:].sum(-1, keepdim=True))
    across, down = (
        MODES * torch.where(dead, most / (power.gather(-1, run) + 1e-30), 1).clamp_max(1).sqrt()
        for dead, run, power in runs
    )
    return (by_channel * across[:, None]).addcmul_(by_cycle, down[..., None])


def _trust(correction: Tensor, gaps: Tensor) -> Tensor:
    """The share [batch, 1, 1] of each correction to make, by how much of it is staked on one place."""
    cells = torch.stack([quarter_sums(on_grid(plane)).sum(1) for plane in (correction, gaps)], 1)
    for window in ((PLACE, 1), (1, PLACE)):
        cells = functional.avg_pool2d(cells, window, 1, (window[0] // 2, window[1] // 2), divisor_override=1)
    staked = (cells[:, :1].square() / cells[:, 1:].clamp_min(1)).amax((2, 3))
    share = staked / correction.square().sum((1, 2))[:, None].clamp_min(1e-30)
    return (2 - share / PLACE_SHARE).clamp(0, 1)[..., None]
