"""Flags passed between the polarisations and the beams of one scan, where they prove to see the same RFI."""

from collections.abc import Mapping, Sequence

import numpy as np

from parkes_im.flagging.search.robust import Findings
from parkes_im.flagging.search.runs import MISSING, STEPS
from parkes_im.scan import Ints, Mask

Place = tuple[int, int]  # beam, polarisation

SAMPLED = 1 << 14


def share_flags(findings: Mapping[Place, Findings], signed: Sequence[bool]) -> dict[Place, Mask]:
    """Each waterfall's flags, with those of its beam, and those that a quarter of the other beams agree on.

    Cross-products, which are `signed`, give no flags, and take all those of their beam.
    """
    givers = {place: result.found for place, result in findings.items() if not signed[place[1]]}
    votes = _count(list(givers.values()), len(givers))
    shared = {}
    for beam in {beam for beam, _ in findings}:
        own = {place: found for place, found in givers.items() if place[0] == beam}
        others = len(givers) - len(own)
        elsewhere = [votes - _count(list(own.values()), len(givers)) > max(others // 4, others > 1)] if others else []
        for place in (place for place in findings if place[0] == beam):
            shared[place] = findings[place].found
            beside = [found for giver, found in own.items() if giver != place]
            taken = [hint for hint in beside if signed[place[1]] or _sees(findings[place], hint)]
            for hint in taken + [hint for hint in elsewhere if _sees(findings[place], hint)]:
                shared[place] = shared[place] | hint
    return shared


def _count(masks: list[Mask], most: int) -> Ints:
    total = np.zeros(masks[0].shape if masks else (), np.min_scalar_type(most))
    for mask in masks:
        total += mask.view(np.uint8)
    return total


def _sees(findings: Findings, hint: Mask) -> bool:
    """Whether a waterfall has flags under the hint far more often than by chance, or excess power where it has none."""
    stride = int((hint.size / SAMPLED) ** 0.5) | 1
    some = np.s_[::stride, ::stride]
    found, scores, hint = findings.found[some].ravel(), findings.scores[some].ravel(), hint[some].ravel()
    measured = scores != MISSING
    hinted = hint & measured
    left = scores[hinted & ~found] / STEPS
    if not left.size:
        return bool(hinted.any())
    chance = np.count_nonzero(found) / np.count_nonzero(measured)
    overlap = 1 - left.size / np.count_nonzero(hinted)
    return bool(overlap - chance > 0.5 * (1 - chance) or left.mean() > max(0.25, 5 / np.sqrt(left.size)))
