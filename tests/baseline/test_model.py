"""The waterfall's model and its noise, against what was put in."""

import numpy as np
import pytest

from parkes_im.baseline.model import fit_baseline
from parkes_im.baseline.noise import repeated_cycles
from parkes_im.simulation.interference import draw_interference

SIGMA = 2e-3


def waterfall(seed, shape=(240, 256), ripples=(), turning=1.5, depth=2e-3, gaps=0.25):
    """Raw counts, which samples were measured, and the standing waves less their mean, in units of the bandpass."""
    rng = np.random.default_rng(seed)
    time, channel = np.linspace(0, 1, shape[0])[:, None], np.arange(shape[1])
    x = np.linspace(-1, 1, shape[1])
    waves = (
        sum(depth * np.cos(2 * np.pi * channel / p + turning * time + rng.uniform(0, 7)) for p in ripples) + 0 * time
    )
    gain = 1 + 0.01 * rng.standard_normal((shape[0], 1)) * (1 + 0.1 * x)
    data = 1e12 * np.exp(0.2 * np.sin(3 * x) + 0.02 * np.cos(50 * x)) * gain * (1 + waves)
    data = (data * (1 + SIGMA * rng.standard_normal(shape))).astype("f4")
    return data, draw_interference(rng, rng, shape, gaps) == 0, waves - waves.mean(0)


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_gain_drifts_alone_add_no_mode(seed):
    fit = fit_baseline(*waterfall(seed)[:2], total_power=True)
    assert (fit.basis.order, fit.basis.ripples) == (2, ())
    assert fit.noise.is_white
    assert fit.noise.level == pytest.approx(SIGMA, rel=0.03)


@pytest.mark.parametrize("periods", [(90,), (31.3,), (4.7,), (2.6,), (53, 17.2, 7.9), (20, 23)])
@pytest.mark.parametrize("turning", [1.5, 40])
def test_standing_waves_of_any_period_and_speed_are_found(periods, turning):
    data, measured, waves = waterfall(1, ripples=periods, turning=turning)
    fit = fit_baseline(data, measured, total_power=True)
    assert sorted(1 / np.array(fit.basis.ripples[: len(periods)])) == pytest.approx(sorted(periods), rel=0.02)
    assert len(fit.basis.ripples) <= len(periods) + (turning > 10)  # gaps can mimic one more in a quick wave's averages
    error = fit.basis.standing_waves(fit.amplitudes) - waves
    assert (error - error.mean(0))[measured].std() < 0.1 * SIGMA * np.sqrt(len(periods))


def test_a_slow_wave_is_fitted_with_less_noise_than_single_cycles_have():
    data, measured, waves = waterfall(2, ripples=[31.3], gaps=0)
    fit = fit_baseline(data, measured, total_power=True)
    assert (fit.basis.standing_waves(fit.amplitudes) - waves).std() < 0.25 * SIGMA * np.sqrt(2 / 256)


@pytest.mark.parametrize("peak", [0.004, 0.05])
def test_a_galaxy_is_neither_a_standing_wave_nor_noise(peak):
    data, measured, _ = waterfall(3, gaps=0)
    cycle, channel = np.ogrid[:240, :256]
    data *= (1 + peak * np.exp(-0.5 * ((cycle - 100) / 8) ** 2 - 0.5 * ((channel - 80) / 9) ** 2)).astype("f4")
    fit = fit_baseline(data, measured, total_power=True)
    assert fit.basis.ripples == ()
    assert fit.noise.by_channel[70:90].mean() == pytest.approx(SIGMA, rel=0.06)
    assert fit.residual[80:121, 55:106].sum() == pytest.approx(2 * np.pi * 8 * 9 * peak, rel=0.2)


def test_the_noise_is_measured_for_each_channel_and_cycle():
    by_channel, by_cycle = np.linspace(1, 3, 200), np.where(np.arange(300) < 30, 2, 1)
    by_channel[60] *= 5
    data = np.random.default_rng(0).standard_normal((300, 200)) * by_channel * by_cycle[:, None]
    fit = fit_baseline(data, np.ones(data.shape, bool), total_power=False)
    found, true = np.outer(fit.noise.by_cycle, fit.noise.by_channel * fit.response), np.outer(by_cycle, by_channel)
    assert np.median(found / true) == pytest.approx(1, abs=0.03)
    assert np.median((found / true)[:28]) == pytest.approx(1, abs=0.05)
    assert np.median((found / true)[:, 60]) == pytest.approx(1, abs=0.3)


def test_a_smooth_sky_without_noise_is_not_taken_for_noise():
    cycle, channel = np.ogrid[:100, :64]
    assert not fit_baseline(np.sin(cycle / 5 + channel**2), np.ones((100, 64), bool), total_power=False).noise.is_white


def test_a_faint_signal_changes_the_fit_only_by_its_own_size():
    data, measured, _ = waterfall(4, ripples=[31.3])
    signal = 0.01 * SIGMA * np.random.default_rng(0).standard_normal(data.shape)
    one, two = (fit_baseline(data * (1 + n * signal), measured, total_power=True) for n in (0, 1))
    assert (two.residual - one.residual - signal)[measured].std() < 0.5 * signal.std()


def test_only_repeated_noise_counts_as_stuck():
    noisy, none = waterfall(5)[0], np.zeros((240, 256), bool)
    noisy[50:60] = noisy[49]
    assert np.flatnonzero(repeated_cycles(noisy, none, none)).tolist() == list(range(50, 60))
    assert not repeated_cycles(np.tile(np.exp(np.linspace(0, 1, 256, dtype="f4")), (240, 1)), none, none).any()
