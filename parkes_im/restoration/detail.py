"""What the compact network sees around each missing sample, where the residual has fine structure."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.overview import CLIP, GRID, Overview

PATCH = 4  # samples along each side of a patch
DOUBLINGS = 4
REACH = 1 << DOUBLINGS  # how far a sample looks for measured neighbours
MARGIN = REACH + 2

PATCH_FEATURES, POINT_FEATURES, POINT_CHOICES = 2 * PATCH**2, 31, 17


class Points(NamedTuple):
    """Samples to be filled, [..., sample]."""

    features: Tensor
    choices: Tensor  # neighbouring values to weigh, in units of the noise
    sample: Tensor  # flat index into [batch, cycle, channel]
    patch: Tensor  # and into the patches


def _run_lengths(missing: Tensor, axis: int, backwards: bool) -> Tensor:
    """How many missing samples in a row, up to REACH, start at each one."""
    length, size = missing.clone(), missing.shape[axis]
    for doubling in range(DOUBLINGS):
        step = 1 << doubling
        ahead, here = length.narrow(axis, step, size - step), length.narrow(axis, 0, size - step)
        if backwards:
            ahead, here = here, ahead
        here += ahead * (here >> doubling)
    return length


class Detail:
    def __init__(self, residual: Tensor, missing: Tensor, overview: Overview) -> None:
        batch, cycles, channels = self.shape = missing.shape
        down, across = -cycles % GRID, -channels % GRID
        frame = (MARGIN, MARGIN + across, MARGIN, MARGIN + down)
        self.residual = functional.pad(residual, frame)
        self.missing = functional.pad(missing.view(torch.uint8), frame, value=1)
        series = functional.pad(overview.series, (0, 0, *frame[2:]))
        self.faint = series @ functional.pad(overview.faint, (0, 0, *frame[:2])).mT
        self.runs = [_run_lengths(self.missing, axis, backwards) for axis in (2, 1) for backwards in (False, True)]

        self.grid = height, width = (cycles + down) // PATCH, (channels + across) // PATCH
        patches = residual.new_empty(batch, height, width, 2, PATCH, PATCH)
        for number, plane in enumerate((self.residual, self.missing)):
            blocks = plane[:, MARGIN:-MARGIN, MARGIN:-MARGIN].unflatten(2, (width, PATCH)).unflatten(1, (height, PATCH))
            patches[:, :, :, number] = blocks.transpose(2, 3)
        self.patches = patches.clamp_(-CLIP, CLIP).flatten(3).permute(0, 3, 1, 2)

    def points(self, where: Tensor) -> Points:
        """The surroundings of the missing samples `where` [sample, 3]."""
        waterfall, cycle, channel = where.T.contiguous()
        _, height, width = self.missing.shape
        here = (waterfall * height + cycle + MARGIN) * width + channel + MARGIN
        runs = torch.stack([run.take(here) for run in self.runs])
        step = here.new_tensor([1, -1, width, -width])[:, None]
        nearest = here + runs * step
        diagonal = here + here.new_tensor([width + 1, width - 1, 1 - width, -1 - width])[:, None]
        residual = self.residual.take(torch.cat([nearest, nearest + step, diagonal]))
        centre = self.faint.take(here)[None]
        choices = torch.cat([residual, self.faint.take(nearest) - centre, centre])
        closeness = 1 / runs.float()
        along = closeness[::2] / (closeness[::2] + closeness[1::2])
        phase = torch.stack([cycle & (PATCH - 1), channel & (PATCH - 1)]) / (PATCH - 1)
        squashed = choices / (1 + choices.abs() / 4)
        features = torch.cat(
            [
                squashed,
                2 * closeness,
                runs / REACH,
                4 * along - 2,
                2 * phase - 1,
                self.missing.take(nearest[::2] + step[::2]),
            ]
        )
        return Points(
            features,
            choices,
            (waterfall * self.shape[1] + cycle) * self.shape[2] + channel,
            (waterfall * self.grid[0] + (cycle >> 2)) * self.grid[1] + (channel >> 2),
        )
