"""Two ways to follow mock HI from a survey's spectra into its maps: by their linear response, and in full."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from parkes_im import sky
from parkes_im.baseline.model import Baseline
from parkes_im.calibration.stage import Calibrate
from parkes_im.errors import naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Accumulator, Maps, WeightedBlock, weigh_scan
from parkes_im.imaging.plan import Plan, located
from parkes_im.imaging.receivers import header_scale
from parkes_im.imaging.response import BlockResponse, signal_doppler
from parkes_im.parallel import ordered_map
from parkes_im.pipeline.stream import Chain
from parkes_im.pipeline.survey import Input, Reduction
from parkes_im.power.spectrum import align
from parkes_im.runtime.progress import progress
from parkes_im.scan import Floats, Layout, Scan
from parkes_im.simulation.signal import Signal

_SHIFT_STEP = 2e-5  # spectra whose frequencies differ by this part see the same channels: a twentieth of a mock's cell


class Injection:
    """Adds a signal to the spectra, and restores, calibrates and grids them again.

    `cubes` are the maps that are measured: the splits if `split` and there are any, or else each side's whole.
    """

    def __init__(self, survey: Reduction, maps: Sequence[Maps], split: bool, workers: int = 0) -> None:
        self.survey, self.maps, self.workers = survey, maps, workers
        self.split, self.plan = split and bool(maps[0].halves), replace(survey.plan, images=())
        self.cubes = self._measured(maps)
        for source in survey.inputs:
            with naming(source.name):
                source.measure_scales(survey.steps.calibrate)  # maps from the work folder came without them

    def changes(self, signal: Signal, scale: float, *, reflag: bool = False) -> list[Floats]:
        """[channel, pixel] for each cube, where 1 K is `scale` in their unit. Flags are the data's, unless `reflag`."""
        steps, totals = self.survey.steps, [Accumulator(self.plan) for _ in self.maps]
        restore = steps.restore and replace(steps.restore, check="none")

        def work(job: tuple[Input, Scan, Scan]) -> tuple[int, list[WeightedBlock]]:
            source, raw, flagged = job
            with naming(source.name):
                flag = steps.flag(source.source.layouts) if reflag else None
                raw = raw if reflag else raw.with_flags(flagged.flagged | flagged.restored)
                mock = scale * _observe(signal, raw.layout, self.plan)[:, None] * _gain(flagged, source.calibration)
                data = raw.data.copy()
                with np.errstate(all="ignore"):  # anything may lie under a flag
                    data[:, raw.layout.stokes_i] += mock
                chain = Chain([stage for stage in (flag, restore, source.calibration) if stage])
                return source.side, weigh_scan(self.plan, chain(replace(raw, data=data))[0], source.name)

        with closing(ordered_map(work, self._raw_and_flagged(), self.workers)) as results:
            for side, weighted in progress(results, "reducing with a mock"):
                totals[side].add(weighted)
        injected = self._measured([total.maps() for total in totals])
        return [_change(*pair) for pair in zip(self.cubes, injected, strict=True)]

    def _measured(self, maps: Sequence[Maps]) -> Sequence[Cube]:
        return maps[0].halves if self.split else [side.sphere for side in maps]

    def _raw_and_flagged(self) -> Iterator[tuple[Input, Scan, Scan]]:
        """Each mapped piece as it is on disk, and as flagging and restoring left it."""
        for source in self.survey.inputs:
            with open_spectra(source.file.path, join=source.file.join) as spectra:
                for number, pick in source.picks.items():
                    if self.plan.includes(source.source.layouts[number]):
                        raw, flagged = spectra.read(spectra.layouts[number]), source.block(number)
                        yield from ((source, piece.cut(raw), piece.cut(flagged)) for piece in pick.pieces())


