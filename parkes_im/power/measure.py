"""Clean, cross and measure: the one way from maps to statistics, for data and for mocks alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError, naming
from parkes_im.foregrounds.cubes import Cleaned, clean_cubes
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid
from parkes_im.power.choice import StatisticSettings
from parkes_im.power.galaxies import Catalogue, angular_power
from parkes_im.power.interface import Estimate, Estimator, MakeEstimator
from parkes_im.power.nulls import NullTest, null_tests
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import AUTOMATIC, Bandpowers
from parkes_im.power.splits import Statistic, jackknife
from parkes_im.power.stacking import Stacker
from parkes_im.power.transfer import Transfer, apply_transfer
from parkes_im.power.wavenumbers import SpatialPower
from parkes_im.runtime.settings import Settings
from parkes_im.scan import Floats

# Each is called as `(first, second, settings=, randoms=, mask=, threads=)`.
ESTIMATORS: dict[str, Callable[..., Estimator]] = {
    "pk": SpatialPower,
    "pk2d": partial(SpatialPower, cylindrical=True),
    "stack": Stacker,
}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that is done to one cube, or to the sides or splits of a cross-spectrum."""

    settings: SpectrumSettings = AUTOMATIC
    further: Mapping[str, Settings] = field(default_factory=dict)  # the statistics besides C_l, with their settings
    cleaning: CleanSettings | None = None
    galaxies: tuple[Catalogue, Catalogue] | None = None  # and their randoms
    mask: Callable[[Grid], Floats] | None = None  # gives weights [pixel] from 0 to 1
    transfer: Sequence[Transfer] | None = None
    galaxies_name: Path | str = ""  # for errors to begin with
    transfer_name: Path | str = ""
    threads: int = 1

    def of_statistics(self, chosen: StatisticSettings) -> "Measurement":
        """The same, for the statistics that are asked for."""
        return replace(self, settings=chosen.spectrum, further=chosen.further(bool(self.galaxies)))

    def clean(self, sides: Sequence[Cube]) -> list[Cleaned]:
        """Each side's residual and fit; none without `cleaning`."""
        return clean_cubes(sides, self.cleaning, self.threads) if self.cleaning else []

    def estimators(self, grid: Grid, *, null: bool = False) -> dict[str, MakeEstimator]:
        """What makes each statistic's estimator for cubes on `grid`, by its kind. `null` adds C_l's own null."""
        options: dict[str, Any] = {
            "randoms": self.galaxies[1] if self.galaxies else None,
            "mask": self.mask(grid) if self.mask else None,
            "threads": self.threads,
        }
        makers: dict[str, MakeEstimator] = {"cl": partial(angular_power, settings=self.settings, null=null, **options)}
        return makers | {kind: partial(ESTIMATORS[kind], settings=own, **options) for kind, own in self.further.items()}

    def estimate(self, kind: str, sides: Sequence[Cube], name: Path | str = "") -> Any:
        """One statistic of sides that are already clean, corrected for loss if there is a transfer function.

        Errors that no other file is to blame for begin with `name`.
        """
        make = self.estimators(sides[0].grid, null=True)[kind]
        with naming(self.galaxies_name or name):
            found = Statistic(make, sides, self.galaxies[0] if self.galaxies else None).measure()
        with naming(self.transfer_name or name):
            return apply_transfer(found, self.transfer) if self.transfer else found

    def spectrum(self, sides: Sequence[Cube], name: Path | str = "") -> Bandpowers:
        """`estimate` for C_l."""
        return self.estimate("cl", sides, name)

    def nulls(
        self, whole: Cube, splits: Sequence[Cube] = (), estimates: Mapping[str, Estimate] | None = None
    ) -> list[NullTest]:
        """Every null test that the cleaned map, its splits and the galaxies allow, in the bins of the data's result."""
        if not self.galaxies and len(splits) < 3:
            return []
        sides = [whole] if self.galaxies else splits
        estimates = estimates or {kind: self.estimate(kind, sides) for kind in ("cl", *self.further) if kind != "pk2d"}
        return null_tests(
            self._checks(estimates, whole.grid).values(), whole, splits, self.galaxies, self.settings.seed
        )

    def jackknife(self, splits: Sequence[Cube], estimates: Mapping[str, Any]) -> dict[str, Floats]:
        """Errors [bin] from the splits' own scatter, in the bins and on the scale of the `estimates`."""
        galaxies = self.galaxies[0] if self.galaxies else None
        if len(splits) < (2 if galaxies else 3):
            return {}
        errors = {}
        for kind, make in self._checks(estimates, splits[0].grid).items():
            err, transfer = np.sqrt(np.diag(jackknife(make, splits, galaxies)[1])), estimates[kind].transfer
            errors[kind] = err if transfer is None else err / transfer
        return errors

    def _checks(self, estimates: Mapping[str, Estimate], grid: Grid) -> dict[str, MakeEstimator]:
        """Splits have another depth and footprint than the whole, and would choose other bins if left to themselves."""
        settings = {"cl": self.settings, **self.further}
        return {
            kind: partial(make, settings=replace(settings[kind], **estimates[kind].binning))  # type: ignore[call-arg]
            for kind, make in self.estimators(grid).items()
            if kind in estimates and kind != "pk2d"  # that has the modes of the shells
        }


def residuals(sides: Sequence[Cube], cleaned: Sequence[Cleaned]) -> list[Cube]:
    """What `Measurement.clean` left of the sides."""
    return [each.cube for each in cleaned] or list(sides)


def mask_from_function(function: Callable[[Floats, Floats], Any], grid: Grid) -> Floats:
    """[pixel]: the weights that a user's function gives for ICRS right ascension and declination in degrees."""
    ra, dec = sky.lon_lat(sky.convert(np.nan_to_num(grid.vectors), grid.frame, "icrs"))
    weights = np.asarray(function(ra % 360, dec), float)
    if weights.shape != ra.shape or not ((weights >= 0) & (weights <= 1)).all():
        raise TaskError(f"mask={function}: must give a weight from 0 to 1 for each of the {ra.size} positions")
    return weights
