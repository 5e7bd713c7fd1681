"""Transfer functions on maps: how they are measured, stored, applied and refused."""

from dataclasses import replace

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.formats.bandpowers import read_bandpowers, read_transfer, write_bandpowers, write_transfer
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid, healpix
from parkes_im.power.amplitude import fit_amplitude
from parkes_im.power.measure import Measurement, residuals
from parkes_im.power.mocks import MockSkies, sampled
from parkes_im.power.pk_settings import FitSettings
from parkes_im.power.recovery import ALL, MockRun, Recovery, transfer_of_maps
from parkes_im.power.settings import MockSettings, SpectrumSettings
from parkes_im.power.transfer import Transfer, apply_transfer

BANDS = SpectrumSettings(deltaell=14, lmax=71)


@pytest.fixture
def measured(sky):
    return Measurement(settings=BANDS).spectrum(
        [sky.cube(sky.smooth[:2], sky.field), sky.cube(sky.smooth[:2] + sky.smooth[2:4], sky.field)]
    )


def table(measured, value, scatter=0.02, **more):
    scatter = np.broadcast_to(scatter, 5)
    return Transfer(bins=measured.bins, recipe=measured.recipe, value=np.array(value), scatter=scatter, mocks=4, **more)


@pytest.mark.parametrize(
    ("value", "scatter", "cause"),
    [
        ([0.1, 0.5, 1.75, 0.6, 0.7], 0.02, r"unphysical T \(1.75"),
        ([0.1, -0.18, 0.6, 0.6, 0.7], 0.02, r"unphysical T \(-0.18"),
        ([0.3, 0.9, 0.4, 0.6, 0.7], [1, 0.8, 0.5, 0.1, 0.1], "noise in 3 of 5 bins"),
        ([0.0] * 5, 0.001, "no signal is left"),
    ],
)
def test_an_unphysical_or_noisy_table_is_refused(measured, value, scatter, cause):
    with pytest.raises(TaskError, match=cause):
        apply_transfer(measured, table(measured, value, scatter))


def test_a_poorly_known_band_is_blank(measured):
    corrected = apply_transfer(measured, table(measured, [0.0, 0.001, 0.5, 0.5, 0.5], [0.01, 0.01, 0.5, 0.01, 0.01]))
    assert np.isnan(corrected.cl[:3]).all()
    assert corrected.cl[3:] == pytest.approx(2 * measured.cl[3:])
    assert corrected.null.cl[3:] == pytest.approx(2 * measured.null.cl[3:])


def test_the_mocks_covariance_is_scaled_to_the_skys_signal(measured):
    """The sky has three times the mocks' power, and so nine times their excess variance."""
    recovered = measured.cl / 3
    excess = np.outer(recovered, recovered) / 100
    transfer = table(measured, [0.5] * 5, 0, injected=2 * recovered, recovered=recovered, excess=excess)
    expected = 4 * (measured.covariance + 9 * excess)
    np.testing.assert_allclose(apply_transfer(measured, transfer).covariance, expected, rtol=1e-6)


def test_a_spectrum_comes_back_from_its_file(measured, tmp_path):
    write_bandpowers(tmp_path / "cl.fits", measured)
    again = read_bandpowers(tmp_path / "cl.fits")
    for name in ("cl", "covariance", "windows", "channel_cl", "channel_weight", "freq", "ell_max", "edges", "unit"):
        np.testing.assert_array_equal(getattr(again, name), getattr(measured, name))
    assert (again.recipe, again.null.err) == (measured.recipe, pytest.approx(measured.null.err))


def test_one_run_serves_each_number_of_modes(tmp_path):
    """Of 12 channels too wide to share any HI, n modes of foreground leave (12 - n) / 12 of it."""
    rng, freq = np.random.default_rng(0), np.linspace(1180e6, 1290e6, 12)
    vectors = healpix(128).pix2vec(np.arange(12 * 128**2))
    grid = HealpixGrid(128, np.flatnonzero(np.abs(vectors - [1, 0, 0]).max(1) < 0.1))
    modes = np.linalg.qr(rng.standard_normal((12, 4)))[0] * [100, 10, 1, 0.1]
    foreground = modes @ rng.standard_normal((4, grid.size))
    halves = [
        Cube.on_grid(grid, foreground + 1e-5 * rng.standard_normal(foreground.shape), freq, beam=1.2, unit="K")
        for _ in range(2)
    ]
    measure = Measurement(settings=SpectrumSettings(deltaell=50, lmax=151), cleaning=CleanSettings())
    write_transfer(tmp_path / "t.fits", transfer_of_maps(halves, measure, MockSettings(nmocks=4), nmodes=(2, 4)))
    tables = read_transfer(tmp_path / "t.fits")
    assert [each.nmodes for each in tables] == [2, 4]
    for each in tables:
        assert each.value[1:].mean() == pytest.approx(1 - each.nmodes / 12, abs=0.06)
        cleaned = residuals(halves, replace(measure, cleaning=CleanSettings(nmodes=each.nmodes)).clean(halves))
        corrected = apply_transfer(Measurement(settings=measure.settings).spectrum(cleaned), tables)
        np.testing.assert_array_equal(corrected.transfer, each.value)
    with pytest.raises(TaskError, match="been through bandpass"):
        transfer_of_maps([half.processed("bandpass") for half in halves], measure, MockSettings())


