"""The speed of importfast beside a copy of its input, and what is left of FAST's standing waves after `bandpass`.

python tests/benchmarks/fast.py [speed] [ripple]
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from parkes_im import tasks
from parkes_im.formats.spectra import create
from parkes_im.pipeline.stream import blocks
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import FAST, Survey

RawObservation = runpy.run_path(str(Path(__file__).parents[1] / "fast/raw_night.py"))["RawObservation"]


def settle(paths):
    """Put files on the disk, and out of the page cache."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds(work, inputs, output, disk):
    """The best of three, in wall-clock and in CPU time; from `disk` to disk, or within the page cache."""
    times = []
    for _ in range(3):
        subprocess.run(["rm", "-rf", output], check=True)
        settle(inputs if disk else [])
        start = time.perf_counter(), sum(os.times()[:4])
        work()
        settle([output, *output.rglob("*")] if disk else [])
        times.append((time.perf_counter() - start[0], sum(os.times()[:4]) - start[1]))
    return np.min(times, axis=0)


def speed(folder):
    night, raw = RawObservation(rows=256, nchan=65536, band=(1000e6, 1500e6)), folder / "raw"
    raw.mkdir()
    data, out = night.counts(1), folder / "out"
    paths = [path for beam in range(1, 5) for path in night.write_beam(raw, beam, data, 128)]
    ours = partial(tasks.importfast, paths, out, pointing=night.write_cabin(raw))
    jobs = {
        "cp": partial(subprocess.run, ["cp", "-r", "--reflink=never", raw, out], check=True),
        "importfast": ours,
        "width=4": partial(ours, width=4),
        "format=ms": partial(ours, format="ms"),
    }
    print(f"{sum(path.stat().st_size for path in paths) / 1e9:.2f} GB; seconds of wall clock and CPU")
    for disk in (True, False):
        for name, job in jobs.items():
            print(f"{'disk' if disk else 'cache':6}{name:11}{seconds(job, paths, out, disk).round(2)}", flush=True)


def line_noise(data, measured, cycles):
    """The rms of spectra averaged over `cycles`, about a cubic across the band, in units of one sample's."""
    count = len(data) // cycles * cycles
    total, weight = (
        each[:count].reshape(-1, cycles, data.shape[1]).sum(axis=1) for each in (data * measured, measured)
    )
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, data.shape[1]), 3)
    squares = []
    for mean, root in zip(total / weight.clip(1), np.sqrt(weight), strict=True):
        fit = basis @ np.linalg.lstsq(basis * root[:, None], mean * root)[0]
        squares += list(((mean - fit) * root)[root > 0] ** 2)
    return np.sqrt(np.mean(squares))


def ripple(folder):
    print("| Depth | RFI | Cycles averaged | Mean spectrum removed | After bandpass |\n" + "| --- " * 5 + "|")
    for seed, (depth, rfi) in enumerate(((0.005, 0), (0.005, 0.2), (0.02, 0.2))):
        survey = Survey(**FAST | {"nbeam": 2, "ripple_depths": (depth, depth / 5)}, hi=False, rfi=rfi, seed=seed)
        create(folder / f"{seed}.sdfits", Mock(survey).scans(), marks=False)
        tasks.flagdata_sigma(folder / f"{seed}.sdfits", folder / f"{seed}.flagged", workers=1)
        tasks.bandpass(folder / f"{seed}.flagged", folder / f"{seed}.kelvin", workers=1)
        ((_, after),), (before,) = blocks([folder / f"{seed}.kelvin"]), Mock(survey).scans(0, "clean")
        noise = 1 / np.sqrt(survey.channel_width * survey.cycle_time)
        plain = (before.data / before.data.mean(axis=2, keepdims=True) - 1) / noise
        left = np.where(after.missing, 0, after.data) / (noise * before.layout.tsys[..., None])
        for cycles in (1, 16):
            rms = [
                np.mean([line_noise(data[at], ~after.missing[at], cycles) for at in np.ndindex(data.shape[:2])])
                for data in (plain, left)
            ]
            hit = f"{rfi:.0%}, {after.missing.mean():.0%} flagged"
            print(f"| {depth:.1%} | {hit} | {cycles} | {rms[0]:.2f} | {rms[1]:.2f} |")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("speed", "ripple"):
        with tempfile.TemporaryDirectory() as temporary:
            {"speed": speed, "ripple": ripple}[name](Path(temporary))
