import os
import subprocess
import sys

import numpy as np
import pytest

from parkes_im import jit

LOOPS = """
import numpy as np
from parkes_im.jit import compiled

@compiled(inline="always")
def square(x):
    return x * x

@compiled(fastmath={"contract"})
def add_squares(values, total):
    for value in values:
        total[0] += square(value)
    if total[0] > 100:
        raise ValueError("too large")
"""


@pytest.fixture
def load(tmp_path):
    """Each call gives the loop as a new process would find it."""
    source = tmp_path / "loops.py"
    source.write_text(LOOPS)

    def load():
        module = sys.modules["loops"] = type(sys)("loops")
        exec(compile(LOOPS, source, "exec"), module.__dict__)
        return module.add_squares

    yield load
    sys.modules.pop("loops", None)


def total(loop):
    result = np.zeros(1)
    loop(np.array([1.0, 2.0]), result)
    return result[0]


@pytest.mark.parametrize(
    ("suffix", "damage"), [("nbi", b""), ("nbc", b"\x80\x05\x95cut short"), ("nbc", b"cno\nsuch\n.")]
)
def test_a_damaged_cache_heals(load, tmp_path, suffix, damage):
    assert total(load()) == 5
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage)
    assert total(load()) == 5
    healed = file.stat()
    assert healed.st_size > 100
    assert total(load()) == 5
    assert file.stat().st_mtime_ns == healed.st_mtime_ns


def test_a_cache_that_cannot_be_replaced_is_passed_over(load, tmp_path):
    total(load())
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert total(load()) == 5


def test_compiling_is_announced_and_loading_is_not(load, caplog, monkeypatch):
    caplog.set_level("INFO", "parkes_im.jit")
    for _ in range(2):
        monkeypatch.setattr(jit._notice, "given", False)
        total(load())
    assert caplog.text.count("compiling for this machine") == 1


def test_a_loop_that_raises_runs_once(load):
    result = np.zeros(1)
    with pytest.raises(ValueError, match="too large"):
        load()(np.array([11.0]), result)
    assert result[0] == 121


def test_no_folder_need_be_writable(tmp_path):
    (tmp_path / "loops.py").write_text(f"{LOOPS}\nt = np.zeros(1); add_squares(np.arange(3.0), t); print(t[0])")
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # unlike permissions, a file in a folder's place also stops root
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert subprocess.check_output([sys.executable, tmp_path / "loops.py"], env=env, text=True) == "5.0\n"


def test_a_change_to_a_neighbouring_module_is_compiled_in(tmp_path):
    main = "from limits import TOP\nfrom parkes_im.jit import compiled\nprint(compiled()(lambda: TOP)())"
    (tmp_path / "main.py").write_text(main)
    for value in ("1", "22"):
        (tmp_path / "limits.py").write_text(f"TOP = {value}")
        assert subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True).strip() == value
