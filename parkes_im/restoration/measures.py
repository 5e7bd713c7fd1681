"""Measures of a restored waterfall [cycle, channel]: the paper's three, which need no truth."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.ndimage import uniform_filter

from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.scan import Floats, Mask

_SSIM_WINDOW = 7
_MOST_LEVERAGE = 10  # times that at the band's edge in a cycle without gaps


class Measures(NamedTuple):
    cm_cu: float
    psnr: float  # dB
    ssim: float


def paper_measures(filled: Floats, measured: Mask, restored: Mask, order: int = 2) -> Measures:
    """C_m/C_u, PSNR and SSIM against the polynomial foreground that each cycle's measured samples give.

    Samples that are neither measured nor restored are left out, and so are those where the polynomial is a wild guess.
    """
    fit = Cleaner("poly", order=order).fit(filled, measured, np.arange(filled.shape[1], dtype=float))
    foreground, scored = fit.model(), (measured | restored) & fit.covered & _constrained(measured, order)
    return Measures(
        cm_cu(filled, foreground, restored & scored, measured & scored),
        psnr(filled, foreground, scored),
        ssim(filled, foreground, scored),
    )


def _constrained(measured: Mask, order: int) -> Mask:
    """Where each cycle's polynomial is well known. A burst may leave a few channels, from which it runs far away."""
    basis = np.linalg.qr(legvander(np.linspace(-1, 1, measured.shape[1]), order))[0]
    pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    normal = (measured @ pairs).reshape(-1, basis.shape[1], basis.shape[1]) + 1e-9 * np.eye(basis.shape[1])
    leverage = np.linalg.inv(normal).reshape(len(measured), -1) @ pairs.T  # the fit's variance over the noise's
    return leverage <= min(1, _MOST_LEVERAGE * basis[0] @ basis[0])


def cm_cu(filled: Floats, foreground: Floats, masked: Mask, unmasked: Mask) -> float:
    """C_m/C_u, where C = sum(F x) / sum(F F) over the masked or the unmasked samples. Any unbiased fill gives 1."""
    with np.errstate(invalid="ignore", divide="ignore"):
        inside, outside = (
            np.dot(foreground[area], filled[area]) / np.dot(foreground[area], foreground[area])
            for area in (masked, unmasked)
        )
        return float(inside / outside)


def psnr(image: Floats, reference: Floats, where: Mask) -> float:
    """The peak signal-to-noise ratio in dB, the peak being the range of the reference."""
    if not where.any():
        return np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(10 * np.log10(np.ptp(reference[where]) ** 2 / np.mean((image[where] - reference[where]) ** 2)))


def ssim(image: Floats, reference: Floats, where: Mask) -> float:
    """The mean structural similarity (Wang et al. 2004) in 7 x 7 windows, with the reference scaled into [0, 1]."""
    if not where.any() or not (span := np.ptp(reference[where])):
        return np.nan
    low = reference[where].min()
    x, y = ((np.where(where, values, low).astype(float) - low) / span for values in (image, reference))
    share = uniform_filter(where.astype(float), _SSIM_WINDOW, mode="constant")[where]

    def local(values: Floats) -> Floats:
        return uniform_filter(values, _SSIM_WINDOW, mode="constant")[where] / share

    mean_x, mean_y = local(x), local(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local(x * y) - product) + 0.03**2) / (local(x * x + y * y) - squares + 0.03**2)
    return float(np.mean(luminance * structure))
