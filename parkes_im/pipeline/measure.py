"""The whole of `imaging_cl`: whichever inputs it is given become cubes, and those become one spectrum."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im import sky
from parkes_im.cosmology import Cosmology
from parkes_im.errors import TaskError, naming
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.formats.bandpowers import read_transfer
from parkes_im.formats.cubes import is_cube, read_cube, read_mask, write_cube
from parkes_im.formats.wavenumbers import read_matter
from parkes_im.imaging import receivers
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.plan import beam_widths, plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.parallel import core_count
from parkes_im.pipeline import image
from parkes_im.pipeline.settings import Ancillary, ChainSettings
from parkes_im.power.measure import Measurement, mask_from_function
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import Bandpowers, NoBandsError, refuse_unlike
from parkes_im.provenance import Source
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged_all
from parkes_im.scan import make_layout
from parkes_im.selection import Selection
from parkes_im.selection.picks import select_channels

log = logging.getLogger(__name__)


def read_measurement(
    settings: SpectrumSettings,
    ancillary: Ancillary,
    *,
    cleaning: CleanSettings | None = None,
    transfer: Path | None = None,
    workers: int = 0,
) -> Measurement:
    """The measurement with its files read, which is done first so that a bad one costs no gridding."""
    galaxies = None
    if files := ancillary.galaxies:
        from parkes_im.formats.catalogues import read_catalogue

        galaxies = read_catalogue(files[0]), read_catalogue(files[1], redshifts=False)
    mask = ancillary.mask
    from_file = partial(read_mask, mask) if isinstance(mask, Path) else None
    return Measurement(
        settings=settings,
        cleaning=cleaning,
        galaxies=galaxies,
        mask=partial(mask_from_function, mask) if callable(mask) else from_file,
        transfer=read_transfer(transfer) if transfer else None,
        galaxies_name=files[0] if files else "",
        transfer_name=transfer or "",
        threads=core_count(workers),
    )


def chain_measurement(steps: ChainSettings, *, transfer: Path | None = None, workers: int = 0) -> Measurement:
    """All that `reduce` and `signal_loss` do to their maps."""
    cleaning = None if "clean" in steps.skip else steps.cleaning
    if steps.asks_for("fit"):  # bad settings must show before the work
        Cosmology.of(steps.power.cosmology)
    if steps.fit.matterfile:
        read_matter(steps.fit.matterfile)
    measure = read_measurement(steps.spectrum, steps.ancillary, cleaning=cleaning, transfer=transfer, workers=workers)
    return measure.of_statistics(steps)


def sides_of(infiles: Sequence[Path], ancillary: Ancillary, maps: MapSettings) -> list[Sequence[Path]]:
    """The files of spectra, or the cube, on each side of the spectrum."""
    if maps.split != "none" and ancillary.other_side:
        raise TaskError(
            "split= crosses the data with themselves, so it cannot be given with cross= other spectra or a cube"
        )
    if shared := {path.resolve() for path in infiles} & {path.resolve() for path in ancillary.other_side}:
        raise TaskError(f"{min(shared)}: is on both sides of the cross-spectrum, which would then hold its noise")
    return [infiles, ancillary.other_side] if ancillary.other_side else [infiles]


def spectrum_if_any(measure: Measurement, sides: Sequence[Cube], name: Path | str) -> Bandpowers | None:
    """A pointed observation, too small for C_l, still deserves its maps, unless a spectrum was plainly the purpose."""
    try:
        return measure.spectrum(sides, name)
    except TaskError as error:
        if len(sides) > 1 or measure.galaxies or not isinstance(error.__cause__, NoBandsError):
            raise
        log.warning("%s; only the maps are written", error)
        return None


@dataclass(frozen=True, kw_only=True)
class Request:
    infiles: Sequence[Path]
    ancillary: Ancillary
    maps: MapSettings
    selection: Selection

    @property
    def cross(self) -> Sequence[Path]:
        return self.ancillary.other_side


def image_and_measure(
    request: Request,
    measure: Measurement,
    prefix: Path,
    *,
    fit: Callable[[Bandpowers], Any] | None = None,
    overwrite: bool,
    workers: int,
) -> dict[str, Any]:
    sides = sides_of(request.infiles, request.ancillary, request.maps)
    cubes = [given_cube(paths, request) for paths in sides]
    spectra = [paths for paths, cube in zip(sides, cubes, strict=True) if cube is None]
    plan, histories = None, {}
    if spectra:
        like = read_cube(request.ancillary.like) if request.ancillary.like else next(filter(None, cubes), None)
        sources = _sources([path for paths in spectra for path in paths], request)
        plan, histories = plan_maps(sources, request.maps, like), {source.name: source.history for source in sources}
    elif replace(request.selection, spw=""):
        raise TaskError(f"{request.infiles[0]}: is a cube, from which only spw= can select")

    paths = image.product_paths(prefix, plan if cubes[0] is None else None)
    if plan and cubes[-1] is None and request.cross:
        paths["cross.healpix.fits"] = Path(f"{prefix}.cross.healpix.fits")
    with staged_all(list(paths.values()), overwrite=overwrite) as staged:
        drafts = dict(zip(paths, staged, strict=True))
        lines = [*(cubes[0].history if cubes[0] else histories[str(request.infiles[0])]), history()]
        gridded = image.grid_files(plan, spectra, request.selection, workers) if plan else []
        made, noise = iter(gridded), [block for side in gridded for block in side.noise]
        # Gridded spectra are crossed with a WCS cube on its own grid.
        on_image = any(cube and plan and cube.grid in plan.images for cube in cubes)
        if (shown := cubes[0]) is None:
            maps = next(made)
            image.write_maps(drafts, maps, lines)
            shown = cubes[0] = maps.images[0] if on_image else maps.sphere
        if request.maps.split != "none" and not measure.galaxies:
            cubes = list(maps.halves)
        elif cubes[-1] is None:
            other = next(made)
            write_cube(
                drafts["cross.healpix.fits"], replace(other.sphere, history=(*histories[str(sides[1][0])], history()))
            )
            cubes[1] = other.images[0] if on_image else other.sphere
        measured, name = [cube for cube in cubes if cube], request.infiles[0]
        with naming(sides[-1][0]):
            refuse_unlike(measured)
        power = spectrum_if_any(measure, measured, name) if plan else measure.spectrum(measured, name)
        amplitude = fit(power) if fit and power else None
        image.write_spectrum(drafts, shown, power, lines, amplitude)
        written = [paths[ending] for ending, draft in drafts.items() if draft.exists()]
    left_out = list(plan.targets.reasons) if plan else []
    more = ({"fit": amplitude.summary()} if amplitude else {}) | (
        {"noise": receivers.summarise(noise)} if noise else {}
    )
    return {"outfiles": written, "left_out": left_out, **image.summarise(shown, power), **more}


def _sources(paths: Sequence[Path], request: Request) -> list[Source]:
    try:
        return image.read_sources(paths, request.selection)
    except TaskError as error:
        if len(request.cross) == 1 and str(error).startswith(f"{request.cross[0]}:"):
            raise TaskError(f"{error}; a galaxy catalogue needs randoms= too") from error
        raise


def given_cube(paths: Sequence[Path], request: Request) -> Cube | None:
    """The cube that `paths` names, with the request's channels and beam; None if they are spectra."""
    found = [path for path in paths if is_cube(path)]
    if not found:
        return None
    path, settings = found[0], request.maps
    if len(paths) > 1:
        raise TaskError(f"{path}: a cube must be given alone; one HEALPix cube holds all of a survey's fields")
    if settings.split != "none":
        raise TaskError(
            f"{path}: a cube cannot be split; split the spectra, and give the halves as infiles= and cross="
        )
    cube = read_cube(path)
    with naming(path):
        if not cube.valid.any():
            raise TaskError("is blank throughout")
        if settings.outframe and sky.SPECSYS.get(settings.outframe, cube.specsys) != cube.specsys:
            raise TaskError(f"its frequencies are {cube.specsys}, and only spectra can be shifted to another frame")
        if settings.beamfwhm is not None or (settings.telescope and np.isnan(cube.beam).any()):
            if any(step.get("commonbeam") for step in cube.processing.values()):
                raise TaskError("was smoothed to a common beam, which it records; leave beamfwhm out")
            cube = replace(cube, beam=beam_widths(cube.freq, settings, cube.telescope))
        if spw := request.selection.spw:
            (chosen,) = select_channels(spw, [make_layout((1, 1, 1, cube.freq.size), freq=cube.freq)], name="spw")
            cube = cube.with_data(np.where(chosen[:, None], cube.data, np.nan))
        if settings.width > 1 and all(map(is_cube, [*request.infiles, *request.cross])):
            cube = cube.averaged(settings.width).processed("averaging of the cube", width=settings.width)
    return cube
