"""Mock skies of HI behind a survey's maps, and galaxies that trace them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from parkes_im import sky
from parkes_im.calibration.scale import RELATIVE_UNIT
from parkes_im.calibrators import kelvin_per_jansky
from parkes_im.errors import TaskError
from parkes_im.imaging import footprint
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid
from parkes_im.power.galaxies import Catalogue, channels_of
from parkes_im.power.mesh import tiles
from parkes_im.scan import HI_REST_HZ, Floats, Ints
from parkes_im.simulation.patch import Beam
from parkes_im.simulation.signal import Signal, Universe

BAND = 50e6, 0.989 * HI_REST_HZ  # in which a mock can be drawn
NOMINAL_TSYS = 50.0  # K, for data that are fractions of an unknown one
_TILE_RADIUS = 30.0  # degrees
_MANY = 4  # mocks, which may share boxes
_DOPPLER = 2e-4  # the most by which the maps' frequencies differ from barycentric ones
_STREAM = 1420  # keeps the mocks apart from a simulated survey's own sky of the same seed
_DENSE, _LEAST_DENSE = 5, 20000  # a dense catalogue over the real one, and its least size
_POOL = 4  # the most randoms that it is drawn from, for each of its objects


@dataclass(frozen=True, eq=False)
class MockSky:
    """One realisation."""

    number: int
    signal: Signal  # through the beam, in K
    ideal: Signal  # as perfect maps would hold it: through their beam and their gridding window
    tracers: Catalogue | None  # far more galaxies than the real survey has, so that shot noise matters little
    galaxies: Catalogue | None  # as many as it has


@dataclass(frozen=True, eq=False)
class MockSkies:
    """Draws the skies of one survey, in batches that depend on the seed and their numbers alone."""

    cubes: Sequence[Cube]  # as they are measured
    beam: Floats  # [channel], the telescope's FWHM in degrees, which cleaning may have widened in `cubes`
    grid: Grid  # holds every pointing and every pixel of the cubes
    catalogues: tuple[Catalogue, Catalogue] | None = None  # galaxies and randoms
    seed: int = 0

    def draw(self, numbers: range, tilts: Sequence[float] = (0,), *, gridded: bool = False) -> Iterator[MockSky]:
        """The skies of one of `batches`, each with these tilts of its power spectrum in turn.

        With `gridded`, each `signal` has been through the gridding window too.
        """
        first, window = self.cubes[0], np.mean([cube.window for cube in self.cubes], 0)
        whole = self._box(numbers.start) if numbers.start else self._first
        views = zip(numbers, *(whole.tilted(tilt).views() for tilt in tilts), strict=False)
        for number, universe in ((number, each) for number, *tilted in views for each in tilted):
            signal = universe.through(_power_law(first.freq, self.beam), window if gridded else None)
            ideal = universe.through(_power_law(first.freq, first.beam), window)
            rng = np.random.default_rng([self.seed, _STREAM, number, 1])
            tracers, galaxies = self._catalogues(rng, universe) if self.catalogues else (None, None)
            yield MockSky(number, signal, ideal, tracers, galaxies)

    def batches(self, count: int) -> list[range]:
        """The numbers of `count` skies, by the box that they are cut from."""
        size = sum(1 for _ in self._first.views()) if count >= _MANY else 1
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def catalogue(self) -> Catalogue:
        """Galaxies like the real ones, which trace another sky."""
        rng = np.random.default_rng([self.seed, _STREAM + 1])
        return self._catalogues(rng, self._universe(rng))[1]

    @cached_property
    def _first(self) -> Universe:
        """It is kept, as it serves several times."""
        return self._box(0)

    def _box(self, number: int) -> Universe:
        return self._universe(np.random.default_rng([self.seed, _STREAM, number]))

    def _universe(self, rng: np.random.Generator) -> Universe:
        freq, half = self.cubes[0].freq, self.cubes[0].channel_width / 2
        band = (freq.min() - half) * (1 - _DOPPLER), (freq.max() + half) * (1 + _DOPPLER)
        return Universe.draw(rng, self.grid, self._tiles, band, _power_law(freq, self.beam))

    def _catalogues(self, rng: np.random.Generator, universe: Universe) -> tuple[Catalogue, Catalogue]:
        """Randoms, drawn in proportion to the density where they lie."""
        count, pixel, vectors, z, weight = self._randoms
        chance = weight * np.maximum(1 + universe.overdensity(pixel, vectors, z), 0)

        def drawn(size: int) -> Catalogue:
            times = rng.multinomial(size, chance / chance.sum())
            chosen = np.flatnonzero(times)
            ra, dec = sky.lon_lat(sky.convert(vectors[chosen], self.grid.frame, "icrs"))
            return Catalogue(ra, dec, z[chosen], times[chosen].astype(float))

        return drawn(max(_DENSE * count, _LEAST_DENSE)), drawn(count)

    @cached_property
    def _tiles(self) -> list[Ints]:
        vectors = self.grid.vectors
        on_sky = np.flatnonzero(np.isfinite(vectors[:, 0]))
        fields = footprint.fields(vectors[on_sky], float(np.median(self.beam)))
        return [tile for field in fields for tile in tiles(vectors, on_sky[field], _TILE_RADIUS)]

    @cached_property
    def _randoms(self) -> tuple[int, Ints, Floats, Floats, Floats]:
        """How many galaxies the maps hold; and the pixel, direction, redshift and weight of the randoms there."""
        assert self.catalogues
        (galaxies, randoms), rng = self.catalogues, np.random.default_rng([self.seed, _STREAM + 2])
        assert galaxies.z is not None
        real = self._within(galaxies, galaxies.z)[0]
        z = rng.choice(galaxies.z[real], randoms.ra.size) if randoms.z is None else randoms.z
        inside, pixel, vectors = self._within(randoms, z)
        kept = rng.permutation(inside)[: _POOL * max(_DENSE * real.size, _LEAST_DENSE)]
        weight = np.ones(z.size) if randoms.weight is None else np.maximum(randoms.weight, 0)
        return real.size, pixel[kept], vectors[kept], z[kept], weight[kept]

    def _within(self, catalogue: Catalogue, z: Floats) -> tuple[Ints, Ints, Floats]:
        """The objects that lie in or just beside the maps, and the nearest pixel and the direction of all."""
        vectors = sky.convert(sky.unit_vectors(catalogue.ra, catalogue.dec), "icrs", self.grid.frame)
        apart, pixel = self.grid.tree.query(vectors, distance_upper_bound=np.radians(2 * self.grid.cell))
        return np.flatnonzero(np.isfinite(apart) & (channels_of(self.cubes[0], z) >= 0)), pixel, vectors


def sampled(signal: Signal, cube: Cube) -> Floats:
    """[channel, pixel]: the signal in K at the centres of the cube's pixels that hold data, and zero elsewhere."""
    values, seen = np.zeros(cube.data.shape), cube.valid.any(0)
    values[:, seen] = signal.observe(cube.grid.vectors[seen], cube.freq, cube.channel_width).T
    return values


def per_kelvin(unit: str, freq: Floats, beam: Floats) -> float:
    """A brightness temperature of 1 K in the maps' unit, for their channels and the FWHM of each in degrees."""
    jansky = 1 / float(np.median(kelvin_per_jansky(freq, beam)))
    known = {"k": 1.0, "mk": 1e3, "jy": jansky, "mjy": 1e3 * jansky, RELATIVE_UNIT.lower(): 1 / NOMINAL_TSYS}
    name = unit.lower().removesuffix("/beam")
    if name not in known:
        raise TaskError(f"the brightness of HI is not known in {unit!r}; leave calibrate out of skip=")
    return known[name]


def _power_law(freq: Floats, fwhm: Floats) -> Beam:
    middle = freq.size // 2
    index = float(np.polyfit(np.log(freq), np.log(fwhm), 1)[0]) if freq.size > 1 and fwhm.all() else 0.0
    return Beam(float(fwhm[middle]), float(freq[middle]), index)
