"""A waterfall's weighted spectra on the cube's channels."""

from typing import NamedTuple

import numpy as np

from parkes_im.imaging.weights import WeightedWaterfall
from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask

# The planes of the model's sums, which hold the foreground and so need double precision: of w T, and of w.
MODEL, COMMON = range(2)
# Those of the residual's, in single precision: of w T, of w, and of the weight in measured and in restored samples.
RESIDUAL, WEIGHT, MEASURED, RESTORED = range(4)


class Placement(NamedTuple):
    """Where spectra [...] lie on the cube's axis; see `Axis.place` and `Axis.spanned`."""

    start: Floats
    stride: Floats
    first: Ints
    last: Ints


def weighted_spectra(
    waterfall: WeightedWaterfall, cycles: Ints, place: Placement, descending: bool, size: int
) -> tuple[Floats, Floats]:
    """The planes [cycle, plane, channel] of the model and of the residual, for some cycles and their placement."""
    smooth, rough = np.zeros((cycles.size, 2, size)), np.zeros((cycles.size, 4, size), np.float32)
    model = waterfall.amplitudes[cycles] @ waterfall.modes
    _weigh(
        waterfall.data, waterfall.measured, waterfall.restored, cycles, model, waterfall.spectrum,
        waterfall.by_cycle, waterfall.by_channel, waterfall.fill_weight, len(waterfall.modes) > 0, descending,
        *place, smooth, rough,
    )  # fmt: skip
    return smooth, rough


@compiled(fastmath={"reassoc", "contract", "nsz"})
def _weigh(
    data: Floats, measured: Mask, restored: Mask, cycles: Ints, model: Floats, spectrum: Floats,
    by_cycle: Floats, by_channel: Floats, fill_weight: float, modelled: bool, descending: bool,
    start: Floats, stride: Floats, first: Ints, last: Ints, smooth: Floats, rough: Floats,
) -> None:  # fmt: skip
    nchan = data.shape[1]
    fine_smooth, fine = np.empty((2, nchan)), np.empty((4, nchan), np.float32)
    for row in range(cycles.size):
        t, total = cycles[row], 0.0
        for c in range(nchan):
            full = by_cycle[t] * by_channel[c]
            own, filled = full * measured[t, c], full * restored[t, c]
            weight, value = own + fill_weight * filled, model[row, c] + spectrum[c]
            left = weight * (data[t, c] - value) if weight else 0.0
            fine[RESIDUAL, c], fine[WEIGHT, c], fine[MEASURED, c], fine[RESTORED, c] = left, weight, own, filled
            fine_smooth[MODEL, c], fine_smooth[COMMON, c] = value if modelled else left, weight
            total += weight
        if modelled:
            for c in range(nchan):
                fine_smooth[MODEL, c] *= total / nchan
                fine_smooth[COMMON, c] = total / nchan
        else:
            fine[RESIDUAL] = 0
        _rebin(fine_smooth, descending, start[row], stride[row], first[row], last[row], smooth[row])
        _rebin(fine, descending, start[row], stride[row], first[row], last[row], rough[row])


@compiled(fastmath={"reassoc", "contract", "nsz"})
def _rebin(fine: Floats, descending: bool, start: float, stride: float, first: int, last: int, out: Floats) -> None:
    """Sum input channels [plane, channel] into the channels that they overlap."""
    nchan = fine.shape[1]
    for plane in range(len(fine)):
        source, target = fine[plane], out[plane]
        for j in range(nchan // 2 if descending else 0):
            source[j], source[nchan - 1 - j] = source[nchan - 1 - j], source[j]
        if stride == 1 and start == np.floor(start):
            shifted, kept = source[int(start) + first :], target[first:]
            for k in range(last - first):
                kept[k] = shifted[k]
            continue
        for k in range(first, last):
            low, high = max(start + stride * k, 0.0), min(start + stride * (k + 1), nchan)
            inside = source[int(low) : int(np.ceil(high))]
            total = 0.0
            for j in range(inside.size):
                total += inside[j]
            target[k] = total - inside[0] * (low - np.floor(low)) - inside[-1] * (np.ceil(high) - high)
