"""A beam's Stokes I waterfall as a smooth model and a residual, each with its weights.

Gaps give each channel its own mix of scans, and so of foreground and gain drifts. The model is therefore gridded with
weights that all channels share, and only the residual, which is noise and signal, with those of the measured samples.
"""

from dataclasses import dataclass

import numpy as np

from parkes_im.baseline.model import Baseline, fit_baseline
from parkes_im.baseline.modes import CHANNELS_PER_MODE, Basis, polynomials
from parkes_im.baseline.noise import Noise
from parkes_im.baseline.outliers import ROUNDING
from parkes_im.baseline.solver import CONTINUUM, fit_rows
from parkes_im.imaging.axis import band
from parkes_im.scan import MAX_TSYS_DROP, Floats, Layout, Mask
from parkes_im.stats import bridge, quantile

LEAST_FILL_WEIGHT = 0.005  # a voxel that holds only fills then has their value, and others are hardly diluted
HEADER_TOLERANCE = 2.0  # in variance. A bright source raises the noise as much, and weights must not follow it.
MEAN_ORDER = 6  # the highest, of the polynomial that continues the mean spectrum across dead channels
_RANGE = 1e16  # of the noise, whose inverse square must fit in single precision
_SPARSE = 0.25  # cycles with less of the band measured take their model from their fills too


@dataclass(frozen=True, eq=False)
class WeightedWaterfall:
    """Stokes I [cycle, channel]. A measured sample's weight is `by_cycle` times `by_channel`."""

    data: Floats
    measured: Mask
    restored: Mask
    by_cycle: Floats
    by_channel: Floats
    fill_weight: float  # of a restored sample, relative to a measured one
    spectrum: Floats  # [channel]: the model is spectrum + amplitudes @ modes
    amplitudes: Floats  # [cycle, mode]
    modes: Floats  # [mode, channel]
    baseline: Baseline | None = None  # the fit that they come from
    noise: Floats | None = None  # [channel], if the weights are its inverse variance and not the header's
    contradicted: int = 0  # cycles whose TSYS or EXPOSURE disagrees with their noise


def radiometer_weights(layout: Layout, usable: Mask, typical_tsys: float) -> Floats:
    """[beam, cycle]: Stokes I's inverse variance in one channel, from the header and the `usable` hands.

    `usable` is [beam, hand, cycle]. Absent and absurd values are replaced by typical ones.
    """
    tsys = layout.valid_tsys[:, layout.stokes_i]
    tsys = _filled(np.where(MAX_TSYS_DROP * tsys > quantile(tsys)[..., None], tsys, np.nan), typical_tsys)
    exposure = _filled(np.where((layout.exposure > 0) & np.isfinite(layout.exposure), layout.exposure, np.nan), 1.0)
    usable = usable | ~usable.any(1, keepdims=True)
    hands = 2 if layout.pols[layout.stokes_i[0]] == "I" else 1  # in each product
    return hands * exposure * band(layout)[1] * usable.sum(1) ** 2 / np.sum(usable * tsys**2, 1)


def plain_waterfall(data: Floats, measured: Mask, restored: Mask, radiometer: Floats) -> WeightedWaterfall:
    """With no model, and the header's weights [cycle] for measured and restored samples alike."""
    ncycle, nchan = data.shape
    nothing = np.zeros(nchan), np.zeros((ncycle, 0)), np.zeros((0, nchan))
    return WeightedWaterfall(data, measured, restored, radiometer, np.ones(nchan), 1.0, *nothing)


def model_waterfall(data: Floats, measured: Mask, restored: Mask, radiometer: Floats) -> WeightedWaterfall:
    """With its model, and the weights of its measured noise or, if that cannot be measured, the header's [cycle]."""
    ncycle, nchan = data.shape
    fit = fit_baseline(data, measured, total_power=False, others=True)
    if fit:
        spectrum, amplitudes, modes = _mean_spectrum(fit), _shrunk(fit) * fit.response[0], fit.basis.modes
        sparse = np.flatnonzero(fit.solver.normal[:, 0, 0] < _SPARSE * fit.solver.normal[:, 0, 0].max())
        sparse = sparse[restored[sparse].any(1)]
    else:
        modes = Basis.first(np.asarray((measured | restored).any(0))).modes
        spectrum, amplitudes, sparse = np.zeros(nchan), np.zeros((ncycle, len(modes))), np.arange(ncycle)
    known = measured[sparse] | restored[sparse]
    amplitudes[sparse] = fit_rows(np.where(known, data[sparse], spectrum) - spectrum, known, modes)
    model = spectrum, amplitudes, modes.astype(float)
    if not (fit and fit.noise.is_white and 1 / _RANGE < fit.noise.level * fit.response[0] < _RANGE):
        return WeightedWaterfall(data, measured, restored, radiometer, np.ones(nchan), 1.0, *model, fit)
    noise = fit.noise.by_channel * fit.response
    variance, contradicted = _cycle_variance(radiometer, fit.noise)
    fill_weight = _fill_weight(fit, measured, variance) if restored.any() else 1.0
    return WeightedWaterfall(
        data, measured, restored, 1 / variance, noise**-2, fill_weight, *model, fit, noise, contradicted
    )


