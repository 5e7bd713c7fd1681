"""Dead channels and cycles: across tiles, on steep band edges, and where the network could do harm."""

import numpy as np
import pytest
import torch

from parkes_im.restoration import guard
from parkes_im.restoration.classical import Classical
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model
from parkes_im.training.waterfalls import draw_waterfalls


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


def test_the_network_adds_under_5_percent_where_unguarded_it_adds_far_more(network):
    data, truth, noise, missing = (part.numpy() for part in draw_waterfalls(20, (200, 256), (1 << 40) + 1, "cpu"))
    unguarded, errors = load_model("default"), []
    unguarded.guarded = False
    for model in (load_model("statistical"), network, unguarded):
        filled, marks = restore(data, missing, model)
        errors.append(np.sqrt(np.mean(((filled - truth) / noise) ** 2, (1, 2), where=marks)))
    assert (errors[1] / errors[0]).max() < 1.05 < 1.2 < (errors[2] / errors[0]).max()
    assert np.log(errors[1] / errors[0]).mean() < np.log(0.96)


def test_a_correction_is_made_if_it_is_spread_and_withdrawn_if_it_rests_on_one_place():
    missing = torch.zeros(2, 200, 300, dtype=torch.bool)
    missing[:, 50:70, 100:120] = missing[0, ::7] = True
    made = guard.combined(missing, torch.ones(missing.shape))
    assert torch.equal(made[0], missing[0].float())
    assert not made[1].any()


def test_a_change_of_the_modes_that_measured_samples_deny_is_held_down():
    missing, nothing = torch.zeros(1, 200, 300, dtype=torch.bool), torch.zeros(1, 200, 300)
    missing[:, ::2, ::3] = True
    slight, gross = (guard.combined(missing, nothing, nothing + size, nothing).max() for size in (0.5, 30))
    assert slight == pytest.approx(guard.MODES * 0.5)
    assert gross == pytest.approx(guard.MODES * (guard.DENIED / 100) ** 0.5, rel=1e-3)
