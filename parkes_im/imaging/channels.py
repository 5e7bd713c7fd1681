"""How spectra in two polarisations become weighted Stokes I on the cube's channels."""

import numba
import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.axis import band
from parkes_im.scan import Floats, Ints, Layout, Mask

VALUE, WEIGHT, MEASURED = range(3)  # the planes of a weighted spectrum: sums of w T, of w, and of w where measured

_HANDS = (("I",), ("XX", "YY"), ("RR", "LL"), ("XX",), ("YY",), ("RR",), ("LL",))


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
