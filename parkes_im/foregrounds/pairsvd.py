"""The SVD of the covariance between two halves of a survey, whose noise sets no mode."""

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.lowrank import Factors
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.foregrounds.svd import fit_modes
from parkes_im.scan import Floats, Mask

USES = ("nmodes",)


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    """This half is cleaned with the left singular vectors; the same call for its partner takes the right ones."""
    if (other := lines.partner) is None:
        raise TaskError("method=pairsvd needs two cubes of the same sky")
    theirs, their_strength, _ = np.linalg.svd((other.data * np.sqrt(other.weight))[:, other.window], False)

    def find(data: Floats, weight: Floats | Mask, count: int, _: bool) -> Factors:
        # Between the halves' own principal axes the covariance is graded, and its faint modes keep their digits.
        ours, strength, axes = np.linalg.svd(data * np.sqrt(weight), False)
        vectors = axes.T @ np.linalg.svd(strength[:, None] * (ours.T @ theirs) * their_strength)[0][:, :count]
        root = np.sqrt(weight.mean(0))[:, None]
        return Factors(data @ (vectors * root), vectors / root)

    return fit_modes(lines, int(settings.nmodes), False, find).in_part(settings.shares, lines.sources)
