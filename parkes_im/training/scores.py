"""The error of any model's fill on hidden samples: the score in validation, and `loss=hidden` for the LaMa networks."""

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer

from parkes_im.restoration.base import Restorer
from parkes_im.restoration.guess import Statistical
from parkes_im.restoration.lama import to_unit, unit_scale
from parkes_im.training.objective import Batch, Objective, Terms, warm_cosine

FLOOR = 1e-6  # of a patch's range: smaller errors count as none


def log_error(model: Restorer, batch: Batch) -> Tensor:
    """The logarithm of each patch's rms error on its hidden samples, over its range."""
    data, missing, hidden = batch
    holes = missing | hidden
    scale = unit_scale(data, holes)
    error = to_unit(model.fill(data.masked_fill(holes, 0.0), holes), *scale) - to_unit(data, *scale)
    square = error.masked_fill(~hidden, 0.0).square().sum(dim=(1, 2)) / hidden.sum(dim=(1, 2)).clamp_min(1)
    return (square + FLOOR**2).log() / 2


def scores(model: Restorer, batch: Batch) -> Terms:
    """The model's error over the first guess's, as a geometric mean of the patches."""
    return {"error": (log_error(model, batch) - log_error(Statistical(), batch)).mean().exp()}


class FillLoss(Objective):
    """Lowers the logarithm of each patch's error, so that quiet and busy patches count alike."""

    model: Restorer

    def __init__(self, model: Restorer, learning_rate: float) -> None:
        super().__init__()
        self.model, self.learning_rate = model, learning_rate

    def make_optimisers(self) -> list[Optimizer]:
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return [Adam(self.model.parameters(), self.learning_rate)]

    def rate(self, step: int, steps: int) -> float:
        return warm_cosine(step, steps)

    def losses(self, batch: Batch) -> list[Terms]:
        return [{"hidden": log_error(self.model, batch).mean()}]

    def validate(self, batch: Batch) -> Terms:
        return scores(self.model, batch)
