"""A survey's files, cut into parts that are flagged, restored and calibrated one by one, in any process."""

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.base import Spectra
from parkes_im.formats.spectra import open_spectra
from parkes_im.parallel import explain, ordered_map
from parkes_im.pipeline import workdir
from parkes_im.pipeline.stream import Chain, Stage, apply
from parkes_im.pipeline.weighing import Gridded, Weighing
from parkes_im.restoration.stage import Restore
from parkes_im.scan import Layout, Scan
from parkes_im.selection.picks import Pick

PART_SAMPLES, PART_BLOCKS = 2**24, 64  # smaller blocks share a part, up to these limits

Shortcut = Callable[[], Scan] | None  # from `Spectra.reader`


@dataclass(frozen=True)
class File:
    """One version of a file of spectra."""

    path: Path  # absolute
    join: bool
    stamp: tuple[tuple[str, int, int], ...]

    @classmethod
    def of(cls, path: Path, join: bool = False) -> "File":
        path = path.parent.resolve() / path.name  # a link's own name finds its flag file
        beside = (path.with_suffix("") if path.suffix == ".gz" else path).with_suffix(".flag")
        members = sorted(path.rglob("*")) if path.is_dir() else [path, beside]
        found = [(each, each.stat()) for each in members if each.is_file() and each.name != "table.lock"]
        return cls(path, join, tuple((each.name, stat.st_size, stat.st_mtime_ns) for each, stat in found))


class _Reader:
    """Reads blocks. A file that must be indexed to find one stays open, as the next block is likely to be in it."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.RLock(), ExitStack()
        self._open: tuple[File, Spectra] | None = None

    def read(self, file: File, number: int, shortcut: Shortcut) -> Scan:
        scan = shortcut() if shortcut else self._indexed(file, number)
        if File.of(file.path, file.join) != file:
            raise TaskError(f"{file.path}: changed during the run; run again")
        return scan

    def _indexed(self, file: File, number: int) -> Scan:
        with self._lock:
            if not self._open or self._open[0] != file:
                self.close()
                self._open = file, self._stack.enter_context(open_spectra(file.path, join=file.join))
            return self._open[1].read(self._open[1].layouts[number])

    def close(self) -> None:
        with self._lock:
            self._open = None
            self._stack.close()


reader = _Reader()
atexit.register(reader.close)


@dataclass(frozen=True, eq=False)
class Part:
    """Some blocks of a file, and where they are kept once they have been through the stages."""

    file: File
    picks: dict[int, Pick]  # by block number
    shortcuts: dict[int, Shortcut]
    stages: dict[str, Stage[Any]]
    path: Path
    code: str = field(default_factory=workdir.code_digest)

    @property
    def is_due(self) -> bool:
        return bool(self.stages) and not workdir.is_done(self.path)

    def raw(self, number: int) -> Scan:
        return reader.read(self.file, number, self.shortcuts[number])

    def block(self, number: int) -> Scan:
        """As the stages left it."""
        return workdir.load(self.path, f"block{number}") if self.stages else self.raw(number)

    def tallies(self) -> tuple[dict[str, Any], ...]:
        """For each piece of each block, every stage's tally."""
        return workdir.load(self.path, "tallies") if self.stages else ()


def share_out(layouts: Sequence[Layout], picks: Sequence[Pick]) -> Iterator[dict[int, Pick]]:
    """The picked blocks, in runs that the file alone decides."""
    run: dict[int, Pick] = {}
    samples = 0
    for number in (number for number, pick in enumerate(picks) if pick):
        size = int(np.prod(layouts[number].shape))
        if run and (samples + size > PART_SAMPLES or len(run) == PART_BLOCKS):
            yield run
            run, samples = {}, 0
        run[number], samples = picks[number], samples + size
    if run:
        yield run


def process(job: tuple[Part, Weighing | None], cores: int) -> None:
    """Pass a part through its stages, unless that is done, and through any weighing. Keep the results.

    Weighing leaves `weighted{number}` for each block, and `found`: by number, what it found, or why it failed.
    """
    part, weighing = job
    if part.code != workdir.code_digest():
        raise TaskError("its worker has another version of parkes_im; install the same everywhere, and restart Python")
    chain, due = Chain(list(part.stages.values())), part.is_due
    if due and isinstance(restore := part.stages.get("restore"), Restore):
        restore.load()  # torch must be imported before its threads are limited
    done: dict[str, Any] = {}
    weighted: dict[str, Any] = {}

    def work(item: tuple[int, Scan]) -> tuple[list[tuple[Any, ...]], Sequence[Gridded] | str]:
        number, scan = item
        scan, tallies = apply(chain, scan, part.picks[number]) if due else (scan, [])
        if due:
            done[f"block{number}"] = replace(scan, layout=replace(scan.layout, address=None))
        if not weighing:
            return tallies, ()
        try:
            weighted[f"weighted{number}"], found = weighing(number, scan, part.picks[number])
        except Exception as error:
            return tallies, explain(error)
        return tallies, found

    with naming(part.file.path):
        blocks = ((number, part.raw(number) if due else part.block(number)) for number in part.picks)
        tallies, found = zip(*ordered_map(work, blocks, cores), strict=True)
    if due:
        named = [dict(zip(part.stages, piece, strict=True)) for pieces in tallies for piece in pieces]
        workdir.save(part.path, done | {"tallies": named})
    if weighing:
        workdir.save(weighing.path, weighted | {"found": dict(zip(part.picks, found, strict=True))})
