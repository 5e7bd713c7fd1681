"""The one inference core: any model, any waterfall shape, on the CPU or a GPU."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parkes_im.errors import TaskError
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.gaps import MAXGAP, fillable
from parkes_im.scan import Floats, Mask

CPU_SAMPLES, GPU_SAMPLES = 1 << 20, 1 << 25  # in a batch
GPU_STREAMS = 3  # so that one batch is computed while others travel
OVERLAP = 128  # between tiles

Mapper = Callable[[Callable[[slice], None], Iterable[slice]], Iterable[Any]]


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdigit():
        raise TaskError(f"device={name}: choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise TaskError(f"device={name}: PyTorch finds {torch.cuda.device_count()} CUDA devices here")
    return torch.device(name)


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


def predict(model: Restorer, data: Tensor, missing: Tensor) -> Tensor:
    """`model.fill` for waterfalls of any size. What lies under `missing` is ignored."""
    if all(size <= most for size, most in zip(data.shape[1:], model.tile, strict=True)):
        return model.fill(torch.where(missing, 0, data), missing)
    blended = torch.zeros_like(data)
    for (cycles, down), (channels, across) in product(*map(_tiles, data.shape[1:], model.tile)):
        gaps = missing[:, cycles, channels].contiguous()
        filled = model.fill(torch.where(gaps, 0, data[:, cycles, channels]), gaps)
        blended[:, cycles, channels].addcmul_(filled, torch.outer(down, across).to(data))
    return blended


def _within_memory(work: Callable[[slice], None], batch: slice, device: torch.device) -> None:
    """Work on the batch, in halves if it does not fit."""
    try:
        return work(batch)
    except torch.OutOfMemoryError:
        if batch.stop - batch.start == 1:
            raise TaskError(f"device={device}: too little free memory for one waterfall; try device=cpu") from None
    middle = (batch.start + batch.stop) // 2
    _within_memory(work, slice(batch.start, middle), device)
    _within_memory(work, slice(middle, batch.stop), device)


def restore(
    data: Floats,
    missing: Mask,
    model: Restorer,
    *,
    wanted: Mask | None = None,
    maxgap: int = MAXGAP,
    device: str | torch.device = "cpu",
    mapper: Mapper = map,
) -> tuple[Floats, Mask]:
    """Waterfalls [..., cycle, channel] with their gaps filled, and which samples were filled.

    Non-finite samples count as missing. Only those `wanted` are filled, and all others come back bit for bit.
    `mapper` can spread the batches over the CPU's cores.
    """
    device, shape = choose_device(device), data.shape
    native = np.result_type(data.dtype, np.float32).newbyteorder("=")

    def stack(array: Any, dtype: Any) -> Tensor:
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).view(-1, *shape[-2:])

    values, gaps = stack(data, native), stack(missing, bool)
    asked = None if wanted is None else stack(np.broadcast_to(wanted, shape), bool)
    result, marks = np.empty(shape, native), np.empty(shape, bool)
    filled, was_filled = stack(result, native), stack(marks, bool)
    model.to(device)

    def work(batch: slice) -> None:
        given = values[batch].to(device)
        unknown = gaps[batch].to(device)
        if not given.sum().isfinite():
            unknown = unknown | ~given.isfinite()
        chosen = fillable(unknown, maxgap) & (unknown if asked is None else asked[batch].to(device))
        if chosen.view(torch.uint8).amax():
            predicted = predict(model, given, unknown)
            if not predicted.sum().isfinite():
                chosen &= predicted.isfinite()
            given = torch.where(chosen, predicted, given, out=None if on_gpu else filled[batch])
        filled[batch].copy_(given)
        was_filled[batch].copy_(chosen)

    def attempt(batch: slice) -> None:
        with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream(device)) if on_gpu else nullcontext():
            _within_memory(work, batch, device)

    on_gpu = device.type == "cuda"
    step = max((GPU_SAMPLES if on_gpu else CPU_SAMPLES) // max(shape[-2] * shape[-1], 1), 1)
    batches = [slice(start, min(start + step, len(values))) for start in range(0, len(values), step)]
    if on_gpu:
        torch.linalg.cholesky_ex(torch.ones(1, 1, device=device))  # its library cannot be loaded from several threads
        # TensorFloat-32 would put the GPU's fills a hundredth of the noise and more from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), ThreadPoolExecutor(GPU_STREAMS) as pool:
            list(pool.map(attempt, batches))
    else:
        list(mapper(attempt, batches))
    return result, marks
