import csv
import json
import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import torch
from safetensors import safe_open

from parkes_im.errors import TaskError
from parkes_im.restoration.flatten import flatten
from parkes_im.restoration.lama import Flattened, Lama
from parkes_im.restoration.models import build_model, load_model
from parkes_im.tasks import train_inpaint
from parkes_im.training import session
from parkes_im.training.batches import PatchBatches
from parkes_im.training.patches import TrainingWaterfall, write_patches
from parkes_im.training.patchfile import Patches

TINY = {"arch": "regular", "width": 2, "batchsize": 2, "nvalid": 4, "device": "cpu"}
ADVERSARIAL = TINY | {"loss": "paper", "perceptual": 0}


def waterfall(cycles, seed):
    rng = np.random.default_rng(seed)
    ripple = np.sin(np.arange(96) / 4 + np.arange(cycles)[:, None] / 9 + seed)
    missing = (rng.random(96) < 0.1) | (rng.random(ripple.shape) < 0.02)
    return TrainingWaterfall((20 + ripple + 0.05 * rng.normal(size=ripple.shape)).astype("f4"), missing)


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    path = tmp_path_factory.mktemp("patches") / "patches.h5"
    write_patches(path, [waterfall(cycles, seed) for seed, cycles in enumerate((160, 25, 24))], size=32)
    return path


def weights(path):
    return torch.cat([value.flatten() for value in load_model(path).state_dict().values()])


def test_batches_depend_on_the_step_alone_and_hide_only_measured_samples(patches):
    alone, shared = (PatchBatches(Patches([patches], "train"), 4, real=0.5, seed=0, ranks=n) for n in (1, 2))
    shapes = set()
    for step in range(30):
        data, missing, hidden = alone(step)
        assert all(
            map(
                torch.equal, (data, missing, hidden), map(torch.cat, zip(shared(step, 0), shared(step, 1), strict=True))
            )
        )
        assert hidden.any()
        assert not (hidden & missing).any()
        assert torch.equal(data == 0, missing)
        shapes.add(data.shape[1])
    assert max(shapes) == 32 > min(shapes)


