"""From files of patches to a model file. Like the loop, this needs only torch, numpy, scipy, h5py and safetensors."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from parkes_im.errors import TaskError
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.compact import Compact
from parkes_im.restoration.core import choose_device, out_of_memory
from parkes_im.restoration.lama import Flattened, Lama
from parkes_im.restoration.models import build_model, load_model
from parkes_im.training import ranks
from parkes_im.training.batches import PatchBatches
from parkes_im.training.checkpoint import read_header
from parkes_im.training.hidden import HiddenLoss
from parkes_im.training.loop import LoopSettings, Row, train
from parkes_im.training.objective import Batch, Objective
from parkes_im.training.paper import LossWeights, PaperLoss
from parkes_im.training.patchfile import Patches
from parkes_im.training.perceptual import BACKBONE
from parkes_im.training.scores import FillLoss

log = logging.getLogger(__name__)

VALIDATION_BATCH = 4
GPU_WORKERS = 4


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What decides the model. What is None follows from `init` and the loss."""

    arch: str | None = None
    width: int | None = None
    init: str = ""
    loss: Literal["hidden", "paper"] = "hidden"
    niter: int | None = None
    batchsize: int | None = None  # over all ranks
    learningrate: float | None = None
    weights: LossWeights = field(default_factory=LossWeights)
    backbone: str = BACKBONE
    nvalid: int = 64
    seed: int = 0


class Defaults(NamedTuple):
    niter: int
    batchsize: int
    learningrate: float
    checkevery: int


PAPER = Defaults(niter=300_000, batchsize=16, learningrate=1e-3, checkevery=1000)
FROM_SCRATCH = Defaults(niter=5000, batchsize=4, learningrate=1e-3, checkevery=250)
FINE_TUNING = Defaults(niter=400, batchsize=4, learningrate=3e-4, checkevery=50)


class Trained(NamedTuple):
    model: Restorer  # on the CPU
    recipe: dict[str, Any]  # for the model file
    curve: list[Row]


def train_model(
    paths: Sequence[Path],
    plan: TrainingPlan,
    *,
    device: str = "auto",
    precision: Literal["auto", "mixed", "float32"] = "auto",
    checkevery: int | None = None,
    checkpoint: Path | None = None,
    resume: bool = False,
    curve: Path | None = None,
    seconds: float = math.inf,
    cooldown: float = 0.0,
    workers: int | None = None,
    progress: Callable[[Iterable[Batch]], Iterable[Batch]] = iter,
) -> Trained:
    """Train on the files' patches. `curve` names a CSV file for the loss curve, and `seconds` limits the time."""
    defaults = PAPER if plan.loss == "paper" else FINE_TUNING if plan.init else FROM_SCRATCH
    steps, batchsize = plan.niter or defaults.niter, plan.batchsize or defaults.batchsize
    rate = plan.learningrate or defaults.learningrate
    if batchsize % ranks.count():
        raise TaskError(f"batchsize={batchsize}: must be a multiple of the {ranks.count()} ranks, which share a batch")
    if plan.loss != "paper" and (plan.weights != LossWeights() or plan.backbone != BACKBONE):
        raise TaskError("adversarial, r1, features, perceptual, l1 and backbone belong to loss=paper")
    where = choose_device(device)
    # A LaMa run that was begun on raw data goes on with them.
    flat = not (resume and checkpoint and checkpoint.exists()) or "flat" in read_header(checkpoint)["identity"]

    with closing(Patches(paths, "train")) as patches, torch.random.fork_rng(devices=[]):
        torch.manual_seed(plan.seed)
        model, arch = _starting_model(plan, patches.size, flat)
        patches.flat = isinstance(model, Flattened)
        objective = _objective(model.network if isinstance(model, Flattened) else model, plan, rate)
        resolved = replace(plan, arch=arch, width=model.config["width"], batchsize=batchsize, learningrate=rate)
        recipe = _recipe(resolved) | {"infiles": patches.fingerprint} | ({"flat": True} if patches.flat else {})
        settings = LoopSettings(
            steps=steps,
            device=where,
            mixed=precision == "mixed" or (precision == "auto" and _gains_by_bfloat16(where, plan)),
            seed=plan.seed,
            workers=(GPU_WORKERS if where.type == "cuda" else 0) if workers is None else workers,
            log_every=50 if steps > 2000 else 10 if steps > 100 else 1,
            check_every=checkevery or defaults.checkevery,
            checkpoint=checkpoint,
            resume=resume,
            curve=curve,
            identity=recipe,
            keep_best=bool(plan.init),
            seconds=seconds,
            cooldown=cooldown,
            progress=progress,
        )
        real = 1.0 if plan.loss == "paper" else 0.5
        source = PatchBatches(patches, batchsize, real=real, seed=plan.seed, ranks=ranks.count())
        validation = _validation(Patches(paths, "valid", patches.flat), plan.nvalid)
        try:
            rows = train(objective, source, settings, validation, lambda row: _log(row, steps))
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
            raise TaskError(f"batchsize={batchsize}: too large for the memory of {where}") from error
    return Trained(
        model.cpu().eval(), recipe | {"niter": steps, "mixed": settings.mixed} | _outcome(rows, settings), rows
    )


