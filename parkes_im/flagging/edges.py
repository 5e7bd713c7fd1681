"""Whether a faint patch has the sharp edges of RFI, which neither a source nor a change of gain can have.

Each test takes, along one axis, the sums of `count` residuals of unit variance.
"""

import numpy as np

from parkes_im.flagging.search.constants import FASTEST_UNKNOWN
from parkes_im.scan import Floats
from parkes_im.stats import mad_std

EDGE, SHARPNESS = 4, 4.5  # channels on each side of an edge, and the sigma of the step between them
NARROWEST = 0.9  # of the beam at mid-band: the least FWHM of a source
# A box's edges gain a little by following the noise. So it must have this many sigma, and a chi-squared so much lower.
CLEAR, SWITCHING = 7.0, 6.0


def sharp_in_time(cycles: slice, total: Floats, count: Floats, crossing: float) -> bool:
    """Whether a box fits clearly better than a source that crosses the beam in `crossing` cycles (NaN if unknown)."""
    length, offset = cycles.stop - cycles.start, np.arange(total.size) - (cycles.start + cycles.stop - 1) / 2
    narrowest = FASTEST_UNKNOWN if np.isnan(crossing) else NARROWEST * crossing
    widths = np.maximum(length * np.geomspace(0.5, 1.4, 5), narrowest)[:, None, None]
    transits = 0.5 ** (2 * (offset / widths - np.linspace(-0.3, 0.3, 7)[:, None])) ** 2
    shapes = np.vstack([np.abs(offset) < length / 2, *transits])
    shapes -= (shapes @ count / count.sum())[:, None]
    explained = np.maximum(shapes @ total, 0) ** 2 / np.maximum(shapes**2 @ count, 1e-9)
    return bool(explained[0] > max(CLEAR**2, explained[1:].max() + SWITCHING))


def sharp_in_frequency(channels: slice, total: Floats, count: Floats) -> bool:
    """Whether the patch is too narrow for a change of gain, or falls by half its height at its ends."""
    start, stop = channels.start, channels.stop
    if stop - start < 2 * EDGE:
        return True
    inner = np.r_[start : start + EDGE * (start > 0), stop - EDGE * (stop < total.size) : stop]
    outer = np.r_[max(start - EDGE, 0) : start, stop : min(stop + EDGE, total.size)]
    (within, ours), (beyond, theirs) = ((total[at].sum(), max(count[at].sum(), 1)) for at in (inner, outer))
    step, height = within / ours - beyond / theirs, total[channels].sum() / count[channels].sum()
    return bool(step > max(height / 2, SHARPNESS * _step_scatter(total, count) * np.sqrt(1 / ours + 1 / theirs)))


def _step_scatter(total: Floats, count: Floats) -> float:
    """The scatter of such steps all across the band over that of noise, and at least 1."""
    total, count = (np.convolve(part, np.ones(EDGE), "valid") for part in (total, count))
    count[count == 0] = np.nan
    means, variances = total / count, 1 / count
    return float(np.fmax(mad_std((means[EDGE:] - means[:-EDGE]) / np.sqrt(variances[EDGE:] + variances[:-EDGE])), 1))
