import gzip
import json
import os
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from parkes_im import tasks
from parkes_im.calibration.stage import Calibrate
from parkes_im.errors import TaskError
from parkes_im.formats.cubes import read_cube
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.pipeline import parts, reduce, workdir
from parkes_im.restoration import stage as restore
from parkes_im.scan import make_scan

SETTINGS = {"width": 4, "nmodes": 2, "maxgap": 32, "check": "none", "workers": 1}


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    """Two nights of two scans."""
    folder = tmp_path_factory.mktemp("mock")
    shape = {"nbeam": 6, "npol": 1, "ncycle": 48, "nchan": 64, "nscan": 2, "epochs": 2, "cycletime": 12}
    return [Path(path) for path in tasks.simulate(folder / "night.sdfits", truth="cl", workers=1, **shape)["outfiles"]]


@pytest.fixture
def nights(mock, tmp_path):
    return [Path(shutil.copy(path, tmp_path)) for path in mock]


@pytest.fixture(autouse=True)
def small_parts_and_no_pictures(request, monkeypatch):
    monkeypatch.setattr(parts, "PART_SAMPLES", 1)
    if "report" not in request.node.name:
        monkeypatch.setattr(reduce, "write_report", lambda path, *_: path.touch())
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())


def run(infiles, outfile, **changes):
    return tasks.reduce(infiles, outfile, **SETTINGS | {"overwrite": True} | changes)


def assert_same_cubes(ours, theirs):
    a, b = read_cube(ours), read_cube(theirs)
    for name in ("data", "weight", "measured", "freq"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))
    assert a.processing == b.processing


def assert_same_results(ours, theirs):
    for ending in ("healpix.fits", "cube.fits", "clean.fits"):
        assert_same_cubes(Path(f"{ours}.{ending}"), Path(f"{theirs}.{ending}"))
    np.testing.assert_array_equal(*(fits.getdata(f"{prefix}.cl.fits", "CL")["CL"] for prefix in (ours, theirs)))


def one_by_one(paths, calibration=None, **selection):
    """The single tasks, as far as calibration."""
    for path in paths:
        flagged, filled, kelvin = (path.with_suffix(f".{step}.fits") for step in ("flagged", "filled", "kelvin"))
        tasks.flagdata_sigma(path, flagged, workers=1, **selection)
        tasks.inpaint_spectra(flagged, filled, maxgap=32, check="none", workers=1, **selection)
        tasks.bandpass(filled, kelvin, workers=1, **selection, **calibration or {})
        yield kelvin


@pytest.mark.parametrize("selection", [{}, {"spw": "0:4~27;32~59", "beam": "!2"}])
def test_the_results_are_those_of_the_single_tasks(nights, tmp_path, selection):
    run(nights, tmp_path / "all", **selection)
    tasks.imaging_cl(list(one_by_one(nights, **selection)), tmp_path / "maps", width=4, workers=1, **selection)
    tasks.fgremove(tmp_path / "maps.healpix.fits", tmp_path / "maps.clean.fits", nmodes=2)
    tasks.imaging_cl(tmp_path / "maps.clean.fits", tmp_path / "maps", overwrite=True)
    assert_same_results(tmp_path / "all", tmp_path / "maps")


def test_halves_are_cleaned_apart_and_crossed_as_two_sides_are(nights, tmp_path):
    split = run(nights, tmp_path / "split", split="day")
    for half in "12":
        tasks.fgremove(tmp_path / f"split.half{half}.healpix.fits", tmp_path / f"{half}.fits", nmodes=2)
    by_hand = tasks.imaging_cl(tmp_path / "1.fits", tmp_path / "by_hand", cross=tmp_path / "2.fits")
    assert split["spectrum"] == "cross"
    assert split["bands"] == by_hand["bands"]

    crossed = run(nights[0], tmp_path / "crossed", cross=nights[1], workdir=tmp_path / "split.work")
    assert crossed["parts_reused"] == 4
    with_cube = run(nights[0], tmp_path / "cube", cross=tmp_path / "crossed.cross.clean.fits")
    for other in crossed, with_cube:
        for ours, theirs in zip(split["bands"], other["bands"], strict=True):
            assert theirs["cl"] == pytest.approx(ours["cl"], abs=0.2 * ours["cl_err"])


