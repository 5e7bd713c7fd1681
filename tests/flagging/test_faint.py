"""RFI under the noise of one sample."""

import numpy as np
import pytest

from parkes_im.flagging.faint import find_faint_rfi

CYCLE, CHANNEL = np.ogrid[:200, :128]


def search(extra, nbeam=8, npol=2, seed=0, flagged=False):
    """The flags of a scan to whose noise `extra` [beam, cycle, channel] is added, in sigma."""
    noise = np.random.default_rng(seed).standard_normal((nbeam, npol, 200, 128))
    extra = np.broadcast_to(extra, (nbeam, 200, 128))[:, None]
    data = ((100 + CHANNEL) * (1 + 0.003 * (noise + extra))).astype("f4")
    return find_faint_rfi(data, np.zeros(data.shape, bool) | flagged, crossing=20, line=25)


def box(cycles, channels):
    mask = np.zeros((200, 128), bool)
    mask[cycles, channels] = True
    return mask


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_left_alone(seed):
    assert search(0, seed=seed).mean() < 1e-3


@pytest.mark.parametrize("where", [np.s_[30:150, 40:41], np.s_[70:73, 10:40], np.s_[100:120, 60:75], np.s_[:30, 124:]])
def test_half_a_sigma_in_all_beams_is_found(where):
    rfi = box(*where)
    flags = search(0.5 * rfi)
    assert flags[:, rfi].mean() > 0.85
    assert flags[:, ~rfi].sum() < 0.25 * 8 * rfi.sum()


@pytest.mark.parametrize("nbeam", [1, 8])
def test_rfi_that_one_beam_sees_is_flagged_in_that_beam(nbeam):
    rfi = box(np.s_[20:130], np.s_[50:54])
    flags = search(0.5 * rfi * (np.arange(nbeam) == 0)[:, None, None], nbeam)
    assert flags[0, rfi].mean() > 0.8
    assert flags[1:].sum() < 0.5 * rfi.sum()


def test_one_beam_tells_a_wide_patch_from_a_curve_in_its_gain():
    rfi = box(np.s_[20:90], np.s_[50:62])
    assert search(0.6 * rfi, 1)[0, rfi].mean() > 0.9
    assert not search(0.4 * np.sin(CYCLE / 25) * np.cos(CHANNEL / 14), 1).any()


def test_a_patch_of_the_size_of_a_galaxy_is_flagged_if_it_switches_on_and_off():
    rfi = box(np.s_[80:104], np.s_[50:62])
    assert search(1.2 * rfi, 1)[0, rfi].mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_gain_that_wanders_in_steps_is_not_a_patch(seed):
    steps = np.random.default_rng(seed).standard_normal((2, 200, 1)).cumsum(1)
    wander = steps[0] * np.cos(CHANNEL / 13) + steps[1] * np.sin(CHANNEL / 19)
    assert search(0.3 * wander / wander.std(), 1, seed=seed).mean() < 0.005


def test_what_the_first_search_left_of_a_patch_is_not_taken_for_a_galaxy():
    rfi = box(np.s_[80:100], np.s_[50:62])
    found = rfi & (np.random.default_rng(1).random(rfi.shape) < 0.4)
    assert search(1.5 * rfi, 1, flagged=found)[0, rfi & ~found].mean() > 0.9


@pytest.mark.parametrize("peak", [0.7, 3, 30])
@pytest.mark.parametrize("beams", [[1], [1, 0.5, 0.06, 0, 0, 0, 0.06, 0.5]])
def test_a_galaxy_is_left_alone(peak, beams):
    galaxy = 0.5 ** (((CYCLE - 90) / 10) ** 2 + ((CHANNEL - 60) / 6) ** 2)
    flags = search(peak * galaxy * np.array(beams)[:, None, None], len(beams))
    assert galaxy[flags[0]].sum() < (0.1 if peak < 1 else 0.02) * galaxy.sum()


def test_an_absorption_line_does_not_flag_the_rest_of_its_channels():
    assert search(-2.0 * box(np.s_[70:90], np.s_[40:44]), 1).mean() < 2e-3
