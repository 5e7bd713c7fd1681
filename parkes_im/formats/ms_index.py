"""What the rows of a MeasurementSet hold, from its subtables, and how they fall into blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats import casa_tables as casa
from parkes_im.formats import rows as tabular
from parkes_im.formats.base import Limits, check_channels
from parkes_im.formats.casa_tables import is_filled, subtable
from parkes_im.formats.conventions import DAY_S
from parkes_im.formats.rows import label, members
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Site
from parkes_im.telescopes import site_of

SCALARS = (
    "TIME", "EXPOSURE", "INTERVAL", "ANTENNA1", "ANTENNA2", "FEED1", "FEED2", "DATA_DESC_ID", "SCAN_NUMBER", "FIELD_ID",
    "STATE_ID", "OBSERVATION_ID",
)  # fmt: skip
SAME_TIME_S = 1e-3
TIME_SCALES = {"TAI": "tai", "IAT": "tai", "TDT": "tt", "TT": "tt", "TDB": "tdb"}

Columns = dict[str, NDArray[Any]]


def _lookup(main: Any, name: str, column: str, ids: Ints, default: Any) -> NDArray[Any]:
    """A subtable's value for each id, or the default where the id leads nowhere."""
    values: list[Any] = []
    if name in main.keywordnames():
        with subtable(main, name) as table:
            values = list(table.getcol(column)) if is_filled(table, column) else []
    choices = np.array([*values, default], object if isinstance(default, str) else None)
    return choices[np.where((ids >= 0) & (ids < len(values)), ids, len(values))]


def _nearest(known: Floats, wanted: Floats) -> Ints:
    """The place in sorted `known` that is nearest to each of `wanted`."""
    return np.searchsorted((known[1:] + known[:-1]) / 2, wanted)


def _mjd(main: Any, seconds: Floats) -> Floats:
    scale = TIME_SCALES.get(main.getcolkeywords("TIME").get("MEASINFO", {}).get("Ref"))
    if scale is None:
        return seconds / DAY_S
    from astropy.time import Time
    from astropy.utils import iers

    with iers.conf.set_temp("auto_download", False):
        return Time(seconds / DAY_S, format="mjd", scale=scale).utc.mjd


def _directions(pointing: Any) -> tuple[Floats, NDArray[np.object_]]:
    """Each row's [longitude, latitude] in radians, and its frame."""
    count, measure = pointing.nrows(), pointing.getcolkeywords("DIRECTION").get("MEASINFO", {})
    terms = pointing.getcol("DIRECTION").reshape(count, -1, 2)  # some writers transpose a lone pair
    elapsed = (pointing.getcol("TIME") - pointing.getcol("TIME_ORIGIN"))[:, None]
    angles = sum(terms[:, power] * elapsed**power for power in range(terms.shape[1]))
    references = pointing.getcol(measure["VarRefCol"]) if "VarRefCol" in measure else [measure.get("Ref")]
    names = (
        dict(zip(measure.get("TabRefCodes", ()), measure.get("TabRefTypes", ()), strict=True)) or casa.DIRECTION_CODES
    )
    frames = np.array([casa.FRAMES.get(names.get(reference, reference), "") for reference in references], object)
    return np.asarray(angles), np.broadcast_to(frames, count)


def _track(known: Floats, angles: Floats, reach: Floats, wanted: Floats) -> tuple[Floats, Ints]:
    """Angles at the wanted times, and the nearest known time; NaN where the antenna's track is not known."""
    near = _nearest(known, wanted)
    offset = np.abs(known[near] - wanted)
    found = np.where((offset <= reach[near] + SAME_TIME_S)[:, None], angles[near], np.nan)
    if known.size > 1:
        steps, after = np.diff(known), np.searchsorted(known, wanted)
        gap = np.r_[np.inf, steps, np.inf][after]
        between = (gap <= 3 * np.median(steps)) & (offset > SAME_TIME_S)
        lon, lat = angles.T
        axes = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
        x, y, z = (np.interp(wanted[between], known, axis) for axis in axes)
        found[between] = np.c_[np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))]
    return found, near


