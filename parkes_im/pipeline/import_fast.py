"""From FAST's raw files to one file of spectra, a few rows at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from parkes_im.calibration.diode import tcal_record
from parkes_im.errors import TaskError, naming
from parkes_im.fast.feeds import CabinTrack
from parkes_im.fast.firing import NO_DIODE, Pattern, PowerSteps
from parkes_im.formats.conventions import DAY_S, UNIX_EPOCH_MJD
from parkes_im.formats.fast import RawObservation, find_observations
from parkes_im.formats.fast_tables import read_cabin, read_tcal
from parkes_im.formats.rows import shares
from parkes_im.formats.spectra import create
from parkes_im.parallel import ordered_map
from parkes_im.pipeline.convert import target_format
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged
from parkes_im.runtime.progress import progress
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan, make_layout
from parkes_im.selection.picks import select_channels
from parkes_im.stats import bridge, quantile
from parkes_im.telescopes import site_of

log = logging.getLogger(__name__)

Outside = Literal["refuse", "blank", "parked"]
PIECE_SAMPLES = 2**20  # written at a time
TCAL_STEP = 10e6  # Hz between the values of Tcal that are kept
DIODE_BEAMS, DIODE_PLACES, DIODE_CHANNELS = 3, 4, 256  # what is read to find the diode


@dataclass(frozen=True, eq=False)
class Channels:
    """The raw channels that are kept, and what they are averaged to."""

    raw: slice
    width: int
    freq: Floats
    step: float

    @classmethod
    def choose(cls, observation: RawObservation, spw: str, width: int) -> "Channels":
        count, first, step = observation.first.channels
        freq = first + step * np.arange(count)
        (mask,) = select_channels(spw or "*", [make_layout((1, 1, 1, count), freq=freq, channel_width=step)])
        chosen = np.flatnonzero(mask)
        if not chosen.size or np.ptp(chosen) >= chosen.size:
            raise TaskError(f"spw={spw}: must select one range of adjacent channels")
        if width > chosen.size:
            raise TaskError(f"width={width}: is more than the {chosen.size} channels selected")
        raw = slice(chosen[0], chosen[0] + chosen.size // width * width)
        return cls(raw, width, freq[raw].reshape(-1, width).mean(axis=1), step * width)

    def averaged(self, spectra: Floats) -> Floats:
        """[pol, channel], from the raw channels that are kept."""
        if self.width == 1:
            return spectra
        return spectra.astype(np.float32, "C").reshape(2, -1, self.width) @ np.full(self.width, 1 / self.width, "f4")


@dataclass(frozen=True, eq=False)
class Diode:
    """What the diode did in an observation. Arrays are [row]."""

    pattern: Pattern
    on: Mask
    mixed: Mask  # it switches within these rows
    share: float  # of its power that a row holds when it is on

    @classmethod
    def of(cls, observation: RawObservation, given: Pattern | None, workers: int) -> "Diode":
        if given and given.on and not observation.whole:
            raise TaskError("file 0001, from which diode= counts, is missing; give it too, or leave diode out")
        count = observation.mjd.size
        steps = PowerSteps.of(_total_power(observation, workers))
        pattern = steps.pattern(given)
        if pattern == NO_DIODE and not given:
            log.warning("%s: no noise diode is seen in the data", observation.name)
        if leak := abs(steps.leak(pattern)):
            log.warning("%s: the diode switches %.2f of a row off time; those rows are flagged", observation.name, leak)
        return cls(pattern, pattern.states(count), steps.mixed_rows(pattern), 1 - leak if pattern.on == 1 else 1)


def import_fast(
    infiles: Sequence[Path],
    outfile: Path,
    *,
    pointing: Sequence[Path],
    outside: Outside,
    diode: tuple[int, int, int] | None,
    tcalfile: Path | None,
    spw: str,
    width: int,
    scanlength: float,
    format: str,
    workers: int,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the file, once everything that can be checked has been, and return the summary."""
    with staged(outfile, overwrite=overwrite) as draft:
        target, observations = target_format(format, outfile, "atnf"), find_observations(infiles)
        channels = Channels.choose(observations[0], spw, width)
        beams = sorted({beam for each in observations for beam in each.series})
        tcal, records = _tcal(tcalfile, channels, beams) if tcalfile else (np.full((19, 2), np.nan), [])
        cabin = read_cabin(pointing) if pointing else None
        unplaced = sum(_count_unplaced(each, cabin, outside) for each in observations)
        if not cabin:
            log.warning("no pointing= was given, so the spectra have no positions and cannot be mapped")
        diodes = []
        for each in observations:
            with naming(each.name):
                diodes.append(Diode.of(each, Pattern(*diode) if diode else None, workers))
        scans = [
            (each, fired, rows)
            for each, fired in zip(observations, diodes, strict=True)
            for rows in shares(each.mjd.size, round(scanlength / _interval(each)))
        ]

        def layouts() -> Iterator[tuple[RawObservation, Diode, Ints, list[Layout]]]:
            for number, (each, fired, rows) in enumerate(progress(scans, "importfast"), 1):
                place = cabin.pointing(each.mjd[rows], parked=outside == "parked") if cabin else None
                for piece in _pieces(each, fired, rows, place, channels, tcal, number):
                    yield each, fired, *piece

        blocks = ordered_map(lambda job: _read(*job, channels), layouts(), workers)
        create(draft, chain.from_iterable(blocks), target, history=[*records, history()], marks=False)
    return {
        "outfile": outfile,
        "format": target,
        "scans": len(scans),
        "beams": len(beams),
        "cycles": sum(each.mjd.size for each in observations),
        "channels": channels.freq.size,
        "cycles_without_position": unplaced,
        "diode": [
            {"observation": each.name, **fired.pattern._asdict()}
            for each, fired in zip(observations, diodes, strict=True)
        ],
    }


