"""What `signal_loss` costs beside `reduce`, and how its linear injection agrees with the full one.

python tests/benchmarks/mocks.py [cost] [agreement]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from parkes_im import read_transfer, tasks

SURVEY = "infiles=night.?.sdfits", "width=20", "split=day", "workers=1", "overwrite=true"


def run(folder, *words):
    """In a process of its own, as a user would."""
    command = [sys.executable, "-m", "parkes_im", *words, *SURVEY]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    assert not status, command
    print(f"{' '.join(words)}: {used.ru_utime + used.ru_stime:.1f} CPU s, {used.ru_maxrss / 1e6:.2f} GB", flush=True)


def cost(folder):
    run(folder, "reduce", "outfile=survey")
    run(folder, "signal_loss", "outfile=loss.fits", "nmocks=100")


def agreement(folder):
    for how in ("linear", "full"):
        run(folder, "signal_loss", f"outfile={how}.fits", "nmocks=3", f"injection={how}")
    for linear, full in zip(*(read_transfer(folder / f"{how}.fits") for how in ("linear", "full")), strict=True):
        if linear.kind != "pk2d":
            ratio = linear.value / full.value
            print(f"{linear.kind}: T is {linear.value.round(2)}, and over the full one's {ratio.round(3)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        tasks.simulate(Path(temporary, "night.sdfits"), epochs=2, truth="cl", workers=1)
        for name in sys.argv[1:] or ("cost", "agreement"):
            {"cost": cost, "agreement": agreement}[name](Path(temporary))
