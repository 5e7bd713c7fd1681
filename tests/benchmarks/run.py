"""Time every task beside its peer, and print Markdown tables. docs/speed.md gives the method.

    python tests/benchmarks/run.py brief                  the main figures, in about ten minutes
    python tests/benchmarks/run.py                        everything, in hours
    python tests/benchmarks/run.py tasks --tasks svd,poly --sizes hour --formats ms

This process imports nothing large, as a child's peak memory starts from its parent's.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
OURS = str(Path(sys.executable).with_name("parkes-im"))
CLIENTS = Path(os.environ.get("PARKES_IM_CLIENTS", HERE.parents[1] / ".clients"))
SIZES = {
    "small": {"nbeam": 8, "ncycle": 128, "nscan": 3, "nchan": 160},
    "hour": {"nbeam": 16, "ncycle": 800, "nscan": 1, "nchan": 1080},
    "scans": {"nbeam": 16, "ncycle": 128, "nscan": 42, "nchan": 160},
    "ten": {"nbeam": 16, "ncycle": 800, "nscan": 10, "nchan": 1080},
}
FORMATS = "atnf", "gbt", "ms", "sdhdf"
WAYS = "shell", "python"
MAPS = {"width": 20, "outframe": "TOPO"}


class Case(NamedTuple):
    task: str
    source: str | None  # the case whose output it reads
    parameters: dict
    peer: str = ""
    ending: str | None = ""  # of its output's name; None if it has no output


CASES = {
    "simulate": Case("simulate", None, {"truth": "cl"}),
    "listobs": Case("listobs", "simulate", {}, "listobs", None),
    "convert": Case("convert", "simulate", {"format": "ms"}),
    "flagdata": Case("flagdata", "simulate", {"spw": "0:10~20"}, "flagdata"),
    "flagdata_sigma": Case("flagdata_sigma", "simulate", {}, "aoflagger"),
    "extract_patches": Case("extract_patches", "flagdata_sigma", {}),
    "train_inpaint": Case("train_inpaint", "extract_patches", {"init": "default", "niter": 10, "nvalid": 4}),
    "assess_inpaint": Case("assess_inpaint", "flagdata_sigma", {"nwaterfalls": 1, "fractions": 0.1}),
    "inpaint_spectra": Case("inpaint_spectra", "flagdata_sigma", {}, "dpss"),
    "svd": Case("fgremove", "inpaint_spectra", {"method": "svd", "nmodes": 4}, "svd"),
    "poly": Case("fgremove", "inpaint_spectra", {"method": "poly"}, "sdbaseline"),
    "ica": Case("fgremove", "inpaint_spectra", {"method": "ica", "nmodes": 4}, "fastica"),
    "bandpass": Case("bandpass", "inpaint_spectra", {}),
    "imaging_cl": Case("imaging_cl", "bandpass", MAPS),
    "cube": Case("fgremove", "imaging_cl", {"nmodes": 4}),
    "plotdata": Case("plotdata", "inpaint_spectra", {}, ending=".png"),
    "reduce": Case("reduce", "simulate", MAPS),
    "signal_loss": Case("signal_loss", "flagdata_sigma", MAPS | {"nmocks": 2}),
    "reproduce": Case("reproduce", None, {"scale": "tiny", "only": "rms-none"}),
}
PEERS = {
    "aoflagger": "AOFlagger",
    "dpss": "HERA's 2-D DPSS",
    "svd": "SciPy's SVD",
    "fastica": "scikit-learn's FastICA",
    "sdbaseline": "CASA sdbaseline",
    "flagdata": "CASA flagdata",
    "listobs": "CASA listobs",
}
_SEVERAL_INPUTS = "extract_patches", "train_inpaint", "imaging_cl", "plotdata", "reduce", "signal_loss"
_CASA_OFFLINE = """
import importlib.util
measures_auto_update = data_auto_update = False
skipnetworkcheck = True
measurespath = importlib.util.find_spec("casadata").submodule_search_locations[0] + "/__data__"
datapath = [measurespath]
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


