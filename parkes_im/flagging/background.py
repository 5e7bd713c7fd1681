"""What a waterfall would be without RFI: bandpass + level x response + a smooth surface."""

import numpy as np

from parkes_im.flagging import kernels, noise
from parkes_im.flagging.bandpass import Blocks, channel_levels
from parkes_im.flagging.bursts import find_bursts
from parkes_im.flagging.carriers import find_carriers
from parkes_im.flagging.kernels import CELL
from parkes_im.flagging.statistics import bridge, quantile, running_quantile, scatter
from parkes_im.flagging.surface import fit_surface
from parkes_im.scan import Floats, Mask


class Background:
    """A fit that improves as more RFI is masked. Arrays are padded with missing channels to a whole number of cells.

    The residual is kept, not the model, so float32 is enough at any dynamic range. It is in units of a first estimate
    of the noise, and `scores` turns it into sigma. Bursts and restless channels are found on the way.
    """

    def __init__(self, data: Floats, missing: Mask, *, signed: bool, nsigma: float) -> None:
        ncycle, nchan = data.shape
        padding = -nchan % CELL
        self.signed, self.nsigma = signed, nsigma
        self.missing = np.ones((ncycle, nchan + padding), bool)
        self.missing[:, :nchan] = missing
        median, unit = noise.median_and_noise(data, missing)
        self.residual = np.zeros(self.missing.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(data, median, out=self.residual[:, :nchan], casting="same_kind")
        self.unit, self.bandpass = (np.pad(part.astype(np.float64), (0, padding), "edge") for part in (unit, median))
        kernels.rescale(self.residual, self.missing, (1 / self.unit).astype(np.float32))
        self.total_power = bool(quantile(median / unit, 0.25) > 3)
        self.response = self._gain_response(self.bandpass)
        self.level = np.zeros(ncycle, np.float32)
        self.surface = np.zeros((ncycle, self.unit.size // CELL), np.float32)
        self.bursts, self.restless = np.zeros(ncycle, bool), np.zeros(self.unit.size, bool)
        self.sigma, self.by_channel = 1.0, np.ones(self.unit.size, np.float32)
        self.loudness, self.misfit = np.ones((2, ncycle), np.float32)
        self.cell_scatter = self.block_scatter = 1.0

    @property
    def excess(self) -> float:
        """How much more the means of many samples scatter than they would in white noise; at least 1."""
        return max(self.cell_scatter, self.block_scatter, self.sigma) / self.sigma

    def scores(self, sign: int = 1) -> Floats:
        """The residual in sigma, with MISSING where there is no sample."""
        scores = np.empty_like(self.residual)
        by_cycle = sign / np.maximum(self.loudness, self.misfit)
        kernels.standardise(self.residual, self.missing, by_cycle, 1 / self.by_channel, scores)
        return scores

    def fit_level(self) -> None:
        level = self._level_change(self._cell_means(self.missing)[0])
        kernels.subtract_outer(self.residual, level, self.response, np.zeros_like(self.response))

    def fit_surface(self, masked: Mask) -> None:
        means, counts = self._cell_means(masked)
        level = self._level_change(means)
        power = self.level + self.surface.mean(1)
        known = ~self.missing.all(1)
        self.bursts = find_bursts(power, known, 0.65 * self.nsigma, 0.5 * self.sigma, signed=self.signed, fast=False)
        means += self.surface - level[:, None] * self._cell_response()
        counts[self.bursts] = 0
        surface = fit_surface(means, counts, self.sigma)
        self._measure_misfit(np.where(counts > 0, (means - surface) * np.sqrt(counts), np.nan))
        change = np.pad(surface - self.surface, ((0, 0), (1, 1)), "reflect", reflect_type="odd")
        kernels.subtract_surface(self.residual, change, level, self.response)
        self.surface = surface

    def fit_response(self, masked: Mask) -> None:
        """Learn how each channel follows the level, which a bright source shows to differ from the bandpass."""
        usual = quantile(self.level)
        sums = np.zeros((5, self.unit.size), np.float32)
        kernels.sum_products(self.residual, masked, self.level - usual, self.bursts, sums)
        count, x, y, xx, xy = sums.astype(np.float64)
        count = np.maximum(count, 1)
        leverage, signal = xx - x * x / count, xy - x * y / count
        known = leverage > max(1e-3 * leverage.max(), 1e-6)
        if scatter(signal[known] / np.sqrt(leverage[known])) < 1.5 * self.sigma:
            return
        size = scatter(signal[known] / leverage[known])
        change = np.clip(signal / (np.abs(leverage) + (self.sigma / size) ** 2), -4 * size, 4 * size)
        change = bridge(change, known).astype(np.float32)
        kernels.subtract_outer(self.residual, self.level, change, -usual * change)
        self.response += change
        self.bandpass -= usual * change * self.unit

    def fit_bandpass(self, masked: Mask) -> None:
        """Level each channel, but bridge those that hold a steady carrier, so that it stands out of the residual."""
        blocks = Blocks.of(self.residual, masked, self.bursts)
        scarce = blocks.scarce()
        deviation = quantile(blocks.deviations)
        usable = ~scarce & (deviation > 0)
        self.sigma = max(float(quantile(deviation[usable])), 0.5) if usable.any() else 1.0
        smoothed = 1.035 * running_quantile(
            bridge(deviation, usable & (deviation < 2.5 * self.sigma)), noise.WINDOW, 0.4
        )
        self.by_channel = np.clip(smoothed, 0.7 * self.sigma, 2 * self.sigma)
        # A channel that is nearly all masked is judged afresh, so that one wrong guess does not hold it for good.
        afresh = Blocks.of(self.residual.compress(scarce, 1), self.missing.compress(scarce, 1), self.bursts)
        for part, new in zip(blocks, afresh, strict=True):
            part[scarce] = new
        self.restless = blocks.restless(self.by_channel)
        bandpass, self.block_scatter = channel_levels(blocks, self.bandpass, self.unit, signed=self.signed)
        known = np.isfinite(bandpass) & ~self.restless
        if not known.any():
            return
        steps = np.diff(bridge(bandpass, known)) / self.unit[1:]
        bandpass = bridge(bandpass, known & ~find_carriers(steps, known, self.nsigma, self.sigma, signed=self.signed))
        response = self._gain_response(bandpass) - self._gain_response(self.bandpass)
        offset = ((bandpass - self.bandpass) / self.unit).astype(np.float32)
        kernels.subtract_outer(self.residual, self.level, response, offset)
        self.response += response
        self.bandpass = bandpass

    def _gain_response(self, bandpass: Floats) -> Floats:
        """Total power scales with the gain; data that have lost their mean can only shift."""
        response = np.maximum(bandpass / self.unit, 0) if self.total_power else np.ones_like(self.unit)
        return (response / max(quantile(response), 1)).astype(np.float32)

    def _cell_response(self) -> Floats:
        return np.maximum(self.response.reshape(-1, CELL).mean(1), np.float32(0.05))

    def _cell_means(self, masked: Mask) -> tuple[Floats, Floats]:
        sums = np.empty_like(self.surface)
        kernels.sum_cells(self.residual, masked, sums)
        words = masked.view(np.uint64)  # two a cell
        counts = np.float32(CELL) - np.bitwise_count(words[:, ::2] + 2 * words[:, 1::2])
        with np.errstate(invalid="ignore"):
            return sums / counts, counts

    def _level_change(self, means: Floats) -> Floats:
        change = np.nan_to_num(quantile(means / self._cell_response()))
        self.level += change
        return change

    def _measure_misfit(self, left: Floats) -> None:
        """RFI only adds power, so the cells that lie far below the surface show in which cycles it fits badly."""
        self.cell_scatter = scatter(left)
        low = -quantile(left, 0.2)
        if self.signed:
            low = np.minimum(low, quantile(left, 0.8))
        deviation = running_quantile(bridge(low, np.isfinite(low)), 5) / np.float32(0.84)
        self.misfit = np.maximum(deviation / np.float32(1.25 * max(self.cell_scatter, self.sigma)), 1)