def _pointing(main: Any, rows: Columns) -> tuple[Floats, NDArray[np.object_]]:
    """Each main row's [longitude, latitude] in degrees, and its frame."""
    time, antenna = rows["TIME"], rows["ANTENNA1"]
    found, frame = np.full((time.size, 2), np.nan), np.full(time.size, "", object)
    if "POINTING" not in main.keywordnames():
        return found, frame
    with subtable(main, "POINTING") as pointing:
        if not is_filled(pointing, "DIRECTION"):
            return found, frame
        known, owner, interval = (pointing.getcol(name) for name in ("TIME", "ANTENNA_ID", "INTERVAL"))
        angles, frames = _directions(pointing)
    # The table names no feed. The Parkes writer adds a row for each spectrum; nothing else tells feeds apart.
    if known.size == time.size and (owner == antenna).all() and (np.abs(known - time) < SAME_TIME_S).all():
        return np.degrees(angles), frames
    for own in members(antenna):
        mine = np.flatnonzero(owner == antenna[own[0]])
        if mine.size and np.ptp(rows["FEED1"][own]) == 0:
            _, first, same = np.unique(known[mine], return_index=True, return_inverse=True)
            ambiguous = np.abs(angles[mine] - angles[mine[first][same]]).max(1) > 1e-5
            angles[mine[first][same[ambiguous]]] = np.nan
            mine = mine[first]
            reach = np.maximum(interval[mine], np.median(rows["INTERVAL"][own])) / 2
            found[own], near = _track(known[mine], angles[mine], reach, time[own])
            frame[own] = frames[mine][near]
    return np.degrees(found), frame


