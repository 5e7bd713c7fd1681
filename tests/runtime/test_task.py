import inspect
import json
import pickle
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from astropy import units as u

from parkes_im.errors import TaskError
from parkes_im.runtime.call import has_run, history
from parkes_im.runtime.kinds import Angle, Count, Duration, Fraction, Frequency, Positive
from parkes_im.runtime.task import jsonable, task
from parkes_im.selection import Selection


@task
def echo(
    infiles: tuple[Path, ...] = (),
    *,
    mode: Literal["fast", "none"] = "fast",
    size: Count = 3,
    share: Fraction = 0.5,
    level: Positive | None = None,
    fwhm: Angle = 1.0,
    start: Frequency | None = None,
    cycle: Duration = 4.5,
    shape: tuple[int, int] = (1, 1),
    loud: bool = False,
    selection: Selection,
):
    """Return the values.

    Parameters
    ----------
    mode, size, share, level, fwhm, start, cycle, shape, loud
        Anything.
    """
    return locals() | {"history": history()}


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("mode", "'NONE'", "none"),
        ("size", "1e3", 1000),
        ("size", np.int64(7), 7),
        ("level", "None", None),
        ("fwhm", "30arcmin", 0.5),
        ("fwhm", "30'", 0.5),
        ("fwhm", 1800 * u.arcsec, 0.5),
        ("start", "0.8 ghz", 8e8),
        ("cycle", "2min", 120),
        ("cycle", 3, 3),
        ("shape", "[4, 5]", [4, 5]),
        ("shape", np.array([4, 5]), [4, 5]),
        ("loud", "T", True),
        ("loud", "False", False),
    ],
)
def test_values_are_converted(name, typed, value):
    assert echo(**{name: typed})[name] == value


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("mode", "slow", "one of fast, none"),
        ("size", "2.5", "whole number"),
        ("size", 0, "at least 1"),
        ("size", True, "must be a number"),
        ("share", "40", "at most 1"),
        ("share", "0,4", "must be a number"),
        ("level", "nan", "finite"),
        ("level", 0, "above zero"),
        ("fwhm", 22.3, "units deg, arcmin"),
        ("start", "800", "units Hz"),
        ("start", "800deg", "units Hz"),
        ("shape", "4", "needs 2 values"),
        ("loud", "maybe", "one of true, false"),
        ("sise", 1, "did you mean size"),
    ],
)
def test_bad_values_name_the_parameter_and_the_cause(name, typed, cause):
    with pytest.raises(TaskError, match=f"{name}.*{cause}"):
        echo(**{name: typed})


def test_lists_of_files_take_patterns_and_odd_names(tmp_path):
    paths = [tmp_path / name for name in ("a.fits", "b [1], é.fits")]
    for path in paths:
        path.touch()
    assert echo(f"{tmp_path}/*.fits")["infiles"] == echo(paths)["infiles"] == list(map(str, paths))
    assert echo(str(paths[1]))["infiles"] == [str(paths[1])]
    with pytest.raises(TaskError, match="twice"):
        echo(f"{paths[0]},{tmp_path}/a.*")
    with pytest.raises(TaskError, match=r"\*\.ms: No such file"):
        echo(f"{tmp_path}/*.ms")


def test_selection_is_expanded_and_does_not_outlive_a_call():
    assert "timerange" in inspect.signature(echo).parameters
    assert echo(scan=[1, 2], beam=3)["selection"]["scan"] == "1,2"
    assert not Selection(**echo()["selection"])


def test_history_is_one_ascii_line_that_names_the_task():
    line = echo(field="Véla\n bandpass", size=5)["history"]
    assert line.isascii()
    assert line.isprintable()
    assert "size=5" in line
    assert has_run("echo", [line])
    assert not has_run("bandpass", [line])


def test_summaries_are_strict_json():
    summary = {1: np.array([1, np.nan], "f4"), "path": Path("a"), "flag": np.True_}
    assert json.dumps(jsonable(summary)) == '{"1": [1.0, null], "path": "a", "flag": true}'


def test_a_parameter_needs_a_description():
    def bare(depth: int = 1):
        """Nothing."""

    with pytest.raises(TypeError, match="does not describe depth"):
        task(bare)


def test_a_task_is_the_function_even_after_its_file_is_imported():
    import parkes_im.tasks.listobs
    from parkes_im.tasks import listobs

    assert parkes_im.tasks.listobs is listobs is pickle.loads(pickle.dumps(listobs))
    assert callable(listobs)
