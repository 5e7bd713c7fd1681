"""RFI under the noise of one sample, found where it adds up: over beams and polarisations, and in boxes of any size.

It is what costs a deep map most, as it is the same in many samples that the map averages.
"""

from typing import NamedTuple

import numpy as np

from parkes_im.baseline.model import fit_baseline
from parkes_im.baseline.solver import CONTINUUM, Solver
from parkes_im.flagging.boxes import find_boxes
from parkes_im.flagging.edges import sharp_in_frequency, sharp_in_time
from parkes_im.flagging.search.constants import USUAL_CROSSING
from parkes_im.kernels import kernel
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std

THRESHOLD = 5.0  # sigma of a box's sum; noise reaches it about once in a few million samples
CLIP = 4.0  # sigma of a sample, so that a bright line in one beam cannot pass for RFI in all
WIDE = 1 / 32  # of the band: such a box pulls a model that is fitted through it
COMMON = 0.4  # RFI that all beams see has at least this share of its mean in the weaker half of them
LEAST_AREA = 16  # samples, in one beam; the first search has found what is smaller
FAINT_CURVATURE = 0.1  # sigma of a sample
HOLES = 0.2  # of a box, beyond the flags around it
TRANSIT = 0.3, 3.0  # a source stays this many beam crossings in a beam


class Box(NamedTuple):
    cycles: slice
    channels: slice


class _Residuals(NamedTuple):
    """One beam's residuals in sigma [cycle, channel], summed over its polarisations, and their number."""

    total: Floats
    number: Ints
    modes: Floats  # that were taken out
    stiffness: Floats

    def refit(self, total: Floats, clear: Floats) -> None:
        """Take out of `total` what the modes come to when fitted only where it is `clear`."""
        solver = Solver(self.number * clear, self.modes)
        mean, rough = solver.fit(total / np.maximum(self.number, 1))
        amplitudes = solver.smoothed(rough, self.stiffness).astype(np.float32)
        total -= self.number * (
            amplitudes @ solver.modes + (mean + solver.mean_of(rough - amplitudes)).astype(np.float32)
        )


def find_faint_rfi(data: Floats, unused: Mask, crossing: float, line: float, nsigma: float = THRESHOLD) -> Mask:
    """New flags [beam, cycle, channel] for the total powers [beam, pol, cycle, channel] of one scan.

    A source takes `crossing` cycles to pass through the beam (NaN if unknown), and a galaxy is up to `line` channels
    wide. What only some beams see is left alone if it could be one.
    """
    beams = spare_map(lambda beam: _residuals(data[beam], unused[beam]), range(len(data)))
    sums, counts = np.stack([beam.total for beam in beams]), np.stack([beam.number for beam in beams])
    flags, live = np.zeros(sums.shape, bool), np.flatnonzero(counts.any((1, 2))).tolist()

    def together() -> list[Box]:
        return _boxes(sums.sum(0), counts.sum(0, np.float32), nsigma, 1) if len(live) > 2 else []

    # Each model has absorbed part of a wide box, and dips and rises elsewhere to make up for it.
    boxes, clear = together(), np.ones(sums.shape[1:], np.float32)
    if any(WIDE * sums.shape[-1] <= box.channels.stop - box.channels.start for box in boxes):
        for box in boxes:
            clear[box] = 0
        spare_map(lambda beam: beams[beam].refit(sums[beam], clear), live)
        boxes = together()

    sources: list[Box] = []
    for box in boxes:
        total, count = (part[:, *box].sum((1, 2), float) for part in (sums, counts))
        excess, error = total / np.maximum(count, 1), np.maximum(count, 1) ** -0.5
        seen = count > 0.25 * count.max()
        if _in_every_beam(excess[seen], float(np.median(error[seen]))) and not _in_wings(box, sources):
            flags[excess + 3 * error > COMMON * excess[seen].mean(), *box] = True
        elif (lit := excess > 2 * error).any():
            flags[lit, *box] |= _is_local_rfi(box, sums[lit], counts[lit], sources, crossing, line)

    def alone(beam: int) -> None:
        left, own = ~flags[beam], list[Box]()
        for box in _boxes(sums[beam] * left, (counts[beam] * left).astype(np.float32), nsigma + 0.5, LEAST_AREA):
            flags[beam][box] |= _is_local_rfi(box, sums[beam, None], counts[beam, None], own, crossing, line)

    spare_map(alone, live)
    return flags


def _boxes(total: Floats, count: Floats, nsigma: float, least_area: int) -> list[Box]:
    bounds = find_boxes(total, count, nsigma, least_area).tolist()
    return [Box(slice(t0, t1), slice(c0, c1)) for t0, t1, c0, c1 in bounds]


