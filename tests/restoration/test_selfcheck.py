from functools import partial

import numpy as np
import pytest

from parkes_im.restoration import selfcheck
from parkes_im.restoration.core import restore
from parkes_im.restoration.holdout import hide, hide_like_gaps, noise_level
from parkes_im.restoration.stage import Restore


def test_the_noise_is_measured_through_bandpass_drift_and_gaps(scene):
    case = scene((300, 200))
    measured = noise_level(np.where(case.missing, 1e9, case.data), case.missing)
    assert np.median(measured / case.noise.mean(0)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("choose", [hide, hide_like_gaps])
def test_only_measured_samples_are_hidden(scene, choose):
    case = scene((300, 400))
    hidden = np.array([choose(case.missing, np.random.default_rng(seed), 0.1) for seed in range(10)])
    assert not (hidden & case.missing).any()
    assert 0.05 < hidden.mean() < 0.12


@pytest.mark.parametrize("roughness", [0, 1, 3, 10])
def test_the_estimate_tracks_the_true_error(scene, network, roughness):
    """A bandpass that is rough from channel to channel makes the dead channels as hard as we like."""
    fill, checks, true = partial(restore, model=network), [], []
    compare = Restore(device="cpu").load().compare
    for seed in range(6):
        case, rng = scene((64, 600), seed), np.random.default_rng(seed)
        data = case.data + roughness * case.noise.mean(0) * rng.standard_normal(600)
        missing = case.missing | (rng.random(600) < 0.08)
        filled, marks = fill(data, missing)
        true.append(np.mean(((filled - data) / case.noise)[marks] ** 2))
        checks += selfcheck.check(data[None], missing[None], compare, [rng])
    assert selfcheck.pooled_errors(checks)["error"] == pytest.approx(np.sqrt(np.mean(true)), rel=0.15)
