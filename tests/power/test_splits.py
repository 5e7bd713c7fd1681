"""Cross-pairs, the jackknife, null tests and uneven weights, on skies whose spectrum is known."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from parkes_im.errors import TaskError
from parkes_im.formats.nulls import read_nulls, write_nulls
from parkes_im.plots.nulls import nulls_figure
from parkes_im.power.galaxies import Catalogue, angular_power
from parkes_im.power.measure import Measurement
from parkes_im.power.nulls import null_tests
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import auto_spectrum
from parkes_im.power.splits import Statistic, jackknife
from parkes_im.scan import HI_REST_HZ

BANDS = SpectrumSettings(deltaell=14, lmax=71)
MAKE = partial(angular_power, settings=BANDS)


def splits(sky, signal, count, seed=0, level=0.3):
    rng = np.random.default_rng(seed)
    return [sky.cube(signal + level * rng.standard_normal(signal.shape), sky.field) for _ in range(count)]


def test_voxels_of_fills_dilute_nothing(sky):
    """A third of each channel, somewhere else in each, holds only fills, and so neither signal nor noise."""
    (cube,) = splits(sky, sky.smooth[:60], 1, level=0.1)
    filled = np.abs(sky.lon[sky.field] - np.linspace(-45, 45, 60)[:, None]) < 15
    spoilt = replace(cube, data=cube.data * ~filled, measured=cube.weight * np.where(filled, 1e-3, 1))
    assert np.mean(auto_spectrum(spoilt, BANDS).cl[1:] / auto_spectrum(cube, BANDS).cl[1:]) == pytest.approx(
        1, abs=0.03
    )


def test_barely_measured_voxels_do_not_swamp_the_rest(sky):
    (cube,) = splits(sky, 0 * sky.smooth[:10], 1)
    weight = np.where(np.random.default_rng(1).random(cube.data.shape) < 0.02, 1e-3, 1).astype("f4")
    uneven = replace(cube, data=cube.data / np.sqrt(weight), weight=weight, measured=weight)  # 21 times the variance
    assert auto_spectrum(uneven, BANDS).cl[1:] == pytest.approx(auto_spectrum(cube, BANDS).cl[1:], rel=0.1)


def test_the_quick_values_of_a_narrow_field_are_its_spectrum(sky):
    cube = sky.cube(sky.smooth[:30], (np.abs(sky.lon) < 11) & (np.abs(sky.lat + 5) < 25))
    estimator = MAKE(cube, None, settings=SpectrumSettings(deltaell=40, lmax=121))
    exact, quick = estimator.measure(cube), estimator.values(cube)
    assert not np.array_equal(quick, exact.cl)
    assert quick == pytest.approx(exact.cl, rel=0.01)


def test_cross_pairs_are_the_mean_of_every_pair(sky):
    cubes = splits(sky, sky.smooth[:3], 4)
    pairs = [Measurement(settings=BANDS).spectrum([a, b]) for a, b in combinations(cubes, 2)]
    result = Statistic(MAKE, cubes).measure()
    assert result.cl == pytest.approx(np.mean([pair.cl for pair in pairs], 0), rel=1e-5)
    assert result.channel_cl == pytest.approx(np.mean([pair.channel_cl for pair in pairs], 0), rel=1e-4)
    assert Statistic(MAKE, cubes).values(cubes) == pytest.approx(result.cl)


@pytest.mark.parametrize(("count", "level"), [(3, 0.1), (3, 1), (4, 1)])
def test_cross_pairs_have_the_error_that_they_scatter_by(sky, count, level):
    """Each channel is a sky of its own. One split lacks a part of the field, which costs no signal."""
    cubes = splits(sky, sky.smooth[:40], count, level=level)
    cubes[0] = cubes[0].with_data(np.where(sky.lon[sky.field] > 25, np.nan, cubes[0].data))
    result = Statistic(MAKE, cubes).measure()
    assert np.abs((result.cl - sky.cl(result)) / result.err)[1:].max() < 3.5
    assert np.mean(result.err[1:] * np.sqrt(40) / result.channel_cl.std(0, ddof=1)[1:]) == pytest.approx(1, abs=0.17)


def test_the_jackknife_leaves_out_each_split(sky):
    cubes = splits(sky, sky.smooth[:2], 3)
    samples, covariance = jackknife(MAKE, cubes)
    assert samples[0] == pytest.approx(Measurement(settings=BANDS).spectrum([cubes[1], cubes[2]]).cl)
    assert np.diag(covariance) == pytest.approx(2 * samples.var(0))
    with pytest.raises(TaskError, match="at least 3 splits"):
        jackknife(MAKE, cubes[:2])


def test_differences_of_splits_have_uniform_probabilities_unless_they_share_a_fault(sky):
    tests = []
    for seed in range(15):
        cubes = splits(sky, 10 * sky.smooth[3 * seed : 3 * seed + 3], 4, seed)
        tests += null_tests([MAKE], cubes[0], cubes)
    assert {test.name for test in tests} == {"splits (1 - 2) x (3 - 4)"}
    assert stats.kstest([test.probability for test in tests], "uniform").pvalue > 0.01
    assert np.mean([test.chi2 / test.dof for test in tests]) == pytest.approx(1, abs=0.4)
    for number in (0, 2):
        cubes[number] = cubes[number].with_data(cubes[number].data + 3 * sky.smooth[-3:, sky.field])
    assert null_tests([MAKE], cubes[0], cubes)[0].probability < 1e-6
    assert not null_tests([MAKE], cubes[0], cubes[:2]), "two halves differ by their noise, which is no null"


def test_null_tests_with_galaxies_pass_and_are_stored(sky, tmp_path):
    rng, places = np.random.default_rng(2), np.flatnonzero(sky.field & (np.abs(sky.lon) < 20))
    cubes = [replace(cube, freq=1.39e9 + cube.freq - 8e8) for cube in splits(sky, sky.smooth[:8], 3)]

    def draw(mean):
        counts = rng.poisson(mean.clip(0))
        channel, place = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), places.size)
        return Catalogue(sky.lon[places[place]], sky.lat[places[place]], HI_REST_HZ / cubes[0].freq[channel] - 1)

    galaxies, randoms = draw(0.5 + sky.sharp[:8, places]), draw(np.full((8, places.size), 3.0))
    tests = null_tests([partial(MAKE, randoms=randoms)], cubes[0], cubes, (galaxies, randoms))
    assert [test.name for test in tests][:3] == [
        "map x shuffled redshifts", "map x mock catalogue", "splits (1 - 2) x galaxies"
    ]  # fmt: skip
    assert min(test.probability for test in tests) > 1e-3
    write_nulls(tmp_path / "nulls.fits", tests)
    again = read_nulls(tmp_path / "nulls.fits")
    assert [test.summary() for test in again] == [test.summary() for test in tests]
    assert np.array_equal(again[-1].covariance, tests[-1].covariance)
    assert len(nulls_figure(again).axes[0].get_legend().texts) == len(tests) == 6
