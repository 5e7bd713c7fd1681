"""Gridding: each block is modelled and weighted alone, in any process, and added to sums whose ratios are the maps."""

from collections.abc import Iterable, Sequence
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
from parkes_im.imaging.deposit import Pairs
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
    """The sums on one grid."""

    model: Floats  # [pixel, plane, channel]
    residual: Floats
    profile: Floats  # [pixel, node]: weight against squared distance

    @classmethod
    def empty(cls, size: int, nchan: int) -> "Layer":
        # Pages of these arrays take memory only once they are written.
        planes = np.zeros((size, 2, nchan)), np.zeros((size, 4, nchan), np.float32)
        return cls(*planes, np.zeros((size, PROFILE_NODES)))


class WeightedBlock(NamedTuple):
    """What one block gives to one subset of the split, ready to be gridded."""

    subset: int
    layout: Layout
    waterfalls: tuple[WeightedWaterfall | None, ...]  # [beam]; None if it is left out
    noise: BlockNoise
    record: ScanRecord


@dataclass(frozen=True)
class Maps:
    sphere: Cube
    images: tuple[Cube, ...]  # one a field
    halves: tuple[Cube, ...]  # none unless the survey was split; on the pixels of `sphere`
    noise: tuple[BlockNoise, ...] = field(default=(), repr=False)


def weigh_scan(plan: Plan, scan: Scan, source: str = "") -> list[WeightedBlock]:
    """Model and weight one block of the source of that name. Nothing comes of one that is not mapped."""
    scan, origin = replace(scan, layout=located(scan.layout, plan.settings)), plan.origins.get(source, source)
    blocks = []
    for subset, piece in plan.split.cut(source, scan) if plan.includes(scan.layout) else ():
        waterfalls, noise = weigh_block(plan, piece, origin)
        without_fits = tuple(each and replace(each, baseline=None) for each in waterfalls)
        blocks.append(
            WeightedBlock(subset, replace(piece.layout, address=None), without_fits, noise, record(piece, origin))
        )
    return blocks


def placement(plan: Plan, layout: Layout, vectors: Floats) -> Placement:
    """Where each spectrum [beam, cycle], with these pointings, lies on the cube's axis."""
    doppler = np.where(np.isfinite(vectors[..., 0]), sky.doppler(layout, vectors, plan.specsys), 1)
    start, stride = plan.axis.place(layout, doppler)
    return Placement(start, stride, *np.clip(plan.axis.spanned(layout, start, stride), *plan.span))


class Accumulator:
    """The running sums of a plan's maps. Add blocks in a fixed order, and results repeat bit for bit.

    The HEALPix subsets of the split are numbered first, and the images follow. Without `sphere`, only those are made.
    """

    def __init__(self, plan: Plan, *, sphere: bool = True) -> None:
        self.plan, self.subsets, self.sphere = plan, plan.split.count, sphere
        # By number, and by whether the weights are measured; else they are the header's, which may be in another unit.
        self.layers: dict[tuple[int, bool], Layer] = {}
        self.scans: list[tuple[int, ScanRecord]] = []  # each with its subset
        self.noise: list[BlockNoise] = []
        self.unit = ""

    def add(self, blocks: Iterable[WeightedBlock]) -> None:
        for block in blocks:
            self.noise.append(block.noise)
            if self._grid(block):
                unit = fits_unit(block.layout.unit)
                if self.scans and unit != self.unit:
                    raise TaskError(
                        f"{block.record.origin}: data in {unit!r} cannot be mapped with data in {self.unit!r}"
                    )
                self.unit = unit
                self.scans.append((block.subset, block.record))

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
        return Maps(self._cube(grid, rows, subsets), self.images(), halves, tuple(self.noise))

    def images(self) -> tuple[Cube, ...]:
        """The WCS cubes of the fields that have data."""
        grids = dict(enumerate(self.plan.images, self.subsets))
        numbers = sorted({number for (number, _), layer in self.layers.items() if layer.profile.any()} & grids.keys())
        if grids and not numbers:
            raise TaskError("no data fall on the given grid; check phasecenter, imsize and cell")
        return tuple(per_gridded_beam(self._cube(grids[n], np.arange(grids[n].size), [n])) for n in numbers)

    def _grid(self, block: WeightedBlock) -> bool:
        """Add a block's spectra to the sums, and say whether any of them count."""
        plan, layout, size = self.plan, block.layout, self.plan.axis.size
        vectors = sky.pointing(layout)
        known = np.isfinite(vectors[..., 0]) & np.array([bool(each) for each in block.waterfalls])[:, None]
        if not known.any():
            return False
        place, descending = placement(plan, layout, vectors), bool(layout.freq[-1] < layout.freq[0])
        beam, cycle = (np.array(index) for index in np.nonzero(known))
        length = max(16, _CACHE_BYTES // (_VOXEL_BYTES * size))
        run = np.cumsum((np.diff(beam, prepend=beam[0]) > 0) | (np.arange(beam.size) % length == 0)) - 1
        points, by_noise = sky.convert(vectors[known], "icrs", plan.sphere.frame), np.isfinite(block.noise.noise).any()
        grids: dict[int, Grid] = {block.subset: plan.sphere} if self.sphere else {}
        targets = []
        for number, grid in (grids | dict(enumerate(plan.images, self.subsets))).items():
            if (pairs := Pairs(plan.kernel, grid, points, run)).pixel.size:
                if (key := (number, bool(by_noise))) not in self.layers:
                    self.layers[key] = Layer.empty(grid.size, size)
                targets.append((pairs, self.layers[key]))

        totals = np.empty(beam.size)
        for number, (start, stop) in enumerate(pairwise(np.searchsorted(run, np.arange(run[-1] + 2)))):
            waterfall, at = block.waterfalls[beam[start]], (beam[start], cycle[start:stop])
            assert waterfall
            own = Placement(*(each[at] for each in place))
            model, residual = weighted_spectra(waterfall, at[1], own, descending, size)
            totals[start:stop] = model[:, COMMON].sum(-1)
            for pairs, layer in targets:
                pairs.deposit(layer.model, number, model, start)
                pairs.deposit(layer.residual, number, residual, start)
        for pairs, layer in targets:
            pairs.add_profile(layer.profile, totals)
        return bool(targets and totals.any())

    def _scaled(self, numbers: Sequence[int]) -> list[tuple[Layer, float]]:
        """The layers of these numbers, each with the factor that puts its weights on one scale."""
        scale = header_scale(self.noise)
        return [(layer, 1.0 if by_noise else scale) for (n, by_noise), layer in self.layers.items() if n in numbers]

    def _profile(self, numbers: Sequence[int]) -> Floats:
        return np.sum([layer.profile * scale for layer, scale in self._scaled(numbers)], 0)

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