def test_a_shared_error_does_not_let_the_models_shape_set_the_amplitude(measured):
    """Fitted with its weights, bands that are all above the model would give an amplitude below them all."""
    settings = FitSettings(fitkmax=10)
    measured = replace(measured, freq=np.array([8e8, 8.001e8]))
    fit = fit_amplitude(measured, settings, cosmology="CRIME")
    values = fit.model / fit.scale * np.linspace(1, 1.6, 5)
    exact = replace(measured, cl=values, covariance=np.diag((0.05 * values) ** 2))
    corrected = apply_transfer(exact, table(measured, [1.0] * 5, 0, common_err=0.3))
    found = fit_amplitude(corrected, settings, cosmology="CRIME")
    assert 1 < found.scale < 1.6
    assert (found.scale_err / found.scale, found.significance) == pytest.approx((0.3, 44), rel=0.03)


def test_t_of_two_halves_is_their_mean_rise_where_the_modes_are_mostly_noise():
    """There one pair's own rise is erratic, so the truth is the mean over many draws of the noise."""
    rng, freq = np.random.default_rng(1), np.linspace(1300e6, 1330e6, 16)
    vectors = healpix(128).pix2vec(np.arange(12 * 128**2))
    grid = HealpixGrid(128, np.flatnonzero(np.abs(vectors - [1, 0, 0]).max(1) < 0.07))
    cleaning = CleanSettings(nmodes=5, masksources=False)
    measure = Measurement(settings=SpectrumSettings(deltaell=100, lmax=201), cleaning=cleaning)
    foreground = np.outer(np.linspace(1, 2, 16), rng.standard_normal(grid.size))

    def halves():
        noise = 4e-4 * rng.standard_normal((2, *foreground.shape))
        return [Cube.on_grid(grid, foreground + each, freq, beam=1.0, unit="K") for each in noise]

    run = MockRun(halves(), measure, MockSettings())
    (recovery,), mock = run.recoveries, next(run.skies.draw(range(1)))
    signal, rises = sampled(mock.ideal, recovery.cubes[0]), []
    for _ in range(25):
        cubes = halves()
        changed = [[cube.with_data(cube.data + sign * signal) for cube in cubes] for sign in (1, -1, 0)]
        plus, minus, before = (recovery.statistics[0].values(residuals(each, measure.clean(each))) for each in changed)
        rises.append((plus + minus) / 2 - before)
    outcomes = [Recovery(halves(), measure).outcomes(mock, [signal] * 2, 1, False) for _ in range(12)]
    (transfer,) = recovery.transfers(outcomes, ALL)
    error = np.hypot(np.std(rises, 0) / 5 / transfer.injected, transfer.err)
    assert np.all(np.abs(transfer.value - np.mean(rises, 0) / transfer.injected) < 3 * error)
    assert error[0] < 0.05


def test_t_follows_the_skys_slope_and_not_the_mocks():
    """Cleaning takes the three smoothest of 16 modes, whose share of C_l depends on the spectrum."""
    rng, freq = np.random.default_rng(0), np.linspace(1290e6, 1305e6, 16)
    vectors = healpix(64).pix2vec(np.arange(12 * 64**2))
    grid = HealpixGrid(64, np.flatnonzero(np.abs(vectors - [1, 0, 0]).max(1) < 0.25))
    blank = Cube.on_grid(grid, np.zeros((freq.size, grid.size)), freq, beam=2.0, unit="K")
    hi = sampled(next(MockSkies([blank], blank.beam, grid, seed=9).draw(range(1), [-0.4])).ideal, blank)
    halves = [blank.with_data(hi + 0.1 * hi.std() * rng.standard_normal(hi.shape)) for _ in range(2)]
    cleaning = CleanSettings(method="poly", order=2, masksources=False)
    measure = Measurement(settings=SpectrumSettings(deltaell=40, lmax=81), cleaning=cleaning)
    right, wrong, fitted = (
        transfer_of_maps(halves, measure, MockSettings(nmocks=4, tilt=tilt, tilterr=err))[0]
        for tilt, err in ((-0.4, 0), (0.2, 0), (0.2, 0.5))
    )
    assert (wrong.tilt, wrong.by_tilt) == (0.2, None)
    assert (wrong.value > 1.12 * right.value).all()
    assert fitted.tilt == pytest.approx(-0.4, abs=0.2)
    assert fitted.value[1] == pytest.approx(right.value[1], rel=0.06)
    assert (np.abs(np.log(fitted.value / right.value)) < 2 * np.abs(fitted.by_tilt) / fitted.injected).all()
    slope = np.log(right.value / wrong.value) / 0.6
    assert fitted.by_tilt / fitted.injected == pytest.approx(slope * fitted.tilt_err, rel=0.3)
    measured = measure.spectrum(residuals(halves, measure.clean(halves)))
    assert (apply_transfer(measured, fitted).err > apply_transfer(measured, replace(fitted, by_tilt=None)).err).all()


def test_the_amplitude_of_two_cleaned_maps_says_that_foreground_adds_to_it(measured):
    for recipe, warned in ((measured.recipe, False), ({**measured.recipe, "fgremove": {"nmodes": 2}}, True)):
        power = replace(measured, recipe=recipe)
        fit = fit_amplitude(apply_transfer(power, table(power, [0.5] * 5)), FitSettings(matter="linear"))
        assert ("foreground left in both maps" in str(fit)) == warned
