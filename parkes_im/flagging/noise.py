"""Estimates of the noise that are blind to most RFI."""

import numpy as np

from parkes_im.flagging.kernels import CELL, NAN
from parkes_im.flagging.statistics import MAD_TO_SIGMA, quantile, ranked, running_quantile, scatter, spread_out
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

SAMPLED_CYCLES = 48
WINDOW = 41  # channels over which the noise is taken to be smooth
ONE_SIGMA = 0.16  # the share of a Gaussian that lies lower


def first_guess(data: Floats, missing: Mask, *, signed: bool) -> tuple[Floats, Floats]:
    """Each channel's level and noise, from some pairs of successive cycles."""
    live = np.flatnonzero(~missing.all(1))
    chosen = spread_out(live.size - 1, SAMPLED_CYCLES)
    first, second = (np.where(missing[rows], NAN, data[rows]) for rows in (live[chosen], live[chosen + 1]))
    ordered = np.sort(first.T.astype(np.float64, order="C"))
    level, spread = ranked(ordered, 0.5 if signed else 0.3), quantile(ranked(ordered, 0.7) - ranked(ordered, 0.1))
    level = bridge(level)
    # The residual is kept in float32, so its own rounding counts as well as the data's.
    rounding = 4 * np.finfo(data.dtype).eps * np.abs(level) + 1e-6 * np.nan_to_num(spread)
    noise = _white_noise(second.astype(np.float64) - first)
    return level, np.maximum(np.maximum(noise, rounding), 1e-7 * (noise.max() or rounding.max() or 1))


def _white_noise(changes: Floats) -> Floats:
    """Each channel's noise. The differences of the changes from cycle to cycle know nothing of bandpass or gain."""
    live = np.isfinite(changes).any(0)
    sizes = np.abs(np.diff(changes[:, live])).T.copy()
    nonzero = sizes[sizes > 0]
    if not nonzero.size:
        return np.zeros(live.size)
    step = nonzero.min() if nonzero.size > 0.2 * np.isfinite(sizes).sum() else 0  # of data stored as whole numbers
    noise, unit = np.full(live.size, np.nan), quantile(nonzero[:: nonzero.size // 256 + 1])
    noise[np.flatnonzero(live)[1:]] = np.maximum(quantile(sizes, 0.35) / (2 * 0.454), step / 2) / unit
    return running_quantile(running_quantile(bridge(noise), 5), WINDOW, mirror=False) * unit


def low_side(values: Floats, *, signed: bool) -> Floats:
    """The scatter about zero along the last axis. RFI only adds power, so it is read from the values below zero."""
    return quantile(np.abs(values)) * np.float32(MAD_TO_SIGMA) if signed else np.abs(quantile(values, ONE_SIGMA))


def cycle_scatter(sample: Floats, *, signed: bool) -> tuple[float, Floats]:
    """The usual scatter of some channels, and by how much each cycle exceeds it, as on a bright source; at least 1."""
    noise = low_side(sample, signed=signed)
    noise = bridge(noise)
    usual = max(float(quantile(noise)), 0.5)
    error = 1.5 * sample.shape[1] ** -0.5
    return usual, np.maximum(np.maximum(running_quantile(noise, 7) / (1 + error), noise / (1 + 3 * error)) / usual, 1)


def misfit(means: Floats, counts: Floats, sigma: Floats, window: int, *, signed: bool) -> Floats:
    """How far each row's means of `counts` samples stray beyond their noise, smoothed over `window` rows."""
    low = low_side(means, signed=signed)
    low = running_quantile(bridge(low), window)
    return np.sqrt(np.maximum(low**2 - 1.2 * sigma**2 / max(float(counts.max()), 1), 0))


def correlations(residual: Floats, masked: Mask) -> tuple[float, float]:
    """By how much correlated noise widens the mean of many cycles, and of many channels."""
    rows = spread_out(len(residual) - 3, max(256 * CELL // residual.shape[1], 4))
    here, soon, later = (np.where(masked[rows + lag], NAN, residual[rows + lag]) for lag in (0, 1, 3))
    pairs = (soon - here, later - here), (here[:, 1:] - here[:, :-1], here[:, 3:] - here[:, :-3])
    ratios = [scatter(far) / max(scatter(near), 1e-3) for near, far in pairs]
    along_time, along_frequency = np.sqrt(np.clip(2 * np.square(ratios) - 1.15, 1, 9))
    return along_time, along_frequency
