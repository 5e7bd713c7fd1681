"""The weight that each pixel has in C_l."""

import numpy as np
from scipy.spatial import KDTree

from parkes_im.imaging.footprint import groups
from parkes_im.imaging.grids import FWHM_PER_SIGMA, Grid
from parkes_im.power.harmonics import Transform
from parkes_im.scan import Floats, Ints, Mask

_PINHOLE_PIXELS = 4  # holes no larger stay sharp: tapering them would cost far more sky than they cover
_SIGMAS, _MAX_ELL = 5, 2048  # how far the harmonics of a smoothing kernel are followed


def edge_distance(grid: Grid, inside: Mask) -> Floats:
    """[pixel]: degrees to the nearest pixel outside, pinholes apart; zero outside."""
    rim, distance = grid.rim(inside), np.where(inside, 180.0, 0.0)
    if len(rim):
        labels = groups(rim, 2 * grid.cell)
        rim = rim[(np.bincount(labels)[labels] > _PINHOLE_PIXELS) | (labels == 0)]
        chords = KDTree(rim, balanced_tree=False, compact_nodes=False).query(grid.vectors[inside])[0]
        distance[inside] = np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1)))
    return distance


def taper(distance: Floats, scale: float) -> Floats:
    """A raised cosine from 0 at the edge to 1 at `scale` degrees inside it."""
    return np.sin(np.pi / 2 * np.minimum(distance / scale, 1)) ** 2 if scale else (distance > 0).astype(float)


def relative_depth(grid: Grid, members: Ints, weight: Floats, fwhm: float) -> Floats:
    """[member]: weight over its median, at most 1. Shallow parts count less, and deep ones do not hide the rest.

    The variance is first smoothed over `fwhm` degrees. Gridding draws each pixel's sky towards its deeper side, and
    a mask that followed the same stripes would turn that into a bias of several percent.
    """
    sigma = max(np.radians(fwhm) / FWHM_PER_SIGMA, _SIGMAS / _MAX_ELL)
    transform = Transform(grid, members, int(_SIGMAS / sigma) + 2)
    kernel = np.exp(-0.5 * (sigma * (np.arange(transform.lmax + 1) + 0.5)) ** 2)
    variance = np.minimum(np.median(weight) / weight, 100)
    total, area = (transform.map(transform.alm(values) * kernel) for values in (variance, np.ones(members.size)))
    smooth = total / area
    return 1 / np.maximum(smooth / np.median(smooth), 1)
