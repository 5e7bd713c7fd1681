from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.measure import Measurement
from parkes_im.power.pk_settings import PowerSettings, StackSettings
from parkes_im.power.splits import jackknife
from parkes_im.power.transfer import Transfer, apply_transfer
from parkes_im.power.wavenumbers import SpatialPower, spatial_spectra
from parkes_im.provenance import ScanRecord

BINS = PowerSettings(kmin=0.05, kmax=0.3, nbins=5)


def repeated(pairs, **options):
    estimator = SpatialPower(*pairs[0], **{"settings": BINS} | options)
    results = [estimator.measure(*pair) for pair in pairs]
    assert estimator.values(*pairs[1]) == pytest.approx(results[1].pk, rel=1e-6, abs=0, nan_ok=True)
    return results[0], np.array([each.pk for each in results]), np.mean([each.covariance for each in results], 0)


def assert_unbiased(values, expected, tolerance=0.015):
    error = values.std(0, ddof=1) / np.sqrt(len(values))
    assert (abs(values.mean(0) - expected) < 3 * error + tolerance * abs(expected)).all(), values.mean(0) / expected


def assert_honest(values, covariance):
    """Chi^2 about the mean, to three times what this many skies can tell."""
    residual = values - values.mean(0)
    chi2 = np.sum(residual * np.linalg.solve(covariance, residual.T).T) / (residual.size - len(covariance))
    assert chi2 == pytest.approx(1, abs=3 * np.sqrt(2 / residual.size))


@pytest.mark.parametrize("case", ["auto", "ragged cross", "tapered", "galaxies", "randoms without redshifts"])
def test_a_known_spectrum_comes_back_with_errors_equal_to_its_scatter(cone, skies, case):
    rng, amplitude, options = np.random.default_rng(1), cone.kelvin**2, {}
    weights = cone.ragged(rng), cone.ragged(rng)
    if case == "ragged cross":
        pairs = [[cone.noisy(rng, maps, weight) for weight in weights] for maps in skies.maps]
    elif case in ("auto", "tapered"):
        pairs = [(cone.cube(maps + 3 + np.arange(len(maps))[:, None]), None) for maps in skies.maps]
        options = {"settings": replace(BINS, bandtaper="hann")} if case == "tapered" else {}
    else:
        pairs = list(zip([cone.noisy(rng, maps, weights[0]) for maps in skies.maps[::2]], skies.galaxies, strict=True))
        amplitude, options = (
            cone.kelvin,
            {"randoms": replace(skies.randoms, **{} if case == "galaxies" else {"z": None})},
        )
    power, values, covariance = repeated(pairs, **options)
    assert_unbiased(values, amplitude * power.windows(cone.red))
    assert_unbiased(values, amplitude * cone.red(power.k, 0), 0.03)
    assert_honest(values, covariance)


def test_white_noise_has_the_power_of_its_variance_and_crosses_to_zero(cone):
    rng, shape = np.random.default_rng(2), (cone.freq.size, cone.grid.size)
    cubes = [cone.cube(rng.standard_normal(shape), beam=0) for _ in range(41)]
    settings = replace(BINS, kparmax=0.1, apodize=0)
    power, values, _ = repeated([(cube, None) for cube in cubes], settings=settings)
    volume = np.radians(cone.grid.cell) ** 2 * np.mean(cone.r**2) * abs(np.diff(cone.r)).mean()
    assert_unbiased(values, np.full(5, volume), 0.08)  # its shape is far from the fiducial one
    assert_unbiased(values, power.windows(lambda perp, par: volume), 0.03)
    _, values, covariance = repeated(list(pairwise(cubes)), settings=settings)
    assert_unbiased(values, np.zeros(5))
    assert_honest(values, covariance)


