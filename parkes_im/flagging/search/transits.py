"""Sources crossing the beam, which rise and fall as a Gaussian of the beam's width. RFI switches, or flickers.

`crossing` [cycle] is the number of cycles in which the telescope moves by the beam's FWHM. It is NaN if that is not
known, and 0 where the pointing has just jumped.
"""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.search.constants import (
    BEAM_ERROR,
    FASTEST,
    FASTEST_UNKNOWN,
    LONGEST_BURST,
    NARROWEST_SOURCE,
    SIDELOBES,
    WIDE_PATCH,
    WIDEST_SOURCE,
)
from parkes_im.kernels import NAN, ONE, ZERO, bridge, exact, helper, kernel, scatter
from parkes_im.scan import Floats, Mask

HALVING = 4 * np.log(2)  # a Gaussian is exp(-HALVING x^2) at x FWHM from its centre


@helper
def continuum_sources(power: Floats, crossing: Floats, error: float, sigma: float) -> tuple[Floats, Mask]:
    """The brightness of the sources in each cycle's total power, and the cycles where they may pass for bursts."""
    size, measured = power.size, 0.0
    source, cores, curve = np.zeros(size, f4), np.zeros(size, np.bool_), np.empty(size, f4)
    for k in range(size):
        curve[k], measured = power[k], measured + (power[k] == power[k]) / size
    bridge(curve)
    for peak in range(size):
        top = power[peak]
        if not top >= max(curve[max(peak - 1, 0)], curve[min(peak + 1, size - 1)]):
            continue
        start = stop = peak  # walk down each side for as long as it falls
        while start > 0 and curve[start - 1] <= min(curve[start] + error, top):
            start -= 1
        while stop < size - 1 and curve[stop + 1] < min(curve[stop] + error, top):
            stop += 1
        whole = start > 0 and stop < size - 1
        height = top - (max(curve[start], curve[stop]) if whole else min(curve[start], curve[stop]))
        if not height > max(8 * error, 2 * sigma):
            continue
        reach = 0
        for k in range(start, stop + 1):
            reach += curve[k] > top - height / 2
        start, stop = max(peak - 2 * reach - 2, 0), min(peak + 2 * reach + 3, size)
        centre, width, height = fit_transit(power[start:stop], error, np.float64(crossing[peak]), measured, 0.0)
        for k in range(start, stop if width else 0):
            source[k] = max(source[k], height * np.exp(-HALVING * ((k - start - centre) / width) ** 2))
            cores[k] |= width * measured < LONGEST_BURST + 2 and abs(k - start - centre) < 2 * width
    return source, cores


