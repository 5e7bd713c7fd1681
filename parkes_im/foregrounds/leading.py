"""The first few singular vectors of a matrix, at a tenth of the cost of them all."""

import numpy as np

from parkes_im.scan import Floats

_SMALL_SIDE = 48  # up to here all the eigenvectors cost little more than a few
_DENSE_SIDE = 256  # up to here an eigendecomposition is cheaper than iterating


def leading_vectors(matrix: Floats, count: int, tolerance: float) -> tuple[Floats, Floats]:
    """The first right singular vectors [column, count], and their singular values.

    With no `tolerance` they are exact to rounding, so that even a minute change in the matrix changes them rightly.
    """
    wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    if tall.shape[1] > max(_DENSE_SIDE, 16 * count) and tall.any():
        from scipy.sparse.linalg import svds

        start = np.random.default_rng(0).standard_normal(tall.shape[1:]).astype(tall.dtype)
        vectors = svds(tall, count, tol=np.sqrt(tolerance), v0=start, return_singular_vectors="vh")[2].T
    elif not tolerance:
        vectors = np.linalg.svd(np.linalg.qr(tall, "r"))[2][:count].T
    elif (side := tall.shape[1]) > max(_SMALL_SIDE, 4 * count):
        from scipy.linalg import eigh

        vectors = eigh(tall.T @ tall, subset_by_index=(side - count, side - 1), driver="evr", check_finite=False)[1]
    else:
        vectors = np.linalg.eigh(tall.T @ tall)[1][:, : -count - 1 : -1]
    # Squaring the matrix costs half the digits. One pass through the matrix itself wins them back.
    left, strength, _ = np.linalg.svd(tall @ vectors, full_matrices=False)
    return (left if wide else np.linalg.qr(tall.T @ left)[0]), strength
