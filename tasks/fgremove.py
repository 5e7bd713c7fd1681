"""The fgremove task."""

from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.runtime.kinds import Count, Output, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def fgremove(
    infile: Path,
    outfile: Path,
    *,
    nmodes: tuple[Count, ...] = (4,),
    settings: CleanSettings,
    modelfile: Output | None = None,
    modesfile: Output | None = None,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Remove spectrally smooth foregrounds from spectra or from a cube.

    Spectra are cleaned waterfall by waterfall, and a WCS or HEALPix cube as a whole, with its gridding weights.
    Cleaning the cube loses less HI. Flagged samples take no part in a fit; restored ones do. Data that are not
    selected, or too few for a fit, come out flagged or blank.

    Parameters
    ----------
    infile
        Spectra or a cube. It is never changed.
    outfile
        The residual, in the input's format.
    nmodes
        How many modes or components to remove, up to 100. A list such as `2,4,8` writes a file for each:
        `clean.fits` becomes `clean.2modes.fits` and so on.
    modelfile
        Also write the foreground that was removed, in the input's format.
    modesfile
        Also write the modes and their eigenvalues, as FITS tables.

    Examples
    --------
    parkes-im fgremove infile=survey.healpix.fits outfile=clean.fits nmodes=2,4,8 modesfile=modes.fits
    parkes-im fgremove infile=filled.sdfits outfile=clean.sdfits method=poly order=3 fitspw='!*:809~810MHz'
    """
    from parkes_im.foregrounds.cleaner import Cleaner
    from parkes_im.pipeline.clean_files import Cleaning

    counts = list(dict.fromkeys(nmodes))
    if not counts or (settings.method == "poly" and len(counts) > 1):
        raise TaskError("nmodes needs a number, or with method=svd or ica a list of them")
    cleaning = Cleaning(
        infile=infile,
        cleaners=[Cleaner.of(settings, nmodes=count) for count in counts],
        selection=selection,
        modesfile=modesfile,
        workers=workers,
    )
    return cleaning.run({"outfile": outfile} | ({"modelfile": modelfile} if modelfile else {}), overwrite=overwrite)
