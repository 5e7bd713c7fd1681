import numpy as np
import pytest
from sklearn.decomposition import FastICA

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner

METHODS = ["poly", "svd", "ica"]


def band(nchan):
    return np.linspace(800e6, 820e6, nchan)


def sky(rng, shape, levels=(1e5, 1e3, 1e2)):
    """A quadratic foreground of one mode a level, and a signal of unit variance."""
    x = np.linspace(-1, 1, shape[1])
    modes = [level * rng.normal(1, 0.3, (shape[0], 1)) * x**power for power, level in enumerate(levels)]
    return sum(modes), rng.standard_normal(shape)


def gaps(rng, shape, blocks=12):
    missing = rng.random(shape) < 0.05
    missing[:, rng.choice(shape[1], 3)] = True
    for row, column in rng.integers(0, shape, (blocks, 2)):
        missing[row : row + shape[0] // 4, column : column + shape[1] // 8] = True
    return missing


def residual(cleaner, data, weight=None, window=None):
    weight = np.ones(data.shape, bool) if weight is None else weight
    fit = cleaner.fit(data, weight, band(data.shape[1]), window)
    return np.where(fit.covered & (weight > 0), data - fit.model(), np.nan)


def truncated(data, rank):
    left, strength, right = np.linalg.svd(data, full_matrices=False)
    return left[:, :rank] * strength[:rank] @ right[:rank]


@pytest.mark.parametrize("shape", [(60, 40), (40, 300), (300, 420)])
def test_svd_is_the_truncated_svd(shape):
    data = sum(sky(np.random.default_rng(1), shape))
    fit = Cleaner(nmodes=4).fit(data, np.ones(shape, bool), band(shape[1]))
    np.testing.assert_allclose(fit.model(), truncated(data, 4), atol=5e-3)
    np.testing.assert_allclose(fit.eigenvalues, np.linalg.svd(data)[1][:4] ** 2 / data.size, rtol=1e-4)
    np.testing.assert_allclose(fit.modes @ fit.modes.T / shape[1], np.eye(4), atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_a_faint_signal_survives_gaps_in_a_bright_foreground(method, seed):
    rng = np.random.default_rng(seed)
    foreground, signal = sky(rng, (200, 160))
    missing = gaps(rng, signal.shape)
    left = residual(Cleaner(method, nmodes=3), (foreground + signal).astype("f4"), ~missing)
    assert np.array_equal(np.isnan(left), missing)
    # A fit of p parameters to n samples takes p / n of the signal's variance with it: here 0.025 to 0.055.
    assert np.nanmean((left - signal) ** 2) < 0.07


@pytest.mark.parametrize("method", METHODS)
def test_what_lies_under_a_flag_never_matters(method):
    rng = np.random.default_rng(2)
    data = sum(sky(rng, (50, 40)))
    missing = gaps(rng, data.shape)
    first, *others = (
        residual(Cleaner(method, nmodes=4), np.where(missing, bad, data), ~missing) for bad in (0, 1e30, np.nan)
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-20, -1.0, 1e20])
def test_unit_byte_order_and_channel_order_do_not_matter(method, unit):
    rng = np.random.default_rng(3)
    data = sum(sky(rng, (50, 40)))
    usable, cleaner = ~gaps(rng, data.shape), Cleaner(method, nmodes=3)
    other = (data * unit).astype(">f8")[:, ::-1]
    other.flags.writeable = False
    turned = residual(cleaner, other, usable[:, ::-1])[:, ::-1] / unit
    np.testing.assert_allclose(turned, residual(cleaner, data, usable), atol=1e-3)


def test_an_exact_quadratic_in_hz_leaves_round_off_and_a_short_row_is_not_fitted():
    freq = band(64)
    data = np.tile(3 + 2e-9 * freq + 1e-17 * freq**2, (3, 1))
    data[0, 7] = data[1, 2:] = np.nan
    fit = Cleaner("poly").fit(data, np.ones(data.shape, bool), freq)
    assert fit.spectra.tolist() == [True, False, True]
    assert np.nanmax(np.abs(data - fit.model())[fit.spectra]) < 1e-12


@pytest.mark.parametrize("order", [0, 2, 8])
def test_polynomials_agree_with_numpy_for_any_weights(order):
    rng = np.random.default_rng(4)
    data = sum(sky(rng, (20, 120)))
    weight = rng.uniform(0.1, 3, data.shape) * ~gaps(rng, data.shape)
    weight[3, 30:] = 0  # a quarter of the band: hopeless for the normal equations at a high order
    for row, left, weights in zip(data, residual(Cleaner("poly", order), data, weight), weight, strict=True):
        freq, row, left, weights = (values[weights > 0] for values in (band(120), row, left, weights))
        expected = np.polynomial.Chebyshev.fit(freq, row, order, w=np.sqrt(weights))(freq)
        np.testing.assert_allclose(left, row - expected, atol=1e-3)


def test_separable_weights_give_the_svd_of_the_scaled_data_and_others_come_close_by():
    rng = np.random.default_rng(5)
    data = sum(sky(rng, (80, 30)))
    root = np.outer(rng.uniform(0.2, 2, 80), rng.uniform(0.5, 2, 30))
    expected = data - truncated(data * root, 3) / root
    np.testing.assert_allclose(residual(Cleaner(nmodes=3), data, root**2), expected, atol=1e-5)
    nearly = root**2 * rng.uniform(1, 1.001, root.shape)
    np.testing.assert_allclose(residual(Cleaner(nmodes=3), data, nearly), expected, atol=2e-3)


def test_noisy_samples_of_low_weight_do_not_become_modes():
    rng = np.random.default_rng(6)
    foreground, signal = sky(rng, (200, 60), levels=(1e5, 10))
    noise = np.where(rng.random(signal.shape) < 0.05, 300.0, 1.0)
    left = residual(Cleaner(nmodes=2), foreground + signal * noise, noise**-2)
    assert np.mean((left - signal)[noise == 1] ** 2) < 0.06


def test_ica_leaves_what_scikit_learn_leaves_and_finds_the_sources():
    rng = np.random.default_rng(7)
    sources = np.column_stack([rng.laplace(size=3000), rng.uniform(-2, 2, 3000)])
    spectra = np.stack([(band(30) / 810e6) ** -20, np.cos(np.arange(30) / 9)])
    data = 100 + sources @ spectra + 0.01 * rng.standard_normal((3000, 30))
    fit = Cleaner("ica", nmodes=2).fit(data, np.ones(data.shape, bool), band(30))
    peer = FastICA(2, random_state=0)
    np.testing.assert_allclose(fit.model(), peer.inverse_transform(peer.fit_transform(data)), atol=1e-8)
    assert np.abs(np.corrcoef(sources.T, fit.amplitudes[:, 1:].T)[:2, 2:]).max(1).min() > 0.995


@pytest.mark.parametrize(("dtype", "signal"), [("f8", 0.0), ("f4", 1.0)])
def test_ica_of_rank_deficient_data_is_finite_repeatable_and_equal_to_svd(dtype, signal):
    foreground, noise = sky(np.random.default_rng(8), (120, 40), levels=(1e5, 1e4))
    data = (foreground + signal * noise).astype(dtype)
    data[:, 11] = 0
    left = residual(Cleaner("ica", nmodes=4), data)
    assert np.std(left) == pytest.approx(0.9 * signal, rel=0.05, abs=1e-8)
    np.testing.assert_array_equal(left, residual(Cleaner("ica", nmodes=4), data))
    np.testing.assert_allclose(left, residual(Cleaner("svd", nmodes=4, center=True), data), atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0.0, 7.0])
