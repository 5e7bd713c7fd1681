"""Rewriting SDFITS in one pass: each row is copied, changed and written once."""

import gzip
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.formats.base import check_marks
from parkes_im.formats.fits_bytes import Bytes, Column, Hdu, Header, Table, copy_bytes, padded, printable, write_at
from parkes_im.formats.rows import Scatter, keep_codes
from parkes_im.formats.sdfits_block import Block
from parkes_im.formats.sdfits_storage import FLAG_COLUMNS, MASK_COLUMNS, Storage
from parkes_im.scan import Ints, Scan


@contextmanager
def fits_output(path: Path) -> Iterator[IO[bytes]]:
    """A file that allows writing anywhere, and ends up compressed if its name says so."""
    if path.suffix != ".gz":
        with path.open("w+b") as file:
            yield file
        return
    with tempfile.TemporaryFile(dir=path.parent) as plain:
        yield plain
        plain.seek(0)
        with gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)


def _as_floats(header: Header, storage: Storage, code: str) -> Column:
    """Declare DATA as plain floating-point numbers, and return its new column."""
    old = storage.data
    form = f"1Q{code}({storage.size.max()})" if old.descriptor else f"{old.repeat}{code}"
    header.remove(*(f"{key}{old.number}" for key in ("TSCAL", "TZERO", "TNULL", "TDISP")))
    header.update({f"TFORM{old.number}": form})
    return Column.parse(old.number, old.offset, form)


class TableCopy:
    """A table of spectra in the output: the input's, with any new columns last and their cells after its heap.

    Integer or scaled DATA becomes floating point, as fills and calibrated values would not fit it.
    """

    def __init__(self, storage: Storage, fd: int, start: int, marks: bool) -> None:
        self.storage, self.start, source = storage, start, storage.table
        header, width, heap = source.header.editable(), source.width, source.end - source.heap
        wanted = [*(storage.flag_columns or [FLAG_COLUMNS[storage.dialect]]), *["RESTORED"] * marks]
        added = [name for name in wanted if name not in source.columns]
        # dysh fails on a column of arrays that it does not know, unless the column declares no length.
        for_dysh = storage.dialect == "gbt" and storage.names_axes
        in_heap = [name for name in added if storage.data.descriptor or (for_dysh and name == "RESTORED")]
        self.places: dict[str, Ints] = {}  # in the heap, for cells that have no place of their own in the input
        columns = dict(source.columns)
        if storage.scaling:
            columns["DATA"] = _as_floats(header, storage, "E" if storage.scaling.dtype == "f4" else "D")
            width += columns["DATA"].width - storage.data.width
        moved = ["DATA"] if storage.scaling and storage.data.descriptor else []
        for name in dict.fromkeys((*moved, *storage.crowded, *in_heap)):
            sizes = columns[name].nbytes(storage.size) if name in columns else storage.size
            self.places[name] = heap + np.cumsum(sizes) - sizes
            heap += int(sizes.sum())
        for number, name in enumerate(added, header.count("TFIELDS") + 1):
            form = f"{storage.data.repeat}B"
            if name in in_heap:
                form = ("1PB" if heap < 2**31 else "1QB") + ("" if for_dysh else f"({storage.size.max()})")
            header.update({"TFIELDS": number, f"TTYPE{number}": name, f"TFORM{number}": form})
            if name not in in_heap and "(" in (shape := str(header.get(f"TDIM{storage.data.number}"))):
                header.update({f"TDIM{number}": shape})
            width += Column.parse(number, width, form).width
        gap = source.heap - source.start - source.width * source.nrow
        sizes_now = {"NAXIS1": width, "PCOUNT": gap + heap, "THEAP": width * source.nrow + gap}
        header.update({key: size for key, size in sizes_now.items() if header.get(key, size) != size})
        self.table = Table(fd, header, start + header.size(spare=not storage.has_unit))
        self.end = self.table.start + padded(self.table.end - self.table.start)
        copy_bytes(source.fd, source.heap - gap, source.end - source.heap + gap, fd, self.table.heap - gap)

    def widen(self, rows: Ints, records: Bytes) -> Bytes:
        if self.storage.scaling:
            was, now = self.storage.data, self.table.columns["DATA"]
            room = np.zeros((rows.size, now.width), "u1")
            records = np.hstack([records[:, : was.offset], room, records[:, was.offset + was.width :]])
        if self.table.width > records.shape[1]:
            old, records = records, np.empty((rows.size, self.table.width), "u1")
            records[:, : old.shape[1]], records[:, old.shape[1] :] = old, 0
        for name, places in self.places.items():
            column = self.table.columns[name]
            column.descriptors(column.within(records))[:] = np.c_[self.storage.size[rows], places[rows]]
        return records

    def set_unit(self, records: Bytes, unit: str) -> None:
        key = self.storage.unit_key
        if column := self.table.columns.get(key):
            text = printable(unit).ljust(column.repeat).encode()
            if len(text) > column.width:
                raise TaskError(f"the unit {unit!r} is too long for the file's {key} column")
            column.within(records)[:] = np.frombuffer(text, "u1")
        else:
            self.table.header.update({key: unit})


