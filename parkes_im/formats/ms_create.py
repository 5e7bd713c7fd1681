"""Writing a new MeasurementSet. Each beam is an antenna, so that CASA can select it and it has its own pointing."""

import hashlib
import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables
from numpy.typing import NDArray

from parkes_im.errors import TaskError
from parkes_im.formats import casa_tables as casa
from parkes_im.formats.base import need_space, try_writing
from parkes_im.formats.casa_tables import append, append_row, subtable
from parkes_im.formats.conventions import DAY_S
from parkes_im.formats.rows import members
from parkes_im.scan import Floats, Ints, Layout, Scan
from parkes_im.telescopes import find_telescope

CORR_CODES = {name: code for code, name in casa.CORR_TYPES.items()}
SPECSYS_CODES = {name: code for code, name in casa.SPECSYS.items()} | {"HELIOCEN": 3}
DIRECTION_CODES = {"icrs": 0, "fk4": 4, "galactic": 8, "altaz": 12}
_EMPTY_BYTES = 2**19
_SAME_TUNING = 1e-3  # channels; spectra of a drifting band that are closer than this share a window

log = logging.getLogger(__name__)


class Ids(dict[Hashable, tuple[int, Layout]]):
    """The rows of a subtable: for each key, its row number and the first block that had it."""

    def of(self, key: Hashable, layout: Layout) -> int:
        return self.setdefault(key, (len(self), layout))[0]

    @property
    def layouts(self) -> list[Layout]:
        return [layout for _, layout in self.values()]


def _telescope(layout: Layout) -> str:
    return known.name if (known := find_telescope(layout.telescope)) else layout.telescope


def _window(layout: Layout) -> Hashable:
    return layout.spw, layout.specsys, layout.channel_width, hashlib.sha256(layout.freq.tobytes()).digest()


