"""The background cosmology, matter power and HI model of CRIME's sample set-up. Lengths are in Mpc/h.

`python -m parkes_im.simulation.cosmology` rewrites the tables of P(k) and distance with CAMB and astropy.
"""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import hyp2f1

from parkes_im.scan import HI_REST_HZ, Floats

OMEGA_M, OMEGA_B, LITTLE_H, TILT, SIGMA8 = 0.3, 0.049, 0.67, 0.96, 0.8
POWER_TABLE = Path(__file__).with_name("linear_power.txt")
DISTANCE_TABLE = Path(__file__).with_name("distance.txt")


def redshift(freq: Floats) -> Floats:
    return HI_REST_HZ / freq - 1


def distance(z: Floats) -> Floats:
    """Comoving distance, up to z = 40."""
    return CubicSpline(*_table(DISTANCE_TABLE))(z)


def redshift_at(r: Floats) -> Floats:
    """The inverse of `distance`."""
    return CubicSpline(*_table(DISTANCE_TABLE)[::-1])(r)


def growth(z: Floats) -> Floats:
    """The linear growth factor, 1 today."""
    a, ratio = 1 / (1 + z), 1 - 1 / OMEGA_M
    return a * hyp2f1(1 / 3, 1, 11 / 6, ratio * a**3) / hyp2f1(1 / 3, 1, 11 / 6, ratio)


def growth_rate(z: Floats) -> Floats:
    """f = d ln D / d ln a."""
    step = 1e-4
    return np.log(growth((1 + z) * np.exp(-step) - 1) / growth((1 + z) * np.exp(step) - 1)) / (2 * step)


def bias(z: Floats) -> Floats:
    return 0.904 + 0.135 * (1 + z) ** 1.696


def mean_temperature(z: Floats) -> Floats:
    """The mean 21-cm brightness temperature, in K."""
    neutral_fraction = 0.008 * (1 + z) ** 0.6
    expansion = np.sqrt(OMEGA_M * (1 + z) ** 3 + 1 - OMEGA_M)
    return 190.55e-3 * OMEGA_B * LITTLE_H * (1 + z) ** 2 * neutral_fraction / expansion


def linear_power(k: Floats) -> Floats:
    """The linear matter power today, in (Mpc/h)^3; zero outside 1e-4 < k < 20 h/Mpc."""
    log_k, log_power = np.log(_table(POWER_TABLE))
    with np.errstate(divide="ignore"):
        return np.exp(np.interp(np.log(k), log_k, log_power, left=-np.inf, right=-np.inf))


@cache
def _table(path: Path) -> Floats:
    return np.loadtxt(path, unpack=True)


def _tabulate() -> None:
    import camb
    from astropy.cosmology import FlatLambdaCDM

    z = np.expm1(np.linspace(0, np.log(41), 200))
    r = FlatLambdaCDM(H0=100, Om0=OMEGA_M).comoving_distance(z).value  # H0 = 100 gives Mpc/h
    np.savetxt(DISTANCE_TABLE, np.column_stack([z, r]), "%.12e", header="z, comoving distance [Mpc/h]; astropy")

    settings = camb.set_params(
        H0=100 * LITTLE_H,
        ombh2=OMEGA_B * LITTLE_H**2,
        omch2=(OMEGA_M - OMEGA_B) * LITTLE_H**2,
        mnu=0,
        ns=TILT,
        redshifts=[0],
        kmax=15,
        WantCls=False,
    )
    results = camb.get_results(settings)
    k, _, power = results.get_matter_power_spectrum(minkh=1e-4, maxkh=20, npoints=400)
    table = np.column_stack([k, power[0] * (SIGMA8 / results.get_sigma8_0()) ** 2])
    np.savetxt(
        POWER_TABLE, table, "%.6e", header=f"k [h/Mpc], linear P(k) at z = 0 [(Mpc/h)^3]; CAMB {camb.__version__}"
    )


if __name__ == "__main__":
    _tabulate()
