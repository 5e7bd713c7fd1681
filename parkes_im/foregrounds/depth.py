"""How many modes are foreground: those that stand above the eigenvalues that noise and HI can have.

Noise and HI each spread over many modes, so their eigenvalues fall gently, at a rate that depends on how many pixels
are independent and on the HI's spectrum. That rate is measured from the modes that follow, and not assumed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parkes_im.foregrounds.fit import Sightlines
from parkes_im.foregrounds.svd import fit_modes
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import median_and_std

MAX_MODES = 100
_SPAN = 6  # modes over which the fall of the eigenvalues is measured
_STEEPEST = 9.0  # the most that HI falls over the span; mocks of a 20 MHz band reach 6
_FEW_BEAMS = 50.0  # in a field of this many independent beams it can fall twice as far
_NOISE_SHARE = 0.9  # of the median eigenvalue
_GAP_STEPS = 4.5  # a gap is a drop as large as this many of the steps that follow
_GAP_SCATTER = 4.0  # and larger than this many times an eigenvalue's relative scatter
_EXCESS_SCATTER = 12.0  # the same for power below the beam, which is set against modes up to two spans further on
_LEAKAGE = 0.01  # the share of a smooth map's variance that its edges and uneven sampling put below the beam
_AT_ONCE = 30.0  # weights and gaps turn a mode into false ones this much fainter, until it is fitted
_REFITS = 3  # at one depth, while outliers that had bent the modes come to light
_OUTLIER_SIGMAS = 5.0
_ROUNDING = 1e-7  # of float32, in which most spectra are stored


class ChosenDepth(NamedTuple):
    nmodes: int
    by_spectrum: Floats  # factors up to 1 for the weights of spectra whose residual is far above the others'
    by_channel: Floats  # the same for channels, if the weights do not tell them apart


def choose_depth(lines: Sightlines, center: bool, sources: Mask | None = None, most: int = MAX_MODES) -> ChosenDepth:
    """Remove modes, the brightest first, until none stands out in the weighted residual or there are `most`.

    A few noisy spectra must not make a mode, so they count for no more than ordinary ones; `sources` [spectrum] count
    for as little as their taper will leave of them.
    """
    weight = np.asarray(lines.weight if lines.window.all() else lines.weight * lines.window, float)
    lines, sky, deepest = replace(lines, weight=weight), lines.sky, weight.max(0)
    spectra, channels = int(weight.any(1).sum()), int(np.count_nonzero(deepest))
    independent = spectra / (sky.area(sky.kernel_fwhm) if sky else 1)
    beams = spectra / (sky.area(sky.resolution) if sky else 1)
    most = min(most, channels - 1, max(int(independent / 2), 1), spectra - 1 - center)
    chosen = ChosenDepth(0, np.ones(len(weight)), np.ones(deepest.size))
    if most < 1:
        return chosen._replace(nmodes=1)  # too few data for any fit, and refused as such
    unweighted = bool(np.ptp(deepest[deepest > 0]) == 0)
    floor = _ROUNDING**2 * np.einsum("ij,ij,ij", weight, lines.data, lines.data) / min(spectra, channels)
    while True:
        residual, counted, chosen = _robust_residual(lines, chosen, center, sources, unweighted)
        if not counted.any():
            return chosen._replace(nmodes=max(chosen.nmodes - 1, 1))
        if chosen.nmodes == most:
            return chosen
        root = np.sqrt(weight * chosen.by_spectrum[:, None])
        if unweighted:  # each channel's noise is then known only from what is left in it
            variance = np.sum((residual * root) ** 2, 0) / counted.sum(0).clip(1)
            typical = np.median(variance[counted.any(0)])
            root *= np.sqrt(np.divide(typical, variance, out=np.ones(variance.size), where=variance > typical))
        rank = max(min(channels, round(independent)) - chosen.nmodes - center, 2)
        strength, modes = _principal_modes(residual * root, rank)
        strength = np.maximum(strength, floor)
        more = _above_bulk(strength, independent, beams)
        more = more or _instrumental(lines, residual, root, modes, strength, independent)
        if not (more := min(more, int(np.sum(strength > strength[0] / _AT_ONCE)))):
            return chosen
        chosen = chosen._replace(nmodes=min(chosen.nmodes + more, most))
        del residual, root  # each is as large as the cube


def _robust_residual(
    lines: Sightlines, chosen: ChosenDepth, center: bool, sources: Mask | None, unweighted: bool
) -> tuple[Floats, Mask, ChosenDepth]:
    """What the modes leave, where they have a model, and the outliers that this shows."""
    for _ in range(_REFITS if chosen.nmodes else 1):
        nmodes, by_spectrum, by_channel = chosen
        fit = fit_modes(replace(lines, weight=lines.weight * by_spectrum[:, None] * by_channel), nmodes, center)
        if not (counted := fit.covered & (lines.weight > 0)).any():
            return lines.data, counted, chosen
        residual = (lines.data - fit.model()) * counted
        power = lines.weight * residual**2
        factor = outlier_factor(power @ by_channel, counted.sum(1)) ** (1 if sources is None else 1 + sources)
        chosen = ChosenDepth(
            nmodes, factor, outlier_factor(factor @ power, counted.sum(0)) if unweighted else by_channel
        )
        if (3 * chosen.by_spectrum > by_spectrum).all() and (3 * chosen.by_channel > by_channel).all():
            break
    return residual, counted, chosen


def outlier_factor(power: Floats, count: Ints) -> Floats:
    """For sums of `count` squares: 1, or where the mean square is an outlier among them, the limit over it."""
    level = np.cbrt(power / np.where(count > 0, count, np.nan))  # the cube root of a variance is near Gaussian
    middle, scatter = median_and_std(level)
    limit = max(middle + _OUTLIER_SIGMAS * scatter, np.cbrt(2) * middle)
    return np.divide(limit, level, out=np.ones(level.size), where=(level > limit) & (limit > 0)) ** 3


def _principal_modes(white: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest `count` eigenvalues, and the first few modes [channel, mode]."""
    wide = len(white) < white.shape[1]
    strength, vectors = np.linalg.eigh(white @ white.T if wide else white.T @ white)
    strength, vectors = strength[::-1][:count], vectors[:, ::-1][:, : min(count, 3 * _SPAN)]
    return strength, np.linalg.qr(white.T @ vectors)[0] if wide else vectors


