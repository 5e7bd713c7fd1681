"""The default flagger for one waterfall: fit the background, find runs in what is left, and repeat."""

from typing import NamedTuple

import numpy as np

from parkes_im.flagging import noise, runs
from parkes_im.flagging.background import Background
from parkes_im.flagging.kernels import FOUND, Scores
from parkes_im.flagging.runs import NSIGMA, Search
from parkes_im.flagging.statistics import spread_out
from parkes_im.flagging.surface import SCALES
from parkes_im.scan import Floats, Ints, Mask

MOST_ROUNDS = 7
LATE_SHARE = 0.05  # the share of the samples that, if found late in a fit, calls for a fresh one
CROWDED = 0.28  # and the share that does so however early it is found
FEWEST_CYCLES, FEWEST_CHANNELS = 6, 16  # with fewer, RFI cannot be told from the bandpass or from the sky


class Findings(NamedTuple):
    """New flags [cycle, channel], and the scores of the samples that have none."""

    found: Mask
    scores: Scores


def find_rfi(
    data: Floats, missing: Mask, *, signed: bool = False, nsigma: float = NSIGMA, steady: bool = True
) -> Findings | None:
    """Search one waterfall [cycle, channel], unless it is too small.

    If `signed`, RFI may lower the data too. Without `steady`, what never changes is taken to be the bandpass.
    """
    data = np.ascontiguousarray(data, "f4" if data.dtype.str[1:] == "f4" else "f8")
    unused, (ncycle, nchan) = _with_blanks(data, missing), data.shape
    if not _large_enough(unused):
        return None
    fit = Background(data, unused, unused, signed=signed, nsigma=nsigma)
    _refit(fit, fit.missing, 0, fit.outliers())
    early = _search(fit, fit.missing, thorough=False).found
    found, scores = _converge(fit, early)
    crowded = np.count_nonzero(found[:, :nchan] > unused) > CROWDED * data.size
    for late_share in 0 if crowded else LATE_SHARE, LATE_SHARE / 2:
        if np.count_nonzero(found > early) < late_share * data.size:
            break
        # So much RFI hid in the last fit that it will have absorbed some. Start again, without it.
        early, trusted = found, found & (np.abs(fit.residual) > fit.sigma)
        suspect = trusted[:, :nchan] | unused
        if _large_enough(suspect):
            fit = Background(data, unused, suspect, signed=signed, nsigma=nsigma)
            _refit(fit, trusted | fit.missing, 0)
            found, scores = _converge(fit, trusted)
    found[_bad_cycles(fit, found)] = True
    found |= (fit.carriers() if steady else fit.noisy_channels) | _bad_channels(fit, found)
    return Findings((found[:, :nchan] | unused) & ~missing, scores[:ncycle, :nchan])


def _large_enough(unused: Mask) -> bool:
    """Whether the cycles and the channels that hold measurements hold enough of them, on average."""
    measured = unused.size - int(np.count_nonzero(unused))
    cycles, channels = (int(np.count_nonzero(~unused.all(axis))) for axis in (1, 0))
    return measured >= max(FEWEST_CYCLES * channels, FEWEST_CHANNELS * cycles, 1)


def _with_blanks(data: Floats, missing: Mask) -> Mask:
    """Add the cycles and channels that hold only zeros, which is how many back ends record a loss."""
    zero = data == 0
    if not zero.any():
        return missing
    zero |= missing
    return missing | zero.all(0) | zero.all(1, keepdims=True)


def _converge(fit: Background, found: Mask) -> Findings:
    """Fit and search in turn, until the fit is good or gets no better."""
    for turn in range(1, MOST_ROUNDS + 1):
        masked = found | fit.missing
        improving = _refit(fit, masked, turn)
        last = fit.settled or (turn > 1 and not improving) or turn == MOST_ROUNDS
        found, scores = _search(fit, masked, thorough=last)
        if last:
            break
    return Findings(found, scores)


def _refit(fit: Background, masked: Mask, turn: int, outliers: Mask | None = None) -> bool:
    """One round of fitting, and whether another may do better. The parts that could absorb RFI wait for good masks.

    `outliers` count for the bandpass alone, since they may be a channel's true level.
    """
    before, excluded = fit.scatter * fit.sigma, masked | (fit.noisy_channels if outliers is None else outliers)
    # Far from the truth, one clipped step is not enough, and the coefficients must follow the bandpass.
    rough, twice = not turn or not fit.close, not turn and fit.scatter > 2
    grown = rough and fit.add_spectra(excluded, 4 if turn < 2 else 0)
    fit.fit_coefficients(excluded, search=rough and not twice)
    if turn and rough:
        fit.fit_spectra(masked, fine=not grown)
    if turn:
        fit.fit_surface(excluded, 2 if turn == 1 else len(SCALES))
    fit.fit_bandpass(masked)
    if twice:
        fit.fit_coefficients(excluded | fit.noisy_channels, search=True)
    fit.measure(excluded)
    return grown or fit.scatter * fit.sigma < 0.8 * before


def _bad_cycles(fit: Background, found: Mask) -> Ints:
    """The bursts, but for those that were found to cover part of the band and to leave the rest as noise."""
    bursts = np.flatnonzero(fit.bursts | fit.noisy_cycles)
    left = ~(found[bursts] | fit.missing[bursts] | fit.noisy_channels)
    share = found[bursts].sum(1) / np.maximum((~fit.missing[bursts]).sum(1), 1)
    power = (np.square(fit.residual[bursts] / fit.by_channel) * left).sum(1)
    return bursts[(share < 0.1) | (share > 0.9) | (power > 2 * left.sum(1))]


def _bad_channels(fit: Background, found: Mask) -> Mask:
    """The channels that were often hit, and are not quiet in between."""
    rows = spread_out(len(found), 96)
    left = ~(found[rows] | fit.missing[rows] | fit.bursts[rows, None])
    count = left.sum(0)
    sigma = fit.excess_noise[rows, None] * fit.by_channel * max(fit.scatter / fit.sigma, 1)
    power = (np.minimum(np.square(fit.residual[rows] / sigma), 9) * left).sum(0)
    return (found[rows].sum(0) > 0.25 * count) & (power > 1.2 * count + 4 * np.sqrt(2 * count))


def _search(fit: Background, masked: Mask, *, thorough: bool) -> Findings:
    widening = noise.correlations(fit.residual, masked)
    # A residual that is smooth from channel to channel is sky, as in a mock without noise, and has very high peaks.
    caution = 15 if thorough and fit.sigma > 2 and widening[runs.FREQUENCY] > 2.7 else 1

    def marked(sign: int, *, faint: bool) -> Scores:
        search = Search(fit.scores(sign / caution), fit.nsigma * (1 if faint else 1.5), widening)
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
    return Findings(found, scores)
