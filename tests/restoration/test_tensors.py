import pytest
import torch

from parkes_im.restoration.tensors import asinh, merge, zeroed


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_choosing_by_bits_is_torchs_where(dtype):
    values = torch.tensor([1.5, -0.0, torch.nan, -torch.inf, 1e-40], dtype=dtype).repeat(2)
    others, where, out = values.roll(1), torch.arange(10) % 2 == 0, torch.empty_like(values)
    merge(where, values, others, out)
    assert out.numpy().tobytes() == torch.where(where, values, others).numpy().tobytes()
    assert zeroed(values, where).numpy().tobytes() == torch.where(where, 0, values).numpy().tobytes()


def test_asinh_is_torchs():
    values = torch.tensor([-1e30, -3.0, 0.0, 1e-4, 0.7, 1e20])
    torch.testing.assert_close(asinh(values), values.asinh())
