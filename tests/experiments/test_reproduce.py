import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import save_file

from parkes_im.errors import TaskError
from parkes_im.experiments import data, networks, spectra
from parkes_im.experiments.data import Case, paper_mock, quartiles, scoring_cases, training_scans
from parkes_im.experiments.design import SCALES
from parkes_im.experiments.tables import tables
from parkes_im.experiments.waterfalls import residual_rms, score_fills
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model
from parkes_im.tasks import reproduce
from parkes_im.training.perceptual import ResNet50

TINY = SCALES["tiny"]
MEASURES = ("error", "smooth_error", "cm_cu", "ssim", "psnr")


def oracle(scale, offset=0.0):
    """A fill that knows the noise-free truth, and misses it by `offset` times the noise."""
    truth = np.stack([case.truth + offset * case.noise for case in scoring_cases(scale)])
    return lambda values, flagged: (np.where(flagged, truth, values), flagged)


def test_the_error_of_a_fill_is_in_units_of_the_noise():
    scores, example = score_fills(TINY, oracle(TINY, 0.5))
    assert scores["error"]["all"] == pytest.approx([0.5] * 3, rel=1e-3)
    assert scores["smooth_error"]["all"] == pytest.approx([0.5] * 3, rel=1e-3)
    assert np.isnan(example[0]).any()
    assert np.isfinite(example[1]).all()


def test_texture_counts_in_the_error_and_hardly_in_its_smooth_part():
    checks = (-1.0) ** np.indices((2 * TINY.patch, TINY.nchan)).sum(0)
    scores = score_fills(TINY, oracle(TINY, checks))[0]
    assert scores["error"]["all"][1] == pytest.approx(1, rel=1e-3)
    assert scores["smooth_error"]["all"][1] < 0.4


def test_a_table_gives_the_mean_and_the_scatter_over_seeds():
    def scored(error):
        steady = {name: {"all": [0, error, 9], "binned": [[0, error, 9]] * 4} for name in MEASURES}
        return steady | {"drifting": steady}

    results = {"fills-big": scored(0.1), "fills-big.2": scored(0.2), "fills-big.3": scored(0.6), "fills-big.4": {}}
    assert "| big-LaMa |  | 0.300 +/- 0.265 |" in tables(results)


def test_a_noise_free_fill_lowers_the_rms_by_the_root_of_the_measured_share_and_spares_measured_samples(monkeypatch):
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 64, 64))
    flagged = np.zeros(noise.shape, bool)
    flagged[..., 10:18] = flagged[:, :32, 30:46] = True  # an eighth in whole channels, and an eighth not
    monkeypatch.setattr(data, "scoring_cases", lambda *_: iter([Case(3 + noise[0], flagged[0], noise[0], 0.1)]))
    scale = replace(TINY, patch=64)
    before = residual_rms(scale, None)["unrestored"]["poly"]["rms"]["all"][1]
    assert before == pytest.approx(100 * (1 - 3 / 48) ** 0.5, rel=0.03)
    after = residual_rms(scale, lambda values, gaps: (np.where(gaps, 3, values), gaps))
    for name, share in {"channels": 6 / 7, "outliers": 6 / 7, "both": 6 / 8}.items():
        assert after[name]["poly"]["rms"]["all"][1] == pytest.approx(before * share**0.5, rel=0.015)
        assert after[name]["poly"]["rms_measured"]["all"][1] == pytest.approx(before, rel=0.01)


def test_no_test_scan_is_a_training_scan():
    for scan in training_scans(TINY):
        assert not any(np.array_equal(scan.flagged[0, 0], case.flagged) for case in scoring_cases(TINY))


def test_patches_are_binned_by_flagged_fraction():
    found = quartiles(np.array([1.0, 3, np.nan, 10]), np.array([0.05, 0.1, 0.1, 0.35]))
    assert found["all"][1] == 3
    np.testing.assert_equal([row[1] for row in found["binned"]], [2, np.nan, np.nan, 10])


