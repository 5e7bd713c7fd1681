"""Reading SDFITS, in the ATNF and GBT dialects."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.base import Editor, Limits, blame
from parkes_im.formats.fits_bytes import Bytes, Table, read_hdus
from parkes_im.formats.gbt_flags import Rule, read_rules
from parkes_im.formats.rows import Scatter, blank
from parkes_im.formats.sdfits_index import Index
from parkes_im.formats.sdfits_storage import FLAG_COLUMNS, Storage
from parkes_im.scan import Ints, Layout, Scan

GZIP_MAGIC = b"\x1f\x8b"
FITS_MAGIC = b"SIMPLE  ="


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """All that it takes to read one block."""

    path: Path
    hdu: int
    table: Table
    layout: Layout
    grid: Ints  # row numbers [beam, product, cycle]
    pol_first: bool  # whether polarisation is the faster axis of a cell
    rules: list[Rule]
    rule_fields: dict[str, Ints]  # shaped like the grid

    @property
    def cell(self) -> tuple[int, int]:
        """The polarisations and channels of one row."""
        return len(self.layout.pols) // self.grid.shape[1], self.layout.freq.size

    def chunks(self, scatter: Scatter) -> Iterator[tuple[slice, Bytes]]:
        """A part of the rows at a time, with their bytes."""
        for part in self.table.chunks(scatter.rows.size, 4 * self.cell[0] * self.cell[1]):
            yield part, self.table.read_rows(scatter.rows[part])

    def cells(self, name: str, records: Bytes) -> NDArray[Any]:
        """A column as [row, pol, channel]."""
        column, (npol, nchan) = self.table.columns[name], self.cell
        flat = self.table.cells(column, column.within(records), npol * nchan)
        return flat.reshape(-1, nchan, npol).swapaxes(1, 2) if self.pol_first else flat.reshape(-1, npol, nchan)

    def flatten(self, cells: NDArray[Any]) -> NDArray[Any]:
        """The inverse of the reshaping in `cells`."""
        return (cells.swapaxes(1, 2) if self.pol_first else cells).reshape(len(cells), -1)

    def read(self, *, flag_nonfinite: bool = True) -> Scan:
        scatter, columns = Scatter(self.grid), self.table.columns
        scan = blank(self.layout, columns["DATA"].dtype.newbyteorder("="))
        with blame(self.path):
            for part, records in self.chunks(scatter):
                data = self.cells("DATA", records).astype(scan.data.dtype)
                flagged = ~np.isfinite(data) if flag_nonfinite else np.zeros(data.shape, bool)
                for name in columns.keys() & FLAG_COLUMNS.values():
                    flagged |= self.cells(name, records) != 0
                scatter.put(scan.data, part, data)
                scatter.put(scan.flagged, part, flagged)
                if "RESTORED" in columns:
                    scatter.put(scan.restored, part, (self.cells("RESTORED", records) != 0) & ~flagged)
        if self.rules:
            self._apply_rules(scan)
        return scan

    def read_afresh(self) -> Scan:
        """`read`, in any process and after the file has been closed."""
        with blame(self.path), self.path.open("rb") as file:
            return replace(self, table=Table(file.fileno(), self.table.header, self.table.start)).read()

    def _apply_rules(self, scan: Scan) -> None:
        fields = self.rule_fields
        scans = int(fields["SCAN"].min()), int(fields["SCAN"].max())
        for rule in self.rules:
            if rule.concerns(scans) and (chosen := np.repeat(rule.matches(fields), self.cell[0], axis=1)).any():
                for channels in rule.channels:  # a rule speaks of what was measured, and not of a later fill
                    scan.flagged[..., channels] |= chosen[..., None] & ~scan.restored[..., channels]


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
        self.storages: dict[int, Storage] = {}
        self.blocks: dict[Any, Block] = {}
        for number, table in (named or tables).items():
            if table.nrow:
                self._add_table(number, Index(table, self.hdus[0].header), join, limits)
        if not self.storages:
            raise ValueError("it holds no spectra: its table has no rows")
        self.format = next(iter(self.storages.values())).dialect
        self.marked = any("RESTORED" in storage.table.columns for storage in self.storages.values())
        self.history = [line for hdu in self.hdus for line in hdu.header.history]
        self.layouts = [block.layout for block in self.blocks.values()]

    def _add_table(self, hdu: int, index: Index, join: bool, limits: Limits) -> None:
        storage, rows_before = index.storage, sum(earlier.table.nrow for earlier in self.storages.values())
        self.storages[hdu], rules = storage, self._rules if storage.dialect == "gbt" else []
        for grid, fields in index.blocks(join, limits):
            named = {name: values[grid] for name, values in index.rule_fields.items()} if rules else {}
            self.blocks[len(self.blocks)] = Block(
                path=self.path, hdu=hdu, table=storage.table, layout=Layout(**fields, address=len(self.blocks)),
                grid=grid, pol_first=storage.pol_axis < storage.freq_axis, rules=rules,
                rule_fields=named | {"RECNUM": grid + rows_before} if rules else {},
            )  # fmt: skip

    @cached_property
    def _rules(self) -> list[Rule]:
        return read_rules(self.path)

    def read(self, layout: Layout) -> Scan:
        return self.blocks[layout.address].read()

    def reader(self, layout: Layout) -> Callable[[], Scan] | None:
        if not os.path.samestat(os.fstat(self.fd), self.path.stat()):  # it was unpacked
            return None
        return replace(self.blocks[layout.address], path=self.path.absolute()).read_afresh

    def edit(self, destination: Path, *, marks: bool) -> AbstractContextManager[Editor]:
        from parkes_im.formats.sdfits_edit import edit

        return edit(self, destination, marks)

    def close(self) -> None:
        self._file.close()
