"""How far to trust a restoration: the error on measured samples that were hidden in the shapes of the real gaps."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from parkes_im.restoration.holdout import dead, hide_like_gaps, noise_level
from parkes_im.scan import Floats, Ints, Mask

HIDDEN = 0.08  # share of a waterfall

Fill = Callable[[Floats, Mask], tuple[Floats, Mask]]  # as `core.restore`


class Check(NamedTuple):
    """Sums of squared errors in units of the noise."""

    samples: int
    model: float
    first_guess: float


def _kinds(missing: Mask, where: tuple[Ints, ...]) -> Ints:
    """2 in a dead channel, 1 elsewhere in a dead cycle, and 0 in other gaps."""
    channels, cycles = dead(missing)
    return np.maximum(2 * channels[where[1]], cycles[where[0]])


def check(
    data: Floats, missing: Mask, model: Fill, first_guess: Fill | None, rngs: Sequence[np.random.Generator]
) -> list[Check]:
    """Score waterfalls [waterfall, cycle, channel], each with its own generator.

    `first_guess` is None when the model is the first guess.
    """
    hidden = np.array([hide_like_gaps(gaps, rng, HIDDEN) for gaps, rng in zip(missing, rngs, strict=True)])
    fills = [fill(data, missing | hidden) for fill in (model, first_guess) if fill]
    return [
        _score(data[at], missing[at], hidden[at], [(filled[at], marks[at]) for filled, marks in fills])
        for at in range(len(data))
    ]


def _score(data: Floats, missing: Mask, hidden: Mask, fills: Sequence[tuple[Floats, Mask]]) -> Check:
    noise = np.broadcast_to(noise_level(data, missing), data.shape)
    scored = np.nonzero(hidden & fills[0][1] & fills[-1][1] & (noise[0] > 0))
    # The kinds of gap differ greatly in difficulty, so each counts as much as it does among the real fills.
    kinds, real = _kinds(missing | hidden, scored), _kinds(missing, np.nonzero(missing & fills[0][1]))
    weights = (np.bincount(real, minlength=3)[kinds] + 1e-9) / np.bincount(kinds)[kinds]
    weights *= kinds.size / max(weights.sum(), 1e-30)
    squares = [float(weights @ ((filled[scored] - data[scored]) / noise[scored]) ** 2) for filled, _ in fills]
    return Check(scored[0].size, squares[0], squares[-1])


def pooled_errors(checks: Sequence[Check]) -> dict[str, float | bool]:
    """Pooled figures. An `error` of 1 is perfect, as no fill can predict the noise; `excess` is the rest."""
    samples = sum(part.samples for part in checks)
    model, guess = (sum(part[field] for part in checks) / samples if samples else math.nan for field in (1, 2))
    return {
        "samples": samples,
        "error": math.sqrt(model),
        "excess": math.sqrt(max(model - 1, 0)) if samples else math.nan,
        "first_guess_error": math.sqrt(guess),
        # The margin is what luck in a few dead channels gives either way.
        "worse_than_first_guess": model - 1 > 1.5 * max(guess - 1, 0) + 0.05,
    }
