import signal
from pathlib import Path

import pytest

from parkes_im.errors import TaskError
from parkes_im.runtime.output import staged, staged_all
from parkes_im.tasks import flagdata

# Stops a rewrite between its first block and its second.
INTERRUPTED = """
import os, sys
from parkes_im.pipeline.hand_flags import Marks
from parkes_im.cli.main import run

def stop(self, scan):
    if scan.layout.scan == 2:
        os.kill(os.getpid(), int(sys.argv[1]))
    return scan

Marks.__call__ = stop
run(sys.argv[2:])
"""
DISK_FULL = """
import resource, sys
from parkes_im.cli.main import run
resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
run(sys.argv[1:])
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def make_table(path, **files):
    path.mkdir()
    for name, text in {"table.dat": "", **files}.items():
        (path / name).write_text(text)


@pytest.fixture
def earlier(noise_file):
    path = noise_file.with_name("out.sdfits")
    path.write_text("an earlier output")
    return path


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_everything_as_it_was(python, noise_file, earlier, number):
    before = contents(earlier.parent)
    done = python(INTERRUPTED, int(number), "flagdata", f"infile={noise_file}", f"outfile={earlier}", "--overwrite")
    assert done.returncode == 130
    assert done.stderr.strip() == "error: interrupted; no unfinished output was kept"
    assert contents(earlier.parent) == before


def test_a_kill_leaves_the_earlier_output_and_the_next_run_tidies_up(python, noise_file, earlier):
    before = contents(earlier.parent)
    done = python(INTERRUPTED, 9, "flagdata", f"infile={noise_file}", f"outfile={earlier}", "--overwrite")
    assert done.returncode == -9
    assert before.items() < contents(earlier.parent).items()
    flagdata(noise_file, earlier, overwrite=True)
    assert contents(earlier.parent).keys() == before.keys()


def test_a_full_disk_names_the_output(python, noise_file, earlier):
    before = contents(earlier.parent)
    done = python(DISK_FULL, "flagdata", f"infile={noise_file}", f"outfile={earlier}", "--overwrite")
    assert (done.returncode, done.stderr) == (1, f"error: {earlier}: File too large\n")
    assert contents(earlier.parent) == before


def test_an_existing_output_is_refused_without_a_prompt(python, noise_file, earlier):
    done = python("import parkes_im.__main__", "flagdata", f"infile={noise_file}", f"outfile={earlier}")
    assert (done.returncode, done.stderr) == (1, f"error: {earlier}: exists; give overwrite=true to replace it\n")
    assert earlier.read_text() == "an earlier output"


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_the_input_is_refused_under_any_name(noise_file, link):
    alias, before = noise_file.with_name("alias.sdfits"), noise_file.read_bytes()
    if link:
        link(alias, noise_file)
    with pytest.raises(TaskError, match="never changes its input"):
        flagdata(noise_file, alias if link else noise_file, overwrite=True)
    assert noise_file.read_bytes() == before


def test_nothing_is_written_inside_an_input_table(tmp_path):
    make_table(tmp_path / "a.ms")
    with (
        pytest.raises(TaskError, match="overlaps"),
        staged(tmp_path / "a.ms/b", overwrite=True, inputs=[tmp_path / "a.ms"]),
    ):
        pass


def test_odd_and_read_only_paths_work(noise_file, tmp_path):
    source = noise_file.rename(tmp_path / "été [1] = a.sdfits")
    source.chmod(0o444)
    target = tmp_path / "new folder" / "Zoë's * copy.sdfits"
    assert flagdata(source, target, beam=1)["fraction"] == pytest.approx(1 / 3)
    assert target.stat().st_mode & 0o200


def test_a_table_is_replaced_whole(tmp_path):
    make_table(tmp_path / "a.ms", old="")
    with staged(tmp_path / "a.ms", overwrite=True) as draft:
        make_table(draft, new="")
    assert set(contents(tmp_path)) == {"a.ms/table.dat", "a.ms/new"}


def test_other_files_in_a_folder_survive(tmp_path):
    (tmp_path / "thesis.tex").write_text("years")
    with pytest.raises(TaskError, match="folder of other files"), staged(tmp_path, overwrite=True) as draft:
        make_table(draft)
    with staged(tmp_path, overwrite=True) as draft:
        draft.mkdir()
        (draft / "map").write_text("new")
    assert contents(tmp_path) == {"thesis.tex": b"years", "map": b"new"}


def test_files_of_a_prefix_appear_together_or_not_at_all(tmp_path):
    paths = [tmp_path / "p.cube", tmp_path / "p.cl"]

    def write(text, count, fail=False):
        with staged_all(paths, overwrite=True) as drafts:
            for draft in drafts[:count]:
                draft.write_text(text)
            if fail:
                raise TaskError(f"{drafts[1]}: no good")

    write("first", 2)
    with pytest.raises(TaskError, match=f"^{paths[1]}: no good"):
        write("second", 1, fail=True)
    assert contents(tmp_path) == {"p.cube": b"first", "p.cl": b"first"}
    write("third", 1)
    assert contents(tmp_path) == {"p.cube": b"third"}
