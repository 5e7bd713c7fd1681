"""Positions in each frame that files use, against astropy and casacore's measures."""

import numpy as np
import pytest
from astropy import coordinates as astro
from astropy import units
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers
from casacore import measures, tables

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats.casa_tables import FRAMES
from parkes_im.formats.spectra import create
from parkes_im.scan import PARKES, make_scan

MJD = 57646.5 + np.arange(3) * 600 / 86400
NOW, SITE = Time(MJD, format="mjd"), PARKES.to_location()
TRUTH = astro.SkyCoord([300, 330, 10], [-5, -60, -30], unit="deg")
ALTAZ = astro.AltAz(obstime=NOW, location=SITE)


@pytest.fixture(autouse=True)
def offline():
    with iers.conf.set_temp("auto_download", False), iers.earth_orientation_table.set(iers.IERS_B.open()):
        yield


def seen_in(frame):
    place = TRUTH.transform_to(frame).spherical
    return place.lon.deg, place.lat.deg


def write(path, format, lon, lat, nbeam=1):
    create(path, [make_scan(np.ones((nbeam, 1, 3, 4), "f4"), mjd=MJD, lon=lon, lat=lat)], format)
    return path


def opened(path, name=""):
    return tables.table(str(path / name), readonly=False, ack=False)


def arcsec_off(scans, truth=TRUTH, beam=0):
    (scan,) = scans
    return scan.layout.to_skycoord()[beam].separation(truth).arcsec.max()


@pytest.mark.parametrize(
    ("frame", "cards"),
    [
        (astro.TETE(obstime=NOW), {"RADESYS": "GAPPT"}),
        (astro.TETE(obstime=NOW), {"RADECSYS": "GAPPT", "EQUINOX": 2000.0}),
        (astro.FK5(equinox="J2016.7"), {"RADESYS": "FK5", "EQUINOX": 2016.7}),
        (astro.FK5(equinox="J2025"), {"EQUINOX": 2025.0}),
        (astro.FK5(equinox="J1950"), {"RADECSYS": "fk5", "EQUINOX": "J1950"}),
        (astro.FK4(), {"EPOCH": 1950.0}),
        (astro.FK4(equinox="B1900"), {"RADESYS": "FK4", "EQUINOX": 1900.0}),
        (astro.FK4NoETerms(), {"RADESYS": "FK4-NO-E"}),
        (astro.ICRS(), {"RADESYS": "ICRS", "EQUINOX": 2016.7}),
        (astro.HADec(obstime=NOW, location=SITE), {"CTYPE3": "HA"}),
        (astro.BarycentricMeanEcliptic(), {"CTYPE3": "ELON", "CTYPE4": "ELAT"}),
    ],
)
def test_sdfits_frames(tmp_path, read_all, frame, cards):
    with fits.open(path := write(tmp_path / "in", "atnf", *seen_in(frame)), mode="update") as file:
        del file[1].header["RADESYS"], file[1].header["EQUINOX"]
        file[1].header.update(cards)
    assert arcsec_off(read_all(path)) < 1
    tasks.convert(path, tmp_path / "out.ms")
    assert arcsec_off(read_all(tmp_path / "out.ms")) < 1


def test_an_equinox_that_changes_from_row_to_row(tmp_path, read_all):
    years = np.array([1990.0, 2000, 2030])
    path = write(tmp_path / "in", "gbt", *seen_in(astro.FK5(equinox=Time(years, format="jyear"))))
    with fits.open(path, mode="update") as file:
        file[1].data["EQUINOX"] = years
    assert arcsec_off(read_all(path)) < 0.1


