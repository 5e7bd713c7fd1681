"""Operations for which PyTorch's usual call takes several times as long on a CPU."""

from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T", bound=tuple[Any, ...])


def all_along(mask: Tensor, axis: int) -> Tensor:
    return mask.view(torch.uint8).amin(axis, keepdim=True).bool()


def any_true(mask: Tensor) -> bool:
    return bool(mask.numel() and mask.view(torch.uint8).amax())


def asinh(values: Tensor) -> Tensor:
    return values.abs().add_(torch.hypot(values, values.new_ones(()))).log_().copysign_(values)


def take(values: Tensor, index: Tensor) -> Tensor:
    return values.flatten().index_select(0, index.flatten()).view(index.shape)


def rows_of(fields: T, rows: Tensor) -> T:
    """Some rows of each tensor in a named tuple, and in those that it holds."""
    parts = (part.index_select(0, rows) if isinstance(part, Tensor) else rows_of(part, rows) for part in fields)
    return type(fields)(*parts)


def _bits(values: Tensor) -> Tensor:
    return values.view(torch.int32 if values.itemsize == 4 else torch.int64)


def zeroed(values: Tensor, where: Tensor) -> Tensor:
    """`torch.where(where, 0, values)`, for float32 or float64."""
    bits = _bits(values)
    return (where.view(torch.int8) - 1).to(bits.dtype).bitwise_and_(bits).view(values.dtype)


def merge(where: Tensor, chosen: Tensor, others: Tensor, out: Tensor) -> None:
    """`torch.where(where, chosen, others, out=out)`, for float32 or float64."""
    change = zeroed((_bits(chosen) ^ _bits(others)).view(others.dtype), ~where)
    torch.bitwise_xor(_bits(others), _bits(change), out=_bits(out))
