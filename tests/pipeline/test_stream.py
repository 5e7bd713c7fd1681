import threading
from dataclasses import replace

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.parallel import ordered_map, spare_map
from parkes_im.pipeline.stream import Chain, blocks, rewrite, selected_layouts
from parkes_im.scan import make_scan
from parkes_im.selection import Selection

SOME = Selection(scan="1", beam="1,3", pol="YY", spw="0:2~5;10~19", timerange=">12:00:20")
INSIDE = np.zeros((3, 2, 20, 32), bool)
INSIDE[::2, 1, 5:, 2:6] = INSIDE[::2, 1, 5:, 10:20] = True


def double(scan):
    return replace(scan, data=2 * scan.data), scan.layout


def calibrate(scan):
    return replace(scan, layout=replace(scan.layout, unit="K")), None


def test_a_stage_sees_adjacent_selected_samples_and_the_rest_is_kept(noise_file, tmp_path, read_scans):
    seen = rewrite(noise_file, tmp_path / "out.sdfits", double, list, selection=SOME)
    assert [layout.shape for layout in seen] == [(2, 1, 15, 4), (2, 1, 15, 10)]
    assert [(layout.beams, layout.pols) for layout in seen] == [((1, 3), ("YY",))] * 2
    before, after = read_scans(noise_file), read_scans(tmp_path / "out.sdfits")
    np.testing.assert_array_equal(seen[1].freq, before[0].layout.freq[10:20])
    np.testing.assert_array_equal(after[0].data, before[0].data * np.where(INSIDE, 2, 1))
    np.testing.assert_array_equal(after[1].data, before[1].data)
    assert not any(scan.flagged.any() for scan in after)


def test_unselected_data_can_be_flagged_so_that_one_unit_holds(noise_file, tmp_path, read_scans):
    rewrite(noise_file, tmp_path / "out.sdfits", Chain([double, calibrate]), list, selection=SOME, unselected="flag")
    first, second = read_scans(tmp_path / "out.sdfits")
    np.testing.assert_array_equal(first.flagged, ~INSIDE)
    assert second.flagged.all()
    assert first.layout.unit == second.layout.unit == "K"


def test_the_file_does_not_depend_on_the_number_of_workers(noise_file, tmp_path):
    for workers in (1, 3):
        rewrite(noise_file, tmp_path / f"{workers}.sdfits", double, list, workers=workers)
    assert (tmp_path / "1.sdfits").read_bytes() == (tmp_path / "3.sdfits").read_bytes()
    with open_spectra(tmp_path / "1.sdfits") as spectra:
        assert spectra.history[-1].startswith("parkes_im ")


def test_workers_run_at_once_in_order_and_read_little_ahead():
    meeting, drawn = threading.Barrier(2, timeout=30), []

    def meet(item):
        meeting.wait()
        return item

    for expected, result in enumerate(ordered_map(meet, (drawn.append(i) or i for i in range(10)), workers=2)):
        assert result == expected
        assert len(drawn) <= expected + 3


def test_idle_workers_help_with_a_lone_block():
    meeting = threading.Barrier(3, timeout=30)

    def stage(items):
        return spare_map(lambda item: (meeting.wait(), item)[1], items)

    assert list(ordered_map(stage, [range(3)], workers=3)) == [[0, 1, 2]]


def test_busy_workers_do_their_own_parts():
    def stage(start):
        return spare_map(str, range(start, start + 20))

    assert list(ordered_map(stage, range(9), workers=2)) == list(map(stage, range(9)))


@pytest.mark.parametrize("where", ["stage", "summary"])
def test_a_refusal_names_the_file_and_leaves_no_output(noise_file, tmp_path, where):
    def refuse(_):
        raise TaskError("nothing is left")

    stage, summarise = (refuse, list) if where == "stage" else (double, refuse)
    with pytest.raises(TaskError, match=r"noise\.sdfits: nothing is left"):
        rewrite(noise_file, tmp_path / "out.sdfits", stage, summarise, workers=2)
    assert list(tmp_path.iterdir()) == [noise_file]


def test_a_selection_need_match_in_only_one_of_many_files(noise_file, tmp_path):
    paths, selection = [noise_file, tmp_path / "later.sdfits"], Selection(scan="2,9", beam="2")
    create(paths[1], [make_scan(np.full((2, 1, 4, 8), 9, "f4"), scan=9)])
    assert [(path, one.scan) for path, one in selected_layouts(paths, selection)] == [(paths[0], 2), (paths[1], 9)]
    assert [scan.data.shape for _, scan in blocks(paths, selection)] == [(1, 2, 20, 32), (1, 1, 4, 8)]


def test_a_stride_is_refused(noise_file, tmp_path):
    with pytest.raises(TaskError, match="adjacent channels"):
        rewrite(noise_file, tmp_path / "out.sdfits", double, list, selection=Selection(spw="0:0~9^2"))
