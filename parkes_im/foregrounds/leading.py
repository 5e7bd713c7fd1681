"""The first few singular vectors of a matrix, at a tenth of the cost of them all."""

import numpy as np

from parkes_im.scan import Floats

_DENSE_SIDE = 256  # up to here a full eigendecomposition is cheaper than iterating
_CHECK_EVERY = 4


def leading_vectors(matrix: Floats, count: int, tolerance: float) -> tuple[Floats, Floats]:
    """The first right singular vectors [column, count], and their singular values."""
    wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    vectors = _lanczos(tall, count, tolerance) if tall.shape[1] > max(_DENSE_SIDE, 16 * count) else None
    if vectors is None:
        vectors = np.linalg.eigh(tall.T @ tall)[1][:, : -count - 1 : -1]
    # Squaring the matrix costs half the digits. One pass through the matrix itself wins them back.
    left, strength, _ = np.linalg.svd(tall @ vectors, full_matrices=False)
    return (left if wide else np.linalg.qr(tall.T @ left)[0]), strength


def _lanczos(tall: Floats, count: int, tolerance: float) -> Floats | None:
    """The leading eigenvectors of tall.T @ tall, or None if they do not settle.

    ARPACK does the same, but importing it takes as long as this does for an hour of a survey.
    """
    side, rng = tall.shape[1], np.random.default_rng(0)
    steps, rounding = min(side // 2, 200 + 16 * count), 4 * np.finfo(tall.dtype).eps
    basis, projected = np.zeros((steps + 1, side)), np.zeros((steps, steps))
    basis[0] = _unit_beyond(basis[:0], rng.standard_normal((side,)))
    for size in range(1, steps + 1):
        known = basis[:size]
        image = (tall @ known[-1].astype(tall.dtype)) @ tall
        projected[size - 1, :size] = overlap = known @ image
        rest = image - overlap @ known
        leak = np.linalg.norm(rest)
        exhausted = leak <= rounding * np.linalg.norm(overlap)
        basis[size] = _unit_beyond(known, rng.standard_normal((side,)) if exhausted else rest)
        if size > count and size % _CHECK_EVERY == 0:
            values, vectors = (part[..., : -count - 1 : -1] for part in np.linalg.eigh(projected[:size, :size]))
            if (leak * np.abs(vectors[-1]) <= np.maximum(tolerance * values, rounding * values[0])).all():
                return (known.T @ vectors).astype(tall.dtype)
    return None


def _unit_beyond(basis: Floats, vector: Floats) -> Floats:
    vector = vector - (basis @ vector) @ basis
    return vector / np.linalg.norm(vector)
