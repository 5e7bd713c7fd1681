"""Weights for a fit that RFI and spectral lines must not pull, and that a faint signal moves only a little."""

import numpy as np
from numpy import float32 as f4

from parkes_im.baseline.noise import pooled
from parkes_im.kernels import NAN, ONE, ZERO, column_medians, helper, kernel, quantile
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA

SAMPLED = 48  # cycles or channels, for medians
ROUNDING = 3e-7  # of single precision, with a margin
MAD_ERROR = 1.17  # of a standard deviation from the median of n values, times sqrt(n)
CELL = 8, 16  # the most cycles and channels that are averaged, to see what is faint but extended
FEWEST_CELLS = 32  # across the band
_UNEVEN = (np.arange(SAMPLED) + np.arange(SAMPLED) ** 2 * 0.618034 % 1) / SAMPLED


@helper
def spread(places: Ints) -> Ints:
    """At most SAMPLED of them, at uneven intervals so that no period hides in between."""
    some = np.empty(min(places.size, SAMPLED), np.int64)
    for k in range(some.size):
        some[k] = places[int(_UNEVEN[k] * places.size) if places.size > SAMPLED else k]
    return some


@kernel
def robust_weights(residual: Floats, measured: Mask, cycles: Ints, channels: Ints, out: Floats) -> Floats:
    """Fill `out` with inverse variances of about 1, which fade for outliers. Returns their root for each channel.

    The variance is the residual's own in each of the live `cycles` and `channels`, so what the model lacks everywhere
    is no outlier, and can be learnt.
    """
    by_channel, typical = _channel_factors(residual, measured, spread(cycles), channels)
    by_cycle = _cycle_factors(residual, measured, spread(channels), by_channel)
    cell = min(cycles.size // 8, CELL[0]), min(channels.size // FEWEST_CELLS, CELL[1])
    if min(cell) < 2:
        cell, cells = (len(residual), residual.shape[1]), np.empty((1, 1), f4)
        cells[0, 0] = 1
    else:
        cells = _cell_weights(_cell_scores(residual, measured, by_channel, by_cycle, cell))
    _weigh(residual, measured, by_channel, by_cycle, cells, cell, typical, out)
    for c in range(by_channel.size):
        by_channel[c] *= typical
    return by_channel


@helper
def steadiness(level: Floats, depth: Floats) -> Floats:
    """Weights [cycle], summing to 1, that leave out bright sources and cycles that are mostly missing."""
    least, weight = 0.5 * quantile(depth, 0.9), np.empty(level.size, f4)
    for t in range(level.size):
        weight[t] = level[t] if depth[t] >= least else NAN
    middle = quantile(weight, 0.5)
    for t in range(level.size):
        weight[t] = abs(weight[t] - middle)
    scatter, total = max(MAD_TO_SIGMA * quantile(weight, 0.5), ROUNDING), 0.0
    for t in range(level.size):
        weight[t] = _faded(f4(weight[t] / scatter)) if depth[t] >= least else ZERO
        total += weight[t]
    for t in range(level.size):
        weight[t] /= total
    return weight


@helper
def _faded(sigmas: f4) -> f4:
    """As `stats.outlier_weight`."""
    return min(max(f4(3) - f4(0.5) * abs(sigmas), ZERO), ONE)


@helper
def _channel_factors(residual: Floats, measured: Mask, rows: Ints, channels: Ints) -> tuple[Floats, float]:
    """The inverse of each channel's scatter in these rows, and the typical scatter of the live channels."""
    nchan = residual.shape[1]
    sizes, least, live = np.empty((rows.size, nchan), f4), np.empty(nchan, f4), np.empty(channels.size, f4)
    for k in range(rows.size):
        t = rows[k]
        for c in range(nchan):
            size = f4(MAD_TO_SIGMA) * abs(residual[t, c])
            sizes[k, c] = size if measured[t, c] else NAN
    scatter = column_medians(sizes)
    for c in range(nchan):
        least[c] = scatter[c] / (1 + 4 * MAD_ERROR / np.sqrt(rows.size))
    scatter = pooled(scatter, least)
    for k in range(channels.size):
        live[k] = scatter[channels[k]]
    typical = max(quantile(live, 0.5), ROUNDING)
    for c in range(nchan):
        scatter[c] = 1 / max(scatter[c], 0.05 * typical, ROUNDING)
    return scatter, typical


@helper
def _cycle_factors(residual: Floats, measured: Mask, columns: Ints, by_channel: Floats) -> Floats:
    """The inverse of each cycle's scatter in these columns over the usual, where that is clearly above 1."""
    sizes = np.empty((columns.size, len(residual)), f4)
    for t in range(len(residual)):
        for k in range(columns.size):
            c = np.uint64(columns[k])
            size = abs(residual[t, c]) * by_channel[c]
            sizes[k, t] = size if measured[t, c] else NAN
    factors = column_medians(sizes)
    for t in range(factors.size):
        excess = MAD_TO_SIGMA * factors[t] / (1 + 4 * MAD_ERROR / np.sqrt(columns.size))
        factors[t] = 1 / excess if excess > 1 else 1.0
    return factors


@helper
def _cell_scores(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, cell: tuple[int, int]
) -> Floats:
    """The significance of the clipped residual in cells [across the band, in time]; NaN in empty ones."""
    (ncycle, nchan), limit = residual.shape, f4(4)
    scores = np.empty((-(-nchan // cell[1]), -(-ncycle // cell[0])), f4)
    sums, counts = np.zeros(nchan, f4), np.zeros(nchan, f4)
    for t in range(ncycle):
        factor = by_cycle[t]
        for c in range(nchan):
            sums[c] += min(max(residual[t, c] * by_channel[c] * factor, -limit), limit)
            counts[c] += f4(measured[t, c])
        if (t + 1) % cell[0] == 0 or t + 1 == ncycle:
            for k in range(len(scores)):
                total = count = ZERO
                for c in range(np.uint64(k * cell[1]), np.uint64(min((k + 1) * cell[1], nchan))):
                    total, count, sums[c], counts[c] = total + sums[c], count + counts[c], 0, 0
                scores[k, t // cell[0]] = total / np.sqrt(count)
    return scores


@helper
def _cell_weights(scores: Floats) -> Floats:
    """Weights that fade in and around the cells that stand out of those at their time, as a galaxy's do."""
    (across, along), work = scores.shape, np.empty(scores.shape, f4)
    for k in range(across):
        for n in range(along):
            work[k, n] = scores[k, n]
    middle = column_medians(work)
    for k in range(across):
        for n in range(along):
            work[k, n] = scores[k, n] = abs(scores[k, n] - middle[n])
    scatter, weights = column_medians(work), np.empty(scores.shape, f4)
    for n in range(along):
        scatter[n] = max(MAD_TO_SIGMA * scatter[n] / (1 + MAD_ERROR / np.sqrt(across)), 1.0)
        for k in range(across):
            weights[k, n] = 1
    for k in range(across):
        for n in range(along):
            if scores[k, n] > 4 * scatter[n]:
                for i in range(max(k - 1, 0), min(k + 2, across)):
                    for j in range(max(n - 1, 0), min(n + 2, along)):
                        weights[i, j] = min(weights[i, j], _faded(scores[k, n] / scatter[n]))
    return weights


@helper
def _weigh(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, cells: Floats, cell: tuple[int, int],
    typical: float, out: Floats,
) -> None:  # fmt: skip
    """The factors turn the residual into sigma, beyond which a sample fades."""
    row = np.empty(by_channel.size, f4)
    for t in range(len(residual)):
        if t % cell[0] == 0:
            for k in range(len(cells)):
                share = f4(cells[k, t // cell[0]] * typical**2)
                for c in range(np.uint64(k * cell[1]), np.uint64(min((k + 1) * cell[1], row.size))):
                    row[c] = share * by_channel[c] * by_channel[c]
        factor = by_cycle[t]
        for c in range(row.size):
            out[t, c] = _faded(residual[t, c] * by_channel[c] * factor) * row[c] * factor * factor * f4(measured[t, c])
