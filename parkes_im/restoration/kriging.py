"""Gap filling in one dimension: a Wiener filter that learns its power spectrum from the sequence.

The sequence is closed into a ring by a stretch of unknown samples. On a ring the inverse covariance is a
convolution, so only the unknown samples need solving for, and exactly, however steep the spectrum.
"""

from bisect import bisect
from collections.abc import Iterator
from functools import lru_cache
from operator import neg
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.modes import smooth_along
from parkes_im.restoration.tensors import rows_of, take

RING_GAP = 56
FAINT, NEAR = 20.0, 4  # a sequence with less variance over its noise's solves for just so many at that stretch's ends
ROUNDS = 4  # the most times that the power spectrum is learnt
EDGED_ROUNDS = 3  # with steep edges it never settles, but goes on to learn its own fills
SETTLED = 0.01  # the share of the whitened ring's power that a round must take off for another to follow
CPU_GROUP, GPU_GROUP = 1 << 19, 1 << 24  # the most terms in the systems that are solved together
ALIKE = 0.7  # a group's smallest number of unknowns over its largest
WORTH = 3e6  # the sum of the cubes of those numbers that costs as much as starting another group
SPIKE = 6.0  # a sample this many typical second differences above its neighbours' median says nothing of them
NOISY = 2.0  # samples with this many times the typical variance are solved for, like gaps
LINE_THRESHOLD = 3.0  # power over the envelope at which a ripple counts as real
EULER = 0.5772  # by how much the mean logarithm of a periodogram falls short


class Kriged(NamedTuple):
    """Sequences [count, position] and what was learnt of them."""

    best: Tensor  # filled and denoised
    leave_one_out: Tensor  # each sample's error, in `innovation`, when predicted from the rest
    innovation: Tensor  # [count, 1]: the rms of that error
    known: Tensor  # which samples were not treated as gaps
    spikes: Tensor  # which were left out, and left as they were
    trend: Tensor
    ring: "_Ring"
    envelope: Tensor  # [count, wavenumber]: the power spectrum without its lines


class _Ring(NamedTuple):
    """Sequences less their trends, closed, [count, position]."""

    filled: Tensor
    unknown: Tensor
    value: Tensor  # of unknown samples that were measured, though poorly
    precision: Tensor


def nearest_known(known: Tensor) -> tuple[Tensor, Tensor]:
    """Where the nearest known sample lies on each side, along the last axis. Beyond the last, both are that one."""
    size = known.shape[-1]
    index = torch.arange(size, device=known.device)
    before = torch.where(known, index, -1).cummax(-1)[0]
    after = torch.where(known, index, size).flip(-1).cummin(-1)[0].flip(-1)
    return torch.where(before < 0, after, before), torch.where(after == size, before, after)


