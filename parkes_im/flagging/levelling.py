"""The residuals of the first search, made ready for the search for faint RFI.

They get back the smooth surface, which has absorbed wide patches, and are fitted again on averages over a few cycles,
where fainter patterns show. A waterfall whose first model is not good enough for that gets another.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy import float32 as f4
from numpy.lib.stride_tricks import sliding_window_view

from parkes_im.flagging.search.constants import CELL, FAINT_STEPS
from parkes_im.flagging.search.modes import polynomials, summit, wave
from parkes_im.flagging.search.regression import regress, subtract_modes
from parkes_im.flagging.search.robust import Findings
from parkes_im.flagging.search.surface import add_unsmoothed
from parkes_im.flagging.sharing import Place
from parkes_im.flagging.tracks import BeamTracks
from parkes_im.kernels import HUGE, kernel
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA

LEAST_CURVE = 0.1  # sigma; a fainter curve across the band is left in, or a wide patch would go with it
MOST_AVERAGED, FEWEST_AVERAGES = 8, 32  # cycles in an average, and averages in a scan
TRUST = 1 / 30  # the most weight in `regress`, so that its ridge steadies the modes that are nearly alike or covered
STRETCHES = 12  # of a scan, in each of which a standing wave is taken to be steady
CONTRAST = 1.5  # a standing wave's power over that at nearby delays
NEARBY = 6  # delays on each side
FEWEST_PERIODS = 1.5  # in the band; a slower wave is like a wide patch of RFI
CHANNELS_PER_WAVE = 48  # the fewest


class Residuals(NamedTuple):
    """Each beam's residuals [beam, cycle, channel], summed over its polarisations."""

    sums: Ints  # in FAINT_STEPS
    counts: Ints
    spectra: list[Floats]  # for each beam, [mode, channel]: what has been fitted to its cycles


def sum_residuals(
    data: Floats, findings: Mapping[Place, Findings], hidden: Callable[[Place], Mask], tracks: BeamTracks
) -> Residuals:
    """From the searches of a block's total powers, without the samples that are `hidden` in each."""
    nbeam, _, ncycle, nchan = data.shape
    sums, counts = (np.zeros((nbeam, ncycle, nchan), kind) for kind in (np.int16, np.uint8))
    surfaces = np.array([tracks.gather(result.surface) for result in findings.values()])
    lines = np.linalg.qr(polynomials(surfaces.shape[2])[:2].T)[0]
    surfaces -= surfaces @ lines @ lines.T  # each cycle's level and tilt are the gain's

    def add(beam: int) -> Floats:
        spectra: list[Floats] = [np.empty((0, nchan), f4)]
        for (place, result), surface in zip(findings.items(), surfaces, strict=True):
            if place[0] == beam and not result.plain:
                spectra += _add_afresh(data[place], hidden(place), np.zeros_like(surface), sums[beam], counts[beam])
            elif place[0] == beam:
                residual, excess = tracks.gather(result.residual), tracks.gather(result.excess)
                add_unsmoothed(residual, hidden(place), surface, result.by_channel, excess, sums[beam], counts[beam])
                spectra.append((result.spectra / result.by_channel)[:, :nchan])
        return max(spectra, key=len)

    return Residuals(sums, counts, spare_map(add, range(nbeam)))


def _add_afresh(data: Floats, hidden: Mask, blank: Floats, sums: Ints, counts: Ints) -> list[Floats]:
    """Add what the slower model of `baseline` leaves, and give its spectra, if it fits. `blank` is a zero surface."""
    from parkes_im.baseline.model import fit_baseline

    fit = fit_baseline(data, ~hidden, total_power=True) or fit_baseline(data, ~hidden, total_power=False)
    if not fit or not fit.noise.is_white:
        return []
    residual, unit = np.divide(fit.residual, fit.noise.by_channel, dtype=f4), np.ones(CELL * blank.shape[1], f4)
    excess = np.maximum(fit.noise.by_cycle / (1 + 4 * fit.noise.cycle_error), 1).astype(f4)
    add_unsmoothed(residual, hidden | np.isnan(fit.spectrum), blank, unit, excess, sums, counts)
    return [fit.basis.spectra]


