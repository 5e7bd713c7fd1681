import h5py
import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import extract_patches
from parkes_im.training.patches import TrainingWaterfall, write_patches
from parkes_im.training.patchfile import Patches


def numbered(shape, flagged=0.1):
    """Data in which every sample has its own value, so that a patch tells where it came from."""
    data = 1 + np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return data, np.random.default_rng(0).random(shape) < flagged


def read(path, split="train"):
    patches = Patches([path], split)
    found = [patches[number] for number in range(len(patches))]
    patches.close()
    return found


def values(path, split):
    return {value for data, missing in read(path, split) for value in data[~missing].tolist()}


@pytest.mark.parametrize(("size", "count"), [(128, 101), (256, 25), (512, 6)])
def test_the_papers_number_of_patches_are_cut_with_their_own_masks(tmp_path, size, count):
    data, missing = numbered((512, 1080))
    write_patches(tmp_path / "p.h5", [TrainingWaterfall(data, missing)], size=size, validation=0)
    with h5py.File(tmp_path / "p.h5") as file:
        origins = file["train/origin"][:]
    assert len(origins) == count
    for patch, row, column in zip(read(tmp_path / "p.h5"), origins["cycle"], origins["channel"], strict=True):
        window = np.s_[row : row + size, column : column + size]
        assert np.array_equal(patch.missing, missing[window])
        assert np.array_equal(patch.data, np.where(missing, 0, data)[window])


@pytest.mark.parametrize(
    ("shape", "holdout"),
    [
        ((6, 1, 2, 20, 90), "scan"),
        ((1, 6, 2, 20, 90), "beam"),
        ((2, 1, 2, 94, 90), "part"),
        ((1, 1, 1, 10, 300), "part"),
    ],
)
def test_no_validation_sample_is_in_a_training_patch_even_if_a_file_comes_twice(tmp_path, shape, holdout):
    data, flagged = numbered(shape)
    scans = [make_scan(*block, scan=number) for number, block in enumerate(zip(data, flagged, strict=True))]
    for name in "ab":
        create(tmp_path / f"{name}.sdfits", scans, format="atnf")
    summary = extract_patches(infiles=f"{tmp_path}/*.sdfits", outfile=tmp_path / "p.h5", size=32)
    assert summary["holdout"] == holdout
    assert 0.1 < summary["valid"] / summary["patches"] < 0.4
    assert not values(tmp_path / "p.h5", "train") & values(tmp_path / "p.h5", "valid")


def test_a_short_scan_gives_short_patches_that_take_no_more_room_than_their_samples(tmp_path):
    write_patches(tmp_path / "p.h5", [TrainingWaterfall(*numbered((94, 2048)))], validation=0)
    assert [patch.data.shape for patch in read(tmp_path / "p.h5")] == [(94, 256)] * 24
    assert (tmp_path / "p.h5").stat().st_size < 1.3 * 24 * 94 * 256 * (4 + 2)


def test_no_patch_is_masked_past_the_limit(tmp_path):
    data, missing = numbered((64, 400))
    missing[:, :200] = True
    write_patches(tmp_path / "p.h5", [TrainingWaterfall(data, missing)], size=32, validation=0)
    assert 0.2 < max(patch.missing.mean() for patch in read(tmp_path / "p.h5")) <= 0.4


def test_flagged_restored_and_unselected_samples_stay_out(tmp_path):
    data, flagged = numbered((40, 128))
    restored = np.roll(flagged, 1) & ~flagged
    data[flagged], data[restored], data[:, 64:] = 1e30, -1, -2
    create(tmp_path / "a.sdfits", [make_scan(data, flagged, restored)], format="atnf")
    extract_patches(infiles=tmp_path / "a.sdfits", outfile=tmp_path / "p.h5", size=32, spw="0:0~63")
    for split in "train", "valid":
        assert all(0 <= patch.data.min() < patch.data.max() < 1e4 for patch in read(tmp_path / "p.h5", split))


def test_double_precision_survives(tmp_path):
    data = 1e4 + 1e-4 * np.random.default_rng(0).random((32, 32))
    write_patches(
        tmp_path / "p.h5", [TrainingWaterfall(data.astype(">f8"), np.zeros(data.shape))], size=32, validation=0
    )
    assert np.abs(read(tmp_path / "p.h5")[0].data - data).max() < 1e-10


@pytest.mark.parametrize("waterfall", [numbered((3, 500)), numbered((50, 50), 0.9), (np.ones((50, 50)), None)])
def test_data_with_no_usable_patch_are_refused(tmp_path, waterfall):
    create(tmp_path / "a.sdfits", [make_scan(*waterfall)], format="atnf")
    with pytest.raises(TaskError, match=r"a\.sdfits: no training patch"):
        extract_patches(infiles=tmp_path / "a.sdfits", outfile=tmp_path / "p.h5")
    assert not (tmp_path / "p.h5").exists()


def test_foreign_truncated_and_later_files_are_refused(tmp_path):
    write_patches(tmp_path / "later", [TrainingWaterfall(*numbered((32, 32)))], size=32)
    (tmp_path / "cut").write_bytes((tmp_path / "later").read_bytes()[:-100])
    h5py.File(tmp_path / "foreign", "w").close()
    with h5py.File(tmp_path / "later", "a") as file:
        file.attrs["version"] = 2
    for name, message in ("later", "later release"), ("cut", "not a readable"), ("foreign", "extract_patches"):
        with pytest.raises(TaskError, match=message):
            Patches([tmp_path / name], "train")
