"""How each voxel of a cube counts in the fit of its foreground. These are all the decisions that the data make."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.beam import SkyPixels
from parkes_im.foregrounds.ceiling import brightest_hi
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.depth import MAX_MODES, choose_depth, outlier_factor
from parkes_im.foregrounds.fit import Fit, Sightlines, normal_matrices, solve_damped, strips
from parkes_im.foregrounds.svd import constrained, fit_modes
from parkes_im.imaging.cube import Cube
from parkes_im.scan import Floats, Mask
from parkes_im.stats import median_and_std, quantile

_SHALLOW = 0.4  # a voxel with less than this part of the weight expected of it counts for less
_UNMEASURED = 1e-3  # the part that one has with no measurement at all, as it still holds the continuum
_SOURCE_SIGMAS = 3.0  # a source's continuum lies this far from that of most pixels


class InverseVariances(NamedTuple):
    """Weights to any scale: a pixel's times a channel's, but lower in voxels that are shallow."""

    by_pixel: Floats
    by_channel: Floats
    depth: Floats  # [pixel, channel], float32: 1, or less where shallow

    @classmethod
    def of(cls, cube: Cube, channels: Mask, pixels: Mask) -> "InverseVariances":
        # Cubes without a record of their gridding averaged fills with measurements, and are no noisier for them.
        source = cube.measured if "gridding" in cube.processing else cube.weight
        scale = cube.weight.max()
        weight, measured = (
            np.divide(_spectra(each, channels, pixels), scale).astype("f4", copy=False)
            for each in (cube.weight, source)
        )
        valid = (weight > 0).astype("f4")
        measured = np.maximum(measured, np.float32(_UNMEASURED) * weight, out=measured) if measured.any() else weight
        totals, by_channel = (measured.sum(1, float), measured.sum(0, float)), np.ones(weight.shape[1])
        for _ in range(2):
            by_pixel = totals[0] / np.einsum("pc,c->p", valid, by_channel).clip(1e-300)
            by_channel = totals[1] / np.einsum("pc,p->c", valid, by_pixel).clip(1e-300)
        by_channel = by_channel / by_channel.max() if np.ptp(by_channel) > 1e-6 else np.ones(by_channel.size)
        by_pixel *= totals[0].sum() / np.einsum("pc,p,c->", valid, by_pixel, by_channel)
        measured /= (_SHALLOW * by_pixel).clip(1e-30).astype("f4")[:, None]
        measured /= by_channel.clip(1e-30).astype("f4")
        return cls(by_pixel, by_channel, np.minimum(measured, 1, out=measured))

    def values(self) -> Floats:
        """[pixel, channel], in float32."""
        values = self.depth * self.by_pixel.astype("f4")[:, None]
        return np.multiply(values, self.by_channel.astype("f4"), out=values)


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
    noise: InverseVariances  # of the voxels that are cleaned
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
        noise = InverseVariances.of(cube, channels, pixels)
        sky = SkyPixels(cube.grid.vectors[pixels], cube.grid.cell, cube.resolution[channels].min(), cube.kernel_fwhm)
        sources = _bright(_spectra(cube.data, channels, pixels)) & cleaner.masksources
        sources = sky.smooth(sources.astype(float)) > 0 if sources.any() else sources  # with their wings
        plan = cls(pixels, channels, window, sky, noise, sources, np.ones(sources.size))
        automatic = cleaner.nmodes == "auto"
        if not cleaner.finds_modes:
            return plan
        if automatic or cleaner.masksources:
            most = MAX_MODES if automatic else int(cleaner.nmodes)
            shares, by_pixel, by_channel = choose_depth(plan.sightlines(cube), cleaner.centred, most)
            if cleaner.masksources:
                noise = noise._replace(by_pixel=noise.by_pixel * by_pixel, by_channel=noise.by_channel * by_channel)
            plan = replace(plan, noise=noise, depths={"nmodes": len(shares), "shares": shares} if automatic else {})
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
        rows, columns = constrained(self.noise.depth > 0, lines.window, count, count + cleaner.centred)
        if not rows.any():
            raise TaskError(f"no pixel could be cleaned: {cleaner.needs}")
        modes, converged = lines.data[:0].copy(), True
        if self.noise.depth.min() < 1 or not lines.window.all():
            fit = fit_modes(lines, count, cleaner.centred)
            modes, converged, columns = fit.modes, fit.converged, fit.channels
        fitted = self.depths, modes[:, columns], converged, cleaner.centred
        if rows.all() and columns.all():
            return replace(self, modes=modes, converged=converged, centred=cleaner.centred)
        pixels, channels, (by_pixel, by_channel, depth) = self.pixels.copy(), self.channels.copy(), self.noise
        pixels[pixels], channels[channels] = rows, columns
        sky = self.sky if rows.all() else replace(self.sky, vectors=self.sky.vectors[rows])
        noise = InverseVariances(by_pixel[rows], by_channel[columns], _spectra(depth.T, columns, rows))
        return CubeWeights(pixels, channels, self.window, sky, noise, self.sources[rows], self.taper[rows], *fitted)

    def with_taper(self, cube: Cube, fit: Fit) -> "CubeWeights":
        """Where a source leaves far more than other pixels hold, its residual is scaled to below theirs."""
        if not self.sources.any():
            return self
        channels = self.channels & self.window
        noise = InverseVariances.of(cube, channels, self.pixels).values()
        residual = _spectra(self.residual(cube, fit), channels, self.pixels)
        known = np.isfinite(residual)
        residual[~known] = 0
        factor = outlier_factor(np.einsum("pc,pc,pc->p", noise, residual, residual), known.sum(1))
        return replace(self, taper=np.where(self.sources, factor, 1))

    def sightlines(self, cube: Cube) -> Sightlines:
        """The cube's spectra, as the method gets them."""
        data, window = _spectra(cube.data, self.channels, self.pixels), self.window[self.channels]
        data[~np.isfinite(data)] = 0
        freq = cube.freq if np.isfinite(cube.freq).all() else np.arange(float(cube.freq.size))
        if self.modes is None:
            lines = Sightlines(data, self.noise.values(), freq[self.channels], window, self.sky, self.sources)
            return replace(lines, brightest_hi=brightest_hi(cube))
        by_pixel, by_channel, depth = self.noise
        shallow, (mean, modes) = np.flatnonzero(depth.min(1) < 1), np.split(self.modes, [int(self.centred)])
        for some in strips((shallow.size, data.shape[1])) if self.modes.size else ():
            rows = shallow[some]
            values, weight = data[rows], depth[rows] * (by_channel * window)
            model = np.tile(mean.sum(0), (rows.size, 1))
            if len(modes):
                normal = normal_matrices(weight, modes.T)
                for _ in range(2):  # the second step removes the damping's bias
                    model += solve_damped(normal, (weight * (values - model)) @ modes.T) @ modes
            data[rows] = model + np.sqrt(depth[rows]) * (values - model)
        return Sightlines(data, np.outer(by_pixel, by_channel), freq[self.channels], window, self.sky, self.sources)

    def residual(self, cube: Cube, fit: Fit) -> Floats:
        """[channel, pixel], NaN where there is no model."""
        channels, pixels = np.flatnonzero(self.channels)[fit.channels], np.flatnonzero(self.pixels)[fit.spectra]
        modes, amplitudes = np.zeros((cube.freq.size, len(fit.modes))), np.zeros((len(fit.modes), cube.grid.size))
        modes[channels], amplitudes[:, pixels] = fit.modes.T[fit.channels], (fit.amplitudes * fit.shares)[fit.spectra].T
        taper, values = np.full(cube.grid.size, np.nan), modes @ amplitudes
        taper[pixels] = self.taper[fit.spectra]
        np.subtract(cube.data, values, out=values)
        values *= taper
        values[np.setdiff1d(np.arange(len(values)), channels)] = np.nan
        return values


def _spectra(values: Floats, channels: Mask, pixels: Mask) -> Floats:
    """A copy [pixel, channel] of part of a cube's array."""
    return values.T[np.ix_(pixels, channels)]


def _bright(data: Floats) -> Mask:
    """The spectra [pixel, channel] whose continuum is far from most. A spectral line does not count.

    The data are overwritten.
    """
    data -= quantile(data, axis=0)
    continuum = quantile(data)
    middle, scatter = median_and_std(continuum)
    return np.asarray(np.abs(continuum - middle) > _SOURCE_SIGMAS * scatter)
