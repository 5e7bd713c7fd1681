"""The system temperature and the gain's drift, from a noise diode that fires in every cycle or now and then."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from scipy import linalg, ndimage

from parkes_im.calibration.scale import DiodeScale, Receiver, smooth_ratio, typical
from parkes_im.scan import Floats, Layout, Scan
from parkes_im.stats import mad_std, median_and_std, outlier_weight, quantile

BINS = 128  # across the band
MAX_CHANGE = 1.5  # a firing that differs from the usual by a larger factor has failed, or met RFI
MIN_FIRINGS = 20  # for the cycles with the diode on to see the same mean sky as the others
PAUSE = 60 / 86400  # days

# The diode's temperature in K, given the receiver, the time, the frequencies and the file's TCAL.
DiodeTemperature = Callable[[Receiver, float, Floats, float], Floats | float]


def occasional_firings(layouts: Iterable[Layout]) -> set[int]:
    """The scans whose cycles with the diode on are too few, or too bunched, to be calibrated as a waterfall.

    Their own mean spectrum would hold another sky than the scan's, and so leave a mark on the maps.
    """
    times: dict[int, tuple[list[Floats], list[Floats]]] = defaultdict(lambda: ([], []))
    for layout in layouts:
        times[layout.scan][layout.diode].append(layout.mjd)
    scans = set()
    for scan, states in times.items():
        if all(states):
            off, on = (np.unique(np.concatenate(state)) for state in states)
            firings = np.unique(np.searchsorted(off, on)).size
            if 2 * on.size < off.size or firings < min(MIN_FIRINGS, on.size / 2):
                scans.add(scan)
    return scans


def tcal_record(beam: int, pol: str, freq: Floats, shape: Floats) -> str:
    """A line of history that holds the diode's spectrum over TCAL, at evenly spaced frequencies."""
    band = f"{freq[0] / 1e6:.3f} to {freq[-1] / 1e6:.3f} MHz"
    return f"Tcal/TCAL of beam {beam} {pol} from {band}: {' '.join(f'{value:.4f}' for value in shape)}"


def recorded_tcal(history: Iterable[str]) -> DiodeTemperature:
    """The file's TCAL, times the spectrum that `tcal_record` put in its history if there is one."""
    shapes = {}
    for line in history:
        if found := re.fullmatch(r"Tcal/TCAL of beam (\d+) (\w+) from (\S+) to (\S+) MHz: (.*)", line):
            shape = np.array(found[5].split(), float)
            shapes[int(found[1]), found[2]] = 1e6 * np.linspace(float(found[3]), float(found[4]), shape.size), shape

    def temperature(receiver: Receiver, mjd: float, freq: Floats, tcal: float) -> Floats | float:
        shape = shapes.get((receiver.beam, receiver.pol))
        return tcal * np.interp(freq, *shape) if shape else tcal

    return temperature


@dataclass(eq=False)
class Deflections:
    """One receiver's waterfalls in one scan, over a common spectrum. A few bins make them take little room."""

    freq: Floats
    spectrum: Floats  # [channel], NaN where it is not known
    waterfalls: list[tuple[bool, Floats, Floats]] = field(default_factory=list)  # diode state, MJD, [cycle, bin]
    tcal: float = np.nan

    def binned(self, values: Floats) -> Floats:
        """The mean [..., bin] of the finite values [..., channel]."""
        starts, known = np.linspace(0, self.freq.size, BINS, endpoint=False).astype(int), np.isfinite(values)
        total, count = (
            np.add.reduceat(each, np.unique(starts), -1, np.float32) for each in (np.where(known, values, 0), known)
        )
        return total / np.where(count > 0, count, np.nan)

    @property
    def centres(self) -> Floats:
        """The bins' frequencies."""
        return self.binned(self.freq - self.freq[0]).astype(float) + self.freq[0]

    def passes(self) -> Iterator[list[tuple[bool, Floats, Floats]]]:
        """The waterfalls, in runs that no long pause divides."""
        times = np.unique(np.concatenate([mjd for _, mjd, _ in self.waterfalls]))
        steps = np.diff(times)
        breaks = times[1:][steps > max(PAUSE, 10 * np.median(steps))] if steps.size else steps
        ordered = sorted(self.waterfalls, key=lambda each: each[1][0])
        return (list(run) for _, run in groupby(ordered, lambda each: np.searchsorted(breaks, each[1][0], "right")))


