"""Series with unknown values."""

import numpy as np

from parkes_im.scan import Floats, Mask


def bridge(values: Floats, known: Mask | None = None) -> Floats:
    """A series with straight lines across its unknown values, which by default are those that are not finite.

    It is level beyond the first and last known value, and zero if none is known.
    """
    known = np.isfinite(values) if known is None else known
    places, gaps = np.flatnonzero(known), np.flatnonzero(~known)
    bridged = values.copy()
    bridged[gaps] = np.interp(gaps, places, values[places]) if places.size else 0
    return bridged
