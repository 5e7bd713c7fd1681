"""Galaxies and masers among what was flagged.

They have the beam's profile in time, stay at one frequency, and are seen only by the beams that pass near them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from parkes_im.flagging.search.constants import (
    BEAM_ERROR,
    CLEAR_LINE,
    COMPACT,
    FAINTEST_MASER,
    FAR_BEAM,
    LINE_MISFIT,
    MASER_CHANNELS,
    MASER_WIDTH,
    SIDELOBES,
)
from parkes_im.flagging.search.robust import SkyLine
from parkes_im.flagging.search.transits import HALVING, line_candidates
from parkes_im.flagging.tracks import BeamTracks
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Mask
from parkes_im.stats import quantile


def find_sky_lines(
    tracks: BeamTracks, residuals: Mapping[int, Sequence[Floats]], found: Mapping[int, Sequence[Mask]]
) -> dict[int, list[SkyLine]]:
    """The spectral lines of the sources that each beam crosses, as far as they were flagged in any beam.

    Both mappings give, for a beam, its waterfalls [cycle, channel] of total power: the residuals in sigma, with NaN
    where data are missing, and the new flags.
    """
    flags = {beam: reduce(np.logical_or, masks) for beam, masks in found.items()}
    fwhm, lines = tracks.fwhm.astype(np.float32), defaultdict(list)

    def candidates(beam: int) -> Floats:
        total, sigma = reduce(np.add, residuals[beam]), len(residuals[beam]) ** 0.5
        return line_candidates(total, flags[beam], tracks.cycles_per_radian[beam], fwhm, sigma)

    for beam, own in zip(residuals, spare_map(candidates, residuals), strict=True):
        ncycle = len(flags[beam])
        for low, high, centre, width, height in own.tolist():
            line = _line(centre, width, 1.5, slice(int(low), int(high)), ncycle)
            if _is_sky(tracks, beam, line, height, residuals, flags[beam]):
                reach = np.sqrt(np.log(max(20 * abs(height), 50)) / HALVING)  # to where it is lost in the noise
                lines[beam].append(_line(centre, width, reach, _whole_width(line, flags[beam]), ncycle))
    return _with_neighbours(tracks, lines, list(flags))


def _line(centre: float, fwhm: float, reach: float, channels: slice, ncycle: int) -> SkyLine:
    half = max(reach * fwhm, 4)
    return SkyLine(slice(max(round(centre - half), 0), min(round(centre + half) + 1, ncycle)), channels, centre, fwhm)


def _middle(line: SkyLine) -> int:
    return min(max(round(line.centre), line.cycles.start), line.cycles.stop - 1)


def _whole_width(line: SkyLine, flags: Mask) -> slice:
    """The line's channels, with their flagged neighbours, where RFI may have hidden it, and with its wings."""
    start, stop = line.channels.start, line.channels.stop
    clear, most = np.flatnonzero(np.average(flags[line.cycles], 0, line.profile() ** 4) < 0.5), 2 * (stop - start)
    low = clear[clear < start].max(initial=start - most - 1) + 1
    high = clear[clear >= stop].min(initial=stop + most)
    wings = 2 + (high - low) // 4
    return slice(int(max(low - wings, 0)), int(min(high + wings, flags.shape[1])))


def _is_sky(
    tracks: BeamTracks, beam: int, line: SkyLine, height: float, residuals: Mapping[int, Sequence[Floats]], flags: Mask
) -> bool:
    cycle, channel, profile, parts = _middle(line), line.channels.start, line.profile(), residuals[beam]
    beams, others = line.fwhm / (tracks.cycles_per_radian[beam, cycle] * tracks.fwhm[channel]), list(residuals)
    core = profile > profile.max() / 2
    cores = np.array([residuals[other][0][line.cycles, line.channels][core] for other in others])
    heights = np.nan_to_num(np.abs(quantile(np.nan_to_num(cores).mean(2))))
    best = tracks.vectors[others[heights.argmax()], cycle]
    apart = np.linalg.norm(tracks.vectors[others, cycle] - best, axis=-1) / tracks.fwhm[channel]
    far = np.delete(heights, np.append(np.flatnonzero(apart < max(FAR_BEAM, 0.8 * beams)), heights.argmax()))
    least = max(heights.max() / 6, 3 / cores[0].size ** 0.5)
    seen, lit = np.count_nonzero(far > least), tracks.vectors[others, cycle][heights > least]
    span = np.linalg.norm(lit[:, None] - lit, axis=-1).max(initial=0) / tracks.fwhm[channel]
    # Two beams may lie on either side of a source, however far apart.
    if seen >= max(far.size / 2, 2) or (len(lit) > 2 and span > 1.5 * FAR_BEAM * np.fmax(0.9 * beams, 1)):
        return False

    values, model = np.array([part[line.cycles, line.channels] for part in parts]), height * profile[:, None]
    values = np.where(np.abs(values) < 3 * np.abs(model) + 5, values, model / len(parts))  # without crossing RFI
    nchan, template = values.shape[2], profile - profile.mean()
    fluxes, error = np.abs(values.sum(2) @ template), np.sqrt(nchan * template @ template)
    narrow = nchan <= max(MASER_CHANNELS, MASER_WIDTH * tracks.layout.freq[channel] / tracks.layout.channel_width)
    if not (narrow and abs(height) > FAINTEST_MASER) and fluxes.min() + 4 * error < fluxes.max() / 3:
        return False
    if _is_fragment(line, parts, height, flags):
        return False
    if 4 * seen < far.size:
        return True
    # With no other beam to vouch for it, a line must look like a point source's, in channels that are otherwise quiet.
    rest = flags[np.abs(np.arange(len(flags)) - line.centre) > 2.5 * line.fwhm]
    busy = rest.size and rest[:, line.channels].mean() > 0.2 + quantile(rest.mean(0))
    return not (busy or beams > COMPACT or _drifts(values.sum(0) / len(parts) ** 0.5, profile))


