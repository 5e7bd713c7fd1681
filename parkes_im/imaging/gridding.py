"""Gridding as sums that add up: each block is gridded alone, in any process, and the maps are ratios of the totals."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numba
import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging import channels, footprint
from parkes_im.imaging.channels import MEASURED, VALUE, WEIGHT
from parkes_im.imaging.cube import Cube, per_gridded_beam
from parkes_im.imaging.grids import Grid, HealpixGrid
from parkes_im.imaging.kernels import PROFILE_NODES, radial_profile
from parkes_im.imaging.plan import Plan, located
from parkes_im.provenance import ScanRecord, fits_unit, record
from parkes_im.scan import Floats, Ints, Mask, Scan

_CACHE_BYTES = 1 << 20  # spectra are gridded in runs that fit the processor's cache
_MAX_WINDOW = 1 << 14


class Layer(NamedTuple):
    """Sums on some pixels of one grid."""

    pixels: Ints  # HEALPix numbers, or places in the image
    planes: Floats  # [pixel, plane, channel]
    profile: Floats  # [pixel, node]: weight against squared distance


@dataclass(frozen=True)
class Sums:
    """The gridded part of a survey. Layers 0 and 1 are the HEALPix halves, and the images follow."""

    layers: dict[int, Layer] = field(default_factory=dict)
    scans: tuple[tuple[int, ScanRecord], ...] = ()  # each with its half
    unit: str = ""


@dataclass(frozen=True)
class Maps:
    sphere: Cube
    images: tuple[Cube, ...]  # one a field
    halves: tuple[Cube, ...]  # none unless the survey was split; on the pixels of `sphere`


def grid_block(plan: Plan, scan: Scan, source: str = "") -> Sums:
    """Grid one block of the source of that name."""
    layout, axis = located(scan.layout, plan.settings), plan.axis
    if not plan.includes(layout):
        return Sums()
    vectors = sky.pointing(layout)
    known = np.isfinite(vectors[..., 0])
    start, stride = axis.place(layout, np.where(known, sky.doppler(layout, vectors, plan.specsys), 1))
    first, last = np.clip(axis.spanned(layout, start, stride), *plan.span)
    pols, weight = channels.hands(layout), channels.inverse_variance(layout, plan.tsys)
    descending = bool(layout.freq[-1] < layout.freq[0])

    half = plan.half(source, layout)
    beam, cycle = np.nonzero(known)
    points = sky.convert(vectors[known], "icrs", plan.sphere.frame)
    run = np.cumsum((np.diff(beam, prepend=0) > 0) | (np.arange(beam.size) % _run_length(axis.size) == 0)) - 1
    bounds = np.searchsorted(run, np.arange(run[-1] + 2))
    grids: dict[int, Grid] = {half: plan.sphere, **dict(enumerate(plan.images, 2))}
    targets = {n: _Target(plan, grid, points, run) for n, grid in grids.items()}

    buffer, totals = np.empty((np.diff(bounds).max(), 3, axis.size)), np.empty(beam.size)
    for number in range(run[-1] + 1):
        rows, b = slice(bounds[number], bounds[number + 1]), beam[bounds[number]]
        spectra = buffer[: rows.stop - rows.start]
        channels.weighted_spectra(
            scan.data[b], scan.flagged[b], scan.restored[b], pols, weight[b], descending,
            cycle[rows].copy(), start[b], stride[b], first[b], last[b], spectra,
        )  # fmt: skip
        totals[rows] = spectra[:, WEIGHT].sum(-1)
        for target in targets.values():
            target.deposit(number, spectra, rows.start)
    layers = {n: target.layer(totals) for n, target in targets.items() if target.pixels.size}
    scans = ((half, record(scan, plan.origins.get(source, source))),)
    return Sums(layers, scans, fits_unit(layout.unit)) if totals.any() else Sums()


class Accumulator:
    """The running total of sums made under one plan. Add them in a fixed order, and results repeat bit for bit."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.grids: list[Grid] = [plan.sphere, plan.sphere, *plan.images]
        # Pages of these arrays take memory only once they are written.
        self.planes = [np.zeros((grid.size, 3, plan.axis.size)) for grid in self.grids]
        self.profiles = [np.zeros((grid.size, PROFILE_NODES)) for grid in self.grids]
        self.scans: list[tuple[int, ScanRecord]] = []
        self.unit = ""

    def add(self, sums: Sums) -> None:
        if sums.scans and self.scans and sums.unit != self.unit:
            origin = sums.scans[0][1].origin
            raise TaskError(f"{origin}: data in {sums.unit!r} cannot be mapped with data in {self.unit!r}")
        self.unit = self.unit or sums.unit
        for n, layer in sums.layers.items():
            rows = np.searchsorted(self.plan.sphere.pixels, layer.pixels) if n < 2 else layer.pixels
            _add_rows(self.planes[n], rows, layer.planes)
            self.profiles[n][rows] += layer.profile
        self.scans += sums.scans

    def sums(self) -> Sums:
        """The total so far, on the pixels that it touches."""
        layers = {}
        for n, (planes, profile) in enumerate(zip(self.planes, self.profiles, strict=True)):
            if (rows := np.flatnonzero(profile.any(-1))).size:
                layers[n] = Layer(self.plan.sphere.pixels[rows] if n < 2 else rows, planes[rows], profile[rows])
        return Sums(layers, tuple(self.scans), self.unit)

    def maps(self) -> Maps:
        if not self.scans:
            raise TaskError("every selected sample is flagged or off the grid, so there is nothing to map")
        sphere = self.plan.sphere
        rows = np.flatnonzero(self._deep_enough(sphere, self.profiles[0] + self.profiles[1]))
        grid = replace(sphere, pixels=sphere.pixels[rows])
        if self.plan.halves and len({half for half, _ in self.scans}) < 2:
            raise TaskError(f"split={self.plan.settings.split}: one half is wholly flagged")
        halves = tuple(self._cube(grid, rows, [half]) for half in (0, 1) if self.plan.halves)
        return Maps(self._cube(grid, rows, [0, 1] if halves else [0]), tuple(self._images()), halves)

    def _images(self) -> Iterator[Cube]:
        if self.plan.images and not any(profile.any() for profile in self.profiles[2:]):
            raise TaskError("no data fall on the given grid; check phasecenter, imsize and cell")
        for n, grid in enumerate(self.plan.images, 2):
            if self.profiles[n].any():
                yield per_gridded_beam(self._cube(grid, np.arange(grid.size), [n]))

    def _deep_enough(self, grid: Grid, profile: Floats) -> Mask:
        """Pixels with `minweight` of their field's median weight: the others hold the sky from some way off."""
        depth, keep = profile.sum(-1), np.zeros(grid.size, bool)
        seen = np.flatnonzero(depth > 0)
        for members in footprint.fields(grid.vectors[seen], float(np.median(self.plan.beam))):
            field_depth = depth[seen[members]]
            keep[seen[members]] = field_depth >= self.plan.settings.minweight * np.median(field_depth)
        return keep

    def _cube(self, grid: Grid, rows: Ints, layers: list[int]) -> Cube:
        plan, shape = self.plan, (self.plan.axis.size, grid.size)
        profile = np.sum([self.profiles[n][rows] for n in layers], 0)
        keep = self._deep_enough(grid, profile)
        data, weight, measured = np.empty(shape), np.empty(shape, "f4"), np.empty(shape, "f4")
        for start in range(0, grid.size, 128):
            some = slice(start, start + 128)
            planes = self.planes[layers[0]][rows[some]]
            for n in layers[1:]:
                planes += self.planes[n][rows[some]]
            planes[~keep[some]] = 0
            with np.errstate(invalid="ignore"):
                data[:, some] = (planes[:, VALUE] / planes[:, WEIGHT]).T
            weight[:, some], measured[:, some] = planes[:, WEIGHT].T, planes[:, MEASURED].T
        # Pixels count in the window as they do in C_l: equally, but for the shallow ones.
        depth = profile[keep].sum(-1)
        mean_profile = (np.minimum(2 * depth / np.median(depth), 1) ** 2 / depth) @ profile[keep]
        window, fwhm = plan.kernel.window(grid.cell, mean_profile, min(grid.lmax, _MAX_WINDOW))
        scans = tuple(dict.fromkeys(scan for half, scan in self.scans if half in layers or layers[0] > 1))
        return Cube(
            grid=grid,
            data=data,
            weight=weight,
            measured=measured,
            freq=plan.axis.freq,
            channel_width=plan.axis.step,
            beam=plan.beam,
            window=window,
            kernel=str(plan.kernel),
            kernel_fwhm=fwhm,
            unit=self.unit,
            specsys=plan.specsys,
            restfreq=plan.restfreq,
            telescope=plan.telescope,
            mjd=min(scan.first for scan in scans),
            scans=scans,
            processing=plan.processing,
        )


