"""The whole of `reduce`: a survey's maps are made, cleaned and measured, and written with their report."""

import gc
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError, naming
from parkes_im.foregrounds.cubes import Cleaned, clean_cubes
from parkes_im.foregrounds.fit import Modes
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.cubes import is_cube, read_cube, write_cube
from parkes_im.formats.modes import write_modes
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Maps
from parkes_im.pipeline import image, loss, workdir
from parkes_im.pipeline.measure import chain_measurement, sides_of, spectrum_if_any
from parkes_im.pipeline.parts import reader
from parkes_im.pipeline.report import summarise, write_report
from parkes_im.pipeline.results import Results
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.pipeline.steps import Steps
from parkes_im.pipeline.survey import Reduction, describe_failure
from parkes_im.power.measure import Measurement
from parkes_im.power.settings import MockSettings
from parkes_im.power.spectrum import refuse_unlike
from parkes_im.runtime.call import history
from parkes_im.runtime.output import check_output, staged_all
from parkes_im.runtime.task import Summary, jsonable
from parkes_im.selection import Selection

log = logging.getLogger(__name__)

_FEW_VOXELS = 1 << 22  # images of fewer are gridded along with the HEALPix maps
_ENDINGS = ("modes.fits", "pk.fits", "stack.fits", "nulls.fits", "html")


@dataclass(frozen=True)
class Resources:
    workdir: Path
    keepwork: bool = True
    workers: int = 0
    scheduler: str = ""


def reduce_survey(
    infiles: Sequence[Path],
    prefix: Path,
    settings: ChainSettings,
    selection: Selection,
    resources: Resources,
    *,
    transfer: Path | None,
    mocks: MockSettings | None,
    overwrite: bool,
) -> Summary:
    check_output(Path(f"{prefix}.html"), overwrite=overwrite)
    steps, ancillary = Steps.of(settings), settings.ancillary
    sides = sides_of(infiles, ancillary, steps.maps)
    other = read_cube(sides.pop()[0]) if len(ancillary.other_side) == 1 and is_cube(sides[1][0]) else None
    like = read_cube(ancillary.like) if ancillary.like else other
    if mocks and (transfer or other):
        cause = "transfer= gives one already" if transfer else "they cannot be added to the cube given as cross="
        raise TaskError(f"nmocks={mocks.nmocks}: mocks measure a transfer function, but {cause}")
    measure = chain_measurement(steps, transfer=transfer, workers=resources.workers)
    # Only a model or a device of the user's needs checking. Otherwise torch can stay with the workers.
    if (restore := steps.restore) and (restore.model_file or restore.device not in ("auto", "cpu")):
        (replace(restore, device="cpu") if resources.scheduler else restore).load()

    survey = Reduction(sides, steps, selection, resources.workdir, like, resources.keepwork)
    if mocks:
        loss.refuse_processed(survey)
    for path in _paths(prefix, survey, mocks).values():
        check_output(path, overwrite=overwrite)
    with workdir.claimed(resources.workdir), closing(reader):
        survey.restore(resources.workers, resources.scheduler)
        plan = survey.plan
        early = sum(grid.size for grid in plan.images) * plan.axis.size < _FEW_VOXELS or bool(
            other and other.grid in plan.images
        )
        maps = survey.maps(resources.workers, resources.scheduler, with_images=early)
        if mocks:
            with naming(infiles[0]):
                tables = loss.transfers(survey, maps, measure, mocks, resources.workers)
            measure = replace(measure, transfer=tables, transfer_name=f"{prefix}.transfer.fits")
        paths = _paths(prefix, survey, mocks)
        with staged_all(list(paths.values()), overwrite=overwrite) as staged:
            drafts = dict(zip(paths, staged, strict=True))
            images, lines = maps[0].images, _history(survey)
            summary, cleaning = _finish(survey, maps, other, measure, drafts, lines)
            del maps  # large images are gridded only now, so that the two kinds of map need not be held at once
            if not early:
                gc.collect()  # the report's figures and templates hold the maps in cycles
                images = survey.images()
            _write_images(images, cleaning, drafts, lines, resources.workers)
            written = [paths[ending] for ending, draft in drafts.items() if draft.exists()]
        if not survey.failures:
            workdir.prune(resources.workdir, survey.entries if resources.keepwork else ())
    summary = jsonable({"outfiles": written, **summary})
    if survey.failures:
        more = f" (and {len(survey.failures) - 1} more)" * (len(survey.failures) > 1)
        error = TaskError(f"{describe_failure(survey.failures[0])}{more}; the rest was reduced, see {prefix}.html")
        error.summary = summary
        raise error
    return summary