def _is_fragment(line: SkyLine, parts: Sequence[Floats], height: float, flags: Mask) -> bool:
    """Whether the profile fails once the like channels beside the line are taken in, as on the edge of fading RFI.

    The height is that in the sum of a beam's residuals [cycle, channel]. The clearer the line, the more it is forgiven.
    """
    channels, profile = _whole_width(line, flags), line.profile()
    values = sum(part[line.cycles, channels] for part in parts) * (np.sign(height) / len(parts) ** 0.5)
    height, core = abs(height) / len(parts) ** 0.5, profile > profile.max() / 2
    spectrum = quantile(values[core], axis=0) / height
    alike = (spectrum > 0.4) & (spectrum < 4)
    alike[line.channels.start - channels.start : line.channels.stop - channels.start] = True
    series = quantile(values[:, alike])
    series -= np.fmin(quantile(series[profile < 0.15]), 0)  # the bandpass has taken up part of a slow line
    peak = quantile(series[core] / profile[core])
    variance = np.pi / 2 / alike.sum() + peak**2 * ((BEAM_ERROR * profile) ** 2 + SIDELOBES**2)
    misfits = np.minimum((series - peak * profile) ** 2 / variance, 9)[np.isfinite(series)]
    significance = height * np.sqrt((line.channels.stop - line.channels.start) * profile @ profile)
    return bool(misfits.sum() > misfits.size * (LINE_MISFIT + significance / CLEAR_LINE))


def _drifts(values: Floats, profile: Floats) -> bool:
    """Whether the lower channels of a line [cycle, channel] peak a quarter of its width before or after the upper."""
    half = values.shape[1] // 2
    if not half:
        return False
    slope = np.gradient(profile) * np.count_nonzero(profile > 0.5)
    halves = np.stack([values[:, :half].sum(1), values[:, -half:].sum(1)], 1)
    heights, moments, _ = np.linalg.lstsq(np.stack([profile, slope, profile**0], 1), halves)[0]
    error = np.sqrt(half * (heights @ heights) / (slope @ slope))
    return bool(abs(moments[0] * heights[1] - moments[1] * heights[0]) > 0.25 * abs(heights.prod()) + 3 * error)


def _with_neighbours(
    tracks: BeamTracks, lines: Mapping[int, list[SkyLine]], beams: Sequence[int]
) -> dict[int, list[SkyLine]]:
    """Give each line to the beams that pass near its source too, where it may be too faint to be recognised."""
    result = defaultdict(list, {beam: list(own) for beam, own in lines.items()})
    for beam, line in ((beam, line) for beam, own in lines.items() for line in own):
        cycle, middle = _middle(line), (line.channels.start + line.channels.stop) // 2
        apart = np.linalg.norm(tracks.vectors - tracks.vectors[beam, cycle], axis=-1) / tracks.fwhm[middle]
        size = line.fwhm / (tracks.cycles_per_radian[beam, cycle] * tracks.fwhm[middle])
        for other in beams:
            if not (apart[other] < 2 * size).any():
                continue
            nearest, reach = (
                int(np.nanargmin(apart[other])),
                max(line.cycles.stop - cycle, cycle - line.cycles.start) / line.fwhm,
            )
            if not any(
                abs(known.centre - nearest) < line.fwhm and known.channels.start <= middle < known.channels.stop
                for known in result[other]
            ):
                centre = nearest + line.centre - cycle
                result[other].append(_line(centre, line.fwhm, reach, line.channels, apart.shape[1]))
    return dict(result)
