from pathlib import Path
from typing import Annotated, Literal

from parkes_im.runtime.kinds import Count, Duration, Positive, Range, Whole
from parkes_im.runtime.task import Summary, task

Weight = Annotated[float, Range(0)]


@task
def train_inpaint(
    infiles: list[Path],
    outfile: Path,
    *,
    arch: Literal["compact", "dilated", "regular", "fourier", "big"] | None = None,
    loss: Literal["hidden", "paper"] = "hidden",
    init: str = "",
    niter: Count | None = None,
    batchsize: Annotated[int, Range(1, 4096)] | None = None,
    learningrate: Positive | None = None,
    width: Annotated[int, Range(2, 128)] | None = None,
    adversarial: Weight = 10.0,
    r1: Weight = 0.001,
    features: Weight = 100.0,
    perceptual: Weight = 30.0,
    l1: Weight = 10.0,
    backbone: str = "timm/resnet50.a1_in1k",
    nvalid: Annotated[int, Range(1, 8192)] = 64,
    checkevery: Count | None = None,
    resume: bool = False,
    timelimit: Duration | None = None,
    device: str = "auto",
    precision: Literal["auto", "mixed", "float32"] = "auto",
    workers: Whole | None = None,
    seed: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Train a restoring network on patches, or fine-tune one.

    No truth is needed: measured samples are hidden and predicted, and flagged samples are never a target. Beside the
    model go OUTFILE.checkpoint, from which a killed run resumes, and the loss curves, OUTFILE.csv and OUTFILE.png.
    For several GPUs, put `torchrun --nproc-per-node=N --no-python` before the command.

    Parameters
    ----------
    infiles
        Files of patches from `extract_patches`.
    outfile
        The model file, for `inpaint_spectra model=`.
    arch
        The compact network, or one of the paper's four LaMa networks. By default that of `init`, or else compact.
    loss
        `hidden` is the error on hidden samples. `paper` is the paper's adversarial and perceptual loss.
    init
        The model to start from: `default` or a model file. Of it and its successors, the best in validation is kept.
    niter
        Steps: by default 400 with `init`, 5000 without, and 300000 with `loss=paper`.
    batchsize
        Patches a step, over all ranks: by default 4, and 16 with `loss=paper`.
    learningrate
        By default 0.0003 with `init`, and 0.001 without or with `loss=paper`, whose discriminator has a tenth of it.
    width
        Channels in the network's first layer. The paper's networks have 64; the discriminator narrows with them.
    adversarial
        With `loss=paper`, the weight of the adversarial loss. Any weight may be 0.
    r1
        The weight of the gradient penalty on the discriminator.
    features
        The weight of matching the discriminator's features.
    perceptual
        The weight of the high-receptive-field perceptual loss.
    l1
        The weight of the absolute error on the samples that the network is shown.
    backbone
        The perceptual loss's ResNet-50, fetched once from the Hugging Face hub; or a copy of its model.safetensors.
    nvalid
        The most patches scored at each validation.
    checkevery
        Steps between validations and checkpoints: by default 50 with `init`, 250 without, and 1000 with `loss=paper`.
    resume
        Go on from the checkpoint, if there is one. `niter` may be raised.
    timelimit
        Stop after about this long, as in `11h`, and write the model and a checkpoint.
    precision
        `mixed` uses bfloat16. `auto` does so on GPUs that have it, and with `loss=paper` on CPUs that have it.
    workers
        Processes that read patches ahead: by default 4 for a GPU and none for the CPU. Results do not depend on it.

    Examples
    --------
    parkes-im train_inpaint infiles=patches.h5 outfile=tuned.safetensors init=default
    parkes-im train_inpaint infiles=patches.h5 outfile=lama.safetensors arch=dilated loss=paper
    """
    import math

    from parkes_im.errors import TaskError
    from parkes_im.plots.training import plot_curves
    from parkes_im.restoration.models import save_model
    from parkes_im.runtime.call import history
    from parkes_im.runtime.output import check_output, staged_all
    from parkes_im.runtime.progress import progress
    from parkes_im.training import ranks
    from parkes_im.training.paper import LossWeights
    from parkes_im.training.session import TrainingPlan, train_model

    checkpoint, curve, picture = (Path(f"{outfile}.{end}") for end in ("checkpoint", "csv", "png"))
    if checkpoint.exists() and not (resume or overwrite):
        raise TaskError(f"{checkpoint}: exists; give resume=true to go on from it, or overwrite=true to start again")
    overwrite |= checkpoint.exists()  # what a run wrote earlier is its own to replace
    read = [Path(name).expanduser() for name in (init, backbone) if name]
    for path in checkpoint, curve:
        check_output(path, overwrite=overwrite or resume, inputs=read)
    plan = TrainingPlan(
        arch=arch,
        width=width,
        init=init,
        loss=loss,
        niter=niter,
        batchsize=batchsize,
        learningrate=learningrate,
        weights=LossWeights(adversarial, r1, features, perceptual, l1),
        backbone=backbone,
        nvalid=nvalid,
        seed=seed,
    )
    outputs = [outfile, picture] if ranks.rank() == 0 else []
    with staged_all(outputs, overwrite=overwrite, inputs=read) as drafts:
        model, recipe, rows = train_model(
            infiles,
            plan,
            device=device,
            precision=precision,
            checkevery=checkevery,
            checkpoint=checkpoint,
            resume=resume,
            curve=curve,
            seconds=math.inf if timelimit is None else timelimit,
            workers=workers,
            progress=lambda batches: progress(batches, "train_inpaint"),
        )
        if drafts:
            save_model(drafts[0], model, recipe | {"history": history()})
            plot_curves(drafts[1], rows)
    return {"outfile": outfile, "checkpoint": checkpoint, "curves": [curve, picture], **recipe} if outputs else {}
