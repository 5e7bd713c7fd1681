"""The survey, its instrument and its RFI."""

from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.utils import iers

from parkes_im.errors import TaskError
from parkes_im.scan import PARKES, make_scan
from parkes_im.simulation import mock as mock_module
from parkes_im.simulation.interference import Lifted, draw_interference
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey, paper_survey, sky_frequencies

SMALL = Survey(nbeam=2, ncycle=96, nscan=1, nchan=216)
EFFECTS = ("hi", "foregrounds", "bandpass", "standing_waves", "gain_drifts", "noise", "rfi")
BARE = replace(SMALL, **dict.fromkeys(EFFECTS, False))


def first(survey, content="observed", epoch=0, **extras):
    return next(Mock(survey, **extras).scans(epoch, content))


def test_with_everything_off_only_the_receiver_is_left():
    scan = first(BARE)
    assert (scan.data == 50).all()
    assert scan.layout.unit == "K"


@pytest.mark.parametrize("effect", EFFECTS)
def test_each_effect_switches_on_alone(effect):
    scan = first(replace(BARE, **{effect: getattr(SMALL, effect)}))
    assert scan.data.std() > 0
    assert scan.layout.unit == ("counts" if effect == "bandpass" else "K")


def test_noise_follows_the_radiometer_equation_and_is_independent():
    survey = replace(BARE, noise=True, nchan=1080)
    noise = np.stack([first(survey, epoch=epoch).data / 50 - 1 for epoch in (0, 1)]).reshape(8, -1)
    assert noise.std() == pytest.approx(1 / 288.7, rel=0.005)
    assert np.std(first(replace(survey, noise_scale=0.1)).data / 50) == pytest.approx(0.1 / 288.7, rel=0.01)
    assert np.abs(np.corrcoef(noise) - np.eye(8)).max() < 0.015


def test_standing_waves_have_the_period_of_the_dish():
    spectrum = first(replace(BARE, standing_waves=True, band=(800e6, 857e6))).data[0, 0, 0]
    assert np.abs(np.fft.rfft(spectrum - 50)).argmax() == 10


def test_clean_data_differ_exactly_under_the_true_mask():
    survey = replace(SMALL, flag_rfi=True)
    observed, clean = first(survey), first(survey, "clean")
    assert np.array_equal(observed.data != clean.data, observed.flagged)
    assert not clean.flagged.any()
    assert not first(SMALL).flagged.any()


def test_the_hi_truth_is_what_the_data_hold():
    survey = replace(BARE, hi=True, tsys=0)
    mean = first(survey).data - first(survey, "hi").data
    assert mean == pytest.approx(np.broadcast_to(mean[0, 0, 0], mean.shape), abs=1e-9)
    assert mean.mean() == pytest.approx(0.1416e-3, rel=1e-3)


def test_brighter_hi_is_the_same_sky_and_its_truth_follows():
    survey = Survey(nbeam=2, ncycle=32, nscan=1, nchan=8, band=(800e6, 802e6))
    plain, bright = Mock(survey), Mock(replace(survey, hi_scale=50))
    assert next(bright.scans(0, "hi")).data == pytest.approx(50 * next(plain.scans(0, "hi")).data, abs=1e-6)
    edges = np.array([200, 400])
    assert bright.true_cl(edges) / plain.true_cl(edges) == pytest.approx(2500)


def test_epochs_share_the_sky():
    survey = replace(BARE, hi=True, foregrounds=True, doppler=False, epochs=2)
    one, two = first(survey), first(survey, epoch=1)
    assert np.array_equal(one.data, two.data)
    assert two.layout.scan != one.layout.scan
    assert two.layout.mjd[0] - one.layout.mjd[0] == pytest.approx(0.99727, abs=1e-5)


def test_samples_do_not_depend_on_the_size_of_blocks(monkeypatch):
    whole = first(SMALL).data
    monkeypatch.setattr(mock_module, "BLOCK_SAMPLES", 1)
    parts = [scan.data for scan in Mock(SMALL).scans()]
    assert len(parts) == 2
    assert np.concatenate(parts) == pytest.approx(whole, rel=1e-6)
    assert not np.allclose(first(replace(SMALL, seed=1)).data, whole)


@pytest.mark.parametrize("shape", [(256, 1080), (94, 128), (800, 54)])
@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.4, 0.9])
def test_rfi_covers_the_fraction_asked_for(shape, fraction):
    rng = np.random.default_rng(0)
    covered = [np.mean(draw_interference(rng, rng, shape, fraction) > 0) for _ in range(3)]
    assert np.mean(covered) == pytest.approx(fraction, rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (3, 3)])
def test_tiny_waterfalls_work(shape):
    assert np.isfinite(first(replace(SMALL, ncycle=shape[0], nchan=shape[1], rfi=0.9)).data).all()


def test_lifted_rfi_keeps_its_mask_and_strength():
    rng = np.random.default_rng(0)
    mask = np.zeros((96, 216), bool)
    mask[:, 100], mask[10:30, 20:60] = True, True
    data = np.linspace(900, 1100, 216) + 3 * rng.standard_normal(mask.shape) + 3 * 50 * mask
    lifted = Lifted.from_scans([make_scan(data, mask)])
    power, drawn = lifted.draw(rng, (192, 432))
    assert drawn.mean() == mask.mean()
    assert drawn[:, 200:202].all()
    assert np.median(power[drawn]) == pytest.approx(50, rel=0.1)
    scan = first(replace(BARE, flag_rfi=True), lifted=lifted)
    assert np.array_equal(scan.data > 50, scan.flagged)
    with pytest.raises(TaskError, match="flagdata_sigma"):
        Lifted.from_scans([make_scan(data)])


def test_the_telescope_is_parked_and_the_doppler_shift_agrees_with_astropy():
    layout = SMALL.layout(0, 0)
    site, times = EarthLocation.from_geocentric(*PARKES, unit="m"), Time(layout.mjd, format="mjd")
    sky = SkyCoord(layout.lon[0], layout.lat[0], unit="deg")
    with iers.conf.set_temp("auto_download", False):
        seen = sky.transform_to(AltAz(obstime=times, location=site))
        velocity = sky[48].radial_velocity_correction(obstime=times[48], location=site).to_value(u.km / u.s)
    assert seen.separation(SkyCoord(seen.az[0], seen.alt[0], frame=seen.frame)).arcmin.max() < 0.5
    assert seen.alt.deg == pytest.approx(90 - 33 + 5, abs=1)
    shift = 299792.458 * (layout.freq / sky_frequencies(layout, layout.lon, layout.lat) - 1)
    assert abs(velocity) > 15
    assert shift == pytest.approx(velocity, abs=0.5)


def test_the_paper_preset_covers_its_field():
    survey = paper_survey()
    ra, dec = np.stack([survey.pointing(scan) for scan in range(survey.scans)], axis=1)
    assert (np.unique(ra).size, np.unique(dec).size, survey.nchan) == (512, 512, 1080)
    assert [ra.min(), ra.max(), dec.min(), dec.max()] == pytest.approx([20, 50, 25, 55], abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"band": (820e6, 800e6)}, "lower to a higher"),
        ({"dec": 89.9}, "past the pole"),
        ({"ncycle": 10**6, "nchan": 10**4}, "at most"),
        ({"nscan": 10**9}, "add epochs"),
        ({"tsys": np.nan}, "finite"),
        ({"beam_fwhm": -1}, "negative"),
    ],
)
def test_impossible_surveys_are_refused(change, message):
    with pytest.raises(TaskError, match=message):
        replace(SMALL, **change)
