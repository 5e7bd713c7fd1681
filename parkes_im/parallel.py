"""Work spread over this machine's cores.

Threads start at once, share the arrays and leave CUDA usable.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar

from parkes_im.errors import TaskError
from parkes_im.runtime import process

T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 3 << 29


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


log = logging.getLogger(__name__)

J = TypeVar("J")
Work = Callable[[J, int], None]  # does a job, on the given number of cores

_LOST = "its worker died each time, perhaps for lack of memory"
_ATTEMPTS = 2


class Outcome(NamedTuple):
    number: int
    error: str = ""


def run_jobs(work: Work[J], jobs: Sequence[J], workers: int = 0, scheduler: str = "") -> Generator[Outcome, None, None]:
    """The outcome of each job, as it ends."""
    cores = core_count(workers)
    processes = min(cores, len(jobs))
    if scheduler and jobs:
        yield from _on_cluster(partial(_attempt, work, 1), jobs, scheduler)
    elif processes > 1:
        yield from _in_processes(partial(_attempt, work, cores // processes), jobs, processes)
    else:
        yield from (Outcome(number, _attempt(work, cores, job)) for number, job in enumerate(jobs))


def _attempt(work: Work[J], cores: int, job: J) -> str:
    """Why the job failed; empty if it did not."""
    try:
        work(job, cores)
    except Exception as error:
        return explain(error)
    return ""


def explain(error: Exception) -> str:
    """The cause of a failure, in one line."""
    log.debug("a job failed", exc_info=error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "not enough memory"
    return str(error) if isinstance(error, TaskError) else f"unexpected {type(error).__name__}: {error}"


def _in_processes(attempt: Callable[[J], str], jobs: Sequence[J], count: int) -> Iterator[Outcome]:
    # A pool fails all its jobs when one worker dies, so each thread here drives a pool of one. Unlike multiprocessing,
    # loky does not run the user's script again in each worker.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    pools: dict[int, Any] = {}
    starting, stopped = threading.Lock(), threading.Event()

    def drive(number: int) -> Outcome:
        thread = threading.get_ident()
        for _ in range(_ATTEMPTS):
            with starting:
                if stopped.is_set():
                    break
                if thread not in pools:
                    pools[thread] = ProcessPoolExecutor(
                        1, initializer=_prepare_worker, initargs=[os.getpid()], env=process.ONE_THREAD
                    )
                future = pools[thread].submit(attempt, jobs[number])
            try:
                return Outcome(number, future.result())
            except BrokenProcessPool:
                with starting:
                    del pools[thread]
        return Outcome(number, _LOST)

    with ThreadPoolExecutor(count) as threads:
        try:
            yield from (done.result() for done in as_completed([threads.submit(drive, n) for n in range(len(jobs))]))
        finally:
            with starting:
                stopped.set()
                running = list(pools.values())
            for pool in running:
                pool.shutdown(kill_workers=True)


def _prepare_worker(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of the terminal; the parent answers it
    process.tune()


def _on_cluster(attempt: Callable[[J], str], jobs: Sequence[J], address: str) -> Iterator[Outcome]:
    try:
        import distributed
    except ImportError:
        raise TaskError('scheduler= needs Dask; install it from a clone with: pip install ".[cluster]"') from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TaskError(f"scheduler={address}: {error}") from error
    with client:
        if not client.nthreads():
            log.info("waiting for workers to join %s", address)
        numbers = {client.submit(attempt, job, pure=False): number for number, job in enumerate(jobs)}
        for future in distributed.as_completed(numbers, loop=client.loop):
            try:
                cause = future.result()
            except distributed.KilledWorker:
                cause = _LOST
            except Exception as failure:  # the scheduler went away, or the workers lack our package
                cause = f"the cluster failed: {failure}"
            yield Outcome(numbers[future], cause)
