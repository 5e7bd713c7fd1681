"""The largest eigenvalue of a cube's or a waterfall's covariance that noise and HI together can have.

Noise gives the eigenvalues of Marchenko and Pastur. HI adds to many of them, and falls gently from one to the next.
So how much of a mode can be HI is bounded by the excess of those that follow it.
"""

from typing import TYPE_CHECKING

import numpy as np

from parkes_im.scan import Floats

if TYPE_CHECKING:
    from parkes_im.imaging.cube import Cube

_BRIGHTEST_K = 5e-3  # rms in a voxel: tens of times what any survey expects
_REACH = 18  # how many of the following modes bound a mode's HI
_FALL, _FALL_INDEX = 1.15, 1.2  # HI is at most 1.15 (1 + k)^1.2 times that of k modes on: twice what mocks show
_FEW_BEAMS = 25.0  # in a field of this many independent beams it can fall twice as far
_SCATTER = 1.2  # of a noise eigenvalue about its expected value, times the root of the independent spectra
_NOISE_RANK = 0.6  # the noise is read this far down the eigenvalues; the last may have been emptied by earlier steps


def brightest_hi(cube: "Cube") -> float:
    """The highest rms of HI in the cube's unit. It is known only for temperatures that were gridded from spectra."""
    return _BRIGHTEST_K * {"K": 1, "mK": 1e3}.get(cube.unit, np.inf) if cube.scans else np.inf


def ceiling(strength: Floats, shape: tuple[int, float], beams: float, not_hi: Floats, most_hi: float) -> float:
    """A continuous function of the eigenvalues `strength`, which fall.

    `shape` is the number of channels and of independent spectra, and `beams` that of independent ones for the sky.
    Of the first modes' excess over the noise, the parts `not_hi` are known not to be HI, and none can have more
    HI than `most_hi`.
    """
    noise = _marchenko_pastur(strength.size, min(shape) / max(shape))
    rank = min(round(_NOISE_RANK * strength.size), strength.size - 1)
    level = strength[rank] / noise[rank]
    noise, scatter = level * noise, level * _SCATTER / np.sqrt(max(shape))
    steps = np.arange(1, np.clip(strength.size // 4, 1, _REACH) + 1)
    fall = _FALL * (1 + _FEW_BEAMS / beams) * (1 + steps) ** _FALL_INDEX
    # Each of the first modes is tried as the strongest of noise and HI.
    first = strength[: min(not_hi.size, rank + 1)]
    following = strength[np.minimum(np.arange(first.size)[:, None] + steps, strength.size - 1)]
    hi = np.min(fall * (np.maximum(following - noise[steps], 0) + scatter), 1)
    # What as many modes share may be noise that neighbouring channels have in common.
    edge = noise[0] * max(strength[steps[-1]] / noise[steps[-1]], 1)
    bound = np.minimum(noise[0] + np.minimum(hi, most_hi), first - not_hi[: first.size] * np.maximum(first - edge, 0))
    # One that lies far above its own bound is foreground, and says nothing of the ceiling.
    return float(max(noise[0], np.max(bound * np.minimum(bound / first, 1))))


def _marchenko_pastur(count: int, ratio: float) -> Floats:
    """The expected eigenvalues, falling and with a mean of 1, of white noise in a matrix of this aspect ratio."""
    angle = np.pi * (np.arange(512) + 0.5) / 512
    values = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angle)
    above = np.cumsum(np.sin(angle) ** 2 / values)
    return np.interp((np.arange(count) + 0.5) / count, above / above[-1], values)