def _filled(values: Floats, default: float) -> Floats:
    known = np.isfinite(values)
    return np.where(known, values, np.median(values[known]) if known.any() else default).astype(float)


def _shrunk(fit: Baseline) -> Floats:
    """The amplitudes [cycle, mode], with each further mode held to its usual size where gaps leave it free."""
    modes, normal = fit.basis.modes, fit.solver.normal
    if len(modes) <= CONTINUUM:
        return fit.amplitudes
    projected = (fit.solver.weight * fit.residual) @ modes.T + np.einsum("tij,tj->ti", normal, fit.amplitudes)
    # Each mode's size is judged with the continuum alone taken out, so that modes which gaps make alike do not swell.
    free = np.linalg.solve(normal[:, :CONTINUUM, :CONTINUUM], normal[:, :CONTINUUM, CONTINUUM:])
    depth = np.einsum("tkk->tk", normal)[:, CONTINUUM:] - np.sum(free * normal[:, :CONTINUUM, CONTINUUM:], 1)
    power = (projected[:, CONTINUUM:] - np.einsum("ti,tik->tk", projected[:, :CONTINUUM], free)) ** 2 / depth
    noise = max(fit.noise.level**2, ROUNDING**2)
    excess = np.sum(power - noise * (normal[:, :1, 0] > 1), 0) / depth.sum(0)
    ridge = np.r_[np.zeros(CONTINUUM), noise / np.maximum(excess, 1e-6 * noise)]
    return np.linalg.solve(normal + np.diag(ridge), projected[..., None])[..., 0]


def _mean_spectrum(fit: Baseline) -> Floats:
    """The mean spectrum, continued across dead channels, and smooth wherever its detail could be noise.

    A channel's mean may rest on a few cycles, and would then bring their noise into all the others.
    """
    known, depth = np.isfinite(fit.spectrum), fit.solver.depth
    values, best = np.where(known, fit.spectrum, 0), np.inf
    for order in range(Basis.first(known).order, min(MEAN_ORDER, known.sum() // CHANNELS_PER_MODE) + 1):
        curves = polynomials(known.size)[: order + 1]
        curve = fit_rows(values[None], (depth * known)[None], curves)[0] @ curves
        if not (misfit := (depth * known) @ (values - curve) ** 2) < best / 4:  # a higher order extrapolates worse
            break
        smooth, best = curve, misfit
    detail = (values - smooth) * known
    variance = (fit.noise.level * fit.response) ** 2 / np.maximum(depth, 1e-9)
    return smooth + bridge(detail * np.maximum(1 - 9 * variance / (detail**2 + 1e-200), 0), known)


def _cycle_variance(radiometer: Floats, noise: Noise) -> tuple[Floats, int]:
    """Each cycle's variance over the usual: the header's, unless the noise contradicts it; and how often it does."""
    measured = np.isfinite(noise.cycle_error)
    stated = np.median(radiometer[measured]) / radiometer
    found = np.where(measured, noise.by_cycle, np.median(noise.by_cycle[measured])) ** 2
    stated *= np.median((found / stated)[measured])
    tolerance = HEADER_TOLERANCE * np.exp(np.minimum(6 * noise.cycle_error, 2))
    low, high = found / tolerance, np.where(measured, found * tolerance, np.inf)
    wrong = (stated < low) | (stated > high)
    unusual = np.abs(np.log(stated / np.median(stated))) > np.log(HEADER_TOLERANCE)
    variance = np.clip(np.where(wrong, np.median(stated), stated), low, high)
    return np.maximum(variance, 0.01 * np.median(variance)), int(np.count_nonzero(wrong & unusual & measured))


def _fill_weight(fit: Baseline, measured: Mask, variance: Floats) -> float:
    """The share of the residual that is not noise. A fill can know no more than that, and the rest would dilute."""
    rows = np.s_[:: len(measured) // 64 + 1]
    sizes = np.abs(fit.residual[rows]) / fit.noise.by_channel / np.sqrt(variance[rows, None])
    excess = np.pi / 2 * (sizes.sum() / max(np.count_nonzero(measured[rows]), 1)) ** 2
    return max(1 - 1 / max(float(excess), 1), LEAST_FILL_WEIGHT)
