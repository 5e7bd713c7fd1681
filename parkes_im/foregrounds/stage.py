"""The stage that removes foregrounds from spectra, waterfall by waterfall."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from statistics import median_high
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.depth import choose_depth
from parkes_im.foregrounds.fit import Fit, Modes, Sightlines, strips
from parkes_im.parallel import spare_map
from parkes_im.provenance import Processing
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.selection.picks import Pick, select_channels

log = logging.getLogger(__name__)

_SAMPLED_WATERFALLS, _SAMPLED_CYCLES = 5, 512  # from which the automatic depth is chosen


@dataclass
class CleaningTotals:
    """Counts of waterfalls and samples, and sums of squared residuals."""

    cleaner: Cleaner
    cleaned: int = 0
    too_few: int = 0
    unconverged: int = 0
    newly_flagged: int = 0
    samples: int = 0
    measured: int = 0
    power: float = 0.0
    measured_power: float = 0.0
    modes: list[Modes] = field(default_factory=list)

    def __add__(self, other: "CleaningTotals") -> "CleaningTotals":
        return replace(self, **{key: ours + vars(other)[key] for key, ours in vars(self).items() if key != "cleaner"})


@dataclass(frozen=True)
class Clean:
    """Subtracts each waterfall's foreground, which measured and restored samples both set. What has none is flagged."""

    cleaner: Cleaner = field(default_factory=Cleaner)
    give_model: bool = False  # give the foreground in place of the residual
    keep_modes: bool = False
    automatic: bool = False  # whether the data chose the cleaner's number of modes

    def with_depth(
        self, layouts: Sequence[Layout], read: Callable[[int], Scan], picks: Sequence[Pick] | None = None
    ) -> "Clean":
        """With `nmodes="auto"` made one number for all waterfalls: the median of what a few of them need."""
        if self.cleaner.method in ("pairsvd", "mpca"):
            raise TaskError(f"holds spectra, and method={self.cleaner.method} needs a cube")
        if self.cleaner.finds_modes:
            import_module("scipy.linalg")  # it has a BLAS of its own, whose threads are limited only if it is loaded
        if not self.cleaner.finds_modes or self.cleaner.nmodes != "auto":
            return self
        picks, windows = picks or [_whole(layout) for layout in layouts], fit_windows(self.cleaner.fitspw, layouts)
        waterfalls = [
            (number, beam, pol)
            for number, (layout, pick) in enumerate(zip(layouts, picks, strict=True))
            for beam, pol in np.argwhere(pick.beams[:, None] & pick.pols & layout.total_power & bool(pick)).tolist()
        ]
        counts, block = [], lru_cache(1)(read)
        for place in np.random.default_rng(0).permutation(len(waterfalls)):
            number, beam, pol = waterfalls[place]
            scan, pick = block(number), picks[number]
            cycles = np.flatnonzero(pick.cycles)
            area = np.ix_(cycles[:: -(-cycles.size // _SAMPLED_CYCLES)], pick.channels)
            data, usable = scan.data[beam, pol][area], ~scan.flagged[beam, pol][area]
            if usable.mean() > 0.1:
                lines = Sightlines.of(data, usable, scan.layout.freq[pick.channels], windows[number][pick.channels])
                counts.append(choose_depth(lines, self.cleaner.centred).nmodes)
            if len(counts) == _SAMPLED_WATERFALLS:
                break
        return replace(self, cleaner=replace(self.cleaner, nmodes=median_high(counts or [1])), automatic=True)

    def record(self) -> Processing:
        (values,) = self.cleaner.record(**({"automatic": ["nmodes"]} if self.automatic else {})).values()
        del values["masksources"]
        return {"fgremove of spectra": values} | ({"foreground model": {}} if self.give_model else {})

    def __call__(self, scan: Scan) -> tuple[Scan, CleaningTotals]:
        own = Scan(scan.layout, scan.data.copy(), scan.flagged.copy(), scan.restored.copy())
        return own, self.in_place(own, _whole(scan.layout), fit_windows(self.cleaner.fitspw, [scan.layout])[0])

    def in_place(self, scan: Scan, pick: Pick, window: Mask) -> CleaningTotals:
        """Clean the picked samples and flag the others. Separate ranges of channels or cycles are fitted together."""
        layout, picked = scan.layout, pick.beams[:, None] & pick.pols & bool(pick)
        area = (...,) if pick.cycles.all() and pick.channels.all() else np.ix_(pick.cycles, pick.channels)
        freq = layout.freq[pick.channels]
        scan.flagged[~picked], scan.restored[~picked] = True, False

        def clean(index: tuple[int, int]) -> CleaningTotals:
            data, flagged, restored = scan.data[index], scan.flagged[index], scan.restored[index]
            values, usable = data[area], ~flagged[area]
            fit = self.cleaner.fit(values, usable, freq, window[pick.channels])
            kept = usable if fit.spectra.all() and fit.channels.all() else usable & fit.covered
            totals = CleaningTotals(self.cleaner, newly_flagged=int(np.count_nonzero(usable) - np.count_nonzero(kept)))
            if kept.any():
                self._subtract(fit, values, kept, restored[area], totals)
                totals.cleaned, totals.unconverged = 1, int(not fit.converged)
                if self.keep_modes:
                    beam, pol = layout.beams[index[0]], layout.pols[index[1]]
                    origin: dict[str, int | str] = {"SCAN": layout.scan, "SPW": layout.spw, "BEAM": beam, "POL": pol}
                    totals.modes.append(Modes.of(fit, freq, fit.eigenvalues, origin))
            else:
                totals.too_few = int(layout.present[index].any())
            if totals.samples < flagged.size:  # else it was all cleaned in place, and no flag changes
                flagged[:] = True
                data[area], flagged[area] = values, ~kept
                restored &= ~flagged
            return totals

        return sum(spare_map(clean, zip(*np.nonzero(picked), strict=True)), CleaningTotals(self.cleaner))

    def _subtract(self, fit: Fit, values: Floats, kept: Mask, restored: Mask, totals: CleaningTotals) -> None:
        totals.samples, totals.measured = int(np.count_nonzero(kept)), int(np.count_nonzero(kept & ~restored))
        with np.errstate(over="ignore", invalid="ignore"):  # anything may lie under a flag
            for rows in strips(values.shape):
                model, residual = fit.amplitudes[rows] @ fit.modes, values[rows].astype(float)
                residual -= model
                values[rows] = model if self.give_model else residual
                if totals.samples < kept.size:
                    np.copyto(residual, 0, where=~kept[rows])
                totals.power += float(np.vdot(residual, residual))
                np.copyto(residual, 0, where=restored[rows])
                totals.measured_power += float(np.vdot(residual, residual))
        if self.give_model:
            values[~fit.covered] = np.nan


def _whole(layout: Layout) -> Pick:
    return Pick(*(np.ones(length, bool) for length in layout.shape))


def fit_windows(fitspw: str, layouts: Sequence[Layout]) -> list[Mask]:
    """The channels of each layout that set the fit. A spectral window that `fitspw` leaves out is fitted throughout."""
    return [window if window.any() else ~window for window in select_channels(fitspw, layouts, "fitspw")]


def summarise(blocks: Sequence[CleaningTotals]) -> dict[str, Any]:
    """Counts, and the RMS of the residuals in the data's unit. Fails if nothing could be cleaned."""

    def total(name: str) -> Any:
        return sum(getattr(totals, name) for totals in blocks)

    cleaner = blocks[0].cleaner
    if not total("cleaned"):
        other = "; try fewer modes, joinscans=true or method=poly" * cleaner.finds_modes
        raise TaskError(f"no waterfall could be cleaned: {cleaner.needs}{other}")
    if total("too_few"):
        log.warning("%d waterfalls were flagged whole: %s", total("too_few"), cleaner.needs)
    return {
        **cleaner.settings,
        "waterfalls_cleaned": total("cleaned"),
        "waterfalls_flagged": total("too_few"),
        "waterfalls_unconverged": total("unconverged"),
        "samples_newly_flagged": total("newly_flagged"),
        "rms": np.sqrt(total("power") / total("samples")),
        "rms_measured": np.sqrt(total("measured_power") / total("measured")) if total("measured") else None,
    }