def _sides(values: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nearest known value on each side, and the straight line between them."""
    size, (before, after) = values.shape[-1], nearest_known(known)
    index = torch.arange(size, device=values.device)
    left, right = (values.gather(-1, end.clamp(0, size - 1)) for end in (before, after))
    return left, right, left + (right - left) * (index - before) / (after - before).clamp_min(1)


def bridge(values: Tensor, known: Tensor) -> Tensor:
    """Straight lines across unknown samples on the last axis; level beyond the ends."""
    return _sides(values, known)[2]


def _spikes(straight: Tensor, known: Tensor, noise: Tensor) -> Tensor:
    """Steady carriers and the like: one would whiten the whole spectrum. Dips stay, as a filter bank's repeat."""
    bend = torch.diff(straight, n=2, prepend=straight[:, :1], append=straight[:, -1:]).abs()
    usable = (known & known.roll(1, -1) & known.roll(-1, -1)).double()
    typical = smooth_along(torch.maximum(bend, 0.3 * noise.sqrt()).log(), usable, 12).exp()
    around = functional.pad(straight, (3, 3), mode="replicate").unfold(-1, straight.shape[-1], 1)
    return known & ((straight - SPIKE * typical)[:, None] - around).sign_().sum(1).gt(0)  # above the median of 7


@lru_cache(maxsize=32)
def _envelope_basis(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Hat functions evenly spaced in log wavenumber, and the least-squares fit to them."""
    position = torch.log1p(torch.arange(count, dtype=torch.float64) / 4) / 0.8
    knots = max(round(float(position[-1])), 2)
    hats = (1 - (position * knots / position[-1] - torch.arange(knots + 1)[:, None]).abs()).clamp_min(0)
    return hats.to(device), torch.linalg.pinv(hats).to(device)


@lru_cache(maxsize=32)
def _trend_basis(size: int, device: torch.device) -> Tensor:
    powers = torch.linalg.vander(torch.linspace(-1, 1, size, dtype=torch.float64), N=4 if size > 40 else 2)
    return torch.linalg.qr(powers)[0].to(device)


def _power(spectrum: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The power spectrum with its lines, and its smooth envelope, from a ring's Fourier transform."""
    periodogram = (spectrum * spectrum.conj()).real / (2 * spectrum.shape[-1] - 2)
    floor = torch.maximum(noise, 1e-13 * periodogram.amax(-1, keepdim=True))
    hats, fit = _envelope_basis(periodogram.shape[-1], spectrum.device)
    envelope = torch.maximum(((periodogram + 0.01 * floor).log() @ fit @ hats + EULER).exp(), floor)
    ratio = functional.pad(periodogram / envelope, (1, 1))
    ratio = (ratio[:, :-2] + ratio[:, 2:]) / 4 + ratio[:, 1:-1] / 2
    return envelope * (1 + (ratio - LINE_THRESHOLD).clamp_min(0)), envelope


def _groups(unknown: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Rings with about as many unknown samples, as a group costs the cube of its largest number.

    Each comes as its rows, the flat indices of their unknown samples, and which of those are not mere padding.
    """
    counts, sample = unknown.sum(-1), unknown.flatten().nonzero()[:, 0]
    starts, (ordered, order) = counts.cumsum(0) - counts, counts.sort(descending=True, stable=True)
    sizes, first = ordered.tolist(), 0
    while first < len(sizes):
        size = sizes[first]
        last = bisect(sizes, -ALIKE * size, first, key=neg)
        if (len(sizes) - last) * size**3 < WORTH:
            last = len(sizes)
        last = min(last, first + max((GPU_GROUP if unknown.is_cuda else CPU_GROUP) // size**2, 1))
        rows, count = order[first:last, None], ordered[first:last, None]
        slots = torch.arange(size, device=counts.device)
        yield rows, take(sample, take(starts, rows) + torch.minimum(slots, count - 1)), slots < count
        first = last


def _step(ring: _Ring, spectrum: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
    """From rings with this Fourier transform to their likeliest values, and the whitened power that it takes off."""
    inverse = (1 / power).to(spectrum.dtype)
    kernel, whitened = torch.fft.irfft(torch.stack([inverse, spectrum * inverse]))
    rhs = ring.precision * (ring.value - ring.filled) - whitened
    step = torch.zeros_like(rhs)
    for rows, index, free in _groups(ring.unknown):
        system = take(kernel, (index[:, :, None] - index[:, None]).abs_().add_(rows[..., None] * kernel.shape[-1]))
        peak = kernel[rows, 0]
        loading = torch.where(free, take(ring.precision, index) + 1e-13 * peak, 1e20 * peak)
        system.diagonal(0, -2, -1).add_(loading)
        root = torch.linalg.cholesky_ex(system.mT, upper=True)[0]  # the order in which LAPACK is quickest
        half = torch.linalg.solve_triangular(root.mT, (take(rhs, index) * free)[..., None], upper=False)
        step.put_(index, torch.linalg.solve_triangular(root, half, upper=True), accumulate=True)
    return step, (step * rhs).mean(-1)


def _settle(ring: _Ring, noise: Tensor, rounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rings filled, with their power spectra and envelopes: each is learnt from the other, in turn."""
    spectrum = torch.fft.rfft(ring.filled)
    power, envelope = _power(spectrum, noise)
    step, gain = _step(ring, spectrum, power)
    results = ring.filled + step, power, envelope
    if len(rows := ((gain > SETTLED) & (rounds > 1)).nonzero()[:, 0]):
        again = _settle(rows_of(ring._replace(filled=results[0]), rows), noise[rows], rounds[rows] - 1)
        for whole, part in zip(results, again, strict=True):
            whole.index_copy_(0, rows, part)
    return results


def _known(value: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
    known = variance < NOISY * noise
    if value.shape[-1] > 4:
        # Samples that are noisier than most, yet precise beside the sequence's own roughness, need no solving for.
        rough = torch.diff(torch.where(known, value, torch.nan), n=4).square().nanmedian(-1, keepdim=True)[0] / 32
        known |= variance < 0.1 * rough
    return known


def _closed(start: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The stretch that closes each sequence into a ring: a first filling, and which of its samples to solve for."""
    extra = RING_GAP + -(start.shape[-1] + RING_GAP) % 16
    steps = torch.arange(extra, device=start.device)
    bright = start.square().mean(-1, keepdim=True) > FAINT * noise
    ramp = torch.lerp(start[:, -1:], start[:, :1], (steps + 1).double() / (extra + 1))
    return ramp * bright, bright | (torch.minimum(steps, steps.flip(0)) < NEAR)


def krige(value: Tensor, variance: Tensor, edged: Tensor | None = None) -> Kriged:
    """Fill and denoise float64 sequences [count, position], given each sample's noise variance (inf in gaps).

    `edged` [count] marks those that have steep edges.
    """
    size = value.shape[-1]
    noise = variance.nan_to_num(posinf=torch.nan).nanmedian(-1, keepdim=True)[0].nan_to_num(1.0)
    known = _known(value, variance, noise)
    start = bridge(value, known)
    spikes = _spikes(start, known, noise)
    if (spiky := spikes.any(-1)).any():
        start[spiky] = bridge(value[spiky], (known & ~spikes)[spiky])
    basis = _trend_basis(size, value.device)
    trend = start @ basis @ basis.T
    start -= trend

    closing, free = _closed(start, noise)
    filled, beyond = torch.cat([start, closing], -1), (0, closing.shape[-1])
    precision = functional.pad(torch.where(known, 0, 1 / (variance - noise)), beyond)
    ring = _Ring(filled, torch.cat([~known | spikes, free], -1), functional.pad(value - trend, beyond), precision)
    rounds = torch.full_like(noise[:, 0], ROUNDS) if edged is None else torch.where(edged, EDGED_ROUNDS, ROUNDS)
    filled, power, envelope = _settle(ring, noise, rounds)

    inverse = 1 / power
    whitened = torch.fft.irfft(torch.fft.rfft(filled) * inverse)[:, :size]
    innovation = inverse.mean(-1, keepdim=True).rsqrt()
    best = torch.where(spikes, value, filled[:, :size] + trend - noise * whitened)
    return Kriged(best, whitened * innovation, innovation, known, spikes, trend, ring._replace(filled=filled), envelope)


def alternatives(kriged: Kriged, value: Tensor, variance: Tensor) -> Tensor:
    """Other fills [count, 5, position]: by straight lines, without ripples, by cubic splines, and from either side."""
    envelope, filled = kriged.envelope, kriged.ring.filled
    wavenumber = torch.linspace(0, torch.pi / 2, envelope.shape[-1], dtype=value.dtype, device=value.device)
    cubic = envelope[:, -1:] / (wavenumber.sin() + 1e-3) ** 4
    spectrum = torch.fft.rfft(filled)
    plain, spline = (
        (filled + _step(kriged.ring, spectrum, power)[0])[:, : value.shape[-1]] + kriged.trend
        for power in (envelope, cubic)
    )
    left, right, straight = _sides(value, kriged.known | (variance < kriged.innovation**2 / 4))
    return torch.stack([straight, plain, spline, left, right], 1)
