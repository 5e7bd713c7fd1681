"""The error of each fill against the noise-free truth, on simulations that the shipped model has not seen.

python tests/benchmarks/restoration_accuracy.py [MODEL]
"""

import sys
from dataclasses import replace

import numpy as np
import torch

from parkes_im.restoration.classical import CANDIDATES, load_filler
from parkes_im.restoration.core import restore
from parkes_im.restoration.holdout import noise_level
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.training.waterfalls import draw_waterfalls

# Harm is rare, and likeliest in small waterfalls, so it takes many of those to measure it.
MANY, SMALL_SHAPES = "Any telescope, small", ((128, 160), (24, 800), (300, 64), (64, 400), (160, 256))


def parkes(noise_scale):
    for seed, rfi in enumerate((0.15, 0.35), 100):
        survey = Survey(nbeam=4, npol=1, nscan=1, rfi=rfi, flag_rfi=True, noise_scale=noise_scale, seed=seed)
        (scan,), (truth,) = Mock(survey).scans(0, "observed"), Mock(replace(survey, noise=False)).scans(0, "clean")
        noise = noise_level(scan.data, scan.flagged)
        yield from zip(*(part[:, 0] for part in (scan.data, scan.flagged, truth.data, noise)), strict=True)


def varied(shapes=((60, 500), (200, 256), (400, 640)), first_seed=1 << 40):
    for seed, shape in enumerate(shapes, first_seed):
        drawn = draw_waterfalls(20, shape, seed, torch.device("cpu"))
        yield from zip(*(part.numpy() for part in (drawn.data, drawn.missing, drawn.truth, drawn.noise)), strict=True)


def errors(fillers, data, missing, truth, noise):
    fills = (restore(data, missing, filler) for filler in fillers)
    return [np.sqrt(np.mean(((filled - truth) / noise)[marks] ** 2)) for filled, marks in fills]


def main(name="default"):
    fillers = [load_filler(each) for each in (name, "statistical", *CANDIDATES)]
    headings = "Error / noise | Over the first guess's | Over the best classical | First guess over the best classical"
    print(f"| Data | Waterfalls | {headings} | Worst over the first guess's | Waterfalls above 1.05 |")
    print("| --- " * 8 + "|")
    sets = {"Parkes mock": parkes(1), "Parkes mock, a tenth of the noise": parkes(0.1), "Any telescope": varied()}
    sets[MANY] = varied(SMALL_SHAPES * 4, (1 << 40) + 1000)
    for label, cases in sets.items():
        rivals = fillers[:2] if label == MANY else fillers
        model, guess, *classical = np.log([errors(rivals, *case) for case in cases]).T
        best = np.min(classical, 0) if classical else np.nan
        logarithms = model, model - guess, model - best, guess - best
        figures = (f"{np.exp(logs.mean()):.2f}".replace("nan", "") for logs in logarithms)
        harm = np.exp(model - guess)
        print(f"| {label} | {len(model)} | {' | '.join(figures)} | {harm.max():.2f} | {sum(harm > 1.05)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
