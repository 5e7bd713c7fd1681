"""Gap filling in one dimension: a Wiener filter that learns its power spectrum from the sequence.

The sequence is closed into a ring by a stretch of unknown samples. On a ring the inverse covariance is a
convolution, so only the unknown samples need solving for, and exactly, however steep the spectrum.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.modes import smooth_along

RING_GAP = 56
ROUNDS = 3
CPU_GROUP, GPU_GROUP = 256, 1024  # sequences solved together
SPIKE = 6.0  # a sample this many typical second differences above its neighbours' median says nothing of them
NOISY = 2.0  # samples with this many times the typical variance are solved for, like gaps
LINE_THRESHOLD = 3.0  # power over the envelope at which a ripple counts as real
EULER = 0.5772  # by how much the mean logarithm of a periodogram falls short


class Kriged(NamedTuple):
    """Sequences [count, position] and what was learnt of them."""

    best: Tensor  # filled and denoised
    others: Tensor  # [count, 5, position]: by straight lines, without ripples, by cubic splines, from either side
    leave_one_out: Tensor  # each sample's error, in `innovation`, when predicted from the rest
    innovation: Tensor  # [count, 1]: the rms of that error
    shape: Tensor  # [count, 4]: log power over innovation squared, from large scales to small
    solved: Tensor  # which samples were treated as gaps
    spikes: Tensor  # which were left out, and left as they were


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
    median = functional.pad(straight, (3, 3), mode="replicate").unfold(-1, 7, 1).median(-1)[0]
    bend = torch.diff(straight, n=2, prepend=straight[:, :1], append=straight[:, -1:]).abs()
    usable = (known & known.roll(1, -1) & known.roll(-1, -1)).double()
    typical = smooth_along(torch.maximum(bend, 0.3 * noise.sqrt()).log(), usable, 12).exp()
    return known & (straight - median > SPIKE * typical)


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


def _power(ring: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The power spectrum with its lines, and its smooth envelope."""
    periodogram = torch.view_as_real(torch.fft.rfft(ring, norm="ortho")).square().sum(-1)
    floor = torch.maximum(noise, 1e-13 * periodogram.amax(-1, keepdim=True))
    hats, fit = _envelope_basis(periodogram.shape[-1], ring.device)
    envelope = torch.maximum(((periodogram + 0.01 * floor).log() @ fit @ hats + EULER).exp(), floor)
    ratio = functional.pad(periodogram / envelope, (1, 1))
    ratio = (ratio[:, :-2] + ratio[:, 2:]) / 4 + ratio[:, 1:-1] / 2
    return envelope * (1 + (ratio - LINE_THRESHOLD).clamp_min(0)), envelope


def _whitened(ring: Tensor, power: Tensor) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(ring) / power, ring.shape[-1])


class _Gaps:
    """The unknown samples of each ring, padded to one count with samples that are held fixed."""

    def __init__(self, unknown: Tensor, value: Tensor, precision: Tensor) -> None:
        self.index = unknown.byte().argsort(dim=-1, descending=True, stable=True)[:, : int(unknown.sum(-1).max())]
        self.free = unknown.gather(-1, self.index)
        self.value, self.precision = value.gather(-1, self.index), precision.gather(-1, self.index)
        self.lag = (self.index[:, :, None] - self.index[:, None]).abs_().flatten(1)

    def solve(self, ring: Tensor, power: Tensor) -> Tensor:
        kernel = torch.fft.irfft(1 / power, ring.shape[-1])
        system = kernel.gather(-1, self.lag).unflatten(1, (self.index.shape[1], -1))
        system.diagonal(0, -2, -1).add_(
            torch.where(self.free, self.precision + 1e-13 * kernel[:, :1], 1e20 * kernel[:, :1])
        )
        rhs = self.precision * (self.value - ring.gather(-1, self.index))
        rhs -= _whitened(ring, power).gather(-1, self.index)
        root = torch.linalg.cholesky_ex(system)[0]
        half = torch.linalg.solve_triangular(root, (rhs * self.free)[..., None], upper=False)
        return ring.scatter_add(-1, self.index, torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0])


def krige(value: Tensor, variance: Tensor) -> Kriged:
    """Fill and denoise float64 sequences [count, position], given each sample's noise variance (inf in gaps)."""
    noise = variance.nan_to_num(posinf=torch.nan).nanmedian(-1, keepdim=True)[0].nan_to_num(1.0)
    known = variance < NOISY * noise
    if value.shape[-1] > 4:
        # Samples that are noisier than most, yet precise beside the sequence's own roughness, need no solving for.
        rough = torch.diff(torch.where(known, value, torch.nan), n=4).square().nanmedian(-1, keepdim=True)[0] / 32
        known |= variance < 0.1 * rough
    group = GPU_GROUP if value.is_cuda else CPU_GROUP
    if len(value) <= group:
        return _krige(value, variance, noise, known)
    # A group costs the cube of its largest number of unknowns, so like goes with like.
    order = known.sum(-1).argsort()
    groups = [_krige(value[rows], variance[rows], noise[rows], known[rows]) for rows in order.split(group)]
    back = order.argsort()
    return Kriged(*(torch.cat(parts)[back] for parts in zip(*groups, strict=True)))


def _krige(value: Tensor, variance: Tensor, noise: Tensor, known: Tensor) -> Kriged:
    size = value.shape[-1]
    spikes = _spikes(bridge(value, known), known, noise)
    start = bridge(value, known & ~spikes)
    basis = _trend_basis(size, value.device)
    trend = start @ basis @ basis.T

    extra = RING_GAP + -(size + RING_GAP) % 16
    start = start - trend
    ramp = torch.linspace(0, 1, extra + 2, dtype=value.dtype, device=value.device)[1:-1]
    ring = torch.cat([start, torch.lerp(start[:, -1:], start[:, :1], ramp)], -1)
    precision = torch.where(known, 0, 1 / (variance - noise))
    gaps = _Gaps(
        functional.pad(~known | spikes, (0, extra), value=True),
        functional.pad(value - trend, (0, extra)),
        functional.pad(precision, (0, extra)),
    )
    for _ in range(ROUNDS):
        power, envelope = _power(ring, noise)
        ring = gaps.solve(ring, power)

    wavenumber = torch.linspace(0, torch.pi / 2, power.shape[-1], dtype=value.dtype, device=value.device)
    cubic = envelope[:, -1:] / (wavenumber.sin() + 1e-3) ** 4
    plain, spline = (gaps.solve(ring, spectrum)[:, :size] + trend for spectrum in (envelope, cubic))
    whitened = _whitened(ring, power)[:, :size]
    innovation = (1 / power).mean(-1, keepdim=True).rsqrt()
    left, right, straight = _sides(value, known | (variance < innovation**2 / 4))
    scales = [round((envelope.shape[-1] - 1) / 3**step) for step in (4, 3, 2, 1)]
    return Kriged(
        torch.where(spikes, value, ring[:, :size] + trend - noise * whitened),
        torch.stack([straight, plain, spline, left, right], 1),
        whitened * innovation,
        innovation,
        (envelope[:, scales] / innovation**2).log(),
        ~known,
        spikes,
    )
