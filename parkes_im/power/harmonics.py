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

Pairs = Sequence[tuple[int, int]]


class Transform:
    """Pixel sums against Y_lm for some pixels of a grid. On HEALPix, only the rings that hold them are visited."""

    step = 1  # between the m that it has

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

    def powers(self, stacks: Sequence[Floats], pairs: Pairs, m: Ints, ell: Ints) -> tuple[Floats, Alm]:
        """For stacks of maps [map, member]: the pseudo-power [pair, map, l], and the harmonics [stack, map, (m, l)]."""
        found = []
        for maps in zip(*stacks, strict=True):
            alms = [self.alm(values) for values in maps]
            found.append(([power(alms[i], alms[j]) for i, j in pairs], [alm[m, ell] for alm in alms]))
        return np.stack([each[0] for each in found], 1), np.stack([each[1] for each in found], 1)


def power(a: Alm, b: Alm) -> Floats:
    """[l]: the mean over m of a times the conjugate of b."""
    x, y = a.view(float), b.view(float)
    total = 2 * np.einsum("ml,ml->l", x, y) - x[0] * y[0]
    return (total[::2] + total[1::2]) / (2 * np.arange(a.shape[1]) + 1)
