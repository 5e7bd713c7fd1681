"""What many tests share."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import settings

from parkes_im.cli import main as command_line
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.imaging.gridding import Accumulator, weigh_scan
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.provenance import Source
from parkes_im.scan import make_scan

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def noise_file(tmp_path):
    """Scans 1 and 2 of 3 beams, 2 polarisations, 20 cycles and 32 channels, from 2016/09/15/12:00:00."""
    rng, path = np.random.default_rng(0), tmp_path / "noise.sdfits"
    times = 57646.5 + np.arange(40).reshape(2, 20) * 4.5 / 86400
    data = rng.normal(100, 1, (2, 3, 2, 20, 32)).astype("f4")
    create(path, [make_scan(data[i], scan=i + 1, mjd=times[i], field=f"F{i}") for i in range(2)], marks=False)
    return path


@pytest.fixture
def read_scans():
    def read(path):
        with open_spectra(path) as spectra:
            return [spectra.read(layout) for layout in spectra.layouts]

    return read


@pytest.fixture
def cli(capsys):
    """Run `parkes-im` in this process."""

    def run(*args):
        status = 0
        try:
            command_line.run([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(args, status, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    """Run Python code in a fresh process, with no stdin."""

    def run(code, *args, **options):
        command = [sys.executable, "-c", code, *map(str, args)]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="session")
def grid():
    def maps_of(*scans, **settings):
        settings = MapSettings(**{"outframe": "TOPO", "beamfwhm": 0.4, "beamindex": 0, "avoid": 0} | settings)
        total = Accumulator(plan := plan_maps([Source("mock", [scan.layout for scan in scans])], settings))
        for scan in scans:
            total.add(weigh_scan(plan, scan, "mock"))
        return total.maps()

    return maps_of
