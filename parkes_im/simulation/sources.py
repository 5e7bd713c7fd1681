"""Bright continuum sources, seen through a Gaussian beam."""

from dataclasses import dataclass

import numpy as np

from parkes_im.calibrators import kelvin_per_jansky
from parkes_im.imaging.grids import FWHM_PER_SIGMA
from parkes_im.scan import Floats
from parkes_im.simulation.patch import Beam
from parkes_im.simulation.survey import Survey
from parkes_im.sky import unit_vectors


@dataclass(frozen=True, eq=False)
class PointSources:
    """Unpolarised power-law sources. All arrays are [source]."""

    ra: Floats  # degrees
    dec: Floats
    flux_density: Floats  # Jy, at the beam's reference frequency
    index: Floats
    beam: Beam

    @classmethod
    def draw(cls, rng: np.random.Generator, survey: Survey) -> "PointSources":
        """Sources scattered over the field, with Euclidean counts: N(>S) goes as S^-1.5."""
        ra, dec = (rng.uniform(-0.5, 0.5, (survey.sources, 2)) * survey.spans + [survey.ra, survey.dec]).T
        flux_density = survey.source_flux * (1 + rng.pareto(1.5, survey.sources))
        return cls(ra % 360, dec, flux_density, rng.normal(-0.8, 0.2, survey.sources), survey.beam)

    def observe(self, ra: Floats, dec: Floats, freq: Floats, channel_width: float) -> Floats:
        """Main-beam brightness temperatures [..., channel] in K."""
        sigma, pointings = self.beam.sigma(freq), unit_vectors(ra, dec)
        gain = kelvin_per_jansky(freq, np.degrees(sigma) * FWHM_PER_SIGMA)
        sky = np.zeros((*np.shape(ra), freq.size), np.float32)
        for place, flux, index in zip(unit_vectors(self.ra, self.dec), self.flux_density, self.index, strict=True):
            away = np.linalg.norm(pointings - place, axis=-1)
            near = away < 6 * sigma.max()
            sky[near] += gain * flux * (freq / self.beam.freq) ** index * np.exp(-0.5 * (away[near, None] / sigma) ** 2)
        return sky
