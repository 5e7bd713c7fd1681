"""What the rows of a MeasurementSet hold, from its subtables, and how they fall into blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats import casa_tables as casa
from parkes_im.formats import rows as tabular
from parkes_im.formats.base import Limits, check_channels
from parkes_im.formats.casa_tables import Columns, is_filled, lookup, nearest, subtable
from parkes_im.formats.conventions import DAY_S
from parkes_im.formats.ms_pointing import pointing
from parkes_im.formats.rows import label, members
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Site
from parkes_im.telescopes import find_telescope, site_of

SCALARS = (
    "TIME", "EXPOSURE", "INTERVAL", "ANTENNA1", "FEED1", "DATA_DESC_ID", "SCAN_NUMBER", "FIELD_ID", "STATE_ID",
    "OBSERVATION_ID",
)  # fmt: skip
TIME_SCALES = {"TAI": "tai", "IAT": "tai", "TDT": "tt", "TT": "tt", "TDB": "tdb"}


def _mjd(main: Any, seconds: Floats) -> Floats:
    scale = TIME_SCALES.get(main.getcolkeywords("TIME").get("MEASINFO", {}).get("Ref"))
    if scale is None:
        return seconds / DAY_S
    from astropy.time import Time
    from astropy.utils import iers

    with iers.conf.set_temp("auto_download", False):
        return Time(seconds / DAY_S, format="mjd", scale=scale).utc.mjd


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
                            values[own] = cells[nearest(known[mine], rows["TIME"][own])][:, [0, -1]]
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


def _bands(setups: list[dict[str, Any]], which: Ints, centres: Floats, run: Ints, *keys: NDArray[Any]) -> Ints:
    """For each row, the setup that names its band: its own, or the first of those that a tuning drifts through.

    A window has one set of frequencies, so Doppler tracking takes many. Windows that one scan uses at the same moment,
    which `keys` tell, are different bands however alike they are.
    """
    kinds = label(np.array([f"{setup['pols']} {setup['specsys']}" for setup in setups]))
    nchan = np.array([setup["freq"].size for setup in setups])
    steps = np.array([setup["freq"][-1] - setup["freq"][0] for setup in setups]) / np.maximum(nchan - 1, 1)
    tuning = tabular.tunings(kinds, centres, steps, nchan)
    if np.unique(tuning).size == len(setups):
        return which
    band = label(run, tuning[which])
    first = np.full(band.max() + 1, len(setups))
    np.minimum.at(first, band, which)
    simultaneous = band[tabular.rank_within(label(band, *keys), which) > 0]
    return np.where(np.isin(band, simultaneous), which, first[band])


def _telescopes(main: Any, rows: Columns) -> NDArray[Any]:
    """Each row's telescope: its observation's, or its antenna's station if that also names the receiver."""
    names = lookup(main, "OBSERVATION", "TELESCOPE_NAME", rows["OBSERVATION_ID"], "")
    stations = lookup(main, "ANTENNA", "STATION", rows["ANTENNA1"], "")
    for own in members(label(rows["OBSERVATION_ID"], rows["ANTENNA1"])):
        dish, receiver = find_telescope(names[own[0]]), find_telescope(stations[own[0]])
        if dish and receiver and dish.name == receiver.name and len(receiver.beams) < len(dish.beams):
            names[own] = stations[own]
    return names


def usable_rows(main: Any) -> tuple[Ints, Ints]:
    """The autocorrelations that can be read, and those that lack a time or frequencies."""
    names = "ANTENNA1", "ANTENNA2", "FEED1", "FEED2"
    antenna1, antenna2, feed1, feed2 = map(main.getcol, names)
    auto = np.flatnonzero((antenna1 == antenna2) & (feed1 == feed2))
    if not auto.size:
        raise ValueError("it holds no single-dish spectra: it has no autocorrelations")
    spw = lookup(main, "DATA_DESCRIPTION", "SPECTRAL_WINDOW_ID", main.getcol("DATA_DESC_ID")[auto], -1)
    with subtable(main, "SPECTRAL_WINDOW") as windows:
        tuned = [
            row for row in range(windows.nrows())
            if is_filled(windows, "CHAN_FREQ", row) and (windows.getcell("CHAN_FREQ", row) > 0).all()
        ]  # fmt: skip
    lacking = tabular.unusable(main.getcol("TIME")[auto] / DAY_S, np.isin(spw, tuned))
    if lacking.all():
        raise ValueError("none of its rows has both a time and a frequency")
    return auto[~lacking], auto[lacking]


