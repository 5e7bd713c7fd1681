"""Reading and editing SDHDF, the format of the Parkes UWL and cryoPAF receivers, in versions 1.9 to 4.0."""

import re
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from parkes_im.errors import TaskError
from parkes_im.formats.base import Limits, blame, check_channels, check_marks, report_spread, report_unusable, reserve
from parkes_im.formats.conventions import DAY_S, HERTZ, iso_to_mjd
from parkes_im.formats.rows import blank, cuts, keep_codes, members, passes, unusable
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan
from parkes_im.telescopes import find_telescope, site_of

PRODUCTS = {"AA": "XX", "BB": "YY", "CR": "XY", "CI": "YX", "AA+BB": "I", "I": "I", "Q": "Q", "U": "U", "V": "V"}
FRAMES = {"topocentric": "TOPOCENT", "barycentric": "BARYCENT", "lsr": "LSRK"}
FLAG_NAMES = "flags", "data_flags", "flag"  # INSPECTA reads only the first, in every version
METADATA_BYTES = 2**20  # the most that an edit adds to the history and the attributes of the file
MAX_COMPRESSION = 2000  # a dataset that claims more bytes than this for each byte of its file is not real


Cycles = slice | Ints


def _text(value: Any) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _attribute(node: Any, name: str, default: str = "") -> str:
    """From version 4.0, an attribute is a record of its description, unit and value."""
    value = np.ravel(node.attrs.get(name, default))[0]
    return _text(value["value"] if isinstance(value, np.void) else value)


def _set_attribute(node: Any, name: str, text: str) -> None:
    old = node.attrs.get(name)
    is_record = isinstance(old, np.ndarray) and old.dtype.names
    node.attrs[name] = (
        _with_row(old, {field: old[field][0] for field in old.dtype.names} | {"value": text})[1:] if is_record else text
    )


def _with_row(table: NDArray[Any], cells: dict[str, Any]) -> NDArray[Any]:
    """A table with one more row, and its text fields widened to hold it."""
    names = table.dtype.names or ()
    cells = {
        name: cell if isinstance(cell, bytes) else cell.encode(errors="backslashreplace")
        for name, cell in cells.items()
    }
    fields = [
        (name, f"S{max(kind.itemsize, len(cells.get(name, b'')))}" if kind.kind == "S" else kind)
        for name, kind in ((name, table.dtype[name]) for name in names)
    ]
    longer = np.zeros(table.size + 1, fields)
    for name in names:
        longer[name][:-1] = table[name]
        if longer.dtype[name].kind in "SO":
            longer[name][-1] = cells.get(name, b"")
    return longer


def _dataset(group: Any, *names: str) -> Any:
    """The first of these datasets that exists, or None; their names changed between versions."""
    dataset = next((group[name] for name in names if name in group), None)
    if dataset is None:
        return None
    if not isinstance(dataset, h5py.Dataset) or dataset.file != group.file or dataset.is_virtual or dataset.external:
        raise ValueError(f"{dataset.name} is not a dataset that the file itself holds")
    if dataset.size * dataset.dtype.itemsize > MAX_COMPRESSION * dataset.file.id.get_filesize():
        raise ValueError(f"damaged: {dataset.name} claims the shape {dataset.shape}, far more than the file holds")
    return dataset


def _table(group: Any, *names: str) -> NDArray[Any]:
    dataset = _dataset(group, *(f"metadata/{name}" for name in names))
    if dataset is None or not dataset.dtype.names:
        raise ValueError(f"not SDHDF: it has no table {group.name.rstrip('/')}/metadata/{names[-1]}")
    return np.ravel(dataset[()])


def _field(table: Any, *names: str, default: Any = np.nan) -> Any:
    return next((table[name] for name in names if name in table.dtype.names), default)


def _degrees(texts: Any, scale: float) -> Floats:
    """Angles from sexagesimal text."""
    angles = np.full(len(texts), np.nan)
    for row, text in enumerate(map(_text, texts)):
        if match := re.fullmatch(r"([+-]?)(\d+):(\d+):(\d+\.?\d*)", text):
            angles[row] = float(f"{match[1]}1") * scale * (int(match[2]) + int(match[3]) / 60 + float(match[4]) / 3600)
    return angles


