"""The two sides of P(k) or a stack, as weighted voxels on tiles of sky small enough to be taken as flat."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from parkes_im.cosmology import redshift
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power import masks
from parkes_im.power.counts import GalaxyCounts
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.mesh import flattened, tiles
from parkes_im.power.spectrum import NoBandsError, align, comparable, unit_product
from parkes_im.power.transfer import recipe_of
from parkes_im.provenance import Processing
from parkes_im.scan import Floats, Ints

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
        if not (np.isfinite(cube.freq).all() and cube.freq.size > 1):
            raise TaskError("P(k) and stacks need a cube of several channels, with their frequencies")
        self.unit = unit_product(cube.unit, "" if self.estimator == "galaxies" else self.sides[-1].unit)
        self.redshift = redshift(cube.freq)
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
        self.galaxies = GalaxyCounts(cube, parts, second, randoms) if isinstance(second, Catalogue) else None
        self._tiles = {number: tile for number, part in enumerate(parts) if (tile := self._tile(number, part))}
        self.tiles = list(self._tiles.values())
        if not self.tiles:
            raise TaskError("the two sides have no measured voxel in common")

    def response(self, ell: Ints) -> Floats:
        """[channel, l]: what the two sides' beams and gridding leave of each multipole's power."""
        if self.galaxies:
            return self.cube.response(ell) * np.exp(-0.5 * self.galaxies.pixel_variance * ell**2)
        return self.cube.response(ell) * self.sides[-1].response(ell)

    def recipe(self, task: str, **settings: Any) -> Processing:
        """The record that a transfer function must match."""
        cube, seen, band = self.cube, self.cube.valid.any(0), self.cube.freq[self._band > 0] / 1e6
        area = float(np.degrees(np.degrees(self._angular**2 @ cube.grid.areas)))
        mask = "none" if self._mask is None else f"{self._mask[seen].mean():.3f} of the field"
        used = {"estimator": self.estimator, "apodize": f"{self.apodize:.3g}", "mask": mask}
        used["measured band"] = f"{band.min():.0f}-{band.max():.0f} MHz"
        return recipe_of(task, cube, self.sides[1] if self.estimator == "cross" else None, area, **settings | used)

    def weighted(self, first: Cube, second: Cube | Catalogue | None) -> list[tuple[Floats, Floats]]:
        """For each tile, both sides' weighted fluctuations [member, channel] about each channel's mean."""
        ones = self._maps(first, 0)
        if isinstance(second, Catalogue):
            if not self.galaxies:
                raise TaskError("an estimator made for cubes cannot take galaxies")
            counts = self.galaxies.of(second)
            return list(zip(ones, [self._excess(tile, counts[n]) for n, tile in self._tiles.items()], strict=True))
        return list(zip(ones, ones if self.estimator == "auto" else self._maps(second or first, 1), strict=True))

    def _tile(self, number: int, members: Ints) -> Tile | None:
        """None if the two sides share no voxel of it."""
        grid, sides = self.cube.grid, [self._map_weights(cube, members) for cube in self.sides]
        if self.galaxies:
            expected = self.galaxies.expected[number]
            sides.append((expected * self._band, expected.sum(1)))
        weights, depths = zip(sides[0], sides[-1], strict=True)
        if not np.vdot(*weights) > 0:
            return None
        return Tile(members, flattened(grid.vectors[members]), grid.areas[members], weights, depths)

    def _maps(self, cube: Cube, side: int) -> list[Floats]:
        same = cube.grid is self.cube.grid and cube.freq is self.cube.freq
        data, fields = (cube if same else align(self.cube, cube)[1]).data, []
        for tile in self.tiles:
            values, weight = data.T[tile.members], tile.weights[side]
            np.copyto(values, 0, where=np.isnan(values))
            total = weight.sum(0, float)
            # The mean may be 1e5 times the structure, so it goes in double precision.
            values -= np.einsum("pc,pc->c", weight, values) / np.where(total > 0, total, 1)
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

    def _excess(self, tile: Tile, counts: Floats) -> Floats:
        field = counts * self._band - tile.weights[1]
        field -= np.outer(tile.depths[1] / tile.depths[1].sum(), field.sum(0))
        return field
