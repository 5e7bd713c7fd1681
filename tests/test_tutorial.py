"""The tutorial's script, run as it is printed on the example data."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from parkes_im import tasks

ROOT = Path(__file__).parents[1]


def test_the_script_detects_the_hi_under_foregrounds_a_million_times_stronger(tmp_path, monkeypatch):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    (tmp_path / "example_data").symlink_to(ROOT / "example_data")
    monkeypatch.chdir(tmp_path)
    exec(script, {})
    found, true = (fits.getdata(path, "CL")[1:3] for path in ("work/hi.cl.fits", "example_data/night.truth.fits"))
    assert np.array_equal(found["ELL_MIN"], true["ELL_MIN"])
    assert np.linalg.norm(found["CL"].clip(0) / found["CL_ERR"]) > 3
    assert 0.1 < np.mean(found["CL"] / true["CL"]) < 1
    assert fits.getdata("work/sky.cl.fits", "CL")["CL"][0] > 1e6 * found["CL"].max()
    assert Path("work/cl.png").stat().st_size


def test_the_last_command_gives_the_amplitude_that_is_printed_and_the_true_one(tmp_path, monkeypatch):
    page = (ROOT / "docs/tutorial.md").read_text()
    given = dict(word.split("=", 1) for word in shlex.split(re.search(r"parkes-im reduce (.*)", page)[1]))
    printed = [float(number) for number in re.search(r"Omega_HI b r = (\S+) \+/- (\S+)", page).groups()]
    monkeypatch.chdir(ROOT)
    fit = tasks.reduce(**given | {"outfile": tmp_path / "survey"}, workers=1)["fit"]["pk"]
    assert abs(fit["value"] - 6.95e-4) < 2 * fit["error"]  # 0.142 mK times a bias of 1.25
    assert abs(fit["value"] - printed[0]) < printed[1] / 2
    assert fit["error"] == pytest.approx(printed[1], rel=0.3)
    assert "Null tests" in (tmp_path / "survey.html").read_text("utf-8")


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/foregrounds.md", "example_data/README.md"])
def test_the_shell_commands_name_real_tasks_and_valid_parameters(page):
    commands = re.findall(r"^    parkes-im (.*)", (ROOT / page).read_text(), re.MULTILINE)
    assert commands
    for name, *words in map(shlex.split, commands):
        given = dict(word.split("=", 1) for word in words)
        assert given.keys() <= getattr(tasks, name).resolve(given).keys()
