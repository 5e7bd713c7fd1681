"""Cubes, HEALPix maps and masks as other programs write them."""

import gzip
from dataclasses import replace

import healpy
import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from parkes_im.errors import TaskError
from parkes_im.formats.cubes import is_cube, read_cube, read_mask, write_cube
from parkes_im.imaging.cube import Cube, per_gridded_beam
from parkes_im.power.spectrum import auto_spectrum
from parkes_im.sky import lon_lat

REST, LIGHT = 1420405751.77, 299792458.0
MAPS = np.random.default_rng(0).standard_normal((5, 192)).astype("f4")
PLANES = np.random.default_rng(1).standard_normal((4, 6, 7))
SKY = {"CTYPE1": "RA---SIN", "CRVAL1": 40.0, "CRPIX1": 4.0, "CDELT1": -0.1}
SKY |= {"CTYPE2": "DEC--SIN", "CRVAL2": -30.0, "CRPIX2": 3.0, "CDELT2": 0.1}
BAND = {"CTYPE3": "FREQ", "CRVAL3": 8e8, "CDELT3": 1e6, "CRPIX3": 1.0}


@pytest.fixture
def table(tmp_path):
    def write(columns, **cards):
        hdu = fits.BinTableHDU.from_columns(columns)
        hdu.header.update({"PIXTYPE": "HEALPIX", "ORDERING": "RING", "NSIDE": 4, "COORDSYS": "C", **cards})
        hdu.writeto(tmp_path / "map.fits", overwrite=True)
        return tmp_path / "map.fits"

    return write


@pytest.fixture
def image(tmp_path):
    def write(cards, data=PLANES, more=()):
        fits.HDUList([fits.PrimaryHDU(data, fits.Header(cards)), *more]).writeto(tmp_path / "in.fits", overwrite=True)
        return tmp_path / "in.fits"

    return write


def named(names, form="E"):
    shape = (-1, int(form[:-1])) if form[:-1] else -1
    return [fits.Column(name, form, array=row.reshape(shape)) for name, row in zip(names.split(), MAPS, strict=False)]


@pytest.mark.parametrize("form", ["E", "64E"])
@pytest.mark.parametrize(
    ("names", "channels"),
    [
        ("I_STOKES Q_STOKES U_STOKES HITS II_COV", [0]),
        ("TEMPERATURE Q_POLARISATION U_POLARISATION", [0]),
        ("N_OBS brightness", [1]),
        ("RA2000 DEC2000 NHI NHI_ERR", [2]),
        ("I_1 Q_1 I_2 Q_2", [0, 2]),
        ("800.5MHz 801.5MHz 802.5MHz WEIGHT", [0, 1, 2]),
        ("COLUMN_0 COLUMN_1", [0, 1]),
    ],
)
def test_only_columns_of_intensity_are_channels(table, names, channels, form):
    np.testing.assert_array_equal(read_cube(table(named(names, form))).data, MAPS[channels])


@pytest.mark.parametrize("cards", [{"INDXSCHM": "EXPLICIT"}, {}])
def test_a_spectrum_in_each_row_of_a_nested_partial_table(table, cards):
    ring = np.arange(20, 120)
    pixels = fits.Column("PIXEL", "J", array=healpy.ring2nest(4, ring[::-1]))
    cube = read_cube(
        table([pixels, fits.Column("SPECTRUM", "5E", array=MAPS.T[ring[::-1]])], ORDERING="NESTED", **cards)
    )
    np.testing.assert_array_equal(cube.grid.pixels, ring)
    np.testing.assert_array_equal(cube.data, MAPS[:, ring])


@pytest.mark.parametrize(
    ("name", "form", "rows", "count"), [("T", "5E", MAPS.T, 5), ("T", "192E", MAPS, 5), ("IQU", "3E", MAPS.T[:, :3], 1)]
)
def test_several_maps_in_one_column(table, name, form, rows, count):
    np.testing.assert_array_equal(read_cube(table([fits.Column(name, form, array=rows)])).data, MAPS[:count])