def blocks(main: Any, column: str, used: Ints, join: bool, limits: Limits) -> Iterator[tuple[Ints, dict[str, Any]]]:
    """Each block's row numbers [beam, 1, cycle], and the fields of its layout, among the rows `used`."""
    rows: Columns = {name: main.getcol(name)[used] for name in SCALARS} | {"ROW": used}
    descriptions, first, which = np.unique(rows["DATA_DESC_ID"], return_index=True, return_inverse=True)
    setups = list(_setups(main, column, dict(zip(descriptions.tolist(), used[first].tolist(), strict=True))))
    size = np.array([setup["freq"].size * len(setup["pols"]) for setup in setups])[which]
    spw = np.array([setup["spw"] for setup in setups])[which]
    temperatures = _temperatures(main, rows, spw)
    mjd, state, antenna = _mjd(main, rows["TIME"]), rows["STATE_ID"], rows["ANTENNA1"]
    beam, telescope = antenna * (rows["FEED1"].max() + 1) + rows["FEED1"] + 1, _telescopes(main, rows)
    position = lookup(main, "ANTENNA", "POSITION", antenna, np.zeros(3))
    sites = {
        antenna[row]: site_of(telescope[row], Site(*position[row].tolist()))
        for row in np.unique(antenna, return_index=True)[1]
    }
    lon, lat, frame = pointing(main, rows, mjd, spw, sites)
    keys = {
        "frame": frame,
        "field": lookup(main, "FIELD", "NAME", rows["FIELD_ID"], ""),
        "intent": lookup(main, "STATE", "OBS_MODE", state, ""),
        "telescope": telescope,
        "diode": (lookup(main, "STATE", "CAL", state, 0.0) > 0).astype(object),
        "reference": lookup(main, "STATE", "REF", state, False).astype(object),
    }
    keywords = main.getcolkeywords(column)
    unit = next((str(np.ravel(keywords[name])[0]) for name in casa.UNIT_KEYWORDS if name in keywords), "")
    run, kind = label(rows["OBSERVATION_ID"], rows["SCAN_NUMBER"]), label(*keys.values())
    centres = np.array([setup["freq"][[0, -1]].mean() for setup in setups])
    band = _bands(setups, which, centres, rows["OBSERVATION_ID"] if join else run, beam, mjd, kind)
    setup, centres = label(band, kind), centres[which]
    leader = tabular.join_scans(run, setup, beam, mjd) if join else np.arange(run.size)
    together = label(run[leader], keys["field"], band)
    group = label(tabular.passes(together, run[leader], label(beam, setup), mjd), setup)
    for grid in tabular.arrange(group, beam, np.zeros_like(beam), mjd, size, limits):
        row = tabular.typical_row(grid, centres)
        fields = setups[which[row]] | {name: values[row] for name, values in keys.items()}
        fields |= {"spw": setups[band[row]]["spw"], "freq_offset": tabular.drift(grid, centres, centres[row])}
        fields |= {name.lower(): _per_pol(values, grid, fields["pols"]) for name, values in temperatures.items()}
        fields |= tabular.coordinates(grid, len(fields["pols"]), beam, mjd, rows["EXPOSURE"], lon, lat)
        fields |= {"scan": int(rows["SCAN_NUMBER"][leader[row]]), "unit": unit, "site": sites[antenna[row]]}
        yield np.where(grid == tabular.ABSENT, grid, used[grid]), fields
