"""Where each spectrum points, and its Doppler factor. ERFA is called directly, so nothing is ever downloaded."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Any

import erfa
import numpy as np

from parkes_im.errors import TaskError

if TYPE_CHECKING:
    from parkes_im.scan import Floats, Layout, Site

SPECSYS = {"TOPO": "TOPOCENT", "GEO": "GEOCENTR", "BARY": "BARYCENT", "HELIO": "HELIOCEN", "LSRK": "LSRK"}

_TO_GALACTIC = erfa.s2c(*erfa.icrs2g(*erfa.c2s(np.eye(3))))  # multiplies row vectors
_LSRK = -20e3 / erfa.CMPS * erfa.s2c(*np.radians([270.959542, 30.004667]))  # opposite to the solar motion
_STEPS_PER_DAY = 144  # velocities interpolated between these are good to 0.1 m/s
_TT_MINUS_UTC = 69 / 86400  # days
_SYSTEMS = {"J2000": "icrs", "ICRS": "icrs", "FK5": "icrs", "B1950": "fk4", "FK4": "fk4", "GALACTIC": "galactic"}


def unit_vectors(lon: Floats, lat: Floats) -> Floats:
    """[..., 3] for positions in degrees."""
    lon, lat = np.radians(lon, dtype=float), np.radians(lat, dtype=float)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def lon_lat(vectors: Floats) -> tuple[Floats, Floats]:
    """Degrees, with longitudes from 0 to 360."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def convert(vectors: Floats, source: str, target: str) -> Floats:
    """Unit vectors from one of icrs and galactic to the other."""
    return vectors if source == target else vectors @ (_TO_GALACTIC if target == "galactic" else _TO_GALACTIC.T)


def parse_direction(text: str, frame: str = "icrs") -> tuple[float, float]:
    """Degrees in `frame` for a direction as CASA writes it: `J2000 19:39:25.0 -63.42.46` or `GALACTIC 30deg 0deg`.

    A right ascension is in hours if colons or spaces divide it. Dots divide degrees, and bare numbers are degrees.
    """
    from astropy.coordinates import SkyCoord

    words = re.sub(r"(?<=\d)\s+(?=(deg|rad)\b)", "", text).replace(",", " ").split()
    system = _SYSTEMS[words.pop(0).upper()] if words and words[0].upper() in _SYSTEMS else frame
    if len(words) == 6:
        words = [re.sub("(?<![0-9.]):", "", ":".join(part)) for part in (words[:3], words[3:])]
    try:
        lon, lat = (word.replace(".", ":", 2) if word.count(".") > 1 else word for word in words)
        in_hours = system != "galactic" and ":" in words[0]
        place = SkyCoord(lon, lat, frame=system, unit=("hourangle" if in_hours else "deg", "deg")).transform_to(frame)
    except ValueError:
        raise TaskError(f"{text!r} is not a direction such as 'J2000 19h39m25s -63d42m46s'") from None
    return float(place.spherical.lon.deg), float(place.spherical.lat.deg)


def pointing(layout: Layout) -> Floats:
    """ICRS unit vectors [beam, cycle, 3]; NaN where the file gives no position. Raises TaskError if it gives none."""
    if not layout.has_position.any():
        raise TaskError(f"scan {layout.scan} has no pointing in a frame that is known, so it cannot be mapped")
    if layout.frame == "altaz":
        _need_times(layout, "convert Az/El")
    return to_icrs(layout.lon, layout.lat, layout.frame, layout.mjd, layout.site)


def to_icrs(lon: Floats, lat: Floats, frame: str, mjd: Floats, site: Site | None) -> Floats:
    """ICRS unit vectors [..., 3] for degrees in one of a layout's frames. Only altaz needs the times and the site."""
    known = np.isfinite(lon) & (np.abs(lat) <= 90)
    lon, lat = np.where(known, lon, 0), np.where(known, lat, 0)
    if frame == "altaz":
        times, which = np.unique(mjd, return_inverse=True)
        astrometry = _astrometry(site, times, "convert Az/El", _ut1_minus_utc(times))[which]
        vectors = erfa.s2c(*erfa.aticq(*erfa.atoiq("A", np.radians(lon), np.radians(90 - lat), astrometry), astrometry))
    elif frame == "fk4":
        vectors = erfa.s2c(*erfa.fk45z(np.radians(lon), np.radians(lat), 1950.0))
    else:
        vectors = convert(unit_vectors(lon, lat), frame, "icrs")
    return np.where(known[..., None], vectors, np.nan)


