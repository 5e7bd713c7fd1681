from dataclasses import fields, replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import parkes_im
from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.cubes import write_cube
from parkes_im.formats.stacks import read_stack, write_stack
from parkes_im.formats.wavenumbers import read_amplitude, read_matter, read_spatial_spectra, write_spatial_spectra
from parkes_im.power.amplitude import fit_amplitude
from parkes_im.power.stacking import stack_galaxies
from parkes_im.power.wavenumbers import spatial_spectra


@pytest.fixture(scope="module")
def survey(cones, tmp_path_factory):
    """A folder with HI alone, the same under foregrounds and cleaned, its galaxies, and the cleaning's T."""
    folder, rng = tmp_path_factory.mktemp("spatial"), np.random.default_rng(0)
    cone = cones((7, 5), (790e6, 820e6), 24, nside=256, sigma=8)
    # What cleaning takes lies across the line of sight, so the sky must be distorted as the mocks and real ones are.
    modes = cone.modes(rng, lambda perp, par: cone.red(perp, par) * (1 + 0.66 * par**2 / (perp**2 + par**2)) ** 2)
    hydrogen, shapes = cone.maps(modes)[0], np.vander(np.linspace(-1, 1, 24), 3)
    dirty = cone.cube(hydrogen + shapes @ rng.standard_normal((3, cone.grid.size)))
    catalogues = {"galaxies": cone.catalogue(rng, 60_000, [modes[0] / 4]), "randoms": cone.catalogue(rng, 200_000)}
    for name, each in catalogues.items():
        weight = 1 if each.weight is None else np.maximum(each.weight, 0)
        Table({"RA": each.ra, "DEC": each.dec, "Z": each.z, "WEIGHT": weight + 0 * each.z}).write(
            folder / f"{name}.fits"
        )
    write_cube(folder / "hi.fits", cone.cube(hydrogen))
    write_cube(folder / "clean.fits", parkes_im.clean(dirty, nmodes=3))
    galaxies, randoms = (parkes_im.read_catalogue(folder / f"{name}.fits") for name in catalogues)
    options = {"nmodes": 3, "nmocks": 6, "statistics": "all", "workers": 1}
    write_transfer(folder / "loss.fits", parkes_im.transfer_function(dirty, galaxies, randoms=randoms, **options))
    return folder


def run(task, folder, cube, **options):
    catalogues = {"cross": folder / "galaxies.fits", "randoms": folder / "randoms.fits"}
    return task(folder / cube, folder / "out", **catalogues | options, overwrite=True)


def test_cleaned_data_give_the_amplitude_only_with_their_transfer_function(survey):
    truth, lossy = (run(tasks.power_spectrum, survey, name) for name in ("hi.fits", "clean.fits"))
    assert (lossy["signal_loss"], lossy["fit"]["value"]) == ("NOT corrected", None)
    assert np.isnan(fits.getdata(survey / "out.pk.fits", "FIT")["VALUE"])
    assert lossy["bins"][0]["pk"] < 0.7 * truth["bins"][0]["pk"]
    fit = run(tasks.power_spectrum, survey, "clean.fits", transfer=survey / "loss.fits")["fit"]
    assert fit["value"] == pytest.approx(truth["fit"]["value"], abs=fit["error"])
    assert all(
        each.transfer is not None and each.gaussian is not None for each in read_spatial_spectra(survey / "out.pk.fits")
    )
    with pytest.raises(TaskError, match=r"loss\.fits: was made with other settings.*kparmin"):
        run(tasks.power_spectrum, survey, "clean.fits", transfer=survey / "loss.fits", kparmin=0.1)


def test_a_stack_s_loss_is_put_back(survey):
    lossy, truth = (run(tasks.stack, survey, name) for name in ("clean.fits", "hi.fits"))
    image = read_stack(survey / "out.stack.fits").image
    corrected = run(tasks.stack, survey, "clean.fits", transfer=survey / "loss.fits")
    assert [each["signal_loss"] for each in (truth, lossy, corrected)] == ["not recorded", "NOT corrected", "corrected"]
    assert lossy["peak"] < 0.7 * truth["peak"]
    assert corrected["peak"] == pytest.approx(truth["peak"], rel=0.15)
    stack = read_stack(survey / "out.stack.fits")
    assert stack.significance == pytest.approx(lossy["significance"])
    disc = np.hypot(stack.angle[:, None], stack.angle) <= stack.aperture
    assert stack.image[disc] == pytest.approx(image[disc], abs=0.2 * image.max())
    assert stack.image[disc].mean() == pytest.approx(corrected["peak"], rel=0.01)
    assert stack.cubelet[:, disc].mean(1) == pytest.approx(stack.spectrum, abs=0.01 * corrected["peak"])


