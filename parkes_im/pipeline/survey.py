"""From a survey's files to its maps. Whatever goes wrong with one file or part is noted, and the rest goes on."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parkes_im.calibration import stage as calibrate
from parkes_im.calibration.scales import choose_calibration
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.errors import TaskError, naming
from parkes_im.formats.base import need_space
from parkes_im.formats.spectra import open_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Accumulator, Maps
from parkes_im.imaging.plan import Plan, plan_maps
from parkes_im.parallel import explain, run_jobs
from parkes_im.pipeline import kept_maps, workdir
from parkes_im.pipeline.calibrate import measure_scales
from parkes_im.pipeline.parts import File, Part, Shortcut, process, reader, share_out
from parkes_im.pipeline.steps import Steps
from parkes_im.pipeline.stream import Stage, refuse_stride
from parkes_im.pipeline.weighing import Gridded, Weighing
from parkes_im.provenance import Processing, Source, describe, fits_unit, followed_by
from parkes_im.runtime.progress import progress
from parkes_im.scan import Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    file: str
    scans: tuple[int, ...]  # none if the whole file is left out
    cause: str

    def by_name(self) -> "Failure":
        """Without the user's folders."""
        return self._replace(file=Path(self.file).name)


@dataclass(eq=False)
class Input:
    """A file, and how far it has come."""

    file: File
    side: int  # of the cross-spectrum
    source: Source  # all of its blocks, as they are on disk
    shortcuts: Sequence[Shortcut]
    selected: Sequence[Pick] = ()  # from each block
    lost: set[int] = field(default_factory=set)  # the numbers of the blocks that failed
    parts: list[Part] = field(default_factory=list)
    calibration: calibrate.Calibrate | None = None
    gridded: tuple[Gridded, ...] = ()
    processing: Processing = field(default_factory=dict)  # once it is flagged and restored

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def picks(self) -> dict[int, Pick]:
        """The blocks that go into the maps, by number."""
        return {number: pick for number, pick in enumerate(self.selected) if number not in self.lost and pick}

    @property
    def calibrated(self) -> list[calibrate.CalibrationCounts]:
        return [block.counts for block in self.gridded if block.counts]

    @property
    def finished(self) -> list[Part]:
        return [part for part in self.parts if not part.picks.keys() & self.lost]

    def part(self, number: int) -> Part | None:
        """The one that holds a block; none if that is not selected."""
        return next((part for part in self.parts if number in part.picks), None)

    def block(self, number: int) -> Scan:
        """A block as flagging and restoring left it."""
        part = self.part(number)
        return part.block(number) if part else reader.read(self.file, number, self.shortcuts[number])

    @property
    def needs_scales(self) -> bool:
        """Whether its calibration must wait until all its blocks are flagged."""
        return bool(self.calibration and self.calibration.scale in ("diode", "calibrator"))

    def measure_scales(self, settings: CalibrationSettings | None) -> None:
        if self.calibration and settings:
            picks = [replace(pick, beams=pick.beams & (n not in self.lost)) for n, pick in enumerate(self.selected)]
            self.calibration = measure_scales(self.calibration, self.source.layouts, picks, self.block)


