"""Choosing a file's temperature scale, and measuring it from the noise diode or a calibrator."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parkes_im.calibration.bandpass import median_and_scatter
from parkes_im.calibration.scale import Calibrator, DiodeScale, GainScale, calibrator_gain, diode_fraction
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.calibration.stage import RELATIVE_UNIT, Calibrate, Receiver, Scale, Scales, recorded_tsys, typical
from parkes_im.errors import TaskError, naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.pipeline.stream import EVERYTHING, blocks
from parkes_im.runtime.call import has_run
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select

log = logging.getLogger(__name__)

PHYSICAL_UNITS = ("K", "mK", "Jy", "mJy", "Jy/beam", "JY", "JY/BEAM")
ON_SOURCE, OFF_SOURCE = 0.2, 2.5  # beam widths from the calibrator


def plan_calibration(path: Path, settings: CalibrationSettings, selection: Selection = EVERYTHING) -> Calibrate:
    """The stage for one file. Only the diode and calibrator scales read samples here."""
    with open_spectra(path, join=selection.joinscans) as spectra, naming(path):
        layouts, picks = spectra.layouts, select(selection, spectra.layouts)
        stage = choose_calibration(layouts, picks, spectra.history, settings)
        return measure_scales(stage, layouts, picks, lambda number: spectra.read(layouts[number]), settings)


def choose_calibration(
    layouts: Sequence[Layout], picks: Sequence[Pick], history: Sequence[str], settings: CalibrationSettings
) -> Calibrate:
    """The stage for a file's picked data, as far as its headers decide it. `measure_scales` completes it."""
    for task in ("bandpass", "fgremove"):
        if has_run(task, history):
            raise TaskError(f"{task} has already been run on it, so its bandpass is gone")
    scale = _choose(settings, [pick.layout(layout) for layout, pick in zip(layouts, picks, strict=True) if pick])
    own = select(Selection(scan=settings.calscan), layouts) if settings.calscan and not settings.calfile else []
    return Calibrate(
        scale, settings.tsys, {}, frozenset(layouts[n].scan for n, pick in enumerate(own) if pick), settings
    )


def measure_scales(
    stage: Calibrate,
    layouts: Sequence[Layout],
    picks: Sequence[Pick],
    read: Callable[[int], Scan],
    settings: CalibrationSettings,
) -> Calibrate:
    """The stage with the diode's or the calibrator's scales, if it needs them. `read` gives a block by its number."""
    if stage.scale == "diode":
        # Whole waterfalls, so that the scale does not depend on the choice of channels or times.
        wanted = {layout.scan for layout, pick in zip(layouts, picks, strict=True) if pick}
        numbers = (n for n, layout in enumerate(layouts) if layout.scan in wanted and picks[n].beams.any())
        return replace(stage, scales=diode_scales(map(read, numbers), settings.tcal, settings.fitorder))
    if stage.scale != "calibrator":
        return stage
    if not settings.calfile:
        numbers = (n for n, layout in enumerate(layouts) if layout.scan in stage.calibrator_scans)
        return replace(stage, scales=calibrator_scales(map(read, numbers), settings))
    with naming(settings.calfile):
        scans = (scan for _, scan in blocks([settings.calfile], Selection(scan=settings.calscan)))
        return replace(stage, scales=calibrator_scales(scans, settings))


