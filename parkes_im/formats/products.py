"""What our FITS products (cubes, C_l tables and transfer functions) have in common."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj

from parkes_im import __version__
from parkes_im.errors import TaskError

FORMAT_VERSION = 1
HISTORY_WIDTH = 70
GOES_ON = "&"


@contextmanager
def open_fits(path: Path | str, *, whole: bool = True) -> Iterator[fits.HDUList]:
    """Open a file, turning whatever a damaged one raises into an error that names it.

    astropy takes a file that was cut short for one with fewer HDUs. That is refused, unless it need not be `whole`.
    """
    try:
        with fits.open(path) as hdus:
            if whole:
                _refuse_truncated(Path(path), hdus)
            yield hdus
    except (OSError, EOFError, zlib.error, LookupError, TypeError, ValueError, fits.VerifyError) as error:
        cause = getattr(error, "strerror", None) or f"damaged, or not the FITS file expected ({error})"
        raise TaskError(f"{path}: {' '.join(cause.split())}") from error


def _refuse_truncated(path: Path, hdus: fits.HDUList) -> None:
    last = hdus[-1].fileinfo()
    end = last["datLoc"] + last["datSpan"]
    # Other programs may leave the last block unpadded.
    least = end if "PIMTYPE" in hdus[0].header else min(end, last["datLoc"] + hdus[-1].size)
    with get_readable_fileobj(str(path.resolve()), "binary") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(min(end, size))
        if size < least or stream.read(4) == b"XTEN":
            raise EOFError("it was cut short")


def new_header(kind: str, history: Iterable[str]) -> fits.Header:
    header = fits.Header({"ORIGIN": f"parkes_im {__version__}", "LONGSTRN": "OGIP 1.0"})
    header["PIMTYPE"] = kind, "kind of product"
    header["PIMVERS"] = FORMAT_VERSION, "version of its format"
    for line in history:
        text = line if line.isascii() and line.isprintable() else line.encode("unicode_escape").decode()
        for start in range(0, len(text), HISTORY_WIDTH):
            end = start + HISTORY_WIDTH
            header.add_history(text[start:end] + GOES_ON * (end < len(text)))
    return header


def read_history(header: fits.Header) -> tuple[str, ...]:
    return tuple("\n".join(header.get("HISTORY", [])).replace(GOES_ON + "\n", "").splitlines())


def check_version(path: Path | str, header: fits.Header) -> None:
    if header.get("PIMVERS", 0) > FORMAT_VERSION:
        raise TaskError(f"{path}: written by a newer release ({header.get('ORIGIN')}); upgrade parkes_im to read it")


def check_product(path: Path | str, header: fits.Header, kind: str, refusal: str) -> None:
    """Refuse a file from a newer release and, with the words `refusal`, one that is not of this kind."""
    check_version(path, header)
    if header.get("PIMTYPE") != kind:
        raise TaskError(f"{path}: {refusal}")


def table(name: str, **columns: Any) -> fits.BinTableHDU:
    """A table from arrays [row, ...], each of which may be paired with its unit."""
    pairs = {key: value if isinstance(value, tuple) else (value, "") for key, value in columns.items()}
    length = len(next(iter(pairs.values()))[0])
    rows = np.empty(length, [(key, values.dtype, values.shape[1:]) for key, (values, _) in pairs.items()])
    for key, (values, _) in pairs.items():
        rows[key] = values
    hdu = fits.BinTableHDU(rows, name=name)
    for key, (_, unit) in pairs.items():
        if unit:
            hdu.columns[key].unit = unit
    return hdu
