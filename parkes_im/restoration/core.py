"""The one inference core: any model, any waterfall shape, on the CPU or a GPU."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parkes_im.errors import TaskError
from parkes_im.parallel import ordered_map
from parkes_im.restoration import gpu
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.compact import Compact
from parkes_im.restoration.gaps import MAXGAP, fillable
from parkes_im.restoration.precision import full_precision
from parkes_im.restoration.tensors import any_true, merge, zeroed
from parkes_im.restoration.tiles import predict
from parkes_im.scan import Floats, Mask

CPU_SAMPLES, GPU_SAMPLES = 1 << 21, 1 << 25  # in a batch


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdigit():
        raise TaskError(f"device={name}: choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise TaskError(f"device={name}: PyTorch finds {torch.cuda.device_count()} CUDA devices here")
    return torch.device(name)


def batches(shape: tuple[int, ...], samples: int) -> list[slice]:
    """Runs of the waterfalls [..., cycle, channel], counted in order, each with at most `samples` or a single one."""
    count, step = math.prod(shape[:-2]), max(samples // max(math.prod(shape[-2:]), 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


@torch.inference_mode()
def _fill_gaps(
    model: Restorer, maxgap: int, out: Tensor, data: Tensor, missing: Tensor, wanted: Tensor | None = None
) -> Tensor:
    """Put the data with their fills in `out`, and return which samples were filled."""
    if not data.sum().isfinite():
        missing = missing | ~data.isfinite()
    chosen = fillable(missing, maxgap) & (missing if wanted is None else wanted)
    predicted = predict(model, data, missing) if any_true(chosen) else data
    if not predicted.sum().isfinite():
        chosen &= predicted.isfinite()
    merge(chosen, predicted.to(data.dtype), data, out)
    return chosen


@torch.inference_mode()
def with_first_guess(data: Floats, missing: Mask, model: Compact, maxgap: int) -> tuple[Floats, Floats, Mask]:
    """The network's predictions and the first guess that they start from, and which samples both can fill.

    This is for one batch of waterfalls that need no tiles, on a CPU.
    """
    gaps = torch.from_numpy(missing)
    with full_precision():
        predicted, guess = model.fills(zeroed(torch.from_numpy(data), gaps), gaps)
    return predicted.numpy(), guess.numpy(), fillable(gaps, maxgap).numpy() & np.isfinite(predicted.numpy())


def out_of_memory(error: Exception) -> bool:
    """On a CPU, PyTorch says so only in the message."""
    causes = ("can't allocate memory", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(cause in str(error) for cause in causes)


def _within_memory(work: Callable[[slice], None], device: torch.device, batch: slice) -> None:
    """Work on the batch, in halves if it does not fit."""
    try:
        return work(batch)
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        if batch.stop - batch.start == 1:
            advice = "try device=cpu" if device.type == "cuda" else "select fewer channels, or give fewer workers"
            raise TaskError(f"device={device}: too little free memory for one waterfall; {advice}") from None
    middle = (batch.start + batch.stop) // 2
    _within_memory(work, device, slice(batch.start, middle))
    _within_memory(work, device, slice(middle, batch.stop))


def restore(
    data: Floats,
    missing: Mask,
    model: Restorer,
    *,
    wanted: Mask | None = None,
    maxgap: int = MAXGAP,
    device: str | torch.device = "cpu",
) -> tuple[Floats, Mask]:
    """Fill the gaps in waterfalls.

    Parameters
    ----------
    data
        [..., cycle, channel], in any unit. Each waterfall is filled from its own samples alone.
    missing
        Of the same shape; true where a sample is flagged. Non-finite samples count as missing too.
    model
        From `load_model`.
    wanted
        Which missing samples to fill, if not all; it is broadcast to the data's shape.
    maxgap
        A sample is left if its gap is longer than this in both cycles and channels.
    device
        auto, cpu, cuda or cuda:N.

    Returns
    -------
    filled
        A copy of the data, in float32 or float64 as they are. What was not filled comes back bit for bit.
    restored
        True where a sample was filled.
    """
    device, shape = choose_device(device), data.shape
    native = np.result_type(data.dtype, np.float32).newbyteorder("=")

    def stack(array: Any, dtype: Any) -> Tensor:
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).view(-1, *shape[-2:])

    values, gaps = stack(data, native), stack(missing, bool)
    result, marks = np.empty(shape, native), np.empty(shape, bool)
    filled, was_filled = stack(result, native), stack(marks, bool)
    if any(weight.device != device for weight in islice(model.parameters(), 1)):
        model.to(device)
    inputs = [values, gaps] if wanted is None else [values, gaps, stack(np.broadcast_to(wanted, shape), bool)]

    def on_cpu(batch: slice) -> None:
        was_filled[batch] = _fill_gaps(model, maxgap, filled[batch], *(part[batch] for part in inputs))

    def on_gpu(batch: slice) -> None:
        parts = [gpu.upload(part[batch], device) for part in inputs]
        with gpu.turn(device):
            chosen = _fill_gaps(model, maxgap, parts[0], *parts)
        gpu.download(parts[0], filled[batch])
        gpu.download(chosen, was_filled[batch])

    with full_precision():
        if device.type == "cuda":
            list(ordered_map(partial(_within_memory, on_gpu, device), batches(shape, GPU_SAMPLES), gpu.THREADS))
        else:
            for batch in batches(shape, CPU_SAMPLES):
                _within_memory(on_cpu, device, batch)
    return result, marks
