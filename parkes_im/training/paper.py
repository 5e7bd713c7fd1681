"""The paper's loss (its equations 1 to 5), in the form that LaMa was trained with."""

from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight
from torch.optim import Adam, Optimizer

from parkes_im.errors import TaskError
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.lama import Lama, to_unit, unit_scale
from parkes_im.training.objective import Batch, Objective, Terms
from parkes_im.training.perceptual import BACKBONE, PAPER_WEIGHT, Perceptual, feature_distances, load_backbone
from parkes_im.training.scores import scores

BLANK = 0.5  # stands where nothing was measured, in the target and the prediction alike
DISCRIMINATOR_RATE = 0.1  # of the generator's


@dataclass(frozen=True)
class LossWeights:
    """The weight of each term; 0 switches it off."""

    adversarial: float = 10.0
    r1: float = 0.001
    features: float = 100.0
    perceptual: float = PAPER_WEIGHT
    l1: float = 10.0  # on the samples that the network is shown; LaMa has it, though the paper does not print it

    def __post_init__(self) -> None:
        if not all(0 <= weight < torch.inf for weight in astuple(self)):
            raise TaskError("adversarial, r1, features, perceptual and l1 must each be 0 or more")
        if not (self.adversarial or self.features or self.perceptual):
            raise TaskError("with adversarial, features and perceptual all 0, nothing teaches the network to fill gaps")


class _Convolution(torch.autograd.Function):
    """A convolution whose gradient is an ordinary layer, which R1 can differentiate again at an ordinary cost.

    PyTorch's own second derivative convolves with kernels as large as the image.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.stride = stride
        return functional.conv2d(images, weight, None, stride, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (images, weight), stride = ctx.saved_tensors, ctx.stride
        left_over = [side % stride for side in images.shape[2:]]
        return (
            functional.conv_transpose2d(gradient, weight, None, stride, 2, left_over),
            conv2d_weight(images, weight.shape, gradient, stride, 2),
            None,
        )


class _DiscriminatorLayer(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 4, stride, 2)

    def forward(self, images: Tensor) -> Tensor:
        assert self.bias is not None
        return _Convolution.apply(images, self.weight, self.stride[0]) + self.bias[:, None, None]


class Discriminator(nn.Module):
    """Classifies overlapping areas, 142 samples wide, of images [batch, 1, cycle, channel]."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Sequential(_DiscriminatorLayer(1, width, 2), nn.LeakyReLU(0.2))])
        for inputs, outputs in pairwise(width * factor for factor in (1, 2, 4, 8, 8)):
            conv = _DiscriminatorLayer(inputs, outputs, 2 if outputs > inputs else 1)
            self.layers.append(nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)))
        self.verdict = _DiscriminatorLayer(8 * width, 1, 1)  # the last layer; checkpoints know it by this name

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits that each area is real, and the features of the five layers."""
        features = [images]
        for layer in self.layers:
            features.append(layer(features[-1]))
        return self.verdict(features[-1]), features[1:]


class PaperLoss(Objective):
    """Trains on batches `(data, missing, hidden)`: the hidden samples are the holes, and the missing ones no target."""

    model: Restorer

    def __init__(
        self, model: Restorer, weights: LossWeights, learning_rate: float = 1e-3, backbone: str = BACKBONE
    ) -> None:
        super().__init__()
        self.model, self.weights, self.learning_rate = model, weights, learning_rate
        width = model.config["width"] if isinstance(model, Lama) else 64
        self.discriminator = Discriminator(width) if weights.adversarial or weights.features else None
        # In a list, the frozen network stays out of checkpoints and in eval mode.
        self.frozen = [Perceptual(load_backbone(backbone))] if weights.perceptual else []

    def make_optimisers(self) -> list[Optimizer]:
        device = next(self.model.parameters()).device
        for module in (self, *self.frozen):
            module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimisers: list[Optimizer] = [Adam(self.model.parameters(), self.learning_rate)]
        if self.discriminator is not None:
            optimisers.append(Adam(self.discriminator.parameters(), DISCRIMINATOR_RATE * self.learning_rate))
        return optimisers

    def losses(self, batch: Batch) -> list[Terms]:
        prediction, target = self.images(batch)
        hidden = batch[2][:, None]
        generator: Terms = {}
        if self.weights.l1:
            generator["l1"] = self.weights.l1 * (prediction - target).abs().masked_fill(hidden, 0.0).mean()
        for perceptual in self.frozen:
            generator["perceptual"] = self.weights.perceptual * perceptual(prediction, target)
        if self.discriminator is None:
            return [generator]
        # R1 differentiates twice, which needs float32; and rounding only the predictions would give them away.
        with torch.autocast(target.device.type, enabled=False):
            for_generator, for_discriminator = self.adversarial_terms(self.discriminator, prediction, target, hidden)
        return [generator | for_generator, for_discriminator]

    def validate(self, batch: Batch) -> Terms:
        return scores(self.model, batch)

    def images(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The prediction and its target, scaled as LaMa sees them, as [batch, 1, cycle, channel]."""
        data, missing, hidden = batch
        holes = missing | hidden
        zero, span = (self.model.scale if isinstance(self.model, Lama) else unit_scale)(data, holes)
        target = to_unit(data, zero, span).clamp(0, 1)  # a spike may lie far beyond what a sigmoid can reach
        if isinstance(self.model, Lama):
            prediction = self.model(target, holes)
        else:  # the compact network predicts the holes alone, and more finely than bfloat16 can hold
            with torch.autocast(data.device.type, enabled=False):
                filled = self.model.fill(data.masked_fill(holes, 0.0), holes)
            prediction = torch.where(holes, to_unit(filled, zero, span), target)
        return prediction.masked_fill(missing, BLANK)[:, None], target.masked_fill(missing, BLANK)[:, None]

    def adversarial_terms(
        self, discriminator: Discriminator, prediction: Tensor, target: Tensor, hidden: Tensor
    ) -> tuple[Terms, Terms]:
        """The generator's terms and the discriminator's, from one pass over each image."""
        weights = self.weights
        target = target.detach().requires_grad_(weights.r1 > 0)
        (real, real_features), (fake, fake_features) = discriminator(target), discriminator(prediction)
        # Only holes are labelled fake. Averaging keeps the one-channel stripes that resampling the mask would miss.
        holes = functional.adaptive_avg_pool2d(hidden.float(), (fake.shape[2], fake.shape[3]))
        cross_entropy = holes * functional.softplus(fake) + (1 - holes) * functional.softplus(-fake)
        for_generator, for_discriminator = (
            {},
            {"discriminator": functional.softplus(-real).mean() + cross_entropy.mean()},
        )
        if weights.adversarial:
            for_generator["adversarial"] = weights.adversarial * functional.softplus(-fake).mean()
        if weights.features:
            for_generator["features"] = weights.features * feature_distances(fake_features, real_features).mean()
        if weights.r1:
            (slope,) = torch.autograd.grad(real.sum(), target, create_graph=True)
            for_discriminator["r1"] = weights.r1 * slope.square().sum(dim=(1, 2, 3)).mean()
        return for_generator, for_discriminator
