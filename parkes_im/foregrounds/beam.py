"""Smoothing maps on any pixelisation: to part their angular scales, or to give all channels one resolution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from parkes_im.imaging.grids import FWHM_PER_SIGMA
from parkes_im.scan import Floats, Mask

_STEP_SIGMA = 0.8  # in pixels: the narrowest Gaussian that the pixels still sample well
_REACH = 4.5  # in its standard deviations
_SERIES_TERMS = 16
_CHANNELS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class SkyPixels:
    """Where a cube's spectra lie. Angles are in degrees."""

    vectors: Floats  # [pixel, 3]
    cell: float
    resolution: float  # FWHM of the narrowest beam with the gridding kernel; NaN if unknown
    kernel_fwhm: float  # of the gridding, over which the noise is correlated

    def area(self, fwhm: float) -> float:
        """How many pixels count as one in measuring the variance of a map this smooth."""
        return float(np.fmax(2 * np.pi * (fwhm / FWHM_PER_SIGMA / self.cell) ** 2, 1))

    @property
    def sigma(self) -> float:
        """Of `smooth`: half the resolution's, as far as the pixels allow."""
        return float(
            np.clip(np.nan_to_num(self.resolution) / FWHM_PER_SIGMA / 2, _STEP_SIGMA * self.cell, 2 * self.cell)
        )

    def smooth(self, maps: Floats) -> Floats:
        """Maps [pixel, ...] without their smallest scales."""
        return self._mean @ maps

    @property
    def smoothed_kernel(self) -> float:
        """The FWHM over which the noise of maps from `smooth` is correlated."""
        return float(np.hypot(self.kernel_fwhm, self.sigma * FWHM_PER_SIGMA))

    def below_beam(self, maps: Floats, weight: Floats) -> tuple[Floats, float]:
        """The scales of maps [pixel, ...] that the beam all but removes, and the most of a sky's variance they hold."""
        for _ in range(2):
            maps = maps - self.smooth(maps * weight) / self.smooth(weight).clip(1e-300)
        steps = np.arange(1, 5) * (self.sigma * FWHM_PER_SIGMA) ** 2 / 2
        return maps, float(np.prod(steps / (steps + self.resolution**2)))  # exact for a white sky

    @cached_property
    def _mean(self) -> csr_array:
        kernel = _gaussian(self.vectors, np.radians(self.sigma), 3.2)
        return csr_array(kernel / kernel.sum(1)[:, None])


def smooth_to_widest(data: Floats, observed: Mask, vectors: Floats, pixel: float, fwhm: Floats) -> Floats:
    """Maps [pixel, channel] as seen with the widest of their Gaussian beams `fwhm` [channel]. Angles are in radians.

    `vectors` [pixel, 3] are the pixels' unit vectors and `pixel` their spacing. The smoothing that a channel lacks is
    often far narrower than a pixel, where a sampled Gaussian would do nothing. So a well-sampled one is raised to a
    fractional power instead. Blank pixels take no part, and a uniform sky stays uniform up to the edges.
    """
    sigma = _STEP_SIGMA * pixel
    kernel = _gaussian(vectors, sigma, _REACH)
    power = (fwhm.max() ** 2 - fwhm**2) / (FWHM_PER_SIGMA * sigma) ** 2
    smoothed = np.empty(data.shape)
    for start in range(0, fwhm.size, _CHANNELS_AT_ONCE):
        part = np.s_[:, start : start + _CHANNELS_AT_ONCE]
        smoothed[part] = _raised(kernel, data[part], observed[part], power[part[1]])
    return np.where(observed, smoothed, data)


def _gaussian(vectors: Floats, sigma: float, reach: float) -> csr_array:
    tree = KDTree(vectors)
    pairs = tree.sparse_distance_matrix(tree, reach * sigma, output_type="ndarray")
    return csr_array((np.exp(-0.5 * (pairs["v"] / sigma) ** 2), (pairs["i"], pairs["j"])), shape=(len(vectors),) * 2)


def _raised(kernel: csr_array, data: Floats, observed: Mask, power: Floats) -> Floats:
    """K^power applied to each channel, K being the kernel's weighted mean over observed pixels."""
    scale = np.divide(1.0, kernel @ observed.astype(float), out=np.zeros(data.shape), where=observed)
    maps = np.where(observed, data, 0).astype(float)
    whole, fraction = np.divmod(power, 1)
    for step in range(int(whole.max())):
        maps = np.where(whole > step, kernel @ maps * scale, maps)
    term = maps
    for index in range(_SERIES_TERMS):  # the binomial series of (1 + (K - 1))^fraction
        term = (kernel @ term * scale - term) * (fraction - index) / (index + 1)
        maps = maps + term
    return maps
