"""Progress bars, on stderr and only where somebody is watching."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty() or logging.getLogger("parkes_im").level > logging.INFO:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, leave=False, delay=0.5)
