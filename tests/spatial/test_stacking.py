from dataclasses import replace

import numpy as np
import pytest

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.pk_settings import StackSettings
from parkes_im.power.stacking import Stacker, stack_galaxies
from parkes_im.scan import HI_REST_HZ


@pytest.mark.parametrize("nside", [None, 512])
@pytest.mark.parametrize("order", [1, -1])
def test_a_source_beside_each_galaxy_comes_back_in_its_place(cones, nside, order):
    """It is 0.4 degrees east, 0.2 north and two channels higher, over a large offset and under ragged weights."""
    rng, cone = np.random.default_rng(0), cones((12, 9), nchan=64, centre=(0.5, 3), nside=nside, cell=0.1, sigma=1)
    pixels, channels = rng.integers(cone.grid.size, size=150), rng.integers(64, size=150)
    (ra, dec), maps = sky.lon_lat(cone.grid.vectors[pixels]), np.full((66, cone.grid.size), 20.0)
    for vector, channel in zip(sky.unit_vectors(ra + 0.4, dec + 0.2), channels, strict=True):
        maps[channel + 2] += np.exp(-0.5 * np.sum((cone.grid.vectors - vector) ** 2, 1) / np.radians(0.2) ** 2)
    cube = cone.cube(maps[:64][::order], cone.ragged(rng))
    cube, galaxies = replace(cube, freq=cube.freq[::order]), Catalogue(ra, dec, HI_REST_HZ / cone.freq[channels] - 1)
    randoms = Catalogue(*sky.lon_lat(np.repeat(cone.grid.vectors, 30, 0)), rng.choice(galaxies.z, 30 * cone.grid.size))
    stack = stack_galaxies(cube, galaxies, randoms, StackSettings(stackradius=1, aperture=0.6))
    source = np.exp(-0.5 * ((stack.angle[:, None] - 0.2) ** 2 + (stack.angle - 0.4) ** 2) / 0.2**2)
    line = np.isclose(stack.freq, 2 * cone.width)
    plane = stack.cubelet[line][0]
    assert plane == pytest.approx(source * np.sum(plane * source) / np.sum(source**2), abs=0.1)
    assert np.sum(plane * source) / np.sum(source**2) == pytest.approx(1, abs=0.1)
    assert abs(stack.cubelet[~line]).max() < 0.05
    disc = np.hypot(stack.angle[:, None], stack.angle) <= 0.6
    assert stack.spectrum == pytest.approx(stack.cubelet[:, disc].mean(1), abs=0.003)
    assert stack.galaxies == 150


def test_it_is_the_mean_around_galaxies_less_that_around_randoms(cone, skies):
    maps = skies.maps[0] - skies.maps[0].mean(1, keepdims=True)
    stack = stack_galaxies(cone.cube(maps), skies.galaxies[0], skies.randoms, StackSettings(apodize=0))
    padded, means = np.pad(maps.reshape(-1, *cone.grid.shape), 9, constant_values=np.nan), []
    for each in (skies.galaxies[0], skies.randoms):
        place = cone.grid.locate(sky.unit_vectors(each.ra, each.dec))
        channel = np.rint((HI_REST_HZ / (1 + each.z) - cone.freq[0]) / cone.width).astype(int)[place >= 0]
        y, x = np.divmod(place[place >= 0], cone.grid.shape[1])
        weight = np.ones(x.size) if each.weight is None else each.weight[place >= 0]
        values = np.ma.masked_invalid([padded[9 + channel + step, 9 + y, 9 + x] for step in range(-3, 4)])
        means.append(np.ma.average(values, 1, weight))
    middle, centre = stack.freq.size // 2, stack.angle.size // 2
    found = stack.cubelet[middle - 3 : middle + 4, centre, centre]
    assert found == pytest.approx((means[0] - means[1]).filled(), abs=0.04 * found.max())


@pytest.mark.parametrize("correlated", [True, False])
def test_the_covariance_is_the_scatter(cone, skies, correlated):
    rng = np.random.default_rng(1)
    weight = cone.ragged(rng)
    cubes = [cone.noisy(rng, maps, weight) for maps in skies.maps[not correlated :: 2]]
    stacker = Stacker(cubes[0], skies.galaxies[0], randoms=skies.randoms)
    stacks = [stacker.measure(*pair) for pair in zip(cubes, skies.galaxies, strict=True)]
    assert stacker.values(cubes[3], skies.galaxies[3]) == pytest.approx(stacks[3].spectrum, abs=1e-9)
    values, (peaks, errors) = np.array([each.spectrum for each in stacks]), np.transpose([each.peak for each in stacks])
    residual = values - correlated * values.mean(0)
    chi2 = [row @ np.linalg.solve(each.covariance, row) / row.size for row, each in zip(residual, stacks, strict=True)]
    assert np.mean(chi2) == pytest.approx(1, abs=0.18)
    assert peaks.std() == pytest.approx(errors.mean(), rel=0.3)
    assert (peaks.mean() > 3 * errors.mean()) == correlated
    centre = stacks[0].angle.size // 2
    assert np.std([each.image[centre, centre] for each in stacks]) == pytest.approx(stacks[0].image_err, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"stackspan": "1GHz"}, "stackspan"),
        ({"stackspan": "1kHz"}, "stackspan"),
        ({"stackradius": "30deg"}, "at most 25.6 degrees"),
        ({"stackradius": "10arcmin", "aperture": "1deg"}, "hold the aperture"),
        ({"stackradius": 0, "aperture": 0}, "stackradius"),
    ],
)
def test_impossible_sizes_are_refused(cone, skies, settings, cause):
    with pytest.raises(TaskError, match=cause):
        stack_galaxies(cone.cube(skies.maps[0]), skies.galaxies[0], skies.randoms, StackSettings(**settings))
