"""What a waterfall would be without RFI: a bandpass, a few spectra with varying coefficients, and a smooth surface."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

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
from parkes_im.kernels import HUGE, NAN, ZERO, bridge, kernel, places, quantile, ranked, sort_columns, spread_out
from parkes_im.scan import Floats, Mask


class SearchInput(NamedTuple):
    """One waterfall [cycle, channel], and how it is to be searched. The masks are `padded`."""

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
        ncycle, width = suspect.shape
        self.signed, self.nsigma, self.crossing, self.missing = given.signed, given.nsigma, given.crossing, given.hidden
        self.cycles: Mask = np.invert(self.missing.all(1))
        self.channels: Mask = np.invert(self.missing.all(0))
        live = self.channels.nonzero()[0]
        self.nlive, self.picks = live.size, live[modes.scattered(live.size, SAMPLED_CHANNELS)]
        self.band, self.cells = self.channels * f4(1 / live.size), np.full(width // CELL, CELL / width, f4)  # for means
        self.length = int(self.missing.size - np.count_nonzero(self.missing)) // live.size

        pairs = noise.sample_pairs(given.data, suspect, self.cycles)
        level, unit, self.radiometer = noise.first_guess(*pairs, float(np.finfo(given.data.dtype).eps), self.signed)
        self.bandpass, self.unit, self.floor, self.gain, self.spectra = _response(level, unit, given.floor, width)
        self.residual = _normalised(given.data, given.missing, self.bandpass, self.unit)

        self.surface, self.source = np.zeros((ncycle, width // CELL), f4), np.zeros(ncycle, f4)
        self.bursts, self.noisy_cycles = np.zeros(ncycle, bool), np.zeros(ncycle, bool)
        self.known, self.noisy_channels = self.channels, np.zeros(width, bool)
        self.sigma, self.edge_misfit = 1.0, np.zeros(width, f4)

        means = surface.average_cells(self.residual, suspect, self.bursts, 1, self.picks[:0])[0]
        self.coefficients, shift = _first_fit(self.residual, suspect, self.cycles, means, self.spectra, self.signed)
        subtract_modes(self.residual, self.coefficients, self.spectra)
        self._move_bandpass(shift)
        self.measure(suspect, np.full(ncycle, HUGE))  # no cycle is given up on so rough a fit

    @property
    def close(self) -> bool:
        """Whether all that the fit lacks is faint, and the same in all cycles."""
        return max(self.scatter / self.sigma, self.sigma) < 1.15 and self.worst_excess < 1.5

    @property
    def settled(self) -> bool:
        """Whether the residual is close to white noise in nearly all cycles."""
        return max(self.scatter / self.sigma, self.sigma) < 1.12 and self.bad_cycles < 0.03 * self.cycles.size

    def outliers(self) -> Mask:
        """The wild samples of the cycles that fit well. Elsewhere they may be a pattern yet to be learnt."""
        return _outliers(self.residual, max(self.scatter, 1.0), self.excess_noise, self.source)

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
        if len(more):
            self.spectra = np.concatenate([self.spectra, more])
            self.coefficients = np.concatenate([self.coefficients, np.zeros((usable.size, len(more)), f4)], 1)
        return len(more) > 0

    def fit_coefficients(self, masked: Mask, *, search: bool) -> None:
        """Fit each cycle, but bridge the bursts, so that they stand out of the residual."""
        masks, limits = (masked, self.missing), CLIP * self.scatter * self.excess_noise
        new = modes.changes_by_cycle(
            self.residual, masks, self.bursts, self.noisy_channels, limits, self.spectra, self.sigma
        )
        new += self.coefficients
        if search:
            power = new @ (self.spectra @ self.band) + self.surface @ self.cells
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
        limit = CLIP * self.scatter * self.worst_excess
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
        self.sigma, self.by_channel, self.noisy_channels = bandpass.channel_noise(
            blocks, scarce, longest, self.floor, self.nsigma
        )
        level, self.channel_misfit = bandpass.channel_levels(
            blocks, longest, self.bandpass, self.unit, self.sigma, self.by_channel, self.signed
        )
        self.known = (level == level) > self.noisy_channels
        if np.count_nonzero(self.known):
            self._move_bandpass(level)

    def _move_bandpass(self, shift: Floats) -> None:
        _move(self.residual, self.bandpass, self.spectra, self.coefficients, shift, self.unit, self.gain)

    def carriers(self) -> Floats:
        """The height of the steady RFI in each channel, in the residual's units; 0 where there is none."""
        steps, unit = _steps(self.bandpass, self.known, self.unit, self.radiometer)
        heights = find_carriers(steps, self.known, self.nsigma, self.sigma, signed=self.signed)
        return (np.expm1(-heights * unit) * -self.bandpass / self.unit).astype(f4) if self.radiometer else heights

    def measure(self, masked: Mask, source: Floats) -> None:
        """Find how well each cycle is fitted. Those on a bright `source` are not taken for RFI, however noisy."""
        means, _, sample = surface.average_cells(self.residual, masked, self.bursts, CELL // 2, self.picks)
        fit = noise.cycle_noise(sample, means, self.sigma, self.noisy_cycles, source, self.signed)
        self.scatter, self.excess_noise, self.cycle_misfit, self.worst_excess, self.bad_cycles, self.has_dips = fit


def padded(mask: Mask) -> Mask:
    """A mask [cycle, channel] that goes on, as true, to a whole number of cells."""
    wider = np.ones((len(mask), -(-mask.shape[1] // CELL) * CELL), bool)
    wider[:, : mask.shape[1]] = mask
    return wider


@kernel
def _response(level: Floats, noise: Floats, least: Floats, width: int) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """At the padded width: the bandpass, its unit, the least noise in that, and the gain and spectra for `_move`."""
    bandpass, unit, gain = np.empty(width), np.empty(width), np.empty(width)
    floor, power, relative = np.empty(width, f4), np.empty(width, f4), np.empty(width, f4)
    spectra = np.empty((1, width), f4)
    for k in range(width):
        inside = u8(min(k, level.size - 1))
        bandpass[k], unit[k] = level[inside], noise[inside]
        floor[k], power[k], relative[k] = least[inside] / unit[k], bandpass[k] / unit[k], unit[k] / noise[0]
    # Total power scales with the gain; data that have lost their mean can only shift. They do so evenly where the noise
    # is even within its error, which would otherwise be printed on the residual.
    scales, middle, usual = quantile(power, 0.25) > 3, quantile(power, 0.5), quantile(relative, 0.5)
    for k in range(width):
        gain[k] = 1 / (unit[k] * middle) if scales else 0.0
        spectra[0, k] = max(bandpass[k] * gain[k], 0.0) if scales else min(max(usual / relative[k], 1 / 1.15), 1.15)
    return bandpass, unit, floor, gain, spectra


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
def _first_fit(
    residual: Floats, masked: Mask, cycles: Mask, means: Floats, spectra: Floats, signed: bool
) -> tuple[Floats, Floats]:
    """By quantiles: the level [cycle, 1] of the cells' `means`, and what that leaves in each channel."""
    scaled, live = np.empty((means.shape[1], len(means)), f4), places(cycles)
    for cell in range(len(scaled)):
        response = ZERO
        for k in range(CELL):
            response += spectra[0, u8(cell * CELL + k)]
        for cycle in range(len(means)):
            scaled[cell, cycle] = means[cycle, cell] / max(response / f4(CELL), f4(0.05))
    level, chosen = bridge(ranked(sort_columns(scaled), 0.5 if signed else 0.35)), spread_out(live.size, SAMPLED_CYCLES)
    sample = np.empty((chosen.size, residual.shape[1]), f4)
    for k in range(chosen.size):
        row = u8(live[chosen[k]])
        for channel in range(residual.shape[1]):
            value = residual[row, channel] - level[row] * spectra[0, channel]
            sample[k, channel] = NAN if masked[row, channel] else value
    return level.reshape(-1, 1), bridge(ranked(sort_columns(sample), 0.5 if signed else 0.4))


@kernel
def _outliers(residual: Floats, scatter: float, excess: Floats, source: Floats) -> Mask:
    wild = np.empty(residual.shape, np.bool_)
    for cycle in range(len(residual)):
        scale = scatter * excess[cycle]
        limit = f4(6 * scale + source[cycle]) if scale < 2 else HUGE
        for k in range(residual.shape[1]):
            wild[cycle, k] = abs(residual[cycle, k]) > limit
    return wild


@kernel
def _steps(bandpass: Floats, known: Mask, noise: Floats, radiometer: bool) -> tuple[Floats, Floats]:
    """The bandpass's steps from channel to channel, and their unit.

    A ripple that multiplies the bandpass is far smoother in its logarithm, and stays regular in an even unit.
    """
    size = bandpass.size
    curve, unit, relative, steps = np.empty(size), np.empty(size), np.empty(size, f4), np.empty(size - 1, f4)
    for k in range(size):
        curve[k] = bandpass[k] if known[k] else np.nan
    bridge(curve)
    for k in range(size):
        relative[k] = 1 / max(curve[k] / noise[k], 3.0)
    usual = quantile(relative, 0.5)
    for k in range(size):
        unit[k] = min(max(usual, relative[k] / 1.3), 1.3 * relative[k]) if radiometer else noise[k]
        curve[k] = np.log(max(curve[k], 0.1 * noise[k])) if radiometer else curve[k]
    for k in range(size - 1):
        steps[k] = (curve[k + 1] - curve[k]) / unit[k + 1]
    return steps, unit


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
