"""How each voxel of a cube counts in the fit of its foreground. These are all the decisions that the data make."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.beam import SkyPixels
from parkes_im.foregrounds.ceiling import brightest_hi
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.depth import MAX_MODES, choose_depth, outlier_factor
from parkes_im.foregrounds.fit import Fit, Sightlines, normal_matrices, solve_damped
from parkes_im.foregrounds.svd import constrained, fit_modes
from parkes_im.imaging.cube import Cube
from parkes_im.scan import Floats, Mask
from parkes_im.stats import median_and_std, quantile

_SHALLOW = 0.4  # a voxel with less than this part of the weight expected of it counts for less
_UNMEASURED = 1e-3  # the part that one has with no measurement at all, as it still holds the continuum
_SOURCE_SIGMAS = 3.0  # a source's continuum lies this far from that of most pixels


@dataclass(frozen=True, eq=False)
class CubeWeights:
    """A method that finds modes gets complete spectra, with weights that are a pixel's times a channel's.

    Its fit is then a plain SVD. To that end, blank and shallow voxels are first drawn to the foreground that the rest
    of their spectrum implies.
    """

    pixels: Mask  # those that are cleaned
    channels: Mask
    window: Mask  # [channel]: `fitspw`
    sky: SkyPixels
    noise: Floats  # [cleaned pixel, cleaned channel]: inverse variances, to any scale
    separable: Floats  # the same, as a pixel's times a channel's
    sources: Mask  # [cleaned pixel]: with a bright continuum
    taper: Floats  # [cleaned pixel]: what is kept of the residual
    depths: dict[str, Any] = field(default_factory=dict)  # what automatic settings came to
    modes: Floats | None = None  # [mode, cleaned channel], to complete the spectra with
    converged: bool = True
    centred: bool = False  # whether the first of `modes` is the mean spectrum, whose amplitude is 1

    @classmethod
    def of(cls, cube: Cube, cleaner: Cleaner, window: Mask) -> "CubeWeights":
        """Weigh the voxels that hold data, and choose any automatic depth."""
        pixels, channels = np.asarray(cube.valid.any(0)), np.asarray(cube.valid.any(1))
        if not (channels & window).any():
            raise TaskError(f"no pixel could be cleaned: {cleaner.needs}")
        area = np.ix_(channels, pixels)
        noise, separable = _inverse_variances(cube, area)
        sky = SkyPixels(cube.grid.vectors[pixels], cube.grid.cell, cube.resolution[channels].min(), cube.kernel_fwhm)
        sources = _bright(cube.data[area].T) & cleaner.masksources
        sources = sky.smooth(sources.astype(float)) > 0 if sources.any() else sources  # with their wings
        plan = cls(pixels, channels, window, sky, noise, separable, sources, np.ones(len(noise)))
        automatic = cleaner.nmodes == "auto"
        if not cleaner.finds_modes:
            return plan
        if automatic or cleaner.masksources:
            most = MAX_MODES if automatic else int(cleaner.nmodes)
            shares, by_pixel, by_channel = choose_depth(plan.sightlines(cube), cleaner.centred, most)
            for weights in (noise, separable) if cleaner.masksources else ():
                weights *= np.outer(by_pixel, by_channel)
            plan = replace(plan, depths={"nmodes": len(shares), "shares": shares} if automatic else {})
        if hasattr(cleaner.module, "depths"):
            complete = plan.at_depth(cube, Cleaner.of(cleaner, **plan.depths))
            plan = replace(plan, depths=cleaner.module.depths(complete.sightlines(cube), cleaner))
        return plan

    def at_depth(self, cube: Cube, cleaner: Cleaner) -> "CubeWeights":
        """Without the pixels and channels that have too few voxels for the modes, and ready to complete the others."""
        if not cleaner.finds_modes:
            return self
        # Weak modes complete nothing: with many blanks their amplitudes can be large, and cancel only if all go whole.
        lines, count = self.sightlines(cube), cleaner.shares.count(1) if cleaner.shares else int(cleaner.nmodes)
        rows, columns = constrained(self.noise > 0, lines.window, count, count + cleaner.centred)
        if not rows.any():
            raise TaskError(f"no pixel could be cleaned: {cleaner.needs}")
        modes, converged = lines.data[:0].copy(), True
        if (self.noise < self.separable).any() or not lines.window.all():
            fit = fit_modes(lines, count, cleaner.centred)
            modes, converged, columns = fit.modes, fit.converged, fit.channels
        fitted = self.depths, modes[:, columns], converged, cleaner.centred
        if rows.all() and columns.all():
            return replace(self, modes=modes, converged=converged, centred=cleaner.centred)
        pixels, channels, area = self.pixels.copy(), self.channels.copy(), np.ix_(rows, columns)
        pixels[pixels], channels[channels] = rows, columns
        sky = self.sky if rows.all() else replace(self.sky, vectors=self.sky.vectors[rows])
        kept = self.noise[area], self.separable[area], self.sources[rows], self.taper[rows]
        return CubeWeights(pixels, channels, self.window, sky, *kept, *fitted)

    def with_taper(self, cube: Cube, fit: Fit) -> "CubeWeights":
        """Where a source leaves far more than other pixels hold, its residual is scaled to below theirs."""
        if not self.sources.any():
            return self
        area = np.ix_(self.channels & self.window, self.pixels)
        residual = self.residual(cube, fit)[area].T
        noise, _ = _inverse_variances(cube, area)
        factor = outlier_factor(np.nansum(noise * residual**2, 1), np.isfinite(residual).sum(1))
        return replace(self, taper=np.where(self.sources, factor, 1))

    def sightlines(self, cube: Cube) -> Sightlines:
        """The cube's spectra, as the method gets them."""
        data, window = np.nan_to_num(cube.data[np.ix_(self.channels, self.pixels)].T), self.window[self.channels]
        freq = cube.freq if np.isfinite(cube.freq).all() else np.arange(float(cube.freq.size))
        if self.modes is None:
            lines = Sightlines(data, self.noise, freq[self.channels], window, self.sky, self.sources)
            return replace(lines, brightest_hi=brightest_hi(cube))
        if self.modes.size and (rows := (self.noise < self.separable).any(1)).any():
            weight, (mean, modes) = self.noise[rows] * window, np.split(self.modes, [int(self.centred)])
            model = np.tile(mean.sum(0), (len(weight), 1))
            if len(modes):
                normal = normal_matrices(weight, modes.T)
                for _ in range(2):  # the second step removes the damping's bias
                    model += solve_damped(normal, (weight * (data[rows] - model)) @ modes.T) @ modes
            data[rows] = model + np.sqrt(self.noise[rows] / self.separable[rows]) * (data[rows] - model)
        return Sightlines(data, self.separable, freq[self.channels], window, self.sky, self.sources)

    def residual(self, cube: Cube, fit: Fit) -> Floats:
        """[channel, pixel], NaN where there is no model."""
        values, area = np.full(cube.data.shape, np.nan), np.ix_(self.channels, self.pixels)
        values[area] = (cube.data[area] - np.where(fit.covered, fit.model(), np.nan).T) * self.taper
        return values


