"""Which receivers of a block can be trusted, and how their noise compares with the radiometer equation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parkes_im import sky
from parkes_im.baseline.noise import quick_noise, repeated_cycles
from parkes_im.faults import Fault, warn_of
from parkes_im.imaging.plan import Plan
from parkes_im.imaging.weights import WeightedWaterfall, model_waterfall, plain_waterfall, radiometer_weights
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.stats import quantile, thinned

NOISY = 3.0  # times the noise of the other hand, or of the other beams
SILENT = 0.1  # of the others' noise: nothing that sees the sky is so quiet, and it would outweigh them all
MISSCALED = 5.0  # times under the survey's Tsys
AVOIDED_BEAMS = {"Sun": 5, "Moon": 2}  # from the limb; the Sun is a thousand times the brighter
LIMB = 0.27  # degrees


class BlockNoise(NamedTuple):
    """The noise of Stokes I in one channel and cycle, for each beam of a block; NaN where it is not known."""

    origin: str
    scan: int
    mjd: float
    beams: tuple[int, ...]
    noise: Floats  # [beam], in the data's unit
    radiometer: Floats  # [beam]: what TSYS, EXPOSURE and the channel width promise, in K
    to_unit: float  # the factor that brings `radiometer` to the data's unit
    freq: Floats  # [bin], Hz
    by_frequency: Floats  # [beam, bin], as `noise`
    faults: tuple[Fault, ...]

    @property
    def ratio(self) -> Floats:
        """[beam]: the noise over the radiometer's."""
        return self.noise / (self.radiometer * self.to_unit)


def weigh_block(plan: Plan, scan: Scan, origin: str = "") -> tuple[list[WeightedWaterfall | None], BlockNoise]:
    """Each beam's waterfall, or None if it is left out. Their weights are all measured, or all the header's."""
    layout, hands, plain = scan.layout, scan.layout.stokes_i, plan.settings.weighting == "plain"
    usable = np.stack([~scan.flagged[:, hand].all(-1) for hand in hands], 1)
    faults: list[list[Fault]] = [[] for _ in layout.beams]

    def note(beam: int, hand: int | None, problem: str, removes_data: bool = True) -> None:
        pol = "" if hand is None else layout.pols[hands[hand]]
        faults[beam].append(Fault(layout.scan, layout.beams[beam], pol, problem, removes_data))

    for body, near in _near_sun_or_moon(plan, layout).items():
        usable &= ~near[:, None]
        for beam in np.flatnonzero(near.any(1)).tolist():
            note(beam, None, f"left out while near the {body}")
    for beam, hand in np.ndindex(usable.shape[:2]) if not plain else ():
        at = beam, hands[hand]
        if (stuck := repeated_cycles(scan.data[at], scan.flagged[at], scan.restored[at])).any():
            usable[beam, hand] &= ~stuck
            note(beam, hand, "left out while it repeats one spectrum")
    radiometer = radiometer_weights(layout, usable, plan.tsys)

    def weigh(beam: int) -> WeightedWaterfall | None:
        make = plain_waterfall if plain else model_waterfall
        return make(*_stokes_i(scan, beam, usable[beam]), radiometer[beam]) if usable[beam].any() else None

    waterfalls = spare_map(weigh, range(len(usable)))
    for beam, hand, problem in _bad_hands(scan, waterfalls, usable):
        usable[beam, hand] = False
        radiometer = radiometer_weights(layout, usable, plan.tsys)
        waterfalls[beam] = weigh(beam)
        note(beam, hand, problem)
    report = _report(layout, origin, waterfalls, radiometer)
    for beam, problem, dropped in _bad_beams(plan, layout, waterfalls, report):
        note(beam, None, problem, dropped)
        if dropped:
            waterfalls[beam], report.noise[beam] = None, np.nan
    scale = header_scale([report])
    waterfalls = [w and (w if w.noise is not None else replace(w, by_cycle=w.by_cycle * scale)) for w in waterfalls]
    return waterfalls, report._replace(faults=tuple(fault for own in faults for fault in own))


def header_scale(blocks: Sequence[BlockNoise]) -> float:
    """The factor that brings the header's weights to the scale of the measured ones, if these blocks have any."""
    ratios = np.concatenate([[], *(block.radiometer / block.noise for block in blocks)])
    return float(np.nan_to_num(quantile(ratios) ** 2, nan=1))


def _stokes_i(scan: Scan, beam: int, usable: Mask) -> tuple[Floats, Mask, Mask]:
    """The data and the measured and restored samples, from the hands that are `usable` [hand, cycle].

    A sample needs both hands, or their difference would print the flags onto the spectrum.
    """
    parts, hands = (scan.data, scan.flagged, scan.restored), scan.layout.stokes_i
    first, second = ([part[beam, hand] for part in parts] for hand in hands[[0, -1]])
    with np.errstate(all="ignore"):  # anything may lie under a flag
        data = first[0] if len(usable) == 1 else (first[0] + second[0]) * 0.5
    flagged, restored = first[1] | second[1], first[2] | second[2]
    for own, alone in (first, usable[0] & ~usable[-1]), (second, usable[-1] & ~usable[0]):
        if alone.any():
            data[alone], flagged[alone], restored[alone] = (part[alone] for part in own)
    flagged[~usable.any(0)] = True
    return data, ~(flagged | restored), restored & ~flagged


