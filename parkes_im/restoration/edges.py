"""The mean spectrum in dead channels, where the band's edges fall steeply.

One power spectrum cannot describe both such an edge and the band. The edge's power hides the band's ripples, and its
slope is carried far across a gap beside it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from parkes_im.restoration.kriging import bridge, krige, nearest_known

FEWEST_CHANNELS = 32
OUTER = 0.2  # of the band, at each end: where an edge may lie
STEEP = 3.0  # an edge's slope over the usual one, which a tenth of the inner channels exceed
OVERSHOOT = 2.0  # channels' worth of the usual slope that a fill beside an edge may overshoot by
# The rms leave-one-out error on the edges over that inside, at which they begin to be set apart, and are wholly.
ROUGH = (1.5, 2.5)
WIDE = 6  # channels: a narrower gap clear of the edges is misled less, and takes the second fill in proportion


class Edges(NamedTuple):
    """Of spectra, [count, 1]."""

    low: Tensor  # how many channels are steep, at each end
    high: Tensor
    usual: Tensor  # the slope inside


def find_edges(value: Tensor, variance: Tensor) -> Edges:
    if (size := value.shape[-1]) < FEWEST_CHANNELS:
        return Edges(*value.new_zeros(3, len(value), 1))
    straight, outer = bridge(value, ~variance.isinf()), int(OUTER * size)
    usual = torch.diff(straight)[:, outer:-outer].abs().quantile(0.9, -1, keepdim=True)
    low, high = (_edge_width(side[:, : outer + 4], STEEP * usual) for side in (straight, straight.flip(-1)))
    return Edges(low, high, usual)


def mind_edges(found: Edges, filled: Tensor, leave_one_out: Tensor, value: Tensor, variance: Tensor) -> Tensor:
    """`krige`'s fill of spectra [count, channel], corrected in those that have steep edges.

    Gaps on or beside an edge are kept from overshooting. If the edges fit badly, the band is filled again without them.
    """
    (low, high, usual), dead, size = found, variance.isinf(), value.shape[-1]
    first, last = nearest_known(~dead)
    on_edge = (first < low) | (last >= size - high)
    beside = (first < low * 3 // 2) | (last >= size - high * 3 // 2)  # a shoulder is about half as wide as its edge
    held = torch.where(dead & beside, _without_overshoot(filled, first, last), filled)
    filled = filled.clamp(held - OVERSHOOT * usual, held + OVERSHOOT * usual)

    edges = on_edge & ~dead
    outside, inside = (
        (leave_one_out.square() * part).sum(-1) / part.sum(-1).clamp_min(1) for part in (edges, ~edges & ~dead)
    )
    weight = (((outside / inside).sqrt() - ROUGH[0]) / (ROUGH[1] - ROUGH[0])).clamp_max(1)
    if (rough := weight > 0).any():
        within = krige(value[rough], variance.masked_fill(edges, torch.inf)[rough], rough[rough]).best
        better = torch.lerp(within, held[rough], (on_edge.double() + beside)[rough] / 2)
        touching = (first <= low) | (last >= size - 1 - high) | (first == last)
        weight = weight[:, None] * dead * ((last - first - 1) / WIDE).clamp(0, 1).masked_fill(touching, 1)
        filled[rough] = torch.lerp(filled[rough], better, weight[rough])
    return filled


def _edge_width(level: Tensor, steep: Tensor) -> Tensor:
    """[count, 1]: the channels from the first to the last from which the level rises steeply to a new height."""
    held = level[:, 1:].unfold(-1, 4, 1).amin(-1)  # for four channels, so that a carrier makes no edge
    rises = (torch.diff(level[:, :-3]) > steep) & (held - level[:, :-4].cummax(-1)[0] > steep)
    return (rises * torch.arange(1, rises.shape[-1] + 1, device=level.device)).amax(-1, keepdim=True)


def _without_overshoot(filled: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """A fill may pass its gap's ends, `first` and `last`, only as far as the slopes on both sides lead it."""
    size = filled.shape[-1]
    index = torch.arange(size, device=filled.device)
    left, right, further_left, further_right = (
        filled.gather(-1, end.clamp(0, size - 1)) for end in (first, last, first - 1, last + 1)
    )
    from_left = left + (left - further_left) * (index - first)
    from_right = right + (right - further_right) * (last - index)
    low = torch.minimum(torch.minimum(left, right), torch.maximum(from_left, from_right))
    high = torch.maximum(torch.maximum(left, right), torch.minimum(from_left, from_right))
    return torch.where(first < last, filled.clamp(low, high), filled)
