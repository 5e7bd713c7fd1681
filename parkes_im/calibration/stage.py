"""The stage that takes out the bandpass and sets the temperature scale: T = Tsys * (data / bandpass - 1)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from parkes_im.calibration.bandpass import MIN_CYCLES, solve_bandpass
from parkes_im.calibration.scale import RELATIVE_UNIT as RELATIVE_UNIT
from parkes_im.calibration.scale import Scale, TemperatureScale
from parkes_im.errors import TaskError
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Scan

log = logging.getLogger(__name__)

# The products whose gains set that of each one that is not a total power.
PARENTS = {"XY": ("XX", "YY"), "YX": ("XX", "YY"), "RL": ("RR", "LL"), "LR": ("RR", "LL")}
PARENTS |= dict.fromkeys("QUV", ("I", "I"))


class Solution(NamedTuple):
    """Spectra [beam, pol, channel] such that T = (data - offset) / gain; NaN where there is none."""

    offset: Floats
    restored_offset: Floats
    gain: Floats


@dataclass(frozen=True)
class Tally:
    scale: Scale
    unit: str
    calibrated: int = 0  # waterfalls
    failed: int = 0
    calibrators: int = 0
    newly_flagged: int = 0  # samples
    levels: Sequence[float] = ()  # each waterfall's system temperature


@dataclass(frozen=True)
class Calibrate(TemperatureScale):
    """Calibrates each waterfall, and flags what cannot be calibrated. `plan_calibration` sets one up for a file."""

    def __call__(self, scan: Scan) -> tuple[Scan, Tally]:
        unit = self.unit(scan.layout)
        layout, present = replace(scan.layout, unit=unit), scan.layout.present.any(axis=2)
        if self.is_calibrator(layout):
            tally = Tally(self.scale, unit, calibrators=int(present.sum()))
            return replace(scan, layout=layout).with_flags(np.ones_like(scan.flagged)), tally

        scan = self.without_drift(scan)
        solution = self.solve(scan)
        data, flagged = np.empty_like(scan.data), np.empty_like(scan.flagged)

        def apply(index: tuple[int, ...]) -> None:
            offset, other, gain = (spectrum[index].astype(data.dtype) for spectrum in solution)
            with np.errstate(all="ignore"):  # anything may lie under a flag
                values = np.subtract(scan.data[index], offset, out=data[index])
                own = np.s_[:, np.isfinite(other) & (other != offset)]
                values[own] = np.where(scan.restored[index][own], scan.data[index][own] - other[own[1]], values[own])
                values /= gain
            flagged[index] = scan.flagged[index] | ~np.isfinite(values)

        spare_map(apply, np.ndindex(data.shape[:2]))
        done = ~flagged.all(axis=(2, 3))
        power = done & ~np.isin(layout.pols, list(PARENTS))
        tally = Tally(
            self.scale,
            unit,
            calibrated=int(done.sum()),
            failed=int((present & ~done).sum()),
            newly_flagged=int(np.count_nonzero(flagged) - np.count_nonzero(scan.flagged)),
            levels=np.nanmedian((solution.restored_offset / solution.gain)[power], axis=1).tolist(),
        )
        return Scan(layout, data, flagged, scan.restored & ~flagged), tally

    def solve(self, scan: Scan) -> Solution:
        layout = scan.layout
        solution = Solution(*np.full((3, *layout.shape[:2], layout.freq.size), np.nan))
        offset, other, gain = solution

        def solve_one(index: tuple[int, ...]) -> None:
            data, restored = scan.data[index], scan.restored[index]
            measured = ~(scan.flagged[index] | restored)
            parents = PARENTS.get(layout.pols[index[1]])
            if parents is None:
                offset[index], other[index] = solve_bandpass(data, measured, restored)
                shape = np.where(np.isfinite(offset[index]), offset[index], other[index])
                if np.isfinite(offset[index]).any():
                    gain[index] = shape / self.system_temperature(layout, index[0], index[1], offset[index])
            elif set(parents) <= set(layout.pols):
                offset[index] = _mean(data, measured)
                other[index] = np.where(np.isfinite(offset[index]), offset[index], _mean(data, measured | restored))
                gain[index] = np.sqrt(np.prod([gain[index[0], layout.pols.index(pol)] for pol in parents], axis=0))

        for cross in (False, True):  # a cross-product needs the gains of its parents
            places = np.ndindex(layout.shape[:2])
            spare_map(solve_one, [index for index in places if (layout.pols[index[1]] in PARENTS) == cross])
        return solution


def _mean(data: Floats, usable: np.ndarray) -> Floats:
    count = np.count_nonzero(usable, axis=0)
    return np.sum(data, axis=0, where=usable, dtype=float) / np.where(count >= MIN_CYCLES, count, np.nan)


def summarise(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Counts, and the system temperatures used. Fails if nothing could be calibrated."""

    def total(name: str) -> int:
        return sum(getattr(tally, name) for tally in tallies)

    scale, unit = tallies[0].scale, tallies[0].unit
    needs = f"each needs total power with at least {MIN_CYCLES} measured cycles"
    needs += {"tsys": " and a Tsys", "diode": " and a clear diode signal", "calibrator": " and a clear calibrator"}.get(
        scale, ""
    )
    if not total("calibrated"):
        cause = needs if total("failed") else "all are calibrator scans"
        raise TaskError(f"no waterfall could be calibrated: {cause}")
    if total("failed"):
        log.warning("%d waterfalls were flagged whole: %s", total("failed"), needs)
    levels = [level for tally in tallies for level in tally.levels]
    return {
        "scale": scale,
        "unit": unit,
        "waterfalls_calibrated": total("calibrated"),
        "waterfalls_flagged": total("failed"),
        "calibrator_waterfalls": total("calibrators"),
        "samples_newly_flagged": total("newly_flagged"),
        "tsys": dict(zip(("min", "median", "max"), np.percentile(levels, [0, 50, 100]), strict=True)),
    }
