"""The cross-spectrum of a cube with a galaxy catalogue."""

from dataclasses import dataclass, replace

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, healpix, nside_for, unit_vectors
from parkes_im.imaging.kernels import PROFILE_NODES, Kernel, radial_profile
from parkes_im.imaging.settings import SpectrumSettings
from parkes_im.power.spectrum import AUTOMATIC, Bandpowers, bandpowers
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Mask

_CHUNK = 1 << 17
_RANDOMS_PER_CELL = 25  # to tell where the galaxy survey ends
_RANDOMS_PER_SLAB = 1000  # to know its mean density at a redshift


@dataclass(frozen=True, eq=False)
class Catalogue:
    ra: Floats  # degrees, ICRS
    dec: Floats
    z: Floats | None  # randoms may have none
    weight: Floats | None = None


def galaxy_spectrum(
    cube: Cube,
    galaxies: Catalogue,
    randoms: Catalogue,
    settings: SpectrumSettings = AUTOMATIC,
    *,
    mask: Floats | None = None,
    null: bool = True,
    threads: int = 1,
) -> Bandpowers:
    """C_l of the cube with the galaxies' overdensity. Its null has their redshifts shuffled."""
    field = GalaxyField.on(cube, galaxies, randoms)
    result = field.spectrum(cube, field.overdensity, settings, mask, threads)
    if not null:
        return result
    return replace(result, null=field.spectrum(cube, field.shuffled(settings.seed), settings, mask, threads))


@dataclass(frozen=True, eq=False)
class GalaxyField:
    """A catalogue on the voxels of a cube."""

    overdensity: Cube  # times `selection`; its weight is the mean count
    selection: Floats  # [pixel]: the randoms' density over its mean
    points: "_Points"
    kernel: Kernel

    @classmethod
    def on(cls, cube: Cube, galaxies: Catalogue, randoms: Catalogue) -> "GalaxyField":
        if galaxies.z is None or not np.isfinite(cube.freq).all():
            raise TaskError("crossing with galaxies needs their redshifts, and a cube with frequencies")
        grid, nchan = cube.grid, cube.freq.size
        kernel = Kernel(1.5 * grid.cell)
        real, chance = _Points.on(cube, galaxies), _Points.on(cube, randoms)
        if not real.weight.size or not chance.weight.size:
            low, high = HI_REST_HZ / cube.freq.max() - 1, HI_REST_HZ / cube.freq.min() - 1
            which = "randoms" if real.weight.size else "galaxies"
            raise TaskError(f"no {which} lie within the cube, which spans z = {low:.4f} to {high:.4f}")
        counts, profile = real.counts(grid, kernel, nchan)
        angular = replace(chance, channel=np.zeros_like(chance.channel)).counts(grid, kernel, 1)[0][0]
        surveyed = _surveyed(cube, chance)
        if not counts[:, surveyed].any():
            raise TaskError("the galaxies and the randoms cover different parts of the cube")
        selection = angular / angular[surveyed].mean()
        radial = _radial_profile(real if randoms.z is None else chance, nchan)
        density = radial * counts[:, surveyed].sum(0).mean()  # [channel]
        weight = np.outer(density, surveyed)
        window = kernel.window(grid.cell, profile, grid.lmax)[0]
        data = _per_weight(counts - np.outer(density, selection), weight)
        field = replace(cube, data=data, weight=weight, measured=weight, beam=np.zeros(nchan), window=window, unit="")
        return cls(field, selection, real, kernel)

    def shuffled(self, seed: int) -> Cube:
        """The overdensity with shuffled redshifts. These keep the projected clustering, so that is taken out too."""
        field = self.overdensity
        points = replace(self.points, channel=np.random.default_rng(seed).permutation(self.points.channel))
        counts = points.counts(field.grid, self.kernel, field.freq.size)[0]
        excess = counts - np.outer(counts.sum(1) / counts.sum(), counts.sum(0))
        return replace(field, data=_per_weight(excess, field.weight))

    def spectrum(
        self, cube: Cube, tracer: Cube, settings: SpectrumSettings, mask: Floats | None, threads: int
    ) -> Bandpowers:
        """C_l of `cube` with `overdensity`, or with another field that carries the same selection."""
        return bandpowers([cube, tracer], settings, "galaxies", mask=mask, threads=threads, selection=self.selection)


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
            order, freq = np.argsort(cube.freq), HI_REST_HZ / (1 + catalogue.z)
            centres, half = cube.freq[order], cube.channel_width / 2
            edges = np.concatenate([[centres[0] - half], (centres[1:] + centres[:-1]) / 2, [centres[-1] + half]])
            place = np.searchsorted(edges, freq) - 1
            keep = np.flatnonzero((place >= 0) & (place < order.size))
            channel = order[place[keep]]
        vectors = sky.convert(unit_vectors(catalogue.ra[keep], catalogue.dec[keep]), "icrs", cube.grid.frame)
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


def _surveyed(cube: Cube, randoms: _Points) -> Mask:
    """[pixel]: where the cube has data and the randoms are at least a quarter as dense as usual."""
    grid, seen = cube.grid, cube.valid.any(0)
    place = grid.locate(randoms.vectors)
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
