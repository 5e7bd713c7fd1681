"""RFI under the noise of one sample, found where it adds up: over beams and polarisations, and in boxes of any size.

It is what costs a deep map most, as it is the same in many samples that the map averages.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.boxes import find_boxes
from parkes_im.flagging.levelling import Residuals, level
from parkes_im.flagging.search.constants import FAINT_STEPS
from parkes_im.kernels import NAN, kernel, quantile
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std

THRESHOLD = 5.0  # sigma of a box's sum; noise reaches it about once in a few million samples
COMMON = 0.4  # RFI that all beams see has at least this share of its mean in the weaker half of them
LEAST_AREA = 16  # samples, in one beam; the first search has found what is smaller
HOLES = 0.2  # of a box, beyond the flags around it
EDGE, SHARPNESS = 4, 4.5  # channels on each side of an edge, and the sigma of the step between them
TRANSIT = 0.3, 3.0  # a source stays this many beam crossings in a beam


class Box(NamedTuple):
    cycles: slice
    channels: slice


def find_faint_rfi(residuals: Residuals, crossing: float, line: float, nsigma: float = THRESHOLD) -> Mask:
    """New flags [beam, cycle, channel] for one scan. Its `residuals` are changed.

    A source takes `crossing` cycles to pass through the beam, and a galaxy is up to `line` channels wide. What only
    some beams see is left alone if it could be one.
    """
    sums, counts, _ = residuals
    flags, live = np.zeros(sums.shape, bool), np.flatnonzero(counts.any((1, 2))).tolist()
    depth = counts.sum(0, np.uint16)

    def together() -> list[Box]:
        return _boxes(sums.sum(0, np.int32), depth, nsigma, 1) if len(live) > 2 else []

    # Each model has absorbed part of a wide box, and dips and rises elsewhere to make up for it.
    covered = np.zeros(depth.shape, bool)
    for box in together():
        covered[box] = True
    level(residuals, covered)

    sources: list[Box] = []
    for box in together():
        total, count = (part[:, *box].sum((1, 2), float) for part in (sums, counts))
        excess, error = total / FAINT_STEPS / np.maximum(count, 1), np.maximum(count, 1) ** -0.5
        seen = count > 0.25 * count.max()
        if _in_every_beam(excess[seen], float(np.median(error[seen]))) and not _in_wings(box, sources):
            flags[excess + 3 * error > COMMON * excess[seen].mean(), *box] = True
        elif (lit := excess > 2 * error).any():
            flags[lit, *box] |= _is_local_rfi(box, sums, counts, np.flatnonzero(lit), sources, crossing, line)

    def alone(beam: int) -> None:
        left, own = ~flags[beam], list[Box]()
        for box in _boxes(sums[beam] * left, counts[beam] * left, nsigma + 0.5, LEAST_AREA):
            flags[beam][box] |= _is_local_rfi(box, sums, counts, np.array([beam]), own, crossing, line)

    spare_map(alone, live)
    return flags


def _boxes(sums: Ints, counts: Ints, nsigma: float, least_area: int) -> list[Box]:
    total = np.multiply(sums, 1 / FAINT_STEPS, dtype=np.float32)
    bounds = find_boxes(total, counts.astype(np.float32), nsigma, least_area).tolist()
    return [Box(slice(t0, t1), slice(c0, c1)) for t0, t1, c0, c1 in bounds]


def _in_every_beam(excess: Floats, error: float) -> bool:
    """Whether an excess [beam] is shared as RFI is, which comes through the sidelobes, and as no source can be."""
    mean, weaker = excess.mean(), np.sort(excess)[: excess.size // 2]
    # Picking the lower half of noisy values lowers their mean by 0.8 sigma.
    return excess.size > 2 and weaker.mean() + 0.8 * error > COMMON * mean and excess.max() - error < mean / COMMON


def _is_local_rfi(
    box: Box, sums: Ints, counts: Ints, beams: Ints, sources: list[Box], crossing: float, line: float
) -> bool:
    """Whether a box that only these beams see is neither a source nor a change of gain. Sources join the list."""
    if _in_wings(box, sources):
        return False
    (t0, t1), (c0, c1) = ((part.start, part.stop) for part in box)
    total, count, filled = _profile(sums, counts, beams, t0, t1, c0, c1)
    if filled < 1 - HOLES:  # the first search has flagged part of it: sky and gain it would have left whole
        return True
    if TRANSIT[0] * crossing <= t1 - t0 <= TRANSIT[1] * crossing and c1 - c0 <= line:
        sources.append(box)
        return False
    return c1 - c0 < 2 * EDGE or _has_sharp_edges(box.channels, total / FAINT_STEPS, count)


@kernel
def _profile(sums: Ints, counts: Ints, beams: Ints, t0: int, t1: int, c0: int, c1: int) -> tuple[Floats, Floats, float]:
    """The sums and the counts [channel] in a box's cycles, and its mean count over the usual one around it.

    The mean leaves out the cycles and channels that are flagged throughout.
    """
    _, ncycle, nchan = sums.shape
    total, count, rest, cycles = np.zeros(nchan, f4), np.zeros(nchan, f4), np.zeros(ncycle, f4), 0
    for t in range(ncycle):
        inside, held = t0 <= t < t1, np.int32(0)
        for beam in beams:
            for c in range(u8(0 if inside else c0), u8(nchan if inside else c1)):
                held = np.int32(held + counts[beam, t, c])
            for c in range(nchan if inside else 0):
                total[c] += sums[beam, t, c]
                count[c] += counts[beam, t, c]
        rest[t], cycles = NAN if inside else held, cycles + int(inside and held > 0)
    within = channels = 0.0
    for c in range(c0, c1):
        within, channels = within + count[c], channels + (count[c] > 0)
    usual = np.fmin(quantile(count, 0.5) / (t1 - t0), quantile(rest, 0.5) / (c1 - c0))
    return total, count, within / (cycles * channels * usual)


def _has_sharp_edges(channels: slice, total: Floats, count: Floats) -> bool:
    """Whether sums [channel] fall by half their height at the ends of a range, as a change of gain does not."""
    start, stop = channels.start, channels.stop
    inner = np.r_[start : start + EDGE * (start > 0), stop - EDGE * (stop < total.size) : stop]
    outer = np.r_[max(start - EDGE, 0) : start, stop : min(stop + EDGE, total.size)]
    (within, ours), (beyond, theirs) = ((total[at].sum(), max(count[at].sum(), 1)) for at in (inner, outer))
    step, height = within / ours - beyond / theirs, total[channels].sum() / count[channels].sum()
    return bool(step > max(height / 2, SHARPNESS * _roughness(total, count) * np.sqrt(1 / ours + 1 / theirs)))


def _roughness(total: Floats, count: Floats) -> float:
    """The scatter of such steps all across the band over that of noise, and at least 1."""
    total, count = (np.convolve(part, np.ones(EDGE), "valid") for part in (total, count))
    count[count == 0] = np.nan
    means, variances = total / count, 1 / count
    return float(np.fmax(mad_std((means[EDGE:] - means[:-EDGE]) / np.sqrt(variances[EDGE:] + variances[:-EDGE])), 1))


def _in_wings(box: Box, sources: list[Box]) -> bool:
    """Whether the middle of a box is within one length of a source, in time and in frequency."""

    def near(ours: slice, theirs: slice) -> bool:
        return abs(ours.start + ours.stop - theirs.start - theirs.stop) <= 3 * (theirs.stop - theirs.start) + 2

    return any(all(map(near, box, source)) for source in sources)