def _starting_model(plan: TrainingPlan, size: int, flat: bool) -> tuple[Restorer, str]:
    if not plan.init:
        arch, config = plan.arch or "compact", {"width": plan.width} if plan.width else {}
        return build_model(arch, flat=flat, **config, **({} if arch == "compact" else {"size": size})), arch
    model = load_model(plan.init)
    if not list(model.parameters()):
        raise TaskError(f"init={plan.init}: has no weights to train")
    arch = model.config.get("arch", "compact")
    for name, wanted, found in ("arch", plan.arch, arch), ("width", plan.width, model.config["width"]):
        if wanted not in (None, found):
            raise TaskError(f"{name}={wanted}: init={plan.init} has {name}={found}")
    if isinstance(network := model.network if isinstance(model, Flattened) else model, Lama):
        network.config["size"], network.tile = size, (size, size)
    return model, arch


def _objective(model: Restorer, plan: TrainingPlan, rate: float) -> Objective:
    if plan.loss == "paper":
        return PaperLoss(model, plan.weights, rate, plan.backbone)
    return HiddenLoss(model, rate) if isinstance(model, Compact) else FillLoss(model, rate)


def _recipe(plan: TrainingPlan) -> dict[str, Any]:
    """What a resumed run must share with the first, under the task's names. It may run for more steps."""
    recipe = {name: value for name, value in asdict(plan).items() if name not in ("niter", "weights", "backbone")}
    return recipe | (asdict(plan.weights) | {"backbone": plan.backbone} if plan.loss == "paper" else {})


def _validation(patches: Patches, count: int) -> list[Batch]:
    """The same patches and masks whatever the model, loss and seed, so that runs can be compared."""
    if count and not len(patches):
        log.warning("there are no validation patches, so the model goes unchecked")
    if not count or not len(patches):
        return []
    source = PatchBatches(patches, VALIDATION_BATCH, real=0.5, seed=0)
    return [source(step) for step in range(math.ceil(min(count, 4 * len(patches)) / VALIDATION_BATCH))]


def _log(row: Row, steps: int) -> None:
    values = ", ".join(f"{name} {value:.4g}" for name, value in row.items() if name != "step")
    if values:
        log.log(
            logging.INFO if "valid_error" in row else logging.DEBUG, "step %d of %d: %s", row["step"], steps, values
        )


def _gains_by_bfloat16(device: torch.device, plan: TrainingPlan) -> bool:
    """On a CPU, only the paper's loss has layers large enough."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return plan.loss == "paper" and torch.cpu._is_avx512_bf16_supported()


def _outcome(curve: list[Row], settings: LoopSettings) -> dict[str, Any]:
    """How far the run went, and the validation error of the starting model and of the one that is kept."""
    outcome: dict[str, Any] = {"steps": curve[-1]["step"]}
    if scored := [row for row in curve if "valid_error" in row]:
        kept = min(scored, key=lambda row: row["valid_error"]) if settings.keep_best else scored[-1]
        outcome |= {"kept_step": kept["step"], "error_before": scored[0]["valid_error"], "error": kept["valid_error"]}
    return outcome
