"""The two kinds of pixel grid, seen alike as a list of points on the sphere."""

from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame
from scipy.spatial import KDTree

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.sky import lon_lat, unit_vectors

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))


def chord(degrees: float) -> float:
    """The straight-line distance between unit vectors this far apart."""
    return float(2 * np.sin(np.radians(min(degrees, 180.0)) / 2))


def healpix(nside: int) -> ducc0.healpix.Healpix_Base:
    return ducc0.healpix.Healpix_Base(nside, "RING")


def healpix_cell(nside: int) -> float:
    """The side of a square with the area of a pixel, in degrees."""
    return float(np.degrees(np.sqrt(np.pi / 3) / nside))


def nside_for(cell: float) -> int:
    """The coarsest HEALPix resolution whose pixels are no wider than `cell` degrees."""
    return int(2 ** np.clip(np.ceil(np.log2(healpix_cell(1) / cell)), 0, 24))


@dataclass(frozen=True, eq=False, repr=False)
class HealpixGrid:
    """Part of a HEALPix sphere."""

    nside: int
    pixels: Ints  # RING numbers, ascending
    frame: str = "icrs"  # or galactic

    def __repr__(self) -> str:
        return f"{self.size} HEALPix pixels of nside {self.nside} ({self.frame})"

    @property
    def size(self) -> int:
        return self.pixels.size

    @property
    def cell(self) -> float:
        return healpix_cell(self.nside)

    @cached_property
    def vectors(self) -> Floats:
        """[pixel, 3]."""
        return healpix(self.nside).pix2vec(self.pixels.astype(np.int64))

    @property
    def areas(self) -> Floats:
        """[pixel], in steradians."""
        return np.full(self.size, np.pi / 3 / self.nside**2)

    @property
    def lmax(self) -> int:
        return 3 * self.nside - 1

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.vectors, balanced_tree=False)

    def locate(self, vectors: Floats) -> Ints:
        """The place on the grid of the pixel that holds each direction, or -1."""
        pixels = healpix(self.nside).vec2pix(vectors)
        places = np.minimum(np.searchsorted(self.pixels, pixels), self.size - 1)
        return np.where(self.pixels[places] == pixels, places, -1)

    def rim(self, inside: Mask) -> Floats:
        """The directions of the pixels, on the grid or off it, that border those `inside`."""
        base, pixels = healpix(self.nside), self.pixels[inside].astype(np.int64)
        around = base.neighbors(pixels).ravel()
        outer = np.unique(around[(around >= 0) & ~np.isin(around, pixels)])
        return base.pix2vec(outer) if outer.size else np.empty((0, 3))


@dataclass(frozen=True, eq=False, repr=False)
class WcsGrid:
    """A projected image, whose pixels are counted row by row."""

    wcs: WCS  # longitude, then latitude
    shape: tuple[int, int]  # rows, columns

    @classmethod
    def of(cls, wcs: WCS, shape: tuple[int, int]) -> "WcsGrid":
        """The grid of an image whose WCS may have further axes."""
        wcs.wcs.set()
        if (wcs.wcs.lng, wcs.wcs.lat) != (0, 1) or wcs.wcs.lngtyp not in ("RA", "GLON"):
            raise TaskError("an image needs axes of RA and Dec, or of Galactic longitude and latitude, in that order")
        if wcs.wcs.lngtyp == "RA" and wcs.wcs.radesys not in ("ICRS", "FK5", "FK4", "FK4-NO-E"):
            raise TaskError(f"RADESYS={wcs.wcs.radesys} is not supported in maps")
        return cls(WCS(wcs.celestial.to_header(), fix=False), shape)

    def __repr__(self) -> str:
        return f"{self.shape[1]} x {self.shape[0]} pixels of {60 * self.cell:.3g} arcmin ({self.frame})"

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def frame(self) -> str:
        return "galactic" if self.wcs.wcs.ctype[0].startswith("GLON") else "icrs"

    @property
    def cell(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.wcs.pixel_scale_matrix))))

    @cached_property
    def vectors(self) -> Floats:
        """[pixel, 3]; NaN for a pixel that lies off the sphere."""
        return self._at(0, 0)

    @cached_property
    def areas(self) -> Floats:
        """[pixel], in steradians; zero for a pixel that lies off the sphere."""
        return np.nan_to_num(np.linalg.norm(np.cross(self._side(0.5, 0), self._side(0, 0.5)), axis=-1))

    @property
    def lmax(self) -> int:
        return int(180 / self.cell)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(np.nan_to_num(self.vectors), balanced_tree=False)

    def locate(self, vectors: Floats) -> Ints:
        """The place on the grid of the pixel that holds each direction, or -1."""
        x, y = np.rint(self.wcs.wcs_world2pix(*lon_lat(vectors @ self._precession.T), 0))
        inside = (x >= 0) & (x < self.shape[1]) & (y >= 0) & (y < self.shape[0])
        places = np.where(inside, y * self.shape[1] + x, 0).astype(int)
        return np.where(inside & (np.sum(self.vectors[places] * vectors, -1) > 0), places, -1)

    def rim(self, inside: Mask) -> Floats:
        """The directions of the pixels, on the grid or off it, that border those `inside`."""
        padded = np.pad(inside.reshape(self.shape), 1)
        around = np.any([np.roll(padded, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)], 0)
        y, x = np.nonzero(around & ~padded)
        vectors = unit_vectors(*self.wcs.wcs_pix2world(x - 1, y - 1, 0)) @ self._precession
        return vectors[np.isfinite(vectors[:, 0])]

    def _side(self, dx: float, dy: float) -> Floats:
        """Each pixel's extent along one axis. At the limb of a projection, the half that is on the sphere gives it."""
        ahead, behind = self._at(dx, dy) - self.vectors, self.vectors - self._at(-dx, -dy)
        return np.where(np.isnan(ahead), behind, ahead) + np.where(np.isnan(behind), ahead, behind)

    def _at(self, dx: float, dy: float) -> Floats:
        y, x = np.divmod(np.arange(self.size), self.shape[1])
        return unit_vectors(*self.wcs.wcs_pix2world(x + dx, y + dy, 0)) @ self._precession

    @cached_property
    def _precession(self) -> Floats:
        """Turns row vectors from the image's own equinox, such as B1950, to `frame`."""
        if self.frame == "galactic" or self.wcs.wcs.radesys in ("", "ICRS") or self.wcs.wcs.equinox == 2000:
            return np.eye(3)
        from astropy.coordinates import SkyCoord

        axes = SkyCoord(*lon_lat(np.eye(3)), unit="deg", frame=wcs_to_celestial_frame(self.wcs))
        left, _, right = np.linalg.svd(axes.icrs.cartesian.xyz.value.T)  # without FK4's aberration of 0.3 arcsec
        return left @ right


Grid = HealpixGrid | WcsGrid
