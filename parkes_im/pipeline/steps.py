"""The stages that a chain's settings ask for."""

from collections.abc import Sequence
from dataclasses import dataclass

from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.flagging.stage import Flag
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.restoration.stage import Restore
from parkes_im.scan import Layout


@dataclass(frozen=True, kw_only=True)
class Steps(ChainSettings):
    """Each is None if `skip` names it."""

    def flag(self, layouts: Sequence[Layout]) -> Flag | None:
        """For a file of these layouts, on which channel numbers in `protect` depend."""
        return None if "flag" in self.skip else Flag.for_file(self.flagging, layouts)

    @property
    def restore(self) -> Restore | None:
        return None if "restore" in self.skip else Restore.of(self.restoration)

    @property
    def calibrate(self) -> CalibrationSettings | None:
        return None if "calibrate" in self.skip else self.calibration

    @property
    def clean(self) -> CleanSettings | None:
        return None if "clean" in self.skip else self.cleaning
