"""A foreground model, and the weighted least squares that every method shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from parkes_im.scan import Floats, Mask

if TYPE_CHECKING:
    from parkes_im.foregrounds.beam import SkyPixels

_AT_SOURCES = 4.0
_DAMPING = 1e-12
_STRIP_SAMPLES = 1 << 15


@dataclass(frozen=True, eq=False)
class Sightlines:
    """What a method is given to fit: the spectra of a waterfall, or of a cube's pixels."""

    data: Floats  # [spectrum, channel], zero where there is no weight
    weight: Floats | Mask  # [spectrum, channel]
    freq: Floats  # [channel], in Hz if known
    window: Mask  # [channel]: those that set the amplitudes
    sky: "SkyPixels | None" = None  # where a cube's pixels lie
    sources: Mask | None = None  # [spectrum]: which of them have a bright continuum
    partner: "Sightlines | None" = None  # the same pixels in the other half of a survey
    brightest_hi: float = np.inf  # the highest rms that HI can have, in the data's unit

    @classmethod
    def of(cls, data: Floats, weight: Floats | Mask, freq: Floats, window: Mask | None = None) -> "Sightlines":
        """Samples that are not finite get no weight."""
        usable = np.isfinite(data) & (weight if weight.dtype == bool else np.isfinite(weight) & (weight > 0))
        return cls(
            data if usable.all() else np.where(usable, data, 0),
            usable if weight.dtype == bool else np.where(usable, weight, 0).astype(float, copy=False),
            np.asarray(freq, float),
            np.ones(len(freq), bool) if window is None else window,
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """Each spectrum's foreground, as a sum of frequency modes. Spectra and channels without a model hold zeros."""

    amplitudes: Floats  # [spectrum, mode]
    modes: Floats  # [mode, channel]
    spectra: Mask  # those with enough data to be fitted
    channels: Mask
    eigenvalues: Floats = field(default_factory=lambda: np.empty(0))  # [mode], mean square per sample, falling
    converged: bool = True
    shares: Floats | float = 1.0  # [spectrum, mode]: the part of each amplitude that is foreground

    @classmethod
    def of_model(cls, model: Floats) -> "Fit":
        """For a method without modes: its foreground [spectrum, channel], NaN where it has none."""
        known = np.isfinite(model)
        channels, values, unit = np.asarray(known.any(0)), np.where(known, model, 0), np.eye(min(model.shape))
        amplitudes, modes = (unit, values) if len(model) < model.shape[1] else (values, unit)
        return cls(amplitudes, modes, np.asarray(known[:, channels].all(1) & channels.any()), channels)

    @property
    def covered(self) -> Mask:
        """The samples that have a model."""
        return self.spectra[:, None] & self.channels

    def model(self) -> Floats:
        return self.amplitudes * self.shares @ self.modes

    def in_part(self, shares: tuple[float, ...], sources: Mask | None) -> "Fit":
        """With only these parts of the modes as foreground, if any are given. A mean spectrum goes whole.

        What little a weak mode holds is often at the `sources` [spectrum], so there more of it goes.
        """
        if not shares:
            return self
        parts = np.r_[np.ones(len(self.modes) - len(shares)), shares]
        gain = np.ones(len(self.amplitudes)) if sources is None else np.where(sources, _AT_SOURCES, 1)
        return replace(self, shares=np.minimum(np.outer(gain, parts), 1))


class Modes(NamedTuple):
    """What is saved of a fit."""

    origin: Mapping[str, int | str]  # columns that say which waterfall was fitted
    freq: Floats
    mean: Floats  # [channel], zero unless it was taken off first
    modes: Floats  # [mode, channel], NaN in channels without a model
    eigenvalues: Floats

    @classmethod
    def of(cls, fit: Fit, freq: Floats, eigenvalues: Floats, origin: Mapping[str, int | str]) -> "Modes":
        modes, count = np.where(fit.channels, fit.modes, np.nan), fit.eigenvalues.size
        centred = len(modes) - count
        return cls(origin, freq, modes[:centred].sum(0), modes[centred:], eigenvalues)


class Weights(NamedTuple):
    """Weights [row, column]. A mask is held as its gaps alone, which after restoration are few."""

    values: Floats  # the weights; or for a mask, 1 in the gaps among `rows` and `columns`
    rows: Mask | None = None
    columns: Mask | None = None

    @classmethod
    def of(cls, weight: Floats | Mask) -> "Weights":
        if weight.dtype != bool:
            return cls(np.asarray(weight, float))
        rows, columns = (~np.asarray(weight.all(axis)) for axis in (1, 0))
        return cls((~weight[rows].compress(columns, 1)).astype(float), rows, columns)

    def transposed(self) -> "Weights":
        return Weights(self.values.T, self.columns, self.rows)

    def normal_matrices(self, basis: Floats) -> Floats:
        if self.rows is None:
            return normal_matrices(self.values, basis)
        normal = np.tile(basis.T @ basis, (self.rows.size, 1, 1))
        normal[self.rows] -= normal_matrices(self.values, basis[self.columns])
        return normal


def strips(shape: tuple[int, ...]) -> list[slice]:
    """Runs of rows that are small enough to stay in the processor's cache through several operations."""
    step = max(_STRIP_SAMPLES // shape[1], 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def project(matrix: Floats, basis: Floats) -> Floats:
    """`matrix @ basis` for a narrow basis, in the order that BLAS does fastest when the matrix is a transpose."""
    return (basis.T @ matrix.T).T


def normal_matrices(weight: Floats, basis: Floats) -> Floats:
    """The matrices sum_j weight[i, j] basis[j, a] basis[j, b], as [i, a, b], by one matrix product."""
    size = basis.shape[1]
    first, second = np.triu_indices(size)
    packed = project(weight, basis[:, first] * basis[:, second])
    position = np.empty((size, size), int)
    position[first, second] = position[second, first] = np.arange(first.size)
    return packed[:, position]


def solve_damped(normal: Floats, gradient: Floats) -> Floats:
    """The step towards each least-squares solution. Damping keeps it finite, and repeated steps remove its bias."""
    size = normal.shape[-1]
    damping = _DAMPING * np.trace(normal, axis1=1, axis2=2) / size + np.finfo(float).tiny
    return np.linalg.solve(normal + damping[:, None, None] * np.eye(size), gradient[..., None])[..., 0]
