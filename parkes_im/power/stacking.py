"""The mean of a cube around galaxies, less that around their randoms."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import fft

from parkes_im.cosmology import PLANCK18
from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.interface import NotApplicableError
from parkes_im.power.mesh import Mesh, Modes
from parkes_im.power.pk_settings import StackSettings
from parkes_im.power.voxels import Tile, Voxels
from parkes_im.power.wavenumbers import fiducial
from parkes_im.provenance import Processing
from parkes_im.scan import HI_REST_HZ, Floats, Ints

AUTOMATIC = StackSettings()
MAX_SIDE, MAX_CHANNELS = 257, 1025
_RADIUS_BEAMS = 4
_SPAN, _LINE = 3000 / 299792.458, 1000 / 299792.458  # of the frequency
_LEAST_COVER = 1e-3  # of the weight at no offset, for a voxel of the cubelet to count


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Stack:
    """The mean excess around a galaxy, in the cube's unit and as its beam sees it.

    `cubelet` is [channel, north, east], at the offsets `freq` (Hz) and `angle` (degrees) from the galaxy. `image` is
    its mean over the `line`, and `spectrum` [channel] its mean within `aperture` degrees. An offset that the cube
    does not cover is NaN.
    """

    kind: ClassVar[str] = "stack"
    pooled: ClassVar[bool] = True

    freq: Floats
    angle: Floats
    cubelet: Floats
    image: Floats
    image_err: float  # of its central pixel
    spectrum: Floats
    covariance: Floats  # [channel, channel], of the spectrum
    line: Floats  # [channel], weights that sum to 1
    profile: Floats  # [north, east]: the shape of modes that are smooth in frequency, 1 on average in the aperture
    aperture: float
    galaxies: int
    centre_freq: float  # Hz, the galaxies' weighted mean
    unit: str
    recipe: Processing  # all that a transfer function must share with it
    transfer: Floats | None = None  # [channel]: the part of the signal that was left, if the rest has been put back
    uncorrected: tuple[float, float] | None = None  # then `peak` as it was measured

    def __repr__(self) -> str:
        (peak, err), corrected = self.peak, ", corrected" * (self.transfer is not None)
        return f"<Stack: {self.galaxies} galaxies, {peak:.3g} +/- {err:.2g} {self.unit}{corrected}>"

    @property
    def values(self) -> Floats:
        return self.spectrum

    @property
    def err(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def bins(self) -> dict[str, Floats]:
        return {"offset": self.freq}

    @property
    def binning(self) -> dict[str, Any]:
        return {"stackspan": float(self.freq[-1]), "aperture": self.aperture, "linewidth": self.linewidth}

    @property
    def linewidth(self) -> float:
        """In Hz."""
        return np.count_nonzero(self.line) * float(self.freq[1] - self.freq[0])

    @property
    def peak(self) -> tuple[float, float]:
        """The mean within both the aperture and the line, and its error."""
        inside = self.line > 0
        line = self.line[inside]
        return float(line @ self.spectrum[inside]), float(
            np.sqrt(line @ self.covariance[np.ix_(inside, inside)] @ line)
        )

    @property
    def significance(self) -> float:
        """The peak over its error, before any correction, which scales with the signal and so cannot detect it."""
        peak, err = self.uncorrected or self.peak
        return peak / err if err else np.nan

    def revised(self, values: Floats, covariance: Floats, transfer: Floats | None = None) -> "Stack":
        """The same with another spectrum and covariance. The change is spread over each plane as `profile`."""
        change = (values - self.spectrum)[:, None, None] * self.profile
        new = replace(self, spectrum=values, covariance=covariance, cubelet=self.cubelet + change)
        return replace(
            new,
            image=self.image + change[self.line > 0].mean(0),
            image_err=self.image_err * new.peak[1] / (self.peak[1] or 1),
            transfer=self.transfer if transfer is None else transfer,
            uncorrected=self.uncorrected if transfer is None else self.peak,
        )


def stack_galaxies(
    cube: Cube,
    galaxies: Catalogue,
    randoms: Catalogue,
    settings: StackSettings = AUTOMATIC,
    *,
    mask: Floats | None = None,
) -> Stack:
    """The weighted mean of the cube around each galaxy's nearest voxel, less the same around the randoms.

    Parameters
    ----------
    cube
        Maps of the 21-cm line.
    galaxies
        Those outside the cube are passed over.
    randoms
        The survey's selection. Without redshifts, they take the galaxies' own.
    settings
        The cubelet's size, the aperture and the line.
    mask
        [pixel], the user's own weights from 0 to 1.
    """
    return Stacker(cube, galaxies, settings=settings, randoms=randoms, mask=mask).measure(cube, galaxies)


class Stacker:
    """The estimator of a stack. It correlates the cube with the galaxies' counts by FFT, whatever their number."""

    def __init__(
        self,
        first: Cube,
        second: Cube | Catalogue | None,
        *,
        settings: StackSettings = AUTOMATIC,
        randoms: Catalogue | None = None,
        mask: Floats | None = None,
        threads: int = 1,
    ) -> None:
        if not isinstance(second, Catalogue):
            raise NotApplicableError("a stack needs a catalogue of galaxies, and its randoms")
        self._voxels = voxels = Voxels(first, second, randoms, apodize=settings.apodize, mask=mask)
        cell, width = first.grid.cell, first.channel_width
        beam = max(float(np.median(first.resolution)), 2 * cell)
        self._aperture = beam if settings.aperture is None else settings.aperture
        radius = max(_RADIUS_BEAMS * beam, self._aperture) if settings.stackradius is None else settings.stackradius
        share = np.sum([np.einsum("pc,pc->c", *tile.weights) for tile in voxels.tiles], 0, float)
        self._centre = float(np.average(first.freq, weights=share))
        band = int(np.ptp(np.flatnonzero(first.measured.any(1))))
        line = round(((settings.linewidth or _LINE * self._centre) / width - 1) / 2)
        reach = min(max(round(_SPAN * self._centre / width), line, 2), (band + 1) // 2, MAX_CHANNELS // 2)
        reach = round(settings.stackspan / width) if settings.stackspan else reach
        half = int(np.ceil(radius / cell - 1e-6))
        if not 0 < reach <= min(band, MAX_CHANNELS // 2):
            raise TaskError(f"stackspan: must be from 1 to {min(band, MAX_CHANNELS // 2)} channels of {width:.4g} Hz")
        if not 0 < half <= MAX_SIDE // 2 or self._aperture > radius:
            raise TaskError(f"stackradius: must hold the aperture, and be at most {MAX_SIDE // 2 * cell:.3g} degrees")

        self._steps, self._lags = np.arange(-half, half + 1), np.arange(-reach, reach + 1)
        self._freq, self._angle = self._lags * width, self._steps * cell
        self._line = (abs(self._lags) <= line) / np.count_nonzero(abs(self._lags) <= line)
        self._disc = np.hypot(self._angle[:, None], self._angle) <= self._aperture
        self._lags = self._lags * int(np.sign(first.freq[-1] - first.freq[0]))
        length = fft.next_fast_len(first.freq.size + reach)
        self._parts = [_Correlator(tile, np.radians(cell), self._steps, self._disc, length) for tile in voxels.tiles]
        self._cover = np.sum([part.cubelet(part.product(*part.tile.weights), self._lags) for part in self._parts], 0)
        self._least = _LEAST_COVER * self._cover.max()
        self._total = self._covered(self._cover[:, self._disc].sum(1))
        used = {"aperture": f"{self._aperture:.3g}", "channels": 2 * reach + 1}
        self._recipe = voxels.recipe(settings.STEP, version=settings.VERSION, **used)

    def values(self, first: Cube, second: Cube | Catalogue | None) -> Floats:
        """[channel]: the spectrum alone, for a cube on the data's voxels and a catalogue that the randoms describe."""
        pairs = zip(self._parts, self._voxels.weighted(first, second), strict=True)
        return np.sum([part.spectrum(part.product(*fields), self._lags) for part, fields in pairs], 0) / self._total

    def measure(self, first: Cube, second: Cube | Catalogue | None) -> Stack:
        """The whole stack, with a covariance from the power of the cube and of the galaxies."""
        sums, (covariance, central) = np.zeros(self._cover.shape), np.zeros((2, self._lags.size, self._lags.size))
        for part, fields in zip(self._parts, self._voxels.weighted(first, second), strict=True):
            product = part.product(*fields)
            sums += part.cubelet(product, self._lags)
            within, one = part.covariances(product, fields, self._lags)
            covariance, central = covariance + within, central + one
        inside, middle = self._line > 0, self._steps.size // 2
        cover = self._covered(self._cover[inside].sum(0))
        return Stack(
            freq=self._freq,
            angle=self._angle,
            cubelet=sums / self._covered(self._cover),
            image=sums[inside].sum(0) / cover,
            image_err=float(np.sqrt(inside @ central @ inside) / cover[middle, middle]),
            spectrum=sums[:, self._disc].sum(1) / self._total,
            covariance=covariance / np.outer(self._total, self._total),
            line=self._line,
            profile=self._profile(),
            aperture=self._aperture,
            galaxies=self._voxels.galaxies.number if self._voxels.galaxies else 0,
            centre_freq=self._centre,
            unit=first.unit,
            recipe=self._recipe,
        )

    def _profile(self) -> Floats:
        """Cleaning takes the modes near k_par = 0, so their correlation function is the shape of what it takes."""
        mesh, cube = self._parts[0].mesh, self._voxels.cube
        ell = np.arange(int(mesh.ell.max()) + 2)
        response = self._voxels.response(ell)[np.abs(cube.freq - self._centre).argmin()]
        power = fiducial(ell / PLANCK18.distance(HI_REST_HZ / self._centre - 1), np.zeros(1)) * response
        shape = mesh.correlation(np.interp(mesh.ell.ravel(), ell, power))[np.ix_(self._steps, self._steps)]
        return shape / shape[self._disc].mean()

    def _covered(self, weight: Floats) -> Floats:
        return np.where(weight > self._least, weight, np.nan)


class _Correlator:
    """Sums over the pairs of a map's voxel and a galaxy in one tile, by their offset."""

    def __init__(self, tile: Tile, cell: float, steps: Ints, disc: Floats, length: int) -> None:
        self.tile, self._steps, self._length = tile, steps, length
        self.mesh = mesh = Mesh(tile.offsets, cell, np.full(2, cell * steps.size / 2))
        self._kept = np.flatnonzero(mesh.ell.ravel() < np.pi / cell)
        shapes = np.zeros((2, *mesh.shape))
        shapes[0][np.ix_(steps, steps)], shapes[1, 0, 0] = disc, 1
        self._count = mesh.count.ravel()[self._kept] / np.prod(mesh.shape)
        self._apertures = fft.rfft2(shapes).real.reshape(2, -1)[:, self._kept]  # the disc, and one pixel

    def product(self, maps: Floats, galaxies: Floats) -> Modes:
        """[mode, delay]"""
        a, b = (fft.fft(self.mesh.transform(side, self._kept), self._length) for side in (maps, galaxies))
        a *= np.conjugate(b, out=b)
        return a

    def spectrum(self, product: Modes, lags: Ints) -> Floats:
        return fft.ifft((self._count * self._apertures[0]).astype("f4") @ product).real[lags].astype(float)

    def cubelet(self, product: Modes, lags: Ints) -> Floats:
        planes = np.zeros((self.mesh.ell.size, lags.size), product.dtype)
        planes[self._kept] = fft.ifft(product)[:, lags]
        return np.moveaxis(self.mesh.correlation(planes)[np.ix_(self._steps, self._steps)], -1, 0).astype(float)

    def covariances(self, product: Modes, fields: tuple[Floats, Floats], lags: Ints) -> Floats:
        """[aperture, lag, lag] of the sums, for the disc and for one pixel, if the modes are Gaussian.

        The mean of |product|^2 is P11 P22 + P12^2, and that of product^2 is 2 P12^2. The first term correlates two
        offsets by their difference, and the second, the signal's own variance, by their sum.
        """
        angular = [each / each.sum() for each in (self.tile.envelope(side, fields[side]) for side in (0, 1))]
        radial = [np.einsum("pc,pc->c", field, field, dtype=float) for field in fields]
        radial = [each / (each.sum() or 1) for each in radial]
        overlap = np.sqrt(np.prod(radial, 0)).sum() * np.sqrt(np.prod(angular, 0)).sum()
        density = angular[0] @ (angular[1] / self.tile.areas) * self.mesh.spacing**2
        pairs = fft.ifft(fft.fft(radial[0], self._length) * fft.fft(radial[1], self._length).conj()).real
        spread = np.sqrt(np.maximum(pairs[lags], 0) * density)
        weights, product = self._count * self._apertures**2, product.astype(complex)
        signal = weights @ (product.real**2 - product.imag**2) / 2
        chance = weights @ (product.real**2 + product.imag**2) - signal
        by_difference, by_sum = fft.ifft(chance).real, fft.ifft(signal).real / (overlap or 1) ** 2
        both = (
            by_difference[:, (lags[:, None] - lags) % self._length] + by_sum[:, (lags[:, None] + lags) % self._length]
        )
        return both * np.outer(spread, spread)
