"""Galaxies that trace the mock HI, and their randoms."""

from typing import NamedTuple

import numpy as np

from parkes_im.cosmology import CRIME
from parkes_im.scan import Floats
from parkes_im.simulation.hydrogen import Hydrogen


class Galaxies(NamedTuple):
    ra: Floats
    dec: Floats
    z: Floats


def draw_galaxies(rng: np.random.Generator, hydrogen: Hydrogen, density: float, *, clustered: bool = True) -> Galaxies:
    """A Poisson sample of `density` galaxies per (Mpc/h)^3 over the whole patch, with the bias of the HI.

    Without `clustered` they are randoms: the same volume, filled evenly.
    """
    patch, cell = hydrogen.patch, hydrogen.cell
    depth = hydrogen.distance[1] - hydrogen.distance[0]
    offsets, distances = [], []
    for overdensity, r in zip(hydrogen.overdensity, hydrogen.distance, strict=True):
        rows, columns = (patch.size * r / cell).astype(int) + 2
        weight = np.cumsum(np.maximum(1 + clustered * overdensity[:rows, :columns], 0), dtype=float)
        count = rng.poisson(density * cell**2 * depth * weight[-1])
        cells = np.column_stack(np.divmod(np.searchsorted(weight, rng.random(count) * weight[-1]), columns))
        where = (cells + rng.uniform(-0.5, 0.5, (count, 2))) * cell / r
        offsets.append(where[((where >= 0) & (where < patch.size)).all(axis=1)])
        distances.append(r + depth * rng.uniform(-0.5, 0.5, len(offsets[-1])))
    return Galaxies(*patch.deproject(np.concatenate(offsets)), CRIME.redshift_at(np.concatenate(distances)))
