"""Helpers speed a task up and change nothing else."""

import os
import signal
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from parkes_im import tasks
from parkes_im.pipeline import cores, helpers
from parkes_im.pipeline.helpers import offload


def helper_pid():
    """Wait until a helper takes calls."""
    deadline = time.monotonic() + 120
    while (pid := offload(os.getpid)) == os.getpid():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return pid


def test_arrays_go_and_come_back_whole_whatever_is_printed(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # not a string, as scripts often leave it
    large, small = np.arange(3e6).reshape(-1, 1000)[:, ::2], np.arange(3, dtype="u1")
    with helpers.helpers(1):
        pid = helper_pid()
        offload(print, "a library speaks", flush=True)
        np.testing.assert_array_equal(offload(np.negative, large), -large)
        np.testing.assert_array_equal(offload(np.flip, small, axis=0), [2, 1, 0])
        assert offload(os.getpid) == pid
    assert not psutil.pid_exists(pid)
    assert offload(os.getpid) == os.getpid()


def test_an_error_is_raised_here_as_itself():
    with helpers.helpers(1):
        helper_pid()
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            offload(np.linalg.inv, np.zeros((2, 2)))


def test_the_call_of_a_killed_helper_is_made_here():
    with helpers.helpers(1):
        os.kill(helper_pid(), signal.SIGKILL)
        assert offload(os.getpid) == os.getpid()


@pytest.mark.parametrize("program", ["/no/such/python", "false"])
def test_work_goes_on_if_no_helper_starts(monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    with helpers.helpers(2):
        assert offload(os.getpid) == os.getpid()


def test_a_helper_ends_with_its_killed_parent(python):
    code = """
import os
from parkes_im.pipeline.helpers import helpers, offload
with helpers(1):
    while (pid := offload(os.getpid)) == os.getpid():
        pass
    print(pid, flush=True)
    os.kill(os.getpid(), 9)
"""
    pid, deadline = int(python(code, timeout=120).stdout), time.monotonic() + 30
    while pid in (each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != "zombie"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_small_input_starts_none(noise_file):
    before = set(psutil.Process().children())
    with cores.helped([noise_file], 8):
        assert set(psutil.Process().children()) <= before


def test_the_tasks_give_the_same_bits_with_and_without_them(tmp_path, monkeypatch, read_scans):
    source, received, receive = tmp_path / "raw.sdfits", [], helpers._Line.receive
    tasks.simulate(source, nbeam=3, nscan=2, ncycle=100, nchan=200, rfi=0.2, truth="cl")
    monkeypatch.setattr(helpers._Line, "receive", lambda line: received.append(1) or receive(line))

    @contextmanager
    def once_ready(count, *modules):
        with helpers.helpers(count, *modules):
            if count:
                helper_pid()
            received.clear()
            yield

    monkeypatch.setattr(cores, "helpers", once_ready)
    monkeypatch.setattr(cores, "_INPUT_BYTES", 1)
    for task in (tasks.flagdata_sigma, tasks.inpaint_spectra, tasks.bandpass, tasks.fgremove):
        outputs, summaries = [tmp_path / f"{task.__name__}{workers}.sdfits" for workers in (1, 2)], set()
        for workers, output in enumerate(outputs, 1):
            summaries.add(repr(task(source, output, workers=workers) | {"outfile": None}))
            assert bool(received) == (workers == 2)
        assert len(summaries) == 1
        for alone, helped in zip(*map(read_scans, outputs), strict=True):
            for part in ("data", "flagged", "restored"):
                np.testing.assert_array_equal(getattr(alone, part), getattr(helped, part))
        source = outputs[0]
