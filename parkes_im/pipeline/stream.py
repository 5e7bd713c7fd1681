"""The one loop: blocks of spectra go from files through a stage, on every core, in bounded memory.

A stage sees only what is selected, one piece of adjacent cycles and channels at a time.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.base import MAX_SAMPLES, Spectra
from parkes_im.formats.spectra import open_spectra
from parkes_im.parallel import ordered_map
from parkes_im.provenance import Processing, history_line
from parkes_im.runtime.call import history, running
from parkes_im.runtime.output import staged
from parkes_im.runtime.progress import progress
from parkes_im.scan import Layout, Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select

T = TypeVar("T")
S = TypeVar("S")
Stage = Callable[[Scan], tuple[Scan, T]]
Unselected = Literal["keep", "flag"]

EVERYTHING = Selection()
BY_BEAM = 2**22


@dataclass(frozen=True)
class Chain:
    """Stages one after another, as one stage whose tally is the tuple of theirs."""

    stages: Sequence[Stage[Any]]

    def __call__(self, scan: Scan) -> tuple[Scan, tuple[Any, ...]]:
        tallies = []
        for stage in self.stages:
            scan, tally = stage(scan)
            tallies.append(tally)
        return scan, tuple(tallies)


def rewrite(
    infile: Path,
    outfile: Path,
    stage: Stage[T],
    summarise: Callable[[list[T]], S],
    *,
    selection: Selection = EVERYTHING,
    unselected: Unselected = "keep",
    marks: bool = False,
    samples: bool = True,
    record: Processing | None = None,
    remark: Callable[[list[T]], str] | None = None,
    together: int = MAX_SAMPLES,
    overwrite: bool = False,
    workers: int = 0,
) -> S:
    """Copy `infile` to `outfile` with its selected data passed through `stage`, and return `summarise(tallies)`.

    `summarise` runs before the output appears, so it may still refuse it. `marks` makes room for restored marks, and
    without `samples` only flags and marks are stored. The stage's `record` goes into the history, and then
    `remark(tallies)`. Beams share a block up to `together` samples: BY_BEAM suits a stage that treats them separately.
    """
    refuse_stride(selection)
    with (
        staged(outfile, overwrite=overwrite, inputs=[infile]) as draft,
        open_spectra(infile, join=selection.joinscans, together=together) as spectra,
    ):
        with naming(infile):
            picks = select(selection, spectra.layouts)

        def work(number: int, scan: Scan) -> tuple[Scan, list[T]]:
            return apply(stage, scan, picks[number], unselected)

        # Unselected blocks go last: if they are flagged, they take the unit that the stage gave the others.
        order = sorted(range(len(picks)), key=lambda number: not picks[number])
        closing_line = (lambda done: remark(list(chain(*done)))) if remark else None
        one_unit = unselected == "flag"
        done = edit(
            spectra,
            draft,
            work,
            order,
            marks=marks,
            samples=samples,
            one_unit=one_unit,
            record=record,
            remark=closing_line,
            workers=workers,
        )
        with naming(infile):
            return summarise(list(chain(*done)))


def edit(
    spectra: Spectra,
    destination: Path,
    work: Callable[[int, Scan], tuple[Scan, T]],
    order: Sequence[int],
    *,
    marks: bool = False,
    samples: bool = True,
    one_unit: bool = False,
    record: Processing | None = None,
    remark: Callable[[list[T]], str] | None = None,
    workers: int = 0,
) -> list[T]:
    """Copy an open file to `destination`, passing the blocks numbered in `order` through `work(number, block)`.

    With `one_unit`, a wholly flagged block takes the unit of the last one that was not.
    """
    tallies, unit = [], None
    jobs = ((spectra.path, (number, spectra.read(spectra.layouts[number]))) for number in order)
    results = map_named(lambda job: work(*job), jobs, len(order), workers, min(map(_breadth, spectra.layouts)))
    with spectra.edit(destination, marks=marks) as editor, closing(results):
        editor.add_history(history())
        if record:
            editor.add_history(history_line(record))
        for scan, tally in results:
            if one_unit and unit is not None and scan.flagged.all():
                scan = replace(scan, layout=replace(scan.layout, unit=unit))
            unit = scan.layout.unit
            editor.write(scan, samples=samples)
            tallies.append(tally)
            del scan  # before the next is read
        if remark:
            editor.add_history(remark(tallies))
    return tallies


def _breadth(layout: Layout) -> int:
    """How many workers can share a block, with a few waterfalls or millions of samples each."""
    nbeam, npol, ncycle, nchan = layout.shape
    return max(min(nbeam * npol, nbeam * npol * ncycle * nchan >> 20) // 4, 1)


def apply(stage: Stage[T], scan: Scan, pick: Pick, unselected: Unselected = "keep") -> tuple[Scan, list[T]]:
    """The block with each picked piece passed through `stage`, and the pieces' tallies."""
    if pick.everything:
        scan, tally = stage(scan)
        return scan, [tally]
    layout, data, tallies = scan.layout, scan.data.copy(), []
    flagged = scan.flagged.copy() if unselected == "keep" else np.ones_like(scan.flagged)
    restored = scan.restored & ~flagged
    for piece in pick.pieces():
        done, tally = stage(piece.cut(scan))
        data[piece.index], flagged[piece.index], restored[piece.index] = done.data, done.flagged, done.restored
        layout = replace(layout, unit=done.layout.unit)
        tallies.append(tally)
    return Scan(layout, data, flagged, restored), tallies


