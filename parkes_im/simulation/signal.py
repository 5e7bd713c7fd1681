"""Mock HI over any survey's footprint, to be added to its spectra."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from parkes_im.cosmology import CRIME
from parkes_im.imaging.grids import Grid, chord
from parkes_im.scan import Floats, Ints
from parkes_im.simulation.hydrogen import Hydrogen
from parkes_im.simulation.patch import Beam, Patch, SkyComponent
from parkes_im.sky import lon_lat

_ROOM_FOR_TWO = 1.45  # a box's side over its patch's, whose margins hold little of the survey's weight


@dataclass(frozen=True, eq=False)
class Signal:
    """One sky of HI fluctuations, through a beam. Each tile of the grid has a box of its own."""

    grid: Grid
    band: tuple[float, float]  # Hz
    tile: Ints  # [pixel]
    layers: Sequence[SkyComponent]

    def observe(self, vectors: Floats, freq: Floats, channel_width: float) -> Floats:
        """Temperatures [position, channel] in K, at unit vectors in the grid's frame and within its pixels."""
        tile = self.tile[self.grid.tree.query(vectors)[1]] if len(self.layers) > 1 else np.zeros(len(vectors), int)
        freq = np.clip(freq, self.band[0] + channel_width / 2, self.band[1] - channel_width / 2)  # never extrapolate
        sky = np.empty((len(vectors), freq.size), np.float32)
        for number in np.unique(tile):
            sky[tile == number] = self.layers[number].observe(*lon_lat(vectors[tile == number]), freq, channel_width)
        return sky


@dataclass(frozen=True, eq=False)
class Universe:
    """One realisation of the HI's overdensity behind a grid, from the lowest to the highest frequency of a band."""

    grid: Grid
    band: tuple[float, float]  # Hz
    tile: Ints  # [pixel]
    boxes: Sequence[Hydrogen]

    @classmethod
    def draw(
        cls, rng: np.random.Generator, grid: Grid, tiles: Sequence[Ints], band: tuple[float, float], beam: Beam
    ) -> "Universe":
        """A box behind the pixels of each tile, which must be nearly flat, to be seen through `beam` or a wider one."""
        tile, boxes = np.zeros(grid.size, int), []
        for number, members in enumerate(tiles):
            tile[members] = number
            # A pointing belongs to the nearest pixel, so a tile reaches a little beyond its own.
            apart = KDTree(grid.vectors[members]).query(grid.vectors, distance_upper_bound=chord(2 * grid.cell))[0]
            boxes.append(Hydrogen.draw(rng, Patch.around(*lon_lat(grid.vectors[np.isfinite(apart)]), beam), band))
        return cls(grid, band, tile, boxes)

    def views(self) -> Iterator["Universe"]:
        """This sky, and those of any other parts of its periodic boxes that overlap it only at their edges."""
        room = [
            np.array(box.overdensity.shape[1:]) * box.cell / (box.patch.size * box.distance[-1]) for box in self.boxes
        ]
        for halves in np.ndindex(*np.where(np.min(room, 0) >= _ROOM_FOR_TWO, 2, 1)):
            shifts = [np.multiply(halves, box.overdensity.shape[1:]) // 2 for box in self.boxes]
            pairs = zip(self.boxes, shifts, strict=True)
            yield replace(self, boxes=[replace(b, overdensity=np.roll(b.overdensity, by, (1, 2))) for b, by in pairs])

    def tilted(self, index: float) -> "Universe":
        """The same with its power spectrum times (k / 0.1 h/Mpc)^index."""
        return replace(self, boxes=[box.tilted(index) for box in self.boxes]) if index else self

    def through(self, beam: Beam, window: Floats | None = None) -> Signal:
        """The temperature as the beam sees it, and further smoothed by any `window` [l], whose last value goes on."""
        return Signal(self.grid, self.band, self.tile, [box.through(beam, window) for box in self.boxes])

    def overdensity(self, pixel: Ints, vectors: Floats, z: Floats) -> Floats:
        """[point], at redshifts within the band and in directions that lie in the given pixels."""
        values, distance = np.empty(z.size), CRIME.distance(z)
        for number, box in enumerate(self.boxes):
            here = self.tile[pixel] == number
            plane = np.rint(np.interp(distance[here], box.distance, np.arange(box.distance.size))).astype(int)
            offsets = box.patch.project(*lon_lat(vectors[here])) * box.distance[plane, None] / box.cell
            values[here] = box.overdensity[plane, *np.rint(offsets).astype(int).T]
        return values
