"""The compiled least squares and medians, against NumPy's."""

import numpy as np
import pytest

from parkes_im.baseline.modes import Basis
from parkes_im.baseline.solver import Solver
from parkes_im.kernels import column_medians


@pytest.mark.parametrize("size", [1, 2, 3, 7, 16, 17, 48, 301])
def test_column_medians_leave_out_what_is_missing(size):
    rng = np.random.default_rng(size)
    values = np.where(rng.random((size, 37)) < 0.3, np.nan, rng.standard_normal((size, 37))).astype("f4")
    values[:, 5] = np.nan
    expected = np.ma.median(np.ma.masked_invalid(values), 0).filled(np.nan)
    assert column_medians(values) == pytest.approx(expected, nan_ok=True, abs=1e-6)


@pytest.mark.parametrize("order", range(6))
def test_the_fit_is_the_least_squares_one(order):
    rng, modes = np.random.default_rng(order), Basis(50, order).modes
    values, weight = rng.standard_normal((12, 50)), rng.uniform(0.5, 2, (12, 50)) * (rng.random((12, 50)) > 0.2)
    design, scale = np.hstack([np.tile(np.eye(50), (12, 1)), np.kron(np.eye(12), modes.T)]), np.sqrt(weight).ravel()
    expected = design @ np.linalg.lstsq(design * scale[:, None], values.ravel() * scale, rcond=1e-5)[0]
    solver = Solver(weight, modes)
    mean, amplitudes = solver.fit(values, sweeps=30)
    assert (mean + amplitudes @ modes).ravel() == pytest.approx(expected, abs=0.01)
    assert solver.inverse == pytest.approx(np.linalg.inv(solver.normal))
