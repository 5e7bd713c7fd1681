from dataclasses import replace

import numpy as np
import pytest
from astropy.cosmology import Planck18
from scipy import stats

from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.cosmology import PLANCK18
from parkes_im.errors import TaskError
from parkes_im.power.amplitude import fit_amplitude
from parkes_im.power.galaxies import angular_power
from parkes_im.power.pk_settings import FitSettings, PowerSettings
from parkes_im.power.wavenumbers import SpatialPower, spatial_spectra

PLAIN = FitSettings(rsd=False, galbias=1)


def omega_for(kelvin, z):
    return kelvin / (0.1888 * Planck18.h * (1 + z) ** 2 / Planck18.efunc(z))


@pytest.fixture(scope="module")
def crossed(cone, skies):
    return spatial_spectra(cone.cube(skies.maps[0]), skies.galaxies[0], skies.randoms)[0]


@pytest.mark.parametrize("galaxies", [True, False])
def test_the_amplitude_of_known_skies_and_its_error(cone, skies, galaxies):
    rng, weight = np.random.default_rng(0), np.ones(skies.maps[0].shape)
    firsts, seconds = ([cone.noisy(rng, maps, weight) for maps in skies.maps[:48:2]] for _ in range(2))
    pairs = list(zip(firsts, skies.galaxies if galaxies else seconds, strict=False))
    estimator = SpatialPower(*pairs[0], randoms=skies.randoms)
    fits = [fit_amplitude(estimator.measure(*pair), PLAIN, matter=cone.red) for pair in pairs]
    values, error = np.array([fit.value for fit in fits]), np.mean([fit.error for fit in fits])
    assert fits[0].quantity == "Omega_HI b" + " r" * galaxies
    assert values.mean() == pytest.approx(
        omega_for(cone.kelvin, fits[0].redshift), abs=0.7 * error + 0.02 * values.mean()
    )
    assert values.std(ddof=1) == pytest.approx(error, rel=0.35)
    assert 0.5 < np.sum([fit.chi2 for fit in fits]) / np.sum([fit.dof for fit in fits]) < 1.5
    assert 0.1 < fits[0].k_eff < 0.3


@pytest.mark.parametrize("galaxies", [True, False])
def test_the_same_model_is_fitted_to_c_l(cones, galaxies):
    cone, rng = cones((14, 10), nchan=12, band=(790e6, 820e6), nside=256, sigma=9), np.random.default_rng(2)
    modes = cone.modes(rng)
    cube = cone.cube(cone.maps(modes)[0])
    tracer = cone.catalogue(rng, 100_000, [modes[0] / 5]) if galaxies else cube
    power = angular_power(cube, tracer, randoms=cone.catalogue(rng, 200_000), null=False).measure(cube, tracer)
    fit = fit_amplitude(power, replace(PLAIN, galbias=0.2), matter=cone.red)
    order = 1 if galaxies else 2
    statistical = fit.scale_err / fit.scale / order
    assert fit.value == pytest.approx(omega_for(cone.kelvin, fit.redshift), rel=3 * statistical)
    assert statistical < 0.07

    # The error allows for the model's being half as high beyond fitkmax.
    def halved(perp, par):
        return cone.red(perp, par) / (1 + (np.hypot(perp, par) > PLAIN.fitkmax))

    doubt = (1 - fit.scale / fit_amplitude(power, replace(PLAIN, galbias=0.2), matter=halved).scale) / order
    assert doubt > 0.02
    assert fit.error / fit.value == pytest.approx(np.hypot(statistical, doubt), rel=0.05)


def test_the_model_is_kaiser_s_with_camb_s_spectrum(cone):
    z, hibias = np.mean(1420.4e6 / cone.freq - 1), 1.1
    beta, growth = Planck18.Om(z) ** 0.55 / hibias, PLANCK18.growth(z)
    motion = 300 * (1 + z) / (100 * Planck18.efunc(z))

    def model(perp, par):
        k = np.hypot(perp, par)
        return growth**2 * PLANCK18.linear_power(k) * (1 + beta * (par / k) ** 2) ** 2 / (1 + (motion * par) ** 2)

    rng, settings = np.random.default_rng(1), FitSettings(hibias=hibias, sigmav=300, matter="linear")
    cubes = [cone.cube(1e3 * maps, unit="mK") for _ in range(8) for maps in cone.maps(cone.modes(rng, model))]
    for cylindrical in (False, True):
        estimator = SpatialPower(cubes[0], cubes[0], cylindrical=cylindrical)
        values = [fit_amplitude(estimator.measure(cube, cube), settings).value for cube in cubes]
        assert np.mean(values) == pytest.approx(omega_for(cone.kelvin, z), rel=0.03)