def test_the_diode_is_measured_on_flagged_data(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "diode.fits"
    data = rng.normal(1, 0.002, (2, 2, 1, 24, 64)) * np.array([50, 52])[:, None, None, None, None]
    data[1, :, :, 5:12, 10:30] += 1.5
    create(path, [make_scan(data[on].astype("f4"), diode=bool(on), tcal=2, tsys=1) for on in (0, 1)], "gbt")
    summary = run(path, tmp_path / "all", nmodes=1)
    assert summary["calibrate"]["scale"] == "diode"
    assert summary["calibrate"]["tsys"]["min"] == pytest.approx(50, rel=0.01)
    tasks.imaging_cl(list(one_by_one([path])), tmp_path / "maps", width=4)
    assert_same_cubes(tmp_path / "all.healpix.fits", tmp_path / "maps.healpix.fits")


def test_results_do_not_depend_on_the_workers(nights, tmp_path):
    distributed = pytest.importorskip("distributed")
    run(nights, tmp_path / "one")
    run(nights, tmp_path / "two", workers=2)
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", protocol="tcp", **options) as cluster:
        run(nights, tmp_path / "dask", scheduler=cluster.scheduler_address)
    assert_same_results(tmp_path / "one", tmp_path / "two")
    assert_same_results(tmp_path / "one", tmp_path / "dask")


@pytest.mark.parametrize("keepwork", [True, False])
def test_large_images_are_gridded_last_to_the_same_result(nights, tmp_path, monkeypatch, keepwork):
    run(nights, tmp_path / "together")
    monkeypatch.setattr(reduce, "_FEW_VOXELS", 0)
    for reused in False, keepwork:
        assert run(nights, tmp_path / "apart", keepwork=keepwork)["maps_reused"] == reused
        assert_same_results(tmp_path / "together", tmp_path / "apart")
        assert_same_cubes(tmp_path / "together.clean.cube.fits", tmp_path / "apart.clean.cube.fits")


def test_a_scan_that_cannot_be_calibrated_costs_only_itself(nights, tmp_path, monkeypatch):
    call = Calibrate.__call__
    monkeypatch.setattr(parts, "PART_SAMPLES", 2**24)
    with monkeypatch.context() as patch:
        patch.setattr(Calibrate, "__call__", lambda self, scan: call(self, scan) if scan.layout.scan != 2 else 1 / 0)
        with pytest.raises(TaskError, match=r"night.1.sdfits: scan 2: unexpected ZeroDivisionError") as caught:
            run(nights, tmp_path / "some")
    assert caught.value.summary["scans"] == 3
    again = run(nights, tmp_path / "some")
    assert (again["scans"], again["parts_reused"], again["maps_reused"]) == (4, 2, False)


def test_each_block_is_read_once_and_only_what_changed_is_redone(nights, tmp_path, monkeypatch):
    reads, read = [], parts.reader.read
    monkeypatch.setattr(parts.reader, "read", lambda file, *rest: reads.append(file.path.name) or read(file, *rest))

    def redone(paths=nights, **changes):
        reads.clear()
        summary = run(paths, tmp_path / "out", **changes)
        return sorted(reads), not summary["maps_reused"]

    first, second = ([path.name] * 2 for path in nights)
    assert redone(nights[:1]) == (first, True)
    assert redone() == (second, True)
    assert redone(nmodes=3) == ([], False)
    assert redone(tsys=60) == ([], True)
    os.utime(nights[0])
    assert redone() == (first, True)
    assert redone(nsigma=4) == (first + second, True)
    assert len(list((tmp_path / "out.work").glob("*.npz"))) == 6  # four parts, and two kinds of map

    redone(nsigma=4, keepwork=False)
    assert not (tmp_path / "out.work").exists()


def test_a_run_that_was_cut_short_goes_on_to_the_same_result(nights, tmp_path, monkeypatch):
    run(nights, tmp_path / "whole")
    saved, save = [], workdir.save

    def save_three(path, values):
        if len(saved) == 3:
            raise KeyboardInterrupt
        save(path, values)
        saved.extend([path] * ("tallies" in values))

    with monkeypatch.context() as patch:
        patch.setattr(workdir, "save", save_three)
        with pytest.raises(KeyboardInterrupt):
            run(nights, tmp_path / "cut")
    assert [path.name for path in tmp_path.glob("cut*")] == ["cut.work"]
    os.truncate(saved[0], 5000)  # as after a power failure
    assert run(nights, tmp_path / "cut", overwrite=False)["parts_reused"] == 2
    assert_same_results(tmp_path / "whole", tmp_path / "cut")
    assert run(nights, tmp_path / "cut")["maps_reused"]
    assert_same_results(tmp_path / "whole", tmp_path / "cut")


def rewritten(path, name, **fields):
    with open_spectra(path) as spectra:
        scans = [spectra.read(layout) for layout in spectra.layouts]
    create(path.with_name(name), [replace(scan, layout=replace(scan.layout, **fields)) for scan in scans])
    return path.with_name(name)


def test_bad_files_cost_only_their_own_work(nights, tmp_path, cli):
    (tmp_path / "cut.sdfits").write_bytes(nights[0].read_bytes()[:30000])
    (tmp_path / "night 2 é.gz").write_bytes(gzip.compress(nights[1].read_bytes()))
    lost = rewritten(nights[0], "lost.sdfits", lon=np.full((6, 48), np.nan))
    relative = rewritten(nights[0], "relative.sdfits", tsys=np.ones((6, 1, 48)))
    bad = [relative, tmp_path / "cut.sdfits", lost]
    paths = ",".join(map(str, [*bad, nights[0], tmp_path / "night 2 é.gz"]))
    words = [f"{name}={value}" for name, value in SETTINGS.items()]
    done = cli("reduce", f"infiles={paths}", f"outfile={tmp_path}/some", *words, "--json")
    assert done.returncode == 1
    assert re.match(r"error: .*cut.sdfits: .*\(and 2 more\); the rest was reduced", done.stderr.splitlines()[-1])
    assert {failure["file"] for failure in json.loads(done.stdout)["failed"]} == set(map(str, bad))
    assert sum("left out" in line for line in read_cube(tmp_path / "some.clean.fits").history) == 3
    run(nights, tmp_path / "good")
    assert_same_results(tmp_path / "good", tmp_path / "some")


def test_a_failed_scan_costs_only_itself_and_is_tried_again(nights, tmp_path, monkeypatch):
    call = restore.Restore.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            restore.Restore, "__call__", lambda self, scan: call(self, scan) if scan.layout.scan != 2 else 1 / 0
        )
        with pytest.raises(TaskError, match=r"night.1.sdfits: scan 2: unexpected ZeroDivisionError") as caught:
            run(nights, tmp_path / "some")
    run(nights, tmp_path / "without", scan="!2")
    assert caught.value.summary["scans"] == 3
    assert_same_results(tmp_path / "some", tmp_path / "without")
    assert run(nights, tmp_path / "some")["parts_reused"] == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "absent.safetensors"}, "no such model"),
        ({"nmodes": 500}, "nmodes=500"),
        ({"beam": "99"}, "beam=99"),
        ({"gwidth": "0.1arcmin"}, "kernel"),
        ({"tsys": 50, "tcal": 2}, "more than one scale"),
    ],
)
def test_wrong_settings_are_refused_before_any_work(nights, tmp_path, changes, message):
    with pytest.raises(TaskError, match=message):
        run(nights, tmp_path / "out", **changes)
    assert not list(tmp_path.glob("out*"))


