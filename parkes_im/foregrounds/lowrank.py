"""The strongest frequency modes of weighted or incomplete data: the SVD, generalised to least squares."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parkes_im.foregrounds.fit import Weights, normal_matrices, project, solve_damped, strips
from parkes_im.foregrounds.leading import leading_vectors
from parkes_im.scan import Floats, Mask

_TOLERANCE = 1e-6  # sweeps stop when one removes less than this share of the residual power
_LOOSE_TOLERANCE = 1e-3  # this share, while modes are still to be added
_FLOOR = 1e-26  # of the whole power: any less is rounding
_MAX_SWEEPS = 300
_ALIKE = 0.5  # modes are added together if their singular values are within this ratio
_COMMON = 0.9  # a channel is common if it has this share of the spectra that the fullest one has


class Factors(NamedTuple):
    """The model `amplitudes @ modes.T`. If centred, the first mode is the mean spectrum and its amplitudes are 1."""

    amplitudes: Floats  # [spectrum, mode]
    modes: Floats  # [channel, mode]
    converged: bool = True


def factorise(data: Floats, weight: Floats | Mask, rank: int, center: bool = False) -> Factors:
    """The best model of `rank` modes for float64 data that are zero where their weight is.

    Every spectrum and channel must have some weight. Without gaps, and with weights that are a spectrum's times a
    channel's, this is the truncated SVD. Otherwise it is found by alternating least squares.
    """
    if not rank + center:
        return Factors(data[:, :0], data[:0].T)
    if weight.all():
        if weight.dtype == bool:
            return _complete(data, rank, center, np.ones(len(data)), None)
        by_spectrum, by_channel = weight.mean(1, float), weight.mean(0, float) / weight.mean(None, float)
        if all(np.allclose(weight[rows], by_spectrum[rows, None] * by_channel, 1e-5, 0) for rows in strips(data.shape)):
            return _complete(data, rank, center, by_spectrum, by_channel)
    elif len(regions := list(_regions(weight > 0))) > 1:
        return _by_region(data, weight, rank, center, regions)
    found = _incomplete(data, weight, rank, center)
    return found if found.converged else _from_common_channels(data, weight, rank, center, found)


def regress(data: Floats, weight: Floats, amplitudes: Floats) -> Floats:
    """The modes [channel, mode] that, with these amplitudes, fit each channel best."""
    scale = np.linalg.norm(amplitudes, axis=0).clip(1e-300)
    basis, triangle = np.linalg.qr(amplitudes / scale)
    normal, projected = normal_matrices(weight.T, basis), (data * weight).T @ basis
    return solve_damped(normal, projected) @ np.linalg.pinv(triangle, rcond=1e-14).T / scale


def principal_axes(
    factors: Factors, by_spectrum: Floats, by_channel: Floats, *, center: bool
) -> tuple[Factors, Floats]:
    """The same model as uncorrelated modes of unit mean square, strongest first, and each mode's mean square."""
    fixed = int(center)
    if factors.modes.shape[1] == fixed:
        return factors, np.zeros(0)
    amplitudes, modes = factors.amplitudes.copy(), factors.modes.copy()
    if center:
        offset = np.average(amplitudes[:, 1:], axis=0, weights=by_spectrum)
        modes[:, 0] += modes[:, 1:] @ offset
        amplitudes[:, 1:] -= offset
    triangle = np.linalg.qr(modes[:, fixed:] * np.sqrt(by_channel / by_channel.sum())[:, None])[1]
    scaled = amplitudes[:, fixed:] @ triangle.T
    _, strength, turn = np.linalg.svd(scaled * np.sqrt(by_spectrum / by_spectrum.sum())[:, None], full_matrices=False)
    axes = modes[:, fixed:] @ np.linalg.pinv(triangle, rcond=1e-14) @ turn.T
    sign = np.where(np.take_along_axis(axes, np.abs(axes).argmax(0)[None], 0) < 0, -1, 1)
    amplitudes[:, fixed:], modes[:, fixed:] = scaled @ turn.T * sign, axes * sign
    return Factors(amplitudes, modes, factors.converged), strength**2


def _regions(usable: Mask) -> Iterator[tuple[Mask, Mask]]:
    """Each set of spectra and channels that usable samples link together."""
    left = np.asarray(usable.any(1))
    while left.any():
        channels = usable[left.argmax()]
        while not np.array_equal(linked := usable[spectra := usable @ channels].any(0), channels):
            channels = linked
        yield spectra, channels
        left &= ~spectra


def _by_region(
    data: Floats, weight: Floats | Mask, rank: int, center: bool, regions: Sequence[tuple[Mask, Mask]]
) -> Factors:
    """Regions that share no channel say nothing of each other, and a joint fit wanders. So each is fitted alone."""
    (amplitudes, modes), converged = (np.zeros((size, rank + center)) for size in data.shape), True
    for rows, columns in regions:
        area = np.ix_(rows, columns)
        found = factorise(data[area], weight[area], rank, center)
        found = principal_axes(found, np.ones(rows.sum()), np.ones(columns.sum()), center=center)[0]
        amplitudes[rows], modes[columns], converged = found.amplitudes, found.modes, converged and found.converged
    return Factors(amplitudes, modes, converged)


def _complete(data: Floats, rank: int, center: bool, by_spectrum: Floats, by_channel: Floats | None) -> Factors:
    mean = by_spectrum @ data / by_spectrum.sum()
    data = data - mean if center else data
    if not rank:
        amplitudes, modes = data[:, :0], data[:0].T
    elif by_channel is None:
        modes = leading_vectors(data, rank, 1e-4)[0]
        amplitudes = data @ modes
    else:
        root = np.sqrt(by_channel)[:, None]
        scaled = data * np.sqrt(by_spectrum)[:, None]
        modes = leading_vectors(np.multiply(scaled, root.T, out=scaled), rank, 0)[0]
        amplitudes, modes = data @ (modes * root), modes / root
    if center:
        return Factors(np.column_stack([np.ones(len(data)), amplitudes]), np.column_stack([mean, modes]))
    return Factors(amplitudes, modes)


