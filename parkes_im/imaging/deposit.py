"""Adding spectra to the pixels that the gridding kernel spreads them over."""

import numpy as np

from parkes_im.imaging.grids import Grid
from parkes_im.imaging.kernels import Kernel, radial_profile
from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints


class Pairs:
    """One grid's pairs of pixel and spectrum, ordered by the spectra's `run` and then by pixel.

    The spectrum `point` counts in the grid's place `pixel` with the weight `kernel`.
    """

    def __init__(self, kernel: Kernel, grid: Grid, points: Floats, run: Ints) -> None:
        pixel, point, offset, weight = kernel.pairs(grid, points)
        order = np.argsort((run[point] * grid.size + pixel) * len(points) + point)
        self.pixel, self.point, self.offset, self.kernel = pixel[order], point[order], offset[order], weight[order]
        self.bounds = np.searchsorted(run[self.point], np.arange(run[-1] + 2))

    def deposit(self, planes: Floats, run: int, spectra: Floats, first_point: int) -> None:
        """Add one run's spectra [point, ...] to planes [pixel, ...]."""
        if (pairs := slice(self.bounds[run], self.bounds[run + 1])).stop > pairs.start:
            flat, kernel = spectra.reshape(len(spectra), -1), self.kernel[pairs].astype(planes.dtype, copy=False)
            _deposit(planes.reshape(len(planes), -1), self.pixel[pairs], flat, self.point[pairs] - first_point, kernel)

    def add_profile(self, profile: Floats, weight: Floats) -> None:
        """Add to [pixel, node] the spectra's weights [point], against their squared distance from each pixel."""
        used, row = np.unique(self.pixel, return_inverse=True)
        profile[used] += radial_profile(row, self.offset, self.kernel * weight[self.point], used.size)


@compiled(fastmath={"contract"})
def _deposit(planes: Floats, row: Ints, spectra: Floats, point: Ints, kernel: Floats) -> None:
    """Add each pair's spectrum to its pixel, four at a time where a pixel has as many."""
    n = 0
    while n < row.size:
        total, a, wa = planes[row[n]], spectra[point[n]], kernel[n]
        if n + 3 < row.size and row[n + 3] == row[n]:
            b, c, d = spectra[point[n + 1]], spectra[point[n + 2]], spectra[point[n + 3]]
            wb, wc, wd = kernel[n + 1], kernel[n + 2], kernel[n + 3]
            for k in range(total.size):
                total[k] += wa * a[k] + wb * b[k] + wc * c[k] + wd * d[k]
            n += 4
        else:
            for k in range(total.size):
                total[k] += wa * a[k]
            n += 1
