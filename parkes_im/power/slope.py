"""The slope of the sky's spectrum against the mocks'.

C_l and stacks sum over modes that cleaning spares and modes that it takes whole, so their T depends on how the power is
shared between the two. The data's P(k_perp, k_par) shows that, wherever the signal is strong enough for it to matter.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parkes_im.power.pk_settings import PowerSettings
from parkes_im.power.transfer import amplitude_weights
from parkes_im.power.wavenumbers import PowerSpectrum, fiducial
from parkes_im.runtime.settings import Settings
from parkes_im.scan import Floats, Mask

STEP = 0.5  # trial mocks are tilted by this much either way
_KMAX = 0.6  # h/Mpc, beyond which the mocks are smoothed
_BINS = 4, 6
_LEAST_SIGNIFICANCE = 3.0  # below it the noise far outweighs any slope
_TOLERANCE = 0.15  # of a bin, to which a few tilted mocks can follow a sky; so the finest modes do not decide alone


class Tilt(NamedTuple):
    """The power of k that multiplies the mocks' spectrum. It has an error only if it was fitted."""

    value: float = 0.0
    err: float = 0.0


def slope_settings(given: Settings | None) -> PowerSettings:
    """The cylindrical bins in which the slope is fitted, within the cuts of any that are `given` for P(k)."""
    given = given if isinstance(given, PowerSettings) else PowerSettings()
    kmax = max(_KMAX, 2 * float(np.hypot(given.kperpmin, given.kparmin or 0)))
    return replace(given, kmin=None, kmax=kmax, cylbins=_BINS)


def shows_signal(data: PowerSpectrum) -> bool:
    """Whether a cross-spectrum is a detection, given a shape that no mock need be drawn for."""
    weights = amplitude_weights(np.nan_to_num(data.windows(fiducial)), data.covariance, _known(data))
    error = np.sqrt(weights @ np.nan_to_num(data.covariance) @ weights)
    return bool(weights @ np.nan_to_num(data.values) > _LEAST_SIGNIFICANCE * error)


def fit_tilt(data: PowerSpectrum, redder: Floats, bluer: Floats, prior: Tilt) -> Tilt:
    """The data's tilt, from what is recovered [bin] of mocks that are tilted by `STEP` to each side of the prior."""
    known = _known(data)
    values, covariance, trials = data.values[known], data.covariance[np.ix_(known, known)], np.array([redder, bluer])
    trials, every = trials[:, known], np.ones(values.size, bool)
    shape = trials.mean(0)
    signal = amplitude_weights(shape, covariance, every) @ values * shape
    covariance = covariance + np.diag((_TOLERANCE * signal) ** 2)
    level = amplitude_weights(shape, covariance, every)
    if not min(*trials @ level, amplitude := float(level @ values)) > 0:
        return prior
    trials /= (trials @ level)[:, None]  # so that a change of slope is none of amplitude
    change = amplitude * (trials[1] - trials[0]) / (2 * STEP)
    weights = amplitude_weights(change, covariance, every)
    offset, variance = weights @ (values - amplitude * trials.mean(0)), weights @ covariance @ weights
    trust = prior.err**2 / (prior.err**2 + variance)
    return Tilt(prior.value + float(np.clip(trust * offset, -2 * STEP, 2 * STEP)), float(np.sqrt(trust * variance)))


def _known(data: PowerSpectrum) -> Mask:
    return np.isfinite(data.values) & (np.diag(data.covariance) > 0)
