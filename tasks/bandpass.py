"""The bandpass task."""

from pathlib import Path
from typing import Annotated, Literal

from parkes_im.runtime.kinds import Angle, Frequency, Positive, Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def bandpass(
    infile: Path,
    outfile: Path,
    *,
    scale: Literal["auto", "tsys", "diode", "calibrator", "level", "none"] = "auto",
    tsys: Positive | None = None,
    tcal: Positive | None = None,
    calscan: str = "",
    calfile: Path | None = None,
    calposition: str = "",
    fluxdensity: Positive | None = None,
    reffreq: Frequency | None = None,
    spix: Annotated[float, Range(-10, 10)] = 0.0,
    beamfwhm: Angle | None = None,
    fitorder: Annotated[int, Range(0, 20)] = 3,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Remove the bandpass and set the temperature scale.

    Each waterfall becomes Tsys x (data / bandpass - 1), where the bandpass is its robust mean spectrum over the scan.
    So the sky's mean along each scan goes too. Calibrator scans, unselected data and whatever cannot be calibrated are
    flagged, which keeps them out of maps.

    Parameters
    ----------
    scale
        Where Tsys comes from: the file's TSYS, the noise `diode`, a `calibrator`, or the `level` of data that are
        already in K or Jy. `none` leaves fractions of it, in the unit `Tsys`. `auto` follows the other parameters,
        or else takes the first of level, diode, tsys and none that the file allows.
    tsys
        System temperature in K, in place of the file's.
    tcal
        The diode's temperature in K, in place of the file's.
    calscan
        The calibrator's scans, on and off the source, as in `scan`.
    calfile
        A file of calibrator scans, if they are not in `infile`.
    calposition
        The calibrator's J2000 position, as in `19h39m25.0s -63d42m46s` or `294.854deg -63.713deg`.
    fluxdensity
        The calibrator's flux density at `reffreq`, in Jy.
    reffreq
        The frequency of `fluxdensity`.
    spix
        The calibrator's spectral index: flux density goes as frequency to this power.
    beamfwhm
        The beam's width at the band's centre, which turns the calibrator's Jy into K; known for Parkes and the GBT.
    fitorder
        Order of the polynomial in frequency through a Tsys measured by the diode or a calibrator.

    Examples
    --------
    parkes-im bandpass infile=filled.sdfits outfile=kelvin.sdfits
    parkes-im bandpass infile=raw.fits outfile=kelvin.fits tcal=2.1
    parkes-im bandpass infile=raw.ms outfile=kelvin.ms calscan=1~2 calposition=9h18m06s,-12d05m44s fluxdensity=70
    """
    from parkes_im.calibration.scales import Calibration, plan_calibration
    from parkes_im.calibration.stage import summarise
    from parkes_im.pipeline.stream import rewrite
    from parkes_im.runtime.output import check_output

    check_output(outfile, overwrite=overwrite)
    settings = Calibration(
        scale=scale, tsys=tsys, tcal=tcal, fitorder=fitorder, calscan=calscan, calfile=calfile, calposition=calposition,
        fluxdensity=fluxdensity, reffreq=reffreq, spix=spix, beamfwhm=beamfwhm,
    )  # fmt: skip
    stage = plan_calibration(infile, settings, selection)
    return rewrite(
        infile, outfile, stage, summarise, selection=selection, unselected="flag", overwrite=overwrite,
        workers=workers,
    )  # fmt: skip
