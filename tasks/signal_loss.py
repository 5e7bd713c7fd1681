"""The signal_loss task."""

from pathlib import Path
from typing import Annotated

from parkes_im.pipeline.settings import ChainSettings
from parkes_im.runtime.kinds import Output, Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def signal_loss(
    infiles: list[Path],
    outfile: Path,
    *,
    nmocks: Annotated[int, Range(2, 10000)] = 10,
    amplitude: Annotated[float, Range(1e-2, 1e4)] = 1.0,
    workdir: Output | None = None,
    settings: ChainSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Measure the transfer function: the part of the HI's power that the reduction leaves in each band.

    Mock HI is convolved with the beam and added to the spectra in their own units. They are flagged, restored,
    calibrated, gridded and cleaned again, and T is the rise in C_l over the mock's C_l. Give the parameters with which
    the data are reduced, whether by `reduce` or task by task; then give the result to `imaging_cl` or `reduce` as
    `transfer`. Each mock takes about as long as reducing the survey.

    Parameters
    ----------
    infiles
        The raw spectra. Files from flagdata_sigma serve too, but keep their flags, so that T then leaves out any HI
        that was taken for RFI.
    outfile
        The FITS table of T, its error and its scatter between mocks.
    nmocks
        Mock skies to inject.
    amplitude
        The mocks' brightness, over that of `simulate`'s HI (0.142 mK on average at 810 MHz).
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
    parkes-im signal_loss --params survey.par outfile=loss.fits nmocks=20
    """
    from parkes_im.pipeline.loss import Mocks, measure_loss

    mocks = Mocks(count=nmocks, amplitude=amplitude, seed=settings.spectrum.seed)
    return measure_loss(
        infiles, outfile, settings, selection, mocks, workdir=workdir, workers=workers, overwrite=overwrite
    )
