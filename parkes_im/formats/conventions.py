"""Codes and constants that the formats share."""

import math
from collections.abc import Iterable

import numpy as np

from parkes_im.scan import PARKES, Floats, Site

FITS_POLS = {
    1: "I", 2: "Q", 3: "U", 4: "V", -1: "RR", -2: "LL", -3: "RL", -4: "LR", -5: "XX", -6: "YY", -7: "XY", -8: "YX",
}  # fmt: skip
# The names of spectral frames, from SPECSYS to the suffix of CTYPE1 in GBT files.
GBT_SPECSYS = {
    "TOPOCENT": "OBS", "GEOCENTR": "GEO", "BARYCENT": "BAR", "HELIOCEN": "HEL", "LSRK": "LSR", "LSRD": "LSD",
    "GALACTOC": "GAL", "CMBDIPOL": "CMB",
}  # fmt: skip
HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
UNIX_EPOCH_MJD = 40587
DAY_S = 86400.0

_RADIUS, _ECCENTRICITY2 = 6378137.0, 6.69437999014e-3  # WGS 84


def _normal(lat: float) -> float:
    return _RADIUS / math.sqrt(1 - _ECCENTRICITY2 * math.sin(lat) ** 2)


def geocentric(lon: float, lat: float, height: float) -> Site:
    """The site at a geodetic longitude and latitude, in degrees, and a height in metres."""
    lon, lat = math.radians(lon), math.radians(lat)
    across = (_normal(lat) + height) * math.cos(lat)
    up = (_normal(lat) * (1 - _ECCENTRICITY2) + height) * math.sin(lat)
    return Site(across * math.cos(lon), across * math.sin(lon), up)


def geodetic(site: Site) -> tuple[float, float, float]:
    """The inverse of `geocentric`."""
    across, lat = math.hypot(site.x, site.y), 0.0
    for _ in range(8):
        lat = math.atan2(site.z + _ECCENTRICITY2 * _normal(lat) * math.sin(lat), across)
    height = across * math.cos(lat) + site.z * math.sin(lat) - _RADIUS**2 / _normal(lat)
    return math.degrees(math.atan2(site.y, site.x)), math.degrees(lat), height


def is_parkes(telescope: str) -> bool:
    return telescope.upper().startswith(("ATPKS", "PKS", "PARKES", "MURRIYANG"))


def site_of(telescope: str, position: Site | None = None) -> Site | None:
    """The position that a file gives, if it is one, or else the telescope's if that is known."""
    if position and math.hypot(*position) > 1e6:
        return position
    return PARKES if is_parkes(telescope) else None


def iso_to_mjd(texts: Iterable[str]) -> Floats:
    """MJD from ISO dates or times in UTC; all NaN if they are written some other way."""
    plain = [text.removesuffix("Z") for text in texts]
    try:
        moments = np.array(plain, "datetime64[us]")
    except ValueError:
        return np.full(len(plain), np.nan)
    return UNIX_EPOCH_MJD + (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
