"""The recipe of the shipped model: `python -m parkes_im.training.recipe default.safetensors`."""

import time
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import click
import numpy as np
import torch
from torch.optim import Optimizer

from parkes_im.restoration.compact import Compact
from parkes_im.restoration.models import save_model
from parkes_im.training.hidden import HiddenLoss, PreparedBatch, prepare
from parkes_im.training.loop import LoopSettings, train
from parkes_im.training.muon import Muon
from parkes_im.training.objective import Batch
from parkes_im.training.waterfalls import draw_waterfalls

# Cycles by channels; few enough that the GPU's plans for each are made once.
SHAPES = (
    (10, 400), (20, 100), (24, 1000), (60, 48), (64, 700), (94, 1024), (120, 360), (128, 128), (200, 140), (200, 640),
    (256, 256), (300, 1080), (330, 64), (360, 820), (450, 1200), (512, 400), (700, 200), (800, 1024),
)  # fmt: skip
VALIDATION = range(1 << 30, (1 << 30) + len(SHAPES))  # batches that training never reaches


@dataclass(frozen=True)
class Recipe:
    steps: int = 14000
    samples: int = 9_000_000  # in a batch
    most_waterfalls: int = 512
    reuse: int = 20  # steps for each new batch; drawing and guessing one costs as much as several steps
    memory: int = 120  # batches that the steps choose among
    learning_rate: float = 2e-3
    seed: int = 0


class Simulated(HiddenLoss):
    """The same loss against the noise-free truth. A batch is given by its number, and drawn on demand."""

    def __init__(self, model: Compact, recipe: Recipe) -> None:
        super().__init__(model, recipe.learning_rate)
        self.recipe = recipe
        self.cached = lru_cache(recipe.memory + 2 * len(VALIDATION))(self.draw)

    def make_optimisers(self) -> list[Optimizer]:
        return [Muon(self.model, self.learning_rate)]

    def draw(self, number: int, device: torch.device) -> PreparedBatch:
        shape, seed = SHAPES[number % len(SHAPES)], (self.recipe.seed << 32) + number
        count = min(max(self.recipe.samples // (shape[0] * shape[1]), 1), self.recipe.most_waterfalls)
        drawn = draw_waterfalls(count, shape, seed, device)
        return prepare(drawn.data, drawn.missing, drawn.missing, drawn.truth, torch.Generator(device).manual_seed(seed))

    def prepared(self, batch: Batch) -> PreparedBatch:
        return self.cached(int(batch[0]), batch[0].device)

    def choose(self, step: int, rank: int) -> Batch:
        newest = step // self.recipe.reuse + len(SHAPES)
        rng = np.random.default_rng([self.recipe.seed, step, rank])
        return (torch.tensor(rng.integers(max(newest - self.recipe.memory, 0), newest)),)


@click.command(help=__doc__)
@click.argument("outfile", type=click.Path(path_type=Path))
@click.option("--steps", default=Recipe.steps)
@click.option("--samples", default=Recipe.samples, help="Samples in a batch.")
@click.option("--device", default="cuda")
@click.option("--checkpoint", type=click.Path(path_type=Path), help="Resumed from, if it exists.")
def main(outfile: Path, steps: int, samples: int, device: str, checkpoint: Path | None) -> None:
    recipe, start = Recipe(steps, samples), time.monotonic()
    torch.manual_seed(recipe.seed)
    objective = Simulated(Compact(), recipe)
    every = max(steps // 6, 1)
    curve = train(
        objective,
        objective.choose,
        LoopSettings(
            steps=steps, device=device, log_every=500, check_every=every, checkpoint=checkpoint, identity=asdict(recipe)
        ),
        [(torch.tensor(number),) for number in VALIDATION],
        lambda row: click.echo(
            f"{time.monotonic() - start:4.0f} s " + " ".join(f"{k} {v:.5g}" for k, v in row.items())
        ),
    )
    save_model(outfile, objective.model, asdict(recipe) | {"data": "parkes_im.training.waterfalls", "last": curve[-1]})


if __name__ == "__main__":
    main()
