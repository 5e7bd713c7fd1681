"""What a waterfall would be without RFI: a bandpass, a few spectra with varying coefficients, and a smooth surface."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f4

from parkes_im.flagging.search import bandpass, modes, noise, surface
from parkes_im.flagging.search.bursts import find_bursts
from parkes_im.flagging.search.carriers import find_carriers
from parkes_im.flagging.search.constants import (
    CELL,
    CLIP,
    FEWEST_CYCLES,
    MOST_SPECTRA,
    SAMPLED_CHANNELS,
    SAMPLED_CYCLES,
)
from parkes_im.flagging.search.regression import subtract_modes
from parkes_im.flagging.search.runs import Scores, standardise
from parkes_im.kernels import HUGE, NAN, ZERO, bridge, kernel, places, ranked, spread_out
from parkes_im.scan import Floats, Mask


class SearchInput(NamedTuple):
    """One waterfall [cycle, channel], and how it is to be searched."""

    data: Floats
    missing: Mask
    hidden: Mask  # from the fit: the missing samples, and the sky's spectral lines
    floor: Floats  # [channel]: the least noise to assume
    crossing: Floats  # [cycle], as in `transits`
    signed: bool
    nsigma: float


class Background:
    """A fit that improves as more RFI is masked. Arrays are padded with missing channels to a whole number of cells.

    The residual is kept, not the model, so float32 is enough at any dynamic range. It is in units of a first estimate
    of the noise, and `scores` turns it into sigma. The first spectrum is the response to the gain, and its coefficient
    is the level. Found on the way are bursts, and cycles and channels that are far noisier than their neighbours.
    """

    def __init__(self, given: SearchInput, suspect: Mask) -> None:
        """Start from a bandpass and a level that leave out the `suspect` samples, the hidden ones among them."""
        ncycle, nchan = given.data.shape
        width = -(-nchan // CELL) * CELL
        self.signed, self.nsigma, self.crossing = given.signed, given.nsigma, given.crossing
        self.missing, masked = padded(given.hidden), padded(suspect)
        self.cycles: Mask = np.invert(self.missing.all(1))
        self.channels: Mask = np.invert(self.missing.all(0))
        live = self.channels.nonzero()[0]
        self.nlive, self.picks = live.size, live[modes.scattered(live.size, SAMPLED_CHANNELS)]
        self.length = int(self.missing.size - np.count_nonzero(self.missing)) // live.size

        level, unit, radiometer = noise.first_guess(given.data, suspect, self.cycles, signed=self.signed)
        inside = np.minimum(np.arange(width), nchan - 1)
        self.bandpass, self.unit, self.floor = level[inside], unit[inside], (given.floor / unit).astype(f4)[inside]
        self.residual = _normalised(given.data, given.missing, self.bandpass, self.unit)
        # Total power scales with the gain; data that have lost their mean can only shift.
        power = self.bandpass / self.unit
        self.relative = 1 / np.maximum(power, 3) if radiometer else None
        lower, middle = np.sort(power)[[width // 4, width // 2]]
        self.gain = 1 / (self.unit * middle) if lower > 3 else np.zeros(width)
        self.spectra = (np.maximum(power / middle, 0) if lower > 3 else np.ones(width)).astype(f4)[None]

        self.surface = np.zeros((ncycle, width // CELL), f4)
        self.bursts, self.noisy_cycles, self.source = (
            np.zeros(ncycle, bool),
            np.zeros(ncycle, bool),
            np.zeros(ncycle, f4),
        )
        self.known, self.noisy_channels = self.channels, np.zeros(width, bool)
        self.sigma, self.by_channel = 1.0, np.ones(width, f4)
        self.channel_misfit = self.edge_misfit = np.zeros(width, f4)

        means = surface.average_cells(self.residual, masked, self.bursts, 1, self.picks[:0])[0]
        means /= np.maximum(self.spectra.reshape(-1, CELL).sum(1) / CELL, 0.05)
        means.sort()
        self.coefficients = bridge(ranked(means, 0.5 if self.signed else 0.35)).reshape(-1, 1)
        subtract_modes(self.residual, self.coefficients, self.spectra)
        sample = _sample(self.residual, masked, self.cycles)
        sample.sort()
        self._move_bandpass(bridge(ranked(sample, 0.5 if self.signed else 0.4)))
        self.measure(masked, np.ones(ncycle, bool))

    @property
    def close(self) -> bool:
        """Whether all that the fit lacks is faint, and the same in all cycles."""
        return bool(max(self.scatter / self.sigma, self.sigma) < 1.15 and self.excess_noise.max() < 1.5)

    @property
    def settled(self) -> bool:
        """Whether the residual is close to white noise in nearly all cycles."""
        strays = np.count_nonzero((self.cycle_misfit > 0.35 * self.sigma) | (self.excess_noise > 1.3))
        return bool(max(self.scatter / self.sigma, self.sigma) < 1.12 and strays < 0.03 * self.cycles.size)

    def outliers(self) -> Mask:
        """The wild samples of the cycles that fit well. Elsewhere they may be a pattern yet to be learnt."""
        scale = max(self.scatter, 1) * self.excess_noise
        return np.abs(self.residual) > np.where(scale < 2, 6 * scale + self.source, HUGE)[:, None]

    def scores(self, factor: float, tolerance: float) -> Scores:
        """The residual times a factor, as in `standardise`, allowing for a share of each continuum source."""
        by_cycle = self.excess_noise, self.cycle_misfit, tolerance * self.source
        by_channel = self.by_channel, self.channel_misfit, self.edge_misfit
        return standardise(self.residual, self.missing, factor, self.sigma, by_cycle, by_channel)

    def add_spectra(self, masked: Mask, least: float) -> bool:
        """Look for patterns that the fit lacks."""
        room = min(MOST_SPECTRA, self.nlive // CELL + 1) - len(self.spectra)
        usable = self.cycles > self.bursts
        if room < 1 or np.count_nonzero(usable) < FEWEST_CYCLES:
            return False
        sample = modes.sample_cycles(self.residual, masked, usable, self.scatter, self.excess_noise)
        more = modes.new_spectra(sample, self.spectra * self.channels, self.sigma, least)[:room]
        if more:
            self.spectra = np.array([*self.spectra, *more])
            self.coefficients = np.concatenate([self.coefficients, np.zeros((usable.size, len(more)), f4)], 1)
        return bool(more)

    def fit_coefficients(self, masked: Mask, *, search: bool) -> None:
        """Fit each cycle, but bridge the bursts, so that they stand out of the residual."""
        masks, limits = (masked, self.missing), CLIP * self.scatter * self.excess_noise
        new = self.coefficients + modes.changes_by_cycle(
            self.residual, masks, self.bursts, self.noisy_channels, limits, self.spectra, self.sigma
        )
        if search:
            power = new @ (self.spectra @ self.channels / self.nlive) + self.surface.sum(1) / self.surface.shape[1]
            self.bursts, self.source = find_bursts(
                power, new, self.cycles, self.crossing, self.nsigma, self.sigma, self.signed
            )
        self.bursts |= self.noisy_cycles
        modes.adopt(self.residual, self.coefficients, new, self.spectra, self.cycles > self.bursts)

    def fit_surface(self, masked: Mask, depth: int) -> None:
        means, counts, _ = surface.average_cells(self.residual, masked, self.bursts, 1, self.picks[:0])
        surface.fit_surface(self.residual, self.surface, means, counts, self.sigma, depth)
        self.edge_misfit = surface.edge_misfit(self.surface, self.channels)

    def fit_spectra(self, masked: Mask, *, fine: bool) -> None:
        """Learn how each channel follows the coefficients: a source's response, say, differs from the bandpass."""
        used = (self.cycles > self.bursts).astype(f4)
        count = max(int(np.count_nonzero(used)), 1)
        usual = used @ self.coefficients / count
        varying = self.coefficients - usual
        powers, turn = np.linalg.eigh((varying.T * used).astype(float) @ varying)
        strong = powers > max(count * (0.3 * self.sigma) ** 2, 1e-7 * powers[-1])
        strong[: -max(count // 4, 1)] = False
        if not strong.any():
            return
        turn = (turn[:, strong] / np.sqrt(powers[strong])).astype(f4)
        series = np.array([used / count**0.5, *(turn.T @ varying.T * used)], f4)
        limit = CLIP * self.scatter * self.excess_noise.max()
        change = turn @ modes.spectral_changes(
            self.residual, masked, series, self.spectra, self.sigma, limit, fine=fine
        )
        subtract_modes(self.residual, varying, change)
        self.spectra += change
        self.bandpass -= usual @ change * self.unit

    def fit_bandpass(self, masked: Mask) -> None:
        """Level each channel, and measure its noise and how well it is fitted."""
        blocks, scarce, longest = bandpass.block_statistics(
            self.residual, masked, self.missing, self.bursts, self.length
        )
        means, deviations = np.sort(blocks[1:])
        self.sigma, self.by_channel, self.noisy_channels = bandpass.channel_noise(
            deviations, scarce, longest, self.floor, self.nsigma
        )
        level = bandpass.channel_levels(blocks, means, longest, self.bandpass, self.unit, self.sigma, self.signed)
        self.channel_misfit = bandpass.channel_misfit(means, level, longest, self.by_channel, self.signed)
        self.known = (level == level) > self.noisy_channels
        if np.count_nonzero(self.known):
            self._move_bandpass(level)

    def _move_bandpass(self, shift: Floats) -> None:
        _move(self.residual, self.bandpass, self.spectra, self.coefficients, shift, self.unit, self.gain)

    def carriers(self) -> Floats:
        """The height of the steady RFI in each channel, in the residual's units; 0 where there is none."""
        curve, unit = bridge(np.where(self.known, self.bandpass, np.nan)), self.unit
        if self.relative is not None:
            # A ripple that multiplies the bandpass is far smoother in its logarithm, and stays regular in an even unit.
            usual = np.sort(self.relative)[self.relative.size // 2]
            curve = np.log(np.maximum(curve, 0.1 * unit))
            unit = np.minimum(np.maximum(usual, self.relative / 1.3), 1.3 * self.relative)
        steps = ((curve[1:] - curve[:-1]) / unit[1:]).astype(f4)
        heights = find_carriers(steps, self.known, self.nsigma, self.sigma, signed=self.signed)
        return heights if self.relative is None else (-np.expm1(-heights * unit) * self.bandpass / self.unit).astype(f4)

    def measure(self, masked: Mask, exempt: Mask) -> None:
        """Find how well each cycle is fitted. The `exempt` cycles are not taken for RFI, however noisy they are."""
        means, _, sample = surface.average_cells(self.residual, masked, self.bursts, CELL // 2, self.picks)
        means.sort()
        sample.sort()
        self.scatter, self.excess_noise, self.cycle_misfit, self.has_dips = noise.cycle_noise(
            sample, means, self.sigma, self.noisy_cycles, exempt, self.signed
        )


def padded(mask: Mask) -> Mask:
    """A mask [cycle, channel] that goes on, as true, to a whole number of cells."""
    wider = np.ones((len(mask), -(-mask.shape[1] // CELL) * CELL), bool)
    wider[:, : mask.shape[1]] = mask
    return wider


@kernel
def _normalised(data: Floats, missing: Mask, level: Floats, unit: Floats) -> Floats:
    """Shift and scale each channel, zero the missing samples, and keep the rest small enough to be squared."""
    residual, factor = np.zeros((len(data), level.size), f4), np.empty(level.size)
    for channel in range(level.size):
        factor[channel] = 1 / unit[channel]
    for cycle in range(len(data)):
        for channel in range(data.shape[1]):
            value = min(max(f4((data[cycle, channel] - level[channel]) * factor[channel]), -HUGE), HUGE)
            residual[cycle, channel] = ZERO if missing[cycle, channel] else value
    return residual


@kernel
def _sample(residual: Floats, masked: Mask, cycles: Mask) -> Floats:
    """The unmasked residual [channel, cycle] of some of the `cycles`."""
    live = places(cycles)
    chosen = spread_out(live.size, SAMPLED_CYCLES)
    sample = np.empty((residual.shape[1], chosen.size), f4)
    for k in range(chosen.size):
        row = np.uint64(live[chosen[k]])
        for channel in range(len(sample)):
            value = residual[row, channel]
            sample[channel, k] = NAN if masked[row, channel] else value
    return sample


@kernel
def _move(
    residual: Floats, level: Floats, spectra: Floats, coefficients: Floats, shift: Floats, unit: Floats, gain: Floats
) -> None:
    """Raise the bandpass's `level` by `shift` in `unit`, bridging its NaNs. The response to the gain follows."""
    new, offset, response = np.empty(level.size), np.empty(level.size, f4), np.empty(level.size, f4)
    for k in range(level.size):
        new[k] = level[k] + shift[k] * unit[k]
    bridge(new)
    for k in range(level.size):
        offset[k], response[k], level[k] = (new[k] - level[k]) / unit[k], (new[k] - level[k]) * gain[k], new[k]
        spectra[0, k] += response[k]
    for cycle in range(len(residual)):
        coefficient = coefficients[cycle, 0]
        for k in range(level.size):
            residual[cycle, k] -= offset[k] + coefficient * response[k]
