"""Distances and growth from astropy, the matter spectrum from CAMB, and the brightness of HI.

Lengths are comoving, in Mpc/h, and wavenumbers in h/Mpc.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import HI_REST_HZ, Floats

HUBBLE_DISTANCE = 2997.92458  # c / H0
BRIGHTNESS_K = 0.1888  # the mean 21-cm temperature over Omega_HI h (1 + z)^2 H0 / H(z), for A10 = 2.85e-15 / s
MAX_REDSHIFT = 40.0
WAVENUMBERS = np.geomspace(1e-4, 20, 400)  # at which matter spectra are tabulated
_TABLE = Path(__file__).with_name("linear_power.txt")
_RANGES = {
    **{"H0": (20, 150), "Om0": (0.05, 1), "Ob0": (0.005, 0.15), "Ok0": (-0.3, 0.7), "w0": (-3, -0.3), "wa": (-3, 1)},
    **{"Tcmb0": (0, 4), "Neff": (1, 6), "mnu": (0, 2), "ns": (0.5, 1.5), "sigma8": (0.1, 3)},
}


@dataclass(frozen=True, kw_only=True)
class Cosmology:
    """A cosmological model, with astropy's names for its parameters. The defaults are astropy's Planck18.

    `mnu` is the mass in eV of the one massive neutrino, and `ns` and `sigma8` describe the linear matter spectrum.
    `str()` gives text that `Cosmology.of` reads back.
    """

    H0: float = 67.66
    Om0: float = 0.30966
    Ob0: float = 0.04897
    Ok0: float = 0.0
    w0: float = -1.0
    wa: float = 0.0
    Tcmb0: float = 2.7255
    Neff: float = 3.046
    mnu: float = 0.06
    ns: float = 0.9665
    sigma8: float = 0.8102
    name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise TaskError(f"cosmology: {name}={getattr(self, name):g} is not between {low:g} and {high:g}")
        if self.Ob0 >= self.Om0:
            raise TaskError("cosmology: Ob0 must be less than Om0, which includes it")

    def __str__(self) -> str:
        values = [f"{name}={value:.10g}" for name, value in asdict(self).items() if name != "name"]
        return ",".join([self.name] * bool(self.name) + values)

    @classmethod
    def of(cls, choice: Any) -> "Cosmology":
        """The model that `choice` describes: an astropy cosmology, or text.

        Text is a name (one of astropy's, or CRIME for the mock skies'), parameters that replace Planck18's, or
        both: `WMAP9`, `H0=70,Om0=0.3`, `Planck15,sigma8=0.8`.
        """
        if isinstance(choice, Cosmology):
            return choice
        return _parse(choice) if isinstance(choice, str) else _from_astropy(choice)

    @property
    def h(self) -> float:
        return self.H0 / 100

    @cached_property
    def background(self) -> Any:
        """The same model as an astropy cosmology."""
        from astropy.cosmology import FlatLambdaCDM, w0waCDM

        masses = [0.0] * (int(self.Neff) - 1) + [self.mnu]
        common = {"H0": self.H0, "Om0": self.Om0, "Ob0": self.Ob0, "Tcmb0": self.Tcmb0, "Neff": self.Neff}
        flat = FlatLambdaCDM(**common, m_nu=masses)
        if (self.Ok0, self.w0, self.wa) == (0, -1, 0):
            return flat
        return w0waCDM(**common, m_nu=masses, Ode0=flat.Ode0 - self.Ok0, w0=self.w0, wa=self.wa)

    def distance(self, z: Floats | float) -> Floats:
        """The transverse comoving distance, which in a flat model is also the radial one."""
        return _spline(*self._distances)(z)

    def redshift_at(self, r: Floats | float) -> Floats:
        """The inverse of `distance`."""
        return _spline(*self._distances[::-1])(r)

    def depth(self, z: Floats, width: float) -> Floats:
        """The length along the line of sight of a channel `width` Hz wide, in the 21-cm line at redshift `z`."""
        return HUBBLE_DISTANCE * (1 + z) ** 2 * width / HI_REST_HZ * self.background.inv_efunc(z)

    def growth(self, z: Floats | float) -> Floats:
        """The linear growth factor D, 1 today."""
        return np.exp(self._log_growth(-np.log1p(z)))

    def growth_rate(self, z: Floats | float) -> Floats:
        """f = d ln D / d ln a."""
        return self._log_growth(-np.log1p(z), 1)

    def mean_temperature(self, z: Floats | float, omega_hi: Floats | float) -> Floats:
        """The mean 21-cm brightness in K, for a comoving HI density `omega_hi` times today's critical density."""
        return BRIGHTNESS_K * omega_hi * self.h * (1 + z) ** 2 * self.background.inv_efunc(z)

    def linear_power(self, k: Floats) -> Floats:
        """The linear matter spectrum today, in (Mpc/h)^3; zero outside `WAVENUMBERS`."""
        return interpolate_power(k, WAVENUMBERS, _linear_power(self))

    def halofit_power(self, k: Floats, z: float) -> Floats:
        """CAMB's non-linear matter spectrum (Takahashi's halofit) at redshift `z`."""
        return interpolate_power(k, WAVENUMBERS, camb_power(self, round(z, 3), halofit=True))

    @cached_property
    def _distances(self) -> tuple[Floats, Floats]:
        z = np.expm1(np.linspace(0, np.log1p(MAX_REDSHIFT), 200))
        return z, self.background.comoving_transverse_distance(z).value * self.h

    @cached_property
    def _log_growth(self) -> Any:
        from scipy.integrate import solve_ivp

        log_a = np.linspace(-np.log1p(2 * MAX_REDSHIFT), 0.2, 400)
        expansion = _spline(log_a, np.log(self.background.efunc(np.expm1(-log_a))))

        def slopes(x: float, state: Floats) -> list[float]:
            rate = state[1]
            return [rate, 1.5 * self.Om0 * np.exp(-3 * x - 2 * expansion(x)) - rate * (rate + 2 + expansion(x, 1))]

        growth = solve_ivp(slopes, log_a[[0, -1]], [0, 1], t_eval=log_a, rtol=1e-8, atol=1e-10).y[0]
        return _spline(log_a, growth - _spline(log_a, growth)(0))


