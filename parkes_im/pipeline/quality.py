"""Whether each file of a survey is good, and why not, from what calibration and gridding found in it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parkes_im.faults import Fault
from parkes_im.pipeline.survey import Failure, Input
from parkes_im.plots.quality import utc
from parkes_im.stats import quantile

GOOD, DOUBTFUL, BAD = VERDICTS = "good", "doubtful", "bad"

# The limits above which a file is doubtful, and bad.
FLAGGED = 0.5, 0.8  # RFI takes up to 40% of an ordinary night
UNSEARCHED = 0.0, 0.5  # of the samples that are not flagged
OVER_RADIOMETER = 1.5, 3.0  # conventions for TSYS and EXPOSURE differ by up to the root of 2
OVER_OTHER_FILES = 1.3, 2.0  # in Tsys or, where the radiometer's noise is unknown, in noise
OVER_OTHER_SCANS = 1.5, np.inf
GAIN_RANGE = 1.2, np.inf  # highest scan over lowest
UNDER_RADIOMETER = 0.5  # nothing is so quiet, unless it was smoothed or its header is wrong


class BeamScan(NamedTuple):
    """One beam of one block that is mapped."""

    file: Input
    block: int
    scan: int
    mjd: float
    beam: int
    flagged: float  # the share without a measurement
    noise: float  # NaN if it was left out, or is not known
    over_radiometer: float
    faults: tuple[Fault, ...]

    @property
    def left_out(self) -> bool:
        return np.isnan(self.noise) and (self.flagged == 1 or any(fault.removes_data for fault in self.faults))


@dataclass(frozen=True, kw_only=True)
class FileQuality:
    """Medians over a file's beams and scans; NaN where they are not known."""

    file: str
    verdict: str
    start: str = ""  # UTC
    flagged: float = np.nan
    noise_over_radiometer: float = np.nan
    tsys: float = np.nan
    reasons: Sequence[str] = ()


def beam_scans(each: Input) -> list[BeamScan]:
    rows = []
    for block in each.gridded:
        named = [*(block.counts.faults if block.counts else ()), *(fault for x in block.noise for fault in x.faults)]
        for noise in block.noise:
            for beam, level, ratio in zip(noise.beams, noise.noise, noise.ratio, strict=True):
                figures = block.flagged[beam], float(level), float(ratio)
                faults = tuple(fault for fault in named if fault.beam == beam)
                rows.append(BeamScan(each, block.number, noise.scan, noise.mjd, beam, *figures, faults))
    return rows


def judge(inputs: Sequence[Input], failures: Sequence[Failure]) -> list[FileQuality]:
    """A verdict on each file, and then on those that failed whole."""
    rows = [beam_scans(each) for each in inputs]
    levels = np.array(
        [[_tsys(each), _median(row.noise for row in own)] for each, own in zip(inputs, rows, strict=True)]
    )
    verdicts = []
    for number, (each, own) in enumerate(zip(inputs, rows, strict=True)):
        others = np.delete(levels, number, 0)
        found = [(DOUBTFUL, f"scan {','.join(map(str, x.scans))} failed") for x in failures if x.file == each.name]
        if own:
            found += _findings(each, own, levels[number] / [_median(column) for column in others.T])
        found = sorted((pair for pair in found if pair[0] != GOOD), key=lambda pair: pair[0] != BAD)
        verdicts.append(
            FileQuality(
                file=Path(each.name).name,
                verdict=found[0][0] if found else GOOD,
                start=utc(min(each.source.layouts[n].mjd[0] for n in each.picks)),
                flagged=float(np.mean([row.flagged for row in own])) if own else np.nan,
                noise_over_radiometer=_median(row.over_radiometer for row in own),
                tsys=float(levels[number, 0]),
                reasons=[reason for _, reason in found],
            )
        )
    causes = {x.file: x.cause for x in reversed(failures) if all(x.file != each.name for each in inputs)}
    failed = [
        FileQuality(file=Path(name).name, verdict=BAD, reasons=[f"failed: {why}"]) for name, why in causes.items()
    ]
    return verdicts + failed[::-1]


def time_lost(rows: Sequence[BeamScan]) -> list[float]:
    """The share of each one's observing time that flags and excess noise cost."""
    usual = _median(row.noise for row in rows)
    return [
        1.0 if row.left_out else 1 - (1 - row.flagged) * float(np.fmin((usual / row.noise) ** 2, 1)) for row in rows
    ]


def _findings(each: Input, rows: Sequence[BeamScan], over_others: Any) -> Iterator[tuple[str, str]]:
    flagged, ratio = float(np.mean([row.flagged for row in rows])), _median(row.over_radiometer for row in rows)
    yield _grade(flagged, FLAGGED), f"{flagged:.0%} of its samples are flagged"
    yield _grade(share := _unsearched(each), UNSEARCHED), f"{100 * share:.3g}% of its data were not searched for RFI"
    yield _grade(ratio, OVER_RADIOMETER), f"its noise is {ratio:.2g} times the radiometer's"
    if ratio < UNDER_RADIOMETER:
        yield DOUBTFUL, f"its noise is only {ratio:.2g} of the radiometer's: check TSYS, EXPOSURE and any smoothing"
    if all(np.isnan(row.noise) for row in rows):
        yield DOUBTFUL, "its noise was not measured"
    tsys, noise = over_others
    yield _grade(tsys, OVER_OTHER_FILES), f"its Tsys is {tsys:.2g} times that of the other files"
    if np.isnan(ratio):
        yield _grade(noise, OVER_OTHER_FILES), f"its noise is {noise:.2g} times that of the other files"
    by_scan = defaultdict(list)
    for row in rows:
        by_scan[row.scan].append(row.noise)
    noises = {scan: level for scan, own in by_scan.items() if (level := _median(own)) > 0}
    if len(noises) > 1:
        worst = max(noises, key=noises.__getitem__)
        excess = noises.pop(worst) / _median(noises.values())
        yield _grade(excess, OVER_OTHER_SCANS), f"scan {worst} is {excess:.2g} times as noisy as its others"
    change = _gain_range(each)
    yield _grade(change, GAIN_RANGE), f"its gain changes by {change - 1:.0%} between scans"
    if 2 * sum(row.left_out for row in rows) > len(rows):
        yield BAD, "most of its beams are left out"
    yield from ((DOUBTFUL, line) for line in Fault.describe(fault for row in rows for fault in row.faults))


def _grade(value: float, limits: tuple[float, float]) -> str:
    return VERDICTS[int(value > limits[0]) + int(value > limits[1])]


def _unsearched(each: Input) -> float:
    counts = [piece["flag"] for part in each.finished if "flag" in part.stages for piece in part.tallies()]
    kept = sum(x.spectra.sum() * x.freq.size - x.by_channel.sum() for x in counts)
    return sum(x.unsearched for x in counts) / max(kept, 1)


def _tsys(each: Input) -> float:
    return _median(_median(counts.receivers.tsys.ravel()) for counts in each.calibrated if counts.receivers)


def _gain_range(each: Input) -> float:
    """Of the typical receiver, among the blocks that hold the same beams and window."""
    gains = defaultdict(list)
    for block in each.gridded:
        if block.noise and block.counts and (found := block.counts.receivers):
            gains[each.source.layouts[block.number].spw, block.piece, found.beams, found.gain.shape].append(
                quantile(found.gain).ravel()
            )
    return _median(ratio for own in gains.values() for ratio in np.fmax.reduce(own) / np.fmin.reduce(own))


def _median(values: Any) -> float:
    return float(quantile(np.array([np.nan, *values], float)))
