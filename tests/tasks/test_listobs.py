import pytest

from parkes_im.tasks import listobs


def test_it_describes_the_file(noise_file):
    summary = listobs(noise_file)
    assert summary["samples"] == 2 * 3 * 2 * 20 * 32
    assert summary["timerange"] == "2016/09/15/12:00:00.000~2016/09/15/12:02:55.500"
    assert [(row["scan"], row["field"], row["cycles"]) for row in summary["scans"]] == [(1, "F0", 20), (2, "F1", 20)]
    (window,) = summary["windows"]
    assert (window["channels"], window["pols"]) == (32, ["XX", "YY"])
    assert window["last_mhz"] == pytest.approx(800 + 31 / 54)


def test_what_it_prints_can_be_used_as_a_selection(noise_file):
    row = listobs(noise_file)["scans"][1]
    summary = listobs(noise_file, timerange=row["timerange"], beam=row["beams"])
    assert summary["scans"] == [row]
    assert summary["fields"] == [{"field": 1, "name": "F1"}]


def test_separate_ranges_of_channels_make_one_window(noise_file):
    (window,) = listobs(noise_file, spw="0:0~9^3;20~23")["windows"]
    assert window["channels"] == 8
    assert window["last_mhz"] == pytest.approx(800 + 23 / 54)
