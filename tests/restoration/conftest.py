"""Waterfalls made of closed forms, so that the truth under a gap is known."""

from typing import NamedTuple

import numpy as np
import pytest

from parkes_im.restoration.holdout import hide
from parkes_im.restoration.models import load_model


class Scene(NamedTuple):
    data: np.ndarray
    truth: np.ndarray
    noise: np.ndarray
    missing: np.ndarray

    def error(self, filled, where=None):
        """The rms distance from the noise-free truth, in units of the noise."""
        return np.sqrt(np.mean(((filled - self.truth) / self.noise)[self.missing if where is None else where] ** 2))


@pytest.fixture
def scene():
    """Total power with a bandpass, a gain drift, a standing wave that wanders and a source, under RFI-like gaps."""

    def make(shape=(96, 200), seed=0, radiometer=3e-3, lost=0.2):
        rng = np.random.default_rng(seed)
        time, freq = np.arange(shape[0])[:, None], np.arange(shape[1])
        bandpass = 50 * (1 + 0.3 * np.sin(3 * freq / shape[1] + seed))
        gain = 1 + 0.02 * np.sin(time / 17 + seed)
        wave = 0.01 * np.cos(freq / 9 + np.sin(time / 30))
        source = 0.05 * np.exp(-0.5 * ((time - shape[0] / 3) / 6) ** 2) * (1 - 0.3 * freq / shape[1])
        truth = bandpass * gain * (1 + wave + source)
        data = truth * (1 + radiometer * rng.standard_normal(shape))
        return Scene(data, truth, radiometer * truth, hide(np.zeros(shape, bool), rng, lost))

    return make


@pytest.fixture(scope="session", params=["default", "statistical"])
def model(request):
    return load_model(request.param)


@pytest.fixture(scope="session")
def network():
    return load_model("default")
