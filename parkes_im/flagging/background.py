"""What a waterfall would be without RFI: a bandpass, a few spectra in coefficients that vary, and a smooth surface."""

import numpy as np

from parkes_im.flagging import kernels, modes, noise
from parkes_im.flagging.bandpass import Blocks, channel_levels
from parkes_im.flagging.bursts import find_bursts, find_glitches
from parkes_im.flagging.carriers import find_carriers
from parkes_im.flagging.kernels import CELL, MISSING, STEPS, Scores
from parkes_im.flagging.statistics import quantile, running_quantile, scattered, spread_out
from parkes_im.flagging.surface import fit_surface
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

MOST_SPECTRA, SAMPLED_CHANNELS = 12, 128
CLIP = 3.0  # times the scatter, beyond which a sample pulls no harder on a fit
PLACES = ((np.arange(CELL) + 0.5) / CELL - 0.5).astype(np.float32)


class Background:
    """A fit that improves as more RFI is masked. Arrays are padded with missing channels to a whole number of cells.

    The residual is kept, not the model, so float32 is enough at any dynamic range. It is in units of a first estimate
    of the noise, and `scores` turns it into sigma. The first spectrum is the response to the gain, and its coefficient
    is the level. Found on the way are bursts, and cycles and channels that are far noisier than their neighbours.
    """

    def __init__(self, data: Floats, missing: Mask, suspect: Mask, *, signed: bool, nsigma: float) -> None:
        """Start from a bandpass and a level that leave out the `suspect` samples, the missing ones among them."""
        ncycle, nchan = data.shape
        ncell = -(-nchan // CELL)
        self.signed, self.nsigma = signed, nsigma
        self.missing = np.ones((ncycle, ncell * CELL), bool)
        self.missing[:, :nchan] = missing
        self.cycles: Mask = np.invert(self.missing.all(1))
        self.channels: Mask = np.invert(self.missing.all(0))
        self.length = int((missing.size - np.count_nonzero(missing)) // self.channels.sum())
        inside = np.minimum(np.arange(ncell * CELL), nchan - 1)
        self.bandpass, self.unit = (part[inside] for part in noise.first_guess(data, suspect, signed=signed))
        self.residual = np.zeros(self.missing.shape, np.float32)
        kernels.normalise(data, self.missing, self.bandpass, 1 / self.unit, self.residual)
        # Total power scales with the gain; data that have lost their mean can only shift.
        power = self.bandpass / self.unit
        self.gain = 1 / (self.unit * quantile(power)) if quantile(power, 0.25) > 3 else np.zeros_like(power)
        self.spectra = (np.maximum(self.gain * self.bandpass, 0) + (self.gain == 0)).astype(np.float32)[None]
        self.surface = np.zeros((ncycle, ncell), np.float32)
        self.bursts, self.noisy_channels = np.zeros(ncycle, bool), np.zeros(ncell * CELL, bool)
        self.known = self.channels
        self.noisy_cycles, self.has_dips = np.zeros(ncycle, bool), False
        self.sigma, self.by_channel = 1.0, np.ones(ncell * CELL, np.float32)
        self.cycle_misfit, self.channel_misfit = np.zeros(ncycle, np.float32), np.zeros_like(self.by_channel)

        masked = self.missing.copy()
        masked[:, :nchan] = suspect
        response = np.maximum(self.spectra.reshape(-1, CELL).mean(1), np.float32(0.05))
        level = quantile(self._cells(masked)[0] / response, 0.5 if signed else 0.35)
        self.coefficients = bridge(level)[:, None]
        kernels.subtract_modes(self.residual, self.coefficients, self.spectra)
        rows = np.flatnonzero(self.cycles)[spread_out(self.cycles.sum(), noise.SAMPLED_CYCLES)]
        left = quantile(np.where(masked[rows], kernels.NAN, self.residual[rows]).T.copy(), 0.5 if signed else 0.4)
        self._move_bandpass(self.bandpass + bridge(left) * self.unit)
        self.scatter, self.excess_noise = noise.cycle_scatter(self._cells(masked, SAMPLED_CHANNELS)[2], signed=signed)

    @property
    def close(self) -> bool:
        """Whether all that the fit lacks is faint, and the same in all cycles."""
        return bool(max(self.scatter / self.sigma, self.sigma) < 1.15 and self.excess_noise.max() < 1.5)

    @property
    def settled(self) -> bool:
        """Whether the residual is close to white noise in nearly all cycles."""
        strays = (self.cycle_misfit > 0.35 * self.sigma) | (self.excess_noise > 1.3)
        return bool(max(self.scatter / self.sigma, self.sigma) < 1.12 and strays.mean() < 0.03)

    def outliers(self) -> Mask:
        """The wild samples of the cycles that fit well. Elsewhere they may be a pattern yet to be learnt."""
        scale = max(self.scatter, 1) * self.excess_noise
        limits = np.where(scale < 2, 6 * scale, kernels.HUGE)[:, None]
        return (self.residual > limits) | (self.residual < -limits)

    def scores(self, factor: float = 1) -> Scores:
        """The residual in steps of sigma, times a factor, less a margin for misfit; padded to whole cells."""
        # What makes a cycle loud may be a fine pattern that the fit lacks, which would pass for runs along time.
        doubt = np.where(self.excess_noise > 1.3, 0.7 * np.sqrt(1 - self.excess_noise**-2), 0)
        misfit = np.maximum(self.cycle_misfit / (self.sigma * self.excess_noise), doubt)
        by_cycle = np.array([factor * STEPS / self.excess_noise, _margin(misfit)])
        by_channel = np.array([1 / self.by_channel, _margin(self.channel_misfit / self.by_channel)])
        scores = np.full((-(-len(self.residual) // CELL) * CELL, self.unit.size), MISSING)
        kernels.standardise(self.residual, self.missing, by_cycle, by_channel, scores)
        return scores

    def add_spectra(self, masked: Mask, least: float) -> bool:
        """Look for patterns that the fit lacks, in some of the cycles and in those that it fits worst."""
        room = min(MOST_SPECTRA, self.channels.sum() // CELL + 1) - len(self.spectra)
        usable = np.flatnonzero(self.cycles & ~self.bursts)
        if room < 1 or usable.size < 6:
            return False
        rows = np.union1d(usable[spread_out(usable.size, 40)], usable[self.excess_noise[usable].argsort()[-6:]])
        limits = (CLIP * self.scatter * self.excess_noise[rows] * np.minimum(self.excess_noise[rows], 2))[:, None]
        used = ~masked[rows]
        sample = np.clip(self.residual[rows], -limits, limits) * used
        sample -= used * (sample.sum(0) / np.maximum(used.sum(0, np.float32), 1))
        more = modes.new_spectra(sample, self.spectra * self.channels, self.sigma, least)[:room]
        self.spectra = np.vstack([self.spectra, *more])
        self.coefficients = np.hstack([self.coefficients, np.zeros((len(self.coefficients), len(more)), np.float32)])
        return bool(more)

    def fit_coefficients(self, masked: Mask, *, search: bool) -> None:
        """Fit each cycle, but bridge the bursts, so that they stand out of the residual."""
        limits = CLIP * self.scatter * self.excess_noise
        change = modes.regress(self.residual, masked, limits, self.spectra)
        # A cycle that is nearly all masked is judged afresh, so that one wrong guess does not hold it for good.
        unmasked = self.unit.size - np.bitwise_count(masked.view(np.uint64)).sum(1)
        afresh = self.bursts | (self.cycles & (unmasked < 0.1 * self.length * self.channels.sum() / self.cycles.sum()))
        if afresh.any():
            rows = self.residual[afresh], self.missing[afresh] | self.noisy_channels
            change[afresh] = modes.robust_fit(*rows, self.spectra, self.sigma)
        coefficients = self.coefficients + change
        if search:
            power = coefficients @ self.spectra[:, self.channels].mean(1) + self.surface.mean(1)
            self.bursts = find_bursts(power, self.cycles, 0.65 * self.nsigma, 0.5 * self.sigma, signed=self.signed)
            self.bursts |= find_glitches(coefficients[:, 1:].T, self.cycles, 2 * self.nsigma, self.sigma)
        self.bursts |= self.noisy_cycles
        coefficients = np.column_stack([bridge(series, self.cycles & ~self.bursts) for series in coefficients.T])
        kernels.subtract_modes(self.residual, coefficients - self.coefficients, self.spectra)
        self.coefficients = coefficients

    def fit_surface(self, masked: Mask, depth: int) -> None:
        means, counts, _ = self._cells(masked)
        counts[self.bursts] = 0
        surface = fit_surface(means + self.surface, counts, self.sigma, depth)
        change = surface - self.surface
        ends = 2 * change[:, [0, -1]] - change[:, [1, -2] if change.shape[1] > 1 else [0, 0]]
        kernels.subtract_surface(self.residual, np.hstack([ends[:, :1], change, ends[:, 1:]]), PLACES)
        self.surface = surface

    def fit_spectra(self, masked: Mask, *, fine: bool) -> None:
        """Learn how each channel follows the coefficients: a source's response, say, differs from the bandpass."""
        used = (self.cycles & ~self.bursts)[:, None]
        usual = self.coefficients.mean(0, where=used)
        varying = self.coefficients - usual
        powers, turn = np.linalg.eigh(((varying * used).T @ varying).astype(np.float64))
        strong = powers > max(used.sum() * (0.3 * self.sigma) ** 2, 1e-7 * powers[-1])
        strong[: -max(used.sum() // 4, 1)] = False
        if not strong.any():
            return
        turn = (turn[:, strong] / np.sqrt(powers[strong])).astype(np.float32)
        series = np.ascontiguousarray((np.hstack([used / np.sqrt(used.sum()), varying @ turn * used])).T, np.float32)
        limit = CLIP * self.scatter * self.excess_noise.max()
        change = turn @ modes.spectral_changes(
            self.residual, masked, series, self.spectra, self.sigma, limit, fine=fine
        )
        kernels.subtract_modes(self.residual, varying, change)
        self.spectra += change
        self.bandpass -= usual @ change * self.unit

    def fit_bandpass(self, masked: Mask) -> None:
        """Level each channel, and measure its noise and how well it is fitted."""
        blocks = Blocks.of(self.residual, masked, self.bursts, self.length)
        scarce = blocks.scarce()
        deviation = quantile(blocks.deviations)
        usable = ~scarce & (deviation > 0)
        self.sigma = max(float(quantile(deviation[usable])), 0.5) if usable.any() else 1.0
        smoothed = 1.035 * running_quantile(bridge(deviation, usable), noise.WINDOW, 0.4)
        self.by_channel = np.maximum(smoothed, 0.2 * self.sigma)
        # A channel that is nearly all masked is judged afresh, so that one wrong guess does not hold it for good.
        afresh = Blocks.of(
            self.residual.compress(scarce, 1), self.missing.compress(scarce, 1), self.bursts, self.length
        )
        for part, new in zip(blocks, afresh, strict=True):
            part[scarce] = new
        self.noisy_channels = blocks.noisy_channels(self.by_channel, self.nsigma)
        bandpass = channel_levels(blocks, self.bandpass, self.unit, self.sigma, signed=self.signed)
        self.known = np.isfinite(bandpass) & ~self.noisy_channels
        left = blocks.means - ((bandpass - self.bandpass) / self.unit).astype(np.float32)[:, None]
        self.channel_misfit = noise.misfit(left, blocks.counts, self.by_channel, 101, signed=self.signed)
        if self.known.any():
            self._move_bandpass(bridge(bandpass))

    def _move_bandpass(self, bandpass: Floats) -> None:
        response = ((bandpass - self.bandpass) * self.gain).astype(np.float32)
        offset = ((bandpass - self.bandpass) / self.unit).astype(np.float32)
        level = self.coefficients[:, 0]
        kernels.subtract_modes(
            self.residual, np.column_stack([level, np.ones_like(level)]), np.array([response, offset])
        )
        self.spectra[0] += response
        self.bandpass = bandpass

    def carriers(self) -> Mask:
        """The channels that hold RFI throughout."""
        curves = np.vstack([bridge(self.bandpass, self.known), self.spectra[1:] * self.unit])
        steps = (np.diff(curves) / self.unit[1:]).astype(np.float32)
        return self.noisy_channels | find_carriers(
            steps[0], steps[1:], self.known, self.nsigma, self.sigma, signed=self.signed
        )

    def measure(self, masked: Mask) -> None:
        """Find how well each cycle is fitted."""
        means, counts, sample = self._cells(masked, SAMPLED_CHANNELS)
        means[(counts < CELL / 2) | self.bursts[:, None]] = sample[self.bursts] = np.nan
        self.scatter, self.excess_noise = noise.cycle_scatter(sample, signed=self.signed)
        self.has_dips = bool((means < (-2.5 * self.scatter * self.excess_noise)[:, None]).any())
        if self.scatter < 1.5 * self.sigma:
            self.noisy_cycles |= self.excess_noise > 2.2 * running_quantile(self.excess_noise, 11)
            self.excess_noise[self.noisy_cycles] = 1
        self.cycle_misfit = noise.misfit(means, counts, self.sigma * self.excess_noise, 9, signed=self.signed)

    def _cells(self, masked: Mask, picks: int = 0) -> tuple[Floats, Floats, Floats]:
        """The mean and the count of each cell's unmasked samples, and the samples of some channels."""
        cells, work = np.empty((2, *self.surface.shape), np.float32), np.empty((2, self.unit.size), np.float32)
        channels = np.flatnonzero(self.channels)
        channels = channels[scattered(channels.size, picks)]
        sample = np.empty((len(masked), channels.size), np.float32)
        kernels.average_cells(self.residual, masked, masked.view(np.uint64), work, cells, channels, sample)
        return cells[0], cells[1], sample


def _margin(misfit: Floats) -> Floats:
    """What to take off the scores. The faintest runs that are sought allow for a little misfit already."""
    return STEPS * np.maximum(3 * np.maximum(misfit, quantile(misfit)) - 0.3, 0)
