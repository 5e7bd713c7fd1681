"""Part of the sky as a flat, equal-area mesh, on which maps of any pixels are Fourier transformed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse

from parkes_im.scan import Floats, Ints

Modes = NDArray[np.complexfloating[Any, Any]]


def tiles(vectors: Floats, members: Ints, radius: float) -> Iterator[Ints]:
    """A field, halved along its length until each part lies within `radius` degrees of its centre."""
    points = vectors[members]
    centre = points.mean(axis=0)
    if (points @ centre).min() > np.cos(np.radians(radius)) * np.linalg.norm(centre):
        yield members
        return
    along = points @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
    for half in np.array_split(members[np.argsort(along)], 2):
        yield from tiles(vectors, half, radius)


def flattened(vectors: Floats) -> Floats:
    """[point, 2]: radians north and east of the points' centre, in Lambert's azimuthal projection."""
    centre = vectors.sum(0) / np.linalg.norm(vectors.sum(0))
    lon = np.arctan2(centre[1], centre[0])
    east = np.array([-np.sin(lon), np.cos(lon), 0])
    return vectors @ np.column_stack([np.cross(centre, east), east]) * np.sqrt(2 / (1 + vectors @ centre))[:, None]


class Mesh:
    """Square cells of `spacing` radians around `offsets` [point, 2], with `padding` [2] radians of zeros beyond.

    Modes are those of a real FFT, [north, east >= 0]. Each stands for `count` of the whole plane's.
    """

    def __init__(self, offsets: Floats, spacing: float, padding: Floats) -> None:
        position = (offsets - offsets.min(0)) / spacing + 1
        nearest = np.rint(position).astype(int)
        self.spacing, self._filled = spacing, nearest.max(0) + 2
        rows, columns = (2 * fft.next_fast_len(int(n / 2) + 1, real=True) for n in self._filled + padding / spacing)
        self.shape, self.area = (rows, columns), rows * columns * spacing**2

        off = (position - nearest)[..., None]  # triangular-shaped clouds
        shares = np.concatenate([(0.5 - off) ** 2 / 2, 0.75 - off**2, (0.5 + off) ** 2 / 2], -1).astype("f4")
        index = nearest[..., None] + np.arange(-1, 2)
        cells = index[:, 0, :, None] * self._filled[1] + index[:, 1, None, :]
        entries = (shares[:, 0, :, None] * shares[:, 1, None, :]).ravel()
        starts = np.arange(0, entries.size + 1, 9)
        self._assign = sparse.csc_array((entries, cells.ravel(), starts), (self._filled.prod(), len(offsets))).tocsr()

        north, east = fft.fftfreq(rows)[:, None], fft.rfftfreq(columns)
        self.ell = 2 * np.pi / spacing * np.hypot(north, east)
        self.count = np.broadcast_to(np.where((east > 0) & (east < 0.5), 2.0, 1.0), self.ell.shape)
        self._sharpen = ((np.sinc(north) * np.sinc(east)) ** -3).astype("f4")
        self.lags = np.hypot(north * rows, fft.fftfreq(columns) * columns)  # [north, east], in cells

    def transform(self, values: Floats, keep: Ints | None = None) -> Modes:
        """[mode, map]: the sum over points of `values` [point, map] x exp(-i l . offset), for the flat modes `keep`."""
        cells = (self._assign @ values.astype("f4", copy=False)).reshape(*self._filled, -1)
        row, column = np.divmod(np.arange(self.ell.size) if keep is None else keep, self.ell.shape[1])
        modes = fft.fft(fft.rfft(cells, self.shape[1], axis=1)[:, : column.max() + 1], self.shape[0], axis=0)
        chosen = modes.reshape(self.ell.size, -1) if keep is None else modes[row, column]
        chosen *= self._sharpen[row, column, None]
        return chosen

    def fourier(self, cells: Floats) -> Modes:
        """[mode, map], of `cells` [north, east, map]. It is the inverse of `correlation`."""
        return fft.rfft2(cells, axes=(0, 1)).reshape(self.ell.size, -1)

    def correlation(self, power: Floats | Modes) -> Floats:
        """[north, east, ...]: the function of lag whose transform is `power` [mode, ...]."""
        return fft.irfft2(power.reshape(*self.ell.shape, *power.shape[1:]), self.shape, axes=(0, 1))
