"""The last commit, installed as a user would, runs outside the checkout. The dependencies are borrowed from here."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_chain_runs_from_an_installed_copy(tmp_path, route):
    home, source = tmp_path / "environment", f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    if route == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "--python", home / "bin/python", "install", "--no-deps", source], check=True)
    (site,) = home.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert not (site / "tasks").exists()

    def run(program, *words):
        bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.check_output([home / "bin" / program, *words], cwd=tmp_path, env=bare, text=True)

    assert run("python", "-c", "import parkes_im.tasks as t; print(t.__file__)").startswith(str(site))
    run("parkes-im", "simulate", "outfile=raw.sdfits", "nbeam=6", "ncycle=96", "nchan=64", "nscan=2", "truth=cl")
    assert json.loads(run("flagdata_sigma", "infile=raw.sdfits", "outfile=flagged.sdfits", "--json"))["added"] > 0.1
    summary = json.loads(run("parkes-im", "reduce", "infiles=raw.sdfits", "outfile=survey", "width=8", "--json"))
    assert summary["restore"]["restored"] > 0.1
    assert summary["bands"]
    assert "data:image/png" in (tmp_path / "survey.html").read_text("utf-8")
