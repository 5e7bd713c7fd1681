"""The default model: a small dilated network that corrects the statistical first guess.

It has three parts. One refines each mode along its axis, which decides what goes into channels and cycles that were
never measured; the shipped model runs it only where there are several strong modes. One reads the residual at reduced
resolution. The last weighs, sample by sample, the measured values around the gap; it runs only where the residual has
structure finer than the second can see.
"""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from parkes_im.restoration import detail, guard, overview
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.detail import Points
from parkes_im.restoration.guess import Statistical, first_guess, spread
from parkes_im.restoration.overview import Overview, Sequences
from parkes_im.restoration.tensors import rows_of

CPU_POINTS = 8192  # filled at a time, to stay in the processor's cache
GPU_POINTS = 1 << 22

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


class _Level(nn.Module):
    """Half the resolution, and all levels below it."""

    def __init__(self, outer: int, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(outer, width, 2, 2), *layers, nn.Conv2d(width, outer, 1))

    def forward(self, features: Tensor) -> Tensor:
        return functional.interpolate(self.layers(features), scale_factor=2.0, mode="bilinear").add_(features)


def _enlarged(cells: Tensor) -> Tensor:
    """Bilinear interpolation from cells [batch, row, column] to samples. `interpolate` is slow on a single plane."""
    fraction = (torch.arange(overview.CELL, device=cells.device)[:, None] + 0.5) / overview.CELL
    for _ in range(2):
        ends = functional.pad(cells.mT, (0, 0, 1, 1), mode="replicate")[:, :, None]
        cells = torch.lerp(ends[:, :-1], ends[:, 1:], fraction).flatten(1, 2)
        cells = cells[:, overview.CELL // 2 : -overview.CELL // 2]
    return cells


def _dense(layer: nn.Linear, points: Tensor) -> Tensor:
    """`layer(points)` for [point, feature], as a convolution, which some CPUs do in half the time."""
    image = points[None, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, layer.weight[..., None, None], layer.bias, dilation=2)[0, :, 0].T


class CoarseOutput(NamedTuple):
    """What the network makes of whole waterfalls."""

    correction: Tensor  # [batch, cycle, channel], in units of the noise
    cells: Tensor  # [batch, feature, cycle / CELL, channel / CELL]


class Compact(Restorer):
    scaling = "the first guess is subtracted and the rest divided by its local rms"
    tile, fills_averages = Statistical.tile, True
    guarded = False  # whether it leaves to the first guess what it could harm by luck
    thrifty = False  # whether it leaves the modes of plain waterfalls as they are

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

    def _from_cells(self, seen: Overview) -> CoarseOutput:
        cells = self.field(seen.cells)
        smooth = _enlarged(self.smooth(cells.permute(0, 2, 3, 1))[..., 0])
        return CoarseOutput(smooth[:, : seen.series.shape[-1], : seen.spectra.shape[-1]].contiguous(), cells)

    def _from_modes(self, seen: Overview) -> tuple[Tensor, ...]:
        """The corrections that come of refining the spectra, and the series; none if no waterfall needs them."""
        if not seen.sequences:
            return ()
        (in_time, in_frequency), (batch, modes, _), need = seen.sequences, seen.series.shape, seen.need[:, None, None]
        series = functional.pad(self.modes(in_time, batch, modes - 1), (0, 0, 1, 0)) * need
        spectra = self.modes(in_frequency, batch, modes) * seen.to_noise * need
        return (seen.series + series).mT @ spectra, series.mT @ seen.spectra

    def coarse(self, seen: Overview) -> CoarseOutput:
        output = self._from_cells(seen)
        return output._replace(correction=sum(self._from_modes(seen), output.correction))

    def patch_features(self, output: CoarseOutput, patches: Tensor) -> Tensor:
        """Features [patch, feature] for `refine`."""
        features = self.from_patch(patches).add_(functional.interpolate(output.cells, scale_factor=2.0))
        return self.patches(features).permute(0, 2, 3, 1).flatten(0, 2)

    def refine(self, features: Tensor, points: Points) -> Tensor:
        """What to add to the coarse correction at the points."""
        hidden = features.index_select(0, points.patch).addmm_(points.features.T, self.from_point.weight.T)
        hidden = functional.silu(_dense(self.mix, functional.silu(hidden, inplace=True)), inplace=True)
        weights = torch.addmm(self.weigh.bias[:, None], self.weigh.weight, hidden.T)
        return (weights[:-1] * points.choices).sum(0) + weights[-1]

    def _add_detail(self, output: CoarseOutput, residual: Tensor, missing: Tensor, seen: Overview) -> None:
        around = detail.Detail(residual, missing, seen)
        features = self.patch_features(output, around.patches)
        for where in missing.nonzero().split(GPU_POINTS if missing.is_cuda else CPU_POINTS):
            points = around.points(where)
            change = self.refine(features, points) * seen.texture.index_select(0, where[:, 0])
            output.correction.view(-1).index_add_(0, points.sample, change)

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        return self.fills(data, missing)[0]

    def fills(self, data: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
        """The fill, and the first guess."""
        guess = first_guess(data, missing)
        seen = overview.describe(guess, missing, thrifty=self.thrifty)
        output = self._from_cells(seen)
        if len(rows := (seen.texture * missing.view(torch.uint8).flatten(1).amax(1)).nonzero()[:, 0]):
            part = rows_of(output, rows)
            some = seen._replace(series=seen.series[rows], faint=seen.faint[rows], texture=seen.texture[rows])
            self._add_detail(part, guess.residual.index_select(0, rows), missing.index_select(0, rows), some)
            output.correction.index_copy_(0, rows, part.correction)
        parts = output.correction, *self._from_modes(seen)
        correction = guard.combined(missing, *parts) if self.guarded else sum(parts[1:], parts[0])
        first = guess.waterfalls(data.dtype)
        return torch.addcmul(first, correction.to(data.dtype), guess.noise.to(data.dtype)[:, None]), first
