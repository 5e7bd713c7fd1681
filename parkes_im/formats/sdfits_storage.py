"""How an SDFITS table stores its quantities and its spectra."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.base import check_channels
from parkes_im.formats.fits_bytes import Header, Table
from parkes_im.formats.rows import by_runs, label, lean, members
from parkes_im.scan import Floats, Ints

FLAG_COLUMNS = {"atnf": "FLAGGED", "gbt": "FLAGS"}
MASK_COLUMNS = (*FLAG_COLUMNS.values(), "RESTORED")
AXES = range(1, 5)
LONGITUDES = {
    "RA": "equatorial", "GLON": "galactic", "AZ": "altaz", "HA": "hadec", "ELON": "ecliptic", "SLON": "supergalactic",
    "OLON": "",
}  # fmt: skip


def _decoded(cells: NDArray[Any]) -> NDArray[np.object_]:
    return np.array([cell.split(b"\0")[0].decode("latin-1").strip() for cell in cells.tolist()], object)


class Quantities:
    """A table's values for each row, whether they are columns or keywords."""

    def __init__(self, table: Table, primary: Header, names: Iterable[str]) -> None:
        self.table, self._primary, number = table, primary, table.columns["DATA"].number
        in_heap = [name for name, column in table.columns.items() if column.descriptor]
        self.bytes = table.read_columns([*names, f"TDIM{number}", f"TUNIT{number}", *in_heap])

    def __contains__(self, name: str) -> bool:
        return name in self.bytes or name in self.table.header or name in self._primary

    def _keyword(self, name: str, default: Any) -> Any:
        return self.table.header.get(name, self._primary.get(name, default))

    def lengths(self, name: str) -> Ints:
        column = self.table.columns[name]
        if column.descriptor:
            return column.descriptors(self.bytes[name])[:, 0].astype(int)
        return np.broadcast_to(column.repeat, self.table.nrow)

    def vectors(self, name: str, default: float = np.nan) -> Floats:
        """[row, value], of at most four values."""
        if name not in self.bytes or not (count := min(self.lengths(name).max(), 4)):
            value = self._keyword(name, default)
            return np.broadcast_to(float(default if isinstance(value, str) else value), (self.table.nrow, 1))
        column, header = self.table.columns[name], self.table.header
        if column.code == "A":
            return self.text(name).astype(float)[:, None]
        values = self.table.cells(column, self.bytes[name], count).astype(float)
        return lean(values * header.get(f"TSCAL{column.number}", 1) + header.get(f"TZERO{column.number}", 0))

    def number(self, *names: str, default: float = np.nan) -> Floats:
        """The first of these quantities that the table has."""
        return self.vectors(next((name for name in names if name in self), ""), default)[:, 0]

    def integer(self, name: str, default: int = 0) -> Ints:
        return lean(np.nan_to_num(self.number(name, default=default), nan=default).astype(int))

    def text(self, name: str) -> NDArray[np.object_]:
        if name not in self.bytes or not (length := min(self.lengths(name).max(), 256)):
            value = self._keyword(name, "")
            return np.broadcast_to(
                np.array("FT"[value] if isinstance(value, bool) else str(value), object), self.table.nrow
            )
        column = self.table.columns[name]
        cells = self.table.cells(column, self.bytes[name], length)
        if column.code != "A":
            return np.where(cells[:, 0], "T", "F").astype(object)
        return by_runs(_decoded, cells.view(f"S{length}")[:, 0])

    def year(self) -> Floats:
        """The equinox, from EQUINOX or the older EPOCH, as a number or as text such as J2000; NaN if there is none."""
        name = "EQUINOX" if "EQUINOX" in self else "EPOCH"
        column = self.table.columns.get(name)
        if column.code == "A" if column else isinstance(self._keyword(name, 0), str):
            years = by_runs(np.vectorize(lambda text: float(re.sub(r"[^\d.]", "", text) or 0)), self.text(name))
        else:
            years = self.number(name)
        return np.where(years > 0, years, np.nan)

    def axis_kind(self, axis: int) -> str:
        return self.text(f"CTYPE{axis}")[0].split("-")[0]

    def unit(self, name: str) -> str:
        column = self.table.columns.get(name)
        return str(self.table.header.get(f"TUNIT{column.number}", "")) if column else ""


