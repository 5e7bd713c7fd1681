"""The one in-memory cube."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units
from astropy.wcs import WCS
from numpy.typing import ArrayLike

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import FWHM_PER_SIGMA, Grid, HealpixGrid, WcsGrid, healpix
from parkes_im.provenance import Processing, ScanRecord
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Mask

if TYPE_CHECKING:
    from astropy.nddata import NDDataArray

UNSEEN = -1.6375e30  # HEALPix's blank


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Cube:
    """Maps of Stokes I, as arrays [channel, pixel] on a HEALPix or WCS grid.

    A blank voxel holds NaN and has no weight; every other voxel is finite and has some gridding weight.
    `from_healpy` and `from_image` make a cube from plain arrays; `to_healpy` and `to_nddata` give them back.
    """

    grid: Grid
    data: Floats  # float64
    weight: Floats  # of measured and restored samples: for map values, fits and the mask
    measured: Floats  # of measured samples alone: for noise, and for weighting channels
    freq: Floats  # [channel], evenly spaced centres in Hz, in the frame `specsys`; NaN if unknown
    channel_width: float  # Hz, positive
    beam: Floats  # [channel], FWHM in degrees of the Gaussian beam, gridding apart; NaN if unknown
    window: Floats = field(default_factory=lambda: np.ones(1))  # gridding's W(l) from l = 0; the last value goes on
    kernel: str = ""  # how it was gridded, in words
    kernel_fwhm: float = 0.0  # degrees, of the Gaussian as wide as the gridding kernel
    unit: str = ""
    specsys: str = "TOPOCENT"
    restfreq: float = HI_REST_HZ
    spectral: WCS | None = None  # another program's axis of velocity or wavelength, to be written as it came
    telescope: str = ""
    mjd: float = float("nan")  # of the first sample
    scans: tuple[ScanRecord, ...] = ()
    processing: Processing = field(default_factory=dict)
    history: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        nchan = np.size(self.freq)
        shapes: dict[str, tuple[int, ...]] = {"freq": (nchan,), "beam": (nchan,)}
        shapes |= dict.fromkeys(("data", "weight", "measured"), (nchan, self.grid.size))
        for name, shape in shapes.items():
            if (found := np.shape(getattr(self, name))) != shape:
                raise TaskError(
                    f"a cube of {nchan} channels and {self.grid.size} pixels needs {name} {shape}, not {found}"
                )

    def __repr__(self) -> str:
        band = f", {self.freq[0] / 1e6:.6g}-{self.freq[-1] / 1e6:.6g} MHz {self.specsys}" * bool(self.freq[0] > 0)
        return f"<Cube: {self.freq.size} channels{band}, {self.grid}, {self.unit or 'no unit'}>"

    @classmethod
    def from_healpy(
        cls, maps: ArrayLike, freq: ArrayLike = np.nan, *, nest: bool = False, frame: str = "icrs", **details: Any
    ) -> "Cube":
        """A cube of the pixels that hold a value in full-sky HEALPix maps.

        Parameters
        ----------
        maps
            [channel, 12 nside^2], or one map. NaN, `healpy.UNSEEN` and masked values are blank.
        freq
            [channel], in Hz or as a Quantity.
        nest
            Whether the maps are in NESTED order, not RING.
        frame
            `icrs` or `galactic`.
        details
            As for `on_grid`.
        """
        data = np.atleast_2d(_blanked(maps))
        nside = round(np.sqrt(data.shape[-1] / 12))
        if data.ndim != 2 or not nside or data.shape[1] != 12 * nside**2:
            raise TaskError(f"HEALPix maps have the shape [channel, 12 nside^2], not {data.shape}")
        seen = np.flatnonzero(np.isfinite(data).any(0))
        pixels = healpix(nside).nest2ring(seen) if nest else seen
        order = np.argsort(pixels)
        if (weight := details.get("weight")) is not None:
            details["weight"] = np.broadcast_to(weight, data.shape)[:, seen[order]]
        details.setdefault("unit", str(getattr(maps, "unit", "")))
        return cls.on_grid(HealpixGrid(nside, pixels[order], frame), data[:, seen[order]], freq, **details)

    @classmethod
    def from_image(cls, data: ArrayLike, wcs: WCS, freq: ArrayLike = np.nan, **details: Any) -> "Cube":
        """A cube of projected maps.

        Parameters
        ----------
        data
            [channel, y, x], or one map. NaN and masked values are blank.
        wcs
            Its first two axes are longitude and latitude, equatorial or Galactic. A spectral axis gives the
            frequencies, their frame and the rest frequency.
        freq
            [channel], in Hz or as a Quantity, where `wcs` has no spectral axis.
        details
            As for `on_grid`.
        """
        planes = _blanked(data)
        if planes.ndim not in (2, 3):
            raise TaskError(f"a cube has the shape [channel, y, x], not {planes.shape}")
        grid = WcsGrid.of(wcs, (planes.shape[-2], planes.shape[-1]))
        if (weight := details.get("weight")) is not None:
            details["weight"] = np.broadcast_to(weight, planes.shape).reshape(-1, grid.size)
        axis = _spectral_axis(wcs.spectral, planes.size // grid.size) if wcs.has_spectral else {"freq": freq}
        unit, maps = {"unit": str(getattr(data, "unit", ""))}, planes.reshape(-1, grid.size)
        return cls.on_grid(grid, maps, **unit | axis | details)

    @classmethod
    def on_grid(
        cls,
        grid: Grid,
        data: ArrayLike,
        freq: ArrayLike = np.nan,
        *,
        beam: ArrayLike = np.nan,
        weight: ArrayLike | None = None,
        **details: Any,
    ) -> "Cube":
        """A cube of values [channel, pixel].

        Parameters
        ----------
        freq
            [channel], in Hz or as a Quantity.
        beam
            FWHM of the Gaussian beam, in degrees or as a Quantity: one value, or one a channel. 0 is no beam.
        weight
            Inverse variances, to any scale, that broadcast to the maps. By default all voxels count alike.
        details
            Other attributes, such as `unit="K"` and `specsys="BARYCENT"`.
        """
        values = _blanked(data)
        hz, fwhm = units.Quantity(freq, units.Hz).value, units.Quantity(beam, units.deg).value
        hz, fwhm = (np.full(len(values), each) if np.ndim(each) == 0 else each for each in (hz, fwhm))
        weights = np.broadcast_to(np.float32(1) if weight is None else weight, values.shape)
        weights = np.where(np.isfinite(weights) & (weights > 0), weights, 0)
        details.setdefault("channel_width", abs(hz[-1] - hz[0]) / (hz.size - 1) if hz.size > 1 else np.nan)
        cube = cls(grid=grid, data=values, weight=weights, measured=weights, freq=hz, beam=fwhm, **details)
        if isinstance(grid, WcsGrid) and np.isnan(grid.vectors).any():
            values[:, grid.areas == 0] = np.nan  # the corners of an all-sky projection
        return cube.with_data(values)

    def to_healpy(self, channel: int | slice = slice(None)) -> Floats:
        """Full-sky RING maps [channel, 12 nside^2] in the frame `grid.frame`, with `healpy.UNSEEN` where blank.

        A channel's number gives that one map, which at a high nside is all that memory may hold.
        """
        if not isinstance(self.grid, HealpixGrid):
            raise TaskError("this cube is a WCS image: use to_nddata()")
        values = self.data[channel]
        maps = np.full((*values.shape[:-1], 12 * self.grid.nside**2), UNSEEN)
        maps[..., self.grid.pixels] = np.where(np.isnan(values), UNSEEN, values)
        return maps

    def to_nddata(self) -> "NDDataArray":
        """The image [channel, y, x] with its WCS, unit and mask (true where blank), as astropy holds them."""
        from astropy.nddata import NDDataArray

        wcs = self.wcs
        planes, unit = self.data.reshape(wcs.array_shape), units.Unit(self.unit, parse_strict="silent")
        return NDDataArray(planes, wcs=wcs, mask=np.isnan(planes), unit=unit)

    @property
    def wcs(self) -> WCS:
        """The three axes of an image: longitude, latitude and channel."""
        if not isinstance(self.grid, WcsGrid):
            raise TaskError("this cube is on HEALPix pixels: use to_healpy()")
        wcs = self.grid.wcs.sub([1, 2, 0])
        wcs.array_shape, axes = (self.freq.size, *self.grid.shape), wcs.wcs
        axis: tuple[Any, ...] = "", "", 1, 0, 1
        if self.spectral:
            kept = self.spectral.wcs
            axis = kept.ctype[0], kept.cunit[0], kept.crpix[0], kept.crval[0], self.spectral.pixel_scale_matrix[0, 0]
        elif self.freq[0] > 0:
            step = self.freq[1] - self.freq[0] if self.freq.size > 1 else self.channel_width
            axis = "FREQ", "Hz", 1, self.freq[0], np.nan_to_num(step, nan=1)
        axes.ctype[2], axes.cunit[2], axes.crpix[2], axes.crval[2], axes.cdelt[2] = axis
        axes.specsys, axes.restfrq = self.specsys, np.nan_to_num(self.restfreq)
        axes.set()
        return wcs

    @property
    def valid(self) -> Mask:
        return self.weight > 0

    def with_data(self, data: Floats) -> "Cube":
        """The same cube with other values. A voxel that is blank in either is blank in the result."""
        valid = self.valid & np.isfinite(data)
        cube = replace(self, data=np.where(valid, data, np.nan))
        if np.array_equal(valid, self.valid):
            return cube
        return replace(cube, weight=self.weight * valid, measured=self.measured * valid)

    def processed(self, task: str, **settings: Any) -> "Cube":
        """The same cube, noting a step that changed its signal. A transfer function must have seen the same steps."""
        while task in self.processing:
            task += " again"
        return replace(self, processing={**self.processing, task: settings})

    def averaged(self, width: int) -> "Cube":
        """The cube with every `width` channels made one. Any left over at the end are dropped."""
        count = self.freq.size // width
        if not count:
            raise TaskError(f"width={width}: is more than the cube's {self.freq.size} channels")

        def total(values: Floats) -> Floats:
            return values[: count * width].reshape(count, width, *values.shape[1:]).sum(1, float)

        weight = total(self.weight)
        return replace(
            self,
            data=total(np.nan_to_num(self.data) * self.weight) / np.where(weight > 0, weight, np.nan),
            weight=weight,
            measured=total(self.measured),
            freq=total(self.freq) / width,
            beam=total(self.beam) / width,
            channel_width=self.channel_width * width,
            spectral=self.spectral and self.spectral.slice(np.s_[::width]),
        )

    @property
    def resolution(self) -> Floats:
        """[channel]: FWHM in degrees of the beam and the gridding kernel together."""
        return np.hypot(self.beam, self.kernel_fwhm)

    @property
    def beam_gain(self) -> Floats:
        """[channel]: the factor by which an image in Jy/beam is scaled to its gridded beam; 1 for any other cube."""
        if self.unit != "Jy/beam" or not isinstance(self.grid, WcsGrid):
            return np.ones(self.freq.size)
        return 1 + np.divide(self.kernel_fwhm, self.beam, out=np.zeros(self.freq.size), where=self.beam > 0) ** 2

    def response(self, ell: Ints) -> Floats:
        """[channel, l]: what the beam and the gridding together leave of each multipole's amplitude."""
        sigma = np.radians(self.beam)[:, None] / FWHM_PER_SIGMA
        window = self.beam_gain[:, None] * self.window[np.minimum(ell, self.window.size - 1)]
        return np.exp(-0.5 * ell * (ell + 1.0) * sigma**2) * window


