"""P(k) of cubes, in spherical shells or in (k_perp, k_par): auto, cross, and with galaxies."""

import logging
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from parkes_im.cosmology import Cosmology
from parkes_im.imaging.cube import Cube
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.lightcone import OVERSAMPLING, LightCone, ModeScatter
from parkes_im.power.pk_settings import PowerSettings
from parkes_im.power.spectrum import LEAST_RESPONSE, NoBandsError
from parkes_im.power.voxels import Voxels
from parkes_im.power.windows import Windows, nodes_to
from parkes_im.provenance import Processing
from parkes_im.scan import Floats, Ints

log = logging.getLogger(__name__)

AUTOMATIC = PowerSettings()
_LEAKS_FROM = 0.3  # h/Mpc: windows follow at least this far, whatever the bins
_MOST_BINS, _MOST_ACROSS, _MOST_ALONG = 16, 8, 10  # by default
_BIN_WIDTH = 1.5  # at least, in fundamental wavenumbers
_LINEAR_KMAX = 1.5  # h/Mpc
_FOREGROUND_PERIODS, _FOREGROUND_KPAR = 2, 0.03  # in the band, and h/Mpc: what cleaning leaves is smoother than this
_LEAST_EIGENVALUE = 0.02  # of the bins' correlation matrix
_SAMPLES = (np.arange(64) + 0.5) / 64


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PowerSpectrum:
    """P(k) in spherical shells, free of the beam, the channels, the gridding and the survey's shape.

    `pk` [bin] is in (Mpc/h)^3 times `unit`, with the errors `err`; a bin without modes is NaN. `bins` has the columns
    `k_min` and `k_max` in h/Mpc, and `k` is each shell's mean within the cuts. Compare a model with
    `windows(model)`, where `model(k_perp, k_par)` is the spectrum in redshift space.
    """

    kind: ClassVar[str] = "pk"
    pooled: ClassVar[bool] = False

    estimator: str  # auto, which includes noise; cross; or galaxies
    bins: dict[str, Any]
    k: Floats
    pk: Floats
    covariance: Floats  # [bin, bin]
    windows: Windows
    unit: str  # of the product of the two sides, such as K**2
    redshift: float  # the weighted mean
    cosmology: Cosmology
    recipe: Processing  # all that a transfer function must share with it
    transfer: Floats | None = None  # [bin], if it has been divided out
    gaussian: Floats | None = None  # then `covariance` without the mocks' scatter and T's error: that of a detection

    def __repr__(self) -> str:
        span = f"k = {np.nanmin(self.k):.2g}-{np.nanmax(self.k):.2g} h/Mpc, z = {self.redshift:.3g}"
        unit = f"{self.unit} (Mpc/h)**3".strip() + ", corrected" * (self.transfer is not None)
        return f"<{type(self).__name__}: {self.estimator}, {self.k.size} bins, {span}, {unit}>"

    @property
    def values(self) -> Floats:
        return self.pk

    @property
    def err(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def binning(self) -> dict[str, Any]:
        return {"kmin": float(self.bins["k_min"][0]), "kmax": float(self.bins["k_max"][-1]), "nbins": self.k.size}

    def revised(self, values: Floats, covariance: Floats, transfer: Floats | None = None) -> Self:
        """The same with another `pk` and covariance, which have been divided by any `transfer` [bin]."""
        if transfer is None:
            return replace(self, pk=values, covariance=covariance)
        gaussian = self.covariance / np.outer(transfer, transfer)
        return replace(self, pk=values, covariance=covariance, transfer=transfer, gaussian=gaussian)


class CylindricalSpectrum(PowerSpectrum):
    """The same in bins whose columns are `kperp_min`, `kperp_max`, `kpar_min` and `kpar_max`.

    Arrays [bin] become [k_perp, k_par] when reshaped to `shape`.
    """

    kind: ClassVar[str] = "pk2d"

    @property
    def shape(self) -> tuple[int, int]:
        return np.unique(self.bins["kperp_min"]).size, np.unique(self.bins["kpar_min"]).size

    @property
    def binning(self) -> dict[str, Any]:
        edges = {"kperpmax": float(self.bins["kperp_max"][-1]), "kparmax": float(self.bins["kpar_max"][-1])}
        return {"cylbins": self.shape, **edges}


def spatial_spectra(
    cube: Cube,
    cross: Cube | Catalogue | None = None,
    randoms: Catalogue | None = None,
    settings: PowerSettings = AUTOMATIC,
    *,
    mask: Floats | None = None,
) -> tuple[PowerSpectrum, CylindricalSpectrum]:
    """The spherical and the cylindrical P(k) of a cube, alone (which includes its noise) or crossed.

    Parameters
    ----------
    cube
        Maps of the 21-cm line that say what their beam is.
    cross
        A cube on the same grid that shares no scan with it, or galaxies.
    randoms
        The galaxies' selection. Without redshifts, they take the galaxies' own.
    settings
        The cosmology, bins and cuts.
    mask
        [pixel] of `cube`, the user's own weights from 0 to 1.
    """
    shells = SpatialPower(cube, cross, settings=settings, randoms=randoms, mask=mask)
    cylinders, modes = copy(shells), shells._modes(cube, cross)  # they share all but their bins
    cylinders._bin(cylindrical=True)
    return shells._result(modes), cast(CylindricalSpectrum, cylinders._result(modes))


class SpatialPower:
    """The estimator of P(k), in spherical or `cylindrical` bins. Its arguments are as for `spatial_spectra`.

    A bin is a weighted sum of modes, scaled so that it is exact for `fiducial`. The windows hold the same scale, so
    a model passed through them does not depend on that shape.
    """

    def __init__(
        self,
        first: Cube,
        second: Cube | Catalogue | None = None,
        *,
        settings: PowerSettings = AUTOMATIC,
        randoms: Catalogue | None = None,
        mask: Floats | None = None,
        threads: int = 1,
        cylindrical: bool = False,
    ) -> None:
        self._settings, self._cosmology = settings, Cosmology.of(settings.cosmology)
        self._voxels = Voxels(first, second, randoms, apodize=settings.apodize, mask=mask, bandtaper=settings.bandtaper)
        self._scales = scales = _Scales.of(self._voxels, self._cosmology, settings)
        reach = min(scales.lmax, max(scales.kmax, _LEAKS_FROM) * scales.farthest)
        lmax = min(reach, scales.perp[1] * scales.farthest)
        self._cones = [
            LightCone(self._voxels, tile, self._cosmology, lmax=lmax, reach=reach, kparmax=scales.par[1])
            for tile in self._voxels.tiles
        ]
        slabs = [slab for cone in self._cones for slab in cone.slabs]
        nearest, thinnest = min(slab.distance for slab in slabs), min(slab.depth for slab in slabs)
        self._nodes = nodes_to(OVERSAMPLING * reach / nearest), nodes_to(4 * np.pi / thinnest)
        self._bin(cylindrical)

    def values(self, first: Cube, second: Cube | Catalogue | None = None) -> Floats:
        """[bin]: P(k) alone, for sides that differ from the data's only in their values."""
        pairs = zip(self._cones, self._voxels.weighted(first, second), strict=True)
        return self._summed([cone.cells(*cone.transform(*fields)) for cone, fields in pairs])

    def measure(self, first: Cube, second: Cube | Catalogue | None = None) -> PowerSpectrum:
        """The same with its Gaussian covariance and windows."""
        return self._result(self._modes(first, second))

    def _modes(self, first: Cube, second: Cube | Catalogue | None) -> list[tuple[Floats, ModeScatter]]:
        found = []
        for cone, fields in zip(self._cones, self._voxels.weighted(first, second), strict=True):
            modes = cone.transform(*fields)
            found.append((cone.cells(*modes), cone.scatter(fields, *modes)))
        return found

    def _result(self, modes: list[tuple[Floats, ModeScatter]]) -> PowerSpectrum:
        cells, scatters = zip(*modes, strict=True)
        parts = zip(self._cones, self._index, scatters, strict=True)
        covariance = np.sum([cone.covariance(index, self._k.size, scatter) for cone, index, scatter in parts], 0)
        return (CylindricalSpectrum if "kpar_min" in self._bins else PowerSpectrum)(
            estimator=self._voxels.estimator,
            bins=self._bins,
            k=self._k,
            pk=self._summed(cells),
            covariance=_conditioned(covariance) * np.outer(self._norm, self._norm),
            windows=self._windows,
            unit=self._voxels.unit,
            redshift=self._scales.redshift,
            cosmology=self._cosmology,
            recipe=self._recipe,
        )

    def _summed(self, cells: Any) -> Floats:
        parts = zip(self._cones, self._index, cells, strict=True)
        sums = [
            np.bincount(index.ravel() + 1, (cone.weight * own).ravel(), self._k.size + 1) for cone, index, own in parts
        ]
        return np.sum(sums, 0)[1:] * self._norm

    def _bin(self, cylindrical: bool) -> None:
        scales, settings, voxels = self._scales, self._settings, self._voxels
        # Two cubes keep the same foreground, which would pass for HI. The cylindrical spectrum is there to show it.
        cleaned = voxels.estimator == "cross" and all("fgremove" in side.processing for side in voxels.sides)
        if cleaned and settings.kparmin is None and not cylindrical:
            scales = scales.without_foregrounds()
        bins = _Cylinders(scales, settings) if cylindrical else _Shells(scales, settings)
        self._bins, self._index = bins.columns, []
        for cone in self._cones:
            perp, par = cone.k_perp[:, :, None], cone.k_par[:, None]
            self._index.append(np.where(scales.allow(perp, par), bins.index(perp, par), -1))
        perp, par, volume = bins.samples()
        k, volume = np.hypot(perp, par), volume * scales.allow(perp, par)
        pairs = zip(self._cones, self._index, strict=True)
        weights = np.sum([cone.windows(index, len(k), self._nodes) for cone, index in pairs], 0)
        expected = Windows(*self._nodes, weights)(fiducial)
        with np.errstate(invalid="ignore"):
            self._k = (volume * k).sum((1, 2)) / volume.sum((1, 2))
            wanted = (volume * fiducial(perp, par)).sum((1, 2)) / volume.sum((1, 2))
        self._norm = wanted / np.where(expected > 0, expected, np.nan)
        if not (filled := np.isfinite(self._norm)).any():
            raise NoBandsError("no mode of this cube falls in the bins of P(k); widen them, or the cuts")
        if not (cylindrical or filled.all()):
            log.warning("%d of %d bins of P(k) hold no mode, and are left blank", (~filled).sum(), filled.size)
        self._windows = Windows(*self._nodes, weights * self._norm[:, None, None])
        cuts = {name: getattr(settings, name) for name in ("kperpmin", "kperpmax", "kparmax", "bandtaper")}
        cuts["kparmin"] = scales.par[0]
        model = str(replace(self._cosmology, name=""))
        self._recipe = self._voxels.recipe(settings.STEP, version=settings.VERSION, cosmology=model, **cuts)


def _conditioned(covariance: Floats) -> Floats:
    """The same, with a floor under the variance of every combination of bins.

    Bins narrower than the survey resolves are nearly copies of each other. The covariance is then too rough to give the
    variance of their differences, and a fit that trusted it would find detections in noise.
    """
    err = np.sqrt(np.diag(covariance))
    variance, axes = np.linalg.eigh(covariance / np.outer(*[np.where(err > 0, err, 1)] * 2))
    return covariance + (axes * np.maximum(_LEAST_EIGENVALUE - variance, 0)) @ axes.T * np.outer(err, err)


def fiducial(k_perp: Floats, k_par: Floats) -> Floats:
    """A smooth shape like the matter spectrum's: rising as k, turning over near 0.016 h/Mpc, and falling as k^-1.5."""
    k = np.hypot(k_perp, k_par)
    return k / (1 + (k / 0.02) ** 2) ** 1.25


@dataclass(frozen=True)
class _Scales:
    """The wavenumbers that a survey can measure, within the user's cuts."""

    redshift: float
    farthest: float  # distance
    lmax: int
    perp: tuple[float, float]
    par: tuple[float, float]
    kmax: float
    across: float  # the fundamental wavenumbers of the largest tile
    along: float

    @classmethod
    def of(cls, voxels: Voxels, cosmology: Cosmology, settings: PowerSettings) -> "_Scales":
        share = np.sum([np.einsum("pc,pc->c", *tile.weights) for tile in voxels.tiles], 0, float)
        used = share > 0
        share, z = share[used] / share.sum(), voxels.redshift[used]
        distance, depth = cosmology.distance(z), cosmology.depth(z, voxels.cube.channel_width)
        ell = np.unique(np.geomspace(1, 2 * voxels.cube.grid.lmax // 3, 400).astype(int))
        response = share @ voxels.response(ell)[used]
        lmax = int(ell[np.argmax(np.append(response, 0) < LEAST_RESPONSE * response[0]) - 1])
        beam, nyquist = lmax / (share @ distance), np.pi / (share @ depth)
        kparmin = settings.kparmin or 0.0
        for name, value, limit in (("kperpmin", settings.kperpmin, beam), ("kparmin", kparmin, nyquist)):
            if value >= limit:
                raise NoBandsError(f"{name}={value:g}: this cube reaches only {limit:.3g} h/Mpc in that direction")
        perp, par = min(settings.kperpmax or beam, beam), min(settings.kparmax or nyquist, nyquist)
        lowest = max(settings.kmin or 0, float(np.hypot(settings.kperpmin, kparmin)))
        across = 2 * np.pi / np.sqrt(max(tile.areas.sum() for tile in voxels.tiles)) / (share @ distance)
        along = 2 * np.pi / (np.ptp(distance) + depth.mean())
        # Beyond the beam's limit, modes near the line of sight still count, but ever less.
        highest = max(perp, min(0.7 * par, 3 * beam))
        if not settings.logbins:  # a fine beam must not make the bins so wide that the first holds all linear scales
            highest = min(highest, max(_LINEAR_KMAX, _MOST_BINS * _BIN_WIDTH * np.cbrt(across**2 * along)))
        kmax = settings.kmax or _rounded(min(max(highest, 2 * lowest), np.hypot(perp, par)))
        if kmax <= lowest:
            raise NoBandsError(f"kmin, kperpmin and kparmin leave nothing below {kmax:.3g} h/Mpc, where P(k) ends")
        return cls(
            redshift=float(share @ z),
            farthest=float(distance.max()),
            lmax=lmax,
            perp=(settings.kperpmin, min(perp, kmax)),
            par=(kparmin, min(par, kmax)),
            kmax=kmax,
            across=across,
            along=along,
        )

    def without_foregrounds(self) -> "_Scales":
        """Cut in k_par, though by no more than half its range."""
        cut = min(max(_FOREGROUND_PERIODS * self.along, _FOREGROUND_KPAR), self.par[1] / 2)
        return replace(self, par=(_rounded(cut), self.par[1]))

    def allow(self, perp: Floats, par: Floats) -> Any:
        return (perp >= self.perp[0]) & (perp <= self.perp[1]) & (par >= self.par[0]) & (par <= self.par[1])


class _Shells:
    def __init__(self, scales: _Scales, settings: PowerSettings) -> None:
        fundamental = float(np.cbrt(scales.across**2 * scales.along))
        lowest = max(min(fundamental, scales.kmax / 2), np.hypot(scales.perp[0], scales.par[0]))
        kmin = _rounded(lowest) if settings.kmin is None else settings.kmin
        count = _count(scales.kmax - kmin, fundamental, _MOST_BINS)
        if settings.logbins:
            count = _count(np.log(scales.kmax / kmin), max(fundamental / kmin / 4, 0.1), _MOST_BINS)
        self.edges = (np.geomspace if settings.logbins else np.linspace)(
            kmin, scales.kmax, (settings.nbins or count) + 1
        )
        self.columns, self._scales = {"k_min": self.edges[:-1], "k_max": self.edges[1:]}, scales

    def index(self, perp: Floats, par: Floats) -> Ints:
        return _place(np.hypot(perp, par), self.edges)

    def samples(self) -> tuple[Floats, Floats, Floats]:
        """k_perp, k_par and their volume [bin, sample, sample], over the part of each bin that the cuts leave."""
        k = (self.edges[:-1, None] + np.diff(self.edges)[:, None] * _SAMPLES)[..., None]
        (perp_low, perp_high), (par_low, par_high) = self._scales.perp, self._scales.par
        low = np.maximum(np.sqrt(np.maximum(k**2 - perp_high**2, 0)), par_low)
        high = np.minimum(np.sqrt(np.maximum(k**2 - perp_low**2, 0)), par_high)
        par = np.minimum(low + (high - low) * _SAMPLES, k)
        return np.sqrt(k**2 - par**2), par, k * np.maximum(high - low, 0)


class _Cylinders:
    def __init__(self, scales: _Scales, settings: PowerSettings) -> None:
        counts = settings.cylbins or (
            _count(np.ptp(scales.perp), scales.across, _MOST_ACROSS),
            _count(np.ptp(scales.par), scales.along, _MOST_ALONG),
        )
        limits = [(low, high if _rounded(high) <= low else _rounded(high)) for low, high in (scales.perp, scales.par)]
        self.edges = perp, par = [np.linspace(*ends, n + 1) for ends, n in zip(limits, counts, strict=True)]
        self.columns = {
            "kperp_min": np.repeat(perp[:-1], counts[1]),
            "kperp_max": np.repeat(perp[1:], counts[1]),
            "kpar_min": np.tile(par[:-1], counts[0]),
            "kpar_max": np.tile(par[1:], counts[0]),
        }

    def index(self, perp: Floats, par: Floats) -> Ints:
        row, column = _place(perp, self.edges[0]), _place(par, self.edges[1])
        return np.where((row >= 0) & (column >= 0), row * (self.edges[1].size - 1) + column, -1)

    def samples(self) -> tuple[Floats, Floats, Floats]:
        perp_low, perp_high, par_low, par_high = (column[:, None, None] for column in self.columns.values())
        perp, par = perp_low + (perp_high - perp_low) * _SAMPLES[:, None], par_low + (par_high - par_low) * _SAMPLES
        return perp, par, perp


def _place(k: Floats, edges: Floats) -> Ints:
    return np.where(k < edges[-1], np.searchsorted(edges, k, "right") - 1, -1)


def _count(span: float, fundamental: float, most: int) -> int:
    """How many bins keep their neighbours nearly independent."""
    return int(np.clip(span / (_BIN_WIDTH * fundamental), 1, most))


def _rounded(k: float) -> float:
    return float(f"{k:.2g}")
