"""Hiding measured samples, so that fills can be scored with no truth but the data."""

import math

import numpy as np

from parkes_im.scan import Floats, Mask

CLIP = 4.0  # on the differences that measure the noise, in their rms


def hide(missing: Mask, rng: np.random.Generator, fraction: float) -> Mask:
    """About `fraction` of the samples of waterfalls [..., cycle, channel], all measured, in the shapes of RFI."""
    cycles, channels = missing.shape[-2:]
    hidden = rng.random(missing.shape, np.float32) < fraction / 20

    def extent(most: float) -> int:
        return int(max(most, 2) ** rng.random())

    for waterfall in hidden.reshape(-1, cycles, channels):
        left = fraction * 0.95 * waterfall.size
        while left > 0:
            kind = rng.random()
            if kind < 0.2:  # a carrier
                length, width = cycles, extent(min(channels * fraction / 4, 12))
            elif kind < 0.3:  # a burst
                length, width = extent(min(cycles * fraction / 4, 6)), channels
            else:
                length = extent(cycles)
                width = extent(min(channels / 5, fraction * waterfall.size / (5 * length), 2500 / length))
            top, low = rng.integers(max(cycles - length, 0) + 1), rng.integers(max(channels - width, 0) + 1)
            waterfall[top : top + length, low : low + width] = True
            left -= length * width
    return hidden & ~missing


def dead(missing: Mask) -> tuple[Mask, Mask]:
    """The channels, and the cycles, of one waterfall that were never measured."""
    return np.asarray(missing.all(0)), np.asarray(missing.all(1))


def hide_like_gaps(missing: Mask, rng: np.random.Generator, fraction: float) -> Mask:
    """Measured samples of one waterfall in the shapes of its own gaps, moved elsewhere and thinned to `fraction`."""
    share = fraction / max(np.count_nonzero(missing) / missing.size, 1e-9)
    if share > 10:
        return hide(missing, rng, fraction)

    def moved(mask: Mask, stretch: int) -> Mask:
        blocks = mask = np.roll(mask, [rng.integers(n // 4, 3 * n // 4 + 1) for n in mask.shape], range(mask.ndim))
        for axis, size in enumerate(mask.shape):
            blocks = np.logical_or.reduceat(blocks, np.arange(0, size, stretch), axis)
        held = rng.permutation(np.flatnonzero(blocks))
        blocks.flat[held[math.ceil(share * held.size) :]] = False  # at least one is left, so every kind is tried
        for axis, size in enumerate(mask.shape):
            blocks = blocks.repeat(stretch, axis).take(np.arange(size), axis)
        return mask & blocks

    channels, cycles = dead(missing)
    rest = missing & ~channels & ~cycles[:, None]
    return (moved(rest, 64) | moved(channels, 32) | moved(cycles, 16)[:, None]) & ~missing


def noise_level(data: Floats, missing: Mask) -> Floats:
    """The noise's rms [..., 1, channel] in waterfalls [..., cycle, channel]; NaN where it cannot be measured.

    It comes from differences on both axes, which bandpass, gain and sky hardly enter. The step in frequency is two
    channels, since spectrometers correlate the noise of adjacent ones.
    """
    values, absent = np.where(missing, 0, data), missing[..., 1:, :] | missing[..., :-1, :]
    steps = np.diff(values, axis=-2)
    absent = absent[..., 2:] | absent[..., :-2]
    squares = np.square(np.where(absent, 0, steps[..., 2:] - steps[..., :-2]), dtype=np.float64) / 4
    used = ~absent
    for _ in range(3):
        total, count = (_pooled(part.sum(-2, keepdims=True)) for part in (squares, used))
        variance = total / np.where(count > 0, count, np.nan)
        used &= squares <= CLIP**2 * variance
        squares *= used
    if variance.size == 0:
        return np.full((*data.shape[:-2], 1, data.shape[-1]), np.nan)
    return np.sqrt(np.pad(variance, [(0, 0)] * (data.ndim - 1) + [(1, 1)], "edge"))


def _pooled(sums: Floats) -> Floats:
    """Each channel's sum with its near neighbours', and a trace of the whole band's for channels that have none."""
    padded = np.pad(sums, [(0, 0)] * (sums.ndim - 1) + [(3, 3)])
    near = sum(padded[..., start : start + sums.shape[-1]] for start in range(7))
    return near + 1e-9 * sums.sum(-1, keepdims=True)
