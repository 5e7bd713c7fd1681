"""The shape of a survey on the sky: its separate fields, and grids that hold them."""

import numpy as np
from astropy.wcs import WCS
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import WcsGrid, chord, healpix, healpix_cell, nside_for
from parkes_im.imaging.settings import MapSettings
from parkes_im.scan import Floats, Ints
from parkes_im.sky import lon_lat, unit_vectors

FIELD_GAP_BEAMS = 10  # a wider gap separates two fields
MAX_IMAGE_PIXELS = 2**25
_SIN_RADIUS_DEG = 25  # beyond this, SIN pixels are a tenth larger than at the centre


def groups(vectors: Floats, link: float) -> Ints:
    """Labels from 0 for chains of points less than `link` degrees apart, the largest group first."""
    pairs = KDTree(vectors).query_pairs(chord(link), output_type="ndarray")
    graph = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(vectors),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def fields(vectors: Floats, beam: float) -> list[Ints]:
    """The points of each separate field, the largest first."""
    gap = FIELD_GAP_BEAMS * beam
    coarse = healpix(nside_for(gap / 3))
    cells, cell = np.unique(coarse.vec2pix(vectors), return_inverse=True)
    labels = groups(coarse.pix2vec(cells), gap)[cell]
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def widen(nside: int, pixels: Ints, radius: float) -> Ints:
    """The HEALPix pixels together with all that lie within `radius` degrees of them, and a few more."""
    edge = pixels
    for _ in range(int(np.ceil(1.5 * radius / healpix_cell(nside))) + 1):
        edge = np.setdiff1d(healpix(nside).neighbors(edge), np.append(pixels, -1))
        pixels = np.union1d(pixels, edge)
    return pixels


def image_grid(vectors: Floats, frame: str, cell: float, margin: float, settings: MapSettings) -> WcsGrid:
    """An image that holds the points with `margin` degrees to spare, unless the settings fix its centre and size."""
    lon, lat = settings.centre or middle(vectors)
    imsize = (settings.imsize[0], settings.imsize[-1]) if settings.imsize else None
    projection: str = settings.projection
    cosines = vectors @ unit_vectors(np.array(lon), np.array(lat))
    if projection == "auto":
        radius = cell * np.hypot(*imsize) / 2 if imsize else np.degrees(np.arccos(min(cosines.min(), 1)))
        projection = "SIN" if radius < _SIN_RADIUS_DEG else "CAR" if abs(lat) < 70 else "ZEA"
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = [name + projection for name in (("GLON-", "GLAT-") if frame == "galactic" else ("RA---", "DEC--"))]
    wcs.wcs.cdelt, wcs.wcs.crpix = [-cell, cell], [1, 1]
    # Cylindrical projections keep their rows along parallels only if they refer to the equator.
    wcs.wcs.crval = [lon, 0 if projection in ("CAR", "SFL") else lat]
    if frame == "icrs":
        wcs.wcs.radesys = "ICRS"
    origin = np.array(wcs.wcs_world2pix(lon, lat, 0))
    if imsize is None:
        offsets = np.abs(np.stack(wcs.wcs_world2pix(*lon_lat(vectors), 0), -1) - origin).max(0)
        if not np.isfinite(offsets).all() or (projection in ("SIN", "TAN") and cosines.min() <= 0):
            raise TaskError(f"projection={projection}: cannot hold a field this far from its centre; use CAR or ZEA")
        stretch = 1 / max(np.cos(np.radians(lat)), 0.1) if projection == "CAR" else 1
        columns, rows = 2 * np.ceil(offsets + np.array([stretch, 1]) * margin / cell).astype(int) + 1
        imsize = int(min(columns, 360 / cell)), int(rows)
    if imsize[0] * imsize[1] > MAX_IMAGE_PIXELS:
        raise TaskError(f"an image of {imsize[0]} x {imsize[1]} pixels is too large; give a larger cell")
    wcs.wcs.crpix = np.array(imsize) // 2 + 1 - origin  # the centre is on a pixel, as in CASA
    return WcsGrid(wcs, imsize[::-1])


def middle(vectors: Floats) -> tuple[float, float]:
    """The centre of the ranges of longitude and latitude, or the mean direction of a field that circles a pole."""
    lon, lat = lon_lat(vectors)
    lon = np.sort(lon)
    gaps = np.diff(lon, append=lon[0] + 360)
    if gaps.max() < 180 and np.abs(lat).min() > 50:
        mean_lon, mean_lat = lon_lat(vectors.mean(0))
        return round(float(mean_lon), 6), round(float(mean_lat), 6)
    centre = lon[gaps.argmax()] + gaps.max() / 2 + 180
    return round(float(centre), 6) % 360, round(float(lat.min() + lat.max()) / 2, 6)
