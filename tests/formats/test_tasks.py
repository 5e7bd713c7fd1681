"""Every task that takes spectra gives one result, whatever the format and whatever lies under the flags."""

from functools import cache

import h5py
import numpy as np
import pytest
from astropy.io import fits
from matplotlib.image import imread

from parkes_im import tasks
from parkes_im.formats.spectra import create

FORMATS = ["atnf", "gbt", "ms", "sdhdf"]
SHAPE = 4, 48, 2, 32  # beam, cycle, pol, channel; there are two windows
RA, DEC = 20 + 0.4 * np.arange(SHAPE[1]), -5 + 1.0 * np.arange(SHAPE[0])[:, None]
BANDPASS = 100 + 10 * np.cos(np.arange(SHAPE[3]) / 9)
ONE = {"beam": "1", "pol": "XX", "spw": "0"}
MAPS = {"spw": "0", "width": 8, "outframe": "TOPO", "beamfwhm": "1deg"}
CHAIN = MAPS | {"tsys": 65, "nmodes": 1, "workers": 1}

# The parameters of each call; for those that write no spectra, also the name of the output.
REWRITES = {
    "flagdata": {"spw": "1:3~5", "beam": "2"},
    "flagdata_sigma": {},
    "flagdata_sigma paper": {"mode": "paper"},
    "inpaint_spectra": {"beam": "1,3,4", "pol": "XX"},
    "bandpass": {"tsys": 65},
    "fgremove": {"nmodes": 2},
    "fgremove poly": {"method": "poly"},
    "fgremove ica": {"method": "ica", "nmodes": 2, "spw": "0"},
    "convert": {"format": "gbt", "beam": "1~4"},
}
OTHERS = {
    "extract_patches": ("patches.h5", {"size": 16}),
    "imaging_cl": ("map", MAPS),
    "assess_inpaint": ("scores", ONE | {"models": "statistical", "classical": "svd", "fractions": 0.1}),
    "plotdata": ("picture.png", ONE),
    "reduce": ("reduced", CHAIN),
    "signal_loss": ("loss.fits", CHAIN | {"nmocks": 4, "skip": "clean"}),
}
SLOW = {"reduce": ["ms"], "signal_loss": ["sdhdf"]}  # they only chain the others, so each tries one format


def test_no_task_that_takes_spectra_is_left_out():
    selecting = {name for name in tasks.__all__ if getattr(tasks, name).selects}
    assert selecting <= {*REWRITES, *OTHERS, "listobs"}


def scene():
    """A bandpass with noise and some RFI. Beam 3 is wholly flagged, and beam 4 is constant."""
    rng = np.random.default_rng(0)
    data = BANDPASS * rng.normal(1, 0.002, SHAPE)
    data[:, 20:23, :, 11] += 30
    data[3] = 100
    flags = rng.random(SHAPE) < 0.05
    flags[2] = flags[:, 7] = flags[..., 19] = True
    return data.astype("f4"), flags


@pytest.fixture(scope="module")
def survey(tmp_path_factory, sdhdf_maker, read_all):
    """The scene as a file of a format. With a seed, its flags lie on arbitrary bits and on the worst numbers."""

    @cache
    def write(format, seed=None):
        (data, flags), folder = scene(), tmp_path_factory.mktemp("survey")
        if seed is not None:
            rng = np.random.default_rng([seed, FORMATS.index(format)])
            worst = rng.choice(np.array([0, 1e30, -3e38, np.nan, np.inf], "f4"), SHAPE)
            poison = np.where(rng.random(SHAPE) < 0.5, worst, rng.integers(0, 2**32, SHAPE, "u4").view("f4"))
            data = np.where(flags, poison, data)
        source = sdhdf_maker(folder / "source", data, bands=2, ra=RA, dec=DEC, flags=flags[..., None])
        if format == "sdhdf":
            return source.rename(folder / "survey")
        create(folder / "survey", read_all(source), format, marks=False)
        return folder / "survey"

    return write


def call(name, infile, outfile, parameters):
    task = getattr(tasks, name.split()[0])
    return task([infile] if "infiles" in task.parameters else infile, outfile, **parameters)


