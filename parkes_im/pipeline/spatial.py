"""The whole of `power_spectrum` and `stack`: from cubes and catalogues on disk to their files and summaries."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.cosmology import Cosmology
from parkes_im.errors import TaskError, naming
from parkes_im.formats.bandpowers import read_transfer
from parkes_im.formats.cubes import is_cube
from parkes_im.formats.stacks import write_stack
from parkes_im.formats.wavenumbers import read_matter, write_spatial_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.settings import MapSettings
from parkes_im.pipeline.measure import Request, given_cube, read_measurement, sides_of
from parkes_im.pipeline.settings import Ancillary
from parkes_im.power.amplitude import Amplitude, NoFitError, fit_amplitude, loss_status
from parkes_im.power.measure import Measurement
from parkes_im.power.pk_settings import CubeOptions, FitSettings, PowerSettings, StackSettings
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.stacking import Stack, stack_galaxies
from parkes_im.power.transfer import apply_transfer
from parkes_im.power.wavenumbers import PowerSpectrum, spatial_spectra
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged_all
from parkes_im.selection import Selection

log = logging.getLogger(__name__)


def cube_request(infiles: Sequence[Path], cross: Path | None, randoms: Path | None, options: CubeOptions) -> Request:
    ancillary = Ancillary(cross=(cross,) if cross else (), randoms=randoms, mask=options.mask)
    maps, selection = MapSettings.of(options), Selection(spw=options.spw)
    return Request(infiles=infiles, ancillary=ancillary, maps=maps, selection=selection)


def measure_spatial_spectra(
    request: Request, settings: PowerSettings, model: FitSettings, transfer: Path | None, prefix: Path, overwrite: bool
) -> dict[str, Any]:
    """Write PREFIX.pk.fits and PREFIX.pk.png."""
    from parkes_im.plots.wavenumbers import spatial_figure

    Cosmology.of(settings.cosmology)  # a bad one must show before the work
    paths = [Path(f"{prefix}.pk.{ending}") for ending in ("fits", "png")]
    with staged_all(paths, overwrite=overwrite) as (table, picture):
        transfers = read_transfer(transfer) if transfer else ()
        (cube, *other), given = _read(request)
        cross, randoms = given.galaxies or (other[0] if other else None, None)
        with naming(_subject(request)):
            spectra = [*spatial_spectra(cube, cross, randoms, settings, mask=given.mask and given.mask(cube.grid))]
        if transfer:
            with naming(transfer):
                spectra[0] = apply_transfer(spectra[0], transfers)
            try:
                spectra[1] = apply_transfer(spectra[1], transfers)
            except TaskError as error:
                log.warning("the cylindrical spectrum is left uncorrected: %s %s", transfer, error)
        fit = fit_if_any(spectra[0], model)
        write_spatial_spectra(table, spectra, fit, [*cube.history, history()])
        spatial_figure(spectra, fit).savefig(picture, format="png", dpi=100)
    return {"outfiles": paths, **summarise_spectrum(spectra[0]), "fit": fit and fit.summary()}


def measure_stack(
    request: Request, settings: StackSettings, transfer: Path | None, prefix: Path, overwrite: bool
) -> dict[str, Any]:
    """Write PREFIX.stack.fits and PREFIX.stack.png."""
    from parkes_im.plots.wavenumbers import stack_figure

    paths = [Path(f"{prefix}.stack.{ending}") for ending in ("fits", "png")]
    with staged_all(paths, overwrite=overwrite) as (table, picture):
        transfers = read_transfer(transfer) if transfer else ()
        (cube,), given = _read(request)
        assert given.galaxies
        with naming(_subject(request)):
            stack = stack_galaxies(cube, *given.galaxies, settings, mask=given.mask and given.mask(cube.grid))
        if transfer:
            with naming(transfer):
                stack = apply_transfer(stack, transfers)
        write_stack(table, stack, [*cube.history, history()])
        stack_figure(stack).savefig(picture, format="png", dpi=100)
    return {"outfiles": paths, **summarise_stack(stack)}


def fit_if_any(power: PowerSpectrum | Bandpowers, settings: FitSettings, cosmology: str = "") -> Amplitude | None:
    """The fit, or a warning that says why there is none. `cosmology` is for C_l."""
    matter = read_matter(settings.matterfile) if settings.matterfile else None
    try:
        fit = fit_amplitude(power, settings, cosmology=cosmology, matter=matter)
    except NoFitError as error:
        log.warning("%s", error)
        return None
    log.info("%s", fit)
    return fit


def summarise_spectrum(power: PowerSpectrum) -> dict[str, Any]:
    columns = power.bins | {"k": power.k, "pk": power.pk, "pk_err": power.err}
    columns |= {} if power.transfer is None else {"transfer": power.transfer}
    return {
        "spectrum": power.estimator,
        "includes_noise": power.estimator == "auto",
        "signal_loss": loss_status(power),
        "pk_unit": f"{power.unit} (Mpc/h)**3".strip(),
        "redshift": round(power.redshift, 5),
        "cosmology": str(power.cosmology),
        "bins": [dict(zip(columns, row, strict=True)) for row in np.transpose([*columns.values()]).tolist()],
    }


def summarise_stack(stack: Stack) -> dict[str, Any]:
    peak, err = stack.peak
    return {
        "galaxies": stack.galaxies,
        "unit": stack.unit,
        "signal_loss": loss_status(stack),
        "aperture_arcmin": round(60 * stack.aperture, 3),
        "linewidth_hz": stack.linewidth,
        "peak": peak,
        "peak_err": err,
        "significance": stack.significance,
    }


def _subject(request: Request) -> str:
    return " x ".join(map(str, [*request.infiles, *request.ancillary.cross]))


def _read(request: Request) -> tuple[Sequence[Cube], Measurement]:
    cubes = []
    for side, paths in enumerate(sides_of(request.infiles, request.ancillary, request.maps)):
        if not is_cube(paths[0]):
            hint = "a galaxy catalogue needs randoms= too" if side else "imaging_cl makes one from spectra"
            raise TaskError(f"{paths[0]}: is not a cube that can be read; {hint}")
        cubes.append(given_cube(paths, request))
    return [cube for cube in cubes if cube], read_measurement(SpectrumSettings(), request.ancillary)
