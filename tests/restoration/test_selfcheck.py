from functools import partial

import numpy as np
import pytest

from parkes_im.restoration import selfcheck
from parkes_im.restoration.core import restore
from parkes_im.restoration.holdout import hide, hide_like_gaps, noise_level
from parkes_im.restoration.models import load_model
from parkes_im.restoration.stage import Restore
from parkes_im.scan import make_scan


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


@pytest.mark.parametrize("shape", [(40, 90), (20, 1400)], ids=["one tile", "two tiles"])
def test_the_check_sees_the_fills_that_the_model_and_the_first_guess_give(scene, shape):
    case = scene(shape)
    *fills, marks = Restore(device="cpu").load().compare(case.data[None], case.missing[None])
    for name, found in zip(("default", "statistical"), fills, strict=True):
        expected, where = restore(case.data[None], case.missing[None], load_model(name))
        assert np.array_equal(marks, where)
        assert np.array_equal(found[marks], expected[marks])


@pytest.mark.parametrize(
    ("check", "cycles", "count"), [("beams", 40, 16), ("spread", 40, 2), ("spread", 768, 16), ("pooled", 40, 1)]
)
def test_how_many_beams_are_checked_and_that_the_fills_never_depend_on_it(check, cycles, count):
    data = np.random.default_rng(0).normal(40, 1, (16, 1, cycles, 24)).astype("f4")
    scan = make_scan(data, np.broadcast_to(np.arange(24) == 9, data.shape))
    done, counts = Restore(check=check, seed=3)(scan)
    assert len({checked.beam for checked in counts.checks}) == len(counts.checks) == count
    assert not np.shares_memory(done.data, scan.data)
    assert np.array_equal(done.data, Restore(check="none")(scan, in_place=True)[0].data)


def test_the_stage_and_its_summary_need_no_torch(python):
    done = python("import sys, parkes_im.restoration.stage as s; s.summarise([]); assert 'torch' not in sys.modules")
    assert not done.returncode, done.stderr
