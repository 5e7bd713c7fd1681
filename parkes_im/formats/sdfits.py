"""Reading SDFITS, in the ATNF and GBT dialects."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.base import Editor, Limits, blame
from parkes_im.formats.fits_bytes import Bytes, Table, read_hdus
from parkes_im.formats.gbt_flags import read_rules
from parkes_im.formats.rows import Scatter, blank
from parkes_im.formats.sdfits_index import Index
from parkes_im.scan import Ints, Layout, Scan

GZIP_MAGIC = b"\x1f\x8b"
FITS_MAGIC = b"SIMPLE  ="


@dataclass(frozen=True, eq=False)
class Block:
    hdu: int
    index: Index
    grid: Ints  # row numbers [beam, product, cycle]

    @property
    def cell(self) -> tuple[int, int]:
        """The polarisations and channels of one row."""
        row = self.grid.max()
        return int(self.index.npol[row]), int(self.index.nchan[row])

    def chunks(self, scatter: Scatter) -> Iterator[tuple[slice, Bytes]]:
        """A part of the rows at a time, with their bytes."""
        table = self.index.table
        for part in table.chunks(scatter.rows.size, 4 * self.cell[0] * self.cell[1]):
            yield part, table.read_rows(scatter.rows[part])

    def cells(self, name: str, records: Bytes) -> NDArray[Any]:
        """A column as [row, pol, channel]."""
        table, (npol, nchan) = self.index.table, self.cell
        flat = table.cells(table.columns[name], table.columns[name].within(records), npol * nchan)
        if self.index.pol_axis < self.index.freq_axis:
            return flat.reshape(-1, nchan, npol).swapaxes(1, 2)
        return flat.reshape(-1, npol, nchan)

    def flatten(self, cells: NDArray[Any]) -> NDArray[Any]:
        """The inverse of the reshaping in `cells`."""
        return (cells.swapaxes(1, 2) if self.index.pol_axis < self.index.freq_axis else cells).reshape(len(cells), -1)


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
        self.size = os.fstat(self.fd).st_size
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
        primary = self.hdus[0].header
        self.indexes = {number: Index(table, primary) for number, table in (named or tables).items() if table.nrow}
        if not self.indexes:
            raise ValueError("it holds no spectra: its table has no rows")
        self.format = next(iter(self.indexes.values())).dialect
        self.marked = any("RESTORED" in index.table.columns for index in self.indexes.values())
        self.history = [line for hdu in self.hdus for line in hdu.header.history]
        self.rules = read_rules(self.path) if self.format == "gbt" else []
        self.blocks: dict[Any, Block] = {}
        self.layouts: list[Layout] = []
        for number, index in self.indexes.items():
            for grid, fields in index.blocks(join, limits):
                self.blocks[len(self.layouts)] = Block(number, index, grid)
                self.layouts.append(Layout(**fields, address=len(self.layouts)))

    def read(self, layout: Layout, *, flag_nonfinite: bool = True) -> Scan:
        block = self.blocks[layout.address]
        scatter, index = Scatter(block.grid), block.index
        scan = blank(layout, index.data.dtype.newbyteorder("="))
        with blame(self.path):
            for part, records in block.chunks(scatter):
                data = block.cells("DATA", records).astype(scan.data.dtype)
                flagged = ~np.isfinite(data) if flag_nonfinite else np.zeros(data.shape, bool)
                for name in index.flag_columns:
                    flagged |= block.cells(name, records) != 0
                scatter.put(scan.data, part, data)
                scatter.put(scan.flagged, part, flagged)
                if "RESTORED" in index.table.columns:
                    scatter.put(scan.restored, part, (block.cells("RESTORED", records) != 0) & ~flagged)
        if self.rules:
            self._apply_rules(block, scan)
        return scan

    def _apply_rules(self, block: Block, scan: Scan) -> None:
        fields = {name: values[block.grid] for name, values in block.index.rule_fields.items()}
        fields["RECNUM"] = block.grid + sum(index.table.nrow for hdu, index in self.indexes.items() if hdu < block.hdu)
        scans = int(fields["SCAN"].min()), int(fields["SCAN"].max())
        for rule in self.rules:
            if rule.concerns(scans) and (chosen := np.repeat(rule.matches(fields), block.cell[0], axis=1)).any():
                for channels in rule.channels:  # a rule speaks of what was measured, and not of a later fill
                    scan.flagged[..., channels] |= chosen[..., None] & ~scan.restored[..., channels]

    def edit(self, destination: Path, *, marks: bool) -> AbstractContextManager[Editor]:
        from parkes_im.formats.sdfits_edit import edit

        return edit(self, destination, marks)

    def close(self) -> None:
        self._file.close()
