from dataclasses import replace

import healpy
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from parkes_im.errors import TaskError
from parkes_im.formats.cubes import read_cube, write_cube
from parkes_im.formats.modes import read_modes
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid, WcsGrid
from parkes_im.provenance import processing_of
from parkes_im.scan import make_scan
from parkes_im.tasks import fgremove

NCHAN = 48
X = np.linspace(-1, 1, NCHAN)


def sky(*shape):
    """Quadratic foregrounds [*shape, channel] that are 1e5 times the signal, and the signal."""
    rng = np.random.default_rng(0)
    amplitudes = rng.normal(1, 0.3, (*shape, 3)) * [1e5, 1e3, 1e2]
    return amplitudes @ np.vander(X, 3, increasing=True).T, rng.standard_normal((*shape, NCHAN))


def read(path):
    with open_spectra(path) as spectra:
        return [spectra.read(layout) for layout in spectra.layouts]


@pytest.fixture
def spectra(tmp_path):
    """A scan whose last waterfall is all but wholly flagged."""
    foreground, signal = sky(2, 2, 150)
    flagged, restored = np.random.default_rng(1).random((2, *signal.shape)) < 0.1
    flagged[1, 1, :, 2:] = True
    restored &= ~flagged
    data = np.where(flagged, 1e30, foreground + signal * ~restored)
    create(tmp_path / "in.sdfits", [make_scan(data.astype("f4"), flagged, restored)])
    return tmp_path / "in.sdfits", signal * ~restored


@pytest.fixture(params=["healpix", "wcs"])
def cube(request, tmp_path):
    """A cube with a blank pixel, channel and patch, and its signal alone."""
    wcs = WCS({"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CDELT1": -0.11, "CDELT2": 0.11, "CRPIX1": 13, "CRPIX2": 13})
    disc = healpy.query_disc(512, [1, 0, 0], np.radians(1.5))
    grid = HealpixGrid(512, disc) if request.param == "healpix" else WcsGrid(wcs, (25, 25))
    foreground, signal = (values.T for values in sky(grid.size))
    weight = np.random.default_rng(2).uniform(0.5, 1, signal.shape)
    weight[7] = weight[:, 3] = weight[20:25, :40] = 0
    freq = 810e6 + 10e6 * X
    beam = 0.37 * 810e6 / freq
    whole = Cube(
        grid=grid, data=signal, weight=weight, measured=weight, freq=freq, channel_width=freq[1] - freq[0], beam=beam
    )
    write_cube(tmp_path / "cube.fits", whole.with_data(foreground + signal))
    return tmp_path / "cube.fits", whole.with_data(signal)


@pytest.mark.parametrize("method", ["poly", "svd", "ica"])
def test_spectra_keep_their_signal_and_marks_and_the_model_adds_back(spectra, tmp_path, method):
    path, signal = spectra
    summary = fgremove(path, tmp_path / "out.sdfits", method, nmodes=3, modelfile=tmp_path / "model.sdfits")
    (before,), (after,), (model,) = map(read, (path, summary["outfile"], summary["modelfile"]))
    kept = ~after.flagged
    assert (summary["waterfalls_cleaned"], summary["waterfalls_flagged"]) == (3, 1)
    assert after.flagged[1, 1].all()
    assert summary["samples_newly_flagged"] == (after.flagged & ~before.flagged).sum() == (~before.flagged[1, 1]).sum()
    np.testing.assert_array_equal(after.restored, before.restored & kept)
    assert np.mean((after.data - signal)[kept] ** 2) < 0.11
    np.testing.assert_allclose((after.data + model.data)[kept], before.data[kept], atol=0.02)
    assert summary["rms"] == pytest.approx(np.std(after.data[kept]), rel=1e-3)
    assert summary["rms_measured"] == pytest.approx(np.std(after.data[~after.missing]), rel=1e-3)


