"""Opening and creating files of spectra, whatever their format."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.formats.base import MAX_SAMPLES, Spectra, blame
from parkes_im.formats.sdfits import FITS_MAGIC, GZIP_MAGIC, Sdfits
from parkes_im.scan import Scan

HDF5_MAGIC = b"\x89HDF"


def _open(path: Path, join: bool, max_samples: int) -> Spectra:
    with path.open("rb") as file:
        magic = file.read(len(FITS_MAGIC))
    if magic.startswith((FITS_MAGIC, GZIP_MAGIC)):
        return Sdfits(path, join, max_samples)
    raise ValueError("not SDFITS, SDHDF or a MeasurementSet" if magic else "the file is empty")


@contextmanager
def open_spectra(path: str | Path, *, join: bool = False, max_samples: int = MAX_SAMPLES) -> Iterator[Spectra]:
    """Open a file of spectra, whose format is told from its content.

    With `join`, consecutive scans of one integration each make one waterfall, under the number of the first.
    No block has more than `max_samples` samples, unless a single integration of one beam does.
    """
    with blame(Path(path)):
        spectra = _open(Path(path), join, max_samples)
    with closing(spectra):
        yield spectra


def _checked(scans: Iterable[Scan], marks: bool) -> Iterator[Scan]:
    for scan in scans:
        if not marks and scan.restored.any():
            raise ValueError("restored samples need a file with marks")
        yield scan


def create(
    path: str | Path, scans: Iterable[Scan], format: str = "atnf", *, history: Sequence[str] = (), marks: bool = True
) -> None:
    """Write a new file, a block at a time, as SDFITS (`atnf` or `gbt`) or a MeasurementSet (`ms`).

    Without `marks` it has no place for restored marks.
    """
    if format not in ("atnf", "gbt", "ms"):
        raise TaskError(f"format: {format!r} is not atnf, gbt or ms")
    blocks = _checked(scans, marks)
    if (first := next(blocks, None)) is None:
        raise TaskError(f"{Path(path).name}: there are no spectra to write")
    blocks = chain([first], blocks)
    del first
    from parkes_im.formats import sdfits_create

    sdfits_create.create(Path(path), blocks, format, history, marks)
