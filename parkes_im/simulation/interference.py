"""Radio interference: made up, or lifted from an observation. Strengths are in units of a sample's noise."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Mask, Scan
from parkes_im.simulation.instrument import wander
from parkes_im.stats import bridge, mad_std, quantile

FAINTEST, BRIGHTEST = 4.0, 400.0
LIFTED_SAMPLES = 1 << 26  # how much of an observation is kept


def draw_interference(
    rng: np.random.Generator,
    site: np.random.Generator,
    shape: tuple[int, int],
    fraction: float,
    faintest: float = FAINTEST,
) -> Floats:
    """Interference [cycle, channel] on about `fraction` of the samples, and zero on the rest.

    `site` draws the permanent transmitters, so that it should start from the same state for every scan.
    Strengths are spread evenly in their logarithm, from `faintest` to `BRIGHTEST`.
    """
    power = np.zeros(shape, np.float32)
    target, covered = fraction * power.size, 0
    # Each kind is added until it has brought the coverage up to its share of the target.
    for draw, source, share in (
        (_carrier, site, 0.1),
        (_carrier, rng, 0.35),
        (_transmission, rng, 0.8),
        (_sweep, rng, 0.85),
        (_burst, rng, 0.97),
    ):
        while True:
            cycles, channels = draw(source, *shape, max(1.0, (share * target - covered) / shape[0]))
            new = int(np.count_nonzero(power[cycles, channels] == 0))
            if covered + new / 2 >= share * target:
                break
            covered += new
            ncycle, width = np.broadcast_shapes(cycles.shape, channels.shape)
            profile = 0.5 + 0.5 * np.sin(np.pi * (np.arange(width) + 0.5) / width)
            fading = np.exp(0.4 * wander(rng, ncycle, 30).T) * rng.uniform(0.8, 1.2, (ncycle, width))
            power[cycles, channels] += _strength(rng, faintest) * profile * fading
    clean = np.flatnonzero(power == 0)
    spikes = rng.choice(clean, int(np.clip(target - covered, 0, 0.05 * target)), replace=False)
    power.flat[spikes] = _strength(rng, faintest, spikes.size)
    return power


def _strength(rng: np.random.Generator, faintest: float, count: int = 1) -> Floats:
    return faintest * (BRIGHTEST / faintest) ** rng.random(count)


def _run(rng: np.random.Generator, count: int, shortest: float, longest: float) -> np.ndarray:
    """Consecutive indices below `count`, of a length drawn evenly in its logarithm."""
    length = int(np.clip(round(shortest * (max(longest, shortest) / shortest) ** rng.random()), 1, count))
    return rng.integers(count - length + 1) + np.arange(length)


def _carrier(rng: np.random.Generator, ncycle: int, nchan: int, room: float) -> tuple[np.ndarray, np.ndarray]:
    """A narrow line that lasts the whole scan. `room` is how many whole channels are left to cover."""
    return np.arange(ncycle)[:, None], _run(rng, nchan, 1, min(nchan / 100, room))


def _transmission(rng: np.random.Generator, ncycle: int, nchan: int, room: float) -> tuple[np.ndarray, np.ndarray]:
    """A band that is switched on for a while."""
    return _run(rng, ncycle, ncycle / 40, ncycle / 2)[:, None], _run(rng, nchan, 2, min(nchan / 12, 4 * room))


def _sweep(rng: np.random.Generator, ncycle: int, nchan: int, room: float) -> tuple[np.ndarray, np.ndarray]:
    """A line that drifts in frequency, as a satellite's does."""
    cycles = _run(rng, ncycle, ncycle / 8, ncycle)[:, None]
    drift = np.rint(rng.normal(0, 0.3) * (cycles - cycles[0])).astype(int)
    return cycles, (_run(rng, nchan, 1, 3) + drift) % nchan


def _burst(rng: np.random.Generator, ncycle: int, nchan: int, room: float) -> tuple[np.ndarray, np.ndarray]:
    """A flash across much of the band."""
    return _run(rng, ncycle, 1, min(3, ncycle / 50))[:, None], _run(rng, nchan, nchan / 5, 2 * nchan)


@dataclass(frozen=True)
class Lifted:
    """The flags of real waterfalls [cycle, channel], and the excess power that lay under them."""

    masks: list[Mask]
    powers: list[Floats]

    @classmethod
    def from_scans(cls, scans: Iterable[Scan]) -> "Lifted":
        """Take waterfalls from `scans` until there are enough; those with no flags, or little else, are passed over."""
        masks: list[Mask] = []
        powers = []
        for scan in scans:
            shape = -1, *scan.data.shape[-2:]
            waterfalls = zip(scan.data.reshape(shape), scan.flagged.reshape(shape), strict=True)
            usable = ((data, mask) for data, mask in waterfalls if 0 < mask.mean() < 0.9 and min(mask.shape) > 1)
            for data, mask in islice(usable, 4):  # the beams of one scan see much the same
                masks.append(mask.copy())
                powers.append(_excess(data, mask))
            if sum(mask.size for mask in masks) >= LIFTED_SAMPLES:
                break
        if not masks:
            raise TaskError("no partly flagged waterfall to take interference from: run flagdata_sigma on it first")
        return cls(masks, powers)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[Floats, Mask]:
        """Power and mask of one waterfall, stretched across the band and repeated in time from a random start."""
        choice = rng.integers(len(self.masks))
        ncycle, nchan = self.masks[choice].shape
        cycles = (rng.integers(ncycle) + np.arange(shape[0])) % ncycle
        where = np.ix_(cycles, (2 * np.arange(shape[1]) + 1) * nchan // (2 * shape[1]))
        return self.powers[choice][where], self.masks[choice][where]


def _excess(data: Floats, mask: Mask) -> Floats:
    """What flagged samples hold above their channel's and cycle's level, over their channel's noise."""
    clean = np.where(mask, np.nan, data).astype(float)
    spectrum, noise = _bridged(quantile(clean, axis=0)), mad_std(np.diff(clean, axis=0), 0) / np.sqrt(2)
    noise = _bridged(np.where(noise > 0, noise, np.nan))
    level = _bridged(quantile((clean - spectrum) / noise))
    excess = (data - spectrum) / noise - level[:, None]
    return np.where(mask & np.isfinite(excess), np.clip(excess, -1e9, 1e9), 0).astype(np.float32)


def _bridged(values: Floats) -> Floats:
    if not np.isfinite(values).any():
        raise TaskError("its waterfalls have no noise to measure the interference against")
    return bridge(values)