def test_unselected_data_are_flagged_and_separate_ranges_share_one_fit(spectra, tmp_path):
    path, _ = spectra
    fgremove(path, tmp_path / "out.sdfits", "poly", beam="1", spw="0:0~9;30~47")
    (before,), (after,) = read(path), read(tmp_path / "out.sdfits")
    assert after.flagged[1].all()
    assert after.flagged[..., 10:30].all()
    kept = ~after.flagged[0, 0, 0]
    x, values = X[kept], before.data[0, 0, 0, kept].astype(float)
    np.testing.assert_allclose(after.data[0, 0, 0, kept], values - np.polyval(np.polyfit(x, values, 2), x), atol=1e-4)


def test_fitspw_spares_a_line_and_leaves_other_windows_fitted_throughout(tmp_path):
    foreground, _ = sky(5)
    line = 30.0 * (np.abs(X) < 0.1)
    create(tmp_path / "in.sdfits", [make_scan(foreground + line), make_scan(foreground, spw=1)])
    fgremove(tmp_path / "in.sdfits", tmp_path / "out.sdfits", "poly", fitspw="0:0~19;28~47")
    first, second = read(tmp_path / "out.sdfits")
    np.testing.assert_allclose(first.data - line, 0, atol=0.02)
    np.testing.assert_allclose(second.data, 0, atol=0.02)
    assert not second.flagged.any()


def test_several_nmodes_are_the_single_runs_and_their_modes_are_saved(spectra, tmp_path):
    path, _ = spectra
    summary = fgremove(path, tmp_path / "out.sdfits", nmodes="1,3", modesfile=tmp_path / "modes.fits")
    fgremove(path, tmp_path / "single.sdfits", nmodes=3)
    np.testing.assert_array_equal(*(read(tmp_path / name)[0].data for name in ("out.3modes.sdfits", "single.sdfits")))
    assert summary["runs"][0]["rms"] > 50 * summary["runs"][1]["rms"]
    rows = fits.getdata(tmp_path / "modes.fits", ("MODES", 2))
    assert list(zip(rows["BEAM"], rows["POL"], strict=True)) == [(1, "XX"), (1, "YY"), (2, "XX")]
    np.testing.assert_allclose(rows["EIGENVALUES"][:, 0], 1.09e10, rtol=0.15)
    np.testing.assert_allclose(rows["MODES"][:, 0], 1, atol=0.02)


@pytest.mark.parametrize("method", ["poly", "svd", "ica"])
def test_a_cube_keeps_its_signal_blanks_and_weights(cube, tmp_path, method):
    path, signal = cube
    fgremove(path, tmp_path / "out.fits", method, nmodes=3, modelfile=tmp_path / "model.fits")
    before, after, model = map(read_cube, (path, tmp_path / "out.fits", tmp_path / "model.fits"))
    assert type(after.grid) is type(before.grid)
    np.testing.assert_array_equal(after.weight, before.weight)
    assert np.nanmean((after.data - signal.data) ** 2) < 0.085
    np.testing.assert_allclose(after.data + model.data, before.data, rtol=1e-12)
    assert after.processing["fgremove"]["method"] == method
    assert "fgremove" in after.history[-1]


def test_a_cubes_eigenvalues_go_on_past_the_removed_modes(cube, tmp_path):
    path, _ = cube
    fgremove(path, tmp_path / "out.fits", nmodes=3, spw="0:1~47", modesfile=tmp_path / "modes.fits")
    (row,) = fits.getdata(tmp_path / "modes.fits", "MODES")
    assert np.isnan(read_cube(tmp_path / "out.fits").data[0]).all()
    assert np.flatnonzero(np.isnan(row["MODES"][0])).tolist() == [0, 7]
    assert row["EIGENVALUES"][2] > 1e3 * row["EIGENVALUES"][3]
    assert row["EIGENVALUES"][3:].sum() == pytest.approx(1 - 3 / 46, rel=0.05)