def selected_layouts(paths: Sequence[Path], selection: Selection = EVERYTHING) -> list[tuple[Path, Layout]]:
    """The file and layout of each piece that `blocks` gives, in the same order. No samples are read."""
    return [
        (path, piece.layout(layout))
        for path, (layouts, picks) in zip(paths, plan(paths, selection), strict=True)
        for layout, pick in zip(layouts, picks, strict=True)
        for piece in pick.pieces()
    ]


def plan(paths: Sequence[Path], selection: Selection) -> list[tuple[Sequence[Layout], list[Pick]]]:
    """Each file's layouts, and what is picked from them. A term need match in only one of the files."""
    refuse_stride(selection)
    files = []
    for path in paths:
        with open_spectra(path, join=selection.joinscans) as spectra:
            files.append(spectra.layouts)
    with naming(paths[0] if len(paths) == 1 else f"{paths[0]} and the other inputs"):
        picks = iter(select(selection, [layout for layouts in files for layout in layouts]))
    return [(layouts, [next(picks) for _ in layouts]) for layouts in files]


def blocks(paths: Sequence[Path], selection: Selection = EVERYTHING) -> Iterator[tuple[Path, Scan]]:
    """Each selected piece of each file, with the file's path."""
    planned = [picks for _, picks in plan(paths, selection)] if selection else None
    for number, path in enumerate(paths):
        with open_spectra(path, join=selection.joinscans) as spectra:
            picks = planned[number] if planned else select(selection, spectra.layouts)
            for scan in read_picked(spectra, picks):
                yield path, scan


def read_picked(spectra: Spectra, picks: Sequence[Pick]) -> Iterator[Scan]:
    for layout, pick in zip(spectra.layouts, picks, strict=True):
        if pick.everything:
            yield spectra.read(layout)
        elif pick:
            scan = spectra.read(layout)
            yield from (piece.cut(scan) for piece in pick.pieces())


def map_named(
    function: Callable[[S], T],
    jobs: Iterable[tuple[Path, S]],
    total: int | None = None,
    workers: int = 0,
    breadth: int = 1,
) -> Generator[T, None, None]:
    """`ordered_map` with a progress bar, over jobs that each come with the file to name if they fail."""

    def named(job: tuple[Path, S]) -> T:
        with naming(job[0]):
            return function(job[1])

    with closing(ordered_map(named, jobs, workers, breadth)) as results:
        yield from progress(results, running.get().name, total)


def refuse_stride(selection: Selection) -> None:
    if "^" in selection.spw:
        raise TaskError(f"spw={selection.spw}: this task needs adjacent channels, so it takes no stride")
