"""Cosmological HI as CRIME makes it: a lognormal field on the light cone, moved into redshift space.

The box covers only the surveyed field, and its third axis is the line of sight.
"""

from dataclasses import dataclass, replace

import ducc0
import numpy as np
from scipy import fft
from scipy.interpolate import CubicSpline

from parkes_im.cosmology import CRIME, hi_bias, mock_temperature, redshift
from parkes_im.errors import TaskError
from parkes_im.scan import HI_REST_HZ, Floats, Ints
from parkes_im.simulation.patch import Beam, Modes, Patch, SkyComponent, multipoles

SMOOTHING = 2.0  # Mpc/h; also the cell across the line of sight, and twice the cell along it
PADDING = 100.0  # Mpc/h between the field and its periodic images
MARGIN = 3e-4  # of the frequency: room for the Earth's motion
MAX_CELLS = 1e8  # larger boxes get more smoothing and coarser cells


@dataclass(frozen=True, eq=False)
class Hydrogen:
    """One realisation of the HI overdensity in redshift space."""

    patch: Patch
    overdensity: Floats  # [plane, north, east]
    distance: Floats  # [plane], Mpc/h
    cell: float  # across the line of sight, Mpc/h

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        patch: Patch,
        band: tuple[float, float],
        *,
        sigma8: float = CRIME.sigma8,
        distortions: bool = True,
    ) -> "Hydrogen":
        """The HI behind `patch` from the lowest to the highest frequency of `band`, in Hz."""
        if not 50e6 < band[0] < band[1] < 0.99 * HI_REST_HZ:
            raise TaskError("mock HI needs a band between 50 and 1406 MHz")
        far, near = CRIME.distance(redshift(np.multiply(band, [1 - MARGIN, 1 + MARGIN])))
        lengths = np.array([far - near, *(patch.size * far)]) + PADDING
        cell = max(SMOOTHING, float(np.cbrt(2 * lengths.prod() / MAX_CELLS)))
        cells = np.array([cell / 2, cell, cell])
        shape = tuple(2 * fft.next_fast_len(int(count) + 1, real=True) for count in lengths / cells / 2)
        density, shift = _gaussian_fields(rng, shape, cells, sigma8)

        r = (near + far) / 2 + (np.arange(shape[0]) - shape[0] / 2) * cells[0]
        z = CRIME.redshift_at(r)[:, None, None]
        gain = (CRIME.growth(z) * hi_bias(z)).astype(np.float32)
        density -= gain * density.var() / 2
        density *= gain
        np.exp(density, out=density)
        if distortions:
            shift *= (CRIME.growth(z) * CRIME.growth_rate(z) / cells[0]).astype(np.float32)
            _displace(density, shift)
        inside = (r > near - cell) & (r < far + cell)
        return cls(patch, density[inside] - 1, r[inside], cell)

    def mixing(self, freq: Floats, channel_width: float) -> Floats:
        """The matrix [plane, channel] from overdensity to the temperature fluctuation in K, averaged over channels."""
        far, near = (CRIME.distance(redshift(freq + side * channel_width / 2)) for side in (-1, 1))
        integral = CubicSpline(self.distance, np.eye(self.distance.size), axis=1).antiderivative()
        return (integral(far) - integral(near)) / (far - near) * mock_temperature(redshift(freq))

    def through(self, beam: Beam, window: Floats | None = None) -> SkyComponent:
        """The temperature fluctuations as the beam sees them, each plane at its own distance.

        They are further smoothed by any `window` [l], whose last value goes on.
        """
        sigmas, maps = beam.sigma(HI_REST_HZ / (1 + CRIME.redshift_at(self.distance))), []
        for plane, r, sigma in zip(self.overdensity, self.distance, sigmas, strict=True):
            modes = fft.rfft2(plane, norm="forward")
            if window is not None:
                down, across = multipoles(modes.shape, self.cell / r)
                modes *= window.astype("f4").take(np.sqrt(down[:, None] ** 2 + across**2).astype(int), mode="clip")
            maps.append(self.patch.synthesise(modes, self.cell / r, sigma))
        return SkyComponent(self.patch, np.stack(maps, axis=1), self.mixing)

    def tilted(self, index: float) -> "Hydrogen":
        """The same with its power spectrum times (k / 0.1 h/Mpc)^index."""
        modes = fft.rfft2(fft.dct(self.overdensity, axis=0))  # the box is not periodic along the line of sight
        down, across = multipoles(modes.shape[1:], self.cell)
        along = np.pi * np.arange(len(modes)) / (len(modes) * (self.distance[1] - self.distance[0]))
        squared = along.astype("f4")[:, None, None] ** 2 + (down[:, None] ** 2 + across**2).astype("f4")
        modes *= np.exp(np.log(np.maximum(squared, 1e-4) / 0.1**2) * np.float32(index / 4))
        return replace(self, overdensity=fft.idct(_real_space(modes, (1, 2)), axis=0))

    def angular_power(self, freq: Floats, channel_width: float, edges: Ints) -> Floats:
        """This realisation's C_l [band, channel] in K^2, with no beam. Band i is edges[i] <= l < edges[i + 1].

        It is measured on the whole box, which is a little larger than the field; a band without modes is NaN.
        """
        distances = CRIME.distance(redshift(freq))
        power = []
        for weights, r in zip(self.mixing(freq, channel_width).T.astype(np.float32), distances, strict=True):
            image = np.tensordot(weights, self.overdensity, 1)
            modes = fft.rfft2(image, norm="forward")
            down, across = multipoles(modes.shape, self.cell / r)
            ell = np.hypot(down[:, None], across) + 0.5
            counted = np.broadcast_to(np.where(across > 0, 2.0, 1.0), ell.shape)
            total, count = (np.histogram(ell, edges, weights=w)[0] for w in (counted * np.abs(modes) ** 2, counted))
            power.append(total / np.where(count > 0, count, np.nan) * image.size * (self.cell / r) ** 2)
        return np.stack(power, axis=1)


