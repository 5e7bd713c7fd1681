"""One block of an SDFITS file: its rows, and how they are read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.base import blame
from parkes_im.formats.fits_bytes import Bytes, Table
from parkes_im.formats.gbt_flags import FlagFileRule
from parkes_im.formats.rows import Scatter, blank
from parkes_im.formats.sdfits_storage import FLAG_COLUMNS, Scaling
from parkes_im.scan import Ints, Layout, Scan


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """All that it takes to read one block."""

    path: Path
    hdu: int
    table: Table
    layout: Layout
    grid: Ints  # row numbers [beam, product, cycle]
    pol_first: bool  # whether polarisation is the faster axis of a cell
    scaling: Scaling | None
    usable: bool  # else its rows lack a time or a frequency, and read as flagged
    rules: list[FlagFileRule]  # those that may match it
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
        scan = blank(self.layout, self.scaling.dtype if self.scaling else columns["DATA"].dtype.newbyteorder("="))
        with blame(self.path):
            for part, records in self.chunks(scatter):
                stored = self.cells("DATA", records)
                data = self.scaling.apply(stored) if self.scaling else stored.astype(scan.data.dtype)
                flagged = ~np.isfinite(data) if flag_nonfinite else np.zeros(data.shape, bool)
                for name in columns.keys() & FLAG_COLUMNS.values():
                    flagged |= self.cells(name, records) != 0
                scatter.put(scan.data, part, data)
                scatter.put(scan.flagged, part, flagged)
                if "RESTORED" in columns:
                    scatter.put(scan.restored, part, (self.cells("RESTORED", records) != 0) & ~flagged)
        self._apply_rules(scan)
        return scan if self.usable else scan.with_flags(np.ones_like(scan.flagged))

    def read_afresh(self) -> Scan:
        """`read`, in any process and after the file has been closed."""
        with blame(self.path), self.path.open("rb") as file:
            return replace(self, table=Table(file.fileno(), self.table.header, self.table.start)).read()

    def _apply_rules(self, scan: Scan) -> None:
        for rule in self.rules:
            beam, pol, cycle = np.nonzero(np.repeat(rule.matches(self.rule_fields), self.cell[0], axis=1))
            if beam.size:
                for channels in rule.channels:  # a rule speaks of what was measured, and not of a later fill
                    scan.flagged[beam, pol, cycle, channels] |= ~scan.restored[beam, pol, cycle, channels]
