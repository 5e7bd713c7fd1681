"""What every task promises: bad input and bad luck end in one clear line, and nothing is lost."""

import gzip
import pickle
import re
import resource
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from parkes_im import shell, tasks
from parkes_im.runtime import output

pytestmark = pytest.mark.filterwarnings("ignore:File may have been truncated", "ignore:loadtxt")

SMALL = "nbeam=4 npol=1 ncycle=40 nchan=48 nscan=1 cycletime=18 truth=cl flagrfi=true"
CHAIN = "model=statistical check=none width=6 nmodes=1"
# Each task's output name and the settings that make it quick.
CALLS = {
    "assess_inpaint": ("scores", "models=statistical classical=mean fractions=0.1 nwaterfalls=1"),
    "bandpass": ("out.sdfits", ""),
    "convert": ("out.fits", "format=gbt"),
    "extract_patches": ("out.h5", "size=16"),
    "fgremove": ("out.sdfits", ""),
    "flagdata": ("out.sdfits", "beam=1"),
    "flagdata_sigma": ("out.sdfits", ""),
    "imaging_cl": ("out", "width=6"),
    "inpaint_spectra": ("out.sdfits", "check=none"),
    "listobs": ("", ""),
    "plotdata": ("out.png", ""),
    "power_spectrum": ("out", ""),
    "reduce": ("out", f"{CHAIN} keepwork=false"),
    "signal_loss": ("out.fits", f"{CHAIN} nmocks=2"),
    "simulate": ("out.sdfits", SMALL),
    "stack": ("out", ""),
    "train_inpaint": ("out.safetensors", "arch=regular width=2 batchsize=2 nvalid=2 niter=1 workers=0 device=cpu"),
}
OF_CUBES = ("power_spectrum", "stack")
WRITERS = [name for name, (outfile, _) in CALLS.items() if outfile]
# What makes a task read one of its other inputs.
COMPANIONS = {
    "inpfile": "mode=list beam=",
    "calfile": "calposition=9h18m06s,-12d05m44s fluxdensity=70",
    "randoms": "cross={bad}",
    "maps": "nutable={bad}",
    "nutable": "maps={bad}",
}
MODELS = [
    *((name, "model") for name in ("inpaint_spectra", "reduce", "signal_loss")),
    ("assess_inpaint", "models"),
    ("train_inpaint", "init"),
]
INPUTS = [(name, p.name) for name in CALLS for p in shell.find(name).parameters.values() if p.kind.is_input]


def test_no_task_is_left_out():
    # One reads no file, and its folder is a store of results. The other's inputs are tried in tests/fast.
    assert set(tasks.__all__) - set(CALLS) == {"reproduce", "importfast"}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Gzipped, read-only, and awkwardly named."""
    folder = tmp_path_factory.mktemp("Zoë's data")
    tasks.simulate(folder / "plain.sdfits", galaxies=1e-4, **dict(word.split("=") for word in SMALL.split()))
    tasks.imaging_cl(folder / "plain.sdfits", folder / "carte", width=6, workers=1)
    (folder / "nuit d'été [1].sdfits.gz").write_bytes(gzip.compress((folder / "plain.sdfits").read_bytes()))
    tasks.extract_patches(folder / "plain.sdfits", folder / "données 1.h5", size=16)
    for path in folder.iterdir():
        path.chmod(0o444)
    return folder


@pytest.fixture
def call(cli, sources, monkeypatch):
    """Run a task with no network, and check that its inputs are as they were."""

    def refuse(*args):
        pytest.fail("a task used the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)

    def run(name, folder, **changes):
        (outfile, words), before = CALLS[name], contents(sources)
        source = sources / ("données 1.h5" if name == "train_inpaint" else "nuit d'été [1].sdfits.gz")
        given = {"infile": source, "infiles": source, "outfile": folder / outfile, "workers": 1, "overwrite": True}
        if name in OF_CUBES:
            given |= {"infiles": sources / "carte.healpix.fits"}
            given |= {"cross": sources / "plain.galaxies.fits", "randoms": sources / "plain.randoms.fits"}
        given = {key: value for key, value in given.items() if key in shell.find(name).parameters}
        given |= dict(word.split("=") for word in words.split()) | changes
        done = cli(name, *(f"{key}={value}" for key, value in given.items()))
        assert contents(sources) == before
        return done

    return run


@pytest.fixture
def earlier(name, call, tmp_path, tmp_path_factory, made={}):  # noqa: B006
    """A folder with the task's outputs in it."""
    if name not in made:
        folder = tmp_path_factory.mktemp("résultats 1") / "new folder"
        done = call(name, folder)
        assert done.returncode == 0, done.stderr
        made[name] = folder
    return Path(shutil.copytree(made[name], tmp_path / "résultats 2"))


