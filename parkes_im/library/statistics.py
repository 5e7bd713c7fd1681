"""Statistics of cubes in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parkes_im.errors import TaskError
from parkes_im.formats.bandpowers import read_transfer
from parkes_im.formats.cubes import read_mask
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid
from parkes_im.parallel import core_count
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.measure import Measurement, mask_from_function
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import Bandpowers
from parkes_im.runtime.settings import from_keywords
from parkes_im.scan import Floats

MaskLike = Callable[[Floats, Floats], ArrayLike] | ArrayLike | Path | None


def measure(
    *sides: Cube | Catalogue,
    randoms: Catalogue | None = None,
    mask: MaskLike = None,
    transfer: Any = None,
    workers: int = 0,
    **settings: Any,
) -> Bandpowers:
    """Measure the angular power spectrum, as `imaging_cl` does.

    Parameters
    ----------
    *sides
        One cube, for its auto-spectrum, which includes the noise; two with independent noise, for their cross-spectrum;
        or a cube and a `Catalogue` of galaxies.
    randoms
        The random catalogue that goes with the galaxies.
    mask
        Weights from 0 to 1, which multiply the survey's own mask: a function `(ra, dec) -> weights` of ICRS positions
        in degrees, an array [pixel] on the first cube's grid, or a file.
    transfer
        From `signal_loss`, to divide by: its file, or what `read_transfer` gives.
    workers
        Cores to use; 0 for all.
    **settings
        Those of `SpectrumSettings`, such as `deltaell` and `lmax`.

    Returns
    -------
    Bandpowers
        `cl` and `err` [band] are in the cube's unit squared, for one channel of the cube's width, with no factor
        l(l + 1), and are corrected for the mask, the beam and the gridding.
    """
    cubes, measurement = _measurement(sides, randoms, mask, transfer, workers)
    return replace(measurement, settings=from_keywords(SpectrumSettings, settings)).spectrum(cubes)


def _measurement(
    sides: tuple[Cube | Catalogue, ...], randoms: Catalogue | None, mask: MaskLike, transfer: Any, workers: int
) -> tuple[list[Cube], Measurement]:
    cubes, galaxies = [side for side in sides if isinstance(side, Cube)], sides[-1] if sides else None
    with_galaxies = isinstance(galaxies, Catalogue)
    if not cubes or len(cubes) + with_galaxies != len(sides) or len(sides) > 2:
        found = ", ".join(type(side).__name__ for side in sides) or "nothing"
        raise TaskError(f"give one Cube, two, or a Cube and then a Catalogue, not {found}")
    if with_galaxies != (randoms is not None):
        raise TaskError("a galaxy catalogue and randoms= go together")
    return cubes, Measurement(
        galaxies=(galaxies, randoms) if isinstance(galaxies, Catalogue) and randoms else None,
        mask=None if mask is None else partial(_weights, mask),
        transfer=read_transfer(transfer) if isinstance(transfer, str | Path) else transfer,
        transfer_name=transfer if isinstance(transfer, str | Path) else "the transfer function",
        threads=core_count(workers),
    )


def _weights(mask: MaskLike, grid: Grid) -> Floats:
    if isinstance(mask, str | Path):
        return read_mask(mask, grid)
    return mask_from_function(mask if callable(mask) else lambda ra, dec: np.ravel(mask), grid)  # type: ignore[arg-type]
