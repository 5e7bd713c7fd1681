"""How far to trust a restoration: the error on measured samples that were hidden in the shapes of the real gaps."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from parkes_im.restoration.holdout import dead, hide_like_gaps, noise_level
from parkes_im.scan import Floats, Ints, Mask

HIDDEN = 0.08  # share of a waterfall

Fill = Callable[[Floats, Mask], tuple[Floats, Mask]]  # as `core.restore`
Compare = Callable[[Floats, Mask], tuple[Floats, Floats, Mask]]  # the model's fills, the first guess's, and where


class Check(NamedTuple):
    """Sums of squared errors in units of the noise."""

    samples: int
    model: float
    first_guess: float


def _kinds(missing: Mask, where: tuple[Ints, ...]) -> Ints:
    """2 in a dead channel, 1 elsewhere in a dead cycle, and 0 in other gaps."""
    channels, cycles = dead(missing)
    return np.maximum(2 * channels[where[1]], cycles[where[0]])


def check(data: Floats, missing: Mask, compare: Compare, rngs: Sequence[np.random.Generator]) -> list[Check]:
    """Score waterfalls [waterfall, cycle, channel], each with its own generator."""
    hidden = np.array([hide_like_gaps(gaps, rng, HIDDEN) for gaps, rng in zip(missing, rngs, strict=True)])
    return list(map(_score, data, missing, hidden, *compare(data, missing | hidden)))


def _score(data: Floats, missing: Mask, hidden: Mask, filled: Floats, guessed: Floats, marks: Mask) -> Check:
    noise = noise_level(data, missing)[0]
    scored = np.divmod(np.flatnonzero(hidden & marks & (noise > 0)), noise.size)
    # The kinds of gap differ greatly in difficulty, so each counts as much as it does among the real fills.
    kinds, real = (
        _kinds(missing | hidden, scored),
        _kinds(missing, np.divmod(np.flatnonzero(missing & marks), noise.size)),
    )
    weights = (np.bincount(real, minlength=3)[kinds] + 1e-9) / np.bincount(kinds)[kinds]
    weights *= kinds.size / max(weights.sum(), 1e-30)
    squares = (float(weights @ ((fill[scored] - data[scored]) / noise[scored[1]]) ** 2) for fill in (filled, guessed))
    return Check(kinds.size, *squares)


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
