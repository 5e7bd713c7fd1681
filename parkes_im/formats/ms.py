"""Reading and editing MeasurementSets."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats import casa_tables as casa
from parkes_im.formats import ms_index
from parkes_im.formats.base import Limits, blame, check_marks, need_space, report_spread, report_unusable, try_writing
from parkes_im.formats.rows import Scatter, blank, members
from parkes_im.scan import Layout, Mask, Scan

log = logging.getLogger(__name__)

# What a restored sample holds in the other columns that share its flag, and would otherwise show its RFI unflagged.
UNDER_FILLS = {"WEIGHT_SPECTRUM": 0.0, "SIGMA_SPECTRUM": -1.0, "CORRECTED_DATA": np.nan, "DATA": np.nan}
PLAIN_TYPES = {"FLOAT_DATA": "f4", "FLAG": "?"}


class Rows(NamedTuple):
    """Consecutive rows of a table. Their cells are views [row, pol, channel] of casacore's order, channel then pol."""

    table: Any
    start: int
    shape: tuple[int, int, int]
    known: dict[str, tuple[int, int]]  # from `sole_shapes`, as it is slow to ask each cell for its own

    def get(self, name: str) -> NDArray[Any]:
        return self.table.getcol(name, self.start, self.shape[0])

    def fits(self, name: str) -> bool:
        nrow, npol, nchan = self.shape
        if name in self.known:
            return self.known[name] == (npol, nchan)
        return set(self.table.getcolshapestring(name, self.start, nrow)) == {f"[{nchan}, {npol}]"}

    def cells(self, name: str) -> NDArray[Any]:
        if not self.fits(name):  # casacore would misread such cells in tiles, or crash
            raise ValueError(f"its {name} cells do not all have the shape of their spectral window")
        if name not in PLAIN_TYPES:
            return self.get(name).swapaxes(1, 2)
        nrow, npol, nchan = self.shape
        cells = np.empty((nrow, nchan, npol), PLAIN_TYPES[name])
        self.table.getcolnp(name, cells, self.start, nrow)  # it saves a copy
        return cells.swapaxes(1, 2)

    def put(self, name: str, values: NDArray[Any]) -> None:
        stored = np.ascontiguousarray(values.swapaxes(1, 2) if values.ndim == 3 else values)
        self.table.putcol(name, stored, self.start, self.shape[0])


def _take(scatter: Scatter, array: NDArray[Any], part: slice) -> NDArray[Any]:
    """A part of a block as cells."""
    return casa.transposed(scatter.take(array, part), range(array.shape[1])).swapaxes(1, 2)


def _cross_hands(layout: Layout, stored: NDArray[Any]) -> list[int]:
    """The two products that hold a complex number and its conjugate, if there are such."""
    pair = [pol for pol, name in enumerate(layout.pols) if name in ("XY", "YX", "RL", "LR")]
    return (
        sorted(pair, key=lambda pol: layout.pols[pol] in ("YX", "LR"))
        if stored.dtype.kind == "c" and len(pair) == 2
        else []
    )


def _real(stored: NDArray[Any], pair: list[int]) -> NDArray[Any]:
    """Real products: the first cross-hand's real and imaginary parts take the places of the pair."""
    if not pair:
        return stored.real
    values = np.copy(stored.real)
    values[:, pair[1]] = stored[:, pair[0]].imag
    return values


def _complex(values: NDArray[Any], stored: NDArray[Any], pair: list[int]) -> NDArray[Any]:
    """The inverse of `_real`, keeping the stored number wherever its products are unchanged."""
    old, new = _real(stored, pair), values.astype(stored.dtype)
    changed = (values != old) & ~(np.isnan(values) & np.isnan(old))
    if pair:
        new.imag[:, pair[0]] = values[:, pair[1]]
        new[:, pair[1]] = new[:, pair[0]].conj()
    return np.where(_shared(changed, pair), new, stored)


