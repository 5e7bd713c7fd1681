"""Tables of docs/flagging.md: mistakes beside AOFlagger and sigma clipping, and what sources keep. Needs aoflagger.

python tests/benchmarks/flagging_accuracy.py
"""

from dataclasses import replace

import numpy as np
from astropy.stats import sigma_clip
from peers import aoflagger
from scipy import ndimage

from parkes_im.flagging.stage import Flag
from parkes_im.scan import make_scan
from parkes_im.simulation.instrument import wander
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.telescopes import find_telescope

SURVEY = Survey(nbeam=4, npol=1, ncycle=256, nchan=1080, hi=False, rfi=0.15, seed=11)
NOISE = 0.0035  # of a sample, at a noise scale of 1


def observed(strength=1.0, effect=None, **changes):
    """Waterfalls [beam, cycle, channel] with and without RFI, and the RFI in sigma."""
    survey = replace(SURVEY, **changes)
    mock = Mock(survey)
    clean, spoilt = (mock.block(mock.layouts(0)[0], *content).data[:, 0] for content in (["clean"], []))
    rfi = strength * (spoilt.astype(float) / clean - 1)
    data, clean = (effect(values, clean) if effect else values for values in (clean * (1 + rfi), clean))
    return data.astype("f4"), clean.astype("f4"), rfi / (NOISE * survey.noise_scale)


def rippled(data, clean):
    rng, channel = np.random.default_rng(0), np.arange(data.shape[2])
    waves = (np.cos(2 * np.pi * channel / period + wander(rng, data.shape[1], 1000).T) for period in (31, 140))
    return data * (1 + 5 * NOISE * sum(waves))


def calibrated(data, clean):
    return data / clean.mean(1, keepdims=True) - 1


SCENES = {
    "Parkes drift scan, 3% RFI": {"rfi": 0.03},
    "15% RFI": {},
    "40% RFI": {"rfi": 0.4},
    "RFI a third as strong": {"strength": 1 / 3},
    "Two drifting ripples of 5 sigma": {"effect": rippled},
    "Calibrated, zero mean": {"effect": calibrated},
    "Noise 25 times lower": {"noise_scale": 0.04},
    "24 cycles x 8192 channels": {"ncycle": 24, "nchan": 8192},
}


def flattened(waterfall):
    """The inputs that each peer may choose from."""
    yield waterfall
    for axis in (0, 1):
        waterfall = waterfall - np.median(waterfall, axis, keepdims=True)
        yield waterfall
    smooth = ndimage.median_filter(waterfall[::2, ::8], 11)
    yield waterfall - np.kron(smooth, np.ones((2, 8), "f4"))[: waterfall.shape[0], : waterfall.shape[1]]


def peer_mistakes(waterfall, truth):
    """The fewest that AOFlagger and sigma clipping make, on any of their inputs."""
    inputs = list(flattened(waterfall))
    summed = (aoflagger(values - min(values.min(), 0), False)[1] for values in inputs)
    clipped = (sigma_clip(values, 3, stdfunc="mad_std", axis=axis).mask for values in inputs for axis in (0, 1))
    return [min(np.mean(flags != truth) for flags in trials) for trials in (summed, clipped)]


def flag(data, flagged=None, mode="robust"):
    return Flag(mode)(make_scan(data[:, None], None if flagged is None else flagged[:, None]))[0].flagged[:, 0]


def kept(peak, width, crossing, nbeam, rfi, seed):
    """The share of a line's flux outside RFI that stays unflagged. `peak` is in sigma, and the widths are FWHMs."""
    data, clean, interference = observed(nbeam=nbeam, nchan=216, rfi=rfi, seed=seed)
    fwhm = find_telescope("Parkes").fwhm(np.array([802e6]))[0]
    across, along, channel = np.ogrid[: nbeam / 2 : 0.5, : data.shape[1], : data.shape[2]]
    squares = (across - nbeam // 2 / 2) ** 2 + ((along - 128.3) / crossing) ** 2 + ((channel - 100.2) / width) ** 2
    line = peak * 0.5 ** (4 * squares)
    data = (data + clean * NOISE * line).astype("f4")
    scan = make_scan(data[:, None], lon=20 + fwhm * along[..., 0] / crossing, lat=fwhm * across[..., 0])
    return np.average(~Flag()(scan)[0].flagged[:, 0], weights=line * (interference == 0))


def sources():
    print("| Line | One beam | Fast | Slow | 15% RFI | Six beams, 15% RFI |\n" + "|---" * 6 + "|")
    scans = (20, 1, 0), (3, 1, 0), (60, 1, 0), (20, 1, 0.15), (20, 6, 0.15)
    for peak, width in (1.5, 20), (13, 20), (500, 2):
        shares = (np.mean([kept(peak, width, *scan, seed) for seed in range(32)]) for scan in scans)
        print(
            f"| {peak} sigma, {width} channels |", " | ".join(f"{100 * share:.0f}" for share in shares), "|", flush=True
        )


def mistakes():
    print("| Scene | AOFlagger | Sigma clipping | `paper` | One beam | Four | Bright missed | Second run | No RFI |")
    print("|---" * 9 + "|")
    for name, settings in SCENES.items():
        data, clean, rfi = observed(**settings)
        truth, together = rfi > 0, flag(data)
        alone = np.concatenate([flag(waterfall[None]) for waterfall in data])
        shares = [
            *np.mean([peer_mistakes(*pair) for pair in zip(data, truth, strict=True)], 0),
            *(np.mean(flags != truth) for flags in (flag(data, mode="paper"), alone, together)),
            np.mean(~together[rfi > 10]),
            flag(data, together).mean() - together.mean(),
            flag(clean).mean(),
        ]
        print(f"| {name} |", " | ".join(f"{100 * share:.2f}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    mistakes()
    sources()
