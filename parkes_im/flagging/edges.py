"""Faint plateaus on a bandpass, by matched filter. The bandpass's own ripple and scatter are whitened first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parkes_im.flagging.statistics import MAD_TO_SIGMA, quantile, running_quantile
from parkes_im.scan import Floats, Ints, Mask

ORDER = 6  # of the autoregression that whitens the steps between channels
NARROW = 4  # channels; up to here a plateau's two edges are tested together


class _Edge(NamedTuple):
    place: int
    height: float
    clear: bool


def faint_plateaus(steps: Floats, usable: Mask, nsigma: float, least: float, widest: int, *, signed: bool) -> Mask:
    """The channels between a significant step up and a like step down, each of at least `least`."""
    found = np.zeros(steps.size + 1, bool)
    whitened = _whitened(steps, usable)
    if whitened is None:
        return found
    taps, innovations, weights = whitened
    # For a jump at each step: its least-squares size is evidence / precision, and its variance 1 / precision.
    evidence = np.convolve(weights * innovations, taps)
    precision = [np.convolve(weights, taps * np.append(taps[lag:], np.zeros(lag))) for lag in range(NARROW + 1)]
    scores, heights = np.zeros((2, NARROW + 1, steps.size))
    for width in range(NARROW + 1):
        total, weight = evidence, precision[0]
        if width:
            total, weight = (
                total[:-width] - total[width:],
                weight[:-width] + weight[width:] - 2 * precision[width][:-width],
            )
        weight = np.maximum(weight, 1e-6 * weights.max())
        scores[width, : total.size], heights[width, : total.size] = total / np.sqrt(weight), total / weight
    # Each feature is explained by what fits it best: a lone edge (width 0), or a narrow plateau or notch.
    strength = (np.abs(scores) - (np.arange(NARROW + 1) > 0)[:, None]).astype(np.float32)
    widths, best = strength.argmax(0), strength.max(0)
    places = np.flatnonzero((best == running_quantile(best, 2 * NARROW + 1, 1)) & (best > 0.8 * nsigma))
    edges = []
    for place, width in zip(places, widths[places], strict=True):
        height = heights[width, place]
        if not width and abs(height) > least:
            edges.append(_Edge(int(place), height, best[place] > 1.3 * nsigma))
        elif width and best[place] > 1.1 * nsigma and (abs(height) if signed else height) > least:
            found[place + 1 : place + 1 + width] = True
    for first, last in _pairs(edges, np.flatnonzero(~usable), widest, signed=signed):
        found[first + 1 : last + 1] = True
    return found


def _pairs(edges: list[_Edge], hidden: Ints, widest: int, *, signed: bool) -> Iterator[tuple[int, int]]:
    """The steps that bound each plateau. A clear edge with no partner may have it among the `hidden` steps."""
    while edges:
        edge = edges.pop(0)
        alike = edges and edges[0].place - edge.place <= widest and 0.4 < -edges[0].height / edge.height < 2.5
        if alike and (signed or edge.height > 0):
            yield edge.place, edges.pop(0).place
        elif edge.clear and not signed:
            beyond = (hidden - edge.place) * np.sign(edge.height)
            near = hidden[(beyond > 0) & (beyond <= widest / 2)]
            if near.size:
                yield (edge.place, near[0]) if edge.height > 0 else (near[-1], edge.place)


def _whitened(steps: Floats, usable: Mask) -> tuple[Floats, Floats, Floats] | None:
    """The whitening filter, the filtered steps and their inverse variance, which is 0 where a step is not usable."""
    whole = np.convolve(~usable, np.ones(ORDER + 1), "valid") == 0
    if whole.sum() < 8 * ORDER:
        return None
    windows, quiet = sliding_window_view(steps.astype(np.float64) * usable, ORDER + 1), whole
    for _ in range(3):
        products = windows[quiet].T @ windows[quiet]
        products += products[::-1, ::-1] + (1e-9 * products.trace() + 1e-9) * np.eye(ORDER + 1)
        taps = np.append(-np.linalg.solve(products[:-1, :-1], products[:-1, -1]), 1)
        innovations = windows @ taps
        sizes = np.abs(innovations).astype(np.float32)
        usual = MAD_TO_SIGMA * float(quantile(sizes[whole]))
        quiet = whole & (np.convolve(sizes > 3.5 * usual, np.ones(3), "same") == 0)
    sigma = MAD_TO_SIGMA * running_quantile(np.where(whole, sizes, usual / MAD_TO_SIGMA), 61)
    return taps, innovations, whole / np.maximum(sigma, max(usual, 1e-3)) ** 2
