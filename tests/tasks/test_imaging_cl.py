"""imaging_cl from file to file, with its products read by astropy and healpy."""

import shutil
import socket

import healpy
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from parkes_im.errors import TaskError
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.cubes import read_cube, write_cube
from parkes_im.formats.spectra import create
from parkes_im.plots import bandpowers as plots
from parkes_im.power.measure import Measurement
from parkes_im.power.transfer import Transfer
from parkes_im.scan import HI_REST_HZ, PARKES, make_scan
from parkes_im.tasks import imaging_cl

BEAM = {"beamfwhm": "3deg", "avoid": 0}  # the Moon is in the field on these nights
LAT, LON = np.mgrid[-20:10:1.0, -30:30:0.75]


def sky(lon, lat):
    return 1e4 + np.sin(np.radians(20 * lon)) * np.cos(np.radians(12 * lat))


def observe(path, day, *, seed=None, **fields):
    rng = np.random.default_rng(day if seed is None else seed)
    data = sky(LON, LAT)[:, None, :, None] + rng.standard_normal((len(LON), 2, LON.shape[1], 6))
    fields = {"lon": LON % 360, "lat": LAT, "unit": "K", "channel_width": 1e6} | fields
    create(path, [make_scan(data, mjd=57646.5 + day + np.arange(LON.shape[1]) * 1e-4, **fields)])
    return path