def _paths(prefix: Path, survey: Reduction, mocks: MockSettings | None) -> dict[str, Path]:
    """An earlier transfer function is left alone, as it may be this run's `transfer=`."""
    own = {ending: Path(f"{prefix}.{ending}") for ending in [*_ENDINGS, *["transfer.fits"] * bool(mocks)]}
    return image.product_paths(prefix, survey.plan, cleaned=True) | own


def _history(survey: Reduction) -> tuple[str, ...]:
    lost = (ascii(f"parkes_im left out {describe_failure(failure.by_name())}")[1:-1] for failure in survey.failures)
    return (*survey.inputs[0].source.history, history(), *lost)


def _finish(
    survey: Reduction,
    maps: Sequence[Maps],
    other: Cube | None,
    measure: Measurement,
    drafts: Mapping[str, Path],
    lines: tuple[str, ...],
) -> tuple[Summary, CleanSettings | None]:
    """Clean, measure and write all but the WCS cubes. The settings are those that the cleaning came to."""
    ours, name = maps[0], survey.inputs[0].name
    image.write_maps(drafts, replace(ours, images=()), lines)
    # A WCS cube is crossed with our maps on its own grid.
    cubes = {"": ours.images[0] if other and other.grid in survey.plan.images else ours.sphere}
    cubes |= {f"half{number}.": half for number, half in enumerate(ours.halves, 1)}
    for theirs in maps[1:]:
        cubes["cross."] = theirs.sphere
        write_cube(drafts["cross.healpix.fits"], replace(theirs.sphere, history=lines))

    dirty = cubes[""]
    # The whole is cleaned alone, and the sides of a cross-spectrum together.
    groups = [[""], [label for label in cubes if label]] if ours.halves else [list(cubes)]
    results: dict[str, Cleaned] = {}
    with naming(name):
        for labels in groups:
            results |= zip(labels, measure.clean([cubes[label] for label in labels]), strict=False)
    for label, result in results.items():
        cubes[label] = result.cube
        write_cube(drafts[f"{label}clean.fits"], replace(result.cube, history=lines))
    cleaned = results.get("")
    eigenvalues = _save_modes(cleaned, drafts["modes.fits"], lines)

    crossed = [cubes[label] for label in groups[-1]]
    sides = [cubes[""]] if measure.galaxies else [*crossed, *filter(None, [other])]
    if other:
        with naming(survey.steps.ancillary.cross[0]):
            refuse_unlike(sides)
    power = spectrum_if_any(measure, sides, name)
    further = Results.measure(measure, survey.steps, power, sides, cubes[""], crossed if ours.halves else (), name)
    image.write_spectrum(drafts, cubes[""], power, lines, further.fits.get("cl"))
    further.write(drafts, lines)

    summary, details = summarise(survey)
    summary |= ({"clean": cleaned.summary} if cleaned else {}) | image.summarise(cubes[""], power)
    if "transfer.fits" in drafts and measure.transfer:
        write_transfer(drafts["transfer.fits"], measure.transfer, lines)
        summary["signal_loss"] = loss.summarise(measure.transfer)
    summary |= further.summary()
    details |= {"eigenvalues": eigenvalues, "dirty": dirty, "clean": cleaned and cleaned.cube, "power": power}
    write_report(drafts["html"], survey, summary, details | {"results": list(further.sections())})
    return summary, cleaned.settings if cleaned else None


def _write_images(
    images: Sequence[Cube],
    settings: CleanSettings | None,
    drafts: Mapping[str, Path],
    lines: tuple[str, ...],
    workers: int,
) -> None:
    """These are for looking at, so a field too small to clean does not stop the measurement."""
    image.write_images(drafts, images, lines)
    if not settings:
        return
    for number, cube in enumerate(images):
        try:
            (cleaned,) = clean_cubes([cube], settings, workers)
        except TaskError as error:
            log.warning("the WCS cube of field %d is not cleaned: %s", number + 1, error)
        else:
            write_cube(drafts[f"{image.field_label(number)}clean.cube.fits"], replace(cleaned.cube, history=lines))


def _save_modes(cleaned: Cleaned | None, path: Path, lines: Sequence[str]) -> Any:
    """The eigenvalues; the modes are written if the method has any."""
    if not cleaned:
        return np.zeros(0)
    eigenvalues = cleaned.eigenvalues
    if cleaned.fit.eigenvalues.size:
        write_modes(path, [Modes.of(cleaned.fit, cleaned.cube.freq, eigenvalues, {})], lines)
    return eigenvalues
