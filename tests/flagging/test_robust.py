"""Injected RFI is found, and what is not RFI is left, on waterfalls whose noise is 1."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parkes_im.flagging.search.robust import find_rfi
from parkes_im.simulation.instrument import wander
from parkes_im.simulation.interference import draw_interference

SHAPE = 200, 512
CYCLE, CHANNEL = np.ogrid[: SHAPE[0], : SHAPE[1]]


def observe(extra=0, shape=SHAPE, seed=0):
    """Total power through a curved, scalloped bandpass and a drifting gain, with `extra` in units of the noise."""
    rng, channel = np.random.default_rng(seed), np.arange(shape[1])
    bandpass = np.exp(0.3 * np.sin(4 * channel / shape[1])) * (1 - 0.03 * np.cos(np.pi * channel / 64) ** 8)
    bandpass *= 1 + 3e-4 * rng.standard_normal(shape[1])
    gain = 1 + 0.005 * wander(rng, shape[0], 400).T
    return (bandpass * gain * (300 + rng.standard_normal(shape) + extra)).astype("f4")


def flags(data, missing=False, **options):
    return find_rfi(data, np.full(data.shape, missing), **options).found


def box(where, height):
    rfi = np.zeros(SHAPE)
    rfi[where] = height
    return rfi


def crowded(shape=SHAPE, fraction=0.2):
    rng = np.random.default_rng(5)
    return draw_interference(rng, rng, shape, fraction)


RIPPLE = 10 * np.cos(CHANNEL / 4.7 + CYCLE / 40) + 5 * np.cos(CHANNEL / 23 - CYCLE / 25)
SKIES = {
    "plain": 0,
    "standing waves": RIPPLE,
    "tilting gain": 100 * np.sin(CYCLE / 9) * (CHANNEL / 512 - 0.5),
    "bright source": 300 * np.exp(-0.5 * ((CYCLE - 150) / 6) ** 2) * (1 + 0.1 * np.cos(CHANNEL / 2) - CHANNEL / 2000),
    "source in a fast scan": 50 * np.exp(-0.5 * ((CYCLE - 150.3) / 1.3) ** 2),
    "nodding": 50 * (CYCLE // 14 % 2) * (1 + 0.2 * np.sin(CHANNEL**1.3 / 50)),
    "step in the bandpass": 30 * (CHANNEL > 300),
    "notches": -20 * np.isin(CHANNEL, [40, 52, 200, 207, 222, 400]),
}
EVENTS = {
    "spikes": box(np.s_[::17, 5::41], 9),
    "carrier": box(np.s_[:, 100], 3),
    "wide carrier": box(np.s_[:, 230:242], 3),
    "carrier that pauses": box(np.s_[:160, 230:260], 20),
    "burst": box(np.s_[60:62], 5),
    "burst in part of the band": box(np.s_[60, 100:420], 8),
    "faint line": box(np.s_[20:100, 350], 2.5),
    "faint patch": box(np.s_[30:80, 140:200], 2),
    "sweep": 10.0 * (CHANNEL == 100 + CYCLE // 2),
    "dropout": box(np.s_[70, 200:260], -15),
}


@pytest.mark.parametrize("sky", SKIES)
def test_sky_and_instrument_are_left_alone(sky):
    assert flags(observe(SKIES[sky])).mean() < 0.002


@pytest.mark.parametrize("sky", ["plain", "standing waves", "bright source"])
@pytest.mark.parametrize("event", EVENTS)
def test_each_kind_of_rfi_is_found_and_delimited(event, sky):
    hit = EVENTS[event] != 0
    found = flags(observe(SKIES[sky] + EVENTS[event]))
    assert found[hit].mean() > 0.9
    assert found[~hit].mean() < 0.005


@pytest.mark.parametrize("shape", [(20, 32768), (5000, 32), (37, 101), (257, 1081)])
def test_any_shape(shape):
    rfi = crowded(shape, 0.1)
    found = flags(observe(rfi, shape))
    assert found[rfi > 10].mean() > 0.99
    assert found[rfi == 0].mean() < 0.02
    assert flags(observe(0, shape)).mean() < 0.003


@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.4])
def test_a_crowded_band_and_a_second_run(fraction):
    rfi = crowded(fraction=fraction)
    waterfalls = [observe(RIPPLE / 3 + rfi, seed=seed) for seed in range(3)]
    found = np.array([flags(data) for data in waterfalls])
    assert found[:, rfi > 10].mean() > 0.995
    assert (found != (rfi > 0)).mean() < 0.15 * fraction
    again = np.array(list(map(flags, waterfalls, found)))
    assert again[:, rfi == 0].mean() < 0.003
    assert again.mean() < (0.03 if fraction > 0.3 else 0.005)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data * np.float32(1e-28),
        lambda data: data * np.float32(1e28),
        lambda data: data.astype("f8") + 1e9,
        lambda data: data - np.float32(1000),
        lambda data: data / observe().mean(0) - 1,
        lambda data: np.round(data),
    ],
    ids=["tiny", "huge", "offset", "negative", "calibrated", "whole numbers"],
)
def test_unit_and_level_do_not_matter(change):
    rfi = crowded()
    assert (flags(change(observe(rfi))) != (rfi > 0)).mean() < 0.015


def test_a_read_only_reversed_big_endian_array_is_as_good_as_any():
    data = observe(crowded())
    awkward = data.astype(">f4")[:, ::-1]
    awkward.flags.writeable = False
    np.testing.assert_array_equal(flags(awkward), flags(data[:, ::-1].copy()))


def test_rfi_in_a_cross_product_has_either_sign():
    rfi = EVENTS["faint patch"] * 2 - EVENTS["carrier"] * 3 - EVENTS["sweep"] - box(np.s_[150:170, 300:400], 6)
    data = np.random.default_rng(0).standard_normal(SHAPE) + 5 * np.sin(CHANNEL / 60) + rfi
    assert (flags(data, signed=True) != (rfi != 0)).sum() < 0.05 * np.count_nonzero(rfi)


def test_correlated_channels_do_not_pass_for_faint_rfi():
    noise = np.random.default_rng(0).standard_normal((200, 514))
    assert flags(100 + noise[:, :-2] + 2 * noise[:, 1:-1] + noise[:, 2:]).mean() < 0.002


@pytest.mark.parametrize("period", [4.3, 7.7, 13, 22, 61.3, 170])
@pytest.mark.parametrize("reflection", [0.1, 0.25, 0.5])
def test_a_strong_ripple_is_left_and_a_carrier_on_it_is_found(reflection, period):
    ripple = np.abs(1 - reflection * np.exp(2j * np.pi * CHANNEL / period)) ** -2
    assert flags(observe() * ripple.astype("f4")).mean() < 0.003
    found = flags(observe(box(np.s_[:, 301], 120)) * ripple.astype("f4"))
    assert found[:, 301].all()
    assert found.mean() < 0.01


@pytest.mark.parametrize("step", [1.8, 3, 6])
@pytest.mark.parametrize("logarithmic", [False, True])
def test_coarse_quantisation_is_not_rfi(step, logarithmic):
    rfi = EVENTS["sweep"] * step
    data = observe(rfi)
    data = np.exp(np.round(300 * np.log(data) / step) * step / 300) if logarithmic else np.round(data / step)
    found = flags(data.astype("f4"))
    assert found[rfi > 0].all()
    assert found[rfi == 0].mean() < 0.003


@pytest.mark.parametrize("ncycle", [6, 12])
@pytest.mark.parametrize(("height", "period"), [(3, 500), (10, 37), (30, 200)])
def test_a_short_scan_with_a_drifting_ripple(ncycle, height, period):
    ripple = height * np.cos(2 * np.pi * np.arange(1024) / period + 2 * CYCLE[:ncycle] / ncycle)
    assert flags(observe(ripple, ripple.shape)).mean() < 0.005


@pytest.mark.parametrize(("height", "stop"), [(2.5, 185), (4, 170), (20, 170), (1000, 180)])
def test_a_channel_keeps_the_cycles_in_which_its_carrier_is_off(height, stop):
    found = flags(observe(box(np.s_[:stop, 230:236], height)))[:, 230:236]
    assert found[:stop].mean() > 0.98
    assert found[stop:].mean() < 0.1


def test_a_signal_far_below_the_noise_changes_few_flags():
    rfi, signal = crowded(), 0.002 * np.sin(CYCLE / 5) * np.cos(CHANNEL / 3)
    changed = np.array([flags(observe(rfi, seed=seed)) != flags(observe(rfi + signal, seed=seed)) for seed in range(6)])
    assert changed.mean() < 5e-4
    assert max(changed.mean(1).max(), changed.mean(2).max()) < 0.5


def test_a_mock_without_noise():
    rng = np.random.default_rng(0)
    brightness, index = 3 + np.sin(CYCLE / 7), -2.8 + 0.1 * np.cos(CYCLE / 5)
    sky = brightness * (1 + CHANNEL / 20000) ** index + 3e-5 * rng.standard_normal(SHAPE)
    assert flags(sky).mean() < 0.005
    found = flags(sky + 1e-3 * EVENTS["sweep"])
    assert found[EVENTS["sweep"] > 0].all()
    assert found.mean() < 0.03


def test_spectra_and_channels_of_zeros_are_flagged():
    data = observe()
    data[50:130] = data[:, :9] = 0
    assert (flags(data) != (data == 0)).mean() < 0.001


def test_a_higher_threshold_flags_less():
    data = observe(box(np.s_[::17, 5::41], 7))
    assert flags(data, nsigma=12).sum() == 0 < 150 < flags(data).sum()


@pytest.mark.parametrize("shape", [(5, 100), (100, 15)])
def test_too_small_to_search(shape):
    assert find_rfi(observe(shape=shape), np.zeros(shape, bool)) is None


@pytest.mark.filterwarnings("error")
@given(st.integers(6, 40), st.integers(16, 70), st.floats(0, 0.9), st.sampled_from([0, 1, 1e20]), st.booleans())
def test_what_lies_under_the_flags_has_no_effect(ncycle, nchan, share, noise, signed):
    rng = np.random.default_rng([ncycle, nchan])
    data = (5 + noise * rng.standard_cauchy((ncycle, nchan))).astype("f4")
    missing = rng.random(data.shape) < share
    first, *others = (find_rfi(np.where(missing, junk, data), missing, signed=signed) for junk in (0, 1e30, np.nan))
    for other in others:
        np.testing.assert_equal(other, first)
    assert first is None or not (first.found & missing).any()
