import numpy as np
import pytest

from parkes_im.restoration import flatten as module
from parkes_im.restoration.flatten import flatten, flattened

X = np.linspace(-1, 1, 400)


def scene(total_power):
    """The truth, the noise's rms in each channel, the data and their gaps."""
    rng = np.random.default_rng(0)
    spectrum = np.exp(2 * np.cos(9 * X))
    drift = np.polynomial.polynomial.polyval(X, rng.normal(size=(3, 100)) * [[0.1], [0.01], [0.01]])
    truth, noise = (spectrum * (1 + drift), 1e-3 * spectrum) if total_power else (spectrum - 3 + drift, 1e-3 + 0 * X)
    missing = rng.random(truth.shape) < 0.1
    missing[20:50, 100:180] = True
    return truth, noise, np.where(missing, np.nan, truth + noise * rng.normal(size=truth.shape)), missing


@pytest.mark.parametrize("total_power", [True, False])
def test_the_residual_is_the_noise_and_the_model_is_the_truth(total_power):
    truth, noise, data, missing = scene(total_power)
    smooth, scale, residual = flatten(data, missing)
    assert np.sqrt(np.mean(((smooth - truth) / noise)[missing] ** 2)) < 0.4
    assert scale == pytest.approx(noise, rel=0.05)
    assert (smooth + scale * residual)[~missing] == pytest.approx(data[~missing])
    assert not residual[missing].any()


def test_a_cycle_with_three_channels_left_does_not_run_away():
    data = np.random.default_rng(1).normal(size=(50, 400))
    missing = np.zeros(data.shape, bool)
    missing[7, 3:] = True
    assert np.abs(flatten(data, missing).smooth[7]).max() < 3


@pytest.mark.parametrize("value", [0.0, 7.0])
@pytest.mark.parametrize("gaps", [False, True])
def test_constant_and_empty_waterfalls_are_harmless(value, gaps):
    smooth, scale, residual = flatten(np.full((8, 9), value), np.full((8, 9), gaps))
    assert smooth + scale * residual == pytest.approx(0 if gaps else value)


def test_a_large_waterfall_is_fitted_in_parts(monkeypatch):
    *_, data, missing = scene(total_power=True)
    monkeypatch.setattr(module, "LARGEST", (60, 300))
    last = np.s_[50:, 200:]
    assert flattened(data, missing)[last] == pytest.approx(flatten(data[last], missing[last]).residual, abs=1e-6)
