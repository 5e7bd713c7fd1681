"""The signal_loss task."""

from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.foregrounds.settings import Depth
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.power.settings import MockSettings
from parkes_im.runtime.kinds import Output, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def signal_loss(
    infiles: list[Path],
    outfile: Path,
    *,
    mocks: MockSettings,
    nmodes: tuple[Depth, ...] = ("auto",),
    workdir: Output | None = None,
    settings: ChainSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Measure the transfer function: the part of the HI's power that the reduction leaves in each band.

    Mock HI is convolved with the beam and followed through calibration, gridding and cleaning, with the data's own
    flags, models and weights. T is the rise in the statistic over the mock's own. Give the parameters with which the
    data are reduced, whether by `reduce` or task by task; then give the result as `transfer` to `reduce`, `imaging_cl`,
    `power_spectrum` or `stack`. A T that is mostly noise is refused.

    Parameters
    ----------
    infiles
        The raw spectra. Files from flagdata_sigma serve too, but keep their flags, so that T then leaves out any HI
        that was taken for RFI.
    outfile
        FITS tables of T, its error and its scatter between mocks, for each statistic and number of modes.
    nmodes
        How many modes or components are removed. The same mocks serve each of a list such as `2,4,8`.
    workdir
        The work folder of `reduce`, whose reduction of the data is then used again. If not given, one is made beside
        `outfile` and removed.
    check
        As given to `reduce`, so that its `workdir` serves. No self-check is made without one.
    cross
        Other spectra, or a galaxy catalogue, to cross with `infiles`.
    seed
        Seed of the mocks, and as in `reduce`.

    Examples
    --------
    parkes-im signal_loss infiles='night*.sdfits' outfile=loss.fits width=20 split=day nmodes=6
    parkes-im signal_loss --params survey.par outfile=loss.fits nmocks=100 nmodes=2,4,8
    """
    from parkes_im.pipeline.loss import measure_loss

    counts = list(dict.fromkeys(nmodes))
    if not counts or (len(counts) > 1 and ("clean" in settings.skip or not settings.cleaning.finds_modes)):
        raise TaskError("nmodes needs a number or auto; a list needs a method that finds modes, such as svd")
    return measure_loss(
        infiles,
        outfile,
        settings,
        selection,
        mocks,
        nmodes=counts,
        workdir=workdir,
        workers=workers,
        overwrite=overwrite,
    )
