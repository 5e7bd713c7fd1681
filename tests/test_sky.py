"""Pointing and Doppler factors, against astropy."""

import numpy as np
import pytest
from astropy import constants, units
from astropy.coordinates import LSRK, AltAz, CartesianDifferential, EarthLocation, SkyCoord, get_body
from astropy.time import Time
from astropy.utils import iers

from parkes_im import sky as frames
from parkes_im.errors import TaskError
from parkes_im.scan import PARKES, make_layout

SITE = EarthLocation(*PARKES, unit="m")
MJD = 57646.3 + np.array([0, 0.2, 91.1, 182.6])
LON, LAT = np.array([10.0, 359.9, 200, 290]), np.array([-5.0, 35, 70, 50])
C = constants.c.value


@pytest.fixture(autouse=True)
def offline():
    with iers.conf.set_temp("auto_download", False), iers.earth_orientation_table.set(iers.IERS_B.open()):
        yield


def layout(**fields):
    return make_layout((1, 1, 4, 8), **{"mjd": MJD, "lon": LON, "lat": LAT} | fields)


@pytest.mark.parametrize("frame", ["icrs", "galactic", "fk4", "altaz"])
def test_pointing_agrees_with_astropy_to_an_arcsecond(frame):
    theirs = AltAz(obstime=Time(MJD, format="mjd"), location=SITE) if frame == "altaz" else frame
    expected = SkyCoord(LON, LAT, unit="deg", frame=theirs).icrs.cartesian.xyz.value.T
    offset = np.linalg.norm(frames.pointing(layout(frame=frame))[0] - expected, axis=-1)
    assert np.degrees(offset).max() < 1 / 3600


@pytest.mark.parametrize(("specsys", "kind"), [("BARYCENT", "barycentric"), ("HELIOCEN", "heliocentric")])
def test_doppler_agrees_with_astropy(specsys, kind):
    place = SkyCoord(LON, LAT, unit="deg")
    expected = place.radial_velocity_correction(kind, Time(MJD, format="mjd"), SITE).to_value("m/s")
    ours = C * (1 / frames.doppler(layout(), frames.pointing(layout()), specsys)[0] - 1)
    assert np.abs(expected).max() > 1e4
    assert ours == pytest.approx(expected, abs=6)  # astropy's 4.7 m/s of time dilation is left out


def test_lsrk_agrees_with_astropy():
    still = CartesianDifferential(np.zeros((3, 4)) * units.km / units.s)
    far = SkyCoord(LON, LAT, 1e6, unit="deg,deg,pc").cartesian.with_differentials(still)
    expected = SkyCoord(far, frame="icrs").transform_to(LSRK()).radial_velocity.to_value("m/s")
    barycentric = layout(specsys="BARYCENT")
    assert C * (1 - frames.doppler(barycentric, frames.pointing(barycentric), "LSRK")[0]) == pytest.approx(
        expected, abs=2
    )


def test_dates_beyond_every_table_need_no_download():
    future = layout(frame="altaz", mjd=MJD + 20000)
    assert np.abs(frames.doppler(future, frames.pointing(future), "BARYCENT") - 1).max() < 31e3 / C


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"frame": ""}, "no pointing"),
        ({"lon": np.nan}, "no pointing"),
        ({"site": None}, "telescope's position"),
        ({"mjd": np.full(4, np.nan)}, "no date and time"),
        ({"specsys": "CMBDIPOL"}, "outframe=native"),
    ],
)
def test_what_is_lacking_is_named(fields, message):
    with pytest.raises(TaskError, match=message):
        frames.doppler(layout(**fields), frames.pointing(layout(**fields)), "BARYCENT")


def test_angles_from_the_sun_and_moon_agree_with_astropy():
    times, place = Time(MJD, format="mjd"), SkyCoord(LON, LAT, unit="deg")
    for body, ours in zip(("sun", "moon"), frames.sun_and_moon_angles(layout()), strict=True):
        expected = get_body(body, times, SITE).separation(place, origin_mismatch="ignore").deg
        assert ours[0] == pytest.approx(expected, abs=1 / 60)
    assert np.isnan(frames.sun_and_moon_angles(layout(mjd=MJD * [1, np.nan, 1, 1]))).sum() == 2


@pytest.mark.parametrize(
    "text",
    [
        "J2000 19:39:25.0 -63.42.46", "19h39m25s -63d42m46s", "294.85417, -63.71278", "GALACTIC 332.746deg -29.389deg",
        "19 39 25.0 -63 42 46", "19h 39m 25s -63d 42m 46s", "fk5 294.85417 deg -63.71278 deg", "294.51.15 -63.42.46",
        "B1950 19h34m47.65s -63d49m34.7s", "ICRS 5.146176rad -1.111998rad",
    ],
)  # fmt: skip
def test_directions_as_casa_writes_them(text):
    assert frames.parse_direction(text) == pytest.approx((294.85417, -63.71278), abs=3e-3)
