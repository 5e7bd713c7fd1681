import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import flagdata, listobs


@pytest.fixture
def marked(tmp_path):
    """One waterfall with channel 1 flagged, channel 2 restored and channel 3 NaN."""
    data, channel = np.ones((4, 8), "f4"), np.arange(8)
    data[:, 3] = np.nan
    create(tmp_path / "marked.sdfits", [make_scan(data, channel == 1, channel == 2)])
    return tmp_path / "marked.sdfits"


@pytest.mark.parametrize(
    ("parameters", "flagged", "restored"),
    [
        ({"spw": "0:4~7^3"}, [1, 3, 4, 7], [2]),
        ({"mode": "restored"}, [1, 2, 3], []),
        ({"mode": "restored", "spw": "0:4~7"}, [1, 3], [2]),
        ({"mode": "unflag"}, [3], [2]),
    ],
)
def test_modes(marked, tmp_path, read_scans, parameters, flagged, restored):
    summary = flagdata(marked, tmp_path / "out.sdfits", **parameters)
    (scan,) = read_scans(tmp_path / "out.sdfits")
    assert np.flatnonzero(scan.flagged.any((0, 1, 2))).tolist() == flagged
    assert np.flatnonzero(scan.restored.any((0, 1, 2))).tolist() == restored
    assert summary["flagged"] == 4 * len(flagged)
    np.testing.assert_array_equal(scan.data, read_scans(marked)[0].data)


def test_an_unflagged_fill_does_not_pass_for_a_measurement(marked, tmp_path):
    flagdata(marked, tmp_path / "a.sdfits", mode="restored")
    flagdata(tmp_path / "a.sdfits", tmp_path / "b.sdfits", mode="unflag")
    assert flagdata(tmp_path / "b.sdfits", mode="summary")["restored"] == 4


@pytest.mark.parametrize(
    "text",
    [
        "scan='1' beam='2' reason='dead'\nspw='0:0~3' pol='XX' reason='GPS'\nmode='unflag' scan='2' beam='3'\n",
        "\ufeff# Zoë's list\r\n\r\n scan = 1, beam = 2  # died\r\n"
        'mode="manual" antenna="" SPW=\u201c0:0~1; 2~3\u201d\tcorrelation=xx reason=\'a=b # c\'\r\n'
        "mode=unflag field=F1 beam=3",
    ],
)
def test_every_command_of_a_list_applies_in_order(noise_file, tmp_path, read_scans, text):
    (tmp_path / "flags.txt").write_bytes(text.encode())
    flagdata(noise_file, tmp_path / "out.sdfits", mode="list", inpfile=tmp_path / "flags.txt")
    expected = np.zeros((2, 3, 2, 20, 32), bool)
    expected[0, 1] = expected[:, :, 0, :, :4] = True
    expected[1, 2] = False
    np.testing.assert_array_equal([scan.flagged for scan in read_scans(tmp_path / "out.sdfits")], expected)
    summary = flagdata(tmp_path / "out.sdfits", mode="summary", spw="0:2~9")
    assert (summary["flagged"], summary["total"]) == (expected[..., 2:10].sum(), expected[..., 2:10].size)
    assert summary["beam"]["2"]["flagged"] == expected[:, 1, ..., 2:10].sum()
    assert summary["pol"]["YY"]["fraction"] == pytest.approx(1 / 6)


def test_a_list_is_confined_by_reason_and_by_the_selection(noise_file, tmp_path):
    (tmp_path / "flags.txt").write_text("beam=1 reason=GPS\nbeam=2 reason=Sun")
    summary = flagdata(
        noise_file, tmp_path / "o.fits", mode="list", inpfile=tmp_path / "flags.txt", reason="gps", scan=2
    )
    assert summary["fraction"] == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("beam=99", "the data have 1~3"),
        ("scna=1", "did you mean scan"),
        ("mode=clip", "cannot hold mode=clip"),
        ("reason='oops'", "no selection"),
        ("scan=1 scan=2", "twice"),
        ("beam=1 reason='x' scan:2", "cannot read"),
        ("800~801MHz", "cannot read"),
    ],
)
def test_a_doubtful_command_stops_the_task_and_names_its_line(noise_file, tmp_path, line, cause):
    (tmp_path / "flags.txt").write_text(f"scan=1\n{line}")
    with pytest.raises(TaskError, match=f"flags.txt, line 2: .*{cause}"):
        flagdata(noise_file, tmp_path / "out.sdfits", mode="list", inpfile=tmp_path / "flags.txt")
    assert not (tmp_path / "out.sdfits").exists()


def test_the_list_is_an_input_too(noise_file, tmp_path):
    (tmp_path / "flags.txt").write_text("scan=1")
    with pytest.raises(TaskError, match="never changes its input"):
        flagdata(noise_file, tmp_path / "flags.txt", mode="list", inpfile=tmp_path / "flags.txt", overwrite=True)


def test_the_call_goes_into_the_history(noise_file, tmp_path):
    flagdata(noise_file, tmp_path / "out.sdfits", beam="1~2")
    line = listobs(tmp_path / "out.sdfits")["history"][-1]["line"]
    assert " flagdata infile=" in line
    assert "beam='1~2'" in line
