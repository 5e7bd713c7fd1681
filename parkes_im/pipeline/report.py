"""What `reduce` says of a survey: the summary of the steps before gridding, and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.calibration import stage as calibrate
from parkes_im.flagging import stage as flag
from parkes_im.imaging import receivers
from parkes_im.pipeline.quality import VERDICTS, BeamScan, beam_scans, judge, time_lost
from parkes_im.pipeline.survey import Input, Reduction
from parkes_im.plots.quality import Reading
from parkes_im.plots.report import Example, ReportContents, render
from parkes_im.restoration import stage as restore
from parkes_im.runtime.call import running
from parkes_im.runtime.task import Summary, jsonable
from parkes_im.scan import Floats, Scan
from parkes_im.stats import quantile

_WORST = 3  # waterfalls shown before a typical one
_EXAMPLE_SAMPLES = 2**18


def summarise(survey: Reduction) -> tuple[Summary, dict[str, Any]]:
    """The summary of the steps up to gridding, and the details that only the report has room for."""
    pieces = [(each.name, tally) for each in survey.inputs for part in each.finished for tally in part.tallies()]
    summary: Summary = {
        "files": len(survey.inputs),
        "quality": judge(survey.inputs, survey.failures),
        "failed": [failure._asdict() for failure in survey.failures],
        "left_out": list(survey.plan.targets.reasons),
        **survey.counts,
    }
    details: dict[str, Any] = {}
    if flagged := [tally["flag"] for _, tally in pieces if "flag" in tally]:
        summary["flag"] = flag.summarise(flagged)
        details["occupancy"] = summary["flag"].pop("occupancy")
    if restored := [(name, tally["restore"]) for name, tally in pieces if "restore" in tally]:
        summary["restore"] = restore.summarise([tally for _, tally in restored])
        names = [Path(name).name for name, tally in restored for _ in tally.checks]
        details["checked"] = summary["restore"].pop("checked") | {"file": names}
    if calibrated := [counts for each in survey.inputs for counts in each.calibrated]:
        summary["calibrate"] = calibrate.summarise(calibrated)
    noise = [noise for each in survey.inputs for block in each.gridded for noise in block.noise]
    return summary | {"noise": receivers.summarise(noise)}, details


def write_report(path: Path, survey: Reduction, summary: Summary, details: dict[str, Any]) -> None:
    """`details` are those of `summarise`, with the maps and the results."""
    ranks = [VERDICTS.index(each.verdict) for each in summary["quality"]]
    worst_first = sorted(range(len(survey.inputs)), key=lambda number: -ranks[number])
    contents = ReportContents(
        title=path.stem,
        summary=jsonable(summary | {"failed": [failure.by_name()._asdict() for failure in survey.failures]}),
        parameters=running.get().values,
        files=[_describe(each) for each in survey.inputs],
        names={number: Path(survey.inputs[number].name).name for number in worst_first},
        readings=_readings(survey.inputs, details["dirty"].unit),
        examples=list(_examples(survey.inputs)),
        **details,
    )
    path.write_text(render(contents), "utf-8")


def _describe(each: Input) -> dict[str, Any]:
    layouts = [each.source.layouts[number] for number in each.picks]
    return {
        "file": Path(each.name).name,
        "telescope": layouts[0].telescope,
        "fields": list(dict.fromkeys(layout.field for layout in layouts)),
        "scans": len({layout.scan for layout in layouts}),
        "samples": sum(int(np.prod([axis.sum() for axis in vars(pick).values()])) for pick in each.picks.values()),
        "scale": each.calibration.scale if each.calibration else "",
    }


def _readings(inputs: Sequence[Input], unit: str) -> dict[str, list[Reading]]:
    """Noise, Tsys and gain in each block that is mapped, as far as they are known."""
    blocks = [(number, block) for number, each in enumerate(inputs) for block in each.gridded if block.noise]
    noises = [(number, noise) for number, block in blocks for noise in block.noise]
    known = any(np.isfinite(noise.ratio).any() for _, noise in noises)
    found = [(n, block.counts.receivers) for n, block in blocks if block.counts and block.counts.receivers]
    usual = quantile(np.array([np.nan, *(quantile(_over_pols(each.gain).ravel()) for _, each in found)]))
    quantities = {
        "noise / radiometer's" if known else f"noise ({unit})": [
            Reading(n, x.mjd, x.beams, x.freq, x.by_frequency / ((x.radiometer * x.to_unit)[:, None] if known else 1))
            for n, x in noises
        ],
        f"Tsys ({unit})": [Reading(n, x.mjd, x.beams, x.freq, _over_pols(x.tsys)) for n, x in found],
        "gain / median": [Reading(n, x.mjd, x.beams, x.freq, _over_pols(x.gain) / usual) for n, x in found],
    }
    return {label: own for label, own in quantities.items() if any(np.isfinite(x.values).any() for x in own)}


def _over_pols(values: Floats) -> Floats:
    return np.ma.masked_invalid(values).mean(1).filled(np.nan)


def _examples(inputs: Sequence[Input]) -> Iterator[Example]:
    """The waterfalls that lose most time, each of another receiver or file, and then a typical one."""
    rows = [row for each in inputs for row in beam_scans(each) if row.flagged < 1 or row.faults]
    ranked = sorted(zip(time_lost(rows), rows, strict=True), key=lambda pair: -pair[0])
    worst = {(row.file, row.beam): (lost, row) for lost, row in reversed(ranked[: max(len(ranked) // 2, 1)])}

    @lru_cache(1)
    def read(each: Input, number: int) -> tuple[Scan, Scan]:
        part, after = each.part(number), each.block(number)
        return part.raw(number) if part and part.stages else after, after

    for lost, row in sorted(worst.values(), key=lambda pair: -pair[0])[:_WORST]:
        yield _example(row, *read(row.file, row.block), f"Among the worst, losing {lost:.0%} of its time")
    if len(ranked) > 1:
        row = ranked[len(ranked) // 2][1]
        yield _example(row, *read(row.file, row.block), "Typical")


def _example(row: BeamScan, before: Scan, after: Scan, label: str) -> Example:
    """The first cycles of the worse of the polarisations that are mapped."""
    each, pick = row.file, row.file.selected[row.block]
    piece, beam = pick.pieces()[0], after.layout.beams.index(row.beam)
    hands, faulty = (
        piece.pols[piece.layout(after.layout).stokes_i],
        [fault.pol for fault in row.faults if fault.pol][:1],
    )
    gaps = [np.count_nonzero(gap) for gap in after.flagged[beam] | after.restored[beam]]
    pol = max(hands, key=lambda hand: (after.layout.pols[hand] in faulty, gaps[hand]))
    length = max(_EXAMPLE_SAMPLES // (piece.channels.stop - piece.channels.start), 16)
    cycles = slice(piece.cycles.start, min(piece.cycles.stop, piece.cycles.start + length))
    piece = replace(piece, beams=np.array([beam]), pols=np.array([pol]), cycles=cycles)
    notes = [f"{row.flagged:.0%} flagged", *dict.fromkeys(f"{x.pol} {x.problem}".strip() for x in row.faults)]
    if np.isfinite(row.over_radiometer):
        notes.insert(1, f"noise {row.over_radiometer:.2g} times the radiometer's")
    return Example(f"{label}: {Path(each.name).name}; {'; '.join(notes)}", piece.cut(before), piece.cut(after))