@pytest.mark.parametrize("name", FRAMES)
def test_casacore_s_frames(tmp_path, read_all, name):
    converter, angles = measures.measures(), []
    converter.do_frame(converter.position("itrf", *(f"{metres}m" for metres in PARKES)))
    for mjd, place in zip(MJD, TRUTH, strict=True):
        converter.do_frame(converter.epoch("utc", f"{mjd}d"))
        seen = converter.measure(converter.direction("j2000", f"{place.ra.deg}deg", f"{place.dec.deg}deg"), name)
        angles.append([seen["m0"]["value"], seen["m1"]["value"]])
    with opened(path := write(tmp_path / "in", "ms", *np.degrees(angles).T), "POINTING") as table:
        table.putcolkeyword("DIRECTION", "MEASINFO", {"type": "direction", "Ref": name})
    assert arcsec_off(read_all(path)) < (2 if name in ("BMEAN", "BTRUE") else 1)


def test_the_code_for_icrs(tmp_path, read_all):
    with opened(path := write(tmp_path / "in", "ms", *seen_in("icrs")), "POINTING") as table:
        table.addcols(tables.makescacoldesc("REF", 0))
        table.putcol("REF", np.full(3, 21))
        table.putcolkeyword("DIRECTION", "MEASINFO", {"type": "direction", "VarRefCol": "REF"})
    assert arcsec_off(read_all(path)) < 0.01


def as_feeds(path, offsets):
    """Make the beams feeds of antenna 0, whose track is that of the first."""
    with opened(path) as main, opened(path, "FEED") as feeds, opened(path, "POINTING") as pointing:
        for end in "12":
            main.putcol(f"FEED{end}", main.getcol(f"ANTENNA{end}"))
            main.putcol(f"ANTENNA{end}", np.zeros(main.nrows(), "i4"))
        feeds.putcol("FEED_ID", feeds.getcol("ANTENNA_ID"))
        feeds.putcol("ANTENNA_ID", np.zeros(feeds.nrows(), "i4"))
        feeds.putcol("BEAM_OFFSET", np.repeat(np.radians(offsets)[:, None], 2, axis=1))
        pointing.removerows(np.flatnonzero(pointing.getcol("ANTENNA_ID")))
    return path


@pytest.mark.parametrize("mount", ["ALT-AZ", "EQUATORIAL"])
def test_beam_offsets(tmp_path, read_all, mount):
    path = as_feeds(write(tmp_path / "in", "ms", *seen_in("icrs"), nbeam=2), [[0, 0], [0.3, -0.4]])
    with opened(path, "ANTENNA") as antennas:
        antennas.putcell("MOUNT", 0, mount)
    centre, sense = (TRUTH.transform_to(ALTAZ), 1) if mount == "ALT-AZ" else (TRUTH, -1)
    expected = centre.spherical_offsets_by(sense * 0.3 * units.deg, -0.4 * units.deg).icrs
    assert arcsec_off(read_all(path)) < 0.01
    assert arcsec_off(read_all(path), expected, beam=1) < 1
    with opened(path) as main:
        main.query("FEED1 == 1").copy(str(tmp_path / "split"), deep=True).close()
    assert arcsec_off(read_all(tmp_path / "split"), expected) < 1


def test_a_beam_split_from_a_parkes_file_does_not_take_the_first_beam_s_position(tmp_path):
    path = as_feeds(write(tmp_path / "in", "ms", *seen_in("icrs"), nbeam=3), np.zeros((3, 2)))
    with opened(path) as main:
        main.query("FEED1 == 2").copy(str(tmp_path / "split"), deep=True).close()
    with pytest.raises(TaskError, match="of beam 3, have no pointing"):
        tasks.imaging_cl([tmp_path / "split"], tmp_path / "map")
    with pytest.raises(TaskError, match="of beam 2~3, have no pointing"):
        tasks.imaging_cl([path], tmp_path / "map")
    assert tasks.imaging_cl([path], tmp_path / "map", beam="1")["left_out"] == []


def test_the_uwl_receiver_stays_known_through_convert(tmp_path, read_all):
    create(tmp_path / "in", [make_scan(np.ones((2, 4), "f4"), telescope="Parkes UWL")], "ms")
    assert read_all(tmp_path / "in")[0].layout.telescope == "Parkes UWL"
    with opened(tmp_path / "in", "OBSERVATION") as table:
        assert table.getcol("TELESCOPE_NAME") == ["PKS"]