@kernel
def line_candidates(residual: Floats, found: Mask, crossing: Floats, beam: Floats, sigma: float) -> Floats:
    """The flagged patches of a residual [cycle, channel] that have a source's profile in time.

    `beam` [channel] multiplies `crossing`. Each row of the result is the first channel, the last plus one, the centre
    and the FWHM in cycles, and the height.
    """
    ncycle, nchan = found.shape
    result, count = np.empty((found.size // 64 + 1, 5), f4), 0
    # A patch is a run of flags along time in each of some adjacent channels, with much the same centre and length.
    # Its row holds its first channel, the start and stop of its last run, and those of them all.
    patches, following, active = np.empty((ncycle, 5), f4), np.empty((ncycle, 5), f4), 0
    for channel in range(nchan + 1):
        cycle = started = oldest = 0
        while channel < nchan and cycle < ncycle:
            start = stop = cycle
            cycle += 1
            if not found[u8(start), u8(channel)]:
                continue
            while cycle < ncycle and (found[u8(cycle), u8(channel)] or np.isnan(residual[u8(cycle), u8(channel)])):
                stop, cycle = cycle if found[u8(cycle), u8(channel)] else stop, cycle + 1
            stop += 1
            length, first, earliest, latest = stop - start, f4(channel), f4(start), f4(stop)
            if length < 2 or 4 * length < crossing[start] * beam[channel]:
                continue
            while oldest < active and patches[oldest, 2] <= start:
                oldest += 1
            for k in range(oldest, active):
                if patches[k, 1] >= stop:
                    break
                before, apart = patches[k, 2] - patches[k, 1], abs(patches[k, 1] + patches[k, 2] - start - stop) / 2
                if patches[k, 0] >= 0 and 4 * apart <= max(before, length) <= 2.5 * min(before, length):
                    first, patches[k, 0] = patches[k, 0], -1
                    earliest, latest = min(patches[k, 3], earliest), max(patches[k, 4], latest)
                    break
            for column, value in enumerate((first, f4(start), f4(stop), earliest, latest)):
                following[started, column] = value
            started += 1
        for k in range(active):
            low, start, stop = int(patches[k, 0]), int(patches[k, 3]), int(patches[k, 4])
            if low >= 0 and count < len(result) and channel - low < 0.7 * nchan:  # or it is continuum
                expected = np.float64(crossing[(start + stop) // 2] * beam[low])
                centre, width, height = _fit_patch(residual, found, low, channel, start, stop, expected, sigma)
                for column, value in enumerate((f4(low), f4(channel), f4(centre), f4(width), f4(height))):
                    result[count, column] = value
                count += width > 0
        patches, following, active = following, patches, started
    return result[:count]


@helper
def _fit_patch(
    residual: Floats, found: Mask, low: int, high: int, start: int, stop: int, crossing: float, sigma: float
) -> tuple[float, float, float]:
    if NARROWEST_SOURCE * crossing > len(found):
        return 0.0, 0.0, 0.0
    reach = 3 + int(1.5 * crossing if crossing == crossing else stop - start)
    first, last, inner, measured = max(start - reach, 0), min(stop + reach, len(found)), 0.0, 0.0
    profile, scratch = np.empty(last - first, f4), np.empty(last - first, f4)
    for cycle in range(first, last):
        total, count, inside = ZERO, ZERO, start <= cycle < stop
        for channel in range(low, high):
            value = residual[u8(cycle), u8(channel)]
            used = (value == value) & (inside | (not found[u8(cycle), u8(channel)]))
            total, count = total + (value if used else ZERO), count + (ONE if used else ZERO)
        profile[cycle - first] = total / count if 2 * count >= high - low else NAN
        inner += float(total) * inside
        measured += (not np.isnan(residual[cycle, low])) / (last - first)
    sign = 1.0 if inner > 0 else -1.0  # absorption has the beam's profile too
    for k in range(profile.size):
        outside = 0 < k < start - first - 1 or stop - first < k < profile.size - 1
        scratch[k] = profile[k - 1] - 2 * profile[k] + profile[k + 1] if outside else NAN
    error = sigma / np.sqrt(high - low)
    if high - low > 2:  # adjacent channels may be correlated
        error = min(max(scatter(scratch) / 6**0.5, error), 2 * error)
    for k in range(profile.size):
        profile[k] *= sign
    fwhm = crossing if crossing == crossing else (stop - start) / 5
    _drop_sudden(profile, error, fwhm, profile)
    kept = 0
    for k in range(start - first, stop - first):
        kept += profile[k] == profile[k]
    if kept < 0.3 * measured * (stop - start):  # it switches on and off, as most RFI does
        return 0.0, 0.0, 0.0
    for again in (False, True):
        for k in range(profile.size):
            scratch[k] = profile[k]
        centre, width, height = fit_transit(scratch, error, crossing, measured, 0.2)
        if width or again:
            break
        dropped = False
        for channel in (low - 3, high + 2):  # beside the source, RFI that crosses it stands out better
            for k in range(profile.size):
                scratch[k] = residual[first + k, min(max(channel, 0), residual.shape[1] - 1)]
            dropped |= _drop_sudden(scratch, sigma, fwhm, profile)
        if not dropped:
            break
    if high - low < WIDE_PATCH and width < 1.5 * NARROWEST_SOURCE * crossing:  # no fit absorbs a narrow line's wings
        return 0.0, 0.0, 0.0
    if (first and first + centre < start - 1) or (last < len(found) and first + centre > stop):
        return 0.0, 0.0, 0.0
    return first + centre, np.fmax(width, crossing) if width else 0.0, sign * height


@exact
def _drop_sudden(series: Floats, error: float, fwhm: float, profile: Floats) -> bool:
    """Leave out of a profile the cycles that a series reaches faster than the beam can rise, seen from either end."""
    steepest, sudden, dropped = np.exp(12 / fwhm), np.zeros(series.size, np.bool_), False
    for backwards in (False, True):
        allowed, grown = np.inf, False
        for step in range(series.size):
            k = series.size - 1 - step if backwards else step
            if series[k] <= allowed:
                allowed, grown = (max(series[k], 0.0) + error) * steepest + 5 * error, False
            elif series[k] == series[k]:
                if backwards and sudden[k]:
                    profile[k], dropped = NAN, dropped or profile[k] == profile[k]
                allowed, grown, sudden[k] = allowed if grown else allowed * steepest, True, True
            else:
                allowed *= steepest
    return dropped


@helper
def fit_transit(
    profile: Floats, error: float, crossing: float, measured: float, spoilt: float
) -> tuple[float, float, float]:
    """The centre, FWHM and height of the source that a profile shows above a constant; zeros if it shows none.

    The profile must fit a Gaussian within `error` and the doubt about the beam, and better than it fits a box. If
    no more than the share `spoilt` of the crossing stands above the fit, that is set to NaN and the fit is repeated.
    `measured` is the share of the cycles that held data before any RFI was left out.
    """
    known = crossing == crossing
    narrowest = max(NARROWEST_SOURCE * crossing, FASTEST) if known else FASTEST_UNKNOWN
    widest = min(WIDEST_SOURCE * crossing if known else profile.size / 2, profile.size)
    start, stop, height, box, variance = _fit_box(profile)
    if not narrowest / 3 <= stop - start <= 2 * widest or height**2 * (stop - start) < (6 * error) ** 2:
        return 0.0, 0.0, 0.0
    centre, width = (start + stop - 1) / 2, float(stop - start)
    if start > 0 and stop < profile.size and measured > 0.9 and _fit_gaussian(profile, centre, width)[0] > 1.2 * box:
        return 0.0, 0.0, 0.0  # as most RFI does, which saves fitting it
    for again in (False, True):
        centre, width, best, height, level = _refine(profile, centre, width)
        misfit = count = squares = raised = 0.0
        first, last = max(int(centre - width - 0.5), 0), min(int(centre + width + 2.5), profile.size)
        for k in range(profile.size):
            model = height * np.exp(-HALVING * ((k - centre) / width) ** 2) if abs(k - centre) < 2 * width else 0.0
            left = profile[k] - level - model
            offset = left / np.sqrt(error**2 + (BEAM_ERROR * model) ** 2 + (SIDELOBES * height) ** 2)
            inside = first <= k < last and left == left
            if inside:
                misfit, count, squares = misfit + offset**2, count + 1, squares + left**2
            if offset > 3.5 and spoilt and not again:
                profile[k], raised = NAN, raised + inside
        fits = count >= max(4, 0.6 * measured * (last - first)) and misfit < count + 3 * np.sqrt(2 * count)
        # A box misses a seventh of a Gaussian's variance. Much of that must show, and more than flicker's chance.
        rounded = box - best > max(0.05 * measured * (variance - best), 8 * squares / count)
        alone = not spoilt or level < 0.1 * height + error  # or it is the crest of some RFI
        seen = alone and height > 0 and -width / 4 < centre < profile.size - 1 + width / 4
        if fits and rounded and seen and narrowest <= width <= widest:
            return centre, width, height
        if not 0 < raised <= spoilt * count:
            break
        box, variance = _fit_box(profile)[3:]
    return 0.0, 0.0, 0.0


@helper
def _refine(profile: Floats, centre: float, width: float) -> tuple[float, float, float, float, float]:
    """The best centre and FWHM near those given, by a compass search, with what `_fit_gaussian` gives for them."""
    (best, height, level), step = _fit_gaussian(profile, centre, width), 0.25
    for _ in range(16):
        moved = False
        for along, wider in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            trial = centre + along * step * width / 2, width * np.exp(wider * step)
            fit = _fit_gaussian(profile, trial[0], trial[1])
            if fit[0] < best:
                (best, height, level), (centre, width), moved = fit, trial, True
        step = step if moved else step / 3
        if step < 0.02:
            break
    return centre, width, best, height, level


@exact
def _fit_box(profile: Floats) -> tuple[int, int, float, float, float]:
    """The start, stop and height of the best box above a constant, and the sums of squares after and before it."""
    count = total = squares = 0.0
    top = before = -np.inf
    for value in profile:
        if value == value:
            count, total, squares = count + 1, total + value, squares + np.float64(value) ** 2
            top, before = max(top, min(value, before)), value
    threshold, result = (top + total / count) / 2, (0, 0, 0.0, np.inf)
    for _ in range(4):  # Kadane's algorithm, on what lies above a level halfway up the last box
        first = start = stop = 0
        gain = length = best = inside = 0.0
        for k in range(profile.size):
            # Written without branches, as noise makes them unpredictable.
            known, going = profile[k] == profile[k], gain > 0
            first, length = max(first, k * (not going)), length * going + known
            gain = max(gain, 0.0) + (profile[k] - threshold if known else 0.0)
            if gain > best:
                start, stop, best, inside = first, k + 1, gain, length
        upper = threshold + best / inside
        lower = (total - upper * inside) / (count - inside)
        left = squares - inside * upper**2 - (count - inside) * lower**2
        if not left < 0.999 * result[3]:
            break
        result, threshold = (start, stop, upper - lower, left), (upper + lower) / 2
    return result[0], result[1], result[2], result[3], squares - total**2 / count


@helper
def _fit_gaussian(profile: Floats, centre: float, width: float) -> tuple[float, float, float]:
    """The sum of squares that is left, the height and the constant."""
    count = x = y = xx = xy = yy = 0.0
    rate = HALVING / 16 / width**2
    for k in range(profile.size):
        power = rate * (k - centre) ** 2
        shape = (1 / (1 + power * (1 + power * (0.5 + power / 6)))) ** 16  # unlike exp, this is vectorised
        known = profile[k] == profile[k]
        value, here = np.float64(profile[k]) if known else 0.0, shape if known & (power < 1) else 0.0
        count, x, y = count + known, x + here, y + value
        xx, xy, yy = xx + here * here, xy + here * value, yy + value * value
    height = (xy - x * y / count) / (xx - x * x / count)
    return yy - y * y / count - height * (xy - x * y / count), height, (y - height * x) / count
