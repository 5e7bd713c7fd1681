"""Sharing a GPU between threads: one computes while the others' arrays travel."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

THREADS = 4

_computing = threading.Lock()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(source: Tensor, device: torch.device) -> Tensor:
    """Copies go through page-locked memory, from which they run several times as fast, and beside other work."""
    staged = torch.empty_like(source, pin_memory=True).copy_(source)
    with torch.cuda.stream(_copy_stream(device)):
        return staged.to(device)


def download(source: Tensor, destination: Tensor) -> None:
    staged = torch.empty_like(destination, pin_memory=True)
    with torch.cuda.stream(_copy_stream(source.device)):
        staged.copy_(source)
    destination.copy_(staged)


@contextmanager
def turn(device: torch.device) -> Iterator[None]:
    """The sole use of the GPU, until its results are ready. Threads that launch kernels together slow each other."""
    with _computing:
        yield
        torch.cuda.current_stream(device).synchronize()


def name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def release_memory() -> None:
    """Hand what PyTorch holds in reserve back to other processes."""
    torch.cuda.empty_cache()
