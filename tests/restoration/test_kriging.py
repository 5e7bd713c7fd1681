import numpy as np
import pytest
import torch

from parkes_im.restoration.kriging import bridge, krige


def kriged(values, missing, noise):
    return krige(torch.tensor(values)[None], torch.tensor(np.where(missing, np.inf, noise**2))[None]).best[0].numpy()


def test_straight_lines_are_numpys():
    rng = np.random.default_rng(0)
    values, known = rng.normal(size=80), rng.random(80) < 0.4
    expected = np.interp(np.arange(80), np.flatnonzero(known), values[known])
    assert bridge(torch.tensor(values), torch.tensor(known)).numpy() == pytest.approx(expected)


def test_a_ripple_is_carried_across_a_gap_longer_than_its_period():
    channel = np.arange(500)
    truth, missing = np.sin(channel / 2) + channel / 100, (channel > 200) & (channel < 230)
    filled = kriged(truth + 0.01 * np.random.default_rng(0).normal(size=500), missing, 0.01)
    assert np.abs(filled - truth)[missing].max() < 0.15


def test_a_random_walk_is_bridged_by_its_optimum_a_straight_line():
    rng = np.random.default_rng(1)
    walk, missing = rng.normal(size=1000).cumsum(), np.arange(1000) % 25 > 20
    optimum = np.interp(np.arange(1000), np.flatnonzero(~missing), walk[~missing])
    assert np.std((kriged(walk, missing, 1e-3) - walk)[missing]) < 1.08 * np.std((optimum - walk)[missing])


def test_steady_carriers_spoil_no_fill_and_keep_their_own_values():
    channel = np.arange(300)
    truth, missing = np.sin(channel / 7 + np.sin(channel / 19)), channel % 30 > 26
    values = truth + 1e-3 * np.random.default_rng(2).normal(size=300)
    values[[55, 140, 141, 202]] += 5
    filled = kriged(values, missing, 1e-3)
    assert np.abs(filled - truth)[missing & (channel < 290)].max() < 0.02
    assert filled[[55, 140]] == pytest.approx(values[[55, 140]])