def deflections(scans: Iterable[Scan]) -> Iterator[tuple[Receiver, Deflections]]:
    """Each receiver's, scan by scan, under its key for the diode off. A scan's blocks must come together."""
    for _, blocks in groupby(scans, lambda scan: scan.layout.scan):
        found: dict[Receiver, Deflections] = {}
        for scan in blocks:
            layout, missing = scan.layout, scan.missing
            for beam, pol in np.argwhere(~missing.all(axis=(2, 3)) & layout.total_power):
                receiver = Receiver.of(layout, beam, pol)._replace(diode=False)
                data = np.where(missing[beam, pol], np.nan, scan.data[beam, pol])
                if receiver not in found:
                    spectrum = quantile(data[:: 1 + len(data) // 64], axis=0)
                    found[receiver] = Deflections(layout.freq, np.where(spectrum > 0, spectrum, np.nan))
                own = found[receiver]
                own.waterfalls.append((layout.diode, layout.mjd, own.binned(data / own.spectrum)))
                own.tcal = np.fmax(own.tcal, typical(layout.tcal[beam, pol]))
        yield from found.items()


def diode_scales(scans: Iterable[Scan], tcal: DiodeTemperature, order: int) -> dict[Receiver, list[DiodeScale]]:
    """A scale for each waterfall of the scans in which the diode is clearly seen."""
    scales: dict[Receiver, list[DiodeScale]] = defaultdict(list)
    for receiver, own in deflections(scans):
        freq = own.centres
        for waterfalls in own.passes():
            if (solution := solve_firings(waterfalls)) is None:
                continue
            step, firings, gains = solution
            per_kelvin = step / tcal(receiver, firings.mean(), freq, own.tcal)
            for diode, mjd, power in waterfalls:
                level = _robust_mean(power / np.interp(mjd, firings, gains)[:, None])
                if curve := smooth_ratio(freq, per_kelvin / np.where(level > 0, level, np.nan), order):
                    scales[receiver._replace(diode=diode)].append(DiodeScale(mjd.mean(), curve, firings, gains))
    return dict(scales)


@np.errstate(all="ignore")
def solve_firings(waterfalls: Sequence[tuple[bool, Floats, Floats]]) -> tuple[Floats, Floats, Floats] | None:
    """The diode's step [bin], and the MJD and relative gain of each firing; None if it did not fire.

    A firing is measured against a line between the cycles before and after it, so that the sky cancels.
    """
    off, on = (_joined([each[1:] for each in waterfalls if each[0] == state]) for state in (False, True))
    if off is None or on is None:
        return None
    place = np.interp(on[0], off[0], np.arange(off[0].size))
    before, after, share = np.floor(place).astype(int), np.ceil(place).astype(int), (place % 1)[:, None]
    steps = on[1] - (1 - share) * off[1][before] - share * off[1][after]
    step = quantile(steps, axis=0)
    amplitude, spread = median_and_std(steps / step)
    error = 1.25 * spread / np.sqrt(np.isfinite(steps / step).sum(axis=1))

    # The line misses a sky that curves, and Tsys / Tcal would magnify that in the gain. A sharp turn stays uncertain.
    if off[0].size > 2:
        power = quantile(off[1] / step - quantile(off[1] / step, axis=0))
        curvature = np.pad(np.diff(np.diff(power) / np.diff(off[0])) / (off[0][2:] - off[0][:-2]), 1, "edge")
        missed = np.abs((on[0] - off[0][before]) * (off[0][after] - on[0])) * curvature[[before, after]]
        steps, amplitude = steps + missed.mean(axis=0)[:, None] * step, amplitude + missed.mean(axis=0)
        error = np.hypot(error, np.abs(missed).max(axis=0) / 2)

    good = (np.abs(np.log(amplitude)) < np.log(MAX_CHANGE)) & np.isfinite(error)
    if (good & (inside := (off[0][0] <= on[0]) & (on[0] <= off[0][-1]))).any():
        good &= inside
    if not good.any():
        return None
    firing = np.unique(before[good], return_inverse=True)[1]
    mjd, level, error = (np.bincount(firing, each[good]) / np.bincount(firing) for each in (on[0], amplitude, error))
    gains = follow_gain(mjd, level, np.maximum(error, 1e-6))
    # A true drift shows in the total power too. A diode that is itself unsteady would put its own faults there.
    total = quantile(off[1] / quantile(off[1], axis=0))
    if not _unsteadiness(total / np.interp(off[0], mjd, gains)) < _unsteadiness(total):
        gains = np.ones(mjd.size)
    weight = np.maximum(error, np.median(error) + 1e-6)[firing, None] ** -2.0
    return _robust_mean(steps[good] / np.interp(on[0][good], mjd, gains)[:, None], weight), mjd, gains


@np.errstate(all="ignore")
def _robust_mean(values: Floats, weight: Floats | float = 1.0) -> Floats:
    """Along the first axis, without NaNs and outliers."""
    middle, scatter = median_and_std(values, axis=0)
    weight = weight * np.nan_to_num(outlier_weight(values - middle, scatter))
    return np.nansum(weight * values, axis=0) / np.sum(weight, axis=0)


def _unsteadiness(power: Floats) -> float:
    return float(np.nanmean(np.abs(power / quantile(power) - 1)))


def _joined(waterfalls: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats] | None:
    """The cycles that hold something, in order of time."""
    if not waterfalls:
        return None
    mjd, power = (np.concatenate(part) for part in zip(*waterfalls, strict=True))
    held = np.flatnonzero(np.isfinite(power).any(axis=1) & np.isfinite(mjd))
    mjd, first = np.unique(mjd[held], return_index=True)
    return (mjd, power[held[first]]) if held.size else None


def follow_gain(mjd: Floats, level: Floats, error: Floats) -> Floats:
    """The relative gain at each firing: the likeliest random walk through the levels, or 1 if they show no drift.

    Following the levels themselves would multiply their noise by Tsys, and put it in the data.
    """
    if mjd.size < 2:
        return np.ones(mjd.size)
    if mjd.size > 10:  # neighbouring channels may share their noise, which the errors do not know
        error = np.maximum(error, mad_std(np.diff(level, 2)) / np.sqrt(6))
    if mjd.size > 4:  # a lone odd firing, such as a scan's first, is the diode's doing
        odd = np.abs(level - ndimage.median_filter(level, 5, mode="mirror"))
        error = np.where(odd > 5 * np.maximum(error, mad_std(np.diff(level))), np.maximum(error, 1), error)
    weight, steps = error**-2.0, np.diff(mjd)
    level = level - (mean := np.average(level, weights=weight))
    # Costs are -2 ln(likelihood). A drift must be better than none by 9, or three sigma.
    best, drift = np.sum(weight * level**2) + np.log(weight.sum()) - 9, np.zeros(mjd.size)
    for variance in np.median(error) ** 2 * np.logspace(-5, 6, 23):
        stiffness = np.median(steps) / (variance * steps)
        bands = np.stack([np.r_[0, -stiffness], weight + np.r_[0, stiffness] + np.r_[stiffness, 0]])
        factor = linalg.cholesky_banded(bands)
        walk = linalg.cho_solve_banded((factor, False), weight * level)
        cost = np.sum(weight * level * (level - walk)) + 2 * np.log(factor[1]).sum() - np.log(stiffness).sum()
        if cost < best:
            best, drift = cost, walk
    return 1 + drift / mean