PLANCK18 = Cosmology(name="Planck18")
# CRIME's sample set-up, which the mock skies follow.
CRIME = Cosmology(H0=67, Om0=0.3, Ob0=0.049, Tcmb0=0, mnu=0, ns=0.96, sigma8=0.8, name="CRIME")
_TABULATED = (CRIME, PLANCK18)


def redshift(freq: Floats) -> Floats:
    """Of the 21-cm line, seen at `freq` in Hz."""
    return HI_REST_HZ / freq - 1


def hi_bias(z: Floats) -> Floats:
    """CRIME's linear bias of the HI."""
    return 0.904 + 0.135 * (1 + z) ** 1.696


def hi_density(z: Floats) -> Floats:
    """Omega_HI in CRIME, whose brightness has 190.55 mK in the place of `BRIGHTNESS_K`."""
    return 0.008 * (1 + z) ** 0.6 * CRIME.Ob0 * 0.19055 / BRIGHTNESS_K


def mock_temperature(z: Floats) -> Floats:
    """The mean brightness in K of the mock skies' HI."""
    return CRIME.mean_temperature(z, hi_density(z))


def interpolate_power(k: Floats, nodes: Floats, power: Floats) -> Floats:
    """A positive spectrum, as a power law between its nodes and zero beyond them."""
    with np.errstate(divide="ignore"):
        return np.exp(np.interp(np.log(k), np.log(nodes), np.log(power), left=-np.inf, right=-np.inf))


