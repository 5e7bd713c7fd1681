"""Dead channels and cycles: across tiles, on steep band edges, and where the network could do harm."""

import numpy as np
import pytest

from parkes_im.restoration.classical import Classical
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def observe(spectrum, dead, seed, cycles=48, noise=3e-3):
    """The data, their gaps and the truth, for a spectrum under a slowly drifting gain."""
    truth = np.outer(1 + 0.02 * np.sin(np.arange(cycles) / 11), spectrum)
    missing = np.zeros(truth.shape, bool)
    missing[:, dead] = True
    return truth * np.random.default_rng(seed).normal(1, noise, truth.shape), missing, truth


def rough_band(seed, channels=160):
    """A rippled band whose first channel is nearly dark, and whose last few fall away unevenly."""
    rng, channel = np.random.default_rng(seed), np.arange(channels)
    fall = np.cumsum(np.where(channel > channels - 8, rng.uniform(0.3, 1.1, channels), 0)) + 1.2 * (channel == 0)
    return np.exp(0.12 * np.sin(channel / 2.9 + seed) + rng.normal(0, 0.004, channels) + channel / 200 - fall)


@pytest.mark.parametrize("name", ["default", "statistical"])
@pytest.mark.parametrize("axis", ["cycles", "channels"])
def test_fills_do_not_step_where_tiles_meet(name, axis):
    """Nothing changes along the long axis, so the fills must be as steady as the data."""
    profile = 5 + np.sin(np.arange(96) / 3) ** 3 + np.abs(np.arange(96) - 60) / 20
    data, missing = np.random.default_rng(0).normal(profile, 0.1, (960, 96)), np.zeros((960, 96), bool)
    missing[:, 20:32] = missing[:, 54:66] = True
    model, turn = load_model(name), np.transpose if axis == "channels" else np.asarray
    model.tile = (256, 256)
    filled = turn(restore(turn(data), turn(missing), model)[0])
    swing = np.ptp(filled.reshape(6, 160, 96).mean(1), axis=0)
    assert swing[missing[0]].max() < swing[~missing[0]].max()


@pytest.mark.parametrize("dead", [slice(2, 8), slice(4, 16), slice(136, 148), slice(146, 156)])
def test_dead_channels_by_a_steep_edge_are_filled_better_than_by_dpss(model, dead):
    ratios = []
    for seed in range(3):
        data, missing, truth = observe(rough_band(seed), dead, seed)
        ours, theirs = (restore(data, missing, filler)[0] for filler in (model, Classical("dpss")))
        ratios.append(rms((ours - truth)[missing]) / rms((theirs - truth)[missing]))
    assert np.mean(ratios) < 1


def test_the_network_does_not_stake_a_waterfall_on_one_gap(network):
    guess = load_model("statistical")
    for seed in range(8):
        data, missing, truth = observe(rough_band(seed), slice(130 + 2 * seed, 141 + 2 * seed), seed)
        ours, first = (restore(data, missing, filler)[0] for filler in (network, guess))
        assert rms((ours - truth)[missing]) < 1.05 * rms((first - truth)[missing])
