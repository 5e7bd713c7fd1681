"""The cube's spectral axis, and where each spectrum lies on it."""

from dataclasses import dataclass

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Layout

_RESOLVES_HI = 1e-4  # channel width over frequency: 30 km/s
_SLIVER = 1e-3  # of an input channel


@dataclass(frozen=True)
class Axis:
    """Ascending channels, each `width` input channels wide."""

    edge: float  # Hz, below the first channel
    step: float  # Hz
    size: int
    width: int
    nearest: bool  # shift by whole input channels
    least: float  # the part of a channel that a spectrum must span to count in it

    @property
    def freq(self) -> Floats:
        return self.edge + self.step * (np.arange(self.size) + 0.5)

    def place(self, layout: Layout, doppler: Floats) -> tuple[Floats, Floats]:
        """Where the axis starts, and how wide its channels are, in each spectrum's own channels taken ascending.

        `doppler` and both results are [beam, cycle].
        """
        steady, spacing = band(layout)
        low = steady if layout.freq_offset is None else steady + layout.freq_offset
        start, stride = (self.edge / doppler - low) / spacing, self.step / doppler / spacing
        drift = (stride - np.rint(stride)) / stride * layout.freq.size
        middle = start + (stride - np.rint(stride)) * (layout.freq.size / 2 - start) / stride
        slack = 0.5 if self.nearest else _SLIVER
        snap = (np.abs(drift) <= slack) & (np.abs(middle - np.rint(middle)) <= slack)
        return np.where(snap, np.rint(middle), start), np.where(snap, np.rint(stride), stride)

    def spanned(self, layout: Layout, start: Floats, stride: Floats) -> tuple[Ints, Ints]:
        """The first channel that each spectrum counts in, and the one past its last.

        A channel that hangs over the band's edge would hold the sky at another frequency than its own.
        """
        first = np.ceil(-start / stride - 1 + self.least)
        return first.astype(int), np.floor((layout.freq.size - start) / stride + 1 - self.least).astype(int)


def band(layout: Layout) -> tuple[float, float]:
    """The lower edge of a block's band and the spacing of its channels, in Hz."""
    freq = layout.freq
    spacing = abs(float(freq[-1] - freq[0])) / (freq.size - 1) if freq.size > 1 else layout.channel_width
    if not (freq.min() > 0 and spacing > 0):
        raise TaskError(f"scan {layout.scan} has no frequency axis, so it cannot be mapped")
    if np.abs(freq - np.linspace(freq[0], freq[-1], freq.size)).max() > spacing / 2:
        raise TaskError(f"the channels of scan {layout.scan} are not evenly spaced")
    return float(freq.min()) - spacing / 2, spacing


def lattice(layout: Layout, width: int, interpolation: str) -> Axis:
    """The block's own channels, averaged. Cubes of one tuning share them in any season, and so can be crossed."""
    low, spacing = band(layout)
    size = layout.freq.size // width
    if not size:
        raise TaskError(f"width={width}: is more than the {layout.freq.size} channels selected")
    # Interpolating between channels that do not resolve the line would smooth the signal away.
    nearest = interpolation == "nearest" or (interpolation == "auto" and spacing / low > _RESOLVES_HI)
    return Axis(low, spacing * width, size, width, nearest, 1 - _SLIVER / width if size > 3 else 0.5)
