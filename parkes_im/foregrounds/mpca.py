"""Multiscale PCA (Carucci et al. 2025): a cube's large and small angular scales, each with modes of its own."""

from dataclasses import replace

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.depth import choose_depth
from parkes_im.foregrounds.fit import Fit, Sightlines
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.foregrounds.svd import fit_modes

USES = ("nmodes", "finemodes", "center")


def fit(lines: Sightlines, settings: CleanSettings) -> Fit:
    """The modes of the large scales come first."""
    large, small = _scales(lines)
    count = int(settings.nmodes if settings.finemodes is None else settings.finemodes)
    first, second = fit_modes(large, int(settings.nmodes), settings.center), fit_modes(small, count, False)
    return Fit(
        np.hstack([first.amplitudes, second.amplitudes]),
        np.vstack([first.modes, second.modes]),
        first.spectra & second.spectra,
        first.channels & second.channels,
        np.concatenate([first.eigenvalues, second.eigenvalues]),
    )


def depths(lines: Sightlines, settings: CleanSettings) -> dict[str, int]:
    """The automatic depth of each scale, where it is wanted."""
    large, small = _scales(lines)
    fine = settings.nmodes if settings.finemodes is None else settings.finemodes
    wanted = {"nmodes": (settings.nmodes, large, settings.center), "finemodes": (fine, small, False)}
    return {
        name: choose_depth(maps, center).nmodes for name, (given, maps, center) in wanted.items() if given == "auto"
    }


def _scales(lines: Sightlines) -> tuple[Sightlines, Sightlines]:
    if (sky := lines.sky) is None:
        raise TaskError("method=mpca needs a cube")
    large = sky.smooth(lines.data)
    return replace(lines, data=large, sky=sky.smoothed()), replace(lines, data=lines.data - large, sky=sky.unresolved())
