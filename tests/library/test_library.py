import re
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from matplotlib.figure import Figure

import parkes_im as pim
from parkes_im import tasks

ROOT = Path(__file__).parents[2]
FREQ = np.linspace(800e6, 820e6, 64)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the examples of docs/library.md leave, and the folder in which they ran."""
    folder, names = tmp_path_factory.mktemp("page"), {}
    (folder / "example_data").symlink_to(ROOT / "example_data")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("parkes_im.pipeline.reduce.write_report", lambda path, *_: path.touch())
        patch.setattr("parkes_im.parallel._usable_cores", lambda: 1)
        for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL):
            exec(example, names)
    return names | {"folder": folder}


def test_the_library_gives_the_numbers_and_the_record_of_reduce(page, tmp_path, monkeypatch):
    monkeypatch.setattr("parkes_im.pipeline.reduce.write_report", lambda path, *_: path.touch())
    nights = sorted(ROOT.glob("example_data/*.sdfits"))
    tasks.reduce(nights, tmp_path / "a", model="statistical", width=2, split="day", nmodes=4, deltaell=150, workers=1)
    ours, theirs = (pim.read_cube(path) for path in (page["folder"] / "half1.fits", tmp_path / "a.half1.clean.fits"))
    np.testing.assert_array_equal(ours.data, theirs.data)
    assert ours.processing == theirs.processing
    assert list(ours.processing) == ["flagdata_sigma", "inpaint_spectra", "bandpass", "gridding", "fgremove"]
    np.testing.assert_allclose(page["power"].cl, fits.getdata(tmp_path / "a.cl.fits", "CL")["CL"], rtol=1e-5)


def test_plain_arrays_are_flagged_filled_and_calibrated(page):
    assert page["masked"].mask[50:60, 40].all()
    assert page["masked"].mask.mean() < 0.01
    assert page["own_flags"].mask.sum() == 10
    np.testing.assert_allclose(page["filled"][50:60, 40], page["waterfall"][50:60, 40] / 2, rtol=0.05)
    assert not page["filled"].mask.any()
    assert page["in_kelvin"].std() == pytest.approx(25 * 0.01, rel=0.05)
    assert page["residual"].std() == pytest.approx(0.01 * page["waterfall"].mean(), rel=0.05)


def test_ones_own_cleaner_is_corrected_for_its_loss_and_no_other_cleaner_is(page):
    found, true = (
        fits.getdata(page["folder"] / name, "CL") for name in ("survey.cl.fits", "example_data/night.truth.fits")
    )
    assert (found["TRANSFER"][1:3] < 0.95).all()
    assert (np.abs(found["CL"] - true["CL"][: len(found)]) < 3 * found["CL_ERR"])[1:3].all()
    halves = [pim.read_cube(page["folder"] / f"survey.half{n}.healpix.fits") for n in (1, 2)]
    options = {"mask": page["not_the_source"], "deltaell": 150, "transfer": page["folder"] / "loss.fits"}
    same = pim.measure(*pim.clean(halves, method=page["plain_pca"]), **options)
    np.testing.assert_allclose(same.cl, found["CL"], rtol=1e-3)
    with pytest.raises(pim.TaskError, match=r"method=plain_pca:.* against lambda:"):
        pim.measure(*pim.clean(halves, method=lambda *given: 0.9 * page["plain_pca"](*given)), **options)


def test_a_mask_may_be_an_array_or_a_function(page):
    halves, grid = page["halves"], page["halves"][0].grid
    south = grid.vectors[:, 2] < np.median(grid.vectors[:, 2])
    edge = np.degrees(np.arcsin(np.median(grid.vectors[:, 2])))
    by_array = pim.measure(*halves, mask=south)
    assert not by_array.mask[~south].any()
    np.testing.assert_array_equal(by_array.cl, pim.measure(*halves, mask=lambda ra, dec: dec < edge - 1e-9).cl)


def test_written_spectra_keep_their_record_for_the_tasks(page, tmp_path):
    pim.write(page["kelvin"][0], tmp_path / "kelvin.sdfits")
    back = pim.read_spectra(tmp_path / "kelvin.sdfits", beam="2~3")
    assert back.processing == page["kelvin"][0].processing
    np.testing.assert_array_equal(back[0].data, page["kelvin"][0][0].data[1:3])
    with pytest.raises(pim.TaskError, match="already been run"):
        tasks.bandpass(tmp_path / "kelvin.sdfits", tmp_path / "twice.sdfits")
    with pytest.raises(pim.TaskError, match="exists"):
        pim.write(back, tmp_path / "kelvin.sdfits")


def test_plots_give_their_figure_and_objects_a_short_repr(page):
    for things in (page["halves"], [page["maps"]], [page["power"], page["own_power"]], [page["raw"][0][1]]):
        assert isinstance(pim.plot(*things), Figure)
        assert all(len(repr(thing)) < 500 for thing in things)
    assert "scan 2, spw 0, beam 3" in pim.plot(page["raw"][0], scan=2, beam=3).get_suptitle()


def test_an_array_has_no_tsys_unless_it_is_given_one():
    data = np.random.default_rng(0).normal(100, 1, (80, 64))
    assert pim.calibrate(data, FREQ / 1e6 * units.MHz, workers=1).std() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: pim.flag(data), "needs freq="),
        (lambda data: pim.flag(data.T, FREQ), "its 20 channels"),
        (lambda data: pim.flag(data, FREQ / 1e6), "must be in Hz"),
        (lambda data: pim.flag(data, FREQ, nsigm=3), "did you mean nsigma"),
        (lambda data: pim.flag(data, FREQ, nsigma=-1), "above zero"),
        (lambda data: pim.flag(data, FREQ, mode=lambda data, flagged, freq: data), "not bool"),
        (lambda data: pim.flag("night.sdfits"), "not str"),
        (lambda data: pim.grid(data), "its pointing"),
        (lambda data: pim.measure(data), "not ndarray"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(pim.TaskError, match=cause):
        call(np.ones((20, 64)))


def test_the_import_is_light_and_every_name_is_documented(python):
    assert python("import sys, parkes_im; sys.exit('numpy' in sys.modules)").returncode == 0
    assert all(getattr(pim, name).__doc__ for name in pim.__all__)
