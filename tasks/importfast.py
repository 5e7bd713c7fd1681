"""The importfast task."""

from pathlib import Path
from typing import Annotated, Literal

from parkes_im.runtime.kinds import Count, Duration, Range, Whole
from parkes_im.runtime.task import Summary, task


@task
def importfast(
    infiles: list[Path],
    outfile: Path,
    *,
    pointing: list[Path] | None = None,
    outside: Literal["refuse", "blank", "parked"] = "refuse",
    diode: tuple[Whole, Whole, Whole] | None = None,
    tcalfile: Path | None = None,
    spw: str = "",
    width: Count = 1,
    scanlength: Annotated[Duration, Range(1)] = 1800.0,
    format: Literal["auto", "sdfits", "atnf", "gbt", "ms"] = "auto",
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Turn FAST's raw spectra into SDFITS or a MeasurementSet that the other tasks take.

    Each beam's series of files is joined. The spectra stay in counts, and gain their positions, the state of the noise
    diode and its temperature. XX and YY are kept.

    Parameters
    ----------
    infiles
        Files of one band, under their own names, as in `SOURCE_1_mode-M01_W_0001.fits`. They may hold any of the beams,
        and several observations, such as a calibrator's and a field's.
    pointing
        The feed cabin's .xlsx tables. Without them the data cannot be mapped.
    outside
        What to do with spectra at times that the tables lack: `refuse` them, leave their positions `blank`, or take
        the cabin to have stayed `parked`, as in a drift scan whose table holds only its start.
    diode
        The diode's delay, and its times on and off, in integrations. It is checked against the data, or found from
        them if not given. 0,0,1 says that there is none.
    tcalfile
        FAST's table of the diode's temperature, as in `CAL.20220619.high.W.fits`.
    spw
        One range of channels or frequencies, as in `*:1050~1150MHz`.
    width
        How many channels to average.
    scanlength
        An observation is cut into equal scans no longer than this. `bandpass` removes each scan's mean.
    format
        As in `convert`: `auto` is a MeasurementSet if `outfile` ends in .ms, and else ATNF SDFITS.

    Examples
    --------
    parkes-im importfast infiles='*-M??_W_*.fits' pointing=cabin.xlsx diode=0,2,598 outfile=night.sdfits
    parkes-im importfast infiles='*_W_*.fits' pointing='*.xlsx' tcalfile=CAL.high.W.fits width=8 outfile=night.ms
    """
    from parkes_im.pipeline.import_fast import import_fast

    return import_fast(
        infiles, outfile, pointing=pointing or [], outside=outside, diode=diode, tcalfile=tcalfile, spw=spw,
        width=width, scanlength=scanlength, format=format, workers=workers, overwrite=overwrite,
    )  # fmt: skip
