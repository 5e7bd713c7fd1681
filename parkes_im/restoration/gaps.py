"""Which missing samples lie near enough to measurements to be filled credibly."""

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.tensors import all_along, any_true

MAXGAP = 128
EDGE_CHANNELS = 8  # the most that are extrapolated at a band edge that was never measured
FEWEST_CYCLES, FEWEST_CHANNELS, LEAST_MEASURED = 6, 16, 0.05


def _all_within(mask: Tensor, axis: int, length: int) -> Tensor:
    """Whether each window of `length` samples is all true; by doubling."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        size = mask.shape[axis] - step
        mask, covered = mask.narrow(axis, 0, size) & mask.narrow(axis, step, size), covered + step
    return mask


def _padded(mask: Tensor, axis: int, count: int) -> Tensor:
    return functional.pad(mask, (count, count) if axis == 2 else (0, 0, count, count), value=True)


def _long_starts(missing: Tensor, axis: int, maxgap: int) -> Tensor:
    return _all_within(_padded(missing, axis, (maxgap + 1) // 2), axis, maxgap + 1)


def in_long_run(missing: Tensor, axis: int, maxgap: int) -> Tensor:
    """Samples in runs longer than `maxgap`. A run that reaches an end has one side to go by, so half that is long."""
    size = missing.shape[axis]
    maxgap = min(maxgap, 2 * size)
    inside = ~_all_within(_padded(~_long_starts(missing, axis, maxgap), axis, maxgap), axis, maxgap + 1)
    return inside.narrow(axis, (maxgap + 1) // 2, size) | all_along(missing, axis)


def workable(missing: Tensor) -> Tensor:
    """Whether each waterfall [batch, cycle, channel] has enough measurements to learn from."""
    measured = (~missing).view(torch.uint8).float()
    per_cycle = measured.sum(2)
    cycles, channels = per_cycle.count_nonzero(1), measured.sum(1).count_nonzero(1)
    enough = per_cycle.sum(1, dtype=torch.float64) >= LEAST_MEASURED * cycles * channels
    return (cycles >= FEWEST_CYCLES) & (channels >= FEWEST_CHANNELS) & enough


def fillable(missing: Tensor, maxgap: int = MAXGAP) -> Tensor:
    """The missing samples of waterfalls [batch, cycle, channel] whose gap is short in time or in frequency."""
    dead = all_along(missing, 1)
    allowed = workable(missing)[:, None, None]
    for edge in (dead.cumprod(2), dead.flip(2).cumprod(2).flip(2)):
        allowed = allowed & ((edge == 0) | (edge.sum(2, keepdim=True) <= EDGE_CHANNELS))
    chosen = missing & allowed
    # A gap that is long both ways lies in a long run of channels that each hold a long gap, which few waterfalls have.
    long = dead | ~all_along(~_long_starts(missing, 1, min(maxgap, 2 * missing.shape[1])), 1)
    if any_true(in_long_run(long, 2, maxgap)):
        far = missing
        for _ in range(2):  # where a dead channel crosses a dead cycle is near once both are filled
            far = in_long_run(far, 1, maxgap) & in_long_run(far, 2, maxgap)
        chosen &= ~far
    return chosen
