import itertools

import numpy as np
import pytest
from scipy import ndimage

from parkes_im.flagging import kernels
from parkes_im.flagging.modes import regress
from parkes_im.flagging.runs import FREQUENCY, Search, _weigh
from parkes_im.flagging.statistics import quantile, running_quantile


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("share", [0, 0.16, 0.5, 1])
def test_quantiles_agree_with_numpy_and_scipy(rng, share):
    values = rng.integers(20, size=(9, 50)).astype("f4")
    expected = ndimage.rank_filter(values[0], round(share * 10), 11, mode="mirror")
    np.testing.assert_array_equal(running_quantile(values[0], 11, share), expected)
    values[values < 5] = np.nan
    np.testing.assert_allclose(quantile(values, share), np.nanquantile(values, share, axis=1), rtol=1e-6)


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
    np.testing.assert_array_equal(_weigh(scores, 1, 2, 0) == kernels.FOUND, labels[merits.argmax(0)].T)


def test_transposition(rng):
    scores = rng.integers(-128, 128, (48, 80)).astype(np.int8)
    np.testing.assert_array_equal(Search(scores, 4.5, (1, 1)).scores(FREQUENCY), scores.T)
