"""The assess_inpaint task."""

import csv
from pathlib import Path
from typing import Annotated, Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Count, Range, Whole
from parkes_im.runtime.output import staged_all
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection

Classical = Literal["mean", "smooth", "interpolation", "dpss", "svd"]


@task
def assess_inpaint(
    infile: Path,
    outfile: Path,
    models: tuple[str, ...] = ("default", "statistical"),
    *,
    classical: tuple[Classical, ...] = ("mean", "interpolation", "dpss", "svd"),
    fractions: tuple[Annotated[float, Range(0.01, 0.8)], ...] = (0.05, 0.1, 0.2, 0.4),
    nwaterfalls: Count = 8,
    selection: Selection,
    device: str = "auto",
    seed: Whole = 0,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Score models and classical fills on your own spectra, by hiding measured samples and predicting them.

    Flag the file first. Choose by the error, which is in units of the noise: the hidden samples hold noise that nothing
    can predict, so a perfect fill scores about 1. The paper's C_m/C_u, PSNR and SSIM are given too.

    Parameters
    ----------
    outfile
        The prefix of the table, PREFIX.csv, and of the plot, PREFIX.png.
    models
        Model files, `default` for the shipped model, or `statistical` for its first guess alone.
    classical
        The classical fills. `mean` is the cycle's mean, and `smooth` the model that the LaMa networks start from; the
        others tune themselves to each waterfall.
    fractions
        The fractions of the measured samples to hide, in RFI-like shapes.
    nwaterfalls
        How many waterfalls to draw from the file.

    Examples
    --------
    parkes-im assess_inpaint infile=flagged.sdfits outfile=scores
    parkes-im assess_inpaint infile=flagged.sdfits outfile=scores models=default,tuned.safetensors classical=dpss
    """
    if not fractions or not (models or classical):
        raise TaskError("give at least one fraction, and one model or classical fill")
    prefix = outfile.with_suffix("") if outfile.suffix in (".csv", ".png") else outfile
    outputs = [Path(f"{prefix}{ending}") for ending in (".csv", ".png")]
    with staged_all(outputs, overwrite=overwrite, inputs=map(Path, models)) as (table, picture):
        from parkes_im.pipeline.assess import assess, rank
        from parkes_im.plots.assessment import plot_assessment
        from parkes_im.restoration.classical import load_filler

        fillers = {name: load_filler(name) for name in (*models, *classical)}
        rows = assess(
            infile,
            fillers,
            sorted(set(fractions)),
            selection=selection,
            count=nwaterfalls,
            seed=seed,
            device=device,
            workers=workers,
        )
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        errors = rank(rows)
        plot_assessment(picture, rows, errors, infile.name)
    return {"table": outputs[0], "plot": outputs[1], "best": next(iter(errors)), "error": errors, "scores": rows}