def level(residuals: Residuals, covered: Mask) -> None:
    """Take out of the sums what fits them where they are not `covered` [cycle, channel].

    That is each channel's level, each beam's spectra, a tilt, and any curves and standing waves that are left.
    """
    (sums, counts, spectra), length = residuals, min(max(len(covered) // FEWEST_AVERAGES, 1), MOST_AVERAGED)
    totals, weights = _averaged(sums, counts, covered, length)
    waves, (_, tilt, *curves) = _standing_waves(totals, weights), polynomials(sums.shape[2])

    def one(beam: int) -> None:
        total, weight, basis = totals[beam], weights[beam], np.vstack([spectra[beam], tilt, *waves])
        model = _fitted(total, weight, basis)
        # A standing wave whose period is a little wrong leaves a tilted copy of itself.
        trials = np.vstack([*curves, tilt * spectra[beam][1:]])
        heights = np.sort(np.abs((total - weight * model) @ trials.T) / np.maximum(weight @ trials.T**2, 1), 0)
        if (needed := MAD_TO_SIGMA * heights[len(heights) // 2] > LEAST_CURVE * FAINT_STEPS).any():
            model = _fitted(total, weight, np.vstack([basis, trials[needed]]))
        _subtract(sums[beam], counts[beam], model, length)

    spare_map(one, range(len(sums)))


def _fitted(total: Floats, weight: Floats, basis: Floats) -> Floats:
    """The model [average, channel] of one beam, from fitting the levels and the basis in turn."""
    means, depth = total / np.maximum(weight, 1), np.maximum(weight.sum(0), 1)
    left, masked = means - total.sum(0) / depth, 1 - weight * (TRUST / weight.max(initial=1))
    for _ in range(2):
        subtract_modes(left, regress(left, masked, np.full(len(left), HUGE), basis), basis)
        left -= np.einsum("tc,tc->c", left, weight) / depth
    return means - left


def _standing_waves(totals: Floats, weights: Floats) -> list[Floats]:
    """A cosine and a sine [2, channel] for each narrow peak in the delay spectrum of all the beams together."""
    _, count, nchan = totals.shape
    members = (np.arange(count) * STRETCHES // count == np.arange(STRETCHES)[:, None]).astype(f4)
    totals, weights = members @ totals, members @ weights
    totals -= weights * totals.sum(1, keepdims=True) / np.maximum(weights.sum(1, keepdims=True), 1)
    depth, length = weights.sum(2), 1 << (3 * nchan // 2).bit_length()
    rows = depth > depth.max() / 4
    powers = np.abs(np.fft.rfft(totals[rows], length)) ** 2 / (FAINT_STEPS**2 * depth[rows, None])  # noise gives 1
    power, needed = powers.sum(0) / max(len(powers), 1), CONTRAST + 12 / max(len(powers), 1)
    reach, lowest = NEARBY * length // nchan, int(FEWEST_PERIODS * length / nchan)
    around = sliding_window_view(np.pad(power, reach, "reflect"), 2 * reach + 1)
    floor = np.maximum(np.partition(around, reach)[:, reach], 1)
    highest = power == around[:, reach - reach // 3 : reach + reach // 3 + 1].max(1)
    peaks = lowest + np.flatnonzero((highest & (power > needed * floor))[lowest:-1])
    peaks = peaks[np.argsort(-power[peaks])[: nchan // CHANNELS_PER_WAVE]].tolist()
    return [wave(summit(np.sqrt(power), peak) / length, nchan) for peak in peaks]


@kernel
def _averaged(sums: Ints, counts: Ints, covered: Mask, length: int) -> tuple[Floats, Floats]:
    """The sums and the counts over each `length` cycles, of the samples that are not covered."""
    nbeam, ncycle, nchan = sums.shape
    shape = nbeam, -(-ncycle // length), nchan
    totals, weights = np.zeros(shape, f4), np.zeros(shape, f4)
    for beam in range(nbeam):
        for t in range(ncycle):
            row = np.uint64(t // length)
            for c in range(nchan):
                used = f4(not covered[t, c])
                totals[beam, row, c] += used * f4(sums[beam, t, c])
                weights[beam, row, c] += used * f4(counts[beam, t, c])
    return totals, weights


@kernel
def _subtract(sums: Ints, counts: Ints, model: Floats, length: int) -> None:
    for t in range(len(sums)):
        row = np.uint64(t // length)
        for c in range(sums.shape[1]):
            sums[t, c] -= np.int32(np.rint(f4(counts[t, c]) * model[row, c]))
