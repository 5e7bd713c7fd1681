"""The whole of `signal_loss`: how much of a mock's power reaches C_l.

T is the rise in the data's own estimator when a mock is added, over the mock's power. The mock enters the maps with
either sign, which cancels its chance correlation with the noise, the foregrounds and the real HI.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.cubes import is_cube, read_cube
from parkes_im.imaging import footprint
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Maps
from parkes_im.pipeline.inject import Injection, per_kelvin
from parkes_im.pipeline.measure import read_measurement, sides_of
from parkes_im.pipeline.parts import reader
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.pipeline.steps import Steps
from parkes_im.pipeline.survey import Survey, describe_failure
from parkes_im.pipeline.workdir import claimed
from parkes_im.power.galaxies import GalaxyField
from parkes_im.power.measure import Measurement, residuals
from parkes_im.power.spectrum import Bandpowers, align
from parkes_im.power.transfer import Transfer
from parkes_im.provenance import beyond_flagging
from parkes_im.runtime.call import has_run, history
from parkes_im.runtime.output import staged
from parkes_im.runtime.task import Summary
from parkes_im.scan import Floats
from parkes_im.selection import Selection
from parkes_im.simulation.patch import Beam
from parkes_im.simulation.signal import Signal, draw_signal

log = logging.getLogger(__name__)

BATCH_BYTES = 1 << 30  # for the mocks that share one reading of the spectra
_DOPPLER = 2e-4  # the most by which the maps' frequencies differ from barycentric ones
_STREAM = 1420  # keeps the mocks apart from a simulated survey's own sky of the same seed


@dataclass(frozen=True, kw_only=True)
class Mocks:
    count: int
    amplitude: float = 1.0
    seed: int = 0


def measure_loss(
    infiles: Sequence[Path],
    outfile: Path,
    settings: ChainSettings,
    selection: Selection,
    mocks: Mocks,
    *,
    workdir: Path | None,
    workers: int,
    overwrite: bool,
) -> Summary:
    """Write the transfer function of the chain on these files. `workdir` may hold work that `reduce` has done."""
    steps, sides = Steps.of(settings), sides_of(infiles, settings.ancillary, settings.maps)
    if not workdir:
        steps = replace(
            steps, restoration=replace(steps.restoration, check="none"), maps=replace(steps.maps, images=False)
        )
    with staged(outfile, overwrite=overwrite) as draft, closing(reader):
        measure = read_measurement(steps.spectrum, steps.ancillary, cleaning=steps.clean, workers=workers)
        folder = workdir or draft.with_name(f"{draft.name}.work")
        survey = _open_survey(sides, steps, selection, folder)
        with claimed(folder):
            survey.restore(workers, "")
            maps = survey.maps(workers)
            _refuse_failures(survey)
            with naming(infiles[0]):
                response = Response(_cubes(maps), measure)
                ratios = np.array(list(_ratios(survey, response, mocks, workers)))
        power = response.power
        transfer = Transfer(
            ell_min=power.ell_min, ell_max=power.ell_max, value=ratios.mean(0), scatter=ratios.std(0, ddof=1),
            mocks=mocks.count, recipe=power.recipe,
        )  # fmt: skip
        write_transfer(draft, transfer, [*survey.inputs[0].source.history, history()])
    if (poor := ~(transfer.err < 0.1 * transfer.value)).any():
        log.warning("T is known to worse than 10%% in %d of %d bands; give more nmocks", poor.sum(), poor.size)
    columns = {"ell_min": power.ell_min, "ell_max": power.ell_max, "transfer": transfer.value}
    columns |= {"transfer_err": transfer.err, "scatter": transfer.scatter}
    bands = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {"outfile": outfile, "spectrum": power.estimator, "mocks": mocks.count, "bands": bands}


class Response:
    """How the data's C_l answers to a change in their maps, which are one cube or two, not yet cleaned."""

    def __init__(self, cubes: Sequence[Cube], measure: Measurement) -> None:
        cleaned = measure.clean(cubes)
        self.cubes, self.clean = cubes, residuals(cubes, cleaned)
        self.power = measure.spectrum(self.clean, null=False)
        self.measure = measure.as_chosen(cleaned, self.power)
        self.mask = measure.mask(cubes[0].grid) if measure.mask else None
        self.galaxies = GalaxyField.on(self.clean[0], *measure.galaxies) if measure.galaxies else None

    def ratio(self, injected: Sequence[Cube], views: Sequence[Signal], scale: float) -> Floats:
        """T [band] for one mock, from the maps that hold it.

        `views` are the mock through the beam and then, for galaxies, as they would trace it.
        """
        changes = [_change(cube, other) for cube, other in zip(self.cubes, injected, strict=True)]
        pairs = list(zip(self.cubes, changes, strict=True))
        plus, minus = (self._cleaned([c.with_data(c.data + sign * change) for c, change in pairs]) for sign in (1, -1))
        truth = [
            _sampled(views[0], replace(clean, beam=cube.beam), scale)
            for cube, clean in zip(self.cubes, self.clean, strict=True)
        ]
        if not self.galaxies:
            rise = (self._spectrum(plus).cl + self._spectrum(minus).cl) / 2 - self.power.cl
            return rise / self._spectrum(truth).cl
        # The mock's own overdensity stands for its galaxies, whose shot noise would only add scatter.
        field = self.galaxies.overdensity
        smoothing = np.full(field.freq.size, self.galaxies.kernel.fwhm)
        tracer = _sampled(views[1], replace(field, beam=smoothing), self.galaxies.selection)
        odd = plus[0].with_data((plus[0].data - minus[0].data) / 2)
        return self._spectrum([odd], tracer).cl / self._spectrum(truth, tracer).cl

    def _cleaned(self, cubes: Sequence[Cube]) -> list[Cube]:
        return residuals(cubes, self.measure.clean(cubes))

    def _spectrum(self, cubes: Sequence[Cube], tracer: Cube | None = None) -> Bandpowers:
        if self.galaxies and tracer:
            return self.galaxies.spectrum(cubes[0], tracer, self.measure.settings, self.mask, self.measure.threads)
        return self.measure.spectrum(cubes, null=False)


