import healpy
import numpy as np
import pytest

from parkes_im.foregrounds.beam import smooth_to_widest

NSIDE = 512


def field(lat):
    centre = healpy.ang2vec(0, lat, lonlat=True)
    vectors = np.column_stack(healpy.pix2vec(NSIDE, healpy.query_disc(NSIDE, centre, np.radians(2))))
    return vectors, np.linalg.norm(vectors - centre, axis=1)[:, None]


@pytest.mark.parametrize("lat", [-5, 60])
@pytest.mark.parametrize("widest", [22.6, 35])
def test_a_point_source_comes_out_with_the_widest_beam_in_every_channel(lat, widest):
    vectors, distance = field(lat)
    fwhm = np.radians(np.linspace(22.0, widest, 20) / 60)
    maps = np.exp(-4 * np.log(2) * (distance / fwhm) ** 2) / fwhm**2
    smoothed = smooth_to_widest(maps, np.ones(maps.shape, bool), vectors, healpy.nside2resol(NSIDE), fwhm)
    assert np.abs(smoothed - maps[:, -1:]).max() < 0.02 * np.abs(maps - maps[:, -1:]).max()


def test_a_uniform_sky_stays_uniform_beside_blanks():
    vectors, _ = field(-5)
    observed = np.random.default_rng(0).random((len(vectors), 3)) > 0.2
    maps = np.where(observed, 1e5, np.nan)
    smoothed = smooth_to_widest(maps, observed, vectors, healpy.nside2resol(NSIDE), np.radians([0.3, 0.4, 0.5]))
    np.testing.assert_allclose(smoothed, maps, rtol=1e-12)