@pytest.mark.parametrize("shape", [(30, 20), (270, 260)])
@pytest.mark.parametrize("holes", [0, 0.1])
def test_constant_data_leave_nothing(method, value, shape, holes):
    usable = np.random.default_rng(0).random(shape) >= holes
    assert np.abs(residual(Cleaner(method, nmodes=4), np.full(shape, value), usable)[usable]).max() < 1e-8


@pytest.mark.parametrize("method", METHODS)
def test_a_line_outside_the_window_is_kept_and_spoils_nothing(method):
    rng = np.random.default_rng(9)
    foreground, signal = sky(rng, (400, 80))
    line, window = np.zeros(signal.shape), np.ones(80, bool)
    line[17, 30:36], window[28:38] = 50, False
    left = residual(Cleaner(method, nmodes=3), foreground + signal + line, window=window)
    assert left[17, 30:36].mean() == pytest.approx(50, abs=2)
    assert np.std((left - signal)[:, window]) < 0.25


@pytest.mark.parametrize("method", ["svd", "ica"])
def test_spectra_and_channels_that_the_modes_would_fit_exactly_get_no_model(method):
    data = sum(sky(np.random.default_rng(10), (30, 20)))
    usable = np.ones(data.shape, bool)
    usable[5, 4:] = usable[4:, 9] = False
    fit = Cleaner(method, nmodes=4).fit(data, usable, band(20))
    assert (np.flatnonzero(~fit.spectra).tolist(), np.flatnonzero(~fit.channels).tolist()) == ([5], [9])
    assert not Cleaner(method, nmodes=4).fit(data[:4], usable[:4], band(20)).covered.any()


@pytest.mark.parametrize("bad", [{"method": "pca"}, {"order": -1}, {"nmodes": -1}, {"nmodes": 1000}, {"seed": -1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(TaskError, match=next(iter(bad))):
        Cleaner(**bad)