def _tunings(layout: Layout, beam: Ints, cycle: Ints) -> Iterator[tuple[Ints, Layout]]:
    """Those of the spectra that share each window, with a layout that has its frequencies."""
    offset = np.zeros(beam.size) if layout.freq_offset is None else layout.freq_offset[beam, cycle]
    steps = np.nan_to_num((offset - offset.min()) // (_SAME_TUNING * layout.channel_width))
    for own in members(steps.astype(int)):
        yield own, replace(layout, freq=layout.freq + np.median(offset[own]))


def _receptors(values: Floats, layout: Layout) -> Floats:
    """[beam, cycle, receptor] from [beam, pol, cycle]."""
    own = {casa.RECEPTORS[name]: pol for pol, name in enumerate(layout.pols) if name in casa.RECEPTORS}
    return np.nan_to_num(np.stack([values[:, own.get(receptor, 0)] for receptor in (0, 1)], axis=2))


def _measure_frames(table: Any, columns: Sequence[str], codes: NDArray[Any]) -> None:
    """Declare the frame of columns of directions: once if it never changes, and else for each row."""
    reference: dict[str, Any] = {"Ref": casa.DIRECTION_CODES[codes[0] if codes.size else 0]}
    if np.unique(codes).size > 1:
        table.addcols(tables.makescacoldesc("DIRECTION_REF", 0))
        table.putcol("DIRECTION_REF", codes)
        known, names = zip(*casa.DIRECTION_CODES.items(), strict=True)
        reference = {"VarRefCol": "DIRECTION_REF", "TabRefTypes": list(names), "TabRefCodes": np.array(known, "u4")}
    for name in columns:
        table.putcolkeyword(name, "MEASINFO", {"type": "direction"} | reference)


def _new_subtable(main: Any, name: str, *more: Any) -> Any:
    description = tables.required_ms_desc(name) | tables.maketabdesc(list(more))
    table = tables.default_ms_subtable(name, f"{main.name()}/{name}", description)
    main.putkeyword(name, table)
    return casa.closing(table)


class Writer:
    def __init__(self, main: Any, marks: bool) -> None:
        self.main, self.marks = main, marks
        self.descriptions, self.windows, self.fields, self.states, self.observations, self.beams = (
            Ids() for _ in range(6)
        )
        self.observed: dict[tuple[int, int], float] = {}  # the rest frequency of each field in each of its windows
        self.tracks: list[Floats] = []  # rows of time, antenna, interval, longitude, latitude and frame
        self.temperatures: list[Floats] = []  # rows of time, antenna, interval, window, Tsys and Tcal

    def add(self, scan: Scan) -> None:
        layout = scan.layout
        if not np.isfinite(layout.mjd).all() or not np.isfinite(layout.freq).all():
            raise TaskError(f"format: a MeasurementSet needs times and frequencies, which scan {layout.scan} lacks")
        if self.windows and layout.unit != (unit := self.windows.layouts[0].unit):
            raise TaskError(
                f"format: a MeasurementSet has one unit, but these spectra are in {unit!r} and {layout.unit!r}"
            )
        pols = sorted(range(len(layout.pols)), key=lambda pol: CORR_CODES[layout.pols[pol]])
        ids = {
            "FIELD_ID": self.fields.of(layout.field, layout),
            "STATE_ID": self.states.of((layout.intent, layout.diode, layout.reference), layout),
            "OBSERVATION_ID": self.observations.of(_telescope(layout), layout),
            "SCAN_NUMBER": layout.scan,
            "PROCESSOR_ID": -1,
        }
        for number in layout.beams:
            self.beams.of(number, layout)
        cycle, beam = np.nonzero(layout.present.any(1).T)
        window, description = np.empty((2, cycle.size), "i4")
        for own, tuned in _tunings(layout, beam, cycle):
            window[own] = number = self.windows.of(_window(tuned), tuned)
            description[own] = self.descriptions.of((number, tuple(layout.pols[pol] for pol in pols)), layout)
            self.observed.setdefault((ids["FIELD_ID"], number), layout.restfreq)
        time, antenna = layout.mjd[cycle] * DAY_S, np.array(layout.beams, "i4")[beam] - 1
        exposure = np.nan_to_num(layout.exposure[beam, cycle])
        arrays = {"FLOAT_DATA": scan.data, "FLAG": scan.flagged} | ({"RESTORED": scan.restored} if self.marks else {})
        for part in casa.chunks(time.size, len(pols) * layout.freq.size):
            count, at = part.stop - part.start, (beam[part], slice(None), cycle[part])
            append(
                self.main, TIME=time[part], TIME_CENTROID=time[part], EXPOSURE=exposure[part], INTERVAL=exposure[part],
                ANTENNA1=antenna[part], ANTENNA2=antenna[part], DATA_DESC_ID=description[part],
                UVW=np.zeros((count, 3)),
                WEIGHT=np.ones((count, len(pols)), "f4"), SIGMA=np.ones((count, len(pols)), "f4"),
                **{name: np.full(count, value, "i4") for name, value in ids.items()},
                **{name: casa.transposed(array[at], pols) for name, array in arrays.items()},
            )  # fmt: skip
        when = np.c_[time, antenna, exposure]
        angles = np.radians([layout.lon[beam, cycle], layout.lat[beam, cycle]]).T
        self.tracks.append(np.c_[when, angles, np.full(time.size, DIRECTION_CODES.get(layout.frame, np.nan))])
        kelvin = [_receptors(values, layout)[beam, cycle] for values in (layout.tsys, layout.tcal)]
        self.temperatures.append(np.c_[when, window, *kelvin])

    def finish(self) -> None:
        casa.set_unit(self.main, "FLOAT_DATA", self.windows.layouts[0].unit)
        time = self.main.getcol("TIME")
        span = np.array([time.min(), time.max()])
        spw = self._write_windows()
        self._write_antennas(span)
        self._write_targets(span, spw)
        self._write_pointing()
        self._write_temperatures(spw)

    def _write_windows(self) -> NDArray[np.int32]:
        """Write the spectral setups, and return each window's row; they keep the order of their old numbers."""
        layouts, seen, rank = self.windows.layouts, Counter[int](), []
        for layout in layouts:
            rank.append((seen[layout.spw], layout.spw))
            seen[layout.spw] += 1
        order = sorted(range(len(rank)), key=rank.__getitem__)
        with subtable(self.main, "SPECTRAL_WINDOW", write=True) as table:
            for layout in (layouts[window] for window in order):
                freq, width = layout.freq, np.full(layout.freq.size, layout.channel_width)
                sense = -1 if freq[-1] < freq[0] else 1
                append_row(
                    table, NUM_CHAN=freq.size, CHAN_FREQ=np.array(freq), CHAN_WIDTH=sense * width, EFFECTIVE_BW=width,
                    RESOLUTION=width, TOTAL_BANDWIDTH=width.sum(), REF_FREQUENCY=freq[0], NET_SIDEBAND=sense,
                    MEAS_FREQ_REF=SPECSYS_CODES.get(layout.specsys, 64), NAME=f"window {layout.spw}",
                )  # fmt: skip
        spw = np.argsort(order).astype("i4")
        keys: list[Any] = list(self.descriptions)
        setups = list(dict.fromkeys(pols for _, pols in keys))
        with subtable(self.main, "POLARIZATION", write=True) as table:
            for pols in setups:
                products = np.array([[hand in "YL" for hand in name * 2][:2] for name in pols], "i4")
                codes = np.array([CORR_CODES[name] for name in pols], "i4")
                append_row(table, NUM_CORR=len(pols), CORR_TYPE=codes, CORR_PRODUCT=products)
        with subtable(self.main, "DATA_DESCRIPTION", write=True) as table:
            for window, pols in keys:
                append_row(table, SPECTRAL_WINDOW_ID=int(spw[window]), POLARIZATION_ID=setups.index(pols))
        return spw

    def _write_antennas(self, span: Floats) -> None:
        beams = {number: layout for number, (_, layout) in self.beams.items()}
        count = max(max(layout.beams) for layout in beams.values())
        with subtable(self.main, "ANTENNA", write=True) as antennas, subtable(self.main, "FEED", write=True) as feeds:
            for antenna in range(count):
                layout = beams.get(antenna + 1, self.beams.layouts[0])
                known = find_telescope(layout.telescope)
                append_row(
                    antennas, NAME=f"BEAM{antenna + 1}", STATION=layout.telescope, TYPE="GROUND-BASED", MOUNT="ALT-AZ",
                    POSITION=np.array(layout.site or (0.0, 0.0, 0.0)), OFFSET=np.zeros(3),
                    DISH_DIAMETER=known.diameter if known else 0.0,
                )  # fmt: skip
                append_row(
                    feeds, ANTENNA_ID=antenna, SPECTRAL_WINDOW_ID=-1, TIME=span.mean(), INTERVAL=1e30, NUM_RECEPTORS=2,
                    BEAM_ID=-1, BEAM_OFFSET=np.zeros((2, 2)), POL_RESPONSE=np.eye(2, dtype="c8"), POSITION=np.zeros(3),
                    POLARIZATION_TYPE=list("RL" if layout.pols[0][0] in "RL" else "XY"), RECEPTOR_ANGLE=np.zeros(2),
                )  # fmt: skip
        with subtable(self.main, "OBSERVATION", write=True) as table:
            for telescope in self.observations:
                append_row(table, TELESCOPE_NAME=telescope, TIME_RANGE=span, LOG=[""], SCHEDULE=[""])

    def _write_targets(self, span: Floats, spw: NDArray[np.int32]) -> None:
        with subtable(self.main, "STATE", write=True) as table:
            for layout in self.states.layouts:
                tcal = np.fmax.reduce(layout.tcal, axis=None)
                diode = float(tcal if tcal > 0 else 1.0) * layout.diode
                append_row(table, OBS_MODE=layout.intent, CAL=diode, SIG=not layout.reference, REF=layout.reference)
        lines = tables.makearrcoldesc("REST_FREQUENCY", 0.0, 1, keywords={"QuantumUnits": ["Hz"]})
        lines["desc"]["keywords"]["MEASINFO"] = {"type": "frequency", "Ref": "LSRK"}
        with subtable(self.main, "FIELD", write=True) as fields, _new_subtable(self.main, "SOURCE", lines) as sources:
            for number, layout in enumerate(targets := self.fields.layouts):
                middle = layout.mjd.size // 2
                centre = np.nan_to_num(np.radians([[layout.lon[0, middle], layout.lat[0, middle]]]))
                append_row(
                    fields, NAME=layout.field, SOURCE_ID=number, TIME=layout.mjd[middle] * DAY_S, DELAY_DIR=centre,
                    PHASE_DIR=centre, REFERENCE_DIR=centre,
                )  # fmt: skip
            for (number, window), restfreq in self.observed.items():
                append_row(
                    sources, SOURCE_ID=number, SPECTRAL_WINDOW_ID=int(spw[window]), NAME=targets[number].field,
                    TIME=span.mean(), INTERVAL=1e30, DIRECTION=fields.getcell("PHASE_DIR", number)[0],
                    PROPER_MOTION=np.zeros(2), NUM_LINES=1, REST_FREQUENCY=np.array([restfreq]),
                )  # fmt: skip
            codes = np.array([DIRECTION_CODES.get(layout.frame, 0) for layout in targets], "i4")
            _measure_frames(fields, ("DELAY_DIR", "PHASE_DIR", "REFERENCE_DIR"), codes)
            _measure_frames(sources, ("DIRECTION",), codes[[number for number, _ in self.observed]])

    def _write_pointing(self) -> None:
        every = np.concatenate(self.tracks)
        known = np.isfinite(every).all(1)
        _, first, same = np.unique(every[known, :2], axis=0, return_index=True, return_inverse=True)
        rows = every[known][first]
        if not np.allclose(rows[same.ravel(), 3:], every[known, 3:], rtol=0, atol=1e-9):
            rows = every  # time does not tell the spectra apart, so each gets its own row
            rows[~known, 3:] = np.nan, np.nan, 0
        time, direction = rows[:, 0].copy(), rows[:, None, 3:5].copy()
        with _new_subtable(self.main, "POINTING") as table:  # the default one's storage is 100 times slower to fill
            append(
                table, TIME=time, TIME_ORIGIN=time, ANTENNA_ID=rows[:, 1].astype("i4"), INTERVAL=rows[:, 2].copy(),
                DIRECTION=direction, TARGET=direction, TRACKING=np.ones(time.size, bool),
            )  # fmt: skip
            _measure_frames(table, ("DIRECTION", "TARGET"), rows[:, 5].astype("i4"))

    def _write_temperatures(self, spw: NDArray[np.int32]) -> None:
        rows = np.concatenate(self.temperatures)
        rows = rows[np.unique(rows[:, [0, 1, 3]], axis=0, return_index=True)[1]]
        kelvin = {"valuetype": "float", "shape": [2], "options": 5, "keywords": {"QuantumUnits": ["K"]}}
        columns = (tables.makearrcoldesc(name, 0.0, **kelvin) for name in ("TSYS", "TCAL"))
        with _new_subtable(self.main, "SYSCAL", *columns) as table:
            append(
                table, TIME=rows[:, 0].copy(), ANTENNA_ID=rows[:, 1].astype("i4"), INTERVAL=rows[:, 2].copy(),
                SPECTRAL_WINDOW_ID=spw[rows[:, 3].astype(int)], TSYS=rows[:, 4:6].astype("f4"),
                TCAL=rows[:, 6:].astype("f4"),
            )  # fmt: skip


def _empty(path: Path, layout: Layout, marks: bool) -> Any:
    values = {"FLOAT_DATA": 0.0, "FLAG": False} | ({"RESTORED": False} if marks else {})
    columns = {name: casa.tiled_column(name, value, *layout.shape[1::2]) for name, value in values.items()}
    managers = {
        f"*{number}": manager | {"COLUMNS": [name]} for number, (name, (_, manager)) in enumerate(columns.items(), 1)
    }
    try_writing(path, _EMPTY_BYTES)  # casacore aborts if it cannot write the empty tables
    return tables.default_ms(str(path), tables.maketabdesc([column for column, _ in columns.values()]), managers)


def create(path: Path, scans: Iterable[Scan], history: Sequence[str], marks: bool) -> None:
    rounded = False
    with ExitStack() as stack:
        writer = None
        for scan in scans:
            need_space(path, 5 * scan.data.size + 1000 * scan.layout.exposure.size)
            rounded |= scan.data.itemsize > 4
            with casa.LOCK, casa.writing(path):
                writer = writer or Writer(stack.enter_context(casa.closing(_empty(path, scan.layout, marks))), marks)
                writer.add(scan)
        assert writer
        with casa.LOCK, casa.writing(path):
            writer.finish()
            casa.add_history(writer.main, history)
            stack.close()
    if rounded:
        log.warning("%s: a MeasurementSet holds single precision, so the float64 samples were rounded", path.name)
