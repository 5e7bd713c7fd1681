"""How much of each mode is foreground: what lies above the largest eigenvalue that noise and HI can have.

A mode above that ceiling keeps about (ceiling / eigenvalue)^1.5 of its amplitude, much as under a Wiener filter. So
strong modes go whole, weak ones in part, and a slight change in the data changes the result but slightly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parkes_im.foregrounds.ceiling import ceiling
from parkes_im.foregrounds.fit import Sightlines
from parkes_im.foregrounds.svd import fit_modes
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std, median_and_std

MAX_MODES = 100
_WHOLE = 6.0  # a mode this far above the ceiling is removed whole: it has little HI to give, and would bias it
_INDEX = 1.5  # a Wiener filter has 1, but starts from the noise's mean, which is well under the ceiling
_AT_ONCE = 30.0  # weights and gaps turn a mode into false ones this much fainter, until it is fitted
_REFITS = 3  # at one depth, while outliers that had bent the modes come to light
_OUTLIER_SIGMAS = 5.0
_ROUNDING = 1e-7  # of float32, in which most spectra are stored
_FEWEST = 8  # even a field of one beam has this many modes of noise that are worth comparing
_EXAMINED = 24  # modes whose maps are searched for structure below the beam
_LEAKAGE = 0.01  # the share of a smooth map's variance that its edges and uneven sampling put there
_PEAK_SIGMAS, _HI_PEAKS = 4.0, 0.2  # HI is not Gaussian, and may have this share of its variance in such peaks
_ONE_MODE = 0.25  # the most of the HI's variance that one mode holds
_STRIPES = 0.3  # what the stripes of scans put there, against noise of the same variance


class ChosenDepth(NamedTuple):
    shares: tuple[float, ...]  # the part of each mode to remove, the strongest first
    by_spectrum: Floats  # factors up to 1 for the weights of spectra whose residual is far above the others'
    by_channel: Floats  # the same for channels, if the weights do not tell them apart

    @property
    def nmodes(self) -> int:
        """The nearest number of whole modes."""
        return round(sum(self.shares))


def choose_depth(
    lines: Sightlines,
    center: bool,
    most: int = MAX_MODES,
    scale: tuple[Callable[[Floats], Floats], float] | None = None,
) -> ChosenDepth:
    """Fit modes, the brightest first, until the weighted residual shows the noise and HI, or there are `most`.

    Bright sources count for as little as their taper will leave of them. With `scale`, the depth is that for
    what its filter gives of the maps, whose noise is correlated over the FWHM that follows it.
    """
    weight = lines.weight if lines.window.all() else lines.weight * lines.window
    weight = weight.astype(np.result_type(weight, "f4"), copy=False)
    lines, sky, deepest = replace(lines, weight=weight), lines.sky, weight.max(0)
    spectra, channels = int(weight.any(1).sum()), int(np.count_nonzero(deepest))
    independent = max(spectra / (sky.area(scale[1] if scale else sky.kernel_fwhm) if sky else 1), min(spectra, _FEWEST))
    beams = spectra / (sky.area(sky.resolution) if sky else 1)
    most = min(most, channels - 1, max(int(independent / 2), 1), spectra - 1 - center)
    chosen = ChosenDepth((), np.ones(len(weight)), np.ones(deepest.size))
    if most < 1:
        return chosen._replace(shares=(1.0,))  # too few data for any fit, and refused as such
    unweighted = bool(np.ptp(deepest[deepest > 0]) == 0)
    floor = _ROUNDING**2 * np.einsum("ij,ij,ij", weight, lines.data, lines.data) / min(spectra, channels)
    while True:
        residual, counted, chosen = _robust_residual(lines, chosen, center, unweighted)
        if not counted.any():
            return chosen._replace(shares=chosen.shares[:-1] or (1.0,))
        if len(chosen.shares) == most:
            return chosen
        root = np.sqrt(weight)
        root *= np.sqrt(chosen.by_spectrum)[:, None]
        if unweighted:  # each channel's noise is then known only from what is left in it
            variance = np.einsum("ij,ij,ij,ij->j", residual, root, residual, root) / counted.sum(0).clip(1)
            typical = np.median(variance[counted.any(0)])
            root *= np.sqrt(np.divide(typical, variance, out=np.ones(variance.size), where=variance > typical))
        rank = max(min(channels, round(independent)) - len(chosen.shares) - center, 2)
        strength, modes = _principal_modes((scale[0](residual) if scale else residual) * root, rank)
        strength = np.maximum(strength, floor + 1e-300)
        shape = channels - len(chosen.shares) - center, independent
        most_hi = _ONE_MODE * lines.brightest_hi**2 * float(np.einsum("ij,ij->", root, root, dtype=float))
        limit = ceiling(strength, shape, beams, _not_hi(lines, residual, root, modes), most_hi)
        if not (strong := strength[strength > max(_WHOLE * limit, strength[0] / _AT_ONCE)]).size:
            shares = (1 - (limit / strength[strength > limit]) ** _INDEX) / (1 - _WHOLE**-_INDEX)
            return chosen._replace(shares=(*chosen.shares, *shares.tolist())[:most])
        chosen = chosen._replace(shares=(1.0,) * min(len(chosen.shares) + strong.size, most))
        del residual, root  # each is as large as the cube


def _robust_residual(
    lines: Sightlines, chosen: ChosenDepth, center: bool, unweighted: bool
) -> tuple[Floats, Mask, ChosenDepth]:
    """What the modes leave, where they have a model, and the outliers that this shows."""
    # Without weights, a few noisy spectra must not make a mode. With them, an excess is not noise.
    exponent = int(unweighted) if lines.sources is None else np.where(lines.sources, 2, unweighted)
    for _ in range(_REFITS if chosen.shares else 1):
        shares, by_spectrum, by_channel = chosen
        residual = lines.data  # the last one is as large as the cube
        fit = fit_modes(replace(lines, weight=_scaled(lines.weight, by_spectrum, by_channel)), len(shares), center)
        if not (counted := fit.covered & (lines.weight > 0)).any():
            break
        residual = fit.model()
        np.subtract(lines.data, residual, out=residual)
        residual *= counted
        power = np.einsum("ij,ij,ij,j->i", lines.weight, residual, residual, by_channel)
        chosen = chosen._replace(by_spectrum=outlier_factor(power, counted.sum(1)) ** exponent)
        if unweighted:
            power = np.einsum("ij,ij,ij,i->j", lines.weight, residual, residual, chosen.by_spectrum)
            chosen = chosen._replace(by_channel=outlier_factor(power, counted.sum(0)))
        if (3 * chosen.by_spectrum > by_spectrum).all() and (3 * chosen.by_channel > by_channel).all():
            break
    return residual, counted, chosen


def _scaled(weight: Floats | Mask, by_spectrum: Floats, by_channel: Floats) -> Floats:
    scaled = weight * by_spectrum[:, None]
    return np.multiply(scaled, by_channel, out=scaled)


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
    strength, vectors = strength[::-1][:count], vectors[:, ::-1][:, : min(count, _EXAMINED)]
    return strength, np.linalg.qr(white.T @ vectors)[0] if wide else vectors


def _not_hi(lines: Sightlines, residual: Floats, root: Floats, modes: Floats) -> Floats:
    """[mode]: the part of its excess over the later modes that its map shows not to be HI.

    HI has no structure finer than the beam, and does not gather in a few peaks or at continuum sources.
    """
    sky, sources = lines.sky, lines.sources
    if sky is None or modes.shape[1] < 6:
        return np.zeros(modes.shape[1])
    by_pixel, later = root.mean(1, keepdims=True), np.s_[modes.shape[1] // 2 :]
    maps = residual @ (modes * root.mean(0)[:, None] / root.mean())
    power = (maps * by_pixel) ** 2
    total, found = power.sum(0), np.zeros(modes.shape[1])
    least = _ROUNDING**2 * total.max() + 1e-300
    noise = np.median(total[later]) + least
    if sky.kernel_fwhm < sky.resolution:
        finest, share = sky.below_beam(maps, by_pixel**2)
        fine = np.sum((finest * by_pixel) ** 2, 0)
        found += ((fine - (share + _LEAKAGE) * total) / (np.median(fine[later]) + least) - 1).clip(0) * noise / _STRIPES
    gathered = (power - (_PEAK_SIGMAS * mad_std(maps * by_pixel, 0)) ** 2).clip(0).sum(0)
    gathered = (gathered - _HI_PEAKS * total).clip(0)
    if sources is not None and 0 < sources.mean() < 0.5:
        chance = 3 * np.sqrt(2 * sky.area(sky.resolution) * sources.sum())  # in pixels
        gathered = np.maximum(gathered, power[sources].sum(0) - power[~sources].mean(0) * (sources.sum() + chance))
    return np.minimum((found + gathered) / np.maximum(total - noise, least), 1)
