import csv

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import assess_inpaint

SHAPE = (3, 1, 64, 128)
QUICK = {"models": "statistical", "classical": "mean", "fractions": "0.1,0.3", "workers": 1}


def write(path, under=0.0, mark="flagged"):
    """Unit noise on a slope whose RMS about its mean is 5. The first beam is dead."""
    data = 100 + np.linspace(-1, 1, SHAPE[-1]) * 5 * 3**0.5 + np.random.default_rng(0).normal(size=SHAPE)
    gaps = np.zeros(SHAPE, bool)
    gaps[0] = gaps[..., 10:30, 54:74] = True
    create(path, [make_scan(np.where(gaps, under, data).astype("f4"), **{mark: gaps})], marks=True)
    return path


def test_the_errors_are_those_that_theory_gives(tmp_path):
    summary = assess_inpaint(
        write(tmp_path / "a.sdfits"), tmp_path / "scores", classical="mean,interpolation,dpss,svd", fractions="0.2,0.4"
    )
    errors = summary["error"]
    assert [errors[name] for name in ("default", "statistical", "dpss")] == pytest.approx([1, 1, 1], abs=0.06)
    assert errors["mean"] == pytest.approx(np.hypot(5, 1), rel=0.15)
    assert 1.1 < errors["interpolation"] < 2**0.5  # a line between two samples has 1/2 to 1 of their variance
    assert list(errors)[-2:] == ["interpolation", "mean"]

    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["error"]) for row in rows] == [row["error"] for row in summary["scores"]]
    assert {row["waterfalls"] for row in rows} == {"2"}
    less, more = summary["scores"][:2]
    assert 0.15 < less["flagged"] < more["flagged"] < 0.45
    assert less["cm_cu"] == pytest.approx(1, abs=2e-3)
    assert less["psnr"] == pytest.approx(20 * np.log10(10 * 3**0.5 / (1 - less["flagged"]) ** 0.5), abs=1)
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")


def test_neither_flagged_nor_restored_values_nor_the_cores_change_the_scores(tmp_path):
    cases = [(0.0, "flagged", 1), (1e30, "flagged", 2), (np.nan, "flagged", 1), (7.0, "restored", 1)]
    first, *others = (
        assess_inpaint(write(tmp_path / f"{n}.sdfits", under, mark), tmp_path / str(n), **QUICK | {"workers": workers})
        for n, (under, mark, workers) in enumerate(cases)
    )
    assert all(other["scores"] == first["scores"] for other in others)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"beam": "1"}, "no waterfall can be scored"),
        ({"spw": "0:0~9"}, "no waterfall can be scored"),
        ({"models": "absent.safetensors"}, "no such model file"),
        ({"models": "", "classical": ""}, "at least one"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, given, message):
    with pytest.raises(TaskError, match=message):
        assess_inpaint(write(tmp_path / "a.sdfits"), tmp_path / "scores", **QUICK | given)
    assert [path.name for path in tmp_path.iterdir()] == ["a.sdfits"]
