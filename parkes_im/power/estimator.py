"""Bandpowers of one field, channel by channel, with their Gaussian covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import dct

from parkes_im.imaging.cube import Cube
from parkes_im.parallel import ordered_map
from parkes_im.power.coupling import Bands, mean_removal
from parkes_im.power.harmonics import Alm, ThinnedTransform, Transform, power
from parkes_im.power.masks import voxel_weights
from parkes_im.scan import Floats, Ints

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
        self.transform = transform = Transform(grid, self.members, bands.ell.size - 1)
        self.deltaell = int(bands.edges[1] - bands.edges[0])
        self.picks, merge = _sketch_places(bands), bands.mean @ solved.member.T
        response = self.sides[0].response(bands.ell) * self.sides[-1].response(bands.ell)
        mask_alm, squared = transform.alm(mask), transform.alm(mask**2)
        common = solved.coupling(solved.correlation(power(mask_alm, mask_alm)))
        # Stripes and sharp edges give the mask power beyond the last band, which still couples bands to each other.
        finest = min(bands.ell[-1] + min(bands.ell[-1], _MASK_DETAIL), grid.lmax)
        detail = Transform(grid, self.members, finest).alm(mask)
        beyond = power(detail, detail) * (np.arange(len(detail)) >= bands.ell.size)
        corrections = solved.coupling(solved.correlation(beyond))
        corrections += mean_removal(solved, transform, mask, mask_alm, squared)
        self.correlation = solved.correlation(power(squared, squared))

        def invert(channel: int) -> tuple[Floats, Floats]:
            own, coupling = mask * self.factor[channel], common
            if (self.factor[channel] < 1).any():
                own_alm = transform.alm(own)
                coupling = solved.coupling(solved.correlation(power(own_alm, own_alm)))
            cover = own**2 * self.areas
            mixing = (coupling + cover.sum() / (mask**2 @ self.areas) * corrections) * response[channel]
            if self.selection is not None:
                mixing *= np.average(self.selection, weights=cover)
            unmix = merge @ np.linalg.inv(mixing @ solved.member.T)
            return unmix, unmix @ mixing

        self.share = self.weight[self.used] / self.weight.sum()
        self.unmix, self.windows = np.empty((self.used.size, *merge.shape)), np.zeros(bands.member.shape)
        for row, (unmix, windows) in enumerate(ordered_map(invert, self.used.tolist(), self.threads)):
            self.unmix[row] = unmix
            self.windows += self.share[row] * windows

    def measure(self, maps: Sequence[Floats]) -> FieldPower:
        """The power of one array [channel, pixel] on the cubes' voxels, or of two."""
        bands, transform, nband = self.solved, self.transform, len(self.windows)

        def one(row: int) -> tuple[Floats, Floats, Alm]:
            mask, unmix = self.mask * self.factor[self.used[row]], self.unmix[row]
            alms = [transform.alm(self._masked(values, self.used[row])) for values in maps]
            autos = [power(alm, alm) for alm in alms]
            pseudo = power(*alms) if len(alms) > 1 else autos[0]
            scatter = np.sqrt(autos[0] * autos[-1] + pseudo**2) * (4 * np.pi / (mask**2 @ self.areas))
            part = mask**4 @ self.areas / (self.mask**4 @ self.areas)
            covariance = part * unmix @ bands.covariance(self.correlation, scatter) @ unmix.T
            few = [alm.ravel()[self.picks] / (np.sqrt(auto.sum()) or 1) for alm, auto in zip(alms, autos, strict=True)]
            return unmix @ (bands.mean @ pseudo), covariance, np.array(few)

        cl, variance = np.zeros((2, self.weight.size, nband))
        covariance = np.zeros((nband, nband))
        sketch = np.zeros((len(maps), self.used.size, nband, _SKETCH), np.complex64)
        for row, (values, own, sketch[:, row]) in enumerate(ordered_map(one, range(self.used.size), self.threads)):
            cl[self.used[row]], variance[self.used[row]] = values, np.diag(own)
            covariance += self.share[row] ** 2 * own
        inflation = np.sqrt([_redundancy(sketch[:, :, band]) for band in range(nband)])
        return FieldPower(cl, variance, covariance * np.outer(inflation, inflation))

    def mean_power(self, maps: Sequence[Floats]) -> Floats:
        """[band]: the mean over channels of `measure(maps).cl`, sooner where the field is narrow."""
        if not self._thinned:
            return self.share @ self.measure(maps).cl[self.used]
        pseudo = self._thinned.power([self._masked(values, self.used) for values in maps])
        return np.einsum("c,cbs,cs->b", self.share, self.unmix, pseudo @ self.solved.mean.T)

    @cached_property
    def _thinned(self) -> ThinnedTransform | None:
        return ThinnedTransform.of(self.sides[0].grid, self.members, self.transform.lmax, self.deltaell)

    def _masked(self, values: Floats, channels: Ints | np.integer) -> Floats:
        """[..., member]: the masked maps less their means, which may be thousands of times their structure."""
        mask = self.mask * self.factor[channels]
        values, cover = values[channels][..., self.members], mask**2 * self.areas
        values = np.where((mask > 0) & np.isfinite(values), values, 0)
        return mask * (values - np.sum(values * cover, -1, keepdims=True) / cover.sum(-1, keepdims=True))


def _sketch_places(bands: Bands) -> Ints:
    """[band, pick]: places in a flat array of harmonics, spread evenly over each band."""
    even = (np.arange(_SKETCH) + 0.5) / _SKETCH
    ell = (bands.edges[:-1, None] + np.diff(bands.edges)[:, None] * even).astype(int)
    m = ((ell + 1) * (np.arange(_SKETCH) * (np.sqrt(5) - 1) / 2 % 1)).astype(int)
    return m * bands.ell.size + ell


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
