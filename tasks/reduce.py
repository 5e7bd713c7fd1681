"""The reduce task."""

from pathlib import Path
from typing import Any, Literal

from parkes_im.runtime.kinds import Count, Output, Whole
from parkes_im.runtime.task import Summary, borrowing_task
from parkes_im.selection import Selection

from .bandpass import bandpass
from .fgremove import fgremove
from .flagdata_sigma import flagdata_sigma
from .imaging_cl import imaging_cl
from .inpaint_spectra import inpaint_spectra

_LENDERS = {
    flagdata_sigma: "mode nsigma protect",
    inpaint_spectra: "model restore maxgap device",
    bandpass: "scale tsys tcal calscan calfile calposition fluxdensity reffreq spix fitorder",
    fgremove: "method order fitspw center commonbeam",
    imaging_cl: "cross randoms split width outframe interpolation beamfwhm beamfreq beamindex deltaell lmax apodize"
    " mask gridfunction gwidth minweight frame nside cell imsize phasecenter projection like telescope site",
}
CHAIN = " ".join(["skip nmodes", *_LENDERS.values()])  # the parameters that decide what happens to the signal


@borrowing_task(_LENDERS)
def reduce(
    infiles: list[Path],
    outfile: Path,
    *,
    skip: tuple[Literal["flag", "restore", "calibrate", "clean"], ...] = (),
    nmodes: Count = 4,
    transfer: Path | None = None,
    check: Literal["pooled", "beams", "none"] = "beams",
    workdir: Output | None = None,
    keepwork: bool = True,
    scheduler: str = "",
    selection: Selection,
    seed: Whole = 0,
    workers: Whole = 0,
    overwrite: bool = False,
    **settings: Any,
) -> Summary:
    """Reduce a survey: flag, restore, calibrate, grid, clean the cube and measure C_l.

    The results are those of flagdata_sigma, inpaint_spectra, bandpass, imaging_cl, fgremove and imaging_cl again, whose
    parameters it takes. With `outfile=P` it writes the maps of imaging_cl, the cleaned HEALPix cube P.clean.fits,
    P.modes.fits, P.cl.fits, P.png and the report P.html.

    Run again, it redoes only what is missing or out of date. If a file is bad or a worker is lost, the rest is still
    reduced; the summary and the report then list what failed, and the task ends in an error.

    Parameters
    ----------
    outfile
        The start of each output's name.
    skip
        Steps to leave out, for data that have had them or to see what they do.
    nmodes
        How many modes or components to remove, up to 100.
    transfer
        A transfer function from `signal_loss`, to divide by.
    check
        Which waterfalls the restoration's self-check runs on: one for each beam and scan (`beams`), one in 32
        (`pooled`), or `none`.
    workdir
        The folder for finished work, which takes about as much room as the spectra; P.work if not given. On a
        cluster, every worker must see it and the inputs at the same paths.
    keepwork
        Keep that work after a run in which nothing failed, so that other settings or more files cost less.
    scheduler
        The address of a Dask scheduler, as in `tcp://node1:8786`, whose workers then flag and restore.
    cross
        Other spectra, which are reduced alike, a cube that is already clean, or a galaxy catalogue.
    split
        Share the scans or days between two halves, clean each, and cross them.

    Examples
    --------
    parkes-im reduce infiles='night*.sdfits' outfile=survey width=20 split=day
    parkes-im reduce --params survey.par scheduler=tcp://node1:8786
    """
    from parkes_im.pipeline.reduce import Resources, reduce_survey
    from parkes_im.pipeline.steps import Steps

    steps = Steps(settings | {"skip": skip, "nmodes": nmodes, "transfer": transfer, "check": check, "seed": seed})
    resources = Resources(workdir or Path(f"{outfile}.work"), keepwork, workers, scheduler)
    return reduce_survey(infiles, outfile, steps, selection, resources, overwrite=overwrite)
