"""Files written by an earlier release still open, and give what they gave it. make.py says how they were made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from parkes_im import tasks
from parkes_im.formats.cubes import read_cube
from parkes_im.restoration import kriging, overview
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format1.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("results.json").read_text())


def cross_halves(**options):
    halves = {"infiles": "survey.half1.clean.fits", "cross": "survey.half2.clean.fits"}
    return tasks.imaging_cl(**halves, outfile="again", deltaell=150, workers=1, **options)["bands"]


def column(bands, name):
    return np.array([band[name] for band in bands], float)


def test_cubes_give_their_cl():
    """Barely measured voxels now count less, which moves C_l by a small part of its error."""
    stored = fits.getdata("survey.cl.fits", "CL")
    assert np.abs((column(cross_halves(), "cl") - stored["CL"]) / stored["CL_ERR"]).max() < 0.1


def test_cubes_take_their_transfer_function(results):
    bands = cross_halves(transfer="loss.fits")
    for name, tolerance in {"cl": 0.03, "transfer": 1e-3}.items():
        np.testing.assert_allclose(column(bands, name), column(results["corrected"], name), rtol=tolerance)


def test_a_wcs_cube_keeps_its_values_and_weights():
    cube, stored = read_cube("survey.cube.fits"), fits.getdata("survey.cube.fits")
    assert (cube.unit, cube.specsys, len(cube.scans)) == ("K", "BARYCENT", 6)
    np.testing.assert_array_equal(cube.data.ravel(), stored.ravel())
    np.testing.assert_allclose(cube.weight.ravel(), fits.getdata("survey.weight.fits").ravel(), rtol=1e-6)


def test_a_cube_gives_its_modes_again():
    tasks.fgremove("survey.healpix.fits", "clean.fits", "svd", nmodes=2, modesfile="again.fits", workers=1)
    stored, again = (
        fits.getdata(name, "MODES")["MODES"].reshape(2, -1) for name in ("survey.modes.fits", "again.fits")
    )
    np.testing.assert_allclose(np.abs(again @ stored.T), stored @ stored.T, atol=1e-4)


@pytest.mark.parametrize("name", ["survey.cl.fits", "survey.modes.fits", "loss.fits"])
def test_tables_are_recognised_and_drawn(name):
    tasks.plotdata(name, "picture.png")
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


def test_restored_spectra_keep_their_values_and_marks(read_scans):
    (scan,), stored = read_scans(Path("restored.sdfits")), np.load("spectra.npz")
    assert scan.restored.any()
    for name, found in {"data": scan.data, "restored": scan.restored, "freq": scan.layout.freq}.items():
        np.testing.assert_array_equal(found, stored[name])


@pytest.fixture
def released_guess(monkeypatch):
    """The release's first guess made three whole rounds of filtering. Given that, its networks do as they did."""
    for name, value in {"ROUNDS": 3, "SETTLED": -1, "FAINT": -1}.items():
        monkeypatch.setattr(kriging, name, value)
    monkeypatch.setattr(overview, "CHANCE", 0)


@pytest.mark.parametrize("name", ["compact", "lama"])
def test_a_model_gives_its_fills(name, released_guess):
    stored = np.load("spectra.npz")
    filled = restore(stored["data"], stored["restored"], load_model(f"{name}.safetensors"))[0]
    noise = np.diff(stored["data"], axis=2).std() / 2**0.5
    np.testing.assert_allclose(filled, stored[name], atol=0.01 * noise, rtol=0)


def test_training_resumes_from_a_checkpoint_on_its_patches(results, released_guess):
    settings = {"width": 2, "batchsize": 2, "learningrate": 0.01, "nvalid": 4, "device": "cpu"}
    summary = tasks.train_inpaint("patches.h5", "compact.safetensors", niter=12, resume=True, **settings)
    assert {name: summary[name] for name in results["resumed"]} == pytest.approx(results["resumed"], abs=2e-3)


def test_a_parameter_file_keeps_its_values(cli):
    shown = cli("go", "survey.par", "--inp")
    wanted = {"taskname = reduce", "width = 4", "split = day", "deltaell = 150", "nmodes = 2", "skip = flag"}
    assert wanted <= set(shown.stdout.splitlines()), shown.stderr
