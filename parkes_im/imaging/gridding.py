"""Gridding as sums that add up: each block is gridded alone, in any process, and the maps are ratios of the totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.imaging import footprint
from parkes_im.imaging.channels import COMMON, MEASURED, MODEL, RESIDUAL, RESTORED, WEIGHT, Placement, weighted_spectra
from parkes_im.imaging.cube import Cube, per_gridded_beam
from parkes_im.imaging.deposit import Pairs, add_rows
from parkes_im.imaging.grids import Grid
from parkes_im.imaging.kernels import PROFILE_NODES
from parkes_im.imaging.plan import Plan, located
from parkes_im.imaging.receivers import BlockNoise, header_scale, weigh_block
from parkes_im.imaging.weights import WeightedWaterfall
from parkes_im.provenance import ScanRecord, fits_unit, record
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan

_CACHE_BYTES = 1 << 20  # spectra are gridded in runs that fit the processor's cache
_VOXEL_BYTES = 32
_MAX_WINDOW = 1 << 14


class Layer(NamedTuple):
    """Sums on some pixels of one grid."""

    number: int  # the HEALPix subsets of the split come first, and the images follow
    by_noise: bool  # whether the weights are measured; else they are the header's, which may be in another unit
    pixels: Ints  # HEALPix numbers, or places in the image
    model: Floats  # [pixel, plane, channel]
    residual: Floats
    profile: Floats  # [pixel, node]: weight against squared distance

    @classmethod
    def empty(cls, number: int, by_noise: bool, pixels: Ints, nchan: int) -> "Layer":
        # Pages of these arrays take memory only once they are written.
        planes = np.zeros((pixels.size, 2, nchan)), np.zeros((pixels.size, 4, nchan), np.float32)
        return cls(number, by_noise, pixels, *planes, np.zeros((pixels.size, PROFILE_NODES)))

    @property
    def sums(self) -> tuple[Floats, Floats, Floats]:
        return self.model, self.residual, self.profile


@dataclass(frozen=True)
class Sums:
    """The gridded part of a survey."""

    layers: tuple[Layer, ...] = ()
    scans: tuple[tuple[int, ScanRecord], ...] = ()  # each with its subset
    unit: str = ""
    noise: tuple[BlockNoise, ...] = ()


@dataclass(frozen=True)
class Maps:
    sphere: Cube
    images: tuple[Cube, ...]  # one a field
    halves: tuple[Cube, ...]  # none unless the survey was split; on the pixels of `sphere`
    noise: tuple[BlockNoise, ...] = field(default=(), repr=False)


def grid_block(plan: Plan, scan: Scan, source: str = "") -> Sums:
    """Grid one block of the source of that name."""
    scan, origin = replace(scan, layout=located(scan.layout, plan.settings)), plan.origins.get(source, source)
    layers, scans, noise = [], [], []
    for subset, piece in plan.split.cut(source, scan) if plan.includes(scan.layout) else ():
        waterfalls, report = weigh_block(plan, piece, origin)
        grids: dict[int, Grid] = {subset: plan.sphere, **dict(enumerate(plan.images, plan.split.count))}
        own = _grid_waterfalls(plan, piece.layout, waterfalls, grids, by_noise=bool(np.isfinite(report.noise).any()))
        layers += own
        scans += [(subset, record(piece, origin))] * bool(own)
        noise.append(report)
    return Sums(tuple(layers), tuple(scans), fits_unit(scan.layout.unit), tuple(noise))


def placement(plan: Plan, layout: Layout, vectors: Floats) -> Placement:
    """Where each spectrum [beam, cycle], with these pointings, lies on the cube's axis."""
    doppler = np.where(np.isfinite(vectors[..., 0]), sky.doppler(layout, vectors, plan.specsys), 1)
    start, stride = plan.axis.place(layout, doppler)
    return Placement(start, stride, *np.clip(plan.axis.spanned(layout, start, stride), *plan.span))