class _Target:
    """One grid's pairs of pixel and spectrum for a block, ordered by run and then by pixel."""

    def __init__(self, plan: Plan, grid: Grid, points: Floats, run: Ints) -> None:
        pixel, point, offset, kernel = plan.kernel.pairs(grid, points)
        order = np.argsort((run[point] * grid.size + pixel) * len(points) + point)
        used, self.row = np.unique(pixel[order], return_inverse=True)
        self.point, self.offset, self.kernel = point[order], offset[order], kernel[order]
        self.bounds = np.searchsorted(run[self.point], np.arange(run[-1] + 2))
        self.pixels = grid.pixels[used] if isinstance(grid, HealpixGrid) else used
        self.planes = np.zeros((used.size, 3, plan.axis.size))

    def deposit(self, run: int, spectra: Floats, first_point: int) -> None:
        if (pairs := slice(self.bounds[run], self.bounds[run + 1])).stop > pairs.start:
            flat = self.planes.reshape(len(self.planes), -1)
            points = self.point[pairs] - first_point
            _deposit(flat, self.row[pairs], spectra.reshape(len(spectra), -1), points, self.kernel[pairs])

    def layer(self, totals: Floats) -> Layer:
        profile = radial_profile(self.row, self.offset, self.kernel * totals[self.point], len(self.planes))
        return Layer(self.pixels, self.planes, profile)


def _run_length(nchan: int) -> int:
    return max(16, _CACHE_BYTES // (24 * nchan))


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _deposit(planes: Floats, row: Ints, spectra: Floats, point: Ints, kernel: Floats) -> None:
    """Add each pair's spectrum to its pixel, four at a time where a pixel has as many."""
    n = 0
    while n < row.size:
        total, a, wa = planes[row[n]], spectra[point[n]], kernel[n]
        if n + 3 < row.size and row[n + 3] == row[n]:
            b, c, d = spectra[point[n + 1]], spectra[point[n + 2]], spectra[point[n + 3]]
            wb, wc, wd = kernel[n + 1], kernel[n + 2], kernel[n + 3]
            for k in range(total.size):
                total[k] += wa * a[k] + wb * b[k] + wc * c[k] + wd * d[k]
            n += 4
        else:
            for k in range(total.size):
                total[k] += wa * a[k]
            n += 1


def _add_rows(total: Floats, rows: Ints, part: Floats) -> None:
    """`total[rows] += part`, without copies."""
    count = rows.size
    _deposit(total.reshape(len(total), -1), rows, part.reshape(count, -1), np.arange(count), np.ones(count))