class SdfitsEditor:
    """Copies the HDUs of the file `source` to the file `fd`; see `Editor`."""

    def __init__(
        self, source: int, hdus: list[Hdu], storages: dict[int, Storage], blocks: dict[Any, Block], fd: int, marks: bool
    ) -> None:
        self._source, self._hdus, self._storages, self._blocks = source, hdus, storages, blocks
        self._fd, self._marks = fd, marks
        self._primary = hdus[0].header.editable()
        self._room = 0  # for the primary header; fixed at the first write
        self._spare = 0  # cards
        self._copies: dict[int, TableCopy] = {}
        self._written: set[Any] = set()
        self._lock = threading.Lock()

    def add_history(self, line: str) -> None:
        self._primary.add_history(line)
        self._spare = 4  # a task may add a short line when it ends, which should not move the whole file

    def _lay_out(self) -> None:
        """Give every HDU its place, and copy all but the rows of spectra."""
        source, size, last = self._source, os.fstat(self._source).st_size, self._hdus[-1].end
        self._room = at = self._primary.size(spare=self._spare)
        for number, hdu in enumerate(self._hdus):
            if number in self._storages:
                self._copies[number] = TableCopy(self._storages[number], self._fd, at, self._marks)
                at = self._copies[number].end
            else:
                start = hdu.start if number else hdu.data_start
                copy_bytes(source, start, min(hdu.end, size) - start, self._fd, at)
                at += hdu.end - start
        copy_bytes(source, last, trailing := max(size - last, 0), self._fd, at)
        self._size = at + trailing

    def write(self, scan: Scan, *, samples: bool = True) -> None:
        with self._lock:
            if not self._room:
                self._lay_out()
        block = self._blocks[scan.layout.address]
        copy, scatter, had = self._copies[block.hdu], Scatter(block.grid), block.table.columns
        table, unit = copy.table, block.layout.unit
        check_marks(scan, "RESTORED" in table.columns)
        samples = samples or bool(block.scaling) or "DATA" in copy.places
        for part, records in block.chunks(scatter):
            new = {"DATA": scatter.take(scan.data, part)} if samples else {}
            for name in MASK_COLUMNS:
                if name in table.columns:
                    new[name] = scatter.take(scan.restored if name == "RESTORED" else scan.flagged, part)
                if name in had:
                    stored = block.cells(name, records)
                    new[name] = keep_codes(stored, new[name] | (stored != 0) if name == "RESTORED" else new[name])
            records = copy.widen(scatter.rows[part], records)
            for name, cells in new.items():
                table.store(table.columns[name], records, block.flatten(cells))
            if scan.layout.unit != unit:
                copy.set_unit(records, scan.layout.unit)
            table.write_rows(scatter.rows[part], records)
        self._written.add(scan.layout.address)

    def finish(self) -> None:
        for address, block in self._blocks.items():
            if address not in self._written:
                self.write(block.read(flag_nonfinite=False), samples=False)
        for copy in self._copies.values():
            write_at(self._fd, copy.table.header.encode(copy.table.start - copy.start), copy.start)
        os.ftruncate(self._fd, self._size)
        primary = self._primary.encode(self._room)
        if len(primary) > self._room:
            copy_bytes(self._fd, self._room, self._size - self._room, self._fd, len(primary))
        write_at(self._fd, primary, 0)
