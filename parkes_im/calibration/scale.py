"""The temperature scale: each receiver's system temperature across the band, and how its gain drifts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import Legendre

from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.provenance import Processing
from parkes_im.scan import CROSS_PRODUCTS, MAX_TSYS_DROP, Floats, Layout, Scan, without_placeholders
from parkes_im.stats import mad_std, outlier_weight
from parkes_im.telescopes import find_telescope

Scale = Literal["tsys", "diode", "calibrator", "level", "none"]
RELATIVE_UNIT = "Tsys"
MAX_ROUGHNESS = 0.01  # of a calibrated mean spectrum; ripples are weaker, and a bandpass's edges stronger
MIN_SIGNIFICANCE = 10  # of a deflection's mean over the band: less would put the scale out by over a tenth


class Receiver(NamedTuple):
    """What a measured scale belongs to."""

    spw: int
    beam: int
    pol: str
    diode: bool
    reference: bool

    @classmethod
    def of(cls, layout: Layout, beam: int, pol: int) -> "Receiver":
        return cls(layout.spw, layout.beams[beam], layout.pols[pol], layout.diode, layout.reference)


def typical(values: Floats) -> float:
    """The median of the positive, finite values; NaN if there are none."""
    valid = np.sort(values[np.isfinite(values) & (values > 0)])
    return float(valid[(valid.size - 1) // 2] + valid[valid.size // 2]) / 2 if valid.size else np.nan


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
        sigma = mad_std(residual)
        weight = outlier_weight(residual, max(float(sigma), 1e-6 * abs(curve.coef[0])))
        curve = Legendre.fit(freq, ratio, min(order, int(np.count_nonzero(weight)) // 8), domain, w=np.sqrt(weight))
    return curve if curve.coef[0] > MIN_SIGNIFICANCE * sigma / np.sqrt(freq.size) else None


def stated_level(freq: Floats, spectrum: Floats) -> Floats | float:
    """What the mean spectrum of data in K or Jy stands for.

    A receiver and the sky give a smooth curve with no hump, which is then taken at its word. Any other spectrum still
    holds its bandpass, and only its mean over the band is on the scale.
    """
    if (curve := smooth_ratio(freq, spectrum, 4)) is not None:
        known = freq[np.isfinite(spectrum)]
        low, middle, high = curve(np.linspace(known.min(), known.max(), 3))
        if np.nanstd(spectrum / curve(freq)) < MAX_ROUGHNESS and middle < (1 + MAX_ROUGHNESS / 2) * (low + high) / 2:
            return curve(freq)
    return float(np.nanmean(spectrum))


def evaluate(curve: Legendre, freq: Floats) -> Floats:
    """A curve of `smooth_ratio`; NaN well beyond the frequencies that it was fitted to, as after a retuning."""
    return np.where(np.abs(freq - curve.domain.mean()) < 0.75 * np.ptp(curve.domain) + 1e6, curve(freq), np.nan)


@dataclass(frozen=True, eq=False)
class DiodeScale:
    """What the noise diode says of one waterfall."""

    mjd: float
    inverse_tsys: Legendre  # 1/K, against the frequency
    firings: Floats  # [firing], MJD
    gains: Floats  # [firing], relative

    def system_temperature(self, freq: Floats, bandpass: Floats) -> Floats:
        return 1 / evaluate(self.inverse_tsys, freq)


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


@dataclass(frozen=True)
class TemperatureScale:
    """A file's scale. `choose_calibration` and `measure_scales` make one."""

    scale: Scale = "tsys"
    settings: CalibrationSettings = field(default_factory=CalibrationSettings)
    unmapped: frozenset[tuple[int, str, bool]] = frozenset()  # scans, fields and diode states that only calibrate
    measured: Mapping[Receiver, Sequence[DiodeScale | GainScale]] = field(default_factory=dict)
    usual_tsys: Mapping[int, float] = field(default_factory=dict)  # the median TSYS of each window in the file
    bands: tuple[tuple[float, float], ...] | None = None  # protected, in Hz; None to read `protect` for each block
    history: Sequence[str] = ()  # the file's, which may hold the diode's spectrum

    def record(self) -> Processing:
        return self.settings.record(scale=self.scale)

    def unit(self, layout: Layout) -> str:
        """The unit that a block will come out in."""
        return {"level": layout.unit, "none": RELATIVE_UNIT}.get(self.scale, "K")

    def is_calibrator(self, layout: Layout) -> bool:
        """Whether a block serves only to calibrate."""
        return (layout.scan, layout.field, layout.diode) in self.unmapped or layout.is_calibration

    def system_temperature(self, layout: Layout, beam: int, pol: int, bandpass: Floats) -> Floats | float:
        """What a waterfall's `bandpass` [channel] stands for, in the scale's unit; NaN where that is not known."""
        if self.scale == "none":
            return 1.0
        if self.scale == "level":
            return stated_level(layout.freq, bandpass)
        if self.scale == "tsys":
            return self._stated_tsys(layout, beam, pol)
        if (nearest := self._nearest(layout, beam, pol)) is None:
            return np.nan
        temperature = nearest.system_temperature(layout.freq, bandpass)
        return np.where(temperature > 0, temperature, np.nan)

    def recorded_tsys(self, layout: Layout, beam: int, pol: int) -> tuple[float, bool]:
        """A waterfall's median TSYS, and whether the usual one stands in for it.

        A value far below the usual is a mistake, which would scale the sky down and its weight up.
        """
        own = typical(without_placeholders(layout.tsys[beam, pol]))
        usual = self.usual_tsys.get(layout.spw) or typical(layout.valid_tsys[:, layout.total_power])
        return (usual, True) if own < usual / MAX_TSYS_DROP else (own, False)

    def without_drift(self, scan: Scan) -> Scan:
        """The block divided by the relative gain of each cycle, where a diode has shown that to drift."""
        layout, gain = scan.layout, np.ones(scan.data.shape[:3])
        for beam, pol in np.ndindex(gain.shape[:2]):
            if isinstance(nearest := self._nearest(layout, beam, pol), DiodeScale):
                gain[beam, pol] = np.nan_to_num(np.interp(layout.mjd, nearest.firings, nearest.gains), nan=1)
        if (gain == 1).all():
            return scan
        for pol, name in enumerate(layout.pols):
            if parents := [layout.pols.index(each) for each in CROSS_PRODUCTS.get(name, ()) if each in layout.pols]:
                gain[:, pol] = np.exp(np.log(gain[:, parents]).mean(axis=1))
        with np.errstate(all="ignore"):  # anything may lie under a flag
            return replace(scan, data=scan.data / gain[..., None].astype(scan.data.dtype))

    def _nearest(self, layout: Layout, beam: int, pol: int) -> DiodeScale | GainScale | None:
        scales = self.measured.get(Receiver.of(layout, beam, pol), ())
        return min(scales, key=lambda scale: abs(scale.mjd - layout.mjd.mean()), default=None)

    def _stated_tsys(self, layout: Layout, beam: int, pol: int) -> float:
        """The GBT's TSYS is the mean of the diode's two states. Other files', and `tsys=`, leave the diode out."""
        tcal, known = float(np.nan_to_num(typical(layout.tcal[beam, pol]))), find_telescope(layout.telescope)
        halfway = known is not None and known.name == "GBT"
        without = self.settings.tsys or self.recorded_tsys(layout, beam, pol)[0] - halfway * tcal / 2
        return without + layout.diode * tcal if without > 0 else np.nan
