"""The stage that finds RFI, and its summary of occupancy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.flagging.paper import sigma_clip
from parkes_im.flagging.settings import FlagSettings
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan
from parkes_im.selection.lines import Band, protected_bands, protected_channels
from parkes_im.selection.picks import runs

log = logging.getLogger(__name__)

CROSS_PRODUCTS = {"XY", "YX", "RL", "LR", "Q", "U", "V"}
FEWEST_CHANNELS = 16  # for the scatter of a spectrum to mean anything
TIME_INTERVALS = 500  # the most in a summary


@dataclass(frozen=True)
class Tally:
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


@dataclass(frozen=True)
class Flag(FlagSettings):
    """Adds flags for RFI."""

    bands: tuple[Band, ...] | None = None  # what `protect` names in a whole file; else it is read for each block

    @classmethod
    def for_file(cls, settings: FlagSettings, layouts: Sequence[Layout]) -> "Flag":
        return cls.of(settings, bands=protected_bands(settings.protect, layouts))

    def __call__(self, scan: Scan) -> tuple[Scan, Tally]:
        layout, missing = scan.layout, scan.missing
        bands = protected_bands(self.protect, [layout]) if self.bands is None else self.bands
        protected = protected_channels(bands, layout)
        unused = missing | protected if protected.any() else missing
        search = self._own if callable(self.mode) else self._robust if self.mode == "robust" else self._paper
        found, searched = search(scan, unused)
        if self.mode == "robust":
            _cross_protected(found, protected, missing)
        added = int(np.count_nonzero(found))
        found |= scan.flagged
        scan = replace(scan, flagged=found)
        return scan, _tally(scan, added, searched, protected)

    def _robust(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        """New flags, and which waterfalls [beam, pol] were searched."""
        from parkes_im.flagging.robust import Findings, find_rfi
        from parkes_im.flagging.runs import NSIGMA
        from parkes_im.flagging.sharing import share_flags

        signed = [pol in CROSS_PRODUCTS for pol in scan.layout.pols]
        found, searched = np.zeros(unused.shape, bool), np.zeros(unused.shape[:2], bool)

        def search(place: tuple[int, int]) -> Findings | None:
            # What a cross-product sees is in the total power too, where it is far easier to tell from the instrument.
            lenient = signed[place[1]] and not all(signed)
            nsigma = (self.nsigma or NSIGMA) * (1.5 if lenient else 1)
            waterfall = scan.data[place], unused[place]
            return find_rfi(*waterfall, signed=signed[place[1]], nsigma=nsigma, steady=not lenient)

        places = [(beam, pol) for beam, pol in np.ndindex(searched.shape)]
        findings = {place: result for place, result in zip(places, spare_map(search, places), strict=True) if result}
        for place, flags in share_flags(findings, signed).items():
            np.greater(flags, unused[place], out=found[place])
            searched[place] = True
        return found, searched

    def _paper(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        found, searched = np.zeros_like(unused), np.count_nonzero(~unused.all(2), axis=2) >= FEWEST_CHANNELS

        def clip(place: tuple[int, int]) -> None:
            found[place] = sigma_clip(scan.data[place], unused[place], self.nsigma or 3.0)

        spare_map(clip, zip(*np.nonzero(searched), strict=True))
        return found, searched

    def _own(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        """The user's function gets copies, with NaN where it is not to look."""
        assert callable(self.mode)
        found, searched = np.zeros_like(unused), ~np.asarray(unused.all((2, 3)))
        for place in zip(*np.nonzero(searched), strict=True):
            data = np.where(unused[place], np.nan, scan.data[place])
            flags = np.asarray(self.mode(data, unused[place].copy(), scan.layout.freq.copy()))
            if flags.shape != data.shape or flags.dtype != bool:
                raise TaskError(f"mode={self.mode}: gave {flags.dtype} {flags.shape}, not bool {data.shape}")
            found[place] = flags & ~unused[place]
        return found, searched


