"""Time and peak memory of `reduce`, with default settings, on a simulated Parkes survey.

    python tests/benchmarks/survey.py                          # the paper's 60 hours, on two cores
    python tests/benchmarks/survey.py --hours 8 --cores 1 2    # one core against two
    python tests/benchmarks/survey.py --files 1                # the whole survey as one file
    python tests/benchmarks/survey.py --hours 8 --dask 2       # also on a Dask cluster of two local workers

A scan is an hour of 16 beams, 2 polarisations and 1080 channels. The scans interleave on four strips of sky, about the
paper's area, or on one if the hours do not divide by four.
It needs Linux, and 0.3 GB of disk an hour plus 1 GB a strip.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "parkes_im"]


def run(task, folder, cores, others=(), **parameters):
    """The task's summary, wall seconds, CPU seconds in all and in the main process, and peak GB there and elsewhere."""
    words = [f"{name}={value}" for name, value in parameters.items()]
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    peaks, seconds, start = {}, {}, time.perf_counter()
    with tempfile.TemporaryFile() as printed:
        main = psutil.Popen([*COMMAND, task, *words, "--json", "--quiet"], cwd=folder, stdout=printed)
        main.cpu_affinity(allowed)
        while main.poll() is None:
            try:
                for process in (main, *main.children(recursive=True), *others):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), high_water_mark(process.pid))
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            except (psutil.NoSuchProcess, OSError):
                pass  # it has just ended
            time.sleep(0.1)
        wall = time.perf_counter() - start
        if main.returncode:
            raise subprocess.CalledProcessError(main.returncode, task)
        printed.seek(0)
        cpu = sum(seconds.values()), seconds[main.pid]
        return json.load(printed), wall, *cpu, peaks.pop(main.pid), max(peaks.values(), default=0)


def high_water_mark(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


def simulate(folder, hours, files, strips):
    """The survey's files, made unless an earlier run left them in `folder`."""
    note = folder / f"{hours}h-{files}-{strips}.json"
    if not note.exists():
        shape = {"ncycle": 800, "nscan": hours // files // strips, "nstrip": strips, "epochs": files}
        summary, *_ = run("simulate", folder, None, outfile=f"{note.stem}.sdfits", truth="cl", overwrite=True, **shape)
        note.write_text(json.dumps(summary))
    return json.loads(note.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=int, default=60)
    parser.add_argument("--strips", type=int)
    parser.add_argument("--files", type=int, help="by default, one for each pass over the strips")
    parser.add_argument("--cores", type=int, nargs="+", default=[2])
    parser.add_argument("--dask", type=int, default=0, help="the workers of a local cluster, for one more run")
    parser.add_argument("--folder", type=Path, help="where to keep the survey; by default it is deleted")
    parser.add_argument("settings", nargs="*", metavar="name=value", help="for reduce, in place of its defaults")
    args = parser.parse_args()
    args.strips = args.strips or (1 if args.hours % (4 * (args.files or 1)) else 4)
    files = args.files or max(args.hours // args.strips, 1)
    if args.hours % (files * args.strips):
        parser.error("--hours must be a multiple of --files times --strips")

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        # Compiled code is cached on first use, which is not what is being timed.
        run("simulate", scratch, None, outfile="warm.sdfits", nbeam=4, ncycle=64, nchan=64, nscan=1, truth="cl")
        run("reduce", scratch, 1, infiles="warm.sdfits", outfile="warm")
        survey = simulate(folder, args.hours, files, args.strips)
        print(f"{args.hours} hours in {files} files: {survey['samples']:.3g} samples, {survey['area_deg2']:.0f} deg2")
        print("| Run | Cores | Wall (s) | CPU (s) | Of that, main process | Its peak (GB) | Largest worker (GB) |")
        print("|---|---|---|---|---|---|---|")
        given = {"infiles": ",".join(survey["outfiles"]), "outfile": "reduced/survey", "overwrite": True}
        given |= dict(word.split("=", 1) for word in args.settings)

        def row(label, cores, **changes):
            _, wall, cpu, own_cpu, own, worker = run("reduce", folder, cores, **given | changes)
            figures = f"{wall:.0f} | {cpu:.0f} | {own_cpu:.0f} | {own:.2f}"
            print(f"| {label} | {cores} | {figures} | {f'{worker:.2f}' if worker else '-'} |", flush=True)
            return wall

        walls = []
        for cores in args.cores:
            shutil.rmtree(folder / "reduced", ignore_errors=True)
            walls.append(row("first", cores))
        row("again, with nmodes=6", args.cores[-1], nmodes=6)
        if args.dask:
            from distributed import LocalCluster

            shutil.rmtree(folder / "reduced")
            with LocalCluster(n_workers=args.dask, threads_per_worker=1, dashboard_address=None) as cluster:
                others = psutil.Process().children(recursive=True)
                row(f"{args.dask} Dask workers", args.cores[-1], others=others, scheduler=cluster.scheduler_address)
        if len(walls) > 1:
            print(f"{args.cores[-1]} cores are {walls[0] / walls[-1]:.2f} times as fast as {args.cores[0]}")


if __name__ == "__main__":
    main()