def _open_survey(sides: Sequence[Sequence[Path]], steps: Steps, selection: Selection, folder: Path) -> Survey:
    for path in (path for paths in sides for path in paths):
        if is_cube(path):
            raise TaskError(f"{path}: is a cube; mocks go into the spectra that it was made from")
    like = read_cube(steps.ancillary.like) if steps.ancillary.like else None
    if restore := steps.restore:
        restore.load()  # bad settings must show before the work
    survey = Survey(sides, steps, selection, folder, like)
    _refuse_failures(survey)
    for each in survey.inputs:
        for step in beyond_flagging(each.source.processing):
            raise TaskError(f"{each.name}: has been through {step}, whose loss cannot be seen; give the file before it")
    if all(has_run("flagdata_sigma", each.source.history) for each in survey.inputs) and "flag" not in steps.skip:
        log.warning("the files are already flagged, so T leaves out any HI lost to flagging; raw files would show it")
        return Survey(sides, replace(steps, skip=(*steps.skip, "flag")), selection, folder, like)
    return survey


def _refuse_failures(survey: Survey) -> None:
    if survey.failures:
        raise TaskError(describe_failure(survey.failures[0]))


def _ratios(survey: Survey, response: Response, mocks: Mocks, workers: int) -> Iterator[Floats]:
    """Each mock's T. As many mocks as memory allows share one pass over the spectra."""
    plan, scale = survey.plan, mocks.amplitude * per_kelvin(response.cubes[0].unit, survey.plan)
    middle = plan.axis.size // 2
    index = float(np.polyfit(np.log(plan.axis.freq), np.log(plan.beam), 1)[0]) if plan.axis.size > 1 else 0.0
    beams = [Beam(float(plan.beam[middle]), float(plan.axis.freq[middle]), index)]
    beams += [Beam(response.galaxies.kernel.fwhm, 1.0, 0.0)] if response.galaxies else []
    band = plan.axis.edge * (1 - _DOPPLER), (plan.axis.edge + plan.axis.size * plan.axis.step) * (1 + _DOPPLER)
    fields = footprint.fields(plan.sphere.vectors, beams[0].fwhm)
    sums_bytes = 24 * plan.sphere.size * plan.axis.size * len(response.cubes)
    batch: list[list[Signal]] = []
    for number in range(mocks.count):
        rng = np.random.default_rng([mocks.seed, _STREAM, number])
        batch.append(draw_signal(rng, plan.sphere, fields, band, beams))
        if (len(batch) + 1) * (sums_bytes + len(beams) * batch[0][0].nbytes) > BATCH_BYTES or number + 1 == mocks.count:
            injected = Injection(survey, scale, workers).maps([views[0] for views in batch])
            yield from (response.ratio(_cubes(maps), views, scale) for maps, views in zip(injected, batch, strict=True))
            batch = []


def _cubes(maps: Sequence[Maps]) -> Sequence[Cube]:
    """The sides of the spectrum."""
    return maps[0].halves or [side.sphere for side in maps]


def _change(before: Cube, after: Cube) -> Floats:
    """[channel, pixel] of `before`: what was added to it."""
    change = np.zeros(before.data.shape)
    before, after, places = align(before, after)
    change[:, places] = np.nan_to_num(after.data - before.data)
    return change


def _sampled(signal: Signal, cube: Cube, factor: Floats | float) -> Cube:
    """The cube holding the signal itself, at its pixels' centres and with no gridding."""
    values = signal.observe(cube.grid.vectors, cube.freq, cube.channel_width).T.astype(float)
    return replace(cube.with_data(values * factor), window=np.ones(1))
