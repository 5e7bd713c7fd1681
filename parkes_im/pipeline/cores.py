"""Work spread over this machine's cores.

Threads start at once, share the arrays and leave CUDA usable. On a large input they pass calls on to `helpers`.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import NamedTuple, TypeVar

from parkes_im.pipeline.helpers import helpers

T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 3 << 29
_INPUT_BYTES = 1 << 23  # for each helper: less is done before one has started


class _Crew(NamedTuple):
    """The workers of one `ordered_map`."""

    pool: ThreadPoolExecutor
    dismissed: threading.Event

    def submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        context = copy_context()
        context.run(_crew.set, self)
        return self.pool.submit(context.run, function, item)


_crew: ContextVar[_Crew | None] = ContextVar("crew", default=None)


def core_count(workers: int = 0) -> int:
    """`workers`, or for 0 the cores that this process may use and that memory can feed."""
    if workers:
        return workers
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(_usable_cores(), memory // _WORKER_BYTES))


def helped(infiles: Iterable[Path], workers: int, *modules: str) -> AbstractContextManager[None]:
    """As many helpers as the cores allow and the size of the inputs repays."""
    size = 0
    for infile in infiles:
        with suppress(OSError):  # whatever reads it will say what is wrong
            size += sum(path.stat().st_size for path in (infile, *infile.glob("*")))
    return helpers(min(core_count(workers) - 1, size // _INPUT_BYTES), *modules)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int = 0, breadth: int = 1
) -> Generator[R, None, None]:
    """`map` on several cores, holding one item more than keeps them busy. Through `spare_map`, each can busy `breadth`.

    `items` is advanced, and results are handed back, in the caller's thread alone, so files need no locks.
    """
    workers = core_count(workers)
    with _single_threaded_libraries():
        if workers == 1:
            yield from map(function, items)
            return
        crew = _Crew(ThreadPoolExecutor(workers, initializer=_limit_torch), threading.Event())
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(crew.submit(function, item))
                del item  # it may be large, and the next is about to be read
                if (len(pending) - 1) * breadth >= workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            crew.dismissed.set()
            crew.pool.shutdown(cancel_futures=True)


def spare_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` for use inside a function that `ordered_map` runs. Those of its workers that are idle help."""
    crew = _crew.get()
    if crew is None:
        return list(map(function, items))
    offers = [(item, crew.submit(function, item)) for item in items]
    done = {}
    try:
        for number, (item, offer) in enumerate(offers):
            if offer.cancel():  # nobody has taken it
                if crew.dismissed.is_set():
                    raise CancelledError
                done[number] = function(item)
        return [done[number] if number in done else offer.result() for number, (_, offer) in enumerate(offers)]
    finally:
        for _, offer in offers:
            offer.cancel()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _limit_torch() -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@contextmanager
def _single_threaded_libraries() -> Iterator[None]:
    """Keep BLAS and torch to one thread each, so that sums are ordered alike however many cores there are."""
    with ExitStack() as stack:
        if _usable_cores() > 1:
            from threadpoolctl import threadpool_limits

            if torch := sys.modules.get("torch"):
                stack.callback(torch.set_num_threads, torch.get_num_threads())
            _limit_torch()
            stack.enter_context(threadpool_limits(1, user_api="blas"))
        yield
