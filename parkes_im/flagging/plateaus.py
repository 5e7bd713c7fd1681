"""Steady carriers in a bandpass, and broadband bursts in a series of total power.

Both are narrow plateaus on a curve that may be steep and rippled. The curve's own slope is taken off first, so that
what remains is flat but for its jumps, and a plateau can be told from a step, a notch or a smooth hump.
"""

import numpy as np

from parkes_im.flagging.statistics import bridge, running_quantile
from parkes_im.scan import Floats, Mask

SLOPE_WINDOW = 7
SCATTER_WINDOW = 101


def plateau_heights(steps: Floats, known: Mask, widest: int, nsigma: float, least: float) -> Floats:
    """How far each value stands on a plateau at most `widest` long; zero if it is on none.

    `steps` holds the differences between successive values, of which those that are not `known` have been bridged.
    A plateau is higher than `least`, and than `nsigma` times the local scatter of the steps.
    """
    measured = known[1:] & known[:-1]
    if measured.sum() < SLOPE_WINDOW:
        return np.zeros(known.size, steps.dtype)
    roughness = bridge(np.abs(np.diff(steps)), measured[1:] & measured[:-1])
    # The lowest third is enough, and stays honest where plateaus crowd: for a Gaussian it ends at 0.43 sigma.
    sigma = running_quantile(roughness, SCATTER_WINDOW, 1 / 3) / (0.43 * np.sqrt(3))
    limit = np.maximum(nsigma * np.pad(sigma, 1, "edge"), least)
    quiet = measured
    for _ in range(2):
        slope = running_quantile(bridge(steps, quiet), SLOPE_WINDOW)
        quiet = measured & (np.abs(steps - slope) < np.maximum(0.7 * limit[1:], 0.5 * np.abs(slope)))
    jumps = np.where(quiet, 0, steps - bridge(steps, quiet))
    profile = np.concatenate([[0], np.cumsum(jumps, dtype=np.float64)])
    window = widest + 1 | 1
    without_notches = np.maximum(profile, running_quantile(profile, window))
    floor = running_quantile(running_quantile(without_notches, window, 0), window, 1)
    heights = profile - floor
    return np.where(known & (heights > limit), heights, 0).astype(steps.dtype)


def abrupt(heights: Floats) -> Mask:
    """The plateaus that reach a good part of their height at once, which a source entering the beam does not."""
    edges = np.flatnonzero(np.diff(heights > 0, prepend=False, append=False))
    found = np.zeros(heights.size, bool)
    for start, stop in edges.reshape(-1, 2):
        run = heights[start:stop]
        found[start:stop] = max(run[0], run[-1]) > 0.4 * run.max()
    return found
