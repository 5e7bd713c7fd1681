"""The cross-spectrum of a cube with a galaxy catalogue."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from astropy import units

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, healpix, nside_for
from parkes_im.imaging.kernels import PROFILE_NODES, Kernel, radial_profile
from parkes_im.power.spectrum import AUTOMATIC, AngularPower, Bandpowers
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Mask

_CHUNK = 1 << 17
_RANDOMS_PER_CELL = 25  # to tell where the galaxy survey ends
_RANDOMS_PER_SLAB = 1000  # to know its mean density at a redshift


@dataclass(frozen=True, eq=False, repr=False)
class Catalogue:
    """Galaxies or their randoms, as arrays [object]: ICRS positions in degrees, redshifts, and any weights."""

    ra: Floats
    dec: Floats
    z: Floats | None = None  # randoms may have none
    weight: Floats | None = None

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if values is not None:
                values = units.Quantity(values, "deg" if name in ("ra", "dec") else "", float).value
                if values.shape != (np.size(self.ra),):
                    raise TaskError(f"a catalogue of {np.size(self.ra)} objects has {name} of shape {values.shape}")
                object.__setattr__(self, name, values)

    def __repr__(self) -> str:
        span = f", z = {self.z.min():.4g}-{self.z.max():.4g}" if self.z is not None and self.z.size else ""
        return f"<Catalogue: {self.ra.size} objects{span}{', weighted' * (self.weight is not None)}>"


def angular_power(
    first: Cube, second: Cube | Catalogue | None, *, randoms: Catalogue | None = None, **options: Any
) -> "AngularPower | GalaxyPower":
    """The estimator of C_l for whatever `first` is crossed with. The options are those of `AngularPower`."""
    if not isinstance(second, Catalogue):
        return AngularPower(first, second, **options)
    if randoms is None:
        raise TaskError("crossing with galaxies needs their randoms")
    return GalaxyPower(first, second, randoms, **options)


class GalaxyPower:
    """The estimator of C_l for a cube and a catalogue."""

    def __init__(
        self, cube: Cube, galaxies: Catalogue, randoms: Catalogue, *, null: bool = True, **options: Any
    ) -> None:
        if galaxies.z is None or not np.isfinite(cube.freq).all():
            raise TaskError("crossing with galaxies needs their redshifts, and a cube with frequencies")
        grid, nchan = cube.grid, cube.freq.size
        self._cube, self._galaxies, self._null = cube, galaxies, null
        self._kernel, self._seed = Kernel(1.5 * grid.cell), options.get("settings", AUTOMATIC).seed
        real, chance = _Points.on(cube, galaxies), _Points.on(cube, randoms)
        if not real.weight.size or not chance.weight.size:
            low, high = HI_REST_HZ / cube.freq.max() - 1, HI_REST_HZ / cube.freq.min() - 1
            which = "randoms" if real.weight.size else "galaxies"
            raise TaskError(f"no {which} lie within the cube, which spans z = {low:.4f} to {high:.4f}")
        counts, profile = real.counts(grid, self._kernel, nchan)
        angular = replace(chance, channel=np.zeros_like(chance.channel)).counts(grid, self._kernel, 1)[0][0]
        self._surveyed = surveyed = surveyed_pixels(cube, grid.locate(chance.vectors))
        if not counts[:, surveyed].any():
            raise TaskError("the galaxies and the randoms cover different parts of the cube")
        self._selection = angular / angular[surveyed].mean()
        radial = _radial_profile(real if randoms.z is None else chance, nchan)
        self._density = radial * counts[:, surveyed].sum(0).mean()  # [channel]
        weight = np.outer(self._density, surveyed)
        window = self._kernel.window(grid.cell, profile, grid.lmax)[0]
        data = _per_weight(counts - np.outer(self._density, self._selection), weight)
        self._field = replace(
            cube, data=data, weight=weight, measured=weight, beam=np.zeros(nchan), window=window, unit=""
        )
        self._power = AngularPower(cube, self._field, selection=self._selection, **options)
        self._overdensity = lru_cache(1)(self._grid)

    def measure(self, first: Cube, second: Any) -> Bandpowers:
        """The spectrum of a cube on the data's voxels with a catalogue. The data's own comes with its null."""
        result = self._power.measure(first, self._overdensity(second))
        if self._null and first is self._cube and second is self._galaxies:
            return replace(result, null=self._power.measure(first, self._shuffled()))
        return result

    def values(self, first: Cube, second: Any) -> Floats:
        """[band]: C_l alone, sooner."""
        return self._power.values(first, self._overdensity(second))

    def _grid(self, catalogue: Catalogue) -> Cube:
        """The overdensity, times the selection."""
        field = self._field
        if catalogue is self._galaxies:
            return field
        counts = _Points.on(field, catalogue).counts(field.grid, self._kernel, field.freq.size)[0]
        counts *= field.weight.sum() / counts[:, self._surveyed].sum()
        return replace(field, data=_per_weight(counts - np.outer(self._density, self._selection), field.weight))

    def _shuffled(self) -> Cube:
        """The overdensity with shuffled redshifts. These keep the projected clustering, so that is taken out too."""
        field, points = self._field, _Points.on(self._field, self._galaxies)
        points = replace(points, channel=np.random.default_rng(self._seed).permutation(points.channel))
        counts = points.counts(field.grid, self._kernel, field.freq.size)[0]
        excess = counts - np.outer(counts.sum(1) / counts.sum(), counts.sum(0))
        return replace(field, data=_per_weight(excess, field.weight))


def channels_of(cube: Cube, z: Floats) -> Ints:
    """The channel that holds the 21-cm line at each redshift, or -1."""
    order = np.argsort(cube.freq)
    centres, half = cube.freq[order], cube.channel_width / 2
    edges = np.concatenate([[centres[0] - half], (centres[1:] + centres[:-1]) / 2, [centres[-1] + half]])
    return np.concatenate([[-1], order, [-1]])[np.searchsorted(edges, HI_REST_HZ / (1 + z))]


def _per_weight(excess: Floats, weight: Floats) -> Floats:
    return excess / np.where(weight > 0, weight, np.nan)


@dataclass(frozen=True)
class _Points:
    """The objects of a catalogue that lie in or just beside a cube."""

    vectors: Floats
    channel: Ints
    weight: Floats

    @classmethod
    def on(cls, cube: Cube, catalogue: Catalogue) -> "_Points":
        channel, keep = np.zeros(catalogue.ra.size, int), np.arange(catalogue.ra.size)
        if catalogue.z is not None:
            channel = channels_of(cube, catalogue.z)
            keep = np.flatnonzero(channel >= 0)
            channel = channel[keep]
        vectors = sky.convert(sky.unit_vectors(catalogue.ra[keep], catalogue.dec[keep]), "icrs", cube.grid.frame)
        weight = np.ones(keep.size) if catalogue.weight is None else catalogue.weight[keep]
        near = np.isfinite(cube.grid.tree.query(vectors, distance_upper_bound=np.radians(2 * cube.grid.cell))[0])
        near &= weight > 0
        return cls(vectors[near], channel[near], weight[near])

    def counts(self, grid: Grid, kernel: Kernel, nchan: int) -> tuple[Floats, Floats]:
        """Smoothed counts [channel, pixel], and the kernel's radial profile."""
        counts, profile = np.zeros(nchan * grid.size), np.zeros(PROFILE_NODES)
        for start in range(0, self.weight.size, _CHUNK):
            pixel, point, offset, value = kernel.pairs(grid, self.vectors[start : start + _CHUNK])
            np.add.at(counts, self.channel[start + point] * grid.size + pixel, value * self.weight[start + point])
            profile += radial_profile(np.zeros_like(pixel), offset, value, 1)[0]
        return counts.reshape(nchan, -1), profile


