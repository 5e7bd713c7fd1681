"""Gaussian skies of known P(k), drawn in a Cartesian box and read at the true positions of a cube's voxels."""

from functools import cached_property
from types import SimpleNamespace

import ducc0
import numpy as np
import pytest
from astropy.cosmology import Planck18
from astropy.wcs import WCS
from scipy import fft

from parkes_im import sky
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid, WcsGrid, healpix
from parkes_im.power.galaxies import Catalogue
from parkes_im.scan import HI_REST_HZ

KELVIN = 1e-4
Z = np.linspace(0, 3, 600)
DISTANCE = Planck18.comoving_distance(Z).value * Planck18.h


def red(k_perp, k_par):
    """Unlike the estimator's fiducial shape. It ends where the usual box does."""
    return 3000 / (1 + (np.hypot(k_perp, k_par) / 0.06) ** 2) ** 0.6 * (k_par < np.pi / 4)


class Cone:
    """A field of `size` degrees. Its beam has the same comoving width, `sigma` Mpc/h, in all channels."""

    red, kelvin = staticmethod(red), KELVIN

    def __init__(
        self, size=(8, 6), band=(780e6, 840e6), nchan=48, centre=(0.5, -30), nside=None, cell=0.2, sigma=6.0, box=4.0
    ):
        if nside:
            lon, lat = sky.lon_lat(healpix(nside).pix2vec(np.arange(12 * nside**2)))
            east = ((lon - centre[0] + 180) % 360 - 180) * np.cos(np.radians(lat))
            self.grid = HealpixGrid(
                nside, np.flatnonzero((abs(east) < size[0] / 2) & (abs(lat - centre[1]) < size[1] / 2))
            )
        else:
            wcs, shape = WCS(naxis=2), (round(size[1] / cell), round(size[0] / cell))
            wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.cdelt = ["RA---SIN", "DEC--SIN"], centre, [-cell, cell]
            wcs.wcs.crpix = [shape[1] / 2 + 0.5, shape[0] / 2 + 0.5]
            self.grid = WcsGrid(wcs, shape)
        self.band, self.width, self.sigma, self.box = band, (band[1] - band[0]) / nchan, sigma, box
        self.freq = band[0] + (np.arange(nchan) + 0.5) * self.width
        self.r = np.interp(HI_REST_HZ / self.freq - 1, Z, DISTANCE)
        self.axes = sky.unit_vectors(centre[0] + np.array([90, 0, 0]), np.array([0, centre[1] + 90, centre[1]]))
        self.points = (self.r[:, None, None] * (self.grid.vectors @ self.axes.T)).reshape(-1, 3)
        self.shape = [2 * fft.next_fast_len(int(n)) for n in (np.ptp(self.points, axis=0) + 120) / box / 2]

    @cached_property
    def _plan(self):
        return self._reader(self.points)

    def modes(self, rng, model=red):
        """The overdensity's modes, and what the beam and a channel leave of each."""
        x, y, z = np.ix_(*(2 * np.pi * fft.fftfreq(n, self.box).astype("f4") for n in self.shape))
        perp = np.maximum(np.hypot(x, y), 1e-6)
        amplitude = np.sqrt(model(perp, abs(z)) / np.prod(self.shape) / self.box**3).astype("f4")
        seen = np.exp(-0.5 * (perp * self.sigma) ** 2) * np.sinc(z * abs(np.diff(self.r)).mean() / (2 * np.pi))
        return rng.standard_normal((*self.shape, 2), "f4").view("c8")[..., 0] * amplitude, seen.astype("f4")

    def maps(self, modes):
        """Two independent skies [sky, channel, pixel] in K: the real part, which the galaxies trace, and the other."""
        values = self._plan.u2nu(grid=modes[0] * modes[1], forward=False).reshape(self.freq.size, -1)
        return KELVIN * np.array([values.real, values.imag], float)

    def cube(self, maps, weight=None, **details):
        beam = np.degrees(self.sigma * np.sqrt(8 * np.log(2)) / self.r)
        return Cube.on_grid(self.grid, maps, self.freq, **{"beam": beam, "weight": weight, "unit": "K"} | details)

    def ragged(self, rng):
        """Weights with a shallow third, a tenth of the channels and of the voxels missing, and a block too."""
        shape = self.freq.size, self.grid.size
        weight = rng.uniform(0.3, 1, shape) * (rng.random(shape) > 0.1) * (rng.random((shape[0], 1)) > 0.1)
        weight[shape[0] // 5 : shape[0] // 3, : shape[1] // 3] = 0
        weight[:, 2 * shape[1] // 3 :] *= 0.3
        return weight

    def noisy(self, rng, maps, weight, rms=KELVIN):
        return self.cube(maps + rms * rng.standard_normal(maps.shape) / np.sqrt(np.maximum(weight, 1e-9)), weight)

    def catalogue(self, rng, count, modes=None):
        """Points that miss a third of the field and thin out with distance. With `modes`, each weighs 1 + delta."""
        pixels = np.flatnonzero(self.grid.vectors @ self.axes[0] > np.quantile(self.grid.vectors @ self.axes[0], 1 / 3))
        vectors = self.grid.vectors[rng.choice(pixels, count)] + np.radians(self.grid.cell) * rng.normal(
            size=(count, 3)
        )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        z = HI_REST_HZ / (self.band[0] + np.ptp(self.band) * rng.random(count) ** 0.7) - 1
        return self._objects(vectors, z, modes)

    def even(self, rng, count, modes=None):
        """The same, but filling the cube's volume evenly."""
        vectors = self.grid.vectors[rng.choice(self.grid.size, count, p=self.grid.areas / self.grid.areas.sum())]
        vectors += np.radians(self.grid.cell) * rng.uniform(-0.5, 0.5, (count, 2)) @ self.axes[:2]
        far, near = np.interp(HI_REST_HZ / np.array(self.band) - 1, Z, DISTANCE)
        z = np.interp(np.cbrt(rng.uniform(near**3, far**3, count)), DISTANCE, Z)
        return self._objects(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), z, modes)

    def for_triumvirate(self, cube, galaxies, randoms):
        """The arrays that tests/clients/triumvirate_power.py takes, turned to face the field's centre."""
        arrays = {"maps": cube.data, "z": HI_REST_HZ / cube.freq - 1, "areas": self.grid.areas}
        for name, each in {"galaxies": galaxies, "randoms": randoms}.items():
            weight = np.ones(each.z.size) if each.weight is None else each.weight
            arrays[name] = np.column_stack([sky.unit_vectors(each.ra, each.dec) @ self.axes.T, each.z, weight])
        return arrays | {"vectors": self.grid.vectors @ self.axes.T}

    def _objects(self, vectors, z, modes):
        weight = None
        if modes is not None:
            reader = self._reader(np.interp(z, Z, DISTANCE)[:, None] * (vectors @ self.axes.T))
            weight = 1 + reader.u2nu(grid=modes[0], forward=False).real.astype(float)
        return Catalogue(*sky.lon_lat(vectors), z, weight)

    def _reader(self, points):
        phases = (2 * np.pi * points / self.box / self.shape % (2 * np.pi)).astype("f4")
        return ducc0.nufft.plan(nu2u=False, coord=phases, grid_shape=self.shape, epsilon=2e-3, fft_order=True)


@pytest.fixture(scope="session")
def cones():
    return Cone


@pytest.fixture(scope="session")
def cone():
    return Cone()


@pytest.fixture(scope="session")
def skies(cone):
    """80 maps of the `red` spectrum; galaxies that trace the even ones; and randoms."""
    rng, maps, galaxies = np.random.default_rng(0), [], []
    for _ in range(40):
        modes = cone.modes(rng)
        maps += list(cone.maps(modes))
        galaxies.append(cone.catalogue(rng, 8000, modes))
    return SimpleNamespace(maps=maps, galaxies=galaxies, randoms=cone.catalogue(rng, 100_000))