def contents(folder):
    """Every file but those of work in progress, which a second run goes on from."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not re.search(r"\.work/|safetensors\.", name)}


def assert_refused(done, cause, status=1):
    assert done.returncode == status, done.stderr
    assert re.match(rf"error: .*{cause}", done.stderr.splitlines()[-1]), done.stderr
    assert "unexpected" not in done.stderr
    assert "Traceback" not in done.stderr


def damaged(whole):
    at = whole.rindex(b"NAXIS2  =") + 10
    yield b""
    yield whole[: len(whole) // 2]
    yield gzip.compress(whole)[:5000]
    yield b"<html><body>404 Not Found</body></html>\n"
    yield np.random.default_rng(0).bytes(9000)
    yield whole[:at] + b"%20d" % 10**15 + whole[at + 20 :]


@pytest.mark.parametrize(("name", "parameter"), INPUTS + MODELS)
def test_a_damaged_or_foreign_input_is_named(call, sources, tmp_path, name, parameter):
    bad = tmp_path / "bad.fits"
    others = dict(word.format(bad=bad).split("=") for word in COMPANIONS.get(parameter, "").split())
    kinds = list(damaged((sources / "plain.sdfits").read_bytes()))
    if (name, parameter) in MODELS:
        kinds += [pickle.dumps({"weights": 1}), (sources / "données 1.h5").read_bytes()]
        others |= {"arch": "", "width": ""} if parameter == "init" else {}
    if name == "train_inpaint":
        kinds += [(sources / "données 1.h5").read_bytes()[:-1000], (sources / "plain.sdfits").read_bytes()]
    for content in kinds:
        bad.write_bytes(content)
        assert_refused(call(name, tmp_path, **others | {parameter: bad}), r"bad\.fits")
        assert contents(tmp_path) == {"bad.fits": content}


@pytest.mark.parametrize("name", WRITERS)
def test_an_earlier_output_is_not_replaced_unasked(call, earlier, name):
    before = contents(earlier)
    assert before
    assert_refused(call(name, earlier, overwrite=False), "exists")
    assert contents(earlier) == before


@pytest.mark.parametrize("name", WRITERS)
def test_no_output_replaces_an_input(call, earlier, sources, name):
    parameter = next(p.name for p in shell.find(name).parameters.values() if p.kind.is_input)
    for path in [path for path in earlier.iterdir() if path.is_file()]:
        shutil.copyfile(sources / ("données 1.h5" if name == "train_inpaint" else "plain.sdfits"), path)
        before = contents(earlier)
        assert_refused(call(name, earlier, **{parameter: path}), "never changes its input")
        assert contents(earlier) == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_kill_or_ctrl_c_while_writing_leaves_the_earlier_output(call, earlier, monkeypatch, name):
    for path in filter(Path.is_file, earlier.iterdir()):
        if not path.name.endswith(".truth.fits"):  # simulate replaces only a truth that it can tell is its own
            path.write_text("an earlier output")
    before, commit, at_kill = contents(earlier), output._commit, {}

    def stop(moves):
        if not any(str(target.relative_to(earlier)) in before for _, target in moves):
            return commit(moves)
        at_kill.update(contents(earlier))
        raise KeyboardInterrupt

    monkeypatch.setattr(output, "_commit", stop)
    assert_refused(call(name, earlier), "interrupted", 130)
    assert {path: content for path, content in at_kill.items() if not path.startswith(".")} == before
    assert contents(earlier) == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_earlier_output(call, earlier, sources, name):
    before, limits = contents(earlier), resource.getrlimit(resource.RLIMIT_FSIZE)
    plain = {key: sources / "plain.sdfits" for key in ("infile", "infiles") if key in shell.find(name).parameters}
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) // 2, limits[1]))
    try:
        done = call(name, earlier, **{} if name in ("train_inpaint", *OF_CUBES) else plain)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(done, "résultats 2.*(File too large|No space left)")
    assert contents(earlier) == before
