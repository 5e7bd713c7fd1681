"""What `train_inpaint init=default` gains on an instrument effect that the shipped model has not met.

    python tests/benchmarks/fine_tuning.py [name=value ...]

It fine-tunes on flagged scans alone, then fills other scans and compares the fills with the noise-free truth.
Any parameters go to train_inpaint. Exits 0 if the error falls by a tenth or more.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from parkes_im.formats.spectra import create
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.tasks import extract_patches, train_inpaint

SURVEY = Survey(nbeam=1, npol=2, ncycle=256, nscan=6, hi=False, doppler=False, rfi=0.15, flag_rfi=True)
NOISE = (SURVEY.channel_width * SURVEY.cycle_time) ** -0.5
CYCLE, CHANNEL = np.mgrid[: SURVEY.ncycle, : SURVEY.nchan]


def chirp(rng):
    """A reflection off something that moves: a fine ripple whose period goes from 7 to 5 channels during a scan."""
    delay = np.linspace(1 / 7, 1 / 5, SURVEY.ncycle)[:, None]
    return 2**0.5 * np.cos(2 * np.pi * (delay * (CHANNEL + 200) + rng.random()))


def observe(effect, seed):
    """Scans with the effect at three times the noise, each with its noise-free truth."""
    rng, survey = np.random.default_rng(seed), replace(SURVEY, seed=seed)
    for scan, truth in zip(Mock(survey).scans(), Mock(replace(survey, noise=False, rfi=0)).scans(), strict=True):
        gain = 1 + 3 * NOISE * np.stack([effect(rng) for _ in range(survey.npol)]) if effect else 1
        yield replace(scan, data=(scan.data * gain).astype("f4")), truth.data * gain


def error(name, effect):
    model, wrong = load_model(name), []
    for scan, truth in observe(effect, seed=2):
        filled, restored = restore(scan.data, scan.flagged, model)
        wrong.append((filled / truth - 1)[restored] / NOISE)
    return np.sqrt(np.mean(np.concatenate(wrong) ** 2))


def main(*parameters):
    with tempfile.TemporaryDirectory() as folder:
        flagged, patches, tuned = (Path(folder, file) for file in ("flagged.sdfits", "patches.h5", "tuned.safetensors"))
        create(flagged, [scan for scan, _ in observe(chirp, seed=1)], marks=False)
        start = time.process_time()
        extract_patches(flagged, patches)
        summary = train_inpaint(patches, tuned, init="default", device="cpu", **dict(p.split("=") for p in parameters))
        print(f"{summary['steps']} steps in {time.process_time() - start:.0f} s of CPU time")
        print(f"validation error over the first guess's: {summary['error_before']:.3f} to {summary['error']:.3f}")
        print("RMS error / noise    first guess  default  fine-tuned")
        errors = [[error(model, present) for model in ("statistical", "default", tuned)] for present in (chirp, None)]
    for label, row in zip(("with the effect", "without it"), errors, strict=True):
        print(f"{label:20} {row[0]:11.3f} {row[1]:8.3f} {row[2]:11.3f}")
    return errors[0][2] > 0.9 * errors[0][1]


if __name__ == "__main__":
    sys.exit(int(main(*sys.argv[1:])))
