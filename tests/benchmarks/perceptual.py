"""Why the perceptual loss raises a fill's error: it prefers noise to the truth.

    python tests/benchmarks/perceptual.py [FOLDER]

It prints what the term costs for several fills of a gap in noise. Given the folder of `reproduce scale=small`, it also
scores single passes of the networks that were trained with and without the term, whose texture is not averaged away.
"""

import sys
from functools import partial
from pathlib import Path

import torch

from parkes_im.experiments.design import SCALES
from parkes_im.experiments.store import Store
from parkes_im.experiments.waterfalls import score_fills
from parkes_im.restoration import lama
from parkes_im.restoration.core import restore
from parkes_im.restoration.models import load_model
from parkes_im.training.perceptual import PAPER_WEIGHT, Perceptual, load_backbone


@torch.no_grad()
def costs():
    loss = Perceptual(load_backbone())
    print(f"weight on the backbone's own features: {PAPER_WEIGHT * loss.scale:.2f}")
    torch.manual_seed(0)
    noise, other = torch.randn(2, 8, 1, 64, 64)
    gap = (torch.arange(64) - 31.5).abs() < 8
    for texture, offset in (0, 0), (0, 0.5), (0.5, 0), (1, 0), (1, 0.5):
        images = (0.5 + image / lama.SPAN for image in (torch.where(gap, texture * other + offset, noise), noise))
        print(f"the truth + {texture} x other noise + {offset} sigma: {PAPER_WEIGHT * loss(*images):.2f}")


def single_passes(store):
    lama.VIEWS = lama.VIEWS[:1]
    for name in ("dilated", "no-perceptual"):
        scores = score_fills(SCALES["small"], partial(restore, model=load_model(store.model(name))))[0]
        print(f"{name}, one pass: error {scores['error']['all'][1]:.2f}, smooth {scores['smooth_error']['all'][1]:.2f}")


if __name__ == "__main__":
    costs()
    for folder in sys.argv[1:]:
        single_passes(Store(Path(folder)))
