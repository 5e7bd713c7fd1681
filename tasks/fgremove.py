"""The fgremove task."""

from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.foregrounds.settings import CleanSettings, Depth
from parkes_im.runtime.kinds import Output, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def fgremove(
    infile: Path,
    outfile: Path,
    *,
    nmodes: tuple[Depth, ...] = ("auto",),
    settings: CleanSettings,
    cross: Path | None = None,
    modelfile: Output | None = None,
    modesfile: Output | None = None,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Remove spectrally smooth foregrounds from spectra or from a cube.

    Spectra are cleaned waterfall by waterfall, and a WCS or HEALPix cube as a whole, weighted by its noise.
    Cleaning the cube loses less HI. Flagged samples take no part in a fit; restored ones do. Data that are not
    selected, or too few for a fit, come out flagged or blank.

    Parameters
    ----------
    infile
        Spectra or a cube. It is never changed.
    outfile
        The residual, in the input's format.
    nmodes
        How many modes or components to remove, up to 100. `auto` removes what stands above the noise and HI.
        A list such as `2,4,8` writes a file for each: `clean.fits` becomes `clean.2modes.fits` and so on.
    cross
        For `pairsvd`, the cube of the survey's other half. Clean that one by a second call, with the two swapped.
    modelfile
        Also write the foreground that was removed, in the input's format.
    modesfile
        Also write the modes and their eigenvalues, as FITS tables.

    Examples
    --------
    parkes-im fgremove infile=survey.healpix.fits outfile=clean.fits
    parkes-im fgremove infile=survey.healpix.fits outfile=clean.fits nmodes=2,4,8 modesfile=modes.fits
    parkes-im fgremove infile=filled.sdfits outfile=clean.sdfits method=poly order=3 fitspw='!*:809~810MHz'
    """
    from parkes_im.foregrounds.cleaner import Cleaner
    from parkes_im.pipeline.clean_files import Cleaning

    counts = list(dict.fromkeys(nmodes))
    if not counts or (not settings.finds_modes and len(counts) > 1):
        raise TaskError("nmodes needs a number or auto; a list needs a method that finds modes, such as svd")
    cleaning = Cleaning(
        infile=infile,
        cleaners=[Cleaner.of(settings, nmodes=count) for count in counts],
        selection=selection,
        cross=cross,
        modesfile=modesfile,
        workers=workers,
    )
    return cleaning.run({"outfile": outfile} | ({"modelfile": modelfile} if modelfile else {}), overwrite=overwrite)
