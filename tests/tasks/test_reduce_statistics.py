"""reduce from spectra to the amplitude, against the single tasks and the library."""

import numpy as np
import pytest
from astropy.io import fits

import parkes_im as pim
from parkes_im import shell, tasks
from parkes_im.errors import TaskError
from parkes_im.power.choice import StatisticSettings
from parkes_im.runtime.settings import from_keywords

BINS = {"kmin": 0.2, "kmax": 0.8, "nbins": 3}
MODEL = {"galbias": 1, "fitkmax": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    shape = {"nbeam": 8, "npol": 1, "ncycle": 64, "nchan": 32, "nscan": 3, "epochs": 2, "cycletime": 9}
    quiet = {"noisescale": 0.02, "rfi": 0, "standingwaves": False}
    tasks.simulate(folder / "night.sdfits", truth="cl", galaxies=0.01, workers=1, **shape, **quiet)
    (folder / "k.txt").write_text("\n".join(f"{k} {100 * k**-1.5}" for k in np.geomspace(1e-4, 100, 50)))
    return folder


@pytest.fixture(scope="module")
def reduced(folder):
    given = {"infiles": f"{folder}/night.?.sdfits", "outfile": folder / "all", "skip": "flag,restore", "nmodes": 2}
    given |= {"cross": folder / "night.galaxies.fits", "randoms": folder / "night.randoms.fits", "split": "day"}
    given |= {"statistics": "all", "nmocks": 4, "matterfile": folder / "k.txt", "workers": 1}
    shell.tput("reduce", folder / "survey.par", **given, **BINS, **MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
        return shell.go(folder / "survey.par")


@pytest.fixture(scope="module")
def objects(folder, reduced):
    galaxies, randoms = (pim.read_catalogue(folder / f"night.{name}.fits") for name in ("galaxies", "randoms"))
    return pim.read_cube(folder / "all.clean.fits"), galaxies, randoms


def test_one_parameter_file_gives_a_detection_and_null_tests_that_do_not(folder, reduced):
    assert reduced["pk"]["signal_loss"] == reduced["stack"]["signal_loss"] == "corrected"
    assert min(reduced["fit"]["pk"]["significance"], reduced["stack"]["significance"]) > 4
    assert {test["kind"] for test in reduced["nulls"]} == reduced["jackknife_err"].keys() == {"cl", "pk", "stack"}
    assert "splits (1 - 2) x galaxies" in {test["name"] for test in reduced["nulls"]}
    assert min(test["probability"] for test in reduced["nulls"]) > 1e-4
    assert fits.getdata(folder / "all.cl.fits", "FIT")["VALUE"][0] == reduced["fit"]["cl"]["value"]


def test_the_single_tasks_give_the_same_with_its_transfer_function(folder, reduced, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    given = {"cross": folder / "night.galaxies.fits", "randoms": folder / "night.randoms.fits"}
    given |= {"transfer": folder / "all.transfer.fits", "matterfile": folder / "k.txt", **MODEL}
    spatial = tasks.power_spectrum(folder / "all.clean.fits", tmp_path / "a", **given, **BINS)
    angular = tasks.imaging_cl(folder / "all.clean.fits", tmp_path / "b", workers=1, **given)
    for kind, summary in (("pk", spatial), ("cl", angular)):
        assert summary["fit"]["value"] == pytest.approx(reduced["fit"][kind]["value"], rel=1e-4)


def test_the_library_gives_the_same(folder, reduced, objects, tmp_path):
    (cube, galaxies, randoms), transfer = objects, folder / "all.transfer.fits"
    power = pim.power_spectrum(cube, galaxies, randoms=randoms, transfer=transfer, **BINS)
    fit = pim.fit(power, matterfile=folder / "k.txt", **MODEL)
    stack = pim.stack(*objects, transfer=transfer)
    nulls = pim.null_tests(cube, galaxies, randoms=randoms, workers=1)
    assert fit.value == pytest.approx(reduced["fit"]["pk"]["value"], rel=1e-4)
    assert pim.fit(power, matter=lambda perp, par: 200 * np.hypot(perp, par) ** -1.5, **MODEL).value == pytest.approx(
        fit.value / 2, rel=1e-3
    )
    with pytest.raises(TaskError, match="one of linear, halofit"):
        pim.fit(power, matter="nonlinear")
    assert stack.peak[0] == pytest.approx(reduced["stack"]["peak"], rel=1e-4)
    assert nulls[0].chi2 == pytest.approx(reduced["nulls"][0]["chi2"], rel=1e-4)
    assert "Omega_HI b r" in pim.plot(power, fit).get_suptitle()
    assert all(pim.plot(thing).axes for thing in (stack, nulls, pim.read_transfer(transfer)))
    pim.write(power, tmp_path / "pk.fits")
    np.testing.assert_array_equal(pim.read_spatial_spectra(tmp_path / "pk.fits")[0].pk, power.pk)


@pytest.mark.parametrize(
    ("ending", "kind"), [("pk", "P(k)"), ("stack", "stack"), ("nulls", "null tests"), ("transfer", "transfer function")]
)
def test_plotdata_draws_each_product(folder, reduced, tmp_path, ending, kind):
    assert tasks.plotdata(folder / f"all.{ending}.fits", tmp_path / "a.png")["kind"] == kind


def test_signal_loss_takes_a_saved_file_of_reduce_that_asks_for_no_mocks(tmp_path):
    shell.tput("reduce", tmp_path / "a.par", infiles="a.fits", outfile="a", width=3)
    task, given = shell.tget(tmp_path / "a.par", "signal_loss")
    assert (task.resolve(given)["width"], task.resolve(given)["nmocks"]) == (3, task.parameters["nmocks"].default)


@pytest.mark.parametrize(
    ("given", "kinds"),
    [({"apodize": 1}, []), ({"kmax": 1}, ["pk", "pk2d"]), ({"aperture": 1}, ["stack"]), ({"statistics": "fit"}, [])],
)
def test_a_statistic_s_parameter_is_never_ignored(given, kinds):
    assert list(from_keywords(StatisticSettings, given).further(galaxies=True)) == kinds


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"statistics": "stack"}, "needs galaxies"), ({"cosmology": "Plank"}, "Plank"), ({"nmocks": 1}, "at least 2")],
)
def test_wrong_settings_cost_no_work(folder, tmp_path, given, cause):
    with pytest.raises(TaskError, match=cause):
        tasks.reduce(folder / "night.1.sdfits", tmp_path / "out", **given)
    assert not list(tmp_path.iterdir())