@cache
def camb_power(model: Cosmology, z: float = 0.0, *, halofit: bool = False) -> Floats:
    """CAMB's matter spectrum at `WAVENUMBERS`, which takes it a few seconds."""
    import camb

    densities = {"ombh2": model.Ob0 * model.h**2, "omch2": (model.Om0 - model.Ob0) * model.h**2, "omk": model.Ok0}
    try:
        settings = camb.set_params(
            H0=model.H0, **densities, mnu=model.mnu, nnu=model.Neff, TCMB=model.Tcmb0 or PLANCK18.Tcmb0, ns=model.ns,
            w=model.w0, wa=model.wa, dark_energy_model="ppf", halofit_version="takahashi",
            redshifts=sorted({z, 0.0}, reverse=True), kmax=WAVENUMBERS[-1] * model.h * 1.1, WantCls=False,
        )  # fmt: skip
        results = camb.get_results(settings)
        results.Params.InitPower.As *= (model.sigma8 / results.get_sigma8_0()) ** 2
        results.Params.NonLinear = "NonLinear_pk" if halofit else "NonLinear_none"
        results.calc_power_spectra()
    except (camb.CAMBError, ValueError) as error:
        raise TaskError(f"cosmology: CAMB cannot solve this model: {' '.join(str(error).split())}") from error
    return results.get_matter_power_spectrum(WAVENUMBERS[0], WAVENUMBERS[-1], WAVENUMBERS.size)[2][-1]


def _spline(x: Floats, y: Floats) -> Any:
    from scipy.interpolate import CubicSpline  # slow to import, and C_l alone needs no cosmology

    return CubicSpline(x, y)


@cache
def _linear_power(model: Cosmology) -> Floats:
    """The two usual models' spectra are stored, so that neither a mock nor a default fit waits for CAMB."""
    return np.loadtxt(_TABLE, usecols=1 + _TABULATED.index(model)) if model in _TABULATED else camb_power(model)


@cache
def _parse(text: str) -> Cosmology:
    words = "=".join(part.strip() for part in text.split("=")).replace(",", " ").split()
    model = _named(words.pop(0)) if words and "=" not in words[0] else PLANCK18
    spellings = {name.lower(): name for name in _RANGES}
    try:
        changes: dict[str, Any] = {spellings[key.lower()]: float(value) for key, value in (w.split("=") for w in words)}
    except (KeyError, ValueError):
        raise TaskError(f"cosmology={text}: give numbers to any of {', '.join(_RANGES)}, as in H0=70,Om0=0.3") from None
    changed = replace(model, **changes, name="")
    return model if changed == model else changed


def _named(name: str) -> Cosmology:
    if known := [model for model in _TABULATED if model.name.lower() == name.lower()]:
        return known[0]
    from astropy import cosmology

    names = {each.lower(): each for each in (*cosmology.realizations.available, CRIME.name)}
    if name.lower() not in names:
        raise TaskError(f"cosmology={name}: is none of {', '.join(names.values())}")
    return _from_astropy(getattr(cosmology, names[name.lower()]))


def _from_astropy(source: Any) -> Cosmology:
    """What the astropy model leaves unsaid (baryons, `ns`, `sigma8`) is as in Planck18."""
    from astropy.cosmology import FLRW, realizations

    if not isinstance(source, FLRW):
        raise TaskError(f"cosmology: must be text or an astropy cosmology, not {type(source).__name__}")
    found = {each.name: getattr(source, each.name, None) for each in fields(Cosmology) if each.name in _RANGES}
    found |= {"Ob0": source.Ob0 or None, "ns": source.meta.get("n"), "sigma8": source.meta.get("sigma8")}
    found["mnu"] = 0 if source.m_nu is None else source.m_nu.sum()
    values: dict[str, Any] = {key: float(getattr(x, "value", x)) for key, x in found.items() if x is not None}
    values["Ok0"] = round(values["Ok0"], 9)  # astropy finds it by subtraction
    model = Cosmology(**values, name=source.name if source.name in realizations.available else "")
    z = np.array([0.1, 1, 5])
    if not np.allclose(model.background.efunc(z), source.efunc(z), rtol=1e-4):
        raise TaskError("cosmology: only w0-wa dark energy and one massive neutrino are supported")
    return model


if __name__ == "__main__":
    from importlib.metadata import version

    heading = f"k [h/Mpc], linear P(k) at z = 0 [(Mpc/h)^3] for CRIME and Planck18; CAMB {version('camb')}"
    np.savetxt(_TABLE, np.column_stack([WAVENUMBERS, *map(camb_power, _TABULATED)]), "%.6e", header=heading)
