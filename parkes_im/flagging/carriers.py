"""Steady carriers: narrow plateaus on a bandpass that may be steep, rippled and stepped.

Ripple, scallops and the bandpass's own slope are taken off first. What remains is flat but for its jumps, so a
plateau can be told from a step, a notch or a smooth hump.
"""

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.edges import faint_plateaus
from parkes_im.flagging.modes import robust_fit
from parkes_im.flagging.statistics import quantile, running_quantile, step_scatter
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

WIDEST = 400  # channels


def find_carriers(steps: Floats, ripples: Floats, known: Mask, nsigma: float, least: float, *, signed: bool) -> Mask:
    """The channels that stand on a plateau higher than `least`, and than `nsigma` times the scatter of the steps.

    `steps` are the differences between channels of a bandpass that has been bridged where it is not `known`, and
    `ripples` [mode, step] those of patterns that it may hold.
    """
    measured = known[1:] & known[:-1]
    if measured.sum() < 8:
        return np.zeros_like(known)
    if len(ripples):
        coefficients = robust_fit(np.diff(steps)[None], ~(measured[1:] & measured[:-1])[None], np.diff(ripples), 0)
        steps = _without(coefficients[0] @ ripples, steps, measured)
    steps = _without(_scallops(steps, measured), steps, measured)
    curve = bridge(np.append(0, np.cumsum(steps, dtype=np.float64)), known)
    window = min(max(known.size // 27, 8), known.size // 4, WIDEST) + 1 | 1
    limit = np.maximum(nsigma * step_scatter(steps, measured), least)
    found, steep = _bright_plateaus(curve, known, limit, window, signed=signed)
    usable = measured & ~(steep | found[1:] | found[:-1])
    found |= faint_plateaus(steps, usable, nsigma, 0.8 * least, min(window, WIDEST // 4), signed=signed)
    return _above_flanks(curve, found, known)


def _bright_plateaus(curve: Floats, known: Mask, limit: Floats, window: int, *, signed: bool) -> tuple[Mask, Mask]:
    """The plateaus narrower than the window whose edges each pass the limit, and the steps that are far beyond it."""
    steps = np.diff(curve).astype(np.float32)
    slope = _slope(steps, known[1:] & known[:-1], limit)
    excess, needed, ends = steps - slope, 0.85 * limit, [0, 1, -2, -1]
    needed[ends] += (limit + np.abs(slope))[ends] / 2  # the slope is extrapolated there
    jumps = np.append(0, np.cumsum(excess * (np.abs(excess) > needed), dtype=np.float64))
    least, found = np.append(limit, limit[-1]), np.zeros_like(known)
    for sign in (1, -1) if signed else (1,):
        heights = _heights(sign * jumps, window, signed)
        raised = heights > 3 * least  # the wider the window, the more chance jumps add up in it
        for width, factor in (min(window, WIDEST // 4 + 1), 1.4), (5, 1):
            raised |= (heights if width == window else _heights(sign * jumps, width, signed)) > factor * least
        # Errors in the jumps add up, so the curve itself must bear them out.
        above = sign * (curve - bridge(curve, known & ~raised))
        if signed:  # nor is it the valley between two plateaus of the other sign
            above = np.minimum(above, sign * (curve - running_quantile(curve, 4 * window + 1)) + 4 * least)
        found |= raised & (above > 0.4 * heights)
    return found, np.abs(excess) > 3 * limit


def _above_flanks(curve: Floats, found: Mask, known: Mask) -> Mask:
    """Without the wide plateaus that stand only above their feet, like the stretch between two notches."""
    ground, kept = bridge(curve, known & ~found), found.copy()
    for start, stop in np.flatnonzero(np.diff(found, prepend=False, append=False)).reshape(-1, 2):
        reach = stop - start + 4
        if reach > 7 and start >= reach and stop + reach <= curve.size:
            flanks = np.array([ground[start - reach : start], ground[stop : stop + reach]])
            middles = quantile(flanks)
            slope = (middles[1] - middles[0]) / (stop - start + reach)
            top, feet = curve[start:stop].mean(), ground[start:stop].mean()
            level = (flanks - middles[:, None] - slope * (np.arange(reach) - (reach - 1) / 2)).ravel() + middles.mean()
            kept[start:stop] = (top - quantile(level, 0.75 if top > feet else 0.25)) * (top - feet) > 0.3 * (
                top - feet
            ) ** 2
    return kept


def _without(pattern: Floats, steps: Floats, measured: Mask) -> Floats:
    """The steps less a pattern, unless that leaves them rougher."""
    values = np.where(measured, steps, kernels.NAN)
    before, after = quantile(np.abs(np.diff([values, values - pattern])), 0.75)
    return steps - pattern if after < 1.05 * before else steps


def _scallops(steps: Floats, measured: Mask) -> Floats:
    """The part of the steps that repeats across the band, as a filter bank's does."""
    values = np.where(measured, steps, kernels.NAN)
    size = 2 * float(quantile(np.abs(values), 0.8))
    clipped = np.clip(steps, -size, size) * measured
    likeness = np.fft.irfft(np.abs(np.fft.rfft(clipped, 1 << (2 * steps.size).bit_length())) ** 2)[: steps.size // 6]
    first = max(int((likeness < 0).argmax()), 3)
    if likeness.size <= first or not likeness[first:].max() > 0.25 * likeness[0]:
        return np.zeros_like(steps)
    period = first + int(likeness[first:].argmax())
    rows = np.append(values, np.full(-steps.size % period, kernels.NAN)).reshape(-1, period)
    return np.resize(np.nan_to_num(quantile(rows.T.copy())), steps.size)


def _slope(steps: Floats, measured: Mask, limit: Floats) -> Floats:
    """What each step would be without a jump."""
    # Three steps in line belong to the bandpass: RFI seldom makes them.
    smooth = np.zeros_like(measured)
    smooth[1:-1] = np.abs(np.diff(steps, 2)) < np.maximum(1.5 * limit, 0.25 * np.abs(steps))[1:-1]
    slope = running_quantile(bridge(steps, smooth & measured), 5)
    smooth = measured & (np.abs(steps - slope) < np.maximum(0.6 * limit, 0.3 * np.abs(slope)))
    return np.where(smooth & (np.abs(steps - slope) < 0.6 * limit), slope, bridge(steps, smooth))


def _heights(jumps: Floats, window: int, signed: bool) -> Floats:
    """How far each point stands above the curve's morphological opening."""
    # Fill notches first, or the stretch between two of them would pass for a plateau.
    ground = running_quantile(jumps, 4 * window + 1, 0.5 if signed else 0.25)
    ground = ground if signed else np.minimum(running_quantile(jumps, window), ground)
    lowest = running_quantile(np.maximum(jumps, ground), window, 0, mirror=False)
    return jumps - running_quantile(lowest, window, 1, mirror=False)
