"""A polynomial in frequency, fitted to each spectrum."""

import numpy as np
from numpy.polynomial.legendre import legvander

from parkes_im.foregrounds.fit import Fit, Sightlines, normal_matrices, solve_damped, strips
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.scan import Floats, Mask

USES = ("order",)

# Normal equations lose this many times the rounding error; past it a spectrum is solved by itself, without them.
_WORST_CONDITION = 1e6


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    """Weighted least squares.

    A spectrum needs more channels than coefficients: with no more, the residual would be zero whatever was observed.
    """
    data, freq, order = lines.data, lines.freq, settings.order
    weight = lines.weight if lines.window.all() else lines.weight * lines.window
    complete = weight.all(1)
    fitted = np.full(len(data), freq.size > order + 1)
    fitted[~complete] = np.count_nonzero(weight[~complete], axis=1) > order + 1
    used = freq[weight.any(0)] if fitted.any() and not complete.any() else freq
    basis = legvander((freq - (used.max() + used.min()) / 2) / (np.ptp(used) / 2 or 1.0), order)
    # Most spectra are weighted alike, and share one solution.
    usual = weight[complete.argmax()]
    root, others = np.sqrt(usual, dtype=float), (weight != usual).any(1)
    inverse = (np.linalg.pinv(basis * root[:, None]) * root).T.copy()
    amplitudes = np.concatenate([data[rows].astype(float) @ inverse for rows in strips(data.shape)])
    if (others := others & fitted).any():
        amplitudes[others] = _fit_each(data[others].astype(float), weight[others], basis)
    return Fit(amplitudes * fitted[:, None], basis.T, fitted, np.ones(freq.size, bool))


def _fit_each(data: Floats, weight: Floats | Mask, basis: Floats) -> Floats:
    normal = normal_matrices(weight.astype(float, copy=False), basis)
    projected = (data * weight) @ basis
    amplitudes = solve_damped(normal, projected)
    amplitudes += solve_damped(normal, projected - np.einsum("iab,ib->ia", normal, amplitudes))
    extremes = np.linalg.eigvalsh(normal)[:, [0, -1]]
    for row in np.flatnonzero(extremes[:, 1] > _WORST_CONDITION * extremes[:, 0]):
        root = np.sqrt(weight[row], dtype=float)
        amplitudes[row] = np.linalg.lstsq(basis * root[:, None], data[row] * root, rcond=1e-15)[0]
    return amplitudes