def test_distortions_show_in_the_cylindrical_spectrum_and_in_cuts(cone):
    def kaiser(perp, par):
        return cone.red(perp, par) * (1 + par**2 / (perp**2 + par**2)) ** 2

    rng = np.random.default_rng(3)
    pairs = [(cone.cube(maps), None) for _ in range(12) for maps in cone.maps(cone.modes(rng, kaiser))]
    power, values, _ = repeated(pairs, settings=PowerSettings(kmax=0.3, cylbins=(3, 3)), cylindrical=True)
    assert_unbiased(values, cone.kelvin**2 * power.windows(kaiser))
    ratio = (values.mean(0) / cone.kelvin**2 / cone.red(power.k, 0)).reshape(power.shape)
    assert ratio[0, 2] == pytest.approx(3.7, rel=0.1)
    assert ratio[2, 0] == pytest.approx(1.1, rel=0.1)
    power, values, _ = repeated(pairs, settings=replace(BINS, kmin=0.15, kparmin=0.14, kperpmax=0.06, nbins=2))
    assert_unbiased(values, 3.85 * cone.kelvin**2 * cone.red(power.k, 0), 0.04)


def test_a_strip_a_hundred_degrees_long_over_a_deep_band(cones):
    """Neither one line of sight nor one distance could serve. The isotropic cut-off stands for a beam."""

    def steep(perp, par):
        k = np.hypot(perp, par)
        return 3000 / (1 + (k / 0.06) ** 2) * np.exp(-((k / 0.5) ** 4))

    cone, rng = cones((100, 16), (1270e6, 1370e6), 96, (350, 0), nside=64, sigma=0), np.random.default_rng(4)
    pairs = [(cone.cube(maps), None) for _ in range(8) for maps in cone.maps(cone.modes(rng, steep))]
    power, values, _ = repeated(pairs)
    assert_unbiased(values, cone.kelvin**2 * power.windows(steep))
    assert_unbiased(values, cone.kelvin**2 * steep(power.k, 0), 0.06)


def test_two_fields_count_by_their_depth(cones):
    rng, parts = np.random.default_rng(5), [cones(centre=(ra, 20), nside=256, nchan=24) for ra in (0, 150)]
    maps = [part.maps(part.modes(rng))[0] for part in parts]
    pixels = np.concatenate([part.grid.pixels for part in parts])
    order, alone = (
        np.argsort(pixels),
        [spatial_spectra(p.cube(m), settings=BINS)[0] for p, m in zip(parts, maps, strict=True)],
    )
    for depth, shares in ((1, [0.5, 0.5]), (0.5, [0.8, 0.2])):
        weight = np.repeat([1, depth], [part.grid.size for part in parts])[order]
        grid, beam = HealpixGrid(256, pixels[order]), parts[0].cube(maps[0]).beam
        cube = Cube.on_grid(grid, np.hstack(maps)[:, order], parts[0].freq, beam=beam, weight=weight)
        both = spatial_spectra(cube, settings=BINS)[0]
        assert both.pk == pytest.approx(np.dot(shares, [each.pk for each in alone]), rel=0.01, abs=0)
        assert both.err == pytest.approx(np.sqrt(np.square(shares) @ [each.err**2 for each in alone]), rel=0.03, abs=0)


def test_the_order_of_channels_the_frame_and_the_scales_of_units_do_not_matter(cone, skies):
    cube, catalogues = cone.cube(skies.maps[0]), (skies.galaxies[0], skies.randoms)
    power = spatial_spectra(cube, *catalogues, BINS)[0]
    other = replace(cone.cube(1e13 * cube.data[::-1], 1e-20), freq=cube.freq[::-1], beam=cube.beam[::-1])
    found = spatial_spectra(other, *catalogues, BINS)[0]
    assert found.pk == pytest.approx(1e13 * power.pk, rel=0.01)
    assert found.err == pytest.approx(1e13 * power.err, rel=0.01)
    wcs = cube.grid.wcs.deepcopy()
    wcs.wcs.ctype = ["GLON-SIN", "GLAT-SIN"]
    moved = [
        Catalogue(
            *sky.lon_lat(sky.convert(sky.unit_vectors(each.ra, each.dec), "galactic", "icrs")), each.z, each.weight
        )
        for each in catalogues
    ]
    found = spatial_spectra(replace(cube, grid=replace(cube.grid, wcs=wcs)), *moved, BINS)[0]
    assert found.pk == pytest.approx(power.pk, rel=1e-3, abs=0)


