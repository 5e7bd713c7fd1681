"""Clean, cross and measure: the one way from maps to C_l, for data and for mocks alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError, naming
from parkes_im.foregrounds.cubes import Cleaned, clean_cubes
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, lon_lat
from parkes_im.power.galaxies import Catalogue, galaxy_spectrum
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import AUTOMATIC, Bandpowers, auto_spectrum, cross_spectrum
from parkes_im.power.transfer import Transfer, apply_transfer
from parkes_im.provenance import conflicts
from parkes_im.scan import Floats


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that is done to one cube, or to the two sides of a cross-spectrum."""

    settings: SpectrumSettings = AUTOMATIC
    cleaning: CleanSettings | None = None
    galaxies: tuple[Catalogue, Catalogue] | None = None  # and their randoms
    mask: Callable[[Grid], Floats] | None = None  # gives weights [pixel] from 0 to 1
    transfer: Sequence[Transfer] | None = None
    galaxies_name: Path | str = ""  # for errors to begin with
    transfer_name: Path | str = ""
    threads: int = 1

    def clean(self, sides: Sequence[Cube]) -> list[Cleaned]:
        """Each side's residual and fit; none without `cleaning`."""
        return clean_cubes(sides, self.cleaning, self.threads) if self.cleaning else []

    def spectrum(self, sides: Sequence[Cube], name: Path | str = "", *, null: bool = True) -> Bandpowers:
        """C_l of sides that are already clean. Errors that no other file is to blame for begin with `name`."""
        mask = self.mask(sides[0].grid) if self.mask else None
        with naming(self.galaxies_name or name):
            if self.galaxies:
                power = galaxy_spectrum(
                    sides[0], *self.galaxies, self.settings, mask=mask, null=null, threads=self.threads
                )
            elif len(sides) > 1:
                refuse_unlike(sides)
                power = cross_spectrum(sides[0], sides[1], self.settings, mask=mask, null=null, threads=self.threads)
            else:
                power = auto_spectrum(sides[0], self.settings, mask=mask, threads=self.threads)
        with naming(self.transfer_name or name):
            return apply_transfer(power, self.transfer) if self.transfer else power

    def as_chosen(self, cleaned: Sequence[Cleaned], power: Bandpowers) -> "Measurement":
        """For mocks: with the depth of cleaning and the bands that the data chose, and no transfer function."""
        bands = {"deltaell": int(power.ell_max[0] - power.ell_min[0] + 1), "lmax": int(power.ell_max[-1])}
        cleaning = cleaned[0].settings if cleaned else None
        return replace(self, settings=SpectrumSettings.of(self.settings, **bands), cleaning=cleaning, transfer=None)


def residuals(sides: Sequence[Cube], cleaned: Sequence[Cleaned]) -> list[Cube]:
    """What `Measurement.clean` left of the sides."""
    return [each.cube for each in cleaned] or list(sides)


def mask_from_function(function: Callable[[Floats, Floats], Any], grid: Grid) -> Floats:
    """[pixel]: the weights that a user's function gives for ICRS right ascension and declination in degrees."""
    ra, dec = lon_lat(sky.convert(np.nan_to_num(grid.vectors), grid.frame, "icrs"))
    weights = np.asarray(function(ra % 360, dec), float)
    if weights.shape != ra.shape or not ((weights >= 0) & (weights <= 1)).all():
        raise TaskError(f"mask={function}: must give a weight from 0 to 1 for each of the {ra.size} positions")
    return weights


def refuse_unlike(sides: Sequence[Cube]) -> None:
    """Our own cubes must share a unit and a state. Another program's map may be anything, such as an overdensity."""
    first, *others = [cube for cube in sides if cube.scans] or [sides[0]]
    for other in others:
        found = [f"{other.unit!r} against {first.unit!r}"] * (first.unit != other.unit)
        if found := found + conflicts(other.processing, first.processing):
            raise TaskError(f"was not processed as the other side of the cross-spectrum was: {'; '.join(found)}")
