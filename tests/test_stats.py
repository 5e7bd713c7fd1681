"""The robust statistics, against numpy's and astropy's."""

import warnings

import astropy.stats
import numpy as np
import pytest

from parkes_im.stats import median_and_std, quantile


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((30, 9)) < 0.3, np.nan, rng.normal(5, 2, (30, 9)))
    values[4], values[:, 2] = np.nan, np.nan
    return values


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("share", [0, 0.3, 0.5, 1])
def test_quantiles_are_numpys(values, share, axis):
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanquantile(values, share, axis)
    assert quantile(values, share, axis) == pytest.approx(expected, nan_ok=True)


def test_the_robust_deviation_is_astropys(values):
    with warnings.catch_warnings(action="ignore"):
        expected = astropy.stats.mad_std(values, axis=0, ignore_nan=True)
    assert median_and_std(values, 0)[1] == pytest.approx(expected, rel=1e-5, nan_ok=True)
