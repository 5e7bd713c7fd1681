"""Robust statistics of arrays in which NaN stands for a missing value."""

import numpy as np

from parkes_im.scan import Floats, Mask

MAD_TO_SIGMA = 1.4826  # for a Gaussian


def quantile(values: Floats, share: float = 0.5, axis: int = -1) -> Floats:
    """The quantile along an axis, NaN where there is no value. Many times as fast as numpy's nanquantile."""
    ordered = np.array(np.moveaxis(values, axis, -1), order="C")
    ordered.sort()  # NaNs go last
    if not ordered.shape[-1]:
        return np.full(ordered.shape[:-1], np.nan, ordered.dtype)
    rows = ordered.reshape(-1, ordered.shape[-1])
    position, row = share * np.maximum((rows == rows).sum(1) - 1, 0), np.arange(len(rows))
    low, high = rows[row, position.astype(int)], rows[row, np.ceil(position).astype(int)]
    return (low + (position % 1).astype(rows.dtype) * (high - low)).reshape(ordered.shape[:-1])


def mad_std(residual: Floats, axis: int = -1) -> Floats:
    """The standard deviation about zero along an axis, from the median absolute value."""
    return MAD_TO_SIGMA * quantile(np.abs(residual), axis=axis)


def median_and_std(values: Floats, axis: int = -1) -> tuple[Floats, Floats]:
    """The median along an axis, and the robust standard deviation about it."""
    middle = quantile(values, axis=axis)
    return middle, mad_std(values - np.expand_dims(middle, axis), axis)


def outlier_weight(deviation: Floats, sigma: Floats | float) -> Floats:
    """Weights that are 1 out to 4 sigma, so that clean data are averaged linearly, and fall to 0 at 6 sigma."""
    weight = np.abs(deviation) * np.asarray(-0.5 / np.maximum(sigma, 1e-30), deviation.dtype)
    weight += 3
    return np.clip(weight, 0, 1, out=weight)


def thinned(values: Floats, count: int = 64) -> Floats:
    """At most `count` values, evenly spaced along the last axis, as a report needs of a spectrum."""
    size = values.shape[-1]
    return values[..., (np.arange(min(count, size)) * ((size - 1) / max(min(count, size) - 1, 1))).round().astype(int)]


def bridge(values: Floats, known: Mask | None = None) -> Floats:
    """A series with straight lines across its unknown values, which by default are those that are not finite.

    It is level beyond the first and last known value, and zero if none is known.
    """
    known = np.isfinite(values) if known is None else known
    places, gaps = np.flatnonzero(known), np.flatnonzero(~known)
    bridged = values.copy()
    bridged[gaps] = np.interp(gaps, places, values[places]) if places.size else 0
    return bridged