def test_galaxies_beyond_their_randoms_are_left_out(cone, skies):
    cube, galaxies, randoms = cone.cube(skies.maps[0]), skies.galaxies[0], skies.randoms
    near = [each.z < 0.77 for each in (galaxies, randoms)]
    cut = [
        Catalogue(c.ra[n], c.dec[n], c.z[n], None if c.weight is None else c.weight[n])
        for c, n in zip((galaxies, randoms), near, strict=True)
    ]
    expected = spatial_spectra(cube, *cut, BINS)[0]
    assert spatial_spectra(cube, galaxies, cut[1], BINS)[0].pk == pytest.approx(expected.pk, rel=0.05, abs=0)


def test_another_cosmology_rescales_lengths(cone, skies):
    cube, models = cone.cube(skies.maps[0]), [FlatLambdaCDM(70, matter, Ob0=0.05) for matter in (0.2, 0.5)]
    settings = [PowerSettings(cosmology=model, cylbins=(1, 1)) for model in models]
    thin, dense = (spatial_spectra(cube, settings=each)[1] for each in settings)
    across = models[0].comoving_distance(thin.redshift) / models[1].comoving_distance(thin.redshift)
    assert dense.bins["kperp_max"] / thin.bins["kperp_max"] == pytest.approx(across.value, rel=0.03)
    assert (thin.cosmology.Om0, dense.cosmology.Om0) == (0.2, 0.5)
    assert thin.recipe != dense.recipe


@pytest.mark.parametrize("nchan", [2, 6, 600])
@pytest.mark.parametrize("logbins", [False, True])
def test_default_bins_are_all_measured(cones, nchan, logbins):
    cone, rng = cones((5, 3), (800e6, 820e6), nchan, sigma=4), np.random.default_rng(6)
    cube = cone.cube(rng.standard_normal((nchan, cone.grid.size)))
    for power in spatial_spectra(cube, settings=PowerSettings(logbins=logbins)):
        assert (power.err > 0).all()
        assert (np.linalg.eigvalsh(power.covariance / np.outer(power.err, power.err)) > 0.1).all()
        assert (power.windows.weights.sum((1, 2)) > 0).all()


def test_a_fine_beam_at_low_redshift_still_has_bins_on_linear_scales(cones):
    cone = cones((8, 4), (1100e6, 1200e6), 128, cell=0.1, sigma=0.3)
    cube = cone.cube(np.random.default_rng(7).standard_normal((128, cone.grid.size)))
    assert np.count_nonzero(SpatialPower(cube).measure(cube).k < 0.3) >= 2


def test_bins_beyond_the_cube_s_reach_are_blank(cone, skies, caplog):
    power = spatial_spectra(cone.cube(skies.maps[0]), settings=PowerSettings(kmin=0, kmax=2, nbins=2))[0]
    assert np.isfinite(power.pk).tolist() == [True, False]
    assert "1 of 2 bins" in caplog.text


def test_what_cannot_be_measured_is_refused(cone, skies):
    cube = cone.cube(skies.maps[0], scans=(ScanRecord("night", 1, 0, 1, "a"),))
    other, galaxies = replace(cube, scans=(ScanRecord("night", 2, 2, 3, "b"),)), skies.galaxies[0]
    for cause, arguments in {
        "both sides": (cube, cube),
        "not processed as": (cube, other.processed("fgremove", nmodes=3)),
        "'mK' against 'K'": (cube, replace(other, unit="mK")),
        "what its beam is": (replace(cube, beam=cube.beam * np.nan),),
        "with their frequencies": (replace(cube, freq=cube.freq * np.nan),),
        "no HI beyond": (replace(cube, freq=cube.freq + 1e9),),
        "their randoms": (cube, galaxies),
        "no galaxies lie within": (cube, replace(galaxies, z=galaxies.z + 1), skies.randoms),
        "too small": (replace(cube, beam=cube.beam * 10),),
        "kparmin=3: this cube reaches only 0.59": (cube, None, None, PowerSettings(kparmin=3)),
        "no mode": (cube, None, None, PowerSettings(kmin=5, kmax=6)),
    }.items():
        with pytest.raises(TaskError, match=cause):
            spatial_spectra(*arguments)


