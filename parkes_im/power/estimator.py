"""Bandpowers of one field, channel by channel, with their Gaussian covariance."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.fft import dct

from parkes_im.imaging.cube import Cube
from parkes_im.parallel import core_count, ordered_map
from parkes_im.power.coupling import Bands, mean_removal
from parkes_im.power.harmonics import Alm, Transform, power
from parkes_im.power.masks import voxel_weights
from parkes_im.power.small_fields import TabulatedTransform, diameter
from parkes_im.scan import Floats, Ints

T = TypeVar("T")

_RUN, _RUN_VALUES = 64, 1 << 22  # channels are measured this many at a time, or fewer in a large field
_LEAST_AREA = 0.25  # of its field, for a channel to count
_LEAST_MODES = 1.5  # that the lowest band must hold on the field
_MASK_DETAIL = 1024  # multipoles of the mask, beyond the last band, that are counted
_SKETCH = 400  # harmonics a band, kept to see how alike the channels are


@dataclass(frozen=True)
class FieldPower:
    """Results for all bands. A channel that was left out has zero power."""

    cl: Floats  # [channel, band]
    variance: Floats  # [channel, band]
    covariance: Floats  # [band, band], of the weighted mean over channels


class FieldEstimator:
    """The masks and mode coupling of one cube, or of two on the same voxels, within `mask` [member].

    The field tells apart multipoles that differ by `resolution`. `selection` [member] is a factor, too fine to be
    part of the mask, that the second cube's signal carries. Call `solve` once before measuring.
    """

    def __init__(
        self, sides: Sequence[Cube], members: Ints, mask: Floats, selection: Floats | None = None, threads: int = 1
    ) -> None:
        self.sides, self.members, self.mask, self.selection, self.threads = sides, members, mask, selection, threads
        self.areas = sides[0].grid.areas[members]
        cover = mask**2 * self.areas
        self.factor = np.min([voxel_weights(cube, members) for cube in sides], 0)  # [channel, member]
        self.weight = np.zeros(len(self.factor))  # [channel]
        for channel, factor in enumerate(self.factor):
            if (factor @ cover) ** 2 > _LEAST_AREA * cover.sum() * (factor**2 @ cover):
                depth = np.sqrt(np.prod([sides[n].measured[channel, members] for n in (0, -1)], 0, float))
                self.weight[channel] = factor * depth @ cover
        self.used = np.flatnonzero(self.weight > 0)

    def solve(self, bands: Bands, resolution: float) -> None:
        """Find each channel's `unmix` [band, solved band], from pseudo-power to C_l, and the `windows` [band, l]."""
        grid, mask = self.sides[0].grid, self.mask
        extent = float((mask @ self.areas) ** 2 / (mask**2 @ self.areas))  # steradians
        self.solved = solved = bands.refined(max(resolution / 3, np.sqrt(_LEAST_MODES * 4 * np.pi / extent)))
        transform, merge = Transform(grid, self.members, bands.ell.size - 1), bands.mean @ solved.member.T
        self.transform = TabulatedTransform.of(grid, self.members, transform.lmax) or transform
        self.picks, self.near = (
            _sketch_places(bands, self.transform.step),
            solved.within(diameter(grid.vectors[self.members])),
        )
        response = self.sides[0].response(bands.ell) * self.sides[-1].response(bands.ell)
        mask_alm, squared = transform.alm(mask), transform.alm(mask**2)
        mask_power = power(mask_alm, mask_alm)
        common = solved.coupling(mask_power)
        # Stripes and sharp edges give the mask power beyond the last band, which still couples bands to each other.
        finest = min(bands.ell[-1] + min(bands.ell[-1], _MASK_DETAIL), grid.lmax)
        detail = Transform(grid, self.members, finest).alm(mask)
        corrections = solved.coupling(power(detail, detail) * (np.arange(len(detail)) >= bands.ell.size))
        corrections += mean_removal(solved, transform, mask, mask_alm, squared)
        self.correlation = self.near.nodes.correlation(power(squared, squared))
        self.share = self.weight[self.used] / self.weight.sum()

        def invert(rows: slice) -> tuple[Floats, Floats]:
            factor = self.factor[self.used[rows]]
            own, holed = mask * factor, (factor < 1).any(1)
            cover = own**2 * self.areas
            mixing = common + (cover.sum(1) / (mask**2 @ self.areas))[:, None, None] * corrections
            if holed.any():
                mixing[holed] += self.near.coupling(self._pseudo([own[holed]]) - mask_power)
            mixing *= response[self.used[rows], None]
            if self.selection is not None:
                mixing *= (cover @ self.selection / cover.sum(1))[:, None, None]
            unmix = merge @ np.linalg.inv(mixing @ solved.member.T)
            return unmix, np.tensordot(self.share[rows, None, None] * unmix, mixing, ((0, 2), (0, 1)))

        self.unmix, self.windows = np.empty((self.used.size, *merge.shape)), np.zeros(bands.member.shape)
        for rows, (unmix, windows) in self._by_channels(invert):
            self.unmix[rows] = unmix
            self.windows += windows

    def measure(self, maps: Sequence[Floats]) -> FieldPower:
        """The power of one array [channel, pixel] on the cubes' voxels, or of two."""
        nband, pairs = len(self.windows), [(0, 0), (1, 1), (0, 1)] if len(maps) > 1 else [(0, 0)]

        def some(rows: slice) -> tuple[Floats, Floats, Alm]:
            squared, unmix = (self.mask * self.factor[self.used[rows]]) ** 2, self.unmix[rows]
            masked = [self._masked(values, self.used[rows]) for values in maps]
            powers, few = self.transform.powers(masked, pairs, *self.picks)
            autos, pseudo = np.maximum(powers[: len(maps)], 0), powers[-1]
            scatter = np.sqrt(autos[0] * autos[-1] + pseudo**2) * (4 * np.pi / (squared @ self.areas))[:, None]
            part = squared**2 @ self.areas / (self.mask**4 @ self.areas)
            covariance = part[:, None, None] * unmix @ self.near.covariance(self.correlation, scatter) @ unmix.mT
            few /= np.sqrt(np.where(autos.any(2), autos.sum(2), 1))[..., None]
            return np.einsum("cbs,cs->cb", unmix, pseudo @ self.solved.mean.T), covariance, few

        cl, variance = np.zeros((2, self.weight.size, nband))
        covariance = np.zeros((nband, nband))
        sketch = np.zeros((len(maps), self.used.size, nband * _SKETCH), np.complex64)
        for rows, (values, own, few) in self._by_channels(some):
            sketch[:, rows] = few
            cl[self.used[rows]], variance[self.used[rows]] = values, own.diagonal(0, 1, 2)
            covariance += np.tensordot(self.share[rows] ** 2, own, 1)
        inflation = np.sqrt([_redundancy(band) for band in np.split(sketch, nband, 2)])
        return FieldPower(cl, variance, covariance * np.outer(inflation, inflation))

    def mean_power(self, maps: Sequence[Floats]) -> Floats:
        """[band]: the mean over channels of `measure(maps).cl`, sooner."""

        def some(rows: slice) -> Floats:
            pseudo = self._pseudo([self._masked(values, self.used[rows]) for values in maps])
            return np.einsum("c,cbs,cs->b", self.share[rows], self.unmix[rows], pseudo @ self.solved.mean.T)

        return np.sum([part for _, part in self._by_channels(some)], 0)

    def _pseudo(self, stacks: Sequence[Floats]) -> Floats:
        """[map, l]: the pseudo-power of one stack of maps, or of two with each other."""
        return self.transform.powers(stacks, [(0, len(stacks) - 1)], *self.picks[:, :0])[0][0]

    def _by_channels(self, work: Callable[[slice], T]) -> Iterator[tuple[slice, T]]:
        """Runs of the channels that are used, each with what the work gives for it."""
        per_channel = self.members.size + self.solved.member.size
        length = min(_RUN, _RUN_VALUES // per_channel + 1) if isinstance(self.transform, TabulatedTransform) else 1
        runs = [slice(start, start + length) for start in range(0, self.used.size, length)]
        return zip(runs, ordered_map(work, runs, min(core_count(self.threads), len(runs))), strict=True)

    def _masked(self, values: Floats, channels: Ints) -> Floats:
        """[channel, member]: the masked maps less their means, which may be thousands of times their structure."""
        mask = self.mask * self.factor[channels]
        values, cover = values[channels][..., self.members], mask**2 * self.areas
        values = np.where((mask > 0) & np.isfinite(values), values, 0)
        return mask * (values - np.sum(values * cover, -1, keepdims=True) / cover.sum(-1, keepdims=True))


def _sketch_places(bands: Bands, step: int) -> Ints:
    """[(m, l), band and pick]: harmonics spread evenly over each band, with m a multiple of `step`."""
    even = (np.arange(_SKETCH) + 0.5) / _SKETCH
    ell = (bands.edges[:-1, None] + np.diff(bands.edges)[:, None] * even).astype(int)
    m = ((ell // step + 1) * (np.arange(_SKETCH) * (np.sqrt(5) - 1) / 2 % 1)).astype(int) * step
    return np.array([m.ravel(), ell.ravel()])


def _redundancy(sketch: Alm) -> float:
    """How many times the variance of the mean over channels exceeds that for independent channels.

    Channels share their sky, but cosine modes along frequency are close to independent. Summing the variance over
    those modes and over the channels gives the two cases, with the same bias from estimating power on few harmonics.
    """

    def summed_variance(alms: Alm) -> float:
        a, b = alms[0], alms[-1]
        aa, bb, ab = (np.sum(x.real * y.real + x.imag * y.imag, -1, float) for x, y in ((a, a), (b, b), (a, b)))
        return float(np.sum(aa * bb + ab**2))

    return max(summed_variance(dct(sketch, axis=1, norm="ortho")) / (summed_variance(sketch) or 1), 1)