def _times(dumps: NDArray[Any], header: Any) -> Floats:
    """MJD is rounded to 86 ms, so the start and the elapsed time are used where they agree with it."""
    mjd = np.full(dumps.size, _field(dumps, "MJD") + _field(dumps, "FRACTIONAL_MJD", default=0.0))
    start = _text(_field(header, "UTC_START", default=""))
    fine = iso_to_mjd([f"{start[:10]}T{start[11:]}"]) + _field(dumps, "ELAPSED_TIME") / DAY_S
    return np.where(np.abs(fine - mjd) < 1e-6, fine, mjd)


def _hertz(frequency: Any) -> float:
    return HERTZ.get(_attribute(frequency, "UNIT", "MHz").lower(), np.nan)


def _channels(frequency: Any, dump: int) -> Floats:
    stored = frequency[()] if frequency.ndim == 1 else frequency[min(dump, len(frequency) - 1)]
    freq = stored.astype(float)
    if stored.itemsize == 4 and freq.size > 2:  # single precision jitters by a tenth of a narrow channel
        channel = np.arange(freq.size)
        even = np.polyval(np.polyfit(channel, freq, 1), channel)
        freq = even if np.abs(even - freq).max() <= 2 * np.spacing(stored.max()) else freq
    return freq * _hertz(frequency)


def _width(freq: Floats) -> float:
    return float(np.median(np.abs(np.diff(freq)))) if freq.size > 1 else np.nan


def _index(dataset: Any, cycles: Cycles) -> tuple[Any, ...]:
    """Picks [cycle, pol, channel] from a dataset shaped like the data, and [cycle, channel] from shared flags."""
    return {5: (cycles, 0, ..., 0), 4: (cycles, ..., 0)}.get(dataset.ndim, (cycles,))


def _cells(dataset: Any, cycles: Cycles) -> NDArray[Any]:
    """[pol, cycle, channel], with one polarisation if they share it."""
    cells = dataset[_index(dataset, cycles)]
    return cells[None] if cells.ndim == 2 else cells.swapaxes(0, 1)


def _store(dataset: Any, cycles: Cycles, cells: NDArray[Any]) -> None:
    cells = cells[0] if dataset.ndim == 2 else cells.swapaxes(0, 1)
    dataset[_index(dataset, cycles)] = np.ascontiguousarray(cells, dataset.dtype)


def _shared(mask: Mask, dataset: Any) -> Mask:
    """A mask [pol, cycle, channel] for a dataset: if that has no polarisations, what is set in any is set."""
    return np.any(mask, 0, keepdims=True) if dataset.ndim == 2 else mask


