"""Bandpowers of one field, channel by channel, with their Gaussian covariance."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from threadpoolctl import threadpool_limits

from parkes_im.imaging.cube import Cube
from parkes_im.power.coupling import Bands, mean_removal
from parkes_im.power.harmonics import Alm, Transform, power
from parkes_im.scan import Floats, Ints, Mask

_LEAST_AREA = 0.25  # of its field, for a channel to count
_LEAST_MODES = 1.5  # that the lowest band must hold on the field
_MASK_DETAIL = 1024  # multipoles of the mask, beyond the last band, that are counted
_SKETCH = 400  # harmonics a band, kept to see how alike the channels are


@dataclass(frozen=True)
class FieldPower:
    """Results for all bands. A channel that was left out has zero weight and zero power."""

    cl: Floats  # [channel, band]
    variance: Floats  # [channel, band]
    weight: Floats  # [channel]
    covariance: Floats  # [band, band], of the weighted mean over channels
    windows: Floats  # [band, l]
    edges: Ints  # of the bands in which the coupling was undone


def field_power(
    sides: Sequence[Cube],
    members: Ints,
    mask: Floats,
    bands: Bands,
    resolution: float,
    *,
    threads: int = 1,
    selection: Floats | None = None,
) -> FieldPower | None:
    """The power of one cube, or of two on the same voxels, within `mask` [member]. None if no channel can be used.

    The field tells apart multipoles that differ by `resolution`. `selection` [member] is a factor, too fine to be
    part of the mask, that the second cube's signal carries.
    """
    areas = sides[0].grid.areas[members]
    cover = mask**2 * areas
    area, weight = np.zeros((2, sides[0].freq.size))
    for channel in range(weight.size):
        area[channel] = _valid(sides, channel, members) @ cover
        weight[channel] = np.sqrt(np.prod([sides[n].measured[channel, members] for n in (0, -1)], 0, float)) @ cover
    weight *= area >= _LEAST_AREA * cover.sum()
    if not (used := np.flatnonzero(weight > 0)).size:
        return None
    share, nband = weight / weight.sum(), len(bands.member)

    cl, variance = np.zeros((2, weight.size, nband))
    covariance, windows = np.zeros((nband, nband)), np.zeros(bands.member.shape)
    sketch = np.zeros((len(sides), weight.size, nband, _SKETCH), np.complex64)
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        extent = (mask @ areas) ** 2 / cover.sum()  # steradians
        narrowest = max(resolution / 3, np.sqrt(_LEAST_MODES * 4 * np.pi / extent))
        field = _Field(sides, members, mask, bands, bands.refined(narrowest), selection)
        for channel, result in zip(used.tolist(), pool.map(field.measure, used), strict=True):
            cl[channel], variance[channel], sketch[:, channel] = result.cl, np.diag(result.covariance), result.sketch
            covariance += share[channel] ** 2 * result.covariance
            windows += share[channel] * result.windows
    inflation = np.sqrt([_redundancy(sketch[:, used, band]) for band in range(nband)])
    return FieldPower(cl, variance, weight, covariance * np.outer(inflation, inflation), windows, field.solved.edges)


class _ChannelPower(NamedTuple):
    cl: Floats
    covariance: Floats
    windows: Floats
    sketch: Alm  # [side, band, pick]


class _Field:
    """What the channels of one field have in common. They are measured in the bands `solved`, and merged."""

    def __init__(
        self, sides: Sequence[Cube], members: Ints, mask: Floats, bands: Bands, solved: Bands, selection: Floats | None
    ) -> None:
        self.sides, self.members, self.mask, self.solved, self.selection = sides, members, mask, solved, selection
        self.transform = Transform(sides[0].grid, members, bands.ell.size - 1)
        self.merge, self.picks = bands.mean @ solved.member.T, _sketch_places(bands)
        self.response = sides[0].response(bands.ell) * sides[-1].response(bands.ell)
        mask_alm, squared = self.transform.alm(mask), self.transform.alm(mask**2)
        self.coupling = solved.coupling(solved.correlation(power(mask_alm, mask_alm)))
        # Stripes and sharp edges give the mask power beyond the last band, which still couples bands to each other.
        finest = min(bands.ell[-1] + min(bands.ell[-1], _MASK_DETAIL), sides[0].grid.lmax)
        detail = Transform(sides[0].grid, members, finest).alm(mask)
        beyond = power(detail, detail) * (np.arange(len(detail)) >= bands.ell.size)
        removal = mean_removal(solved, self.transform, mask, mask_alm, squared)
        self.corrections = solved.coupling(solved.correlation(beyond)) + removal
        self.correlation = solved.correlation(power(squared, squared))

    def measure(self, channel: int) -> _ChannelPower:
        bands, transform, coupling = self.solved, self.transform, self.coupling
        valid = _valid(self.sides, channel, self.members)
        mask = self.mask * valid
        if not valid.all():
            mask_alm = transform.alm(mask)
            coupling = bands.coupling(bands.correlation(power(mask_alm, mask_alm)))
        cover = mask**2 * transform.areas
        part = cover.sum() / (self.mask**2 @ transform.areas)
        mixing = (coupling + part * self.corrections) * self.response[channel]
        if self.selection is not None:
            mixing *= np.average(self.selection, weights=cover)
        unmix = self.merge @ np.linalg.inv(mixing @ bands.member.T)

        alms = [transform.alm(_centred(cube.data[channel, self.members], mask, cover)) for cube in self.sides]
        autos = [power(alm, alm) for alm in alms]
        pseudo = power(*alms) if len(alms) > 1 else autos[0]
        scatter = np.sqrt(autos[0] * autos[-1] + pseudo**2) * (4 * np.pi / cover.sum())
        covariance = part * unmix @ bands.covariance(self.correlation, scatter) @ unmix.T
        sketch = [alm.ravel()[self.picks] / (np.sqrt(auto.sum()) or 1) for alm, auto in zip(alms, autos, strict=True)]
        return _ChannelPower(unmix @ (bands.mean @ pseudo), covariance, unmix @ mixing, np.array(sketch))


def _valid(sides: Sequence[Cube], channel: int, members: Ints) -> Mask:
    return np.all([cube.weight[channel, members] > 0 for cube in sides], 0)


def _centred(values: Floats, mask: Floats, cover: Floats) -> Floats:
    """The masked map less its mean, which may be thousands of times its structure."""
    values = np.where(mask > 0, values, 0)
    return mask * (values - np.average(values, weights=cover))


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
