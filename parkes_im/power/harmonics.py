"""Spherical harmonic transforms of maps that cover a small part of the sky."""

from collections.abc import Sequence
from typing import Any

import ducc0
import numpy as np
from numpy.typing import NDArray

from parkes_im.imaging.grids import Grid, HealpixGrid, healpix
from parkes_im.scan import Floats, Ints
from parkes_im.sky import lon_lat

Alm = NDArray[np.complexfloating[Any, Any]]  # [m, l], zero where m > l

_STEPS_A_BAND, _FIELDS_A_PERIOD = 12, 4  # at least
_TABLE_BYTES = 1 << 28


class Transform:
    """Pixel sums against Y_lm for some pixels of a grid. On HEALPix, only the rings that hold them are visited."""

    def __init__(self, grid: Grid, members: Ints, lmax: int) -> None:
        self.lmax, self.areas = lmax, grid.areas[members]
        mstart = np.arange(lmax + 1, dtype=np.uint64) * np.uint64(lmax + 1)
        self._options: dict[str, Any] = {"lmax": lmax, "spin": 0, "mstart": mstart, "nthreads": 1}
        if isinstance(grid, HealpixGrid):
            rings = healpix(grid.nside).sht_info()
            starts, pixels = rings["ringstart"].astype(np.int64), grid.pixels[members]
            ring = np.searchsorted(starts, pixels, "right") - 1
            used, row = np.unique(ring, return_inverse=True)
            lengths = rings["nphi"][used]
            offsets = np.cumsum(lengths) - lengths
            self._options |= {name: rings[name][used] for name in ("theta", "nphi", "phi0")} | {"ringstart": offsets}
            self._places, self._length = offsets.astype(np.int64)[row] + pixels - starts[ring], int(lengths.sum())
            self._analyse, self._synthesise = ducc0.sht.adjoint_synthesis, ducc0.sht.synthesis
        else:
            lon, lat = lon_lat(grid.vectors[members])
            self._options |= {"loc": np.radians(np.stack([90 - lat, lon], -1)), "epsilon": 1e-6}
            self._places, self._length = np.arange(members.size), members.size
            self._analyse, self._synthesise = ducc0.sht.adjoint_synthesis_general, ducc0.sht.synthesis_general

    def alm(self, values: Floats) -> Alm:
        padded, alm = np.zeros((1, self._length)), np.zeros((self.lmax + 1, self.lmax + 1), complex)
        padded[0, self._places] = values * self.areas
        self._analyse(map=padded, alm=alm.reshape(1, -1), **self._options)
        return alm

    def map(self, alm: Alm) -> Floats:
        return self._synthesise(alm=alm.reshape(1, -1), **self._options)[0, self._places]


class ThinnedTransform:
    """Pseudo-power from every `step`-th m alone, for a HEALPix field that spans few degrees of longitude.

    That is the power of the field with copies of itself, 360 / `step` degrees apart. Correlations between copies
    change a bandpower by under 1% or a tenth of its error.
    """

    def __init__(self, grid: HealpixGrid, members: Ints, lmax: int, step: int) -> None:
        theta, phi = healpix(grid.nside).pix2ang(grid.pixels[members].astype(np.int64)).T
        m = np.arange(0, lmax + 1, step, dtype=np.uint64)
        rings, ring = np.unique(theta, return_inverse=True)
        self._rows = [np.flatnonzero(ring == number) for number in range(rings.size)]
        phases = np.outer(m, phi)
        waves = (np.stack([np.cos(phases), np.sin(phases)], 1) * grid.areas[members]).astype("f4")
        self._waves = [waves[..., rows].reshape(-1, rows.size) for rows in self._rows]  # [m and part, pixel]
        self._legendre = np.zeros((m.size, lmax + 1, rings.size), "f4")
        options = {"lmax": lmax, "mval": m, "mstart": np.arange(m.size, dtype=np.uint64) * np.uint64(lmax + 1)}
        for number in range(rings.size):
            alm = np.zeros((1, m.size * (lmax + 1)), complex)
            ducc0.sht.leg2alm(leg=np.ones((1, 1, m.size), complex), theta=rings[[number]], alm=alm, **options)
            self._legendre[..., number] = alm.real.reshape(m.size, -1)
        self._m, self._modes = m.tolist(), (2 * np.arange(lmax + 1) + 1) / step

    @classmethod
    def of(cls, grid: Grid, members: Ints, lmax: int, deltaell: int) -> "ThinnedTransform | None":
        """For bands of `deltaell`. None where it would save nothing."""
        if not isinstance(grid, HealpixGrid):
            return None
        lon, lat = np.radians(lon_lat(grid.vectors[members]))
        lon = np.sort(lon)
        span = 2 * np.pi - np.diff(lon, append=lon[0] + 2 * np.pi).max()
        step = int(min(2 * np.pi / span / _FIELDS_A_PERIOD, deltaell * np.cos(lat).min() / _STEPS_A_BAND))
        step -= 1 - step % 2  # an even one would put a copy at the antipode, where correlations come to a focus
        if step < 3 or (4 * lmax * np.unique(lat.round(9)).size + 8 * members.size) * lmax / step > _TABLE_BYTES:
            return None
        return cls(grid, members, lmax, step)

    def power(self, maps: Sequence[Floats]) -> Floats:
        """[map, l]: the pseudo-power of one stack of maps [map, member], or of two with each other."""
        count, scales, fourier = len(maps[0]), [float(np.abs(each).max()) or 1 for each in maps], []
        for each, scale in zip(maps, scales, strict=True):
            values = np.ascontiguousarray(each.T / scale, "f4")  # products of two must fit in float32
            rings = [waves @ values[rows] for waves, rows in zip(self._waves, self._rows, strict=True)]
            fourier.append(np.stack([ring.reshape(-1, 2 * count) for ring in rings], 1))  # [m, ring, part and map]
        total = np.zeros((self._modes.size, 2 * count), "f4")
        for number, m in enumerate(self._m):
            alms = [self._legendre[number, m:] @ side[number] for side in fourier]
            total[m:] += alms[0] * alms[-1] * (1 if m else 0.5)
        return 2 * scales[0] * scales[-1] * (total[:, :count] + total[:, count:]).T.astype(float) / self._modes


def power(a: Alm, b: Alm) -> Floats:
    """[l]: the mean over m of a times the conjugate of b."""
    x, y = a.view(float), b.view(float)
    total = 2 * np.einsum("ml,ml->l", x, y) - x[0] * y[0]
    return (total[::2] + total[1::2]) / (2 * np.arange(a.shape[1]) + 1)
