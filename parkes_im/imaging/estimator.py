"""Bandpowers of one field, channel by channel, with their Gaussian covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from parkes_im.imaging.coupling import Bands, mean_removal
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.harmonics import Transform, power
from parkes_im.scan import Floats, Ints

_LEAST_AREA = 0.25  # of its field, for a channel to count
_SKETCH = 400  # harmonics a band, kept to see how alike the channels are


@dataclass(frozen=True)
class FieldPower:
    """Results for all bands. A channel that was left out has zero weight and zero power."""

    cl: Floats  # [channel, band]
    variance: Floats  # [channel, band]
    weight: Floats  # [channel]
    covariance: Floats  # [band, band], of the weighted mean over channels
    windows: Floats  # [band, l]


def field_power(
    sides: Sequence[Cube], members: Ints, mask: Floats, bands: Bands, threads: int = 1, selection: Floats | None = None
) -> FieldPower | None:
    """The power of one cube, or of two on the same voxels, within `mask` [member]. None if no channel can be used.

    `selection` [member] is a factor, too fine to be part of the mask, that the second cube's signal carries.
    """
    transform = Transform(sides[0].grid, members, bands.ell.size - 1, threads)
    valid = np.all([cube.weight[:, members] > 0 for cube in sides], 0)
    cover = mask**2 * transform.areas
    area = valid @ cover
    measured = np.sqrt(sides[0].measured[:, members].astype(float) * sides[-1].measured[:, members])
    weight = (measured @ cover) * (area >= _LEAST_AREA * cover.sum())
    if not (used := np.flatnonzero(weight > 0)).size:
        return None
    share = weight / weight.sum()

    mask_alm, squared = transform.alm(mask), transform.alm(mask**2)
    whole = bands.coupling(bands.correlation(power(mask_alm, mask_alm)))
    removal = mean_removal(bands, transform, mask, mask_alm)
    correlation = bands.correlation(power(squared, squared))
    response = sides[0].response(bands.ell) * sides[-1].response(bands.ell)
    picks = _sketch_places(bands)

    nchan, nband = len(valid), len(bands.member)
    cl, variance = np.zeros((nchan, nband)), np.zeros((nchan, nband))
    covariance, windows = np.zeros((nband, nband)), np.zeros(bands.member.shape)
    sketch = np.zeros((len(sides), nchan, *picks.shape), np.complex64)
    coupling, pattern = whole, np.ones(members.size, bool)
    for channel in sorted(used, key=lambda channel: np.packbits(~valid[channel]).tobytes()):
        own = mask * valid[channel]
        if not np.array_equal(pattern, valid[channel]):
            pattern, own_alm = valid[channel], transform.alm(own)
            coupling = bands.coupling(bands.correlation(power(own_alm, own_alm)))
        part = area[channel] / cover.sum()
        mixing = (coupling + part * removal) * response[channel]
        if selection is not None:
            mixing *= (cover * valid[channel]) @ selection / area[channel]
        unmix = np.linalg.inv(mixing @ bands.member.T)

        alms = [transform.alm(_centred(cube.data[channel, members], own, transform.areas)) for cube in sides]
        autos = [power(alm, alm) for alm in alms]
        pseudo = power(*alms) if len(sides) > 1 else autos[0]
        cl[channel] = unmix @ (bands.mean @ pseudo)
        scatter = np.sqrt(autos[0] * autos[-1] + pseudo**2) * (4 * np.pi / area[channel])
        own_covariance = part * unmix @ bands.covariance(correlation, scatter) @ unmix.T
        variance[channel] = np.diag(own_covariance)
        covariance += share[channel] ** 2 * own_covariance
        windows += share[channel] * unmix @ mixing
        for side, (alm, auto) in enumerate(zip(alms, autos, strict=True)):
            sketch[side, channel] = alm.ravel()[picks] / (np.sqrt(auto.sum()) or 1)

    inflation = np.sqrt(_redundancy(sketch[:, used]))
    return FieldPower(cl, variance, weight, covariance * np.outer(inflation, inflation), windows)


def _centred(values: Floats, mask: Floats, areas: Floats) -> Floats:
    """The masked map less its mean, which may be thousands of times its structure."""
    values = np.where(mask > 0, values, 0)
    return mask * (values - np.average(values, weights=mask * areas))


def _sketch_places(bands: Bands) -> Ints:
    """[band, pick]: places in a flat array of harmonics, spread evenly over each band."""
    even = (np.arange(_SKETCH) + 0.5) / _SKETCH
    ell = (bands.edges[:-1, None] + np.diff(bands.edges)[:, None] * even).astype(int)
    m = ((ell + 1) * (np.arange(_SKETCH) * (np.sqrt(5) - 1) / 2 % 1)).astype(int)
    return m * bands.ell.size + ell


def _redundancy(sketch: np.ndarray) -> Floats:
    """[band]: how many times the variance of the mean over channels exceeds that for independent channels.

    Channels share their sky, but cosine modes along frequency are close to independent. Summing the variance over
    those modes and over the channels gives the two cases, with the same bias from estimating power on few harmonics.
    """

    def summed_variance(alms: np.ndarray) -> Floats:
        a, b = alms[0], alms[-1]
        aa, bb, ab = (np.sum(x.real * y.real + x.imag * y.imag, -1, float) for x, y in ((a, a), (b, b), (a, b)))
        return np.sum(aa * bb + ab**2, 0)

    apart = summed_variance(sketch)
    return np.maximum(summed_variance(dct(sketch, axis=1, norm="ortho")) / np.where(apart > 0, apart, 1), 1)
