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
# The same without fast arithmetic, so that all its copies round alike and it need not be inlined, which is slow to
# compile. It must call only its own kind.
exact = register_jitable(fastmath=False, error_model="numpy")


@exact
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


@exact
def scatter(values: Floats) -> float:
    """A robust standard deviation about zero, from a few thousand values of a series; 0 if there are none."""
    stride = values.size // 4096 | 1
    sizes = np.empty(values.size // stride, f4)
    for k in range(sizes.size):
        sizes[k] = abs(values[u8(k * stride)])
    middle = quantile(sizes, 0.5)
    return MAD_TO_SIGMA * middle if middle > 0 else 0.0


@exact
def sort_columns(values: Floats) -> Floats:
    """The array itself with each column sorted, and its NaNs made infinite.

    Batcher's network makes the same comparisons whatever the values, so it sorts all the columns at once.
    """
    (size, width), flat, top = values.shape, values.reshape(-1), 1
    for k in range(flat.size):
        flat[k] = flat[k] if flat[k] == flat[k] else f4(np.inf)
    while 2 * top < size:
        top *= 2
    bit = top
    while bit:
        merged, row, gap = top, 0, bit
        while gap:
            while row < size - gap:
                lower, upper = u8(row * width), u8((row + gap) * width)
                for k in range(u8(min(bit, size - gap - row) * width)):
                    one, other = flat[lower + k], flat[upper + k]
                    flat[lower + k], flat[upper + k] = min(one, other), max(one, other)
                row += 2 * bit
            merged, row, gap = merged // 2, bit, merged - bit
        bit //= 2
    return values


@exact
def ranked(ordered: Floats, share: float) -> Floats:
    """The quantile of the finite values in each sorted column; NaN if there are none."""
    counts, result = np.zeros(ordered.shape[1], np.int32), np.empty(ordered.shape[1], ordered.dtype)
    for row in range(len(ordered)):
        for k in range(counts.size):
            counts[k] += ordered[row, k] < f4(np.inf)
    for k in range(counts.size):
        place, result[k] = share * (counts[k] - 1), NAN
        if counts[k]:
            low, high = ordered[u8(place), k], ordered[u8(np.ceil(place)), k]
            result[k] = low + (place - np.floor(place)) * (high - low)
    return result


@kernel
def column_medians(values: Floats) -> Floats:
    """The median of each column, NaN if it has no value. `values` is overwritten."""
    return ranked(sort_columns(values), 0.5)


@exact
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


@exact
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


@exact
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


@exact
def places(mask: Mask) -> Ints:
    """As `np.flatnonzero`."""
    found, count = np.empty(mask.size, np.int64), 0
    for k in range(mask.size):
        found[count] = k
        count += mask[k]
    return found[:count]


@exact
def spread_out(size: int, count: int) -> Ints:
    """At most `count` indices, evenly spaced below `size`."""
    chosen = np.empty(max(min(count, size), 0), np.int64)
    for k in range(chosen.size):
        chosen[k] = (2 * k + 1) * size // (2 * chosen.size)
    return chosen


@exact
def transposed(values: Floats) -> Floats:
    turned = np.empty((values.shape[1], values.shape[0]), f4)
    for row in range(turned.shape[0]):
        for column in range(turned.shape[1]):
            turned[row, column] = values[column, row]
    return turned
