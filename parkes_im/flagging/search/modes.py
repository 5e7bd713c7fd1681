"""Patterns that span the band and come and go in time: standing waves, a source's spectrum, a nodding beam.

A band of RFI is such a pattern too, but for its breadth. So nothing is learnt unless most channels ask for it.
"""

from functools import lru_cache

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.search.constants import BREADTH, CLIP
from parkes_im.flagging.search.regression import regress, robust_fit, subtract_modes
from parkes_im.kernels import NAN, ONE, ZERO, bridge, kernel, places, quantile, spread_out
from parkes_im.scan import Floats, Ints, Mask

CANDIDATES = 6


@kernel
def changes_by_cycle(
    residual: Floats, masks: tuple[Mask, Mask], bursts: Mask, noisy: Mask, limits: Floats, spectra: Floats, sigma: float
) -> Floats:
    """How much more of each spectrum each cycle holds. `masks` are of the samples to leave out, and of the missing.

    Bursts, and cycles that are nearly all masked, are judged afresh on all but the `noisy` channels, so that one wrong
    guess does not hold them for good.
    """
    masked, missing = masks
    change, hidden = regress(residual, masked, limits, spectra), np.empty((1, noisy.size), np.bool_)
    for cycle in range(len(residual)):
        left = measured = np.int32(0)
        for channel in range(noisy.size):
            left = np.int32(left + (not masked[cycle, channel]))
            measured = np.int32(measured + (not missing[cycle, channel]))
        if bursts[cycle] or 10 * left < measured:
            for channel in range(noisy.size):
                hidden[0, channel] = missing[cycle, channel] | noisy[channel]
            afresh = robust_fit(residual[cycle : cycle + 1], hidden, spectra, sigma)[0]
            for mode in range(len(spectra)):
                change[cycle, mode] = afresh[0, mode]
    return change


@kernel
def adopt(residual: Floats, coefficients: Floats, new: Floats, spectra: Floats, known: Mask) -> None:
    """Take on the `new` coefficients [cycle, mode] in the `known` cycles, and straight lines between them."""
    series = np.empty(len(new), f4)
    for mode in range(len(spectra)):
        for cycle in range(series.size):
            series[cycle] = new[cycle, mode] if known[cycle] else NAN
        bridge(series)
        for cycle in range(series.size):
            new[cycle, mode], coefficients[cycle, mode] = series[cycle] - coefficients[cycle, mode], series[cycle]
    subtract_modes(residual, new, spectra)


@kernel
def sample_cycles(residual: Floats, masked: Mask, usable: Mask, scatter: float, excess: Floats) -> Floats:
    """The clipped residual, less each channel's mean, of some usable cycles and of those that are fitted worst."""
    cycles, chosen, nchan = places(usable), np.zeros(usable.size, np.bool_), residual.shape[1]
    for _ in range(6):
        worst = -1
        for cycle in cycles:
            worst = cycle if not chosen[cycle] and (worst < 0 or excess[cycle] >= excess[worst]) else worst
        chosen[worst] = True
    for k in spread_out(cycles.size, 40):
        chosen[cycles[k]] = True
    rows = places(chosen)
    sample, total, count = np.empty((rows.size, nchan), f4), np.zeros(nchan, f4), np.zeros(nchan, f4)
    for k in range(rows.size):
        row = u8(rows[k])
        limit = f4(CLIP * scatter * excess[row] * min(excess[row], f4(2)))
        for channel in range(nchan):
            used = ZERO if masked[row, channel] else ONE
            sample[k, channel] = used * min(max(residual[row, channel], -limit), limit)
            total[channel] += sample[k, channel]
            count[channel] += used
    for k in range(rows.size):
        row = u8(rows[k])
        for channel in range(nchan):
            sample[k, channel] -= (ZERO if masked[row, channel] else ONE) * total[channel] / max(count[channel], ONE)
    return sample


