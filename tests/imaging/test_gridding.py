"""Maps of spectra whose right map is known."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from parkes_im import sky as frames
from parkes_im.errors import TaskError
from parkes_im.imaging.gridding import Accumulator, weigh_scan
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.provenance import Source
from parkes_im.scan import make_scan
from parkes_im.sky import lon_lat, unit_vectors

BEAM = 0.4


def raster(ra=0.0, dec=0.0, nchan=2, **fields):
    """A 2 x 2 degree raster of a 1 K source at its centre, a row to a beam."""
    y, x = np.mgrid[-1:1:31j, -1:1:41j]
    lon, lat = (ra + x / np.cos(np.radians(dec))) % 360, dec + y
    offset = SkyCoord(lon, lat, unit="deg").separation(SkyCoord(ra, dec, unit="deg")).deg
    source = np.exp(-4 * np.log(2) * (offset / BEAM) ** 2)
    return make_scan(np.repeat(source[:, None, :, None], nchan, -1), **{"lon": lon, "lat": lat, "unit": "K"} | fields)


def stare(data, *marks, **fields):
    """Spectra [pol, cycle, channel] of one position."""
    return make_scan(np.array(data, float), *marks, **{"lon": 30.0, "lat": -5.0} | fields)


def spectrum(maps):
    """The value and both weights [channel] of the one pixel of a box-gridded stare."""
    return maps.sphere.data[:, 0], maps.sphere.weight[:, 0], maps.sphere.measured[:, 0]


def peak(cube):
    return np.array(lon_lat(cube.grid.vectors[np.nanargmax(cube.data[0])]))


@pytest.mark.parametrize(("ra", "dec"), [(0, 0), (359.7, -40), (180, 75)])
def test_a_source_lands_in_the_middle_of_a_small_map(grid, ra, dec):
    maps = grid(raster(ra, dec))
    (image,) = maps.images
    assert max(image.grid.shape) * image.grid.cell < 2.9
    assert np.nanargmax(image.data[0]) == image.grid.size // 2
    for cube in image, maps.sphere:
        assert unit_vectors(*peak(cube)) @ unit_vectors(ra, dec) > np.cos(np.radians(0.75 * cube.grid.cell))
    assert np.nanmax(image.data) == pytest.approx(BEAM**2 / (BEAM**2 + image.kernel_fwhm**2), rel=0.02)


def test_galactic_maps_put_the_source_where_astropy_does(grid):
    expected = SkyCoord(83.6, 22, unit="deg").galactic
    (image,) = grid(raster(83.6, 22), frame="galactic").images
    assert image.grid.wcs.wcs.ctype[0] == "GLON-SIN"
    assert peak(image) == pytest.approx([expected.l.deg, expected.b.deg], abs=0.07)


def test_values_are_the_kernel_weighted_mean(grid):
    rng = np.random.default_rng(0)
    lon, lat, values, exposure = rng.uniform([[-1], [59], [0], [1]], [[1], [60], [1], [5]], (4, 300))
    maps = grid(make_scan(values[:, None], lon=lon % 360, lat=lat, exposure=exposure), gwidth=0.15)
    for cube in maps.sphere, maps.images[0]:
        seen = cube.valid[0]
        sigmas = np.degrees(np.arccos(cube.grid.vectors[seen] @ unit_vectors(lon, lat).T)) / (0.3 / 2.354820)
        kernel = np.exp(-0.5 * sigmas**2) * (sigmas < 3) * exposure
        assert cube.data[0, seen] == pytest.approx(kernel @ values / kernel.sum(1), abs=1e-4)


@pytest.mark.parametrize("projection", ["SIN", "TAN", "CAR", "SFL", "ZEA"])
def test_a_given_grid_is_used(grid, projection):
    given = {"cell": 0.1, "imsize": (30, 20), "phasecenter": (50.0, -30.3), "projection": projection}
    (image,) = grid(raster(50, -30), **given).images
    assert image.data.shape == (2, 600)
    assert np.unravel_index(np.nanargmax(image.data[0]), image.grid.shape) == (13, 15)


def test_a_grid_that_misses_the_data_is_refused(grid):
    with pytest.raises(TaskError, match="no data fall on the given grid"):
        grid(raster(), phasecenter=(90.0, 0.0), imsize=(20,))


def test_a_source_in_jansky_keeps_its_peak_and_its_flux(grid):
    (image,) = grid(raster(unit="Jy")).images
    beam_area = np.pi / (4 * np.log(2)) * (BEAM**2 + image.kernel_fwhm**2)
    assert image.unit == "Jy/beam"
    assert np.nanmax(image.data) == pytest.approx(1, rel=0.02)
    assert np.nansum(image.data[0]) * image.grid.cell**2 / beam_area == pytest.approx(1, rel=0.01)


def test_separate_fields_get_an_image_each(grid):
    maps = grid(raster(20, -5), raster(200, -40, scan=2))
    assert sorted(tuple(peak(image).round(1)) for image in maps.images) == [(20, -5), (200, -40)]
    assert maps.sphere.grid.size < 1200


@pytest.mark.parametrize(
    ("pols", "expected"), [(("XX", "XY", "YX", "YY"), 2.5), (("LL", "RR", "RL", "LR"), 1.5), (("Q", "U", "I", "V"), 3)]
)
def test_stokes_i_is_the_plain_mean_of_both_hands(grid, pols, expected):
    scan = stare(np.arange(1, 5)[:, None, None], pols=pols, tsys=np.array([30, 60, 90, 120.0])[:, None])
    assert spectrum(grid(scan, gridfunction="box"))[0] == pytest.approx([expected])


def test_a_sample_needs_both_hands_unless_one_is_dead(grid):
    data = [[[1, 1]], [[3, 3]]]
    value, _, _ = spectrum(grid(stare(data, [[[0, 1]], [[0, 0]]]), gridfunction="box"))
    assert value == pytest.approx([2, np.nan], nan_ok=True)
    assert spectrum(grid(stare(data, [[[1, 1]], [[0, 0]]]), gridfunction="box"))[0] == pytest.approx([3, 3])


def test_weights_are_the_radiometer_equation(grid):
    scan = stare([[[1], [5]]] * 2, exposure=[2.0, 4.0], tsys=np.array([20.0, 40.0]), channel_width=1e4)
    value, weight, _ = spectrum(grid(scan, gridfunction="box"))
    each = 2 * 1e4 * np.array([2 / 20**2, 4 / 40**2])
    assert (value[0], weight[0]) == pytest.approx((each @ [1, 5] / each.sum(), each.sum()))


@pytest.mark.parametrize("placeholder", [0.0, 1.0, np.nan])
def test_a_placeholder_tsys_gives_no_spectrum_extra_weight(grid, placeholder):
    scan = stare([[[1], [5]]], tsys=np.array([placeholder, 50]))
    assert spectrum(grid(scan, gridfunction="box"))[0] == pytest.approx([3])


@pytest.mark.parametrize("hidden", [0, 1e30, np.nan])
def test_plain_weighting_averages_fills_but_does_not_count_them_as_measured(grid, hidden):
    flagged, restored = [[[0, 0, 0], [0, 0, 1]]], [[[0, 0, 0], [0, 1, 0]]]
    value, weight, measured = spectrum(
        grid(stare([[[1, 1, 1], [3, 3, hidden]]], flagged, restored), gridfunction="box", weighting="plain")
    )
    assert value == pytest.approx([2, 2, 1])
    assert weight / weight[0] == pytest.approx([1, 1, 0.5])
    assert measured / weight[0] == pytest.approx([1, 0.5, 0.5])


@pytest.mark.parametrize("order", [1, -1])
def test_channels_are_averaged_and_ascend(grid, order):
    freq = (8e8 + 1e5 * np.arange(9))[::order]
    maps = grid(stare([[freq]], freq=freq), width=4, gridfunction="box")
    assert maps.sphere.freq == pytest.approx([800.15e6, 800.55e6], abs=1)
    assert spectrum(maps)[0] == pytest.approx(maps.sphere.freq, abs=1)
    assert maps.sphere.channel_width == pytest.approx(4e5)


def seasons(make):
    """One position half a year apart, as the Earth nears and leaves it. `make` takes barycentric frequencies."""
    for mjd in 57595.7, 57778.3:
        blank = stare(np.zeros((1, 1, 64)), mjd=np.array([mjd]), scan=int(mjd), channel_width=1e4)
        factor = frames.doppler(blank.layout, frames.pointing(blank.layout), "BARYCENT").item()
        assert abs(factor - 1) > 8e-5
        yield make(blank, blank.layout.freq * factor)


@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
def test_a_sky_line_stays_put_in_the_barycentre_and_a_tone_at_the_telescope(grid, interpolation):
    def centre(scan, outframe):
        cube = grid(scan, outframe=outframe, interpolation=interpolation, gridfunction="box").sphere
        return np.average(cube.freq, weights=np.nan_to_num(cube.data[:, 0]))

    def line(blank, freq):
        return replace(blank, data=blank.data + np.exp(-0.5 * ((freq - 800.3e6) / 2e4) ** 2))

    for scan in seasons(line):
        assert centre(scan, "BARY") == pytest.approx(800.3e6, abs=30 if interpolation == "linear" else 5e3)
    for scan in seasons(lambda blank, _: line(blank, blank.layout.freq)):
        assert centre(scan, "TOPO") == pytest.approx(800.3e6, abs=1)


def test_both_weights_move_with_the_doppler_shift(grid):
    def marked(blank, freq):
        channel = np.arange(64).reshape(blank.data.shape)
        return replace(blank, flagged=channel == 20, restored=channel == 40), freq

    for scan, freq in seasons(marked):
        maps = grid(scan, outframe="BARY", gridfunction="box")
        _, weight, measured = spectrum(maps)
        assert np.average(maps.sphere.freq, weights=weight.max() - weight) == pytest.approx(freq[20], abs=30)
        assert np.average(maps.sphere.freq, weights=weight - measured) == pytest.approx(freq[40], abs=30)


@pytest.mark.parametrize("width", [1, 4])
def test_every_channel_holds_the_same_scans(grid, width):
    maps = grid(*seasons(lambda blank, _: blank), outframe="BARY", width=width, gridfunction="box")
    weight = spectrum(maps)[1]
    assert weight == pytest.approx(weight.max(), rel=1e-3)
    assert weight.size * width >= 44


def test_windows_side_by_side_make_one_cube(grid):
    scans = [stare([[[n] * 4]], freq=8e8 + 1e6 * np.arange(4 * n, 4 * n + 4), spw=n) for n in range(2)]
    assert spectrum(grid(*scans, gridfunction="box"))[0] == pytest.approx([0] * 4 + [1] * 4)


def test_a_smooth_foreground_stays_smooth_through_the_shift(grid):
    scans = seasons(lambda blank, freq: replace(blank, data=blank.data + (freq / 8e8) ** -2.8))
    cube = grid(*scans, outframe="BARY", width=4, gridfunction="box").sphere
    assert cube.data[:, 0] == pytest.approx((cube.freq / 8e8) ** -2.8, abs=1e-7)


@pytest.mark.parametrize(
    "kind",
    [{"field": "PKS B1934-638"}, {"field": "3C286"}, {"intent": "CALIBRATE_FLUX#ON_SOURCE"}, {"reference": True}],
)
def test_calibrator_scans_stay_out_unless_they_are_all_there_is(grid, kind):
    calibrator = stare([[[100]]], scan=2, **kind)
    assert spectrum(grid(stare([[[1]]]), calibrator, gridfunction="box"))[0] == pytest.approx([1])
    assert spectrum(grid(calibrator, gridfunction="box"))[0] == pytest.approx([100])


def test_units_and_processing_states_are_not_mixed():
    kelvin, raw = stare([[[1]]], unit="K").layout, stare([[[1]]]).layout
    with pytest.raises(TaskError, match="b: data in 'counts' cannot be mapped with data in 'K'"):
        plan_maps([Source("a", [kelvin]), Source("b", [raw])], MapSettings())
    for other in {}, {"bandpass": {"scale": "diode"}}:
        with pytest.raises(TaskError, match="b: was not processed as a was"):
            plan_maps(
                [Source("a", [kelvin], {"bandpass": {"scale": "tsys"}}), Source("b", [kelvin], other)], MapSettings()
            )


@pytest.mark.parametrize(("split", "days"), [("scan", [0, 0.01, 0.02, 0.03]), ("day", [0, 0.01, 1, 1.01])])
def test_each_half_sees_all_the_sky_in_scans_of_its_own(grid, split, days):
    scans = [raster(1.5 * (n % 2), scan=n, mjd=57646.5 + day + np.arange(41) * 1e-5) for n, day in enumerate(days)]
    maps = grid(*scans, split=split)
    first, second = ({record.scan for record in half.scans} for half in maps.halves)
    assert first | second == {0, 1, 2, 3}
    assert not first & second
    for half in maps.halves:
        assert half.weight == pytest.approx(maps.sphere.weight / 2, rel=1e-5)


def test_images_made_apart_from_the_sphere_are_the_same(grid):
    scans, settings = [raster(), raster(0.5, scan=2)], MapSettings(outframe="TOPO", beamfwhm=BEAM, beamindex=0)
    total = Accumulator(plan := plan_maps([Source("mock", [scan.layout for scan in scans])], settings), sphere=False)
    for scan in scans:
        total.add(weigh_scan(plan, scan, "mock"))
    assert np.array_equal(total.images()[0].data, grid(*scans).images[0].data, equal_nan=True)


def test_read_only_big_endian_samples_give_the_same_map(grid):
    native = raster()
    swapped = native.data.astype(">f8")
    swapped.flags.writeable = False
    other = make_scan(swapped[..., ::-1], lon=native.layout.lon, lat=native.layout.lat)
    assert np.array_equal(grid(other).sphere.data, grid(native).sphere.data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 3}, "more than the 2 channels"),
        ({"split": "day"}, "at least two days"),
        ({"nside": 16}, "does not suit pixels"),
        ({"cell": 1e-4, "gridfunction": "box"}, "too large"),
    ],
)
def test_impossible_maps_are_refused(grid, settings, message):
    with pytest.raises(TaskError, match=message):
        grid(raster(), **settings)