class Failed(Exception):
    pass


class Bench:
    """Runs commands on given cores, and keeps the outputs that later cases read."""

    def __init__(self, folder, options):
        self.folder, self.options, self.cores = folder, options, sorted(os.sched_getaffinity(0))
        self.known = {}
        (folder / "offline.py").write_text(_CASA_OFFLINE)
        unset = "PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS"
        self.environment = {name: value for name, value in os.environ.items() if name not in unset}
        self.environment |= {"CASASITECONFIG": str(folder / "offline.py"), "HOME": str(folder)}  # CASA writes there

    def run(self, command, cores=1, first=0, **variables):
        """The time of a whole process, and the peak memory of it or its largest child."""
        os.sched_setaffinity(0, self.cores[::-1][first : first + cores])
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start, streams = time.perf_counter(), {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            try:
                child = subprocess.Popen(command, cwd=self.folder, env=self.environment | variables, **streams)
            except FileNotFoundError as error:
                raise Failed(f"{error.filename} is not installed") from None
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = usage.ru_utime + usage.ru_stime if self.options.cpu else time.perf_counter() - start
            output.seek(0), errors.seek(0)
            if child.returncode:
                raise Failed(errors.read().strip().rpartition("\n")[2])
            return Cost(seconds, usage.ru_maxrss / 1024, output.read())

    def inside(self, function, *arguments, python=sys.executable):
        cost = self.run([python, HERE / "inside.py", function, json.dumps(arguments, default=str)])
        return cost, json.loads(cost.output.splitlines()[-1])

    def place(self, *names):
        """An empty folder for one run's outputs, so that nothing is resumed or overwritten."""
        path = self.folder / "-".join(names)
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        return path

    def source(self, name, size, format):
        """The input of a case, which is made if no earlier run left it."""
        source = CASES[name].source
        path = self.folder / f"{source}-{size}-{format}" / ("out.healpix.fits" if source == "imaging_cl" else "out")
        if not path.exists() and (source, format) == ("simulate", "sdhdf"):
            self.inside("sdhdf", self.source(name, size, "atnf"), self.place(path.parent.name) / path.name)
        elif not path.exists():
            self.shell(source, size, format, len(self.cores))
        return path

    def parameters(self, name, size, format, *label):
        case = CASES[name]
        given = case.parameters | (SIZES[size] | {"format": format} if name == "simulate" else {})
        if case.source:
            given["infile" + "s" * (case.task in _SEVERAL_INPUTS)] = self.source(name, size, format)
        if case.ending is not None:
            given["outfile"] = self.place(*(label or (name, size, format))) / f"out{case.ending}"
        return given

    def command(self, name, *settings):
        return [OURS, CASES[name].task, *(f"{key}={value}" for key, value in self.parameters(name, *settings).items())]

    def pair(self, name, size):
        """Two separate runs at once, on a core each: as much as this machine can gain from its second core."""
        commands = [self.command(name, size, "atnf", label) for label in ("warm", "timed")]
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(self.run, commands, (1, 1), (0, 1)))

    def shell(self, name, size, format, cores=1, **variables):
        cost = self.run(self.command(name, size, format), cores, **variables)
        if all(case.source != name for case in CASES.values()):
            self.place(name, size, format)  # nothing reads it, and it may be large
        return cost

    def ours(self, name, size, format, way):
        if way == "shell":
            return self.shell(name, size, format)
        calls = self.parameters(name, "small", format, "warm"), self.parameters(name, size, format, "timed")
        cost, seconds = self.inside("task", CASES[name].task, *calls)
        return cost._replace(seconds=seconds[self.options.cpu])

    def peer(self, name, size, format, way):
        peer = CASES[name].peer
        python = self.options.casa if PEERS[peer].startswith("CASA") else self.options.peers
        timed = [peer, format, self.source(name, size, format), self.place("timed") / "out"]
        if way == "shell":
            return self.run([python, HERE / "peers.py", *timed])
        warm = [peer, format, self.source(name, "small", format), self.place("warm") / "out"]
        cost, seconds = self.inside("peer", warm, timed, python=python)
        return cost._replace(seconds=seconds[self.options.cpu])

    def best(self, method, *arguments):
        """The fastest of some runs, which serves every table that needs it."""
        if (key := (method.__name__, *arguments)) not in self.known:
            self.known[key] = min(method(*arguments) for _ in range(self.options.repeat))
        return self.known[key]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title, *headings):
    print(f"\n### {title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def label(name):
    task = CASES[name].task
    return f"`{task}`" if name == task else f"`{task}`, {name}"


def applies(name, size, format):
    if name == "reproduce":
        return (size, format) == ("small", "atnf")
    return format == "atnf" if name in ("train_inpaint", "cube") else (name, format) != ("simulate", "sdhdf")


def has_peer(name, format):
    return CASES[name].peer and (format == "ms" or not PEERS[CASES[name].peer].startswith("CASA"))


def tasks(bench, names, sizes, formats, ways, *, heading=True):
    if heading:
        peers = "Peer", "Peer's s", "Peer's MB", "Speed-up"
        table("Tasks, on one core", "Task", "Size", "Format", "From", "s", "MB", *peers)
    for size, format, name, way in product(sizes, formats, names, ways):
        if not applies(name, size, format):
            continue
        cells = [label(name), size, format, way]
        try:
            ours = bench.best(bench.ours, name, size, format, way)
            cells += [f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}"]
            if has_peer(name, format):
                cells.append(PEERS[CASES[name].peer])
                peer = bench.best(bench.peer, name, size, format, way)
                cells += [f"{peer.seconds:.2f}", f"{peer.megabytes:.0f}", f"{peer.seconds / ours.seconds:.1f}"]
        except Failed as error:
            cells.append(f"failed: {error}")
        row(*cells, *[""] * (10 - len(cells)))


def scaling(bench, names):
    table("Ten times the data, on one core", "Task", "Time, over the hour's", "Memory, over the hour's")
    for name in names:
        hour, ten = (bench.best(bench.ours, name, size, "atnf", "shell") for size in ("hour", "ten"))
        row(label(name), f"{ten.seconds / hour.seconds:.1f}", f"{ten.megabytes / hour.megabytes:.2f}")


def cores(bench, runs):
    table("Two cores against one", "Task", "Size", "Speed-up", "Machine's limit")
    for size, name in runs:
        one = bench.best(bench.ours, name, size, "atnf", "shell")
        two, pair = bench.best(bench.shell, name, size, "atnf", 2), bench.best(bench.pair, name, size)
        row(label(name), size, f"{one.seconds / two.seconds:.2f}", f"{2 * one.seconds / pair.seconds:.2f}")


def lama(bench):
    _, costs = bench.inside("networks", bench.source("inpaint_spectra", "hour", "atnf"))
    default, full = (cost[bench.options.cpu] for cost in costs)
    table("Restoration in memory, on one core", "Default, Msamples/s", "LaMa-dilated, Msamples/s", "Ratio")
    row(f"{1e-6 / default:.2f}", f"{1e-6 / full:.3f}", f"{full / default:.0f}")


def startup(bench):
    commands = {
        "import astropy.io.fits": [sys.executable, "-c", "import astropy.io.fits"],
        "parkes-im --help": [OURS, "--help"],
        "parkes-im reduce --help": [OURS, "reduce", "--help"],
        "parkes-im listobs": [OURS, "listobs", f"infile={bench.source('listobs', 'small', 'atnf')}"],
    }
    seconds = {name: min(bench.run(command).seconds for _ in range(5)) for name, command in commands.items()}
    table("Start-up", "Command", "s", "Against the import")
    for name, taken in seconds.items():
        row(f"`{name}`", f"{taken:.2f}", f"{taken / seconds['import astropy.io.fits']:.2f}")


def compiling(bench):
    table("First use, with nothing compiled", "Task", "Compiling, s")
    for name in "flagdata_sigma", "imaging_cl":
        cache = {"NUMBA_CACHE_DIR": str(bench.place("compiled"))}
        first, second = (bench.shell(name, "small", "atnf", **cache).seconds for _ in range(2))
        row(label(name), f"{first - second:.1f}")


def warm_up(bench, names, formats):
    """Untimed runs, which leave compiled code and bytecode in their caches."""
    for name, format in product(names, formats):
        for method in (bench.ours, bench.peer)[: 1 + bool(has_peer(name, format))] * applies(name, "small", format):
            try:
                method(name, "small", format, "shell")
            except Failed:
                continue  # the table will say why


def brief(bench):
    main = ["flagdata_sigma", "inpaint_spectra", "svd"]
    warm_up(bench, [*main, "imaging_cl"], ["atnf"])
    warm_up(bench, ["poly"], ["ms"])
    startup(bench)
    compiling(bench)
    others = ["poly", "bandpass", "imaging_cl", "cube", "extract_patches", "plotdata", "reduce"]
    tasks(bench, ["simulate", *main, *others], ["hour"], ["atnf"], ["shell"])
    tasks(bench, main, ["hour"], ["atnf"], ["python"], heading=False)
    tasks(bench, ["listobs", "flagdata", "svd", "poly"], ["hour"], ["ms"], ["shell"], heading=False)
    lama(bench)
    scaling(bench, main)
    cores(bench, [*product(["ten"], main), ("hour", "reduce")])


def selected(bench, options):
    large = [name for name in options.tasks if applies(name, "ten", "atnf")]
    parts = {
        "startup": lambda: startup(bench),
        "compile": lambda: compiling(bench),
        "tasks": lambda: tasks(bench, options.tasks, options.sizes, options.formats, options.ways),
        "lama": lambda: lama(bench),
        "scaling": lambda: scaling(bench, large),
        "cores": lambda: cores(bench, product(options.sizes, large)),
    }
    chosen = options.parts or list(parts)
    if {"tasks", "scaling", "cores"} & set(chosen) and not options.cold:
        warm_up(bench, options.tasks, options.formats if "tasks" in chosen else ["atnf"])
    for part in chosen:
        parts[part]()


def parse():
    def among(known):
        def listed(text):
            if not set(text.split(",")) <= set(known):
                raise argparse.ArgumentTypeError(f"choose from {','.join(known)}")
            return text.split(",")

        return {"type": listed, "default": list(known), "help": f"some of {','.join(known)}"}

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = among(["brief", "startup", "compile", "tasks", "lama", "scaling", "cores"])
    parser.add_argument("parts", nargs="?", **parts | {"default": []})
    for name, known in {"tasks": CASES, "sizes": SIZES, "formats": FORMATS, "ways": WAYS}.items():
        parser.add_argument(f"--{name}", **among(known))
    parser.add_argument("--repeat", type=int, default=1, help="keep the fastest of this many runs")
    parser.add_argument("--cpu", action="store_true", help="give processor time, which suits a busy machine")
    parser.add_argument("--cold", action="store_true", help="leave out the untimed first runs")
    parser.add_argument(
        "--folder", type=Path, help="keep the files here, and reuse them; ten hours need 10 GB a format"
    )
    parser.add_argument("--peers", default=sys.executable, help="a Python with aoflagger and hera_filters")
    parser.add_argument("--casa", default=str(CLIENTS / "casa/bin/python"), help="one with casatasks")
    return parser.parse_args()


def processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())


def main():
    options, start = parse(), time.perf_counter()
    clock = "Processor" if options.cpu else "Wall-clock"
    print(f"{clock} times on {processor()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            bench = Bench(folder, options)
            brief(bench) if "brief" in options.parts else selected(bench, options)
        except Failed as error:
            sys.exit(f"failed: {error}")
    print(f"\nThe run took {(time.perf_counter() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
