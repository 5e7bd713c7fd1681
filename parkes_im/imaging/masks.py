"""The weight that each pixel has in C_l."""

import numpy as np
from scipy.spatial import KDTree

from parkes_im.imaging.footprint import groups
from parkes_im.imaging.grids import Grid
from parkes_im.scan import Floats, Mask

_PINHOLE_PIXELS = 4  # holes no larger stay sharp: tapering them would cost far more sky than they cover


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


def relative_depth(weight: Floats) -> Floats:
    """[pixel]: weight over its median, at most 1. Shallow pixels count less, and deep ones do not hide the rest."""
    return np.minimum(weight / np.median(weight[weight > 0]), 1)
