"""The convert task."""

from pathlib import Path
from typing import Literal

from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def convert(
    infile: Path,
    outfile: Path,
    *,
    format: Literal["auto", "sdfits", "atnf", "gbt", "ms"] = "auto",
    nanflagged: bool = False,
    selection: Selection,
    overwrite: bool = False,
) -> Summary:
    """Write spectra, or a selection of them, as SDFITS or as a MeasurementSet.

    Samples, flags, restored marks, frequencies, times, pointing, Tsys, Tcal and the history are kept. Other columns,
    such as the weather, are kept only if the format stays the same and nothing is selected.

    Parameters
    ----------
    infile
        SDFITS, SDHDF or a MeasurementSet. It is never changed.
    format
        `atnf` and `gbt` are the Parkes and Green Bank dialects of SDFITS, and `ms` is a MeasurementSet. `sdfits` is the
        input's dialect, or else `atnf`. `auto` is `ms` if `outfile` ends in .ms, and else `sdfits`.
    nanflagged
        Write NaN in place of flagged samples, for tools such as gbtgridder that ignore flags.

    Examples
    --------
    parkes-im convert infile=scan.sdfits outfile=scan.ms
    parkes-im convert infile=uwl.hdf outfile=band.sdfits spw='5:1400~1425MHz'
    parkes-im convert infile=flagged.sdfits outfile=for_gridder.fits format=gbt nanflagged=true
    """
    from parkes_im.pipeline.convert import convert_file

    return convert_file(infile, outfile, format, nanflagged=nanflagged, selection=selection, overwrite=overwrite)
