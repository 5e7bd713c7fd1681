"""The weight that each pixel and voxel has in C_l."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from parkes_im.errors import TaskError
from parkes_im.imaging import footprint
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import FWHM_PER_SIGMA, Grid
from parkes_im.power.harmonics import Transform
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import quantile

log = logging.getLogger(__name__)

_PINHOLE_PIXELS = 4  # holes no larger stay sharp: tapering them would cost far more sky than they cover
_SIGMAS, _MAX_ELL = 5, 2048  # how far the harmonics of a smoothing kernel are followed
_SHALLOW = 0.5  # of the usual depth, below which inverse-variance weighting sets in
_MOSTLY_FILLED = 0.25  # measured weight over gridding weight
_LEAST_BEAMS = 9  # the area of the smallest field
_APODIZE_BEAMS, _SMOOTH_BEAMS = 2, 3


class FieldMask(NamedTuple):
    members: Ints  # places on the grid
    weights: Floats  # [member], from 0 to 1
    spacing: float  # the least difference of multipoles that the field tells apart


def field_masks(
    sides: Sequence[Cube], apodize: float | None = None, mask: Floats | None = None
) -> tuple[list[FieldMask], float]:
    """The separate fields of cubes on the same voxels, and the width in degrees of the taper at their edges.

    A pixel's weight is its relative depth, times the taper, times the user's `mask` [pixel]. Fields of only a few
    beams are left out.
    """
    grid, depth = sides[0].grid, np.sqrt(sides[0].measured.sum(0, float) * sides[-1].measured.sum(0, float))
    given = np.ones(grid.size) if mask is None else mask
    if not (inside := (depth > 0) & (given > 0)).any():
        raise TaskError("no pixel is left for a spectrum: the maps and the mask have no measured sky in common")
    resolution = max(float(np.median(sides[0].beam)), 3 * grid.cell)
    apodize = _APODIZE_BEAMS * resolution if apodize is None else apodize
    distance = edge_distance(grid, inside)
    found = [np.flatnonzero(inside)[members] for members in footprint.fields(grid.vectors[inside], resolution)]
    fields = []
    for members in found:
        if members.size * grid.cell**2 >= _LEAST_BEAMS * resolution**2:
            weights = relative_depth(grid, members, depth[members], _SMOOTH_BEAMS * resolution)
            weights *= taper(distance[members], apodize) * given[members]
            # A strip is four times as wide as its mean distance from the edge, and resolves 360 / width.
            fields.append(FieldMask(members, weights, 90 / distance[members].mean()))
    if 0 < len(fields) < len(found):
        log.warning("%d of %d fields are too small for a spectrum", len(found) - len(fields), len(found))
    return fields, apodize


def edge_distance(grid: Grid, inside: Mask) -> Floats:
    """[pixel]: degrees to the nearest pixel outside, pinholes apart; zero outside."""
    rim, distance = grid.rim(inside), np.where(inside, 180.0, 0.0)
    if len(rim):
        labels = footprint.groups(rim, 2 * grid.cell)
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
    a mask that followed the same stripes would turn that into a bias of several percent. A pixel far shallower than
    those around it counts less all the same.
    """
    sigma = max(np.radians(fwhm) / FWHM_PER_SIGMA, _SIGMAS / _MAX_ELL)
    transform = Transform(grid, members, int(_SIGMAS / sigma) + 2)
    kernel = np.exp(-0.5 * (sigma * (np.arange(transform.lmax + 1) + 0.5)) ** 2)
    variance = np.median(weight) / weight
    maps = np.minimum(variance, 100), np.ones(members.size)
    total, area = (transform.map(transform.alm(values) * kernel) for values in maps)
    smooth = total / area
    return np.minimum(smooth / variance / _SHALLOW, 1) / np.maximum(smooth / np.median(smooth), 1)


def voxel_weights(cube: Cube, members: Ints) -> Floats:
    """[channel, member]: 1, but for voxels that are mostly fills or far noisier than their pixel's other channels.

    Those count in proportion to their measured weight. A voxel of fills holds neither signal nor noise, and would
    dilute both; a barely measured one would swamp the rest.
    """
    measured, weight = cube.measured[:, members].astype("f4", copy=False), cube.weight[:, members]
    usual = quantile(np.where(measured > 0, measured, np.nan), 0.5, 0)
    enough = np.fmax(_SHALLOW * usual, _MOSTLY_FILLED * weight)
    return np.divide(measured, enough, out=(measured > 0).astype("f4"), where=measured < enough)
