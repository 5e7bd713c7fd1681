"""Foreground removal from a cube."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.fit import Fit
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.cube import Cube
from parkes_im.parallel import ordered_map
from parkes_im.scan import Floats, Layout, Mask, make_layout
from parkes_im.selection.picks import select_channels


@dataclass(frozen=True, eq=False)
class Cleaned:
    cube: Cube  # the residual
    fit: Fit  # of the pixels that hold any data
    pixels: Mask  # which those are
    summary: dict[str, Any]
    settings: CleanSettings  # with what was automatic as it was chosen, so that mocks can be cleaned alike

    @property
    def model(self) -> Cube:
        """The foreground that was taken off."""
        values = np.full(self.cube.data.shape, np.nan)
        values[:, self.pixels] = self.fit.model().T
        return self.cube.with_data(values).processed("foreground model")

    @property
    def eigenvalues(self) -> Floats:
        """The mean square of each mode that was removed, and then of each that is left."""
        weight = self.cube.weight[:, self.pixels].astype(float)
        scaled = np.nan_to_num(self.cube.data[:, self.pixels]) * np.sqrt(weight / weight.sum())
        square = scaled @ scaled.T if len(scaled) <= scaled.shape[1] else scaled.T @ scaled
        left = np.linalg.eigvalsh(square)[::-1].clip(0)
        return np.concatenate([self.fit.eigenvalues, left])[: len(left)]


def clean_cubes(sides: Sequence[Cube], settings: CleanSettings, workers: int = 1) -> list[Cleaned]:
    """Clean one cube, or the sides of a cross-spectrum."""
    return list(ordered_map(lambda cube: clean_cube(cube, settings), sides, workers))


def clean_cube(cube: Cube, settings: CleanSettings) -> Cleaned:
    """Fit each pixel's spectrum with the gridding weights. Voxels with too few data for a fit become blank."""
    cleaner = Cleaner.of(settings)
    if settings.commonbeam:
        cube = to_common_beam(cube)
    window = select_channels(settings.fitspw, [_band(cube)], "fitspw")[0]
    pixels = np.asarray(cube.valid.any(0))
    data, weight = cube.data.T[pixels], cube.weight.T[pixels]
    # Channels are evenly spaced, so their numbers serve where a file gives no frequencies.
    if not pixels.any() or not (fit := cleaner.fit(data, weight, np.arange(float(window.size)), window)).spectra.any():
        raise TaskError(f"no pixel could be cleaned: {cleaner.needs}")
    values = np.full(cube.data.shape, np.nan)
    values[:, pixels] = np.where(fit.covered, data - fit.model(), np.nan).T
    used = settings.record(**({"fitspw": ""} if window.all() else {}))
    result = cube.with_data(values).processed("fgremove", **used["fgremove"])
    summary = {
        **cleaner.settings,
        "pixels": int(fit.spectra.sum()),
        "channels": int(result.valid.any(1).sum()),
        "voxels_newly_blank": int(cube.valid.sum() - result.valid.sum()),
        "converged": fit.converged,
        "rms": _rms(result.data, result.weight),
        "rms_measured": _rms(result.data, result.measured),
        "unit": cube.unit,
    }
    if fit.eigenvalues.size:
        summary["eigenvalues"] = fit.eigenvalues.tolist()
    return Cleaned(result, fit, pixels, summary, settings)


def keep_channels(cube: Cube, spw: str) -> Cube:
    """The cube, blank outside the channels that `spw` selects."""
    chosen = select_channels(spw, [_band(cube)])[0]
    return cube if chosen.all() else cube.with_data(np.where(chosen[:, None], cube.data, np.nan))


def to_common_beam(cube: Cube) -> Cube:
    """The cube at the resolution of its widest beam, among the channels that hold data."""
    from parkes_im.foregrounds.beam import smooth_to_widest

    valid = cube.valid
    channels, pixels = valid.any(1), valid.any(0)
    if not (cube.beam[channels] > 0).all():
        raise TaskError("commonbeam needs each channel's beam, which this cube does not give; image with beamfwhm=")
    if not channels.any() or not np.ptp(cube.beam[channels]):
        return cube
    area, data = np.ix_(channels, pixels), cube.data.copy()
    angles = np.radians(cube.grid.cell), np.radians(cube.beam[channels])
    data[area] = smooth_to_widest(cube.data[area].T, valid[area].T, cube.grid.vectors[pixels], *angles).T
    return replace(cube, data=data, beam=np.full(cube.freq.size, cube.beam[channels].max()))


def _band(cube: Cube) -> Layout:
    """The cube's channels as spectral window 0."""
    return make_layout((1, 1, 1, cube.freq.size), freq=cube.freq, channel_width=cube.channel_width)


def _rms(values: Floats, weight: Floats) -> float | None:
    counted = weight > 0
    return float(np.sqrt(np.average(values[counted] ** 2, weights=weight[counted]))) if counted.any() else None