@pytest.mark.parametrize("offset", [0, 3])
def test_scaled_integers_with_a_null_and_a_true_zero(table, offset):
    stored = np.rint(1000 * MAPS[0]).astype("i2")
    stored[5], stored[6] = -32768, 0
    path = table([fits.Column("T", "I", array=stored, null=-32768)])
    with fits.open(path, mode="update") as hdus:
        hdus[1].header.update(TSCAL1=1e-3, TZERO1=offset)
    cube = read_cube(path)
    np.testing.assert_array_equal(cube.grid.pixels, np.delete(np.arange(192), 5))
    np.testing.assert_allclose(cube.data[0], np.delete(stored, 5) * 1e-3 + offset)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32])
def test_a_mask_of_any_type(tmp_path, dtype):
    keep = MAPS[0] > -0.5
    healpy.write_map(tmp_path / "mask.fits", keep.astype(dtype), dtype=dtype, coord="C")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.fits", Cube.from_healpy(MAPS).grid), keep)


@pytest.mark.parametrize(
    ("columns", "cards", "cause"),
    [
        (named("DUST SYNCHROTRON"), {}, "which columns.*DUST, SYNCHROTRON"),
        (named("Q_STOKES U_STOKES"), {}, "which columns"),
        (named("T"), {"NSIDE": 8}, "column T has 192 values"),
        (named("T"), {"ORDERING": "NUNIQ"}, "ORDERING"),
        ([fits.Column("PIXEL", "J", array=np.arange(1, 193)), *named("T")], {}, "pixel numbers"),
    ],
)
def test_a_table_that_is_ambiguous_or_wrong_is_refused(table, columns, cards, cause):
    with pytest.raises(TaskError, match=f"map.fits: .*{cause}"):
        read_cube(table(columns, **cards))


SPEED = 3e6 + 2e4 * np.arange(4)
RADIO, OPTICAL = REST * (1 - SPEED / LIGHT), REST / (1 + SPEED / LIGHT)


@pytest.mark.parametrize(
    ("cards", "specsys", "freq"),
    [
        ({"CTYPE3": "VELO-LSR", "VELREF": 257}, "LSRK", RADIO),
        ({"CTYPE3": "VELO-HEL"}, "BARYCENT", OPTICAL),
        ({"CTYPE3": "FELO-HEL"}, "BARYCENT", OPTICAL[0] - OPTICAL[0] ** 2 / REST / LIGHT * (SPEED - 3e6)),
        ({"CTYPE3": "VRAD", "VELREF": 257}, "LSRK", RADIO),
        ({"CTYPE3": "VELOCITY", "SPECSYS": "LSR"}, "LSRK", RADIO),
        ({"CTYPE3": "VOPT", "SPECSYS": "HELIOCEN", "CUNIT3": "KM/S", "CRVAL3": 3e3, "CDELT3": 20}, "HELIOCEN", OPTICAL),
        ({"CTYPE3": "FREQ-LSR"}, "LSRK", SPEED),
        ({"CTYPE3": "FREQ", "VELREF": 2, "CUNIT3": "MHz"}, "BARYCENT", SPEED * 1e6),
        ({"CTYPE3": "FREQ", "VELREF": 257, "SPECSYS": "BARYCENT"}, "BARYCENT", SPEED),
    ],
)
def test_spectral_axes_and_frames_are_read_and_kept(image, tmp_path, cards, specsys, freq):
    cube = read_cube(image(SKY | {"CRVAL3": 3e6, "CDELT3": 2e4, "CRPIX3": 1, "RESTFREQ": REST} | cards))
    write_cube(tmp_path / "out.fits", cube)
    write_cube(tmp_path / "wide.fits", cube.averaged(2))
    for each, expected in (("out", freq), ("wide", freq.reshape(2, 2).mean(1))):
        fits.writeto(tmp_path / f"{each}.bare.fits", *fits.getdata(tmp_path / f"{each}.fits", header=True))
        again = read_cube(tmp_path / f"{each}.bare.fits")
        assert again.specsys == cube.specsys == specsys
        np.testing.assert_allclose(again.freq, expected, rtol=1e-8)


