"""Codes and constants that the formats share."""

import math
from collections.abc import Iterable

import erfa
import numpy as np

from parkes_im.scan import Floats, Site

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


def geocentric(lon: float, lat: float, height: float) -> Site | None:
    """The site at a geodetic longitude and latitude, in degrees, and a height in metres."""
    if not math.isfinite(lon + lat + height):
        return None
    return Site(*erfa.gd2gc(erfa.WGS84, math.radians(lon), math.radians(lat), height).tolist())


def geodetic(site: Site) -> tuple[float, float, float]:
    """The inverse of `geocentric`."""
    lon, lat, height = erfa.gc2gd(erfa.WGS84, site)
    return math.degrees(lon), math.degrees(lat), float(height)


def switching_phases(obsmode: str) -> int:
    """How many states of the diode and the frequency share an integration, by the last field of GBT's OBSMODE."""
    signals = obsmode.rpartition(":")[2]
    by_frequency = signals.startswith("FSW")
    by_diode = signals.startswith("TPWCAL") or (by_frequency and "NOCAL" not in signals)
    return (1 + by_frequency) * (1 + by_diode)


def iso_to_mjd(texts: Iterable[str]) -> Floats:
    """MJD from ISO dates or times in UTC; NaN for any that is written some other way."""
    plain = [text.removesuffix("Z") for text in texts]
    try:
        moments = np.array(plain, "datetime64[us]")
    except ValueError:
        if (half := len(plain) // 2) == 0:
            return np.array([np.nan])
        return np.r_[iso_to_mjd(plain[:half]), iso_to_mjd(plain[half:])]
    return UNIX_EPOCH_MJD + (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
