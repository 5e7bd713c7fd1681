"""The default flagger for one waterfall: fit the background, find runs in what is left, and repeat."""

from typing import NamedTuple

import numpy as np

from parkes_im.flagging import noise, runs
from parkes_im.flagging.background import Background
from parkes_im.flagging.kernels import FOUND, Scores
from parkes_im.flagging.runs import NSIGMA, Search
from parkes_im.flagging.surface import SCALES
from parkes_im.scan import Floats, Mask

MOST_ROUNDS = 9
FEWEST_CYCLES, FEWEST_CHANNELS = 6, 16  # with fewer, RFI cannot be told from the bandpass or from the sky


class Findings(NamedTuple):
    """New flags [cycle, channel], and the scores of the samples that have none."""

    found: Mask
    scores: Scores


def find_rfi(data: Floats, missing: Mask, *, signed: bool = False, nsigma: float = NSIGMA) -> Findings | None:
    """Search one waterfall [cycle, channel], unless it is too small. If `signed`, RFI may lower the data too."""
    data = np.ascontiguousarray(data, "f4" if data.dtype.str[1:] == "f4" else "f8")
    unused = _with_blanks(data, missing)
    cycles, channels = (np.count_nonzero(~unused.all(axis)) for axis in (1, 0))
    if cycles < FEWEST_CYCLES or channels < FEWEST_CHANNELS:
        return None
    fit = Background(data, unused, signed=signed, nsigma=nsigma)
    masked = fit.outliers(6)
    for turn in range(MOST_ROUNDS):
        improving = _refit(fit, masked, turn)
        last = turn == MOST_ROUNDS - 1 or (turn > 0 and fit.settled) or (turn > 1 and not improving)
        found, scores = _search(fit, masked, thorough=last)
        if last:
            break
        masked = found | fit.missing
    # A burst that the search did not delimit takes its whole cycle.
    bursts = np.flatnonzero(fit.bursts | fit.erratic)
    share = found[bursts].sum(1) / np.maximum((~fit.missing[bursts]).sum(1), 1)
    found[bursts[(share < 0.3) | (share > 0.9)]] = True
    found |= fit.carriers()
    ncycle, nchan = data.shape
    return Findings((found[:, :nchan] | unused) & ~missing, scores[:ncycle, :nchan])


def _with_blanks(data: Floats, missing: Mask) -> Mask:
    """Add the cycles and channels that hold only zeros, which is how many back ends record a loss."""
    zero = data == 0
    if not zero.any():
        return missing
    zero |= missing
    return missing | zero.all(0) | zero.all(1, keepdims=True)


def _refit(fit: Background, masked: Mask, turn: int) -> bool:
    """One round of fitting, and whether another may do better. The parts that could absorb RFI wait for good masks."""
    before, shunned = fit.scatter * fit.sigma, masked | fit.restless
    grown = fit.add_spectra(shunned, 4 if turn < 2 else 0)
    if grown and not turn:
        fit.fit_amounts(shunned, search=False)
    fit.fit_amounts(shunned, search=True)
    if turn:
        fit.fit_spectra(masked, fine=not grown)
        fit.fit_surface(shunned, 2 if turn == 1 else len(SCALES))
    fit.fit_bandpass(masked if turn else fit.missing)
    fit.measure(shunned)
    return grown or fit.scatter * fit.sigma < 0.8 * before


def _search(fit: Background, masked: Mask, *, thorough: bool) -> tuple[Mask, Scores]:
    widening = noise.correlations(fit.residual, masked)

    def marked(sign: int, *, faint: bool) -> Scores:
        search = Search(fit.scores(sign), fit.nsigma * (1 if faint else 1.5), widening)
        search.spikes()
        search.lines(runs.BRIGHT)
        if faint:
            search.patches(runs.FAINTEST)
        if faint and thorough:
            search.lines(runs.FAINT)
        return search.scores()[: len(masked)]

    scores = marked(1, faint=True)
    found = scores == FOUND
    if fit.signed or (thorough and fit.has_dips):
        found |= marked(-1, faint=fit.signed) == FOUND
    return found, scores
