"""Full-sky HEALPix maps made elsewhere, observed in place of the mock sky."""

from collections.abc import Iterable
from dataclasses import dataclass

import healpy
import numpy as np
from scipy import sparse

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints
from parkes_im.simulation.survey import Survey


@dataclass(frozen=True, eq=False)
class SkyMaps:
    """The surveyed pixels of one RING map a channel, through the beam."""

    nside: int
    pixels: Ints  # ascending
    values: Floats  # [pixel, channel], K

    @classmethod
    def cut(cls, maps: Iterable[Floats], survey: Survey) -> "SkyMaps":
        """Keep what `survey` sees of `maps`, which are in K and in the order of its channels."""
        kept: list[Floats] = []
        for full, sigma in zip(maps, survey.beam.sigma(survey.freq), strict=True):
            if not kept:
                nside = healpy.npix2nside(full.size)
                pixels = np.unique([_neighbours(nside, *survey.pointing(scan))[0] for scan in range(survey.scans)])
            if full.size != healpy.nside2npix(nside):
                raise TaskError("the maps differ in nside")
            if sigma:
                mean = full.mean()  # the transform is approximate, so the bright mean stays out of it
                full = mean + healpy.smoothing(full - mean, sigma=sigma, iter=1)
            kept.append(full[pixels].astype(np.float32))
        return cls(nside, pixels, np.stack(kept, axis=1))

    def observe(self, ra: Floats, dec: Floats, freq: Floats, channel_width: float) -> Floats:
        """Brightness temperatures [..., channel], interpolated between the four nearest pixels."""
        pixels, weights = _neighbours(self.nside, ra, dec)
        columns, starts = np.searchsorted(self.pixels, pixels.T.ravel()), np.arange(0, pixels.size + 1, 4)
        matrix = sparse.csr_array((weights.T.ravel().astype(np.float32), columns, starts), (ra.size, self.pixels.size))
        return (matrix @ self.values).reshape(*ra.shape, -1)


def _neighbours(nside: int, ra: Floats, dec: Floats) -> tuple[Ints, Floats]:
    return healpy.get_interp_weights(nside, ra.ravel(), dec.ravel(), lonlat=True)
