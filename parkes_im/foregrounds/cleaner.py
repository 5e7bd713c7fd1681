"""Every way of fitting foregrounds, behind one call on arrays."""

from dataclasses import dataclass, replace
from typing import Any

from parkes_im.foregrounds.depth import choose_depth
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.scan import Floats, Mask


@dataclass(frozen=True)
class Cleaner(CleanSettings):
    """Settings that can fit arrays."""

    def __str__(self) -> str:
        return " ".join(f"{name}={value}".lower() for name, value in self.settings.items())

    @property
    def settings(self) -> dict[str, Any]:
        """The method, and those of its own settings that are in use."""
        (values,) = self.record().values()
        names = "method", *self.module.USES
        return {name: values[name] for name in names if values[name] is not False and values[name] is not None}

    @property
    def needs(self) -> str:
        """The least data that can be cleaned, in words."""
        if self.finds_modes:
            count = 1 if self.nmodes == "auto" else self.nmodes
            return f"{self} needs {count + 1 + self.centred} spectra with {count + 1} unflagged channels"
        if self.method == "poly":
            return f"{self} needs {self.order + 2} unflagged channels in a spectrum"
        return f"{self} gave no finite residual"

    def fit(self, data: Floats, weight: Floats | Mask, freq: Floats, window: Mask | None = None) -> Fit:
        """Fit the foreground of some spectra, in float64.

        Parameters
        ----------
        data
            [spectrum, channel]. Samples that are not finite have no weight.
        weight
            [spectrum, channel]: inverse variances to any scale, or true where a sample is to be used.
        freq
            [channel], in Hz.
        window
            [channel]: only these channels set a spectrum's amplitudes; the model extends to the others.
        """
        lines = Sightlines.of(data, weight, freq, window)
        if self.finds_modes and self.nmodes == "auto":
            return self.module.fit(lines, replace(self, nmodes=choose_depth(lines, self.centred).nmodes))
        return self.module.fit(lines, self)