class Scaling(NamedTuple):
    """How the DATA column's stored numbers become samples."""

    scale: float
    zero: float
    null: int | None
    dtype: str  # the narrower of f4 and f8 that holds every sample exactly

    @classmethod
    def of(cls, table: Table) -> "Scaling | None":
        """None for plain floating-point numbers."""
        column = table.columns["DATA"]
        scale, zero, null = (table.header.get(f"{key}{column.number}") for key in ("TSCAL", "TZERO", "TNULL"))
        scaling = cls(float(1 if scale is None else scale), float(zero or 0), null, "f8")
        if column.code in "ED":
            return None if scaling[:2] == (1, 0) else scaling._replace(null=None)
        if column.code in "BI":
            every = scaling.apply(np.arange(2**16).astype(column.dtype))
            return scaling._replace(dtype="f4") if np.array_equal(every.astype("f4"), every, True) else scaling
        return scaling

    def apply(self, stored: NDArray[Any]) -> Floats:
        values = (stored.astype(float) * self.scale + self.zero).astype(self.dtype)
        return values if self.null is None else np.where(stored == self.null, np.nan, values)


class Storage:
    """The dialect, axes and shapes of a table of spectra."""

    def __init__(self, table: Table, values: Quantities) -> None:
        self.table, self.data = table, table.columns["DATA"]
        check_channels(min(self.data.repeat, 1))
        if self.data.code not in "EDBIJK":
            raise ValueError("its DATA column does not hold real numbers")
        self.scaling = Scaling.of(table)
        kinds = {axis: values.axis_kind(axis) for axis in AXES}
        atnf = kinds[2] == "STOKES" or (not kinds[2] and any(name in values for name in ("FLAGGED", "BEAM", "IF")))
        self.dialect, self.names_axes = "atnf" if atnf else "gbt", "CTYPE1" in values

        def axis(names: Any, default: int) -> int:
            return next((axis for axis in AXES if kinds[axis] in names), default)

        self.freq_axis, self.pol_axis = axis(["FREQ"], 1), axis(["STOKES"], 2 if atnf else 4)
        self.lon_axis = axis(LONGITUDES, 3 if atnf else 2)
        self.lat_axis = axis(["DEC", "GLAT", "EL", "ELAT", "SLAT"], 4 if atnf else 3)
        self.nchan, self.npol = self._shapes(values)
        self.size = lean(self.nchan * self.npol)
        self.flag_columns = [name for name in FLAG_COLUMNS.values() if name in table.columns]
        for name in MASK_COLUMNS:
            if name in table.columns and not self._fits(values, name):
                raise ValueError(f"its {name} column is not shaped like DATA")
        self.crowded = [name for name in ("DATA", *MASK_COLUMNS) if self._lacks_room(values, name)]
        self.unit_key = self._unit_key(values)
        self.has_unit = self.unit_key in values

    def _unit_key(self, values: Quantities) -> str:
        """The column or keyword that holds the unit. ATNF's writer puts it on the column of shapes, if there is one."""
        own, shapes = f"TUNIT{self.data.number}", self.table.columns.get(f"TDIM{self.data.number}")
        misplaced = shapes and own not in values and values.unit(f"TDIM{self.data.number}")
        return f"TUNIT{shapes.number}" if shapes and misplaced else own

    def _lacks_room(self, values: Quantities, name: str) -> bool:
        """Whether a variable-length column has cells that are empty or shared between rows."""
        column = self.table.columns.get(name)
        if not column or not column.descriptor:
            return False
        lengths, places = column.descriptors(values.bytes[name]).T
        return not lengths.all() or not np.diff(np.sort(places)).all()

    def _fits(self, values: Quantities, name: str) -> bool:
        column, lengths = self.table.columns[name], values.lengths(name)
        alike = (lengths == values.lengths("DATA")) | (lengths == self.size)
        return column.code not in "ACM" and bool((alike | (bool(column.descriptor) & (lengths == 0))).all())

    def _shapes(self, values: Quantities) -> tuple[Ints, Ints]:
        dims, lengths = values.text(f"TDIM{self.data.number}"), values.lengths("DATA")
        nchan, npol = np.empty((2, self.table.nrow), int)
        for rows in members(label(dims, lengths)):
            text, length = dims[rows[0]], int(lengths[rows[0]])
            shape = [int(size) for size in re.findall(r"\d+", text)] if "(" in text else []
            if not shape:
                shape = [self.table.header.count(f"MAXIS{axis}", 1) for axis in AXES]
            if math.prod(shape) == 1:  # no shape is given: ATNF files have a Tsys for each polarisation
                products = values.vectors("TSYS").shape[1] if self.dialect == "atnf" else 1
                shape[:] = [1] * 4
                shape[self.freq_axis - 1], shape[self.pol_axis - 1] = length // products, products
            channels, products = ([*shape, 1, 1, 1][axis - 1] for axis in (self.freq_axis, self.pol_axis))
            if not 0 < math.prod(shape) <= length:
                raise ValueError(f"row {rows[0] + 1} has {length} values in DATA, but its shape is {tuple(shape)}")
            if products > 4 or channels * products != math.prod(shape):
                raise ValueError(f"DATA of shape {tuple(shape)} is not 1 to 4 spectra along axis {self.freq_axis}")
            check_channels(channels)
            nchan[rows], npol[rows] = channels, products
        return lean(nchan), lean(npol)
