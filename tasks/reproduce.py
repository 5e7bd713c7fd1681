"""The reproduce task."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Count, Positive, Range, Whole
from parkes_im.runtime.task import Summary, task


@task
def reproduce(
    outfile: Path,
    scale: Literal["tiny", "small", "medium", "paper"] = "small",
    *,
    only: tuple[str, ...] = ("*",),
    width: Annotated[int, Range(2, 128)] | None = None,
    niter: Count | None = None,
    nseeds: Annotated[int, Range(1, 100)] | None = None,
    minutes: Positive | None = None,
    jobs: Count = 1,
    device: str = "auto",
    backbone: str = "",
    seed: Whole = 0,
    workers: Whole = 0,
) -> Summary:
    """Redo the experiments of Li et al. (arXiv:2506.06386) on simulated data, and draw their tables and figures.

    It trains eleven LaMa networks with the paper's loss, and compares their fills, the RMS after cleaning, and the C_l
    of the paper's mock, beside their smooth model alone, the default model and DPSS. Each experiment is saved as it
    ends, so the same command goes on where it stopped; when all have ended it only draws.

    Parameters
    ----------
    outfile
        The folder for results, models, `tables.md` and figures.
    scale
        `tiny` only tries the machinery. `small` takes about an hour on one core. `medium` has the paper's networks and
        patches but few steps, for a GPU. `paper` has all the paper's sizes.
    only
        The experiments to run, as patterns of KIND-FILL. The kinds are `train`, `fills`, `rms` and `cl`.
    width
        The networks' width, in place of the scale's. The paper's is 64.
    niter
        Steps of training, in place of the scale's. The paper's are 300000.
    nseeds
        How often each network is trained, from different seeds: by default 2 for `small`, and otherwise 1.
    minutes
        End training after this long in all, even short of `niter`. Each network gets an equal time.
    jobs
        Processes that work side by side.
    backbone
        A local copy of the perceptual network's weights, in place of the download.

    Examples
    --------
    parkes-im reproduce outfile=paper scale=medium device=cuda jobs=11 minutes=30
    parkes-im reproduce outfile=paper only='*-default,*-dpss,*-none'
    """
    from parkes_im.experiments.design import SCALES
    from parkes_im.experiments.report import write_report
    from parkes_im.experiments.run import Experiments, choose
    from parkes_im.experiments.store import Store

    preset, store = SCALES[scale], Store(outfile)
    names = choose(only, nseeds or preset.nseeds)
    chosen = replace(preset, width=width or preset.width, niter=niter or preset.niter, seed=seed)
    store.claim(chosen)
    Experiments(store, chosen, device, backbone, 60 * minutes if minutes else math.inf, workers).run(names, jobs)
    written = write_report(store)
    if failed := [name for name in names if not store.has(name)]:
        raise TaskError(f"{outfile}: {', '.join(failed)} failed, as logged above; the other results are saved")
    return {"outfile": outfile, "experiments": len(names), "written": written}
