"""Statistics of cubes in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parkes_im.errors import TaskError
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.formats.bandpowers import read_transfer
from parkes_im.formats.cubes import read_mask
from parkes_im.formats.wavenumbers import read_matter
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid
from parkes_im.parallel import core_count
from parkes_im.power.amplitude import Amplitude, fit_amplitude
from parkes_im.power.choice import StatisticSettings
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.measure import Measurement, mask_from_function
from parkes_im.power.nulls import NullTest
from parkes_im.power.pk_settings import FitSettings, PowerSettings, StackSettings
from parkes_im.power.recovery import transfer_of_maps
from parkes_im.power.settings import MockSettings, SpectrumSettings
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.stacking import Stack
from parkes_im.power.transfer import Transfer
from parkes_im.power.wavenumbers import PowerSpectrum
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
        One cube, for its auto-spectrum, which includes the noise; two or more with independent noise, for the mean of
        their cross-spectra; or a cube and a `Catalogue` of galaxies.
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


def power_spectrum(
    *sides: Cube | Catalogue,
    randoms: Catalogue | None = None,
    mask: MaskLike = None,
    transfer: Any = None,
    cylindrical: bool = False,
    workers: int = 0,
    **settings: Any,
) -> PowerSpectrum:
    """Measure the three-dimensional power spectrum, as the task `power_spectrum` does.

    Parameters
    ----------
    *sides, randoms, mask, transfer, workers
        As for `measure`.
    cylindrical
        Bins of (k_perp, k_par), in the place of spherical shells.
    **settings
        Those of `PowerSettings`, such as `kmin`, `kmax` and `nbins`. `cosmology` may be one of astropy's.

    Returns
    -------
    PowerSpectrum
        `k` [bin] is in h/Mpc, and `pk` and `err` in (Mpc/h)^3 times the cube's unit, squared for two cubes.
    """
    cubes, measurement = _measurement(sides, randoms, mask, transfer, workers)
    kind = "pk2d" if cylindrical else "pk"
    return replace(measurement, further={kind: from_keywords(PowerSettings, settings)}).estimate(kind, cubes)


def fit(
    power: PowerSpectrum | Bandpowers, *, cosmology: Any = "Planck18", matter: Any = "halofit", **settings: Any
) -> Amplitude:
    """Fit Omega_HI b r to a spectrum with galaxies, or Omega_HI b or its upper limit to one of maps alone.

    Parameters
    ----------
    power
        P(k) or C_l, in kelvin. Calibrated or cleaned data give an amplitude only if their loss has been corrected.
    cosmology
        For C_l: a name or one of astropy's. P(k) has its own.
    matter
        `halofit` or `linear`, from CAMB; or your own `matter(k_perp, k_par)` at the survey's redshift, in (Mpc/h)^3.
    **settings
        Those of `FitSettings`, such as `galbias` and `fitkmax`.

    Returns
    -------
    Amplitude
        Print it for the value, error, significance and chi^2.
    """
    if not isinstance(power, PowerSpectrum | Bandpowers):
        raise TaskError(f"a fit takes what measure or power_spectrum gives, not {type(power).__name__}")
    own = matter if callable(matter) else None
    chosen = from_keywords(FitSettings, settings | ({} if own else {"matter": matter}))
    own = read_matter(chosen.matterfile) if chosen.matterfile else own
    return fit_amplitude(power, chosen, cosmology=cosmology, matter=own)


def stack(
    cube: Cube, galaxies: Catalogue, randoms: Catalogue, *, mask: MaskLike = None, transfer: Any = None, **settings: Any
) -> Stack:
    """Average the cube around galaxies, less the same around their randoms, as the task `stack` does.

    Parameters
    ----------
    cube, galaxies, randoms, mask, transfer
        As for `measure`.
    **settings
        Those of `StackSettings`, such as `aperture` in degrees and `linewidth` in Hz.

    Returns
    -------
    Stack
        `cubelet` [channel, north, east], `image` and `spectrum`, in the cube's unit.
    """
    cubes, measurement = _measurement((cube, galaxies), randoms, mask, transfer, 0)
    return replace(measurement, further={"stack": from_keywords(StackSettings, settings)}).estimate("stack", cubes)


def null_tests(
    cube: Cube,
    galaxies: Catalogue | None = None,
    *,
    splits: Sequence[Cube] = (),
    randoms: Catalogue | None = None,
    mask: MaskLike = None,
    workers: int = 0,
    **settings: Any,
) -> list[NullTest]:
    """Measure statistics that should be zero. They need galaxies, or three or more splits.

    Parameters
    ----------
    cube, splits
        The cleaned map of all the data, and those of its subsets.
    galaxies, randoms, mask, workers
        As for `measure`.
    **settings
        `statistics` and the settings of those statistics, as `reduce` takes them. By default only C_l is tested.

    Returns
    -------
    A list of tests, each with its `name`, `values`, `chi2`, `dof` and `probability`.
    """
    _, measurement = _measurement((cube, galaxies) if galaxies else (cube,), randoms, mask, None, workers)
    return measurement.of_statistics(from_keywords(StatisticSettings, settings)).nulls(cube, splits)


def transfer_function(
    *sides: Cube | Catalogue, randoms: Catalogue | None = None, mask: MaskLike = None, workers: int = 0, **settings: Any
) -> tuple[Transfer, ...]:
    """Measure what cleaning takes, by adding mocks to maps. For maps made from your spectra, use `signal_loss`.

    Parameters
    ----------
    *sides, randoms, mask, workers
        As for `measure`, but before cleaning.
    **settings
        Those of `clean`, of `MockSettings` such as `nmocks`, and `statistics` with the settings of each.

    Returns
    -------
    A table for each statistic, to give as `transfer`.
    """
    cubes, measurement = _measurement(sides, randoms, mask, None, workers)
    chosen = from_keywords(_LossSettings, settings)
    return transfer_of_maps(cubes, replace(measurement.of_statistics(chosen), cleaning=chosen.cleaning), chosen.mocks)


@dataclass(frozen=True, kw_only=True)
class _LossSettings(StatisticSettings):
    cleaning: CleanSettings = CleanSettings()  # noqa: RUF009
    mocks: MockSettings = MockSettings()  # noqa: RUF009


def _measurement(
    sides: tuple[Cube | Catalogue, ...], randoms: Catalogue | None, mask: MaskLike, transfer: Any, workers: int
) -> tuple[list[Cube], Measurement]:
    cubes, galaxies = [side for side in sides if isinstance(side, Cube)], sides[-1] if sides else None
    with_galaxies = isinstance(galaxies, Catalogue)
    if not cubes or len(cubes) + with_galaxies != len(sides) or (with_galaxies and len(sides) > 2):
        found = ", ".join(type(side).__name__ for side in sides) or "nothing"
        raise TaskError(f"give one Cube, several, or a Cube and then a Catalogue, not {found}")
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
