from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parkes_im.errors import TaskError
from parkes_im.scan import make_layout
from parkes_im.selection import Selection, terms, times
from parkes_im.selection.picks import Selector, select

# Ten cycles of 60 s from 2016/09/15/23:55:00, in a rising window of 1 MHz channels and a falling one.
MJD = 57646 + (23 * 60 + 55 + np.arange(10)) / 1440
COMMON = {"mjd": MJD, "exposure": 60}
LAYOUTS = [
    make_layout((4, 2, 10, 20), scan=1, spw=0, field="3C 286", freq=800e6 + 1e6 * np.arange(20), **COMMON),
    make_layout((4, 2, 10, 10), scan=5, spw=1, field="0", intent="ON", freq=909e6 - 1e6 * np.arange(10), **COMMON),
]


def picked(axis, **selection):
    return [np.flatnonzero(getattr(p, axis)).tolist() if p else [] for p in select(Selection(**selection), LAYOUTS)]


@pytest.mark.parametrize(
    ("spw", "channels"),
    [
        ("0:1~3;7", [[1, 2, 3, 7], []]),
        ("0:18~19, 1:0", [[18, 19], [0]]),
        ("*:<2", [[0, 1], [0, 1]]),
        ("0~1:2~8^3", [[2, 5, 8], [2, 5, 8]]),
        (">0:>7", [[], [8, 9]]),
        ("*:801.4~802.6MHz", [[1, 2, 3], []]),
        ("*:0.9 GHz ~ 901MHz", [[], [8, 9]]),
        ("*:803e6", [[3], []]),
        ("0:0;805~806MHz", [[0, 5, 6], []]),
        ("905~2000MHz", [[], list(range(10))]),
        ("!0,!1:1~8", [[], [0, 9]]),
    ],
)
def test_spw(spw, channels):
    assert picked("channels", spw=spw) == channels


@pytest.mark.parametrize(
    ("timerange", "cycles"),
    [
        ("2016/09/15/23:56:00~23:58:00", [1, 2, 3]),
        ("23:59:00~16/00:01:00", [4, 5, 6]),
        ("2016-09-16T00:03:00+0:05:00", [8, 9]),
        ("23:58+90s", [3, 4]),
        ("23:56:20", [1]),
        (">2016/09/16/00:02:00", [8, 9]),
        ("<23:56:00, >=09/16/00:04:00", [0, 9]),
        ("2016/09/16", [5, 6, 7, 8, 9]),
        (f"{times.show(MJD[2])}~{times.show(MJD[3])}", [2, 3]),
    ],
)
def test_timerange(timerange, cycles):
    assert picked("cycles", timerange=timerange)[0] == cycles


@pytest.mark.parametrize(
    ("selection", "blocks"),
    [
        ({"scan": "2~5"}, [False, True]),
        ({"scan": "!5"}, [True, False]),
        ({"field": "3c*"}, [True, False]),
        ({"field": "1"}, [False, True]),
        ({"intent": "*ON*"}, [False, True]),
    ],
)
def test_whole_blocks(selection, blocks):
    assert list(map(bool, select(Selection(**selection), LAYOUTS))) == blocks


def test_beams_count_from_one_and_products_from_zero():
    assert picked("beams", beam="1,3~4")[0] == [0, 2, 3]
    assert picked("pols", pol="yy")[0] == picked("pols", pol="1")[0] == [1]


@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ({"spw": "0:3~6500"}, "the data have 0~19"),
        ({"spw": "2"}, "the data have 0~1"),
        ({"spw": "0:9~3"}, "backwards"),
        ({"spw": "0:"}, "no channels"),
        ({"spw": "0:1,5~7"}, "the data have 0~1"),
        ({"spw": "*:1420~1421MHz"}, "the data have 800~909MHz"),
        ({"beam": "99"}, "the data have 1~4"),
        ({"beam": "0~3"}, "the data have 1~4"),
        ({"beam": "1-3"}, "1~8,12"),
        ({"scan": "3"}, "the data have 1,5"),
        ({"scan": ","}, "empty"),
        ({"spw": ";"}, "empty|cannot read"),
        ({"pol": "RR"}, "'XX', 'YY'"),
        ({"field": "0"}, "both a name and a number"),
        ({"timerange": "10:00:00~11:00:00"}, "the data have 2016/09/15/23:55:00.000~"),
        ({"timerange": "23:58:00~00:02:00"}, "give the date of its end"),
        ({"scan": "1", "spw": "1"}, "no data match spw=1 scan=1"),
    ],
)
def test_a_bad_selection_gives_the_valid_range(selection, cause):
    with pytest.raises(TaskError, match=cause):
        select(Selection(**selection), LAYOUTS)


@given(st.sets(st.integers(0, 19), min_size=1))
def test_any_set_of_channels_can_be_written_and_is_cut_into_adjacent_runs(channels):
    pick = select(Selection(spw="0:" + terms.compact(channels).replace(",", ";")), LAYOUTS)[0]
    runs = [range(20)[piece.channels] for piece in pick.pieces()]
    assert [channel for run in runs for channel in run] == sorted(channels)
    assert len(runs) == len({channel for channel in channels if channel - 1 not in channels})


@given(
    st.sampled_from(["spw", "scan", "beam", "pol", "field", "timerange"]),
    st.lists(st.sampled_from([*"0129~:;,*<>!^+/. e=", "MHz", "23:56", "9999/12/31", "9" * 30]), max_size=8),
)
def test_any_text_selects_something_or_is_refused_cleanly(name, parts):
    with suppress(TaskError):
        assert any(select(Selection(**{name: "".join(parts)}), LAYOUTS))


@pytest.mark.parametrize("terms", [{"scan": "7~8"}, {"field": "F7,F8"}, {"timerange": "12:07:00~12:08:10"}])
def test_a_selector_looks_only_at_the_blocks_that_a_selection_may_touch(terms):
    layouts = [
        make_layout((1, 1, 4, 8), scan=n, field=f"F{n}", mjd=57646.5 + (60 * n + np.arange(4)) / 86400)
        for n in range(50)
    ]
    picks = Selector(layouts).picks(Selection(spw="0:2~3", **terms))
    assert {number: pick.index for number, pick in picks.items()} == dict.fromkeys((7, 8), np.s_[0:1, 0:1, 0:4, 2:4])
