"""Positions in the many frames that files use, brought to the four that a layout has."""

from typing import Any

import erfa
import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.rows import label, members
from parkes_im.scan import Floats, Site
from parkes_im.sky import lon_lat, unit_vectors

_OF_DATE = ("apparent", "mean", "true", "mean ecliptic", "true ecliptic")
_LOCAL = ("hadec", "itrf", "altaz geocentric", "altaz geocentric south")
_STEPS_PER_DAY = 24  # the equator and aberration move by under 0.01 arcsec in half a step


def standardise(
    lon: Floats, lat: Floats, systems: NDArray[Any], mjd: Floats, site: Site | None, equinox: Floats | float = np.nan
) -> tuple[Floats, Floats, NDArray[Any]]:
    """Each row's position in degrees, and its frame: icrs, fk4, galactic, altaz, or empty if it cannot be converted.

    `systems` names the frame that each row is in. `equinox` is a year, and NaN for the frame's usual one.
    """
    equinox = np.broadcast_to(equinox, mjd.shape)
    lon, lat, frames = np.array(lon), np.array(lat), np.empty(mjd.size, object)
    for rows in members(label(systems)):
        with np.errstate(invalid="ignore"):
            lon[rows], lat[rows], frames[rows] = _convert(
                lon[rows], lat[rows], systems[rows[0]], mjd[rows], site, equinox[rows]
            )
    return lon, lat, frames


def _convert(
    lon: Floats, lat: Floats, system: str, mjd: Floats, site: Site | None, equinox: Floats
) -> tuple[Floats, Floats, str]:
    year = np.nan_to_num(equinox, nan=1950 if system.startswith("fk4") else 2000)
    if system == "fk5" and (year == 2000).all():  # it is within 0.03 arcsec of ICRS
        return lon, lat, "icrs"
    if system in ("", "icrs", "galactic", "altaz") or (system == "fk4" and (year == 1950).all()):
        return lon, lat, system
    if system == "altaz south":
        return (lon + 180) % 360, lat, "altaz"
    if system in _LOCAL:
        return (*_geodetic_altaz(lon, lat, system, site), "altaz") if site else (lon, lat, "")
    vectors = np.where(np.abs(lat[:, None]) <= 90, unit_vectors(lon, lat), np.nan)
    if system in ("fk5", "ecliptic"):
        vectors = _of_date(vectors, "mean" if system == "fk5" else "mean ecliptic", erfa.epj2jd(year)[1])
    elif system in _OF_DATE:
        vectors = _of_date(vectors, system, mjd)
    else:
        for rows in members(label(year)):
            vectors[rows] = _by_astropy(vectors[rows], system, year[rows[0]])
    return *lon_lat(vectors), "icrs"


def _of_date(vectors: Floats, system: str, mjd: Floats) -> Floats:
    """ICRS vectors from those referred to the equator or ecliptic of a date. Apparent ones have aberration too."""
    steps, which = np.unique(np.rint(np.nan_to_num(mjd) * _STEPS_PER_DAY), return_inverse=True)
    date = erfa.DJM0, steps / _STEPS_PER_DAY
    if system == "apparent":
        astrometry, origins = erfa.apci13(*date)
        ra, dec = erfa.c2s(vectors)
        vectors = erfa.s2c(*erfa.aticq(ra + origins[which], dec, astrometry[which]))
    else:
        matrices = {"mean": erfa.pmat06, "true": erfa.pnm06a}.get(system, erfa.ecm06)(*date)
        if system == "true ecliptic":
            matrices = erfa.rz(-erfa.nut06a(*date)[0], matrices)
        vectors = erfa.trxp(matrices[which], vectors)
    return np.where(np.isfinite(mjd)[:, None], vectors, np.nan)


def _by_astropy(vectors: Floats, system: str, year: float) -> Floats:
    from astropy.coordinates import SkyCoord
    from astropy.time import Time

    dated = {"equinox": Time(year, format="byear")} if system.startswith("fk4") else {}
    return SkyCoord(*lon_lat(vectors), unit="deg", frame=system, **dated).icrs.cartesian.xyz.value.T


def _geodetic_altaz(lon: Floats, lat: Floats, system: str, site: Site) -> tuple[Floats, Floats]:
    east, geodetic, _ = erfa.gc2gd(erfa.WGS84, site)
    angle, dec = np.radians(lon), np.radians(lat)
    if system == "itrf":
        angle = east - angle
    elif system != "hadec":  # the vertical is the line from the Earth's centre, up to 11.5 arcmin from the true one
        angle, dec = erfa.ae2hd(angle + np.pi * system.endswith("south"), dec, erfa.c2s(site)[1])
    azimuth, elevation = erfa.hd2ae(angle, dec, geodetic)
    return np.degrees(azimuth), np.degrees(elevation)
