"""Each channel's level and noise, from its statistics in blocks of cycles."""

from typing import NamedTuple

import numpy as np

from parkes_im.flagging import kernels
from parkes_im.flagging.statistics import quantile, ranked, scatter
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

BLOCK = 16  # cycles; up to four times as many in a long scan
QUIETEST = 0.06  # the share of the time for which a channel must be free of RFI to be worth keeping


class Blocks(NamedTuple):
    """Statistics [channel, block] of the unmasked samples; NaN where they are too few."""

    counts: Floats
    means: Floats
    deviations: Floats

    @classmethod
    def of(cls, residual: Floats, masked: Mask, skipped: Mask, length: int) -> "Blocks":
        """For channels that hold about `length` measurements, leaving out the `skipped` cycles."""
        ncycle, nchan = residual.shape
        nblock = max(min(length // BLOCK, 32), length // (4 * BLOCK), min(length // 6, 8), 1)
        block_of = np.where(skipped, -1, np.arange(ncycle) * nblock // ncycle)
        stats = np.zeros((3, nblock, nchan), np.float32)
        kernels.block_statistics(residual, masked, block_of, stats)
        counts, means, squares = np.ascontiguousarray(stats.transpose(0, 2, 1))
        gaps = np.where(counts < 4, kernels.NAN, kernels.ZERO)
        return cls(counts, means + gaps, np.sqrt(np.abs(squares) / (counts + gaps - 1)))

    def scarce(self) -> Mask:
        counts = np.where(np.isfinite(self.means), self.counts, 0).sum(1)
        return counts <= 0.25 * counts.max()

    def noisy_channels(self, sigma: Floats, nsigma: float) -> Mask:
        """The channels that scatter too much even at their quietest."""
        length = max(float(self.counts.max()), 2.0)
        allowed = 1 + nsigma * (0.27 + 0.9 / np.sqrt(self.means.shape[1])) / np.sqrt(length)
        return quantile(self.deviations, QUIETEST) > allowed * sigma


def channel_levels(blocks: Blocks, bandpass: Floats, noise: Floats, sigma: float, *, signed: bool) -> Floats:
    """The bandpass moved to each channel's usual level. The blocks are in units of `noise`, and scatter by `sigma`.

    A channel with two levels has RFI at the upper or a dropout at the lower, and its neighbours say which.
    """
    ordered, roots = np.sort(blocks.means), np.sqrt(blocks.counts)
    level = ranked(ordered, 0.5)
    wander = max(scatter((blocks.means - level[:, None]) * roots), sigma)
    others = [ranked(ordered, share) for share in ([QUIETEST, 1 - QUIETEST] if signed else [QUIETEST])]
    for other in others:
        split = np.abs(other - level) > 5 * wander / max(float(roots.max()), 1)
        expected = (bridge(bandpass + level * noise, np.isfinite(level) & ~split) - bandpass) / noise
        level = np.where(split & (np.abs(other - expected) < np.abs(level - expected)), other, level)
    weights = blocks.counts * (np.abs(blocks.means - level[:, None]) * roots <= 3.5 * wander)
    total = weights.sum(1)
    mean = np.where(weights > 0, weights * blocks.means, 0).sum(1) / np.maximum(total, 1)
    return bandpass + np.where(total > 0, mean, level) * noise
