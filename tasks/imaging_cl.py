"""The imaging_cl task."""

from functools import partial
from pathlib import Path

from parkes_im.imaging.settings import MapSettings
from parkes_im.pipeline.settings import Ancillary
from parkes_im.power.pk_settings import FitSettings
from parkes_im.power.settings import SpectrumSettings
from parkes_im.runtime.kinds import Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def imaging_cl(
    infiles: list[Path],
    outfile: Path,
    *,
    ancillary: Ancillary,
    transfer: Path | None = None,
    maps: MapSettings,
    spectrum: SpectrumSettings,
    fit: bool = False,
    cosmology: str = "",
    model: FitSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Grid spectra into cubes, and measure the angular power spectrum.

    With `outfile=P`, spectra give P.cube.fits, P.weight.fits, P.healpix.fits, P.cl.fits and P.png; a cube gives the
    last two. C_l is corrected for the mask, the beam and the gridding. An auto-spectrum includes the noise: give
    `split` or `cross` for one that does not. Calibration scans stay out of the maps unless `field`, `intent` or
    `scan` selects nothing else.

    Parameters
    ----------
    infiles
        Files of spectra (a list, or a pattern such as `*.sdfits`), or one WCS or HEALPix cube.
    outfile
        The start of each output's name.
    transfer
        A transfer function from `signal_loss`, to divide by.
    fit
        Fit the HI's amplitude to C_l, as `power_spectrum` does to P(k). Giving a parameter of the fit asks for it too.
    cosmology
        For the fit, as in `power_spectrum`; Planck18 if not given.

    Examples
    --------
    parkes-im imaging_cl infiles=night1.sdfits,night2.sdfits outfile=survey width=20 split=day
    parkes-im imaging_cl infiles=half1.clean.fits cross=half2.clean.fits transfer=loss.fits outfile=result
    parkes-im imaging_cl infiles=clean.fits cross=galaxies.fits randoms=randoms.fits outfile=galaxies
    """
    from parkes_im.pipeline.measure import Request, image_and_measure, read_measurement

    measure = read_measurement(spectrum, ancillary, transfer=transfer, workers=workers)
    request = Request(infiles=infiles, ancillary=ancillary, maps=maps, selection=selection)
    fitter = None
    if fit or cosmology or model != FitSettings():
        from parkes_im.pipeline.spatial import fit_if_any

        fitter = partial(fit_if_any, settings=model, cosmology=cosmology)
    return image_and_measure(request, measure, outfile, fit=fitter, overwrite=overwrite, workers=workers)
