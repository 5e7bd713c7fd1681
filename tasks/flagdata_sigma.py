"""The flagdata_sigma task."""

from pathlib import Path
from typing import Literal

from parkes_im.runtime.kinds import Positive, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def flagdata_sigma(
    infile: Path,
    outfile: Path,
    *,
    mode: Literal["robust", "paper"] = "robust",
    nsigma: Positive | None = None,
    protect: str = "HI",
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Find radio interference (RFI) and flag it.

    Flags are only added to, and no sample changes. The summary gives the flagged share by beam, time and channel, and
    counts as skipped the waterfalls that are too small to search (under 16 channels, or 6 cycles for `robust`).

    Parameters
    ----------
    mode
        `robust` fits the bandpass, gain and standing waves, finds carriers, bursts and faint extended RFI in what is
        left, and compares polarisations and beams. `paper` clips channel means, then each cycle (Li et al. 2025).
    nsigma
        The threshold for a lone sample: 4.5 for `robust`, where the thresholds for extended RFI follow it, and 3 for
        `paper`.
    protect
        Spectral lines to leave alone, separated by commas: `HI` (Galactic HI, 1420.4 +/- 1.5 MHz), ranges of
        frequency (`1665~1668MHz`) or of channels (`0:500~520`), or `none`. Only RFI that spans them is flagged there.

    Examples
    --------
    parkes-im flagdata_sigma infile=scan.sdfits outfile=flagged.sdfits
    parkes-im flagdata_sigma infile=night.ms outfile=flagged.ms protect=HI,1665~1668MHz
    """
    from parkes_im.errors import naming
    from parkes_im.flagging.stage import Flag, protected_bands, summarise
    from parkes_im.pipeline.stream import plan, rewrite

    named_only = protect.lower() in ("hi", "none", "")
    layouts = [] if named_only else plan([infile], selection)[0][0]
    with naming(infile):
        stage = Flag(mode, nsigma, protected_bands(protect, layouts))
    return rewrite(infile, outfile, stage, summarise, selection=selection, overwrite=overwrite, workers=workers)