def _pieces(
    observation: RawObservation,
    diode: Diode,
    rows: slice,
    place: tuple[Floats, Floats] | None,
    channels: Channels,
    tcal: Floats,
    scan: int,
) -> Iterator[tuple[Ints, list[Layout]]]:
    """The rows of a few cycles of a scan at a time, for one beam, and a layout for each state of the diode in them."""
    for part in shares(rows.stop - rows.start, PIECE_SAMPLES // (2 * channels.freq.size)):
        within = np.arange(part.start, part.stop)
        for beam in observation.series:
            layouts = []
            for state in np.unique(diode.on[rows][within]).tolist():
                own = within[diode.on[rows][within] == state]
                lon, lat = (angle[beam - 1, own] for angle in place) if place else (np.nan, np.nan)
                layout = make_layout(
                    (1, 2, own.size, channels.freq.size), scan=scan, beams=(beam,), freq=channels.freq,
                    channel_width=channels.step, mjd=observation.mjd[rows][own],
                    exposure=observation.exposure[rows][own], lon=lon, lat=lat, tsys=np.nan,
                    tcal=diode.share * tcal[beam - 1, :, None], field=observation.source, diode=state,
                    telescope="FAST", site=site_of("FAST"),
                )  # fmt: skip
                layouts.append(layout)
            yield rows.start + within, layouts


def _read(
    observation: RawObservation, diode: Diode, rows: Ints, layouts: list[Layout], channels: Channels
) -> list[Scan]:
    """Both states are read together, as rows come off a disk three times as fast in order as by turns."""
    data = {layout.diode: np.empty(layout.shape, np.float32) for layout in layouts}
    cycles = {state: iter(own[0].swapaxes(0, 1)) for state, own in data.items()}
    with np.errstate(all="ignore"):
        for spectra, state in zip(
            observation.spectra(layouts[0].beams[0], rows, channels.raw), diode.on[rows], strict=True
        ):
            next(cycles[state])[:] = channels.averaged(spectra)
    scans = []
    for layout in layouts:
        flagged = ~np.isfinite(data[layout.diode])
        flagged[:, :, diode.mixed[rows][diode.on[rows] == layout.diode]] = True
        flagged[..., 0] |= channels.raw.start == 0  # the spectrometer's zero frequency
        scans.append(Scan(layout, data[layout.diode], flagged, np.zeros(layout.shape, bool)))
    return scans


def _interval(observation: RawObservation) -> float:
    """Seconds from one row to the next."""
    return float(DAY_S * np.median(np.diff(observation.mjd))) if observation.mjd.size > 1 else 1.0


def _total_power(observation: RawObservation, workers: int) -> Floats:
    """[row, series], from a few stretches of the band in a few beams."""
    count, rows, beams = observation.first.channels[0], np.arange(observation.mjd.size), list(observation.series)
    size = min(DIODE_CHANNELS, max(count // (2 * DIODE_PLACES), 1))
    starts = np.unique(np.linspace(0.15 * count, 0.85 * count - size, DIODE_PLACES).clip(0).astype(int))
    beams = beams[:: -(-len(beams) // DIODE_BEAMS)]

    def series(place: tuple[int, int]) -> Floats:
        beam, start = place
        spectra = observation.spectra(beam, rows, slice(start, start + size))
        return np.array([np.add.reduce(each, 1, float) for each in spectra]) / size

    return np.concatenate(list(ordered_map(series, product(beams, starts), workers)), axis=1)


def _count_unplaced(observation: RawObservation, cabin: CabinTrack | None, outside: Outside) -> int:
    """How many cycles will have no position. Refuses what `outside` does not allow."""
    if not cabin:
        return observation.mjd.size
    beyond = observation.mjd[~cabin.covers(observation.mjd)]
    if outside == "parked":
        cabin.parked_rows(beyond)
        return 0
    if beyond.size == observation.mjd.size or (beyond.size and outside == "refuse"):
        seconds = np.rint(DAY_S * (np.r_[beyond[[0, -1]], cabin.mjd[[0, -1]]] - UNIX_EPOCH_MJD))
        first, last, start, end = seconds.astype("datetime64[s]")
        raise TaskError(
            f"{observation.name}: {beyond.size} of its {observation.mjd.size} cycles, from {first} to {last} UTC, are "
            f"not in the pointing table, which runs from {start} to {end}; give the right table, or see outside="
        )
    return beyond.size


def _tcal(path: Path, channels: Channels, beams: Sequence[int]) -> tuple[Floats, list[str]]:
    """The mean Tcal [19, pol] over the band, and the lines of history that hold its spectrum."""
    freq, table = read_tcal(path)
    low, high = channels.freq[0], channels.freq[-1]
    if low < freq[0] - TCAL_STEP or high > freq[-1] + TCAL_STEP:
        raise TaskError(f"{path}: covers only {freq[0] / 1e6:.0f} to {freq[-1] / 1e6:.0f} MHz")
    nodes = np.linspace(low, high, 1 + int(np.ceil((high - low) / TCAL_STEP)))
    table = np.where(table > 0, table, np.nan)
    spectra = np.stack([quantile(table[..., np.abs(freq - node) <= TCAL_STEP / 2]) for node in nodes], axis=-1)
    tcal, records = np.full((19, 2), np.nan), []
    for beam, (pol, name) in product(beams, enumerate(("XX", "YY"))):
        if not (spectrum := bridge(spectra[beam - 1, pol])).any():
            raise TaskError(f"{path}: has no Tcal for beam {beam} {name} in the selected band")
        tcal[beam - 1, pol] = spectrum.mean()
        records.append(tcal_record(beam, name, nodes, spectrum / spectrum.mean()))
    return tcal, records
