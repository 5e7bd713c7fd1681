"""Find RFI in a residual as runs along time and along frequency, from the brightest to the faintest."""

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.kernels import STEPS, Scores

NSIGMA = 4.5  # the threshold for a lone sample at which the heights below apply
SWITCH = 6.5  # log odds against a run's beginning, and against its end
BRIGHT, FAINT, FAINTEST = 3.0, 1.5, 1.2  # heights in sigma of the lines, and of the patches, that are looked for
TIME, FREQUENCY = 0, 1


class Search:
    """Marks runs as FOUND in scores [cycle, channel]. What is found is no evidence for the fainter runs beside it."""

    def __init__(self, scores: Scores, nsigma: float, widening: tuple[float, float]) -> None:
        self._scores, self._axis, self.nsigma, self.widening = scores, TIME, nsigma, widening

    def scores(self, axis: int = TIME) -> Scores:
        """The scores with `axis` first."""
        if axis != self._axis:
            self._scores, self._axis = _transposed(self._scores), axis
        return self._scores

    def spikes(self) -> None:
        """Lone samples beyond nsigma, and their neighbours beyond half of it."""
        self._scores = _weigh(self._scores, self.nsigma / 2, self.nsigma / 4, 15)

    def lines(self, height: float) -> None:
        for axis in (self._axis, 1 - self._axis):
            self._scores = _weigh(self.scores(axis), *self._costs(height, axis, SWITCH), 0)

    def patches(self, height: float) -> None:
        """Runs along one axis of the odds along the other, which finds faint RFI that is both wide and long."""
        threshold, switch = self._costs(height, self._axis, 2.0)
        odds = _transposed(_weigh(self._scores, threshold, switch, threshold, decide=False))
        self._scores = _weigh(self.scores(1 - self._axis), 0, 15, 0, evidence=odds)

    def _costs(self, height: float, axis: int, switch: float) -> tuple[float, float]:
        scale = self.widening[axis] * self.nsigma / NSIGMA
        return height * scale / 2, switch * scale / height


def _weigh(
    scores: Scores, threshold: float, switch: float, seed: float, *, evidence: Scores | None = None, decide: bool = True
) -> Scores:
    settings = np.array([*(min(round(STEPS * value), 126) for value in (threshold, switch, seed)), decide], np.int16)
    rows, odds = np.arange(len(scores)), np.empty_like(scores)
    kernels.weigh_runs(
        scores if evidence is None else evidence,
        scores,
        settings,
        np.array([rows, rows[::-1]]),
        np.empty(scores.shape[1], np.int16),
        odds,
    )
    return odds


def _transposed(scores: Scores) -> Scores:
    turned = np.empty(scores.shape[::-1], np.int8)
    kernels.transpose_bytes(scores.view(np.uint64), turned.view(np.uint64))
    return turned
