"""A user's own function as the cleaner."""

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.settings import CleanSettings

USES = ()


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    """The function gets copies, with no weight outside the window. Where it gives NaN for data, there is no model."""
    assert callable(settings.method)
    weight = (lines.weight * lines.window).astype(float)
    returned = settings.method(lines.data.astype(float), weight, lines.freq.copy())
    residual = np.where(np.ma.getmaskarray(returned), np.nan, np.asarray(returned, float))
    if residual.shape != weight.shape:
        raise TaskError(f"method={settings.method}: must return a residual {weight.shape}, not {residual.shape}")
    in_gaps = np.where(np.isfinite(residual).any(0), 0, np.nan)
    return Fit.of_model(np.where(lines.weight, lines.data - residual, in_gaps))
