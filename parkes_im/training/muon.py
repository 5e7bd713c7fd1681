"""The Muon optimiser for a small convolutional network.

PyTorch's takes no convolutions, and goes through the layers one by one, which would leave a GPU idle.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SPEED = 5.0  # a matrix's step in spectral norm, over the learning rate
DECAY = 0.05
MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Wide matrices [count, row, column] with their singular values brought near 1. Zero padding stays zero."""
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-20)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


class Muon(torch.optim.AdamW):
    """Hidden layers step along their orthogonalised momentum. Biases and layers that start at zero use AdamW."""

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        self.matrices = [weight for weight in model.parameters() if weight.ndim > 1 and weight.any()]
        rest = [weight for weight in model.parameters() if not (weight.ndim > 1 and weight.any())]
        # At a rate of zero, AdamW only keeps the matrices' momentum.
        groups: list[dict[str, Any]] = [
            {"params": rest},
            {"params": self.matrices, "lr": 0.0, "betas": (MOMENTUM, 0.98)},
        ]
        super().__init__(groups, learning_rate, (0.9, 0.98), weight_decay=0.02, fused=rest[0].is_cuda)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        super().step()
        rate = SPEED * self.param_groups[0]["lr"]
        flat = [self.state[weight]["exp_avg"].flatten(1) for weight in self.matrices]
        rows, columns = (max(sizes) for sizes in zip(*(matrix.shape for matrix in flat), strict=True))
        padded = [functional.pad(matrix, (0, columns - matrix.shape[1], 0, rows - len(matrix))) for matrix in flat]
        for weight, change in zip(self.matrices, orthogonalised(torch.stack(padded)) / -DECAY, strict=True):
            weight.lerp_(change[: len(weight), : weight.numel() // len(weight)].view_as(weight), rate * DECAY)
