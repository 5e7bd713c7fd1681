"""Steady carriers: narrow plateaus on a bandpass that may be steep, rippled and stepped.

The bandpass's own slope is taken off first. What remains is flat but for its jumps, so a plateau can be told from a
step, a notch or a smooth hump.
"""

import numpy as np

from parkes_im.flagging.statistics import bridge, running_quantile, step_scatter
from parkes_im.scan import Floats, Mask


def find_carriers(steps: Floats, known: Mask, nsigma: float, least: float, *, signed: bool) -> Mask:
    """The channels that stand on a plateau higher than `least`, and than `nsigma` times the scatter of the steps.

    `steps` are the differences between channels of a bandpass that has been bridged where it is not `known`.
    """
    measured = known[1:] & known[:-1]
    if measured.sum() < 8:
        return np.zeros_like(known)
    limit = np.maximum(nsigma * step_scatter(steps, measured), least)
    jumps = _jumps(steps, measured, limit)
    window = min(max(known.size // 27, 8), known.size // 4) + 1 | 1
    limit = np.append(limit, limit[-1])
    found = _heights(jumps, window) > limit
    return found | (_heights(-jumps, window) > limit) if signed else found


def _jumps(steps: Floats, measured: Mask, limit: Floats) -> Floats:
    """The curve with everything but its jumps taken off."""
    # Three steps in line belong to the bandpass: RFI seldom makes them.
    smooth = np.zeros_like(measured)
    smooth[1:-1] = np.abs(np.diff(steps, 2)) < np.maximum(1.5 * limit, 0.25 * np.abs(steps))[1:-1]
    slope = running_quantile(bridge(steps, smooth & measured), 5)
    smooth = measured & (np.abs(steps - slope) < np.maximum(0.6 * limit, 0.5 * np.abs(slope)))
    return np.append(0, np.cumsum(np.where(smooth, 0, steps - bridge(steps, smooth))))


def _heights(jumps: Floats, window: int) -> Floats:
    """How far each point stands above the curve's morphological opening."""
    # Fill notches first, or the stretch between two of them would pass for a plateau.
    ground = np.minimum(running_quantile(jumps, window), running_quantile(jumps, 4 * window + 1, 0.25))
    lowest = running_quantile(np.maximum(jumps, ground), window, 0, "nearest")
    return jumps - running_quantile(lowest, window, 1, "nearest")
