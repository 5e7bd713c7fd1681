"""Calibrating and weighting a survey's blocks in its workers, so that the main process has only to grid them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parkes_im.calibration.stage import Calibrate, CalibrationCounts
from parkes_im.imaging.gridding import WeightedBlock, weigh_scan
from parkes_im.imaging.plan import Plan
from parkes_im.imaging.receivers import BlockNoise
from parkes_im.scan import Scan
from parkes_im.selection.picks import Pick


class Gridded(NamedTuple):
    """What calibration and gridding found in one piece of a block."""

    number: int  # of the block
    piece: int
    counts: CalibrationCounts | None
    noise: tuple[BlockNoise, ...]  # none if it is not mapped
    flagged: dict[int, float]  # by beam, the share of the mapped samples that hold no measurement


@dataclass(frozen=True, eq=False)
class Weighing:
    """How one part's blocks are calibrated and weighted, and where they wait to be gridded."""

    calibration: Calibrate | None
    plan: Plan
    source: str
    path: Path

    def __call__(self, number: int, block: Scan, pick: Pick) -> tuple[list[WeightedBlock], list[Gridded]]:
        weighted: list[WeightedBlock] = []
        found: list[Gridded] = []
        for scan in [block] if pick.everything else (piece.cut(block) for piece in pick.pieces()):
            flagged = _flagged_shares(scan) if self.plan.includes(scan.layout) else {}
            calibrated, counts = self.calibration(scan) if self.calibration else (scan, None)
            weighted += (own := weigh_scan(self.plan, calibrated, self.source))
            found.append(Gridded(number, len(found), counts, tuple(each.noise for each in own), flagged))
        return weighted, found


def _flagged_shares(scan: Scan) -> dict[int, float]:
    layout, shares = scan.layout, {}
    for place, beam in enumerate(layout.beams):
        present = layout.present[place, layout.stokes_i]
        gaps = sum(
            np.count_nonzero(mask[place, hand]) for mask in (scan.flagged, scan.restored) for hand in layout.stokes_i
        )
        shares[beam] = float(gaps / layout.freq.size - np.count_nonzero(~present)) / max(int(present.sum()), 1)
    return shares