@pytest.mark.parametrize("loss", ["hidden", "paper"])
@pytest.mark.parametrize("arch", ["compact", "dilated", "regular", "fourier", "big"])
def test_every_network_trains_with_either_loss(patches, tmp_path, arch, loss):
    options = (ADVERSARIAL if loss == "paper" else TINY) | {"arch": arch, "width": 4, "precision": "mixed"}
    summary = train_inpaint(patches, tmp_path / "m", niter=2, **options)
    assert (summary["arch"], summary["steps"]) == (arch, 2)
    torch.manual_seed(0)
    untrained = build_model(arch, width=4).parameters()
    assert not all(map(torch.equal, load_model(tmp_path / "m").parameters(), untrained))
    with (tmp_path / "m.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["0", "1", "2"]
    with safe_open(tmp_path / "m", "pt") as file:
        assert json.loads(file.metadata()["recipe"])["loss"] == loss
    assert weights(tmp_path / "m").isfinite().all()


def test_a_lama_network_learns_to_fill(tmp_path):
    patches = tmp_path / "patches.h5"
    write_patches(patches, [waterfall(160, 0)], size=32)
    summary = train_inpaint(
        patches, tmp_path / "m", niter=150, learningrate=0.003, **TINY | {"width": 8, "batchsize": 8, "nvalid": 16}
    )
    assert summary["error"] < 0.7 * summary["error_before"]


def test_training_sees_patches_of_what_a_fill_would_see(tmp_path):
    whole = waterfall(160, 0)
    write_patches(tmp_path / "patches.h5", [whole], size=32)
    with h5py.File(tmp_path / "patches.h5") as file:
        origin = file["train/origin"][3]
    wanted = flatten(whole.data, whole.missing).residual[origin["cycle"] :, origin["channel"] :][:32, :32]
    assert Patches([tmp_path / "patches.h5"], "train", flat=True)[3].data == pytest.approx(wanted, abs=2e-3)


def test_a_file_without_flattened_values_trains_a_flattened_network(patches, tmp_path):
    with h5py.File(shutil.copy(patches, tmp_path / "old.h5"), "a") as file:
        del file["train/flat"], file["valid/flat"]
    data, missing = Patches([tmp_path / "old.h5"], "train", flat=True)[0]
    assert (data[~missing].mean(), data[~missing].std()) == pytest.approx((0, 1), abs=0.01)
    train_inpaint(tmp_path / "old.h5", tmp_path / "m", niter=1, **TINY)
    assert isinstance(load_model(tmp_path / "m"), Flattened)


def test_a_network_of_raw_data_stays_one_when_resumed_or_fine_tuned(patches, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(session, "build_model", lambda arch, flat, **config: Lama(arch, **config))
        train_inpaint(patches, tmp_path / "m", niter=1, **TINY)
    train_inpaint(patches, tmp_path / "m", niter=2, resume=True, **TINY)
    train_inpaint(patches, tmp_path / "n", niter=1, init=str(tmp_path / "m"), **TINY)
    assert [type(load_model(tmp_path / name)) for name in "mn"] == [Lama, Lama]


def test_a_killed_run_resumes_to_the_same_weights(patches, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))  # sums are ordered by thread
    options = ADVERSARIAL | {"checkevery": 3, "resume": True}
    command = [sys.executable, "-m", "parkes_im", "train_inpaint", f"infiles={patches}", f"outfile={tmp_path / 'm'}"]
    with subprocess.Popen([*command, *(f"{name}={value}" for name, value in options.items())]) as process:
        while process.poll() is None and not (tmp_path / "m.checkpoint").exists():
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "m").exists()
    with safe_open(tmp_path / "m.checkpoint", "pt") as file:
        steps = 4 + json.loads(file.metadata()["parkes_im.checkpoint"])["step"]
    train_inpaint(patches, tmp_path / "m", niter=steps, workers=1, **options)
    train_inpaint(patches, tmp_path / "whole", niter=steps, **options)
    assert torch.equal(weights(tmp_path / "m"), weights(tmp_path / "whole"))


def test_an_earlier_run_is_neither_lost_nor_mixed_with_another(patches, tmp_path):
    train_inpaint(patches, tmp_path / "m", niter=1, **TINY)
    write_patches(tmp_path / "other.h5", [waterfall(160, 9)], size=32)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for change, message in (
        ({}, "give resume=true"),
        ({"resume": True, "seed": 1}, "began with seed=0"),
        ({"resume": True, "infiles": tmp_path / "other.h5"}, "cannot resume with infiles"),
        ({"overwrite": True, "init": str(tmp_path / "m")}, "is an input"),
        ({"outfile": tmp_path / "n", "init": str(tmp_path / "m"), "arch": "big"}, "has arch=regular"),
        ({"outfile": tmp_path / "n", "init": "statistical"}, "no weights"),
        ({"outfile": tmp_path / "n", "r1": 0}, "belong to loss=paper"),
    ):
        with pytest.raises(TaskError, match=message):
            train_inpaint(**TINY | {"infiles": patches, "outfile": tmp_path / "m", "niter": 2} | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_divergence_writes_no_model(patches, tmp_path):
    with pytest.raises(TaskError, match="diverged"):
        train_inpaint(patches, tmp_path / "m", niter=5, learningrate=1e30, **ADVERSARIAL)
    assert not (tmp_path / "m").exists()


def test_fine_tuning_that_only_harms_returns_the_first_model(patches, tmp_path):
    train_inpaint(patches, tmp_path / "m", niter=10, **TINY | {"arch": "compact"})
    summary = train_inpaint(patches, tmp_path / "n", init=str(tmp_path / "m"), niter=3, learningrate=1, nvalid=4)
    assert (summary["kept_step"], summary["error"]) == (0, summary["error_before"])
    assert torch.equal(weights(tmp_path / "m"), weights(tmp_path / "n"))
