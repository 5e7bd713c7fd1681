import json

import pytest

from parkes_im import shell, tasks
from parkes_im.errors import TaskError

EXPECTED = {"infile": "my scan #2.fits", "spw": "0:1~3;5", "mode": "list", "reason": ("a", "b c"), "overwrite": True}


def values(path, task=None):
    task, given = shell.tget(path, task)
    return {name: str(v) if name == "infile" else v for name, v in task.resolve(given).items() if name in given}


@pytest.mark.parametrize("name", tasks.__all__)
def test_saved_defaults_come_back_as_they_were(tmp_path, name):
    shell.tput(name, tmp_path / "saved")
    task, given = shell.tget(tmp_path / "saved")
    assert task.resolve(given) == shell.find(name).resolve({})


def test_a_run_is_saved_edited_and_run_again(cli, noise_file, tmp_path):
    saved = tmp_path / "listobs.last"
    cli("listobs", f"infile={noise_file}", "beam=1", "--save", saved)
    assert cli("inp", "listobs", "--params", saved).stdout == saved.read_text()
    saved.write_text(saved.read_text().replace("beam = 1", "beam = 2~3"))
    assert shell.go(saved)["beams"] == [2, 3]
    assert json.loads(cli("go", saved, "beam=3", "--json").stdout)["beams"] == [3]


def test_awkward_values_survive_saving(tmp_path):
    shell.tput("flagdata", tmp_path / "saved", **EXPECTED)
    assert EXPECTED.items() <= values(tmp_path / "saved").items()


@pytest.mark.parametrize(
    "text",
    [
        'infile="my scan #2.fits"\nspw=0:1~3;5\nmode=list\nreason=a,b c\noverwrite=true',
        '```yaml\n---\ninfile: "my scan #2.fits"\nspw: 0:1~3;5\nmode: list\nreason: [a, b c]\noverwrite: true\n```',
        "\ufeffinfile = 'my scan #2.fits' # it's here\r\n\r\n  spw : '0:1~3;5'\r\nMODE\t= LIST \r\n"
        "reason = ['a', 'b c']\r\noverwrite = T\r\nscan =\r\n",
        "infile = \u201cmy scan #2.fits\u201d,\rspw = \u20180:1~3;5\u2019,\rmode\u00a0=\u00a0list\r"
        'reason = [\r  a,  # first\r  "b c",\r]\roverwrite = yes',
    ],
)
def test_files_as_people_type_them(tmp_path, text):
    (tmp_path / "typed").write_bytes(text.encode())
    assert values(tmp_path / "typed", "flagdata") == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"scan = 1\nscan = 2", "line 2: scan is given twice"),
        (b"\nmod = list", "line 2: flagdata has no parameter 'mod'; did you mean mode"),
        (b"mode = __import__('os').getcwd()", "line 1: mode=.* must be one of"),
        (b"import os", "line 1: cannot read"),
        (b"infile=a.fits outfile=b.fits", "one parameter a line"),
        (b"infile='a.fits' outfile='b.fits'", "one parameter a line"),
        (b"reason = [a,\nb", "no closing"),
        (b"infile = \xe9t\xe9.fits", "line 1: is not UTF-8"),
        ("scan = 1".encode("utf-16"), "not UTF-8"),
        (b"fileversion = 2", "newer parkes_im"),
        (b"taskname = listobs", "for listobs, not for flagdata"),
        (b"# nothing", "no parameters"),
    ],
)
def test_doubtful_files_are_refused_with_the_line(tmp_path, text, cause):
    (tmp_path / "typed").write_bytes(text)
    with pytest.raises(TaskError, match=cause):
        shell.tget(tmp_path / "typed", "flagdata")


def test_saving_never_replaces_another_kind_of_file(noise_file):
    with pytest.raises(TaskError, match="not a saved set"):
        shell.tput("listobs", noise_file)


def test_signal_loss_takes_the_file_of_reduce_but_not_its_outputs(tmp_path):
    shell.tput("reduce", tmp_path / "saved", infiles="a.fits", outfile="survey", nmodes=6, transfer="loss.fits")
    task, given = shell.tget(tmp_path / "saved", "signal_loss")
    assert task.name == "signal_loss"
    assert task.resolve(given)["nmodes"] == (6,)
    assert not {"outfile", "transfer"} & given.keys()
