import runpy
from pathlib import Path

import numpy as np
import pytest

from parkes_im.power.pk_settings import PowerSettings
from parkes_im.power.wavenumbers import spatial_spectra

HERE = Path(__file__).parent


def test_triumvirate_finds_the_same_spectra(run_client, tmp_path):
    cone = runpy.run_path(str(HERE.parent / "spatial/conftest.py"))["Cone"](
        (13, 13), (780e6, 880e6), 160, cell=0.1, sigma=0
    )
    rng, edges = np.random.default_rng(0), np.linspace(0.1, 0.3, 5)
    modes = cone.modes(rng)
    volume = np.outer(cone.r**2 * abs(np.gradient(cone.r)), np.ones(cone.grid.size))  # by which Triumvirate weighs
    cube = cone.cube(cone.maps(modes)[0], volume)
    catalogues = cone.even(rng, 300_000, modes), cone.even(rng, 1_000_000)
    np.savez(tmp_path / "given.npz", **cone.for_triumvirate(cube, *catalogues), edges=edges, oversampling=2)
    run_client("triumvirate", "python", HERE / "triumvirate_power.py", "given.npz", "found.npz")
    theirs = np.load(tmp_path / "found.npz")

    settings = PowerSettings(kmin=0.1, kmax=0.3, nbins=4, apodize=0)
    auto, cross = spatial_spectra(cube, settings=settings)[0], spatial_spectra(cube, *catalogues, settings)[0]
    # Triumvirate does not know that a channel averages the sky over its depth.
    channel = np.sinc(np.outer(auto.k, np.linspace(0, 1)) * abs(np.diff(cone.r)).mean() / (2 * np.pi))
    # It also leaves the survey's shape in, whose pairs fall off with distance as exp(-r surface / 4 volume).
    side, q, k = np.radians(13) * cone.r.mean(), np.linspace(0, 3, 30_000), auto.k[:, None]
    rate = (2 / side + 1 / np.ptp(cone.r)) / 2
    kernel = 4 / np.pi * rate * q**2 / ((rate**2 + (k - q) ** 2) * (rate**2 + (k + q) ** 2))
    shape = kernel @ cone.red(q, 0) * q[1] / cone.red(auto.k, 0)
    ratios = shape * [auto.pk * np.mean(channel**2, 1) / theirs["auto"], cross.pk * channel.mean(1) / theirs["cross"]]
    print(np.round(ratios, 3))
    assert ratios == pytest.approx(1, abs=0.02)
