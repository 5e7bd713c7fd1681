"""Choosing the experiments that are left, and running them side by side in processes."""

import logging
import math
import multiprocessing
import time
from collections import defaultdict
from collections.abc import MutableSequence, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from parkes_im.errors import TaskError
from parkes_im.experiments.design import EXPERIMENTS
from parkes_im.experiments.worker import Worker

log = logging.getLogger(__name__)

_LEAD = 10  # steps by which a training may run ahead of the slowest
_PATIENCE = 5.0  # the most seconds that it waits for it at each step


def choose(patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in EXPERIMENTS):
            raise TaskError(f"only={pattern}: matches none of {', '.join(EXPERIMENTS)}")
    return [name for name in EXPERIMENTS if any(fnmatchcase(name, pattern) for pattern in patterns)]


def run_all(worker: Worker, names: Sequence[str], jobs: int) -> None:
    """Run those of `names` that have no result yet. All the trainings together get `worker.seconds`."""
    by_fill = defaultdict(list)
    for name in names:
        if not worker.store.has(name):
            by_fill[name.split("-", 1)[1]].append(name)
    groups = list(by_fill.values())  # those that train come first
    trainings = sum(group[0].startswith("train-") for group in groups)
    worker = replace(worker, seconds=worker.seconds / max(1, math.ceil(trainings / jobs)))
    if jobs == 1:
        for group in groups:
            worker.run(group)
        return
    # Networks that share a time limit keep in step, or the cheap ones would be compared with less trained others.
    together = trainings <= jobs and math.isfinite(worker.seconds)
    compared = [group[0].startswith("train-") and group[0] != "train-mock" for group in groups]
    _in_processes(worker, groups, jobs, [0.0 if together and paced else math.inf for paced in compared])


def _in_processes(worker: Worker, groups: list[list[str]], jobs: int, first_steps: list[float]) -> None:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    steps = context.RawArray("d", first_steps)
    waiting, running = list(enumerate(groups)), dict[int, BaseProcess]()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                slot, group = waiting.pop(0)
                process = context.Process(target=_work, args=(worker, group, steps, slot, log.getEffectiveLevel()))
                process.start()
                running[slot] = process
            wait([process.sentinel for process in running.values()])
            for slot in [slot for slot, process in running.items() if not process.is_alive()]:
                steps[slot] = math.inf
                if status := running.pop(slot).exitcode:
                    log.error("%s: the process ended with status %d", ", ".join(groups[slot]), status)
    finally:
        for unfinished in running.values():
            unfinished.kill()
            unfinished.join()


def _work(worker: Worker, names: list[str], steps: MutableSequence[float], slot: int, level: int) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("parkes_im").setLevel(level)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        worker.run(names, partial(keep_pace, steps, slot))


def keep_pace(steps: MutableSequence[float], slot: int, step: float) -> None:
    """Note a training's step, and wait while it is well ahead of another. One that is at infinity takes no part."""
    steps[slot] = max(steps[slot], step)
    until = time.monotonic() + _PATIENCE
    while min(steps) + _LEAD < steps[slot] < math.inf and time.monotonic() < until:
        time.sleep(0.02)