def numbers(summary):
    """Every number in a summary, however deep."""
    if isinstance(summary, dict):
        summary = [value for key, value in summary.items() if "seconds" not in key]
    if isinstance(summary, list):
        return [number for value in summary for number in numbers(value)]
    return [summary] if isinstance(summary, int | float) else []


def arrays(path):
    """The numbers that a product holds."""
    if path.suffix == ".png":
        return [imread(path)]
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            return [file[name][()] for name in names if getattr(file[name], "dtype", np.dtype("S")).kind in "fiub"]
    if path.suffix != ".fits":
        return []
    found = []
    with fits.open(path, memmap=False) as file:
        for data in (hdu.data for hdu in file if hdu.data is not None):
            found += [data[name] for name in data.names] if data.dtype.names else [data]
    return [array for array in found if array.dtype.kind in "fiub"]


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    """A call's summary and output, with true values under the flags."""

    @cache
    def run(name):
        filename, parameters = OTHERS.get(name) or ("out", REWRITES[name])
        outfile = tmp_path_factory.mktemp("expected") / filename
        return call(name, survey("atnf"), outfile, parameters), outfile

    return run


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", REWRITES)
def test_spectra_do_not_depend_on_the_format_or_on_what_is_flagged(survey, expected, read_all, tmp_path, name, format):
    summary, reference = expected(name)
    found = call(name, survey(format, len(name)), tmp_path / "out", REWRITES[name])
    assert numbers(found) == pytest.approx(numbers(summary), rel=1e-6)
    for ours, theirs in zip(read_all(tmp_path / "out"), read_all(reference), strict=True):
        assert np.array_equal(ours.flagged, theirs.flagged)
        assert np.array_equal(ours.restored, theirs.restored)
        assert np.array_equal(ours.data[~ours.flagged], theirs.data[~ours.flagged])
        assert ours.layout.unit == theirs.layout.unit


@pytest.mark.parametrize(("name", "format"), [(name, own) for name in OTHERS for own in SLOW.get(name, FORMATS[1:])])
def test_products_do_not_depend_on_the_format_or_on_what_is_flagged(survey, expected, tmp_path, name, format):
    (summary, reference), (filename, parameters) = expected(name), OTHERS[name]
    seed = None if name == "plotdata" else len(name)  # it is there to show what was flagged
    found = call(name, survey(format, seed), tmp_path / filename, parameters)
    assert numbers(found) == pytest.approx(numbers(summary), rel=1e-4, nan_ok=True)
    files = [file.relative_to(reference.parent) for file in reference.parent.rglob("*")]
    pairs = [zip(arrays(tmp_path / file), arrays(reference.parent / file), strict=True) for file in files]
    pairs = [pair for own in pairs for pair in own]
    assert pairs
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_counts_do_not_depend_on_the_format(survey, format):
    flags, infile = scene()[1], survey(format, 0)
    counts = tasks.flagdata(infile, mode="summary")
    assert (counts["flagged"], counts["total"]) == (2 * flags.sum(), 2 * flags.size)
    assert tasks.listobs(infile)["samples"] == 2 * flags.size


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("format", FORMATS)
def test_flagging_and_restoring_change_no_measured_sample(survey, read_all, tmp_path, format, seed):
    infile = survey(format, seed)
    stored = {file: file.read_bytes() for file in infile.parent.rglob("*") if file.is_file()}
    tasks.flagdata_sigma(infile, tmp_path / "flagged")
    tasks.inpaint_spectra(tmp_path / "flagged", tmp_path / "filled", check="none", beam=1 + seed)
    for raw, flagged, filled in zip(*map(read_all, (infile, tmp_path / "flagged", tmp_path / "filled")), strict=True):
        assert raw.data.tobytes() == flagged.data.tobytes()
        assert (flagged.flagged >= raw.flagged).all()
        assert np.array_equal(filled.missing, flagged.flagged)
        assert filled.data[~filled.restored].tobytes() == raw.data[~filled.restored].tobytes()
        assert filled.restored[seed, :, 20:23, 11].all()
        assert np.abs(np.where(filled.restored, filled.data, BANDPASS) - BANDPASS).max() < 2
    assert {file: file.read_bytes() for file in stored} == stored
