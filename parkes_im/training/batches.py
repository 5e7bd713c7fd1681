"""Batches `(data, missing, hidden)` from stored patches. Hidden samples are measured, and to be predicted."""

from collections.abc import Iterable

import numpy as np
import torch

from parkes_im.restoration.holdout import hide
from parkes_im.scan import Floats, Mask
from parkes_im.training.objective import Batch
from parkes_im.training.patchfile import Patches

HIDDEN = (0.05, 0.3)  # the range of the fraction that drawn masks hide
FEWEST, MOST = 0.005, 0.6  # a real mask that hides a fraction outside these is passed over
ALIKE = 1.25  # patches whose sides differ by less than this factor may share a batch


class PatchBatches:
    """A source for the training loop. Between them, any number of ranks draw the same `batchsize` patches at a step.

    A patch is hidden, with probability `real`, by the real mask of another; otherwise by RFI-like shapes.
    """

    def __init__(self, patches: Patches, batchsize: int, *, real: float, seed: int, ranks: int = 1) -> None:
        self.patches, self.real, self.seed = patches, real, seed
        self.slots = np.array_split(np.arange(batchsize), ranks)
        _, self.family = np.unique(np.log(patches.shapes) // np.log(ALIKE), axis=0, return_inverse=True)
        self.members = [np.flatnonzero(self.family == family) for family in range(self.family.max() + 1)]
        self.smallest = [patches.shapes[members].min(axis=0) for members in self.members]

    def __call__(self, step: int, rank: int = 0) -> Batch:
        family = int(self.family.flat[np.random.default_rng([self.seed, step]).integers(len(self.patches))])
        examples = [self.example(family, np.random.default_rng([self.seed, step, 1 + n])) for n in self.slots[rank]]
        return tuple(torch.from_numpy(np.stack(arrays)) for arrays in zip(*examples, strict=True))

    def example(self, family: int, rng: np.random.Generator) -> tuple[Floats, Mask, Mask]:
        number, donor = rng.choice(self.members[family], 2)
        shape = self.smallest[family]
        data, missing = self.patches[number]
        window = _window(missing.shape, shape, rng)
        data, missing = data[window], missing[window]
        if rng.random() < self.real:
            mask = self.patches.missing(donor)
            # Steady RFI would otherwise fall on channels that are missing already.
            mask = np.roll(mask[_window(mask.shape, shape, rng)], rng.integers(shape), axis=(0, 1))
            hidden = mask & ~missing
            if FEWEST * np.count_nonzero(~missing) < np.count_nonzero(hidden) < MOST * np.count_nonzero(~missing):
                return data, missing, hidden
        return data, missing, hide(missing, rng, rng.uniform(*HIDDEN))


def _window(shape: tuple[int, ...], wanted: Iterable[int], rng: np.random.Generator) -> tuple[slice, ...]:
    starts = [(rng.integers(length - side + 1), side) for length, side in zip(shape, wanted, strict=True)]
    return tuple(slice(start, start + side) for start, side in starts)
