import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from parkes_im import tasks
from parkes_im.formats.spectra import open_spectra


def read(path):
    with open_spectra(path) as spectra:
        return [spectra.read(layout) for layout in spectra.layouts]


def test_dysh_has_our_samples_and_flags(client, outputs):
    script = """
        from dysh.fits import GBTFITSLoad
        result = {}
        for name in names:
            file = GBTFITSLoad(name)
            file.summary()
            spectra = file.rawspectra(0, 0, setmask=True)
            power = file.gettp(scan=2, fdnum=3, ifnum=0, plnum=1, cal=False)[0]
            masks = [power.getspec(cycle).mask for cycle in (0, 100)]
            result[name] = spectra.data, spectra.mask, masks, power.getspec(0).spectral_axis.to_value("Hz")
    """
    names = [outputs / name for name in ("flagged.fits", "filled.fits", "converted.fits")]
    for name, (data, mask, picked, freq) in client("readers", script, names=names).items():
        rows, scan = fits.getdata(name), read(name)[1]
        assert np.array_equal(data, rows["DATA"], equal_nan=True)
        assert np.array_equal(mask, rows["FLAGS"] > 0)
        assert np.any(picked)
        flags = scan.flagged[3, 1]
        assert np.array_equal(picked, flags[~flags.all(1)][[0, 100]])  # gettp drops wholly flagged integrations
        assert freq == pytest.approx(scan.layout.freq, abs=1)


def test_the_sdhdf_package_has_our_flags_in_its_own_sample_files(client, tmp_path):
    samples = Path(client("readers", "import sdhdf.data.tests as tests; result = tests.__path__[0]"))
    names = []
    for sample in sorted(samples.glob("*.hdf")):
        tasks.flagdata(sample, flagged := tmp_path / f"flagged_{sample.name}", spw="0:100~101", pol="YY")
        tasks.inpaint_spectra(flagged, filled := tmp_path / f"filled_{sample.name}")
        names += [flagged.name, filled.name]
    script = """
        from pathlib import Path
        from sdhdf import SDHDF
        result = {}
        for name in names:
            band = SDHDF(Path(name), in_memory=True).beams[0].subbands[0].astronomy_dataset
            result[name] = band.data.values, band.flag.values
    """
    assert len(names) == 12
    for name, (data, flags) in client("readers", script, names=names).items():
        (scan,) = read(tmp_path / name)
        assert np.array_equal(np.ravel(data), scan.data[0].swapaxes(0, 1).ravel()), name
        assert np.array_equal(np.ravel(flags), scan.flagged[0, 0].ravel()), name
        assert scan.missing[..., 100:102].all()


def test_spectral_cube_has_the_cube_s_unit_beam_and_velocities(client, maps):
    script = """
        from astropy import units
        from spectral_cube import SpectralCube
        cube = SpectralCube.read(f"{prefix}.cube.fits")
        velocity = cube.with_spectral_unit(units.km / units.s, velocity_convention="radio").spectral_axis.value
        weights = SpectralCube.read(f"{prefix}.weight.fits")
        result = str(cube.unit), cube.beam.major.to_value("deg"), velocity, cube.shape == weights.shape
    """
    unit, beam, velocity, alike = client("readers", script, prefix=maps)
    assert (unit, alike) == ("K", True)
    assert 22.3 / 60 <= beam < 30 / 60
    assert np.mean(velocity) == pytest.approx(299792.458 * (1 - 810 / 1420.405752), abs=100)


def test_healpy_finds_the_survey_where_it_was_observed(client, maps):
    script = """
        import healpy, numpy
        sky = healpy.read_map(f"{prefix}.healpix.fits", field=0)
        seen = numpy.flatnonzero(numpy.isfinite(sky) & ~healpy.mask_bad(sky))
        result = numpy.median(healpy.pix2ang(healpy.get_nside(sky), seen, lonlat=True), axis=1)
    """
    assert client("readers", script, prefix=maps) == pytest.approx([35, -5], abs=0.3)


def test_fitsverify_finds_no_error(fitsverify, maps, outputs):
    files = sorted(outputs.glob("*fits"))
    assert len(files) >= 13
    for file in files:
        # It warns of the hyphen in DATE-OBS and of axis keywords in a table, which SDFITS requires.
        report = subprocess.run([fitsverify, file], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        assert re.search(r"Verification found \d+ warning\(s\) and 0 error", report), report
