"""What a receiver does to the sky: bandpass, standing waves and gain drifts."""

import numpy as np
from numpy.polynomial import legendre

from parkes_im.scan import Floats

COARSE_CHANNEL = 1e6  # Hz: the filter bank's first stage, whose shape repeats across the band


def wander(rng: np.random.Generator, count: int, knee: float, rows: int = 1) -> Floats:
    """Series [row, count] of unit variance whose power falls as 1/f^2 on scales shorter than `knee` samples."""
    length = 2 * count
    amplitude = 1 / np.hypot(np.fft.rfftfreq(length), 1 / knee)
    amplitude /= np.sqrt(np.mean(amplitude**2))
    return np.fft.irfft(np.fft.rfft(rng.standard_normal((rows, length))) * amplitude)[:, :count]


def draw_bandpass(rng: np.random.Generator, freq: Floats) -> Floats:
    """Counts per kelvin [channel]: a smooth shape, the filter bank's scallops and a fixed scatter between channels."""
    smooth = legendre.legval(np.linspace(-1, 1, freq.size), rng.normal(0, [0.2, 0.08, 0.05, 0.03, 0.02, 0.01]))
    scallop = 1 - rng.uniform(0.01, 0.02) * np.cos(np.pi * freq / COARSE_CHANNEL) ** 8
    return 20 * np.exp(smooth) * scallop * (1 + 2e-4 * rng.standard_normal(freq.size))


def draw_standing_wave(
    rng: np.random.Generator, phase: float, ncycle: int, angle: Floats, drift: float, knee: float
) -> tuple[Floats, Floats]:
    """Factors [cycle, 2] and [2, channel] of cos(angle + phase), with a depth and a phase that wander.

    The phase has an rms of `drift` radians. The depth's is half that fraction, and at most 30%.
    """
    depth, turn = wander(rng, ncycle, knee, 2)
    ripple = np.exp(min(drift / 2, 0.3) * depth + 1j * (phase + drift * turn))
    return np.column_stack([ripple.real, -ripple.imag]), np.stack([np.cos(angle), np.sin(angle)])


def draw_gain_drifts(
    rng: np.random.Generator, ncycle: int, nchan: int, level: float, curvature: float
) -> tuple[Floats, Floats]:
    """Factors [cycle, term] and [term, channel] of the fractional drift in the gain, in Legendre polynomials."""
    rms = [level, level / 10, *([curvature, curvature / 2, curvature / 4] if curvature else [])]
    return wander(rng, ncycle, 400, len(rms)).T * rms, legendre.legvander(np.linspace(-1, 1, nchan), len(rms) - 1).T
