"""Whatever is written comes back, in each format and through each pair of them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.scan import make_scan

FORMATS = ["atnf", "gbt", "ms"]
POLS = [("I",), ("YY",), ("XX", "YY"), ("RR", "LL"), ("XX", "YY", "XY", "YX"), ("I", "Q", "U", "V")]
quick = settings(
    max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def surveys(draw):
    rng, scans = np.random.default_rng(draw(st.integers(0, 99))), []
    for number in range(draw(st.integers(1, 3))):
        beams, pols = (
            tuple(sorted(draw(st.sets(st.integers(1, 13), min_size=1, max_size=3)))),
            draw(st.sampled_from(POLS)),
        )
        shape = len(beams), len(pols), draw(st.integers(1, 5)), draw(st.sampled_from([2, 7, 16]))
        data = rng.integers(0, 2**32, shape, "u4").view("f4")  # any bit pattern
        data[np.isnan(data)] = np.nan
        fields = {
            "scan": number + draw(st.sampled_from([1, 40000])), "beams": beams, "pols": pols, "unit": "Jy/beam",
            "freq": 1.4e9 + draw(st.sampled_from([-1e3, 1e6])) * np.arange(shape[3]),
            "mjd": 59000.9999 + number + np.arange(shape[2]) / 17280, "exposure": 5.0,
            "lon": rng.uniform(0, 360, shape[::2]), "lat": rng.uniform(-90, 90, shape[::2]),
            "frame": draw(st.sampled_from(["icrs", "fk4", "galactic", "altaz"])), "tsys": 20.5 + number, "tcal": 1.5,
            "specsys": draw(st.sampled_from(["TOPOCENT", "BARYCENT", "LSRK"])), "restfreq": 1.6e9,
            "field": draw(st.sampled_from(["", "3C 286", "O'Neil's " * 5 + "field"])), "intent": "ON",
            "diode": draw(st.booleans()), "reference": draw(st.booleans()),
        }  # fmt: skip
        scans.append(make_scan(data, rng.random(shape) < 0.2, rng.random(shape) < 0.2, **fields))
    return scans


def assert_same(written, found):
    found = sorted(found, key=lambda scan: scan.layout.mjd[0])
    for ours, theirs in zip(written, found, strict=True):
        pols = [theirs.layout.pols.index(name) for name in ours.layout.pols]
        for name in ("data", "flagged", "restored"):
            assert getattr(ours, name).tobytes() == getattr(theirs, name)[:, pols].tobytes(), name
        for name in ("scan", "beams", "frame", "unit", "field", "intent", "diode", "reference", "specsys", "restfreq"):
            assert getattr(ours.layout, name) == getattr(theirs.layout, name), name
        for name in ("freq", "channel_width", "mjd", "exposure", "lon", "lat", "tsys", "tcal", "site"):
            tolerance = 1e-6 if name == "channel_width" else 1e-9
            np.testing.assert_allclose(
                getattr(theirs.layout, name), getattr(ours.layout, name), 1e-14, tolerance, err_msg=name
            )


@pytest.mark.parametrize("format", FORMATS)
@quick
@given(scans=surveys())
def test_any_survey_comes_back(tmp_path_factory, read_all, format, scans):
    create(path := tmp_path_factory.mktemp("survey") / "file", scans, format)
    assert_same(scans, read_all(path))


@pytest.mark.parametrize(("first", "second"), list(product(FORMATS, repeat=2)))
def test_both_masks_survive_each_pair_of_formats(tmp_path, read_all, block, first, second):
    create(tmp_path / "first", [block], first)
    create(tmp_path / "second", read_all(tmp_path / "first"), second)
    assert_same([block], read_all(tmp_path / "second"))


@pytest.mark.parametrize("format", FORMATS)
@quick
@given(scans=surveys(), limit=st.integers(1, 400))
def test_filling_leaves_measured_samples_however_the_file_is_cut(
    tmp_path_factory, read_all, edit_all, fill, format, scans, limit
):
    scans = [replace(scan, restored=np.zeros_like(scan.restored)) for scan in scans]
    create(path := tmp_path_factory.mktemp("survey") / "file", scans, format, marks=False)
    copy = edit_all(path, fill, marks=True, name=path.with_name("copy"), max_samples=limit)
    assert_same(list(map(fill, scans)), read_all(copy))
    assert_same(scans, read_all(path))


@pytest.mark.parametrize("format", FORMATS)
def test_blocks_are_cut_between_beams_before_time(tmp_path, block, format):
    create(tmp_path / "file", [block], format)
    cases = ({}, [(2, 2, 4, 16)]), ({"together": 1}, [(1, 2, 4, 16)] * 2), ({"max_samples": 100}, [(1, 2, 2, 16)] * 4)
    for options, shapes in cases:
        with open_spectra(tmp_path / "file", **options) as spectra:
            assert [layout.shape for layout in spectra.layouts] == shapes


@pytest.mark.parametrize("format", FORMATS)
def test_a_fill_that_is_flagged_and_unflagged_is_still_a_fill(tmp_path, block, read_all, edit_all, format):
    create(tmp_path / "file", [block], format)
    flagged = edit_all(tmp_path / "file", lambda scan: scan.with_flags(scan.restored), name="flagged")
    assert not read_all(flagged)[0].restored.any()
    unflagged = edit_all(flagged, lambda scan: replace(scan, flagged=np.zeros_like(scan.flagged)))
    assert np.array_equal(read_all(unflagged)[0].restored, block.restored)


@pytest.mark.parametrize("format", FORMATS)
def test_scans_of_one_integration_are_joined_until_a_pause(tmp_path, read_all, format):
    seconds = [0, 5, 10, 15, 900, 905]
    scans = [
        make_scan(np.full((2, 1, 1, 4), n, "f4"), scan=n + 3, mjd=np.array([59000 + s / 86400]))
        for n, s in enumerate(seconds)
    ]
    create(tmp_path / "file", scans, format)
    assert len(read_all(tmp_path / "file")) == 6
    joined = read_all(tmp_path / "file", join=True)
    assert [(scan.layout.scan, scan.data[1, 0, :, 0].tolist()) for scan in joined] == [(3, [0, 1, 2, 3]), (7, [4, 5])]


@pytest.mark.parametrize("format", FORMATS)
def test_absent_spectra_stay_absent(tmp_path, read_all, block, format):
    absent = np.zeros(block.layout.shape[:3], bool)
    absent[1, :, 2] = True
    create(tmp_path / "file", [replace(block, layout=replace(block.layout, absent=absent))], format)
    assert np.array_equal(read_all(tmp_path / "file")[0].layout.present, ~absent)


@pytest.mark.parametrize("format", FORMATS)
def test_a_reversed_read_only_big_endian_array_is_like_any_other(tmp_path, read_all, block, format):
    foreign = block.data[..., ::-1].astype(">f4")[..., ::-1]
    foreign.flags.writeable = False
    create(tmp_path / "made", [make_scan(foreign, block.flagged, block.restored)], format)
    create(tmp_path / "raw", [replace(block, data=foreign)], format)
    assert_same([block, block], read_all(tmp_path / "made") + read_all(tmp_path / "raw"))


@pytest.mark.parametrize("dialect", ["atnf", "gbt"])
def test_sdfits_keeps_double_precision(tmp_path, read_all, edit_all, dialect):
    create(tmp_path / "file", [make_scan(np.full((2, 4), 1e4 + 1e-4))], dialect)
    assert (read_all(edit_all(tmp_path / "file"))[0].data == 1e4 + 1e-4).all()


def test_a_measurement_set_says_that_it_rounds(tmp_path, caplog):
    create(tmp_path / "file", [make_scan(np.full((2, 4), 1e4 + 1e-4))], "ms")
    assert "single precision" in caplog.text


@pytest.mark.parametrize(
    ("format", "fields", "cause"),
    [
        ("atnf", {"freq": np.array([1e9, 1.1e9, 2e9])}, "unevenly spaced"),
        ("ms", {"mjd": np.array([np.nan])}, "needs times"),
        ("ms", {"unit": "K"}, "one unit"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, format, fields, cause):
    with pytest.raises(TaskError, match=cause):
        create(tmp_path / "file", [make_scan(np.ones(3)), make_scan(np.ones(3), **fields)], format)
