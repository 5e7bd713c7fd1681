"""Other people's tools, each in an environment of its own, and our outputs for them to read.

`make test-clients` installs them on first use, about 4 GB, in .clients/ or wherever PARKES_IM_CLIENTS points.
"""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from parkes_im import tasks

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("PARKES_IM_CLIENTS", ROOT / ".clients")).resolve()
# pip's arguments for each environment. The project goes beside CASA whole, so a clash of dependencies would show.
ENVIRONMENTS = {
    "casa": [
        *("casatools==6.7.0.31", "casatasks==6.7.0.31", "casadata", "six"),
        *("--constraint", str(ROOT / "constraints.txt"), "--editable", str(ROOT)),
    ],
    "readers": ["dysh==1.1.0", "sdhdf==2025.4.2", "pandas<3", "spectral-cube==0.7.0", "healpy==1.20.1"],
    "stimela": ["stimela==2.1.4"],
    "triumvirate": ["triumvirate==0.5.0"],
}
CASA_OFFLINE = """
import importlib.util, os
measures_auto_update = data_auto_update = False
skipnetworkcheck = True
measurespath = os.path.join(importlib.util.find_spec("casadata").submodule_search_locations[0], "__data__")
datapath = [measurespath]
"""
ASTROPY_OFFLINE = """
from astropy.utils import data, iers
data.conf.allow_internet = iers.conf.auto_download = False
iers.conf.iers_degraded_accuracy, iers.conf.auto_max_age = "ignore", None
"""


def installed(name):
    """The bin folder of an environment, which is made if it is missing or out of date."""
    folder, wanted = HOME / name, json.dumps([ENVIRONMENTS[name], (ROOT / "constraints.txt").read_text()])
    if not (stamp := folder / "installed.json").exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *ENVIRONMENTS[name]], check=True)
        stamp.write_text(wanted)
    return folder / "bin"


@pytest.fixture
def run_client(tmp_path):
    """Run an environment's program in the test's folder, which is also its home."""

    def run(name, program, *arguments, **variables):
        # Modules are compiled when they are first used, as few of them are.
        variables = os.environ | {"HOME": str(tmp_path), "MPLBACKEND": "Agg", "PYTHONDONTWRITEBYTECODE": ""} | variables
        command = [installed(name) / program, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    return run


@pytest.fixture
def client(tmp_path, run_client):
    """Run a script in an environment, with `given` as its variables, and return the `result` that it sets."""

    def run(name, script, **given):
        (tmp_path / "offline.py").write_text(CASA_OFFLINE)
        opening = (
            f"import json, sys; globals().update(json.loads(sys.argv[1]))\n{ASTROPY_OFFLINE * (name == 'readers')}"
        )
        closing = "with open('result.json', 'w') as file: json.dump(result, file, default=lambda array: array.tolist())"
        program = "\n".join([opening, textwrap.dedent(script), closing])
        run_client(
            name, "python", "-c", program, json.dumps(given, default=str), CASASITECONFIG=str(tmp_path / "offline.py")
        )
        return json.loads((tmp_path / "result.json").read_text())

    return run


@pytest.fixture(scope="session")
def fitsverify():
    if not shutil.which("fitsverify") and shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-q"], check=True)
        subprocess.run(["apt-get", "install", "-qy", "--no-install-recommends", "fitsverify"], check=True)
    return shutil.which("fitsverify") or pytest.fail("install fitsverify, for instance from your system's packages")


@pytest.fixture(scope="session")
def outputs(tmp_path_factory):
    """A folder in which a small mock survey has gone through the chain, in each format that can be created."""
    folder = tmp_path_factory.mktemp("outputs")
    tasks.simulate(folder / "raw.sdfits", nbeam=8, ncycle=128, nscan=3, nchan=64, truth="cl")
    tasks.convert(folder / "raw.sdfits", folder / "raw.fits", format="gbt")
    tasks.convert(folder / "raw.sdfits", folder / "raw.ms")
    for suffix in ("sdfits", "fits", "ms"):
        tasks.flagdata_sigma(folder / f"raw.{suffix}", folder / f"flagged.{suffix}")
        tasks.inpaint_spectra(folder / f"flagged.{suffix}", folder / f"filled.{suffix}", restore="outliers")
    tasks.convert(folder / "filled.sdfits", folder / "converted.fits", format="gbt")
    tasks.convert(folder / "filled.sdfits", folder / "converted.ms")
    return folder


@pytest.fixture(scope="session")
def maps(outputs):
    """The prefix of that survey's cubes and spectra."""
    tasks.bandpass(outputs / "filled.sdfits", outputs / "calibrated.sdfits")
    tasks.imaging_cl([outputs / "calibrated.sdfits"], outputs / "map", width=8)
    tasks.fgremove(outputs / "map.cube.fits", outputs / "clean.cube.fits", method="poly")
    tasks.fgremove(
        outputs / "map.healpix.fits", outputs / "clean.healpix.fits", nmodes=2, modesfile=outputs / "modes.fits"
    )
    return outputs / "map"