def test_a_measurement_set_gives_the_same_maps_and_its_changes_are_seen(nights, tmp_path):
    tasks.convert(nights[0], tmp_path / "night.ms")
    run(nights[0], tmp_path / "fits")
    run(tmp_path / "night.ms", tmp_path / "ms")
    ours, theirs = (read_cube(tmp_path / f"{name}.healpix.fits").data for name in ("ms", "fits"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert run(tmp_path / "night.ms", tmp_path / "ms")["parts_reused"] == 2
    os.utime(tmp_path / "night.ms/POINTING/table.dat")
    assert run(tmp_path / "night.ms", tmp_path / "ms")["parts_reused"] == 0


def test_a_worker_with_other_code_is_refused(nights, tmp_path, monkeypatch):
    monkeypatch.setattr(workdir, "code_digest", lambda: "an older one")
    with pytest.raises(TaskError, match="another version of parkes_im"):
        run(nights, tmp_path / "out")


def test_two_runs_do_not_share_a_work_folder(nights, tmp_path):
    with workdir.claimed(tmp_path / "out.work"), pytest.raises(TaskError, match="another run is using it"):
        run(nights, tmp_path / "out")


def test_steps_that_the_data_have_had_can_be_skipped(nights, tmp_path):
    run(nights, tmp_path / "all")
    assert run(list(one_by_one(nights)), tmp_path / "rest", skip="flag,restore,calibrate")["parts"] == 0
    assert_same_results(tmp_path / "all", tmp_path / "rest")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_report_holds_everything_and_keeps_text_as_text(nights, tmp_path):
    name = "<script>$\\x{{7*7}}$&"
    path = rewritten(nights[0], "<b>night.sdfits", field=name)
    (tmp_path / "<i>bad").touch()
    with pytest.raises(TaskError, match="the file is empty"):
        run([path, tmp_path / "<i>bad"], tmp_path / "<u>out", check="beams")
    page = Page((tmp_path / "<u>out.html").read_text("utf-8"))
    assert all(
        text in page.text for text in (name, "<b>night.sdfits", "<i>bad: the file is empty", "<u>out", "nmodes2")
    )
    assert not {"script", "b", "i", "u", "link"} & {tag for tag, _ in page.tags}
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(link.startswith(("#", "data:image/png;base64,")) for link in links)
    sections = {"occupancy", "waterfalls", "check", "eigenvalues", "maps", "spectrum", "files", "parameters"}
    sections.add("receivers")
    assert {attrs["id"] for tag, attrs in page.tags if tag == "h2"} == sections
    assert sum(tag == "img" for tag, _ in page.tags) == 11
    assert len(re.findall(r"night.sdfits[12](?:\d+\.\d\d|-){6}", page.text)) == 2  # a check for each scan and beam


def test_what_stays_out_of_the_maps_is_named(nights, tmp_path):
    paths = [
        rewritten(nights[0], "a.sdfits", field="Hydra_A1060"),
        nights[1],
        rewritten(nights[1], "c.fits", field="3C48"),
    ]
    (reason,) = run(paths, tmp_path / "out", skip="flag,restore")["left_out"]
    assert reason.startswith("3C48 (576 spectra): it has a calibrator's name")


def test_the_wcs_cube_is_cleaned_as_fgremove_cleans_it(nights, tmp_path):
    run(nights, tmp_path / "out", skip="restore")
    tasks.fgremove(tmp_path / "out.cube.fits", tmp_path / "clean.fits", nmodes=2, workers=1)
    assert_same_cubes(tmp_path / "out.clean.cube.fits", tmp_path / "clean.fits")
