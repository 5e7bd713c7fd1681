"""The standard flux calibrators, with their published spectra."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from scipy import constants

from parkes_im.scan import Floats
from parkes_im.sky import unit_vectors

JANSKY = 1e-26
MAX_SIZE = 0.4  # of the beam: a larger source loses over 14% of its peak, which a Gaussian does not correct well


def kelvin_per_jansky(freq: Floats, fwhm: Floats) -> Floats:
    """The brightness temperature of a 1 Jy point source, averaged over a Gaussian main beam of `fwhm` degrees."""
    solid_angle = np.pi / (4 * np.log(2)) * np.radians(fwhm) ** 2
    return JANSKY * (constants.c / freq) ** 2 / (2 * constants.k * solid_angle)


@dataclass(frozen=True)
class Calibrator:
    """An unpolarised source whose log10(S / Jy) is a polynomial in log10(frequency / `reference`)."""

    name: str
    ra: float  # J2000, degrees
    dec: float
    coefficients: tuple[float, ...]
    reference: float = 1e9  # Hz
    valid: tuple[float, float] = (50e6, 50e9)  # Hz
    size: float = 0.0  # FWHM of the equivalent Gaussian, in degrees
    aliases: str = ""  # other names, as `named_calibrator` spells them

    def flux_density(self, freq: Floats) -> Floats:
        """In Jy, at frequencies in Hz."""
        return 10 ** polynomial.polyval(np.log10(freq / self.reference), self.coefficients)

    def separation(self, vectors: Floats) -> Floats:
        """The angle in degrees from ICRS unit vectors [..., 3]."""
        chord = np.linalg.norm(vectors - unit_vectors(np.array(self.ra), np.array(self.dec)), axis=-1)
        return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))

    def temperature(self, freq: Floats, fwhm: Floats, away: Floats) -> Floats:
        """The main-beam brightness temperature in K that it gives `away` degrees from a Gaussian beam's axis."""
        width = np.hypot(fwhm, self.size)
        return self.flux_density(freq) * kelvin_per_jansky(freq, width) * 0.5 ** ((2 * away / width) ** 2)

    def objection(self, freq: Floats, fwhm: Floats) -> str:
        """Why it cannot calibrate this band and beam; empty if it can."""
        if freq.min() < self.valid[0] or freq.max() > self.valid[1]:
            return f"the model of {self.name} holds only from {self.valid[0] / 1e6:g} to {self.valid[1] / 1e6:g} MHz"
        return f"{self.name} is too large for so narrow a beam" if self.size > MAX_SIZE * fwhm.min() else ""


# docs/scales.md gives the sources of these numbers.
CALIBRATORS = (
    Calibrator("3C48", 24.42208, 33.15975, (1.3253, -0.7553, -0.1914, 0.0498), aliases="0134+32 0137+33"),
    Calibrator("0408-65", 62.08492, -65.75267, (-0.9790, 3.3662, -1.1216, 0.0861), 1e6, (145e6, 18e9), 0, "0407-65"),
    Calibrator("3C123", 69.26823, 29.67051, (1.8017, -0.7884, -0.1035, -0.0248, 0.0090), aliases="0433+29 0437+29"),
    Calibrator(
        "3C147", 85.65058, 49.85201, (1.4516, -0.6961, -0.2007, 0.0640, -0.0464, 0.0289), aliases="0538+49 0542+49"
    ),
    Calibrator("3C196", 123.40023, 48.21740, (1.2872, -0.8530, -0.1534, -0.0200, 0.0201), aliases="0809+48 0813+48"),
    Calibrator(
        "Hydra A", 139.52355, -12.09555, (1.7795, -0.9176, -0.0843, -0.0139, 0.0295), valid=(50e6, 12e9),
        size=2.3 / 60, aliases="HYDRA HYDA HYAA 3C218 0915-11 0918-12",
    ),
    Calibrator(
        "Virgo A", 187.70593, 12.39112, (2.4466, -0.8116, -0.0483), valid=(50e6, 3e9), size=4.7 / 60,
        aliases="VIRA M87 3C274 1228+12 1230+12",
    ),
    Calibrator("3C286", 202.78453, 30.50916, (1.2481, -0.4507, -0.1798, 0.0357), aliases="1328+30 1331+30"),
    Calibrator("3C295", 212.83603, 52.20254, (1.4701, -0.7658, -0.2780, -0.0347, 0.0399), aliases="1409+52 1411+52"),
    Calibrator(
        "1934-638", 294.85438, -63.71211, (-30.7667, 26.4908, -7.0977, 0.605334), 1e6, (300e6, 8.6e9), 0, "1939-63"
    ),
)  # fmt: skip
# Other names of calibration scans, as `_spelling` gives them.
_WITHOUT_MODEL = re.compile(r"VANE|CAL(IB(RATOR)?)?|3C(138|161|273|348|353|444)|(PICTOR|HERCULES)A")


def named_calibrator(name: str) -> Calibrator | None:
    """The calibrator that a field's name, such as `PKS B1934-638_N` or `hydra-a`, stands for; None if there is none."""
    spelt = _spelling(name)
    return next((each for each in CALIBRATORS if spelt in (_spelling(each.name), *each.aliases.split())), None)


def has_calibrator_name(name: str) -> bool:
    """Whether a field's name alone shows it to be for calibration. Hydra may be the cluster, and 3C48_field a field."""
    spelt = _spelling(name)
    return spelt != "HYDRA" and bool(named_calibrator(name) or _WITHOUT_MODEL.fullmatch(spelt))


def _spelling(name: str) -> str:
    """Capitals without separators, or for a name made of coordinates the digits that all its forms share."""
    name = re.sub(r"[ _-](ON|OFF|REF|CAL|[NSEWR])$|[ _]", "", name.strip().upper())  # without a pointing's ending
    coordinates = re.fullmatch(r"(?:PKS-?)?[BJ]?(\d{4}[+-]\d\d)\d{0,2}", name)
    return coordinates[1] if coordinates else name.replace("-", "")
