"""The three ways of fitting foregrounds, behind one call on arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from parkes_im.foregrounds.fit import Fit
from parkes_im.foregrounds.ica import unmix
from parkes_im.foregrounds.lowrank import Factors, factorise, principal_axes, regress
from parkes_im.foregrounds.polynomial import fit_polynomial
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.scan import Floats, Mask

Method = Literal["svd", "poly", "ica"]


@dataclass(frozen=True)
class Cleaner(CleanSettings):
    """How foregrounds are fitted. ICA always takes off each channel's mean first, and SVD does if `center`."""

    def __str__(self) -> str:
        return " ".join(f"{name}={value}".lower() for name, value in self.settings.items())

    @property
    def settings(self) -> dict[str, str | int]:
        """Those that change the residual."""
        if self.method == "poly":
            return {"method": self.method, "order": self.order}
        extra = {"center": True} if self.method == "svd" and self.center else {}
        return {"method": self.method, "nmodes": self.nmodes, **extra}

    @property
    def centred(self) -> bool:
        """Whether the model's first mode is the mean spectrum."""
        return self.method == "ica" or (self.method == "svd" and self.center)

    @property
    def needs(self) -> str:
        """The least data that can be cleaned, in words."""
        if self.method == "poly":
            return f"{self} needs {self.order + 2} unflagged channels in a spectrum"
        return f"{self} needs {self.nmodes + 1 + self.centred} spectra with {self.nmodes + 1} unflagged channels"

    def fit(self, data: Floats, weight: Floats | Mask, freq: Floats, window: Mask | None = None) -> Fit:
        """The foreground of data [spectrum, channel], in float64. Samples that are not finite have no weight.

        Only the channels in `window` set a spectrum's amplitudes; the model extends to the others.
        """
        usable = np.isfinite(data) & (weight if weight.dtype == bool else np.isfinite(weight) & (weight > 0))
        weight = usable if weight.dtype == bool else np.where(usable, weight, 0).astype(float)
        window = np.ones(freq.size, bool) if window is None else window
        if self.method == "poly":
            inside = weight if window.all() else weight * window
            return fit_polynomial(
                _zeroed(data, usable if window.all() else usable & window), inside, np.asarray(freq, float), self.order
            )
        return self._fit_modes(np.asarray(_zeroed(data, usable), float), weight, window)

    def _fit_modes(self, data: Floats, weight: Floats | Mask, window: Mask) -> Fit:
        size = self.nmodes + self.centred
        usable = weight.astype(bool, copy=False)
        spectra, channels = _constrained(usable, window, self.nmodes, size)
        amplitudes, modes = np.zeros((spectra.size, size)), np.zeros((window.size, size))
        if not spectra.any():
            return Fit(amplitudes, modes.T, spectra, channels, np.zeros(self.nmodes))
        if not spectra.all():
            data, weight, usable = data[spectra], weight[spectra], usable[spectra]
        inside = (data, weight) if channels.all() else (data.compress(channels, 1), weight.compress(channels, 1))
        found = factorise(inside[0], inside[1], self.nmodes, center=self.centred)
        modes[channels] = found.modes
        by_spectrum, by_channel = _means(inside[1], 1), _means(weight, 0) * channels
        if not window.all():
            outside = ~window & (usable.sum(0) > size)
            modes[outside] = regress(data[:, outside], weight[:, outside].astype(float), found.amplitudes)
            channels = channels | outside
        found = Factors(found.amplitudes, modes, found.converged)
        found, eigenvalues = principal_axes(found, by_spectrum, by_channel, center=self.centred)
        if self.method == "ica":
            found, eigenvalues = unmix(found, eigenvalues, self.seed)
        amplitudes[spectra] = found.amplitudes
        return Fit(amplitudes, found.modes.T, spectra, channels, eigenvalues, found.converged)


def _zeroed(data: Floats, usable: Mask) -> Floats:
    return data if usable.all() else np.where(usable, data, 0)


def _means(weight: Floats | Mask, axis: int) -> Floats:
    return weight.sum(axis, "i4" if weight.dtype == bool else float) / weight.shape[axis]


def _constrained(usable: Mask, window: Mask, per_spectrum: int, per_channel: int) -> tuple[Mask, Mask]:
    """The spectra and channels that have, among each other, more samples than they have unknowns."""
    spectra, channels = np.ones(len(usable), bool), window
    if len(usable) > per_channel and window.sum() > per_spectrum and usable.all():
        return spectra, channels
    while True:
        kept = usable if spectra.all() and channels.all() else usable & spectra[:, None] & channels
        rows, columns = kept.sum(1, dtype="i4") > per_spectrum, kept.sum(0, dtype="i4") > per_channel
        if (rows == spectra).all() and (columns == channels).all():
            return spectra, channels
        spectra, channels = rows, columns
