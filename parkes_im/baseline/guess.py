"""A waterfall's mean spectrum and each cycle's level, by medians, from which its fit starts."""

import numpy as np

from parkes_im.baseline.outliers import spread
from parkes_im.kernels import NAN, column_medians, helper, kernel, places
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA


@kernel
def first_guess(data: Floats, measured: Mask, total_power: bool) -> tuple[Floats, Floats, Floats, Ints]:
    """The spectrum, each cycle's level (a fraction of it for total power), and each channel's scatter and samples."""
    (ncycle, nchan), most = data.shape, 0
    counts, chosen = np.zeros(nchan, np.int32), np.empty(nchan, np.bool_)
    for t in range(ncycle):
        for c in range(nchan):
            counts[c] += measured[t, c]
    for c in range(nchan):
        most = max(most, counts[c])
    for c in range(nchan):
        chosen[c] = 2 * counts[c] >= most
    level = _levels(data, measured, spread(places(chosen)), total_power)

    spectrum, scatter, cycles = np.empty(nchan), np.empty(nchan), np.arange(ncycle)
    rows = spread(cycles)
    _levelled(data, measured, level, total_power, rows, np.arange(nchan), spectrum, scatter)
    sampled = np.zeros(nchan, np.int32)
    for t in rows:
        for c in range(nchan):
            sampled[c] += measured[t, c]
    for c in range(nchan):
        chosen[c] = counts[c] > 0 and 3 * sampled[c] < rows.size
    scarce = places(chosen)
    if scarce.size:
        _levelled(data, measured, level, total_power, cycles, scarce, spectrum, scatter)
    return spectrum, level, scatter, counts


@helper
def _levels(data: Floats, measured: Mask, columns: Ints, total_power: bool) -> Floats:
    ncycle = len(data)
    sample, turned = np.empty((ncycle, columns.size), data.dtype), np.empty((columns.size, ncycle), data.dtype)
    for t in range(ncycle):
        for k in range(columns.size):
            c = np.uint64(columns[k])
            sample[t, k] = turned[k, t] = data[t, c] if measured[t, c] else NAN
    usual = column_medians(sample)
    for k in range(columns.size):
        scale = 1.0 if not total_power else 1 / usual[k] if usual[k] > 0 else np.nan
        for t in range(ncycle):
            turned[k, t] = (turned[k, t] - usual[k]) * scale
    middle, level = column_medians(turned), np.zeros(ncycle)
    for t in range(ncycle):
        if np.isfinite(middle[t]) and (middle[t] > -1 or not total_power):
            level[t] = middle[t]
    return level


@helper
def _levelled(
    data: Floats, measured: Mask, level: Floats, total_power: bool, rows: Ints, channels: Ints,
    spectrum: Floats, scatter: Floats,
) -> None:  # fmt: skip
    """Fill in the spectrum and the scatter of some channels, from some rows with their levels taken out."""
    values, work = np.empty((rows.size, channels.size), data.dtype), np.empty((rows.size, channels.size), data.dtype)
    for n in range(rows.size):
        t = rows[n]
        scale, offset = (1 / (1 + level[t]), 0.0) if total_power else (1.0, level[t])
        for k in range(channels.size):
            c = np.uint64(channels[k])
            values[n, k] = work[n, k] = data[t, c] * scale - offset if measured[t, c] else NAN
    middle = column_medians(work)
    for n in range(rows.size):
        for k in range(channels.size):
            work[n, k] = abs(values[n, k] - middle[k])
    sizes = column_medians(work)
    for k in range(channels.size):
        spectrum[channels[k]], scatter[channels[k]] = middle[k], MAD_TO_SIGMA * sizes[k]
