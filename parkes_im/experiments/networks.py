"""Training the paper's networks."""

import time
from itertools import islice
from pathlib import Path
from typing import Any

from parkes_im.errors import TaskError
from parkes_im.experiments.data import paper_mock, training_scans
from parkes_im.experiments.design import Network, Scale
from parkes_im.restoration import gpu
from parkes_im.restoration.core import choose_device
from parkes_im.restoration.models import save_model
from parkes_im.training.paper import LossWeights
from parkes_im.training.patches import waterfalls_of, write_patches
from parkes_im.training.perceptual import BACKBONE
from parkes_im.training.session import TrainingPlan, train_model

# At a constant rate, a short run's fills would mostly show where its last few steps happened to land.
COOLDOWN = 0.4
BRIEF = 600.0  # seconds: a training limited to less writes no checkpoint, as each is over 500 MB


def train_network(
    network: Network,
    scale: Scale,
    model_file: Path,
    *,
    seed: int,
    device: str,
    backbone: str,
    deadline: float,
) -> dict[str, Any]:
    """Train until `scale.niter` or the deadline (as `time.time`), going on from a checkpoint if there is one.

    Divergence is a result, as in the paper's Table 2, and leaves no model.
    """
    patches, checkpoint = model_file.with_suffix(".h5"), model_file.with_suffix(".checkpoint")
    size = round(scale.patch * network.patch_factor)
    scans = paper_mock(scale).scans() if network.on_mock else training_scans(scale)
    # A few beams of each scan are enough, as they all share its RFI.
    waterfalls = (waterfall for scan in scans for waterfall in islice(waterfalls_of(scan), 4))
    counts = write_patches(patches, waterfalls, size=size, validation=0, seed=scale.seed)
    plan = TrainingPlan(
        arch=network.arch,
        width=scale.width,
        loss="paper",
        niter=scale.niter,
        batchsize=max(1, round(scale.batchsize / network.patch_factor**2)),  # the same samples a step
        weights=LossWeights(**network.weights),
        nvalid=0,
        seed=seed,
        backbone=backbone or BACKBONE,
    )

    where, started = choose_device(device), time.time()
    keeps = deadline - started > BRIEF or checkpoint.exists()
    result = {
        "patches": counts["train"],
        "device": gpu.name(where),
    }
    try:
        trained = train_model(
            [patches], plan, device=device, checkpoint=checkpoint if keeps else None, resume=True,
            seconds=deadline - started, cooldown=COOLDOWN, workers=0,
        )  # fmt: skip
    except TaskError as error:
        if "diverged" not in str(error):
            raise
        return result | {"diverged": str(error).split(". ")[0]}
    finally:
        patches.unlink()
        gpu.release_memory()  # other trainings may share the GPU
    save_model(model_file, trained.model, trained.recipe)
    checkpoint.unlink(missing_ok=True)
    curve = trained.curve[1 :: max(1, len(trained.curve) // 10)]
    losses = {name: [float(f"{row[name]:.4g}") for row in curve] for name in curve[0] if name != "skipped"}
    return result | {"steps": trained.recipe["steps"], "seconds": round(time.time() - started), "losses": losses}
