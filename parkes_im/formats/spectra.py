"""Opening and creating files of spectra, whatever their format."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.formats.base import MAX_SAMPLES, Limits, Spectra, blame, check_marks
from parkes_im.formats.sdfits import FITS_MAGIC, GZIP_MAGIC, Sdfits
from parkes_im.scan import Scan

HDF5_MAGIC = b"\x89HDF"


def need_casacore(path: Path) -> None:
    """Say what a MeasurementSet needs, where that is not installed."""
    try:
        import casacore.tables  # noqa: F401
    except ImportError as error:
        raise TaskError(
            f"{path}: a MeasurementSet needs python-casacore, which cannot be imported ({error}); pip has it for Linux "
            "on x86-64, and elsewhere try `conda install -c conda-forge python-casacore`"
        ) from error


def _open(path: Path, join: bool, limits: Limits) -> Spectra:
    if path.is_dir():
        if not (path / "table.dat").is_file():
            raise ValueError("a folder, but not a MeasurementSet")
        need_casacore(path)
        from parkes_im.formats.ms import MeasurementSet

        return MeasurementSet(path, join, limits)
    if path.exists() and not path.is_file():
        raise ValueError("not a regular file")
    with path.open("rb") as file:
        magic = file.read(len(FITS_MAGIC))
    if magic.startswith((FITS_MAGIC, GZIP_MAGIC)):
        return Sdfits(path, join, limits)
    if magic.startswith(HDF5_MAGIC):
        from parkes_im.formats.sdhdf import Sdhdf

        return Sdhdf(path, limits)
    raise ValueError("not SDFITS, SDHDF or a MeasurementSet" if magic else "the file is empty")


@contextmanager
def open_spectra(
    path: str | Path, *, join: bool = False, together: int = MAX_SAMPLES, max_samples: int = MAX_SAMPLES
) -> Iterator[Spectra]:
    """Open a file of spectra, whose format is told from its content, for the length of a `with` block.

    Parameters
    ----------
    path
        SDFITS, which may be gzipped, SDHDF or a MeasurementSet.
    join
        Make one waterfall of consecutive scans of one integration each, under the number of the first.
    together, max_samples
        Beams share a block while it has at most `together` samples. One beam is cut in time only above `max_samples`.

    Yields
    ------
    Spectra
        Its `layouts` describe the blocks, and `read(layout)` gives one as a `Scan`. Opening reads no samples.
    """
    with blame(Path(path)):
        spectra = _open(Path(path), join, Limits(together, max_samples))
    with closing(spectra):
        yield spectra


def _checked(scans: Iterable[Scan], marks: bool) -> Iterator[Scan]:
    for scan in scans:
        check_marks(scan, marks)
        yield scan


def create(
    path: str | Path, scans: Iterable[Scan], format: str = "atnf", *, history: Sequence[str] = (), marks: bool = True
) -> None:
    """Write a new file of spectra, a block at a time.

    Parameters
    ----------
    path
        It is compressed if it is SDFITS and ends in .gz.
    scans
        The blocks, which may come from a generator.
    format
        `atnf` or `gbt`, the dialects of SDFITS, or `ms`, a MeasurementSet.
    history
        Lines to store with them.
    marks
        Whether the file has a place for restored marks.
    """
    if format not in ("atnf", "gbt", "ms"):
        raise TaskError(f"format: {format!r} is not atnf, gbt or ms")
    blocks = _checked(scans, marks)
    if (first := next(blocks, None)) is None:
        raise TaskError(f"{Path(path).name}: there are no spectra to write")
    blocks = chain([first], blocks)
    del first
    if format == "ms":
        need_casacore(Path(path))
        from parkes_im.formats import ms_create

        ms_create.create(Path(path), blocks, history, marks)
    else:
        from parkes_im.formats import sdfits_create

        sdfits_create.create(Path(path), blocks, format, history, marks)
