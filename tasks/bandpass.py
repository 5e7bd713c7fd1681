"""The bandpass task."""

from pathlib import Path

from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.runtime.kinds import Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def bandpass(
    infile: Path,
    outfile: Path,
    *,
    settings: CalibrationSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Remove the bandpass and set the temperature scale.

    Each waterfall becomes Tsys x (data / bandpass - 1), where the bandpass is its robust mean spectrum over the scan.
    So the sky's mean along each scan goes too. Calibrator scans, unselected data and whatever cannot be calibrated are
    flagged, which keeps them out of maps.

    Examples
    --------
    parkes-im bandpass infile=filled.sdfits outfile=kelvin.sdfits
    parkes-im bandpass infile=raw.fits outfile=kelvin.fits tcal=2.1
    parkes-im bandpass infile=raw.ms outfile=kelvin.ms calscan=1~2 calposition=9h18m06s,-12d05m44s fluxdensity=70
    """
    from parkes_im.calibration.stage import summarise
    from parkes_im.pipeline.calibrate import plan_calibration
    from parkes_im.pipeline.stream import rewrite
    from parkes_im.runtime.output import check_output

    check_output(outfile, overwrite=overwrite)
    stage = plan_calibration(infile, settings, selection)
    return rewrite(
        infile, outfile, stage, summarise, record=stage.record(), selection=selection, unselected="flag",
        overwrite=overwrite, workers=workers,
    )  # fmt: skip
