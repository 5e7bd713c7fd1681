"""Foregrounds: the Gaussian models of Santos, Cooray & Knox (2005), and leakage of polarised synchrotron emission."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.polynomial import chebyshev
from scipy import constants, fft

from parkes_im.scan import Floats
from parkes_im.simulation.patch import Beam, Patch, SkyComponent, multipoles

ELL_FLAT, ELL_MAX = 10, 1535  # as in CRIME, spectra are constant below the first and end at the second
FARADAY_SPREAD = 26.5  # rad/m^2, the median over the sky of CRIME's map
POLARISED_FRACTION = 0.24


class Component(Protocol):
    """A Gaussian field with C_l(nu1, nu2) = angular(l) * covariance(nu)[1, 2], in K^2."""

    def angular(self, ell: Floats) -> Floats: ...

    def covariance(self, freq: Floats) -> Floats: ...


@dataclass(frozen=True)
class Santos:
    amplitude: float  # mK^2 at l = 1000 and 130 MHz
    beta: float
    alpha: float
    xi: float

    def angular(self, ell: Floats) -> Floats:
        return 1e-6 * self.amplitude * (1000 / ell) ** self.beta

    def covariance(self, freq: Floats) -> Floats:
        scale, log = (130e6 / freq) ** self.alpha, np.log(freq)
        return np.outer(scale, scale) * np.exp(-0.5 * (np.subtract.outer(log, log) / self.xi) ** 2)


SANTOS = {
    "synchrotron": Santos(700, 2.4, 2.80, 4),
    "point sources": Santos(57, 1.1, 2.07, 1),
    "Galactic free-free": Santos(0.088, 3.0, 2.15, 35),
    "extragalactic free-free": Santos(0.014, 1.0, 2.10, 35),
}


def mean_synchrotron(freq: Floats) -> Floats:
    """A typical brightness away from the Galactic plane, in K."""
    return 20 * (freq / 408e6) ** -2.8


@dataclass(frozen=True)
class Leakage:
    """A fraction of the synchrotron's Stokes Q, which Faraday rotation makes vary with frequency."""

    fraction: float

    def angular(self, ell: Floats) -> Floats:
        every = np.arange(ELL_MAX + 1)
        variance = np.sum((2 * every + 1) * np.maximum(every, ELL_FLAT) ** -3.3) / (4 * np.pi)
        return ell**-3.3 / variance

    def covariance(self, freq: Floats) -> Floats:
        rms = self.fraction * mean_synchrotron(freq) * POLARISED_FRACTION / np.sqrt(2 - 2 * POLARISED_FRACTION**2)
        angle = FARADAY_SPREAD * (constants.c / freq) ** 2
        return np.outer(rms, rms) * np.exp(-(np.subtract.outer(angle, angle) ** 2))


def draw_continuum(
    rng: np.random.Generator,
    patch: Patch,
    band: tuple[float, float],
    beam: Beam,
    components: Iterable[Component],
    *,
    mean: bool = True,
) -> SkyComponent:
    """The sum of `components` through the beam, held at Chebyshev nodes of the band so that it stays smooth."""
    low, high = band
    rotation = FARADAY_SPREAD * constants.c**2 * (low**-2 - high**-2)
    nodes = chebyshev.chebpts1(min(6 + int(12 * np.log(high / low) + 4 * rotation), 200))
    freq = (low + high + nodes * (high - low)) / 2

    cell = np.pi / ELL_MAX
    lengths = patch.size + np.maximum(patch.size / 2, np.radians(15))
    shape = tuple(2 * fft.next_fast_len(int(count) + 1, real=True) for count in lengths / cell / 2)
    down, across = multipoles((shape[0], shape[1] // 2 + 1), cell)
    ell = np.hypot(down[:, None], across)
    modes = np.zeros((freq.size, *ell.shape), complex)
    for component in components:
        amplitude = np.sqrt(component.angular(np.maximum(ell, ELL_FLAT))) / cell * ((ell > 0) & (ell <= ELL_MAX))
        variances, spectra = np.linalg.eigh(component.covariance(freq))
        for variance, spectrum in zip(variances[::-1], spectra.T[::-1], strict=True):
            if variance <= 1e-14 * variances[-1]:  # round-off
                break
            white = fft.rfft2(rng.standard_normal(shape), norm="forward")
            signed = spectrum * np.sign(spectrum[0])  # LAPACK builds differ in sign, and a seed must mean one sky
            modes += np.multiply.outer(np.sqrt(variance) * signed, white * amplitude)
    if mean:
        modes[:, 0, 0] = mean_synchrotron(freq)
    maps = [patch.synthesise(plane, cell, sigma) for plane, sigma in zip(modes, beam.sigma(freq), strict=True)]
    return SkyComponent(patch, np.stack(maps, axis=1), partial(_between_nodes, nodes, band))


def _between_nodes(nodes: Floats, band: tuple[float, float], freq: Floats, channel_width: float) -> Floats:
    x, degree = (2 * freq - sum(band)) / (band[1] - band[0]), nodes.size - 1
    return np.linalg.solve(chebyshev.chebvander(nodes, degree).T, chebyshev.chebvander(x, degree).T)
