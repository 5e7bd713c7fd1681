"""The high-receptive-field perceptual loss: distance between the features of a frozen, dilated ResNet-50."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from parkes_im.errors import TaskError

BACKBONE = "timm/resnet50.a1_in1k"
PAPER_WEIGHT = 30.0
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, dilation, dilation, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if inputs != 4 * width:
            self.downsample.extend([nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)])

    def forward(self, features: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu())).relu()
        return (self.bn3(self.conv3(inner)) + self.downsample(features)).relu()

    def fold(self) -> None:
        """Make each frozen normalisation a part of the convolution before it."""
        pairs: list[tuple[nn.Module, str, str]] = [(self, f"conv{n}", f"bn{n}") for n in (1, 2, 3)]
        for parent, conv, norm in pairs + ([(self.downsample, "0", "1")] if self.downsample else []):
            setattr(parent, conv, fuse_conv_bn_eval(getattr(parent, conv), getattr(parent, norm)))
            setattr(parent, norm, nn.Identity())


class ResNet50(nn.Module):
    """With timm's names for its weights. Dilation replaces the last two strides, so the output stride is 8."""

    def __init__(self, width: int = 64, dilated: bool = True) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.stages = []
        inputs, dilation = width, 1
        for number, depth in enumerate((3, 4, 6, 3)):
            inner, dilates = width << number, dilated and number >= 2
            stage = nn.Sequential(Bottleneck(inputs, inner, 1 if dilates or number == 0 else 2, dilation))
            inputs, dilation = 4 * inner, dilation * (2 if dilates else 1)
            stage.extend([Bottleneck(inputs, inner, 1, dilation) for _ in range(depth - 1)])
            self.add_module(f"layer{number + 1}", stage)
            self.stages.append(stage)

    def forward(self, images: Tensor) -> list[Tensor]:
        """The output of each of the four stages."""
        mixed = torch.is_autocast_enabled(images.device.type)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would round faint structure away
            features = [functional.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1)]
        for stage in self.stages:
            # Autocast would convert frozen weights again at every call.
            features.append((stage.bfloat16() if mixed else stage)(features[-1]))
        return features[1:]


def load_backbone(source: str = BACKBONE) -> ResNet50:
    """The pretrained network, from the Hugging Face hub or from a local copy of its model.safetensors."""
    path = _download() if source == BACKBONE else Path(source).expanduser()
    try:
        weights = load_file(path)
        backbone = ResNet50(width=len(weights["conv1.weight"]))
        backbone.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")})
    except OSError as error:
        raise TaskError(f"backbone={source}: cannot be read: {error}") from error
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise TaskError(f"backbone={source}: not a ResNet-50 in safetensors form, as {BACKBONE} is") from error
    return backbone


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(BACKBONE, "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise TaskError(
            f"{BACKBONE}: cannot fetch it from the Hugging Face hub ({type(error).__name__}); "
            "give a copy of its model.safetensors as backbone=FILE, or set perceptual=0"
        ) from error


class Perceptual(nn.Module):
    """The sum over stages of the mean squared difference in features, between images [batch, 1, cycle, channel].

    The paper's weight was tuned to another backbone's features. So the loss is scaled until, at that weight, a flat
    fill of the reference gap costs 1, whatever the size of this backbone's features.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: ResNet50) -> None:
        super().__init__()
        self.backbone = backbone.eval().requires_grad_(False)
        for block in [module for module in backbone.modules() if isinstance(module, Bottleneck)]:
            block.fold()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))
        self.scale = 1.0
        self.scale /= PAPER_WEIGHT * float(self(*reference_gap()))

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        ours, theirs = (self.backbone((image - self.mean) / self.std) for image in (prediction, target))
        return self.scale * feature_distances(ours, theirs).sum()


def feature_distances(ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
    """The mean squared difference of each layer, with `theirs` as a fixed target."""
    return torch.stack([functional.mse_loss(a.float(), b.detach().float()) for a, b in zip(ours, theirs, strict=True)])


def reference_gap() -> tuple[Tensor, Tensor]:
    """A patch of noise with an eighth of its channels replaced by their mean, and the patch itself."""
    noise = 0.5 + 0.1 * torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    return noise.index_fill(3, torch.arange(56, 72), 0.5), noise
