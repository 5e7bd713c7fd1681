"""What a selection picks from each block, and the cutting and pasting of those parts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Ints, Layout, Mask, Scan
from parkes_im.selection import Selection, terms, times
from parkes_im.selection.channels import channel_masks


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
        stretches = [runs(axis) for axis in (self.beams, self.pols, self.cycles, self.channels)]
        if all(len(found) == 1 for found in stretches):  # slices are many times quicker
            return tuple(found[0] for found in stretches)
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
    return list(Selector(layouts).picks(selection, every=True).values())


class Selector:
    """Some layouts, indexed so that each of many selections costs only as much as the blocks that it may touch."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        if not layouts:
            raise TaskError("there are no spectra")
        self._layouts = layouts
        self._blocks: dict[str, dict[Any, list[int]]] = {"scan": defaultdict(list), "field": defaultdict(list)}
        for name, blocks in self._blocks.items():
            for number, layout in enumerate(layouts):
                blocks[getattr(layout, name)].append(number)
        self._grammars: dict[str, tuple[Callable[[str, Any], set[Any]], list[Any]]] = {
            "scan": (terms.numbers, sorted(self._blocks["scan"])),
            "beam": (terms.numbers, sorted({beam for layout in layouts for beam in layout.beams})),
            "pol": (terms.names, list(dict.fromkeys(pol for layout in layouts for pol in layout.pols))),
            "field": (terms.names, field_names(layouts)),
            "intent": (terms.names, list(dict.fromkeys(layout.intent for layout in layouts))),
        }
        self._read: dict[tuple[str, str], set[Any]] = {}

    def picks(self, selection: Selection, *, every: bool = False) -> dict[int, Pick]:
        """What is picked, by the number of each layout that is touched, or of `every` one."""
        chosen = {name: self._chosen(name, getattr(selection, name)) for name in self._grammars}
        with _blame("timerange", selection.timerange):
            cycles = self._timeline.cycles(selection.timerange) if times.entries(selection.timerange) else None
        numbers = range(len(self._layouts)) if every else self._candidates(chosen, cycles)
        picks = {}
        for number, channels in zip(numbers, self._channels(selection.spw, numbers), strict=True):
            layout = self._layouts[number]
            wanted = all(getattr(layout, name) in chosen[name] for name in ("scan", "field", "intent"))
            picks[number] = Pick(
                np.array([beam in chosen["beam"] for beam in layout.beams]),
                np.array([pol in chosen["pol"] for pol in layout.pols]),
                np.full(layout.mjd.size, wanted) & (cycles is None or cycles.get(number, False)),
                channels,
            )
        if not any(picks.values()):
            raise TaskError(f"no data match {selection}")
        return picks

    @cached_property
    def _timeline(self) -> times.Timeline:
        return times.Timeline(self._layouts)

    def _chosen(self, name: str, text: str) -> set[Any]:
        if (name, text) not in self._read:
            grammar, present = self._grammars[name]
            with _blame(name, text):
                self._read[name, text] = grammar(text, present) if text else set(present)
        return self._read[name, text]

    def _candidates(self, chosen: dict[str, set[Any]], cycles: Collection[int] | None) -> Sequence[int]:
        if cycles is not None:
            return sorted(cycles)
        name = min(self._blocks, key=lambda name: len(chosen[name]) / len(self._blocks[name]))
        return sorted(number for key in chosen[name] for number in self._blocks[name][key])

    def _channels(self, text: str, numbers: Sequence[int]) -> list[Mask]:
        with suppress(TaskError):  # a term that matches none of these may still match another layout
            return select_channels(text, [self._layouts[number] for number in numbers])
        masks = select_channels(text, self._layouts)
        return [masks[number] for number in numbers]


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
