"""A statistic of one map, of a map with galaxies, or of all pairs of splits; and its jackknife."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.interface import Estimate, MakeEstimator
from parkes_im.power.masks import voxel_weights
from parkes_im.power.spectrum import refuse_unlike
from parkes_im.provenance import refuse_overlap
from parkes_im.scan import Floats

_MOST_ALONE = 0.9  # the sum of the splits' squared shares in a voxel, above which it has no pair to speak of


class Statistic:
    """An estimator, made from the data and set to work on them or on other maps on the same voxels.

    Parameters
    ----------
    make
        Makes the estimator, as `partial(angular_power, settings=...)` does.
    cubes
        One cube gives its auto-spectrum, and two their cross-spectrum. More must be splits on the same voxels, and
        give the mean of all their cross-pairs, in which each split counts by its depth.
    galaxies
        To cross with the one cube.
    """

    def __init__(self, make: MakeEstimator, cubes: Sequence[Cube], galaxies: Catalogue | None = None) -> None:
        if galaxies and len(cubes) > 1:
            raise TaskError("galaxies are crossed with one cube, not with its splits")
        self.cubes, self.galaxies = cubes, galaxies
        if len(cubes) <= 2:
            self.estimator = make(*self._pair(cubes, galaxies))
            return
        refuse_unlike(cubes)
        for first, second in combinations(cubes, 2):
            refuse_overlap(first.scans, second.scans)
        self._shares = split_shares(cubes)
        alone = np.sum(self._shares**2, 0)
        self._shares *= (alone < _MOST_ALONE) / np.sqrt(1 - np.minimum(alone, _MOST_ALONE))  # the pairs now sum to 1
        self._voxels = combined(cubes, self._shares).processed("cross-pairs", splits=len(cubes))
        self.estimator = make(self._voxels, replace(self._voxels))

    def measure(self, cubes: Sequence[Cube] | None = None, galaxies: Catalogue | None = None) -> Estimate:
        """The whole result, for the data unless other cubes are given."""
        cubes = cubes or self.cubes
        if len(cubes) <= 2:
            return self.estimator.measure(*self._pair(cubes, galaxies or self.galaxies))
        parts = [self.estimator.measure(*pair) for pair in self._each_with_the_rest(cubes)]
        # The pairs' covariance is that of the mean map's auto-spectrum, plus that of subtracting its noise power.
        count, signs = len(cubes), np.resize([1.0, -1.0], len(cubes))
        signs = (signs - signs.mean()) / signs.std()
        shares = self._shares / np.maximum(self._shares.sum(0), 1)
        data = np.nan_to_num([cube.data for cube in cubes])
        mean = np.sum(shares * data, 0)
        noise = np.tensordot(signs, shares * (data - mean), 1)
        total, alone = (self.estimator.measure(*[self._holding(x)] * 2).covariance for x in (mean, noise))
        result = _mean(parts)
        return result.revised(result.values, total + alone / (count - 1))

    def values(self, cubes: Sequence[Cube], galaxies: Catalogue | None = None) -> Floats:
        """[bin]: the values alone, sooner."""
        if len(cubes) <= 2:
            return self.estimator.values(*self._pair(cubes, galaxies or self.galaxies))
        return np.mean([self.estimator.values(*pair) for pair in self._each_with_the_rest(cubes)], 0)

    @staticmethod
    def _pair(cubes: Sequence[Cube], galaxies: Catalogue | None) -> tuple[Cube, Cube | Catalogue | None]:
        return cubes[0], cubes[1] if len(cubes) > 1 else galaxies

    def _each_with_the_rest(self, cubes: Sequence[Cube]) -> Any:
        parts = [share * np.nan_to_num(cube.data) for share, cube in zip(self._shares, cubes, strict=True)]
        total = sum(parts)
        return ((self._holding(len(parts) * part), self._holding(total - part)) for part in parts)

    def _holding(self, data: Floats) -> Cube:
        return replace(self._voxels, data=data)


def split_shares(cubes: Sequence[Cube]) -> Floats:
    """[split, channel, pixel], summing to 1: each split's depth, lowered where it is blank or barely measured.

    Shares that followed each voxel's own weight would print the scans' stripes on every product of two splits.
    """
    pixels = np.arange(cubes[0].grid.size)
    if any(cube.data.shape != cubes[0].data.shape for cube in cubes):
        raise TaskError("splits must be on the same pixels and channels")
    weights = np.array([voxel_weights(cube, pixels) * _depth(cube) for cube in cubes], float)
    total = weights.sum(0)
    return weights / np.where(total > 0, total, 1)


def combined(cubes: Sequence[Cube], factors: Sequence[Any] | Floats) -> Cube:
    """The sum of cubes, each times a number or an array, with weights to suit. It is blank where a term is."""
    used = [(cube, factor) for cube, factor in zip(cubes, factors, strict=True) if np.any(factor)]
    with np.errstate(divide="ignore", invalid="ignore"):
        data = sum(np.where(factor, factor * cube.data, 0) for cube, factor in used)
        variances = {
            name: np.sum([np.where(factor, np.square(factor) / getattr(cube, name), 0) for cube, factor in used], 0)
            for name in ("weight", "measured")
        }
        weights: dict[str, Any] = {name: np.where(v > 0, 1 / v, 0).astype("f4") for name, v in variances.items()}
    window = np.mean([cube.window for cube, _ in used], 0)
    return replace(cubes[0], scans=(), window=window, **weights).with_data(np.asarray(data))


def jackknife(make: MakeEstimator, cubes: Sequence[Cube], galaxies: Catalogue | None = None) -> tuple[Floats, Floats]:
    """The statistic with each split left out in turn [split, bin], and the covariance [bin, bin] that this gives.

    It is of the splits' cross-pairs, or of their mean with `galaxies`, on the voxels that all splits have. They share
    their sky, so it holds no sample variance. In cross-pairs it counts the variance of noise times noise twice.
    """
    count, least = len(cubes), 2 if galaxies else 3
    if count < least:
        raise TaskError(f"this jackknife needs at least {least} splits")
    depth = np.array([_depth(cube) for cube in cubes])
    whole, kept = combined(cubes, depth / depth.sum()), (1 - np.eye(count)) * depth  # [left out, split]
    estimator = make(whole, galaxies or replace(whole))
    if galaxies:
        samples = kept @ [estimator.values(cube, galaxies) for cube in cubes] / kept.sum(1)[:, None]
    else:
        pairs = list(combinations(range(count), 2))
        weights = np.transpose([kept[:, i] * kept[:, j] for i, j in pairs])
        samples = weights @ [estimator.values(cubes[i], cubes[j]) for i, j in pairs] / weights.sum(1)[:, None]
    deviations = samples - samples.mean(0)
    return samples, deviations.T @ deviations * (count - 1) / count


def _depth(cube: Cube) -> float:
    measured = cube.measured[cube.measured > 0]
    return float(np.median(measured)) if measured.size else 0.0


def _mean(estimates: Sequence[Any]) -> Estimate:
    """Estimates are dataclasses, in which every array of floats is either linear in the data or the same in all."""
    arrays = {field.name: [getattr(each, field.name) for each in estimates] for field in fields(estimates[0])}
    floats = [name for name, (first, *_) in arrays.items() if isinstance(first, np.ndarray) and first.dtype.kind == "f"]
    return replace(estimates[0], **{name: np.mean(arrays[name], 0) for name in floats})
