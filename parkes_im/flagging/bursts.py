"""Broadband bursts and dropouts: a few cycles whose total power jumps away and back.

A source crossing the beam is broadband too, but it has wings.
"""

import numpy as np

from parkes_im.flagging.statistics import quantile, running_quantile, step_scatter
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

LONGEST = 8  # cycles


def find_bursts(power: Floats, known: Mask, nsigma: float, least: float, *, signed: bool) -> Mask:
    """The known cycles that stand out by `least`, and by `nsigma` times the scatter from one cycle to the next."""
    cycles = np.flatnonzero(known)
    bursts = np.zeros_like(known)
    if cycles.size < 6:
        return bursts
    power = power[cycles]
    limit = np.maximum(nsigma * step_scatter(np.diff(power), np.ones(cycles.size - 1, bool)), least)
    limit = np.append(limit, limit[-1]) * (1 + 10 / cycles.size)  # the scatter of a short series is uncertain
    high, low = (running_quantile(power, 41, share) for share in (0.7, 0.3))
    found = np.zeros(cycles.size, bool)
    for _ in range(2):  # a bright burst may stand on a faint one
        left = bridge(power, ~found)
        if not (np.abs(np.diff(left)) > limit[1:]).any():
            break
        more = _raised(left, high, limit, LONGEST)
        if not found.any():
            more |= _raised(-left, -low, limit, LONGEST) if signed else _raised(-left, -low, 2 * limit, 3)
        if not more.any():
            break
        found |= more
    bursts[cycles] = found
    return bursts


def find_glitches(series: Floats, known: Mask, nsigma: float, least: float) -> Mask:
    """The known cycles where a series [mode, cycle] leaves its course by `least`, and by `nsigma` usual steps."""
    glitches = np.zeros_like(known)
    for values in series[:, known]:
        steps = np.abs(np.diff(values, append=values[-2]))
        usual_step = np.maximum(running_quantile(steps, 13), quantile(steps))
        glitches[known] |= np.abs(values - running_quantile(values, 7)) > np.maximum(nsigma * usual_step, least)
    return glitches


def _raised(power: Floats, usual: Floats, limit: Floats, longest: int) -> Mask:
    """The runs that stand well above the cycles on both sides of them, which are called their feet."""
    size, longest = power.size, min(longest, power.size // 3)
    curve = np.concatenate([[np.nan] * 2, power, [np.nan] * (longest + 2)])
    feet = np.append(False, ~(curve[:-2] - 2 * curve[1:-1] + curve[2:] < 0.7 * limit.mean()))
    starts = np.flatnonzero(feet[: size + 1])
    offsets = np.arange(1, longest + 1)
    pairs, length = np.nonzero(feet[starts[:, None] + offsets + 1] & (starts[:, None] + offsets < size + 2))
    before, length = starts[pairs], length + 1
    after = before + length + 1

    # On the flank of a source the ground slopes; take the least slope that the steps outside the feet agree on.
    slopes = np.stack(
        [
            curve[before] - curve[before - 1],
            (curve[after] - curve[before]) / (length + 1),
            curve[after + 1] - curve[after],
        ]
    )
    slope = np.fmax(slopes.min(0), 0) + np.fmin(slopes.max(0), 0)
    ground = np.fmax(curve[before], curve[after] - slope * (length + 1))
    heights = curve[before[:, None] + offsets] - slope[:, None] * offsets - ground[:, None]
    inside = offsets <= length[:, None]
    lowest, highest = heights.min(1, where=inside, initial=np.inf), heights.max(1, where=inside, initial=0)
    wings = np.fmin(slopes[0] - slope, slope - slopes[2])
    needed = limit[before - 1] * np.where(np.isnan(slopes[1]), 1 + 0.4 * length, 1)
    chosen = (lowest > needed) & (lowest > 0.12 * highest)
    chosen &= ~(np.abs(slopes[1] - slope) * (length + 1) > 1.5 * highest)  # not the overshoot of a step
    chosen &= (length < 3) | (usual[before - 1] - ground < lowest / 2)  # not a nod, nor the stretch between dropouts
    chosen &= ~(wings > np.maximum(lowest / 7, np.minimum(lowest, needed) / 2))
    found = np.zeros(size, bool)
    found[(before[:, None] + offsets - 2)[inside & chosen[:, None]]] = True
    return found
