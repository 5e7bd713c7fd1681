"""Scoring fills on a user's own spectra: measured samples are hidden, predicted and compared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.parallel import ordered_map
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.core import restore
from parkes_im.restoration.holdout import hide, noise_level
from parkes_im.restoration.measures import paper_measures
from parkes_im.runtime.progress import progress
from parkes_im.scan import Floats, Layout, Mask
from parkes_im.selection import Selection
from parkes_im.selection.picks import select

FEWEST_CYCLES, FEWEST_CHANNELS = 8, 20
LARGEST = (1024, 2048)  # a larger waterfall is scored on a part of this size
MOST_MISSING = 0.8


class SampledWaterfall(NamedTuple):
    data: Floats
    missing: Mask
    seed: int


class Trial(NamedTuple):
    """One fill's scores on one waterfall with one set of hidden samples."""

    flagged: float  # the fraction, hidden ones included
    scored: float  # the fraction of the hidden samples that every fill restored
    error: float  # RMS, in units of the noise
    cm_cu: float
    psnr: float
    ssim: float


def sample_waterfalls(path: Path, selection: Selection, count: int, seed: int) -> Iterator[SampledWaterfall]:
    """Up to `count` selected waterfalls that can be scored, drawn evenly from the whole file."""
    rng = np.random.default_rng(seed)
    with open_spectra(path, join=selection.joinscans) as spectra:
        with naming(path):
            picks = select(selection, spectra.layouts)
        places = [
            (layout, (beam, pol, piece.cycles, piece.channels))
            for layout, pick in zip(spectra.layouts, picks, strict=True)
            for piece in pick.pieces()
            if piece.cycles.stop - piece.cycles.start >= FEWEST_CYCLES
            and piece.channels.stop - piece.channels.start >= FEWEST_CHANNELS
            for beam in piece.beams
            for pol in piece.pols
        ]
        scan, empty = None, dict[Layout, Mask]()
        for number in rng.permutation(len(places)).tolist():
            layout, index = places[number]
            if layout in empty and empty[layout][index[:2]]:  # or a dead scan would be read once for each waterfall
                continue
            if scan is None or scan.layout is not layout:
                scan = spectra.read(layout)
                empty[layout] = np.asarray(scan.missing.all((2, 3)))
            data, missing = scan.data[index], scan.flagged[index] | scan.restored[index]
            starts = rng.integers(np.maximum(np.subtract(data.shape, LARGEST), 0) + 1)
            part = tuple(slice(start, start + side) for start, side in zip(starts, LARGEST, strict=True))
            data, missing = data[part], missing[part]
            if missing.mean() <= MOST_MISSING and np.ptp(data[~missing]) > 0:
                yield SampledWaterfall(np.where(missing, 0, data), missing.copy(), int(rng.integers(2**32)))
                if not (count := count - 1):
                    return


def try_fills(
    waterfall: SampledWaterfall, fillers: Mapping[str, Restorer], fractions: Sequence[float], device: str
) -> dict[tuple[str, float], Trial]:
    """Every fill's scores for each hidden fraction, all on the same samples."""
    data, missing, seed = waterfall
    noise, trials = noise_level(data, missing), {}
    for fraction in fractions:
        hidden = hide(missing, np.random.default_rng(seed), fraction)
        gaps = missing | hidden
        fills = {name: restore(np.where(gaps, 0, data), gaps, model, device=device) for name, model in fillers.items()}
        common = np.logical_and.reduce([restored for _, restored in fills.values()])
        scored = hidden & common & (noise > 0)
        for name, (filled, _) in fills.items() if scored.any() else ():
            wrong = np.subtract(filled, data, dtype=float)[scored] / np.broadcast_to(noise, data.shape)[scored]
            measures = paper_measures(filled.astype(float), ~gaps, common)
            trials[name, fraction] = Trial(
                gaps.mean(), scored.sum() / hidden.sum(), np.sqrt(np.mean(wrong**2)), *measures
            )
    return trials


def assess(
    path: Path,
    fillers: Mapping[str, Restorer],
    fractions: Sequence[float],
    *,
    selection: Selection,
    count: int,
    seed: int,
    device: str,
    workers: int,
) -> list[dict[str, Any]]:
    """A row for each fill and hidden fraction: the medians over waterfalls, and the quartiles of the error."""
    found = defaultdict(list)
    waterfalls = sample_waterfalls(path, selection, count, seed)
    results = ordered_map(lambda waterfall: try_fills(waterfall, fillers, fractions, device), waterfalls, workers)
    for trials in progress(results, "assess_inpaint", count):
        for key, trial in trials.items():
            found[key].append(trial)
    if not found:
        raise TaskError(
            f"{path}: no waterfall can be scored; one needs {FEWEST_CYCLES} cycles and {FEWEST_CHANNELS} channels of "
            f"noisy values, at most {MOST_MISSING:.0%} flagged or restored (joinscans=true joins one-integration scans)"
        )
    keys = [(name, fraction) for name in fillers for fraction in fractions if (name, fraction) in found]
    return [{"fill": name, "hidden": fraction, **_pooled(found[name, fraction])} for name, fraction in keys]


def rank(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Each fill's mean error over the hidden fractions, best first."""
    errors = {row["fill"]: np.mean([other["error"] for other in rows if other["fill"] == row["fill"]]) for row in rows}
    return {name: float(errors[name]) for name in sorted(errors, key=errors.__getitem__)}


def _pooled(trials: Sequence[Trial]) -> dict[str, float]:
    columns = np.ma.masked_invalid(np.array(trials))
    medians = dict(zip(Trial._fields, np.ma.median(columns, axis=0).filled(np.nan).tolist(), strict=True))
    low, high = np.percentile([trial.error for trial in trials], [25, 75]).tolist()
    return {"waterfalls": len(trials), **medians, "error_q1": low, "error_q3": high}
