"""The inpaint_spectra task."""

from pathlib import Path
from typing import Literal

from parkes_im.runtime.kinds import Count, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def inpaint_spectra(
    infile: Path,
    outfile: Path,
    *,
    model: str = "default",
    restore: Literal["all", "channels", "outliers"] = "all",
    maxgap: Count = 128,
    check: Literal["pooled", "beams", "none"] = "pooled",
    device: str = "auto",
    seed: Whole = 0,
    selection: Selection,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Fill flagged samples with a neural network.

    Filled samples are unflagged and marked as restored, and measured samples do not change. Waterfalls with under 6
    cycles or 16 channels of data, or under 5% of those measured, are left as they are and counted as skipped.

    The summary and the output's history give the self-check: the rms error, in units of the noise, on measured samples
    that were hidden in the shapes of the real gaps. No fill can predict noise, so 1 is perfect.

    Parameters
    ----------
    model
        `default` (the shipped network), `statistical` (its first guess alone), or a file from train_inpaint.
    restore
        What to fill: `channels` flagged throughout the scan, the other samples (`outliers`), or `all`.
    maxgap
        A sample stays flagged if its gap is longer than this in both cycles and channels (half of this at an edge). So
        do more than 8 channels at a band edge that were never measured.
    check
        Which waterfalls the self-check runs on: one in 32 and at least one a scan (`pooled`), a stretch of each beam
        in each scan (`beams`), or `none`.
    seed
        Chooses the samples that the self-check hides. The fills do not depend on it.

    Examples
    --------
    parkes-im inpaint_spectra infile=flagged.sdfits outfile=filled.sdfits
    parkes-im inpaint_spectra infile=flagged.sdfits outfile=filled.sdfits model=tuned.safetensors beam=1~4 check=beams
    """
    from parkes_im.runtime.output import check_output

    check_output(outfile, overwrite=overwrite, inputs=[Path(model)])
    from parkes_im.pipeline.stream import rewrite
    from parkes_im.restoration.stage import Restore, remark, summarise

    stage = Restore(model, restore, maxgap, check, device, seed)
    stage.load()
    return rewrite(
        infile, outfile, stage, summarise, remark=remark, selection=selection, marks=True, overwrite=overwrite,
        workers=workers,
    )  # fmt: skip
