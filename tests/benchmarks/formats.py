"""The cost of reading and rewriting an hour of the Parkes survey in each format: python tests/benchmarks/formats.py"""

import runpy
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from parkes_im.formats.spectra import create, open_spectra
from parkes_im.process import tune
from parkes_im.scan import Scan, make_scan

SHAPE = 16, 2, 800, 1080
REPEATS = 3


def write_hour(path, format):
    data, flagged = np.random.default_rng(0).random(SHAPE, "f4"), np.zeros(SHAPE, bool)
    flagged[..., ::13] = flagged[:, :, ::17] = True
    if format == "sdhdf":
        make_sdhdf = runpy.run_path(Path(__file__).parents[1] / "formats/conftest.py")["make_sdhdf"]
        make_sdhdf(path, data.swapaxes(1, 2), flags=flagged[:, 0])
    else:
        create(path, [make_scan(data, flagged)], format, marks=False)


def read(path, _):
    with open_spectra(path) as spectra:
        for layout in spectra.layouts:
            spectra.read(layout)


def rewrite(path, destination, marks=False):
    """With `marks`, every flagged sample becomes a fill."""
    with open_spectra(path) as spectra, spectra.edit(destination, marks=marks) as editor:
        for layout in spectra.layouts:
            scan = spectra.read(layout)
            scan.data[..., ::13] = 0
            editor.write(Scan(layout, scan.data, scan.restored, scan.flagged) if marks else scan)


def copy(path, destination):
    (shutil.copytree if path.is_dir() else shutil.copyfile)(path, destination)


def seconds(action, path):
    """The least processor time of several runs, with the input in the page cache."""
    times = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            action(path, Path(folder, "out"))
            times.append(time.process_time() - start)
    return min(times)


def main():
    tune()
    actions = {
        "Read": read,
        "Read and rewrite": rewrite,
        "With new marks": lambda *paths: rewrite(*paths, marks=True),
        "A plain copy": copy,
    }
    print("| Format |", " | ".join(actions), "|")
    for format in ("atnf", "gbt", "ms", "sdhdf"):
        with tempfile.TemporaryDirectory() as folder:
            write_hour(path := Path(folder, "hour"), format)
            print(f"| {format} |", " | ".join(f"{seconds(action, path):.2f} s" for action in actions.values()), "|")


if __name__ == "__main__":
    main()
