"""Patterns that span the band and come and go in time, such as fine ripple that drifts or a nodding beam."""

import numpy as np

from parkes_im.flagging.statistics import scatter
from parkes_im.scan import Floats, Mask

CANDIDATES = 8
FEWEST_CYCLES = 32
BREADTH = 0.35  # least ratio of a spectrum's median size to its rms: 1 for a sine wave, near 0 for a band of RFI


def broad_modes(residual: Floats, missing: Mask) -> Floats | None:
    """A low-rank model of the residual that RFI has little say in, or None if it has no broad pattern."""
    if min(residual.shape) < FEWEST_CYCLES:
        return None
    gaps = np.where(missing, np.float32(np.nan), np.float32(0))
    weights = _weights(residual, gaps)
    spectra = _broad_spectra(weights * residual)
    if not spectra.size:
        return None
    for _ in range(5):
        amounts = _regress(residual, weights, spectra)
        with_constant = np.column_stack([amounts, np.ones(len(amounts), np.float32)])
        spectra, offsets = np.hsplit(_regress(residual.T, weights.T, with_constant), [-1])
        model = amounts @ spectra.T
        left = residual - model
        left -= offsets.T
        weights = _weights(left, gaps)
        residual = residual - offsets.T
    return model


def _weights(left: Floats, gaps: Floats) -> Floats:
    marked = left + gaps
    return (np.abs(marked) < 3.5 * max(scatter(marked), 0.5)).astype(np.float32)


def _broad_spectra(values: Floats) -> Floats:
    """Those of the leading spectra [channel, mode] that are broad and stand above the noise."""
    values -= values.mean(0)
    basis = values[np.linspace(0, len(values) - 1, CANDIDATES + 4).astype(int)].T
    for _ in range(3):
        basis = np.linalg.qr(values.T @ (values @ basis))[0]
    _, strengths, turn = np.linalg.svd(values @ basis, full_matrices=False)
    spectra = (basis @ turn.T)[:, :CANDIDATES]
    broad = np.median(np.abs(spectra), axis=0) * np.sqrt(len(spectra)) > BREADTH
    return spectra[:, broad & (strengths[:CANDIDATES] > 2 * np.sqrt(values.shape).sum())]


def _regress(values: Floats, weights: Floats, basis: Floats) -> Floats:
    """The weighted least-squares coefficients [row, mode] of each row on a basis [column, mode]."""
    rank = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
    ridge = np.diag(1e-3 * np.square(basis).sum(0) + 1e-12)
    normal = (weights @ products).reshape(-1, rank, rank) + ridge
    return np.linalg.solve(normal, ((weights * values) @ basis)[..., None])[..., 0].astype(np.float32)
