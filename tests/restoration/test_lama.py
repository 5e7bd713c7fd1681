import numpy as np
import pytest
import torch
from safetensors import safe_open

from parkes_im.restoration.core import restore
from parkes_im.restoration.lama import BLOCKS, Flattened, Lama, MultiDilated, Spectral, inverse_fft
from parkes_im.restoration.models import load_model, save_model

PUBLISHED = {"regular": 45_605_185, "dilated": 45_632_833, "fourier": 27_036_289, "big": 50_963_329}


def waterfall(cycles, channels):
    torch.manual_seed(0)
    missing = torch.rand(1, cycles, channels) < 0.2
    return torch.randn(1, cycles, channels).masked_fill(missing, 0), missing


@pytest.mark.parametrize(("arch", "count"), PUBLISHED.items())
def test_full_size_networks_have_lamas_parameter_counts(arch, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in Lama(arch).parameters()) == count


@pytest.mark.parametrize("arch", BLOCKS)
@torch.no_grad()
def test_any_shape_comes_back_as_it_went_in(arch):
    model = Lama(arch, width=2).eval()
    for shape in (1, 256), (37, 101), (100, 3):
        filled = model.fill(*waterfall(*shape))
        assert filled.shape == (1, *shape)
        assert filled.isfinite().all()


@torch.no_grad()
def test_the_fill_follows_the_datas_unit_and_level_and_ignores_what_is_missing():
    model = Lama("fourier", width=2).eval()
    data, missing = waterfall(24, 40)
    moved = (1e4 + 1e-4 * data.double()).masked_fill(missing, torch.nan)
    assert torch.allclose((model.fill(moved, missing) - 1e4) / 1e-4, model.fill(data, missing).double(), atol=1e-4)


@torch.no_grad()
def test_constant_and_empty_waterfalls_are_harmless():
    model = Lama("regular", width=2).eval()
    data, missing = waterfall(16, 16)
    assert (model.fill(torch.full_like(data, 7.0), missing) == 7).all()
    assert model.fill(data, torch.ones_like(missing)).isfinite().all()


@pytest.mark.parametrize(("group", "dilation"), [(0, 1), (1, 2), (2, 4), (3, 8)])
@torch.no_grad()
def test_each_quarter_of_the_channels_reaches_every_output_at_its_own_dilation(group, dilation):
    layer, impulse = MultiDilated(4), torch.zeros(1, 4, 41, 41)
    impulse[0, group, 20, 20] = 1
    for response in (layer(impulse) - layer(0 * impulse))[0]:
        assert set(response.nonzero().flatten().tolist()) == {20 - dilation, 20, 20 + dilation}


@torch.no_grad()
def test_the_spectral_transform_sees_the_whole_patch():
    torch.manual_seed(0)
    layer, features = Spectral(8).eval(), torch.randn(1, 8, 15, 17)
    nudged = features.clone()
    nudged[..., 0, 0] += 5
    assert ((layer(nudged) - layer(features)).abs().sum(dim=1) > 0).all()


@pytest.mark.parametrize("length", [8, 9])
def test_the_inverse_transform_is_numpys(length):
    modes = torch.randn(6, 5, dtype=torch.complex128)
    assert np.allclose(inverse_fft(modes, length), np.fft.irfft2(modes.numpy(), (6, length), norm="ortho"))


@pytest.mark.parametrize("arch", ["dilated", "fourier"])
@torch.no_grad()
def test_mixed_precision_does_not_round_the_fill(arch):
    model = Lama(arch, width=2).eval()
    data, missing = waterfall(32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.fill(data, missing)
    assert torch.allclose(mixed, model.fill(data, missing), atol=0.02)
    assert len(mixed.unique()) > 256


def flattened_model():
    """With a head that is not zero, as after training."""
    torch.manual_seed(0)
    network = Lama("fourier", width=2, size=32, flat=True)
    network.head.reset_parameters()
    return Flattened(network).eval()


def test_a_foreground_a_million_times_the_noise_costs_no_precision():
    noise, missing = (part.numpy() for part in waterfall(40, 90))
    rng = np.random.default_rng(0)
    foreground = 1e6 * np.outer(rng.uniform(1, 2, 40), rng.uniform(1, 2, 90))
    missing[:, 7, 10:80] = True  # a burst that runs right through some of the network's tiles
    filled, restored = restore(foreground + noise, missing, flattened_model())
    assert np.array_equal(restored, missing)
    assert np.sqrt(np.mean((filled - foreground)[missing] ** 2)) < 1


@torch.no_grad()
def test_a_texture_that_ignores_the_data_does_not_reach_the_fill():
    network, (data, missing) = flattened_model().network, waterfall(32, 32)
    assert (network(0 * data + 0.5, missing) - 0.5).abs().mean() > 1e-3
    assert network.fill(0 * data, missing).abs().max() < 1e-5


def test_a_flattened_model_is_saved_in_a_format_that_earlier_releases_refuse(tmp_path):
    data, missing = (part.numpy() for part in waterfall(40, 50))
    for version, model in {"1": Lama("regular", width=2).eval(), "2": flattened_model()}.items():
        save_model(tmp_path / version, model, {})
        with safe_open(tmp_path / version, "pt") as file:
            assert file.metadata()["version"] == version
        assert np.array_equal(*(restore(data, missing, one)[0] for one in (model, load_model(tmp_path / version))))
