"""The default model: a small dilated network that corrects the statistical first guess.

It has three parts. One refines each mode along its axis, which decides what goes into channels and cycles that were
never measured. One reads the residual at reduced resolution. The last weighs, sample by sample, the measured values
around the gap; it runs only where the residual has structure finer than the second can see.
"""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from parkes_im.restoration import detail, overview
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.detail import Points
from parkes_im.restoration.gaps import all_along
from parkes_im.restoration.guess import Statistical, first_guess, spread
from parkes_im.restoration.overview import Overview, Sequences

CPU_POINTS = 8192  # filled at a time, to stay in the processor's cache
GPU_POINTS = 1 << 22
FEW_GAPS, MANY_GAPS = 2, 5  # the effective numbers at which a guarded change begins to be made, and is made in full

LayerT = TypeVar("LayerT", bound=nn.Module)


def _zeroed(layer: LayerT) -> LayerT:
    """Start a layer at zero, so that an untrained network returns the first guess."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _Block(nn.Module):
    def __init__(self, width: int, kernel: tuple[int, int] = (3, 3), dilations: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(width, width, kernel, dilation=step, padding=(step * (kernel[0] // 2), step * (kernel[1] // 2)))
            for step in dilations
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.second(functional.silu(self.first(features), inplace=True)).add_(features)


class _Context(nn.Module):
    """Lets the averages along each axis scale and shift the features."""

    def __init__(self, width: int, axes: tuple[tuple[int, ...], ...]) -> None:
        super().__init__()
        self.axes = axes
        self.read = nn.Conv2d(width, width // 2, 1)
        self.write = nn.ModuleList(
            nn.Sequential(nn.Linear(width // 2, width), nn.SiLU(), _zeroed(nn.Linear(width, 2 * width))) for _ in axes
        )

    def forward(self, features: Tensor) -> Tensor:
        read = functional.silu(self.read(features)).permute(0, 2, 3, 1)
        total = torch.zeros((), device=features.device)
        for axes, write in zip(self.axes, self.write, strict=True):
            total = total + write(read.mean(axes, keepdim=True))
        gain, shift = total.permute(0, 3, 1, 2).chunk(2, 1)
        return torch.addcmul(shift, features, 2 * gain.sigmoid())


class _ModeNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(overview.SEQUENCE_FEATURES, width, (1, 3), padding=(0, 1)),
            _Block(width, (1, 3), (1, 2)),
            _Block(width, (1, 3), (4, 8)),
            _Context(width, ((2,),)),
            _Block(width, (1, 3), (16, 5)),
            _Block(width, (1, 3), (2, 1)),
            nn.SiLU(),
            _zeroed(nn.Conv2d(width, 2 * overview.SEQUENCE_CHOICES + 2, 1)),
        )

    def forward(self, sequences: Sequences, batch: int, modes: int) -> Tensor:
        output = self.layers(sequences.features[:, :, None].contiguous(memory_format=torch.channels_last))[:, :, 0]
        # Choices differ in size by many decades, so each weight has a gate that can shut it as tightly.
        weights, gates = output.chunk(2, 1)
        choices = functional.pad(sequences.choices, (0, 0, 0, 1), value=10.0)
        change = (weights * (3 * gates - 2).sigmoid() * choices).sum(1) * sequences.unit[:, 0]
        return spread(change, sequences.kept, batch, modes)


def _unsafe_part(correction: Tensor, missing: Tensor, axis: int) -> Tensor:
    """The correction's mean along dead channels (axis 1) or cycles (2), as far as a few gaps hold most of it.

    The network betters that level only on average over many gaps. In one it may as well double the error, and one gap
    on a band edge or beside a carrier can hold most of a waterfall's error.
    """
    dead = all_along(missing, axis).squeeze(axis)
    level = correction.mean(axis) * dead
    power = level.new_zeros(len(dead), dead.shape[1] + 1).scatter_add_(-1, (~dead).cumsum(-1), level.detach() ** 2)
    gaps = 1 / (power / power.sum(-1, keepdim=True).clamp_min(1e-30)).square().sum(-1, keepdim=True)
    return (level * ((MANY_GAPS - gaps) / (MANY_GAPS - FEW_GAPS)).clamp(0, 1)).unsqueeze(axis)


class _Level(nn.Module):
    """Half the resolution, and all levels below it."""

    def __init__(self, outer: int, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(outer, width, 2, 2), *layers, nn.Conv2d(width, outer, 1))

    def forward(self, features: Tensor) -> Tensor:
        return functional.interpolate(self.layers(features), scale_factor=2.0, mode="bilinear").add_(features)


class CoarseOutput(NamedTuple):
    """What the network makes of whole waterfalls."""

    correction: Tensor  # [batch, cycle, channel], in units of the noise
    cells: Tensor  # [batch, feature, cycle / CELL, channel / CELL]


class Compact(Restorer):
    scaling = "the first guess is subtracted and the rest divided by its local rms"
    tile, fills_averages = Statistical.tile, True
    guarded = False  # whether it leaves to the first guess what it could harm by luck; see `_unsafe_part`

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.config = {"width": width}
        top, middle, bottom, fine = (width * factor for factor in (2, 3, 4, 2))
        lines = ((1,), (2,), (1, 2))
        self.modes = _ModeNetwork(3 * width)
        dilated = _Block(bottom, dilations=(1, 2)), _Context(bottom, lines), _Block(bottom, dilations=(4, 1))
        lower = _Level(top, middle, _Block(middle), _Level(middle, bottom, *dilated), _Block(middle))
        self.field = nn.Sequential(
            nn.Conv2d(overview.CELL_FEATURES, top, 3, padding=1), _Block(top), lower, _Block(top)
        )
        self.smooth = _zeroed(nn.Linear(top, 1))

        self.from_patch = nn.Conv2d(detail.PATCH_FEATURES, fine, 1)
        self.patches = nn.Sequential(_Block(fine), _Context(fine, lines[2:]))
        self.from_point = nn.Linear(detail.POINT_FEATURES, fine, bias=False)
        self.mix, self.weigh = nn.Linear(fine, 2 * fine), _zeroed(nn.Linear(2 * fine, detail.POINT_CHOICES + 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def coarse(self, seen: Overview) -> CoarseOutput:
        batch, cycles, modes, channels = *seen.series.shape, seen.spectra.shape[1]
        in_time = functional.pad(self.modes(seen.in_time, batch, modes - 1), (1, 0))
        in_frequency = self.modes(seen.in_frequency, batch, modes)
        series = torch.cat([in_time, seen.series + in_time], -1)
        spectra = torch.cat([seen.spectra * seen.keep, in_frequency * seen.keep], -1) * seen.to_noise
        cells = self.field(seen.cells)
        smooth = self.smooth(cells.permute(0, 2, 3, 1))[:, None, ..., 0]
        smooth = functional.interpolate(smooth, scale_factor=overview.CELL, mode="bilinear")
        return CoarseOutput(torch.baddbmm(smooth[:, 0, :cycles, :channels], series, spectra.mT), cells)

    def patch_features(self, output: CoarseOutput, patches: Tensor) -> Tensor:
        """Features [patch, feature] for `refine`."""
        features = self.from_patch(patches).add_(functional.interpolate(output.cells, scale_factor=2.0))
        return self.patches(features).permute(0, 2, 3, 1).flatten(0, 2)

    def refine(self, features: Tensor, points: Points) -> Tensor:
        """What to add to the coarse correction at the points."""
        hidden = features.index_select(0, points.patch).addmm_(points.features.T, self.from_point.weight.T)
        hidden = functional.silu(self.mix(functional.silu(hidden, inplace=True)), inplace=True)
        weights = torch.addmm(self.weigh.bias[:, None], self.weigh.weight, hidden.T)
        return (weights[:-1] * points.choices).sum(0) + weights[-1]

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        guess = first_guess(data, missing)
        seen = overview.describe(guess, missing)
        output = self.coarse(seen)
        if seen.texture.any():
            around = detail.Detail(guess.residual, missing, seen)
            features = self.patch_features(output, around.patches)
            wanted = (missing & (seen.texture > 0)[:, None, None]).nonzero()
            for where in wanted.split(GPU_POINTS if data.is_cuda else CPU_POINTS):
                points = around.points(where)
                change = self.refine(features, points) * seen.texture[where[:, 0]]
                output.correction.view(-1).index_add_(0, points.sample, change)
        for axis in (1, 2) if self.guarded else ():
            output.correction.sub_(_unsafe_part(output.correction, missing, axis))
        filled = guess.waterfalls().to(data.dtype)
        return filled.addcmul_(output.correction.to(data.dtype), guess.noise.to(data.dtype)[:, None])
