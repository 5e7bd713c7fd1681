"""How much was flagged, and where."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parkes_im.flagging.search.constants import FEWEST_CHANNELS, FEWEST_CYCLES
from parkes_im.scan import Floats, Ints, Mask, Scan

log = logging.getLogger(__name__)

TIME_INTERVALS = 500  # the most in a summary


@dataclass(frozen=True)
class FlagCounts:
    """Counts of flagged samples in one block, and of the samples that they are out of."""

    spw: int
    freq: Floats
    mjd: Floats
    beams: tuple[int, ...]
    by_channel: Ints
    by_spectrum: Ints  # [beam, cycle]
    spectra: Ints  # [beam, cycle]: how many polarisations the file holds
    added: int
    waterfalls: int
    skipped: int
    protected: int  # samples
    unsearched: int  # samples that are left unflagged in the skipped waterfalls


def count_flags(scan: Scan, added: int, searched: Mask, protected: Mask) -> FlagCounts:
    layout, present = scan.layout, scan.layout.present
    flags = scan.flagged.view(np.uint8)
    by_channel = flags.sum((0, 1, 2), np.uint32).astype(np.int64) - np.count_nonzero(~present)
    by_spectrum = (flags.sum(3, np.uint32) * present).sum(1, np.int64)
    held = present.any(2)
    return FlagCounts(
        layout.spw, layout.freq, layout.mjd, layout.beams, by_channel, by_spectrum, present.sum(1), added,
        int(held.sum()), int((held & ~searched).sum()), int(protected.sum() * present.sum()),
        int(np.count_nonzero(~scan.missing[~searched])) if not searched.all() else 0,
    )  # fmt: skip


def summarise(blocks: Sequence[FlagCounts]) -> dict[str, Any]:
    """Shares of the selected samples. Occupancy counts every flag, old or new."""
    totals = [block.spectra * block.freq.size for block in blocks]
    skipped, waterfalls = sum(block.skipped for block in blocks), sum(block.waterfalls for block in blocks)
    if skipped:
        log.warning(
            "%d of %d waterfalls have too few measurements to search, which takes %d cycles and %d channels; "
            "joinscans=true joins short scans",
            *(skipped, waterfalls, FEWEST_CYCLES, FEWEST_CHANNELS),
        )
    samples = max(sum(int(total.sum()) for total in totals), 1)
    flagged = sum(int(block.by_channel.sum()) for block in blocks)
    beams, by_beam = _shares(
        [block.beams for block in blocks],
        [block.by_spectrum.sum(1) for block in blocks],
        [total.sum(1) for total in totals],
    )
    mjd, by_time = _shares(
        _intervals([block.mjd for block in blocks]),
        [block.by_spectrum.sum(0) for block in blocks],
        [total.sum(0) for total in totals],
    )
    return {
        "samples": samples,
        "flagged": flagged / samples,
        "added": sum(block.added for block in blocks) / samples,
        "protected": sum(block.protected for block in blocks) / samples,
        "waterfalls": waterfalls,
        "skipped": skipped,
        "occupancy": {
            "beam": beams,
            "by_beam": by_beam,
            "mjd": mjd,
            "by_time": by_time,
            **_by_channel(blocks),
        },
    }


def _by_channel(blocks: Sequence[FlagCounts]) -> dict[str, Any]:
    """For each window. Doppler tracking moves a window a little from scan to scan, so blocks go by their channels."""
    windows: dict[tuple[int, int, int], list[FlagCounts]] = {}
    for block in blocks:
        span = float(np.ptp(np.nan_to_num(block.freq))) or 1.0
        same = (key for key, known in windows.items() if key[:2] == (block.spw, block.freq.size)
                and not abs(known[0].freq[0] - block.freq[0]) > span / 2)  # fmt: skip
        windows.setdefault(next(same, (block.spw, block.freq.size, len(windows))), []).append(block)
    result: dict[str, list[Any]] = {"spw": [], "freq_hz": [], "by_channel": []}
    for (spw, size, _), alike in sorted(windows.items()):
        spectra = max(sum(int(block.spectra.sum()) for block in alike), 1)
        result["spw"] += [spw] * size
        result["freq_hz"] += alike[0].freq.tolist()
        result["by_channel"] += np.round(np.sum([block.by_channel for block in alike], 0) / spectra, 5).tolist()
    return result


def _intervals(times: list[Floats]) -> list[Floats]:
    """Each time replaced by the start of its interval; an interval is one cycle unless there are too many."""
    distinct = np.unique(np.concatenate(times))
    starts = distinct[:: -(-distinct.size // TIME_INTERVALS)]
    return [starts[np.searchsorted(starts, mjd, "right") - 1] for mjd in times]


def _shares(labels: Sequence[Any], counts: list[Ints], totals: list[Ints]) -> tuple[list[Any], list[float]]:
    names, index = np.unique(np.concatenate(labels), return_inverse=True)
    flagged, samples = (np.bincount(index, np.concatenate(parts)) for parts in (counts, totals))
    return names.tolist(), np.round(flagged / np.maximum(samples, 1), 5).tolist()
