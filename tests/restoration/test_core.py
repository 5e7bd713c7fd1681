import gc
import weakref
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from parkes_im.errors import TaskError
from parkes_im.restoration import core, gpu
from parkes_im.restoration.core import choose_device, restore
from parkes_im.restoration.guess import Statistical
from parkes_im.restoration.models import load_model
from parkes_im.restoration.tiles import predict


@pytest.mark.parametrize("shape", [(20, 32), (37, 101), (257, 1081), (20, 32768), (5000, 32)])
def test_any_shape_is_filled_to_within_the_noise(scene, model, shape):
    case = scene(shape)
    filled, marks = restore(case.data, case.missing, model)
    assert filled.shape == shape
    assert np.array_equal(filled[~marks], case.data[~marks])
    assert not marks[~case.missing].any()
    assert marks[case.missing].mean() > 0.95
    assert case.error(filled, marks) < 0.8


@pytest.mark.parametrize("shape", [(1, 1080), (5, 100), (100, 8)])
def test_a_waterfall_too_small_to_learn_from_is_left_alone(scene, network, shape):
    case = scene(shape)
    filled, marks = restore(case.data, case.missing, network)
    assert np.array_equal(filled, case.data)
    assert not marks.any()


@pytest.mark.parametrize("factor", [1e-26, -1.0, 3e17])
def test_unit_and_sign_do_not_matter(scene, model, factor):
    case = scene()
    plain, marks = restore(case.data.astype("f4"), case.missing, model)
    scaled, same = restore((factor * case.data).astype("f4"), case.missing, model)
    assert np.array_equal(marks, same)
    assert np.abs((scaled.astype("f8") / factor - plain) / case.noise).max() < 0.02


@pytest.mark.parametrize("level", [-50.0, 1e4])
def test_level_hardly_matters(scene, model, level):
    case = scene()
    assert case.error(restore(case.data + level, case.missing, model)[0] - level) < 0.45