class Band:
    """The datasets of one band of one beam."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.data, self.frequency = (_dataset(group, f"astronomy_data/{name}") for name in ("data", "frequency"))
        if self.data is None or self.frequency is None or self.data.dtype.kind != "f":
            raise ValueError(f"{group.name} lacks its frequencies or floating-point data")
        shape = self.data.shape
        if len(shape) not in (4, 5) or {shape[-1], *shape[1:-3]} != {1} or shape[-2] != self.frequency.shape[-1]:
            raise ValueError(f"{self.data.name} has the shape {shape}, which is not time, pol, frequency and one bin")
        self.ncycle, self.npol, self.nchan = shape[0], shape[-3], shape[-2]
        check_channels(self.nchan)
        masks = dict.fromkeys(mask for name in FLAG_NAMES if (mask := self._mask(name)) is not None)
        self.flags = sorted(masks, key=lambda mask: -mask.ndim)  # any that keeps the polarisations apart comes first
        self.weights, self.restored = self._mask("weights", "data_weights"), self._mask("restored")

    def flagged(self, cycles: Cycles) -> Mask:
        """[pol, cycle, channel]. A shared flag that only repeats one polarisation's does not spread to the others."""
        flagged = _cells(self.flags[0], cycles) != 0
        for mask in self.flags[1:]:
            flagged = flagged | ((_cells(mask, cycles) != 0) & ~_shared(flagged, mask))
        return flagged

    def _mask(self, *names: str) -> Any:
        dataset = _dataset(self.group, *(f"astronomy_data/{name}" for name in names))
        if dataset is not None and dataset.shape not in (self.data.shape, (self.ncycle, self.nchan)):
            raise ValueError(f"{dataset.name} has the shape {dataset.shape}, which does not match its data")
        return dataset

    def growth(self, marks: bool) -> int:
        """The most bytes that an edit adds: new masks, and datasets that are compressed or not yet filled in."""
        held = [dataset for dataset in (self.data, *self.flags, self.weights, self.restored) if dataset is not None]
        moved = sum(own.nbytes for own in held if own.chunks or own.id.get_storage_size() < own.nbytes)
        new = self.ncycle * self.nchan + (marks and self.restored is None) * self.data.size
        return moved + new + 2**13

    def centres(self) -> Floats:
        """[cycle]: a frequency within the band in Hz, which moves as the tuning does."""
        some = np.atleast_2d(self.frequency[..., :: max(self.nchan // 64, 1)])
        centres = np.where((some > 0).all(1), some.mean(1, dtype=float), np.nan) * _hertz(self.frequency)
        return centres[np.minimum(np.arange(self.ncycle), centres.size - 1)]

    def describe(self, header: Any, beam: Any, band: Any) -> tuple[dict[str, Any], dict[str, Floats]]:
        """The fields of a layout that are constant, and those with a value for each cycle."""
        dumps = _table(self.group, "obs_params", "observation_parameters")
        if dumps.size < self.ncycle:
            raise ValueError(f"{self.group.name} has {self.ncycle} integrations, but parameters for {dumps.size}")
        dumps, kind = dumps[: self.ncycle], _text(_field(band, "POL_TYPE", "POLARISATION_TYPE", default=""))
        pols = tuple(PRODUCTS[name] for name in re.findall(r"AA\+BB|AA|BB|CR|CI|[IQUV]", kind))
        if len(pols) != self.npol:
            raise ValueError(f"{self.group.name} has {self.npol} products, which its type {kind!r} does not name")
        telescope, receiver = (_text(_field(header, name, default="")) for name in ("TELESCOPE", "RECEIVER"))
        if find_telescope(f"{telescope} {receiver}") != find_telescope(telescope):  # the receiver has its own beam
            telescope += f" {receiver}"
        frame = _attribute(self.frequency, "FRAME", "topocentric")
        constant = {
            "pols": pols,
            "frame": "icrs",
            "unit": _attribute(self.data, "UNIT"),
            "field": _text(_field(beam, "SOURCE", default="")),
            "intent": _text(_field(header, "OBS_TYPE", "OBSERVATION_TYPE", default="")),
            "specsys": FRAMES.get(frame.lower(), frame.upper()),
            "telescope": telescope,
            "site": site_of(telescope),
        }
        lengths = "DUMP_TIME", "INTEGRATION_TIME", "REQUESTED_INTEGRATION_TIME"
        varying = {"mjd": _times(dumps, header), "exposure": _field(dumps, *lengths, default=_field(band, *lengths))}
        varying["centre"] = self.centres()
        for name, decimal, text, scale in (
            ("lon", "RA_DEG", "RIGHT_ASCENSION", 15),
            ("lat", "DEC_DEG", "DECLINATION", 1),
        ):
            varying[name] = _field(dumps, decimal, default=_degrees(_field(dumps, text, default=[""]), scale))
        return constant, {name: np.full(self.ncycle, values, float) for name, values in varying.items()}


class Sdhdf:
    """An open SDHDF file; see `Spectra`."""

    format = "sdhdf"

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path = path
        self.layouts: list[Layout] = []
        self.bands: dict[str, Band] = {}
        self.blocks: dict[Any, tuple[list[str], Cycles]] = {}  # the band of each beam, and the cycles
        self.unusable: dict[str, Ints] = {}  # each band's cycles that lack a time or frequencies
        with ExitStack() as stack:
            self._file = file = stack.enter_context(h5py.File(path, "r", locking=False))
            header = _table(file, "primary_header")[0]
            self.version = _text(_field(header, "HDR_DEFN_VERSION", "HEADER_DEFINITION_VERSION", default="4.0"))
            self.history = [_history_line(row) for row in _table(file, "history")] if "metadata/history" in file else []
            for (spw, *_), beams in self._gather(header).items():
                self._add_blocks(spw, beams, limits)
            if not self.layouts:
                raise ValueError("it holds no spectra")
            stack.pop_all()
        self.marked = any(band.restored is not None for band in self.bands.values())

    def _gather(self, header: Any) -> dict[Any, list[Any]]:
        """The beams that share each band, with its times and frequencies."""
        together: dict[Any, list[Any]] = {}
        windows: dict[str, int] = {}
        for number, beam in enumerate(_table(self._file, "beam_params", "beam_parameters"), 1):
            label = _text(_field(beam, "LABEL", default=f"beam_{number - 1}"))
            group, digits = self._file[label], re.search(r"\d+$", label)
            for row in _table(group, "band_params", "band_parameters"):
                name = f"{label}/{_text(row['LABEL'])}"
                spw = windows.setdefault(_text(row["LABEL"]), len(windows))
                self.bands[name] = band = Band(self._file[name])
                if band.ncycle:
                    constant, varying = band.describe(header, beam, row)
                    lacking = unusable(varying["mjd"], np.isfinite(varying["centre"]))
                    self.unusable[name] = np.flatnonzero(lacking)
                    freq = _channels(band.frequency, int(lacking.argmin()))
                    axes = tuple(axis.tobytes() for axis in (varying["mjd"], varying["centre"], freq))
                    member = name, int(digits[0]) + 1 if digits else number, constant, varying
                    together.setdefault((spw, band.data.dtype, hash(axes), *constant.values()), []).append(member)
        return together

    def _add_blocks(self, spw: int, beams: list[Any], limits: Limits) -> None:
        name, _, _, first = beams[0]
        band, mjd, centre = self.bands[name], first["mjd"], first["centre"]
        if not (usable := np.setdiff1d(np.arange(band.ncycle), self.unusable[name])).size:
            return
        count = sum(cycles.size for cycles in self.unusable.values())
        jumps = np.abs(np.diff(centre[usable], prepend=0)) > _width(_channels(band.frequency, usable[0])) / 2
        zeros = np.zeros(usable.size, int)
        for stretch in (usable[own] for own in members(passes(np.cumsum(jumps), zeros, zeros, mjd[usable]))):
            freq = _channels(band.frequency, middle := stretch[stretch.size // 2])
            for some, part in cuts(len(beams), stretch.size, band.npol * band.nchan, limits):
                names, numbers, constant, varying = zip(*beams[some], strict=True)
                cycles = stretch[part]
                fields: dict[str, Any] = {name: np.stack([own[name][cycles] for own in varying]) for name in first}
                offset = np.nan_to_num(fields.pop("centre") - centre[middle])
                fields |= constant[0] | {"mjd": mjd[cycles], "freq": freq, "channel_width": _width(freq)}
                fields |= {"freq_offset": offset if offset.any() else None, "unusable_rows": count}
                fields["tsys"] = fields["tcal"] = np.full((len(names), band.npol, cycles.size), np.nan)
                adjacent = cycles[-1] - cycles[0] < cycles.size
                self.blocks[len(self.layouts)] = list(names), slice(cycles[0], cycles[-1] + 1) if adjacent else cycles
                self.layouts.append(Layout(scan=1, spw=spw, beams=numbers, address=len(self.layouts), **fields))

    def read(self, layout: Layout) -> Scan:
        names, cycles = self.blocks[layout.address]
        scan = blank(layout, "f8" if self.bands[names[0]].data.dtype.itemsize > 4 else "f4")
        with blame(self.path):
            for beam, band in enumerate(map(self.bands.__getitem__, names)):
                scan.data[beam] = _cells(band.data, cycles)
                np.invert(np.isfinite(scan.data[beam]), out=scan.flagged[beam])
                if band.flags:
                    scan.flagged[beam] |= band.flagged(cycles)
                if band.restored is not None:
                    scan.restored[beam] = (_cells(band.restored, cycles) != 0) & ~scan.flagged[beam]
        return scan

    def reader(self, layout: Layout) -> None:
        return None

    @contextmanager
    def edit(self, destination: Path, *, marks: bool) -> Iterator["SdhdfEditor"]:
        shutil.copyfile(self.path, destination)  # a copy dataset by dataset would break the dimension scales
        reserve(destination, METADATA_BYTES + sum(band.growth(marks) for band in self.bands.values()))
        with h5py.File(destination, "r+", locking=False) as file:
            yield (editor := SdhdfEditor(self, file, marks))
        if editor.lost_results and not editor.kept_results:
            raise TaskError(
                f"{self.path}: its polarisations share one flag, so those that are flagged would take all the results "
                "with them; select every polarisation, or convert the file to SDFITS"
            )
        report_spread(self.path, editor.spread)
        report_unusable(self.path, self.layouts[0].unusable_rows)

    def close(self) -> None:
        self._file.close()


def _history_line(row: Any) -> str:
    process = _text(_field(row, "PROC", "PROCESS", default=""))
    if process == "parkes_im":
        return _text(_field(row, "PROC_ARGS", "PROCESS_ARGUMENTS", default=""))
    return f"{process}: {_text(_field(row, 'PROC_DESCR', 'PROCESS_DESCRIPTION', default=''))}"


class SdhdfEditor:
    """Changes a copy of an SDHDF file in place; see `Editor`."""

    def __init__(self, source: Sdhdf, file: Any, marks: bool) -> None:
        self._source, self._file = source, file
        self._bands = {name: Band(file[name]) for name in source.bands}
        self.lost_results = self.kept_results = False  # under flags that the polarisations share
        self.spread = 0
        for name, band in self._bands.items():
            group = band.data.parent
            if "flags" not in group:
                if band.flags and band.flags[-1].ndim == 2:
                    group["flags"] = band.flags[-1]  # a second name for the same dataset
                else:
                    shared = band.flagged(slice(None)).any(0) if band.flags else None
                    band.flags.append(group.create_dataset("flags", (band.ncycle, band.nchan), "u1", shared))
            if source.version.startswith(("1", "2")) and "data_flags" not in group:
                group["data_flags"] = group["flags"]  # the name in these versions' definition
            for mask in band.flags:
                for cycle in source.unusable.get(name, ()):
                    mask[cycle] = 1
            if marks and band.restored is None:
                band.restored = group.create_dataset("restored", band.data.shape, "u1", fillvalue=0)

    def write(self, scan: Scan, *, samples: bool = True) -> None:
        names, cycles = self._source.blocks[scan.layout.address]
        for beam, band in enumerate(map(self._bands.__getitem__, names)):
            check_marks(scan, band.restored is not None)
            flagged = scan.flagged[beam]
            shared = _shared(flagged, band.flags[0])
            self.spread += len(flagged) // len(shared) * int(np.count_nonzero(shared)) - int(np.count_nonzero(flagged))
            if samples:
                self._note_results(band, cycles, scan.data[beam], flagged, shared)
                _store(band.data, cycles, scan.data[beam])
            for mask in band.flags:
                _store(mask, cycles, keep_codes(_cells(mask, cycles), _shared(flagged, mask)))
            if (restored := scan.restored[beam]).any():
                stored = _cells(band.restored, cycles) != 0
                _store(band.restored, cycles, stored | _shared(restored, band.restored))
                if band.weights is not None:
                    weights = np.where(_shared(restored, band.weights), 0, _cells(band.weights, cycles))
                    _store(band.weights, cycles, weights)
            if scan.layout.unit != _attribute(band.data, "UNIT"):
                _set_attribute(band.data, "UNIT", scan.layout.unit)

    def _note_results(self, band: Band, cycles: Cycles, data: Floats, own: Mask, shared: Mask) -> None:
        """Note whether new values lie under the flags that only another polarisation set, or beside them."""
        if not self.kept_results:
            results = (_cells(band.data, cycles) != data) & ~own
            self.lost_results |= bool((results & shared).any())
            self.kept_results = bool((results & ~shared).any())

    def add_history(self, line: str) -> None:
        short = {
            "PROC": "parkes_im",
            "PROC_DESCR": "parkes_im task",
            "PROC_ARGS": line,
            "PROC_HOST": socket.gethostname(),
        }
        long = dict(
            zip(("PROCESS", "PROCESS_DESCRIPTION", "PROCESS_ARGUMENTS", "PROCESSING_HOST"), short.values(), strict=True)
        )
        recent = self._source.version[0] >= "4"
        date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ" if recent else "%Y-%m-%d-%H:%M:%S")
        metadata = self._file["metadata"]
        old = metadata.pop("history", None)
        rows = (
            np.empty(0, [(name, "S1") for name in ("DATE", *(long if recent else short))]) if old is None else old[()]
        )
        new = metadata.create_dataset("history", data=_with_row(np.ravel(rows), {"DATE": date} | short | long))
        for name in () if old is None else old.attrs:
            new.attrs.create(name, old.attrs[name], dtype=old.attrs.get_id(name).dtype)