def new_spectra(sample: Floats, known: Floats, sigma: float, least: float) -> Floats:
    """Spectra of unit rms that some cycles hold besides the `known` ones, of which the first is the response.

    A standing wave is given as an exact sine and cosine, which no RFI can distort. Any other pattern is taken as
    found, if it is broad and reaches `least` times the noise.
    """
    ncycle, nchan = sample.shape
    floor = sigma * (ncycle**0.5 + nchan**0.5)  # the largest singular value of noise
    strengths, series = _leading(sample @ sample.T, 1.2 * floor)
    if not strengths.size:
        return known[:0]
    basis, curves = known, known[0] * _polynomials(nchan)[1:]
    for strength, spectrum in zip(strengths.tolist(), series @ sample, strict=True):
        size, typical, shares = _keep_new_part(spectrum, basis, curves)
        if size < 0.6:
            continue
        strong = strength * size > max(2 * floor, least * sigma * sample.size**0.5)
        if sum(shares.tolist()) > 0.7:
            more = curves[shares > 0.1] if strong else curves[: int(shares[0] > 0.6)]
        elif turns := _ripple(spectrum, size):
            more = known[0] * _wave(turns, nchan)
        elif strong and len(basis) == len(known) and typical * nchan**0.5 > BREADTH * size:
            more = np.clip(spectrum[None], -5 * typical, 5 * typical) * f4(nchan**0.5 / size)
        else:
            continue
        basis = np.concatenate([basis, more])
    return basis[len(known) :]


@kernel
def _keep_new_part(spectrum: Floats, basis: Floats, curves: Floats) -> tuple[float, float, Floats]:
    """Take the basis out of a spectrum. Gives the norm and median size of the rest, and each curve's share in it."""
    nchan, row = spectrum.size, spectrum.reshape(1, -1)
    unused, limits, sizes = np.empty((1, nchan), np.bool_), np.empty(1, f4), np.empty(nchan, f4)
    for k in range(nchan):
        unused[0, k], limits[0] = basis[0, k] == 0, ONE
    subtract_modes(row, regress(row, unused, limits, basis), basis)
    power, shares = ZERO, np.empty(len(curves), f4)
    for k in range(nchan):
        power, sizes[k] = power + spectrum[k] ** 2, NAN if unused[0, k] else abs(spectrum[k])
    for curve in range(len(curves)):
        overlap = norm = ZERO
        for k in range(nchan):
            overlap, norm = overlap + spectrum[k] * curves[curve, k], norm + curves[curve, k] ** 2
        shares[curve] = overlap**2 / (norm * power)
    return np.sqrt(power), quantile(sizes, 0.5), shares


@kernel
def _leading(products: Floats, least: float) -> tuple[Floats, Floats]:
    """A sample's largest singular values down to `least`, and their series over those values, by power iteration."""
    size = len(products)
    strengths, result = np.empty(CANDIDATES, f4), np.empty((CANDIDATES, size), f4)
    series, image = np.empty(size, f4), np.empty(size, f4)
    for count in range(CANDIDATES):
        for row in range(size):
            series[row] = np.sin(row * row + 1.0)
        power = 0.0
        for _ in range(16):
            for row in range(size):
                image[row] = 0
            for column in range(size):
                value = series[column]
                for row in range(size):
                    image[row] += products[column, row] * value
            before, power = power, 1e-30
            for row in range(size):
                power += np.float64(image[row]) ** 2
            power = np.sqrt(power)
            for row in range(size):
                series[row] = image[row] * f4(1 / power)
            if before <= power < 1.0005 * before:
                break
        strengths[count] = np.sqrt(power)
        if not strengths[count] > max(least, 0.2 * strengths[0]):
            return strengths[:count], result[:count]
        for row in range(size):
            result[count, row] = series[row] / strengths[count]
            for column in range(size):
                products[row, column] -= image[row] * series[column]
    return strengths, result


