import os
from pathlib import Path

import pytest

from parkes_im.errors import TaskError
from parkes_im.parallel import run_jobs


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


def test_a_cluster_that_loses_a_worker_finishes(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        errors = outcomes(tmp_path, ["a", "dies once", "bad"], scheduler=cluster.scheduler_address)
    assert errors == {"a": "", "dies once": "", "bad": "bad: truncated"}


KILLED = """
import os, time
from parkes_im.parallel import run_jobs
parent = os.getpid()
list(run_jobs(lambda job, cores: (job and os.kill(parent, 9), time.sleep(1000)), [0, 1], workers=2))
"""


def test_workers_end_with_a_killed_parent(python):
    assert python(KILLED, timeout=300).returncode == -9  # the workers hold its output open for as long as they live
