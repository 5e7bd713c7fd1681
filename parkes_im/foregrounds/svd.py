"""The strongest singular modes, or with the mean spectrum taken off first, principal components."""

from collections.abc import Callable

import numpy as np

from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.lowrank import Factors, factorise, principal_axes, regress
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.scan import Floats, Mask

USES = ("nmodes", "center")


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    return fit_modes(lines, int(settings.nmodes), settings.centred).in_part(settings.shares, lines.sources)


def fit_modes(
    lines: Sightlines,
    count: int,
    center: bool,
    find: Callable[[Floats, Floats | Mask, int, bool], Factors] = factorise,
) -> Fit:
    """`count` modes, which `find` gets from the spectra and the window's channels that have enough data."""
    data, weight, window, size = np.asarray(lines.data, float), lines.weight, lines.window, count + center
    usable = weight.astype(bool, copy=False)
    spectra, channels = constrained(usable, window, count, size)
    amplitudes, modes = np.zeros((spectra.size, size)), np.zeros((window.size, size))
    if not spectra.any():
        return Fit(amplitudes, modes.T, spectra, channels, np.zeros(count))
    if not spectra.all():
        data, weight, usable = data[spectra], weight[spectra], usable[spectra]
    inside = (data, weight) if channels.all() else (data.compress(channels, 1), weight.compress(channels, 1))
    found = find(inside[0], inside[1], count, center)
    modes[channels] = found.modes
    by_spectrum, by_channel = _means(inside[1], 1), _means(weight, 0) * channels
    if not window.all():
        outside = ~window & (usable.sum(0) > size)
        if size:
            modes[outside] = regress(data[:, outside], weight[:, outside].astype(float), found.amplitudes)
        channels = channels | outside
    found, eigenvalues = principal_axes(found._replace(modes=modes), by_spectrum, by_channel, center=center)
    amplitudes[spectra] = found.amplitudes
    return Fit(amplitudes, found.modes.T, spectra, channels, eigenvalues, found.converged)


def _means(weight: Floats | Mask, axis: int) -> Floats:
    return weight.sum(axis, "i4" if weight.dtype == bool else float) / weight.shape[axis]


def constrained(usable: Mask, window: Mask, per_spectrum: int, per_channel: int) -> tuple[Mask, Mask]:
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
