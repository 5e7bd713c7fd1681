"""Flagging by selection, and counting flags."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.pipeline.stream import edit
from parkes_im.runtime import text_files
from parkes_im.runtime.kinds import suggest
from parkes_im.runtime.output import staged
from parkes_im.runtime.progress import progress
from parkes_im.scan import Layout, Mask, Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, Selector, select

_MODES = ("manual", "unflag", "restored")
_SELECTORS = [field.name for field in dataclasses.fields(Selection) if field.type is str]
_ALIASES = {"correlation": "pol"}
_REMARKS = ("reason", "name")


@dataclass(frozen=True)
class Rule:
    """Flag, unflag, or flag the restored samples of, a selection."""

    mode: str
    selection: Selection = dataclasses.field(default_factory=Selection)
    place: str = ""  # the file and line that it came from


@dataclass(frozen=True)
class Marks:
    """The rules that touch one block, in order, with what each picks there."""

    steps: Sequence[tuple[str, Pick]]

    def __call__(self, scan: Scan) -> Scan:
        if not self.steps:
            return scan
        flagged = scan.flagged.copy()
        for mode, pick in self.steps:
            index = pick.index
            if mode == "manual":
                flagged[index] = True
            elif mode == "restored":
                flagged[index] |= scan.restored[index]
            else:
                flagged[index] = ~np.isfinite(scan.data[index])
        return replace(scan, flagged=flagged, restored=scan.restored & ~flagged)


def read_rules(path: Path, reasons: Sequence[str] = ()) -> list[Rule]:
    """The commands of a CASA flag list; if `reasons` are given, only those with one of them."""
    rules, wanted = [], {reason.lower() for reason in reasons} - {"any"}
    for place, line in text_files.lines(path):
        with naming(place):
            given = text_files.assignments(line)
            rule = _rule(given, place)
        if not wanted or given.get("reason", "").lower() in wanted:
            rules.append(rule)
    if not rules:
        raise TaskError(f"{path}: holds no flag commands{' with that reason' if wanted else ''}")
    return rules


def resolve(rules: Iterable[Rule], layouts: Sequence[Layout], within: Sequence[Pick]) -> list[Marks]:
    """What the rules do to each block, confined to what `within` picks there."""
    steps: list[list[tuple[str, Pick]]] = [[] for _ in layouts]
    selector = Selector(layouts)
    for rule in rules:
        with naming(rule.place):
            picks = selector.picks(rule.selection)
        for number, pick in picks.items():
            if both := pick & within[number]:
                steps[number].append((rule.mode, both))
    return [Marks(block) for block in steps]


def apply_rules(
    infile: Path, outfile: Path, rules: Sequence[Rule], selection: Selection, *, overwrite: bool
) -> dict[str, Any]:
    with staged(outfile, overwrite=overwrite) as draft, open_spectra(infile, join=selection.joinscans) as spectra:
        with naming(infile):
            marks = resolve(rules, spectra.layouts, select(selection, spectra.layouts))

        def work(number: int, before: Scan) -> tuple[Scan, list[int]]:
            after = marks[number](before)
            present, nchan = before.layout.present, before.layout.freq.size
            masks = before.flagged, after.flagged, before.flagged & after.flagged
            was, now, both = (np.count_nonzero(mask if present.all() else mask[present]) for mask in masks)
            return after, [int(present.sum()) * nchan, int(now), int(now - both), int(was - both)]

        total, flagged, added, cleared = np.sum(edit(spectra, draft, work, range(len(marks)), samples=False), axis=0)
    return {
        "outfile": outfile,
        "rules": len(rules),
        "newly_flagged": added,
        "unflagged": cleared,
        "flagged": flagged,
        "total": total,
        "fraction": flagged / total,
    }


def count_flags(infile: Path, selection: Selection) -> dict[str, Any]:
    """Flagged, restored and all samples among those selected: in all, and by scan, window, beam, product and field."""
    whole: Counter[str] = Counter()
    groups: dict[str, dict[Any, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    with open_spectra(infile, join=selection.joinscans) as spectra, naming(infile):
        picked = [pair for pair in zip(spectra.layouts, select(selection, spectra.layouts), strict=True) if pair[1]]
        for layout, pick in progress(picked, "flagdata"):
            scan, counted = spectra.read(layout), layout.present & pick.cycles
            counts = {
                "flagged": (_per_spectrum(scan.flagged & pick.channels) * counted).sum(-1),
                "restored": (_per_spectrum(scan.restored & pick.channels) * counted).sum(-1),
                "total": counted.sum(-1) * pick.channels.sum(),
            }
            for beam, pol in np.argwhere(np.outer(pick.beams, pick.pols)):
                waterfall = {name: int(count[beam, pol]) for name, count in counts.items()}
                keys = layout.scan, layout.spw, layout.beams[beam], layout.pols[pol], layout.field
                whole.update(waterfall)
                for axis, key in zip(("scan", "spw", "beam", "pol", "field"), keys, strict=True):
                    groups[axis][key].update(waterfall)
    by_axis = {axis: {key: _with_fraction(group[key]) for key in sorted(group)} for axis, group in groups.items()}
    return _with_fraction(whole) | by_axis


def _rule(given: dict[str, str], place: str) -> Rule:
    texts: dict[str, Any] = {}
    mode = given.get("mode", "manual").lower()
    if mode not in _MODES:
        raise TaskError(f"a list cannot hold mode={mode}; its modes are {', '.join(_MODES)}")
    for typed, text in given.items():
        name = _ALIASES.get(typed, typed)
        if name in texts:
            raise TaskError(f"{name} is given twice")
        if name in _SELECTORS:
            texts[name] = text
        elif name not in ("mode", *_REMARKS) and text:  # CASA's own lists carry empty entries such as antenna=''
            raise TaskError(f"there is no selection {name!r}{suggest(name, _SELECTORS)}")
    if not any(texts.values()) and "mode" not in given:
        raise TaskError("this command has no selection; write mode='manual' if it is meant to flag everything")
    return Rule(mode, Selection(**texts), place)


def _per_spectrum(mask: Mask) -> np.ndarray:
    return np.count_nonzero(mask, axis=-1)


def _with_fraction(counts: Counter[str]) -> dict[str, Any]:
    return {**counts, "fraction": counts["flagged"] / counts["total"] if counts["total"] else None}
