"""FastICA: the turn of the principal components that makes their amplitudes most independent."""

import threading
import warnings
from dataclasses import replace

import numpy as np

from parkes_im.foregrounds import svd
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.lowrank import Factors
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.scan import Floats

USES = ("nmodes",)

_EMPTY = 1e-24  # a component with less than this share of the power is round-off, which whitening would blow up
_FILTERS = threading.Lock()  # all threads share the filters of warnings


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    found = svd.fit(lines, settings)
    principal = Factors((found.amplitudes * found.shares)[found.spectra], found.modes.T)
    turned, eigenvalues = _unmix(principal, found.eigenvalues * np.square(settings.shares or 1), settings.seed)
    found.amplitudes[found.spectra] = turned.amplitudes
    return replace(found, modes=turned.modes.T, eigenvalues=eigenvalues, shares=1.0)


def _unmix(principal: Factors, eigenvalues: Floats, seed: int) -> tuple[Factors, Floats]:
    """Centred principal components as independent ones, strongest first, and each one's mean square.

    The sources run along the spectra (pixels or cycles) and the mixing matrix along frequency. The model is unchanged.
    """
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    count = np.count_nonzero(eigenvalues > _EMPTY * (eigenvalues.sum() + np.mean(principal.modes[:, 0] ** 2)))
    if count < 2:
        return principal, eigenvalues
    live, spread = slice(1, count + 1), np.sqrt(eigenvalues[:count])
    white = principal.amplitudes[:, live] / spread
    with _FILTERS, warnings.catch_warnings():
        # Gaussian components, such as noise, have no preferred turn to converge to, and any turn gives the same model.
        warnings.simplefilter("ignore", ConvergenceWarning)
        turn = FastICA(whiten=False, random_state=seed).fit(white).components_
    power = turn**2 @ eigenvalues[:count]
    order = np.argsort(-power)
    turn, power = turn[order], power[order]
    amplitudes, modes = principal.amplitudes.copy(), principal.modes.copy()
    amplitudes[:, live] = white @ np.linalg.inv(turn) * np.sqrt(power)
    modes[:, live] = modes[:, live] * spread @ turn.T / np.sqrt(power)
    return Factors(amplitudes, modes, principal.converged), np.concatenate([power, eigenvalues[count:]])
