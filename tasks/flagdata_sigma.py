"""The flagdata_sigma task."""

from pathlib import Path

from parkes_im.flagging.settings import FlagSettings
from parkes_im.runtime.kinds import Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def flagdata_sigma(
    infile: Path,
    outfile: Path,
    *,
    settings: FlagSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Find radio interference (RFI) and flag it.

    Flags are only added to, and no sample changes. The summary gives the flagged share by beam, time and channel, and
    counts as skipped the waterfalls that are too small to search (under 16 channels, or 6 cycles for `robust`).

    Examples
    --------
    parkes-im flagdata_sigma infile=scan.sdfits outfile=flagged.sdfits
    parkes-im flagdata_sigma infile=night.ms outfile=flagged.ms protect=HI,1665~1668MHz
    """
    from parkes_im.errors import naming
    from parkes_im.flagging.stage import Flag, summarise
    from parkes_im.pipeline.stream import plan, rewrite

    named_only = settings.protect.lower() in ("hi", "none", "")
    layouts = [] if named_only else plan([infile], selection)[0][0]
    with naming(infile):
        stage = Flag.for_file(settings, layouts)
    return rewrite(
        infile,
        outfile,
        stage,
        summarise,
        record=stage.record(),
        selection=selection,
        overwrite=overwrite,
        workers=workers,
    )
