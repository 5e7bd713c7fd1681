"""A mock survey: one sky, observed scan by scan. Every block follows from the seed alone, in any order."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum, auto
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan
from parkes_im.simulation import cosmology, instrument
from parkes_im.simulation.continuum import SANTOS, Leakage, draw_continuum
from parkes_im.simulation.galaxies import Galaxies, draw_galaxies
from parkes_im.simulation.hydrogen import Hydrogen
from parkes_im.simulation.interference import Lifted, draw_interference
from parkes_im.simulation.patch import Layer, Patch
from parkes_im.simulation.survey import Survey, sky_frequencies

Content = Literal["observed", "clean", "hi"]
BLOCK_SAMPLES = 1 << 25
REFERENCE_TSYS = 50.0  # K: interference is as strong, in K, whether or not the survey has noise
MAX_GALAXIES = 3e7


class Emission(Protocol):
    def observe(self, ra: Floats, dec: Floats, freq: Floats, channel_width: float) -> Floats: ...


class _Stream(IntEnum):
    """Separate random streams, so that switching one effect off leaves the others as they were."""

    HI = auto()
    FOREGROUNDS = auto()
    LEAKAGE = auto()
    GALAXIES = auto()
    RANDOMS = auto()
    BANDPASS = auto()
    RIPPLE_PHASE = auto()
    RIPPLE = auto()
    DRIFT = auto()
    NOISE = auto()
    SITE = auto()
    RFI = auto()
    COUPLING = auto()


class Mock:
    """The observations of `survey`. `lifted` replaces the made-up RFI, and `maps` the made-up HI and foregrounds."""

    def __init__(self, survey: Survey, *, lifted: Lifted | None = None, maps: Emission | None = None) -> None:
        self.survey, self.lifted, self.maps = survey, lifted, maps

    def scans(self, epoch: int = 0, content: Content = "observed") -> Iterator[Scan]:
        """The blocks of an epoch: as observed, `clean` of RFI but otherwise the same, or the `hi` fluctuations in K."""
        return (self.block(layout, content) for layout in self.layouts(epoch))

    def layouts(self, epoch: int = 0) -> list[Layout]:
        """A layout for each scan, or for a few beams at a time if the scans are large."""
        survey = self.survey
        step = max(1, BLOCK_SAMPLES // (survey.npol * survey.ncycle * survey.nchan))
        beams = [slice(first, first + step) for first in range(0, survey.nbeam, step)]
        return [survey.layout(epoch, scan, some) for scan in range(survey.scans) for some in beams]

    def block(self, layout: Layout, content: Content = "observed") -> Scan:
        """The samples of one of the survey's layouts."""
        data, flagged = np.empty(layout.shape, np.float32), np.zeros(layout.shape, bool)
        if content == "hi":
            data[:] = self._observe(layout, [self._hi] if self.survey.hi else [])[:, None]
            return Scan(replace(layout, unit="K"), data, flagged, np.zeros_like(flagged))

        sky = self._observe(layout, self._emission)
        sky += self._uniform_temperature
        tsys = np.empty_like(layout.tsys)
        interference = self._interference(layout) if content == "observed" else None
        for row, beam in enumerate(layout.beams):
            for pol in range(len(layout.pols)):
                power = data[row, pol]
                np.multiply(sky[row], self._response(layout, beam, pol), out=power)
                tsys[row, pol] = sky[row].mean(axis=1) if self.survey.tsys else np.nan
                if interference is not None:
                    strength, mask = interference
                    coupling = np.exp(0.3 * self._rng(_Stream.COUPLING, layout.scan, beam, pol).standard_normal())
                    power += np.float32(coupling * REFERENCE_TSYS * self._sample_noise) * strength
                    flagged[row, pol] = mask & self.survey.flag_rfi
                if self.survey.bandpass:
                    power *= self.bandpass(beam, pol).astype(np.float32)
        return Scan(replace(layout, tsys=tsys), data, flagged, np.zeros_like(flagged))

    def bandpass(self, beam: int, pol: int) -> Floats:
        """The true counts per kelvin [channel] of a beam (from 1) and polarisation (from 0)."""
        return instrument.draw_bandpass(self._rng(_Stream.BANDPASS, beam, pol), self.survey.freq)

    def true_cl(self, edges: Ints, width: int = 1) -> Floats:
        """The HI's C_l [band, channel] in K^2, without the beam, after averaging `width` channels.

        Band i is edges[i] <= l < edges[i + 1].
        """
        survey = self.survey
        freq = survey.freq[: survey.nchan // width * width].reshape(-1, width).mean(axis=1)
        return survey.hi_scale**2 * self.hydrogen.angular_power(freq, width * survey.channel_width, edges)

    def galaxies(self, density: float, *, randoms: bool = False) -> Galaxies:
        """Galaxies that trace the HI, or unclustered randoms, at `density` per (Mpc/h)^3."""
        r = self.hydrogen.distance
        expected = density * self.patch.size.prod() * (r[-1] ** 3 - r[0] ** 3) / 3
        if not 0 < expected < MAX_GALAXIES:
            raise TaskError(f"a density of {density:g} gives {expected:.2g} objects; the most is {MAX_GALAXIES:.0g}")
        rng = self._rng(_Stream.RANDOMS if randoms else _Stream.GALAXIES)
        return draw_galaxies(rng, self.hydrogen, density, clustered=not randoms)

    @cached_property
    def patch(self) -> Patch:
        ra, dec = np.stack([self.survey.pointing(scan) for scan in range(self.survey.scans)], axis=1)
        return Patch.around(ra, dec, self.survey.beam)

    @cached_property
    def hydrogen(self) -> Hydrogen:
        return Hydrogen.draw(self._rng(_Stream.HI), self.patch, self.survey.band)

    @cached_property
    def _hi(self) -> Layer:
        layer = self.hydrogen.through(self.survey.beam)
        return replace(layer, maps=layer.maps * self.survey.hi_scale)

    @cached_property
    def _emission(self) -> list[Emission]:
        if self.maps is not None:
            return [self.maps]
        survey = self.survey
        layers: list[Emission] = [self._hi] if survey.hi else []
        view = survey.band, survey.beam
        if survey.foregrounds:
            layers.append(draw_continuum(self._rng(_Stream.FOREGROUNDS), self.patch, *view, SANTOS.values()))
        if survey.leakage:
            leakage = [Leakage(survey.leakage)]
            layers.append(draw_continuum(self._rng(_Stream.LEAKAGE), self.patch, *view, leakage, mean=False))
        return layers

    @cached_property
    def _uniform_temperature(self) -> Floats:
        """The receiver and the mean of the HI, in K [channel]."""
        survey = self.survey
        level = np.full(survey.nchan, float(survey.tsys))
        if survey.hi and self.maps is None:
            level += survey.hi_scale * cosmology.mean_temperature(cosmology.redshift(survey.freq))
        return level

    @property
    def _sample_noise(self) -> float:
        """The radiometer equation's fractional noise."""
        return self.survey.noise_scale / np.sqrt(self.survey.channel_width * self.survey.cycle_time)

    def _rng(self, stream: _Stream, *keys: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.survey.seed, spawn_key=(stream, *keys)))

    def _observe(self, layout: Layout, layers: list[Emission]) -> Floats:
        freq = sky_frequencies(layout, *self.survey.pointing((layout.scan - 1) % self.survey.scans))
        sky = np.zeros((*layout.lon.shape, freq.size), np.float32)
        for layer in layers:
            sky += layer.observe(layout.lon, layout.lat, freq, layout.channel_width)
        return sky

    def _response(self, layout: Layout, beam: int, pol: int) -> Floats:
        """The factor [cycle, channel], near 1, by which standing waves, gain drifts and noise multiply the power."""
        survey, key = self.survey, (layout.scan, beam, pol)
        ncycle, nchan = layout.shape[2:]
        factors: list[tuple[Floats, Floats]] = [(np.ones((ncycle, 1)), np.ones((1, nchan)))]
        if survey.standing_waves:
            phase = self._rng(_Stream.RIPPLE_PHASE, beam, pol).uniform(0, 2 * np.pi)
            factors.append(instrument.draw_standing_waves(self._rng(_Stream.RIPPLE, *key), phase, ncycle, layout.freq))
        if survey.gain_drifts:
            factors.append(instrument.draw_gain_drifts(self._rng(_Stream.DRIFT, *key), ncycle, nchan))
        in_time, in_frequency = zip(*factors, strict=True)
        response = np.hstack(in_time).astype(np.float32) @ np.vstack(in_frequency).astype(np.float32)
        if survey.noise:
            noise = self._rng(_Stream.NOISE, *key).standard_normal(response.shape, dtype=np.float32)
            response += np.multiply(noise, np.float32(self._sample_noise), out=noise)
        return response

    def _interference(self, layout: Layout) -> tuple[Floats, Mask] | None:
        """The strength and mask [cycle, channel] of the RFI, which all the beams of a scan share."""
        rng, shape = self._rng(_Stream.RFI, layout.scan), layout.shape[2:]
        if self.lifted is not None:
            return self.lifted.draw(rng, shape)
        if not self.survey.rfi:
            return None
        strength = draw_interference(rng, self._rng(_Stream.SITE), shape, self.survey.rfi)
        return strength, strength > 0