def test_the_mocks_cube_has_each_pointing_in_its_own_pixel():
    survey = paper_mock(TINY).survey
    for axis in (0, 1):
        angles = [np.repeat(survey.pointing(scan)[axis][..., None], survey.nchan, -1) for scan in range(survey.scans)]
        cube = spectra._averaged(survey, [(angle, np.ones(angle.shape, bool)) for angle in angles])
        x, y, z = cube.grid.vectors.T
        assert cube.data[0] == pytest.approx(np.degrees([np.arctan2(y, x), np.arcsin(z)][axis]))


def test_the_default_fills_the_mocks_dead_cycles_with_spectra_that_cleaning_can_remove():
    scan = next(paper_mock(SCALES["small"]).scans())
    data, flagged = scan.data[:5, 0], scan.flagged[:5, 0]
    dead = restore(data, flagged, load_model("default"))[0][flagged.all(-1)].astype(float)
    smooth = np.linalg.qr(np.vander(np.linspace(-1, 1, data.shape[-1]), 3))[0]
    assert len(dead)
    assert (dead - dead @ smooth @ smooth.T).std(axis=1).max() < 5e-3  # K, of a 3 K foreground


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    save_file(ResNet50(width=4).state_dict(), folder / "backbone")
    only = "train-dilated,fills-dilated,rms-dilated,rms-none,cl-none,cl-dpss"
    reproduce(folder / "run", "tiny", only=only, backbone=str(folder / "backbone"), device="cpu", workers=1)
    return folder / "run"


def test_a_run_gives_tables_and_figures_and_a_smooth_fill_rescues_the_mock(finished):
    results = json.loads((finished / "results.json").read_text())
    assert results["train-dilated"]["steps"] == 2
    assert {path.stem for path in finished.glob("*.png")} == {"fig3", "fig4", "fig5-7", "fig8", "fig9", "fig11"}
    assert "| LaMa-dilated | both |" in (finished / "tables.md").read_text()
    free, mean = (np.array(results["cl-none"][name]["poly"]) for name in ("rfi-free", "mean"))
    assert (mean > 3 * free).all()
    assert results["cl-dpss"]["restored"]["poly"] == pytest.approx(free, rel=0.3)


def test_a_second_run_adds_only_what_is_left_even_in_processes(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    before = (folder / "results/train-dilated.json").stat().st_mtime_ns
    reproduce(folder, "tiny", only="*-dilated,fills-mean", jobs=2)
    assert (folder / "results/train-dilated.json").stat().st_mtime_ns == before
    assert "| Cycle mean |  |" in (folder / "tables.md").read_text()
    with pytest.raises(TaskError, match="was started with seed=0"):
        reproduce(folder, "tiny", seed=1)


def test_a_further_seed_trains_another_network_on_the_same_data(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    reproduce(folder, "tiny", only="*-dilated", nseeds=2, backbone=str(finished.parent / "backbone"), workers=1)
    results = json.loads((folder / "results.json").read_text())
    assert results["train-dilated.2"]["patches"] == results["train-dilated"]["patches"]
    assert results["train-dilated.2"]["losses"] != results["train-dilated"]["losses"]
    assert "| LaMa-dilated | 2, 2 |" in (folder / "tables.md").read_text()


def test_divergence_is_a_result(tmp_path, monkeypatch):
    def diverge(*args, **options):
        raise TaskError("training diverged by step 7: the loss is not finite. Try a lower learning rate")

    monkeypatch.setattr(networks, "train_model", diverge)
    reproduce(tmp_path, "tiny", only="*-no-r1")
    assert "| No R1 penalty | diverged |" in (tmp_path / "tables.md").read_text()


def test_a_failure_is_named_and_costs_no_other_result(tmp_path):
    with pytest.raises(TaskError, match="fills-big failed"):
        reproduce(tmp_path, "tiny", only="fills-big,fills-mean")
    assert "Cycle mean" in (tmp_path / "tables.md").read_text()


def test_a_folder_of_other_files_and_an_unknown_experiment_are_refused(tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(TaskError, match="holds other files"):
        reproduce(tmp_path, "tiny")
    with pytest.raises(TaskError, match="matches none"):
        reproduce(tmp_path / "new", "tiny", only="fig12")
    assert [path.name for path in tmp_path.iterdir()] == ["tables.md"]
