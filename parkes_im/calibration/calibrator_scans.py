"""Finding the scans on a flux calibrator, and measuring the gain and the diode's temperature from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parkes_im import sky
from parkes_im.calibration.diode import DiodeTemperature, deflections, solve_firings
from parkes_im.calibration.scale import GainScale, Receiver, evaluate, smooth_ratio
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.calibrators import CALIBRATORS, Calibrator, named_calibrator
from parkes_im.errors import TaskError
from parkes_im.imaging.plan import beam_widths, located
from parkes_im.imaging.settings import MapSettings
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.stats import quantile

ON_SOURCE, OFF_SOURCE = 0.2, 2.5  # beam widths from the calibrator
NEARBY = 5.0  # degrees: farther off, the ground and the sky add another temperature than on the source
SAME_VISIT = 1 / 24  # days


class Sighting(NamedTuple):
    """Where a block's beams point, relative to a calibrator."""

    source: Calibrator
    fwhm: Floats  # [channel], degrees
    away: Floats  # [beam, cycle], degrees

    @property
    def on(self) -> Mask:
        return self.away < ON_SOURCE * self.fwhm.min()

    @property
    def off(self) -> Mask:
        return self.away > OFF_SOURCE * self.fwhm.max()


def candidates(settings: CalibrationSettings) -> Sequence[Calibrator]:
    """The sources that the settings allow. A position or a flux density that is given replaces the known one."""
    sources: Sequence[Calibrator] = CALIBRATORS
    if named := named_calibrator(settings.calposition):
        sources = [named]
    elif settings.calposition:
        try:
            ra, dec = sky.parse_direction(settings.calposition)
        except TaskError as error:
            raise TaskError(f"calposition: {error}, nor a calibrator's name") from None
        place = sky.unit_vectors(np.array(ra), np.array(dec))
        sources = [replace(each, ra=ra, dec=dec) for each in CALIBRATORS if each.separation(place) < 1 / 30]
        if not sources and not settings.fluxdensity:
            raise TaskError("no known calibrator lies at calposition, so it needs fluxdensity")
        sources = sources or [Calibrator("the calibrator", ra, dec, ())]
    if not settings.fluxdensity:
        return sources
    if settings.spix and not settings.reffreq:
        raise TaskError("scale=calibrator needs reffreq")
    spectrum = float(np.log10(settings.fluxdensity)), settings.spix
    return [Calibrator(each.name, each.ra, each.dec, spectrum, settings.reffreq or 1, (0, np.inf)) for each in sources]


def sight(layout: Layout, sources: Sequence[Calibrator], settings: CalibrationSettings) -> Sighting:
    """The block's offsets from the nearest of the sources."""
    dish = MapSettings.of(settings, beamfwhm=settings.beamfwhm or None)
    vectors, fwhm = sky.pointing(located(layout, dish)), beam_widths(layout.freq, dish, layout.telescope)
    sightings = (Sighting(source, fwhm, source.separation(vectors)) for source in sources)
    return min(sightings, key=lambda sighting: np.nanmin(sighting.away))


@dataclass(frozen=True)
class Visits:
    """A file's scans of calibrators, as its headers show them."""

    own: frozenset[tuple[int, str]]  # made for calibration; with their fields, as a scan's number may recur
    used: frozenset[int]  # the scans to measure, which may include a neighbour as off the source
    bands: frozenset[tuple[int, int, float, float]]  # each window and beam that they calibrate, and its band in Hz

    def cover(self, layout: Layout) -> bool:
        low, high = layout.freq.min(), layout.freq.max()
        slack = 0.02 * (high - low)
        same = {
            b for spw, b, start, end in self.bands if spw == layout.spw and start - slack <= low <= high <= end + slack
        }
        return same >= set(layout.beams)


def find_visits(layouts: Sequence[Layout], settings: CalibrationSettings) -> Visits:
    """The scans in which a beam is on a calibrator, and that have its name or a calibration's intent, or track it.

    A survey that only passes over a calibrator is left alone.
    """
    sources, seen = candidates(settings), []
    for layout in layouts:
        try:
            sighting = sight(layout, sources, settings)
        except TaskError:  # it has no pointing, or no known beam
            continue
        if np.nanmin(sighting.away) < NEARBY:
            seen.append((layout, sighting))

    def meant(layout: Layout) -> bool:
        return layout.is_calibration or named_calibrator(layout.field) is not None

    ons = [(b, s) for b, s in seen if s.on.any() and (meant(b) or s.on.any(axis=0).mean() > 0.5)]
    used, bands = set(), set()
    for on, sighting in ons:
        for row in np.flatnonzero(sighting.on.any(axis=1)):
            offs = [
                layout
                for layout, other in seen
                if layout.spw == on.spw and on.beams[row] in layout.beams
                and abs(layout.mjd.mean() - on.mjd.mean()) < SAME_VISIT
                and other.off[layout.beams.index(on.beams[row])].any()
            ]  # fmt: skip
            if offs and not sighting.source.objection(on.freq, sighting.fwhm):
                used |= {on.scan, min(offs, key=lambda off: (not meant(off), abs(off.mjd.mean() - on.mjd.mean()))).scan}
                bands.add((on.spw, on.beams[row], on.freq.min(), on.freq.max()))
    own = {(b.scan, b.field) for b, _ in ons} | {(b.scan, b.field) for b, _ in seen if meant(b)}
    return Visits(frozenset(own), frozenset(used or {scan for scan, _ in own}), frozenset(bands))


