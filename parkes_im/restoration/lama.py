"""The four LaMa generators (Suvorov et al. 2021), which differ only in their residual blocks."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from parkes_im.errors import TaskError
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.flatten import LARGEST, flatten
from parkes_im.restoration.tiles import predict

BLOCKS = {"regular": 9, "dilated": 9, "fourier": 9, "big": 18}
DILATIONS = (1, 2, 4, 8)
STRIDE = 8  # of the bottleneck
MARGIN = 0.1  # of the sigmoid's range, left free at each end so that a fill can pass the measured extremes
SPAN = 10.0  # of the sigmoid, in the rms of flattened data
# The paper's losses teach a texture that imitates noise and would repeat from tile to tile. Most of it cancels in the
# mean of the fills of the data as they are, negated, reversed on both axes, and both.
VIEWS = ((1, ()), (-1, ()), (1, (1, 2)), (-1, (1, 2)))


def unit_scale(data: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 `zero` and `span` of each waterfall, for which `(data - zero) / span` is what LaMa sees.

    A waterfall with no two different measurements has no span.
    """
    low = data.masked_fill(missing, torch.inf).amin(dim=(1, 2), keepdim=True).double().nan_to_num(posinf=0.0)
    high = data.masked_fill(missing, -torch.inf).amax(dim=(1, 2), keepdim=True).double().nan_to_num(neginf=0.0)
    span = (high - low) / (1 - 2 * MARGIN)
    return low - MARGIN * span, span


def to_unit(data: Tensor, zero: Tensor, span: Tensor) -> Tensor:
    return ((data - zero) / span.masked_fill(span == 0, 1.0)).float()


def _conv(inputs: int, outputs: int, size: int = 3, *, stride: int = 1, dilation: int = 1, bias: bool) -> nn.Conv2d:
    padding = dilation * (size // 2)
    mode: Literal["reflect", "zeros"] = "reflect" if padding else "zeros"
    return nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=bias, padding_mode=mode)


