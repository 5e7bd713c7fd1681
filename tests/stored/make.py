"""Make format1.tar.xz: small files of every kind, and the results that they gave to the release that wrote them.

Run it only with a release whose files are to be guarded, and give the archive the name of that release's format.
"""

import json
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from parkes_im import tasks
from parkes_im.formats.spectra import open_spectra
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model

SETTINGS = {"width": 4, "split": "day", "deltaell": 150, "nmodes": 2, "skip": "flag", "workers": 1}
TRAINING = {"width": 2, "batchsize": 2, "learningrate": 0.01, "nvalid": 4, "device": "cpu"}
UNWANTED = "night.* flagged.* corrected.* *.png *.html *.csv lama*.checkpoint *.half?.healpix.fits survey.clean.fits"


def make():
    tasks.simulate(
        "night.sdfits",
        nbeam=8,
        npol=1,
        ncycle=96,
        epochs=2,
        nchan=32,
        noisescale=0.003,
        flagrfi=True,
        standingwaves=False,
    )
    tasks.reduce("night.?.sdfits", "survey", keepwork=False, **SETTINGS)
    tasks.signal_loss("night.?.sdfits", "loss.fits", nmocks=12, amplitude=30, **SETTINGS)
    halves = {"infiles": "survey.half1.clean.fits", "cross": "survey.half2.clean.fits", "deltaell": 150}
    results = {"corrected": tasks.imaging_cl(**halves, outfile="corrected", transfer="loss.fits")["bands"]}
    words = [f"{name}={value}" for name, value in SETTINGS.items()]
    command = ["parkes-im", "inp", "reduce", "infiles=night.?.sdfits", "outfile=survey", *words]
    Path("survey.par").write_bytes(subprocess.check_output(command))

    tasks.simulate("night.short.sdfits", nbeam=2, npol=1, ncycle=32, nscan=1, nchan=48, truth="cl")
    tasks.flagdata_sigma("night.short.sdfits", "flagged.sdfits")
    results["restored"] = tasks.inpaint_spectra("flagged.sdfits", "restored.sdfits")["restored"]
    tasks.extract_patches("flagged.sdfits", "patches.h5", size=24, validation=0.3)
    tasks.train_inpaint("patches.h5", "compact.safetensors", niter=10, **TRAINING)
    tasks.train_inpaint("patches.h5", "lama.safetensors", arch="fourier", niter=2, **TRAINING)
    shutil.copy("compact.safetensors.checkpoint", "night.resumed.checkpoint")
    resumed = tasks.train_inpaint("patches.h5", "night.resumed", niter=12, resume=True, **TRAINING)
    results["resumed"] = {name: resumed[name] for name in ("steps", "error_before", "error")}

    with open_spectra(Path("restored.sdfits")) as spectra:
        scan = spectra.read(spectra.layouts[0])
    fills = {
        name: restore(scan.data, scan.restored, load_model(f"{name}.safetensors"))[0] for name in ("compact", "lama")
    }
    np.savez("spectra.npz", data=scan.data, restored=scan.restored, freq=scan.layout.freq, **fills)
    Path("results.json").write_text(json.dumps(results))
    for pattern in UNWANTED.split():
        for path in Path().glob(pattern):
            path.unlink()
    for folder in Path().glob("*.work"):
        shutil.rmtree(folder)


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("format1")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        shutil.make_archive(str(archive), "xztar", owner="root", group="root")
