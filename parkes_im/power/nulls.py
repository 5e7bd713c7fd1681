"""Null tests: statistics that hold no HI, and so should be zero within their errors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from parkes_im.imaging.cube import Cube
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.interface import Estimate, MakeEstimator, NotApplicableError
from parkes_im.power.mocks import BAND, MockSkies
from parkes_im.power.splits import combined
from parkes_im.scan import Floats


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class NullTest:
    """One statistic that should be zero. `probability` is that of a larger chi^2 if it is, and its errors are right."""

    name: str
    kind: str  # as `Estimate.kind`
    bins: Mapping[str, Any]
    values: Floats  # [bin]
    covariance: Floats  # [bin, bin]
    chi2: float
    dof: int

    @classmethod
    def of(cls, name: str, estimate: Estimate) -> "NullTest":
        values, covariance = estimate.values, estimate.covariance
        used = np.isfinite(values) & (np.diag(covariance) > 0)
        err = np.sqrt(np.diag(covariance)[used])
        deviations, correlation = values[used] / err, covariance[np.ix_(used, used)] / np.outer(err, err)
        solution, _, rank, _ = np.linalg.lstsq(correlation, deviations, rcond=1e-6)
        result: dict[str, Any] = {"values": values, "covariance": covariance, "chi2": float(deviations @ solution)}
        return cls(name=name, kind=estimate.kind, bins=estimate.bins, dof=int(rank), **result)

    def __repr__(self) -> str:
        return (
            f"<NullTest: {self.kind} of {self.name}, chi2 = {self.chi2:.1f} / {self.dof}, p = {self.probability:.2g}>"
        )

    @property
    def err(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def probability(self) -> float:
        return float(chdtrc(self.dof, self.chi2))

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "kind", "chi2", "dof", "probability")}


def null_tests(
    makers: Iterable[MakeEstimator],
    cube: Cube,
    splits: Sequence[Cube] = (),
    catalogues: tuple[Catalogue, Catalogue] | None = None,
    seed: int = 0,
) -> list[NullTest]:
    """Every null test that the data allow, each with the estimator's own covariance and no correction for loss.

    Parameters
    ----------
    makers
        Each makes an estimator, as `partial(angular_power, settings=..., randoms=...)` does.
    cube
        The cleaned map of all the data. It is crossed with the shuffled and the mock catalogue.
    splits
        Cleaned maps of its parts, on the same voxels. Differences of two are crossed with the galaxies, and with
        another difference or a third split. Two splits alone give no test: their difference holds the noise power.
    catalogues
        The galaxies and their randoms. The mock catalogue has their number and selection, and traces another sky.
    seed
        Of the shuffle and the mock.
    """
    galaxies = catalogues[0] if catalogues else None
    others: dict[str, Catalogue] = {}
    if galaxies and galaxies.z is not None:
        others["shuffled redshifts"] = replace(galaxies, z=np.random.default_rng(seed).permutation(galaxies.z))
        if BAND[0] < cube.freq.min() - cube.channel_width and cube.freq.max() + cube.channel_width < BAND[1]:
            others["mock catalogue"] = MockSkies([cube], cube.beam, cube.grid, catalogues, seed).catalogue()
    tests = []
    for make in makers:
        if others:
            estimator = make(cube, galaxies)
            tests += [NullTest.of(f"map x {name}", estimator.measure(cube, other)) for name, other in others.items()]
        for name, first, second in _differences(splits, galaxies):
            # A copy, because an estimator may measure more along with the very cubes that it was made from.
            with suppress(NotApplicableError):
                tests.append(NullTest.of(name, make(first, second).measure(replace(first), second)))
    return tests


def _differences(splits: Sequence[Cube], galaxies: Catalogue | None) -> Iterator[tuple[str, Cube, Cube | Catalogue]]:
    """Each split is in at least one difference, and no more are taken than that needs."""
    count = len(splits)
    pairs = [(min(n, count - 2), min(n, count - 2) + 1) for n in range(0, count * (count > 1), 2)]
    names = [f"({i + 1} - {j + 1})" for i, j in pairs]
    cubes = [combined([splits[i], splits[j]], [0.5, -0.5]) for i, j in pairs]
    for number, pair in enumerate(pairs):
        if galaxies:
            yield f"splits {names[number]} x galaxies", cubes[number], galaxies
        apart = [other for other in range(len(pairs)) if not set(pair) & set(pairs[other])]
        for other in [other for other in apart if other > number][:1]:
            yield f"splits {names[number]} x {names[other]}", cubes[number], cubes[other]
        if not apart:
            for third in sorted(set(range(count)) - set(pair))[:1]:
                yield f"splits {names[number]} x {third + 1}", cubes[number], splits[third]
