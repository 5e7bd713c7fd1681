"""Multiscale PCA (Carucci et al. 2025): a cube's large and small angular scales, each with modes of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.beam import SkyPixels
from parkes_im.foregrounds.depth import choose_depth
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.foregrounds.svd import fit_modes

USES = ("nmodes", "finemodes", "center")


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    """The modes of the large scales come first."""
    large = _sky(lines).smooth(lines.data)
    count = int(settings.nmodes if settings.finemodes is None else settings.finemodes)
    first = fit_modes(replace(lines, data=large), int(settings.nmodes), settings.center).in_part(
        settings.shares, lines.sources
    )
    second = fit_modes(replace(lines, data=lines.data - large), count, False).in_part(
        settings.fineshares, lines.sources
    )
    return Fit(
        np.hstack([first.amplitudes, second.amplitudes]),
        np.vstack([first.modes, second.modes]),
        first.spectra & second.spectra,
        first.channels & second.channels,
        np.r_[first.eigenvalues, second.eigenvalues],
        shares=np.hstack([np.broadcast_to(each.shares, each.amplitudes.shape) for each in (first, second)]),
    )


def depths(lines: Sightlines, settings: CleanSettings) -> dict[str, Any]:
    """The settings that the automatic depth of each scale gives, where it is wanted."""
    sky, chosen = _sky(lines), dict[str, Any]()
    if settings.nmodes == "auto":
        shares = choose_depth(lines, settings.center, scale=(sky.smooth, sky.smoothed_kernel)).shares
        chosen |= {"nmodes": len(shares), "shares": shares}
    if (settings.nmodes if settings.finemodes is None else settings.finemodes) == "auto":
        shares = choose_depth(lines, settings.center, scale=(lambda maps: maps - sky.smooth(maps), 0.0)).shares
        chosen |= {"finemodes": len(shares), "fineshares": shares}
    return chosen


def _sky(lines: Sightlines) -> SkyPixels:
    if lines.sky is None:
        raise TaskError("method=mpca needs a cube")
    return lines.sky
