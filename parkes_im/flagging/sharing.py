"""Flags passed between the polarisations and the beams of one scan, where they prove to see the same RFI."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from parkes_im.flagging.search.constants import NSIGMA
from parkes_im.flagging.search.robust import Findings, SkyLine
from parkes_im.flagging.search.runs import MISSING, STEPS, Scores
from parkes_im.jit import compiled
from parkes_im.kernels import kernel
from parkes_im.scan import Ints, Mask

Place = tuple[int, int]  # beam, polarisation

QUORUM, CONSENSUS = 0.1, 0.6  # of the other beams: RFI that so many have is looked for, or is taken to be in all
CROWDED_IN_COMMON = 0.1  # of the samples
LEAST_HEIGHT, LEAST_SIGNIFICANCE = 0.4, 1.5  # sigma, of one sample and of their sum, under the flags of a quorum


def share_flags(findings: Mapping[Place, Findings], signed: Sequence[bool]) -> Iterator[tuple[Place, Mask]]:
    """Each waterfall's flags, with those of its beam, of most other beams, and of some where it has excess power too.

    Cross-products, which are `signed`, give no flags, and take all those of their beam.
    """
    givers = {place: result.found for place, result in findings.items() if not signed[place[1]]}
    votes = _count(list(givers.values()), len(givers))
    for beam in {beam for beam, _ in findings}:
        own = {place: found for place, found in givers.items() if place[0] == beam}
        others, elsewhere, hints = len(givers) - len(own), votes - _count(list(own.values()), len(givers)), []
        some, most = (elsewhere > max(int(share * others), others > 1) for share in (QUORUM, CONSENSUS))
        alike = [place for place in findings if place[0] == beam and others and _sees(findings[place], most)]
        if others and any(place in alike or _sees(findings[place], some) for place in own):
            unflagged = some > reduce(np.logical_or, own.values(), most & bool(alike))
            hints = [_with_excess(unflagged, np.array([findings[place].scores for place in own]))]
        for place in (place for place in findings if place[0] == beam):
            beside = [found for giver, found in own.items() if giver != place]
            taken = [hint for hint in beside if signed[place[1]] or _sees(findings[place], hint)]
            yield place, reduce(np.logical_or, taken + hints + [most] * (place in alike), findings[place].found)


def flag_over_lines(findings: Mapping[Place, Findings], lines: Mapping[int, Sequence[SkyLine]]) -> None:
    """Flag, on each spectral line, the RFI that the beams far from its source agree on.

    The beams near it have all made allowance for the line, and may be too many to be outvoted.
    """

    def overlap(one: SkyLine, other: SkyLine) -> bool:
        return all(a.start < b.stop and b.start < a.stop for a, b in zip(one[:2], other[:2], strict=True))

    for beam, line in ((beam, line) for beam, own in lines.items() for line in own):
        far = [place for place in findings if not any(overlap(line, other) for other in lines.get(place[0], ()))]
        if len({place[0] for place in far}) > 1:
            agreed = np.mean([findings[place].found[line.cycles, line.channels] for place in far], 0) > CONSENSUS
            for result in (result for place, result in findings.items() if place[0] == beam):
                result.found[line.cycles, line.channels] |= agreed


def crowded_starts(findings: Mapping[Place, Findings]) -> dict[Place, Mask]:
    """Where the beams share much RFI, the samples without which to fit each total power again.

    Amid RFI a fit depends on its first guess, and a faint signal can tip it. The majority's flags are steadier.
    """
    if len({beam for beam, _ in findings}) < 3:
        return {}
    common = _count([result.found for result in findings.values()], len(findings)) > len(findings) // 2
    if np.count_nonzero(common) < CROWDED_IN_COMMON * common.size:
        return {}
    return {place: common | (result.found & (np.abs(result.residual) > NSIGMA)) for place, result in findings.items()}


@kernel
def _with_excess(hint: Mask, scores: Scores) -> Mask:
    """The samples of a hint whose runs in time and in frequency hold excess power, by a beam's scores [pol, ...]."""
    ncycle, nchan = hint.shape
    sums, counts = np.zeros((2, ncycle + 2, nchan + 2), np.int32), np.zeros((2, ncycle + 2, nchan + 2), np.int32)
    cycles, channels = np.nonzero(hint)
    for k in range(cycles.size):
        t, c, total, count = cycles[k] + 1, channels[k] + 1, 0, 0
        for score in scores[:, t - 1, c - 1]:
            total, count = total + score * (score != MISSING), count + (score != MISSING)
        sums[0, t, c], counts[0, t, c] = sums[0, t - 1, c] + total, counts[0, t - 1, c] + count
        sums[1, t, c], counts[1, t, c] = sums[1, t, c - 1] + total, counts[1, t, c - 1] + count
    result = np.zeros(hint.shape, np.bool_)
    for k in range(cycles.size - 1, -1, -1):  # each run's sum is now at its end
        t, c = cycles[k] + 1, channels[k] + 1
        if counts[0, t + 1, c]:
            sums[0, t, c], counts[0, t, c] = sums[0, t + 1, c], counts[0, t + 1, c]
        if counts[1, t, c + 1]:
            sums[1, t, c], counts[1, t, c] = sums[1, t, c + 1], counts[1, t, c + 1]
        total, count = sums[0, t, c] + sums[1, t, c], counts[0, t, c] + counts[1, t, c]
        result[t - 1, c - 1] = total > STEPS * max(LEAST_HEIGHT * count, LEAST_SIGNIFICANCE * np.sqrt(count))
    return result


def _count(masks: list[Mask], most: int) -> Ints:
    total = np.zeros(masks[0].shape if masks else (), np.min_scalar_type(most))
    for mask in masks:
        total += mask.view(np.uint8)
    return total


def _sees(findings: Findings, hint: Mask) -> bool:
    """Whether a waterfall has flags under the hint far more often than by chance, or excess power where it has none."""
    measured, found, hinted, left, total = _overlap(findings.found, findings.scores, hint)
    if not left:
        return hinted > 0
    chance = found / measured
    return 1 - left / hinted - chance > 0.5 * (1 - chance) or total / left / STEPS > max(0.25, 5 / left**0.5)


@compiled()
def _overlap(found: Mask, scores: Scores, hint: Mask) -> tuple[int, int, int, int, int]:
    """Counts of the measured samples: all, the flagged, the hinted, and the hinted alone and their total score."""
    measured = flagged = hinted = left = total = 0
    for cycle in range(len(found)):
        for channel in range(found.shape[1]):
            known, score = scores[cycle, channel] != MISSING, scores[cycle, channel]
            alone = known & hint[cycle, channel] & (not found[cycle, channel])
            measured, flagged = measured + known, flagged + (known & found[cycle, channel])
            hinted, left, total = hinted + (known & hint[cycle, channel]), left + alone, total + alone * score
    return measured, flagged, hinted, left, total
