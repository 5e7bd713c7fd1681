"""The stage that removes foregrounds from spectra, waterfall by waterfall."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.fit import Modes
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.selection.picks import Pick, select_channels

log = logging.getLogger(__name__)


@dataclass
class Tally:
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

    def add(self, residual: Floats, kept: Mask, restored: Mask) -> None:
        for_all = residual if kept.all() else residual[kept]
        for_measured = residual[kept & ~restored] if restored.any() else for_all
        self.samples += for_all.size
        self.measured += for_measured.size
        self.power += float(np.vdot(for_all, for_all))
        self.measured_power += float(np.vdot(for_measured, for_measured))


@dataclass(frozen=True)
class Clean:
    """Subtracts each waterfall's foreground, which measured and restored samples both set. What has none is flagged."""

    cleaner: Cleaner = field(default_factory=Cleaner)
    fitspw: str = ""
    give_model: bool = False  # give the foreground in place of the residual
    keep_modes: bool = False

    def __call__(self, scan: Scan) -> tuple[Scan, Tally]:
        whole = Pick(*(np.ones(length, bool) for length in scan.layout.shape))
        return self.within(scan, whole, fit_windows(self.fitspw, [scan.layout])[0])

    def within(self, scan: Scan, pick: Pick, window: Mask) -> tuple[Scan, Tally]:
        """Clean the picked samples and flag the others. Separate ranges of channels or cycles are fitted together."""
        layout, tally = scan.layout, Tally(self.cleaner)
        data, flagged = scan.data.copy(), np.ones_like(scan.flagged)
        area = (...,) if pick.cycles.all() and pick.channels.all() else np.ix_(pick.cycles, pick.channels)
        freq = layout.freq[pick.channels]
        for beam, pol in np.argwhere(pick.beams[:, None] & pick.pols & bool(pick)):
            values, usable = scan.data[beam, pol][area], ~scan.flagged[beam, pol][area]
            fit = self.cleaner.fit(values, usable, freq, window[pick.channels])
            covered = fit.covered
            kept = usable & covered
            tally.newly_flagged += int(np.count_nonzero(usable) - np.count_nonzero(kept))
            if not kept.any():
                tally.too_few += bool(layout.present[beam, pol].any())
                continue
            model = fit.model()
            with np.errstate(over="ignore", invalid="ignore"):  # anything may lie under a flag
                residual = np.subtract(values, model, out=None if self.give_model else model)
                data[beam, pol][area] = np.where(covered, model, np.nan) if self.give_model else residual
            flagged[beam, pol][area] = ~kept
            tally.add(residual, kept, scan.restored[beam, pol][area])
            tally.cleaned += 1
            tally.unconverged += not fit.converged
            if self.keep_modes:
                origin = {"SCAN": layout.scan, "SPW": layout.spw, "BEAM": layout.beams[beam], "POL": layout.pols[pol]}
                tally.modes.append(Modes.of(fit, freq, fit.eigenvalues, origin))
        return replace(scan, data=data, flagged=flagged, restored=scan.restored & ~flagged), tally


def fit_windows(fitspw: str, layouts: Sequence[Layout]) -> list[Mask]:
    """The channels of each layout that set the fit. A spectral window that `fitspw` leaves out is fitted throughout."""
    return [window if window.any() else ~window for window in select_channels(fitspw, layouts, "fitspw")]


def summarise(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Counts, and the RMS of the residuals in the data's unit. Fails if nothing could be cleaned."""

    def total(name: str) -> Any:
        return sum(getattr(tally, name) for tally in tallies)

    cleaner = tallies[0].cleaner
    if not total("cleaned"):
        other = "" if cleaner.method == "poly" else "; try fewer modes, joinscans=true or method=poly"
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
