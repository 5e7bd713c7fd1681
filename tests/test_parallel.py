import os
import threading
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from parkes_im import parallel
from parkes_im.errors import TaskError
from parkes_im.parallel import core_count, ordered_map, run_jobs, usable_memory


def make_work():
    """A closure travels to the workers by value, so they need not import this file."""

    def work(path, cores):
        tried = Path(f"{path}.tried")
        if path.name == "dies" or (path.name == "dies once" and not tried.exists()):
            tried.touch()
            os._exit(1)
        if path.name == "bad":
            raise TaskError("bad: truncated")
        path.write_text(str(1 / (path.name != "bug")))

    return work


def outcomes(folder, names, **options):
    errors = {names[n]: error for n, error in run_jobs(make_work(), [folder / name for name in names], **options)}
    assert {name for name in names if (folder / name).exists()} == {name for name in names if not errors[name]}
    return errors


def test_a_failure_costs_only_its_own_job(tmp_path):
    assert outcomes(tmp_path, ["bad", "bug", "good"], workers=1) == {
        "bad": "bad: truncated",
        "bug": "unexpected ZeroDivisionError: division by zero",
        "good": "",
    }


def test_a_lost_worker_costs_only_its_own_job(tmp_path):
    errors = outcomes(tmp_path, ["dies", "a", "dies once", "bad", "b"], workers=2)
    assert "worker died" in errors.pop("dies")
    assert errors == {"a": "", "dies once": "", "bad": "bad: truncated", "b": ""}


def test_a_lost_worker_on_a_cluster_costs_only_its_own_job(tmp_path):
    distributed, dask = pytest.importorskip("distributed"), pytest.importorskip("dask")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # With no allowance for failures and no queue in the scheduler, the first death is blamed on every job.
    strict = {"distributed.scheduler.allowed-failures": 0, "distributed.scheduler.worker-saturation": float("inf")}
    with dask.config.set(strict), distributed.LocalCluster(**options) as cluster:
        errors = outcomes(tmp_path, ["dies", "a", "bad", "b"], scheduler=cluster.scheduler_address)
    assert "worker died" in errors.pop("dies")
    assert errors == {"a": "", "bad": "bad: truncated", "b": ""}


IN_A_POOL = """
import multiprocessing
from parkes_im.parallel import run_jobs
def survey(_):
    return sorted(run_jobs(lambda job, cores: None, [0, 1], workers=2))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(survey, [0]) == [[(0, ""), (1, "")]])
"""


def test_jobs_run_inside_a_multiprocessing_pool(python):
    assert python(IN_A_POOL).stdout == "True\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores", "gigabytes"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 << 30}, 3, 8),  # Docker
        ("0::/job/step", {"job/memory.max": 3 << 30, "job/step/memory.max": "max", "cpu.max": "max 100000"}, 2, 3),
        ("0::/user", {"user/memory.high": 1 << 30}, 1, 1),  # systemd
        (
            "4:memory:/slurm/job\n2:cpu,cpuacct:/docker/absent",
            {
                "memory/slurm/job/memory.limit_in_bytes": 32 << 30,
                "cpu,cpuacct/cpu.cfs_quota_us": 400000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            4,
            32,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64, 256),
    ],
)
def test_control_groups_limit_cores_and_memory(tmp_path, monkeypatch, membership, files, cores, gigabytes):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(parallel, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(parallel, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 64 << 20}.get)
    assert (core_count(), usable_memory()) == (cores, gigabytes << 30)


@pytest.mark.parametrize("workers", [1, 2])
def test_overlapping_calls_leave_the_callers_libraries_as_they_were(workers):
    def threads(_=None):
        blas = (pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return [torch.get_num_threads(), *blas]

    def second_caller():
        results = ordered_map(threads, range(9), workers)
        seen.append(next(results))
        started.set()
        first_ended.wait(60)
        list(results)

    seen, started, first_ended, own = [], threading.Event(), threading.Event(), torch.get_num_threads()
    with threadpool_limits(2, user_api="blas"):
        torch.set_num_threads(2)
        before = threads()
        first, second = ordered_map(threads, range(2), workers), threading.Thread(target=second_caller)
        seen.append(next(first))
        second.start()
        started.wait(60)
        seen.extend(first)
        first_ended.set()
        second.join()
        after = threads()
        torch.set_num_threads(own)
    assert seen == [[1] * len(before)] * 3
    assert after == before


KILLED = """
import os, time
from parkes_im.parallel import run_jobs
parent = os.getpid()
list(run_jobs(lambda job, cores: (job and os.kill(parent, 9), time.sleep(1000)), [0, 1], workers=2))
"""


def test_workers_end_with_a_killed_parent(python):
    assert python(KILLED, timeout=300).returncode == -9  # the workers hold its output open for as long as they live
