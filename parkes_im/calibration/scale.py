"""The temperature scale: what a noise diode or a calibrator says about the system temperature at each frequency."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Legendre
from scipy import constants

from parkes_im.calibration.bandpass import median_and_scatter, trust
from parkes_im.scan import Floats, Mask

MIN_SIGNIFICANCE = 10  # of a deflection's mean over the band: less would put the scale out by over a tenth
JANSKY = 1e-26


def smooth_ratio(freq: Floats, ratio: Floats, order: int) -> Legendre | None:
    """A robust polynomial through the finite values of `ratio`, or None if they are not clearly above zero.

    A scale with noise from channel to channel would turn smooth foregrounds into false signal.
    """
    known = np.isfinite(ratio)
    if not known.any():
        return None
    freq, ratio = freq[known], ratio[known]
    domain = [freq.min() - 1, freq.max() + 1]
    curve = Legendre([np.median(ratio)], domain)
    for _ in range(4):
        residual = ratio - curve(freq)
        sigma = 1.4826 * np.median(np.abs(residual))
        weight = trust(residual / (abs(curve.coef[0]) or 1), sigma / (abs(curve.coef[0]) or 1))
        curve = Legendre.fit(freq, ratio, min(order, int(np.count_nonzero(weight)) // 8), domain, w=np.sqrt(weight))
    return curve if curve.coef[0] > MIN_SIGNIFICANCE * sigma / np.sqrt(freq.size) else None


@dataclass(frozen=True)
class DiodeScale:
    """The noise diode's power as a fraction of the system's."""

    mjd: float
    fraction: Legendre
    tcal: float  # K
    diode: bool  # whether it is for data taken with the diode on

    def system_temperature(self, freq: Floats, bandpass: Floats) -> Floats:
        return self.tcal * (1 / self.fraction(freq) + self.diode)


@np.errstate(all="ignore")
def diode_fraction(freq: Floats, on: Floats, off: Floats, measured: Mask, order: int) -> Legendre | None:
    """(on - off) / off from waterfalls [cycle, channel] whose cycles pair up, so that the sky cancels."""
    step, level = (median_and_scatter(values, measured)[0] for values in (on - off, off))
    return smooth_ratio(freq, np.where(level > 0, step / level, np.nan), order)


def kelvin_per_jansky(freq: Floats, fwhm: Floats) -> Floats:
    """The brightness temperature of a 1 Jy point source, averaged over a Gaussian main beam of `fwhm` degrees."""
    solid_angle = np.pi / (4 * np.log(2)) * np.radians(fwhm) ** 2
    return JANSKY * (constants.c / freq) ** 2 / (2 * constants.k * solid_angle)


@dataclass(frozen=True)
class Calibrator:
    """An unpolarised point source with S = flux_density * (frequency / reference) ** index."""

    flux_density: float  # Jy
    reference: float  # Hz
    index: float

    def temperature(self, freq: Floats, fwhm: Floats) -> Floats:
        """Its brightness temperature, in K, averaged over a Gaussian main beam of `fwhm` degrees."""
        return self.flux_density * (freq / self.reference) ** self.index * kelvin_per_jansky(freq, fwhm)


@dataclass(frozen=True, eq=False)
class GainScale:
    """The gain that a calibrator gave, which is taken to hold for other scans while their Tsys may differ."""

    mjd: float
    freq: Floats  # ascending
    gain: Floats  # the data's unit per K
    order: int

    def system_temperature(self, freq: Floats, bandpass: Floats) -> Floats:
        margin = np.ptp(self.freq) / self.freq.size
        covered = (freq >= self.freq[0] - margin) & (freq <= self.freq[-1] + margin)
        ratio = np.where(covered, bandpass / np.interp(freq, self.freq, self.gain), np.nan)
        curve = smooth_ratio(freq, ratio, self.order)
        return np.where(covered, curve(freq) if curve else np.nan, np.nan)


@np.errstate(all="ignore")
def calibrator_gain(freq: Floats, on: Floats, off: Floats, temperature: Floats, order: int) -> Floats | None:
    """The gain [channel] from spectra on and off a source that adds `temperature`."""
    curve = smooth_ratio(freq, np.where(off > 0, (on - off) / (off * temperature), np.nan), order)
    return off * curve(freq) if curve else None
