"""Broadband bursts and dropouts: a few cycles whose total power jumps away and back.

A source crossing the beam is broadband too, but it has wings.
"""

import numpy as np
from numpy import float32 as f4

from parkes_im.flagging.search.constants import FEWEST_CYCLES, LONGEST_BURST
from parkes_im.flagging.search.transits import continuum_sources
from parkes_im.kernels import (
    NAN,
    bridge,
    exact,
    kernel,
    places,
    quantile,
    running_quantile,
    step_scatter,
)
from parkes_im.scan import Floats, Ints, Mask


@kernel
def find_bursts(
    power: Floats, coefficients: Floats, known: Mask, crossing: Floats, nsigma: float, sigma: float, signed: bool
) -> tuple[Mask, Floats]:
    """The known cycles whose power or spectrum stands out, and the brightness of continuum sources in each cycle.

    `coefficients` are [cycle, mode], and `crossing` is as in `transits`.
    """
    cycles, bursts = places(known), np.zeros(known.size, np.bool_)
    if cycles.size < FEWEST_CYCLES:
        return bursts, np.zeros(known.size, f4)
    series, whole = np.empty(cycles.size, f4), np.empty(known.size, f4)
    offset, lowest = np.zeros(cycles.size, f4), 0.0  # what came with jumps in the pointing, as onto a calibrator
    for k in range(1, cycles.size):
        step, jumped = power[cycles[k]] - power[cycles[k - 1]], False
        for cycle in range(cycles[k - 1] + 1, cycles[k] + 1):
            jumped |= crossing[cycle] == 0
        series[k - 1], offset[k] = NAN if jumped else step, offset[k - 1] + step * jumped
        lowest = min(lowest, offset[k])
    series[-1] = NAN
    jitter, limit = step_scatter(series), np.empty(cycles.size, f4)
    for k in range(known.size):
        whole[k] = NAN
    for k in range(cycles.size):
        series[k] = whole[cycles[k]] = power[cycles[k]] - offset[k]
        limit[k] = max(0.65 * nsigma * jitter[k], 0.5 * sigma) * (1 + 10 / cycles.size)  # a short series is uncertain
    source, cores = continuum_sources(whole, crossing, max(quantile(jitter, 0.5), 0.1 * sigma), sigma)
    found = _jumps_in_power(series, limit, signed)
    for k in range(cycles.size):
        bursts[cycles[k]] = found[k] and not cores[cycles[k]]
        source[cycles[k]] += offset[k] - lowest
    for mode in range(1, coefficients.shape[1]):
        _mark_glitches(coefficients, mode, cycles, source, 2 * nsigma, sigma, bursts)
    return bursts, source


@exact
def _jumps_in_power(power: Floats, limit: Floats, signed: bool) -> Mask:
    found, left = np.zeros(power.size, np.bool_), np.empty(power.size, f4)
    for turn in range(2):  # a bright burst may stand on a faint one
        for k in range(power.size):
            left[k] = NAN if found[k] else power[k]
        bridge(left)
        steep = False
        for k in range(1, power.size):
            steep |= abs(left[k] - left[k - 1]) > limit[k]
        if not steep:
            break
        any_found = _mark_raised(left, power, 1.0, limit, LONGEST_BURST, found)
        if not turn:
            depth, longest = (1.0, LONGEST_BURST) if signed else (2.0, 3)
            any_found |= _mark_raised(left, power, -1 / depth, limit, longest, found)
        if not any_found:
            break
    return found


@exact
def _mark_raised(left: Floats, power: Floats, sign: float, limit: Floats, longest: int, found: Mask) -> bool:
    """Mark the runs of `left` times `sign` that stand well above the cycles on both sides, which are their feet."""
    size, longest, marked = left.size, min(longest, left.size // 3), False
    curve, feet, usual = np.empty(size + 4, f4), np.zeros(size + 4, np.bool_), power[:0]
    for k in range(size + 4):
        curve[k] = sign * left[k - 2] if 2 <= k < size + 2 else NAN
    for k in range(1, size + 3):
        bend = curve[k - 1] - 2 * curve[k] + curve[k + 1]
        feet[k] = not bend < 0.7 * limit[min(max(k - 2, 0), size - 1)] * min(abs(sign) * 2, 1.0)
    for before in range(1, size + 1):
        for after in range(before + 2, min(before + longest + 2, size + 3) if feet[before] else 0):
            if not feet[after]:
                continue
            # On the flank of a source the baseline slopes; take the least slope that all three estimates agree on.
            span, rising, falling = after - before, curve[before] - curve[before - 1], curve[after + 1] - curve[after]
            across, slope = (curve[after] - curve[before]) / span, 0.0
            if rising + across + falling == rising + across + falling:
                slope = max(min(rising, across, falling), 0.0) + min(max(rising, across, falling), 0.0)
            baseline, lowest, highest = np.fmax(curve[before], curve[after] - slope * span), np.inf, 0.0
            for k in range(1, span):
                height = curve[before + k] - slope * k - baseline
                lowest, highest = min(lowest, height), max(highest, height)
            needed = limit[before - 1] * (1 if across == across else 0.6 + 0.4 * span)
            if not lowest > max(needed, 0.12 * highest) or abs(across - slope) * span > 1.5 * highest:
                continue  # too low, or the overshoot of a step
            if np.fmin(rising - slope, slope - falling) > max(lowest / 7, needed / 2):
                continue  # it has wings
            if span > 3:
                usual = usual if usual.size else running_quantile(power, 41, 0.7 if sign > 0 else 0.3, True)
                if sign * usual[before - 1] - baseline >= lowest / 2:
                    continue  # a nod, or the stretch between dropouts
            for k in range(before - 1, after - 2):
                found[k] = marked = True
    return marked


@exact
def _mark_glitches(
    coefficients: Floats, mode: int, cycles: Ints, source: Floats, nsigma: float, least: float, bursts: Mask
) -> None:
    """Mark where a mode leaves its course by `least`, and by `nsigma` usual steps, with no source to explain it."""
    values, steps = np.empty(cycles.size, f4), np.empty(cycles.size, f4)
    for k in range(cycles.size):
        values[k] = coefficients[cycles[k], mode]
    for k in range(cycles.size):
        steps[k] = abs(values[k] - values[k + 1 if k + 1 < cycles.size else k - 1])
    course, local = running_quantile(values, 7, 0.5, False), running_quantile(steps, 13, 0.5, True)
    usual = quantile(steps, 0.5)
    for k in range(cycles.size):
        bursts[cycles[k]] |= abs(values[k] - course[k]) > max(nsigma * max(local[k], usual), least) + source[cycles[k]]
