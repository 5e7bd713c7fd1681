"""Which statistics are to be measured, with the settings of each."""
# ruff: noqa: RUF009

from dataclasses import dataclass
from typing import Literal

from parkes_im.power.pk_settings import FitSettings, PowerSettings, StackSettings
from parkes_im.power.settings import SpectrumSettings
from parkes_im.runtime.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class StatisticSettings(Settings):
    """C_l is always measured."""

    statistics: tuple[Literal["cl", "pk", "fit", "stack", "nulls", "all"], ...] = setting(
        ("cl",),
        """What to measure besides C_l: P(k) with its fit, the `fit` alone, the `stack` on the galaxies, null tests and
        a jackknife, or `all` that the data allow. Giving a parameter of P(k), the fit or the stack asks for it too.""",
    )
    spectrum: SpectrumSettings = SpectrumSettings()
    power: PowerSettings = PowerSettings()
    fit: FitSettings = FitSettings()
    stack: StackSettings = StackSettings()

    def asks_for(self, statistic: str, galaxies: bool = False) -> bool:
        """Whether one of `statistics` is named, or follows from the other parameters and from having `galaxies`."""
        taper, cosmology = self.spectrum.apodize, self.power.cosmology
        pk = "pk" in self.statistics or self.power != PowerSettings(apodize=taper, cosmology=cosmology)
        implied = {
            "pk": pk,
            "fit": pk or self.fit != FitSettings() or cosmology != PowerSettings().cosmology,
            "stack": self.stack != StackSettings(apodize=taper),
        }
        within_all = "all" in self.statistics and (galaxies or statistic != "stack")
        return statistic in self.statistics or implied.get(statistic, False) or within_all

    def further(self, galaxies: bool) -> dict[str, Settings]:
        """The estimators to run besides that of C_l, with their settings."""
        spatial: dict[str, Settings] = {"pk": self.power, "pk2d": self.power} if self.asks_for("pk") else {}
        return spatial | ({"stack": self.stack} if self.asks_for("stack", galaxies) else {})
