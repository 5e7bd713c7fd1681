"""First estimates of the noise, from differences that are blind to the bandpass, to the gain and to most RFI."""

import numpy as np

from parkes_im.flagging.statistics import MAD_TO_SIGMA, bridge, quantile, running_quantile
from parkes_im.scan import Floats, Mask

SAMPLED_CYCLES, SAMPLED_CHANNELS = 64, 128
WINDOW = 41  # channels over which the noise is taken to be smooth


def median_and_noise(data: Floats, missing: Mask) -> tuple[Floats, Floats]:
    """Each channel's median and noise, from some pairs of successive cycles."""
    live = np.flatnonzero(~missing.all(1))
    chosen = np.unique(np.linspace(0, live.size - 2, SAMPLED_CYCLES).astype(int))
    first, second = (np.where(missing[rows], np.nan, data[rows]).T.copy() for rows in (live[chosen], live[chosen + 1]))
    median = quantile(first)
    median = bridge(median, np.isfinite(median))
    noise = quantile(np.abs(np.diff(second - first, axis=0))) * (MAD_TO_SIGMA / 2)
    noise = running_quantile(
        bridge(np.append(noise, np.nan), np.append(np.isfinite(noise), False)), WINDOW, ends="nearest"
    )
    rounding = np.finfo(np.float32).eps * np.abs(median) if data.dtype == np.float32 else 1e-15 * np.abs(median)
    return median, np.maximum(np.maximum(noise, rounding), max(1e-6 * noise.max(), 1e-35))


def loudness(residual: Floats, missing: Mask) -> Floats:
    """By how much each cycle is noisier than most, as it is on a bright source or in a short integration; at least 1."""
    stride = max(residual.shape[1] // SAMPLED_CHANNELS, 1)
    one, other = slice(0, -1, stride), slice(1, None, stride)
    steps = np.abs(residual[:, one] - residual[:, other])
    steps[missing[:, one] | missing[:, other]] = np.nan
    noise = quantile(steps, 0.4)
    usual = quantile(noise)
    if not usual > 0:
        return np.ones_like(noise)
    noise = bridge(noise / usual, np.isfinite(noise))
    error = 1.3 / np.sqrt(steps.shape[1])
    return np.maximum(np.maximum(running_quantile(noise, 9) / (1 + error / 2), noise / (1 + 3 * error)), 1)
