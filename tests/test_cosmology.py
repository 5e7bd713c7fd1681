import numpy as np
import pytest
from astropy import constants, units
from astropy import cosmology as models
from scipy.integrate import quad, simpson
from scipy.special import hyp2f1, spherical_jn

from parkes_im.cosmology import CRIME, PLANCK18, WAVENUMBERS, Cosmology, camb_power
from parkes_im.errors import TaskError
from parkes_im.scan import HI_REST_HZ

CURVED = models.w0waCDM(H0=70, Om0=0.28, Ode0=0.67, Ob0=0.045, w0=-0.9, wa=0.2)


@pytest.mark.parametrize("source", [models.Planck18, models.WMAP9, CURVED])
def test_distances_are_astropy_s(source):
    ours, z = Cosmology.of(source), np.geomspace(0.01, 27, 9)
    r = source.comoving_transverse_distance(z).value * source.h
    assert ours.distance(z) == pytest.approx(r, rel=1e-5)
    assert ours.redshift_at(r) == pytest.approx(z, rel=1e-5)
    far, near = (source.comoving_distance(HI_REST_HZ / freq - 1).value * source.h for freq in (799.5e6, 800.5e6))
    assert ours.depth(HI_REST_HZ / 800e6 - 1, 1e6) == pytest.approx(far - near, rel=1e-5)
    assert Cosmology.of(str(ours)) == ours


def test_the_default_is_astropy_s_planck18():
    assert Cosmology.of(models.Planck18) == PLANCK18 == Cosmology.of("planck18")
    assert Cosmology.of("h0 = 70, Om0=0.3") == Cosmology(H0=70, Om0=0.3)
    assert Cosmology.of("CRIME,sigma8=0.9").Om0 == 0.3


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("Planck19", "none of"),
        ("h=0.7", "H0=70"),
        ("H0=0.7", "between 20"),
        ("H0=nan", "between 20"),
        (models.w0wzCDM(70, 0.3, 0.7, w0=-0.9, wz=0.1), "only w0-wa"),
    ],
)
def test_unknown_models_are_refused(choice, cause):
    with pytest.raises(TaskError, match=cause):
        Cosmology.of(choice)


def test_growth_is_the_analytic_one_of_a_flat_model():
    z, ratio = np.array([0.05, 0.75, 3]), 1 - 1 / 0.3
    exact = hyp2f1(1 / 3, 1, 11 / 6, ratio / (1 + z) ** 3) / (1 + z) / hyp2f1(1 / 3, 1, 11 / 6, ratio)
    assert CRIME.growth(z) == pytest.approx(exact, rel=1e-6)
    assert CRIME.growth_rate(z) == pytest.approx(CRIME.background.Om(z) ** 0.55, rel=0.01)
    assert quad(lambda x: CRIME.growth_rate(np.expm1(x)), 0, np.log(4))[0] == pytest.approx(-np.log(exact[2]))


def test_the_brightness_follows_from_the_einstein_coefficient():
    sky, line = models.Planck18, HI_REST_HZ * units.Hz
    atoms = 6e-4 * sky.critical_density0 / (1.00783 * units.u)
    kelvin = 3 * constants.h * constants.c**3 * 2.85e-15 / units.s * atoms * 1.8**2 / sky.H(0.8)
    kelvin /= 32 * np.pi * constants.k_B * line**2
    assert PLANCK18.mean_temperature(0.8, 6e-4) == pytest.approx(kelvin.to_value(units.K), rel=0.005)


def test_the_stored_spectrum_is_camb_s_and_has_its_sigma8():
    assert PLANCK18.linear_power(WAVENUMBERS[1:-1]) == pytest.approx(camb_power(PLANCK18)[1:-1], rel=0.005)
    k = np.linspace(1e-3, 8, 8000)
    for model in (PLANCK18, CRIME):
        variance = simpson(k**2 * model.linear_power(k) * (3 * spherical_jn(1, 8 * k) / (8 * k)) ** 2, x=k)
        assert np.sqrt(variance / 2) / np.pi == pytest.approx(model.sigma8, rel=0.003)


def test_halofit_is_linear_on_large_scales_and_above_it_on_small():
    k = np.array([0.01, 1.0])
    large, small = PLANCK18.halofit_power(k, 0.8) / PLANCK18.linear_power(k) / PLANCK18.growth(0.8) ** 2
    assert large == pytest.approx(1, abs=0.015)
    assert 3 < small < 4.5
