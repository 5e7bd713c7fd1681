"""Work spread over cores and machines.

`ordered_map` runs on a pool of threads, which start at once, share the arrays and leave CUDA usable. `run_jobs` runs on
a pool of processes or on a Dask cluster, for long jobs of which one may fail or die while the others go on.
"""

import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from parkes_im import process
from parkes_im.errors import TaskError

T = TypeVar("T")
R = TypeVar("R")
J = TypeVar("J")
Work = Callable[[J, int], None]  # does a job, on the given number of cores

log = logging.getLogger(__name__)

_WORKER_BYTES = 3 << 29
_ATTEMPTS = 2  # of a job whose process dies
_LOST = "its worker died each time, perhaps for lack of memory"
_MEMBERSHIP, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _ThreadPool(NamedTuple):
    """The threads of one `ordered_map`."""

    executor: ThreadPoolExecutor
    closed: threading.Event

    def submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        context = copy_context()
        context.run(_pool.set, self)
        return self.executor.submit(context.run, function, item)


_pool: ContextVar[_ThreadPool | None] = ContextVar("pool", default=None)


def core_count(workers: int = 0) -> int:
    """`workers`, or for 0 the cores that this process may use and that memory can feed."""
    if workers:
        return workers
    return max(1, min(_usable_cores(), usable_memory() // _WORKER_BYTES))


def usable_memory() -> int:
    """The bytes of memory that this process may use: the machine's, or the limit set by SLURM, Docker or systemd."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int = 0, breadth: int = 1
) -> Generator[R, None, None]:
    """`map` on `workers` threads, reading only one item ahead. With `spare_map`, an item can keep `breadth` busy.

    `items` is advanced, and results are handed back, in the caller's thread alone, so files need no locks.
    """
    workers = core_count(workers)
    with _library_threads.limited():
        if workers == 1:
            yield from map(function, items)
            return
        pool = _ThreadPool(ThreadPoolExecutor(workers, initializer=_library_threads.limit_torch), threading.Event())
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                del item  # it may be large, and the next is about to be read
                if (len(pending) - 1) * breadth >= workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.closed.set()
            pool.executor.shutdown(cancel_futures=True)


def spare_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` for use inside a function that `ordered_map` runs. Those of its workers that are idle help."""
    pool = _pool.get()
    if pool is None:
        return list(map(function, items))
    offers = [(item, pool.submit(function, item)) for item in items]
    done = {}
    try:
        for number, (item, offer) in enumerate(offers):
            if offer.cancel():  # nobody has taken it
                if pool.closed.is_set():
                    raise CancelledError
                done[number] = function(item)
        return [done[number] if number in done else offer.result() for number, (_, offer) in enumerate(offers)]
    finally:
        for _, offer in offers:
            offer.cancel()


def _usable_cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control groups, of version 1 or 2, and of those above, which bind it too."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CONTROL_GROUPS / controllers / folder for folder in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in those of the files that can be read. "max" and -1, which mean no limit, are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


class _LibraryThreads:
    """Keeps BLAS and torch to one thread each, so that sums are ordered alike however many cores there are.

    Calls may overlap, in one thread or several. torch has a setting for each thread, which that thread's last call puts
    back. BLAS has one for the process, which only the thread that changed it can put back; the others leave it alone.
    """

    def __init__(self) -> None:
        self._lock, self._blas = threading.RLock(), ExitStack()
        self._calls: Counter[int] = Counter()  # by thread
        self._torch_threads = self._modules = 0
        self._blas_owner: int | None = None

    @contextmanager
    def limited(self) -> Iterator[None]:
        thread, in_pool = threading.get_ident(), _pool.get() is not None
        with self._lock:
            # Finding the libraries takes milliseconds, so a nested call looks again only after an import.
            if not in_pool and (
                self._blas_owner is None or (self._blas_owner == thread and self._modules != len(sys.modules))
            ):
                self._blas_owner = thread
                with suppress(ImportError):  # restoration also runs on nodes that have little but torch
                    from threadpoolctl import threadpool_limits

                    self._blas.enter_context(threadpool_limits(1, user_api="blas"))
                self._modules = len(sys.modules)
            self.limit_torch()
            self._calls[thread] += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= Counter([thread])
                if self._torch_threads and thread not in self._calls and not in_pool:
                    sys.modules["torch"].set_num_threads(self._torch_threads)
                if thread == self._blas_owner and thread not in self._calls:
                    self._blas.close()
                    self._blas_owner = None
                if not self._calls:
                    self._torch_threads = 0

    def limit_torch(self) -> None:
        with self._lock:
            if torch := sys.modules.get("torch"):
                threads = torch.get_num_threads()  # a thread's first call would undo an earlier set_num_threads
                self._torch_threads = self._torch_threads or threads
                torch.set_num_threads(1)


_library_threads = _LibraryThreads()


class JobOutcome(NamedTuple):
    number: int
    error: str = ""


def run_jobs(
    work: Work[J], jobs: Sequence[J], workers: int = 0, scheduler: str = ""
) -> Generator[JobOutcome, None, None]:
    """The outcome of each job, as it ends. A process that is itself a pool's worker starts none, and uses threads."""
    cores = core_count(workers)
    processes = 1 if multiprocessing.parent_process() else min(cores, len(jobs))
    if scheduler and jobs:
        yield from _on_cluster(partial(_attempt_on_cluster, work), jobs, scheduler)
    elif processes > 1:
        yield from _in_processes(partial(_attempt, work, cores // processes), jobs, processes)
    else:
        yield from (JobOutcome(number, _attempt(work, cores, job)) for number, job in enumerate(jobs))


def _attempt(work: Work[J], cores: int, job: J) -> str:
    """Why the job failed; empty if it did not."""
    try:
        work(job, cores)
    except Exception as error:
        return explain(error)
    return ""


def _attempt_on_cluster(work: Work[J], job: J) -> str:
    if multiprocessing.parent_process():  # a worker of its own, which Dask makes hand back every freed page
        process.tune()
    return _attempt(work, 1, job)


def explain(error: Exception) -> str:
    """The cause of a failure, in one line."""
    log.debug("a job failed", exc_info=error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "not enough memory"
    return str(error) if isinstance(error, TaskError) else f"unexpected {type(error).__name__}: {error}"


def _in_processes(attempt: Callable[[J], str], jobs: Sequence[J], count: int) -> Iterator[JobOutcome]:
    # A pool fails all its jobs when one worker dies, so each thread here drives a pool of one. Unlike multiprocessing,
    # loky does not run the user's script again in each worker.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    pools: dict[int, Any] = {}
    starting, stopped = threading.Lock(), threading.Event()

    def drive(number: int) -> JobOutcome:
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
                return JobOutcome(number, future.result())
            except BrokenProcessPool:
                with starting:
                    del pools[thread]
        return JobOutcome(number, _LOST)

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


def _on_cluster(attempt: Callable[[J], str], jobs: Sequence[J], address: str) -> Iterator[JobOutcome]:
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

        def outcomes(numbers: Iterable[int]) -> Iterator[JobOutcome]:
            futures = {client.submit(attempt, jobs[number], pure=False): number for number in numbers}
            for future in distributed.as_completed(futures, loop=client.loop):
                try:
                    cause = future.result()
                except distributed.KilledWorker:
                    cause = _LOST
                except Exception as failure:  # the scheduler went away, or the workers lack our package
                    cause = f"the cluster failed: {failure}"
                yield JobOutcome(futures[future], cause)

        lost = []
        for outcome in outcomes(range(len(jobs))):
            if outcome.error == _LOST:
                lost.append(outcome.number)
            else:
                yield outcome
        # Dask blames every job that was running or queued on a worker that died. Run singly, only the cause dies again.
        for number in lost:
            yield from outcomes([number]) if len(lost) > 1 else [JobOutcome(number, _LOST)]
