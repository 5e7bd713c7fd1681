"""Galaxies, masers and continuum sources keep their flux, and RFI that only resembles them is flagged."""

import numpy as np
import pytest
from scipy import special

from parkes_im.flagging.stage import Flag
from parkes_im.scan import HI_REST_HZ, make_scan
from parkes_im.simulation.interference import draw_interference

FWHM = 22.3 / 60 * 810 / 801  # degrees, of Parkes in the middle of the band
CYCLE, CHANNEL = np.ogrid[:160, :128]


def gaussian(x):
    return np.exp(-4 * np.log(2) * np.square(x))


def airy(x):
    return (2 * special.j1(3.233 * x) / (3.233 * x)) ** 2


def transit(crossing=16, centre=80.3, beam=gaussian):
    return beam((CYCLE - centre) / crossing)


def line(width):
    return gaussian((CHANNEL - 60.2) / width)


def flags(extra, crossing=16, shape=(1, 2), flagged=None, **layout):
    """Of a scan whose beams lie half a beam apart, with `extra` in units of the noise."""
    rng = np.random.default_rng(0)
    power = (300 + extra) * (1 + rng.standard_normal((*shape, CYCLE.size, CHANNEL.size)) / 300)
    data = 3e9 * np.exp(0.2 * np.sin(CHANNEL / 40)) * (1 + 0.003 * np.sin(CYCLE / 30)) * power
    pointing = {"lon": 20 + CYCLE[:, 0] * FWHM / crossing, "lat": FWHM / 2 * np.arange(shape[0])[:, None]}
    return Flag()(make_scan(data.astype("f4"), flagged, **pointing | layout))[0].flagged


def lost(extra, found):
    return np.average(found, weights=np.broadcast_to(np.abs(extra), found.shape))


@pytest.mark.parametrize("crossing", [2.5, 6, 16, 50])
@pytest.mark.parametrize(("peak", "width"), [(3, 12), (12, 20), (100, 8), (20, 1), (3000, 2), (-20, 4)])
def test_a_line_keeps_its_flux_in_one_beam_at_any_speed(peak, width, crossing):
    source = peak * transit(crossing) * line(width)
    found = flags(source, crossing)
    assert lost(source, found) < 0.03
    assert found.mean() < 0.005


@pytest.mark.parametrize(
    ("profile", "options"),
    [
        (transit(centre=2), {}),
        (transit(beam=airy), {}),
        (transit(26), {}),
        (transit(), {"shape": (1, 1)}),
        (transit(7), {"telescope": "UNKNOWN"}),
        (transit(7), {"lon": np.nan}),
    ],
    ids=["at the start", "with sidelobes", "extended", "one polarisation", "unknown beam", "no pointing"],
)
@pytest.mark.parametrize(("peak", "width"), [(12, 20), (500, 2)])
def test_so_does_one_that_is_less_than_ideal(peak, width, profile, options):
    source = peak * profile * line(width)
    assert lost(source, flags(source, **options)) < 0.03


def test_a_polarised_maser_keeps_its_flux():
    maser = np.array([200, 0])[:, None, None] * transit() * line(2)
    assert lost(maser, flags(maser)) < 0.01


def test_a_galaxy_keeps_its_flux_in_every_beam_that_passes_near_it():
    offsets = (np.arange(8)[:, None, None, None] - 3.3) / 2
    galaxy = 20 * gaussian(offsets) * transit() * line(15)
    assert lost(galaxy, flags(galaxy, shape=(8, 2))) < 0.01


@pytest.mark.parametrize("where", [np.s_[78], np.s_[:, 63], np.s_[20:140, 55:57], np.s_[::7, 58], np.s_[84:88, 30:62]])
def test_rfi_across_a_galaxy_is_flagged_and_the_rest_of_it_is_kept(where):
    galaxy, rfi = 12 * transit() * line(20), np.zeros((CYCLE.size, CHANNEL.size))
    rfi[where] = 40
    found = flags(galaxy + rfi)
    assert found[..., rfi > 0].mean() > 0.98
    assert lost(galaxy * (rfi == 0), found) < 0.05


def test_rfi_that_the_far_beams_see_is_flagged_on_a_galaxy_too():
    galaxy = 40 * gaussian((np.arange(16)[:, None, None, None] - 7.3) / 2) * transit() * line(10)
    rfi = 10 * transit() * (np.abs(CHANNEL - 72) < 2)
    found = flags(galaxy + rfi, shape=(16, 1))
    assert lost(rfi * (rfi > 5), found) > 0.99
    assert lost(galaxy * (rfi == 0), found) < 0.02


BOX = np.abs(CYCLE - 80) < 9
IMPOSTORS = {
    "switches on and off": (BOX * line(12), {}),
    "flickers": (BOX * np.random.default_rng(1).lognormal(0, 0.3, CYCLE.shape) * line(12), {}),
    "is quicker than the beam": (transit(5) * line(12), {}),
    "is far slower than the beam": (transit(48) * line(12), {}),
    "drifts in frequency": (gaussian((CYCLE - 80 - 2 * (CHANNEL - 60)) / 16) * line(12), {}),
    "is wide and polarised": (np.array([1, 0])[:, None, None] * transit() * line(12), {}),
    "is in every beam": (transit() * line(12), {"shape": (8, 1)}),
    "comes and goes while the telescope tracks": (transit() * line(12), {"lon": 20}),
}


