"""Faults seen in other tools that only show when several tasks work together."""

import os

import numpy as np
import pytest

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats.cubes import read_cube
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan

OFFLINE = """
import sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("network:", args)
        raise OSError("offline")

sys.addaudithook(refuse)
from parkes_im import tasks
tasks.simulate("raw.sdfits", nbeam=4, npol=1, ncycle=40, nchan=48, nscan=1, cycletime=18, truth="cl", workers=1)
print(tasks.reduce("raw.sdfits", "survey", width=6, nmodes=1, frame="galactic", check="none", workers=1)["spectrum"])
"""


def rippled(ncycle, nchan, seed=0):
    """A waterfall with unit noise, and the same without."""
    smooth = 1000 + 20 * np.sin(np.arange(nchan) / 9 + np.arange(ncycle)[:, None] / 60)
    return smooth + np.random.default_rng(seed).normal(size=smooth.shape), smooth


def test_earlier_flags_survive_later_rules_and_the_flagger(tmp_path, read_scans):
    expected = np.zeros((40, 64), bool)
    expected[3, 5] = True
    create(tmp_path / "0", [make_scan(rippled(40, 64)[0], expected)])
    tasks.flagdata(tmp_path / "0", tmp_path / "1", spw="0:10~11")
    tasks.flagdata(tmp_path / "1", tmp_path / "2", spw="0:40")
    expected[:, [10, 11, 40]] = True
    for mode in ("robust", "paper"):
        tasks.flagdata_sigma(tmp_path / "2", tmp_path / mode, mode=mode)
        flagged = read_scans(tmp_path / mode)[0].flagged[0, 0]
        assert flagged[expected].all()
        assert flagged[~expected].mean() < 0.02


def test_a_selection_is_checked_and_does_not_linger(tmp_path):
    create(tmp_path / "in", [make_scan(rippled(2, 1000)[0])])
    for selection, valid in ({"spw": "0:350~6500"}, "0~999"), ({"beam": "99"}, "1"):
        with pytest.raises(TaskError, match=f"{next(iter(selection.values()))}: .*{valid}"):
            tasks.flagdata(tmp_path / "in", tmp_path / "out", **selection)
    assert tasks.flagdata(tmp_path / "in", tmp_path / "first", spw="0:0~499")["fraction"] == 0.5
    assert tasks.flagdata(tmp_path / "in", tmp_path / "second", spw="0:900~999")["fraction"] == 0.1


def test_fills_enter_the_maps_but_neither_the_measured_weight_nor_the_noise(tmp_path, read_scans):
    (data, smooth), gaps = rippled(64, 500), np.zeros(500, bool)
    gaps[100:102] = gaps[250:450] = True
    create(tmp_path / "gaps", [make_scan(np.where(gaps, 1e30, data), gaps)])
    tasks.inpaint_spectra(tmp_path / "gaps", tmp_path / "filled", check="none")
    (filled,) = read_scans(tmp_path / "filled")
    assert np.flatnonzero(filled.restored.any((0, 1, 2))).tolist() == [100, 101]
    assert filled.flagged[..., 250:450].all()

    tasks.imaging_cl(tmp_path / "filled", tmp_path / "map", outframe="TOPO")
    cube = read_cube(tmp_path / "map.healpix.fits")
    assert np.nanmean(cube.data[100:102], 1) == pytest.approx(smooth[:, 100:102].mean(0), abs=2)
    assert cube.weight[100].sum() == pytest.approx(cube.weight[99].sum(), rel=0.05)
    assert not cube.measured[gaps].any()
    assert not cube.weight[250:450].any()
    assert tasks.fgremove(tmp_path / "filled", tmp_path / "clean", nmodes=3)["rms_measured"] == pytest.approx(
        1, abs=0.05
    )


def test_a_model_that_knows_only_speckle_is_called_out_on_a_wide_stripe(tmp_path, read_scans, caplog):
    speckle = np.random.default_rng(1).random((160, 256)) < 0.05
    create(tmp_path / "speckle", [make_scan(rippled(160, 256, 2)[0], speckle)])
    tasks.extract_patches(tmp_path / "speckle", tmp_path / "patches", size=32)
    training = {"arch": "regular", "width": 2, "niter": 5, "batchsize": 2, "nvalid": 2, "workers": 0, "device": "cpu"}
    tasks.train_inpaint(tmp_path / "patches", tmp_path / "model", **training)

    (data, smooth), stripe = rippled(64, 400), np.isin(np.arange(400), range(100, 140))
    create(tmp_path / "stripe", [make_scan(data, stripe)])
    lines = np.array([np.interp(np.flatnonzero(stripe), np.flatnonzero(~stripe), row[~stripe]) for row in data])
    outcomes = []
    for model in ("default", str(tmp_path / "model")):
        caplog.clear()
        tasks.inpaint_spectra(tmp_path / "stripe", tmp_path / "filled", model=model, overwrite=True)
        fills = read_scans(tmp_path / "filled")[0].data[0, 0][:, stripe]
        error, of_lines = (np.sqrt(np.mean((values - smooth[:, stripe]) ** 2)) for values in (fills, lines))
        outcomes.append((error < of_lines / 2, "use model=statistical" in caplog.text))
    assert outcomes == [(True, False), (False, True)]


def test_the_chain_runs_with_no_network_and_empty_caches(python, tmp_path):
    done = python(OFFLINE, cwd=tmp_path, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
    assert done.stdout == "auto\n", done.stderr
