"""The default flagger for one waterfall: fit the background, find runs in what is left, and repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32 as f4

from parkes_im.flagging.search import noise
from parkes_im.flagging.search.background import Background, SearchInput, padded
from parkes_im.flagging.search.constants import (
    BESIDE_SOURCE,
    BRIGHT_SOURCE,
    CONTINUUM_TOLERANCE,
    CROWDED,
    FAINTEST,
    FEWEST_CHANNELS,
    FEWEST_CYCLES,
    LATE_SHARE,
    LINE_TOLERANCE,
    MOST_ROUNDS,
    NSIGMA,
    SIDELOBES,
    SURFACE_SCALES,
)
from parkes_im.flagging.search.runs import FOUND, Scores, mark_carriers, mark_runs
from parkes_im.flagging.search.transits import HALVING
from parkes_im.kernels import NAN, ONE, ZERO, column_medians, kernel, spread_out
from parkes_im.scan import Floats, Mask
from parkes_im.selection.picks import runs


class SkyLine(NamedTuple):
    """A spectral line from a source that crosses the beam. `centre` and `fwhm` are in cycles."""

    cycles: slice
    channels: slice
    centre: float
    fwhm: float

    def profile(self) -> Floats:
        """The source's share of its peak in each of the `cycles`."""
        return np.exp(-HALVING * ((np.arange(self.cycles.start, self.cycles.stop) - self.centre) / self.fwhm) ** 2)

    def heights_and_levels(self, values: Floats) -> tuple[Floats, Floats]:
        """The line's peak in each of its channels, and the level under it, from its part of a waterfall."""
        profile = self.profile()
        shape, both = (profile - profile.min()) / np.ptp(profile), np.column_stack([profile, values]).astype(f4)
        top, foot = column_medians(both[shape > 0.5]), column_medians(both[shape < 0.15])
        heights = np.nan_to_num((top[1:] - foot[1:]) / (top[0] - foot[0]))
        return heights, np.nan_to_num(foot[1:]) - heights * foot[0]

    def shows_in(self, findings: "Findings") -> bool:
        """Whether a search may have flagged the line, and not just RFI beside or across it."""
        box, core = (self.cycles, self.channels), self.profile() > 0.1
        hit = findings.found[box][core].any(0)
        return bool(hit.any() and np.abs(self.heights_and_levels(findings.residual[box])[0][hit]).max() > FAINTEST)


class Findings(NamedTuple):
    """The result of a search. Arrays are [cycle, channel] unless stated."""

    found: Mask  # new flags
    scores: Scores  # of the samples that have none; it may have further channels, which are missing
    residual: Floats  # in sigma; NaN where the data are missing
    white: Mask  # [cycle]: whether that averages down as noise does, unlike a bright source, the sky or quantisation


def find_rfi(
    data: Floats,
    missing: Mask,
    *,
    signed: bool = False,
    nsigma: float = NSIGMA,
    steady: bool = True,
    crossing: Floats | float = np.nan,
    lines: Sequence[SkyLine] = (),
    suspect: Mask | None = None,
) -> Findings | None:
    """Search one waterfall for RFI.

    Parameters
    ----------
    data, missing
        The waterfall [cycle, channel] in any unit, and the samples not to look at.
    signed
        Whether RFI may lower the data too, as in a cross-product.
    nsigma
        The threshold for a lone sample. The others follow it.
    steady
        Whether to look for carriers. If not, what never changes is taken to be the bandpass.
    crossing
        The number of cycles in which the telescope moves by the beam's FWHM, for all cycles or for each.
    lines
        Spectral lines from the sky. Only RFI that stands out from them is flagged there.
    suspect
        Samples that are likely to hold RFI. The fit starts without them, but they are judged like any others.

    Returns
    -------
    None if the waterfall is too small to search.
    """
    data = np.ascontiguousarray(data, "f4" if data.dtype.str[1:] == "f4" else "f8")
    unused, (ncycle, nchan) = padded(_with_blanks(data, missing)), data.shape
    hidden = unused.copy() if lines else unused
    for line in lines:
        hidden[line.cycles, line.channels] = True
    if not _large_enough(hidden):
        return None
    data, floor = noise.dither(data, unused[:, :nchan])
    crossing = np.full(ncycle, crossing, f4)
    given = SearchInput(data, unused, hidden, floor, crossing, signed, float(nsigma))
    fit, found, scores = (suspect is not None and _start_without(given, padded(suspect))) or _fit_and_search(given)
    if lines:
        _subtract_lines(fit, unused, lines)
        masked, fit.missing = found | fit.missing, unused
        found, scores = _search(fit, masked, thorough=True)
    _cross_sources(found, CONTINUUM_TOLERANCE[1] * fit.source > fit.sigma / 2)
    noise_factors = fit.excess_noise, fit.by_channel, max(fit.scatter / fit.sigma, 1.0)
    _widen(found, fit.residual, fit.missing, fit.bursts | fit.noisy_cycles, fit.noisy_channels, *noise_factors)
    if steady:
        mark_carriers(found, fit.residual, fit.missing, fit.carriers(), fit.by_channel)
    white = fit.source < (BRIGHT_SOURCE * fit.sigma if fit.sigma < 2 and not np.count_nonzero(floor) else 0)
    found, residual = (found | unused)[:, :nchan] > missing, _in_sigma(fit.residual, unused, fit.by_channel[:nchan])
    return Findings(found, scores, residual, white)


