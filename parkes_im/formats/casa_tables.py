"""What reading, editing and creating a MeasurementSet share: casacore's tables, and its codes."""

import ctypes
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables
from numpy.typing import NDArray

from parkes_im.formats.conventions import DAY_S, UNIX_EPOCH_MJD
from parkes_im.formats.rows import shares
from parkes_im.scan import Floats, Ints

LOCK = threading.RLock()  # casacore is not thread-safe
CHUNK_SAMPLES = 2**18  # in one request: casacore has returned zeros for very large ones

CORR_TYPES = dict(enumerate(("I", "Q", "U", "V", "RR", "RL", "LR", "LL", "XX", "XY", "YX", "YY"), 1))
SPECSYS = dict(
    enumerate(("SOURCE", "LSRK", "LSRD", "BARYCENT", "GEOCENTR", "TOPOCENT", "GALACTOC", "LOCALGRP", "CMBDIPOL"))
)
# casacore's frames in the order of their codes, each with its name in `frames`. Its AZEL has a geocentric vertical.
FRAMES = {
    "J2000": "icrs", "JMEAN": "mean", "JTRUE": "true", "APP": "apparent", "B1950": "fk4", "B1950_VLA": "fk4",
    "BMEAN": "mean", "BTRUE": "true", "GALACTIC": "galactic", "HADEC": "hadec", "AZEL": "altaz geocentric",
    "AZELSW": "altaz geocentric south", "AZELGEO": "altaz", "AZELSWGEO": "altaz south", "JNAT": "icrs",
    "ECLIPTIC": "ecliptic", "MECLIPTIC": "mean ecliptic", "TECLIPTIC": "true ecliptic", "SUPERGAL": "supergalactic",
    "ITRF": "itrf", "TOPO": "apparent", "ICRS": "icrs",
}  # fmt: skip
DIRECTION_CODES = dict(enumerate(FRAMES))
FRAMES |= {"AZELNE": FRAMES["AZEL"], "AZELNEGEO": FRAMES["AZELGEO"]}
UNIT_KEYWORDS = ("UNIT", "QuantumUnits")
RECEPTORS = {"XX": 0, "RR": 0, "YY": 1, "LL": 1}

Columns = dict[str, NDArray[Any]]


def open_table(path: Path | str, *, write: bool = False) -> Any:
    return tables.table(str(path), readonly=not write, ack=False, lockoptions="auto" if write else "usernoread")


def check_whole(path: Path) -> None:
    """casacore reads zeros past the end of a file of arrays, so check each against the length in its header."""
    for file in path.rglob("table.f*i"):
        with file.open("rb") as opened:
            length = opened.read(12)[4:]
        if len(length) < 8 or file.stat().st_size < min(
            int.from_bytes(length, "little"), int.from_bytes(length, "big")
        ):
            raise ValueError(f"truncated: part of {file.relative_to(path)} is missing")


def subtable(main: Any, name: str, *, write: bool = False) -> Any:
    if name not in main.keywordnames():
        raise ValueError(f"not a MeasurementSet: it has no {name} table")
    table = open_table(main.getkeyword(name).removeprefix("Table: "), write=write)
    return closing(table) if write else table


@contextmanager
def closing(table: Any) -> Iterator[Any]:
    """Close a table that is being written. An error in doing so gives way to an earlier one."""
    try:
        yield table
    except BaseException:
        with suppress(RuntimeError):
            _close(table)
        raise
    _close(table)


def _close(table: Any) -> None:
    """A table that cannot be flushed is kept alive for good: its C++ destructor would try again, and abort Python."""
    with LOCK:
        try:
            table.flush()
            table.close()
        except RuntimeError:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
            for file in Path(table.name()).glob("table.f*"):  # open files would hold their space even when deleted
                os.truncate(file, 0)
            raise


def is_filled(table: Any, column: str, row: int = 0) -> bool:
    return column in table.colnames() and table.nrows() > row and table.iscelldefined(column, int(row))