def test_channel_order_hardly_matters(scene, model):
    case = scene()
    forwards = restore(case.data, case.missing, model)[0]
    backwards = restore(case.data[:, ::-1], case.missing[:, ::-1], model)[0][:, ::-1]
    assert case.error(backwards) == pytest.approx(case.error(forwards), rel=0.15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_precision_holds_under_a_foreground_1e5_times_the_signal(scene, model, dtype):
    case, rng = scene((128, 256)), np.random.default_rng(1)
    freq, time = np.linspace(800, 820, 256), np.arange(128)[:, None]
    truth = 1e5 * (1 + 0.5 * np.sin(time / 11)) * (freq / 810) ** (-2.7 + 0.2 * np.cos(time / 23))
    filled, marks = restore((truth + rng.standard_normal(truth.shape)).astype(dtype), case.missing, model)
    live = marks & ~case.missing.all(1, keepdims=True)  # the sky of a lost cycle is known to no such precision
    assert np.sqrt(np.mean((filled - truth)[live] ** 2)) < 0.5


@pytest.mark.parametrize("junk", [0.0, 1e30, np.nan, -np.inf])
def test_what_lies_under_a_flag_never_matters(scene, network, junk):
    case = scene()
    clean, marks = restore(case.data, case.missing, network)
    spoilt, same = restore(np.where(case.missing, junk, case.data), case.missing, network)
    assert np.array_equal(marks, same)
    assert np.array_equal(clean[marks], spoilt[marks])


def test_non_finite_samples_count_as_missing(scene, network):
    case = scene()
    filled, _ = restore(np.where(case.missing, np.nan, case.data), np.zeros_like(case.missing), network)
    assert np.array_equal(filled, restore(case.data, case.missing, network)[0])


def test_a_read_only_reversed_big_endian_array_equals_a_native_copy(scene, network):
    case = scene()
    foreign = case.data.astype(">f4")[::-1, ::-1]
    foreign.flags.writeable = False
    native = restore(foreign.astype("f4", order="C"), case.missing, network)[0]
    assert np.array_equal(restore(foreign, case.missing, network)[0], native)


@pytest.mark.parametrize("code", [1, 255, 4])
def test_any_non_zero_code_is_a_flag(scene, network, code):
    case = scene()
    coded = restore(case.data, case.missing.astype("u1") * np.uint8(code), network)[0]
    assert np.array_equal(coded, restore(case.data, case.missing, network)[0])


def test_waterfalls_in_a_batch_do_not_affect_each_other(scene, model):
    case, other = scene(), scene(seed=1, radiometer=1e-5)
    data = np.stack([case.data, 1e6 * other.data, np.full_like(case.data, 7.0), case.data])
    filled, marks = restore(data, np.stack([case.missing, other.missing, case.missing, case.missing | True]), model)
    assert np.abs((filled[0] - restore(case.data, case.missing, model)[0]) / case.noise).max() < 0.01
    assert filled[2] == pytest.approx(7.0, rel=1e-6)
    assert not marks[3].any()


def test_a_ramp_shows_no_seams_or_strides(network):
    cycles, channels = np.ogrid[:512, :1080]
    ramp, missing = 100 + 0.01 * cycles + 0.02 * channels, np.zeros((512, 1080), bool)
    missing[200:230] = missing[:, 500:540] = True
    noisy = ramp + 0.1 * np.random.default_rng(0).standard_normal(ramp.shape)
    tiled = load_model("default")
    tiled.tile = (256, 320)
    for model in (network, tiled):
        left = (restore(noisy, missing, model)[0] - ramp) / 0.1
        for along in (left[200:230].mean(0), left[:, 500:540].mean(1)):
            assert np.abs(along).max() < 0.5
            for stride in (4, 8, 16, 32):
                folded = along[: along.size // stride * stride].reshape(-1, stride).mean(0)
                assert np.ptp(folded) < 0.05


def test_tile_weights_sum_to_one():
    class Constant(Statistical):
        tile, fills_averages = (40, 50), False

        def fill(self, data, missing):
            return torch.full_like(data, 3.0)

    data = torch.zeros(1, 133, 171)
    assert predict(Constant(), data, data > 0).numpy() == pytest.approx(3.0)


def exhaust_gpu():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("exhaust", [exhaust_gpu, lambda: torch.empty(1 << 58), lambda: np.empty(1 << 58)])
def test_a_batch_shrinks_until_it_fits_in_memory(scene, exhaust):
    class Cramped(Statistical):
        room = 2

        def fill(self, data, missing):
            if len(data) > self.room:
                exhaust()
            return super().fill(data, missing)

    case, model = scene((32, 64)), Cramped()
    data, missing = np.stack([case.data] * 7), np.stack([case.missing] * 7)
    assert restore(data, missing, model)[0] == pytest.approx(restore(data, missing, Statistical())[0])
    model.room = 0
    with pytest.raises(TaskError, match="too little free memory"):
        restore(data, missing, model)


def test_a_result_is_freed_without_the_garbage_collector(scene, network):
    case = scene((32, 64))
    gc.disable()
    try:
        result = weakref.ref(restore(case.data, case.missing, network)[0])
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cuda:x"])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(TaskError, match=name):
        choose_device(name)


def test_the_gpu_route_with_its_copies_faked_gives_the_same_fills(scene, monkeypatch):
    case, model = scene((60, 90)), load_model("default")
    data, missing = np.stack([case.data * gain for gain in range(1, 6)]), np.stack([case.missing] * 5)
    missing[4], wanted, given = False, np.arange(90) < 70, data.copy()
    monkeypatch.setattr(core, "CPU_SAMPLES", 2 * 60 * 90)
    expected = restore(data, missing, model, wanted=wanted)
    monkeypatch.setattr(core, "GPU_SAMPLES", 2 * 60 * 90)
    monkeypatch.setattr(core, "choose_device", torch.device)
    monkeypatch.setattr(model, "to", lambda device: model)
    monkeypatch.setattr(gpu, "upload", lambda source, device: source.clone())
    monkeypatch.setattr(gpu, "download", lambda source, destination: destination.copy_(source))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Mock())
    filled, marks = restore(data, missing, model, wanted=wanted, device="cuda")
    np.testing.assert_allclose(filled, expected[0], rtol=1e-6)
    np.testing.assert_array_equal(marks, expected[1])
    np.testing.assert_array_equal(data, given)


PRECISION = """
import sys, numpy as np, torch
from torch import backends
from parkes_im.restoration.core import restore
from parkes_im.restoration.guess import Statistical

def switches():
    return [part.fp32_precision for part in (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)]

class Watched(Statistical):
    def fill(self, data, missing):
        assert switches() == ["ieee"] * 3
        return data + 1

for choice in sys.argv[1:]:
    exec(choice)
    before = switches()
    assert restore(np.ones((20, 20)), np.eye(20), Watched())[1].any()
    assert switches() == before, choice
"""


def test_fills_are_in_full_precision_and_the_callers_choice_comes_back(python):
    choices = [
        "pass",
        "assert backends.cudnn.allow_tf32; backends.fp32_precision = 'tf32'",
        "backends.fp32_precision = 'ieee'; assert switches()[1:] == ['ieee'] * 2",
        "backends.fp32_precision = 'none'; torch.set_float32_matmul_precision('medium')",
        "assert torch.get_float32_matmul_precision() == 'medium'; backends.cudnn.conv.fp32_precision = 'ieee'",
    ]
    done = python(PRECISION, *choices)
    assert not done.returncode, done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu_to_a_hundredth_of_the_noise(scene):
    case = scene((400, 1080))
    on_cpu, on_gpu = (restore(case.data, case.missing, load_model("default"), device=at)[0] for at in ("cpu", "cuda"))
    assert np.abs((on_gpu - on_cpu) / case.noise).max() < 0.01


def test_a_noise_free_signal_is_recovered_under_a_steep_ladder_of_bright_modes(scene, model):
    rng, missing = np.random.default_rng(3), scene((200, 400), lost=0.3).missing
    signal = gaussian_filter(rng.standard_normal(missing.shape), (8, 20))
    ladder = sum(
        strength * np.outer(np.sin(np.arange(200) / period + 1), np.linspace(-0.5, 1, 400) ** power)
        for power, (strength, period) in enumerate([(1e5, 31), (3e3, 17), (100, 11)])
    )
    sky = ladder + signal / signal.std()
    filled, marks = restore(sky, missing, model)
    assert np.std((filled - sky)[marks & ~missing.all(1, keepdims=True)]) < 0.4
