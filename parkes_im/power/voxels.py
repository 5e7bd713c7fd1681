"""The two sides of P(k) or a stack, as weighted voxels on tiles of sky small enough to be taken as flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power import masks
from parkes_im.power.galaxies import Catalogue, channels_of, surveyed_pixels
from parkes_im.power.mesh import flattened, tiles
from parkes_im.power.spectrum import NoBandsError, align, comparable, unit_product
from parkes_im.power.transfer import recipe_of
from parkes_im.provenance import Processing
from parkes_im.scan import HI_REST_HZ, Floats, Ints

TILE_RADIUS_DEG = 25.0  # within which the projection stretches lengths by under 2.5%
NEAREST_REDSHIFT = 0.002  # channels closer to the rest frequency hold the Milky Way


@dataclass(frozen=True, eq=False)
class Tile:
    """Arrays are [member, channel]. A side's weight is what multiplies its temperature, or its overdensity."""

    members: Ints  # places on the grid
    offsets: Floats  # [member, 2], radians
    areas: Floats  # [member], steradians
    weights: tuple[Floats, Floats]
    depths: tuple[Floats, Floats]  # [member]: the inverse of each side's noise variance, to any scale

    def envelope(self, side: int, field: Floats) -> Floats:
        """[member]: the variance of a weighted `field`, as a fitted sum of sky and noise."""
        from scipy.optimize import nnls

        square, depth = self.weights[side].sum(1, float) ** 2, self.depths[side]
        basis = np.column_stack([square, square / np.where(depth > 0, depth, np.inf)])
        basis /= basis.sum(0)
        variance = np.einsum("pc,pc->p", field, field, dtype=float)
        return basis @ nnls(basis, variance / variance.sum())[0] if variance.any() else basis[:, 0]