def _ripple(spectrum: Floats, size: float) -> float:
    """The turns per channel of the sine wave that holds much of a spectrum of this norm, or 0."""
    nchan, length = spectrum.size, 1 << (3 * spectrum.size).bit_length()
    transform = np.abs(np.fft.rfft(spectrum, length))
    peak = int(transform[:-1].argmax())
    periods = peak * nchan / length
    if periods < 1.5 or 2 * (float(transform[peak]) / size) ** 2 < max((0.2 if periods > 4 else 0.55) * nchan, 16):
        return 0
    before, here, after = transform[peak - 1 : peak + 2].tolist()
    return (peak + (before - after) / (2 * min(before - 2 * here + after, -1e-9))) / length


def _wave(turns: float, nchan: int) -> Floats:
    """A cosine and a sine [2, channel] of unit rms, with that many turns per channel."""
    phase = 2 * np.pi * turns * np.arange(nchan)
    return np.array([np.cos(phase), np.sin(phase)], f4) * 2**0.5


def spectral_changes(
    residual: Floats, masked: Mask, series: Floats, spectra: Floats, sigma: float, limit: float, *, fine: bool
) -> Floats:
    """How each channel follows orthonormal series [1 + mode, cycle], of which the first is the constant.

    The changes [mode, channel] are the known spectra under smooth envelopes, which corrects a ripple's period or a
    source's spectral index. If `fine`, each channel gets a change of its own too, no larger than most of them ask for.
    """

    def changes(channels: Ints) -> tuple[Floats, Mask]:
        values, hidden, scarce = _columns(residual, masked, channels)
        change = regress(values, hidden, np.full(len(values), limit, f4), series).T[1:].copy()
        return change, scarce[None].repeat(len(change), 0)

    nchan = residual.shape[1]
    some = scattered(nchan, 160)
    change, unknown = changes(some)
    envelopes = _polynomials(nchan)[: 3 if 12 * len(spectra) < some.size else 2]
    basis = (envelopes[:, None] * spectra).reshape(-1, nchan)
    coefficients, size = robust_fit(change, unknown, basis.take(some, 1), sigma)
    smooth = coefficients @ basis
    if not fine or size.max() <= 1.8 * sigma:
        return smooth
    size, own = np.maximum(size, 1.4 * sigma)[:, None], changes(np.arange(nchan))[0]
    return smooth + np.clip(own - smooth, -6 * size, 6 * size) * (1 - (1.4 * sigma / size) ** 2)


@kernel
def _columns(residual: Floats, masked: Mask, channels: Ints) -> tuple[Floats, Mask, Mask]:
    """The residual and the mask [channel, cycle] of some channels, and which of them are mostly masked."""
    shape, scarce = (channels.size, len(residual)), np.empty(channels.size, np.bool_)
    values, hidden = np.empty(shape, f4), np.empty(shape, np.bool_)
    for k in range(channels.size):
        channel, count = u8(channels[k]), 0
        for cycle in range(len(residual)):
            values[k, cycle], hidden[k, cycle] = residual[cycle, channel], masked[cycle, channel]
            count += masked[cycle, channel]
        scarce[k] = count > 0.7 * len(residual)
    return values, hidden, scarce


@lru_cache(8)
def scattered(size: int, count: int) -> Ints:
    """About `count` indices below `size`, at uneven intervals so that no ripple hides between them."""
    steps = np.arange(count)
    return ((steps + steps**2 * 0.618034 % 1) * size / count).astype(np.intp) if size > count else np.arange(size)


@lru_cache(8)
def _polynomials(nchan: int) -> Floats:
    """Legendre's [order, channel], of unit rms."""
    x = np.linspace(-1, 1, nchan)
    return np.array([x**0, 3**0.5 * x, 5**0.5 * (1.5 * x**2 - 0.5), 7**0.5 * (2.5 * x**3 - 1.5 * x)], f4)
