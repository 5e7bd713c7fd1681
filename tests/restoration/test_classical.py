import numpy as np
import pytest
from scipy.signal.windows import dpss

from parkes_im.restoration.classical import CLASSICAL, cycle_mean, interpolate, iterated_svd, load_filler, slepian_fit
from parkes_im.restoration.core import restore

CYCLE, CHANNEL = np.mgrid[:48, :96]


def gaps(dead=True):
    missing = np.random.default_rng(0).random(CYCLE.shape) < 0.03
    missing[10:20, 30:40] = True
    missing[:, 60:62] = missing[33] = dead
    return missing


def fill(name, data, missing):
    filled, restored = restore(data, missing, load_filler(name))
    assert np.array_equal(restored, missing)
    return filled


def test_the_cycle_mean_is_of_measured_samples_and_bridges_empty_cycles():
    data = np.array([[1.0, 3, 0], [0, 0, 0], [0, 6, 0]])
    assert cycle_mean(data, data == 0).tolist() == [[2] * 3, [4] * 3, [6] * 3]


@pytest.mark.parametrize("axis", [0, 1])
def test_interpolation_is_exact_for_what_is_straight_along_its_axis(axis):
    along, across = (CYCLE, CHANNEL) if axis == 0 else (CHANNEL, CYCLE)
    data, missing = along * np.sin(across), np.pad(gaps(dead=False)[1:-1, 1:-1], 1)
    assert interpolate(data * ~missing, missing, axis) == pytest.approx(data)


def test_the_dpss_fill_is_the_least_squares_fit():
    data, missing = np.random.default_rng(1).normal(size=CYCLE.shape), gaps()
    basis = np.kron(dpss(48, 48 * 0.012, 4).T, dpss(96, 96 * 0.012, 5).T)
    solution = np.linalg.lstsq(basis[~missing.ravel()], data[~missing])[0]
    assert slepian_fit(data * ~missing, missing, (0.012, 0.012)).ravel() == pytest.approx(basis @ solution, abs=2e-3)


def test_the_svd_fill_recovers_a_matrix_of_low_rank():
    rng, missing = np.random.default_rng(2), gaps(dead=False)
    data = rng.normal(size=(48, 2)) @ rng.normal(size=(2, 96))
    assert iterated_svd(data * ~missing, missing, 2) == pytest.approx(data, abs=1e-3)


def test_the_svd_fill_does_not_copy_the_neighbours_noise_into_a_dead_channel():
    noise, missing = np.random.default_rng(5).normal(size=CYCLE.shape), CHANNEL == 60
    assert iterated_svd(noise * ~missing, missing, 1)[missing].std() < 0.4  # their mean would have 0.71


@pytest.mark.parametrize("name", ["dpss", "svd"])
@pytest.mark.parametrize("level", [0.0, 1000.0], ids=["calibrated", "total power"])
def test_fills_tune_themselves_to_a_moving_ripple_under_a_bandpass(name, level):
    bandpass = 1 + CHANNEL / 100 if level else 1
    truth, missing = bandpass * (level + 5 * np.sin(CHANNEL / 6 + CYCLE / 7)), gaps(dead=name == "dpss")
    data = truth + bandpass * np.random.default_rng(3).normal(size=truth.shape)
    assert np.sqrt(np.mean(((fill(name, data, missing) - truth) / bandpass)[missing] ** 2)) < 0.7


@pytest.mark.parametrize("name", CLASSICAL)
def test_fills_follow_the_unit_and_ignore_what_lies_under_the_flags(name):
    data, missing = 50 + np.random.default_rng(4).normal(size=CYCLE.shape), gaps()
    other = fill(name, np.where(missing, np.nan, -1e-9 * data), missing)
    assert other / -1e-9 == pytest.approx(fill(name, data, missing), rel=1e-6)
