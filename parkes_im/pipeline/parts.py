"""A survey's files, cut into parts that are flagged and restored one by one, in any process."""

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
from parkes_im.parallel import ordered_map
from parkes_im.pipeline import workdir
from parkes_im.pipeline.stream import Chain, Stage, apply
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

    def block(self, number: int) -> Scan:
        return workdir.load(self.path, f"block{number}")

    def tallies(self) -> tuple[dict[str, Any], ...]:
        """For each piece of each block, every stage's tally."""
        return workdir.load(self.path, "tallies")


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


def process(part: Part, cores: int) -> None:
    """Pass a part through its stages, and keep the result."""
    if part.code != workdir.code_digest():
        raise TaskError("its worker has another version of parkes_im; install the same everywhere, and restart Python")
    chain = Chain(list(part.stages.values()))

    def work(job: tuple[int, Scan]) -> tuple[Scan, list[tuple[Any, ...]]]:
        number, before = job
        after, tallies = apply(chain, before, part.picks[number])
        return _plain(after), tallies

    with naming(part.file.path):
        jobs = ((number, reader.read(part.file, number, part.shortcuts[number])) for number in part.picks)
        blocks, tallies = zip(*ordered_map(work, jobs, cores), strict=True)
    values: dict[str, Any] = {f"block{number}": block for number, block in zip(part.picks, blocks, strict=True)}
    named = [dict(zip(part.stages, piece, strict=True)) for pieces in tallies for piece in pieces]
    workdir.save(part.path, values | {"tallies": named})


def _plain(scan: Scan) -> Scan:
    return replace(scan, layout=replace(scan.layout, address=None))
