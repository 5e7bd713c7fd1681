"""The stage that removes foregrounds from spectra, waterfall by waterfall."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.fit import Fit, Modes, strips
from parkes_im.parallel import spare_map
from parkes_im.provenance import Processing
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

    def __add__(self, other: "Tally") -> "Tally":
        return replace(self, **{key: ours + vars(other)[key] for key, ours in vars(self).items() if key != "cleaner"})


@dataclass(frozen=True)
class Clean:
    """Subtracts each waterfall's foreground, which measured and restored samples both set. What has none is flagged."""

    cleaner: Cleaner = field(default_factory=Cleaner)
    give_model: bool = False  # give the foreground in place of the residual
    keep_modes: bool = False

    def record(self) -> Processing:
        (values,) = self.cleaner.record().values()
        return {"fgremove of spectra": values} | ({"foreground model": {}} if self.give_model else {})

    def __call__(self, scan: Scan) -> tuple[Scan, Tally]:
        whole = Pick(*(np.ones(length, bool) for length in scan.layout.shape))
        own = Scan(scan.layout, scan.data.copy(), scan.flagged.copy(), scan.restored.copy())
        return own, self.in_place(own, whole, fit_windows(self.cleaner.fitspw, [scan.layout])[0])

    def in_place(self, scan: Scan, pick: Pick, window: Mask) -> Tally:
        """Clean the picked samples and flag the others. Separate ranges of channels or cycles are fitted together."""
        layout, picked = scan.layout, pick.beams[:, None] & pick.pols & bool(pick)
        area = (...,) if pick.cycles.all() and pick.channels.all() else np.ix_(pick.cycles, pick.channels)
        freq = layout.freq[pick.channels]
        scan.flagged[~picked], scan.restored[~picked] = True, False

        def clean(index: tuple[int, int]) -> Tally:
            data, flagged, restored = scan.data[index], scan.flagged[index], scan.restored[index]
            values, usable = data[area], ~flagged[area]
            fit = self.cleaner.fit(values, usable, freq, window[pick.channels])
            kept = usable if fit.spectra.all() and fit.channels.all() else usable & fit.covered
            tally = Tally(self.cleaner, newly_flagged=int(np.count_nonzero(usable) - np.count_nonzero(kept)))
            if kept.any():
                self._subtract(fit, values, kept, restored[area], tally)
                tally.cleaned, tally.unconverged = 1, int(not fit.converged)
                if self.keep_modes:
                    beam, pol = layout.beams[index[0]], layout.pols[index[1]]
                    origin: dict[str, int | str] = {"SCAN": layout.scan, "SPW": layout.spw, "BEAM": beam, "POL": pol}
                    tally.modes.append(Modes.of(fit, freq, fit.eigenvalues, origin))
            else:
                tally.too_few = int(layout.present[index].any())
            if tally.samples < flagged.size:  # else it was all cleaned in place, and no flag changes
                flagged[:] = True
                data[area], flagged[area] = values, ~kept
                restored &= ~flagged
            return tally

        return sum(spare_map(clean, zip(*np.nonzero(picked), strict=True)), Tally(self.cleaner))

    def _subtract(self, fit: Fit, values: Floats, kept: Mask, restored: Mask, tally: Tally) -> None:
        tally.samples, tally.measured = int(np.count_nonzero(kept)), int(np.count_nonzero(kept & ~restored))
        with np.errstate(over="ignore", invalid="ignore"):  # anything may lie under a flag
            for rows in strips(values.shape):
                model, residual = fit.amplitudes[rows] @ fit.modes, values[rows].astype(float)
                residual -= model
                values[rows] = model if self.give_model else residual
                if tally.samples < kept.size:
                    np.copyto(residual, 0, where=~kept[rows])
                tally.power += float(np.vdot(residual, residual))
                np.copyto(residual, 0, where=restored[rows])
                tally.measured_power += float(np.vdot(residual, residual))
        if self.give_model:
            values[~fit.covered] = np.nan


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
