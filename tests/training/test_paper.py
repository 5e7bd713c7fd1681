import math

import pytest
import torch
from safetensors.torch import save_file

from parkes_im.errors import TaskError
from parkes_im.restoration.lama import Lama
from parkes_im.training.paper import Discriminator, LossWeights, PaperLoss
from parkes_im.training.perceptual import BACKBONE, Perceptual, ResNet50, load_backbone, reference_gap


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A narrow ResNet-50 with random weights, in a file laid out as timm's."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("backbone") / "model.safetensors"
    save_file(ResNet50(width=4).state_dict() | {"fc.bias": torch.zeros(1000)}, path)
    return str(path)


def batch():
    torch.manual_seed(0)
    missing, hidden = torch.zeros(2, 2, 32, 48, dtype=torch.bool)
    missing[..., 5:9], hidden[..., 20:26] = True, True
    return torch.randn(2, 32, 48).masked_fill(missing, 0), missing, hidden


def objective(backbone, **weights):
    torch.manual_seed(0)
    return PaperLoss(Lama("regular", width=2), LossWeights(**weights), backbone=backbone)


def terms(paper, inputs=None):
    return {name: term.item() for losses in paper.losses(inputs or batch()) for name, term in losses.items()}


def test_the_discriminator_and_backbone_have_the_published_sizes():
    with torch.device("meta"):
        judge, resnet = Discriminator(), ResNet50()
    logits, features = Discriminator(width=1)(torch.zeros(1, 1, 256, 256))
    stages = ResNet50(width=1)(torch.zeros(1, 3, 256, 256))
    assert sum(weight.numel() for weight in judge.parameters()) == 6_960_321
    assert [layer.shape[-1] for layer in (*features, logits)] == [129, 65, 33, 17, 18, 19]
    assert sum(weight.numel() for weight in resnet.parameters()) == 23_508_032
    assert [stage.shape[1:3] for stage in stages] == [(4, 64), (8, 32), (16, 32), (32, 32)]


def test_the_gradient_penalty_moves_the_discriminator_as_with_pytorchs_own_convolutions(monkeypatch):
    torch.manual_seed(0)
    judge, images = Discriminator(2).double(), torch.rand(2, 1, 21, 32, dtype=torch.float64, requires_grad=True)

    def gradients():
        logits = judge(images)[0]
        (slope,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
        return torch.autograd.grad(slope.square().sum() + logits.square().sum(), list(judge.parameters()))

    ours = gradients()
    monkeypatch.setattr(type(judge.verdict), "forward", torch.nn.Conv2d.forward)
    torch.testing.assert_close(ours, gradients())


@torch.no_grad()
def test_dilation_only_samples_the_backbones_output_more_finely(backbone):
    dilated, strided = load_backbone(backbone).eval(), ResNet50(width=4, dilated=False).eval()
    strided.load_state_dict(dilated.state_dict())
    image = 100 * torch.randn(1, 3, 128, 128)
    assert torch.allclose(dilated(image)[-1][..., ::4, ::4], strided(image)[-1], atol=1e-5)


def test_the_perceptual_loss_does_not_depend_on_the_size_of_the_features(backbone):
    louder = load_backbone(backbone)
    louder.bn1.weight.data *= 50
    plain, scaled = Perceptual(load_backbone(backbone)), Perceptual(louder)
    images = torch.rand(2, 1, 1, 32, 32)
    assert 30 * plain(*reference_gap()).item() == pytest.approx(1, rel=1e-5)
    assert scaled(*images).item() == pytest.approx(plain(*images).item(), rel=1e-3)


@torch.no_grad()
def test_folding_the_normalisations_keeps_the_features(backbone):
    torch.manual_seed(0)
    network, image = load_backbone(backbone).eval(), torch.randn(1, 3, 32, 32)
    for name, value in network.state_dict().items():
        if "running" in name:
            value += 0.05 * torch.rand_like(value)
    before = network(image)
    torch.testing.assert_close(Perceptual(network).backbone(image), before)


def test_a_backbone_that_cannot_be_had_is_explained(tmp_path, monkeypatch):
    def offline(*args):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    save_file({"conv1.weight": torch.zeros(4, 3, 7, 7)}, tmp_path / "other")
    for source, message in (BACKBONE, "backbone=FILE"), (tmp_path / "other", "not a ResNet"), (tmp_path / "no", "read"):
        with pytest.raises(TaskError, match=message):
            load_backbone(str(source))


@pytest.mark.parametrize("name", ["adversarial", "r1", "features", "perceptual", "l1"])
def test_each_weight_scales_its_own_term_and_zero_removes_it(backbone, name):
    usual = terms(objective(backbone))
    assert all(value > 0 for value in usual.values())
    doubled = terms(objective(backbone, **{name: 2 * getattr(LossWeights(), name)}))
    assert doubled == pytest.approx(usual | {name: 2 * usual[name]})
    del usual[name]
    assert terms(objective(backbone, **{name: 0})) == pytest.approx(usual)


def test_the_adversarial_terms_have_their_analytic_values_for_a_linear_judge(backbone):
    def judge(images):
        return 3 * images - 1, [images, 2 * images]

    def softplus(logit):
        return math.log1p(math.exp(logit))

    target, prediction = torch.ones(2, 1, 4, 4), torch.zeros(2, 1, 4, 4)
    hidden = (torch.arange(4) == 0).expand(2, 1, 4, 4)
    fooling, judging = objective(backbone).adversarial_terms(judge, prediction, target, hidden)
    assert fooling["adversarial"].item() == pytest.approx(10 * softplus(1))
    assert fooling["features"].item() == pytest.approx(100 * (1 + 4) / 2)
    assert judging["discriminator"].item() == pytest.approx(softplus(-2) + softplus(-1) / 4 + 3 * softplus(1) / 4)
    assert judging["r1"].item() == pytest.approx(0.001 * 16 * 3**2)


def test_flagged_samples_are_never_a_target(backbone):
    data, missing, hidden = batch()
    paper, outputs = objective(backbone), []
    assert terms(paper, (data.masked_fill(missing, torch.nan), missing, hidden)) == terms(paper)
    paper.model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    total = sum(term for losses in paper.losses((data, missing, hidden)) for term in losses.values())
    (slope,) = torch.autograd.grad(total, outputs)
    assert (slope[missing] == 0).all()
    assert (slope[hidden] != 0).all()


def test_the_network_is_not_shown_the_hidden_samples(backbone):
    data, missing, hidden = batch()
    paper = objective(backbone)
    assert torch.equal(paper.images((data + 9 * hidden, missing, hidden))[0], paper.images((data, missing, hidden))[0])


def test_a_loss_that_ignores_the_gaps_is_refused():
    with pytest.raises(TaskError, match="nothing teaches"):
        LossWeights(adversarial=0, features=0, perceptual=0)
