"""A waterfall's smooth model: its mean spectrum, and a polynomial in frequency for each cycle."""

import math
from itertools import pairwise, product, starmap
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

ORDER = 2  # that of the paper's foreground model
LARGEST = (1024, 2048)  # the most cycles and channels that share a fit
# In each round, how many samples' weight holds a cycle's slope and curvature where they were. This keeps them tame
# when a burst leaves few channels. They are held fast at first, so that what all cycles share goes to the spectrum.
_DAMPING = (1e12,) * 6 + (4.0,) * 4


class Flat(NamedTuple):
    """A waterfall as `smooth + scale * residual`."""

    smooth: Floats  # [cycle, channel]
    scale: Floats  # [channel]
    residual: Floats  # of unit rms where measured, and zero where missing


def flatten(data: Floats, missing: Mask, order: int = ORDER) -> Flat:
    """Fit the measured samples. Channels and cycles that have none are bridged by straight lines.

    Data of one sign are total power, whose spectrum multiplies the polynomials and the noise. Otherwise it is added.
    """
    data, known = np.where(missing, 0, data).astype(float), (~missing).astype(float)
    total_power = data.min() >= 0 or data.max() <= 0
    cycles, channels, tiny = known.sum(1) > 0, known.sum(0) > 0, np.finfo(float).tiny
    basis = legvander(np.linspace(-1, 1, data.shape[1]), order)
    terms: Floats = np.zeros((len(data), order + 1))
    scale: Floats = np.ones(data.shape[1])
    for damping in _DAMPING:  # least squares, for the spectrum and the polynomials in turn
        if total_power:
            gain = terms + np.eye(order + 1)[0]
            total, count = (data.T @ gain * basis).sum(1), (known.T @ _pairs(gain) * _pairs(basis)).sum(1)
        else:
            total, count = data.sum(0) - (known.T @ terms * basis).sum(1), known.sum(0)
        spectrum = bridge(total / (count + tiny), channels)
        scale = spectrum if total_power else scale
        weighted = basis * (scale / (np.mean(scale**2) + tiny))[:, None]
        ridge = np.diag([1e-9] + [damping] * order)
        normal = (known @ _pairs(weighted)).reshape(-1, *ridge.shape) * np.mean(scale**2) + ridge
        projected = data @ weighted - known @ (weighted * spectrum[:, None]) + terms @ ridge
        terms = np.linalg.solve(normal, projected[..., None])[..., 0]
    smooth = spectrum + np.stack([bridge(term, cycles) for term in terms.T], axis=1) @ basis.T * scale
    residual = np.divide(known * (data - smooth), abs(scale), out=np.zeros(data.shape), where=scale != 0)
    rms = np.sqrt(np.square(residual).sum() / max(known.sum(), 1))
    return Flat(smooth, rms * abs(scale), residual / (rms or 1))


def flattened(data: Floats, missing: Mask) -> Floats:
    """The residual of a waterfall of any size, fitted in equal parts of at most `LARGEST`."""
    residual = np.empty(data.shape, np.float32)
    edges = (
        np.linspace(0, n, math.ceil(n / most) + 1).astype(int) for n, most in zip(data.shape, LARGEST, strict=True)
    )
    for part in product(*(starmap(slice, pairwise(ends)) for ends in edges)):
        residual[part] = flatten(data[part], missing[part]).residual
    return residual


def _pairs(rows: Floats) -> Floats:
    """Each row's outer product with itself, as a row."""
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
