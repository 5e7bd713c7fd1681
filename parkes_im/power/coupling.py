"""How a mask mixes multipoles (Hivon et al. 2002), in bands.

The usual sum over Wigner symbols equals an integral of two Legendre polynomials against the mask's correlation
function. Summing the polynomials into bands first makes the matrix for one more mask or beam almost free.
"""

from copy import copy
from itertools import pairwise
from typing import NamedTuple

import ducc0
import numpy as np
from numpy.polynomial import legendre
from scipy import special

from parkes_im.power.harmonics import Alm, Transform, power
from parkes_im.scan import Floats, Ints

_CUT_SIGMAS = 4.5  # on each side of the middle of a cut in angle
CUT_REACH = 32  # over the cut's width in radians: how far apart the multipoles are that it mixes
_FEEDS_MEAN = 1e-3  # a band that gives less than this part of the variance of a field's mean is passed over
_WIDE = 1.6  # a band's upper edge over its lower


class Quadrature(NamedTuple):
    """Gauss-Legendre nodes in the angle between two pixels, with the polynomials there."""

    angle: Floats  # [node], radians, rising
    weights: Floats
    legendre: Floats  # [l, node]

    @classmethod
    def of(cls, lmax: int, widest: float = np.pi) -> "Quadrature":
        """Exact for two multipoles up to `lmax` and a third up to their sum. Nodes beyond `widest` are left out."""
        angle = ducc0.misc.GL_thetas(2 * lmax + 2)
        weights, angle = ducc0.misc.GL_weights(angle.size, 1)[angle <= widest] / (2 * np.pi), angle[angle <= widest]
        return cls(angle, weights, legendre.legvander(np.cos(angle), lmax).T)

    def cut(self, start: float, end: float) -> "Quadrature":
        """With weights that fall smoothly to zero between two angles."""
        near = np.s_[: np.searchsorted(self.angle, end)]
        taper = special.ndtr(_CUT_SIGMAS * (start + end - 2 * self.angle[near]) / (end - start))
        return Quadrature(self.angle[near], self.weights[near] * taper, np.ascontiguousarray(self.legendre[:, near]))

    def correlation(self, power: Floats) -> Floats:
        """[..., node]: the correlation function for power [..., l], times the weights."""
        terms = (2 * np.arange(power.shape[-1]) + 1) / (4 * np.pi) * power
        in_table = power.shape[-1] == len(self.legendre)
        return self.weights * (terms @ self.legendre if in_table else legendre.legval(np.cos(self.angle), terms))


class Bands:
    """Bands of multipoles from `edges[b]` up to but not including `edges[b + 1]`."""

    def __init__(self, edges: Ints) -> None:
        self.ell, self.nodes = np.arange(edges[-1]), Quadrature.of(edges[-1] - 1)
        self._divide(edges)

    def _divide(self, edges: Ints) -> None:
        self.edges = edges
        self.member = ((self.ell >= edges[:-1, None]) & (self.ell < edges[1:, None])).astype(float)  # [band, l]
        self.mean = self.member / np.diff(edges)[:, None]
        self._averaged = self.mean @ self.nodes.legendre

    def within(self, diameter: float) -> "Bands":
        """The same, and quicker, for masks no more than that many radians across."""
        near, end = copy(self), diameter + 2 * CUT_REACH / self.ell.size
        if end < np.pi:
            near.nodes = self.nodes.cut(diameter, end)
            near._divide(self.edges)
        return near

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

    def coupling(self, mask_power: Floats) -> Floats:
        """[..., band, l]: the pseudo-power that each band gets from unit power at each multipole."""
        terms = self._averaged * self.nodes.correlation(mask_power)[..., None, :]
        return np.tensordot(terms, self.nodes.legendre, (-1, 1)) * (self.ell + 0.5)

    def covariance(self, correlation: Floats, scatter: Floats) -> Floats:
        """[..., band, band] of Gaussian pseudo-power (Efstathiou 2004).

        `correlation` is the squared mask's, and `scatter` [..., l] is sqrt(Caa Cbb + Cab^2).
        """
        parts = [
            scatter[..., low:high] @ self.nodes.legendre[low:high] / (high - low) for low, high in pairwise(self.edges)
        ]
        weighted = np.stack(parts, -2)
        return 0.5 * (weighted * correlation) @ weighted.mT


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
