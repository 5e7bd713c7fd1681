"""The bandpass of a waterfall: its mean spectrum, unmoved by gaps, leftover RFI or sources that cross the beam.

A plain average over each channel's unflagged cycles would see a different part of the sky and of the gain's drift in
each channel, and so print the flags into the spectrum. Here each cycle has a spectrum of its own (a quadratic, and
any ripple that is seen to drift), fitted with the bandpass, and every channel is referred to the same cycles.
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
MAX_RIPPLES, RIPPLE_CYCLES, BINS = 4, 160, 64  # spectra that drift are sought on this many cycles and bins
LEAST_NOISE = 1e-5  # of the level, in a sample: no radiometer is quieter
RIDGE = 1e-2  # in samples: settles cycles that have too few channels to fix a curve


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
    sigma = np.fmax(scatter, np.median(scatter[good]))
    weight = trust(residual, sigma)
    weight *= usable
    shapes = legendre.legvander(np.linspace(-1, 1, nchan), min(CYCLE_ORDER, nchan // 8))
    some = np.s_[:: -(-len(data) // RIPPLE_CYCLES)]
    shapes = np.hstack([shapes, _ripples(residual[some], weight[some], sigma, shapes)])
    offset, coefficients = _fit(residual, weight, shapes.astype(data.dtype))
    coefficients[:, 0] += 1
    coefficients *= level[:, None]
    receiver = np.where(good, start * (1 + offset), np.nan)
    mean_cycle = shapes @ np.average(coefficients, axis=0, weights=_steadiness(level, weight.sum(axis=1)))

    filled = np.count_nonzero(restored, axis=0)
    starved = np.flatnonzero((filled > 0) & ((filled > MOSTLY_RESTORED * count) | (count < MIN_CYCLES)))
    other = receiver.copy()
    if starved.size:
        known = (measured | restored)[:, starved] & weight.any(axis=1, keepdims=True)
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
    inverse = np.linalg.inv(_normal(weight, shapes))
    weighted = weight * residual
    by_cycle, by_channel = weighted @ shapes, weighted.sum(axis=0)
    total = np.maximum(weight.sum(axis=0), 1e-9)
    offset, share = np.zeros_like(by_channel), weight.sum(axis=1) / total.sum()
    for _ in range(6):
        coefficients = np.einsum("tij,tj->ti", inverse, by_cycle - weight @ (offset[:, None] * shapes))
        coefficients -= share @ coefficients  # the mean belongs to the offset, or the ridge would pull gaps off it
        offset = (by_channel - np.sum((coefficients.T.astype(weight.dtype) @ weight) * shapes.T, axis=0)) / total
    return offset.astype(float), coefficients


def _normal(weight: Floats, basis: Floats) -> Floats:
    """The normal matrix of each row of `weight`."""
    order = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
    return (weight @ products).reshape(-1, order, order) + RIDGE * np.eye(order)


def _ripples(residual: Floats, weight: Floats, sigma: Floats, shapes: Floats) -> Floats:
    """Spectra [channel, mode], beyond `shapes`, whose strength changes from cycle to cycle more than noise explains."""
    nchan = len(shapes)
    channel = np.arange(nchan)
    weight = weight * ((sigma.min() + 1e-7) / (sigma + 1e-7)).astype(weight.dtype) ** 2
    total = weight.sum(axis=0, dtype=float)
    live = np.flatnonzero(total > 0)
    starts = live[np.unique(live * BINS // nchan, return_index=True)[1]]
    if min(len(weight), starts.size) < 6 * MAX_RIPPLES:
        return np.empty((nchan, 0))
    offset, coefficients = _fit(residual, weight, shapes.astype(weight.dtype))
    left = weight * (residual - offset - coefficients @ shapes.T)
    depth, binned = (np.add.reduceat(part, starts, axis=1).astype(float) for part in (weight, left))
    binned /= np.maximum(depth, 1e-9)
    means = np.add.reduceat(total[:, None] * np.column_stack([channel, shapes]), starts) / depth.sum(axis=0)[:, None]
    modes = _drifting_modes(binned, depth, means[:, 1:])
    return np.reshape([np.interp(channel, means[:, 0], mode) for mode in modes.T], (-1, nchan)).T


def _drifting_modes(binned: Floats, depth: Floats, smooth: Floats) -> Floats:
    """Significant modes [bin, mode] of what `smooth` left, scaled so that RIDGE acts on them as a Wiener filter.

    Gaps in a strong mode look like further modes, so each is sought in what the stronger ones leave.
    """
    (few, many), order = sorted(binned.shape), smooth.shape[1]
    # The threshold of Gavish & Donoho (2014) for an unknown level of noise.
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], few / many) ** 2
    shapes, offset, coefficients = smooth, np.zeros_like(binned[0]), np.zeros_like(binned[:, :order])
    for _ in range(MAX_RIPPLES):
        left = (binned - offset - coefficients @ shapes.T) * np.sqrt(depth)
        power, vectors = np.linalg.eigh(left.T @ left)
        usual = max(float(np.median(power[-few:])), LEAST_NOISE**2 * many)
        if power[-1] < threshold * usual:
            break
        coefficients = np.column_stack([coefficients, left @ vectors[:, -1]])
        for _ in range(3):  # the modes and their time series, by turns
            basis = np.linalg.qr(np.column_stack([np.ones(len(left)), coefficients[:, order:]]))[0] * np.sqrt(len(left))
            projected = (depth * (binned - coefficients[:, :order] @ smooth.T)).T @ basis
            modes = np.linalg.solve(_normal(depth.T, basis), projected[..., None])[:, 1:, 0]
            shapes = np.hstack([smooth, modes * np.sqrt(RIDGE * many / usual)])
            offset, coefficients = _fit(binned, depth, shapes)
    return shapes[:, order:]


def _steadiness(level: Floats, coverage: Floats) -> Floats:
    """Weights [cycle] that leave out bright sources and cycles that are mostly missing."""
    covered = coverage >= 0.5 * np.median(coverage[coverage > 0])
    middle, scatter = median_and_scatter(level[:, None], covered[:, None])
    return trust(level - middle, scatter) * covered