class Voxels:
    """The weights of a cube and of what it is crossed with, fixed by the data.

    A cube's voxel is weighted by the mask that C_l uses, times its channel's inverse variance, and less where it is
    shallower than those two lead one to expect. Galaxies are counted in their nearest voxel, less their randoms.
    """

    def __init__(
        self,
        first: Cube,
        second: Cube | Catalogue | None,
        randoms: Catalogue | None,
        *,
        apodize: float | None,
        mask: Floats | None,
        bandtaper: str = "none",
    ) -> None:
        self.estimator = "galaxies" if isinstance(second, Catalogue) else "cross" if second else "auto"
        self.sides, self._mask = comparable(first, second if isinstance(second, Cube) else None, mask)
        self.cube = cube = self.sides[0]
        self._last: tuple[Catalogue | None, list[Floats]] = None, []
        if not (np.isfinite(cube.freq).all() and cube.freq.size > 1):
            raise TaskError("this needs a cube of several channels, with their frequencies")
        self.unit = unit_product(cube.unit, "" if self.estimator == "galaxies" else self.sides[-1].unit)
        self.redshift = HI_REST_HZ / cube.freq - 1
        if not (self.redshift > NEAREST_REDSHIFT).any():
            raise TaskError(f"its channels hold no HI beyond z = {NEAREST_REDSHIFT}")
        fields, self.apodize = masks.field_masks(self.sides, apodize, self._mask)
        if not fields:
            raise NoBandsError("the field is only a few beams in area, which is too small")
        self._angular = np.zeros(cube.grid.size)
        for members, own, _ in fields:
            self._angular[members] = own
        parts = [
            part for members, own, _ in fields for part in tiles(cube.grid.vectors, members[own > 0], TILE_RADIUS_DEG)
        ]
        self._band = self._taper(bandtaper)
        sides = [[self._map_weights(each, part) for each in self.sides] for part in parts]
        self._pixel_variance = 0.0
        if isinstance(second, Catalogue):
            expected = self._expected(parts, second, randoms)
            sides = [
                [own[0], (counts * self._band, counts.sum(1))] for own, counts in zip(sides, expected, strict=True)
            ]
        self.tiles, self._totals = [], []
        for part, (one, *other) in zip(parts, sides, strict=True):
            weights, depths = zip(one, *other or [one], strict=True)
            if np.vdot(*weights) > 0:
                self.tiles.append(
                    Tile(part, flattened(cube.grid.vectors[part]), cube.grid.areas[part], weights, depths)
                )
                self._totals.append(depths[1].sum(dtype=float))
        if not self.tiles:
            raise TaskError("the two sides have no measured voxel in common")

    def response(self, ell: Ints) -> Floats:
        """[channel, l]: what the two sides' beams and gridding leave of each multipole's power."""
        if self.estimator == "galaxies":
            return self.cube.response(ell) * np.exp(-0.5 * self._pixel_variance * ell**2)
        return self.cube.response(ell) * self.sides[-1].response(ell)

    def recipe(self, task: str, **settings: Any) -> Processing:
        """The record that a transfer function must match."""
        cube, seen, band = self.cube, self.cube.valid.any(0), self.cube.freq[self._band > 0] / 1e6
        area = float(np.degrees(np.degrees(self._angular**2 @ np.nan_to_num(cube.grid.areas))))
        mask = "none" if self._mask is None else f"{self._mask[seen].mean():.3f} of the field"
        used = {"estimator": self.estimator, "apodize": f"{self.apodize:.3g}", "mask": mask}
        used["measured band"] = f"{band.min():.0f}-{band.max():.0f} MHz"
        return recipe_of(task, cube, self.sides[1] if self.estimator == "cross" else None, area, **settings | used)

    def weighted(self, first: Cube, second: Cube | Catalogue | None) -> list[tuple[Floats, Floats]]:
        """For each tile, both sides' weighted fluctuations [member, channel] about each channel's mean."""
        ones = self._maps(first, 0)
        if isinstance(second, Catalogue):
            if second is not self._last[0]:
                self._last = second, self._excess(second)
            return list(zip(ones, self._last[1], strict=True))
        return list(zip(ones, ones if self.estimator == "auto" else self._maps(second or first, 1), strict=True))

    def _maps(self, cube: Cube, side: int) -> list[Floats]:
        same = cube.grid is self.cube.grid and cube.freq is self.cube.freq
        data, fields = (cube if same else align(self.cube, cube)[1]).data, []
        for tile in self.tiles:
            values, weight = data.T[tile.members], tile.weights[side]
            np.copyto(values, 0, where=np.isnan(values))
            total = weight.sum(0, float)
            values -= np.einsum("pc,pc->c", weight, values) / np.where(
                total > 0, total, 1
            )  # which may be 1e5 times more
            fields.append(np.multiply(values, weight, dtype="f4"))
        return fields

    def _taper(self, name: str) -> Floats:
        """[channel]: the taper, over the part of the band that was measured."""
        usable = (self.redshift > NEAREST_REDSHIFT) & np.all([side.measured.any(1) for side in self.sides], 0)
        band = np.zeros(usable.size, "f4")
        if (used := np.flatnonzero(usable)).size < 2:
            raise TaskError("fewer than two channels were measured")
        band[used[0] : used[-1] + 1] = 1
        if name != "none":
            from scipy.signal import get_window

            band[band > 0] = get_window(name, used[-1] - used[0] + 3, fftbins=False)[1:-1]
        return band

    def _map_weights(self, cube: Cube, members: Ints) -> tuple[Floats, Floats]:
        measured = np.divide(cube.measured.T[members], cube.measured.max(), dtype="f4")
        seen, angular = (measured > 0).astype("f4"), self._angular[members].astype("f4")
        tiny = np.finfo("f4").tiny
        channel = angular @ measured / (angular**2 @ seen + tiny)
        depth = measured.sum(1) / (seen @ channel + tiny)
        area = (cube.grid.areas[members] / np.radians(cube.grid.cell) ** 2).astype("f4")
        measured /= (depth + tiny)[:, None]
        weight = np.minimum(measured, channel, out=measured)
        weight *= self._band
        weight *= (angular * area)[:, None]
        return weight, depth * area**-2

    def _locate(self, catalogue: Catalogue) -> tuple[Ints, Ints, Floats, Floats]:
        """The pixel, channel, weight and direction of each object in the cube."""
        cube, size = self.cube, catalogue.ra.size
        channel = np.zeros(size, int) if catalogue.z is None else channels_of(cube, catalogue.z)
        keep = np.flatnonzero(channel >= 0)
        vectors = sky.convert(sky.unit_vectors(catalogue.ra[keep], catalogue.dec[keep]), "icrs", cube.grid.frame)
        place = cube.grid.locate(vectors)
        keep, inside = keep[place >= 0], place >= 0
        weight = np.ones(keep.size) if catalogue.weight is None else catalogue.weight[keep]
        return place[inside], channel[keep], weight, vectors[inside]

    def _counts(self, parts: Sequence[Ints], place: Ints, channel: Ints, weight: Floats) -> list[Floats]:
        """[member, channel] for each part, where the randoms reach."""
        shape = self.cube.grid.size, self.cube.freq.size
        counts = np.zeros(shape, "f4")
        weight = weight * self._surveyed[place] * self._reached[channel]
        np.add.at(counts.ravel(), place * shape[1] + channel, weight.astype("f4"))
        return [counts[part] for part in parts]

    def _expected(self, parts: Sequence[Ints], galaxies: Catalogue, randoms: Catalogue | None) -> list[Floats]:
        """The randoms' counts, scaled to the galaxies' total in each part."""
        if randoms is None or galaxies.z is None:
            raise TaskError("crossing with galaxies needs their redshifts and their randoms")
        real, (place, channel, weight, vectors) = self._locate(galaxies)[:3], self._locate(randoms)
        if not (real[0].size and place.size):
            span = f"z = {self.redshift.min():.4f} to {self.redshift.max():.4f}"
            raise TaskError(f"no {'randoms' if real[0].size else 'galaxies'} lie within the cube, which spans {span}")
        some = slice(None, None, 1 + place.size // 20000)
        self._pixel_variance = np.mean((vectors[some] - self.cube.grid.vectors[place[some]]) ** 2) * 3 / 2
        self._surveyed, self._reached = surveyed_pixels(self.cube, place), np.ones(self.cube.freq.size, bool)
        if randoms.z is not None:
            self._reached[: channel.min()] = self._reached[channel.max() + 1 :] = False
        counts, chance = self._counts(parts, *real), self._counts(parts, place, channel, weight)
        if randoms.z is None:
            chance = [np.outer(c[:, 0], n.sum(0)) for c, n in zip(chance, counts, strict=True)]
        self.count = int(
            np.isin(real[0][self._surveyed[real[0]] & self._reached[real[1]]], np.concatenate(parts)).sum()
        )
        if not self.count:
            raise TaskError("the galaxies and the randoms cover different parts of the cube")
        return [
            c * np.float32(n.sum(dtype=float) / (c.sum(dtype=float) or 1)) for c, n in zip(chance, counts, strict=True)
        ]

    def _excess(self, catalogue: Catalogue) -> list[Floats]:
        fields = self._counts([tile.members for tile in self.tiles], *self._locate(catalogue)[:3])
        for tile, field, total in zip(self.tiles, fields, self._totals, strict=True):
            field *= self._band * np.float32(total / (field.sum(dtype=float) or 1))
            field -= tile.weights[1]
            field -= np.outer(tile.depths[1] / np.float32(total), field.sum(0))
        return fields