def per_gridded_beam(image: Cube) -> Cube:
    """Jy/beam must refer to each channel's beam as gridding has widened it, or viewers get fluxes wrong."""
    return replace(image, data=image.data * image.beam_gain[:, None]) if image.unit == "Jy/beam" else image


def _blanked(values: Any) -> Floats:
    """Float64 values with NaN for every kind of blank."""
    plain = np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, float))
    plain[np.abs(plain) > 1e29] = np.nan
    return plain


def _spectral_axis(spectral: WCS, nchan: int) -> dict[str, Any]:
    """A cube's attributes that come from its spectral axis. Velocities without a rest frequency give no frequencies."""
    axis = spectral.wcs
    rest = axis.restfrq or (axis.restwav and (axis.restwav * units.m).to_value(units.Hz, units.spectral()))
    plain, freq = axis.ctype[0] == "FREQ", np.full(nchan + 1, np.nan)
    if rest or not axis.ctype[0].startswith(("V", "ZOPT", "BETA")):
        in_hz = spectral.deepcopy()
        if not axis.ctype[0].startswith("FREQ"):
            in_hz.wcs.sptr("FREQ-???")
        freq = in_hz.wcs_pix2world(np.arange(nchan + 1), 0)[0]
    return {
        "freq": freq[:-1],
        "channel_width": abs(freq[-1] - freq[0]) / nchan,
        "specsys": axis.specsys or "TOPOCENT",
        "restfreq": rest or (HI_REST_HZ if np.isfinite(freq[0]) else np.nan),
        "spectral": None if plain else spectral,
    }
