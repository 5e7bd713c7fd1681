"""Flags passed between the polarisations and the beams of one scan, where they prove to see the same RFI."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from parkes_im.flagging.search.robust import Findings
from parkes_im.flagging.search.runs import MISSING, STEPS, Scores
from parkes_im.jit import compiled
from parkes_im.scan import Ints, Mask

Place = tuple[int, int]  # beam, polarisation


def share_flags(findings: Mapping[Place, Findings], signed: Sequence[bool]) -> Iterator[tuple[Place, Mask]]:
    """Each waterfall's flags, with those of its beam, and those that a quarter of the other beams agree on.

    Cross-products, which are `signed`, give no flags, and take all those of their beam.
    """
    givers = {place: result.found for place, result in findings.items() if not signed[place[1]]}
    votes = _count(list(givers.values()), len(givers))
    for beam in {beam for beam, _ in findings}:
        own = {place: found for place, found in givers.items() if place[0] == beam}
        others = len(givers) - len(own)
        elsewhere = [votes - _count(list(own.values()), len(givers)) > max(others // 4, others > 1)] if others else []
        for place in (place for place in findings if place[0] == beam):
            beside = [found for giver, found in own.items() if giver != place]
            taken = [hint for hint in beside if signed[place[1]] or _sees(findings[place], hint)]
            taken += [hint for hint in elsewhere if _sees(findings[place], hint)]
            yield place, reduce(np.logical_or, taken, findings[place].found)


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