def _gaussian_fields(
    rng: np.random.Generator, shape: tuple[int, ...], cells: Floats, sigma8: float
) -> tuple[Floats, Floats]:
    """Today's linear overdensity and its displacement along the first axis, smoothed over one transverse cell."""
    modes = fft.rfftn(rng.standard_normal(shape, dtype=np.float32))
    down, across = multipoles(modes.shape[1:], cells[1])
    transverse = np.hypot(down[:, None], across)
    radial = 2 * np.pi * np.fft.fftfreq(shape[0], cells[0])
    shift = np.empty_like(modes)
    for plane in range(shape[0] // 2 + 1):  # a plane and its mirror image share their wavenumbers
        k = np.maximum(np.hypot(radial[plane], transverse), 1e-9)
        amplitude = np.sqrt(CRIME.linear_power(k) * np.exp(-((k * cells[1]) ** 2)) / cells.prod())
        amplitude = (amplitude * sigma8 / CRIME.sigma8).astype(np.float32)
        for index in {plane, -plane % shape[0]}:
            modes[index] *= amplitude
            shift[index] = 1j * (radial[index] / k**2).astype(np.float32) * modes[index]
    return _real_space(modes, (0, 1, 2)), _real_space(shift, (0, 1, 2))


def _real_space(modes: Modes, axes: tuple[int, ...]) -> Floats:
    """`irfftn`, at a third of SciPy's cost. It overwrites the modes."""
    size = 2 * (modes.shape[-1] - 1)
    return ducc0.fft.c2r(modes, axes, size, forward=False, inorm=2, allow_overwriting_input=True)


def _displace(mass: Floats, shift: Floats) -> None:
    """Move each cell's mass by `shift` cells along the first axis, sharing it between the two nearest planes."""
    planes, rows, columns = mass.shape
    start = np.arange(planes, dtype=np.float32)[:, None]
    for row in range(rows):
        target = start + shift[:, row]
        below = np.floor(target)
        upper = mass[:, row] * (target - below)
        index = (below.astype(np.intp) % planes * columns + np.arange(columns)).ravel()
        stay, move = (
            np.bincount(index, share.ravel(), planes * columns).reshape(planes, columns)
            for share in (mass[:, row] - upper, upper)
        )
        mass[:, row] = stay + np.roll(move, 1, axis=0)