def surveyed_pixels(cube: Cube, place: Ints) -> Mask:
    """[pixel]: where the cube has data, and randoms in the pixels `place` are at least a quarter as dense as usual."""
    grid, seen = cube.grid, cube.valid.any(0)
    hits = np.bincount(place[place >= 0], minlength=grid.size)[seen]
    surveyed, size = np.zeros(grid.size, bool), grid.cell
    while hits.any():
        cell = np.unique(healpix(nside_for(size)).vec2pix(grid.vectors[seen]), return_inverse=True)[1]
        totals = np.bincount(cell, hits)
        if np.median(totals[totals > 0]) >= _RANDOMS_PER_CELL or size > 60:
            density = (totals / np.bincount(cell))[cell]
            surveyed[seen] = density >= np.median(density[density > 0]) / 4
            break
        size *= 2
    return surveyed


def _radial_profile(points: _Points, nchan: int) -> Floats:
    """[channel]: the share of objects in each channel, smoothed until shot noise no longer matters."""
    counts = np.bincount(points.channel, points.weight, nchan)
    reach = int(_RANDOMS_PER_SLAB * nchan / points.weight.size / 2)
    channel, running = np.arange(nchan), np.append(0, np.cumsum(counts))
    low, high = np.maximum(channel - reach, points.channel.min()), np.minimum(channel + reach, points.channel.max()) + 1
    within = (channel >= points.channel.min()) & (channel <= points.channel.max())
    smooth = np.zeros(nchan)
    smooth[within] = (running[high[within]] - running[low[within]]) / (high - low)[within]
    return smooth / smooth.sum()
