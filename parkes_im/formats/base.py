"""The interface behind which every format of spectra is read and rewritten."""

import errno
import gzip
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from parkes_im.errors import TaskError
from parkes_im.scan import Layout, Scan

MAX_SAMPLES = 2**25  # in a block; an hour of the Parkes survey, 16 x 2 x 800 x 1080, is one block
MAX_CHANNELS = 2**24  # in a spectrum

log = logging.getLogger(__name__)


class Limits(NamedTuple):
    """The most samples in a block."""

    together: int  # beams share a block up to this size
    alone: int  # one beam is cut in time above this size


class Editor(Protocol):
    """A copy of a file in which blocks are being replaced."""

    def write(self, scan: Scan, *, samples: bool = True) -> None:
        """Store the samples, flags, marks and unit of a block that `read` gave; without `samples`, those stay as read.

        A stored mark is never cleared: a fill that is flagged, and later unflagged, must not pass for a measurement.
        """

    def add_history(self, line: str) -> None: ...


class Spectra(Protocol):
    """An open file of spectra. Opening it reads no samples."""

    path: Path
    format: str  # atnf or gbt (the dialects of SDFITS), ms or sdhdf
    marked: bool  # whether it has restored marks
    history: list[str]
    layouts: list[Layout]  # a scan too large for memory comes as several blocks of a few beams

    def read(self, layout: Layout) -> Scan: ...

    def reader(self, layout: Layout) -> Callable[[], Scan] | None:
        """A small, picklable call that reads the block without indexing the file again, if the format has one."""

    def edit(self, destination: Path, *, marks: bool) -> AbstractContextManager[Editor]:
        """Copy the file to `destination`, with room for flags and, if `marks`, for restored marks.

        Blocks that are not written come out as they went in.
        """

    def close(self) -> None: ...


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Report what goes wrong in reading a file as one line that names it."""
    try:
        yield
    except (OSError, ValueError, LookupError, ArithmeticError, EOFError, RuntimeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error.args[0] if isinstance(error, KeyError) else error)
        if isinstance(error, EOFError):  # from gzip
            cause = "truncated: its compressed data end too soon"
        elif isinstance(error, zlib.error | gzip.BadGzipFile):
            cause = f"damaged: it cannot be unpacked: {cause}"
        elif isinstance(error, RuntimeError | LookupError | ArithmeticError):  # in a library's words, not ours
            cause = f"damaged or incomplete: {cause}"
        raise TaskError(f"{path}: {' '.join(cause.split())}") from error


def need_space(path: Path, nbytes: int) -> None:
    """Fail before casacore meets a full disk, from which it may not recover."""
    if shutil.disk_usage(path.parent).free < 1.05 * nbytes + 2**22:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def try_writing(path: Path, nbytes: int) -> None:
    """Fail if a file of this size cannot be written beside `path`. Unlike `need_space`, this finds a quota too."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as trial:
        reserve(Path(trial.name), nbytes)


def reserve(path: Path, nbytes: int) -> None:
    """Lengthen a file with zeros. HDF5 crashes on a full disk or quota, and gives back what it does not use."""
    with path.open("ab") as file:
        for at in range(0, nbytes, 2**20):
            file.write(bytes(min(nbytes - at, 2**20)))


def check_marks(scan: Scan, marks: bool) -> None:
    if not marks and scan.restored.any():
        raise ValueError("restored samples need a file with marks")


def report_spread(path: Path, count: int) -> None:
    """A task counts flags before the format shares them, so say how many its summary leaves out."""
    if count:
        log.warning("%s: polarisations share a flag, so %d more samples are flagged than are counted", path, count)


def report_unusable(path: Path, count: int) -> None:
    if count:
        log.warning("%s: %d rows have no time or no frequency; they are flagged, and not processed", path, count)


def check_channels(nchan: int) -> None:
    if not 0 < nchan <= MAX_CHANNELS:
        raise ValueError(f"a spectrum has {nchan} channels; 1 to {MAX_CHANNELS} can be read")
