"""FAST's raw spectra, which come as a series of numbered files for each beam."""

import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from mmap import PAGESIZE
from pathlib import Path

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.formats.base import blame, check_channels
from parkes_im.formats.fits_bytes import Table, read_hdus, read_into
from parkes_im.scan import Floats, Ints

log = logging.getLogger(__name__)

NAME = re.compile(r"(?P<name>.+)-M(?P<beam>0[1-9]|1\d)_(?P<band>[WNF])_(?P<number>\d{4,})\.fits")
HALF_FINE_CHANNEL = 500e6 / 2**21  # Hz: FREQ is this much below the first channel's centre, in every band
COLUMNS = ("UTOBS", "EXPOSURE", "NCHAN", "FREQ", "CHAN_BW")


@dataclass(frozen=True, eq=False)
class RawFile:
    path: Path
    mjd: Floats  # [row]
    exposure: Floats
    channels: tuple[int, float, float]  # how many, the first's centre and the step, in Hz
    offset: int  # of the first row's samples
    row_bytes: int
    npol: int

    @classmethod
    def open(cls, path: Path) -> "RawFile":
        with blame(path), path.open("rb") as file:
            hdus = read_hdus(file.fileno()) if file.read(6) == b"SIMPLE" else []
            table = Table(file.fileno(), hdus[1].header, hdus[1].data_start) if len(hdus) > 1 else None
            if table is None or not {*COLUMNS, "DATA"} <= table.columns.keys() or not table.nrow:
                raise ValueError(f"not FAST's raw spectra, which are a FITS table with {', '.join(COLUMNS)} and DATA")
            cells, data = table.read_columns(COLUMNS), table.columns["DATA"]
            _forget(file.fileno(), table.start + table.width * np.arange(table.nrow), data.offset, table.width)
            mjd, exposure, *tuning = (
                table.columns[name].decode(np.ascontiguousarray(cells[name]))[:, 0].astype(float) for name in COLUMNS
            )
            nchan, first, step = (float(values[0]) for values in tuning)
            check_channels(int(nchan))
            if data.code != "E" or data.descriptor or data.repeat / nchan not in (2, 4):
                raise ValueError(f"its DATA do not hold 2 or 4 polarisations of {nchan:.0f} channels, as 32-bit floats")
            if np.ptp(tuning, axis=1).any() or not first > 0 or not step > 0:
                raise ValueError("its FREQ and CHAN_BW must be positive, and the same in all rows")
        channels = int(nchan), 1e6 * first + HALF_FINE_CHANNEL, 1e6 * step
        return cls(path, mjd, exposure, channels, table.start + data.offset, table.width, data.repeat // int(nchan))

    def spectra(self, rows: Ints, channels: slice) -> Iterator[Floats]:
        """XX and YY [pol, channel] of each row in turn. Each is valid until the next is read."""
        buffer = np.empty((channels.stop - channels.start, self.npol), ">f4")
        places = self.offset + 4 * self.npol * channels.start + rows * self.row_bytes
        with blame(self.path), self.path.open("rb") as file:
            for place in places.tolist():
                read_into(file.fileno(), buffer.view("u1"), place)
                yield buffer.T[:2]
            _forget(file.fileno(), places, buffer.nbytes, self.row_bytes)


def _forget(fd: int, places: Ints, size: int, row_bytes: int) -> None:
    """Drop scraps of long rows from Linux's cache, where they would halt its read-ahead of the whole rows."""
    if sys.platform == "linux" and 16 * (size + PAGESIZE) < row_bytes:
        for place in places.tolist():
            os.posix_fadvise(fd, max(place - PAGESIZE, 0), size + 2 * PAGESIZE, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True, eq=False)
class RawObservation:
    """The series of all the beams that observed together."""

    name: str
    series: dict[int, list[RawFile]]  # by beam
    whole: bool  # whether they start with file 0001

    @property
    def source(self) -> str:
        """The name, without the number and the mode that FAST adds."""
        return re.sub(r"_\d+_[^_]+$", "", self.name)

    @property
    def first(self) -> RawFile:
        return next(iter(self.series.values()))[0]

    @cached_property
    def mjd(self) -> Floats:
        """Of the rows that all beams have."""
        times = {beam: np.concatenate([file.mjd for file in files]) for beam, files in self.series.items()}
        shortest, longest = min(times.values(), key=len), max(map(len, times.values()))
        tolerance = np.median(np.diff(shortest)) / 2 if shortest.size > 1 else 1 / 86400
        for beam, own in times.items():
            if not (np.diff(own) > 0).all():
                raise TaskError(f"{self.series[beam][0].path}: the times of its series do not run forwards")
            if np.abs(own[: shortest.size] - shortest).max() > tolerance:
                raise TaskError(f"{self.series[beam][0].path}: its series has other times than the other beams'")
        if longest > shortest.size:
            log.warning(
                "%s: the last %d rows are left out, as some beams lack them", self.name, longest - shortest.size
            )
        return shortest

    @cached_property
    def exposure(self) -> Floats:
        return np.concatenate([file.exposure for file in next(iter(self.series.values()))])[: self.mjd.size]

    def spectra(self, beam: int, rows: Ints, channels: slice) -> Iterator[Floats]:
        """`RawFile.spectra` for a beam's `rows`, which ascend and are counted through its files."""
        starts = np.cumsum([0, *(file.mjd.size for file in self.series[beam])])
        bounds = np.searchsorted(rows, starts)
        for n in np.flatnonzero(np.diff(bounds)):
            yield from self.series[beam][n].spectra(rows[bounds[n] : bounds[n + 1]] - starts[n], channels)


def find_observations(paths: Sequence[Path]) -> list[RawObservation]:
    """The files sorted into series, by their names, and those into observations in order of time."""
    found: dict[tuple[Path, str], dict[int, dict[int, Path]]] = defaultdict(lambda: defaultdict(dict))
    bands = set()
    for path in paths:
        if not (parts := NAME.fullmatch(path.name)):
            raise TaskError(f"{path}: is not named as FAST names its spectra, as in SOURCE_1_mode-M01_W_0001.fits")
        found[path.parent, parts["name"]][int(parts["beam"])][int(parts["number"])] = path
        bands.add(parts["band"])
    if len(bands) > 1:
        raise TaskError(f"infiles: hold the bands {' and '.join(sorted(bands))}; import one at a time")
    observations = []
    for (_, name), beams in found.items():
        numbers = range(min(map(min, beams.values())), max(map(max, beams.values())) + 1)
        for files in beams.values():
            if absent := [number for number in numbers if number not in files]:
                missing = re.sub(r"\d+\.fits$", f"{absent[0]:04d}.fits", str(next(iter(files.values()))))
                raise TaskError(f"{missing}: is missing from its series")
        series = {beam: [RawFile.open(beams[beam][number]) for number in numbers] for beam in sorted(beams)}
        observations.append(RawObservation(name, series, numbers[0] <= 1))
    for file in (file for each in observations for files in each.series.values() for file in files):
        if file.channels != observations[0].first.channels:
            raise TaskError(f"{file.path}: has other channels than {observations[0].first.path.name}")
    return sorted(observations, key=lambda observation: observation.mjd[0])