def test_a_cube_s_channels_beam_and_matter_spectrum_can_be_chosen(survey, cone, tmp_path):
    whole = run(tasks.power_spectrum, survey, "hi.fits", rsd=False)
    assert run(tasks.power_spectrum, survey, "hi.fits", spw="0:0~11")["redshift"] > whole["redshift"] + 0.01
    bins = {"kmin": whole["bins"][0]["k_min"], "kmax": whole["bins"][-1]["k_max"], "nbins": len(whole["bins"])}
    assert run(tasks.power_spectrum, survey, "hi.fits", beamfwhm=0, **bins)["bins"][1]["pk"] < whole["bins"][1]["pk"]
    k = np.geomspace(1e-3, 5, 60)
    np.savetxt(tmp_path / "red.txt", np.column_stack([k, cone.red(k, 0)]))
    fit = run(tasks.power_spectrum, survey, "hi.fits", galbias=1.25, matterfile=tmp_path / "red.txt")["fit"]
    put_in = 1e-4 / 4 / 1.25  # the galaxies have a quarter of the HI's contrast
    assert fit["value"] == pytest.approx(put_in / (0.1888 * 0.6766 * 1.765**2 / 1.548), abs=3 * fit["error"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"randoms": None}, r"galaxies\.fits: is not a cube.*needs randoms="),
        ({"cosmology": "Planck19"}, "cosmology=Planck19: is none of"),
        ({"kmin": 0.3, "kmax": 0.2}, "kmax=0.2: must be above kmin"),
        ({"kparmin": 9}, r"hi\.fits x .*galaxies\.fits: kparmin=9"),
    ],
)
def test_mistakes_are_named(survey, options, cause):
    with pytest.raises(TaskError, match=cause):
        run(tasks.power_spectrum, survey, "hi.fits", **options)


@pytest.mark.parametrize(
    "text", ["# k P\n1e-3 4\n2 4\n", "\ufeffk,P(k)\r\n0.001,4\r\n\r\n2,4\r\n", "1.0E-03\t4\n  2\t4"]
)
def test_matter_spectra_as_programs_write_them(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert read_matter(tmp_path / "p.txt")(0.3, 0.4) == pytest.approx(4)


def assert_same(ours, theirs):
    for field in fields(ours):
        a, b = getattr(ours, field.name), getattr(theirs, field.name)
        if field.name == "windows":
            assert_same(a, b)
        elif isinstance(a, np.ndarray | float):
            np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-30)
        else:
            np.testing.assert_equal(a, b)


def test_results_are_read_back_whole(cone, skies, tmp_path):
    sides = cone.cube(skies.maps[0]).processed("fgremove", nmodes=2), skies.galaxies[0], skies.randoms
    spectra, stack = spatial_spectra(*sides), stack_galaxies(*sides)
    for fit in (fit_amplitude(spectra[0]), fit_amplitude(replace(spectra[1], transfer=spectra[1].k))):
        write_spatial_spectra(tmp_path / "pk.fits", spectra, fit)
        assert_same(read_amplitude(tmp_path / "pk.fits"), fit)
    write_stack(tmp_path / "stack.fits", stack)
    found = *read_spatial_spectra(tmp_path / "pk.fits"), read_stack(tmp_path / "stack.fits")
    for ours, theirs in zip(found, (*spectra, stack), strict=True):
        assert_same(ours, theirs)
    with pytest.raises(TaskError, match="is not a stack"):
        read_stack(tmp_path / "pk.fits")
    fits.setval(tmp_path / "pk.fits", "PIMVERS", value=99)
    with pytest.raises(TaskError, match="newer release"):
        read_spatial_spectra(tmp_path / "pk.fits")
