"""C_l of cubes: auto, cross and null, over any number of fields."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging import footprint
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, HealpixGrid, WcsGrid
from parkes_im.imaging.settings import SpectrumSettings
from parkes_im.power import masks
from parkes_im.power.coupling import Bands
from parkes_im.power.estimator import FieldPower, field_power
from parkes_im.provenance import Processing, refuse_overlap
from parkes_im.scan import Floats, Ints

log = logging.getLogger(__name__)

MAX_ELL, MAX_BANDS = 4096, 512
AUTOMATIC = SpectrumSettings()
_LEAST_RESPONSE = 0.01  # bands end where the beam and gridding leave this much power
_GUARD_ELL = 96  # unreported bands above the last take up the power that would leak into it
_LEAST_BEAMS = 9  # the area of the smallest field
_APODIZE_BEAMS, _SMOOTH_BEAMS = 2, 3


class NoBandsError(TaskError):
    """The maps are sound, but too small or too fine for a spectrum."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Bandpowers:
    """C_l in the square of the data's unit, free of the mask, the beam and the gridding."""

    estimator: str  # auto, which includes noise; cross; or galaxies
    ell_min: Ints
    ell_max: Ints  # inclusive
    cl: Floats  # [band], the weighted mean over channels
    covariance: Floats  # [band, band]
    windows: Floats  # [band, l]: cl estimates windows @ C_l
    channel_cl: Floats  # [channel, band]; NaN for a channel left out
    channel_err: Floats
    channel_weight: Floats  # [channel], summing to 1
    freq: Floats
    channel_width: float
    unit: str
    grid: Grid
    mask: Floats  # [pixel]
    edges: tuple[Ints, ...]  # for each field, of the bands in which the coupling was undone
    recipe: Processing  # all that a transfer function must share with it
    null: "Bandpowers | None" = None
    transfer: Floats | None = None  # [band], if it has been divided out

    @property
    def ell(self) -> Floats:
        return (self.ell_min + self.ell_max) / 2

    @property
    def fields(self) -> int:
        return len(self.edges)

    @property
    def err(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


def auto_spectrum(
    cube: Cube, settings: SpectrumSettings = AUTOMATIC, *, mask: Floats | None = None, threads: int = 1
) -> Bandpowers:
    """The power in one cube, its noise included. `mask` [pixel] is the user's own, from 0 to 1."""
    return bandpowers([cube], settings, "auto", mask=mask, threads=threads)


def cross_spectrum(
    first: Cube,
    second: Cube,
    settings: SpectrumSettings = AUTOMATIC,
    *,
    mask: Floats | None = None,
    null: bool = True,
    threads: int = 1,
) -> Bandpowers:
    """The power that two cubes share. Its null is the power in half their difference: noise, and no sky."""
    refuse_overlap(first.scans, second.scans)
    a, b, places = align(first, second)
    mask = None if mask is None else mask[places]
    result = bandpowers([a, b], settings, "cross", mask=mask, threads=threads)
    if not (null and a.unit == b.unit and np.allclose(a.beam, b.beam, rtol=0.01)):
        return result
    weights = {name: np.sqrt(getattr(a, name)) * np.sqrt(getattr(b, name)) for name in ("weight", "measured")}
    difference = replace(a, data=(a.data - b.data) / 2, **weights)
    same = replace(settings, deltaell=int(result.ell_max[0] - result.ell_min[0] + 1), lmax=int(result.ell_max[-1]))
    return replace(result, null=bandpowers([difference], same, "auto", mask=mask, threads=threads))


def align(a: Cube, b: Cube) -> tuple[Cube, Cube, Ints]:
    """Both cubes on the pixels and channels that they share, and those pixels' places in the first."""
    if a.grid.frame != b.grid.frame or not _same_lattice(a.grid, b.grid):
        raise TaskError("the two cubes are on different grids; grid one with like= the other")
    grid, pixels = a.grid, [np.arange(a.grid.size)] * 2
    if isinstance(a.grid, HealpixGrid) and isinstance(b.grid, HealpixGrid):
        shared, *pixels = np.intersect1d(a.grid.pixels, b.grid.pixels, return_indices=True)
        grid = replace(a.grid, pixels=shared)
    if not grid.size:
        raise TaskError("the two cubes have no sky in common")

    def cut(cube: Cube, channels: Ints, places: Ints) -> Cube:
        if places.size == cube.grid.size and np.array_equal(channels, np.arange(cube.freq.size)):
            return cube
        arrays = {name: getattr(cube, name)[np.ix_(channels, places)] for name in ("data", "weight", "measured")}
        return replace(cube, grid=grid, freq=cube.freq[channels], beam=cube.beam[channels], **arrays)

    ours, theirs = _shared_channels(a, b)
    return cut(a, ours, pixels[0]), cut(b, theirs, pixels[1]), pixels[0]


def bandpowers(
    sides: Sequence[Cube],
    settings: SpectrumSettings,
    estimator: str,
    *,
    mask: Floats | None = None,
    threads: int = 1,
    selection: Floats | None = None,
) -> Bandpowers:
    """The spectrum of one cube, or of two on the same voxels. Each field is measured alone, and they are averaged."""
    first, grid = sides[0], sides[0].grid
    if not all(np.isfinite(cube.beam).all() for cube in sides):
        raise TaskError("the cube does not say what its beam is; give beamfwhm=, or 0 for none")
    depth = np.sqrt(sides[0].weight.sum(0, float) * sides[-1].weight.sum(0, float))
    given = np.ones(grid.size) if mask is None else mask
    inside = (depth > 0) & (given > 0)
    if not inside.any():
        raise TaskError("no pixel is left for C_l: the maps and the mask have no sky in common")
    resolution = max(float(np.median(first.beam)), 3 * grid.cell)
    apodize = _APODIZE_BEAMS * resolution if settings.apodize is None else settings.apodize
    distance = masks.edge_distance(grid, inside)
    fields = [np.flatnonzero(inside)[members] for members in footprint.fields(grid.vectors[inside], resolution)]
    found = len(fields)
    fields = [members for members in fields if members.size * grid.cell**2 >= _LEAST_BEAMS * resolution**2]
    if not fields:
        raise NoBandsError("the field is only a few beams in area, too small for C_l")
    # A strip is four times as wide as its mean distance from the edge, and resolves multipoles 360 / width apart.
    natural = [90 / distance[members].mean() for members in fields]
    bands, reported = _bands(sides, settings, min(natural))
    deltaell = int(bands.edges[1] - bands.edges[0])

    weights, results = np.zeros(grid.size), []
    for members, spacing in zip(fields, natural, strict=True):
        if spacing <= 3 * max(deltaell, min(natural)):
            own = masks.relative_depth(grid, members, depth[members], _SMOOTH_BEAMS * resolution)
            own *= masks.taper(distance[members], apodize) * given[members]
            factor = None if selection is None else selection[members]
            if result := field_power(sides, members, own, bands, spacing, threads=threads, selection=factor):
                weights[members] = own
                results.append(result)
    if not results:
        raise NoBandsError("no channel was measured over enough of the field for C_l")
    if len(results) < found:
        log.warning("%d of %d fields are too small or too flagged for C_l", found - len(results), found)
    steps = {f"{step} (second side)": values for step, values in sides[-1].processing.items() if estimator == "cross"}
    recipe: dict[str, Any] = {
        "estimator": estimator,
        "deltaell": deltaell,
        "apodize": f"{apodize:.3g}",
        "mask": "none" if mask is None else f"{given[depth > 0].mean():.3f} of the field",
        "channel width": f"{first.channel_width:.5g}",
        "frame": first.specsys,
        "band": f"{first.freq.min() / 1e6:.3g}-{first.freq.max() / 1e6:.3g} MHz",
        "area": f"{np.degrees(np.degrees(weights**2 @ grid.areas)):.4g}",
        "beam": f"{np.median(first.beam):.3g}",
        "kernel": first.kernel,
    }
    return Bandpowers(
        estimator=estimator,
        ell_min=bands.edges[:reported],
        ell_max=bands.edges[1 : reported + 1] - 1,
        freq=first.freq,
        channel_width=first.channel_width,
        unit=_product(first.unit, sides[-1].unit),
        grid=grid,
        mask=weights,
        edges=tuple(result.edges for result in results),
        recipe={"imaging_cl": recipe, **first.processing, **steps},
        **_combine(results, reported),
    )


def _bands(sides: Sequence[Cube], settings: SpectrumSettings, natural: float) -> tuple[Bands, int]:
    """The bands from l = 2, and how many of them are reported."""
    grid = sides[0].grid
    deltaell = settings.deltaell or 8 * int(np.ceil(natural / 8))
    ell = np.arange(min(grid.lmax, MAX_ELL) + 1)
    response = sides[0].response(ell) * sides[-1].response(ell)

    def last(levels: Floats, least: float) -> int:
        return int(np.argmax(np.append(levels, 0) < least)) - 1

    limit = last(response.min(0), 1e-12)
    if settings.lmax and settings.lmax > limit:
        raise TaskError(f"lmax={settings.lmax}: these pixels and this beam reach only l = {limit}")
    lmax = settings.lmax or min(last(response.mean(0), _LEAST_RESPONSE), 2 * grid.lmax // 3, limit)
    reported = (lmax - 1) // deltaell
    if natural > lmax or not reported:
        raise NoBandsError(f"no band of {deltaell} fits between the field's size (l = {natural:.0f}) and l = {lmax}")
    if deltaell < natural / 8 or reported > MAX_BANDS:
        least = max(natural / 8, lmax / MAX_BANDS)
        raise TaskError(f"deltaell={deltaell}: this field cannot tell bands narrower than {np.ceil(least):.0f} apart")
    if deltaell < natural / 2:
        log.warning("bands of %d are narrow for this field, so their errors are large and correlated", deltaell)
    edges = 2 + deltaell * np.arange(reported + 1 + int(np.ceil(max(_GUARD_ELL, 1.5 * natural) / deltaell)))
    return Bands(np.unique(np.minimum(edges, limit + 1))), reported


def _combine(results: Sequence[FieldPower], reported: int) -> dict[str, Any]:
    weight = np.array([result.weight for result in results])  # [field, channel]
    total, of_field, keep = weight.sum(0), weight.sum(1) / weight.sum(), slice(reported)
    with np.errstate(invalid="ignore"):
        share = weight / total
    channel_cl = np.einsum("fc,fcb->cb", share, [result.cl[:, keep] for result in results])
    variance = np.einsum("fc,fcb->cb", share**2, [result.variance[:, keep] for result in results])
    return {
        "cl": total @ np.nan_to_num(channel_cl) / total.sum(),
        "covariance": np.tensordot(of_field**2, [result.covariance[keep, keep] for result in results], 1),
        "windows": np.tensordot(of_field, [result.windows[keep] for result in results], 1),
        "channel_cl": channel_cl,
        "channel_err": np.sqrt(np.abs(variance)),
        "channel_weight": total / total.sum(),
    }


def _same_lattice(a: Grid, b: Grid) -> bool:
    if isinstance(a, WcsGrid) and isinstance(b, WcsGrid):
        return a.shape == b.shape and np.allclose(a.vectors, b.vectors, 0, 1e-3 * np.radians(a.cell), equal_nan=True)
    return isinstance(a, HealpixGrid) and isinstance(b, HealpixGrid) and a.nside == b.nside


def _shared_channels(a: Cube, b: Cube) -> tuple[Ints, Ints]:
    if np.isnan(a.freq).any() or np.isnan(b.freq).any():
        if a.freq.size != b.freq.size:
            raise TaskError("maps without frequencies can be crossed only with as many maps")
        return np.arange(a.freq.size), np.arange(a.freq.size)
    if a.specsys != b.specsys:
        raise TaskError(f"the two cubes have frequencies in different frames, {a.specsys} and {b.specsys}")
    order = np.argsort(b.freq)
    nearest = order[np.rint(np.interp(a.freq, b.freq[order], np.arange(order.size))).astype(int)]
    shared = np.flatnonzero(np.abs(a.freq - b.freq[nearest]) < 0.05 * a.channel_width)
    if not shared.size or not np.isclose(a.channel_width, b.channel_width, rtol=0.01):
        raise TaskError("the two cubes have different channels; grid one with like= the other")
    return shared, nearest[shared]


def _product(first: str, second: str) -> str:
    first, second = (f"({unit})" if "/" in unit else unit for unit in (first, second))
    return f"{first}**2" if first and first == second else f"{first} {second}".strip()