def test_a_common_beam_lets_one_mode_remove_a_point_source(cube, tmp_path):
    path, empty = cube
    offset = np.degrees(np.linalg.norm(empty.grid.vectors - [1, 0, 0], axis=1))
    source = np.exp(-4 * np.log(2) * (offset / empty.beam[:, None]) ** 2) / empty.beam[:, None] ** 2
    write_cube(path, replace(empty, data=source, weight=np.ones(source.shape)))
    plain = fgremove(path, tmp_path / "plain.fits", nmodes=1, masksources=False)
    common = fgremove(path, tmp_path / "common.fits", nmodes=1, commonbeam=True, masksources=False)
    assert common["rms"] < 0.02 * plain["rms"]
    assert (read_cube(tmp_path / "common.fits").beam == empty.beam.max()).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"nmodes": "3,60"}, "in.sdfits: no waterfall could be cleaned: method=svd nmodes=60 needs"),
        ({"fitspw": "0:10~99"}, "in.sdfits: fitspw=0:10~99: .* out of range"),
        ({"commonbeam": True}, "in.sdfits: .*needs a cube"),
        ({"method": "pairsvd"}, "in.sdfits: .*needs a cube"),
        ({"method": "mpca"}, "in.sdfits: .*needs a cube"),
        ({"method": "poly", "nmodes": "2,3"}, "nmodes"),
        ({"method": "poly", "modesfile": "modes.fits"}, "finds no modes"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(spectra, tmp_path, settings, cause):
    with pytest.raises(TaskError, match=cause):
        fgremove(spectra[0], tmp_path / "out.sdfits", **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["in.sdfits"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"beam": "1"}, "only spw"), ({"nmodes": 47}, "no pixel"), ({"method": "pairsvd"}, "cross=")],
)
def test_a_cube_is_refused_what_it_cannot_give(cube, tmp_path, settings, cause):
    with pytest.raises(TaskError, match=f"cube.fits: .*{cause}"):
        fgremove(cube[0], tmp_path / "out.fits", **settings)


@pytest.mark.parametrize("method", ["svd", "poly", "ica"])
def test_results_do_not_depend_on_the_number_of_cores(spectra, tmp_path, method):
    summaries = [fgremove(spectra[0], tmp_path / f"{cores}.sdfits", method, workers=cores) for cores in (1, 2)]
    (one,), (two,) = read(tmp_path / "1.sdfits"), read(tmp_path / "2.sdfits")
    assert np.array_equal(one.data, two.data)
    assert summaries[0]["rms"] == summaries[1]["rms"]


def test_spectra_choose_one_depth_and_record_it(spectra, tmp_path):
    summary = fgremove(spectra[0], tmp_path / "auto.sdfits")
    fgremove(spectra[0], tmp_path / "three.sdfits", nmodes=3)
    assert (summary["nmodes"], summary["automatic"]) == (3, True)
    np.testing.assert_array_equal(*(read(tmp_path / name)[0].data for name in ("auto.sdfits", "three.sdfits")))
    with open_spectra(tmp_path / "auto.sdfits") as file:
        assert processing_of(file.history)["fgremove of spectra"]["nmodes"] == 3


def test_the_other_half_sets_the_depth_too_though_it_covers_other_pixels(cube, tmp_path):
    path, signal = cube
    rng, dirty = np.random.default_rng(3), read_cube(path)
    ripple = 10 * np.outer(np.cos(9 * X), rng.standard_normal(signal.grid.size))
    other = dirty.data - signal.data + ripple + rng.standard_normal(ripple.shape)
    other[:, -50:] = np.nan
    write_cube(tmp_path / "other.fits", dirty.with_data(other))
    summary = fgremove(path, tmp_path / "out.fits", "pairsvd", cross=tmp_path / "other.fits")
    assert (summary["method"], summary["nmodes"]) == ("pairsvd", pytest.approx(4, abs=0.2))
    assert np.nanmean((read_cube(tmp_path / "out.fits").data - signal.data) ** 2) < 0.15


@pytest.mark.parametrize("method", ["svd", "ica"])
def test_no_modes_are_saved_where_there_is_no_foreground(cube, tmp_path, method):
    path, signal = cube
    write_cube(path, signal)
    assert fgremove(path, tmp_path / "out.fits", method, modesfile=tmp_path / "modes.fits")["nmodes"] == 0
    (row,) = read_modes(tmp_path / "modes.fits")
    assert (row.modes.shape, row.eigenvalues.sum()) == ((0, NCHAN), pytest.approx(1, rel=0.05))
