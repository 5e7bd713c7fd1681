import numpy as np
import pytest
import torch
from astropy.io import fits

from parkes_im.formats.spectra import create
from parkes_im.restoration.models import load_model, save_model
from parkes_im.restoration.stage import Restore
from parkes_im.scan import make_scan
from parkes_im.tasks import inpaint_spectra

TRUTH = 40 * (1 + 0.1 * np.sin(np.arange(160) / 25)) * (1 + 0.02 * np.cos(np.arange(60) / 9))[:, None]
NOISE = 0.05


@pytest.fixture
def flagged(tmp_path):
    """Three beams with two dead channels, a block and a dead band edge. The last beam is wholly flagged."""
    mask = np.zeros((3, 2, 60, 160), bool)
    mask[..., 70:72] = mask[..., 20:30, 100:120] = mask[..., :12] = mask[2] = True
    data = np.where(mask, 1e6, np.random.default_rng(0).normal(TRUTH, NOISE, mask.shape)).astype("f4")
    create(tmp_path / "flagged.sdfits", [make_scan(data, mask)], marks=False)
    return tmp_path / "flagged.sdfits"


def test_fills_are_unflagged_and_marked_and_the_rest_is_unchanged(flagged, tmp_path, read_scans):
    summary = inpaint_spectra(flagged, tmp_path / "out.sdfits")
    (before,), (after,) = read_scans(flagged), read_scans(tmp_path / "out.sdfits")
    expected = before.flagged.copy()
    expected[..., :12] = expected[2] = False
    assert np.array_equal(after.restored, expected)
    assert np.array_equal(after.flagged, before.flagged & ~expected)
    assert np.array_equal(after.data[~expected], before.data[~expected])
    assert np.std((after.data - TRUTH)[expected]) < 0.4 * NOISE
    assert (summary["waterfalls"], summary["skipped"]) == (6, 2)
    assert summary["restored"] == pytest.approx(expected.mean())


@pytest.mark.parametrize(("restore", "channels"), [("channels", range(70, 72)), ("outliers", range(100, 120))])
def test_channels_and_outliers_can_be_restored_apart(flagged, tmp_path, read_scans, restore, channels):
    inpaint_spectra(flagged, tmp_path / "out.sdfits", restore=restore)
    (scan,) = read_scans(tmp_path / "out.sdfits")
    assert np.flatnonzero(scan.restored.any((0, 1, 2))).tolist() == list(channels)


def test_earlier_fills_are_not_taken_for_data(flagged, tmp_path, read_scans):
    inpaint_spectra(flagged, tmp_path / "once.sdfits")
    inpaint_spectra(flagged, tmp_path / "half.sdfits", restore="channels")
    inpaint_spectra(tmp_path / "half.sdfits", tmp_path / "twice.sdfits")
    (once,), (twice,) = (read_scans(tmp_path / f"{name}.sdfits") for name in ("once", "twice"))
    assert np.array_equal(once.data, twice.data)
    assert np.array_equal(once.restored, twice.restored)


def test_unselected_beams_pass_through(flagged, tmp_path, read_scans):
    inpaint_spectra(flagged, tmp_path / "out.sdfits", beam="2")
    (scan,) = read_scans(tmp_path / "out.sdfits")
    assert scan.restored.any((1, 2, 3)).tolist() == [False, True, False]


def test_a_selected_range_of_channels_gets_its_fills(flagged, tmp_path, read_scans):
    inpaint_spectra(flagged, tmp_path / "out.sdfits", beam="1~2", spw="0:40~130")
    (scan,) = read_scans(tmp_path / "out.sdfits")
    assert scan.restored[:2, :, 20:30, 100:120].all()
    assert np.std((scan.data - TRUTH)[scan.restored]) < 0.4 * NOISE


def test_the_self_check_is_in_the_summary_and_the_history(flagged, tmp_path):
    summary = inpaint_spectra(flagged, tmp_path / "out.sdfits", check="beams")
    assert summary["self_check"]["error"] == pytest.approx(1.03, abs=0.1)
    assert not summary["self_check"]["worse_than_first_guess"]
    assert summary["checked"]["beam"] == [1, 2]
    history = "".join(fits.getheader(tmp_path / "out.sdfits")["HISTORY"])
    assert f"rms error {summary['self_check']['error']:.3f}" in history


def test_a_model_worse_than_the_first_guess_is_called_out(flagged, tmp_path, caplog):
    model = load_model("default")
    torch.nn.init.constant_(model.smooth.bias, 2.0)
    model.guarded = False
    save_model(tmp_path / "biased.safetensors", model, {})
    summary = inpaint_spectra(flagged, tmp_path / "out.sdfits", model=str(tmp_path / "biased.safetensors"))
    assert summary["self_check"]["worse_than_first_guess"]
    assert "use model=statistical" in caplog.text


def test_a_model_with_a_nan_weight_writes_nothing(flagged, tmp_path, cli):
    model = load_model("default")
    torch.nn.init.constant_(model.smooth.bias, np.nan)
    save_model(tmp_path / "nan.safetensors", model, {})
    files = {"infile": flagged, "outfile": tmp_path / "out.sdfits", "model": tmp_path / "nan.safetensors"}
    done = cli("inpaint_spectra", *(f"{name}={path}" for name, path in files.items()))
    assert done.returncode
    assert "nan.safetensors" in done.stderr.splitlines()[-1]
    assert not files["outfile"].exists()


def test_the_result_does_not_depend_on_the_workers(flagged, tmp_path, read_scans):
    for workers in (1, 3):
        inpaint_spectra(flagged, tmp_path / f"{workers}.sdfits", workers=workers)
    assert np.array_equal(*(read_scans(tmp_path / f"{workers}.sdfits")[0].data for workers in (1, 3)))


@pytest.mark.parametrize(
    ("pols", "checked"),
    [(("I", "Q", "U", "V"), {"I"}), (("XX", "YY", "XY", "YX"), {"XX", "YY"}), (("Q",), {"Q"})],
)
def test_the_self_check_is_made_on_what_is_mapped(pols, checked):
    data = np.random.default_rng(0).normal(TRUTH[:24, :48], NOISE, (8, len(pols), 24, 48))
    scan = make_scan(data, np.broadcast_to(np.arange(48) % 16 == 5, data.shape), pols=pols)
    assert {check.pol for check in Restore("statistical", check="beams")(scan)[1].checks} == checked
