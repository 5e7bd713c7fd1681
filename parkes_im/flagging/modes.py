"""Patterns that span the band and come and go in time: standing waves, a source's spectrum, a nodding beam.

A band of RFI is such a pattern too, but for its breadth. So nothing is learnt unless most channels ask for it.
"""

from functools import lru_cache

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.statistics import MAD_TO_SIGMA, quantile, scattered
from parkes_im.scan import Floats, Ints, Mask

CANDIDATES = 6
BREADTH = 0.4  # least ratio of a spectrum's median size to its rms: 1 for a sine wave, near 0 for a band of RFI


def regress(values: Floats, masked: Mask, limits: Floats, basis: Floats) -> Floats:
    """Each row's least-squares coefficients [row, mode] on a basis [mode, column], its values clipped at its limit."""
    rank, width = basis.shape
    equations = np.empty((len(values), rank, rank + 1), np.float32)
    kernels.regress(values, masked, limits, basis, np.empty((3, width), np.float32), equations)
    equations.reshape(len(values), -1)[:, :: rank + 2] += 1e-3 * np.square(basis).sum(1) + 1e-9
    kernels.solve(equations)
    return equations[..., -1].copy()


def new_spectra(sample: Floats, known: Floats, sigma: float, least: float) -> list[Floats]:
    """Spectra of unit rms that some cycles hold besides the `known` ones, of which the first is the response.

    A standing wave is given as an exact sine and cosine, which no RFI can distort. Any other pattern is taken as
    found, if it is broad and reaches `least` times the noise.
    """
    ncycle, nchan = sample.shape
    powers, turn = np.linalg.eigh((sample @ sample.T).astype(np.float64))
    strengths = np.sqrt(np.maximum(powers[::-1][:CANDIDATES], 0))
    floor = sigma * (ncycle**0.5 + nchan**0.5)
    found: list[Floats] = []
    for strength, coefficients in zip(strengths, turn.T[::-1], strict=False):
        if strength < max(1.2 * floor, 0.2 * strengths[0]):
            break
        basis = np.vstack([known, *found])
        spectrum = (coefficients / strength).astype(np.float32) @ sample
        spectrum -= regress(spectrum[None], known[:1] == 0, np.ones(1, np.float32), basis)[0] @ basis
        size = float(np.linalg.norm(spectrum))
        if size < 0.6:
            continue
        typical = float(quantile(np.abs(spectrum[known[0] != 0])))
        curves = known[0] * _polynomials(nchan)[1:]
        shares = np.square(curves @ spectrum) / (np.square(curves).sum(1) * size**2)
        strong = strength * size > max(2 * floor, least * sigma * sample.size**0.5)
        if shares.sum() > 0.7:
            found += list(curves[shares > 0.1]) if strong else [curves[0]] if shares[0] > 0.6 else []
        elif turns := _ripple(spectrum / size):
            phase = 2 * np.pi * turns * np.arange(nchan)
            found += [(2**0.5 * known[0] * wave(phase)).astype(np.float32) for wave in (np.cos, np.sin)]
        elif strong and not found and typical * nchan**0.5 > BREADTH * size:
            found.append(np.clip(spectrum, -5 * typical, 5 * typical) * np.float32(nchan**0.5 / size))
    return found


def _ripple(spectrum: Floats) -> float:
    """The turns per channel of the sine wave that holds much of a unit spectrum, or 0."""
    length = 1 << (4 * spectrum.size).bit_length()
    shares = np.abs(np.fft.rfft(spectrum, length)) ** 2 * 2 / spectrum.size
    peak = int(shares[:-1].argmax())
    periods = peak * spectrum.size / length
    if periods < 1.5 or shares[peak] < max(0.2 if periods > 4 else 0.55, 16 / spectrum.size):
        return 0
    before, here, after = shares[peak - 1 : peak + 2]
    return float(peak + (before - after) / (2 * min(before - 2 * here + after, -1e-9))) / length


def spectral_changes(
    residual: Floats, masked: Mask, series: Floats, spectra: Floats, sigma: float, limit: float, *, fine: bool
) -> Floats:
    """How each channel follows orthonormal series [1 + mode, cycle], of which the first is the constant.

    The changes [mode, channel] are the known spectra under smooth envelopes, which corrects a ripple's period or a
    source's spectral index. If `fine`, each channel gets a change of its own too, no larger than most of them ask for.
    """

    def changes(channels: Ints | slice) -> tuple[Floats, Mask]:
        values, hidden = np.ascontiguousarray(residual.T[channels]), np.ascontiguousarray(masked.T[channels])
        change = regress(values, hidden, np.full(len(values), limit, np.float32), series).T[1:]
        return change, np.tile(np.count_nonzero(hidden, 1) > 0.7 * len(residual), (len(change), 1))

    nchan = residual.shape[1]
    some = scattered(nchan, 160)
    change, unknown = changes(some)
    envelopes = _polynomials(nchan)[: 3 if 12 * len(spectra) < some.size else 2]
    basis = (envelopes[:, None] * spectra).reshape(-1, nchan)
    smooth = robust_fit(change, unknown, basis.take(some, 1), sigma) @ basis
    size = _size(change - smooth[:, some], unknown)[:, None]
    if not (fine and (size > 1.8 * sigma).any()):
        return smooth
    size = np.maximum(size, 1.4 * sigma)
    return smooth + np.clip(changes(slice(None))[0] - smooth, -6 * size, 6 * size) * (1 - (1.4 * sigma / size) ** 2)


def robust_fit(values: Floats, masked: Mask, basis: Floats, least: float) -> Floats:
    """Like `regress`, with little weight on the outliers of each row. Its scatter is taken to be at least `least`."""
    coefficients, left, hidden = np.zeros((len(values), len(basis)), np.float32), values.copy(), masked
    for _ in range(3):
        size = np.maximum(_size(left, masked), np.float32(least))
        hidden = masked | (np.abs(left) > 5 * size[:, None])
        coefficients += regress(left, hidden, 2 * size, basis)
        left = values - coefficients @ basis
    return coefficients


def _size(values: Floats, masked: Mask) -> Floats:
    return np.fmax(MAD_TO_SIGMA * quantile(np.where(masked, kernels.NAN, np.abs(values))), 0)


@lru_cache(8)
def _polynomials(nchan: int) -> Floats:
    """Legendre's [order, channel], of unit rms."""
    x = np.linspace(-1, 1, nchan)
    return np.array([x**0, 3**0.5 * x, 5**0.5 * (1.5 * x**2 - 0.5), 7**0.5 * (2.5 * x**3 - 1.5 * x)], np.float32)
