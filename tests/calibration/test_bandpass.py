"""The bandpass estimate, and the stage that applies it."""

from dataclasses import replace

import numpy as np
import pytest

from parkes_im.calibration.bandpass import solve_bandpass
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.calibration.stage import Calibrate, summarise
from parkes_im.scan import make_scan
from parkes_im.simulation.interference import draw_interference
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey

SHAPE = NCYCLE, NCHAN = 200, 128
X = np.linspace(-1, 1, NCHAN)
BANDPASS = 1000 * (1 + 0.3 * X - 0.2 * X**2 + 0.1 * np.sin(40 * X))
NONE = np.zeros(SHAPE, bool)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def gaps(rng):
    return draw_interference(rng, rng, SHAPE, 0.3) > 0


def noisy(rng, sigma=1e-3):
    return BANDPASS * (1 + sigma * rng.standard_normal(SHAPE))


def test_is_as_quiet_as_a_mean(rng):
    error = solve_bandpass(noisy(rng), ~NONE, NONE).measured / BANDPASS - 1
    assert error.std() == pytest.approx(1e-3 / np.sqrt(NCYCLE), rel=0.12)  # a median gives 1.25 times this


def test_gaps_do_not_print_a_changing_sky_into_it(gaps):
    sky = 0.01 * np.sin(np.arange(NCYCLE) / 30)[:, None] * (1 - 0.1 * X)
    data = BANDPASS * (1 + sky)
    truth, seen = data.mean(axis=0), ~gaps.all(axis=0)
    naive = np.ma.masked_array(data, gaps).mean(axis=0) / truth
    error = (solve_bandpass(data, ~gaps, NONE).measured / truth)[seen]
    assert naive.std() > 1e-3
    assert np.std(error - np.polyval(np.polyfit(X[seen], error, 2), X[seen])) < 1e-6


def test_gaps_do_not_print_a_drifting_ripple_into_it(rng, gaps):
    ripple = 0.01 * np.cos(11 * X + np.linspace(0, 1.5, NCYCLE)[:, None])
    data = noisy(rng) * (1 + ripple)
    truth, seen = BANDPASS * (1 + ripple.mean(axis=0)), (~gaps).sum(axis=0) > 50
    naive = np.ma.masked_array(data, gaps).mean(axis=0) / truth
    error = solve_bandpass(data, ~gaps, NONE).measured / truth
    assert naive[seen].std() > 4e-4
    assert error[seen].std() < 1.6e-4  # the noise alone leaves 0.8e-4


def test_unflagged_rfi_and_a_bright_source_leave_it_alone(rng):
    data = noisy(rng)
    data[90:110] *= 1 + 0.3 * np.hanning(20)[:, None]
    data[rng.random(SHAPE) < 0.05] *= 1.5
    data[20:50, 40:50] *= 1.1
    assert solve_bandpass(data, ~NONE, NONE).measured == pytest.approx(BANDPASS, rel=4e-4)


@pytest.mark.parametrize("junk", [0, 1e30, np.nan, np.inf])
@pytest.mark.parametrize("mark", ["flagged", "restored"])
def test_missing_samples_never_affect_measured_ones(rng, gaps, junk, mark):
    data = noisy(rng).astype("f4")
    one, _ = Calibrate()(make_scan(data, **{mark: gaps}))
    two, _ = Calibrate()(make_scan(np.where(gaps, np.float32(junk), data), **{mark: gaps}))
    assert np.array_equal(one.missing, two.missing)
    assert np.array_equal(one.data[~one.missing], two.data[~one.missing])


def test_a_wholly_restored_channel_still_follows_the_sky(rng):
    sky = np.sin(np.arange(NCYCLE) * 2 * np.pi / 50)[:, None]
    restored = NONE.copy()
    restored[:, 60], restored[2:, 70] = True, True
    data = BANDPASS * (1 + sky / 65) * np.where(restored, 1.02, 1)  # the fill missed the level
    scan, _ = Calibrate()(make_scan(data, restored=restored))
    assert np.array_equal(scan.restored[0, 0], restored)
    assert scan.data[0, 0][restored] == pytest.approx(np.broadcast_to(sky, SHAPE)[restored], abs=0.02)


def test_gives_the_mock_sky_in_kelvin():
    survey = Survey(nbeam=2, ncycle=200, nscan=1, nchan=108, hi=False, flag_rfi=True)
    quiet = replace(survey, noise=False, gain_drifts=False, standing_waves=False)
    scan, tally = Calibrate()(next(Mock(quiet).scans()))
    sky = next(Mock(replace(quiet, bandpass=False)).scans(0, "clean")).data.astype(float)
    sky -= sky.mean(axis=2, keepdims=True)
    assert (scan.layout.unit, tally.calibrated) == ("K", 4)
    assert (scan.data - sky)[~scan.flagged].std() < 0.02 * sky.std()