def _activated(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class MultiDilated(nn.Module):
    """Each quarter of the input channels is convolved at its own dilation, and the results are added."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        part = channels // len(DILATIONS)
        self.convs = nn.ModuleList(_conv(part, channels, dilation=dilation, bias=True) for dilation in DILATIONS)

    def forward(self, features: Tensor) -> Tensor:
        parts = features.chunk(len(DILATIONS), dim=1)
        first, *rest = (conv(part) for conv, part in zip(self.convs, parts, strict=True))
        return sum(rest, first)


class Spectral(nn.Module):
    """A pointwise convolution of the features' Fourier transform, which sees the whole patch at once."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = _activated(_conv(channels, channels // 2, 1, bias=False), channels // 2)
        self.mix = _activated(_conv(channels, channels, 1, bias=False), channels)
        self.widen = _conv(channels // 2, channels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.narrow(features)
        modes = torch.fft.rfft2(narrow.float(), norm="ortho")  # there is no FFT in bfloat16
        mixed = self.mix(torch.stack([modes.real, modes.imag], dim=2).flatten(1, 2)).float()
        return self.widen(narrow + inverse_fft(torch.complex(mixed[:, 0::2], mixed[:, 1::2]), narrow.shape[-1]))


def inverse_fft(modes: Tensor, length: int) -> Tensor:
    """`irfft2` of modes that no real image need have, which FFT libraries do not all treat alike."""
    rows = torch.fft.ifft(modes, dim=-2, norm="ortho")
    has_phase = 2 * torch.arange(modes.shape[-1], device=modes.device) % length != 0
    return torch.fft.irfft(torch.complex(rows.real, rows.imag * has_phase), length, norm="ortho")


class FastFourier(nn.Module):
    """A fast Fourier convolution. The first quarter of the channels are local, and the rest global."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = channels // 4
        self.all_to_local = _conv(channels, self.local, bias=False)
        self.local_to_global = _conv(self.local, channels - self.local, bias=False)
        self.global_to_global = Spectral(channels - self.local)

    def forward(self, features: Tensor) -> Tensor:
        wide = self.local_to_global(features[:, : self.local]) + self.global_to_global(features[:, self.local :])
        return torch.cat([self.all_to_local(features), wide], dim=1)


def _block(arch: str, channels: int) -> Residual:
    if arch in ("fourier", "big"):
        return Residual(*(_activated(FastFourier(channels), channels) for _ in range(2)))
    first, second = (
        MultiDilated(channels) if arch == "dilated" else _conv(channels, channels, bias=True) for _ in range(2)
    )
    return Residual(_activated(first, channels), second, nn.BatchNorm2d(channels))


class Lama(Restorer):
    """`width` is the number of channels after the stem, 64 in the paper; `size` is the side of its training patches.

    With `flat` it takes flattened waterfalls, which `Flattened` gives it. Without, as in format 1, it takes raw ones.
    """

    scaling = "each tile's lowest and highest measured samples go to 0.1 and 0.9"

    def __init__(self, arch: str = "dilated", width: int = 64, size: int = 256, *, flat: bool = False) -> None:
        super().__init__()
        if arch not in BLOCKS:
            raise TaskError(f"arch={arch}: the LaMa networks are {', '.join(BLOCKS)}")
        self.config = {"arch": arch, "width": width, "size": size}
        self.tile, self.flat = (size, size), flat
        # A reflection must be narrower than the bottleneck.
        self.smallest = STRIDE * (1 + (max(DILATIONS) if arch == "dilated" else 1))
        fourier = arch in ("fourier", "big")
        widths = (width, 2 * width, 4 * width)
        self.stem = _activated(_conv(2, width, 7, bias=not fourier), width)
        down = [_conv(n, 2 * n, stride=2, bias=False) if fourier else nn.Conv2d(n, 2 * n, 3, 2, 1) for n in widths]
        up = [nn.ConvTranspose2d(2 * n, n, 3, 2, 1, output_padding=1) for n in reversed(widths)]
        self.body = nn.Sequential(
            *(_activated(conv, conv.out_channels) for conv in down),
            *(_block(arch, 8 * width) for _ in range(BLOCKS[arch])),
            *(_activated(conv, conv.out_channels) for conv in up),
        )
        self.head = _conv(width, 1, 7, bias=True)
        if flat:  # training starts from the smooth model
            for weight in self.head.parameters():
                nn.init.zeros_(weight)

    def forward(self, scaled: Tensor, missing: Tensor) -> Tensor:
        """The prediction, in (0, 1), of every sample of scaled waterfalls [batch, cycle, channel]."""
        cycles, channels = scaled.shape[1:]
        features = torch.stack([scaled.masked_fill(missing, 0.0), missing.to(scaled.dtype)], dim=1)
        features = self._mirrored(self._mirrored(features, 2), 3).contiguous(memory_format=torch.channels_last)
        # The two ends stay in float32: bfloat16 would round the data and the fill to 1/256 of their range.
        with torch.autocast(scaled.device.type, enabled=False):
            features = self.stem(features)
        features = self.body(features)
        with torch.autocast(scaled.device.type, enabled=False):
            return self.head(features.float()).sigmoid()[:, 0, :cycles, :channels]

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        zero, span = self.scale(data, missing)

        def predicted(sign: int, axes: tuple[int, ...]) -> Tensor:
            scaled = to_unit(sign * data, zero, span).clamp(0, 1)
            return sign * (zero + span * self(scaled.flip(axes), missing.flip(axes)).flip(axes))

        views = VIEWS if self.flat and not self.training else VIEWS[:1]
        return torch.stack([predicted(*view) for view in views]).mean(dim=0).to(data.dtype)

    def scale(self, data: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
        """The `zero` and `span` that bring the data into the sigmoid's range."""
        return (data.new_tensor(-SPAN / 2), data.new_tensor(SPAN)) if self.flat else unit_scale(data, missing)

    def _mirrored(self, features: Tensor, axis: int) -> Tensor:
        """Extend an axis by reflection, as often as it takes, to a length that the network accepts."""
        length = features.shape[axis]
        padded = max(length + -length % STRIDE, self.smallest)
        if padded == length:
            return features
        index = torch.arange(padded, device=features.device) % (2 * length)
        return features.index_select(axis, torch.minimum(index, 2 * length - 1 - index))


class Flattened(Restorer):
    """A LaMa network at work on what the smooth model leaves, since a sigmoid is too coarse for the foreground."""

    scaling = "the smooth model is subtracted, and -5 and 5 times the rms of the rest go to 0 and 1"
    tile = LARGEST

    def __init__(self, network: Lama) -> None:
        super().__init__()
        self.network, self.config = network, network.config

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        fits = map(flatten, data.cpu().numpy(), missing.cpu().numpy())
        smooth, scale, residual = (torch.from_numpy(np.stack(part)).to(data.device) for part in zip(*fits, strict=True))
        return (smooth + scale[:, None] * predict(self.network, residual.float(), missing)).to(data.dtype)
