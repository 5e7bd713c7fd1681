"""A mock survey: one sky, observed scan by scan. Every block follows from the seed alone, in any order."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum, auto
from functools import cache, cached_property
from typing import Literal, Protocol

import numpy as np

from parkes_im.cosmology import mock_temperature, redshift
from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan
from parkes_im.simulation import instrument
from parkes_im.simulation.continuum import SANTOS, Leakage, draw_continuum
from parkes_im.simulation.galaxies import Galaxies, draw_galaxies
from parkes_im.simulation.hydrogen import Hydrogen
from parkes_im.simulation.interference import Lifted, draw_interference
from parkes_im.simulation.patch import Patch, SkyComponent
from parkes_im.simulation.sources import PointSources
from parkes_im.simulation.survey import Fault, Survey, sky_frequencies

Content = Literal["observed", "clean", "hi"]
BLOCK_SAMPLES = 1 << 25
REFERENCE_TSYS = 50.0  # K: interference is as strong, in K, whether or not the survey has noise
MAX_GALAXIES = 3e7
NOISY = 5.0  # a noisy receiver's noise, over a sound one's
DEAD = 0.02  # the share of its power that a dead receiver keeps; none of it is from the sky
RFI_DIRECTIONS = 4  # each beam sees the local RFI of one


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
    SOURCES = auto()
    SKY_RIPPLE = auto()
    EXCESS_NOISE = auto()
    FAULTS = auto()
    LOCAL_RFI = auto()
    DIRECTION = auto()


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

        survey, sky = self.survey, self._observe(layout, self._emission)
        tsys = np.empty_like(layout.tsys)
        interference = self._interference(layout) if content == "observed" else {}
        for row, beam in enumerate(layout.beams):
            total = (sky[row] + self._uniform_temperature).astype(np.float32)
            tsys[row] = total.mean(axis=1) if survey.tsys else np.nan
            for pol in range(len(layout.pols)):
                power, fault = data[row, pol], self.faults.get((beam, pol))
                seen = DEAD * self._uniform_temperature if fault == "dead" else total
                np.multiply(seen, self._response(layout, beam, pol), out=power)
                if survey.standing_waves and survey.ripple_sky and fault != "dead":
                    power += sky[row] * self._sky_ripple(layout, beam, pol)
                if interference and fault != "dead":
                    strength, mask = interference[beam]
                    coupling = np.exp(0.3 * self._rng(_Stream.COUPLING, layout.scan, beam, pol).standard_normal())
                    power += np.float32(coupling * REFERENCE_TSYS * self._sample_noise) * strength
                    flagged[row, pol] = mask & survey.flag_rfi
                if survey.bandpass:
                    power *= self.bandpass(beam, pol).astype(np.float32)
                if fault == "stuck":
                    power[1:] = power[0]
        return Scan(replace(layout, tsys=tsys), data, flagged, np.zeros_like(flagged))

    def bandpass(self, beam: int, pol: int) -> Floats:
        """The true counts per kelvin [channel] of a beam (from 1) and polarisation (from 0)."""
        return instrument.draw_bandpass(self._rng(_Stream.BANDPASS, beam, pol), self.survey.freq)

    def noise(self, beam: int, pol: int) -> float:
        """A sample's true rms over its mean, for a beam (from 1) and polarisation (from 0)."""
        excess = np.exp(self.survey.noise_spread * abs(self._rng(_Stream.EXCESS_NOISE, beam, pol).standard_normal()))
        return self._sample_noise * excess * (NOISY if self.faults.get((beam, pol)) == "noisy" else 1)

    @cached_property
    def faults(self) -> dict[tuple[int, int], Fault]:
        """What is wrong with each faulty beam (from 1) and polarisation (from 0)."""
        survey = self.survey
        chosen = self._rng(_Stream.FAULTS).permutation(survey.nbeam * survey.npol).tolist()
        return {(n // survey.npol + 1, n % survey.npol): fault for n, fault in zip(chosen, survey.faults, strict=False)}

    @cached_property
    def sources(self) -> PointSources:
        return PointSources.draw(self._rng(_Stream.SOURCES), self.survey)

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
    def _hi(self) -> SkyComponent:
        layer = self.hydrogen.through(self.survey.beam)
        return replace(layer, maps=layer.maps * self.survey.hi_scale)

    @cached_property
    def _emission(self) -> list[Emission]:
        survey = self.survey
        layers: list[Emission] = [self.sources] if survey.sources else []
        if self.maps is not None:
            return [*layers, self.maps]
        if survey.hi:
            layers.append(self._hi)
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
            level += survey.hi_scale * mock_temperature(redshift(survey.freq))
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
            phases, rng = self._rng(_Stream.RIPPLE_PHASE, beam, pol), self._rng(_Stream.RIPPLE, *key)
            for period, depth in np.broadcast(survey.ripple_periods, survey.ripple_depths):
                amplitudes, waves = self._standing_wave(rng, phases, period)
                factors.append((depth * amplitudes, waves))
        if survey.gain_drifts:
            rng = self._rng(_Stream.DRIFT, *key)
            factors.append(instrument.draw_gain_drifts(rng, ncycle, nchan, survey.gain_rms, survey.gain_curvature))
        in_time, in_frequency = zip(*factors, strict=True)
        response = np.hstack(in_time).astype(np.float32) @ np.vstack(in_frequency).astype(np.float32)
        if survey.noise:
            noise = self._rng(_Stream.NOISE, *key).standard_normal(response.shape, dtype=np.float32)
            response += np.multiply(noise, np.float32(self.noise(beam, pol)), out=noise)
        return response

    def _standing_wave(
        self, rng: np.random.Generator, phases: np.random.Generator, period: float
    ) -> tuple[Floats, Floats]:
        survey = self.survey
        angle, knee = 2 * np.pi * survey.freq / period, survey.ripple_time / survey.cycle_time
        phase = phases.uniform(0, 2 * np.pi)
        return instrument.draw_standing_wave(rng, phase, survey.ncycle, angle, survey.ripple_drift, knee)

    def _sky_ripple(self, layout: Layout, beam: int, pol: int) -> Floats:
        """The share [cycle, channel] of the sky's emission that comes again by reflection, with a phase of its own."""
        rng, phases = self._rng(_Stream.SKY_RIPPLE, layout.scan, beam, pol), self._rng(_Stream.SKY_RIPPLE, beam, pol)
        amplitudes, waves = self._standing_wave(rng, phases, self.survey.ripple_periods[0])
        return self.survey.ripple_sky * amplitudes @ waves

    def _interference(self, layout: Layout) -> dict[int, tuple[Floats, Mask]]:
        """Each beam's RFI, as its strength and mask [cycle, channel]."""
        survey, rng, shape = self.survey, self._rng(_Stream.RFI, layout.scan), layout.shape[2:]
        if self.lifted is not None:
            return dict.fromkeys(layout.beams, self.lifted.draw(rng, shape))
        if not survey.rfi:
            return {}
        common = survey.rfi * (1 - survey.rfi_local)
        shared = draw_interference(rng, self._rng(_Stream.SITE), shape, common, survey.rfi_faintest)
        if not survey.rfi_local:
            return dict.fromkeys(layout.beams, (shared, shared > 0))

        @cache
        def seen_from(direction: int) -> tuple[Floats, Mask]:
            rng, fraction = self._rng(_Stream.LOCAL_RFI, layout.scan, direction), (survey.rfi - common) / (1 - common)
            strength = shared + draw_interference(rng, rng, shape, fraction, survey.rfi_faintest)
            return strength, strength > 0

        directions = self._rng(_Stream.DIRECTION, layout.scan).integers(RFI_DIRECTIONS, size=survey.nbeam).tolist()
        return {beam: seen_from(directions[beam - 1]) for beam in layout.beams}
