"""Reading and editing MeasurementSets."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats import casa_tables as casa
from parkes_im.formats import ms_index
from parkes_im.formats.base import Limits, blame, check_marks, need_space, report_spread
from parkes_im.formats.rows import Scatter, blank, members
from parkes_im.scan import Layout, Mask, Scan

# What a restored sample holds in the other columns that share its flag, and would otherwise show its RFI unflagged.
UNDER_FILLS = {"WEIGHT_SPECTRUM": 0.0, "SIGMA_SPECTRUM": -1.0, "CORRECTED_DATA": np.nan, "DATA": np.nan}


def _cells(rows: Any, name: str, layout: Layout) -> NDArray[Any]:
    """A column as [row, pol, channel]."""
    cells = rows.getcol(name).swapaxes(1, 2)
    if cells.shape[1:] != layout.shape[1::2]:
        raise ValueError(f"its {name} cells do not all have the shape of their spectral window")
    return cells


def _put(rows: Any, name: str, cells: NDArray[Any]) -> None:
    rows.putcol(name, casa.transposed(cells, range(cells.shape[1])))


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
    values = np.array(stored.real, order="C")
    if pair:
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
    format = "ms"

    def __init__(self, path: Path, join: bool, limits: Limits) -> None:
        self.path = path
        casa.check_whole(path)
        with casa.LOCK, ExitStack() as stack:
            self.main = main = stack.enter_context(casa.open_table(path))
            self.column = next((name for name in ("FLOAT_DATA", "DATA") if casa.is_filled(main, name)), "")
            if not self.column:
                raise ValueError("it holds no spectra: it has no rows of FLOAT_DATA or DATA")
            self.marked = "RESTORED" in main.colnames()
            with casa.subtable(main, "HISTORY") as history:
                self.history = list(history.getcol("MESSAGE")) if history.nrows() else []
            found = list(ms_index.blocks(main, self.column, join, limits))
            stack.pop_all()
        self.grids: dict[Any, Any] = {address: grid for address, (grid, _) in enumerate(found)}
        self.layouts = [Layout(**fields, address=address) for address, (_, fields) in enumerate(found)]

    def chunks(self, main: Any, layout: Layout) -> Iterator[tuple[Scatter, slice, Any]]:
        """A part of a block's rows at a time, as a table."""
        scatter = Scatter(self.grids[layout.address])
        for part in casa.chunks(scatter.rows.size, len(layout.pols) * layout.freq.size):
            with main.selectrows(scatter.rows[part]) as rows:
                yield scatter, part, rows

    def read(self, layout: Layout) -> Scan:
        scan = blank(layout, "f4")
        with casa.LOCK, blame(self.path):
            for scatter, part, rows in self.chunks(self.main, layout):
                stored = _cells(rows, self.column, layout)
                data = _real(stored, pair := _cross_hands(layout, stored))
                flagged = ~np.isfinite(data)
                flagged |= np.ascontiguousarray(_cells(rows, "FLAG", layout))
                flagged[rows.getcol("FLAG_ROW")] = True
                scatter.put(scan.data, part, data)
                scatter.put(scan.flagged, part, _shared(flagged, pair))
                if self.marked:
                    scatter.put(
                        scan.restored, part, np.array(_cells(rows, "RESTORED", layout), bool, order="C") & ~flagged
                    )
        return scan

    def _copy(self, destination: Path) -> None:
        """A copy that shares nothing with the original, even if that is a selection from another table."""
        parts = [Path(name).resolve() for name in self.main.partnames()]
        inside = all(Path(name).resolve().is_relative_to(self.path.resolve()) for name in self.main.getsubtables())
        size = sum(file.stat().st_size for part in parts for file in part.rglob("*"))
        need_space(destination, size + size // 16)
        if parts == [self.path.resolve()] and inside:
            shutil.copytree(self.path, destination, copy_function=shutil.copyfile)
            for folder in (destination, *destination.rglob("*/")):
                folder.chmod(folder.stat().st_mode | 0o700)
        else:
            self.main.copy(str(destination), deep=True, valuecopy=True).close()

    @contextmanager
    def edit(self, destination: Path, *, marks: bool) -> Iterator["MsEditor"]:
        with casa.LOCK, casa.writing(destination):
            self._copy(destination)
            main = casa.open_table(destination, write=True)
        with main:
            with casa.LOCK, casa.writing(destination):
                editor = MsEditor(self, main, destination, marks)
            yield editor
            with casa.LOCK, casa.writing(destination):
                editor.finish()
        report_spread(self.path, editor.spread)

    def close(self) -> None:
        with casa.LOCK:
            self.main.close()


class MsEditor:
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

    def write(self, scan: Scan) -> None:
        check_marks(scan, self._marks)
        source, layout = self._source, scan.layout
        with casa.LOCK, casa.writing(self._path):
            for scatter, part, rows in source.chunks(self._main, layout):
                data, pair = scatter.take(scan.data, part), []
                if source.column == "DATA":
                    stored = _cells(rows, "DATA", layout)
                    data = _complex(data.astype("f4"), stored, pair := _cross_hands(layout, stored))
                flagged = scatter.take(scan.flagged, part)
                if pair:
                    self.spread += int(np.count_nonzero(flagged[:, pair[0]] != flagged[:, pair[1]]))
                flagged = _shared(flagged, pair)
                _put(rows, source.column, data)
                _put(rows, "FLAG", flagged)
                rows.putcol("FLAG_ROW", rows.getcol("FLAG_ROW") & flagged.all((1, 2)))
                if self._marks:
                    self._mark(rows, _shared(scatter.take(scan.restored, part), pair), layout)
                    self._unmarked[scatter.rows[part]] = False
            if layout.unit != source.layouts[0].unit:
                casa.set_unit(self._main, source.column, layout.unit)

    def _mark(self, rows: Any, restored: Mask, layout: Layout) -> None:
        stored = _cells(rows, "RESTORED", layout) != 0 if self._source.marked else False
        _put(rows, "RESTORED", restored | stored)
        for name, value in UNDER_FILLS.items() if restored.any() else ():
            if name != self._source.column and casa.is_filled(rows, name):
                cells = rows.getcol(name).swapaxes(1, 2)
                if cells.shape == restored.shape:
                    _put(rows, name, np.where(restored & ~np.asarray(stored), value, cells))

    def finish(self) -> None:
        left = np.flatnonzero(self._unmarked)
        for own in members(self._main.getcol("DATA_DESC_ID")[left]) if left.size else ():
            cell = self._main.getcell("FLAG", int(left[own[0]]))
            for part in casa.chunks(own.size, cell.size):
                with self._main.selectrows(left[own[part]]) as rows:
                    rows.putcol("RESTORED", np.zeros((rows.nrows(), *cell.shape), bool))
        casa.add_history(self._main, self._history)
        self._main.flush()
