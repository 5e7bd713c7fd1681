"""Which data went into a cube and what was done to them, so that unlike or overlapping data are never combined."""

import hashlib
import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Layout, Scan

log = logging.getLogger(__name__)

Processing = Mapping[str, Mapping[str, Any]]  # step -> those of its settings that change the signal

_STEPS = {
    "inpaint_spectra": ("inpaint_spectra", ("model", "restore", "maxgap")),
    "bandpass": ("bandpass", ("method", "scale")),
    "fgremove": ("fgremove of spectra", ("method", "order", "nmodes", "fitspw")),
}
_FITS_UNITS = {"k": "K", "kelvin": "K", "ta": "K", "ta*": "K", "mk": "mK", "jy": "Jy/beam", "counts": "count"}


@dataclass(frozen=True)
class Source:
    """One file's selected blocks, and what will have been done to them when they reach the gridder."""

    name: str
    layouts: Sequence[Layout]
    processing: Processing = field(default_factory=dict)
    origin: str = ""  # the file that it descends from, if that is another
    history: tuple[str, ...] = ()


class ScanRecord(NamedTuple):
    origin: str
    scan: int
    first: float  # MJD
    last: float
    digest: str  # of a sample of the measurements, by which a renamed copy is known


def describe(path: Path, layouts: Sequence[Layout], history: Sequence[str]) -> Source:
    """A file as its history describes it."""
    parents = [settings["infile"] for _, settings in _calls(history) if "infile" in settings]
    origin = Path(parents[0] if parents else path).resolve()
    return Source(str(path), layouts, processing_of(history), str(origin), tuple(history))


def processing_of(history: Iterable[str]) -> Processing:
    """The steps in the history of some spectra that changed their signal."""
    steps: dict[str, dict[str, str]] = {}
    for task, settings in _calls(history):
        if task in _STEPS:
            step, names = _STEPS[task]
            steps[step] = {name: settings[name] for name in names if name in settings}
        elif task == "flagdata" and settings.get("mode") == "restored":
            steps.pop("inpaint_spectra", None)
    return steps


def differences(ours: Processing, theirs: Processing) -> list[str]:
    """How two states differ, as 'ours against theirs'. A setting that only one records is no difference."""
    found = []
    for step in dict.fromkeys([*ours, *theirs]):
        if step not in ours or step not in theirs:
            found.append(f"{step} against none" if step in ours else f"no {step} against one")
            continue
        for name, value in ours[step].items():
            if _plain(value) != _plain(other := theirs[step].get(name, value)):
                found.append(f"{step} {name}={value} against {other}")
    return found


def common_state(sources: Sequence[Source], layouts: Sequence[Sequence[Layout]]) -> Processing:
    """The processing shared by the `layouts` of each source, or a refusal to mix states or units."""
    used = [(source, layout.unit) for source, blocks in zip(sources, layouts, strict=True) for layout in blocks]
    first, unit = used[0]
    for source, other in used:
        if fits_unit(other) != fits_unit(unit):
            raise TaskError(f"{source.name}: data in {other!r} cannot be mapped with data in {unit!r} ({first.name})")
        if found := differences(source.processing, first.processing):
            raise TaskError(f"{source.name}: was not processed as {first.name} was: {'; '.join(found)}")
    return first.processing


def fits_unit(unit: str) -> str:
    """The unit as viewers expect it spelt."""
    return _FITS_UNITS.get(unit.strip().lower(), unit.strip())


def record(scan: Scan, origin: str) -> ScanRecord:
    layout, some = scan.layout, np.s_[..., ::8, :: 1 + scan.layout.freq.size // 16]
    values = np.where(scan.flagged[some] | scan.restored[some], 0, scan.data[some]).astype("<f4")
    digest = hashlib.sha256(values.tobytes()).hexdigest()[:16] if values.any() else ""
    return ScanRecord(origin, layout.scan, float(layout.mjd.min()), float(layout.mjd.max()), digest)


def refuse_overlap(ours: Iterable[ScanRecord], theirs: Iterable[ScanRecord]) -> None:
    """A cross-spectrum is free of noise only if its two sides share no scan."""
    by_number, simultaneous = defaultdict(list), False
    for scan in theirs:
        by_number[scan.scan].append(scan)
    for a in ours:
        for b in by_number[a.scan]:
            if a.first > b.last or b.first > a.last:
                continue
            simultaneous = True
            if (a.origin and a.origin == b.origin) or (a.digest and a.digest == b.digest):
                raise TaskError(f"both sides of the cross-spectrum hold scan {a.scan} of {a.origin}, and so its noise")
    if simultaneous:
        log.warning("the two sides were taken at the same times; any noise that they share stays in the cross-spectrum")


def _calls(history: Iterable[str]) -> Iterator[tuple[str, dict[str, str]]]:
    for line in history:
        if match := re.match(r"parkes_im \S+ (\w+)(.*)", line):
            words = []
            with suppress(ValueError):  # a line cut short by another program
                words = shlex.split(match[2])
            yield match[1], dict(word.split("=", 1) for word in words if "=" in word)


def _plain(value: Any) -> str:
    """One spelling for a setting, whether it was read from a history or given in Python."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str("" if value is None else value)
    with suppress(ValueError):
        return f"{float(text):.6g}"
    return text.lower()
