"""Settings that suit a process which does nothing but run our tasks. They are never applied to a user's own Python."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # for one of several workers

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def tune() -> None:
    # Importing torch makes a million objects, none of them garbage.
    gc.set_threshold(200_000, 50, 100)
    # By default glibc hands each freed waterfall back to the kernel, and the next one pays for its pages again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)  # keeps the heaps of threads too


@contextmanager
def dedicated() -> Iterator[None]:
    """Tune this process, and if the block ends well, let it exit without taking its modules apart one by one."""
    finished = False

    def leave() -> None:
        if finished:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    tune()
    atexit.register(leave)  # first in, so it runs after the libraries' own handlers
    yield
    finished = True