def _shared(mask: Mask, pair: list[int]) -> Mask:
    if pair:
        mask[:, pair] = mask[:, pair].any(1, keepdims=True)
    return mask


class MeasurementSet:
    """An open MeasurementSet; see `Spectra`. Cross-correlations are in no block."""

    format = "ms"

    def __init__(self, path: Path, join: bool, limits: Limits) -> None:
        self.path = path
        casa.check_whole(path)
        with casa.LOCK, ExitStack() as stack:
            self.main = main = stack.enter_context(casa.open_table(path))
            self.column = next((name for name in ("FLOAT_DATA", "DATA") if casa.is_filled(main, name)), "")
            if not self.column:
                raise ValueError("it holds no spectra: it has no rows of FLOAT_DATA or DATA")
            if casa.is_filled(main, "CORRECTED_DATA"):
                log.warning("%s: %s is read, not CORRECTED_DATA; to use that, split it out first", path, self.column)
            self.marked, self._shapes = "RESTORED" in main.colnames(), casa.sole_shapes(main)
            with casa.subtable(main, "HISTORY") as history:
                self.history = list(history.getcol("MESSAGE")) if history.nrows() else []
            used, self.unusable = ms_index.usable_rows(main)
            found = list(ms_index.blocks(main, self.column, used, join, limits))
            stack.pop_all()
        self.grids: dict[Any, Any] = {address: grid for address, (grid, _) in enumerate(found)}
        self.layouts = [
            Layout(**fields, unusable_rows=self.unusable.size, address=address)
            for address, (_, fields) in enumerate(found)
        ]

    def chunks(self, main: Any, layout: Layout) -> Iterator[tuple[Scatter, slice, Rows]]:
        """A part of a block's rows at a time."""
        scatter, (npol, nchan) = Scatter(self.grids[layout.address]), layout.shape[1::2]
        for part in casa.chunks(scatter.rows.size, npol * nchan):
            numbers = scatter.rows[part]
            if numbers[-1] - numbers[0] < numbers.size:
                yield scatter, part, Rows(main, int(numbers[0]), (numbers.size, npol, nchan), self._shapes)
            else:
                with main.selectrows(numbers) as picked:
                    yield scatter, part, Rows(picked, 0, (numbers.size, npol, nchan), self._shapes)

    def read(self, layout: Layout) -> Scan:
        scan = blank(layout, "f4")
        with casa.LOCK, blame(self.path):
            for scatter, part, rows in self.chunks(self.main, layout):
                stored = rows.cells(self.column)
                data = _real(stored, pair := _cross_hands(layout, stored))
                flagged = ~np.isfinite(data) | rows.cells("FLAG")
                flagged[rows.get("FLAG_ROW")] = True
                scatter.put(scan.data, part, data)
                scatter.put(scan.flagged, part, _shared(flagged, pair))
                if self.marked:
                    scatter.put(scan.restored, part, np.logical_and(rows.cells("RESTORED"), ~flagged))
        return scan

    def reader(self, layout: Layout) -> None:
        return None

    def _copy(self, destination: Path) -> None:
        """A copy that shares nothing with the original, even if that is a selection from another table."""
        parts = [Path(name).resolve() for name in self.main.partnames()]
        inside = all(Path(name).resolve().is_relative_to(self.path.resolve()) for name in self.main.getsubtables())
        size = sum(file.stat().st_size for part in parts for file in part.rglob("*"))
        need_space(destination, size + size // 16)
        if parts == [self.path.resolve()] and inside:
            for folder, _, names in os.walk(self.path, followlinks=True):  # a read-only input gives a writable copy
                (target := destination / Path(folder).relative_to(self.path)).mkdir()
                for name in names:
                    shutil.copyfile(Path(folder, name), target / name)
        else:
            try_writing(destination, size)  # casacore aborts if it cannot finish a copy
            self.main.copy(str(destination), deep=True, valuecopy=True).close()

    @contextmanager
    def edit(self, destination: Path, *, marks: bool) -> Iterator["MsEditor"]:
        with casa.LOCK, casa.writing(destination):
            self._copy(destination)
            main = casa.open_table(destination, write=True)
        with ExitStack() as stack:
            stack.enter_context(casa.closing(main))
            with casa.LOCK, casa.writing(destination):
                editor = MsEditor(self, main, destination, marks)
            yield editor
            with casa.LOCK, casa.writing(destination):
                editor.finish()
                stack.close()
        report_spread(self.path, editor.spread)
        report_unusable(self.path, self.unusable.size)

    def close(self) -> None:
        with casa.LOCK:
            self.main.close()


class MsEditor:
    """Changes a copy of a MeasurementSet in place; see `Editor`."""

    def __init__(self, source: MeasurementSet, main: Any, path: Path, marks: bool) -> None:
        self._source, self._main, self._path = source, main, path
        self._marks = marks or source.marked
        self._unmarked = np.full(main.nrows(), marks and not source.marked)  # rows whose marks are not yet defined
        self._history: list[str] = []
        self.spread = 0
        if marks and not source.marked:
            main.addcols(*casa.tiled_column("RESTORED", False, *source.layouts[0].shape[1::2]))

    def add_history(self, line: str) -> None:
        self._history.append(line)

    def write(self, scan: Scan, *, samples: bool = True) -> None:
        check_marks(scan, self._marks)
        source, layout = self._source, scan.layout
        with casa.LOCK, casa.writing(self._path):
            for scatter, part, rows in source.chunks(self._main, layout):
                flagged, pair = _take(scatter, scan.flagged, part), []
                if source.column == "DATA":
                    pair = _cross_hands(layout, stored := rows.cells("DATA"))
                if samples:
                    data = _take(scatter, scan.data, part)
                    rows.put(
                        source.column, _complex(data.astype("f4"), stored, pair) if source.column == "DATA" else data
                    )
                if pair:
                    self.spread += int(np.count_nonzero(flagged[:, pair[0]] != flagged[:, pair[1]]))
                rows.put("FLAG", _shared(flagged, pair))
                if (whole := rows.get("FLAG_ROW")).any():
                    rows.put("FLAG_ROW", whole & flagged.all((1, 2)))
                if self._marks:
                    self._mark(rows, _shared(_take(scatter, scan.restored, part), pair))
                    self._unmarked[scatter.rows[part]] = False
            if layout.unit != source.layouts[0].unit:
                casa.set_unit(self._main, source.column, layout.unit)

    def _mark(self, rows: Rows, restored: Mask) -> None:
        stored = rows.cells("RESTORED").astype(bool) if self._source.marked else np.zeros_like(restored)
        new = restored & ~stored
        if new.any() or not self._source.marked:
            rows.put("RESTORED", restored | stored)
        for name, value in UNDER_FILLS.items() if new.any() else ():
            if name != self._source.column and casa.is_filled(rows.table, name, rows.start) and rows.fits(name):
                rows.put(name, np.where(new, value, rows.cells(name)))

    def finish(self) -> None:
        left = np.flatnonzero(self._unmarked)
        for own in members(self._main.getcol("DATA_DESC_ID")[left]) if left.size else ():
            cell = self._main.getcell("FLAG", int(left[own[0]]))
            for part in casa.chunks(own.size, cell.size):
                with self._main.selectrows(left[own[part]]) as rows:
                    rows.putcol("RESTORED", np.zeros((rows.nrows(), *cell.shape), bool))
        for row in self._source.unusable.tolist():
            self._main.putcell("FLAG_ROW", row, True)
            if casa.is_filled(self._main, "FLAG", row):
                self._main.putcell("FLAG", row, np.ones_like(self._main.getcell("FLAG", row)))
        casa.add_history(self._main, self._history)
