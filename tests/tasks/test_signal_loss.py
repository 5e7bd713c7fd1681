"""The transfer function, where theory says what it must be."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.power.mocks import per_kelvin
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.tasks import bandpass, fgremove, imaging_cl, inpaint_spectra, reduce, signal_loss

# Three degrees square, seen twice. The HI of a sample is a thirtieth of its noise.
SURVEY = Survey(
    nbeam=8, npol=1, nscan=2, epochs=2, ncycle=40, cycle_time=18, nchan=32, band=(800e6, 808e6), hi=False, rfi=0,
    foregrounds=False, bandpass=False, standing_waves=False, gain_drifts=False, noise_scale=0.25,
)  # fmt: skip
BANDS = {"deltaell": 128, "lmax": 385, "apodize": "0.4deg"}
MAPS = BANDS | {"nside": 256, "width": 8}
QUICK = MAPS | {"nmocks": 2, "workers": 1}
NOTHING = "flag,restore,calibrate,clean"


def write(path, change=lambda scan: scan, **settings):
    mock = Mock(replace(SURVEY, **settings))
    create(path, [change(scan) for epoch in range(2) for scan in mock.scans(epoch)], marks=False)
    return path


def transfer(summary):
    return np.array([band["transfer"] for band in summary["bands"]], float)


@pytest.fixture
def estimator(request, tmp_path):
    """Half x half, or map x galaxies."""
    if request.param == "cross":
        return {"split": "day"}
    rng = np.random.default_rng(0)
    for name, count in (("cross", 5000), ("randoms", 30000)):
        columns = rng.uniform([33, -7, 0.7], [37, -3, 0.8], (count, 3)).T
        fits.writeto(tmp_path / f"{name}.fits", np.rec.fromarrays(columns, names="RA,DEC,Z"))
    return {name: tmp_path / f"{name}.fits" for name in ("cross", "randoms")}


def test_gridding_alone_loses_nothing(tmp_path):
    settings = QUICK | {"skip": NOTHING, "split": "day", "apodize": None}
    summary = signal_loss([write(tmp_path / "s.fits")], tmp_path / "t.fits", **settings)
    assert transfer(summary)[1:] == pytest.approx(1, abs=0.03)
    assert not list(tmp_path.glob(".*")), "the work folder is removed"


@pytest.mark.parametrize("estimator", ["cross", "galaxies"], indirect=True)
def test_a_projection_takes_its_share_of_independent_channels_once(tmp_path, estimator):
    """Two of six modes go, and T is 4/6 for either estimator, not its square."""
    path = write(tmp_path / "s.fits", nchan=6, band=(790e6, 838e6))
    settings = {"skip": "flag,restore,calibrate", "method": "poly", "order": 1, "outframe": "native"}
    summary = signal_loss([path], tmp_path / "t.fits", **settings, **estimator, **QUICK | {"nmocks": 3, "width": 1})
    assert transfer(summary)[1:].mean() == pytest.approx(4 / 6, abs=0.07)


@pytest.mark.parametrize(("estimator", "power"), [("cross", 2), ("galaxies", 1)], indirect=["estimator"])
def test_fills_dilute_a_plain_average_and_no_other(tmp_path, estimator, power):
    """They hold no HI that is far below the noise, so a plain map keeps 1 - f of what it would with open gaps."""
    rng = np.random.default_rng(1)
    path = write(tmp_path / "s.fits", lambda scan: scan.with_flags(rng.random(scan.data.shape) < 0.3), noise_scale=2)
    settings = {"model": "statistical", "skip": "flag,clean", "overwrite": True, **estimator, **QUICK}
    default, plain, open_ = (
        transfer(signal_loss([path], tmp_path / "t.fits", **settings | more))[1:]
        for more in ({}, {"weighting": "plain"}, {"skip": "flag,restore,clean"})
    )
    assert default / open_ == pytest.approx(1, abs=0.04)
    assert plain / open_ == pytest.approx(0.7**power, abs=0.07)


def test_hi_that_is_bright_enough_to_be_flagged_counts_as_lost(tmp_path):
    settings = QUICK | {"skip": "restore,calibrate,clean", "split": "day", "amplitude": 100}
    summary = signal_loss([write(tmp_path / "s.fits")], tmp_path / "t.fits", **settings)
    assert summary["unflagged"] < 0.97
    assert transfer(summary)[1:].mean() == pytest.approx(summary["unflagged"], abs=0.05)


@pytest.mark.parametrize(("unit", "expected"), [("K", 1), ("mK", 1e3), ("Jy/beam", 0.961), ("mJy", 961)])
def test_the_mock_is_as_bright_as_hi_in_any_unit(unit, expected):
    """2 k Omega / lambda^2 is 0.961 Jy per K for a beam of 22.3 arcmin at 810 MHz."""
    assert per_kelvin(unit, np.array([810e6]), np.array([22.3 / 60])) == pytest.approx(expected, rel=2e-3)


def test_the_mock_goes_in_through_each_receivers_gain(tmp_path):
    paths = write(tmp_path / "kelvin.fits"), write(tmp_path / "counts.fits", bandpass=True, npol=2)
    settings = {"skip": "flag,restore,clean", "split": "day", "injection": "full", "amplitude": 10, "overwrite": True}
    settings |= QUICK | {"nmocks": 6}  # a fit's choice of terms may flip for one mock, which then moves by 0.04
    kelvin, counts = (transfer(signal_loss([path], tmp_path / "t.fits", **settings)) for path in paths)
    assert counts[1:] == pytest.approx(kelvin[1:], abs=0.02)
    assert 0.5 < kelvin[1:].mean() < 0.9, "each scan's mean goes with the bandpass"


def test_the_linear_response_is_that_of_the_whole_chain(tmp_path):
    """With gaps, gain drifts and a drifting ripple, and with the same mocks."""
    instrument = {"bandpass": True, "gain_drifts": True, "standing_waves": True, "foregrounds": True, "nchan": 64}
    ripple = {"ripple_periods": (2e6,), "ripple_depths": (0.02,), "ripple_time": 300}
    path = write(tmp_path / "s.fits", rfi=0.2, flag_rfi=True, **instrument, **ripple)
    settings = QUICK | {"skip": "flag,restore", "split": "day", "width": 4, "amplitude": 5, "overwrite": True}
    settings["nmocks"] = 8
    linear, full = (signal_loss([path], tmp_path / "t.fits", injection=how, **settings) for how in ("linear", "full"))
    assert 0.88 < linear["unflagged"] < 1.02, "in scans this short, the measured weights follow the signal a little"
    ratio = transfer(linear)[1:] / transfer(full)[1:]
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert ratio == pytest.approx(1, abs=0.04), "that factor is one number for all bands, and comes from one mock"


@pytest.mark.parametrize("estimator", ["galaxies"], indirect=True)
def test_faint_hi_in_raw_counts_gives_a_steady_t_for_every_statistic(tmp_path, estimator):
    """Narrow channels and the foreground that is left must not make the probe of the flagger too bright."""
    path = write(tmp_path / "s.fits", bandpass=True, foregrounds=True, rfi=0.2, noise_scale=1, nchan=128)
    settings = QUICK | {"skip": "restore,clean", "width": 1, "nmocks": 3, **estimator}
    summary = signal_loss([path], tmp_path / "t.fits", **settings)
    assert 0.9 < summary["unflagged"] <= 1.02
    assert [table["kind"] for table in summary["tables"]] == ["cl", "pk", "pk2d", "stack"]
    assert all(0.5 < band["transfer"] < 1 and band["scatter"] < 0.15 for band in summary["bands"][1:])


def test_the_result_does_not_depend_on_the_workers(tmp_path):
    path, settings = write(tmp_path / "s.fits"), {"skip": "flag,restore,calibrate", "nmodes": 1}
    together = signal_loss([path], tmp_path / "1.fits", **settings, **QUICK)
    apart = signal_loss([path], tmp_path / "2.fits", **settings, **QUICK | {"workers": 2})
    assert together["bands"] == apart["bands"]


def test_it_serves_reduce_and_the_single_tasks_alike_and_no_other_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("raw.fits", bandpass=True, rfi=0.1, flag_rfi=True)
    chain = {
        "skip": "flag",
        "model": "statistical",
        "check": "none",
        "split": "day",
        "method": "poly",
        "order": 0,
        **MAPS,
    }
    plain = reduce("raw.fits", "plain", **chain)
    value = transfer(signal_loss("raw.fits", "t.fits", nmocks=2, workdir="plain.work", **chain))
    whole = reduce("raw.fits", "whole", transfer="t.fits", workdir="plain.work", **chain)
    expected = [band["cl"] for band in plain["bands"]] / value
    assert [band["cl"] for band in whole["bands"]][2] == pytest.approx(expected[2], rel=1e-6, abs=0)

    inpaint_spectra("raw.fits", "filled.fits", model="statistical", check="none")
    bandpass("filled.fits", "kelvin.fits")
    imaging_cl("kelvin.fits", "maps", split="day", **MAPS)
    for half, order in np.ndindex(2, 2):
        fgremove(f"maps.half{half + 1}.healpix.fits", f"clean{half + 1}.{order}.fits", "poly", order)
    bands = BANDS | {"transfer": "t.fits"}
    by_hand = imaging_cl("clean1.0.fits", "hand", cross="clean2.0.fits", **bands)
    assert [band["cl"] for band in by_hand["bands"]][2] == pytest.approx(expected[2], rel=0.01, abs=0)
    with pytest.raises(TaskError, match=r"t\.fits: was made with other settings.*order=0 against 1"):
        imaging_cl("clean1.1.fits", "other", cross="clean2.1.fits", **bands)
    with pytest.raises(TaskError, match="estimator=cross against auto"):
        imaging_cl("clean1.0.fits", "other", **bands)

    for name, cause in [("filled.fits", "been through inpaint_spectra"), ("maps.healpix.fits", "is a cube")]:
        with pytest.raises(TaskError, match=f"{name}: .*{cause}"):
            signal_loss(name, "refused.fits", **chain)
    with pytest.raises(TaskError, match="not known in 'count'"):
        signal_loss("raw.fits", "refused.fits", skip=NOTHING, **MAPS)
    assert not list(tmp_path.glob("refused*"))
