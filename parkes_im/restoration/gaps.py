"""Which missing samples lie near enough to measurements to be filled credibly."""

import torch
from torch import Tensor
from torch.nn import functional

MAXGAP = 128
EDGE_CHANNELS = 8  # the most that are extrapolated at a band edge that was never measured
FEWEST_CYCLES, FEWEST_CHANNELS, LEAST_MEASURED = 6, 16, 0.05


def all_along(mask: Tensor, axis: int) -> Tensor:
    return mask.view(torch.uint8).amin(axis, keepdim=True).bool()  # much faster than `all` on a CPU


def any_true(mask: Tensor) -> bool:
    return bool(mask.numel() and mask.view(torch.uint8).amax())


def _all_within(mask: Tensor, axis: int, length: int) -> Tensor:
    """Whether each window of `length` samples is all true; by doubling."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        size = mask.shape[axis] - step
        mask, covered = mask.narrow(axis, 0, size) & mask.narrow(axis, step, size), covered + step
    return mask


def in_long_run(missing: Tensor, axis: int, maxgap: int) -> Tensor:
    """Samples in runs longer than `maxgap`. A run that reaches an end has one side to go by, so half that is long."""
    size = missing.shape[axis]
    maxgap = min(maxgap, 2 * size)

    def padded(mask: Tensor, count: int) -> Tensor:
        return functional.pad(mask, (count, count) if axis == 2 else (0, 0, count, count), value=True)

    margin = (maxgap + 1) // 2
    starts = _all_within(padded(missing, margin), axis, maxgap + 1)
    if not any_true(starts):
        return all_along(missing, axis).expand_as(missing).clone()
    inside = ~_all_within(padded(~starts, maxgap), axis, maxgap + 1)
    return inside.narrow(axis, margin, size) | all_along(missing, axis)


def workable(missing: Tensor) -> Tensor:
    """Whether each waterfall [batch, cycle, channel] has enough measurements to learn from."""
    cycles, channels = ((~all_along(missing, axis)).sum((1, 2)) for axis in (2, 1))
    measured = missing[0].numel() - missing.count_nonzero((1, 2)) if len(missing) > 1 else (~missing).count_nonzero()
    return (cycles >= FEWEST_CYCLES) & (channels >= FEWEST_CHANNELS) & (measured >= LEAST_MEASURED * cycles * channels)


def fillable(missing: Tensor, maxgap: int = MAXGAP) -> Tensor:
    """The missing samples of waterfalls [batch, cycle, channel] whose gap is short in time or in frequency."""
    far = missing
    for _ in range(2):  # where a dead channel crosses a dead cycle is near once both are filled
        in_time = in_long_run(far, 1, maxgap)
        far = in_time & in_long_run(far, 2, maxgap) if any_true(in_time) else in_time
    dead = all_along(missing, 1).int()
    for edge in (dead.cumprod(2), dead.flip(2).cumprod(2).flip(2)):
        far |= (edge > 0) & (edge.sum(2, keepdim=True) > EDGE_CHANNELS)
    return missing & ~far & workable(missing)[:, None, None]
