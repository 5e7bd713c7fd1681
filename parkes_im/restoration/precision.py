"""Full float32 arithmetic while gaps are filled, whatever the caller has asked of PyTorch.

TensorFloat-32 on a GPU, or bfloat16 on a CPU, would move the fills by a hundredth of the noise and more.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
SWITCHES = (_backends.cudnn.conv, _backends.cuda.matmul, _backends.mkldnn.conv, _backends.mkldnn.matmul)

_lock = threading.Lock()
_found: list[list[str]] = []  # by each call in progress; the first has the caller's own settings


@contextmanager
def full_precision() -> Iterator[None]:
    """The switches serve the whole process, so the last of several overlapping calls puts them back."""
    with _lock:
        _found.append([switch.fp32_precision for switch in SWITCHES])
        for switch in SWITCHES:
            switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _lock:
            settings = _found.pop()
            for switch, before in () if _found else zip(SWITCHES, settings, strict=True):
                switch.fp32_precision = "none"
                if switch.fp32_precision != before:  # else it follows a wider switch, as it did
                    switch.fp32_precision = before
