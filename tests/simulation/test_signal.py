"""Mock HI over footprints of any shape."""

import numpy as np
import pytest

from parkes_im.imaging.grids import HealpixGrid, healpix
from parkes_im.power.mesh import tiles
from parkes_im.simulation.patch import Beam
from parkes_im.simulation.signal import Universe
from parkes_im.sky import unit_vectors


def test_a_strip_round_the_sky_has_the_same_variance_all_along():
    ra = np.arange(0, 360, 0.2)
    track = unit_vectors(ra, np.full(ra.size, -5.0))
    grid = HealpixGrid(64, np.unique(healpix(64).vec2pix(track)))
    band = 1330e6, 1350e6
    beam = Beam(2.0, band[0])
    parts = list(tiles(grid.vectors, np.arange(grid.size), 30))
    signal = Universe.draw(np.random.default_rng(0), grid, parts, band, beam).through(beam)
    sky = signal.observe(track, np.linspace(1320e6, 1360e6, 80), 0.5e6)  # wider than the band
    rms = sky.reshape(4, -1).std(axis=1)
    assert len(signal.layers) >= 6
    assert rms == pytest.approx(rms.mean(), rel=0.4)
    assert np.abs(sky).max() < 50 * rms.mean()