class Reduction:
    """Making one reads the files' headers and plans the maps, so that wrong settings cost no work.

    With `keep`, the maps are left in the work `folder` for later runs.
    """

    def __init__(
        self,
        sides: Sequence[Sequence[Path]],
        steps: Steps,
        selection: Selection,
        folder: Path,
        like: Cube | None,
        keep: bool = True,
    ) -> None:
        refuse_stride(selection)
        self.steps, self.folder, self.like, self.sides = steps, folder, like, len(sides)
        self.failures: list[Failure] = []
        self.inputs: list[Input] = []
        self.entries: list[Path] = []  # the work that this run stands on
        self.keep = keep
        self._image_entry: Path | None = None
        self._weighted: dict[Part, Path] = {}  # for this run alone, as they depend on the whole plan
        self.counts = {"parts": 0, "parts_reused": 0, "maps_reused": False}
        for side, path in progress([(side, path) for side, paths in enumerate(sides) for path in paths], "headers"):
            with self._sparing(str(path)):
                file = File.of(path, selection.joinscans)
                with open_spectra(path, join=file.join) as spectra:
                    source = describe(path, spectra.layouts, spectra.history)
                    self.inputs.append(Input(file, side, source, [spectra.reader(block) for block in spectra.layouts]))
        self._need_every_side()
        with naming(self.inputs[0].name + " and the other inputs" * (len(self.inputs) > 1)):
            picks = iter(select(selection, [layout for each in self.inputs for layout in each.source.layouts]))
        for each in list(self.inputs):
            own = [next(picks) for _ in each.source.layouts]
            with self._sparing(each.name):
                self._prepare(each, own)
        self._agree_on_a_scale()
        self.plan = self._plan()

    def restore(self, workers: int, scheduler: str) -> None:
        """Flag and restore each part that is not yet in the work folder; and weight it, if its scale is known."""
        parts = [(each, part) for each in self.inputs for part in each.parts if part.stages]
        due = [(each, part) for each, part in parts if part.is_due]
        self.entries += [part.path for _, part in parts]
        self.counts |= {"parts": len(parts), "parts_reused": len(parts) - len(due)}
        if due:
            log.info("flagging and restoring %d of %d parts", len(due), len(parts))
            jobs = [(each, part, not each.needs_scales) for each, part in due]
            if not self._run(jobs, workers, scheduler, "restoring"):
                self.plan, self._weighted = self._plan(), {}

    def maps(self, workers: int, scheduler: str = "", *, with_images: bool = True) -> list[Maps]:
        """Calibrate and grid, for each side. Leaving the images to `images` halves the memory."""
        calibration, ancillary, plan = self.steps.calibrate, self.steps.ancillary, self.plan
        others = [File.of(path) for path in (self.steps.calibration.calfile, ancillary.like, *ancillary.cross) if path]
        facts = [(each.name, each.file, _codes(each.picks), [part.path for part in each.parts]) for each in self.inputs]
        spheres, images = (
            workdir.entry(self.folder, kind, facts, others, calibration, self.steps.maps)
            for kind in ("spheres", "images")
        )
        self.entries += [spheres, images]
        if workdir.is_done(spheres) and (workdir.is_done(images) or not plan.images):
            self.counts["maps_reused"], self._image_entry = True, images
            sides, found = kept_maps.load_spheres(spheres, plan)
            for each, gridded in zip(self.inputs, found, strict=True):
                each.gridded = gridded
            return [replace(sides[0], images=self.images() if with_images else ()), *sides[1:]]
        known = len(self.failures)
        self._weigh(workers, scheduler)
        sides = []
        for side in range(self.sides):
            total = self._gridded(Accumulator(plan if with_images and not side else replace(plan, images=())), side)
            with naming(self.inputs[0].name):
                sides.append(total.maps())
            del total  # it is twice the size of the maps
        if self.keep and len(self.failures) == known:
            kept_maps.save_spheres(spheres, plan, sides, [each.gridded for each in self.inputs])
            self._image_entry = images
            if with_images:
                kept_maps.save_images(images, plan, sides[0].images)
        return sides

    def images(self) -> tuple[Cube, ...]:
        """The first side's WCS cubes, after `maps`."""
        if not self.plan.images:
            return ()
        if self._image_entry and workdir.is_done(self._image_entry):
            return kept_maps.load_images(self._image_entry, self.plan)
        total = self._gridded(Accumulator(self.plan, sphere=False), 0)
        with naming(self.inputs[0].name):
            images = total.images()
        if self._image_entry:
            kept_maps.save_images(self._image_entry, self.plan, images)
        return images

    def _run(self, due: Sequence[tuple[Input, Part, bool]], workers: int, scheduler: str, label: str) -> bool:
        """Process these parts, with weighing where that is asked, and say whether all went well."""
        jobs, nbytes = [], 0.0
        for each, part, weigh in due:
            path = workdir.entry(self.folder, "weighted", part.path, each.name, each.side)
            jobs.append((part, Weighing(each.calibration, self.plan, each.name, path) if weigh else None))
            layouts = [each.source.layouts[number] for number in part.picks]
            nbytes += sum(4.25 * np.prod(x.shape) * (part.is_due + weigh / len(x.pols)) for x in layouts)
        need_space(due[0][1].path, round(nbytes))
        with closing(run_jobs(process, jobs, workers, scheduler)) as outcomes:
            errors = dict(outcome for outcome in progress(outcomes, label, len(jobs)) if outcome.error)
        for number, ((each, part, _), (_, weighing)) in enumerate(zip(due, jobs, strict=True)):
            if number in errors:
                self._fail(each.name, errors[number].removeprefix(f"{each.file.path}: "), list(part.picks))
            elif weighing:
                self._weighted[part] = weighing.path
        return not errors

    def _prepare(self, each: Input, picks: Sequence[Pick]) -> None:
        layouts, settings = each.source.layouts, self.steps.calibrate
        each.selected = picks
        if not each.picks:
            self.inputs.remove(each)
            return
        if settings:
            each.calibration = choose_calibration(layouts, picks, each.source.history, settings)
        flag, restore = self.steps.flag(layouts), self.steps.restore
        stages: dict[str, Stage[Any]] = {"flag": flag} if flag else {}
        facts: list[object] = [each.file, flag]
        if restore:
            model = File.of(restore.model_file) if restore.model_file else None
            stages["restore"] = restore = replace(restore, model=str(model.path)) if model else restore
            facts += [replace(restore, device=""), model]
        each.processing = followed_by(each.source.processing, *(stage.record() for stage in (flag, restore) if stage))
        for run in share_out(layouts, picks):
            shortcuts = {number: each.shortcuts[number] for number in run}
            each.parts.append(Part(each.file, run, shortcuts, stages, workdir.entry(self.folder, facts, _codes(run))))

    def _agree_on_a_scale(self) -> None:
        """Where `scale=auto` came out differently by file, use the commonest of those scales that they all allow."""
        found = Counter(each.calibration.scale for each in self.inputs if each.calibration)
        if not (settings := self.steps.calibrate) or len(found.keys() - {"none"}) < 2:
            return
        inputs = [each for each in self.inputs if each.calibration and each.calibration.scale != "none"]
        for scale in (scale for scale, _ in found.most_common() if scale != "none"):
            with suppress(TaskError):
                common = replace(settings, scale=scale)
                stages = [choose_calibration(x.source.layouts, x.selected, x.source.history, common) for x in inputs]
                log.warning("the files do not all allow the same best scale, so all get scale=%s", scale)
                for each, stage in zip(inputs, stages, strict=True):
                    each.calibration = stage
                return

    def _source(self, each: Input) -> Source:
        """The file as the gridder will see it."""
        source, stage = each.source, each.calibration
        layouts = [piece.layout(source.layouts[n]) for n, pick in each.picks.items() for piece in pick.pieces()]
        if stage:
            layouts = [replace(layout, unit=stage.unit(layout)) for layout in layouts]
        return replace(
            source, layouts=layouts, processing=followed_by(each.processing, stage.record() if stage else {})
        )

    def _plan(self) -> Plan:
        self._need_every_side()
        settings = self.steps.maps
        try:
            return plan_maps([self._source(each) for each in self.inputs], settings, self.like)
        except TaskError:
            if len(self.inputs) == 1:
                raise
        # Find the files that cannot be mapped alone, or not with the others.
        units = {}
        for each in list(self.inputs):
            with self._sparing(each.name):
                source = self._source(each)
                alone = plan_maps([source], replace(settings, split="none"), self.like)
                units[each.name] = fits_unit(next(filter(alone.includes, source.layouts)).unit)
        self._need_every_side()
        ((usual, _),) = Counter(units.values()).most_common(1)
        for name, unit in units.items():
            if unit != usual:
                self._fail(name, f"its data come out in {unit!r}, and the other files' in {usual!r}")
        self._need_every_side()
        scales = {each.name: each.calibration.scale for each in self.inputs if each.calibration}
        for usual, _ in Counter(scales.values()).most_common(1):
            for name in (name for name, scale in scales.items() if scale != usual):
                self._fail(name, f"it allows only scale={scales[name]}, and the other files get scale={usual}")
        self._need_every_side()
        return plan_maps([self._source(each) for each in self.inputs], settings, self.like)

    def _weigh(self, workers: int, scheduler: str) -> None:
        """Calibrate and weight the parts that were not, and note what that found."""
        for each in list(self.inputs):
            with self._sparing(each.name):
                each.measure_scales(self.steps.calibrate)
        if due := [(each, part, True) for each in self.inputs for part in each.finished if part not in self._weighted]:
            log.info("calibrating %d parts", len(due))
            self._run(due, workers, scheduler, "calibrating")
        for each in list(self.inputs):
            findings = [workdir.load(self._weighted[part], "found") for part in each.finished]
            for number, found in (item for own in findings for item in own.items()):
                if isinstance(found, str):
                    self._fail(each.name, found, [number])
                else:
                    each.gridded += found
        for each in list(self.inputs):
            if any(tally.failed for tally in each.calibrated) and not any(t.calibrated for t in each.calibrated):
                with self._sparing(each.name):
                    calibrate.summarise(each.calibrated)
        self._need_every_side()

    def _gridded(self, total: Accumulator, side: int) -> Accumulator:
        """Blocks are added in the order of the files, whichever worker weighted them."""
        parts = [(each, part) for each in self.inputs if each.side == side for part in each.parts]
        blocks = [(part, number) for each, part in parts for number in part.picks if number not in each.lost]
        log.info("gridding %d blocks", len(blocks))
        for part, number in progress(blocks, "gridding"):
            total.add(workdir.load(self._weighted[part], f"weighted{number}"))
        return total

    @contextmanager
    def _sparing(self, name: str, numbers: Sequence[int] = ()) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(name, explain(error), numbers)

    def _fail(self, name: str, cause: str, numbers: Sequence[int] = ()) -> None:
        """Leave out the blocks of these numbers, or the whole file."""
        scans: tuple[int, ...] = ()
        for each in [each for each in self.inputs if each.name == name]:
            scans = tuple(sorted({each.source.layouts[number].scan for number in numbers}))
            each.lost.update(numbers or range(len(each.selected)))
            if not each.picks:
                self.inputs.remove(each)
        self.failures.append(Failure(name, scans, cause.removeprefix(f"{name}: ")))
        log.warning("%s", describe_failure(self.failures[-1]))

    def _need_every_side(self) -> None:
        if len({each.side for each in self.inputs}) == self.sides:
            return
        if not self.failures:
            raise TaskError("the selection leaves no data on one side of the cross-spectrum")
        error = TaskError(describe_failure(self.failures[0]) + "; no other file was usable" * (len(self.failures) > 1))
        error.summary = {"failed": [failure._asdict() for failure in self.failures]}
        raise error


def describe_failure(failure: Failure) -> str:
    scans = f"scan {','.join(map(str, failure.scans))}: " if failure.scans else ""
    return f"{failure.file}: {scans}{failure.cause}"


def _codes(picks: dict[int, Pick]) -> list[tuple[int, list[bytes]]]:
    return [(number, [np.packbits(axis).tobytes() for axis in vars(pick).values()]) for number, pick in picks.items()]
