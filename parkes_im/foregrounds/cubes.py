"""Foreground removal from cubes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.beam import smooth_to_widest
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.fit import Fit, Sightlines, strips
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.foregrounds.weights import CubeWeights
from parkes_im.imaging.cube import Cube
from parkes_im.parallel import ordered_map
from parkes_im.scan import Floats, Layout, make_layout
from parkes_im.selection.picks import select_channels
from parkes_im.sky import convert

log = logging.getLogger(__name__)

_LEAST_TRUST = 0.1  # of a source's weight: any less, and C_l's smoothed mask would lose much sky around it


@dataclass(frozen=True, eq=False, repr=False)
class Cleaned:
    """A cube without its foreground, and how that was fitted."""

    cube: Cube  # the residual
    fit: Fit  # of the pixels `plan.pixels`
    summary: dict[str, Any]
    settings: CleanSettings  # with the depth that was chosen
    plan: CubeWeights
    dirty: Floats  # the values that were cleaned

    def __repr__(self) -> str:
        return f"<Cleaned with {Cleaner.of(self.settings)}: {self.cube}>"

    @property
    def model(self) -> Cube:
        """The foreground that was taken off."""
        return self.cube.with_data(self.dirty - self.cube.data).processed("foreground model")

    @property
    def eigenvalues(self) -> Floats:
        """The mean square of each mode that was fitted, and then of each that is left."""
        pixels, weight = np.flatnonzero(self.plan.pixels), self.cube.weight
        scaled = self.fit.amplitudes @ self.fit.modes
        for rows in strips(scaled.shape):
            beyond = (self.dirty[:, pixels[rows]].T - scaled[rows]) * self.plan.taper[rows, None]
            scaled[rows] = np.where(np.isnan(beyond), 0, beyond) * np.sqrt(weight[:, pixels[rows]].T)
        square = (scaled @ scaled.T if len(scaled) <= scaled.shape[1] else scaled.T @ scaled) / weight.sum(dtype=float)
        left = np.linalg.eigvalsh(square)[::-1].clip(0)
        return np.concatenate([self.fit.eigenvalues, left])[: len(left)]


def clean_cube(cube: Cube, settings: CleanSettings) -> Cleaned:
    """Remove the foreground from one cube. Voxels with too few data for a fit become blank."""
    return clean_cubes([cube], settings)[0]


def clean_cubes(sides: Sequence[Cube], settings: CleanSettings, workers: int = 1) -> list[Cleaned]:
    """Clean one cube, or the sides of a cross-spectrum, each with modes of its own.

    With `nmodes="auto"` each side chooses its own depth, just as it would alone, but a pair for `pairsvd` takes the
    greater. A single cube is its own partner for that method, which makes it `svd`.
    """
    cleaner = Cleaner.of(settings, method="svd" if settings.method == "pairsvd" and len(sides) < 2 else settings.method)
    sides = [to_common_beam(cube) if cleaner.commonbeam else cube for cube in sides]

    def weigh(cube: Cube) -> CubeWeights:
        return CubeWeights.of(cube, cleaner, select_channels(cleaner.fitspw, [_band(cube)], "fitspw")[0])

    plans = list(ordered_map(weigh, sides, workers))
    depths = [plan.depths for plan in plans]
    if cleaner.method == "pairsvd":
        depths = [max(depths, key=lambda depth: sum(depth.get("shares", ())))] * len(sides)
    cleaners = [Cleaner.of(cleaner, **depth) for depth in depths]
    plans = [plan.at_depth(cube, each) for plan, cube, each in zip(plans, sides, cleaners, strict=True)]
    return [
        _cleaned(*side) for side in zip(sides, plans, _fits(sides, plans, cleaners, workers), cleaners, strict=True)
    ]


def clean_again(cleaned: Sequence[Cleaned], sides: Sequence[Cube]) -> list[Cube]:
    """The residuals of other values on the same voxels, such as the data with a mock signal added.

    The depth, the weights and the masked sources are those of `cleaned`, and the modes are found afresh. So the result
    is a smooth function of the values, and for the data themselves it is `cleaned`.
    """
    cleaners, plans = [each.settings for each in cleaned], [each.plan for each in cleaned]
    sides = [to_common_beam(cube) if cleaners[0].commonbeam else cube for cube in sides]
    parts = zip(cleaned, sides, _fits(sides, plans, cleaners), strict=True)
    return [each.cube.with_data(each.plan.residual(cube, fit)) for each, cube, fit in parts]


def _fits(
    sides: Sequence[Cube], plans: Sequence[CubeWeights], cleaners: Sequence[CleanSettings], workers: int = 1
) -> list[Fit]:
    lines = [plan.sightlines(cube) for plan, cube in zip(plans, sides, strict=True)]

    def fit(number: int) -> Fit:
        ours, settings, other = lines[number], cleaners[number], number - 1
        if settings.method == "pairsvd":
            ours = replace(
                ours, partner=_on_pixels(lines[other], sides[other], plans[other], sides[number], plans[number])
            )
        return settings.module.fit(ours, settings)

    return list(ordered_map(fit, range(len(sides)), workers))


def _on_pixels(lines: Sightlines, cube: Cube, plan: CubeWeights, like: Cube, like_plan: CubeWeights) -> Sightlines:
    """One side's spectra at the other's pixels, with no weight where it has none."""
    places = cube.grid.locate(convert(like.grid.vectors[like_plan.pixels], like.grid.frame, cube.grid.frame))
    if not (shared := (places >= 0) & plan.pixels[places]).any():
        raise TaskError("method=pairsvd needs two cubes of the same sky, and these do not overlap")
    rows = (np.cumsum(plan.pixels) - 1)[places]
    return replace(lines, data=lines.data[rows], weight=lines.weight[rows] * shared[:, None])


def _cleaned(cube: Cube, plan: CubeWeights, fit: Fit, cleaner: Cleaner) -> Cleaned:
    if not fit.spectra.any():
        raise TaskError(f"no pixel could be cleaned: {cleaner.needs}")
    if automatic := [name for name in plan.depths if name in cleaner.module.USES]:
        log.info("removing foregrounds with %s", cleaner)
    plan = plan.with_taper(cube, fit)
    masked = int(np.count_nonzero(plan.taper < 1))
    used = {"masksources": masked > 0, "automatic": automatic + ["masksources"] * cleaner.masksources}
    (record,) = cleaner.record(**used, **({"fitspw": ""} if plan.window.all() else {})).values()
    result = cube.with_data(plan.residual(cube, fit)).processed("fgremove", **record)
    if masked:
        log.info("%d pixels of bright sources are weighted down", masked)
        trust = np.ones(cube.grid.size, "f4")
        trust[plan.pixels] = np.maximum(plan.taper, _LEAST_TRUST)
        result = replace(result, weight=result.weight * trust, measured=result.measured * trust)
    summary = {
        **cleaner.settings,
        "automatic": bool(automatic),
        "pixels": int(fit.spectra.sum()),
        "pixels_masked": masked,
        "channels": int(result.valid.any(1).sum()),
        "voxels_newly_blank": int(cube.valid.sum() - result.valid.sum()),
        "converged": plan.converged,
        "rms": _rms(result.data, result.weight),
        "rms_measured": _rms(result.data, result.measured),
        "unit": cube.unit,
    }
    if fit.eigenvalues.size:
        summary["eigenvalues"] = fit.eigenvalues.tolist()
    if cleaner.shares or cleaner.fineshares:
        summary["removed"] = np.round(cleaner.shares + cleaner.fineshares, 3).tolist()
    modes, channels = np.zeros((len(fit.modes), cube.freq.size)), plan.channels.copy()
    modes[:, plan.channels], channels[plan.channels] = fit.modes, fit.channels
    return Cleaned(result, replace(fit, modes=modes, channels=channels), summary, cleaner, plan, cube.data)


def keep_channels(cube: Cube, spw: str) -> Cube:
    """The cube, blank outside the channels that `spw` selects."""
    chosen = select_channels(spw, [_band(cube)])[0]
    return cube if chosen.all() else cube.with_data(np.where(chosen[:, None], cube.data, np.nan))


def to_common_beam(cube: Cube) -> Cube:
    """The cube at the resolution of its widest beam, among the channels that hold data."""
    valid = cube.valid
    channels, pixels = valid.any(1), valid.any(0)
    if not (cube.beam[channels] > 0).all():
        raise TaskError("commonbeam needs each channel's beam, which this cube does not give; image with beamfwhm=")
    if not channels.any() or not np.ptp(cube.beam[channels]):
        return cube
    area, data = np.ix_(channels, pixels), cube.data.copy()
    angles = np.radians(cube.grid.cell), np.radians(cube.beam[channels])
    data[area] = smooth_to_widest(cube.data[area].T, valid[area].T, cube.grid.vectors[pixels], *angles).T
    common = replace(cube, beam=np.full(cube.freq.size, cube.beam[channels].max()))
    if cube.unit == "Jy/beam":  # smoothing keeps the surface brightness, of which a wider beam holds more
        data[channels] *= (common.beam_gain * common.beam**2 / (cube.beam_gain * cube.beam**2))[channels, None]
    return replace(common, data=data)


def _band(cube: Cube) -> Layout:
    """The cube's channels as spectral window 0."""
    return make_layout((1, 1, 1, cube.freq.size), freq=cube.freq, channel_width=cube.channel_width)


def _rms(values: Floats, weight: Floats) -> float | None:
    power = sum(np.nansum(weight[rows] * values[rows] ** 2) for rows in strips(values.shape))
    return float(np.sqrt(power / total)) if (total := weight.sum(dtype=float)) > 0 else None
