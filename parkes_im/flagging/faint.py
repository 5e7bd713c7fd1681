"""RFI under the noise of one sample, found where it adds up: over beams and polarisations, and in boxes of any size.

It is what costs a deep map most, as it is the same in many samples that the map averages.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from parkes_im.baseline.model import fit_baseline
from parkes_im.baseline.modes import Basis
from parkes_im.baseline.solver import Solver
from parkes_im.flagging.boxes import find_boxes
from parkes_im.jit import compiled
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Mask

THRESHOLD = 5.0  # sigma of a box's sum; noise reaches it about once in a few million samples
CLIP = 4.0  # sigma of a sample, so that a bright line in one beam cannot pass for RFI in all
ROUNDS = 2  # the second sees what the baseline had absorbed
COMMON = 0.4  # RFI that all beams see has at least this share of its mean in the weaker half of them
LEAST_AREA = 16  # samples, in one beam; the first search has found what is smaller
TRANSIT = 0.3, 3.0  # a source stays this many beam crossings in a beam


class Box(NamedTuple):
    cycles: slice
    channels: slice


def find_faint_rfi(data: Floats, unused: Mask, crossing: float, line: float, nsigma: float = THRESHOLD) -> Mask:
    """New flags [beam, cycle, channel] for the total powers [beam, pol, cycle, channel] of one scan.

    A source takes `crossing` cycles to pass through the beam, and a galaxy is up to `line` channels wide. What only
    some beams see is left alone if it could be one.
    """
    beams = spare_map(lambda beam: _residuals(data[beam], unused[beam]), range(len(data)))
    sums, counts = (np.stack(part) for part in zip(*beams, strict=True))
    flags = np.zeros(sums.shape, bool)
    live = np.flatnonzero(counts.any((1, 2)))

    sources: list[Box] = []
    for box in _search(sums.sum(0), counts.sum(0, np.float32), nsigma, 1) if live.size > 2 else ():
        total, count = (part[:, *box].sum((1, 2), float) for part in (sums, counts))
        excess, error = total / np.maximum(count, 1), np.maximum(count, 1) ** -0.5
        seen = count > 0.25 * count.max()
        if _in_every_beam(excess[seen], float(np.median(error[seen]))) and not _in_wings(box, sources):
            flags[excess + 3 * error > COMMON * excess[seen].mean(), *box] = True
        elif not _could_be_sky(box, sources, crossing, line):
            flags[excess > 2 * error, *box] = True

    def alone(beam: int) -> None:
        left, own = (sums[beam] * ~flags[beam], counts[beam] * ~flags[beam]), []  # type: ignore[var-annotated]
        for box in _search(left[0], left[1].astype(np.float32), nsigma + 0.5, LEAST_AREA):
            flags[beam][box] |= not _could_be_sky(box, own, crossing, line)

    spare_map(alone, live.tolist())
    return flags


def _in_every_beam(excess: Floats, error: float) -> bool:
    """Whether an excess [beam] is shared as RFI is, which comes through the sidelobes, and as no source can be."""
    mean, weaker = excess.mean(), np.sort(excess)[: excess.size // 2]
    # Picking the lower half of noisy values lowers their mean by 0.8 sigma.
    return excess.size > 2 and weaker.mean() + 0.8 * error > COMMON * mean and excess.max() - error < mean / COMMON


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


def _residuals(data: Floats, unused: Mask) -> tuple[Floats, Ints]:
    """One beam's residuals in sigma, summed over its polarisations [pol, cycle, channel], and their number."""
    total, count = np.zeros(data.shape[1:], np.float32), np.zeros(data.shape[1:], np.uint8)
    for values, measured in zip(data, ~unused, strict=True):
        fit = fit_baseline(values, measured, total_power=True) or fit_baseline(values, measured, total_power=False)
        if fit and fit.noise.is_white:
            by_channel = np.where(np.isfinite(fit.spectrum), 1 / fit.noise.by_channel, 0).astype(np.float32)
            by_cycle = 1 / np.maximum(fit.noise.by_cycle / (1 + 4 * fit.noise.cycle_error), 1).astype(np.float32)
            _add_scores(fit.residual, measured, by_channel, by_cycle, total, count)
    return total, count


def _search(total: Floats, count: Floats, nsigma: float, least_area: int) -> Iterator[Box]:
    """The boxes that hold an excess, from sums [cycle, channel] of `count` scores. Both arrays are used up."""
    for turn in range(ROUNDS):
        if turn:
            solver = Solver(count, Basis.first(count.sum(0) > 0).modes[:2])
            mean, amplitudes = solver.solve(total)
            total -= count * (mean + amplitudes @ solver.modes).astype(np.float32)
        boxes = find_boxes(total, count, nsigma, least_area)
        yield from (Box(slice(t0, t1), slice(c0, c1)) for t0, t1, c0, c1 in boxes.tolist())
        if not len(boxes):
            break


@compiled(fastmath=True)
def _add_scores(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, total: Floats, count: Ints
) -> None:
    limit = np.float32(CLIP)
    for t in range(len(residual)):
        for c in range(by_channel.size):
            total[t, c] += min(max(residual[t, c] * by_channel[c] * by_cycle[t], -limit), limit)
            count[t, c] += measured[t, c] & (by_channel[c] > 0)