def _inverse_variances(cube: Cube, area: tuple[Any, ...]) -> tuple[Floats, Floats]:
    """Two sets of weights [pixel, channel]: the separable ones, and before them the same but lower where shallow."""
    # Cubes without a record of their gridding averaged fills with measurements, and are no noisier for them.
    depth = cube.measured if "gridding" in cube.processing else cube.weight
    weight, measured = cube.weight[area].T.astype(float), depth[area].T.astype(float)
    valid = weight > 0
    measured = np.maximum(measured, _UNMEASURED * weight) if measured.any() else weight
    by_channel = np.ones(weight.shape[1])
    for _ in range(2):
        by_pixel = measured.sum(1) / (valid @ by_channel).clip(1e-300)
        by_channel = measured.sum(0) / (by_pixel @ valid).clip(1e-300)
    separable = np.outer(
        by_pixel, by_channel / by_channel.max() if np.ptp(by_channel) > 1e-6 else np.ones(by_channel.size)
    )
    separable *= measured.sum() / separable[valid].sum()
    return np.minimum(separable, measured / _SHALLOW), separable


def _bright(data: Floats) -> Mask:
    """The spectra [pixel, channel] whose continuum is far from most. A spectral line does not count."""
    continuum = quantile(data - quantile(data, axis=0))
    middle, scatter = median_and_std(continuum)
    return np.asarray(np.abs(continuum - middle) > _SOURCE_SIGMAS * scatter)