def _grid_waterfalls(
    plan: Plan,
    layout: Layout,
    waterfalls: Sequence[WeightedWaterfall | None],
    grids: dict[int, Grid],
    *,
    by_noise: bool,
) -> list[Layer]:
    vectors, size = sky.pointing(layout), plan.axis.size
    place, descending = placement(plan, layout, vectors), bool(layout.freq[-1] < layout.freq[0])
    known = np.isfinite(vectors[..., 0]) & np.array([bool(waterfall) for waterfall in waterfalls])[:, None]
    if not known.any():
        return []
    beam, cycle = (np.array(index) for index in np.nonzero(known))
    length = max(16, _CACHE_BYTES // (_VOXEL_BYTES * size))
    run = np.cumsum((np.diff(beam, prepend=0) > 0) | (np.arange(beam.size) % length == 0)) - 1
    bounds = np.searchsorted(run, np.arange(run[-1] + 2))
    points = sky.convert(vectors[known], "icrs", plan.sphere.frame)
    pairs = {number: Pairs(plan.kernel, grid, points, run) for number, grid in grids.items()}
    layers = [Layer.empty(number, by_noise, each.pixels, size) for number, each in pairs.items() if each.pixels.size]

    totals = np.empty(beam.size)
    for number, (start, stop) in enumerate(pairwise(bounds)):
        waterfall, at = waterfalls[beam[start]], (beam[start], cycle[start:stop])
        assert waterfall
        model, residual = weighted_spectra(waterfall, at[1], Placement(*(each[at] for each in place)), descending, size)
        totals[start:stop] = model[:, COMMON].sum(-1)
        for layer in layers:
            pairs[layer.number].deposit(layer.model, number, model, start)
            pairs[layer.number].deposit(layer.residual, number, residual, start)
    return [layer._replace(profile=pairs[layer.number].profile(totals)) for layer in layers if totals.any()]


class Accumulator:
    """The running total of sums made under one plan. Add them in a fixed order, and results repeat bit for bit."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.subsets = plan, plan.split.count
        self.layers: dict[tuple[int, bool], Layer] = {}
        self.scans: list[tuple[int, ScanRecord]] = []
        self.noise: list[BlockNoise] = []
        self.unit = ""

    def add(self, sums: Sums) -> None:
        if sums.scans and self.scans and sums.unit != self.unit:
            origin = sums.scans[0][1].origin
            raise TaskError(f"{origin}: data in {sums.unit!r} cannot be mapped with data in {self.unit!r}")
        self.unit = sums.unit if sums.scans else self.unit
        for layer in sums.layers:
            total = self._layer(layer.number, layer.by_noise)
            for whole, part in zip(total.sums, layer.sums, strict=True):
                add_rows(whole, np.searchsorted(total.pixels, layer.pixels), part)
        self.scans += sums.scans
        self.noise += sums.noise

    def sums(self) -> Sums:
        """The total so far, on the pixels that it touches."""
        layers = []
        for layer in self.layers.values():
            if (rows := np.flatnonzero(layer.profile.any(-1))).size:
                touched = (part[rows] for part in layer.sums)
                layers.append(Layer(layer.number, layer.by_noise, layer.pixels[rows], *touched))
        return Sums(tuple(layers), tuple(self.scans), self.unit, tuple(self.noise))

    def maps(self) -> Maps:
        if not self.scans:
            raise TaskError("every selected sample is flagged or off the grid, so there is nothing to map")
        if len({subset for subset, _ in self.scans}) < self.subsets:
            part = "half" if self.subsets == 2 else "subset"
            raise TaskError(f"split={self.plan.settings.split}: one {part} is wholly flagged")
        sphere, subsets = self.plan.sphere, range(self.subsets)
        rows = np.flatnonzero(self._deep_enough(sphere, self._profile(subsets)))
        grid = replace(sphere, pixels=sphere.pixels[rows])
        halves = tuple(self._cube(grid, rows, [subset]) for subset in subsets if self.subsets > 1)
        return Maps(self._cube(grid, rows, subsets), tuple(self._images()), halves, tuple(self.noise))

    def _layer(self, number: int, by_noise: bool) -> Layer:
        if (number, by_noise) not in self.layers:
            image = number - self.subsets
            pixels = self.plan.sphere.pixels if image < 0 else np.arange(self.plan.images[image].size)
            self.layers[number, by_noise] = Layer.empty(number, by_noise, pixels, self.plan.axis.size)
        return self.layers[number, by_noise]

    def _scaled(self, numbers: Sequence[int]) -> list[tuple[Layer, float]]:
        """The layers of these numbers, each with the factor that puts its weights on one scale."""
        scale = header_scale(self.noise)
        return [(layer, 1.0 if layer.by_noise else scale) for layer in self.layers.values() if layer.number in numbers]

    def _profile(self, numbers: Sequence[int]) -> Floats:
        return np.sum([layer.profile * scale for layer, scale in self._scaled(numbers)], 0)

    def _images(self) -> Iterator[Cube]:
        numbers = sorted(
            {layer.number for layer in self.layers.values() if layer.profile.any()} - {*range(self.subsets)}
        )
        if self.plan.images and not numbers:
            raise TaskError("no data fall on the given grid; check phasecenter, imsize and cell")
        for number in numbers:
            grid = self.plan.images[number - self.subsets]
            yield per_gridded_beam(self._cube(grid, np.arange(grid.size), [number]))

    def _deep_enough(self, grid: Grid, profile: Floats) -> Mask:
        """Pixels with `minweight` of their field's median weight: the others hold the sky from some way off."""
        depth, keep = profile.sum(-1), np.zeros(grid.size, bool)
        seen = np.flatnonzero(depth > 0)
        for members in footprint.fields(grid.vectors[seen], float(np.median(self.plan.beam))):
            field_depth = depth[seen[members]]
            keep[seen[members]] = field_depth >= self.plan.settings.minweight * np.median(field_depth)
        return keep

    def _cube(self, grid: Grid, rows: Ints, numbers: Sequence[int]) -> Cube:
        plan, shape, layers = self.plan, (self.plan.axis.size, grid.size), self._scaled(numbers)
        profile = self._profile(numbers)[rows]
        is_image = numbers[0] >= self.subsets
        is_cut = not is_image and len(numbers) == self.subsets  # the whole survey's pixels were chosen by this depth
        keep = np.ones(grid.size, bool) if is_cut else self._deep_enough(grid, profile)
        data, weight, measured = np.empty(shape), np.empty(shape, "f4"), np.empty(shape, "f4")
        for start in range(0, grid.size, 128):
            some = slice(start, start + 128)
            model = reduce(np.add, (layer.model[rows[some]] * scale for layer, scale in layers))
            residual = reduce(np.add, (layer.residual[rows[some]] * scale for layer, scale in layers))
            residual[~keep[some]] = 0
            with np.errstate(invalid="ignore", divide="ignore"):
                values = model[:, MODEL] / model[:, COMMON] + residual[:, RESIDUAL] / residual[:, WEIGHT]
            valid = np.isfinite(values)
            data[:, some], measured[:, some] = np.where(valid, values, np.nan).T, (residual[:, MEASURED] * valid).T
            weight[:, some] = ((residual[:, MEASURED] + residual[:, RESTORED]) * valid).T
        # Pixels count in the window as they do in C_l: equally, but for the shallow ones.
        depth = profile[keep].sum(-1)
        mean_profile = (np.minimum(2 * depth / np.median(depth), 1) ** 2 / depth) @ profile[keep]
        window, fwhm = plan.kernel.window(grid.cell, mean_profile, min(grid.lmax, _MAX_WINDOW))
        scans = tuple(
            dict.fromkeys(scan for subset, scan in self.scans if subset in numbers or numbers[0] >= self.subsets)
        )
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
