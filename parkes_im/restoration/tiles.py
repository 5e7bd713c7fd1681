"""Filling waterfalls that are larger than a model takes at once."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.base import Restorer
from parkes_im.restoration.gaps import in_long_run
from parkes_im.restoration.tensors import any_true, zeroed

OVERLAP = 128  # between tiles
TOGETHER = 1 << 19  # small tiles share a call, up to this many samples


def predict(model: Restorer, data: Tensor, missing: Tensor) -> Tensor:
    """`model.fill` for waterfalls [batch, cycle, channel] of any size. What lies under `missing` is ignored."""
    long_axes = [axis for axis in (1, 2) if data.shape[axis] > model.tile[axis - 1]]
    if not long_axes:
        return model.fill(zeroed(data, missing), missing)
    blended = torch.zeros_like(data)
    tiles = list(product(*map(_tiles, data.shape[1:], model.tile)))
    step = max(TOGETHER // (len(data) * math.prod(len(weight) for _, weight in tiles[0])), 1)
    for group in (tiles[first : first + step] for first in range(0, len(tiles), step)):
        values, gaps = (
            torch.cat([part[:, rows, columns] for (rows, _), (columns, _) in group]) for part in (data, missing)
        )
        fills = model.fill(zeroed(values, gaps), gaps).split(len(data))
        for ((rows, down), (columns, across)), filled in zip(group, fills, strict=True):
            blended[:, rows, columns].addcmul_(filled, torch.outer(down, across).to(data))
    for axis in long_axes if model.fills_averages else ():
        blended = _tied(model, torch.where(missing, blended, data), missing, axis)
    return blended


def _tiles(size: int, most: int) -> list[tuple[slice, Tensor]]:
    """Equal overlapping stretches of an axis, with weights that fade smoothly from one to the next and sum to 1."""
    overlap = min(OVERLAP, most // 4)
    count = max(math.ceil((size - overlap) / (most - overlap)), 1)
    length = math.ceil((size + (count - 1) * overlap) / count)
    spans = [
        slice(start, start + length) for start in np.linspace(0, size - length, count).round().astype(int).tolist()
    ]
    inward = torch.arange(length, dtype=torch.float64) + 0.5
    weight = (torch.minimum(inward, inward.flip(0)) / overlap).clamp_max(1) ** 2
    total = torch.zeros(size, dtype=torch.float64)
    for span in spans:
        total[span] += weight
    return [(span, weight / total[span]) for span in spans]


def _tied(model: Restorer, filled: Tensor, missing: Tensor, axis: int) -> Tensor:
    """The fills without steps along an axis.

    Each tile makes its own guess at the level in a gap that runs right through it. So such gaps take their slow part
    from a fill of the whole waterfall, averaged along the axis until it fits one tile.
    """
    size, most = filled.shape[axis], model.tile[axis - 1]
    long = in_long_run(missing, axis, most // 2)
    if not any_true(long):
        return filled
    step = math.ceil(size / most)
    window = (step, 1) if axis == 1 else (1, step)
    means, share = (functional.avg_pool2d(part, window, ceil_mode=True) for part in (filled, long.float()))
    gaps = share > 0
    shift = torch.where(gaps, predict(model, means, gaps) - means, 0)
    shift = functional.interpolate(shift[:, None], scale_factor=window, mode="bilinear")[:, 0].narrow(axis, 0, size)
    return filled.add_(shift.masked_fill_(~long, 0))
