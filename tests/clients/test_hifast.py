"""HiFAST, FAST's usual pipeline, on the same raw files as importfast. It needs Python 3.9, which micromamba fetches."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
from astropy.coordinates import SkyCoord

from parkes_im import tasks
from parkes_im.pipeline.stream import blocks

ROOT = Path(__file__).resolve().parents[2]
RAW = runpy.run_path(str(ROOT / "tests/fast/raw_night.py"))
MJD = 59000.65  # within the table of the Earth's rotation that its old astropy carries
OFFLINE = """
import json, runpy, sys
from astropy.utils import data, iers
data.conf.allow_internet = iers.conf.auto_download = False
"""
POSITIONS = """
from hifast.core.radec import get_radec
found = get_radec(sys.argv[1])
json.dump([[list(found[f"{name}{beam}"]) for beam in range(1, 20)] for name in ("ra", "dec")], open("radec.json", "w"))
"""


@pytest.fixture
def hifast(tmp_path):
    """Run a script in its Python, offline, in the test's folder."""
    folder = Path(os.environ.get("PARKES_IM_CLIENTS", ROOT / ".clients")).resolve() / "hifast"
    if not list(folder.glob("lib/python3.9/site-packages/hifast-1.4rc3.dist-info")):
        micromamba = shutil.which("micromamba") or pytest.fail("install micromamba, which fetches Python 3.9")
        subprocess.run(
            [micromamba, "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.9", "pip"], check=True
        )
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "hifast==1.4rc3"], check=True)

    def run(script, *arguments):
        variables = os.environ | {"HOME": str(tmp_path), "HIFAST_GENERAL_OFFLINE": "1", "MPLBACKEND": "Agg"}
        command = [folder / "bin/python", "-c", OFFLINE + script, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    return run


def test_positions_of_all_19_beams(hifast, tmp_path):
    """On a slew from 5 to 35 degrees from the zenith, with a platform that tilts and a receiver that turns."""
    night = RAW["RawObservation"](rows=40, mjd=MJD, nchan=16, diode=(0, 0, 1))
    night.times = MJD + np.arange(40) / 86400  # whole milliseconds, as the table has them
    zenith, azimuth = np.radians(np.linspace(5, 35, 40)), np.linspace(0, 6, 40)
    night.centre = -161.8 * np.c_[np.sin(zenith) * np.sin(azimuth), np.sin(zenith) * np.cos(azimuth), np.cos(zenith)]
    paths, cabin = night.write(tmp_path, range(1, 20))
    book = openpyxl.load_workbook(cabin)
    angles = np.random.default_rng(0).uniform(-1, 1, (40, 4)) * [0.05, 0.4, 0.4, 1.3]
    for (row, column), angle in np.ndenumerate(angles):
        book.active.cell(row + 2, column + 5, float(angle))
    book.save(cabin)

    hifast(POSITIONS, cabin)
    tasks.importfast(paths, tmp_path / "night.sdfits", pointing=cabin)
    ((_, scan),) = blocks([tmp_path / "night.sdfits"])
    theirs = SkyCoord(*json.loads((tmp_path / "radec.json").read_text()), unit="deg")
    apart = theirs.separation(SkyCoord(scan.layout.lon, scan.layout.lat, unit="deg")).arcsec
    print(f"positions differ by at most {apart.max():.2f} arcsec")
    assert apart.max() < 3


def test_temperatures(hifast, tmp_path):
    night = RAW["RawObservation"](rows=200, nchan=2048, band=(1250e6, 1450e6), diode=(0, 2, 18))
    source = 5 * np.exp(-0.5 * ((np.arange(200)[:, None] - 111) / 3) ** 2) * (night.freq / 1.35e9) ** -2
    paths = night.write_beam(tmp_path, 7, night.counts(7, source), 100)
    (tmp_path / "Tcal/20220619").mkdir(parents=True)
    table = RAW["write_tcal"](tmp_path / "Tcal/20220619/CAL.20220619.high.W.fits", 65536)
    pattern = "-d 0 -m 2 -n 18 --noise_date 20220619 --frange 1270 1430 --outdir theirs"
    hifast("runpy.run_module('hifast.sep', run_name='__main__', alter_sys=True)", paths[0], *pattern.split())
    with h5py.File(next((tmp_path / "theirs").glob("*specs_T.hdf5"))) as file:
        freq, theirs = 1e6 * file["S/freq"][:], file["S/Ta"][:][:, ~file["S/is_on"][:]]

    tasks.importfast(paths, tmp_path / "night.sdfits", tcalfile=table)
    tasks.bandpass(tmp_path / "night.sdfits", tmp_path / "kelvin.sdfits")
    (ours,) = (scan for _, scan in blocks([tmp_path / "kelvin.sdfits"]) if not scan.layout.diode)
    shared = np.searchsorted(ours.layout.freq, freq - 1)
    assert ours.layout.freq[shared] == pytest.approx(freq, abs=1)

    # HiFAST keeps the system temperature, so the two are compared on the source, in each quarter of the band.
    profile = source[night.fired == 0, 1024] - source[night.fired == 0, 1024].mean()
    mine, other = (np.einsum("t,ptc->pc", profile, each) for each in (ours.data[0][..., shared], theirs))
    ratios = [mine[:, part].mean(1) / other[:, part].mean(1) for part in np.array_split(np.arange(freq.size), 4)]
    print(f"temperatures differ by at most {np.abs(np.subtract(ratios, 1)).max():.2%}")
    assert ratios == pytest.approx(np.ones((4, 2)), abs=0.01)
