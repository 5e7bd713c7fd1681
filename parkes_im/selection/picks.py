"""What a selection picks from each block, and the cutting and pasting of those parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Ints, Layout, Mask, Scan
from parkes_im.selection import Selection, terms
from parkes_im.selection.channels import channel_masks
from parkes_im.selection.times import cycle_masks


@dataclass(frozen=True, eq=False)
class Piece:
    """Some beams and polarisations of a block, over adjacent cycles and adjacent channels."""

    beams: Ints
    pols: Ints
    cycles: slice
    channels: slice

    @property
    def index(self) -> tuple[Any, ...]:
        return self.beams[:, None], self.pols, self.cycles, self.channels

    def layout(self, whole: Layout) -> Layout:
        return _narrowed(whole, self.beams, self.pols, np.arange(whole.mjd.size)[self.cycles], self.channels)

    def cut(self, scan: Scan) -> Scan:
        arrays = (np.ascontiguousarray(array[self.index]) for array in (scan.data, scan.flagged, scan.restored))
        return Scan(self.layout(scan.layout), *arrays)


@dataclass(frozen=True, eq=False)
class Pick:
    """What is selected along each axis of one block."""

    beams: Mask
    pols: Mask
    cycles: Mask
    channels: Mask

    @property
    def everything(self) -> bool:
        return all(axis.all() for axis in (self.beams, self.pols, self.cycles, self.channels))

    def __bool__(self) -> bool:
        return all(axis.any() for axis in (self.beams, self.pols, self.cycles, self.channels))

    def __and__(self, other: "Pick") -> "Pick":
        return Pick(*(ours & theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def index(self) -> tuple[Any, ...]:
        """Selects the picked samples from an array [beam, pol, cycle, channel]."""
        return np.ix_(self.beams, self.pols, self.cycles, self.channels)

    def layout(self, whole: Layout) -> Layout:
        """A description of all that is picked, adjacent or not."""
        beams, pols, cycles = map(np.flatnonzero, (self.beams, self.pols, self.cycles))
        return _narrowed(whole, beams, pols, cycles, self.channels)

    def pieces(self) -> list[Piece]:
        if not self:
            return []
        beams, pols = np.flatnonzero(self.beams), np.flatnonzero(self.pols)
        return [Piece(beams, pols, cycles, run) for cycles in runs(self.cycles) for run in runs(self.channels)]


def runs(mask: Mask) -> list[slice]:
    """The stretches over which `mask` is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def select_channels(text: str, layouts: Sequence[Layout], name: str = "spw") -> list[Mask]:
    """For each layout, the channels that `text` selects in the `spw` grammar. Errors call the parameter `name`."""
    with _blame(name, text):
        return channel_masks(text, layouts)


def select(selection: Selection, layouts: Sequence[Layout]) -> list[Pick]:
    """What `selection` picks from each layout. Every term must match something among them."""
    if not layouts:
        raise TaskError("there are no spectra")
    with _blame("scan", selection.scan):
        scans = terms.numbers(selection.scan, {layout.scan for layout in layouts})
    with _blame("beam", selection.beam):
        beams = terms.numbers(selection.beam, {beam for layout in layouts for beam in layout.beams})
    with _blame("pol", selection.pol):
        pols = terms.names(selection.pol, list(dict.fromkeys(pol for layout in layouts for pol in layout.pols)))
    with _blame("field", selection.field):
        fields = terms.names(selection.field or "*", field_names(layouts))
    with _blame("intent", selection.intent):
        intents = terms.names(selection.intent or "*", list(dict.fromkeys(layout.intent for layout in layouts)))
    with _blame("timerange", selection.timerange):
        cycles = cycle_masks(selection.timerange, layouts)
    picks = [
        Pick(
            np.array([beam in beams for beam in layout.beams]),
            np.array([pol in pols for pol in layout.pols]),
            in_time & (layout.scan in scans and layout.field in fields and layout.intent in intents),
            in_band,
        )
        for layout, in_time, in_band in zip(layouts, cycles, select_channels(selection.spw, layouts), strict=True)
    ]
    if not any(picks):
        raise TaskError(f"no data match {selection}")
    return picks


def field_names(layouts: Sequence[Layout]) -> list[str]:
    """The fields in the order that gives them their numbers."""
    return list(dict.fromkeys(layout.field for layout in layouts))


def _narrowed(whole: Layout, beams: Ints, pols: Ints, cycles: Ints, channels: slice | Mask) -> Layout:
    by_beam, by_pol = np.ix_(beams, cycles), np.ix_(beams, pols, cycles)
    return replace(
        whole,
        beams=tuple(whole.beams[i] for i in beams),
        pols=tuple(whole.pols[i] for i in pols),
        freq=whole.freq[channels],
        freq_offset=None if whole.freq_offset is None else whole.freq_offset[by_beam],
        mjd=whole.mjd[cycles],
        exposure=whole.exposure[by_beam],
        lon=whole.lon[by_beam],
        lat=whole.lat[by_beam],
        tsys=whole.tsys[by_pol],
        tcal=whole.tcal[by_pol],
        absent=None if whole.absent is None else whole.absent[by_pol],
    )


@contextmanager
def _blame(name: str, text: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise TaskError(f"{name}={text}: {error}") from None
