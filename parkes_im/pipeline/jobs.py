"""Independent jobs in other processes, here or on a Dask cluster. A failure or a lost worker costs only its own job."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any, NamedTuple, TypeVar

from parkes_im.errors import TaskError
from parkes_im.pipeline.cores import core_count
from parkes_im.runtime import process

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