@pytest.mark.parametrize("crossed", ["galaxies", "pairs"])
def test_null_tests_and_the_jackknife_have_the_bins_of_the_result(cones, crossed):
    """One split lacks a third of the field and of the band, and would by itself choose other bins."""
    cone = cones(size=(30, 24), band=(1300e6, 1340e6), nchan=9, nside=64, sigma=4.0)
    rng, weight = np.random.default_rng(0), np.ones((3, cone.freq.size, cone.grid.size))
    maps = cone.kelvin * rng.standard_normal(weight.shape[1:])
    weight[0, :3] = weight[0, :, : cone.grid.size // 3] = 0
    whole, splits = cone.cube(maps), [cone.noisy(rng, maps, each) for each in weight]
    galaxies = (cone.even(rng, 2000), cone.even(rng, 20000)) if crossed == "galaxies" else None
    further = {"pk": PowerSettings()} | ({"stack": StackSettings()} if galaxies else {})
    measure = Measurement(further=further, galaxies=galaxies)
    results = {kind: measure.estimate(kind, [whole] if galaxies else splits) for kind in ("cl", *further)}
    alone = measure.estimate("pk", splits[:1] if galaxies else splits[:2])
    assert alone.binning != results["pk"].binning

    tests = measure.nulls(whole, splits)
    assert {test.kind for test in tests} == results.keys()
    for test in tests:
        np.testing.assert_equal(dict(test.bins), results[test.kind].bins)
    errors = measure.jackknife(splits, results)
    assert {kind: err.shape for kind, err in errors.items()} == {kind: x.err.shape for kind, x in results.items()}
    pinned = replace(measure, further={"pk": PowerSettings(**results["pk"].binning)})
    expected = jackknife(pinned.estimators(cone.grid)["pk"], splits, galaxies and galaxies[0])[1]
    np.testing.assert_array_equal(errors["pk"], np.sqrt(np.diag(expected)))

    other = Transfer(
        kind="pk", bins=alone.bins, recipe=results["pk"].recipe, value=alone.k, scatter=0 * alone.k, mocks=2
    )
    with pytest.raises(TaskError, match="other settings than these data: bins with k_m"):
        apply_transfer(results["pk"], other)


def test_foreground_that_two_cleaned_cubes_share_stays_out_of_their_shells(cone, skies):
    """A quadratic in frequency is what the removal of two modes leaves."""
    rng, maps = np.random.default_rng(6), skies.maps[0]
    quadratic = np.polynomial.legendre.Legendre.basis(2)(np.linspace(-1, 1, len(maps)))
    foreground = np.outer(quadratic, cone.maps(cone.modes(rng))[0][0])

    def spectra(values, **cuts):
        sides = [replace(cone.cube(values), processing={"fgremove": {"nmodes": 2}})] * 2
        return spatial_spectra(*sides, settings=replace(BINS, **cuts))

    (signal, _), (cut, cylinders), (uncut, _) = spectra(maps), spectra(foreground), spectra(foreground, kparmin=0)
    assert cut.recipe["power_spectrum"]["kparmin"] == pytest.approx(4 * np.pi / np.ptp(cone.r), rel=0.05)
    assert uncut.pk[0] > 0.3 * signal.pk[0]
    assert (cut.pk[:2] < uncut.pk[:2] / 2).all()  # the band's ends spread the rest to higher k_par
    assert cylinders.bins["kpar_min"].min() == 0
