"""The pseudo-power of many maps of one small HEALPix field, from a table of Legendre functions.

Keeping only every `step`-th m gives the power of the field with copies of itself, 360 / `step` degrees apart. Pairs of
pixels in different copies are further apart than any two in the field, so cutting off the correlation function between
those angles leaves the field's own power.
"""

from collections.abc import Sequence

import ducc0
import numpy as np

from parkes_im.imaging.grids import Grid, HealpixGrid, healpix
from parkes_im.power.coupling import CUT_REACH, Quadrature
from parkes_im.power.harmonics import Alm, Pairs
from parkes_im.scan import Floats, Ints
from parkes_im.sky import lon_lat

_TABLE_BYTES = 1 << 28


class TabulatedTransform:
    """As `Transform.powers`, to about 1e-5. The correlation function is cut off between the `angles`, in radians."""

    def __init__(self, grid: HealpixGrid, members: Ints, lmax: int, step: int, angles: tuple[float, float]) -> None:
        self.step, top = step, _highest(lmax, step, angles)
        theta, phi = healpix(grid.nside).pix2ang(grid.pixels[members].astype(np.int64)).T
        m = np.arange(0, top + 1, step)
        rings, ring = np.unique(theta, return_inverse=True)
        self._rows = [np.flatnonzero(ring == number) for number in range(rings.size)]
        self._waves = []  # for each ring, [m and part, pixel]
        for rows in self._rows:
            phases = np.outer(m, phi[rows])
            waves = np.stack([np.cos(phases), -np.sin(phases)], 1) * grid.areas[members[rows]]
            self._waves.append(waves.astype("f4").reshape(-1, rows.size))
        ends = np.cumsum(top + 1 - m)
        table, alm = np.empty((rings.size, ends[-1]), "f4"), np.zeros((1, ends[-1]), complex)
        options = {"lmax": top, "mval": m.astype(np.uint64), "mstart": (ends - top - 1).astype(np.uint64)}
        for number in range(rings.size):
            ducc0.sht.leg2alm(leg=np.ones((1, 1, m.size), complex), theta=rings[[number]], alm=alm, **options)
            table[number] = np.where(np.abs(alm[0].real) > 1e-15, alm[0].real, 0)  # subnormal numbers are slow
        self._legendre = np.split(table, ends[:-1], 1)  # for each m, [ring, l from m]
        self._modes = (2 * np.arange(top + 1) + 1) / (2 * step)
        self._cut = Quadrature.of(top, angles[1]).cut(*angles) if step > 1 else None
        self._lmax = lmax

    @classmethod
    def of(cls, grid: Grid, members: Ints, lmax: int) -> "TabulatedTransform | None":
        """With the quickest step. None where the field is too large to gain by it."""
        if not isinstance(grid, HealpixGrid):
            return None
        lon, lat = np.radians(lon_lat(grid.vectors[members]))
        lon, size = np.sort(lon), diameter(grid.vectors[members])
        span = 2 * np.pi - np.diff(lon, append=lon[0] + 2 * np.pi).max()

        def angles(step: int) -> tuple[float, float]:
            return size, 2 * np.arcsin(np.cos(lat).min() * np.sin(max(np.pi / step - span / 2, 0)))

        steps = [step for step in range(2, lmax // 8) if angles(step)[1] > size + CUT_REACH / lmax]
        step = min([1, *steps], key=lambda step: _highest(lmax, step, angles(step)) ** 2 / step)
        top, rings = _highest(lmax, step, angles(step)), np.unique(lat.round(9)).size
        if (2 * top * rings + 8 * members.size) * top / step > _TABLE_BYTES:
            return None
        return cls(grid, members, lmax, step, angles(step))

    def powers(self, stacks: Sequence[Floats], pairs: Pairs, m: Ints, ell: Ints) -> tuple[Floats, Alm]:
        count, fourier = len(stacks[0]), []
        scales = [np.where(each.any(1), np.abs(each).max(1), 1) for each in stacks]  # products must fit in float32
        for each, scale in zip(stacks, scales, strict=True):
            values = np.ascontiguousarray(each.T / scale, "f4")
            rings = [waves @ values[rows] for waves, rows in zip(self._waves, self._rows, strict=True)]
            fourier.append(np.stack([ring.reshape(-1, 2 * count) for ring in rings], 1))  # [m, ring, part and map]
        total = np.zeros((len(pairs), self._modes.size, 2 * count), "f4")
        picked = np.zeros((len(stacks), m.size, 2 * count), "f4")
        for number, legendre in enumerate(self._legendre):
            alms, order = [legendre.T @ side[number] for side in fourier], number * self.step
            for own, (i, j) in zip(total, pairs, strict=True):
                own[order:] += alms[i] * alms[j] if order else alms[i] * alms[j] / 2
            if (here := np.flatnonzero(m == order)).size:
                picked[:, here] = [alm[ell[here] - order] for alm in alms]
        pseudo = (total[..., :count] + total[..., count:]).mT.astype(float) / self._modes
        pseudo *= np.array([scales[i] * scales[j] for i, j in pairs])[..., None]
        if self._cut:
            pseudo = self._cut.correlation(pseudo) @ self._cut.legendre[: self._lmax + 1].T * (2 * np.pi)
        return pseudo, (picked[..., :count] + 1j * picked[..., count:]).mT * np.array(scales)[..., None]


def diameter(vectors: Floats) -> float:
    """Radians: no two of these unit vectors [point, 3] are further apart."""
    middle = vectors.mean(0) / (np.linalg.norm(vectors.mean(0)) or 1)
    return 2 * float(np.arccos(np.clip((vectors @ middle).min(), 0, 1)))


def _highest(lmax: int, step: int, angles: tuple[float, float]) -> int:
    """The highest multipole that the cut mixes into those up to `lmax`."""
    return lmax + int(CUT_REACH / (angles[1] - angles[0])) if step > 1 else lmax
