"""The reduce task."""

from pathlib import Path
from typing import Annotated

from parkes_im.pipeline.settings import ChainSettings
from parkes_im.power.settings import MockSettings
from parkes_im.runtime.kinds import Output, Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def reduce(
    infiles: list[Path],
    outfile: Path,
    *,
    settings: ChainSettings,
    transfer: Path | None = None,
    nmocks: Annotated[int, Range(0, 10000)] = 0,
    mocks: MockSettings,
    workdir: Output | None = None,
    keepwork: bool = True,
    scheduler: str = "",
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Reduce a survey: flag, restore, calibrate, grid, clean the cube and measure it.

    The results are those of flagdata_sigma, inpaint_spectra, bandpass, imaging_cl, fgremove and imaging_cl again, whose
    parameters it takes. With `outfile=P` it writes the maps of imaging_cl, the cleaned cubes P.clean.fits (HEALPix)
    and P.clean.cube.fits (WCS), P.modes.fits, P.cl.fits, P.png and the report P.html. `nmocks` corrects for the loss of
    signal, and `statistics` adds what power_spectrum and stack give, and null tests.

    Run again, it redoes only what is missing or out of date. If a file is bad or a worker is lost, the rest is still
    reduced; the summary and the report then list what failed, and the task ends in an error.

    Parameters
    ----------
    outfile
        The start of each output's name.
    transfer
        A transfer function from `signal_loss`, to divide by.
    nmocks
        In its place, measure the transfer function with this many mocks, as `signal_loss` does, and divide by that.
    workdir
        The folder for finished work, which takes about as much room as the spectra; P.work if not given. On a
        cluster, every worker must see it and the inputs at the same paths.
    keepwork
        Keep that work after a run in which nothing failed, so that other settings or more files cost less.
    scheduler
        The address of a Dask scheduler, as in `tcp://node1:8786`, whose workers then flag and restore.
    cross
        Other spectra, which are reduced alike, a cube that is already clean, or a galaxy catalogue.
    beamfwhm
        The beam's full width at half maximum. It is known for Parkes, GBT and FAST, and recorded in cubes.
    seed
        Seed of the random numbers.

    Examples
    --------
    parkes-im reduce infiles='night*.sdfits' outfile=survey width=20 split=day
    parkes-im reduce infiles='night*.sdfits' outfile=survey cross=gal.fits randoms=rand.fits statistics=all nmocks=50
    parkes-im reduce --params survey.par scheduler=tcp://node1:8786
    """
    from parkes_im.pipeline.reduce import Resources, reduce_survey

    resources = Resources(workdir or Path(f"{outfile}.work"), keepwork, workers, scheduler)
    own = MockSettings.of(mocks, nmocks=nmocks) if nmocks else None
    return reduce_survey(
        infiles, outfile, settings, selection, resources, transfer=transfer, mocks=own, overwrite=overwrite
    )