def _large_enough(unused: Mask) -> bool:
    """Whether the cycles and the channels that hold measurements hold enough of them, on average."""
    measured, (cycles, channels) = unused.size - int(np.count_nonzero(unused)), unused.shape
    if measured < max(FEWEST_CYCLES * channels, FEWEST_CHANNELS * cycles):
        cycles, channels = (int(np.count_nonzero(~unused.all(axis))) for axis in (1, 0))
    return measured >= max(FEWEST_CYCLES * channels, FEWEST_CHANNELS * cycles, 1)


def _with_blanks(data: Floats, missing: Mask) -> Mask:
    """Add the cycles and channels that hold only zeros, which is how many back ends record a loss."""
    zero = data == 0
    if not np.count_nonzero(zero):
        return missing
    zero |= missing
    return missing | zero.all(0) | zero.all(1, keepdims=True)


def _fit_and_search(given: SearchInput) -> tuple[Background, Mask, Scores]:
    size, fit = given.data.size, Background(given, given.hidden)
    _refit(fit, fit.missing, 0, fit.outliers())
    early = _search(fit, fit.missing, thorough=False)[0]
    found, scores = _converge(fit, early)
    for share in 0 if np.count_nonzero(found) > CROWDED * size else LATE_SHARE, LATE_SHARE / 2:
        if np.count_nonzero(found > early) < share * size:
            break
        # So much RFI hid in the last fit that it will have absorbed some. Start again, without it.
        early, trusted = found, found & (np.abs(fit.residual) > fit.sigma)
        fit, found, scores = _start_without(given, trusted) or (fit, found, scores)
    return fit, found, scores


def _start_without(given: SearchInput, suspect: Mask) -> tuple[Background, Mask, Scores] | None:
    """Fit and search from a start that leaves out the suspect samples; None if too little is left."""
    if not _large_enough(masked := suspect | given.hidden):
        return None
    fit = Background(given, masked)
    _refit(fit, masked, 0)
    return fit, *_converge(fit, suspect)


def _converge(fit: Background, found: Mask) -> tuple[Mask, Scores]:
    """Fit and search in turn, until the fit is good or gets no better."""
    for turn in range(1, MOST_ROUNDS + 1):
        masked = found | fit.missing
        improving = _refit(fit, masked, turn)
        last = fit.settled or (turn > 1 and not improving) or turn == MOST_ROUNDS
        found, scores = _search(fit, masked, thorough=last)
        if last:
            break
    return found, scores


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
        fit.fit_surface(excluded, 2 if turn == 1 else len(SURFACE_SCALES))
    fit.fit_bandpass(masked)
    if twice:
        fit.fit_coefficients(excluded | fit.noisy_channels, search=True)
    fit.measure(excluded, fit.source)
    return grown or fit.scatter * fit.sigma < 0.8 * before


def _search(fit: Background, masked: Mask, *, thorough: bool) -> tuple[Mask, Scores]:
    widening = noise.correlations(fit.residual, masked)
    # A residual that is smooth from channel to channel is sky, as in a mock without noise, and has very high peaks.
    caution = 15 if thorough and fit.sigma > 2 and widening[1] > 2.7 else 1

    def marked(sign: int, *, faint: bool) -> Scores:
        scores = fit.scores(sign / caution, CONTINUUM_TOLERANCE[thorough])
        return mark_runs(scores, fit.nsigma * (1 if faint else 1.5), widening, faint * (1 + thorough))[: len(masked)]

    scores = marked(1, faint=True)
    found = scores == FOUND
    if fit.signed or (thorough and fit.has_dips):
        found |= marked(-1, faint=fit.signed) == FOUND
    return found, scores


