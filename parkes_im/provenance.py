"""Which data went into a cube and what was done to them, so that unlike or overlapping data are never combined."""

import hashlib
import json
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

Processing = Mapping[str, Mapping[str, Any]]  # step -> the version of its method, and the values that it used

FLAGGING = "flagdata_sigma"
_RECORD = "parkes_im settings: "
# Spectra written before there were records have only the call in their history.
_CALLS = {
    "inpaint_spectra": ("inpaint_spectra", ("model", "restore", "maxgap")),
    "bandpass": ("bandpass", ("scale",)),
    "fgremove": ("fgremove of spectra", ("method", "order", "nmodes", "fitspw", "center")),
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
    receivers: str = ""  # as in `1,2 XX,YY -4554232`: beams, polarisations and the site's x in m; empty if unknown


def describe(path: Path, layouts: Sequence[Layout], history: Sequence[str]) -> Source:
    """A file as its history describes it."""
    parents = [settings["infile"] for _, settings in _calls(history) if "infile" in settings]
    origin = Path(parents[0] if parents else path).name
    return Source(str(path), layouts, processing_of(history), origin, tuple(history))


def history_line(processing: Processing) -> str:
    """The record of a step, to follow its call in the history of spectra."""
    return _RECORD + json.dumps(processing, separators=(",", ":"))


def processing_of(history: Sequence[str]) -> Processing:
    """The steps in the history of some spectra that changed their signal."""
    steps: Processing = {}
    for line, following in zip(history, [*history[1:], ""], strict=False):
        if line.startswith(_RECORD):
            try:
                steps = followed_by(steps, json.loads(line.removeprefix(_RECORD)))
            except ValueError:
                raise TaskError("the record of processing in its history is damaged") from None
        for task, settings in _calls([line]):
            if task in _CALLS and not following.startswith(_RECORD):
                step, names = _CALLS[task]
                steps = followed_by(steps, {step: {name: settings[name] for name in names if name in settings}})
            elif task == "flagdata" and settings.get("mode") == "restored":
                steps = {step: values for step, values in steps.items() if not step.startswith("inpaint_spectra")}
    return steps


def followed_by(earlier: Processing, *later: Processing) -> Processing:
    """The record after further steps. A step that is repeated is recorded again, unless it is the same flagging."""
    steps = dict(earlier)
    for step, values in (item for record in later for item in record.items()):
        while step in steps and not (step.startswith(FLAGGING) and steps[step] == values):
            step += " again"
        steps[step] = values
    return steps


def differences(ours: Processing, theirs: Processing, *, chosen_may_differ: bool = False) -> list[str]:
    """How two records differ, as 'ours against theirs'.

    A setting that one lacks counts as not given (false or empty), and a missing version as the first. A step may
    list under "automatic" the settings that the data chose.
    """
    found = []
    for step in dict.fromkeys([*ours, *theirs]):
        if step not in ours or step not in theirs:
            found.append(f"{step} against none" if step in ours else f"no {step} against one")
            continue
        mine, other = ({"version": 1, **record[step]} for record in (ours, theirs))
        if mine["version"] != other["version"]:
            found.append(f"{step} by version {mine['version']} of its method against {other['version']}")
            continue
        chosen = set(mine.pop("automatic", ())) & set(other.pop("automatic", ()))
        for name in (name for name in mine | other if not (chosen_may_differ and name in chosen)):
            if (a := _plain(mine.get(name))) != (b := _plain(other.get(name))):
                found.append(f"{step} {name}={a or 'none'} against {b or 'none'}")
    return found


def conflicts(ours: Processing, theirs: Processing) -> list[str]:
    """What keeps two sets of data from being mapped or crossed. Each may be flagged, and choose values, as it needs."""
    return differences(beyond_flagging(ours), beyond_flagging(theirs), chosen_may_differ=True)


def beyond_flagging(record: Processing) -> Processing:
    """The steps that changed values, and not just flags."""
    return {step: values for step, values in record.items() if not step.startswith(FLAGGING)}


def common_state(sources: Sequence[Source], layouts: Sequence[Sequence[Layout]]) -> Processing:
    """The record of the `layouts` of each source together, or a refusal to mix states or units."""
    used = [
        (source, {layout.unit for layout in blocks}) for source, blocks in zip(sources, layouts, strict=True) if blocks
    ]
    first, unit = used[0][0], min(used[0][1])
    for source, units in used:
        if other := [other for other in units if fits_unit(other) != fits_unit(unit)]:
            raise TaskError(
                f"{source.name}: data in {other[0]!r} cannot be mapped with data in {unit!r} ({first.name})"
            )
        if found := conflicts(source.processing, first.processing):
            raise TaskError(f"{source.name}: was not processed as {first.name} was: {'; '.join(found)}")
    flagging = {
        json.dumps(values, sort_keys=True)
        for source, _ in used
        for step, values in source.processing.items()
        if step.startswith(FLAGGING)
    }
    return followed_by(
        {}, *({FLAGGING: json.loads(text)} for text in sorted(flagging)), beyond_flagging(first.processing)
    )


def fits_unit(unit: str) -> str:
    """The unit as viewers expect it spelt."""
    return _FITS_UNITS.get(unit.strip().lower(), unit.strip())


def record(scan: Scan, origin: str) -> ScanRecord:
    layout, some = scan.layout, np.s_[..., ::8, :: 1 + scan.layout.freq.size // 16]
    values = np.where(scan.flagged[some] | scan.restored[some], 0, scan.data[some]).astype("<f4")
    digest = hashlib.sha256(values.tobytes()).hexdigest()[:16] if values.any() else ""
    receivers = f"{','.join(map(str, layout.beams))} {','.join(layout.pols)} {layout.site.x if layout.site else 0:.0f}"
    return ScanRecord(origin, layout.scan, float(layout.mjd.min()), float(layout.mjd.max()), digest, receivers)


def refuse_overlap(ours: Iterable[ScanRecord], theirs: Iterable[ScanRecord]) -> None:
    """A cross-spectrum is free of noise only if its two sides share no scan."""
    by_number, simultaneous = defaultdict(list), False
    for scan in theirs:
        by_number[scan.scan].append(scan)
    for a in ours:
        for b in by_number[a.scan]:
            if a.first > b.last or b.first > a.last:
                continue
            one_file = a.origin and Path(a.origin).name == Path(b.origin).name
            if (one_file and _share_a_receiver(a, b)) or (a.digest and a.digest == b.digest):
                raise TaskError(f"both sides of the cross-spectrum hold scan {a.scan} of {a.origin}, and so its noise")
            simultaneous |= not one_file
    if simultaneous:
        log.warning("the two sides were taken at the same times; any noise that they share stays in the cross-spectrum")


def _share_a_receiver(a: ScanRecord, b: ScanRecord) -> bool:
    """Stokes I holds the noise of every hand, and a circular hand that of both linear ones."""
    if not (a.receivers and b.receivers):
        return True
    (beams, pols, site), (their_beams, their_pols, their_site) = (
        [set(words.split(",")) for words in scan.receivers.split()] for scan in (a, b)
    )
    opposite = not pols & their_pols and pols | their_pols in ({"XX", "YY"}, {"RR", "LL"})
    return bool(beams & their_beams) and not opposite and site == their_site


def _calls(history: Iterable[str]) -> Iterator[tuple[str, dict[str, str]]]:
    for line in history:
        if match := re.match(r"parkes_im \S+ (\w+)(.*)", line):
            words = []
            with suppress(ValueError):  # a line cut short by another program
                words = shlex.split(match[2])
            yield match[1], dict(word.split("=", 1) for word in words if "=" in word)


def _plain(value: Any) -> str:
    """One spelling for a setting, whether it was read from a call or from a record; empty if it was not given."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str("" if value is None else value)
    with suppress(ValueError):
        return f"{float(text):.6g}"
    return "" if text.lower() == "false" else text.lower()
