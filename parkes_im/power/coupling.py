"""How a mask mixes multipoles (Hivon et al. 2002), in bands.

The usual sum over Wigner symbols equals an integral of two Legendre polynomials against the mask's correlation
function. Summing the polynomials into bands first makes the matrix for one more mask or beam almost free.
"""

from copy import copy

import ducc0
import numpy as np
from numpy.polynomial import legendre

from parkes_im.power.harmonics import Alm, Transform, power
from parkes_im.scan import Floats, Ints

_FEEDS_MEAN = 1e-3  # a band that gives less than this part of the variance of a field's mean is passed over
_WIDE = 1.6  # a band's upper edge over its lower


class Bands:
    """Bands of multipoles from `edges[b]` up to but not including `edges[b + 1]`."""

    def __init__(self, edges: Ints) -> None:
        self.ell = np.arange(edges[-1])
        nodes = 2 * self.ell.size  # exact for two of these multipoles and a third up to their sum
        self._weights = ducc0.misc.GL_weights(nodes, 1) / (2 * np.pi)
        self._cosine = np.cos(ducc0.misc.GL_thetas(nodes))
        self._legendre = legendre.legvander(self._cosine, self.ell.size - 1).T  # [l, node]
        self._divide(edges)

    def _divide(self, edges: Ints) -> None:
        self.edges = edges
        self.member = ((self.ell >= edges[:-1, None]) & (self.ell < edges[1:, None])).astype(float)  # [band, l]
        self.mean = self.member / np.diff(edges)[:, None]
        self._averaged = self.mean @ self._legendre

    def refined(self, narrowest: float) -> "Bands":
        """The same multipoles with the lowest bands halved, again and again, while halves are at least `narrowest`.

        Undoing the coupling takes C_l to be flat in each band. A red spectrum is far from that in the first two, and
        the second would come out several percent low.
        """
        edges = self.edges
        while (wide := (edges[1:] > _WIDE * edges[:-1]) & (np.diff(edges) // 2 >= max(narrowest, 2))).any():
            edges = np.union1d(edges, (edges[1:] + edges[:-1])[wide] // 2)
        finer = copy(self)
        finer._divide(edges)
        return finer

    def correlation(self, mask_power: Floats) -> Floats:
        """[node]: a mask's correlation function, times the weights of the quadrature."""
        terms = (2 * np.arange(mask_power.size) + 1) / (4 * np.pi) * mask_power
        in_table = terms.size == self.ell.size
        return self._weights * (terms @ self._legendre if in_table else legendre.legval(self._cosine, terms))

    def coupling(self, correlation: Floats) -> Floats:
        """[band, l]: the pseudo-power that each band gets from unit power at each multipole."""
        return (self._averaged * correlation) @ self._legendre.T * (self.ell + 0.5)

    def covariance(self, correlation: Floats, scatter: Floats) -> Floats:
        """[band, band] of Gaussian pseudo-power, from the squared mask and sqrt(Caa Cbb + Cab^2) (Efstathiou 2004)."""
        weighted = (self.mean * scatter) @ self._legendre
        return 0.5 * (weighted * correlation) @ weighted.T


def mean_removal(bands: Bands, transform: Transform, mask: Floats, mask_alm: Alm, squared_alm: Alm) -> Floats:
    """[band, l]: what taking out the mean adds to the coupling (Elsner et al. 2017).

    The mean is weighted by the squared mask. The result is exact for power that is flat in each band.
    """
    total, mask_power = mask**2 @ transform.areas, power(mask_alm, mask_alm)
    in_mean = (2 * bands.ell + 1) * power(squared_alm, squared_alm) / total**2
    change = np.zeros(bands.member.shape)
    for member in bands.member[bands.member @ in_mean > _FEEDS_MEAN * in_mean.sum()]:
        with_mean = transform.alm(mask * transform.map(squared_alm * member) / total)
        pseudo = in_mean @ member * mask_power - 2 * power(mask_alm, with_mean)
        change += np.outer(bands.mean @ pseudo, in_mean * member / (in_mean @ member))
    return change