class _Pointed(NamedTuple):
    """A spectrum taken on or off the calibrator, and the temperature that the calibrator adds to it."""

    mjd: float
    freq: Floats
    power: Floats
    temperature: Floats


def _pointed(scan: Scan, sighting: Sighting, cycles: Mask) -> Iterator[tuple[Receiver, _Pointed]]:
    layout = scan.layout
    for beam, pol in np.argwhere(np.outer(cycles.any(axis=1), layout.total_power)):
        chosen = cycles[beam]
        missing = scan.flagged[beam, pol, chosen] | scan.restored[beam, pol, chosen]
        if not missing.all():
            added = sighting.source.temperature(layout.freq, sighting.fwhm, sighting.away[beam, chosen, None])
            power, added = (
                quantile(np.where(missing, np.nan, x), axis=0) for x in (scan.data[beam, pol, chosen], added)
            )
            yield Receiver.of(layout, beam, pol), _Pointed(layout.mjd[chosen].mean(), layout.freq, power, added)


@np.errstate(all="ignore")
def calibrator_gains(scans: Iterable[Scan], settings: CalibrationSettings) -> dict[Receiver, list[GainScale]]:
    """A gain for each time that a beam was put on a calibrator, against its nearest time off it.

    On and off are told from the pointing, so a beam that only passed near the source gets no scale.
    """
    sources, order, objection = candidates(settings), settings.fitorder, ""
    ons: dict[Receiver, list[_Pointed]] = defaultdict(list)
    offs: dict[Receiver, list[_Pointed]] = defaultdict(list)
    for scan in scans:
        sighting = sight(scan.layout, sources, settings)
        if sighting.on.any() and (cause := sighting.source.objection(scan.layout.freq, sighting.fwhm)):
            objection = f"{cause}; give the fluxdensity that the beam sees"
            continue
        for found, cycles in ((ons, sighting.on), (offs, sighting.off)):
            for receiver, spectrum in _pointed(scan, sighting, cycles):
                found[receiver].append(spectrum)

    scales: dict[Receiver, list[GainScale]] = defaultdict(list)
    for receiver in ons.keys() & offs.keys():
        pairs = [(on, min(offs[receiver], key=lambda off: abs(off.mjd - on.mjd))) for on in ons[receiver]]
        # A visit with no off position of its own would borrow another's, after the gain may have been reset.
        longest = 3 * min(abs(off.mjd - on.mjd) for on, off in pairs) + 2 / 1440
        for on, off in pairs:
            if abs(off.mjd - on.mjd) > longest or on.freq.size != off.freq.size:
                continue
            ratio = np.where(off.power > 0, (on.power - off.power) / (off.power * on.temperature), np.nan)
            if curve := smooth_ratio(on.freq, ratio, order):
                gain, known = off.power * curve(on.freq), np.argsort(on.freq)
                known = known[gain[known] > 0]
                scales[receiver].append(GainScale(on.mjd, on.freq[known], gain[known], order))
    if not scales:
        place = "calposition" if settings.calposition else "a known calibrator (or give calposition and fluxdensity)"
        needs = f"each needs cycles within {ON_SOURCE} beam widths of {place}, and others beyond {OFF_SOURCE}"
        raise TaskError(objection or f"no beam detects the calibrator: {needs}")
    return dict(scales)


@np.errstate(all="ignore")
def calibrated_tcal(scans: Iterable[Scan], gains: dict[Receiver, list[GainScale]], order: int) -> DiodeTemperature:
    """The diode's temperature on the calibrator's scale, from its firings in the scans that gave the gains."""
    curves = defaultdict(list)
    for receiver, own in deflections(scans):
        for waterfalls in own.passes():
            start, end = waterfalls[0][1][0], max(mjd[-1] for _, mjd, _ in waterfalls)
            within = [scale for scale in gains.get(receiver, ()) if start - 1e-9 <= scale.mjd <= end + 1e-9]
            if not within or (solution := solve_firings(waterfalls)) is None:
                continue
            step, firings, drift = solution
            for scale in within:
                kelvin = own.binned(own.spectrum / np.interp(own.freq, scale.freq, scale.gain))
                if curve := smooth_ratio(own.centres, step * np.interp(scale.mjd, firings, drift) * kelvin, order):
                    curves[receiver].append((scale.mjd, curve))

    def temperature(receiver: Receiver, mjd: float, freq: Floats, tcal: float) -> Floats | float:
        known = curves.get(receiver)
        return evaluate(min(known, key=lambda each: abs(each[0] - mjd))[1], freq) if known else np.nan

    return temperature