def test_dead_beams_and_channels_are_flagged_and_counted(rng):
    data = np.stack([noisy(rng), np.zeros(SHAPE), rng.standard_normal(SHAPE), noisy(rng), np.ones(SHAPE)])[:, None]
    data[0, 0, :, 5] = 0
    tsys = np.array([65, 65, 65, 1, 65])[:, None, None]  # 1 is what raw files hold
    scan, tally = Calibrate()(make_scan(data, tsys=tsys))
    assert scan.flagged.all(axis=(1, 2, 3)).tolist() == [False, True, True, True, False]
    assert np.flatnonzero(scan.flagged[0, 0].any(axis=0)).tolist() == [5]
    assert (tally.calibrated, tally.failed) == (2, 3)
    assert np.isfinite(scan.data[~scan.flagged]).all()


def test_cross_products_take_the_gains_of_their_parents(rng):
    polarised = np.cos(np.arange(NCYCLE) * 2 * np.pi / 50)[:, None]
    data = np.stack([65 * 4 * BANDPASS + 0 * polarised, 2 * BANDPASS * (polarised + 3), 65 * BANDPASS + 0 * polarised])
    scan, _ = Calibrate()(make_scan(data, pols=("XX", "XY", "YY")))
    assert scan.data[0, 1] == pytest.approx(np.broadcast_to(polarised, SHAPE), abs=1e-6)


def test_takes_big_endian_read_only_reversed_arrays(rng, gaps):
    native = noisy(rng).astype("f4")
    foreign = native[::-1].astype(">f4")[::-1]
    foreign.flags.writeable = False
    one, two = (solve_bandpass(data, ~gaps, NONE).measured for data in (foreign, native))
    assert np.array_equal(one, two, equal_nan=True)


def test_a_drifting_standing_wave_is_removed_and_the_sky_is_kept(rng, gaps):
    sky = np.sin(np.arange(NCYCLE) * 2 * np.pi / 50)[:, None]
    wave = 0.1 * np.cos(30 * X + np.linspace(0, 3, NCYCLE)[:, None])
    scan, counts = Calibrate()(make_scan(noisy(rng, 1e-4) * (65 + sky + wave), gaps))
    assert (scan.data[0, 0] - sky)[~scan.flagged[0, 0]].std() == pytest.approx(65e-4, rel=0.1)
    assert summarise([counts])["standing_waves_hz"] == pytest.approx([127 * np.pi / 30 * 1e6 / 54], rel=0.01)


@pytest.mark.parametrize("protect", ["HI", "1420.0~1420.8MHz"])
def test_a_protected_line_keeps_its_flux(rng, protect):
    freq = 1420.4e6 + 4e6 * np.linspace(-1, 1, 512)
    line = (40 + 25 * np.sin(np.arange(NCYCLE) / 9))[:, None] * np.exp(-0.5 * ((freq - 1420.4e6) / 8e4) ** 2)
    data = (3 - ((freq - 1419e6) / 9e6) ** 2) * (25 + line) * (1 + 0.007 * rng.standard_normal(line.shape))
    scan, _ = Calibrate(settings=CalibrationSettings(protect=protect))(make_scan(data, freq=freq, tsys=25.0))
    assert not scan.flagged.any()
    assert scan.data[0, 0].sum() == pytest.approx(line.sum(), rel=0.01)


def test_stuck_dead_and_misscaled_receivers_are_named(rng):
    sky = np.sin(np.arange(NCYCLE) * 2 * np.pi / 50)[:, None]
    data = np.stack([noisy(rng) * (65 + sky) for _ in range(5)])[:, None]
    data[0, 0, 100:], data[1] = data[0, 0, 99], noisy(rng) / 100
    scan, counts = Calibrate()(make_scan(data, tsys=np.array([65, 65, 3, 65, 65])[:, None, None]))
    assert scan.flagged.mean((1, 2, 3)).tolist() == [0.5, 1, 0, 0, 0]
    assert scan.data[2, 0].mean(1) == pytest.approx(sky[:, 0], abs=0.03)
    assert [line[:6] for line in summarise([counts])["faults"]] == ["beam 1", "beam 2", "beam 3"]


def test_a_scan_that_tracks_one_place_is_named(rng, caplog):
    drifting, tracking = (summarise([Calibrate()(make_scan(noisy(rng), **where))[1]]) for where in ({}, {"lon": 20.0}))
    assert drifting["faults"] == []
    assert tracking["faults"] == ["beam 1, scan 1: stays within one beam, so the sky there goes with the bandpass"]
    assert "stays within one beam" in caplog.text
