"""The settings of the whole chain, which are those of its stages."""
# ruff: noqa: RUF009

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.errors import TaskError
from parkes_im.flagging.settings import FlagSettings
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.settings import MapSettings
from parkes_im.power.choice import StatisticSettings
from parkes_im.restoration.settings import RestoreSettings
from parkes_im.runtime.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Ancillary(Settings):
    """The files that a measurement takes besides the data. `mask` may be a function of ICRS (ra, dec) in degrees."""

    cross: tuple[Path, ...] = setting(
        (), "Other spectra, another cube, or a galaxy catalogue, to cross with `infiles`."
    )
    randoms: Path | None = setting(None, "The random catalogue that goes with a galaxy catalogue.")
    mask: Path | Callable[..., Any] | None = setting(
        None, "A HEALPix map or FITS image of weights from 0 to 1, which multiplies the survey's own mask."
    )
    like: Path | None = setting(None, "A cube whose grid and channels to use.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.randoms and len(self.cross) != 1:
            raise TaskError("randoms= goes with one galaxy catalogue, given as cross=")

    @property
    def galaxies(self) -> tuple[Path, Path] | None:
        """The catalogue and its randoms."""
        return (self.cross[0], self.randoms) if self.randoms else None

    @property
    def other_side(self) -> tuple[Path, ...]:
        """`cross`, if it names spectra or a cube."""
        return () if self.randoms else self.cross


@dataclass(frozen=True, kw_only=True)
class ChainSettings(StatisticSettings):
    """All that decides what happens to the signal. A name that several stages share is one parameter."""

    skip: tuple[Literal["flag", "restore", "calibrate", "clean"], ...] = setting(
        (), "Steps to leave out, for data that have had them or to see what they do."
    )
    flagging: FlagSettings = FlagSettings()
    restoration: RestoreSettings = RestoreSettings(check="spread")
    calibration: CalibrationSettings = CalibrationSettings()
    maps: MapSettings = MapSettings()
    cleaning: CleanSettings = CleanSettings()
    ancillary: Ancillary = Ancillary()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.asks_for("stack") and not self.ancillary.galaxies:
            raise TaskError("a stack needs galaxies: give cross= and randoms=")
