"""The record of processing, and the mistakes that it stops."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.flagging.settings import FlagSettings
from parkes_im.formats.cubes import read_cube
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.provenance import conflicts, differences, processing_of, record, refuse_overlap
from parkes_im.scan import Site, make_scan

CHAIN = {"skip": "restore", "mode": "paper", "width": 4, "nmodes": 2, "workers": 1}


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("parkes_im.pipeline.reduce.write_report", lambda path, *_: path.touch())
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    path = tmp_path_factory.mktemp("private") / "night.sdfits"
    tasks.simulate(path, nbeam=6, npol=1, ncycle=48, nchan=64, nscan=2, cycletime=12, truth="cl", workers=1)
    return path


@pytest.fixture(scope="module")
def loss(night):
    tasks.signal_loss(night, night.with_name("loss.fits"), nmocks=3, **CHAIN)
    return night.with_name("loss.fits")


def recorded(path):
    with open_spectra(path) as spectra:
        return processing_of(spectra.history)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fitspw": "*:2~12"}, "fitspw=none against"),
        ({"center": True}, "center=none against true"),
        ({"nsigma": 5}, "nsigma=none against 5"),
        ({"skip": "flag,restore"}, "flagdata_sigma against none"),
    ],
)
def test_a_transfer_function_is_refused_for_any_other_setting(night, loss, tmp_path, change, cause):
    with pytest.raises(TaskError, match=f"loss.fits: .*{cause}"):
        tasks.reduce(night, tmp_path / "out", transfer=loss, **CHAIN | change)


def test_a_transfer_function_is_refused_after_a_change_of_method(night, loss, tmp_path, monkeypatch):
    tasks.reduce(night, tmp_path / "same", transfer=loss, scale="tsys", **CHAIN)  # which is what auto came to
    monkeypatch.setattr(FlagSettings, "VERSION", FlagSettings.VERSION + 1)
    with pytest.raises(TaskError, match="flagdata_sigma by version"):
        tasks.reduce(night, tmp_path / "later", transfer=loss, **CHAIN)


def test_no_output_holds_the_users_folders(night, loss, tmp_path):
    tasks.flagdata_sigma(night, tmp_path / "flagged.fits", mode="paper", workers=1)
    rest = CHAIN | {"skip": "flag,restore"}
    outputs = tasks.reduce(tmp_path / "flagged.fits", tmp_path / "out", transfer=loss, **rest)["outfiles"]
    for path in [loss, tmp_path / "flagged.fits", *(path for path in outputs if path.endswith(".fits"))]:
        history = "".join(fits.getheader(path)["HISTORY"]).replace("&", "")
        assert "night.sdfits" in history
        assert not re.search(f"{night.parent.name}|{tmp_path.name}", history)
    assert {scan.origin for scan in read_cube(tmp_path / "out.clean.fits").scans} == {"night.sdfits"}


def test_reduce_refuses_to_cross_with_a_cube_that_is_not_clean(night, tmp_path):
    tasks.reduce(night, tmp_path / "first", scan=1, **CHAIN)
    tasks.reduce(night, tmp_path / "good", scan=2, cross=tmp_path / "first.clean.fits", **CHAIN)
    with pytest.raises(TaskError, match=r"first\.healpix\.fits: .*no fgremove against one"):
        tasks.reduce(night, tmp_path / "bad", scan=2, cross=tmp_path / "first.healpix.fits", **CHAIN)


def test_each_output_of_one_call_records_its_own_depth(night, tmp_path):
    tasks.fgremove(night, tmp_path / "clean.fits", nmodes="1,3", workers=1)
    paths = [tmp_path / f"clean.{count}modes.fits" for count in (1, 3)]
    assert [recorded(path)["fgremove of spectra"]["nmodes"] for path in paths] == [1, 3]
    with pytest.raises(TaskError, match="nmodes=3 against 1"):
        tasks.imaging_cl(paths, tmp_path / "out")


def test_nights_may_differ_in_flagging_and_tsys_and_the_cube_says_how_each_was_flagged(night, tmp_path):
    for scan in (1, 2):
        tasks.convert(night, raw := tmp_path / f"raw{scan}.fits", scan=scan)
        tasks.flagdata_sigma(raw, flagged := tmp_path / f"flagged{scan}.fits", mode="paper", nsigma=3 + scan)
        tasks.bandpass(flagged, tmp_path / f"kelvin{scan}.fits", tsys=60 + scan, workers=1)
    tasks.imaging_cl(f"{tmp_path}/kelvin?.fits", tmp_path / "out", width=4, workers=1)
    steps = json.loads(fits.getheader(tmp_path / "out.healpix.fits")["PROCESS"])
    assert [values["nsigma"] for step, values in steps.items() if "flag" in step] == [4, 5]
    assert steps["bandpass"]["scale"] == "tsys"


def test_reduce_gives_one_scale_to_files_for_which_auto_differs(night, read_scans, tmp_path):
    first, second = (replace(s, layout=replace(s.layout, tcal=s.layout.tcal * 0)) for s in read_scans(night))
    first = replace(first, layout=replace(first.layout, tcal=np.full_like(first.layout.tcal, 6)))
    create(
        tmp_path / "a.fits", [first, replace(first, data=1.1 * first.data, layout=replace(first.layout, diode=True))]
    )
    create(tmp_path / "b.fits", [second])
    assert tasks.bandpass(tmp_path / "a.fits", tmp_path / "alone.sdfits", workers=1)["scale"] == "diode"
    assert tasks.reduce(f"{tmp_path}/?.fits", tmp_path / "out", **CHAIN)["files"] == 2
    assert read_cube(tmp_path / "out.clean.fits").processing["bandpass"]["scale"] == "tsys"


def test_ones_own_flagger_reaches_the_workers_and_the_cache_knows_when_it_changes(night, tmp_path):
    def flagged(channels, workers=1):
        options = {"mode": lambda data, flagged, freq: flagged | (np.arange(freq.size) < channels), "workers": workers}
        summary = tasks.reduce(f"{tmp_path}/*.sdfits", tmp_path / "out", overwrite=True, **CHAIN | options)
        return summary["flag"]["flagged"], summary["parts_reused"]

    for name in "ab":
        shutil.copy(night, tmp_path / f"{name}.sdfits")
    assert [flagged(8, workers=2), flagged(8), flagged(16)] == [(1 / 8, 0), (1 / 8, 2), (1 / 4, 0)]


def test_a_setting_that_one_side_lacks_is_a_difference_unless_it_is_off():
    old = {"fgremove": {"nmodes": "4"}}
    assert not differences(old, {"fgremove": {"version": 1, "nmodes": 4, "center": False, "fitspw": ""}})
    assert differences(old, {"fgremove": {"nmodes": 4, "order": 0}}) == ["fgremove order=none against 0"]


def test_depths_that_the_data_chose_may_be_crossed_but_need_their_own_transfer_function():
    three, four = ({"fgremove": {"nmodes": count, "automatic": ["nmodes"]}} for count in (3, 4))
    assert not conflicts(three, four)
    assert not differences(three, {"fgremove": {"nmodes": 3}})
    assert differences(three, four) == conflicts(three, {"fgremove": {"nmodes": 4}}) == ["fgremove nmodes=3 against 4"]


def test_sides_may_be_other_receivers_in_files_of_one_name():
    def side(seed, **layout):
        data = np.random.default_rng(seed).normal(size=(2, 1, 8, 16))
        return [record(make_scan(data, **layout), "night.sdfits")]

    for other in ({"beams": (3, 4)}, {"pols": ("YY",)}, {"site": Site(5109224.0, 2006790.0, -3239100.0)}):
        refuse_overlap(side(0), side(1, **other))
    for same in ({"beams": (2, 3)}, {"pols": ("I",)}):
        with pytest.raises(TaskError, match="both sides"):
            refuse_overlap(side(0), side(1, **same))