def _near_sun_or_moon(plan: Plan, layout: Layout) -> dict[str, Mask]:
    """[beam, cycle] for each."""
    if (avoid := plan.settings.avoid) == 0 or layout.field.strip().title() in AVOIDED_BEAMS:
        return {}
    bodies = zip(AVOIDED_BEAMS.items(), sky.sun_and_moon_angles(layout), strict=True)
    return {body: angle < (avoid or LIMB + beams * plan.beam.max()) for (body, beams), angle in bodies}


def _bad_hands(scan: Scan, waterfalls: Sequence[WeightedWaterfall | None], usable: Mask) -> list[tuple[int, int, str]]:
    """The beam, the hand and its problem, where the two hands are so unlike that the better serves best alone."""
    noise = np.full((len(waterfalls), 2), np.nan)
    for beam, waterfall in enumerate(waterfalls if len(hands := scan.layout.stokes_i) == 2 else ()):
        if waterfall and waterfall.noise is not None:
            both = waterfall.measured & usable[beam].all(0)[:, None]
            noise[beam] = [quick_noise(scan.data[beam, hand], both) for hand in hands]
    usual, found = quantile(noise.ravel()), []
    for beam in np.flatnonzero(noise.max(1) > NOISY * noise.min(1)).tolist():
        if noise[beam].min() < SILENT * usual:
            found.append((beam, int(noise[beam].argmin()), "left out, as it is dead"))
        else:
            found.append((beam, int(noise[beam].argmax()), "left out, as it is far noisier than the other hand"))
    return found


def _bad_beams(
    plan: Plan, layout: Layout, waterfalls: Sequence[WeightedWaterfall | None], report: BlockNoise
) -> list[tuple[int, str, bool]]:
    """The beam, its problem, and whether it must be left out."""
    fits = {beam: waterfall for beam, waterfall in enumerate(waterfalls) if waterfall and waterfall.baseline}
    if not fits or 2 * np.isfinite(report.noise).sum() < len(fits):
        return []  # the data have no noise to judge by
    usual, found = quantile(report.noise), []
    tsys = quantile(layout.valid_tsys[:, layout.stokes_i].reshape(len(waterfalls), -1))
    for beam, waterfall in fits.items():
        assert waterfall.baseline
        if waterfall.baseline.noise.level * waterfall.baseline.response[0] < SILENT * usual:
            found.append((beam, "left out, as it is dead or wrongly scaled", True))
        elif MISSCALED * tsys[beam] < plan.tsys and report.ratio[beam] < NOISY:
            found.append((beam, "left out, as it was scaled by a TSYS far under the survey's", True))
        elif report.noise[beam] > NOISY * usual:
            found.append((beam, "weighted down, as it is far noisier than the other beams", False))
        elif waterfall.contradicted:
            found.append((beam, "weighted by its noise where TSYS or EXPOSURE is wrong", False))
    return found


def _report(
    layout: Layout, origin: str, waterfalls: Sequence[WeightedWaterfall | None], radiometer: Floats
) -> BlockNoise:
    freq = thinned(layout.freq)
    by_frequency, noise = np.full((len(waterfalls), freq.size), np.nan), np.full(len(waterfalls), np.nan)
    for beam, waterfall in enumerate(waterfalls):
        if waterfall and waterfall.noise is not None:
            usual = waterfall.noise / np.sqrt(np.median(waterfall.by_cycle))
            noise[beam], by_frequency[beam] = np.median(usual), thinned(usual)
    tsys = float(quantile(layout.valid_tsys[:, layout.stokes_i].ravel()))
    units = {"k": 1.0, "mk": 1e3, "tsys": 1 / tsys} if np.isfinite(tsys) else {}
    return BlockNoise(
        origin, layout.scan, float(layout.mjd[0]), layout.beams, noise, np.median(radiometer, 1) ** -0.5,
        units.get(layout.unit.strip().lower(), np.nan), freq, by_frequency, (),
    )  # fmt: skip


def summarise(blocks: Sequence[BlockNoise]) -> dict[str, Any]:
    """The median noise, the same over the radiometer's, and a line for each kind of fault of each receiver."""
    noise, ratio = (np.concatenate([[], *values]) for values in ([b.noise for b in blocks], [b.ratio for b in blocks]))
    by_file: dict[str, list[Fault]] = defaultdict(list)
    for block in blocks:
        by_file[block.origin] += block.faults
    faults = [f"{origin}: {line}" for origin, own in by_file.items() for line in Fault.describe(own)]
    warn_of(faults)
    return {"rms": float(quantile(noise)), "over_radiometer": float(quantile(ratio)), "faults": faults}
