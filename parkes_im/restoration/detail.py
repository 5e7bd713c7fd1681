"""What the compact network sees around each missing sample, where the residual has fine structure."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from parkes_im.restoration.overview import CLIP, GRID, Overview
from parkes_im.restoration.tensors import take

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


def _run_lengths(missing: Tensor, stride: int) -> Tensor:
    """How many missing samples in a row, up to REACH, start at each one of a flat array, going by `stride`."""
    length = missing.clone()
    for doubling in range(DOUBLINGS):
        step = abs(stride) << doubling
        ahead, here = (length[step:], length[:-step])[:: 1 if stride > 0 else -1]
        here += (here >> doubling).mul_(ahead)
    return length


def _patches(plane: Tensor, row: torch.dtype) -> Tensor:
    """[batch, cycle / PATCH, channel / PATCH, PATCH²]. A patch's row moves fastest as one number, of type `row`."""
    return plane.view(row).unflatten(1, (-1, PATCH)).mT.contiguous().view(plane.dtype)


class Detail:
    def __init__(self, residual: Tensor, missing: Tensor, overview: Overview) -> None:
        _, cycles, channels = self.shape = missing.shape
        down, across = -cycles % GRID, -channels % GRID
        frame = (MARGIN, MARGIN + across, MARGIN, MARGIN + down)
        self.residual = functional.pad(residual, frame)
        self.missing = functional.pad(missing.view(torch.uint8), frame, value=1)
        self.faint = functional.pad(overview.series, frame[2:]).mT @ functional.pad(overview.faint, frame[:2])
        width = self.missing.shape[2]
        self.runs = [_run_lengths(self.missing.flatten(), stride) for stride in (1, -1, width, -width)]

        self.grid = (cycles + down) // PATCH, (channels + across) // PATCH
        inner = slice(None), slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN)
        values = _patches(self.residual[inner].clamp(-CLIP, CLIP), torch.complex128)
        marks = _patches(self.missing[inner].contiguous(), torch.int32).float()
        self.patches = torch.cat([values, marks], -1).permute(0, 3, 1, 2)

    def points(self, where: Tensor) -> Points:
        """The surroundings of the missing samples `where` [sample, 3]."""
        waterfall, cycle, channel = where.T.contiguous()
        _, height, width = self.missing.shape
        here = (waterfall * height + cycle + MARGIN) * width + channel + MARGIN
        runs = torch.stack([take(run, here) for run in self.runs])
        step = here.new_tensor([1, -1, width, -width])[:, None]
        nearest = torch.addcmul(here, runs.long(), step)
        diagonal = here + here.new_tensor([width + 1, width - 1, 1 - width, -1 - width])[:, None]
        residual = take(self.residual, torch.cat([nearest, nearest + step, diagonal]))
        centre = take(self.faint, here)[None]
        choices = torch.cat([residual, take(self.faint, nearest) - centre, centre])
        lengths = runs.float()
        closeness = 1 / lengths
        along = closeness[::2] / (closeness[::2] + closeness[1::2])
        phase = torch.stack([cycle & (PATCH - 1), channel & (PATCH - 1)]) / (PATCH - 1)
        squashed = choices / choices.abs().mul_(0.25).add_(1)
        features = torch.cat(
            [
                squashed,
                2 * closeness,
                lengths / REACH,
                4 * along - 2,
                2 * phase - 1,
                take(self.missing, nearest[::2] + step[::2]).float(),
            ]
        )
        return Points(
            features,
            choices,
            (waterfall * self.shape[1] + cycle) * self.shape[2] + channel,
            (waterfall * self.grid[0] + (cycle >> 2)) * self.grid[1] + (channel >> 2),
        )
