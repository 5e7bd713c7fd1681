"""Galaxies and their randoms, counted in the nearest voxels of a cube."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parkes_im import sky
from parkes_im.cosmology import redshift
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power.galaxies import Catalogue, channels_of, surveyed_pixels
from parkes_im.scan import Floats, Ints

_SAMPLE = 20000  # randoms, from which the pixels' size is measured


class _Located(NamedTuple):
    """The objects that lie within the cube."""

    pixel: Ints
    channel: Ints
    weight: Floats
    vectors: Floats


class GalaxyCounts:
    """Counts [member, channel] in each of `parts`, which list pixels of the cube, wherever the randoms reach.

    `expected` is the randoms' counts, scaled to the galaxies' total in each part; `number` is how many galaxies count;
    and `pixel_variance` is the mean square, on each axis and in radians, by which counting moves an object.
    """

    def __init__(self, cube: Cube, parts: Sequence[Ints], galaxies: Catalogue, randoms: Catalogue | None) -> None:
        if randoms is None or galaxies.z is None:
            raise TaskError("crossing with galaxies needs their redshifts and their randoms")
        self._cube, self._parts = cube, parts
        real, chance = self._locate(galaxies), self._locate(randoms)
        if not (real.pixel.size and chance.pixel.size):
            span = f"z = {redshift(cube.freq).min():.4f} to {redshift(cube.freq).max():.4f}"
            raise TaskError(
                f"no {'randoms' if real.pixel.size else 'galaxies'} lie within the cube, which spans {span}"
            )
        some = slice(None, None, 1 + chance.pixel.size // _SAMPLE)
        self.pixel_variance = float(
            np.sum((chance.vectors[some] - cube.grid.vectors[chance.pixel[some]]) ** 2, 1).mean() / 2
        )

        self._surveyed = surveyed_pixels(cube, chance.pixel) & np.isin(np.arange(cube.grid.size), np.concatenate(parts))
        self._reached = np.ones(cube.freq.size, bool)
        if randoms.z is not None:
            self._reached[: chance.channel.min()] = self._reached[chance.channel.max() + 1 :] = False
        self.number = int(np.sum(self._surveyed[real.pixel] & self._reached[real.channel]))
        if not self.number:
            raise TaskError("the galaxies and the randoms cover different parts of the cube")
        counts, shapes = self._counted(real), self._counted(chance)
        if randoms.z is None:
            shapes = [np.outer(shape[:, 0], own.sum(0)) for shape, own in zip(shapes, counts, strict=True)]
        self._totals = [float(own.sum(dtype=float)) for own in counts]
        self.expected = self._scaled(shapes)
        self._last = galaxies, self._scaled(counts)

    def of(self, catalogue: Catalogue) -> list[Floats]:
        """The counts of any catalogue that the randoms describe, scaled as `expected` is. They must not be changed."""
        last = self._last  # read once, as another thread may replace it
        if catalogue is not last[0]:
            self._last = last = catalogue, self._scaled(self._counted(self._locate(catalogue)))
        return last[1]

    def _locate(self, catalogue: Catalogue) -> _Located:
        grid = self._cube.grid
        channel = np.zeros(catalogue.ra.size, int) if catalogue.z is None else channels_of(self._cube, catalogue.z)
        keep = np.flatnonzero(channel >= 0)
        vectors = sky.convert(sky.unit_vectors(catalogue.ra[keep], catalogue.dec[keep]), "icrs", grid.frame)
        inside = (pixel := grid.locate(vectors)) >= 0
        keep = keep[inside]
        weight = np.ones(keep.size) if catalogue.weight is None else catalogue.weight[keep]
        return _Located(pixel[inside], channel[keep], weight, vectors[inside])

    def _counted(self, objects: _Located) -> list[Floats]:
        counts = np.zeros((self._surveyed.size, self._reached.size), "f4")
        weight = objects.weight * self._surveyed[objects.pixel] * self._reached[objects.channel]
        np.add.at(counts.ravel(), objects.pixel * self._reached.size + objects.channel, weight.astype("f4"))
        return [counts[part] for part in self._parts]

    def _scaled(self, counts: list[Floats]) -> list[Floats]:
        for own, total in zip(counts, self._totals, strict=True):
            own *= np.float32(total / (own.sum(dtype=float) or 1))
        return counts