def doppler(layout: Layout, vectors: Floats, specsys: str) -> Floats:
    """[beam, cycle]: frequency in the frame `specsys` over frequency in the file."""
    if specsys == layout.specsys:
        return np.ones(vectors.shape[:-1])
    after, before = (1 + np.sum(vectors * _velocity(layout, frame), -1) for frame in (specsys, layout.specsys))
    return after / before


def sun_and_moon_angles(layout: Layout) -> tuple[Floats, Floats]:
    """Each spectrum's angle from the Sun, and from the Moon, good to an arcminute.

    Returns
    -------
    sun, moon
        [beam, cycle] in degrees; NaN where the time or the position is not known. Without a site the Moon is seen from
        the Earth's centre, which is up to a degree off.
    """
    vectors, mjd = pointing(layout), _nodes(layout.mjd)
    if not mjd.size:
        return np.full(layout.lon.shape, np.nan), np.full(layout.lon.shape, np.nan)
    sun, moon = -erfa.ufunc.epv00(erfa.DJM0, mjd)[0]["p"], erfa.moon98(erfa.DJM0, mjd + _TT_MINUS_UTC)["p"]
    if layout.site:
        moon -= erfa.pvtob(*erfa.gc2gd(1, layout.site), 0, 0, 0, erfa.era00(erfa.DJM0, mjd))["p"] / erfa.DAU
    with np.errstate(invalid="ignore"):
        from_sun, from_moon = (erfa.sepp(vectors, interpolated(layout.mjd, mjd, body)) for body in (sun, moon))
    return np.degrees(from_sun), np.degrees(from_moon)


def _nodes(mjd: Floats) -> Floats:
    """The few times, on either side of each known one, at which slow quantities are worked out."""
    steps = np.floor(mjd[np.isfinite(mjd)] * _STEPS_PER_DAY)
    return np.union1d(steps, steps + 1) / _STEPS_PER_DAY


def interpolated(mjd: Floats, nodes: Floats, vectors: Floats) -> Floats:
    """[time, 3] from `vectors` [node, 3], linearly."""
    return np.stack([np.interp(mjd, nodes, component) for component in vectors.T], -1)


def _velocity(layout: Layout, specsys: str) -> Floats:
    """[cycle, 3]: the frame's velocity about the barycentre, over c."""
    if specsys not in SPECSYS.values():
        raise TaskError(f"frequencies are in the frame {specsys!r}, which cannot be converted; give outframe=native")
    if specsys in ("BARYCENT", "LSRK"):
        return _LSRK * (specsys == "LSRK")
    _need_times(layout, "shift frequencies; or give outframe=native")
    mjd = _nodes(layout.mjd)
    if specsys == "TOPOCENT":
        velocity = _astrometry(layout.site, mjd, "shift frequencies", np.zeros(1))["v"]
    else:
        about_sun, about_barycentre, _ = erfa.ufunc.epv00(erfa.DJM0, mjd)
        velocity = (about_barycentre["v"] - about_sun["v"] * (specsys == "HELIOCEN")) / erfa.DC
    return interpolated(layout.mjd, mjd, velocity)


def _astrometry(site: Site | None, mjd: Floats, purpose: str, ut1_minus_utc: Floats) -> Any:
    """ERFA's description of the observer. Telescopes record Az/El with refraction already taken out."""
    if site is None:
        raise TaskError(f"the telescope's position is needed to {purpose}; give site=, or telescope= such as Parkes")
    # The bare ufunc does not warn of years beyond its table of leap seconds, which matter nothing here.
    return erfa.ufunc.apco13(erfa.DJM0, mjd, ut1_minus_utc, *erfa.gc2gd(1, site), 0, 0, 0, 0, 0, 1)[0]


def _need_times(layout: Layout, purpose: str) -> None:
    if not np.isfinite(layout.mjd).all():
        raise TaskError(f"scan {layout.scan} has no date and time, which are needed to {purpose}")


def _ut1_minus_utc(mjd: Floats) -> Floats:
    """Seconds, from the table installed with astropy. Zero beyond it, which is at most 14 arcsec off."""
    return np.interp(mjd, *_earth_rotation(), left=0, right=0)


@cache
def _earth_rotation() -> tuple[Floats, Floats]:
    from astropy.utils.iers import IERS_B

    table = IERS_B.open()
    return table["MJD"].value, table["UT1_UTC"].value