def _receptor_values(syscal: Any, name: str) -> Floats | None:
    """[row, receptor] of Tsys or Tcal in one window, from its own column or else as the median of its spectrum."""
    if is_filled(syscal, name) and syscal.getcell(name, 0).size:
        return syscal.getcol(name)
    if not is_filled(syscal, name := f"{name}_SPECTRUM") or not (size := syscal.getcell(name, 0).size):
        return None
    parts = casa.chunks(syscal.nrows(), size)
    spectra = (syscal.getcol(name, part.start, part.stop - part.start) for part in parts)
    return np.concatenate([np.median(cells[:, :: max(size // 128, 1)], axis=1) for cells in spectra])


def _temperatures(main: Any, rows: Columns, spw: Ints) -> dict[str, Floats]:
    """Tsys and Tcal [row, receptor], from the entry nearest in time."""
    found = {name: np.full((spw.size, 2), np.nan) for name in ("TSYS", "TCAL")}
    if "SYSCAL" not in main.keywordnames():
        return found
    with subtable(main, "SYSCAL") as syscal:
        if not syscal.nrows():
            return found
        keys = np.stack([syscal.getcol(name) for name in ("ANTENNA_ID", "FEED_ID", "SPECTRAL_WINDOW_ID")])
        known, wanted = syscal.getcol("TIME"), np.stack([rows["ANTENNA1"], rows["FEED1"], spw])
        entries = {tuple(keys[:, own[0]]): own[np.argsort(known[own])] for own in members(label(*keys))}
        for own in members(label(*wanted)):
            if (mine := entries.get(tuple(wanted[:, own[0]]))) is not None:
                with syscal.selectrows(mine) as part:
                    for name, values in found.items():
                        if (cells := _receptor_values(part, name)) is not None:
                            values[own] = cells[_nearest(known[mine], rows["TIME"][own])][:, [0, -1]]
    return {name: np.where(values > 0, values, np.nan) for name, values in found.items()}


def _per_pol(values: Floats, grid: Ints, pols: tuple[str, ...]) -> Floats:
    """[beam, pol, cycle] from [row, receptor]; a product of both receptors gets their geometric mean."""
    both = tabular.per_pol(values, grid, 2)
    mean = np.sqrt(both.prod(1))
    return np.stack([both[:, casa.RECEPTORS[pol]] if pol in casa.RECEPTORS else mean for pol in pols], axis=1)


def _rest_frequencies(main: Any) -> dict[int, float]:
    """The first line that SOURCE gives for each window; -1 stands for all."""
    found: dict[int, float] = {}
    if "SOURCE" in main.keywordnames():
        with subtable(main, "SOURCE") as source:
            for row, spw in enumerate(source.getcol("SPECTRAL_WINDOW_ID").tolist() if source.nrows() else ()):
                wanted = spw not in found and is_filled(source, "REST_FREQUENCY", row)
                if wanted and (lines := source.getcell("REST_FREQUENCY", row)).size and lines[0] > 0:
                    found[spw] = float(lines[0])
    return found


def _setups(main: Any, column: str, examples: dict[int, int]) -> Iterator[dict[str, Any]]:
    """The fields of a layout that follow from each DATA_DESC_ID, checked against the row that `examples` gives it."""
    lines = _rest_frequencies(main)
    with (
        subtable(main, "DATA_DESCRIPTION") as descriptions,
        subtable(main, "POLARIZATION") as polarisations,
        subtable(main, "SPECTRAL_WINDOW") as windows,
    ):
        for number, row in examples.items():
            spw, products = (descriptions.getcell(name, number) for name in ("SPECTRAL_WINDOW_ID", "POLARIZATION_ID"))
            codes = polarisations.getcell("CORR_TYPE", products).tolist()
            if unknown := set(codes) - set(casa.CORR_TYPES):
                raise ValueError(f"it has the unknown correlation type {min(unknown)}")
            freq, widths, frame, nchan = (
                windows.getcell(name, spw) for name in ("CHAN_FREQ", "CHAN_WIDTH", "MEAS_FREQ_REF", "NUM_CHAN")
            )
            check_channels(nchan)
            for name in (column, "FLAG"):
                if not (shape := main.getcell(name, row).shape) == (nchan, len(codes)) == (freq.size, len(codes)):
                    raise ValueError(
                        f"its {name} cells have the shape {shape}, but window {spw} has {nchan} channels at "
                        f"{freq.size} frequencies and {len(codes)} polarisations; they may have been written transposed"
                    )
            yield {
                "spw": spw,
                "pols": tuple(casa.CORR_TYPES[code] for code in codes),
                "freq": freq,
                "channel_width": float(np.median(np.abs(widths))),
                "specsys": casa.SPECSYS.get(frame, ""),
                "restfreq": lines.get(spw, lines.get(-1, HI_REST_HZ)),
            }


def blocks(main: Any, column: str, join: bool, limits: Limits) -> Iterator[tuple[Ints, dict[str, Any]]]:
    """Each block's row numbers [beam, 1, cycle], and the fields of its layout. Cross-correlations are left out."""
    rows = {name: main.getcol(name) for name in SCALARS}
    auto = np.flatnonzero((rows["ANTENNA1"] == rows["ANTENNA2"]) & (rows["FEED1"] == rows["FEED2"]))
    if not auto.size:
        raise ValueError("it holds no single-dish spectra: it has no autocorrelations")
    angles, frame = (values[auto] for values in _pointing(main, rows))
    rows = {name: values[auto] for name, values in rows.items()}
    descriptions, first, which = np.unique(rows["DATA_DESC_ID"], return_index=True, return_inverse=True)
    setups = list(_setups(main, column, dict(zip(descriptions.tolist(), auto[first].tolist(), strict=True))))
    size = np.array([setup["freq"].size * len(setup["pols"]) for setup in setups])[which]
    temperatures = _temperatures(main, rows, np.array([setup["spw"] for setup in setups])[which])
    mjd, state = _mjd(main, rows["TIME"]), rows["STATE_ID"]
    beam = rows["ANTENNA1"] * (rows["FEED1"].max() + 1) + rows["FEED1"] + 1
    keys = {
        "frame": frame,
        "field": _lookup(main, "FIELD", "NAME", rows["FIELD_ID"], ""),
        "intent": _lookup(main, "STATE", "OBS_MODE", state, ""),
        "telescope": _lookup(main, "OBSERVATION", "TELESCOPE_NAME", rows["OBSERVATION_ID"], ""),
        "diode": (_lookup(main, "STATE", "CAL", state, 0.0) > 0).astype(object),
        "reference": _lookup(main, "STATE", "REF", state, False).astype(object),
    }
    position = _lookup(main, "ANTENNA", "POSITION", rows["ANTENNA1"], np.zeros(3))
    keywords = main.getcolkeywords(column)
    unit = next((str(np.ravel(keywords[name])[0]) for name in casa.UNIT_KEYWORDS if name in keywords), "")
    run, setup = label(rows["OBSERVATION_ID"], rows["SCAN_NUMBER"]), label(which, *keys.values())
    leader = tabular.join_scans(run, setup, beam, mjd) if join else np.arange(run.size)
    for grid in tabular.arrange(label(run[leader], setup), beam, np.zeros_like(beam), mjd, size, limits):
        row = grid.max()
        fields = setups[which[row]] | {name: values[row] for name, values in keys.items()}
        fields |= {name.lower(): _per_pol(values, grid, fields["pols"]) for name, values in temperatures.items()}
        fields |= tabular.coordinates(grid, len(fields["pols"]), beam, mjd, rows["EXPOSURE"], *angles.T)
        site = site_of(fields["telescope"], Site(*position[row].tolist()))
        fields |= {"scan": int(rows["SCAN_NUMBER"][leader[row]]), "unit": unit, "site": site}
        yield np.where(grid == tabular.ABSENT, grid, auto[grid]), fields
