"""C_l of skies whose spectrum is known."""

from dataclasses import replace

import ducc0
import healpy
import numpy as np
import pytest
from scipy.special import gammaln

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import HealpixGrid
from parkes_im.power.coupling import Bands
from parkes_im.power.galaxies import Catalogue, GalaxyPower
from parkes_im.power.harmonics import Transform, power
from parkes_im.power.measure import Measurement
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import auto_spectrum
from parkes_im.power.transfer import Transfer, apply_transfer
from parkes_im.provenance import ScanRecord
from parkes_im.scan import HI_REST_HZ, make_scan

BANDS = SpectrumSettings(deltaell=14, lmax=71)


def assert_recovers(measured, truth):
    """The mean over skies is right within its error, and one sky's error bar is their scatter. Band 0 is too low."""
    ratio, error = (measured.cl / truth)[1:], (measured.err / truth)[1:]
    assert np.all(np.abs(ratio - 1) < 3.5 * error)
    assert abs(ratio.mean() - 1) < 3.5 * np.sqrt(np.sum(error**2)) / error.size
    assert (measured.channel_err.mean(0) / measured.channel_cl.std(0))[1:] == pytest.approx(1, abs=0.2)


def noisy(sky, seed, signal, level=0.3):
    """A cube in stripes of two depths."""
    weight = np.where(sky.lat // 4 % 2, 1, 4)
    noise = level / np.sqrt(weight) * np.random.default_rng(seed).standard_normal(sky.smooth.shape)
    return sky.cube(signal + noise, sky.field, weight)


def test_pseudo_power_is_healpy_s(sky):
    pixels = np.flatnonzero(sky.field)
    alm = Transform(HealpixGrid(64, pixels), np.arange(pixels.size), 100).alm(sky.sharp[0, pixels])
    assert power(alm, alm) == pytest.approx(healpy.anafast(sky.sharp[0] * sky.field, lmax=100, iter=0), rel=1e-8)


def test_coupling_is_the_sum_over_wigner_symbols():
    a, b, c = np.meshgrid(np.arange(30), np.arange(30), np.arange(59), indexing="ij")
    half, allowed = (a + b + c) / 2, ((a + b + c) % 2 == 0) & (c <= a + b) & (c >= abs(a - b))
    legs = np.where(allowed, half - np.array([a, b, c]), 0)
    logs = (gammaln(2 * legs + 1) - 2 * gammaln(legs + 1)).sum(0) + 2 * gammaln(half + 1) - gammaln(2 * half + 2)
    mask_power = np.random.default_rng(0).random(59)
    expected = (allowed * np.exp(logs) * (2 * b + 1) * (2 * c + 1)) @ mask_power / (4 * np.pi)
    bands = Bands(np.arange(2, 31, 4))
    assert bands.coupling(mask_power) == pytest.approx(bands.mean @ expected)


@pytest.mark.parametrize("footprint", ["striped", "ragged", "polar", "two fields"])
def test_a_known_spectrum_comes_back_with_the_right_error_bars(sky, footprint):
    holes = np.random.default_rng(1).random(sky.lon.size) < 0.01
    inside = {
        "striped": sky.field,
        "ragged": (np.abs(sky.lon) < 50) & (np.abs(sky.lat + 8 * np.sin(sky.lon / 6)) < 20) & ~holes,
        "polar": sky.lat < -55,
        "two fields": sky.field | ((np.abs(sky.lon) > 150) & (np.abs(sky.lat - 30) < 18)),
    }[footprint]
    weight = np.where(sky.lat // 4 % 2, 1, 4) if footprint == "striped" else 1
    measured = auto_spectrum(sky.cube(sky.smooth, inside, weight), BANDS)
    assert measured.fields == 1 + (footprint == "two fields")
    assert_recovers(measured, sky.cl(measured))
    assert measured.err[1:].max() < 0.025 * sky.cl(measured)[1]


@pytest.mark.parametrize("kind", ["gauss", "box", "image", "stripes"])
def test_the_gridding_window_is_removed(sky, grid, kind):
    """Scans of the sky, gridded, have the power of the same sky sampled at the pixels."""
    lat, lon = np.mgrid[-25:15:0.7, -45:45:0.3]
    where, beam = np.radians(np.stack([90 - lat.ravel(), lon.ravel() % 360], 1)), healpy.gauss_beam(np.radians(3), 150)
    seen = [
        ducc0.sht.synthesis_general(alm=healpy.almxfl(alm, beam)[None], spin=0, lmax=150, loc=where, epsilon=1e-5)
        for alm in sky.alms[:12]
    ]
    exposure = 1 + 3 * (kind == "stripes") * (np.arange(len(lat))[:, None] // 4 % 2)
    scan = make_scan(np.stack(seen, -1).reshape(len(lat), 1, -1, 12), lon=lon % 360, lat=lat, exposure=exposure)
    maps = grid(scan, beamfwhm=3.0, gridfunction="box" if kind == "box" else "gauss", images=kind == "image")
    ours, sampled = (
        auto_spectrum(cube, BANDS, mask=((cube.grid.vectors - [1, 0, -0.09]) ** 2 @ [0, 2.4, 11] < 1) * 1.0).cl
        for cube in (maps.images[0] if kind == "image" else maps.sphere, sky.cube(sky.smooth[:12], sky.field))
    )
    assert ours[1:] == pytest.approx(sampled[1:], rel=0.03 if kind == "stripes" else 0.015)


def test_a_red_spectrum_does_not_drag_down_the_second_band(sky):
    measured = auto_spectrum(sky.cube(sky.smooth[:1], sky.field), BANDS)
    red = np.maximum(np.arange(measured.windows.shape[1]), 2) ** -1.0
    assert (measured.windows @ red)[1:] == pytest.approx(red[16:72].reshape(4, 14).mean(1), rel=0.02)


def test_each_channel_has_its_own_beam(sky):
    beams = np.array([2.0, 3.0, 4.0])
    maps = np.array([healpy.alm2map(sky.alms[0], 64, fwhm=np.radians(beam), inplace=False) for beam in beams])
    cl = auto_spectrum(sky.cube(maps, np.ones(sky.lon.size, bool), beam=beams), replace(BANDS, deltaell=4)).channel_cl
    assert cl[[0, 2], 1:] / cl[1, 1:] == pytest.approx(np.ones((2, 16)), abs=0.02)


def test_a_cross_spectrum_has_no_noise_and_its_null_has_no_sky(sky):
    first, second = noisy(sky, 1, sky.smooth), noisy(sky, 2, sky.smooth)
    measured, noise = (
        Measurement(settings=BANDS).spectrum([first, second]),
        Measurement(settings=BANDS).spectrum([noisy(sky, 1, 0), noisy(sky, 2, 0)]),
    )
    assert_recovers(measured, sky.cl(measured))
    assert measured.null.cl == pytest.approx(noise.null.cl)
    assert measured.null.cl[-1] > 0.5 * measured.cl[-1]
    assert np.abs(noise.cl / noise.err).max() < 3.5
    assert (noise.channel_err.mean(0) / noise.channel_cl.std(0))[1:] == pytest.approx(1, abs=0.2)


def test_channels_that_share_their_sky_do_not_shrink_the_error(sky):
    one = auto_spectrum(sky.cube(sky.smooth[:1], sky.field), BANDS)
    assert auto_spectrum(sky.cube(sky.smooth[[0] * 8], sky.field), BANDS).err == pytest.approx(one.err, rel=0.01)


def test_channels_with_holes_of_their_own_are_unbiased(sky):
    cube = sky.cube(sky.smooth, sky.field)
    hole = np.abs(sky.lon[sky.field] - np.linspace(-40, 40, len(cube.data))[:, None]) < 10
    measured = auto_spectrum(cube.with_data(np.where(hole, np.nan, cube.data)), BANDS)
    assert_recovers(measured, sky.cl(measured))


def test_a_bright_mean_and_the_number_of_threads_change_nothing(sky):
    cube = sky.cube(sky.smooth[:5], sky.field)
    expected = auto_spectrum(cube, BANDS)
    assert auto_spectrum(cube.with_data(cube.data + 1e4), BANDS).cl == pytest.approx(expected.cl, rel=1e-6)
    assert np.array_equal(auto_spectrum(cube, BANDS, threads=3).covariance, expected.covariance)


def test_the_user_s_mask_hides_a_source(sky):
    cube, far = sky.cube(sky.smooth[:2], sky.field), np.hypot(sky.lon, sky.lat)[sky.field] > 5
    with_source = auto_spectrum(cube.with_data(cube.data + 1e3 * ~far), BANDS, mask=far * 1.0)
    assert with_source.cl == pytest.approx(auto_spectrum(cube, BANDS, mask=far * 1.0).cl)


def test_channels_count_by_their_measured_weight(sky):
    cube = sky.cube(sky.smooth[:3], sky.field)
    measured = auto_spectrum(replace(cube, measured=cube.weight * np.array([[0.75], [0], [0.25]])), BANDS)
    assert np.isnan(measured.channel_cl[1]).all()
    assert measured.cl == pytest.approx([0.75, 0.25] @ measured.channel_cl[::2])


@pytest.mark.parametrize("other", [("a.fits", 1, 5.0, 6.0, "other"), ("copy.fits", 1, 5.0, 6.0, "same")])
def test_sides_that_share_a_scan_are_refused(sky, other):
    cube = sky.cube(sky.smooth[:1], sky.field, scans=(ScanRecord("a.fits", 1, 5.0, 6.0, "same"),))
    with pytest.raises(TaskError, match="both sides of the cross-spectrum hold scan 1"):
        Measurement(settings=BANDS).spectrum([cube, replace(cube, scans=(ScanRecord(*other),))])


def test_cubes_are_crossed_where_they_overlap(sky):
    first = sky.cube(sky.smooth[:3], sky.field)
    second = sky.cube(sky.smooth[1:5], sky.lon > -20, freq=first.freq[1] + 1e5 * np.arange(4))
    expected = auto_spectrum(sky.cube(sky.smooth[1:3], sky.field & (sky.lon > -20)), BANDS)
    assert Measurement(settings=BANDS).spectrum([first, second]).cl == pytest.approx(expected.cl)
    for change, message in ({"freq": second.freq + 3e4}, "different channels"), ({"specsys": "LSRK"}, "frames"):
        with pytest.raises(TaskError, match=message):
            Measurement(settings=BANDS).spectrum([first, replace(second, **change)])


def test_galaxies_that_trace_the_sky_cross_to_its_spectrum_and_shuffled_ones_to_zero(sky):
    """Their survey covers part of the field, and grows sparser to the south and with redshift."""
    rng, count, bias = np.random.default_rng(3), 100, 1.5
    cube = sky.cube(sky.smooth[:count] + 0.1 * rng.standard_normal((count, sky.lon.size)), sky.field)
    places = np.flatnonzero((np.abs(sky.lon - 10) < 42) & (np.abs(sky.lat + 5) < 24))
    expected = np.outer(np.linspace(0.5, 1.5, count), 1 + sky.lat[places] / 60)

    def draw(mean):
        counts = rng.poisson(mean.clip(0))
        channel, place = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), places.size)
        return Catalogue(sky.lon[places[place]], sky.lat[places[place]], HI_REST_HZ / cube.freq[channel] - 1)

    galaxies = draw(expected * (1 + bias * sky.sharp[:count, places]))
    measured = GalaxyPower(cube, galaxies, draw(expected), settings=BANDS).measure(cube, galaxies)
    assert measured.unit == "K"
    assert_recovers(measured, bias * sky.cl(measured))
    assert np.abs(measured.null.cl / measured.null.err).max() < 3.5
    with pytest.raises(TaskError, match="no galaxies lie within the cube"):
        GalaxyPower(cube, replace(galaxies, z=galaxies.z + 1), galaxies, settings=BANDS)


def test_a_transfer_function_is_divided_out_once_and_only_if_it_fits(sky):
    cube = sky.cube(sky.smooth[:2], sky.field).processed("fgremove", nmodes=4)
    measured, value = auto_spectrum(cube, BANDS), np.array([0.01, 0.5, 0.6, 0.7, 0.8])
    bands = {"bins": measured.bins, "recipe": measured.recipe}
    transfer = Transfer(value=value, scatter=np.full(5, 0.04), mocks=4, **bands)
    corrected = apply_transfer(measured, transfer)
    assert corrected.cl == pytest.approx([np.nan, *(measured.cl / value)[1:]], nan_ok=True)
    relative = np.hypot(measured.err / measured.cl, 0.02 / value)
    assert (corrected.err / corrected.cl)[1:] == pytest.approx(relative[1:])
    others = {
        "nmodes=4 against 8": auto_spectrum(replace(cube, processing={"fgremove": {"nmodes": 8}}), BANDS),
        "estimator=auto against cross": Measurement(settings=BANDS).spectrum([cube, cube]),
        "deltaell=14 against 20": auto_spectrum(cube, replace(BANDS, deltaell=20)),
        "square degrees": auto_spectrum(sky.cube(sky.smooth[:2], sky.field & (sky.lon > 0)), BANDS),
        "channel width": auto_spectrum(cube.averaged(2), BANDS),
    }
    for message, other in others.items():
        with pytest.raises(TaskError, match=message):
            apply_transfer(other, transfer)
