"""Gridding kernels: which pixels a spectrum falls on, and the window that this leaves in C_l."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import j0

from parkes_im.imaging.grids import FWHM_PER_SIGMA, Grid, chord
from parkes_im.scan import Floats, Ints

PROFILE_NODES = 24
_TRUNCATE_SIGMA = 3.0


@dataclass(frozen=True)
class Kernel:
    """A Gaussian of the given FWHM in degrees, cut at 3 sigma; or, with none, the box of the pixel itself."""

    fwhm: float = 0.0

    def __str__(self) -> str:
        return f"gauss {self.fwhm * 60:.4g} arcmin" if self.fwhm else "box"

    def reach(self, cell: float) -> float:
        """Degrees from a pixel's centre to the farthest spectrum that counts in it."""
        return _TRUNCATE_SIGMA * self.fwhm / FWHM_PER_SIGMA if self.fwhm else 1.5 * cell

    def pairs(self, grid: Grid, vectors: Floats) -> tuple[Ints, Ints, Floats, Floats]:
        """The pixel, the point, their squared distance over the squared reach, and the kernel, for every pair."""
        reach = chord(self.reach(grid.cell))
        if not self.fwhm:
            pixel = grid.locate(vectors)
            point = np.flatnonzero(pixel >= 0)
            offset = np.sum((vectors[point] - grid.vectors[pixel[point]]) ** 2, -1) / reach**2
            return pixel[point], point, np.minimum(offset, 1), np.ones(point.size)
        near = KDTree(vectors, balanced_tree=False).sparse_distance_matrix(grid.tree, reach, output_type="ndarray")
        offset = (near["v"] / reach) ** 2
        return near["j"].copy(), near["i"].copy(), offset, np.exp(-0.5 * _TRUNCATE_SIGMA**2 * offset)

    def window(self, cell: float, profile: Floats, lmax: int) -> tuple[Floats, float]:
        """W(l), and the FWHM in degrees of a Gaussian as wide, from the weight found at each squared distance.

        Measured like this, the window holds for the sampling that the survey really had, however coarse.
        """
        radii = self.reach(cell) * np.sqrt(np.linspace(0, 1, PROFILE_NODES))
        share = profile / profile.sum()
        window = j0(np.outer(np.arange(lmax + 1) + 0.5, np.radians(radii))) @ share
        return window, float(FWHM_PER_SIGMA * np.sqrt(share @ radii**2 / 2))


def radial_profile(row: Ints, offset: Floats, weight: Floats, rows: int) -> Floats:
    """[row, node]: weights shared between the two nearest nodes, which keeps their mean squared distance exact."""
    position = offset * (PROFILE_NODES - 1)
    node = np.minimum(position.astype(int), PROFILE_NODES - 2)
    upper, cell, size = weight * (position - node), row * PROFILE_NODES + node, rows * PROFILE_NODES
    totals = np.bincount(cell, weight - upper, size) + np.bincount(cell + 1, upper, size)
    return totals.reshape(rows, PROFILE_NODES).astype(float, copy=False)
