"""The classical fills that a model must beat, as models themselves.

To be fair to them, the `CANDIDATES` work on a waterfall that has lost its bandpass and its level per cycle, and
each picks its own settings for every waterfall, by hiding measured samples and predicting them.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product

import numpy as np
import torch
from scipy.signal.windows import dpss
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from parkes_im.restoration.base import Restorer
from parkes_im.restoration.flatten import LARGEST, flatten
from parkes_im.restoration.holdout import hide_like_gaps
from parkes_im.restoration.models import load_model
from parkes_im.scan import Floats, Mask
from parkes_im.stats import bridge

Fill = Callable[[Floats, Mask], Floats]  # from a waterfall that is zero where it is missing, to a whole one

HALF_WIDTHS = (0.004, 0.012, 0.035)  # of the DPSS bands, in cycles per sample along either axis
RANKS = (1, 2, 4, 8)
_TRIAL_FRACTION = 0.1
_ITERATIONS = 30
_RIDGE = 1e-3  # keeps DPSS tame in wide gaps


def cycle_mean(data: Floats, missing: Mask) -> Floats:
    """The mean of each cycle's measured samples: the paper's stand-in for empty channels."""
    count = (~missing).sum(1)
    return np.broadcast_to(bridge(data.sum(1) / np.maximum(count, 1), count > 0)[:, None], data.shape)


def interpolate(data: Floats, missing: Mask, axis: int) -> Floats:
    """Straight lines across the gaps along one axis."""
    lines = zip(np.moveaxis(data, axis, 1), np.moveaxis(~missing, axis, 1), strict=True)
    return np.stack([bridge(values, known) for values, known in lines], axis=1 - axis)


def slepian_fit(data: Floats, missing: Mask, half_widths: tuple[float, float]) -> Floats:
    """A least-squares fit of products of discrete prolate spheroidal sequences (DPSS) in time and frequency."""
    down, across = map(_slepians, data.shape, half_widths)
    shape, known = (down.shape[1], across.shape[1]), ~missing

    def normal(flat: Floats) -> Floats:
        model = down @ flat.reshape(shape) @ across.T
        model *= known
        return (down.T @ model @ across).ravel() + _RIDGE * flat

    projected = (down.T @ data @ across).ravel()
    operator = LinearOperator((projected.size,) * 2, normal, dtype=float)
    return down @ cg(operator, projected, rtol=1e-4, maxiter=_ITERATIONS)[0].reshape(shape) @ across.T


def iterated_svd(data: Floats, missing: Mask, rank: int) -> Floats:
    """The missing-data SVD: the gaps take the values of the strongest modes, which are then found again."""
    # Spare modes describe whatever the gaps hold at first and keep it there, so they must not start empty.
    filled: Floats = (interpolate(data, missing, 0) + interpolate(data, missing, 1)) / 2
    modes: Floats = np.random.default_rng(0).standard_normal((data.shape[1], min(rank, *data.shape)))
    for _ in range(_ITERATIONS):
        # The means along each axis are found again too, as the gaps biased the first ones.
        centred = filled - filled.mean(0)
        centred -= centred.mean(1, keepdims=True)
        amplitudes = np.linalg.qr(centred @ modes)[0]
        modes = centred.T @ amplitudes
        model = filled - centred + amplitudes @ modes.T
        np.copyto(filled, model, where=missing)
    for axis in (0, 1):  # the modes say nothing of cycles and channels that are never measured
        model = interpolate(model, np.broadcast_to(np.all(missing, 1 - axis, keepdims=True), data.shape), axis)
    return model


CANDIDATES: dict[str, list[Fill]] = {
    "interpolation": [partial(interpolate, axis=axis) for axis in (0, 1)],
    "dpss": [partial(slepian_fit, half_widths=(down, across)) for down, across in product(HALF_WIDTHS, repeat=2)],
    "svd": [partial(iterated_svd, rank=rank) for rank in RANKS],
}
CLASSICAL = ("mean", "smooth", *CANDIDATES)


class Classical(Restorer):
    """One of `CLASSICAL`. It has no weights, and works on the CPU wherever its input lies."""

    scaling = "none"

    def __init__(self, method: str) -> None:
        super().__init__()
        self.config = {"method": method}
        self.tile = (1024, 1 << 20) if method == "mean" else LARGEST

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        waterfalls = zip(data.cpu().double().numpy(), missing.cpu().numpy(), strict=True)
        return torch.from_numpy(np.stack([self._fill(*waterfall) for waterfall in waterfalls])).to(data)

    def _fill(self, data: Floats, missing: Mask) -> Floats:
        if self.config["method"] == "mean":
            return cycle_mean(data, missing)
        if self.config["method"] == "smooth":  # the model that the LaMa networks start from
            return flatten(data, missing).smooth
        candidates = CANDIDATES[self.config["method"]]
        hidden = hide_like_gaps(missing, np.random.default_rng(0), _TRIAL_FRACTION)
        trials = _flattened_fills(data * ~hidden, missing | hidden, candidates)
        errors = [np.abs(trial - data)[hidden].sum() for trial in trials]
        return next(_flattened_fills(data, missing, [candidates[np.argmin(errors)]]))


def load_filler(name: str) -> Restorer:
    """A classical fill, a built-in model or a model file."""
    return Classical(name) if name in CLASSICAL else load_model(name)


def _flattened_fills(data: Floats, missing: Mask, fills: list[Fill]) -> Iterator[Floats]:
    smooth, scale, residual = flatten(data, missing, order=0)
    return (smooth + scale * fill(residual, missing) for fill in fills)


@lru_cache(maxsize=32)
def _slepians(length: int, half_width: float) -> Floats:
    """The sequences [sample, sequence] that lie within the band, and the few that straddle its edge."""
    if length < 4:
        return np.eye(length)
    return np.ascontiguousarray(dpss(length, length * half_width, min(int(2 * length * half_width) + 3, length)).T)
