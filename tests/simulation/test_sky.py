"""The mock sky against theory and against values that CRIME's own tables give."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from scipy.integrate import simpson

from parkes_im.cosmology import CRIME, hi_bias, mock_temperature, redshift
from parkes_im.errors import TaskError
from parkes_im.simulation.continuum import SANTOS, Leakage, draw_continuum
from parkes_im.simulation.galaxies import draw_galaxies
from parkes_im.simulation.hydrogen import SMOOTHING, Hydrogen
from parkes_im.simulation.patch import Beam, Patch

BAND, CENTRE, WIDTH = (800e6, 820e6), 810e6, 20e6 / 54
FREQ = 800e6 + WIDTH * (np.arange(54) + 0.5)
Z = 0.753587
NO_BEAM, PARKES_BEAM = Beam(0, CENTRE), Beam(22.3 / 60, CENTRE)
SIDE, COUNT = 12.0, 160
RA, DEC = np.meshgrid(*[(np.arange(COUNT) - COUNT / 2) * SIDE / COUNT] * 2)  # straddles RA 0
EDGES = np.array([120, 240, 400, 600])


def flat_power(maps):
    """Multipoles and C_l of maps [dec, ra, channel] on the test field, by a windowed FFT."""
    window = np.outer(*[np.hanning(COUNT)] * 2)[..., None]
    cell = np.radians(SIDE / COUNT)
    modes = np.fft.fft2((maps - maps.mean(axis=(0, 1))) * window, axes=(0, 1))
    k = 2 * np.pi * np.fft.fftfreq(COUNT, cell)
    return np.hypot(k[:, None], k), np.mean(np.abs(modes) ** 2, axis=2) * cell**2 / np.sum(window**2)


def band_means(ell, values):
    return np.histogram(ell, EDGES, weights=values)[0] / np.histogram(ell, EDGES)[0]


def projected(power):
    """Band means of the C_l of a slab one channel deep, from P(k, mu)."""
    r, depth = 1861.23, 85.3 / 54
    ell, along = np.arange(EDGES[0], EDGES[-1]), np.linspace(0, 3, 1500)[:, None]
    k = np.hypot(ell / r, along)
    cl = simpson(power(k, along / k) * np.sinc(along * depth / 2 / np.pi) ** 2, x=along[:, 0], axis=0) / np.pi / r**2
    return band_means(ell, cl * ell) / band_means(ell, ell) * 0.1416e-3**2


def smoothed_power(k):
    return CRIME.linear_power(k) * np.exp(-((k * SMOOTHING) ** 2))


@pytest.fixture(scope="module")
def patch():
    return Patch.around(RA, DEC, NO_BEAM)


@pytest.fixture(scope="module")
def hydrogen(patch):
    return Hydrogen.draw(np.random.default_rng(0), patch, BAND)


def test_background_matches_crime():
    z = redshift(np.array([800e6, 810e6, 820e6]))
    assert CRIME.distance(z) == pytest.approx([1904.11, 1861.23, 1818.84], abs=0.01)
    assert CRIME.growth(z) == pytest.approx([0.6768, 0.6838, 0.6907], abs=1e-4)
    assert CRIME.growth_rate(z) == pytest.approx([0.8262, 0.8211, 0.8160], abs=1e-4)
    assert 1e3 * mock_temperature(z) == pytest.approx([0.14434, 0.14160, 0.13891], abs=1e-5)
    assert hi_bias(z[1]) == pytest.approx(1.2540, abs=1e-4)
    power = CRIME.linear_power(np.array([0.01, 0.05, 0.1, 0.2, 0.5, 1]))
    assert power == pytest.approx([23790, 12350, 5338, 1874, 295, 62.8], rel=0.01)


def test_faint_hydrogen_has_the_kaiser_spectrum(patch):
    faint = Hydrogen.draw(np.random.default_rng(1), patch, BAND, sigma8=0.008)
    measured = band_means(*flat_power(faint.through(NO_BEAM).observe(RA, DEC, FREQ, WIDTH)))
    kaiser = projected(lambda k, mu: 1e-4 * (0.6838 * (1.254 + 0.8211 * mu**2)) ** 2 * smoothed_power(k))
    undistorted = projected(lambda k, mu: 1e-4 * (0.6838 * 1.254) ** 2 * smoothed_power(k))
    assert (kaiser > 1.3 * undistorted).all()
    assert measured == pytest.approx(kaiser, rel=0.1, abs=0)
    assert faint.angular_power(FREQ, WIDTH, EDGES).mean(axis=1) == pytest.approx(kaiser, rel=0.05, abs=0)


def test_hydrogen_has_the_lognormal_spectrum(patch):
    k, r = np.linspace(1e-4, 3, 2000), np.linspace(0.01, 200, 1500)
    kernel = np.sinc(np.outer(k, r) / np.pi)
    gaussian = (0.6838 * 1.254) ** 2 * simpson(kernel.T * k**2 * smoothed_power(k), x=k) / (2 * np.pi**2)
    extra = 4 * np.pi * simpson(kernel * r**2 * (np.expm1(gaussian) - gaussian), x=r)
    theory = projected(lambda q, mu: (0.6838 * 1.254) ** 2 * smoothed_power(q) + np.interp(q, k, extra))
    field = Hydrogen.draw(np.random.default_rng(2), patch, BAND, distortions=False)
    assert field.angular_power(FREQ, WIDTH, EDGES).mean(axis=1) == pytest.approx(theory, rel=0.08, abs=0)
    assert field.overdensity.min() > -1
    assert abs(field.overdensity.mean()) < 0.03


def test_beam_suppresses_power_as_a_gaussian(hydrogen):
    (ell, sharp), (_, seen) = (
        flat_power(hydrogen.through(beam).observe(RA, DEC, FREQ, WIDTH)) for beam in (NO_BEAM, PARKES_BEAM)
    )
    sigma = np.radians(22.3 / 60) / 2.35482
    assert band_means(ell, seen * np.exp((ell * sigma) ** 2)) == pytest.approx(band_means(ell, sharp), rel=0.03, abs=0)


def test_galaxies_trace_the_hydrogen_and_randoms_do_not(hydrogen):
    def mean_overdensity(clustered):
        ra, dec, z = draw_galaxies(np.random.default_rng(3), hydrogen, 3e-3, clustered=clustered)
        r = CRIME.distance(z)
        plane = np.rint(r - hydrogen.distance[0]).astype(int)
        row, column = np.rint(hydrogen.patch.project(ra, dec).T * hydrogen.distance[plane] / hydrogen.cell).astype(int)
        return hydrogen.overdensity[plane, row, column].mean(), z.size

    (clustered, _), (even, count) = mean_overdensity(True), mean_overdensity(False)
    assert clustered == pytest.approx(hydrogen.overdensity.var(), rel=0.15)
    assert abs(even) < 0.05
    volume = hydrogen.patch.size.prod() * np.sum(hydrogen.distance**2)
    assert count == pytest.approx(3e-3 * volume, rel=0.02)


@pytest.mark.parametrize(
    ("name", "c100", "beta"),
    [
        ("synchrotron", 6.247, 2.4),
        ("point sources", 0.3685, 1.1),
        ("Galactic free-free", 0.03373, 3.0),
        ("extragalactic free-free", 6.44e-5, 1.0),
    ],
)
def test_foregrounds_have_their_published_spectra(patch, name, c100, beta):
    rng, ratios = np.random.default_rng(4), []
    for _ in range(16):
        layer = draw_continuum(rng, patch, BAND, NO_BEAM, [SANTOS[name]], mean=False)
        ell, power = flat_power(layer.observe(RA, DEC, np.array([CENTRE]), WIDTH))
        ratios.append(band_means(ell, power * (ell / 100) ** beta / (1e-6 * c100)))
    assert (np.abs(np.mean(ratios, axis=0) - 1) < [0.2, 0.12, 0.08]).all()  # three standard errors


def test_foregrounds_decorrelate_across_the_band_as_theory_says(patch):
    layer = draw_continuum(np.random.default_rng(5), patch, BAND, NO_BEAM, [SANTOS["point sources"]], mean=False)
    maps = layer.observe(RA, DEC, FREQ, WIDTH).reshape(-1, FREQ.size).astype(float)
    variances = np.linalg.svd(maps, compute_uv=False) ** 2
    assert variances[1:3] / variances[0] == pytest.approx([5.1e-5, 1.0e-9], rel=0.3, abs=0)


def test_leakage_is_faraday_rotated(patch):
    rng, edges = np.random.default_rng(6), np.array(BAND)
    draws = [draw_continuum(rng, patch, BAND, NO_BEAM, [Leakage(0.01)], mean=False) for _ in range(4)]
    steps = np.concatenate([np.diff(layer.observe(RA, DEC, edges, WIDTH), 2, axis=1).reshape(-1, 2) for layer in draws])
    expected = np.exp(-((26.5 * np.diff((299792458 / edges) ** 2)[0]) ** 2))
    assert 1 - np.corrcoef(steps.T)[0, 1] == pytest.approx(1 - expected, rel=0.1)


@pytest.mark.parametrize("centre", [(0, 0), (200, -80), (35, 40)])
def test_projection_keeps_separations_and_inverts(centre):
    rng = np.random.default_rng(7)
    ra, dec = (centre[0] + rng.uniform(-3, 3, 50)) % 360, centre[1] + rng.uniform(-3, 3, 50)
    patch = Patch.around(ra, dec, PARKES_BEAM)
    offsets, sky = patch.project(ra, dec), SkyCoord(ra, dec, unit="deg")
    assert np.hypot(*(offsets - offsets[0]).T) == pytest.approx(sky[0].separation(sky).rad, rel=2e-3)
    assert np.stack(patch.deproject(offsets)) == pytest.approx(np.stack([ra, dec]))


def test_impossible_skies_are_refused(patch):
    with pytest.raises(TaskError, match="at most 60 degrees"):
        Patch.around(np.arange(200.0), np.zeros(200), PARKES_BEAM)
    with pytest.raises(TaskError, match="between 50 and 1406 MHz"):
        Hydrogen.draw(np.random.default_rng(0), patch, (1400e6, 1430e6))
