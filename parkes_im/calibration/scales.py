"""Choosing a file's temperature scale, and measuring it from the noise diode or a calibrator."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from parkes_im.calibration.calibrator_scans import calibrated_tcal, calibrator_gains, find_visits
from parkes_im.calibration.diode import diode_scales, occasional_firings, recorded_tcal
from parkes_im.calibration.scale import RELATIVE_UNIT, Scale, typical
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.calibration.stage import Calibrate
from parkes_im.errors import TaskError
from parkes_im.runtime.call import has_run
from parkes_im.scan import Floats, Layout, Scan
from parkes_im.selection import Selection
from parkes_im.selection.lines import protected_bands
from parkes_im.selection.picks import Pick, select
from parkes_im.stats import quantile

log = logging.getLogger(__name__)

PHYSICAL_UNITS = ("K", "mK", "Jy", "mJy", "Jy/beam", "JY", "JY/BEAM")


def choose_calibration(
    layouts: Sequence[Layout], picks: Sequence[Pick], history: Sequence[str], settings: CalibrationSettings
) -> Calibrate:
    """The stage for a file's picked data, as far as its headers decide it. `measure_scales` completes it."""
    for task in ("bandpass", "fgremove"):
        if has_run(task, history):
            raise TaskError(f"{task} has already been run on it, so its bandpass is gone")
    picked = [pick.layout(layout) for layout, pick in zip(layouts, picks, strict=True) if pick]
    visits = find_visits(layouts, settings)
    mapped = [layout for layout in picked if (layout.scan, layout.field) not in visits.own]
    covered = bool(mapped) and all(map(visits.cover, mapped))
    scale = _choose(settings, picked, covered)
    listed, occasional = frozenset() if settings.calfile else _listed(layouts, settings), occasional_firings(layouts)
    found = visits.own if scale == "calibrator" and not listed else frozenset()
    if found:
        log.info("the flux calibrator's scans stay out of the maps: %s", ",".join(str(n) for n, _ in sorted(found)))
    unmapped = {
        (each.scan, each.field, each.diode)
        for each in layouts
        if each.scan in listed or (each.scan, each.field) in found or (each.diode and each.scan in occasional)
    }
    stated: dict[int, list[Floats]] = defaultdict(list)
    for layout in layouts:
        stated[layout.spw].append(quantile(layout.valid_tsys[:, layout.total_power]).ravel())
    return Calibrate(
        scale,
        settings,
        unmapped=frozenset(unmapped),
        usual_tsys={spw: typical(np.concatenate(values)) for spw, values in stated.items()},
        bands=protected_bands(settings.protect, layouts),
        history=tuple(history),
    )


def calibrator_scans(layouts: Sequence[Layout], settings: CalibrationSettings) -> frozenset[int]:
    """The scans to measure the gain on: those of `calscan`, or else those that the headers show."""
    scans = _listed(layouts, settings) or find_visits(layouts, settings).used
    if not scans and not settings.calfile:
        raise TaskError("scale=calibrator needs scans on a known calibrator, or calscan or calfile")
    return scans or frozenset(layout.scan for layout in layouts)


def with_diode(stage: Calibrate, field: Iterable[Scan]) -> Calibrate:
    """The stage with the scales that the diode gives in the blocks of `field`, which come scan by scan."""
    given = stage.settings.tcal
    tcal = (lambda *_: given) if given else recorded_tcal(stage.history)
    return replace(stage, measured=diode_scales(field, tcal, stage.settings.fitorder))


def with_calibrator(
    stage: Calibrate, calibrator: Callable[[], Iterable[Scan]], field: Iterable[Scan] | None
) -> Calibrate:
    """The stage with the gains that the blocks of `calibrator()` give.

    A diode that fires there and in `field` carries that scale to each scan, whatever the gain has done in between.
    """
    gains, order = calibrator_gains(calibrator(), stage.settings), stage.settings.fitorder
    carried = diode_scales(field, calibrated_tcal(calibrator(), gains, order), order) if field else {}
    return replace(stage, measured={**gains, **carried})


def _listed(layouts: Sequence[Layout], settings: CalibrationSettings) -> frozenset[int]:
    picks = select(Selection(scan=settings.calscan), layouts) if settings.calscan else []
    return frozenset(layouts[number].scan for number, pick in enumerate(picks) if pick)


def _choose(settings: CalibrationSettings, layouts: Sequence[Layout], has_calibrator: bool) -> Scale:
    """One scale for the whole file: the one asked for, or else the best that the file allows."""
    asked: dict[Scale, object] = {
        "calibrator": settings.fluxdensity or settings.calfile or settings.calposition,
        "diode": settings.tcal,
        "tsys": settings.tsys,
    }
    wanted = {scale for scale, given in asked.items() if given}
    if settings.scale != "auto":
        wanted.add(settings.scale)
    if len(wanted) > 1:
        raise TaskError(f"the parameters ask for more than one scale: {' and '.join(sorted(wanted))}")

    units = {layout.unit for layout in layouts}
    has_diode = len({layout.diode for layout in layouts}) == 2
    has_tcal = settings.tcal or any(np.isfinite(typical(layout.tcal)) for layout in layouts)
    has_tsys = settings.tsys or any(np.isfinite(layout.valid_tsys).any() for layout in layouts)
    # ATNF files in Jy give Tsys and Tcal in Jy too.
    in_jansky = any("JY" in unit.upper() for unit in units)
    lacking: dict[Scale, str] = {
        "level": "" if len(units) == 1 and units <= set(PHYSICAL_UNITS) else "data that are all in K or all in Jy",
        "calibrator": "" if has_calibrator or wanted else "scans on a flux calibrator",
        "diode": "" if has_diode and has_tcal else "spectra with the diode on and off, and TCAL or tcal=",
        "tsys": "" if has_tsys and (settings.tsys or not in_jansky) else "a TSYS column in K, or tsys=",
        "none": "",
    }
    if wanted:
        scale = wanted.pop()
        if lacking.get(scale):
            raise TaskError(f"scale={scale} needs {lacking[scale]}")
        return scale
    scale = next(scale for scale, lack in lacking.items() if not lack)
    if scale == "none":
        log.warning("no Tsys or Tcal is recorded, so the unit is %s, not K; give tsys= or tcal= for K", RELATIVE_UNIT)
    return scale
