"""C_l of cubes: auto, cross and null, over any number of fields."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, HealpixGrid, WcsGrid
from parkes_im.power import masks
from parkes_im.power.coupling import Bands
from parkes_im.power.estimator import FieldEstimator, FieldPower
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.transfer import recipe_of
from parkes_im.provenance import Processing, conflicts, refuse_overlap
from parkes_im.scan import Floats, Ints

log = logging.getLogger(__name__)

MAX_ELL, MAX_BANDS = 4096, 512
AUTOMATIC = SpectrumSettings()
LEAST_RESPONSE = 0.01  # bands end where the beam and gridding leave this much power
_GUARD_ELL = 96  # unreported bands above the last take up the power that would leak into it


class NoBandsError(TaskError):
    """The maps are sound, but too small or too fine for a spectrum."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Bandpowers:
    """C_l in the square of the data's unit, free of the mask, the beam and the gridding.

    `cl` [band] is the weighted mean over channels, with the errors `err`. Compare a model with `windows @ model`.
    The `null` of a cross-spectrum of two cubes is the power in half their difference. That is the noise power of
    their mean, not a test that should give zero. With galaxies it is C_l with their redshifts shuffled.
    """

    kind: ClassVar[str] = "cl"
    pooled: ClassVar[bool] = False

    estimator: str  # auto, which includes noise; cross; or galaxies
    ell_min: Ints
    ell_max: Ints  # inclusive
    cl: Floats  # [band], the weighted mean over channels
    covariance: Floats  # [band, band]
    windows: Floats  # [band, l]: cl estimates windows @ C_l
    channel_cl: Floats  # [channel, band]; NaN for a channel left out
    channel_err: Floats
    channel_weight: Floats  # [channel], summing to 1
    freq: Floats
    channel_width: float
    unit: str
    grid: Grid | None  # None if it was an image's, and the spectrum has been read from a file
    mask: Floats  # [pixel]
    edges: tuple[Ints, ...]  # for each field, of the bands in which the coupling was undone
    recipe: Processing  # all that a transfer function must share with it
    null: "Bandpowers | None" = None
    transfer: Floats | None = None  # [band], if it has been divided out
    gaussian: Floats | None = None  # then `covariance` without the mocks' scatter and T's error: that of a detection

    def __repr__(self) -> str:
        bands = f"{self.cl.size} bands, l = {self.ell_min[0]}-{self.ell_max[-1]}"
        corrected = ", corrected" * (self.transfer is not None)
        return f"<Bandpowers: {self.estimator}, {bands}, {self.unit or 'no unit'}{corrected}>"

    @property
    def ell(self) -> Floats:
        return (self.ell_min + self.ell_max) / 2

    @property
    def fields(self) -> int:
        return len(self.edges)

    @property
    def err(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def values(self) -> Floats:
        return self.cl

    @property
    def bins(self) -> dict[str, Any]:
        return {"ell_min": self.ell_min, "ell_max": self.ell_max}

    @property
    def binning(self) -> dict[str, Any]:
        return {"deltaell": int(self.ell_max[0] - self.ell_min[0] + 1), "lmax": int(self.ell_max[-1])}

    def revised(self, values: Floats, covariance: Floats, transfer: Floats | None = None) -> "Bandpowers":
        """The same with another `cl` and covariance, and with all else divided by any `transfer` [band]."""
        if transfer is None:
            channel_err = self.channel_err * np.sqrt(np.diag(covariance)) / self.err
            return replace(self, cl=values, covariance=covariance, channel_err=channel_err)
        null = self.null
        return replace(
            self,
            cl=values,
            covariance=covariance,
            channel_cl=self.channel_cl / transfer,
            channel_err=self.channel_err / transfer,
            null=null and null.revised(null.cl / transfer, null.covariance / np.outer(transfer, transfer), transfer),
            transfer=transfer,
            gaussian=self.covariance / np.outer(transfer, transfer),
        )


def auto_spectrum(
    cube: Cube, settings: SpectrumSettings = AUTOMATIC, *, mask: Floats | None = None, threads: int = 1
) -> Bandpowers:
    """The power in one cube, its noise included.

    Parameters
    ----------
    cube
        Maps that say what their beam is.
    settings
        The bands and the taper.
    mask
        [pixel], the user's own weights from 0 to 1.
    threads
        How many channels to measure at once.
    """
    return AngularPower(cube, settings=settings, mask=mask, threads=threads).measure(cube)


class AngularPower:
    """The estimator of C_l for one cube, or two. Each field is measured alone, and they are averaged.

    Two cubes are on one grid and share no scan; with `null`, the noise power in half their difference is measured too.
    `selection` [pixel] is given if `second` is the galaxies' overdensity, times that.
    """

    def __init__(
        self,
        first: Cube,
        second: Cube | None = None,
        *,
        settings: SpectrumSettings = AUTOMATIC,
        mask: Floats | None = None,
        null: bool = True,
        threads: int = 1,
        selection: Floats | None = None,
    ) -> None:
        estimator = "galaxies" if selection is not None else "cross" if second else "auto"
        self._data = first, second
        sides, mask = comparable(first, second, mask, independent=estimator == "cross")
        self._first, grid = sides[0], sides[0].grid
        alike = sides[0].unit == sides[-1].unit and np.allclose(sides[0].beam, sides[-1].beam, rtol=0.01)
        self._null = null and alike and estimator == "cross"
        fields, apodize = masks.field_masks(sides, settings.apodize, mask)
        if not fields:
            raise NoBandsError("the field is only a few beams in area, too small for C_l")
        natural = min(field.spacing for field in fields)
        bands, self._reported = _bands(sides, settings, natural)
        deltaell = int(bands.edges[1] - bands.edges[0])

        weights, self._fields = np.zeros(grid.size), []
        for members, own, spacing in fields:
            field = FieldEstimator(sides, members, own, None if selection is None else selection[members], threads)
            if field.used.size and spacing <= 3 * max(deltaell, natural):
                field.solve(bands, spacing)
                weights[members] = own
                self._fields.append(field)
        if not self._fields:
            raise NoBandsError("no channel was measured over enough of the field for C_l")
        if lost := len(fields) - len(self._fields):
            log.warning("%d of %d fields are too small or too flagged for C_l", lost, len(fields))
        first, seen = sides[0], sides[0].valid.any(0) & sides[-1].valid.any(0)
        self._weight = np.array([field.weight for field in self._fields])  # [field, channel]
        self._weight /= self._weight.sum()
        own_mask = "none" if mask is None else f"{mask[seen].mean():.3f} of the field"
        used = {"estimator": estimator, "deltaell": deltaell, "apodize": f"{apodize:.3g}", "mask": own_mask}
        area = float(np.degrees(np.degrees(weights**2 @ grid.areas)))
        self._description: dict[str, Any] = {
            "estimator": estimator,
            "ell_min": bands.edges[: self._reported],
            "ell_max": bands.edges[1 : self._reported + 1] - 1,
            "windows": np.tensordot(self._weight.sum(1), [f.windows[: self._reported] for f in self._fields], 1),
            "channel_weight": self._weight.sum(0),
            "freq": first.freq,
            "channel_width": first.channel_width,
            "unit": unit_product(first.unit, sides[-1].unit),
            "grid": grid,
            "mask": weights,
            "edges": tuple(field.solved.edges for field in self._fields),
            "recipe": recipe_of("imaging_cl", first, second if estimator == "cross" else None, area, **used),
        }

    def measure(self, first: Cube, second: Any = None) -> Bandpowers:
        """The spectrum of cubes on the data's voxels. The data's own cross-spectrum comes with its noise power."""
        maps = self._maps(first, second)
        result = self._combine([field.measure(maps) for field in self._fields])
        if not (self._null and first is self._data[0] and second is self._data[1]):
            return result
        difference = [(maps[0] - maps[-1]) / 2]
        noise = self._combine([field.measure(difference) for field in self._fields])
        return replace(result, null=replace(noise, estimator="auto"))

    def values(self, first: Cube, second: Any = None) -> Floats:
        """[band]: C_l alone, sooner."""
        maps = self._maps(first, second)
        return self._weight.sum(1) @ [field.mean_power(maps)[: self._reported] for field in self._fields]

    def _maps(self, first: Cube, second: Cube | None) -> list[Floats]:
        ours, cubes = self._first, [first] if second is None or second is first else [first, second]
        same = [cube.grid is ours.grid and cube.freq is ours.freq for cube in cubes]
        return [cube.data if alike else align(ours, cube)[1].data for cube, alike in zip(cubes, same, strict=True)]

    def _combine(self, results: Sequence[FieldPower]) -> Bandpowers:
        total, of_field, keep = self._weight.sum(0), self._weight.sum(1), slice(self._reported)
        with np.errstate(invalid="ignore"):
            share = self._weight / total
        channel_cl = np.einsum("fc,fcb->cb", share, [result.cl[:, keep] for result in results])
        variance = np.einsum("fc,fcb->cb", share**2, [result.variance[:, keep] for result in results])
        return Bandpowers(
            cl=total @ np.nan_to_num(channel_cl),
            covariance=np.tensordot(of_field**2, [result.covariance[keep, keep] for result in results], 1),
            channel_cl=channel_cl,
            channel_err=np.sqrt(np.abs(variance)),
            **self._description,
        )


def comparable(
    first: Cube, second: Cube | None, mask: Floats | None = None, *, independent: bool = True
) -> tuple[list[Cube], Floats | None]:
    """One cube or two, and a mask on the first one's pixels, cut to the voxels that they share.

    Refuses a cube whose beam is unknown and, if the two are to be `independent`, a shared scan or unlike processing.
    """
    sides = [first]
    if second:
        if independent:
            refuse_unlike([first, second])
            refuse_overlap(first.scans, second.scans)
        first, second, places = align(first, second)
        sides, mask = [first, second], None if mask is None else mask[places]
    if not all(np.isfinite(cube.beam).all() for cube in sides):
        raise TaskError("the cube does not say what its beam is; give beamfwhm=, or 0 for none")
    return sides, mask


def refuse_unlike(sides: Sequence[Cube]) -> None:
    """Our own cubes must share a unit and a state. Another program's map may be anything, such as an overdensity."""
    first, *others = [cube for cube in sides if cube.scans] or [sides[0]]
    for other in others:
        found = [f"{other.unit!r} against {first.unit!r}"] * (first.unit != other.unit)
        if found := found + conflicts(other.processing, first.processing):
            raise TaskError(f"was not processed as the other side of the cross-spectrum was: {'; '.join(found)}")


def align(a: Cube, b: Cube) -> tuple[Cube, Cube, Ints]:
    """Both cubes on the pixels and channels that they share, and those pixels' places in the first."""
    if a.grid.frame != b.grid.frame or not _same_lattice(a.grid, b.grid):
        raise TaskError("the two cubes are on different grids; grid one with like= the other")
    grid, pixels = a.grid, [np.arange(a.grid.size)] * 2
    if isinstance(a.grid, HealpixGrid) and isinstance(b.grid, HealpixGrid):
        shared, *pixels = np.intersect1d(a.grid.pixels, b.grid.pixels, return_indices=True)
        grid = replace(a.grid, pixels=shared)
    if not grid.size:
        raise TaskError("the two cubes have no sky in common")

    def cut(cube: Cube, channels: Ints, places: Ints) -> Cube:
        if places.size == cube.grid.size and np.array_equal(channels, np.arange(cube.freq.size)):
            return cube
        arrays = {name: getattr(cube, name)[np.ix_(channels, places)] for name in ("data", "weight", "measured")}
        return replace(cube, grid=grid, freq=cube.freq[channels], beam=cube.beam[channels], **arrays)

    ours, theirs = _shared_channels(a, b)
    return cut(a, ours, pixels[0]), cut(b, theirs, pixels[1]), pixels[0]


def _bands(sides: Sequence[Cube], settings: SpectrumSettings, natural: float) -> tuple[Bands, int]:
    """The bands from l = 2, and how many of them are reported."""
    grid = sides[0].grid
    deltaell = settings.deltaell or 8 * int(np.ceil(natural / 8))
    ell = np.arange(min(grid.lmax, MAX_ELL) + 1)
    response = sides[0].response(ell) * sides[-1].response(ell)

    def last(levels: Floats, least: float) -> int:
        return int(np.argmax(np.append(levels, 0) < least)) - 1

    limit = last(response.min(0), 1e-12)
    if settings.lmax and settings.lmax > limit:
        raise TaskError(f"lmax={settings.lmax}: these pixels and this beam reach only l = {limit}")
    lmax = settings.lmax or min(last(response.mean(0), LEAST_RESPONSE), 2 * grid.lmax // 3, limit)
    reported = (lmax - 1) // deltaell
    if natural > lmax or not reported:
        raise NoBandsError(f"no band of {deltaell} fits between the field's size (l = {natural:.0f}) and l = {lmax}")
    if deltaell < natural / 8 or reported > MAX_BANDS:
        least = max(natural / 8, lmax / MAX_BANDS)
        raise TaskError(f"deltaell={deltaell}: this field cannot tell bands narrower than {np.ceil(least):.0f} apart")
    if deltaell < natural / 2:
        log.warning("bands of %d are narrow for this field, so their errors are large and correlated", deltaell)
    edges = 2 + deltaell * np.arange(reported + 1 + int(np.ceil(max(_GUARD_ELL, 1.5 * natural) / deltaell)))
    return Bands(np.unique(np.minimum(edges, limit + 1))), reported


def _same_lattice(a: Grid, b: Grid) -> bool:
    if isinstance(a, WcsGrid) and isinstance(b, WcsGrid):
        return a.shape == b.shape and np.allclose(a.vectors, b.vectors, 0, 1e-3 * np.radians(a.cell), equal_nan=True)
    return isinstance(a, HealpixGrid) and isinstance(b, HealpixGrid) and a.nside == b.nside


def _shared_channels(a: Cube, b: Cube) -> tuple[Ints, Ints]:
    if np.isnan(a.freq).any() or np.isnan(b.freq).any():
        if a.freq.size != b.freq.size:
            raise TaskError("maps without frequencies can be crossed only with as many maps")
        return np.arange(a.freq.size), np.arange(a.freq.size)
    if a.specsys != b.specsys:
        raise TaskError(f"the two cubes have frequencies in different frames, {a.specsys} and {b.specsys}")
    order = np.argsort(b.freq)
    nearest = order[np.rint(np.interp(a.freq, b.freq[order], np.arange(order.size))).astype(int)]
    shared = np.flatnonzero(np.abs(a.freq - b.freq[nearest]) < 0.05 * a.channel_width)
    if not shared.size or not np.isclose(a.channel_width, b.channel_width, rtol=0.01):
        raise TaskError("the two cubes have different channels; grid one with like= the other")
    return shared, nearest[shared]


def unit_product(first: str, second: str) -> str:
    """The unit of a product, as in `K**2`."""
    first, second = (f"({unit})" if "/" in unit else unit for unit in (first, second))
    return f"{first}**2" if first and first == second else f"{first} {second}".strip()
