"""The Fourier modes of one tile of the light cone, their response to P(k_perp, k_par), and their covariance.

Transforms run over angle and channel, so the line of sight is exactly an axis and the beam is exact. Power is summed
in rings of multipole l, at each delay. The wavenumbers of a ring and a delay change with redshift: the band is cut
into slabs, and each slab of the first side is crossed with the whole of the second, so that no pair of voxels is lost.
Those sums are *cells*, [slab, ring, delay].
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, sparse
from scipy.special import j0

from parkes_im.cosmology import Cosmology
from parkes_im.power.mesh import Mesh, Modes
from parkes_im.power.voxels import Tile, Voxels
from parkes_im.power.windows import interpolation
from parkes_im.scan import Floats, Ints

OVERSAMPLING = 1.5  # the mesh's Nyquist multipole over the highest that is used
_PADDING = 250.0  # Mpc/h of zeros, beyond which nothing is correlated
_SLAB, _MAX_SLABS = 0.12, 40  # a slab's depth in log distance
_EVEN_RINGS = 32  # rings one fundamental wide, beyond which their width grows with l
_EXACT_LAGS = 16  # cells; longer lags are interpolated
_CHUNK = 1 << 21
_K_STEP = 0.003  # h/Mpc, of the integrals over a model
_SMOOTH_MODES = 3  # independent modes in the standard deviation over which power is smoothed for the errors


@dataclass(frozen=True)
class Slab:
    channels: slice
    share: Floats  # [channel within it], of the product of the weights
    distance: float
    depth: float  # of a channel


@dataclass(frozen=True)
class ModeScatter:
    """What the covariance needs to know of the data."""

    level: Floats  # [ring, delay]: the standard deviation of one mode's power
    across: Floats  # [mode]: the cross-power of the two sides' variance over the sky, 1 at l = 0
    along: Floats  # [slab, delay]: the same along the band, for all delays


class LightCone:
    """The cells of one tile, up to the multipole `lmax` and the wavenumber `kparmax`.

    The mesh resolves multipoles up to `reach`, from which power may leak into them.
    """

    def __init__(
        self, voxels: Voxels, tile: Tile, cosmology: Cosmology, *, lmax: float, reach: float, kparmax: float
    ) -> None:
        self.tile, self._response = tile, voxels.response
        self._totals = [weight.sum(0, float) for weight in tile.weights]
        self.slabs = _slabs(voxels, self._totals[0] * self._totals[1], cosmology)
        distance, depth = np.array([(slab.distance, slab.depth) for slab in self.slabs]).T
        padding = np.minimum(np.ptp(tile.offsets, axis=0), _PADDING / distance.mean())
        self.mesh = mesh = Mesh(tile.offsets, np.pi / (OVERSAMPLING * reach), padding)
        nchan = voxels.redshift.size
        self.length = 2 * fft.next_fast_len(int(nchan + min(nchan, _PADDING / depth.mean())) // 2 + 1)
        self.delays = min(int(kparmax * depth.max() * self.length / (2 * np.pi)), self.length // 2) + 1

        self._marginals = mesh.transform(np.column_stack([weight.sum(1, float) for weight in tile.weights]))
        ell, survival = mesh.ell.ravel(), self._survival()
        self._kept = np.flatnonzero((ell > 0) & (ell <= lmax))
        ell, self._weight = ell[self._kept], survival[self._kept]
        place = ell * max(mesh.shape) * mesh.spacing / (2 * np.pi * _EVEN_RINGS)
        place = _EVEN_RINGS * np.where(place > 1, 1 + np.log(place), place)
        self._ring = np.unique(np.rint(place), return_inverse=True)[1]
        count = mesh.count.ravel()[self._kept] * self._weight
        self._rings = sparse.csr_array(
            (count.astype("f4"), (self._ring, np.arange(ell.size))), (self._ring.max(initial=-1) + 1, ell.size)
        )
        self._modes = np.bincount(self._ring, count)
        self.ell = np.bincount(self._ring, count * ell) / self._modes
        self._scale = 1 / (mesh.area * self.length)

        phase = 2 * np.pi * np.arange(self.delays) / self.length
        self._folded = np.where((phase > 0) & (np.arange(self.delays) < self.length // 2), 2.0, 1.0)
        self.k_perp, self.k_par = self.ell / distance[:, None], phase / depth[:, None]
        # Weighting each cell by its signal is best for white noise, and keeps the beam from magnifying any.
        signal = self._beams(self.ell) / (distance**2 * depth)[:, None]
        self.weight = signal[..., None] * np.sinc(phase / (2 * np.pi)) ** 2

    def transform(self, one: Floats, other: Floats) -> tuple[Modes, Modes]:
        """Both sides' weighted fields as [mode, channel]."""
        first = self.mesh.transform(one, self._kept)
        return first, first if other is one else self.mesh.transform(other, self._kept)

    def cells(self, first: Modes, second: Modes) -> Floats:
        """[slab, ring, delay]: the summed cross-power."""
        whole, sums = fft.fft(second, self.length), []
        for slab in self.slabs:
            part = np.zeros(whole.shape, whole.dtype)
            part[:, slab.channels] = first[:, slab.channels]
            sums.append(self._sum(fft.fft(part, overwrite_x=True), whole))
        return np.array(sums) * self._scale

    def scatter(self, fields: tuple[Floats, Floats], first: Modes, second: Modes) -> ModeScatter:
        """The Gaussian scatter of the modes, from the data's own power and from how their variance is spread."""
        importance = self._rings.T @ self.weight[..., 0].mean(0)
        radial = [_normalised(importance @ (a.real**2 + a.imag**2)) for a in (first, second)]
        angular = np.column_stack([_normalised(self.tile.envelope(side, fields[side])) for side in (0, 1)])
        overlap = np.sqrt(np.prod(radial, 0)).sum() * np.sqrt(angular.prod(1)).sum()
        area = self.tile.areas.mean() / (angular.prod(1).sum() or 1)

        independent = np.cumsum(self._modes) - self._modes / 2
        smooth = np.exp(-0.5 * ((independent[:, None] - independent) * area / self.mesh.area / _SMOOTH_MODES) ** 2)
        a = fft.fft(first, self.length)
        b = a if second is first else fft.fft(second, self.length)
        aa, bb, ab = (
            smooth @ self._sum(x, y) / np.outer(smooth @ self._modes, self._folded) for x, y in ((a, a), (b, b), (a, b))
        )
        spread = self.mesh.transform(angular)
        along = [self._lagged(radial[0], radial[1], slab.channels) for slab in self.slabs]
        level = np.sqrt(aa * bb + (ab / (overlap or 1)) ** 2)
        return ModeScatter(level, (spread[:, 0] * spread[:, 1].conj()).real, fft.fft(along).real)

    def covariance(self, bins: Ints, count: int, scatter: ModeScatter) -> Floats:
        """[bin, bin], of the weighted sums of the cells in each bin. `bins` is each cell's, or -1."""
        north, east = (np.minimum(np.arange(size), size - np.arange(size)) for size in self.mesh.shape)
        folded = np.bincount(
            (north[:, None] * (east.max() + 1) + east).ravel(), self.mesh.correlation(scatter.across).ravel()
        )
        across = (self._shapes.T * folded.astype("f4")) @ self._shapes
        delay, total = np.arange(self.delays), np.zeros((count, count))
        for index, weight, along in zip(bins, self.weight, scatter.along, strict=True):
            used = np.unique(index[index >= 0])
            chosen = (index == used[:, None, None]) * (weight * scatter.level * self._folded * self._scale)
            coupling = (along[delay[:, None] - delay] + along[(delay[:, None] + delay) % self.length]) / 2
            total[np.ix_(used, used)] += np.tensordot(chosen, across @ chosen @ coupling, ((1, 2), (1, 2)))
        return total

    def windows(self, bins: Ints, count: int, nodes: tuple[Floats, Floats]) -> Floats:
        """[bin, k_perp node, k_par node]: the expected weighted sums, per unit of P at each node."""
        ell, across, lagged = self._coupling
        beams, rings, total = self._beams(ell), self.ell.size, np.zeros((count, nodes[0].size, nodes[1].size))
        whole = self._lagged(self._totals[0], self._totals[1], slice(None))
        for slab, index, weight, beam in zip(self.slabs, bins, self.weight, beams, strict=True):
            measure = beam * ell * (ell[1] - ell[0]) / (2 * np.pi * slab.distance**2)
            perp = (across.reshape(-1, ell.size) * measure) @ interpolation(ell / slab.distance, nodes[0])
            perp = perp.reshape(len(across), rings, -1)
            share = self._lagged(self._totals[0], self._totals[1], slab.channels) / np.maximum(
                whole, 1e-9 * whole.max()
            )
            par = fft.rfft((lagged * share)[:, None] * self._radial_correlation(slab, nodes[1]))[
                ..., : self.delays
            ].real
            weight = weight * self._folded * self._scale
            for number in np.unique(index[index >= 0]):
                rows, columns = (np.flatnonzero((index == number).any(axis)) for axis in (1, 0))
                chosen = (weight * (index == number))[np.ix_(rows, columns)]
                total[number] += np.tensordot(perp[:, rows], par[..., columns] @ chosen.T, ((0, 1), (0, 2)))
        return total

    @cached_property
    def _coupling(self) -> tuple[Floats, Floats, Floats]:
        """True multipoles, how they reach each ring [zone, ring, l], and the zones' pairs of weights [zone, lag].

        The weights' correlation need not be a product of functions of angle and of lag, as it is not where some
        pixels miss some channels. It is taken to be one only within each zone, an octave of angular separation.
        """
        mesh, (one, other) = self.mesh, self.tile.weights
        first = fft.fft(mesh.transform(one), self.length).view("f4")
        first *= first if other is one else fft.fft(mesh.transform(other), self.length).view("f4")
        zone = _zone(mesh.lags)
        inside = zone == np.arange(zone.max() + 1)[:, None, None]
        filters = (fft.rfft2(inside).real * mesh.count / zone.size).reshape(len(inside), -1)
        spectra = (filters.astype("f4") @ first).reshape(len(inside), -1, 2).sum(-1, float)
        lagged = fft.ifft(spectra / np.where(spectra[:, :1] > 0, spectra[:, :1], np.inf)).real

        radii = np.union1d(mesh.lags[mesh.lags < _EXACT_LAGS], np.arange(_EXACT_LAGS, mesh.lags.max() + 1, 0.25))
        to_radii = interpolation(mesh.lags.ravel(), radii).T.tocsr().astype("f4")
        pairs = np.hstack([to_radii @ self._pairs(rings).reshape(zone.size, -1) for rings in self._ring_groups()]).T
        angle, zones = radii * mesh.spacing, _zone(radii)
        step = min(np.pi / (2 * angle[-1]), _K_STEP * self.slabs[0].distance)
        ell, across = np.arange(step / 2, np.pi / mesh.spacing, step), []
        for number in range(len(inside)):
            parts = np.array_split(own := np.flatnonzero(zones == number), 1 + own.size * ell.size // _CHUNK)
            across.append(sum(pairs[:, part] @ j0(np.outer(angle[part], ell)) for part in parts))
        return ell, np.array(across), lagged

    def _pairs(self, rings: Floats) -> Floats:
        """[north, east, ring]: how the sky's correlation at each angular lag enters each of `rings` [mode, ring].

        Taking out the mean makes a mode F(l) - m(l) F(0), where m is the weights' transform, 1 at l = 0. Hence the
        four terms.
        """
        mesh, (one, other) = self.mesh, self._marginals.T[..., None]
        means = one / one[0], other / other[0]
        cross: Any = sum(
            mesh.fourier(mesh.correlation(rings * mean) * mesh.correlation(far)) * near.conj()
            for mean, near, far in ((means[0], one, other), (means[1], other, one))
        )
        both = (mesh.count.ravel() * (means[0] * means[1].conj()).real.ravel()).astype("f4") @ rings
        kernel, weights = mesh.correlation(rings) * mesh.lags.size + both, mesh.correlation(one * other.conj())
        return kernel * weights - mesh.correlation(cross) * mesh.lags.size

    def _ring_groups(self) -> Iterator[Floats]:
        """The modes' weights [mode, ring], for as many rings at a time as take little memory."""
        step = max(_CHUNK // self.mesh.lags.size, 1)
        for start in range(0, self.ell.size, step):
            rings = np.zeros((self.mesh.ell.size, min(step, self.ell.size - start)), "f4")
            own = (self._ring >= start) & (self._ring < start + step)
            rings[self._kept[own], self._ring[own] - start] = self._weight[own]
            yield rings

    @cached_property
    def _shapes(self) -> Floats:
        """[lag, ring]: each ring's transform, in one quadrant of lags, as it is even in both."""
        quadrant = tuple(slice(size // 2 + 1) for size in self.mesh.shape)
        groups = [self.mesh.correlation(rings)[quadrant].reshape(-1, rings.shape[1]) for rings in self._ring_groups()]
        return np.hstack(groups) * self.mesh.lags.size

    def _radial_correlation(self, slab: Slab, nodes: Floats) -> Floats:
        """[node, lag]: the correlation between channels that each node's k_par gives, aliases included."""
        period = 2 * fft.next_fast_len(
            int(np.clip(np.pi / (_K_STEP * slab.depth), self.length, 4 * self.length + 4096))
        )
        steps = np.arange(int(nodes[-1] * slab.depth * period / (2 * np.pi)) + 1)
        measure = np.sinc(steps / period) ** 2 * np.where(steps > 0, 2, 1) / (period * slab.depth)
        aliased = sparse.csr_array((measure, (steps % period, steps)), (period, steps.size))
        spectra = aliased @ interpolation(2 * np.pi * steps / (period * slab.depth), nodes)
        lags = np.abs(fft.fftfreq(self.length, 1 / self.length)).round().astype(int)
        return fft.rfft(spectra.T.toarray()).real[:, lags]

    def _beams(self, ell: Floats) -> Floats:
        """[slab, l]"""
        coarse = np.unique(np.linspace(0, ell.max(initial=0) + 1, 300).astype(int))
        response = self._response(coarse)
        means = [np.average(response[slab.channels], 0, slab.share) for slab in self.slabs]
        return np.array([np.interp(ell, np.sqrt(coarse * (coarse + 1.0)), mean) for mean in means])

    def _survival(self) -> Floats:
        """[mode]: the part of a mode's power that is left when each channel's mean is taken out."""
        one, other = (weight.sum(1, float) for weight in self.tile.weights)
        shapes = [_normalised(each) for each in (one, other, one * other / self.tile.areas)]
        a, b, both = self.mesh.transform(np.column_stack(shapes)).T
        return np.clip((1 - a * both.conj() - both * b.conj() + a * b.conj()).real, 1e-3, None).astype(float)

    def _sum(self, a: Modes, b: Modes) -> Floats:
        """[ring, delay]: the real part of a b*, over each ring and both signs of the delay."""
        sums = (self._rings @ (a.view("f4") * b.view("f4"))).reshape(self.ell.size, -1, 2).sum(-1, float)
        delay = np.arange(self.delays)
        return (sums[:, delay] + sums[:, -delay]) * self._folded / 2

    def _lagged(self, one: Floats, other: Floats, channels: slice) -> Floats:
        """[lag]: the even part of the correlation of those `channels` of `one` with all of `other`."""
        part = np.zeros(one.size)
        part[channels] = one[channels]
        return fft.irfft((fft.rfft(part, self.length) * fft.rfft(other, self.length).conj()).real)


def _slabs(voxels: Voxels, share: Floats, cosmology: Cosmology) -> list[Slab]:
    used = np.flatnonzero(share > 0)
    z = voxels.redshift[used]
    distance, depth = cosmology.distance(z), cosmology.depth(z, voxels.cube.channel_width)
    steps = np.abs(np.log(distance / distance[0]))
    count = min(int(steps[-1] / _SLAB) + 1, _MAX_SLABS)
    number = (steps / (steps[-1] or 1) * count * (1 - 1e-9)).astype(int)
    members = [np.flatnonzero(number == n) for n in np.unique(number)]
    starts = [0, *(used[each[0]] for each in members[1:]), share.size]
    return [
        Slab(slice(start, stop), share[start:stop], *np.average([distance[own], depth[own]], 1, share[used[own]]))
        for start, stop, own in zip(starts, starts[1:], members, strict=False)
    ]


def _zone(lags: Floats) -> Ints:
    return np.ceil(np.log2(np.maximum(lags, 0.5))).astype(int) + 1


def _normalised(values: Floats) -> Floats:
    return values / (values.sum() or 1)
