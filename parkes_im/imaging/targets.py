"""Which of a survey's spectra are of its sky, and why the others stay out of its maps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parkes_im.calibrators import has_calibrator_name
from parkes_im.errors import TaskError
from parkes_im.provenance import Source
from parkes_im.scan import Layout
from parkes_im.selection.terms import compact


class BlockKind(NamedTuple):
    """What decides whether a block is mapped."""

    field: str
    intent: str
    diode: bool
    reference: bool

    @classmethod
    def of(cls, layout: Layout) -> "BlockKind":
        return cls(layout.field, layout.intent, layout.diode, layout.reference)

    def __str__(self) -> str:
        words = self.field, self.intent, "diode on" * self.diode, "reference phase" * self.reference
        return " ".join(filter(None, words)) or "unnamed field"


@dataclass(frozen=True)
class Targets:
    """The choice of blocks to map."""

    excluded: frozenset[BlockKind]
    reasons: tuple[str, ...]  # a line for each thing that is left out, with its number of spectra and the cause

    def includes(self, layout: Layout) -> bool:
        return BlockKind.of(layout) not in self.excluded and bool(layout.has_position.any())


def choose_targets(sources: Sequence[Source]) -> Targets:
    """Leave out calibration scans, reference spectra and raw diode-on spectra, unless nothing else was selected."""
    examples, counts = {}, Counter[BlockKind]()
    for layout in (layout for source in sources for layout in source.layouts):
        examples[BlockKind.of(layout)] = layout
        counts[BlockKind.of(layout)] += int(layout.present.any(1).sum())
    why: dict[BlockKind, str] = {}

    def exclude(reason: str, applies: Callable[[BlockKind], object]) -> None:
        found = [kind for kind in counts if kind not in why and applies(kind)]
        if len(why) + len(found) < len(counts):
            why.update(dict.fromkeys(found, reason))

    exclude("its intent is calibration", lambda kind: examples[kind].is_calibration)
    exclude("it is the reference of a switched observation", lambda kind: examples[kind].is_off_source)
    calibrators = _calibrators(counts)
    exclude("it has a calibrator's name; select it with field= to map it", lambda kind: kind.field in calibrators)
    if not all("bandpass" in source.processing for source in sources):
        exclude("the diode's power has not been calibrated out", lambda kind: kind.diode)
    reasons = [f"{kind} ({counts[kind]} spectra): {reason}" for kind, reason in why.items()]
    for source in sources:
        if rows := max((layout.unusable_rows for layout in source.layouts), default=0):
            reasons.append(f"{Path(source.name).name} ({rows} rows): they have no time or no frequency")
    return Targets(frozenset(why), (*reasons, *_without_position(sources, frozenset(why))))


def _calibrators(counts: Counter[BlockKind]) -> set[str]:
    """The fields that bear a calibrator's name. One that holds most of the data is a survey named after it."""
    fields = Counter[str]()
    for kind, count in counts.items():
        fields[kind.field] += count
    has_vane = "VANE" in map(str.upper, fields)  # GBT pairs each look at that load with one called SKY
    named = (name for name in fields if has_calibrator_name(name) or (has_vane and name.upper() == "SKY"))
    return {name for name in named if 2 * fields[name] <= fields.total()}


def _without_position(sources: Sequence[Source], excluded: frozenset[BlockKind]) -> list[str]:
    """What is lost for lack of a position. It is refused if that is half of the spectra."""
    lost: dict[str, Counter[int]] = defaultdict(Counter)
    total = 0
    for source in sources:
        for layout in (layout for layout in source.layouts if BlockKind.of(layout) not in excluded):
            total += int(np.count_nonzero(present := layout.present.any(1)))
            for beam, count in zip(layout.beams, (present & ~layout.has_position).sum(1).tolist(), strict=True):
                if count:
                    lost[source.name][beam] += count
    if lost and 2 * sum(beams.total() for beams in lost.values()) >= total:
        name, beams = max(lost.items(), key=lambda item: item[1].total())
        raise TaskError(
            f"{name}: {beams.total()} spectra, of beam {compact(beams)}, have no pointing in a frame that is known, so "
            "they cannot be mapped; select any others with beam= or scan="
        )
    return [
        f"{Path(name).name} ({beams.total()} spectra of beam {compact(beams)}): they have no position"
        for name, beams in lost.items()
    ]
