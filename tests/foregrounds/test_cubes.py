"""The automatic depth and the cleaners of cubes, on skies whose foregrounds have a known number of modes."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.wcs import WCS
from scipy import fft, ndimage

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.cubes import clean_again, clean_cube, clean_cubes, to_common_beam
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.cube import Cube
from parkes_im.provenance import ScanRecord

CELL, BEAM, KERNEL = 0.12, 0.37, 0.185
PROJECTION = WCS(
    {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CDELT1": -CELL, "CDELT2": CELL, "CRPIX1": 9, "CRPIX2": 9}
)
RESOLUTION = np.hypot(BEAM, KERNEL)
AUTO = CleanSettings()
TWO = pytest.approx(2.15, abs=0.16)  # the foreground's modes, and a little of the next


class Field:
    """Arrays [channel, y, x] of unit variance, and cubes of them."""

    def __init__(self, seed, nchan=40, side=40):
        self.rng, self.shape = np.random.default_rng(seed), (nchan, side, side)
        self.x = np.linspace(-1, 1, nchan)[:, None, None]
        self.foreground = 1e4 * (3 + self.maps(1.0, 1)) + 1e2 * self.x * self.maps(1.0, 1)

    def maps(self, fwhm, count=None):
        white = self.rng.standard_normal((count or self.shape[0], *self.shape[1:]))
        smooth = ndimage.gaussian_filter(white, fwhm / CELL / 2.355, mode="wrap", axes=(1, 2))
        return smooth / smooth.std()

    def noise(self):
        return self.maps(KERNEL)

    def hi(self, power=lambda k: 1 / (1 + (k / 3) ** 2)):
        signal = fft.idct(
            self.maps(RESOLUTION) * np.sqrt(power(np.arange(self.shape[0])))[:, None, None], axis=0, norm="ortho"
        )
        return signal / signal.std()

    def mode(self, k, fwhm=RESOLUTION):
        """One line-of-sight mode, with the power that unit noise has in it."""
        return fft.idct(np.eye(self.shape[0])[k], norm="ortho")[:, None, None] * self.maps(fwhm, 1)

    def cube(self, data, weight=None, **details):
        details = {"beam": BEAM, "kernel_fwhm": KERNEL, "weight": weight} | details
        return Cube.from_image(self.foreground + data, PROJECTION, 810e6 + 10e6 * self.x.ravel(), **details)


def depth(cube):
    return clean_cube(cube, AUTO).summary["nmodes"]


def mode_power(cube):
    return np.mean(fft.dct(cube.data, axis=0, norm="ortho") ** 2, 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("noise", "hi"), [(1, 0), (1, 0.3), (1, 0.6), (0.1, 1), (0, 1)])
def test_neither_correlated_noise_nor_hi_is_taken_for_foreground(seed, noise, hi):
    field = Field(seed)
    assert depth(field.cube(noise * field.noise() + hi * field.hi())) == TWO


@pytest.mark.parametrize(("unit", "most"), [("K", 2), ("mK", None)])
def test_what_is_far_too_bright_for_hi_is_removed_however_gently_its_modes_fall(unit, most):
    field = Field(0)
    cube = field.cube(field.noise() + field.hi())
    cleaned = clean_cube(replace(cube, unit=unit, scans=(ScanRecord("night", 1, 0, 1, ""),)), AUTO)
    assert mode_power(cleaned.cube).max() < most if most else cleaned.summary["nmodes"] == TWO


def test_noiseless_hi_of_low_rank_is_not_taken_for_foreground():
    field = Field(0)
    assert depth(field.cube(field.hi(lambda k: np.exp(-((k / 9) ** 2)) * (k < 18)))) == TWO


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_noisy_channels_and_edges_are_not_taken_for_foreground(seed, known):
    field = Field(seed)
    sigma = np.exp(0.15 * field.rng.standard_normal((40, 1, 1))) * np.ones(field.shape)
    sigma[[0, 17]] *= 5
    sigma[:, :2] *= 8
    sigma[:, 30, 30] *= 100
    sigma[5:9, 10:14] *= 6 if known else 1
    assert depth(field.cube(sigma * field.noise(), sigma**-2 if known else None)) == TWO


@pytest.mark.parametrize(("nchan", "side"), [(4, 40), (8, 40), (16, 12), (40, 8), (20, 3), (300, 16)])
def test_few_channels_or_pixels(nchan, side):
    field = Field(0, nchan, side)
    assert depth(field.cube(field.noise())) == TWO


def test_a_cube_without_foreground_is_left_as_it_is():
    field = Field(0)
    cube = field.cube(field.noise() - field.foreground)
    cleaned = clean_cube(cube, AUTO)
    assert cleaned.summary["nmodes"] == 0
    np.testing.assert_array_equal(cleaned.cube.data, cube.data)


@pytest.mark.parametrize(
    ("excess", "fwhm"),
    [([30, 3, 1.2], RESOLUTION), ([40] * 9, RESOLUTION), (300 / np.arange(1, 13) ** 2, KERNEL)],
    ids=["faint", "alike", "a tail of the instrument's"],
)
def test_no_mode_is_left_above_twice_the_noise(excess, fwhm):
    field = Field(1, nchan=60, side=48)
    modes = sum(np.sqrt(power) * field.mode(k, fwhm) for k, power in enumerate(excess, 2))
    cleaned = clean_cube(field.cube(field.noise() + modes), AUTO)
    assert mode_power(cleaned.cube).max() < 2
    assert cleaned.summary["nmodes"] <= 2 + len(excess)


def test_noise_that_neighbouring_channels_share_is_not_taken_for_foreground():
    field = Field(0, nchan=100)
    noise = field.noise()
    assert depth(field.cube(0.8 * noise + 0.2 * np.roll(noise, 1, 0))) == TWO


def test_a_weak_mode_is_removed_in_part_and_the_result_never_jumps():
    field = Field(2)
    noise, mode, levels = field.noise(), field.mode(5), np.geomspace(0.5, 4, 25)
    cleaned = [clean_cube(field.cube(noise + level * mode), AUTO) for level in levels]
    depths = np.array([sum(each.settings.shares) for each in cleaned])
    assert (depths[0], depths[-1]) == (TWO, pytest.approx(3, abs=0.1))
    assert np.abs(np.diff(depths)).max() < 0.25
    assert max(mode_power(each.cube).max() for each in cleaned) < 2
    assert [each.cube.processing["fgremove"]["nmodes"] for each in cleaned] == depths.round(1).tolist()


def test_a_side_is_cleaned_as_it_would_be_alone_and_its_choice_can_serve_another():
    field = Field(3)
    halves = [field.cube(field.noise() + excess * field.mode(5)) for excess in (0, 1.7)]
    first, second = clean_cubes(halves, AUTO)
    assert first.summary["nmodes"] < 2.3 < second.summary["nmodes"] < 2.9
    np.testing.assert_array_equal(second.cube.data, clean_cube(halves[1], AUTO).cube.data)
    assert clean_cube(halves[0], second.settings).summary["removed"] == second.summary["removed"]
    assert clean_cube(halves[0], replace(second.settings, nmodes=7)).summary["nmodes"] == 7


def test_a_bright_source_neither_makes_modes_nor_dominates_but_a_galaxy_is_not_masked():
    field, (y, x) = Field(4, side=64), CELL * np.mgrid[-20:44, -20:44]
    blob = np.exp(-4 * np.log(2) * (x * x + y * y) / RESOLUTION**2)
    noise, source = field.noise(), blob * (3e5 + 300 * np.cos(11 * field.x))
    masked, plain = (clean_cube(field.cube(noise + source), CleanSettings(masksources=on)) for on in (True, False))
    assert masked.summary["nmodes"] < 2.3 < 2.5 < plain.summary["nmodes"]
    assert np.mean(masked.cube.data**2, 0).max() < 3
    assert mode_power(masked.cube).max() < 2
    assert 0 < masked.summary["pixels_masked"] == np.sum(masked.cube.measured[0] < 1) < 80
    galaxy = clean_cube(field.cube(noise + 30 * blob * (np.abs(field.x) < 0.06)), CleanSettings(nmodes=2))
    assert galaxy.cube.data.max() == pytest.approx(30, rel=0.15)


@pytest.mark.parametrize("method", ["svd", "pairsvd", "mpca", "poly"])
@pytest.mark.parametrize("nmodes", [4, "auto"])
def test_cleaning_again_repeats_the_data_and_is_smooth_in_a_faint_signal(method, nmodes):
    field = Field(5, nchan=16, side=20)
    weight = field.rng.uniform(0.1, 1, field.shape) * (field.rng.random(field.shape) > 0.03)
    halves, hi = [field.cube(field.noise() + 2 * field.mode(5), weight) for _ in range(2)], field.hi().reshape(16, -1)
    cleaned = clean_cubes(halves, CleanSettings(method, nmodes=nmodes))

    def residual(scale):
        return clean_again(cleaned, [half.with_data(half.data + scale * hi) for half in halves])[0].data

    np.testing.assert_array_equal(base := residual(0), cleaned[0].cube.data)
    gains = [np.nanmean(residual(a) ** 2 + residual(-a) ** 2 - 2 * base**2) / (2 * a**2) for a in (1e-3, 3e-3)]
    assert gains[0] == pytest.approx(gains[1], rel=0.01)
    assert 0.1 < gains[0] < 0.9


def test_pairsvd_is_the_svd_of_the_cross_covariance_and_spares_one_half_s_noise():
    field = Field(6)
    shared, own = 2 * field.mode(3), 3 * field.mode(9, KERNEL)
    halves = [field.cube(field.noise() + shared + own), field.cube(field.noise() + shared)]
    first, second = (each.cube for each in clean_cubes(halves, CleanSettings("pairsvd", nmodes=3, masksources=False)))
    left, _, right = np.linalg.svd(halves[0].data @ halves[1].data.T)
    for half, cleaned, modes in zip(halves, (first, second), (left[:, :3], right[:3].T), strict=True):
        np.testing.assert_allclose(cleaned.data, half.data - modes @ modes.T @ half.data, atol=1e-3)
    assert mode_power(first)[3] < 0.5 < 8 < mode_power(first)[9]


def test_mpca_spares_the_small_scales_of_a_mode_that_has_only_large_ones():
    field = Field(7)
    noise = field.noise()
    cube = field.cube(noise + 3 * field.mode(4, 2.0))
    both, single = (clean_cube(cube, CleanSettings(method)) for method in ("mpca", "svd"))
    assert (both.summary["nmodes"], both.summary["finemodes"], single.summary["nmodes"]) == pytest.approx(
        (3, 2, 3), abs=0.45
    )
    assert mode_power(single.cube)[4] < 0.05 < 0.15 < mode_power(both.cube)[4] < 1


def test_a_function_can_be_the_cleaner():
    def less_the_mean(data, weight, freq):
        assert freq[0] == 800e6
        data -= np.average(data, 1, weight)[:, None]
        return data

    field = Field(8, nchan=8, side=10)
    cube = field.cube(np.where(field.rng.random(field.shape) < 0.1, np.nan, 0))
    before, cleaned = cube.data.copy(), clean_cube(cube, CleanSettings(less_the_mean, masksources=False)).cube
    np.testing.assert_allclose(cleaned.data, before - np.nanmean(before, 0), atol=1e-8)
    assert cleaned.processing["fgremove"]["method"].startswith("less_the_mean:")
    with pytest.raises(TaskError, match="must return a residual"):
        clean_cube(cube, CleanSettings(lambda data, *_: data.T))


def test_a_common_beam_keeps_a_source_s_peak_in_jansky():
    field, (y, x) = Field(0, nchan=3), CELL * np.mgrid[-20:20, -20:20]
    beam = np.array([0.4, 0.5, 0.6])
    source = np.exp(-4 * np.log(2) * (x * x + y * y) / (beam**2 + KERNEL**2)[:, None, None])
    cube = replace(field.cube(source - field.foreground, beam=beam), unit="Jy/beam")
    np.testing.assert_allclose(to_common_beam(cube).data.max(1), 1, rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_waterfall_with_gaps_and_a_steep_bandpass(seed):
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, 120)
    drifts = rng.normal([1, 0, 0], [0.1, 0.03, 0.003], (200, 3)) @ np.stack([x**0, x, np.cos(20 * x)])
    data = (1.1 - x**4) * (drifts + 1e-3 * rng.standard_normal((200, 120)))
    usable = rng.random(data.shape) > 0.05
    usable[30:90, 40:55] = False
    assert len(Cleaner().fit(data, usable, x).modes) == 3


def test_blobs_of_rfi_are_not_mistaken_for_hi_though_they_fall_as_gently():
    field, (y, x) = Field(9, side=48), CELL * np.mgrid[:48, :48]
    data = field.noise()
    for number, (down, across) in enumerate(field.rng.uniform(1, 5, (12, 2))):
        data[3 * number] += (
            50 * 0.9**number * np.exp(-4 * np.log(2) * ((y - down) ** 2 + (x - across) ** 2) / RESOLUTION**2)
        )
    assert np.mean(clean_cube(field.cube(data, np.exp(0.01 * field.x)), AUTO).cube.data ** 2, 1).max() < 2


@pytest.mark.parametrize("method", ["svd", "mpca"])
def test_pixels_that_lack_most_of_the_band_stay_at_the_noise_when_a_mode_goes_in_part(method):
    field = Field(10)
    data = field.noise() + 1.5 * field.mode(2)
    data[8:, :6] = np.nan
    cleaned = clean_cube(field.cube(data), CleanSettings(method))
    assert 2 < cleaned.summary["nmodes"] < 3
    assert np.nanstd(cleaned.cube.data[:, :240]) < 1


@pytest.mark.parametrize("shared", [0, 8])
@pytest.mark.parametrize("settings", [{}, {"center": True}, {"method": "ica"}, {"center": True, "nmodes": "auto"}])
def test_regions_that_share_few_channels_or_none_are_cleaned_to_the_noise(settings, shared):
    field = Field(0, side=20)
    noise = field.rng.standard_normal(field.shape)
    data = field.foreground * (1 + 0.3 * field.x) ** -2.7 + noise
    data[20 + shared :, :12], data[:20, 12:] = np.nan, np.nan
    cube = Cube.from_image(data, PROJECTION, 8e8 + 1e7 * field.x.ravel(), beam=0)
    cleaned = clean_cube(cube, CleanSettings(**{"nmodes": 2} | settings))
    assert cleaned.summary["converged"]
    assert np.std((cleaned.cube.data - noise.reshape(40, -1))[cube.valid]) < 0.5  # two modes take 0.33 of the noise
