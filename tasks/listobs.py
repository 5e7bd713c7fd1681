"""The listobs task."""

from pathlib import Path

from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def listobs(infile: Path, selection: Selection) -> Summary:
    """Summarise a file of spectra: its scans, windows, fields and history.

    No samples are read. `flagdata mode=summary` counts flags.

    Examples
    --------
    parkes-im listobs infile=scan.sdfits
    parkes-im listobs infile=night.ms scan=1~8 --json
    """
    from parkes_im.pipeline.listing import describe

    return describe(infile, selection)