class LinearInjection:
    """The same changes for a faint signal, from each block's linear response.

    The responses grow with the spectra, so they wait in the file `store`, which each signal reads through.
    """

    def __init__(self, full: Injection, store: Path) -> None:
        self.plan, self.cubes, self.store, self.count = full.plan, full.cubes, store, 0
        self.weights = np.zeros((len(self.cubes), self.plan.sphere.size, self.plan.axis.size))
        scales = [header_scale(side.noise) for side in full.maps]
        jobs = [
            (each, n) for each in full.survey.inputs for n in each.picks if self.plan.includes(each.source.layouts[n])
        ]
        with store.open("wb") as file, closing(ordered_map(self._respond, jobs, full.workers)) as results:
            for (source, _), pieces in zip(progress(jobs, "linear response"), results, strict=True):
                for subset, response, weight in pieces:
                    target, factor = (
                        subset if full.split else source.side,
                        1 if response.by_noise else scales[source.side],
                    )
                    self.weights[target, response.rows] += factor * weight
                    pickle.dump((target, factor, response), file)
                    self.count += 1

    def changes(self, signal: Signal, scale: float) -> list[Floats]:
        """As `Injection.changes`."""
        totals = np.zeros(self.weights.shape)
        with self.store.open("rb") as file:
            for _ in range(self.count):
                target, factor, response = pickle.load(file)
                seen = signal.observe(response.vectors, response.freq, self.plan.axis.step)
                totals[target, response.rows] += factor * response(seen)
        totals *= scale / np.where(self.weights > 0, self.weights, np.inf)
        pairs = zip(totals, self.cubes, strict=True)
        return [np.ascontiguousarray(total[self.plan.sphere.locate(cube.grid.vectors)].T) for total, cube in pairs]

    def _respond(self, job: tuple[Input, int]) -> list[tuple[int, BlockResponse, Floats]]:
        source, number = job
        stage, found = source.calibration, []
        with naming(source.name):
            block = source.block(number)
            for scan in (piece.cut(block) for piece in source.selected[number].pieces()):
                before, after = (stage.prepared(scan)[0], stage(scan)[0]) if stage else (scan, scan)
                after = replace(after, layout=located(after.layout, self.plan.settings))
                for subset, piece in self.plan.split.pieces(source.name, after.layout):
                    own, raw = (piece.cut(each) if piece else each for each in (after, before))
                    if made := BlockResponse.of(
                        self.plan, own, [_fit(raw, beam, stage) for beam in range(len(raw.data))]
                    ):
                        found.append((subset, *made))
        return found


def _fit(scan: Scan, beam: int, stage: Calibrate | None) -> Baseline | None:
    """The bandpass fit of the hand that has most data. It stands for both, whose flags and ripples are much alike."""
    solutions = stage.solve_beam(scan, beam) if stage else {}
    found = [solutions[pol].bandpass for pol in scan.layout.stokes_i.tolist() if pol in solutions]
    return max((each.fit for each in found if each), key=lambda fit: fit.solver.depth.sum(), default=None)


def _observe(signal: Signal, layout: Layout, plan: Plan) -> Floats:
    """The signal [beam, cycle, channel] in K as a block sees it, Doppler shift included; zero without a pointing."""
    layout = located(layout, plan.settings)
    vectors, middle = sky.pointing(layout), layout.freq.mean()
    doppler = signal_doppler(plan, layout, vectors)
    shift = (middle + (0 if layout.freq_offset is None else layout.freq_offset)) * doppler - middle  # Hz
    steps = np.where(np.isfinite(vectors[..., 0]), np.rint(shift / middle / _SHIFT_STEP), np.nan)
    values = np.zeros((*steps.shape, layout.freq.size), np.float32)
    for step in np.unique(steps[np.isfinite(steps)]):
        alike = steps == step
        freq = middle + shift[alike].mean() + (layout.freq - middle) * doppler[alike].mean()
        values[alike] = signal.observe(
            sky.convert(vectors[alike], "icrs", signal.grid.frame), freq, layout.channel_width
        )
    return values


def _gain(scan: Scan, stage: Calibrate | None) -> Floats | float:
    """The block's units for each unit of the maps [beam, hand, cycle, channel]."""
    if not stage:
        return 1.0
    prepared, gain = stage.prepared(scan)[0], np.zeros(scan.data[:, :, :1].shape, "f4")
    for beam in range(len(gain)):
        for pol, solution in stage.solve_beam(prepared, beam).items():
            gain[beam, pol] = np.nan_to_num(solution.gain, posinf=0, neginf=0)
    steadied = stage.without_drift(replace(scan, data=np.ones_like(scan.data))).data
    return gain[:, scan.layout.stokes_i] / steadied[:, scan.layout.stokes_i, :, :1]


def _change(before: Cube, after: Cube) -> Floats:
    """[channel, pixel] of `before`: what was added to it."""
    change = np.zeros(before.data.shape)
    before, after, places = align(before, after)
    change[:, places] = np.nan_to_num(after.data - before.data)
    return change
