"""The interface behind which every format of spectra is read and rewritten."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from parkes_im.scan import Layout, Scan


class Editor(Protocol):
    """A copy of a file in which blocks are being replaced."""

    def write(self, scan: Scan) -> None:
        """Store the samples, flags, marks and unit of a block that `read` gave."""

    def add_history(self, line: str) -> None: ...


class Spectra(Protocol):
    """An open file of spectra. Opening it reads no samples."""

    path: Path
    format: str
    history: Sequence[str]
    layouts: Sequence[Layout]  # a scan too large for memory comes as several blocks of a few beams

    def read(self, layout: Layout) -> Scan: ...

    def edit(self, destination: Path, *, marks: bool) -> AbstractContextManager[Editor]:
        """Copy the file to `destination`, with room for flags and, if `marks`, for restored marks."""

    def close(self) -> None: ...
