"""The verdict on each file, for faults that are put in by hand, and the subsets of a split."""

from dataclasses import replace

import numpy as np
import pytest

import parkes_im as pim
from parkes_im import tasks
from parkes_im.pipeline import report
from parkes_im.plots.quality import utc

SHAPE = 4, 2, 48, 64
RADIOMETER = (4.5 * 1e6 / 54) ** -0.5  # of make_scan's exposure and channels


def night(number, noise=(1, 1), gain=(1, 1), flagged=0.0, **layout):
    rng, scans = np.random.default_rng(number), []
    for scan in (0, 1):
        data = 100 * gain[scan] * (1 + noise[scan] * RADIOMETER * rng.normal(size=SHAPE))
        mjd = 57646.5 + number + (48 * scan + np.arange(48)) * 4.5 / 86400
        where = {"lon": 20 + np.arange(48) / 24, "lat": -60 + 0.3 * np.arange(4)[:, None] + 0.15 * scan}
        gaps = rng.random(SHAPE[2:]) < flagged
        scans.append(pim.make_scan(data.astype("f4"), gaps, scan=scan + 1, mjd=mjd, **where, **layout))
    return pim.Observation(scans)


NIGHTS = {
    "sound": (night(0), "good", None),
    "fine": (night(1), "good", None),
    "noisy": (night(2, noise=(4, 4)), "bad", "times the radiometer's"),
    "quiet": (night(3, noise=(0.3, 0.3)), "doubtful", "of the radiometer's: check TSYS"),
    "hot": (night(4, tsys=100), "doubtful", "Tsys is 1.5 times"),
    "jammed": (night(5, flagged=0.6), "doubtful", "% of its samples are flagged"),
    "stepped": (night(6, gain=(1, 1.4)), "doubtful", "gain changes by 40%"),
    "rain": (night(7, noise=(1, 1.8)), "doubtful", "scan 2 is 1.8 times as noisy"),
    "beam": (night(8, noise=[np.array([1, 1, 6, 1])[:, None, None, None]] * 2), "doubtful", "beam 3, scan 1~2"),
}


def reduce(folder, patch, **options):
    """The summary, and what the report was to show."""
    shown = []
    patch.setattr(report, "render", lambda contents: shown.append(contents) or "")
    patch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    return tasks.reduce(f"{folder}/*.sdfits", folder / "out", width=8, nmodes=1, workers=1, **options), shown[0]


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for name, (data, *_) in NIGHTS.items():
        pim.write(data, folder / f"{name}.sdfits")
    with pytest.MonkeyPatch.context() as patch:
        return reduce(folder, patch, skip="flag,restore")


@pytest.mark.parametrize("name", NIGHTS)
def test_each_file_gets_its_verdict_and_the_reason(survey, name):
    (found,) = (row for row in survey[0]["quality"] if row["file"] == f"{name}.sdfits")
    _, verdict, reason = NIGHTS[name]
    assert found["verdict"] == verdict
    assert reason in found["reasons"][0] if reason else not found["reasons"]


def test_the_figures_are_the_true_ones(survey):
    sound, noisy = (next(row for row in survey[0]["quality"] if name in row["file"]) for name in ("sound", "noisy"))
    assert (sound["start"], utc(np.nan)) == ("2016-09-15 12:00", "")
    assert (sound["noise_over_radiometer"], noisy["noise_over_radiometer"]) == pytest.approx((1, 4), rel=0.05)
    assert sound["tsys"] == pytest.approx(65)


def test_a_file_too_narrow_to_search_for_rfi_is_bad(tmp_path, monkeypatch):
    scans = [scan.with_flags(np.arange(64) >= 12) for scan in night(0)]
    pim.write(pim.Observation(scans), tmp_path / "narrow.sdfits")
    (found,) = reduce(tmp_path, monkeypatch, skip="restore,clean", outframe=None)[0]["quality"]
    assert found["verdict"] == "bad"
    assert "100% of its data were not searched for RFI" in found["reasons"]


def test_beams_that_are_mapped_with_a_warning_and_no_known_noise_are_not_left_out(tmp_path, monkeypatch):
    data = np.random.default_rng(0).normal(100, 1, (4, 2, 3, 64)).astype("f4")
    pim.write(pim.make_scan(data, lon=20), tmp_path / "stare.sdfits")
    (found,) = reduce(tmp_path, monkeypatch, skip="flag,restore,clean")[0]["quality"]
    assert found["verdict"] == "doubtful"
    assert "its noise was not measured" in found["reasons"]
    assert "stays within one beam" in found["reasons"][-1]


def test_the_worst_waterfall_comes_first_and_a_typical_one_last(survey):
    first, *_, last = survey[1].examples
    assert "beam.sdfits" in first.caption
    assert first.after.layout.beams == (3,)
    assert last.caption.startswith("Typical")


def test_the_waterfalls_shown_are_those_that_are_mapped(tmp_path, monkeypatch):
    scans = [replace(scan, layout=replace(scan.layout, pols=("Q", "I"))) for scan in night(0)]
    more = np.arange(2)[:, None, None] + np.arange(64) // 8 == 0  # Q is the worse
    pim.write(pim.Observation([scan.with_flags(more) for scan in scans]), tmp_path / "stokes.sdfits")
    _, shown = reduce(tmp_path, monkeypatch, skip="flag,restore")
    assert {example.before.layout.pols for example in shown.examples} == {("I",)}


@pytest.mark.parametrize(("split", "count"), [("pol", 2), ("beam", 2), ("day", 3)])
def test_subsets_share_the_data_and_their_cross_pairs_hold_no_noise(split, count):
    nights = [pim.calibrate(night(number), workers=1) for number in range(3)]
    if split == "beam":  # so that the beams see the same sky
        lat = [-60 + 0.2 * np.arange(6).reshape(3, 2, 1, 1) + np.zeros((4, 48)) + 0.1 * (np.arange(4)[:, None] // 2)]
        nights = [
            replace(each, scans=[replace(s, layout=replace(s.layout, lat=y)) for s, y in zip(each, own, strict=True)])
            for each, own in zip(nights, lat[0], strict=True)
        ]
    maps = pim.grid(nights, width=8, split=split, nsplit=count, workers=1)
    shares = [half.measured.sum() / maps.sphere.measured.sum() for half in maps.halves]
    assert shares == pytest.approx([1 / count] * count, rel=0.1)
    first, second = (half.data[maps.halves[0].valid & maps.halves[1].valid] for half in maps.halves[:2])
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2
    cross = pim.measure(*maps.halves, workers=1)
    assert (np.abs(cross.cl) < 4 * cross.err).all()