def _incomplete(data: Floats, weight: Floats | Mask, rank: int, center: bool) -> Factors:
    """Add modes from the brightest down, refitting all of them each time.

    Gaps in a bright mode look like further modes, far brighter than the true faint ones; a fit that starts with
    those can keep them. So a mode is sought only in the residual of the converged brighter ones.
    """
    fixed, weights = int(center), Weights.of(weight)
    weighted = data if weight.dtype == bool else data * weight
    by_channel = weights.transposed().normal_matrices(np.ones((len(data), 1)))[:, 0]
    factors = Factors(np.ones((len(data), fixed)), weighted.T @ np.ones((len(data), fixed)) / by_channel)
    total = float(np.einsum("ij,ij->", weighted, data))
    residual, scale = np.empty(data.shape, "f4"), 1 / (np.sqrt(total) or 1.0)  # whatever the unit, float32 holds it
    while wanted := rank + fixed - factors.modes.shape[1]:
        power = _residual(data, weight, factors, scale, residual)
        scale = 1 / (np.sqrt(power) or 1.0)
        seeds, strength = leading_vectors(residual, wanted if factors.modes.size else 1, 3e-3)
        seeds = seeds[:, strength >= _ALIKE * strength[0]] / np.sqrt(by_channel)
        grown = Factors(np.pad(factors.amplitudes, [(0, 0), (0, seeds.shape[1])]), np.hstack([factors.modes, seeds]))
        tolerance = _TOLERANCE if seeds.shape[1] == wanted else _LOOSE_TOLERANCE
        factors = _alternate(weighted, weights, grown, fixed, power, _FLOOR * total, tolerance)
    return factors


def _from_common_channels(data: Floats, weight: Floats | Mask, rank: int, center: bool, first: Factors) -> Factors:
    """The better of `first` and a fit that starts from the channels which most spectra have.

    Where regions overlap in part of the band, a mode can start with opposite signs in them, which no sweep mends.
    """
    usable = weight > 0
    channels = usable.sum(0) >= _COMMON * usable.sum(0).max()
    spectra = usable[:, channels].all(1)
    if channels.all() or channels.sum() < rank or spectra.sum() <= rank + center:
        return first
    scratch = np.empty(data.shape, "f4")
    amplitudes = np.zeros((len(data), rank + center))
    amplitudes[spectra] = _complete(data[spectra][:, channels], rank, center, np.ones(spectra.sum()), None).amplitudes
    modes = regress(data, weight.astype(float), amplitudes)
    amplitudes[:, : int(center)] = 1
    start, floor = Factors(amplitudes, modes), _FLOOR * np.vdot(data * weight, data)
    for _ in range(2):  # the first round's power is known too roughly to end on
        power = _residual(data, weight, start, 0, scratch)
        start = _alternate(data * weight, Weights.of(weight), start, int(center), power, floor, _TOLERANCE)
    return min(first, start, key=lambda factors: _residual(data, weight, factors, 0, scratch))


def _residual(data: Floats, weight: Floats | Mask, factors: Factors, scale: float, out: Floats) -> float:
    """Put the weighted residual times `scale` in `out`, and return its unscaled power."""
    power = 0.0
    for rows in strips(data.shape):
        strip = data[rows] - factors.amplitudes[rows] @ factors.modes.T
        strip *= weight[rows] if weight.dtype == bool else np.sqrt(weight[rows])
        power += np.vdot(strip, strip)
        np.multiply(strip, scale, out=out[rows])
    return power


def _alternate(
    weighted: Floats, weight: Weights, start: Factors, fixed: int, power: float, floor: float, tolerance: float
) -> Factors:
    """Refit amplitudes and modes in turn. `power` is that of the residual at the start."""
    amplitudes, modes = start.amplitudes.copy(), start.modes.copy()
    floor = max(floor, 1e-15 * power)  # what is left of `power` is known no better than this
    for _ in range(_MAX_SWEEPS):
        modes[:, fixed:], triangle = np.linalg.qr(modes[:, fixed:])
        amplitudes[:, fixed:] = amplitudes[:, fixed:] @ triangle.T
        gain = _descend(amplitudes, weighted, weight, modes, fixed)
        basis, triangle = np.linalg.qr(amplitudes)
        modes = modes @ triangle.T
        gain += _descend(modes, weighted.T, weight.transposed(), basis, 0)
        # The first column of the basis is constant if the model is centred; scale it back to 1.
        amplitudes, modes[:, :fixed] = basis, modes[:, :fixed] * basis[0, :fixed]
        amplitudes[:, :fixed] = 1
        power -= gain
        if converged := bool(gain <= max(tolerance * power, floor)):
            break
    return Factors(amplitudes, modes, converged)


def _descend(coefficients: Floats, weighted: Floats, weight: Weights, basis: Floats, fixed: int) -> float:
    """Move all but the first `fixed` coefficients of each row to their best values; return the fall in power."""
    normal = weight.normal_matrices(basis)[:, fixed:]
    gradient = project(weighted, basis[:, fixed:]) - np.einsum("iab,ib->ia", normal, coefficients)
    step = solve_damped(normal[:, :, fixed:], gradient)
    coefficients[:, fixed:] += step
    return float(np.vdot(step, gradient))
