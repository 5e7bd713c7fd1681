"""Reading SDFITS, in the ATNF and GBT dialects."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from parkes_im.formats.base import Limits, report_unusable
from parkes_im.formats.fits_bytes import Table, read_hdus
from parkes_im.formats.gbt_flags import FlagFile
from parkes_im.formats.rows import ABSENT
from parkes_im.formats.sdfits_block import Block
from parkes_im.formats.sdfits_edit import SdfitsEditor, fits_output
from parkes_im.formats.sdfits_index import Index
from parkes_im.formats.sdfits_storage import Storage
from parkes_im.scan import Ints, Layout, Scan

GZIP_MAGIC = b"\x1f\x8b"
FITS_MAGIC = b"SIMPLE  ="


def _uncompressed(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        if file.read(2) != GZIP_MAGIC:
            return path.open("rb")
    with gzip.open(path) as packed:
        if packed.read(len(FITS_MAGIC)) != FITS_MAGIC:
            raise ValueError("it is compressed, but holds no FITS file; unpack it first")
        packed.seek(0)
        plain = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(packed, plain)
    plain.flush()
    return plain


class Sdfits:
    """An open SDFITS file; see `Spectra`."""

    def __init__(self, path: Path, join: bool, limits: Limits) -> None:
        self.path = path
        self._file = _uncompressed(path)
        self.fd = self._file.fileno()
        try:
            self._index(join, limits)
        except BaseException:
            self.close()
            raise

    def _index(self, join: bool, limits: Limits) -> None:
        self.hdus = read_hdus(self.fd)
        tables = {
            number: Table(self.fd, hdu.header, hdu.data_start)
            for number, hdu in enumerate(self.hdus)
            if hdu.header.get("XTENSION") == "BINTABLE"
        }
        tables = {number: table for number, table in tables.items() if "DATA" in table.columns}
        named = {number: table for number, table in tables.items() if table.header.get("EXTNAME") == "SINGLE DISH"}
        if not tables:
            raise ValueError("not SDFITS: it has no binary table with a DATA column")
        indexes = {
            number: Index(table, self.hdus[0].header) for number, table in (named or tables).items() if table.nrow
        }
        if not indexes:
            raise ValueError("it holds no spectra: its table has no rows")
        self.storages: dict[int, Storage] = {number: index.storage for number, index in indexes.items()}
        self.format = next(iter(self.storages.values())).dialect
        self.marked = any("RESTORED" in storage.table.columns for storage in self.storages.values())
        history = [line for hdu in self.hdus for line in hdu.header.history]
        self._flag_file = FlagFile.beside(self.path, history) if self.format == "gbt" else FlagFile()
        self.history = history + self._flag_file.history
        self.blocks: dict[Any, Block] = {}
        unusable, rows_before = sum(int(index.unusable.sum()) for index in indexes.values()), 0
        for hdu, index in indexes.items():
            for grid, fields in index.blocks(join, limits):
                layout = Layout(**fields, unusable_rows=unusable, address=len(self.blocks))
                self.blocks[layout.address] = self._block(hdu, index, grid, layout, rows_before)
            rows_before += index.storage.table.nrow
        self.layouts = [block.layout for block in self.blocks.values() if block.usable]
        if not self.layouts:
            raise ValueError("none of its rows has both a time and a frequency")

    def _block(self, hdu: int, index: Index, grid: Ints, layout: Layout, rows_before: int) -> Block:
        storage, named = index.storage, {}
        if self._flag_file.rules and storage.dialect == "gbt":
            rows = np.where(grid == ABSENT, grid.max(), grid)
            named = {name: values[rows] for name, values in index.rule_fields.items()} | {"RECNUM": rows + rows_before}
        return Block(
            path=self.path, hdu=hdu, table=storage.table, layout=layout, grid=grid, scaling=storage.scaling,
            pol_first=storage.pol_axis < storage.freq_axis, usable=not index.unusable[grid.max()],
            rules=self._flag_file.rules_for(named) if named else [], rule_fields=named,
        )  # fmt: skip

    def read(self, layout: Layout) -> Scan:
        return self.blocks[layout.address].read()

    def reader(self, layout: Layout) -> Callable[[], Scan] | None:
        if not os.path.samestat(os.fstat(self.fd), self.path.stat()):  # it was unpacked
            return None
        return replace(self.blocks[layout.address], path=self.path.absolute()).read_afresh

    @contextmanager
    def edit(self, destination: Path, *, marks: bool) -> Iterator[SdfitsEditor]:
        with fits_output(destination) as file:
            editor = SdfitsEditor(self.fd, self.hdus, self.storages, self.blocks, file.fileno(), marks)
            for line in self._flag_file.history:
                editor.add_history(line)
            yield editor
            editor.finish()
        report_unusable(self.path, self.layouts[0].unusable_rows)

    def close(self) -> None:
        self._file.close()
