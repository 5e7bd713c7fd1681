import json
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from parkes_im import shell, tasks
from parkes_im.cli import reference
from parkes_im.cli.main import MAIN_TASKS
from parkes_im.runtime import display

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def test_the_three_ways_of_calling_agree(cli, noise_file):
    expected = tasks.listobs(noise_file, beam="1~2")
    assert expected["beams"] == [1, 2]
    assert json.loads(cli("listobs", f"infile={noise_file}", "beam=1~2", "--json").stdout) == expected
    assert json.loads(cli("listobs", "--json", "--infile", noise_file, "--joinscans", "beam=1~2").stdout) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("listob", "did you mean listobs"),
        ("listobs", "needs infile="),
        ("listobs infile=absent.fits", "absent.fits: No such file"),
        ("listobs infile = a.fits", "no blanks around the ="),
        ("listobs scan=1 scan=2", "more than once"),
        ("listobs --infil a.fits", "--infile"),
        ("go absent.txt", "absent.txt: No such file"),
    ],
)
def test_a_failure_is_one_line(cli, line, cause):
    done = cli(*line.split())
    assert done.returncode
    assert not done.stdout
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr


@pytest.mark.parametrize("name", tasks.__all__)
def test_help_has_examples_that_parse(cli, name):
    examples = shell.find(name).examples.replace("\\\n", " ").splitlines()
    ours = [shlex.split(line, comments=True)[1:] for line in examples if line.startswith(f"parkes-im {name} ")]
    assert ours
    assert f"parkes-im {name} " in cli(name, "--help").stdout.partition("Examples:")[2]
    for words in ours:
        assert "--params" in words or not cli(*words, "--inp").stderr


def test_declarations_load_nothing_heavy(python):
    done = python("import sys; from parkes_im.tasks import *; import parkes_im.cli.main; print(*sys.modules)")
    assert "parkes_im.tasks.fgremove" in done.stdout
    assert not {"numpy", "astropy", "torch", "casacore", "casatools"} & set(done.stdout.split())


@pytest.mark.parametrize("name", MAIN_TASKS)
def test_main_tasks_are_commands(name):
    assert subprocess.check_output([BIN / name, "--help"], text=True).startswith(f"Usage: {name} name=value")


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("parkes-im listo", "listobs"),
        ("parkes-im flagdata time", "timerange="),
        ("parkes-im flagdata infile = a mode = un", "unflag"),
        ("parkes-im flagdata mode = list inp", "inpfile="),
        ("parkes-im flagdata --mode su", "summary"),
        ("fgremove method = po", "poly"),
    ],
)
def test_bash_completes(cli, words, offered):
    program = words.split()[0]
    script = f"""{cli("completion", "bash").stdout}
        PATH={shlex.quote(str(BIN))}:$PATH; COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}
        $(complete -p {program} | awk '{{print $(NF-1)}}') {program}; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.strip() == offered


def test_generated_files_are_current():
    stale = [str(path) for path, text in reference.files().items() if (ROOT / path).read_text("utf-8") != text]
    assert not stale, "run make docs"


def test_header_text_cannot_drive_the_terminal():
    assert list(display.lines({"field": "\x1b[2J"})) == ["field: \\x1b[2J"]


@pytest.mark.parametrize(
    ("error", "status", "words"), [(EOFError("ran out"), 1, "ran out"), (KeyboardInterrupt, 130, "interrupted")]
)
def test_only_an_interrupt_is_reported_as_one(cli, noise_file, monkeypatch, error, status, words):
    monkeypatch.setattr(tasks.listobs, "function", Mock(side_effect=error))
    done = cli("listobs", f"infile={noise_file}")
    assert done.returncode == status
    assert words in done.stderr
