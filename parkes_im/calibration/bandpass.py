"""The bandpass of a total-power waterfall, and the standing waves that change during it."""

from dataclasses import dataclass, replace

import numpy as np

from parkes_im.baseline.model import MIN_CYCLES, Baseline, fit_baseline
from parkes_im.baseline.modes import polynomials
from parkes_im.baseline.solver import fit_rows
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.selection.picks import runs
from parkes_im.stats import mad_std, outlier_weight

MOSTLY_RESTORED = 4  # restored samples for each measured one
FEWEST_BESIDE = 8  # channels on each side of a line, to carry the bandpass across it
LINE_ORDER = 5  # the highest, of the polynomial that does so


@dataclass(frozen=True, eq=False)
class Bandpass:
    """Spectra [channel] in the data's unit; NaN where there is none."""

    measured: Floats  # to take from measured samples
    restored: Floats  # the same, but in channels with too few measured samples to set the level of their restored ones
    fit: Baseline  # of the channels outside the protected lines
    unbridged: int = 0  # protected lines too near the band's edge, which lose their mean like any other channel

    def standing_waves(self) -> Floats:
        """[cycle, channel], as a fraction of the bandpass, which holds their mean."""
        return self.fit.basis.standing_waves(self.fit.amplitudes)


@np.errstate(all="ignore")  # anything may lie under a flag, and empty channels give NaN
def solve_bandpass(data: Floats, measured: Mask, restored: Mask, protected: Mask | None = None) -> Bandpass | None:
    """The bandpass of data [cycle, channel]; None unless they are total power.

    Restored samples have no effect on that of measured ones. Across `protected` channels it is interpolated.
    """
    protected = np.zeros(data.shape[1], bool) if protected is None else protected
    fit = fit_baseline(data, measured & ~protected if protected.any() else measured, total_power=True)
    if fit is None:
        whole = solve_bandpass(data, measured, restored) if protected.any() else None
        return whole and replace(whole, unbridged=len(runs(protected)))
    spectrum, unbridged = fit.spectrum.copy(), 0
    for line in runs(protected) if protected.any() else ():
        if (bridged := _across(fit.spectrum, line)) is None:
            bridged, unbridged = _level(fit, data, measured, np.r_[line], MIN_CYCLES), unbridged + 1
        spectrum[line] = bridged
    other = spectrum.copy()
    if restored.any():
        count, filled = (mask.view(np.uint8).sum(0, np.int32) for mask in (measured, restored))
        starved = (filled > 0) & ((filled > MOSTLY_RESTORED * count) | (count < MIN_CYCLES))
        starved = np.flatnonzero(starved & ~(protected & np.isfinite(spectrum)))
        other[starved] = _level(fit, data, measured | restored, starved, 1)
    return Bandpass(spectrum, other, fit, unbridged)


def _level(fit: Baseline, data: Floats, usable: Mask, channels: Ints, fewest: int) -> Floats:
    """The bandpass in channels that took no part in the fit, from their usable samples."""
    known = usable[:, channels] & (fit.solver.normal[:, :1, 0] > 1)
    mean = np.where(known, data[:, channels] / (1 + fit.variation(channels)), 0).sum(0) / known.sum(0)
    return np.where((mean > 0) & (known.sum(0) >= fewest), mean, np.nan)


def _across(spectrum: Floats, line: slice) -> Floats | None:
    """The bandpass under a line, from the channels on both sides of it; None if one side has too few."""
    reach, known = max(line.stop - line.start, 2 * FEWEST_BESIDE), np.flatnonzero(spectrum > 0)
    sides = known[known < line.start][-reach:], known[known >= line.stop][:reach]
    if min(side.size for side in sides) < FEWEST_BESIDE:
        return None
    beside = np.concatenate(sides)
    curves = polynomials(int(beside[-1] - beside[0]) + 1).astype(float)
    values, scores = np.log(spectrum[beside] / spectrum[beside].mean()), {}
    for order in range(1, LINE_ORDER + 1, 2):
        modes = curves[: order + 1, beside - beside[0]]
        weight: Floats = np.ones(beside.size)
        for _ in range(3):
            amplitudes = fit_rows(values[None], weight[None], modes)[0]
            scatter = float(mad_std(values - amplitudes @ modes))
            weight = outlier_weight(values - amplitudes @ modes, scatter)
        # A higher order swings more in the gap, so it must fit the sides far better.
        scores[scatter * 1.3**order] = amplitudes @ curves[: order + 1, np.r_[line] - beside[0]]
    return np.exp(scores[min(scores)]) * spectrum[beside].mean()
