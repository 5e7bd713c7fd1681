"""The bandpass of a waterfall: its mean spectrum, unmoved by gaps, leftover RFI or sources that cross the beam.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Here each cycle has a smooth spectrum of its own, fitted with
the bandpass, and every channel is referred to the same cycles.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from parkes_im.scan import Floats, Mask

MIN_CYCLES = 3
CYCLE_ORDER = 2
MAX_SCATTER = 0.3  # of the level: data noisier than this are not total power
MOSTLY_RESTORED = 4  # restored samples for each measured one
IQR_PER_SIGMA = 1.349


class Bandpass(NamedTuple):
    """Spectra [channel] to take from measured and from restored samples; NaN where there is none.

    They differ only in channels with too few measured samples to set the level of their restored ones.
    """

    measured: Floats
    restored: Floats


def median_and_scatter(values: Floats, usable: Mask) -> tuple[Floats, Floats]:
    """The median down each column and a standard deviation from its quartiles; NaN where nothing is usable."""
    ordered = np.ascontiguousarray(np.where(usable, values, np.nan).T)
    ordered.sort()
    position = np.maximum(np.count_nonzero(usable, axis=0) - 1, 0) * np.array([[0.25], [0.5], [0.75]])
    below, above = (ordered[np.arange(len(ordered)), edge(position).astype(int)] for edge in (np.floor, np.ceil))
    low, middle, high = below + (above.astype(float) - below) * (position % 1)
    return middle, (high - low) / IQR_PER_SIGMA


def trust(deviation: Floats, sigma: Floats | float) -> Floats:
    """Weights that are 1 out to 4 sigma, so that clean data are averaged linearly, and fall to 0 at 6 sigma."""
    weight = np.abs(deviation) * np.asarray(-0.5 / np.maximum(sigma, 1e-7), deviation.dtype)
    weight += 3
    return np.clip(weight, 0, 1, out=weight)


@np.errstate(all="ignore")  # anything may lie under a flag, and empty channels give NaN
def solve_bandpass(data: Floats, measured: Mask, restored: Mask) -> Bandpass:
    """The bandpass of total-power data [cycle, channel]. Restored samples have no effect on that of measured ones."""
    nchan = data.shape[1]
    level = _levels(data, measured)
    flat = data / level[:, None].astype(data.dtype)
    start, scatter = median_and_scatter(flat, measured)
    scatter /= start
    count = np.count_nonzero(measured, axis=0)
    good = (count >= MIN_CYCLES) & (start > 0) & (scatter < MAX_SCATTER)
    if np.count_nonzero(good) <= 0.5 * np.count_nonzero(count >= MIN_CYCLES):
        return Bandpass(*np.full((2, nchan), np.nan))

    usable = measured & good
    start = start.astype(data.dtype)
    residual = np.where(usable, flat / start - 1, 0)
    weight = trust(residual, np.fmax(scatter, np.median(scatter[good])))
    weight *= usable
    shapes = legendre.legvander(np.linspace(-1, 1, nchan), min(CYCLE_ORDER, nchan // 8))
    offset, coefficients = _fit(residual, weight, shapes.astype(data.dtype))
    coefficients[:, 0] += 1
    coefficients *= level[:, None]
    receiver = np.where(good, start * (1 + offset), np.nan)
    mean_cycle = shapes @ np.average(coefficients, axis=0, weights=_steadiness(level, weight.sum(axis=1)))

    filled = np.count_nonzero(restored, axis=0)
    starved = np.flatnonzero((filled > 0) & ((filled > MOSTLY_RESTORED * count) | (count < MIN_CYCLES)))
    other = receiver.copy()
    if starved.size:
        known = (measured | restored)[:, starved] & weight.any(axis=1)[:, None]
        ratio = np.where(known, data[:, starved] / (coefficients @ shapes[starved].T), 0)
        mean = ratio.sum(axis=0) / known.sum(axis=0)
        other[starved] = np.where(mean > 0, mean, np.nan)
    return Bandpass(receiver * mean_cycle, other * mean_cycle)


def _levels(data: Floats, measured: Mask) -> Floats:
    """Each cycle's power relative to the usual, roughly, from some of the channels."""
    some = np.s_[:, :: max(1, data.shape[1] // 96)]
    spectrum = median_and_scatter(data[some], measured[some])[0]
    level = median_and_scatter((data[some] / spectrum).T, (measured[some] & (spectrum > 0)).T)[0]
    return np.where(level > 0, level, 1)


def _fit(residual: Floats, weight: Floats, shapes: Floats) -> tuple[Floats, Floats]:
    """Weighted least squares for residual = offset[channel] + coefficients[cycle] @ shapes.T, by turns."""
    order = shapes.shape[1]
    products = (shapes[:, :, None] * shapes[:, None, :]).reshape(len(shapes), -1)
    # The small ridge settles cycles that have too few channels to fix a curve.
    inverse = np.linalg.inv((weight @ products).reshape(-1, order, order) + 1e-2 * np.eye(order))
    weighted = weight * residual
    by_cycle, by_channel = weighted @ shapes, weighted.sum(axis=0)
    total = np.maximum(weight.sum(axis=0), 1e-9)
    offset = np.zeros_like(by_channel)
    for _ in range(6):
        coefficients = np.einsum("tij,tj->ti", inverse, by_cycle - weight @ (offset[:, None] * shapes))
        offset = (by_channel - np.sum((coefficients.T.astype(weight.dtype) @ weight) * shapes.T, axis=0)) / total
    return offset.astype(float), coefficients


def _steadiness(level: Floats, coverage: Floats) -> Floats:
    """Weights [cycle] that leave out bright sources and cycles that are mostly missing."""
    covered = coverage >= 0.5 * np.median(coverage[coverage > 0])
    middle, scatter = median_and_scatter(level[:, None], covered[:, None])
    return trust(level - middle, scatter) * covered
