"""What the training loop asks of a loss."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.optim import Optimizer

Batch = Sequence[Tensor]  # what the tensors mean is between the source and the objective
Terms = dict[str, Tensor]  # named scalars


def warm_cosine(step: int, steps: int) -> float:
    """A schedule that rises over the first 2% of the steps and then falls to zero."""
    return min((step + 1) / (0.02 * steps + 5), 1) * (1 + math.cos(math.pi * step / steps)) / 2


class Objective(nn.Module):
    """A model with its loss, optimisers and schedule. Whatever must survive a kill is in its `state_dict`."""

    model: nn.Module
    clip: float = 1.0  # the largest norm of each optimiser's gradient

    def make_optimisers(self) -> list[Optimizer]:
        """Called once, when the weights are on their device."""
        raise NotImplementedError

    def rate(self, step: int, steps: int) -> float:
        """The factor on every learning rate at `step`, which counts from 0."""
        return 1.0

    def losses(self, batch: Batch) -> list[Terms]:
        """For each optimiser, the weighted terms whose sum it lowers. Runs under autocast in mixed precision."""
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called when the weights have moved, as for keeping an average of them."""

    def validate(self, batch: Batch) -> Terms:
        """Scores of a batch, in eval mode and float32. The one named "error" ranks models, lowest first."""
        raise NotImplementedError
