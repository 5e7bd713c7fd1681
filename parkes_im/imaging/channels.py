"""The cube's spectral axis, and how spectra in two polarisations become weighted Stokes I upon it."""

from dataclasses import dataclass

import numba
import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Layout, Mask

VALUE, WEIGHT, MEASURED = range(3)  # the planes of a weighted spectrum: sums of w T, of w, and of w where measured

_HANDS = (("I",), ("XX", "YY"), ("RR", "LL"), ("XX",), ("YY",), ("RR",), ("LL",))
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
        """Where the axis starts, and how wide its channels are, in each spectrum's own channels taken ascending."""
        low, spacing = band(layout)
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


def hands(layout: Layout) -> Ints:
    """The polarisations whose mean is Stokes I."""
    for names in _HANDS:
        if set(names) <= set(layout.pols):
            return np.array([layout.pols.index(name) for name in names])
    raise TaskError(f"scan {layout.scan} has only {', '.join(layout.pols)}, which do not give Stokes I")


def valid_tsys(layout: Layout) -> Floats:
    """[beam, hand, cycle], NaN where the file has none or a placeholder such as 1 K."""
    tsys = layout.tsys[:, hands(layout)]
    return np.where((tsys > 2) & np.isfinite(tsys), tsys, np.nan)


def inverse_variance(layout: Layout, typical_tsys: float) -> Floats:
    """[beam, hand, cycle]: the radiometer equation for one input channel, with typical values for absent ones."""
    exposure = np.where((layout.exposure > 0) & np.isfinite(layout.exposure), layout.exposure, np.nan)
    return _filled(exposure, 1.0)[:, None] * band(layout)[1] / _filled(valid_tsys(layout), typical_tsys) ** 2


def _filled(values: Floats, default: float) -> Floats:
    known = np.isfinite(values)
    return np.where(known, values, np.median(values[known]) if known.any() else default).astype(float)


@numba.njit(cache=True, nogil=True)
def weighted_spectra(
    data: Floats, flagged: Mask, restored: Mask, pols: Ints, weight: Floats, descending: bool,
    cycles: Ints, start: Floats, stride: Floats, first: Ints, last: Ints, out: Floats,
) -> None:  # fmt: skip
    """Fill `out` [spectrum, plane, channel] from the `cycles` of one beam [pol, cycle, channel].

    A sample needs both hands, or their difference would print the flags onto the spectrum. A hand that is flagged
    throughout a cycle leaves the other to stand alone.
    """
    nchan = data.shape[2]
    fine = np.zeros((3, nchan))
    for row in range(cycles.size):
        t = cycles[row]
        a, b = 0, pols.size - 1
        if flagged[pols[a], t].all():
            a = b
        elif flagged[pols[b], t].all():
            b = a
        w = weight[a, t] if a == b else 4 / (1 / weight[a, t] + 1 / weight[b, t])
        a, b = pols[a], pols[b]
        for j in range(nchan):
            good = 0.0 if flagged[a, t, j] | flagged[b, t, j] else w
            total = np.float64(data[a, t, j]) + np.float64(data[b, t, j])
            fine[VALUE, j] = 0.5 * w * total if good else 0.0
            fine[WEIGHT, j] = good
            fine[MEASURED, j] = good * (1 - 0.5 * restored[a, t, j] - 0.5 * restored[b, t, j])
        for plane in range(3):
            if descending:
                for j in range(nchan // 2):
                    fine[plane, j], fine[plane, nchan - 1 - j] = fine[plane, nchan - 1 - j], fine[plane, j]
        _rebin(fine, start[t], stride[t], max(first[t], 0), min(last[t], out.shape[2]), out[row])


@numba.njit(cache=True, nogil=True)
def _rebin(fine: Floats, start: float, stride: float, first: int, last: int, out: Floats) -> None:
    """Sum input channels into the channels that they overlap."""
    out[:] = 0
    if stride == 1 and start == np.floor(start):
        for plane in range(3):
            source, target = fine[plane, int(start) + first :], out[plane, first:]
            for k in range(last - first):
                target[k] = source[k]
        return
    for k in range(first, last):
        low, high = max(start + stride * k, 0.0), min(start + stride * (k + 1), fine.shape[1])
        value = weight = measured = 0.0
        for j in range(int(low), int(np.ceil(high))):
            share = min(high, j + 1) - max(low, j)
            value += share * fine[VALUE, j]
            weight += share * fine[WEIGHT, j]
            measured += share * fine[MEASURED, j]
        out[VALUE, k], out[WEIGHT, k], out[MEASURED, k] = value, weight, measured