def _cross_sources(found: Mask, blind: Mask) -> None:
    """Carry RFI across the `blind` cycles, where the allowance for a bright continuum source hides it."""
    for run in runs(blind) if np.count_nonzero(blind) else ():
        before, after = found[: run.start][-BESIDE_SOURCE:], found[run.stop :][:BESIDE_SOURCE]
        found[run] |= np.minimum(before.sum(0), after.sum(0)) >= BESIDE_SOURCE - 1


def _subtract_lines(fit: Background, unused: Mask, lines: Sequence[SkyLine]) -> None:
    """Take each line's profile off each of its channels, and with it whatever differs from that only a little."""
    tolerance = np.zeros(fit.residual.shape, f4)
    for line in lines:
        box, profile = (line.cycles, line.channels), line.profile().astype(f4)
        values = np.where(unused[box], NAN, fit.residual[box])
        heights, levels = line.heights_and_levels(values)
        model = profile[:, None] * heights
        # RFI during the crossing can pass for a line, but then the line is missing where the RFI is.
        lacking = (model / 2 + levels - values) * np.sign(heights) > 4 * fit.sigma + SIDELOBES * np.abs(heights)
        trusted = lacking.sum(0) <= 0.03 * profile.size
        # A level under the line is RFI, unless the line has left too few cycles to fit the bandpass.
        levels *= (~fit.missing[:, line.channels]).sum(0) < FEWEST_CYCLES
        fit.residual[box] -= trusted * (model + levels)
        allowed = np.outer(LINE_TOLERANCE * profile**0.25 + SIDELOBES, trusted * np.abs(heights))
        tolerance[box] = np.maximum(tolerance[box], allowed)
    for line in lines:
        box = line.cycles, line.channels
        fit.residual[box] -= np.clip(fit.residual[box], -tolerance[box], tolerance[box])
        tolerance[box] = 0


@kernel
def _widen(
    found: Mask,
    residual: Floats,
    missing: Mask,
    bursts: Mask,
    noisy: Mask,
    excess: Floats,
    by_channel: Floats,
    scale: float,
) -> None:
    """Flag whole cycles and channels.

    Cycles: the bursts, but for those that were found to cover part of the band and to leave the rest as noise.
    Channels: the noisy, and those that were often hit and are not quiet in between.
    """
    ncycle, nchan = found.shape
    for cycle in range(ncycle):
        hits = measured = left = power = 0.0
        for k in range(nchan if bursts[cycle] else 0):
            hits, measured = hits + found[cycle, k], measured + (not missing[cycle, k])
            if not (found[cycle, k] or missing[cycle, k] or noisy[k]):
                left, power = left + 1, power + (residual[cycle, k] / by_channel[k]) ** 2
        if bursts[cycle] and (not 0.1 * measured <= hits <= 0.9 * measured or power > 2 * left):
            for k in range(nchan):
                found[cycle, k] = True
    hit, count, squares = np.zeros(nchan, f4), np.zeros(nchan, f4), np.zeros(nchan, f4)
    for sampled in spread_out(ncycle, 96):
        row = np.uint64(sampled)
        factor, skip = f4(1 / (excess[row] * scale)), bursts[row]
        for k in range(nchan):
            used = ZERO if found[row, k] | missing[row, k] | skip else ONE
            hit[k] += found[row, k]
            count[k] += used
            squares[k] += used * min((residual[row, k] * factor / by_channel[k]) ** 2, f4(9))
    lost = np.zeros(nchan, np.bool_)
    for k in range(nchan):
        lost[k] = noisy[k] or (hit[k] > 0.25 * count[k] and squares[k] > 1.2 * count[k] + 4 * np.sqrt(2 * count[k]))
    for cycle in range(ncycle):
        for k in range(nchan):
            found[cycle, k] |= lost[k]


@kernel
def _in_sigma(residual: Floats, missing: Mask, by_channel: Floats) -> Floats:
    result = np.empty((len(residual), by_channel.size), f4)
    for cycle in range(len(result)):
        for k in range(by_channel.size):
            value = residual[cycle, k] / by_channel[k]
            result[cycle, k] = NAN if missing[cycle, k] else value
    return result
