"""What a waterfall would be without RFI: bandpass + level x response + a surface as smooth as the data allow."""

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.kernels import CELL
from parkes_im.flagging.plateaus import abrupt, plateau_heights
from parkes_im.flagging.statistics import MAD_TO_SIGMA, bridge, quantile, running_quantile, scatter
from parkes_im.scan import Floats, Mask

# Standard deviations of the kernels that build the surface, in (cycles, cells), from stiff to supple.
SCALES = ((48, 6), (24, 3), (12, 2), (6, 1.5), (0, 4), (0, 2))
LONGEST_BURST = 10  # cycles
SAMPLED_CYCLES = 64
NOISE_WINDOW = 41  # channels


class Background:
    """A fit that improves as more RFI is masked. Arrays are padded with missing channels to a whole number of cells.

    `residual` is in units of a first estimate of the noise; dividing by `by_cycle` and `by_channel` turns it into sigma.
    """

    def __init__(self, data: Floats, missing: Mask, *, signed: bool, nsigma: float) -> None:
        ncycle, nchan = data.shape
        self.signed, self.nsigma = signed, nsigma
        padding = -nchan % CELL
        self.missing = np.pad(missing, ((0, 0), (0, padding)), constant_values=True)
        median, noise = _first_look(data, missing)
        self.residual = np.zeros(self.missing.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(data - median, 1 / noise, out=self.residual[:, :nchan], casting="unsafe")
        np.clip(self.residual, -1e12, 1e12, out=self.residual)
        np.putmask(self.residual, self.missing, 0)
        self.noise, self.bandpass = (np.pad(part.astype(np.float64), (0, padding), "edge") for part in (noise, median))
        total_power = np.quantile(median / noise, 0.25) > 3
        response = np.maximum(self.bandpass / self.noise, 0) if total_power else np.ones_like(self.noise)
        self.response = (response / np.median(response)).astype(np.float32)
        self.level = np.zeros(ncycle, np.float32)
        self.surface = np.zeros((ncycle, self.noise.size // CELL), np.float32)
        self.bursts = np.zeros(ncycle, bool)
        self.by_cycle, self.by_channel = np.ones(ncycle, np.float32), np.ones(self.noise.size, np.float32)
        self.sigma, self.excess = 1.0, 1.0
        self.steady = np.zeros(self.noise.size, bool)

    def fit(self, masked: Mask) -> None:
        """Fit every part again to the samples that are not masked."""
        self.fit_surface(masked)
        self.fit_bandpass(masked)

    def fit_level(self, masked: Mask) -> None:
        means, _ = self._cell_means(masked)
        self._subtract(self._level_of(means), np.zeros_like(self.surface))

    def fit_surface(self, masked: Mask) -> None:
        means, counts = self._cell_means(masked)
        level = self._level_of(means)
        means += self.surface - level[:, None] * self._cell_response()
        counts[self.bursts] = 0
        surface, left = _smooth_surface(means, counts, self.sigma)
        self.cell_excess = scatter(left * np.sqrt(counts))
        self._subtract(level, surface - self.surface)
        self.surface = surface

    def _cell_means(self, masked: Mask) -> tuple[Floats, Floats]:
        sums, counts = np.empty_like(self.surface), np.empty_like(self.surface)
        kernels.sum_cells(self.residual, masked, sums, counts)
        with np.errstate(invalid="ignore"):
            return sums / counts, counts

    def _cell_response(self) -> Floats:
        return np.maximum(self.response.reshape(-1, CELL).mean(1), np.float32(1e-3))

    def _level_of(self, means: Floats) -> Floats:
        """The change in each cycle's level, which also settles which cycles are bursts."""
        change = quantile(means / self._cell_response())
        known = np.isfinite(change)
        change = np.where(known, change, 0)
        self.level += change
        steps = np.diff(bridge(self.level + self.surface.mean(1), known))
        self.bursts = np.zeros_like(known)
        for sign in (1, -1):
            heights = plateau_heights(
                sign * steps, known, min(LONGEST_BURST, known.size // 3), self.nsigma, 0.5 * self.sigma
            )
            self.bursts |= abrupt(heights)
        return change

    def _subtract(self, level: Floats, cells: Floats) -> None:
        padded = np.pad(cells, ((0, 0), (1, 1)), "reflect", reflect_type="odd")
        kernels.subtract_surface(self.residual, padded, level, self.response)

    def fit_bandpass(self, masked: Mask) -> None:
        ncycle, nchan = self.residual.shape
        nblock = max(ncycle // 16, min(ncycle // 4, 8), 1)
        block_of = np.where(self.bursts, -1, np.arange(ncycle) * nblock // ncycle).astype(np.float32)
        moments = np.zeros((3, nblock, nchan), np.float32)
        kernels.sum_blocks(self.residual, masked, block_of, moments)
        counts, sums, squares = (np.ascontiguousarray(part.T) for part in moments)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.where(counts >= min(4, ncycle // nblock // 2), sums / counts, np.nan)
            spreads = np.sqrt(np.maximum(squares - sums * means, 0) / (counts - 1))
        middle = quantile(means)
        wander = scatter((means - middle[:, None]) * np.sqrt(counts))
        # RFI only adds power, so a channel's quietest blocks give its level, however seldom they come.
        floor = middle if self.signed else quantile(means, 0.12)
        quiet = np.abs(means - floor[:, None]) * np.sqrt(counts) <= 4 * wander
        quiet |= ~quiet.any(1, keepdims=True) & np.isfinite(means)
        known = quiet.any(1)
        change = (sums * quiet).sum(1) / np.maximum((counts * quiet).sum(1), 1)

        spread = quantile(spreads)
        typical = float(quantile(spread)) if known.any() else 1.0
        self.sigma = max(typical, 0.5)
        known &= ~(quantile(spreads, 0.12) > 2 * self.sigma * (1 + 2 / np.sqrt(ncycle / nblock)) / 1.5)
        self.by_channel = np.clip(
            running_quantile(bridge(spread, known & (spread > 0)), NOISE_WINDOW, 0.4) * 1.035,
            0.7 * self.sigma,
            2 * self.sigma,
        )
        self.excess = max(1.0, wander / self.sigma, self.cell_excess / self.sigma)

        bandpass = bridge(self.bandpass + change * self.noise, known)
        steps = np.diff(bandpass) / self.noise[1:]
        widest = min(max(nchan // 27, 8), nchan // 4)
        for sign in (1, -1) if self.signed else (1,):
            known = known & (plateau_heights(sign * steps, known, widest, self.nsigma, self.sigma) == 0)
        self.steady = ~known
        bandpass = bridge(bandpass, known)
        self.residual -= ((bandpass - self.bandpass) / self.noise).astype(np.float32)
        self.bandpass = bandpass

    def scores(self, sign: int = 1) -> Floats:
        scores = np.empty_like(self.residual)
        kernels.standardise(self.residual, self.missing, sign / self.by_cycle, 1 / self.by_channel, scores)
        return scores


def _first_look(data: Floats, missing: Mask) -> tuple[Floats, Floats]:
    """Each channel's median and noise, from some pairs of successive cycles."""
    live = np.flatnonzero(~missing.all(1))
    chosen = np.unique(np.linspace(0, live.size - 2, SAMPLED_CYCLES).astype(int))
    first, second = (np.where(missing[rows], np.nan, data[rows]).T for rows in (live[chosen], live[chosen + 1]))
    median = quantile(np.ascontiguousarray(first))
    median = bridge(median, np.isfinite(median))
    # Differences on both axes are blind to the bandpass, to the gain and to most RFI.
    noise = quantile(np.abs(np.diff(second - first, axis=0), order="C")) * (MAD_TO_SIGMA / 2)
    noise = np.append(noise, noise[-1])
    noise = running_quantile(bridge(noise, np.isfinite(noise)), NOISE_WINDOW)
    rounding = np.finfo(data.dtype).eps * np.abs(median)
    return median, np.maximum(np.maximum(noise, rounding), max(1e-6 * noise.max(), 1e-35))


def _blurred(values: Floats, cycles: float, cells: float) -> Floats:
    """A stack [cycle, cell, 2] smoothed with the given standard deviations."""

    def keep(deviation: float) -> np.float32:
        return np.float32(1 + (2 - 2 * np.sqrt(1 + deviation**2)) / deviation**2)

    ncycle, _, ncell = values.shape
    flat = values.reshape(ncycle, -1)
    if cycles:
        kernels.blur(flat, keep(cycles))
    turned = np.empty(flat.shape[::-1], np.float32)
    kernels.transpose(flat, turned)
    for half in turned.reshape(2, ncell, ncycle):
        kernels.blur(half, keep(cells))
    return turned.reshape(2, ncell, ncycle).transpose(0, 2, 1)


def _smooth_surface(means: Floats, counts: Floats, sigma: float) -> tuple[Floats, Floats]:
    """A surface through the cell means, and what it leaves."""
    left = np.nan_to_num(means)
    start = left.copy()
    empty = np.where(counts > 0, np.float32(0), np.float32(np.nan))
    stack = np.empty((len(means), 2, means.shape[1]), np.float32)
    for cycles, cells in SCALES:
        spread = max(scatter(left + empty), sigma / np.sqrt(CELL))
        if spread < 1.1 * sigma / np.sqrt(CELL) and cycles < 24:
            break
        for _ in range(2 if spread > 2 * sigma / np.sqrt(CELL) and cycles else 1):
            weights = counts / (1 + np.square(np.square(np.minimum(np.abs(left) / np.float32(3 * spread), 100))))
            stack[:, 0], stack[:, 1] = weights * left, weights
            total, weight = _blurred(stack, cycles, cells)
            left -= total / (weight + np.float32(0.1 if cycles else 2))
    return start - left, left + empty
