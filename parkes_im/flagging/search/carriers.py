"""Steady carriers: narrow plateaus on a bandpass that may be steep, rippled and stepped.

The steps from channel to channel are an autoregression, which learns the bandpass's own ripples and scatter, plus a
few jumps. A plateau lies between a jump up and a jump down, unlike a step, a notch or a smooth hump.
"""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im import stats
from parkes_im.flagging.search.constants import FAINTEST_CARRIER, NARROW, WIDEST_CARRIER, WIDEST_SHARE
from parkes_im.flagging.search.jumps import find_jumps
from parkes_im.kernels import NAN, exact, kernel, quantile
from parkes_im.scan import Floats, Mask


def find_carriers(steps: Floats, known: Mask, nsigma: float, sigma: float, *, signed: bool) -> Floats:
    """The height of the plateau under each channel, or 0. The bandpass has been bridged where it is not `known`."""
    measured, least = known[1:] & known[:-1], FAINTEST_CARRIER * sigma
    if np.count_nonzero(measured) < 8:
        return np.zeros(known.size, f4)
    trials = [(*find_jumps(steps, measured, nsigma, least, 1.0), steps)]
    if np.count_nonzero(trials[0][1][measured]) > 2:  # they may be the steepest parts of a ripple
        trials.append((*find_jumps(steps, measured, nsigma, least, 6.0), steps))
    if period := _period(steps, measured):
        steps = steps - _scallops(steps, measured, period)
        trials.append((*find_jumps(steps, measured, nsigma, least, 1.0), steps))
    _, jumps, steps = min(trials, key=lambda trial: trial[0])
    widest = min(max(int(WIDEST_SHARE * known.size), 8), known.size // 4, WIDEST_CARRIER) + 1
    return _plateaus(steps, jumps, measured, widest, signed)


def _scallops(steps: Floats, measured: Mask, period: int) -> Floats:
    """The part of the steps that repeats across the band, as a filter bank's does."""
    rows = np.full((-(-steps.size // period), period), NAN)
    rows.ravel()[: steps.size][measured] = steps[measured]
    rows[:] = np.nan_to_num(stats.quantile(rows, axis=0))
    return rows.ravel()[: steps.size]


@kernel
def _period(steps: Floats, measured: Mask) -> int:
    """The lag beyond the first zero at which the clipped steps are most like themselves; 0 if they are not much so."""
    clipped = np.empty(steps.size, f4)
    for k in range(steps.size):
        clipped[k] = abs(steps[k]) if measured[k] else NAN
    limit = f4(2 * quantile(clipped, 0.8))
    for k in range(steps.size):
        clipped[k] = min(max(steps[k], -limit), limit) * measured[k]
    best, period, turned = 0.0, 0, False
    for lag in range(min(steps.size // 6, 4200)):
        likeness = f4(0)
        for k in range(steps.size - lag):
            likeness += clipped[k] * clipped[u8(k + lag)]
        value = float(likeness)
        turned |= value < 0
        if not lag:
            best = 0.25 * value
        elif turned and lag >= 3 and value > best:
            best, period = value, lag
    return period


@kernel
def _plateaus(steps: Floats, jumps: Floats, measured: Mask, widest: int, signed: bool) -> Floats:
    """Cancel jumps against their opposite neighbours, the nearest and most alike first, and mark what lies between.

    The sum of the jumps across unknown channels is rough, so a plateau that rests on it must be clearer.
    """
    found = np.zeros(jumps.size + 1, f4)
    first, last, height = np.empty(jumps.size, np.int64), np.empty(jumps.size, np.int64), np.empty(jumps.size)
    level, count = np.zeros(jumps.size + 1, f4), 0
    for k in range(jumps.size):
        level[k + 1] = level[k] + jumps[k]
        if k and not measured[k] and not measured[k - 1]:
            last[count - 1], height[count - 1] = k, height[count - 1] + jumps[k]
        elif jumps[k] or not measured[k]:
            first[count], last[count], height[count], count = k, k, jumps[k], count + 1
    if not measured[0]:
        height[0] = 0
    count, allowed = count - (not measured[-1]), 1.0
    while allowed < 30 * widest:
        kept = 0
        for k in range(count):
            first[kept], last[kept], height[kept], kept = first[k], last[k], height[k], kept + 1
            while kept > 1 and height[kept - 2] * height[kept - 1] <= 0:
                left, right = kept - 2, kept - 1
                start, stop = last[left] + 1, first[right] + 1
                low, high = min(abs(height[left]), abs(height[right])), max(abs(height[left]), abs(height[right]))
                notch = height[left] < 0 and not signed
                cost = (stop - start) * (4 if notch else 1) * min(high / low, 6.0)
                if stop - start > widest or not cost <= allowed:
                    break
                sign, before, after = np.sign(height[left]), level[first[left]], level[last[right] + 1]
                top = quantile(level[start:stop], 0.5) if not notch else np.nan
                rise, fall = sign * (top - before), sign * (top - after)
                base, least = before if rise < fall else after, min(rise, fall)
                likeness = least / max(rise, fall)
                if least > 0 and _is_plateau(steps, jumps, measured, start, stop, likeness, sign * least, widest):
                    for channel in range(start, stop):
                        if sign * (level[channel] - base) > max(0.4 * least, abs(found[channel])):
                            found[channel] = level[channel] - base
                larger = left if abs(height[left]) == high else right
                first[left], last[left], height[left] = first[larger], last[larger], height[left] + height[right]
                kept -= 1 if high - low > 0.3 * high else 2
        count, allowed = kept, allowed * 1.4
    return found


@exact
def _is_plateau(
    steps: Floats, jumps: Floats, measured: Mask, start: int, stop: int, likeness: float, height: float, widest: int
) -> bool:
    """The more channels are at stake, the more alike the edges must be, and the flatter what lies between."""
    width, edges = stop - start, int(measured[start - 1]) + int(measured[stop - 1])
    if edges == 2 and width <= NARROW:
        return True
    slope = curve = dome = dip = 0.0
    for k in range(start - 1, stop):
        slope += (steps[k] - jumps[k]) / (width + 1)
    for k in range(start - 1, stop):
        curve += (steps[k] - jumps[k] - slope) * np.sign(height)
        dome, dip = max(dome, curve), max(dip, -curve)
    height = abs(height)
    alike = likeness > 0.4 if edges == 2 else likeness > 0.6 and 2 * width <= widest and (edges == 1 or height > 10)
    # A carrier may have a rounded top, but not a hollow one.
    return alike and height > max(min(0.7 * dome, 2 + dome / 3), min(2 * dip, 2 + dip / 2))
