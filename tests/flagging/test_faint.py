"""RFI under the noise of one sample."""

import numpy as np
import pytest
from scipy import ndimage

from parkes_im.flagging.stage import Flag
from parkes_im.scan import make_scan
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey

CYCLE, CHANNEL = np.ogrid[:200, :128]


def search(extra, nbeam=8, npol=2, seed=0, flagged=False):
    """The flags of a scan to whose noise `extra` [beam, cycle, channel] is added, in sigma."""
    noise = np.random.default_rng(seed).standard_normal((nbeam, npol, 200, 128))
    extra = np.broadcast_to(extra, (nbeam, 200, 128))[:, None]
    data = ((100 + CHANNEL) * (1 + 0.003 * (noise + extra))).astype("f4")
    # A source crosses the beam in 20 cycles, and a galaxy is up to 25 channels wide.
    layout = {"freq": 810e6 + 108e3 * (CHANNEL[0] - 64), "lon": 20 + CYCLE[:, 0] * 0.372 / 20}
    return Flag()(make_scan(data, flagged, lat=0.186 * np.arange(nbeam)[:, None], **layout))[0].flagged[:, 0]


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


@pytest.mark.parametrize("nbeam", [1, 8])
def test_a_standing_wave_too_weak_for_the_first_search_is_neither_flagged_nor_in_the_way(nbeam):
    wave, rfi = 0.3 * np.cos(CHANNEL / 2.5 + CYCLE / 25), box(np.s_[20:130], np.s_[50:54])
    flags = search(wave + 0.5 * rfi, nbeam)
    assert flags[:, rfi].mean() > 0.8
    assert flags[:, ~rfi].mean() < 0.005


@pytest.mark.parametrize("axis", [2, 3])
def test_smoothed_noise_is_left_alone(axis):
    noise = np.random.default_rng(0).standard_normal((4, 2, 64, 512))
    data = 300 + ndimage.convolve1d(noise, [0.25, 0.5, 0.25], axis)
    assert Flag()(make_scan(data))[0].flagged.mean() < 4e-3


def test_the_wiggles_of_an_unsteady_gain_have_no_sharp_edges():
    rng = np.random.default_rng(0)
    wiggles = ndimage.gaussian_filter(rng.standard_normal((6, 300, 800)), (0, 6, 12))
    for wiggle in 1.2 * wiggles / wiggles.std():
        assert Flag()(make_scan(300 + wiggle + rng.standard_normal(wiggle.shape)))[0].flagged.mean() < 0.005


def test_gain_and_standing_waves_far_above_the_noise_leave_nothing_that_passes_for_faint_rfi():
    survey = Survey(nbeam=4, npol=1, ncycle=256, nchan=1080, hi=False, rfi=0.15, noise_scale=0.04, seed=16)
    mock = Mock(survey)
    clean, spoilt = (mock.block(mock.layouts(0)[0], *content) for content in (["clean"], []))
    assert (Flag()(spoilt)[0].flagged & (spoilt.data == clean.data)).mean() < 0.02


def test_what_the_first_search_left_of_a_patch_is_not_taken_for_a_galaxy():
    rfi = box(np.s_[80:100], np.s_[50:62])
    found = rfi & (np.random.default_rng(1).random(rfi.shape) < 0.4)
    assert search(1.5 * rfi, 1, flagged=found)[0, rfi & ~found].mean() > 0.9


@pytest.mark.parametrize("peak", [0.7, 3, 30])
@pytest.mark.parametrize("beams", [[1], [1, 0.5, 0.06, 0, 0, 0, 0, 0]])
def test_a_galaxy_is_left_alone(peak, beams):
    galaxy = 0.5 ** (((CYCLE - 90) / 10) ** 2 + ((CHANNEL - 60) / 6) ** 2)
    flags = search(peak * galaxy * np.array(beams)[:, None, None], len(beams))
    assert galaxy[flags[0]].sum() < (0.1 if peak < 1 else 0.02) * galaxy.sum()


def test_an_absorption_line_does_not_flag_the_rest_of_its_channels():
    line = box(np.s_[70:90], np.s_[40:44])
    assert search(-2.0 * line, 1)[0, ~line].mean() < 2e-3