def test_without_hydrogen_the_significance_is_a_unit_normal(cone, skies):
    pairs = [(cone.cube(maps), each) for maps, each in zip(skies.maps[1::2], skies.galaxies, strict=True)]
    estimator = SpatialPower(*pairs[0], randoms=skies.randoms)
    assert stats.kstest([fit_amplitude(estimator.measure(*pair)).significance for pair in pairs], "norm").pvalue > 0.01


def test_the_galaxies_bias_is_in_the_amplitude_unless_it_is_given(crossed):
    free, fixed = fit_amplitude(crossed, FitSettings(rsd=False)), fit_amplitude(crossed, replace(PLAIN, galbias=2))
    assert (free.quantity, fixed.quantity) == ("Omega_HI b b_g r", "Omega_HI b r")
    assert fixed.value == pytest.approx(free.value / 2)
    assert fit_amplitude(crossed, replace(PLAIN, galbias=2, zerror=0.003)).value > 1.1 * fixed.value


def test_an_auto_spectrum_or_a_weak_one_gives_a_limit(cone, skies):
    power = spatial_spectra(cone.cube(skies.maps[0]))[0]
    fit = fit_amplitude(power, PLAIN, matter=cone.red)
    assert (fit.value, fit.significance) == (None, None)
    assert fit.upper_limit == pytest.approx(np.sqrt(fit.scale + 1.645 * fit.scale_err), rel=1e-3)
    empty = fit_amplitude(replace(power, estimator="cross", pk=0 * power.pk), PLAIN)
    assert (empty.value, empty.significance) == (None, 0)
    assert empty.upper_limit == pytest.approx(np.sqrt(1.96 * empty.scale_err), rel=1e-3)
    assert 0 < fit_amplitude(replace(power, estimator="cross", pk=-9 * power.pk), PLAIN).upper_limit < empty.upper_limit


@pytest.mark.parametrize("step", ["fgremove", "bandpass", "a step of the user's (second side)"])
def test_uncorrected_data_give_a_significance_and_no_amplitude(crossed, step):
    cleaned = replace(crossed, recipe={**crossed.recipe, step: {}})
    fit = fit_amplitude(cleaned)
    assert (fit.value, fit.error, fit.upper_limit) == (None, None, None)
    assert fit.significance > 5
    assert "not corrected" in str(fit)
    corrected = fit_amplitude(cleaned.revised(2 * cleaned.pk, 4 * cleaned.covariance, np.full(cleaned.k.size, 0.5)))
    assert corrected.value == pytest.approx(2 * fit_amplitude(crossed).value)
    uncertain = 4 * cleaned.covariance + np.outer(cleaned.pk, cleaned.pk)  # T is known only to a half
    rough = fit_amplitude(cleaned.revised(2 * cleaned.pk, uncertain, np.full(cleaned.k.size, 0.5)))
    assert rough.significance == pytest.approx(fit.significance)
    assert rough.error > 0.4 * rough.value
    assert corrected.conventions["signal_loss"] == "corrected"


@pytest.mark.parametrize("unit", ["", "count", "(Jy/beam)", "Tsys"])
def test_only_temperatures_give_an_amplitude(crossed, unit):
    fit = fit_amplitude(replace(crossed, unit=unit))
    assert (fit.value, fit.upper_limit) == (None, None)
    assert fit.significance == pytest.approx(fit_amplitude(crossed).significance)


@pytest.mark.parametrize(("scale", "kind"), [("tsys", "antenna"), ("calibrator", "main beam"), ("level", "as given")])
def test_a_fit_says_which_temperature_it_is_of(crossed, scale, kind):
    power = replace(crossed, recipe=CalibrationSettings().record(scale=scale))
    assert fit_amplitude(power, PLAIN).conventions["temperature"].startswith(kind)


def test_blank_bins_are_passed_over(crossed):
    blank = np.where(np.arange(crossed.k.size) == 0, np.nan, 1)
    fit = fit_amplitude(crossed.revised(crossed.pk * blank, crossed.covariance * np.outer(blank, blank)))
    assert fit.dof == fit_amplitude(crossed).dof - 1
    assert fit.value > 0
    with pytest.raises(TaskError, match="no measured bin"):
        fit_amplitude(crossed, FitSettings(fitkmax=0.001))


@pytest.mark.parametrize("bins", [{"cylbins": (4, 6), "kmax": 0.6}, {"kmin": 0.02, "kmax": 0.3, "nbins": 30}])
def test_bins_finer_than_the_survey_resolves_find_nothing_in_noise(cones, bins):
    cone, rng = cones(size=(3, 3), band=(800e6, 808e6), nchan=4), np.random.default_rng(0)
    pairs = [[cone.cube(maps) for maps in pair] for pair in rng.standard_normal((40, 2, 4, cone.grid.size))]
    estimator = SpatialPower(*pairs[0], settings=PowerSettings(**bins), cylindrical="cylbins" in bins)
    found = [fit_amplitude(estimator.measure(*pair), FitSettings(matter="linear")).significance for pair in pairs]
    assert np.std(found) == pytest.approx(1, abs=0.3)
