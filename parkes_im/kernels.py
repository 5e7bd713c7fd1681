"""What the compiled loops share. NaN stands for a missing value, and series are float32 unless stated.

Compiled code cannot call `parkes_im.stats` or SciPy, so it has its own quantiles. Unsigned indices let loops be
vectorised, and loops compile many times as fast as whole-array expressions.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.jit import compiled
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import MAD_TO_SIGMA

ZERO, ONE, HUGE, NAN = map(f4, (0, 1, 1e7, np.nan))

_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
kernel = compiled(**_OPTIONS)
helper = register_jitable(forceinline=True, **_OPTIONS)  # for what only kernels call; inlined, as in `compiled`


@helper
def quantile(values: Floats, share: float) -> float:
    """The value of nearest rank in a series, to 15 bits; NaN if it has none.

    It is found bit by bit, since counting is vectorised and partitioning is not.
    """
    known = 0
    for k in range(values.size):
        known += values[k] == values[k]
    rank, key, result = int(share * (known - 1) + 0.5), 0, NAN
    for bit in range(31, 7, -1):
        trial = key | 1 << bit
        value = np.uint32(trial ^ (0x80000000 if trial >> 31 else 0xFFFFFFFF)).view(f4)
        below = np.int32(0)
        for k in range(values.size):
            below = np.int32(below + (values[k] < value))
        if below <= rank:
            key, result = trial, value
    return np.float64(result if known else NAN)


@helper
def scatter(values: Floats) -> float:
    """A robust standard deviation about zero, from a few thousand values of a series; 0 if there are none."""
    stride = values.size // 4096 | 1
    sizes = np.empty(values.size // stride, f4)
    for k in range(sizes.size):
        sizes[k] = abs(values[u8(k * stride)])
    middle = quantile(sizes, 0.5)
    return MAD_TO_SIGMA * middle if middle > 0 else 0.0


@kernel
def ranked(ordered: Floats, share: float) -> Floats:
    """The quantile of each sorted row, whose NaNs come last."""
    result = np.empty(len(ordered), ordered.dtype)
    for row in range(len(ordered)):
        last = ordered.shape[1] - 1
        while last and ordered[row, last] != ordered[row, last]:
            last -= 1
        rank = int(share * last)
        low, high = ordered[row, rank], ordered[row, min(rank + 1, last)]
        result[row] = low + (share * last - rank) * (high - low)
    return result


@kernel
def column_medians(values: Floats) -> Floats:
    """The median of each column, NaN if it has no value. `values` is overwritten.

    Batcher's network makes the same comparisons whatever the values, so it sorts all the columns at once.
    """
    size, width = values.shape
    counts, medians = np.zeros(width, np.int32), np.empty(width, values.dtype)
    for row in range(size):
        for k in range(width):
            known = values[row, k] == values[row, k]
            counts[k] += known
            values[row, k] = values[row, k] if known else f4(np.inf)
    top = 1
    while 2 * top < size:
        top *= 2
    bit = top
    while bit:
        merged, wanted, gap = top, 0, bit
        while gap:
            for row in range(size - gap):
                if row & bit == wanted:
                    for k in range(width):
                        one, other = values[row, k], values[u8(row + gap), k]
                        values[row, k] = one if one < other else other
                        values[u8(row + gap), k] = other if one < other else one
            merged, wanted, gap = merged // 2, bit, merged - bit
        bit //= 2
    for k in range(width):
        medians[k] = 0.5 * values[(counts[k] - 1) // 2, k] + 0.5 * values[counts[k] // 2, k] if counts[k] else NAN
    return medians


@kernel
def bridge(values: Floats) -> Floats:
    """The series itself, with straight lines across its NaNs. It is level at the ends, and zero if none is known."""
    last = -1
    for here in range(values.size + 1):
        if here == values.size or values[here] == values[here]:
            if here > last + 1:
                before = values[last] if last >= 0 else values[here] if here < values.size else ZERO
                after = values[here] if here < values.size else before
                for k in range(last + 1, here):
                    values[k] = before + (after - before) * (k - last) / (here - last)
            last = here
    return values


@helper
def running_quantile(values: Floats, window: int, share: float, mirror: bool) -> Floats:
    """The quantile in a window of odd length about each value of a series with no NaN. Its ends reflect, or repeat."""
    size, rank = values.size, int(share * (window - 1) + 0.5)
    padded, result = np.empty(size + window - 1, f4), np.empty(size, f4)
    for k in range(padded.size):
        place = k - window // 2
        while mirror and size > 1 and not 0 <= place < size:
            place = -place if place < 0 else 2 * size - 2 - place
        padded[k] = values[min(max(place, 0), size - 1)]
    ordered, rest = np.empty(window + 1, f4), np.empty(window + 1, f4)
    for k in range(window + 1):
        ordered[k] = rest[k] = np.inf
    rest[0] = -np.inf
    for step in range(padded.size):
        old, new = padded[step - window] if step >= window else f4(np.inf), padded[step]
        for k in range(window - 1):
            here, above = ordered[k], ordered[u8(k + 1)]
            rest[u8(k + 1)] = here if here < old else above
        for k in range(window):
            ordered[k] = max(rest[k], min(rest[u8(k + 1)], new))
        result[max(step - window + 1, 0)] = ordered[rank]
    return result


@helper
def step_scatter(steps: Floats) -> Floats:
    """The local standard deviation of a noisy curve's differences, whatever its slope and however many jumps it has."""
    bends = np.empty(steps.size, f4)
    for k in range(steps.size):
        bends[k] = abs(steps[k + 1] - steps[k]) if k + 1 < steps.size else NAN
    # The lowest third stays honest where jumps crowd. For a Gaussian it ends at 0.43 sigma.
    least = quantile(bridge(bends), 1 / 3)
    local = running_quantile(bends, 201, 1 / 3, True) if bends.size > 400 else np.zeros(bends.size, f4)
    for k in range(steps.size):
        bends[k] = max(local[k], least) / (0.43 * 3**0.5)  # the local figure is uncertain by a tenth
    return bends


@helper
def places(mask: Mask) -> Ints:
    """As `np.flatnonzero`."""
    found, count = np.empty(mask.size, np.int64), 0
    for k in range(mask.size):
        found[count] = k
        count += mask[k]
    return found[:count]


@helper
def spread_out(size: int, count: int) -> Ints:
    """At most `count` indices, evenly spaced below `size`."""
    chosen = np.empty(max(min(count, size), 0), np.int64)
    for k in range(chosen.size):
        chosen[k] = (2 * k + 1) * size // (2 * chosen.size)
    return chosen


@helper
def transposed(values: Floats) -> Floats:
    turned = np.empty((values.shape[1], values.shape[0]), f4)
    for row in range(turned.shape[0]):
        for column in range(turned.shape[1]):
            turned[row, column] = values[column, row]
    return turned