def _in_every_beam(excess: Floats, error: float) -> bool:
    """Whether an excess [beam] is shared as RFI is, which comes through the sidelobes, and as no source can be."""
    mean, weaker = excess.mean(), np.sort(excess)[: excess.size // 2]
    # Picking the lower half of noisy values lowers their mean by 0.8 sigma.
    return excess.size > 2 and weaker.mean() + 0.8 * error > COMMON * mean and excess.max() - error < mean / COMMON


def _is_local_rfi(box: Box, sums: Floats, counts: Ints, sources: list[Box], crossing: float, line: float) -> bool:
    """Whether a box that only these beams [beam, cycle, channel] see is neither a source nor a change of gain.

    One that may be a source joins the list.
    """
    if _in_wings(box, sources):
        return False
    depth = counts[:, box.cycles].sum(0, float)
    rest = np.delete(counts[..., box.channels].sum(0, float), box.cycles, 0)
    # The first search has flagged part of it: sky and gain it would have left whole.
    usual = min(np.median(depth.mean(0)), np.median(rest.mean(1)) if rest.size else np.inf)
    if _typical_depth(depth[:, box.channels], depth) < (1 - HOLES) * usual:
        return True
    if _could_be_sky(box, sums, counts, crossing, line):
        sources.append(box)
        return False
    return sharp_in_frequency(box.channels, sums[:, box.cycles].sum((0, 1), float), depth.sum(0))


def _could_be_sky(box: Box, sums: Floats, counts: Ints, crossing: float, line: float) -> bool:
    """Whether a box has the size of a source, and does not switch on and off."""
    cycles, channels = (part.stop - part.start for part in box)
    beams = cycles / (USUAL_CROSSING if np.isnan(crossing) else crossing)
    if not (TRANSIT[0] <= beams <= TRANSIT[1] and channels <= line):
        return False
    total, count = (part[..., box.channels].sum((0, 2), float) for part in (sums, counts))
    return not sharp_in_time(box.cycles, total, count, crossing)


def _typical_depth(inside: Floats, whole: Floats) -> float:
    """The mean count in a box [cycle, channel], without the cycles and channels that are flagged throughout."""
    kept = inside[whole.any(1)][:, inside.any(0)]
    return float(kept.mean())


def _in_wings(box: Box, sources: list[Box]) -> bool:
    """Whether the middle of a box is within one length of a source, in time and in frequency."""

    def near(ours: slice, theirs: slice) -> bool:
        return abs(ours.start + ours.stop - theirs.start - theirs.stop) <= 3 * (theirs.stop - theirs.start) + 2

    return any(all(map(near, box, source)) for source in sources)


def _residuals(data: Floats, unused: Mask) -> _Residuals:
    """From one beam's polarisations [pol, cycle, channel]."""
    modes: Floats = np.zeros((0, 0))
    stiffness: Floats = np.zeros(0)
    total, count = np.zeros(data.shape[1:], np.float32), np.zeros(data.shape[1:], np.uint8)
    for values, measured in zip(data, ~unused, strict=True):
        fit = fit_baseline(values, measured, total_power=True) or fit_baseline(values, measured, total_power=False)
        if fit and fit.noise.is_white:
            by_channel = np.where(np.isfinite(fit.spectrum), 1 / fit.noise.by_channel, 0).astype(np.float32)
            by_cycle = 1 / np.maximum(fit.noise.by_cycle / (1 + 4 * fit.noise.cycle_error), 1).astype(np.float32)
            taken, residual = np.r_[: fit.basis.size], fit.residual
            if fit.basis.order >= CONTINUUM:
                # The curvature that a wide box adds to the model is put back, unless the gain has more of its own.
                curve = (fit.amplitudes - fit.basis.of_waves(fit.amplitudes))[:, CONTINUUM].astype(np.float32)
                if mad_std(curve) < FAINT_CURVATURE * fit.noise.level:
                    taken = taken[taken != CONTINUUM]
                    residual += curve[:, None] * fit.basis.modes[CONTINUUM]
            _add_scores(residual, measured, by_channel, by_cycle, total, count)
            modes, stiffness = fit.basis.spectra[taken], fit.stiffness[taken]
    return _Residuals(total, count, modes, stiffness)


@kernel
def _add_scores(
    residual: Floats, measured: Mask, by_channel: Floats, by_cycle: Floats, total: Floats, count: Ints
) -> None:
    limit = np.float32(CLIP)
    for t in range(len(residual)):
        for c in range(by_channel.size):
            total[t, c] += min(max(residual[t, c] * by_channel[c] * by_cycle[t], -limit), limit) * measured[t, c]
            count[t, c] += measured[t, c] & (by_channel[c] > 0)
