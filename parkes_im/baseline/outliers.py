"""Weights for a fit that RFI and spectral lines must not pull, and that a faint signal moves only a little."""

import numpy as np
from scipy.ndimage import minimum_filter

from parkes_im.baseline.noise import pooled
from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std, outlier_weight, quantile

SAMPLED = 48  # cycles or channels, for medians
ROUNDING = 3e-7  # of single precision, with a margin
MAD_ERROR = 1.17  # of a standard deviation from the median of n values, times sqrt(n)
CELL = 8, 16  # the most cycles and channels that are averaged, to see what is faint but extended
FEWEST_CELLS = 32  # across the band
_UNEVEN = (np.arange(SAMPLED) + np.arange(SAMPLED) ** 2 * 0.618034 % 1) / SAMPLED


def spread(places: Ints) -> Ints:
    """At most SAMPLED of them, at uneven intervals so that no period hides in between."""
    return places if places.size <= SAMPLED else places[(_UNEVEN * places.size).astype(int)]


def robust_weights(residual: Floats, measured: Mask, cycles: Ints, channels: Ints, out: Floats) -> Floats:
    """Fill `out` with inverse variances of about 1, which fade for outliers. Returns their factor for each channel.

    The variance is the residual's own in each of the live `cycles` and `channels`, so what the model lacks everywhere
    is no outlier, and can be learnt.
    """
    rows, columns = spread(cycles), spread(channels)
    scatter = mad_std(np.where(measured[rows], residual[rows], np.nan), 0)
    scatter = pooled(scatter, np.isfinite(scatter), MAD_ERROR / np.sqrt(rows.size))
    typical = max(float(quantile(scatter[channels])), ROUNDING)
    scatter = np.maximum(scatter, max(0.05 * typical, ROUNDING))
    excess = mad_std(np.where(measured[:, columns], residual[:, columns] / scatter[columns], np.nan))
    excess = np.fmax(excess / (1 + 4 * MAD_ERROR / np.sqrt(columns.size)), 1)
    factors = (1 / scatter).astype(np.float32), (1 / excess).astype(np.float32)
    cell = int(np.clip(cycles.size // 8, 1, CELL[0])), int(np.clip(channels.size // FEWEST_CELLS, 1, CELL[1]))
    _weigh(residual, measured, *factors, _cell_weights(residual, measured, *factors, cell), cell, typical, out)
    return (typical / scatter) ** 2


def _cell_weights(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, cell: tuple[int, int]
) -> Floats:
    """Weights that fade in and around the cells that stand out of those at their time, as a galaxy's do."""
    sums = np.zeros((2, *(-(-size // step) for size, step in zip(residual.shape, cell, strict=True))), np.float32)
    if min(cell) < 2:
        return sums[0] + 1
    _sum_cells(residual, measured, by_channel, by_cycle, cell, sums)
    scores = sums[0] / np.sqrt(sums[1])
    middle = np.nan_to_num(quantile(scores))[:, None]
    scatter = np.fmax(mad_std(scores - middle) / (1 + MAD_ERROR / np.sqrt(scores.shape[1])), 1)
    return minimum_filter(outlier_weight(np.nan_to_num(scores - middle), scatter[:, None]), 3)


@compiled(fastmath=True)
def _sum_cells(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, cell: tuple[int, int], sums: Floats
) -> None:
    """Fill [2, cell, cell] with the sums of the clipped residual in sigma, and their counts."""
    row, limit = np.empty((2, by_channel.size), np.float32), np.float32(4)
    for block in range(sums.shape[1]):
        row[:] = 0
        for t in range(block * cell[0], min((block + 1) * cell[0], len(residual))):
            for c in range(by_channel.size):
                row[0, c] += min(max(residual[t, c] * by_channel[c] * by_cycle[t], -limit), limit)
                row[1, c] += measured[t, c]
        for c in range(by_channel.size):
            sums[0, block, c // cell[1]] += row[0, c]
            sums[1, block, c // cell[1]] += row[1, c]


@compiled(fastmath=True)
def _weigh(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, cells: Floats, cell: tuple[int, int],
    typical: float, out: Floats,
) -> None:  # fmt: skip
    """The factors turn the residual into sigma, beyond which a sample fades as in `outlier_weight`."""
    row = np.empty(by_channel.size, np.float32)
    for t in range(len(residual)):
        if t % cell[0] == 0:
            for c in range(row.size):
                row[c] = cells[t // cell[0], c // cell[1]] * (typical * by_channel[c]) ** 2
        for c in range(row.size):
            kept = np.float32(3) - np.float32(0.5) * abs(residual[t, c]) * by_channel[c] * by_cycle[t]
            kept = min(max(kept, np.float32(0)), np.float32(1))
            out[t, c] = kept * row[c] * by_cycle[t] ** 2 * np.float32(measured[t, c])
