"""How a mask mixes multipoles (Hivon et al. 2002), in bands.

The usual sum over Wigner symbols equals an integral of two Legendre polynomials against the mask's correlation
function. Summing the polynomials into bands first makes the matrix for one more mask or beam almost free.
"""

import ducc0
import numpy as np

from parkes_im.imaging.harmonics import Alm, Transform, power
from parkes_im.scan import Floats, Ints

_MEAN_BANDS = 4  # the mean of a field has next to nothing from beyond its lowest bands


class Bands:
    """Bands of multipoles from `edges[b]` up to but not including `edges[b + 1]`."""

    def __init__(self, edges: Ints) -> None:
        self.edges, self.ell = edges, np.arange(edges[-1])
        self.member = ((self.ell >= edges[:-1, None]) & (self.ell < edges[1:, None])).astype(float)  # [band, l]
        self.mean = self.member / np.diff(edges)[:, None]
        nodes = 3 * self.ell.size // 2 + 1  # enough to integrate three polynomials exactly
        self._weights = ducc0.misc.GL_weights(nodes, 1) / (2 * np.pi)
        cosine = np.cos(ducc0.misc.GL_thetas(nodes))
        self._legendre = np.polynomial.legendre.legvander(cosine, self.ell.size - 1).T  # [l, node]
        self._averaged = self.mean @ self._legendre

    def correlation(self, mask_power: Floats) -> Floats:
        """[node]: a mask's correlation function, times the weights of the quadrature."""
        return self._weights * (((2 * self.ell + 1) / (4 * np.pi) * mask_power) @ self._legendre)

    def coupling(self, correlation: Floats) -> Floats:
        """[band, l]: the pseudo-power that each band gets from unit power at each multipole."""
        return (self._averaged * correlation) @ self._legendre.T * (self.ell + 0.5)

    def covariance(self, correlation: Floats, scatter: Floats) -> Floats:
        """[band, band] of Gaussian pseudo-power, from the squared mask and sqrt(Caa Cbb + Cab^2) (Efstathiou 2004)."""
        weighted = (self.mean * scatter) @ self._legendre
        return 0.5 * (weighted * correlation) @ weighted.T


def mean_removal(bands: Bands, transform: Transform, mask: Floats, mask_alm: Alm) -> Floats:
    """[band, l]: what taking out the masked mean adds to the coupling. It is exact for power flat in each band."""
    total, mask_power = mask @ transform.areas, power(mask_alm, mask_alm)
    in_mean = (2 * bands.ell + 1) * mask_power / total**2
    change = np.zeros(bands.member.shape)
    for member in bands.member[:_MEAN_BANDS]:
        with_mean = transform.alm(mask * transform.map(mask_alm * member) / total)
        pseudo = in_mean @ member * mask_power - 2 * power(mask_alm, with_mean)
        change += np.outer(bands.mean @ pseudo, in_mean * member / (in_mean @ member))
    return change