def _above_bulk(strength: Floats, independent: float, beams: float) -> int:
    """How many of the first eigenvalues fall too steeply to be HI, or else end in a gap."""

    def span(start: int) -> int:
        """The weaker half is not looked at: it may hold modes that earlier steps have emptied."""
        return int(np.clip((strength.size - start) // 2, 1, _SPAN))

    steep, steepest = 0, _STEEPEST * (1 + _FEW_BEAMS / beams)
    while steep < strength.size - 1 and strength[steep] > steepest * strength[steep + span(steep)]:
        steep += 1
    if steep or not strength[0]:
        return steep
    # Without most of the noise, faint HI falls as steeply as bright HI does, and its first modes show no gap.
    excess, alike = strength - _NOISE_SHARE * np.median(strength), int(np.sum(strength > strength[0] / steepest))
    for count in range(min(alike, 3 * _SPAN, strength.size // 2, strength.size - 2), 0, -1):
        values = excess if count + span(count) <= strength.size // 2 and excess[count + span(count)] > 0 else strength
        gap = (values[count] / values[count + span(count)]) ** (_GAP_STEPS / span(count))
        significant = strength[count - 1] > strength[count] * (1 + _GAP_SCATTER / np.sqrt(independent))
        if significant and values[count - 1] > gap * values[count]:
            return count
    return 0


def _instrumental(
    lines: Sightlines, residual: Floats, root: Floats, modes: Floats, strength: Floats, independent: float
) -> int:
    """How many of the first modes have structure finer than the beam, beyond the noise's. No sky can have any."""
    sky, span = lines.sky, min(_SPAN, strength.size // 4)
    if sky is None or not sky.kernel_fwhm < sky.resolution or span < 3:
        return 0
    by_pixel = root.mean(1, keepdims=True)
    maps, share = sky.below_beam(residual @ (modes * root.mean(0)[:, None] / root.mean()), by_pixel**2)
    fine = np.sum((maps * by_pixel) ** 2, 0)
    noise = np.median(fine[span : strength.size // 2]) * (1 + _EXCESS_SCATTER / np.sqrt(independent))
    excess = fine[:span] > noise + (share + _LEAKAGE) * strength[:span]
    return int(np.cumprod(excess).sum())