def _cross_protected(found: Mask, protected: Mask, missing: Mask) -> None:
    """Carry wide RFI across protected channels, in the cycles where it was found on every side of them."""
    for run in runs(protected):
        sides = [slice(max(run.start - FEWEST_CHANNELS, 0), run.start), slice(run.stop, run.stop + FEWEST_CHANNELS)]
        beside, absent = (np.concatenate([mask[..., side] for side in sides], -1) for mask in (found, missing))
        crossed = (beside | absent).all(-1) & (beside.sum(-1) >= FEWEST_CHANNELS)
        found[..., run] = crossed[..., None] & ~missing[..., run]


def _tally(scan: Scan, added: int, searched: Mask, protected: Mask) -> Tally:
    layout, present = scan.layout, scan.layout.present
    flags = scan.flagged.view(np.uint8)
    by_channel = flags.sum((0, 1, 2), np.uint32).astype(np.int64) - np.count_nonzero(~present)
    by_spectrum = (flags.sum(3, np.uint32) * present).sum(1, np.int64)
    held = present.any(2)
    return Tally(
        layout.spw, layout.freq, layout.mjd, layout.beams, by_channel, by_spectrum, present.sum(1), added,
        int(held.sum()), int((held & ~searched).sum()), int(protected.sum() * present.sum()),
    )  # fmt: skip


def summarise(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Shares of the selected samples. Occupancy counts every flag, old or new."""
    totals = [tally.spectra * tally.freq.size for tally in tallies]
    skipped, waterfalls = sum(tally.skipped for tally in tallies), sum(tally.waterfalls for tally in tallies)
    if skipped:
        log.warning(
            "%d of %d waterfalls have too few measurements to search; joinscans=true joins short scans",
            skipped,
            waterfalls,
        )
    samples = max(sum(int(total.sum()) for total in totals), 1)
    flagged = sum(int(tally.by_channel.sum()) for tally in tallies)
    beams, by_beam = _shares(
        [tally.beams for tally in tallies],
        [tally.by_spectrum.sum(1) for tally in tallies],
        [total.sum(1) for total in totals],
    )
    mjd, by_time = _shares(
        _intervals([tally.mjd for tally in tallies]),
        [tally.by_spectrum.sum(0) for tally in tallies],
        [total.sum(0) for total in totals],
    )
    return {
        "samples": samples,
        "flagged": flagged / samples,
        "added": sum(tally.added for tally in tallies) / samples,
        "protected": sum(tally.protected for tally in tallies) / samples,
        "waterfalls": waterfalls,
        "skipped": skipped,
        "occupancy": {
            "beam": beams,
            "by_beam": by_beam,
            "mjd": mjd,
            "by_time": by_time,
            **_by_channel(tallies),
        },
    }


def _by_channel(tallies: Sequence[Tally]) -> dict[str, Any]:
    """For each window. Doppler tracking moves a window a little from scan to scan, so blocks go by their channels."""
    windows: dict[tuple[int, int, int], list[Tally]] = {}
    for tally in tallies:
        span = float(np.ptp(np.nan_to_num(tally.freq))) or 1.0
        same = (key for key, known in windows.items() if key[:2] == (tally.spw, tally.freq.size)
                and not abs(known[0].freq[0] - tally.freq[0]) > span / 2)  # fmt: skip
        windows.setdefault(next(same, (tally.spw, tally.freq.size, len(windows))), []).append(tally)
    result: dict[str, list[Any]] = {"spw": [], "freq_hz": [], "by_channel": []}
    for (spw, size, _), blocks in sorted(windows.items()):
        spectra = max(sum(int(block.spectra.sum()) for block in blocks), 1)
        result["spw"] += [spw] * size
        result["freq_hz"] += blocks[0].freq.tolist()
        result["by_channel"] += np.round(np.sum([block.by_channel for block in blocks], 0) / spectra, 5).tolist()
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
