"""Smoothing each channel of a cube to one common resolution, on any pixelisation."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from parkes_im.scan import Floats, Mask

_STEP_SIGMA = 0.8  # in pixels: the narrowest Gaussian that the pixels still sample well
_REACH = 4.5  # in its standard deviations
_SERIES_TERMS = 16
_CHANNELS_AT_ONCE = 16


def smooth_to_widest(data: Floats, observed: Mask, vectors: Floats, pixel: float, fwhm: Floats) -> Floats:
    """Maps [pixel, channel] as seen with the widest of their Gaussian beams `fwhm` [channel]. Angles are in radians.

    `vectors` [pixel, 3] are the pixels' unit vectors and `pixel` their spacing. The smoothing that a channel lacks is
    often far narrower than a pixel, where a sampled Gaussian would do nothing. So a well-sampled one is raised to a
    fractional power instead. Blank pixels take no part, and a uniform sky stays uniform up to the edges.
    """
    sigma = _STEP_SIGMA * pixel
    tree = KDTree(vectors)
    pairs = tree.sparse_distance_matrix(tree, _REACH * sigma, output_type="ndarray")
    kernel = csr_array((np.exp(-0.5 * (pairs["v"] / sigma) ** 2), (pairs["i"], pairs["j"])), shape=(len(data),) * 2)
    power = (fwhm.max() ** 2 - fwhm**2) / (8 * np.log(2) * sigma**2)
    smoothed = np.empty(data.shape)
    for start in range(0, fwhm.size, _CHANNELS_AT_ONCE):
        part = np.s_[:, start : start + _CHANNELS_AT_ONCE]
        smoothed[part] = _raised(kernel, data[part], observed[part], power[part[1]])
    return np.where(observed, smoothed, data)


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
