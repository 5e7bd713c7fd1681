import itertools

import numpy as np
import pytest
from scipy import ndimage

from parkes_im import kernels
from parkes_im.flagging.search import jumps, runs
from parkes_im.flagging.search.regression import regress


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("share", [0, 0.16, 0.5, 1])
def test_quantiles_agree_with_numpy_and_scipy(rng, share):
    values = rng.integers(-10, 10, size=(9, 50)).astype("f4")
    for mode in "mirror", "nearest":
        expected = ndimage.rank_filter(values[0], round(share * 10), 11, mode=mode)
        np.testing.assert_array_equal(kernels.running_quantile(values[0], 11, share, mode == "mirror"), expected)
    values[values == 5] = np.nan
    for columns in values, values.T:
        found = kernels.ranked(kernels.sort_columns(columns.copy()), share)
        np.testing.assert_allclose(found, np.nanquantile(columns, share, axis=0), 1e-6)
    series = np.append(1e3 * rng.standard_cauchy(101), np.nan).astype("f4")
    assert kernels.quantile(series, share) == pytest.approx(np.nanquantile(series, share), rel=1e-4)


def test_regression_agrees_with_numpy(rng):
    basis = (rng.standard_normal((4, 200)) + 1).astype("f4")
    values, masked = rng.standard_normal((3, 4)).astype("f4") @ basis, rng.random((3, 200)) < 0.3
    expected = [np.linalg.lstsq(basis.T[~hidden], row[~hidden])[0] for row, hidden in zip(values, masked, strict=True)]
    np.testing.assert_allclose(
        regress(values + 99 * masked.astype("f4"), masked, np.full(3, 1e3, "f4"), basis), expected, atol=0.01
    )


def test_runs_are_the_best_of_all_labellings(rng):
    scores = rng.integers(-20, 36, (10, 64)).astype(np.int8)
    labels = np.array(list(itertools.product([0, 1], repeat=10)))
    costs = 16 * np.abs(np.diff(labels)).sum(1) + 8 * (labels[:, 0] + labels[:, -1])
    merits = labels @ (scores - 8.0) - costs[:, None] - 1e-3 * labels.sum(1)[:, None]
    found = runs.weigh_runs(scores, scores, 1.0, 2.0, 0.0, True) == runs.FOUND
    np.testing.assert_array_equal(found, labels[merits.argmax(0)].T)


def test_transposition(rng):
    scores = rng.integers(-128, 128, (48, 80)).astype(np.int8)
    np.testing.assert_array_equal(runs._transposed(scores), scores.T)


def test_prediction_agrees_with_a_dense_solution(rng):
    values, free = rng.standard_normal(40), rng.random(40) < 0.4
    bands = jumps._precision(np.array([0.2, -0.3, 0.5, 1]), rng.uniform(1, 2, 37))
    upper = sum(np.diag(band[: 40 - lag], lag) for lag, band in enumerate(bands))
    precision = upper + np.triu(upper, 1).T
    covariance = np.linalg.inv(precision[free][:, free])
    expected = -covariance @ precision[free][:, ~free] @ values[~free]
    variance = jumps._predict(values, free, bands)
    np.testing.assert_allclose(values[free], expected, atol=1e-6)
    np.testing.assert_allclose(variance[free], covariance.diagonal(), 1e-6)