def _choose(settings: CalibrationSettings, layouts: Sequence[Layout]) -> Scale:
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
    has_tsys = settings.tsys or any(np.isfinite(recorded_tsys(layout.tsys)) for layout in layouts)
    # ATNF files in Jy give Tsys and Tcal in Jy too.
    in_jansky = any("JY" in unit.upper() for unit in units)
    lacking: dict[Scale, str] = {
        "level": "" if len(units) == 1 and units <= set(PHYSICAL_UNITS) else "data that are all in K or all in Jy",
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


def _waterfalls(scans: Iterable[Scan]) -> Iterator[tuple[Layout, tuple[int, int], Floats, Mask]]:
    for scan in scans:
        measured = ~scan.missing
        for beam, pol in np.argwhere(measured.any(axis=(2, 3))):
            yield scan.layout, (beam, pol), scan.data[beam, pol], measured[beam, pol]


def diode_scales(scans: Iterable[Scan], tcal: float | None, order: int) -> Scales:
    """A scale for each pair of waterfalls that differ only in the diode's state."""
    scales: dict[Receiver, list[DiodeScale]] = defaultdict(list)
    waiting: dict[tuple[int, Receiver], tuple[Floats, Mask]] = {}
    for layout, index, data, measured in _waterfalls(scans):
        receiver = Receiver.of(layout, *index)
        mate = waiting.pop((layout.scan, receiver._replace(diode=not layout.diode)), None)
        if mate is None:
            waiting[layout.scan, receiver] = data, measured
            continue
        both = np.s_[: min(len(data), len(mate[0]))]
        on, off = (data[both], mate[0][both]) if layout.diode else (mate[0][both], data[both])
        fraction = diode_fraction(layout.freq, on, off, measured[both] & mate[1][both], order)
        if fraction is not None:
            for diode in (False, True):
                scale = DiodeScale(layout.mjd.mean(), fraction, tcal or typical(layout.tcal[index]), diode)
                scales[receiver._replace(diode=diode)].append(scale)
    return dict(scales)


class _Pointed(NamedTuple):
    """A spectrum taken on or off the calibrator, and the temperature that the calibrator adds to it."""

    mjd: float
    freq: Floats
    power: Floats
    temperature: Floats


def calibrator_scales(scans: Iterable[Scan], settings: CalibrationSettings) -> Scales:
    """A gain for each time that a beam was put on the calibrator, against its nearest time off it.

    On and off are told from the pointing, so a beam that only passed near the source gets no scale.
    """
    from astropy.coordinates import SkyCoord

    from parkes_im.imaging.plan import beam_widths, located
    from parkes_im.imaging.settings import MapSettings
    from parkes_im.sky import pointing

    needed = {name: getattr(settings, name) for name in ("calposition", "fluxdensity")}
    needed["calscan or calfile"] = settings.calscan or settings.calfile
    needed["reffreq"] = settings.reffreq or not settings.spix
    if absent := [name for name, value in needed.items() if not value]:
        raise TaskError(f"scale=calibrator needs {', '.join(absent)}")
    calibrator = Calibrator(needed["fluxdensity"], settings.reffreq or 1.0, settings.spix)
    try:
        position = SkyCoord(settings.calposition.removeprefix("J2000").removeprefix("ICRS").replace(",", " "))
    except (ValueError, TypeError, IndexError) as error:
        raise TaskError("calposition must be RA and Dec with units, as in '19h39m25.0s -63d42m46s'") from error

    dish = MapSettings.of(settings, beamfwhm=settings.beamfwhm or None)
    ons: dict[Receiver, list[_Pointed]] = defaultdict(list)
    offs: dict[Receiver, list[_Pointed]] = defaultdict(list)
    for layout, index, data, measured in _waterfalls(scans):
        chord = np.linalg.norm(pointing(located(layout, dish))[index[0]] - position.cartesian.xyz.value, axis=1)
        away, fwhm = np.degrees(chord), beam_widths(layout.freq, dish, layout.telescope)
        for found, cycles in ((ons, away < ON_SOURCE * fwhm.min()), (offs, away > OFF_SOURCE * fwhm.max())):
            if measured[cycles].any():
                response = 0.5 ** ((2 * away[cycles, None] / fwhm) ** 2)
                power, response = (median_and_scatter(part, measured[cycles])[0] for part in (data[cycles], response))
                added = response * calibrator.temperature(layout.freq, fwhm)
                found[Receiver.of(layout, *index)].append(
                    _Pointed(layout.mjd[cycles].mean(), layout.freq, power, added)
                )

    scales: dict[Receiver, list[GainScale]] = defaultdict(list)
    for receiver in ons.keys() & offs.keys():
        for on in ons[receiver]:
            off = min(offs[receiver], key=lambda off: abs(off.mjd - on.mjd))
            gain = calibrator_gain(on.freq, on.power, off.power, on.temperature, settings.fitorder)
            if gain is not None:
                known = np.argsort(on.freq)
                known = known[gain[known] > 0]
                scales[receiver].append(GainScale(on.mjd, on.freq[known], gain[known], settings.fitorder))
    if not scales:
        raise TaskError(
            f"no beam detects the calibrator: each needs cycles within {ON_SOURCE} beam widths of calposition, "
            f"and others beyond {OFF_SOURCE}"
        )
    return dict(scales)
