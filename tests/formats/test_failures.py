"""A run that stops while casacore or HDF5 is writing leaves its input and the earlier output whole."""

import re
import shutil
import signal
import sys

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import flagdata

# Sends itself a signal after the first block is written, or else runs with a limit on the size of files.
STOPPED = """
import os, resource, sys
from parkes_im.formats import ms, sdhdf
from parkes_im.cli.main import run

def stopping(write):
    return lambda *arguments, **options: (write(*arguments, **options), os.kill(os.getpid(), number))

if (number := int(sys.argv[1])) > 64:
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))
else:
    ms.MsEditor.write, sdhdf.SdhdfEditor.write = stopping(ms.MsEditor.write), stopping(sdhdf.SdhdfEditor.write)
run(sys.argv[2:])
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["sdhdf", "ms"])
def files(request, tmp_path, write_sdhdf, read_all):
    """An input with two blocks, and an earlier output."""
    infile = write_sdhdf(np.ones((1, 64, 2, 512), "f4"), bands=2)
    if request.param == "ms":
        create(tmp_path / "in.ms", read_all(infile), "ms")
        infile = tmp_path / "in.ms"
    (shutil.copytree if infile.is_dir() else shutil.copy)(infile, outfile := infile.with_stem("out"))
    return infile, outfile


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal(python, files, tmp_path, number):
    before = contents(tmp_path)
    done = python(STOPPED, int(number), "flagdata", f"infile={files[0]}", f"outfile={files[1]}", "--overwrite")
    assert before.items() <= contents(tmp_path).items()
    if number == signal.SIGINT:
        assert (done.returncode, done.stderr.strip()) == (130, "error: interrupted; no unfinished output was kept")
        assert contents(tmp_path) == before
    else:
        assert done.returncode == -number
        assert flagdata(*files, overwrite=True)["fraction"] == 1
        assert not list(tmp_path.glob(".*"))


FAILED_WRITES = """
import gc, resource, sys
from pathlib import Path
from parkes_im.formats.spectra import create, open_spectra

def edit(spectra, path):
    with spectra.edit(path, marks=True) as editor:
        editor.add_history("x" * 3000000)

def convert(spectra, path):
    create(path, map(spectra.read, spectra.layouts), "ms")

with open_spectra(sys.argv[1]) as spectra:
    for write, limit in (convert, 3000), (convert, 600000), (convert, 1500000), (edit, 2500000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            write(spectra, Path(f"{sys.argv[1]}.{limit}"))
        except OSError as error:
            print(error.strerror)
        gc.collect()
"""


def test_python_outlives_a_measurement_set_that_cannot_be_written(python, tmp_path):
    create(tmp_path / "in.ms", [make_scan(np.ones((4, 2, 64, 1024), "f4"))], "ms", marks=False)
    done = python(FAILED_WRITES, tmp_path / "in.ms")
    assert done.returncode == 0, done.stderr
    assert len(re.findall("too large|quota", done.stdout)) == 4


def test_what_a_measurement_set_needs_is_named(tmp_path, block, read_all, monkeypatch):
    create(tmp_path / "in.ms", [block], "ms")
    monkeypatch.setitem(sys.modules, "casacore.tables", None)
    for attempt in lambda: read_all(tmp_path / "in.ms"), lambda: create(tmp_path / "out.ms", [block], "ms"):
        with pytest.raises(TaskError, match=r"\.ms: a MeasurementSet needs python-casacore.*conda install"):
            attempt()


@pytest.mark.parametrize("task", ["flagdata", "convert format=ms"])
def test_a_quota(python, files, tmp_path, task):
    """An SDHDF file can be copied, but cannot grow; a MeasurementSet's samples do not fit."""
    before, (infile, outfile) = contents(tmp_path), files
    limit = infile.stat().st_size + 500 if infile.is_file() and task == "flagdata" else 200000
    done = python(STOPPED, limit, *task.split(), "spw=0~1", f"infile={infile}", f"outfile={outfile}", "--overwrite")
    assert done.returncode == 1, done.stderr
    assert re.fullmatch(f"error: {re.escape(str(outfile))}: .*(too large|quota).*", done.stderr.strip())
    assert contents(tmp_path) == before
