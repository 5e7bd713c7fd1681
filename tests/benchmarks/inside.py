"""The parts of run.py that need our libraries. Each runs in a process of its own: inside.py FUNCTION JSON_ARGUMENTS."""

import json
import runpy
import sys
import time
from pathlib import Path


def timed(action):
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    return time.perf_counter() - wall, time.process_time() - cpu


def task(name, warm_up, parameters):
    """A call from a Python session that has used the task before."""
    from parkes_im import tasks

    getattr(tasks, name)(**warm_up)
    return timed(lambda: getattr(tasks, name)(**parameters))


def peer(warm_up, arguments):
    import peers

    peers.run(*warm_up)
    return timed(lambda: peers.run(*arguments))


def sdhdf(infile, outfile):
    """The spectra as SDHDF, which has no scans: they follow one another."""
    import numpy as np

    from parkes_im.pipeline.stream import blocks

    scans = [scan for _, scan in blocks([Path(infile)])]
    data = np.concatenate([scan.data.swapaxes(1, 2) for scan in scans], 1)
    ra, dec = (np.concatenate([getattr(scan.layout, name) for scan in scans], 1) for name in ("lon", "lat"))
    make_sdhdf = runpy.run_path(Path(__file__).parents[1] / "formats/conftest.py")["make_sdhdf"]
    make_sdhdf(outfile, data, ra=ra, dec=dec, flags=np.zeros_like(data[:, :, 0], bool))


def networks(infile):
    """Seconds a sample for the default model on a whole file, and for full-size LaMa-dilated on one waterfall."""
    from parkes_im.pipeline.stream import blocks
    from parkes_im.restoration.core import restore
    from parkes_im.restoration.models import build_model, load_model

    _, scan = next(blocks([Path(infile)]))

    def cost(model, part):
        data, missing = scan.data[part], scan.flagged[part]
        restore(scan.data[0, 0, :64, :64], scan.flagged[0, 0, :64, :64], model)
        return [seconds / data.size for seconds in timed(lambda: restore(data, missing, model))]

    # Its weights do not affect its speed. Whole patches spare it the cost of overlapping them.
    lama = build_model("dilated", flat=False).eval()
    return cost(load_model("default"), ...), cost(lama, (slice(2), slice(2), slice(256), slice(256)))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
