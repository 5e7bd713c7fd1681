"""Skies of known spectrum from healpy. A beam of 3 degrees keeps the transforms small."""

from types import SimpleNamespace

import healpy
import numpy as np
import pytest

from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid

NSIDE, LMAX, BEAM, COUNT = 64, 150, 3.0, 200


@pytest.fixture(scope="session")
def sky():
    """Independent skies [sky, pixel] with a red spectrum, sharp and through the beam."""
    rng, ell = np.random.default_rng(0), healpy.Alm.getlm(LMAX)[0]
    cl = 1e-5 * (np.maximum(np.arange(LMAX + 1), 4) / 30) ** -0.7
    alms = np.sqrt(cl[ell] / 2) * (rng.standard_normal((COUNT, ell.size, 2)) @ [1, 1j])
    alms[:, : LMAX + 1] = alms[:, : LMAX + 1].real * np.sqrt(2)
    beam = healpy.gauss_beam(np.radians(BEAM), LMAX)[ell]
    sharp, smooth = (np.array([healpy.alm2map(alm * seen, NSIDE) for alm in alms]) for seen in (1, beam))
    lon, lat = healpy.pix2ang(NSIDE, np.arange(sharp.shape[1]), lonlat=True)

    def in_bands(power):
        return np.array([cl[low : high + 1].mean() for low, high in zip(power.ell_min, power.ell_max, strict=True)])

    def cube(maps, inside, weight=1.0, **fields):
        data = maps[:, inside]
        weight = np.broadcast_to(weight, maps.shape)[:, inside].astype("f4")
        grid = HealpixGrid(NSIDE, np.flatnonzero(inside))
        fields = {"freq": 8e8 + 1e5 * np.arange(len(data)), "beam": np.full(len(data), BEAM), "unit": "K"} | fields
        return Cube(grid=grid, data=data, weight=weight, measured=weight, channel_width=1e5, **fields)

    lon = (lon + 180) % 360 - 180
    field = (np.abs(lon) < 45) & (np.abs(lat + 5) < 20)
    return SimpleNamespace(alms=alms, sharp=sharp, smooth=smooth, lon=lon, lat=lat, field=field, cl=in_bands, cube=cube)
