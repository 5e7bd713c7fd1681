"""A field on the sky as an equal-area plane, and maps on it that can be read at any position."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import FWHM_PER_SIGMA
from parkes_im.scan import Floats
from parkes_im.sky import lon_lat, unit_vectors

Modes = NDArray[np.complexfloating[Any, Any]]
MAX_RADIUS_DEG = 60.0  # where the projection's shear starts to change isotropic spectra by a few per cent
FINEST_PIXEL = np.radians(3 / 60)


@dataclass(frozen=True)
class Beam:
    """A Gaussian beam whose width goes as a power of the frequency."""

    fwhm: float  # degrees; 0 for none
    freq: float  # Hz, where it has that width
    index: float = -1.0

    def sigma(self, freq: Floats | float) -> Any:
        """In radians."""
        return np.radians(self.fwhm) / FWHM_PER_SIGMA * (freq / self.freq) ** self.index


@dataclass(frozen=True, eq=False)
class Patch:
    """A pixel grid in Lambert's azimuthal projection. Pairs are (north, east), in radians."""

    axes: Floats  # unit vectors to the north, the east and the centre
    corner: Floats
    shape: tuple[int, int]
    pixel: float

    @classmethod
    def around(cls, ra: Floats, dec: Floats, beam: Beam) -> "Patch":
        """The patch that holds these positions and resolves the beam."""
        vectors = unit_vectors(np.ravel(ra), np.ravel(dec))
        centre = vectors.mean(axis=0)
        centre /= np.linalg.norm(centre)
        if not (vectors @ centre).min() > np.cos(np.radians(MAX_RADIUS_DEG)):
            raise TaskError(f"a mock sky can reach at most {MAX_RADIUS_DEG:g} degrees from the centre of its field")
        lon = np.arctan2(centre[1], centre[0])
        east = np.array([-np.sin(lon), np.cos(lon), 0])
        axes = np.stack([np.cross(centre, east), east, centre])
        pixel = max(np.radians(beam.fwhm) / 4, FINEST_PIXEL)
        where = _lambert(vectors @ axes.T)
        corner = where.min(axis=0) - 3 * pixel
        rows, columns = np.ceil((where.max(axis=0) - corner) / pixel).astype(int) + 4
        return cls(axes, corner, (int(rows), int(columns)), pixel)

    @property
    def size(self) -> Floats:
        return np.multiply(self.shape, self.pixel)

    def project(self, ra: Floats, dec: Floats) -> Floats:
        """Offsets [..., 2] from the corner."""
        return _lambert(unit_vectors(ra, dec) @ self.axes.T) - self.corner

    def deproject(self, offsets: Floats) -> tuple[Floats, Floats]:
        """RA and Dec, in degrees."""
        where = offsets + self.corner
        squared = (where**2).sum(axis=-1, keepdims=True)
        return lon_lat(np.concatenate([where * np.sqrt(1 - squared / 4), 1 - squared / 2], -1) @ self.axes)

    def synthesise(self, modes: Modes, cell: float, sigma: float) -> Floats:
        """Cubic-spline coefficients [pixel] of a periodic map, smoothed by a Gaussian of `sigma` radians.

        `modes` is the map's rfft2 with norm="forward". The map starts at the corner, has an even number of columns,
        and has cells of `cell` radians, which need not be the patch's pixels.
        """
        waves, kept = [], []
        for count, k in zip(self.shape, multipoles(modes.shape, cell), strict=True):
            keep = np.abs(k) < np.pi / max(self.pixel, cell) * (1 - 1e-9)
            k = k[keep]
            response = np.exp(-0.5 * (k * sigma) ** 2) / np.sinc(k * self.pixel / (2 * np.pi)) ** 4
            phase = np.outer(np.arange(count) * self.pixel, k).astype(np.float32)
            waves.append((np.cos(phase) + 1j * np.sin(phase)) * response.astype(np.float32))
            kept.append(keep)
        down, across = waves
        across[:, 1:] *= 2  # each stands for its mirror image too
        half = down @ modes[np.ix_(*kept)].astype(np.complex64)
        return (half.view(np.float32) @ across.conj().view(np.float32).T).ravel()

    def interpolator(self, ra: Floats, dec: Floats) -> sparse.csr_array:
        """The matrix [position, pixel] that evaluates cubic splines."""
        index, t = np.divmod(self.project(np.ravel(ra), np.ravel(dec))[..., None] / self.pixel, 1)
        taps = np.concatenate([(1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * (t + t**2 - t**3), t**3], axis=-1) / 6
        index = index.astype(int) + np.arange(-1, 3)
        pixels = np.ravel_multi_index((index[:, 0, :, None], index[:, 1, None, :]), self.shape)
        weights = (taps[:, 0, :, None] * taps[:, 1, None, :]).astype(np.float32)
        starts = np.arange(0, weights.size + 1, 16)
        return sparse.csr_array((weights.ravel(), pixels.ravel(), starts), (len(index), np.prod(self.shape)))


def _lambert(local: Floats) -> Floats:
    return local[..., :2] * np.sqrt(2 / (1 + local[..., 2:]))


def multipoles(shape: tuple[int, ...], cell: float) -> tuple[Floats, Floats]:
    """The wavenumbers along each axis of an rfft2 of this shape."""
    return 2 * np.pi * np.fft.fftfreq(shape[0], cell), 2 * np.pi * np.fft.rfftfreq(2 * (shape[1] - 1), cell)


@dataclass(frozen=True, eq=False)
class SkyComponent:
    """One kind of emission, as a few maps and the rule that mixes them into channels."""

    patch: Patch
    maps: Floats  # [pixel, map], spline coefficients
    mixing: Callable[[Floats, float], Floats]  # channel centres and width, in Hz -> [map, channel]

    def observe(self, ra: Floats, dec: Floats, freq: Floats, channel_width: float) -> Floats:
        """Brightness temperatures [..., channel] in K, as float32."""
        seen = self.patch.interpolator(ra, dec) @ self.maps
        return (seen @ self.mixing(freq, channel_width).astype(np.float32)).reshape(*np.shape(ra), -1)