@pytest.mark.parametrize("impostor", IMPOSTORS)
def test_what_only_resembles_a_source_is_flagged(impostor):
    rfi, options = IMPOSTORS[impostor]
    assert lost(rfi * (rfi > 0.2), flags(30 * rfi, **options)) > 0.97


@pytest.mark.parametrize("crossing", [2.5, 8, 20])
@pytest.mark.parametrize("peak", [10, 100, 1000])
def test_a_continuum_source_keeps_its_flux(peak, crossing):
    freq = 1 + (CHANNEL - 64) / 3000
    source = peak * gaussian((CYCLE - 80.3) * freq / crossing) * freq**-2 * (1 + 0.02 * np.cos(CHANNEL / 5))
    assert lost(source, flags(source, crossing)) < 0.03


@pytest.mark.parametrize("spectrum", [line(12), CHANNEL**0], ids=["line", "continuum"])
@pytest.mark.parametrize("centre", [79.3, 81.5, 84.1, 86])
def test_the_holes_that_a_diode_leaves_do_not_make_a_source_look_like_rfi(spectrum, centre):
    slots = CYCLE + CYCLE // 4 * 4
    source = 40 * gaussian((slots - centre) / 14) * spectrum
    found = flags(source, mjd=57646.5 + slots[:, 0] / 86400, lon=20 + slots[:, 0] * FWHM / 14)
    assert lost(source, found) < 0.03


def test_nor_do_earlier_flags():
    source, earlier = 40 * transit() * line(12), np.isin(CYCLE, [70, 78, 79, 87]) | (CHANNEL == 62)
    assert lost(source * ~earlier, flags(source, flagged=earlier)) < 0.03


def test_a_transmission_is_flagged_through_a_source_that_outshines_it():
    source, rfi = 1000 * transit(), (np.abs(CYCLE - 80) < 50) & (np.abs(CHANNEL - 60) < 4)
    found = flags(source + 10 * rfi)
    assert lost(source * rfi, found) > 0.99
    assert lost(source * ~rfi, found) < 0.03


def test_the_edge_of_a_fading_transmission_is_not_a_galaxy():
    rfi = 4 * transit() * (CHANNEL == 60) + 4 * (np.abs(CYCLE - 80) < 22) * (np.abs(CHANNEL - 65) < 5)
    assert lost(rfi * (rfi > 2), flags(rfi)) > 0.97


def test_rfi_that_some_beams_see_is_flagged_in_those_alone():
    common, local = (
        (np.abs(CYCLE - at) < reach) & (np.abs(CHANNEL - at) < reach / 4) for at, reach in ((45, 40), (110, 16))
    )
    strengths = np.array([20, 20, 20, 0.8, 0, 0, 0, 0])[:, None, None, None]
    found = flags(20 * common + strengths * local, shape=(8, 2))
    assert found[..., common].all()
    assert found[:4, :, local].mean((1, 2)).min() > 0.95
    assert found[4:, :, local].mean() < 0.02


def test_beams_that_each_have_their_own_rfi_take_no_flags_from_the_others():
    rng = np.random.default_rng(3)
    rfi = np.array([[draw_interference(rng, rng, (CYCLE.size, CHANNEL.size), 0.15)] for _ in range(12)])
    assert flags(rfi, shape=(12, 1))[rfi == 0].mean() < 0.005


def test_a_faint_signal_flips_few_flags_where_the_beams_share_much_rfi():
    rng = np.random.default_rng(2)
    rfi = draw_interference(rng, rng, (CYCLE.size, CHANNEL.size), 0.35, 0.5) * rng.lognormal(0, 0.3, (8, 1, 1, 1))
    ripple = np.cos(CHANNEL / 4 + CYCLE / 100) * np.sin(CYCLE / 40 + np.arange(8)[:, None, None, None])
    signal = 0.01 * np.sin(CYCLE / 9) * np.cos(CHANNEL / 3)
    without, with_signal = (flags(rfi + ripple + extra, shape=(8, 1)) for extra in (0, signal))
    assert np.mean(without != with_signal) < 0.004


def test_a_step_in_power_is_the_sky_only_if_the_pointing_jumps_with_it():
    on = (CYCLE >= 60) & (CYCLE < 66)
    source = 200 * on * (1 - CHANNEL / 2000)
    assert lost(source, flags(source, lon=20 + 3 * FWHM * on[:, 0])) < 0.01
    assert lost(source, flags(source, lon=20)) > 0.99


def test_a_gain_that_curves_differently_in_each_beam_is_not_faint_rfi_but_a_narrow_line_is():
    curves = np.sin(CYCLE / 17 + np.arange(4)[:, None, None, None]) * np.cos(CHANNEL / 14)
    assert flags(0.25 * curves, shape=(4, 2)).mean() < 0.003
    rfi = (np.abs(CYCLE - 70) < 35) & (np.abs(CHANNEL - 60) < 2)
    assert lost(rfi, flags(0.6 * rfi, 6)) > 0.7


def test_a_protected_line_stays_unflagged_as_the_tuning_drifts():
    width = 1e5
    freq, offset = HI_REST_HZ + width * (CHANNEL[0] - 80.0), 30 * width * CYCLE.T / CYCLE.size
    hydrogen = 50 * gaussian((freq + offset.T - HI_REST_HZ) / (3 * width))
    assert lost(hydrogen, flags(hydrogen, freq=freq, freq_offset=offset)) < 0.001
    assert lost(hydrogen, flags(hydrogen, freq=freq)) > 0.2
