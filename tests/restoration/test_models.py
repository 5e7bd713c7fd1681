from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from parkes_im.errors import TaskError
from parkes_im.restoration.compact import Compact
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import SHIPPED, load_model, save_model
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey


def altered(path, weights=lambda weights: weights, **metadata):
    with safe_open(SHIPPED, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        save_file(weights(tensors), path, file.metadata() | metadata)
    return path


def test_the_shipped_model_is_under_5_mb():
    assert SHIPPED.stat().st_size < 5e6


def test_the_network_improves_on_its_first_guess(network):
    """On the mock survey, which shares no code with the simulator that trained it."""
    describe = Survey(nbeam=6, npol=1, nscan=1, flag_rfi=True, seed=5)
    (scan,), (truth,) = Mock(describe).scans(0, "observed"), Mock(replace(describe, noise=False)).scans(0, "clean")
    errors = []
    for model in (network, load_model("statistical")):
        filled, marks = restore(scan.data, scan.flagged, model)
        errors.append(np.sqrt(np.mean((filled / truth.data - 1) ** 2, (2, 3), where=marks)))
    assert np.exp(np.log(errors[0] / errors[1]).mean()) < 0.92


def test_the_modes_of_a_plain_waterfall_are_left_alone_at_little_loss(scene):
    plain, rich = scene(radiometer=2e-2), scene(radiometer=1e-3)
    thrifty, full, runs = load_model("default"), load_model("default"), []
    full.thrifty = False
    thrifty.modes.register_forward_hook(lambda *_: runs.append(1))
    errors = [plain.error(restore(plain.data, plain.missing, model)[0]) for model in (thrifty, full)]
    assert not runs
    assert errors[0] < 1.05 * errors[1]
    assert np.array_equal(*(restore(rich.data, rich.missing, model)[0] for model in (thrifty, full)))


def test_an_untrained_network_returns_the_first_guess(scene):
    case = scene()
    untrained, guess = (restore(case.data, case.missing, model)[0] for model in (Compact(), load_model("statistical")))
    assert untrained == pytest.approx(guess, rel=1e-9)


def test_a_saved_model_fills_alike(scene, network, tmp_path):
    case, path = scene(), tmp_path / "copy.safetensors"
    save_model(path, network, {})
    copy = load_model(path)
    assert copy.guarded
    assert not copy.thrifty  # tuning may have taught it an instrument's bandpass, which plain waterfalls have too
    copy.thrifty = True
    assert np.array_equal(*(restore(case.data, case.missing, model)[0] for model in (network, copy)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not a model from train_inpaint"),
        ({"version": "3"}, "needs a newer parkes_im"),
        ({"architecture": '{"arch": "compact", "width": 4}'}, "do not fit"),
        ({"architecture": '{"arch": "compact", "width": 1000000}'}, "do not fit"),
        ({"architecture": "{"}, "do not fit"),
        ({"weights": lambda weights: weights | {"smooth.bias": torch.tensor([np.nan])}}, "not finite"),
    ],
)
def test_a_wrong_model_file_is_refused(tmp_path, change, cause):
    with pytest.raises(TaskError, match=cause):
        load_model(altered(tmp_path / "wrong.safetensors", **change))


def test_a_pickle_or_a_truncated_model_is_refused(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "pickle.pt")
    (tmp_path / "cut.safetensors").write_bytes(SHIPPED.read_bytes()[:-100])
    for name in ("pickle.pt", "cut.safetensors"):
        with pytest.raises(TaskError, match=f"{name}: not a model file"):
            load_model(tmp_path / name)
