"""Triumvirate's P(k) of a cube, and of the cube with galaxies. It runs in that program's environment.

    python triumvirate_power.py given.npz found.npz

Each voxel is a particle of weight volume x (1 + field), and the voxels by volume are the randoms. Triumvirate measures
only auto-spectra, so the cross-spectrum is a quarter of the power in the fields' sum, less that in their difference.
The galaxies must fill the cube's volume evenly.
"""

import sys
import time

import numpy as np
from astropy.cosmology import Planck18
from triumvirate.catalogue import ParticleCatalogue
from triumvirate.parameters import ParameterSet, fetch_paramset_template
from triumvirate.twopt import compute_powspec

SMALL = 1e-3  # the fields are scaled by this, as if they were faint overdensities


def main(given, found):
    given, z = dict(np.load(given)), np.linspace(0, 2, 400)
    distance = Planck18.comoving_distance(z).value * Planck18.h
    start, edges = time.process_time(), given["edges"]
    r = np.interp(given["z"], z, distance)
    voxels = (r[:, None, None] * given["vectors"]).reshape(-1, 3)
    volume = np.outer(r**2 * abs(np.gradient(r)), given["areas"]).ravel()
    scale = given["maps"].std()
    field = (given["maps"].ravel() - np.average(given["maps"].ravel(), weights=volume)) / scale
    cell = np.pi / edges[-1] / given["oversampling"]
    cells = 2 * np.ceil(1.1 * np.ptp(voxels, axis=0) / cell / 2).astype(int)
    settings = fetch_paramset_template("dict") | {
        "boxsize": dict(zip("xyz", (cells * cell).tolist(), strict=True)),
        "ngrid": dict(zip("xyz", cells.tolist(), strict=True)),
        "catalogue_type": "survey",
        "statistic_type": "powspec",
        "degrees": {"ell1": None, "ell2": None, "ELL": 0},
        "range": [float(edges[0]), float(edges[-1])],
        "num_bins": edges.size - 1,
        "fftw_scheme": "estimate",
        "verbose": 40,
    }

    def power(points, weights):
        data, randoms = (
            ParticleCatalogue(*points.T, nz=1.0, ws=weights),
            ParticleCatalogue(*voxels.T, nz=1.0, ws=volume),
        )
        return compute_powspec(data, randoms, paramset=ParameterSet(param_dict=settings))["pk_raw"].real / SMALL**2

    auto = power(voxels, volume * (1 + SMALL * field)) * scale**2
    middle = time.process_time()
    tracers = [given[name] for name in ("galaxies", "randoms")]  # columns of x, y and z on the sphere, redshift, weight
    points = np.vstack([voxels, *(each[:, :3] * np.interp(each[:, 3:4], z, distance) for each in tracers)])
    excess = np.concatenate([sign * each[:, 4] / each[:, 4].sum() for sign, each in zip((1, -1), tracers, strict=True)])
    plus, minus = (
        power(points, np.concatenate([volume * (1 + SMALL * field), sign * SMALL * volume.sum() * excess]))
        for sign in (1, -1)
    )
    np.savez(found, auto=auto, cross=(plus - minus) / 4 * scale, seconds=[middle - start, time.process_time() - middle])


if __name__ == "__main__":
    main(*sys.argv[1:])
