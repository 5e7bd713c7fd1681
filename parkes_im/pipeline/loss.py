"""The whole of `signal_loss`: mocks are followed from a survey's spectra into its statistics."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.cubes import is_cube, read_cube
from parkes_im.imaging.gridding import Maps
from parkes_im.pipeline.inject import Injection, LinearInjection
from parkes_im.pipeline.measure import chain_measurement, sides_of
from parkes_im.pipeline.parts import reader
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.pipeline.steps import Steps
from parkes_im.pipeline.survey import Reduction, describe_failure
from parkes_im.pipeline.workdir import claimed
from parkes_im.power.measure import Measurement
from parkes_im.power.recovery import MockRun, Share
from parkes_im.power.settings import MockSettings
from parkes_im.power.transfer import Transfer
from parkes_im.provenance import beyond_flagging
from parkes_im.runtime.call import has_run, history
from parkes_im.runtime.output import staged
from parkes_im.runtime.settings import Settings
from parkes_im.runtime.task import Summary
from parkes_im.selection import Selection

log = logging.getLogger(__name__)

_PROBE_OVER_NOISE = 0.1  # the rms, in the cleaned maps, of the mock that is flagged with the data
_SMALL_LOSS, _MOST_PROBES = 0.06, 5  # one such mock is enough, unless HI is brighter than that and loses more


def measure_loss(
    infiles: Sequence[Path],
    outfile: Path,
    settings: ChainSettings,
    selection: Selection,
    mocks: MockSettings,
    *,
    nmodes: Sequence[Any] = (),
    workdir: Path | None,
    workers: int,
    overwrite: bool,
) -> Summary:
    """Write the transfer functions of the chain on these files. `workdir` may hold work that `reduce` has done."""
    steps, sides = Steps.of(settings), sides_of(infiles, settings.ancillary, settings.maps)
    if not workdir:
        steps = replace(
            steps, restoration=replace(steps.restoration, check="none"), maps=replace(steps.maps, images=False)
        )
    with staged(outfile, overwrite=overwrite) as draft, closing(reader):
        measure = chain_measurement(steps, workers=workers)
        folder = workdir or draft.with_name(f"{draft.name}.work")
        survey = _open_survey(sides, steps, selection, folder)
        with claimed(folder):
            survey.restore(workers, "")
            maps = survey.maps(workers)
            _refuse_failures(survey)
            with naming(infiles[0]):
                optional = replace(steps, statistics=("all",)).further(bool(measure.galaxies))
                tables = transfers(survey, maps, measure, mocks, workers, nmodes, optional)
        write_transfer(draft, tables, [*survey.inputs[0].source.history, history()])
    return {"outfile": outfile, **summarise(tables)}


def transfers(
    survey: Reduction,
    maps: Sequence[Maps],
    measure: Measurement,
    mocks: MockSettings,
    workers: int = 0,
    nmodes: Sequence[Any] = (),
    optional: Mapping[str, Settings] | None = None,
) -> tuple[Transfer, ...]:
    """T for each of the measurement's statistics, on a survey that has made these maps.

    The same mocks serve each of `nmodes`, which replace the measurement's own, and any `optional` statistics that
    the maps allow.
    """
    full = Injection(survey, maps, not measure.galaxies, workers)
    wider = replace(measure, further={**(optional or {}), **measure.further})
    run = MockRun(full.cubes, wider, mocks, nmodes, survey.plan.sphere, wider.further.keys() - measure.further.keys())
    with TemporaryDirectory(prefix=".parkes_im-", dir=survey.folder) as folder:
        linear = LinearInjection(full, Path(folder, "responses"))
        run.fit_tilt(linear.changes, workers)
        injection = linear if mocks.injection == "linear" else full
        outcomes = run.follow(injection.changes, 1 if injection is full else workers)  # that has its own workers
        return run.transfers(outcomes, _share_kept(run, injection, full))


def _share_kept(run: MockRun, injection: Injection | LinearInjection, full: Injection) -> Share:
    """What is left of a mock when every decision, the flags' above all, is made again with the mock in the data.

    Each flag that a mock flips moves the maps by more than HI does, so this is one number for all scales, from a mock
    that is bright enough to show it but still well under the noise.
    """
    recovery, shares = run.recoveries[0], []
    for number in range(_MOST_PROBES):
        signal = next(run.skies.draw(range(number, number + 1), [run.tilt.value])).signal
        expected = injection.changes(signal, run.scale)
        boost = max(_PROBE_OVER_NOISE / recovery.rms_over_noise(expected), 1)
        expected = injection.changes(signal, boost * run.scale) if boost > 1 else expected
        shares.append(recovery.share_kept(full.changes(signal, boost * run.scale, reflag=True), expected))
        if not number and (boost > 1 or shares[0].value > 1 - _SMALL_LOSS):
            return shares[0]
    # HI so bright loses its peaks, of which each sky has its own. The real one is as uncertain as any mock.
    values = np.array([share.value for share in shares])
    log.warning("%.0f%% of HI as bright as the mocks goes with the flags and fills", 100 * (1 - values.mean()))
    return Share(float(values.mean()), float(values.std(ddof=1) * np.sqrt(1 + 1 / values.size)))


def summarise(tables: Sequence[Transfer]) -> Summary:
    """The bands of the first table, and every table's mean T."""
    first = tables[0]
    columns = {**first.bins, "transfer": first.value, "transfer_err": first.err, "scatter": first.scatter}
    return {
        "spectrum": next(iter(first.recipe.values())).get("estimator"),
        "mocks": first.mocks,
        "unflagged": first.unflagged,
        "tilt": first.tilt,
        "tilt_err": first.tilt_err,
        "bands": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "tables": [{"kind": t.kind, "nmodes": t.nmodes, "median_transfer": np.nanmedian(t.value)} for t in tables],
    }


def refuse_processed(survey: Reduction) -> None:
    """Mocks can show only what the steps still to come will take."""
    for each in survey.inputs:
        for step in beyond_flagging(each.source.processing):
            raise TaskError(f"{each.name}: has been through {step}, whose loss cannot be seen; give the file before it")


def _open_survey(sides: Sequence[Sequence[Path]], steps: Steps, selection: Selection, folder: Path) -> Reduction:
    for path in (path for paths in sides for path in paths):
        if is_cube(path):
            raise TaskError(f"{path}: is a cube; mocks go into the spectra that it was made from")
    like = read_cube(steps.ancillary.like) if steps.ancillary.like else None
    if restore := steps.restore:
        restore.load()  # bad settings must show before the work
    survey = Reduction(sides, steps, selection, folder, like)
    _refuse_failures(survey)
    refuse_processed(survey)
    if all(has_run("flagdata_sigma", each.source.history) for each in survey.inputs) and "flag" not in steps.skip:
        log.warning("the files are already flagged, so T leaves out any HI lost to flagging; raw files would show it")
        return Reduction(sides, replace(steps, skip=(*steps.skip, "flag")), selection, folder, like)
    return survey


def _refuse_failures(survey: Reduction) -> None:
    if survey.failures:
        raise TaskError(describe_failure(survey.failures[0]))
