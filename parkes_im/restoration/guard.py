"""Keeping a network from making a waterfall worse than its first guess.

A correction helps only on average. In one place it may as well double the error, and one place can hold most of a
waterfall's error. So a correction is made only as far as it is spread over many places, whose luck cancels.
"""

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.overview import quarter_sums
from parkes_im.restoration.tensors import all_along

MODES = 0.7  # the share of the modes' correction that is made; the whole gains no more, and harms more often
GAP_SHARE, LARGEST_GAPS = 0.05, 3  # the most that one gap may take of it, beside the power outside those largest gaps
DENIED = 50.0  # the most chi-square by which it may move the measured samples of one channel or cycle
PLACE = 7  # cells along each side
PLACE_SHARE = 0.2  # of a correction's power, in one place's mean: above this it fades, and at twice this it is gone


def combined(missing: Tensor, correction: Tensor, *from_modes: Tensor) -> Tensor:
    """What it is safe to add of a correction [batch, cycle, channel], and of those to the spectra and the series."""
    gaps = missing.view(torch.uint8).float()
    correction = correction * gaps
    if from_modes:
        correction += _restrained(missing, gaps, correction, *from_modes)
    return correction.mul_(_trust(correction, gaps))


def _power(correction: Tensor) -> Tensor:
    return torch.linalg.vector_norm(correction, dim=(1, 2))[:, None].square()


def _restrained(missing: Tensor, gaps: Tensor, others: Tensor, by_channel: Tensor, by_cycle: Tensor) -> Tensor:
    """The modes' corrections, held down in each run of dead channels or cycles, and where measurements deny them."""
    rest, runs = _power(others) / MODES**2, []
    for axis, correction in ((1, by_channel), (2, by_cycle)):
        dead, squares = all_along(missing, axis).squeeze(axis), correction.square()
        power, run = (squares * gaps).sum(axis), (~dead).cumsum(-1)
        allowed = (DENIED / (squares.sum(axis) - power).clamp_min(DENIED)).masked_fill(dead, 0)
        rest += (power * allowed).sum(-1, keepdim=True)
        in_run = functional.pad(torch.zeros_like(power), (0, 1)).scatter_add_(-1, run, power * dead)
        runs.append((dead, run, in_run, allowed))
    ordered = torch.cat([in_run for _, _, in_run, _ in runs], -1).sort(descending=True)[0]
    most = GAP_SHARE * (rest + ordered[:, LARGEST_GAPS:].sum(-1, keepdim=True))
    across, down = (
        MODES * torch.where(dead, most / (in_run.gather(-1, run) + 1e-30), allowed).clamp_max(1).sqrt()
        for dead, run, in_run, allowed in runs
    )
    return (by_channel * across[:, None]).addcmul_(by_cycle, down[..., None]).mul_(gaps)


def _trust(correction: Tensor, gaps: Tensor) -> Tensor:
    """The share [batch, 1, 1] of each correction to make, by how much of it is staked on one place."""
    cells = torch.stack([quarter_sums(plane).sum(1) for plane in (correction, gaps)], 1)
    for window in ((PLACE, 1), (1, PLACE)):
        cells = functional.avg_pool2d(cells, window, 1, (window[0] // 2, window[1] // 2), divisor_override=1)
    staked = (cells[:, :1].square() / cells[:, 1:].clamp_min(1)).amax((2, 3))
    share = staked / _power(correction).clamp_min(1e-30)
    return (2 - share / PLACE_SHARE).clamp(0, 1)[..., None]
