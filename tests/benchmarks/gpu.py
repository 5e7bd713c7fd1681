"""Restoration on a GPU: its speed, and how far its fills are from the CPU's.

    python tests/benchmarks/gpu.py [MODEL]

Needs only torch, numpy, scipy and safetensors. Exits 0 if the fills agree to a hundredth of the noise in every
waterfall. Some of the training simulator's have next to no noise; there the fill's own error stands in for it,
though the median one must still agree to a hundredth of its noise.
"""

import sys
import time

import numpy as np
import torch

from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.training.waterfalls import draw_waterfalls


def parkes_hour():
    survey = Survey(nbeam=16, npol=2, ncycle=800, nscan=1, nchan=1080, rfi=0.15, flag_rfi=True, doppler=False, seed=3)
    scans = list(Mock(survey).scans(0, "observed"))
    data, missing = (np.concatenate([getattr(scan, part) for scan in scans]) for part in ("data", "flagged"))
    noise = np.nanmedian(np.where(missing, np.nan, data), axis=(2, 3), keepdims=True) / np.sqrt(4.5e6 / 54)
    return data, missing, noise, None


def varied():
    drawn = draw_waterfalls(32, (400, 1080), 1 << 40, torch.device("cuda"))
    return (part.cpu().numpy() for part in (drawn.data, drawn.missing, drawn.noise, drawn.truth))


def rms(values, where):
    return np.sqrt((values**2).sum((-2, -1), where=where) / where.sum((-2, -1)).clip(1))


def main(name="default"):
    print(torch.cuda.get_device_name())
    worst = 0.0
    for label, (data, missing, noise, truth) in (("Parkes", parkes_hour()), ("varied", varied())):
        on_cpu, _ = restore(data, missing, load_model(name), device="cpu")
        model = load_model(name)
        on_gpu, filled = restore(data, missing, model, device="cuda")
        apart = rms((on_gpu - on_cpu) / noise, filled)
        print(f"{label}: rms (GPU - CPU) / noise: median {np.median(apart):.1e}, worst {apart.max():.1e}")
        worst = max(worst, np.median(apart))
        if truth is not None:
            apart /= rms((on_cpu - truth) / noise, filled).clip(1)
            print(f"{label}: over the fill's error, where that is larger: worst {apart.max():.1e}")
        worst = max(worst, apart.max())
        for copies in (1, 12):
            many = [np.concatenate([part] * copies) for part in (data, missing)]
            seconds = []
            for _ in range(4):
                start = time.perf_counter()
                restore(*many, model, device="cuda")
                seconds.append(time.perf_counter() - start)
            size = many[0].size / 1e6
            print(f"{label}: {size:.0f} Msamples, host to host: {size / min(seconds):.0f} Msamples/s")
    return worst > 0.01


if __name__ == "__main__":
    sys.exit(int(main(*sys.argv[1:])))
