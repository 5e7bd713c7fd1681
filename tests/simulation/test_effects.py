"""The harder effects of raw counts, each measured in the samples."""

from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from numpy.polynomial import legendre

from parkes_im.simulation import mock as mock_module
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import FAST, REALISTIC, Survey

OFF = dict.fromkeys(("hi", "foregrounds", "bandpass", "standing_waves", "gain_drifts", "noise", "rfi"), False)
BARE = Survey(nbeam=4, ncycle=128, nscan=1, nchan=200, doppler=False, **OFF)


def first(**changes):
    return next(Mock(replace(BARE, **changes)).scans())


def test_each_standing_wave_has_its_period_and_depth():
    data = first(standing_waves=True, ripple_periods=(5e6, 2e6), ripple_depths=(0.004, 0.001), ripple_drift=0).data
    expected = np.zeros(101)
    expected[[4, 10]] = 0.004, 0.001
    assert np.abs(np.fft.rfft(data[0, 0, 0] / 50 - 1)) / 100 == pytest.approx(expected, abs=1e-6)


def test_the_phase_of_fast_s_wave_moves_18_degrees_in_ten_seconds():
    survey = Survey(**FAST | OFF | {"standing_waves": True, "band": (1050e6, 1077e6), "nchan": 100, "doppler": False})
    wave = np.fft.rfft(next(Mock(survey).scans()).data)[..., 25]
    assert np.abs(wave).mean() / 50 == pytest.approx(20 * 0.005, rel=0.1)
    assert np.degrees(np.angle(wave[..., 10:] / wave[..., :-10]).std()) == pytest.approx(18, rel=0.15)


def test_the_sky_has_a_ripple_of_its_own():
    waves = {"standing_waves": True, "ripple_periods": (5e6,), "ripple_depths": (0,), "ripple_drift": 0, "sources": 20}
    sky = first(**waves).data[0, 0] - 50
    ripple = first(**waves, ripple_sky=0.02).data[0, 0] - 50 - sky
    cycle = sky[:, 0].argmax()
    assert np.abs(np.fft.rfft(ripple[cycle] / sky[cycle]))[4] / 100 == pytest.approx(0.02, rel=0.01)
    assert np.abs(ripple[sky[:, 0].argmin()]).max() < 0.03 * sky[:, 0].min() + 1e-5


def test_the_gain_changes_its_shape():
    data = first(gain_drifts=True, gain_curvature=1e-3, ncycle=2000, nchan=20).data.reshape(-1, 20) / 50 - 1
    terms = legendre.legfit(np.linspace(-1, 1, 20), data.T, 5)
    assert terms.std(axis=1) == pytest.approx([3e-3, 3e-4, 1e-3, 5e-4, 2.5e-4, 0], rel=0.2, abs=1e-7)


def test_uneven_noise_does_not_show_in_tsys():
    mock = Mock(replace(BARE, noise=True, noise_spread=0.5))
    scan = next(mock.scans())
    measured = scan.data.std(axis=(2, 3)) / 50
    assert measured.ravel() == pytest.approx([mock.noise(b, p) for b in range(1, 5) for p in (0, 1)], rel=0.02)
    assert measured.max() > 1.5 * measured.min() > 1.47 / np.sqrt(1e5 * 4.5)
    assert (scan.layout.tsys == 50).all()


def test_a_source_has_the_temperature_that_astropy_gives_its_flux():
    mock = Mock(replace(BARE, sources=1, nchan=1))
    sources = mock.sources
    beam = np.pi / (4 * np.log(2)) * (22.3 * u.arcmin) ** 2
    peak = (sources.flux_density[0] * u.Jy / beam).to_value(u.K, u.brightness_temperature(810 * u.MHz))
    scan = next(mock.scans())
    away = np.hypot((scan.layout.lon - sources.ra) * np.cos(np.radians(sources.dec)), scan.layout.lat - sources.dec)
    assert scan.data[:, 0, :, 0] - 50 == pytest.approx(peak * 0.5 ** (2 * away * 60 / 22.3) ** 2, abs=2e-3 * peak)
    assert scan.data.max() - 50 > 0.3 * peak


def test_some_rfi_is_faint_and_some_reaches_only_a_few_beams():
    scan = first(rfi=0.3, flag_rfi=True, rfi_faintest=0.5, rfi_local=0.5, nbeam=12)
    strength = (scan.data - 50)[scan.flagged] / (50 / np.sqrt(1e5 * 4.5))
    assert scan.flagged.mean() == pytest.approx(0.3, rel=0.1)
    assert scan.flagged.all(axis=(0, 1)).mean() == pytest.approx(0.15, rel=0.15)
    assert 0.03 < np.mean(strength < 1.5) < 0.4


def test_faults_befall_their_receivers_alone():
    survey = replace(BARE, noise=True, sources=20)
    mock = Mock(replace(survey, faults=("noisy", "stuck", "dead")))
    data, sound = next(mock.scans()).data, next(Mock(survey).scans()).data
    where = {fault: (beam - 1, pol) for (beam, pol), fault in mock.faults.items()}
    assert set(map(tuple, np.argwhere((data != sound).any(axis=(2, 3))))) == set(where.values())
    assert np.diff(data[where["noisy"]]).std() / np.diff(sound[where["noisy"]]).std() == pytest.approx(5, rel=0.01)
    assert not np.diff(data[where["stuck"]], axis=0).any()
    assert data[where["dead"]].mean(axis=1) == pytest.approx(1, abs=1e-3)


def test_realistic_samples_do_not_depend_on_the_size_of_blocks(monkeypatch):
    survey = Survey(nbeam=4, ncycle=32, nscan=1, nchan=32, hi=False, faults=("dead",), **REALISTIC)
    whole = next(Mock(survey).scans()).data
    monkeypatch.setattr(mock_module, "BLOCK_SAMPLES", 1)
    assert np.concatenate([scan.data for scan in Mock(survey).scans()]) == pytest.approx(whole, rel=1e-6)
