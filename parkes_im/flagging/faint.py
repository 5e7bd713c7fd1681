"""RFI under the noise of one sample, found where it adds up: over beams and polarisations, and in boxes of any size.

It is what costs a deep map most, as it is the same in many samples that the map averages.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parkes_im.flagging.boxes import find_boxes
from parkes_im.flagging.levelling import level
from parkes_im.flagging.search.constants import FAINT_STEPS
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Mask

THRESHOLD = 5.0  # sigma of a box's sum; noise reaches it about once in a few million samples
COMMON = 0.4  # RFI that all beams see has at least this share of its mean in the weaker half of them
LEAST_AREA = 16  # samples, in one beam; the first search has found what is smaller
HOLES = 0.2  # of a box, beyond the flags around it
EDGE, SHARPNESS = 4, 4.5  # channels on each side of an edge, and the sigma of the step between them
TRANSIT = 0.3, 3.0  # a source stays this many beam crossings in a beam


class Box(NamedTuple):
    cycles: slice
    channels: slice


def find_faint_rfi(
    sums: Ints, counts: Ints, spectra: Sequence[Floats], crossing: float, line: float, nsigma: float = THRESHOLD
) -> Mask:
    """New flags [beam, cycle, channel] for one scan, from the sums of `counts` residuals, in FAINT_STEPS.

    Each beam's `spectra` [mode, channel] have been fitted to its cycles. A source takes `crossing` cycles to cross
    the beam, and a galaxy is up to `line` channels wide. What only some beams see is left alone if it could be one.
    """
    flags, live = np.zeros(sums.shape, bool), np.flatnonzero(counts.any((1, 2))).tolist()
    depth = counts.sum(0, np.int16)

    def together() -> list[Box]:
        return _boxes(sums.sum(0, np.int32), depth, nsigma, 1) if len(live) > 2 else []

    # Each model has absorbed part of a wide box, and dips and rises elsewhere to make up for it.
    covered = np.zeros(depth.shape, bool)
    for box in together():
        covered[box] = True
    level(sums, counts, covered, spectra)

    sources: list[Box] = []
    for box in together():
        total, count = (part[:, *box].sum((1, 2), float) for part in (sums, counts))
        excess, error = total / FAINT_STEPS / np.maximum(count, 1), np.maximum(count, 1) ** -0.5
        seen = count > 0.25 * count.max()
        if _in_every_beam(excess[seen], float(np.median(error[seen]))) and not _in_wings(box, sources):
            flags[excess + 3 * error > COMMON * excess[seen].mean(), *box] = True
        elif (lit := excess > 2 * error).any():
            flags[lit, *box] |= _is_local_rfi(box, sums[lit], counts[lit], sources, crossing, line)

    def alone(beam: int) -> None:
        left, own = ~flags[beam], list[Box]()
        for box in _boxes(sums[beam] * left, counts[beam] * left, nsigma + 0.5, LEAST_AREA):
            flags[beam][box] |= _is_local_rfi(box, sums[beam, None], counts[beam, None], own, crossing, line)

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


def _is_local_rfi(box: Box, sums: Ints, counts: Ints, sources: list[Box], crossing: float, line: float) -> bool:
    """Whether a box that only these beams [beam, cycle, channel] see is neither a source nor a change of gain."""
    depth = counts[:, box.cycles].sum(0, float)
    rest = np.delete(counts[..., box.channels].sum(0, float), box.cycles, 0)
    # The first search has flagged part of it: sky and gain it would have left whole.
    usual = min(np.median(depth.mean(0)), np.median(rest.mean(1)) if rest.size else np.inf)
    if _typical_depth(depth[:, box.channels], depth) < (1 - HOLES) * usual and not _in_wings(box, sources):
        return True
    if _could_be_sky(box, sources, crossing, line):
        return False
    wide = box.channels.stop - box.channels.start >= 2 * EDGE
    return not wide or _has_sharp_edges(box.channels, sums[:, box.cycles].sum((0, 1)) / FAINT_STEPS, depth.sum(0))


def _typical_depth(inside: Floats, whole: Floats) -> float:
    """The mean count in a box [cycle, channel], without the cycles and channels that are flagged throughout."""
    kept = inside[whole.any(1)][:, inside.any(0)]
    return float(kept.mean())


def _has_sharp_edges(channels: slice, total: Floats, count: Floats) -> bool:
    """Whether sums [channel] fall by half their height at the ends of a range, as a change of gain does not."""
    start, stop = channels.start, channels.stop
    inner = np.r_[start : start + EDGE * (start > 0), stop - EDGE * (stop < total.size) : stop]
    outer = np.r_[max(start - EDGE, 0) : start, stop : min(stop + EDGE, total.size)]
    (within, ours), (beyond, theirs) = ((total[at].sum(), max(count[at].sum(), 1)) for at in (inner, outer))
    step, height = within / ours - beyond / theirs, total[channels].sum() / count[channels].sum()
    return bool(step > max(height / 2, SHARPNESS * np.sqrt(1 / ours + 1 / theirs)))


def _in_wings(box: Box, sources: list[Box]) -> bool:
    """Whether the middle of a box is within one length of a source, in time and in frequency."""

    def near(ours: slice, theirs: slice) -> bool:
        return abs(ours.start + ours.stop - theirs.start - theirs.stop) <= 3 * (theirs.stop - theirs.start) + 2

    return any(all(map(near, box, source)) for source in sources)


def _could_be_sky(box: Box, sources: list[Box], crossing: float, line: float) -> bool:
    """Whether a box has the size of a source, or lies in the wings of one. Sources are added to the list."""
    cycles, channels = (part.stop - part.start for part in box)
    if _in_wings(box, sources):
        return True
    if TRANSIT[0] * crossing <= cycles <= TRANSIT[1] * crossing and channels <= line:
        sources.append(box)
        return True
    return False