def lookup(main: Any, name: str, column: str, ids: Ints, default: Any) -> NDArray[Any]:
    """A subtable's value for each id, or the default where the id leads nowhere."""
    values: list[Any] = []
    if name in main.keywordnames():
        with subtable(main, name) as table:
            values = list(table.getcol(column)) if is_filled(table, column) else []
    choices = np.array([*values, default], object if isinstance(default, str) else None)
    return choices[np.where((ids >= 0) & (ids < len(values)), ids, len(values))]


def nearest(known: Floats, wanted: Floats) -> Ints:
    """The place in sorted `known` that is nearest to each of `wanted`."""
    return np.searchsorted((known[1:] + known[:-1]) / 2, wanted)


def sole_shapes(table: Any) -> dict[str, tuple[int, int]]:
    """The polarisations and channels of the columns whose storage shows that every row has a cell of that shape."""
    shapes: dict[str, tuple[int, int]] = {}
    for manager in table.getdminfo().values() if table.partnames() == [table.name()] else ():
        match [stack["CubeShape"].tolist() for stack in manager["SPEC"].get("HYPERCUBES", {}).values()]:
            case [[npol, nchan, nrow]] if nrow == table.nrows():
                shapes |= dict.fromkeys(manager["COLUMNS"], (npol, nchan))
    return shapes


def chunks(nrow: int, cell_samples: int) -> list[slice]:
    return shares(nrow, CHUNK_SAMPLES // cell_samples)


def tiled_column(name: str, value: Any, npol: int, nchan: int) -> tuple[Any, dict[str, Any]]:
    """The description and storage of a column [channel, pol] that is read a row at a time."""
    tile = [npol, nchan, max(2**17 // (npol * nchan), 1)]
    kind = "float" if isinstance(value, float) else "boolean"
    description = tables.makearrcoldesc(name, value, 2, [], "TiledShapeStMan", f"Tiled{name}", valuetype=kind)
    return description, {"TYPE": "TiledShapeStMan", "NAME": f"Tiled{name}", "SPEC": {"DEFAULTTILESHAPE": tile}}


def transposed(cells: NDArray[Any], pols: Sequence[int]) -> NDArray[Any]:
    """[row, channel, pol] from [row, pol, channel], a pol at a time as numpy is slow along so short an axis."""
    return np.stack([cells[:, pol] for pol in pols], axis=2)


def set_unit(main: Any, column: str, unit: str) -> None:
    for keyword in [name for name in UNIT_KEYWORDS if name in main.colkeywordnames(column)] or ["UNIT"]:
        main.putcolkeyword(column, keyword, [unit] if keyword == "QuantumUnits" else unit)


def append(table: Any, **columns: Any) -> None:
    """Add rows, given an array or list for each column."""
    start, count = table.nrows(), len(next(iter(columns.values())))
    if count:
        table.addrows(count)
        for name, values in columns.items():
            table.putcol(name, values, start, count)


def append_row(table: Any, **cells: Any) -> None:
    table.addrows(1)
    for name, value in cells.items():
        table.putcell(name, table.nrows() - 1, value)


def add_history(main: Any, lines: Sequence[str]) -> None:
    now = time.time() + UNIX_EPOCH_MJD * DAY_S
    with subtable(main, "HISTORY", write=True) as history:
        for line in lines:
            append_row(
                history, TIME=now, OBSERVATION_ID=-1, MESSAGE=line.encode(errors="backslashreplace").decode(),
                PRIORITY="NORMAL", ORIGIN="parkes_im", APPLICATION="parkes_im", CLI_COMMAND=[""], APP_PARAMS=[""],
            )  # fmt: skip


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make casacore's failures to write look like any other."""
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        if "write error" in cause:  # after a short write casacore quotes the last error, whatever that was
            cause = "could not be written in full; the disk or your quota may be full"
        raise OSError(None, cause, str(path)) from error
