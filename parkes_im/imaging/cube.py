"""The one in-memory cube."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import FWHM_PER_SIGMA, Grid
from parkes_im.provenance import Processing, ScanRecord
from parkes_im.scan import HI_REST_HZ, Floats, Ints, Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Cube:
    """Maps of Stokes I, as arrays [channel, pixel] on either kind of grid.

    A blank voxel holds NaN and has no weight; every other voxel is finite and has some gridding weight.
    """

    grid: Grid
    data: Floats  # float64
    weight: Floats  # of measured and restored samples: for map values, fits and the mask
    measured: Floats  # of measured samples alone: for noise, and for weighting channels
    freq: Floats  # [channel], evenly spaced centres in Hz, in the frame `specsys`
    channel_width: float  # Hz, positive
    beam: Floats  # [channel], FWHM in degrees of the Gaussian beam, gridding apart; NaN if unknown
    window: Floats = field(default_factory=lambda: np.ones(1))  # gridding's W(l) from l = 0; the last value goes on
    kernel: str = ""  # how it was gridded, in words
    kernel_fwhm: float = 0.0  # degrees, of the Gaussian as wide as the gridding kernel
    unit: str = ""
    specsys: str = "TOPOCENT"
    restfreq: float = HI_REST_HZ
    telescope: str = ""
    mjd: float = float("nan")  # of the first sample
    scans: tuple[ScanRecord, ...] = ()
    processing: Processing = field(default_factory=dict)
    history: tuple[str, ...] = ()

    @property
    def valid(self) -> Mask:
        return self.weight > 0

    def with_data(self, data: Floats) -> "Cube":
        """The same cube with other values. A voxel that is blank in either is blank in the result."""
        valid = self.valid & np.isfinite(data)
        return replace(
            self, data=np.where(valid, data, np.nan), weight=self.weight * valid, measured=self.measured * valid
        )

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
        )

    def response(self, ell: Ints) -> Floats:
        """[channel, l]: what the beam and the gridding together leave of each multipole's amplitude."""
        sigma = np.radians(self.beam)[:, None] / FWHM_PER_SIGMA
        return np.exp(-0.5 * ell * (ell + 1.0) * sigma**2) * self.window[np.minimum(ell, self.window.size - 1)]


def per_gridded_beam(image: Cube) -> Cube:
    """Jy/beam must refer to the beam on the cards, which gridding has widened, or viewers get fluxes wrong."""
    if image.unit != "Jy/beam":
        return image
    gain = 1 + (image.kernel_fwhm / np.median(image.beam)) ** 2
    return replace(image, data=image.data * gain, window=image.window * gain)
