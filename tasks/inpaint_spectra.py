"""The inpaint_spectra task."""

from functools import partial
from pathlib import Path

from parkes_im.restoration.settings import RestoreSettings
from parkes_im.runtime.kinds import Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def inpaint_spectra(
    infile: Path,
    outfile: Path,
    *,
    settings: RestoreSettings,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Fill flagged samples with a neural network.

    Filled samples are unflagged and marked as restored, and measured samples do not change. Waterfalls with under 6
    cycles or 16 channels of data, or under 5% of those measured, are left as they are and counted as skipped.

    The summary and the output's history give the self-check: the rms error, in units of the noise, on measured samples
    that were hidden in the shapes of the real gaps. No fill can predict noise, so 1 is perfect.

    Examples
    --------
    parkes-im inpaint_spectra infile=flagged.sdfits outfile=filled.sdfits
    parkes-im inpaint_spectra infile=flagged.sdfits outfile=filled.sdfits model=tuned.safetensors beam=1~4 check=beams
    """
    from parkes_im.runtime.output import check_output

    check_output(outfile, overwrite=overwrite, inputs=[Path(settings.model)])
    from parkes_im.pipeline.stream import rewrite
    from parkes_im.restoration.stage import Restore, remark, summarise

    stage = Restore.of(settings)
    stage.load()
    return rewrite(
        infile, outfile, partial(stage, in_place=True), summarise, record=stage.record(), remark=remark,
        selection=selection, marks=True, overwrite=overwrite, workers=workers,
    )  # fmt: skip
