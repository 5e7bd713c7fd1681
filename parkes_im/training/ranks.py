"""Training in several processes, as torchrun starts them. A process started alone is the only rank."""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Meet the other ranks, and give this rank's own device."""
    if count() == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    # Making an optimiser imports this module, whose default arguments would then hold on to the group. Its threads
    # would outlive destroy_process_group, and now and then abort the interpreter as it exits.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor with its mean over the ranks, in one exchange."""
    if count() == 1:
        return
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) / count()
    distributed.all_reduce(flat)
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))


def copy_from_first(module: torch.nn.Module) -> None:
    """Give every rank the first rank's weights and running statistics."""
    if count() == 1:
        return
    for tensor in module.state_dict().values():
        shared = tensor.contiguous()
        distributed.broadcast(shared, 0)
        tensor.copy_(shared)
