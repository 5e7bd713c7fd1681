"""The settings of the whole chain, from parameters that are named as in the single tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from parkes_im.calibration.scales import Calibration
from parkes_im.errors import TaskError
from parkes_im.flagging.stage import Flag, protected_bands
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.cubes import Cleaned, clean_cube
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.settings import MapSettings, SpectrumSettings
from parkes_im.pipeline.measure import Measurement
from parkes_im.provenance import Processing
from parkes_im.scan import Layout
from parkes_im.sky import parse_direction

if TYPE_CHECKING:
    from parkes_im.restoration.stage import Restore

T = TypeVar("T")


@dataclass(frozen=True)
class Steps:
    """Each step's stage or settings; None for a step that `skip` names."""

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.values["randoms"] and len(self.values["cross"]) != 1:
            raise TaskError("randoms= goes with one galaxy catalogue, given as cross=")
        if self.values["split"] != "none" and self.values["cross"]:
            raise TaskError("split= crosses the data with themselves, so it cannot be given with cross=")

    def flag(self, layouts: Sequence[Layout]) -> Flag | None:
        """For a file of these layouts, on which channel numbers in `protect` depend."""
        if "flag" in self.values["skip"]:
            return None
        return self._settings(Flag, protect=protected_bands(self.values["protect"], layouts))

    @property
    def restore(self) -> "Restore | None":
        if "restore" in self.values["skip"]:
            return None
        from parkes_im.restoration.stage import Restore

        return self._settings(Restore)

    @property
    def calibration(self) -> Calibration | None:
        return None if "calibrate" in self.values["skip"] else self._settings(Calibration)

    @property
    def maps(self) -> MapSettings:
        centre = self.values["phasecenter"]
        direction = parse_direction(centre, self.values["frame"]) if centre else None
        return self._settings(MapSettings, outframe=self.values["outframe"] or "BARY", phasecenter=direction)

    @property
    def cleaner(self) -> Cleaner | None:
        return None if "clean" in self.values["skip"] else self._settings(Cleaner)

    @property
    def spectrum(self) -> SpectrumSettings:
        return self._settings(SpectrumSettings)

    @property
    def galaxies(self) -> tuple[Path, Path] | None:
        return (self.values["cross"][0], self.values["randoms"]) if self.values["randoms"] else None

    @property
    def processing(self) -> Processing:
        """What the steps before gridding add to a cube's record, in the words of the single tasks."""
        steps = {"restore": ("inpaint_spectra", ("model", "restore", "maxgap")), "calibrate": ("bandpass", ("scale",))}
        return {
            task: {name: str(self.values[name]) for name in names}
            for step, (task, names) in steps.items()
            if step not in self.values["skip"]
        }

    def clean(self, cube: Cube) -> Cleaned | None:
        cleaner = self.cleaner
        return clean_cube(cube, cleaner, self.values["fitspw"], self.values["commonbeam"]) if cleaner else None

    def measurement(self) -> Measurement:
        mask, transfer = self.values["mask"], self.values.get("transfer")
        return Measurement(self.spectrum, galaxies=self.galaxies, mask=mask, transfer=transfer)

    def _settings(self, kind: type[T], **others: Any) -> T:
        names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: self.values[name] for name in names & self.values.keys()} | others)
