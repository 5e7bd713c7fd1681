"""The quick transform of a small field, against ducc's over all m."""

import numpy as np
import pytest

from parkes_im.imaging.grids import HealpixGrid, healpix
from parkes_im.power.coupling import Bands
from parkes_im.power.harmonics import Transform, power
from parkes_im.power.small_fields import TabulatedTransform, diameter
from parkes_im.sky import lon_lat

NSIDE, LMAX = 128, 250


def patch(lon, lat, width, height):
    x, y = lon_lat(healpix(NSIDE).pix2vec(np.arange(12 * NSIDE**2)))
    inside = (np.abs((x - lon + 180) % 360 - 180) < width / 2) & (np.abs(y - lat) < height / 2)
    grid = HealpixGrid(nside=NSIDE, pixels=np.flatnonzero(inside), frame="icrs")
    return grid, np.arange(grid.size)


@pytest.mark.parametrize(
    ("field", "thinned"),
    [
        ((35, -5, 6, 6), True),
        ((1, 20, 20, 3), True),
        ((200, -55, 15, 12), True),
        ((0, 88, 360, 4), False),
        ((90, 0, 170, 2), False),
    ],
)
def test_each_multipole_has_the_power_of_the_full_transform(field, thinned):
    grid, members = patch(*field)
    rng = np.random.default_rng(1)
    first = rng.normal(size=(3, grid.size)) * [[1e-20], [1], [0]]
    stacks, pairs = (
        [first, 1e15 * (first + np.abs(first).max(1, keepdims=True) * grid.vectors[:, 1])],
        [(0, 0), (1, 1), (0, 1)],
    )
    quick = TabulatedTransform.of(grid, members, LMAX)
    assert (quick.step > 1) == thinned
    m, ell = quick.step * np.array([0, 1, 3]), np.array([7, 100, 240])
    found, expected = (each.powers(stacks, pairs, m, ell) for each in (quick, Transform(grid, members, LMAX)))
    for ours, full in zip(found, expected, strict=True):
        assert (np.abs(ours - full) <= 1e-4 * np.abs(full) + 1e-5 * np.abs(full).max(-1, keepdims=True)).all()


def test_coupling_needs_only_the_angles_within_the_field():
    grid, members = patch(35, -5, 12, 10)
    x, y = lon_lat(grid.vectors)
    alm = Transform(grid, members, LMAX - 1).alm((np.cos(np.pi * (x - 35) / 12) * np.cos(np.pi * (y + 5) / 10)) ** 2)
    bands = Bands(np.arange(2, LMAX + 1, 62))
    near, whole = bands.within(diameter(grid.vectors)), bands.coupling(power(alm, alm))
    assert near.nodes.angle.size < bands.nodes.angle.size / 4
    assert near.coupling(power(alm, alm)) == pytest.approx(whole, abs=1e-5 * whole.max())
