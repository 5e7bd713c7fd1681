"""Mock HI over any survey's footprint, to be added to its spectra."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from parkes_im.imaging.grids import Grid, chord, lon_lat
from parkes_im.scan import Floats, Ints
from parkes_im.simulation.hydrogen import Hydrogen
from parkes_im.simulation.patch import Beam, Layer, Patch

TILE_RADIUS_DEG = 30.0


@dataclass(frozen=True, eq=False)
class Signal:
    """One sky of HI fluctuations, through a beam. Each tile of the grid has a box of its own."""

    grid: Grid
    band: tuple[float, float]  # Hz
    tile: Ints  # [pixel]
    layers: Sequence[Layer]

    @property
    def nbytes(self) -> int:
        return sum(layer.maps.nbytes for layer in self.layers)

    def observe(self, vectors: Floats, freq: Floats, channel_width: float) -> Floats:
        """Temperatures [position, channel] in K, at unit vectors in the grid's frame and within its pixels."""
        tile = self.tile[self.grid.tree.query(vectors)[1]] if len(self.layers) > 1 else np.zeros(len(vectors), int)
        freq = np.clip(freq, self.band[0] + channel_width / 2, self.band[1] - channel_width / 2)  # never extrapolate
        sky = np.empty((len(vectors), freq.size), np.float32)
        for number in np.unique(tile):
            sky[tile == number] = self.layers[number].observe(*lon_lat(vectors[tile == number]), freq, channel_width)
        return sky


def draw_signal(
    rng: np.random.Generator, grid: Grid, fields: Sequence[Ints], band: tuple[float, float], beams: Sequence[Beam]
) -> list[Signal]:
    """One sky as each of `beams` sees it, behind the pixels of each field and across `band`, in Hz."""
    tile, layers = np.zeros(grid.size, int), []
    for number, members in enumerate(part for field in fields for part in _tiles(grid.vectors, field)):
        tile[members] = number
        # A pointing belongs to the nearest pixel, so a tile reaches a little beyond its own.
        apart = KDTree(grid.vectors[members]).query(grid.vectors, distance_upper_bound=chord(2 * grid.cell))[0]
        patch = Patch.around(*lon_lat(grid.vectors[np.isfinite(apart)]), min(beams, key=lambda beam: beam.fwhm))
        hydrogen = Hydrogen.draw(rng, patch, band)
        layers.append([hydrogen.through(beam) for beam in beams])
    return [Signal(grid, band, tile, seen) for seen in zip(*layers, strict=True)]


def _tiles(vectors: Floats, members: Ints) -> Iterator[Ints]:
    """A field, halved along its length until each part is small enough to be taken as flat."""
    points = vectors[members]
    centre = points.mean(axis=0)
    if (points @ centre).min() > np.cos(np.radians(TILE_RADIUS_DEG)) * np.linalg.norm(centre):
        yield members
        return
    along = points @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
    for half in np.array_split(members[np.argsort(along)], 2):
        yield from _tiles(vectors, half)
