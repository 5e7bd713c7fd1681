"""How the beams of a block move over the sky."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.flagging.search.constants import JUMP, LONGEST_BURST
from parkes_im.scan import Floats, Ints, Layout
from parkes_im.stats import quantile
from parkes_im.telescopes import find_telescope


class BeamTracks:
    """Where the beams point, and how fast they move. What is not known is NaN.

    Cycles here are evenly spaced: a block's own cycles fill the `slots`, and the holes that a noise diode's cycles
    leave in it lie between.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, self.slots = layout, _slots(layout.mjd)
        vectors, cycles = np.full((*layout.lon.shape, 3), np.nan), np.arange(self.slots[-1] + 1)
        with suppress(TaskError):
            vectors = sky.pointing(layout)
        steps = np.linalg.norm(np.diff(vectors, axis=1, prepend=vectors[:, :1]), axis=-1)
        if cycles.size > self.slots.size:
            vectors = np.apply_along_axis(lambda values: np.interp(cycles, self.slots, values), 1, vectors)
        self.vectors, telescope = vectors, find_telescope(layout.telescope)
        self.fwhm = np.radians(telescope.fwhm(layout.freq)) if telescope else np.full(layout.freq.size, np.nan)
        fwhm = float(self.fwhm[self.fwhm.size // 2])

        # The speed is taken over four cycles, since some telescopes do not record a new position in each.
        before, after = np.maximum(cycles - 2, 0), np.minimum(cycles + 2, cycles.size - 1)
        moved = np.linalg.norm(vectors[:, after] - vectors[:, before], axis=-1)
        self.cycles_per_radian = np.ascontiguousarray((after - before) / np.maximum(moved, 1e-12), np.float32)
        expected = quantile(steps)[:, None] * (np.diff(self.slots, prepend=-1) - 1)  # of the cycles in each hole
        least = JUMP * fwhm if fwhm > 0 else np.maximum(10 * quantile(steps)[:, None], np.radians(1 / 60))
        jumps = np.zeros(moved.shape, bool)
        jumps[:, self.slots] = steps - expected > least
        # [beam, cycle], as in `search.transits`, at the middle of the band
        self.crossing = np.where(jumps, 0, self.cycles_per_radian * fwhm)

    def spread(self, waterfall: NDArray[Any], filler: float) -> NDArray[Any]:
        """One of the block's waterfalls [cycle, channel], with `filler` in the holes."""
        if self.slots.size > self.slots[-1]:
            return waterfall
        spread = np.full((self.slots[-1] + 1, waterfall.shape[1]), filler, waterfall.dtype)
        spread[self.slots] = waterfall
        return spread

    def gather(self, waterfall: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `spread`, for any array whose first axis is the cycles."""
        return waterfall if self.slots.size > self.slots[-1] else waterfall[self.slots]


def _slots(mjd: Floats) -> Ints:
    """Each cycle's place on an even grid of times, if many short holes make it worth having one."""
    steps = np.diff(mjd)
    if steps.size > LONGEST_BURST and (steps > 0).all():
        lengths = np.clip(np.rint(steps / np.sort(steps)[steps.size // 4]), 1, 2 * LONGEST_BURST).astype(int)
        if np.count_nonzero(lengths > 1) > steps.size / 32 and 1.2 < lengths.mean() < 3:
            return np.append(0, lengths.cumsum())
    return np.arange(mjd.size)