def test_velocities_without_a_rest_frequency_stay_velocities(image, tmp_path):
    cube = read_cube(image(SKY | {"CTYPE3": "VOPT", "CRVAL3": -1e4, "CDELT3": 66.0, "CRPIX3": -7.0}))
    assert np.isnan(cube.freq).all()
    for name in ("once.fits", "twice.fits"):
        write_cube(tmp_path / name, cube)
        cube, header = read_cube(tmp_path / name), fits.getheader(tmp_path / name)
        assert [header[f"{key}3"] for key in ("CTYPE", "CRVAL", "CDELT", "CRPIX")] == ["VOPT", -1e4, 66, -7]
        assert not header.get("RESTFRQ")


@pytest.mark.parametrize("order", [(1, 2, 3, 4), (1, 2, 4, 3), (3, 1, 2, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("first", [1, -5])
def test_axes_in_any_order_give_stokes_i(image, order, first):
    wcs = WCS(SKY | BAND | {"CTYPE4": "STOKES", "CRVAL4": first, "CDELT4": np.sign(first), "CRPIX4": 1})
    data = np.stack([PLANES, PLANES + 9] if first == 1 else [PLANES + 9, PLANES - 9])
    cube = read_cube(image(wcs.sub(list(order)).to_header(), data.T.transpose(np.subtract(order, 1)).T))
    np.testing.assert_allclose(cube.to_nddata().data, PLANES, atol=1e-12)
    np.testing.assert_allclose(cube.wcs.wcs_pix2world(5, 1, 2, 0), wcs.wcs_pix2world(5, 1, 2, 0, 0)[:3])


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_an_image_in_an_extension_with_a_cd_matrix_and_no_spectral_axis(image, tmp_path, kind):
    cards = {key: value for key, value in SKY.items() if "CDELT" not in key} | {"CD1_2": 0.1, "CD2_1": 0.1}
    stored = np.rint(100 * PLANES).astype("i2")
    path = image({"BUNIT": "K"}, None, [kind(stored, fits.Header(cards))])
    assert is_cube(path)
    write_cube(tmp_path / "out.fits", read_cube(path))
    cube = read_cube(tmp_path / "out.fits")
    np.testing.assert_array_equal(cube.data, stored.reshape(4, -1))
    np.testing.assert_allclose(np.array(lon_lat(cube.grid.vectors[9])), WCS(cards).wcs_pix2world(2, 1, 0))
    assert cube.unit == "K"


@pytest.mark.parametrize("cards", [{"EQUINOX": 1950.0}, {"EPOCH": 1950.0}, {"RADESYS": "FK5", "EQUINOX": 2016.0}])
def test_other_equinoxes_are_precessed(image, cards):
    grid = read_cube(image(SKY | BAND | cards)).grid
    true = WCS(SKY | cards).pixel_to_world(2, 1).icrs
    assert SkyCoord(*lon_lat(grid.vectors[9]), unit="deg").separation(true).arcsec < 1
    np.testing.assert_array_equal(grid.locate(grid.vectors), np.arange(42))


@pytest.mark.parametrize(("blank", "beam"), [(np.nan, np.nan), (np.nan, 1e-38), (0, 0)])
def test_a_blank_channel_needs_no_beam(image, blank, beam):
    data, widths = PLANES.copy(), np.array([20, beam, 22, 23, 1, 1, 1, 1])
    data[1] = blank
    columns = [fits.Column(name, "E", "arcmin", array=widths) for name in ("BMAJ", "BMIN")]
    columns += [
        fits.Column(name, "J", array=n) for name, n in zip(("POL", "CHAN"), np.divmod(range(8), 4), strict=True)
    ]
    cube = read_cube(image(SKY | BAND, data, [fits.BinTableHDU.from_columns(columns, name="BEAMS")]))
    assert cube.valid.any(1).tolist() == [True, False, True, True]
    np.testing.assert_allclose(60 * cube.beam, [20, 21, 22, 23])


@pytest.mark.parametrize("one_beam", [False, True])
def test_a_flat_source_has_one_flux_in_every_channel(tmp_path, one_beam):
    """Also in files that were scaled to one beam for the whole band, and noted the factor in their window."""
    freq, (y, x) = np.linspace(7e8, 9e8, 5), 0.1 * np.mgrid[-15:16, -15:16]
    beam = 0.3 * 8e8 / freq
    square = (beam**2 + 0.15**2)[:, None, None]
    gridded = beam[:, None, None] ** 2 / square * np.exp(-4 * np.log(2) * (x * x + y * y) / square)
    cube = Cube.from_image(gridded, WCS(SKY), freq, beam=beam, kernel_fwhm=0.15, unit="Jy/beam")
    old = replace(cube, data=1.25 * cube.data, window=np.array([1.25]))
    write_cube(tmp_path / "first.fits", old if one_beam else per_gridded_beam(cube))
    write_cube(tmp_path / "cube.fits", again := read_cube(tmp_path / "first.fits"))
    with fits.open(tmp_path / "cube.fits") as hdus:
        area = np.pi / 4 / np.log(2) * hdus[1].data["BMAJ"] * hdus[1].data["BMIN"] / 3600**2
        np.testing.assert_allclose(hdus[0].data[0].sum((1, 2)) * 0.1**2 / area, 1, rtol=1e-5)
        assert hdus[0].header["CASAMBM"]
    np.testing.assert_allclose(again.data / again.response(np.array([0])), cube.data)


def test_a_cube_converts_to_and_from_healpy():
    maps = np.where(MAPS > 1, healpy.UNSEEN, MAPS.astype(float))
    freq = np.arange(800, 805) * units.MHz
    cube = Cube.from_healpy(healpy.reorder(maps, r2n=True), freq, nest=True, beam=30 * units.arcmin, unit="K")
    np.testing.assert_array_equal(cube.to_healpy(), maps)
    np.testing.assert_array_equal(cube.to_healpy(2), maps[2])
    assert (cube.channel_width, cube.beam[0]) == (1e6, 0.5)
    assert repr(cube) == "<Cube: 5 channels, 800-804 MHz TOPOCENT, 192 HEALPix pixels of nside 4 (icrs), K>"


def test_a_cube_converts_to_astropy_and_checks_its_shapes():
    cube = Cube.from_image(np.ma.masked_greater(PLANES, 1), WCS(SKY | BAND), unit="K")
    image = cube.to_nddata()
    assert image.unit == units.K
    np.testing.assert_array_equal(image.mask, PLANES > 1)
    assert image.wcs.pixel_to_world_values(3, 2, 1) == pytest.approx((40, -30, 8.01e8))
    for wrong in ({"data": cube.data.T}, {"beam": np.ones(3)}, {"measured": cube.weight[0]}):
        with pytest.raises(TaskError, match=f"needs {next(iter(wrong))}"):
            replace(cube, **wrong)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_was_cut_short_is_refused(tmp_path, pack):
    write_cube(path := tmp_path / "cube.fits", Cube.from_healpy(MAPS, weight=np.abs(MAPS)))
    path.write_bytes(whole := pack(path.read_bytes()))
    np.testing.assert_array_equal(read_cube(path).weight, np.abs(MAPS))
    for share in np.arange(0.03, 0.95, 0.07):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(TaskError, match=r"cube\.fits: "):
            read_cube(path)


@pytest.mark.parametrize("projection", ["AIT", "MOL", "SFL"])
def test_an_all_sky_image_with_values_in_its_corners_gives_its_noise_power(image, projection):
    cards = {"CTYPE1": f"RA---{projection}", "CRPIX1": 45.5, "CDELT1": -4.0, "BMAJ": 1e-3}
    cards |= {"CTYPE2": f"DEC--{projection}", "CRPIX2": 23.0, "CDELT2": 4.0}
    noise = np.random.default_rng(0).standard_normal((8, 45, 90))
    cube = read_cube(image(cards | BAND, noise))
    assert np.array_equal(Cube.on_grid(cube.grid, noise.reshape(8, -1)).valid, cube.valid)
    assert cube.grid.areas[cube.valid[0]].sum() == pytest.approx(4 * np.pi, rel=0.01)
    power = auto_spectrum(cube)
    assert (np.abs(power.cl - np.radians(4) ** 2) < 3.5 * power.err).all()  # these projections keep areas
