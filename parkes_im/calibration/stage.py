"""The stage that takes out the bandpass and standing waves, and sets the scale: T = Tsys * (data / bandpass - 1)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from parkes_im.baseline.model import MIN_CYCLES
from parkes_im.baseline.noise import repeated_cycles
from parkes_im.calibration.bandpass import Bandpass, solve_bandpass
from parkes_im.calibration.scale import Scale, TemperatureScale
from parkes_im.errors import TaskError
from parkes_im.faults import Fault, warn_of
from parkes_im.parallel import spare_map
from parkes_im.scan import CROSS_PRODUCTS, Floats, Layout, Mask, Scan
from parkes_im.selection.lines import protected_bands, protected_channels
from parkes_im.sky import unit_vectors
from parkes_im.stats import quantile, thinned
from parkes_im.telescopes import find_telescope

log = logging.getLogger(__name__)

DEAD = 0.02  # of the other receivers' power: what is left is the back end's own noise


class Solution(NamedTuple):
    """Spectra [channel] such that T = (data - offset) / gain, less the standing waves; NaN where there is none."""

    offset: Floats
    restored_offset: Floats
    gain: Floats
    bandpass: Bandpass | None = None  # of a total power


class Receivers(NamedTuple):
    """What was found in one block, for each total power. NaN where it could not be calibrated."""

    mjd: float
    beams: tuple[int, ...]
    freq: Floats  # [bin], Hz
    tsys: Floats  # [beam, pol, bin], in the new unit
    gain: Floats  # the old unit over the new
    ripples: Floats  # the periods in Hz of the standing waves, once for each waterfall that has them


@dataclass(frozen=True)
class CalibrationCounts:
    scale: Scale
    unit: str
    calibrated: int = 0  # waterfalls
    failed: int = 0
    calibrators: int = 0
    newly_flagged: int = 0  # samples
    unbridged: int = 0  # protected lines
    faults: tuple[Fault, ...] = ()
    receivers: Receivers | None = None


@dataclass(frozen=True)
class Calibrate(TemperatureScale):
    """Calibrates each waterfall, and flags what cannot be calibrated. `plan_calibration` sets one up for a file."""

    def __call__(self, scan: Scan) -> tuple[Scan, CalibrationCounts]:
        unit, present = self.unit(scan.layout), scan.layout.present.any(axis=2)
        if self.is_calibrator(scan.layout):
            done = replace(scan, layout=replace(scan.layout, unit=unit)).with_flags(np.ones_like(scan.flagged))
            return done, CalibrationCounts(self.scale, unit, calibrators=int(present.sum()))
        before, (scan, faults) = np.count_nonzero(scan.flagged), self.prepared(scan)
        layout, data, flagged = scan.layout, scan.data.copy(), np.ones_like(scan.flagged)
        tsys, gain = np.full((2, *present.shape, thinned(layout.freq).size), np.nan)

        def calibrate(beam: int) -> tuple[list[float], int]:
            solutions = self.solve_beam(scan, beam)
            for pol, solution in solutions.items():
                _apply(solution, data[beam, pol], scan.restored[beam, pol])
                np.greater_equal(scan.flagged[beam, pol], np.isfinite(data[beam, pol]), out=flagged[beam, pol])
                if solution.bandpass:
                    gain[beam, pol] = thinned(solution.gain)
                    tsys[beam, pol] = thinned(solution.restored_offset / solution.gain)
            found = [each.bandpass for each in solutions.values() if each.bandpass]
            return [turns for each in found for turns in each.fit.basis.ripples], sum(each.unbridged for each in found)

        ripples, unbridged = zip(*spare_map(calibrate, range(len(data))), strict=True)
        good, power = ~flagged.all(axis=(2, 3)), layout.total_power
        for beam, pol in np.argwhere(~good & ~scan.flagged.all(axis=(2, 3)) & power):
            faults.append(_fault(layout, beam, pol, "flagged, as it has no bandpass or no scale"))
        spectra = thinned(layout.freq), tsys[:, power], gain[:, power]
        found = Receivers(float(layout.mjd[0]), layout.beams, *spectra, layout.channel_width / np.concatenate(ripples))
        counts = CalibrationCounts(
            self.scale, unit, int(good.sum()), int((present & ~good).sum()), 0,
            int(np.count_nonzero(flagged) - before), sum(unbridged), tuple(faults), found,
        )  # fmt: skip
        return Scan(self._layout_after(layout, quantile(tsys)), data, flagged, scan.restored & ~flagged), counts

    def prepared(self, scan: Scan) -> tuple[Scan, list[Fault]]:
        """The block as it is fitted: stuck and dead receivers are flagged, and the drift that a diode shows is gone."""
        layout, faults, bad = scan.layout, [], np.zeros(scan.layout.shape[:3], bool)
        some = np.s_[..., :: layout.mjd.size // 8 + 1, :: layout.freq.size // 16 + 1]
        sample = np.where(scan.flagged[some] | scan.restored[some], np.nan, scan.data[some])
        level = quantile(sample.reshape(*bad.shape[:2], -1))
        usual = quantile(level[:, layout.total_power].ravel())
        for beam, pol in np.argwhere(np.isfinite(level) & layout.total_power):
            at = beam, pol
            if level[at] < DEAD * usual and usual > 0:
                bad[at] = True
                faults.append(_fault(layout, *at, "flagged, as it is dead"))
            elif (stuck := repeated_cycles(scan.data[at], scan.flagged[at], scan.restored[at])).any():
                bad[at] = stuck
                faults.append(_fault(layout, *at, "flagged while it repeats one spectrum"))
            elif self.scale == "tsys" and not self.settings.tsys and self.recorded_tsys(layout, *at)[1]:
                faults.append(_fault(layout, *at, "given the usual TSYS, as its own is far lower", removes_data=False))
        if self._stays_on_one_place(layout):
            problem = "stays within one beam, so the sky there goes with the bandpass"
            faults += [Fault(layout.scan, beam, "", problem) for beam in layout.beams]
        return self.without_drift(scan.with_flags(bad[..., None]) if bad.any() else scan), faults

    def solve_beam(self, scan: Scan, beam: int) -> dict[int, Solution]:
        """The solution for each polarisation that has one, in a block from `prepared`."""
        layout, solutions = scan.layout, dict[int, Solution]()
        bands = protected_bands(self.settings.protect, [layout]) if self.bands is None else self.bands
        protected = protected_channels(bands, layout)
        for pol in np.argsort(~layout.total_power, kind="stable").tolist():  # a cross-product needs its parents' gains
            data, restored = scan.data[beam, pol], scan.restored[beam, pol]
            measured = ~(scan.flagged[beam, pol] | restored)
            if parents := CROSS_PRODUCTS.get(layout.pols[pol]):
                gains = [solutions[n].gain for name in parents for n in solutions if layout.pols[n] == name]
                if len(gains) == len(parents):
                    offset = _mean(data, measured)
                    other = np.where(np.isfinite(offset), offset, _mean(data, measured | restored))
                    solutions[pol] = Solution(offset, other, np.sqrt(gains[0] * gains[1]))
            elif found := solve_bandpass(data, measured, restored, protected):
                shape = np.where(np.isfinite(found.measured), found.measured, found.restored)
                gain = shape / self.system_temperature(layout, beam, pol, found.measured)
                solutions[pol] = Solution(found.measured, found.restored, gain, found)
        return solutions

    def _stays_on_one_place(self, layout: Layout) -> bool:
        """Whether the block tracks a source. A fixed azimuth and elevation is a drift scan, and is not judged."""
        if layout.frame in ("", "altaz") or not layout.has_position[0].any():
            return False
        known = find_telescope(self.settings.telescope or layout.telescope)
        beam = self.settings.beamfwhm or (np.median(known.fwhm(layout.freq)) if known else 1 / 60)
        vectors = unit_vectors(layout.lon[0], layout.lat[0])[layout.has_position[0]]
        return bool(np.linalg.norm(np.ptp(vectors, axis=0)) < np.radians(beam))

    def _layout_after(self, layout: Layout, used: Floats) -> Layout:
        """With the new unit, and with the Tsys [beam, pol] that set the scale in place of an unlike or missing one."""
        tsys = layout.tsys
        if self.scale in ("tsys", "diode", "calibrator"):
            unlike = np.isfinite(used) & ~(np.abs(quantile(layout.valid_tsys) / used - 1) < 0.2)
            tsys = np.where(unlike[..., None], used[..., None], tsys)
        return replace(layout, unit=self.unit(layout), tsys=tsys)


@np.errstate(all="ignore")  # anything may lie under a flag
def _apply(solution: Solution, data: Floats, restored: Mask) -> None:
    """Calibrate a waterfall in place."""
    offset, other, gain = (spectrum.astype(data.dtype) for spectrum in solution[:3])
    own = np.flatnonzero(np.isfinite(other) & (other != offset))
    filled = data[:, own] - other[own]
    data -= offset
    data[:, own] = np.where(restored[:, own], filled, data[:, own])
    if solution.bandpass and solution.bandpass.fit.basis.ripples:
        data -= solution.bandpass.standing_waves() * np.where(np.isfinite(offset), offset, other)
    data /= gain


def _fault(layout: Layout, beam: int, pol: int, problem: str, removes_data: bool = True) -> Fault:
    return Fault(layout.scan, layout.beams[beam], layout.pols[pol], problem, removes_data)


def _mean(data: Floats, usable: Mask) -> Floats:
    count = np.count_nonzero(usable, axis=0)
    return np.sum(data, axis=0, where=usable, dtype=float) / np.where(count >= MIN_CYCLES, count, np.nan)


def summarise(tallies: Sequence[CalibrationCounts]) -> dict[str, Any]:
    """Counts, the system temperatures and standing waves, and faulty receivers. Fails if nothing was calibrated."""

    def total(name: str) -> int:
        return sum(getattr(tally, name) for tally in tallies)

    scale, unit = tallies[0].scale, tallies[0].unit
    needs = f"each needs total power with at least {MIN_CYCLES} measured cycles"
    needs += {"tsys": " and a Tsys", "diode": " and a clear diode signal", "calibrator": " and a clear calibrator"}.get(
        scale, ""
    )
    if not total("calibrated"):
        cause = needs if total("failed") else "all are calibrator scans"
        hint = "; data that are calibrated already need no bandpass (skip=calibrate)" * bool(total("failed"))
        raise TaskError(f"no waterfall could be calibrated: {cause}{hint}")
    if total("failed"):
        log.warning("%d waterfalls were flagged whole: %s", total("failed"), needs)
    if total("unbridged"):
        log.warning("a protected line reaches the band's edge, so it loses its mean along each scan; narrow protect=")
    faults = Fault.describe(fault for tally in tallies for fault in tally.faults)
    warn_of(faults)
    found = [tally.receivers for tally in tallies if tally.receivers]
    levels = np.concatenate([quantile(each.tsys).ravel() for each in found])
    return {
        "scale": scale,
        "unit": unit,
        "waterfalls_calibrated": total("calibrated"),
        "waterfalls_flagged": total("failed"),
        "calibrator_waterfalls": total("calibrators"),
        "samples_newly_flagged": total("newly_flagged"),
        "tsys": dict(zip(("min", "median", "max"), np.nanpercentile(levels, [0, 50, 100]), strict=True)),
        "standing_waves_hz": _common_periods(
            np.concatenate([each.ripples for each in found]), np.isfinite(levels).sum()
        ),
        "faults": faults,
    }


def _common_periods(periods: Floats, waterfalls: int) -> list[float]:
    """Those that a fifth of the waterfalls share, to 3%."""
    found = []
    while periods.size:
        ordered = np.sort(periods)
        counts = np.searchsorted(ordered, 1.06 * ordered) - np.arange(ordered.size)
        if counts.max() < waterfalls / 5:
            break
        found.append(float(f"{ordered[counts.argmax() + counts.max() // 2]:.3g}"))
        periods = periods[np.abs(periods / found[-1] - 1) > 0.06]
    return found