def column(prefix, name="CL"):
    return np.array(fits.getdata(f"{prefix}.cl.fits", "CL")[name])


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Two nights, and their products under the prefix `both`, made with no network."""
    folder = tmp_path_factory.mktemp("survey")
    nights = [observe(folder / f"night{day}.sdfits", day) for day in (1, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(socket, "getaddrinfo")
        imaging_cl(nights, folder / "both", split="day", width=2, **BEAM)
    return folder


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch, survey):
    """Drawing takes longer than all the rest, and `survey` has done it once."""
    monkeypatch.setattr(plots, "save_overview", lambda *_: None)


def test_the_products_of_a_split_survey(survey):
    endings = {"cube.fits", "weight.fits", "healpix.fits", "half1.healpix.fits", "half2.healpix.fits", "cl.fits", "png"}
    assert {path.name[5:] for path in survey.glob("both.*")} == endings
    assert (survey / "both.png").read_bytes().startswith(b"\x89PNG")
    table, header = fits.getdata(survey / "both.cl.fits", "CL", header=True)
    assert table.names[:5] == ["ELL_MIN", "ELL_MAX", "ELL", "CL", "CL_ERR"]
    assert np.array_equal(table["ELL_MIN"][1:], table["ELL_MAX"][:-1] + 1)
    assert table["CL"] == pytest.approx(table["CL_CHAN"].mean(1), rel=0.01)
    assert (header["ESTIMATE"], header["HASNOISE"], header["CHANWID"]) == ("cross", False, 2e6)
    assert units.Unit(table.columns["CL"].unit, format="fits") == units.K**2
    loudest = table["CL"].argmax()
    assert table["ELL_MIN"][loudest] <= np.hypot(20, 12) <= table["ELL_MAX"][loudest]
    assert abs(table["CL_NULL"][loudest]) < 0.02 * table["CL"][loudest]


def test_the_cube_has_conventional_cards_and_the_sky_where_its_wcs_says(survey):
    data, header = fits.getdata(survey / "both.cube.fits", header=True)
    cards = {"BUNIT": "K", "SPECSYS": "BARYCENT", "RESTFRQ": HI_REST_HZ, "RADESYS": "ICRS", "EQUINOX": 2000, "BPA": 0}
    assert {name: header[name] for name in cards} == cards
    assert [header[f"CTYPE{n}"] for n in (1, 2, 3, 4)] == ["RA---CAR", "DEC--CAR", "FREQ", "STOKES"]
    assert header["BMAJ"] == header["BMIN"] == pytest.approx(np.hypot(3, 1.5), rel=0.01)
    assert "imaging_cl" in header["HISTORY"][0]
    assert header["BITPIX"] == -64
    y, x = np.indices(data.shape[-2:])
    lon, lat, freq, _ = WCS(header).wcs_pix2world(x, y, 1, 0, 0)
    assert freq[0, 0] == pytest.approx(802.5e6)
    assert np.sqrt(np.nanmean((data[0].mean(0) - sky(lon, lat)) ** 2)) < 0.15
    with fits.open(survey / "both.weight.fits") as weights:
        assert np.array_equal(weights[0].data > 0, np.isfinite(data))
        assert np.array_equal(weights[0].data, weights["MEASURED"].data)


def test_healpy_reads_every_channel(survey):
    maps = healpy.read_map(survey / "both.healpix.fits", field=None)
    seen = np.flatnonzero(maps[0] != healpy.UNSEEN)
    assert maps.shape == (3, 12 * 64**2)
    assert np.array_equal(maps[:, seen], read_cube(survey / "both.healpix.fits").data)
    assert np.std(maps[:, seen].mean(0) - sky(*healpy.pix2ang(64, seen, lonlat=True))) < 0.15


def test_split_cross_and_saved_halves_give_one_spectrum(survey, tmp_path):
    nights, halves = sorted(survey.glob("night*")), sorted(survey.glob("both.half*"))
    for number, (first, second, options) in enumerate(
        [(*nights, BEAM | {"width": 2}), (*halves, {}), (halves[0], nights[1], BEAM)]
    ):
        summary = imaging_cl(first, tmp_path / str(number), cross=second, workers=number + 1, **options)
        assert not summary["includes_noise"]
        # A few pixels at the edge pass `minweight` in one night and not in both.
        assert column(tmp_path / str(number)) == pytest.approx(column(survey / "both"), rel=2e-3)


def test_an_auto_spectrum_says_that_it_has_noise_and_both_kinds_of_cube_agree(survey, tmp_path):
    for kind in "healpix", "cube":
        summary = imaging_cl(survey / f"both.{kind}.fits", tmp_path / kind, deltaell=32, lmax=65)
        assert summary["includes_noise"]
        assert fits.getval(tmp_path / f"{kind}.cl.fits", "HASNOISE")
    assert column(tmp_path / "cube") == pytest.approx(column(tmp_path / "healpix"), rel=0.1)


@pytest.mark.parametrize("nest", [False, True])
def test_healpy_s_maps_give_one_spectrum_whatever_marks_the_blanks(tmp_path, nest):
    lon, lat = healpy.pix2ang(32, np.arange(12 * 32**2), lonlat=True)
    values, spectra = 3 + np.random.default_rng(0).standard_normal(lon.size), []
    for blank in np.nan, healpy.UNSEEN, 0:
        ring = np.where((lon < 200) & (np.abs(lat) < 50), values, blank)
        healpy.write_map(tmp_path / f"{blank}.fits", healpy.reorder(ring, r2n=True) if nest else ring, nest, float)
        imaging_cl(tmp_path / f"{blank}.fits", tmp_path / f"out{blank}", beamfwhm=0, deltaell=30)
        spectra.append(column(tmp_path / f"out{blank}"))
    assert np.array_equal(spectra[1:], spectra[:-1])
    assert spectra[0] == pytest.approx(healpy.nside2pixarea(32), rel=0.2)


def test_a_cube_copied_without_its_tables_is_still_read(survey, tmp_path):
    fits.writeto(tmp_path / "copy.fits", *fits.getdata(survey / "both.cube.fits", header=True))
    copy, original = read_cube(tmp_path / "copy.fits"), read_cube(survey / "both.cube.fits")
    assert np.array_equal(copy.data, original.data, equal_nan=True)
    assert copy.response(np.arange(60))[1] == pytest.approx(original.response(np.arange(60))[1], rel=0.01)


def test_more_channels_than_a_table_has_columns_survive(survey, tmp_path):
    create(tmp_path / "wide.sdfits", [make_scan(1e4 + 1e-4 * np.arange(1080.0))])
    summary = imaging_cl(tmp_path / "wide.sdfits", tmp_path / "wide", outframe="TOPO")
    assert summary["spectrum"] is None  # one pointing has a cube, but no C_l
    cube = read_cube(tmp_path / "wide.healpix.fits")
    assert cube.data[:, 0] == pytest.approx(1e4 + 1e-4 * np.arange(1080), abs=1e-9)
    assert cube.beam[0] / cube.beam[-1] == pytest.approx(820 / 800, rel=1e-4)


def test_a_mask_in_other_coordinates_cuts_the_same_sky(survey, tmp_path):
    galactic = healpy.pix2ang(64, np.arange(12 * 64**2), lonlat=True)
    ra, _ = healpy.Rotator(coord="GC")(*galactic, lonlat=True)
    healpy.write_map(tmp_path / "mask.fits", (ra % 360 < 180) * 1.0, coord="G", dtype=float)
    imaging_cl(survey / "both.healpix.fits", tmp_path / "out", mask=tmp_path / "mask.fits")
    lon = (fits.getdata(tmp_path / "out.cl.fits", "MASK")["LON"] + 180) % 360 - 180
    assert (lon.min(), lon.max()) == pytest.approx((0, 30), abs=1.5)


def test_galaxies_on_the_peaks_correlate_with_the_map(survey, tmp_path):
    rng = np.random.default_rng(0)
    lon, lat, freq = rng.uniform([[-32], [-22], [799.5e6]], [[32], [12], [805.5e6]], (3, 30000))
    table = Table({"RA": lon % 360, "DEC": lat, "Z": HI_REST_HZ / freq - 1})
    table[10000:].write(tmp_path / "randoms.fits")
    table[:10000][(2 * rng.random(30000) < 1 + sky(lon, lat) - 1e4)[:10000]].write(tmp_path / "galaxies.csv")
    given = {"infiles": survey / "both.healpix.fits", "outfile": tmp_path / "out", "cross": tmp_path / "galaxies.csv"}
    with pytest.raises(TaskError, match=r"galaxies.csv: .* needs randoms="):
        imaging_cl(**given)
    assert imaging_cl(**given, randoms=tmp_path / "randoms.fits")["spectrum"] == "galaxies"
    assert column(tmp_path / "out").max() == pytest.approx(column(survey / "both").max(), rel=0.35)


def test_a_saved_transfer_function_is_applied_or_refused(survey, tmp_path):
    halves = sorted(survey.glob("both.half*"))
    power, path = Measurement().spectrum([*map(read_cube, halves)]), tmp_path / "loss.fits"
    value = np.linspace(0.5, 0.9, power.cl.size)
    write_transfer(path, Transfer(value=value, scatter=0 * value, mocks=2, recipe=power.recipe, bins=power.bins))
    imaging_cl(halves[0], tmp_path / "out", cross=halves[1], transfer=path)
    assert column(tmp_path / "out") == pytest.approx(power.cl / value)
    for half in halves:
        write_cube(tmp_path / half.name, read_cube(half).processed("fgremove", nmodes=4))
    with pytest.raises(TaskError, match=r"loss.fits: was made with other settings .* no fgremove against one"):
        imaging_cl(tmp_path / halves[0].name, tmp_path / "bad", cross=tmp_path / halves[1].name, transfer=path)
    with pytest.raises(TaskError, match=r"half2.healpix.fits: was not processed as .* no fgremove against one"):
        imaging_cl(tmp_path / halves[0].name, tmp_path / "bad", cross=halves[1])
    assert not list(tmp_path.glob("bad*"))


def test_overlapping_sides_are_refused_and_nothing_is_written(survey, tmp_path):
    night = survey / "night1.sdfits"
    for first, second in [
        (night, night),
        (night, shutil.copy(night, tmp_path / "renamed.sdfits")),
        (survey / "both.healpix.fits", survey / "both.half1.healpix.fits"),
        (survey / "both.healpix.fits", night),
    ]:
        with pytest.raises(TaskError, match="both sides of the cross-spectrum"):
            imaging_cl(first, tmp_path / "out", cross=second, **BEAM)
    assert not list(tmp_path.glob("out*"))


def test_raw_data_keep_their_unit_and_stay_apart_from_calibrated_data(survey, tmp_path):
    raw = observe(tmp_path / "raw.sdfits", 3, unit="counts")
    assert imaging_cl(raw, tmp_path / "raw", **BEAM)["cl_unit"] == "count**2"
    assert fits.getval(tmp_path / "raw.cube.fits", "BUNIT") == "count"
    with pytest.raises(TaskError, match=r"raw.sdfits: data in 'counts' cannot be mapped with data in 'K'"):
        imaging_cl([survey / "night1.sdfits", raw], tmp_path / "mixed", **BEAM)
    with pytest.raises(TaskError, match="'count' against 'K'"):
        imaging_cl(survey / "both.healpix.fits", tmp_path / "mixed", cross=tmp_path / "raw.healpix.fits")


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_bad_input_gets_one_line(survey, tmp_path, cli):
    whole = (survey / "both.healpix.fits").read_bytes()
    (tmp_path / "short.fits").write_bytes(whole[: len(whole) // 3])
    unknown = observe(tmp_path / "unknown.sdfits", 3, telescope="DISH", site=PARKES)
    for infile, option, message in [
        (tmp_path / "short.fits", "width=1", "short.fits: damaged"),
        (unknown, "width=1", "give beamfwhm="),
        (survey / "both.cube.fits", "split=day", "a cube cannot be split"),
        (survey / "both.cube.fits", "outframe=TOPO", "only spectra can be shifted"),
        (survey / "both.healpix.fits", "lmax=900", "reach only l ="),
        (survey / "both.healpix.fits", "deltaell=1", "cannot tell bands narrower"),
    ]:
        done = cli("imaging_cl", f"infiles={infile}", f"outfile={tmp_path}/out", option)
        assert done.returncode
        assert message in done.stderr.splitlines()[-1]
