"""Maps of data with gaps, wrong headers and faulty receivers, against the sky that was observed."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import get_body
from astropy.time import Time

from parkes_im.imaging.receivers import summarise
from parkes_im.scan import PARKES, make_scan

SHAPE = NBEAM, NPOL, NCYCLE, NCHAN = 6, 2, 120, 64
SIGMA = 65 / np.sqrt(4.5e6 / 54)
LON, LAT = 20 + 0.02 * np.arange(NCYCLE), -5 + 0.1 * np.arange(NBEAM)[:, None]
X = np.linspace(-1, 1, NCHAN)


def observe(sky=0.0, seed=0, noise=1.0, **fields):
    data = sky + noise * SIGMA * np.random.default_rng(seed).standard_normal(SHAPE)
    return make_scan(data, **{"lon": LON, "lat": LAT, "unit": "K", "scan": seed + 1} | fields)


def rough(cube):
    """The rms of what a quadratic in frequency leaves."""
    values = cube.data[:, cube.valid.all(0)]
    return np.std(values - np.polynomial.polynomial.polyval(X, np.polynomial.polynomial.polyfit(X, values, 2)).T)


def test_gaps_leak_no_foreground_or_gain_drift(grid):
    drifts = np.random.default_rng(5).normal(0, 3, (2, NBEAM, 1, NCYCLE, 1)) * (1 - 0.1 * X)
    gaps = np.zeros(SHAPE, bool)
    gaps[..., :10] = gaps[..., 30:70, 40:50] = True
    scans = observe(drifts[0], noise=0.01, flagged=gaps), observe(drifts[1], 1, 0.01)
    quiet = rough(grid(observe(noise=0.01, flagged=gaps), observe(0, 1, 0.01)).sphere)
    assert rough(grid(*scans).sphere) == pytest.approx(quiet, rel=0.02)
    assert rough(grid(*scans, weighting="plain").sphere) > 100 * quiet


def test_a_dead_band_edge_does_not_make_the_model_swing(grid):
    rng, curves = np.random.default_rng(3), np.polynomial.legendre.legvander(X, 8).T
    wobble = 0.3 * SIGMA * rng.standard_normal((NBEAM, 1, NCYCLE, 9)) @ curves
    whole, cut = (grid(observe(wobble, flagged=np.abs(X) > edge), observe(0, 1)).sphere for edge in (1, 0.7))
    assert np.nanstd(cut.data[[0, -1]]) < 2 * np.nanstd(whole.data[[0, -1]])


def test_stokes_i_counts_as_two_hands(grid):
    both = observe()
    summed = make_scan(both.data.mean(1, keepdims=True), lon=LON, lat=LAT, unit="K", pols=("I",))
    assert grid(summed).noise[0].ratio == pytest.approx(1, abs=0.05)


def test_fills_do_not_dilute_a_signal_that_they_cannot_know(grid):
    signal = 0.1 * SIGMA * np.cos(40 * X)
    gaps = np.random.default_rng(0).random((NBEAM, 1, NCYCLE, NCHAN)) < 0.4

    def kept(**settings):
        scans = [observe(amount * signal, restored=gaps) for amount in (1, -1)]
        plus, minus = (grid(replace(scan, data=scan.data * ~gaps), **settings).sphere for scan in scans)
        return signal @ np.nanmean(plus.data - minus.data, 1) / 2 / (signal @ signal)

    assert kept() == pytest.approx(1, abs=0.03)
    assert kept(weighting="plain") == pytest.approx(0.6, abs=0.03)


def test_a_channel_of_fills_holds_them_and_has_no_measured_weight(grid):
    scan = observe(restored=np.arange(NCHAN) == 20)
    scan.data[..., 20] = 7
    cube = grid(scan).sphere
    assert cube.data[20, cube.valid.any(0)] == pytest.approx(7, abs=0.05 * SIGMA)
    assert not cube.measured[20].any()


def test_weights_are_the_inverse_variance_whatever_the_header_says(grid):
    level = np.array([1, 2.5, 1, 1, 1, 1])[:, None, None, None] * (1 + 0.5 * X)
    maps = grid(observe(noise=level, lon=20, lat=-5), gridfunction="box")
    assert maps.sphere.measured[:, 0] == pytest.approx(
        NPOL * NCYCLE * np.sum((SIGMA * level) ** -2, (0, 1, 2)), rel=0.2
    )
    assert maps.noise[0].ratio == pytest.approx(level[:, 0, 0, NCHAN // 2], rel=0.06)


@pytest.mark.parametrize(("name", "value"), [("tsys", 3.0), ("tsys", 35.0), ("exposure", 4500.0)])
def test_a_few_wrong_header_values_hardly_change_the_map(grid, name, value):
    scan = observe()
    wrong = getattr(scan.layout, name).copy()
    wrong[::2, ..., 10::40] = value
    assert rough(grid(observe(**{name: wrong})).sphere) == pytest.approx(rough(grid(scan).sphere), rel=0.04)


def noisy_beam(data):
    data[2] = 10 * data[2]


def noisy_hand(data):
    data[2, 1] = 10 * data[2, 1]


def stuck(data):
    data[2] = data[2, :, :1]


def dead(data):
    data[2] = 0


def misscaled(data):
    data[2] /= 20


@pytest.mark.parametrize("fault", [noisy_beam, noisy_hand, stuck, dead, misscaled])
def test_a_faulty_receiver_is_named_and_does_no_harm(grid, fault):
    sky = np.sin(3 * LON)[:, None] * np.ones(NCHAN)
    scan, other = observe(), observe(sky, 1)
    healthy = grid(observe(sky), other)
    fault(scan.data)
    scan.data[...] += (
        sky * (np.arange(NBEAM) != 2 if fault in (stuck, dead, misscaled) else np.ones(NBEAM))[:, None, None, None]
    )
    maps = grid(scan, other)
    assert rough(maps.sphere) < 1.15 * rough(healthy.sphere)
    assert np.nanstd(maps.images[0].data.mean(0) - healthy.images[0].data.mean(0)) < 0.01
    assert not summarise(healthy.noise)["faults"]
    assert {line.split(": ")[1][:6] for line in summarise(maps.noise)["faults"]} == {"beam 3"}


def test_what_lies_in_a_flagged_hand_does_not_cost_the_other(grid):
    scan = observe(flagged=(np.arange(12) == 4).reshape(6, 2, 1, 1))
    scan.data[2, 0] = 0
    maps = grid(scan)
    assert not summarise(maps.noise)["faults"]
    assert maps.noise[0].ratio == pytest.approx(1, abs=0.05)


def test_weights_do_not_follow_a_bright_source(grid):
    source = 30 * 0.5 ** (((LON - 21) / 0.2) ** 2)[:, None]
    bright, plain = (grid(observe(source, noise=level)).images[0] for level in (1 + source / 65, 1))
    assert np.nanmax(bright.data.mean(0)) == pytest.approx(np.nanmax(plain.data.mean(0)), rel=0.003)


def test_a_scan_too_short_to_measure_is_weighted_like_the_others(grid):
    long = observe(noise=1e6, lon=20, lat=-5, unit="counts")
    short = make_scan(np.ones((1, 2, 2, NCHAN)), lon=20, lat=-5, scan=9)
    weights = [grid(*scans, gridfunction="box").sphere.weight.sum(dtype=float) for scans in ([long], [short, long])]
    assert weights[1] / weights[0] - 1 == pytest.approx(2 / (NBEAM * NCYCLE), rel=0.05)


@pytest.mark.parametrize(("body", "beams"), [("sun", 5), ("moon", 2)])
def test_the_sun_and_the_moon_are_left_out_unless_they_are_the_target(grid, body, beams):
    place = get_body(body, Time(57646.5, format="mjd"), PARKES.to_location())
    scan = observe(lon=place.ra.deg + 0.05 * np.arange(NCYCLE), lat=place.dec.deg)
    whole, maps = grid(scan), grid(scan, avoid=None)
    assert maps.sphere.weight.sum() / whole.sphere.weight.sum() == pytest.approx(1 - (0.27 + 0.4 * beams) / 6, abs=0.04)
    assert body in summarise(maps.noise)["faults"][0].lower()
    target = replace(scan, layout=replace(scan.layout, field=body.title()))
    assert np.array_equal(grid(target, avoid=None).sphere.weight, whole.sphere.weight)
