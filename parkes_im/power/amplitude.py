"""The HI's amplitude, fitted to P(k) or C_l through their windows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from astropy import units
from scipy import special

from parkes_im.cosmology import BRIGHTNESS_K, HUBBLE_DISTANCE, PLANCK18, Cosmology, hi_bias, redshift
from parkes_im.errors import TaskError
from parkes_im.power.pk_settings import FitSettings
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.stacking import Stack
from parkes_im.power.wavenumbers import PowerSpectrum
from parkes_im.power.windows import Model, Windows, interpolation, nodes_to
from parkes_im.scan import Floats, Mask

AUTOMATIC = FitSettings()
CONFIDENCE = 0.95  # of an upper limit
DETECTION = 3.0  # the significance from which the root of a spectrum's amplitude is quoted
# How the names begin of the steps that lose no signal.
_LOSSLESS = ("imaging_cl", "power_spectrum", "stack", "gridding", "averaging", "flagdata", "cross-pairs")
_POOR_FIT = 1e-3  # the probability of a larger chi^2
_DOUBT = 0.5  # the relative error of the model beyond `fitkmax`, where random motions may halve the power
_MUCH_BEYOND = 0.1  # of the fitted power
_REDSHIFT_SLICES = 8  # over which the model of C_l is averaged


class NoFitError(TaskError):
    """The spectrum is sound, but has no bin that can be fitted."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Amplitude:
    """A fit of `quantity`, such as Omega_HI b r. A figure that cannot be given is None, and `note` says why."""

    statistic: str  # pk, pk2d or cl
    quantity: str
    value: float | None
    error: float | None
    upper_limit: float | None  # at 95%, with a flat prior on a power that is not negative
    significance: float | None  # the best fit over its Gaussian error
    chi2: float
    dof: int
    k_eff: float  # h/Mpc: the mean wavenumber, by its weight in the fit
    redshift: float
    note: str
    conventions: dict[str, Any]
    scale: float  # the factor on the model at unit amplitude, whatever the data's unit and loss of signal
    scale_err: float
    model: Floats  # [bin], the best fit
    used: Mask  # [bin], whether it was fitted

    def summary(self) -> dict[str, Any]:
        """The figures to quote, as plain values."""
        return {
            name: value for name, value in vars(self).items() if name not in ("scale", "scale_err", "model", "used")
        }

    def __repr__(self) -> str:
        return f"<Amplitude: {self}>"

    def __str__(self) -> str:
        if self.value is not None:
            result = f"{self.quantity} = {self.value:.3g} +/- {self.error:.2g}"
        else:
            result = "no amplitude" if self.upper_limit is None else f"{self.quantity} < {self.upper_limit:.3g} (95%)"
        sigma = "" if self.significance is None else f"{self.significance:.1f} sigma, "
        details = f"{sigma}chi2 = {self.chi2:.1f} for {self.dof}, k = {self.k_eff:.2g} h/Mpc, z = {self.redshift:.3g}"
        return f"{result} ({details})" + f"; {self.note}" * bool(self.note)


def fit_amplitude(
    power: PowerSpectrum | Bandpowers,
    settings: FitSettings = AUTOMATIC,
    *,
    cosmology: Any = PLANCK18,
    matter: Model | None = None,
) -> Amplitude:
    """Fit Omega_HI b r to a spectrum with galaxies, or Omega_HI b to that of two cubes, by generalised least squares.

    The model is Tb b b_g r (1 + beta mu^2)(1 + beta_g mu^2) P_m(k), with beta = f / b, or the same with the HI on
    both sides. An auto-spectrum includes the noise, and so gives only an upper limit. No amplitude is given for data
    whose loss of signal has not been corrected, or that are not temperatures.

    Parameters
    ----------
    power
        Spherical or cylindrical P(k), or C_l. Blank bins are passed over.
    settings
        The model, and the range of the fit.
    cosmology
        For C_l, as `Cosmology.of` takes it. P(k) has its own.
    matter
        `matter(k_perp, k_par)` at the survey's redshift, in (Mpc/h)^3, in the place of CAMB's spectrum.
    """
    cosmology = power.cosmology if isinstance(power, PowerSpectrum) else Cosmology.of(cosmology)
    if isinstance(power, PowerSpectrum):
        z, k, windows = power.redshift, power.k, power.windows
    else:
        z, windows = angular_windows(power, cosmology)
        k = power.ell / cosmology.distance(z)
    if settings.matterfile and not matter:
        raise TaskError("matterfile: read it with formats.wavenumbers.read_matter, and give that as matter=")
    unit = units.Unit(power.unit, parse_strict="silent")
    # Another program's cube without a unit is taken for an overdensity.
    order = 1 if power.estimator == "galaxies" or unit.is_equivalent(units.K) else 2
    kelvin = unit.is_equivalent(units.K**order)
    model, conventions = _model(settings, cosmology, z, order, matter)
    brightness = cosmology.mean_temperature(z, 1.0) ** order * ((units.K**order).to(unit) if kelvin else 1)
    template = brightness * windows(model)

    used = np.isfinite(power.values) & (np.diag(power.covariance) > 0) & (k <= settings.fitkmax)
    if not used.any():
        raise NoFitError(f"no measured bin lies below fitkmax={settings.fitkmax:g} h/Mpc; raise it to fit an amplitude")
    # The sky's own scatter and T's error vanish if there is no HI, so they have no part in a detection. Nor in the
    # weights: they move all bins together, and would have the fit take differences, which a model's shape must not set.
    full = _least_squares(power.values, template, power.covariance, used)
    detection = full if power.gaussian is None else _least_squares(power.values, template, power.gaussian, used)
    significance = None if power.estimator == "auto" else detection.scale / detection.sigma
    sigma = float(np.sqrt(detection.weights @ power.covariance[np.ix_(used, used)] @ detection.weights))
    best = detection._replace(sigma=sigma, chi2=full.chi2, dof=full.dof)
    moment = brightness * windows(lambda perp, par: model(perp, par) * np.hypot(perp, par))

    beyond = 0.0
    if isinstance(power, Bandpowers):  # a thin channel takes in every k_par, whatever the range of the fit
        fine = windows(lambda perp, par: model(perp, par) * (np.hypot(perp, par) > settings.fitkmax))
        beyond = brightness * float(best.weights @ fine[used])
    total = float(np.hypot(best.sigma, _DOUBT * beyond * best.scale))
    value, error, limit, note = _quoted(best.scale, total, order, significance)
    if not note and best.dof and special.chdtrc(best.dof, best.chi2) < _POOR_FIT:
        note = "the model does not describe the data within their errors"
    if not note and beyond > _MUCH_BEYOND:
        note = f"the error allows for the {beyond:.0%} of the model beyond fitkmax, which P(k) leaves out"
    if power.estimator == "cross" and any(step.startswith("fgremove") for step in power.recipe):
        shared = "foreground left in both maps adds to it, so it is an upper limit unless it holds as nmodes rises"
        note = "; ".join(filter(None, [note, shared + " and with kparmin" * isinstance(power, PowerSpectrum)]))
    lossy = uncorrected_steps(power)
    if lossy or not kelvin:
        value = error = limit = None
        note = f"the signal lost to {', '.join(lossy)} is not corrected; give transfer= from signal_loss"
        note = note if kelvin else f"the spectrum is in {power.unit or 'no unit'}, and the model in kelvin"
    elif power.transfer is None:
        note = "; ".join(filter(None, [note, "no loss of signal is recorded, and none is corrected"]))
    return Amplitude(
        statistic=power.kind,
        quantity="Omega_HI b" + (" r" if settings.galbias else " b_g r") * (order == 1),
        value=value,
        error=error,
        upper_limit=limit,
        significance=significance,
        chi2=best.chi2,
        dof=best.dof,
        k_eff=float(best.weights @ moment[used]),
        redshift=z,
        note=note,
        conventions=conventions | {"signal_loss": loss_status(power), "temperature": _temperature(power)},
        scale=best.scale,
        scale_err=best.sigma,
        model=best.scale * template,
        used=used,
    )


def uncorrected_steps(result: PowerSpectrum | Bandpowers | Stack) -> list[str]:
    """The recorded steps that took signal from the data, unless a transfer function has put it back."""
    steps = dict.fromkeys(step.removesuffix(" (second side)") for step in result.recipe)
    return [step for step in steps if not step.startswith(_LOSSLESS)] if result.transfer is None else []


def loss_status(result: PowerSpectrum | Bandpowers | Stack) -> str:
    """Whether the loss of signal is `corrected`, `NOT corrected`, or, as in another program's cube, `not recorded`."""
    if result.transfer is not None:
        return "corrected"
    return "NOT corrected" if uncorrected_steps(result) else "not recorded"


def _temperature(power: PowerSpectrum | Bandpowers) -> str:
    """Which kelvin the data are in. Antenna temperatures make the amplitude low by the main beam's efficiency."""
    scales = {step.get("scale") for name, step in power.recipe.items() if name.startswith("bandpass")}
    if scales & {"tsys", "diode"}:
        return "antenna, not corrected for the beam's efficiency"
    return "main beam" if scales == {"calibrator"} else "as given"


def angular_windows(power: Bandpowers, cosmology: Cosmology) -> tuple[float, Windows]:
    """The mean redshift of C_l, and its response to P(k_perp, k_par) in the flat-sky limit."""
    z, share = redshift(power.freq), power.channel_weight
    if not (used := np.flatnonzero((share > 0) & (z > 0))).size or not power.channel_width > 0:
        raise NoFitError("a fit needs maps of the redshifted 21-cm line, with their frequencies")
    parts = np.array_split(used, min(used.size, _REDSHIFT_SLICES))
    centres = np.array([np.average(z[part], weights=share[part]) for part in parts])
    shares = np.array([share[part].sum() for part in parts]) / share[used].sum()
    distance, depth = cosmology.distance(centres), cosmology.depth(centres, power.channel_width)
    ell = np.arange(power.windows.shape[1]) + 0.5
    nodes = nodes_to(ell[-1] / distance.min()), nodes_to(8 * np.pi / depth.min())
    edges = np.interp(np.arange(0, nodes[1].size, 0.25), np.arange(1, nodes[1].size + 1), nodes[1], left=0)
    along, weights = (edges[1:] + edges[:-1]) / 2, np.zeros((len(power.windows), nodes[0].size, nodes[1].size))
    for part, r, thickness in zip(shares, distance, depth, strict=True):
        radial = (np.sinc(along * thickness / (2 * np.pi)) ** 2 * np.diff(edges)) @ interpolation(along, nodes[1])
        weights += part / (np.pi * r**2) * (power.windows @ interpolation(ell / r, nodes[0]))[..., None] * radial
    return float(shares @ centres), Windows(*nodes, weights)


def _model(
    settings: FitSettings, cosmology: Cosmology, z: float, order: int, matter: Model | None
) -> tuple[Model, dict[str, Any]]:
    """The spectrum over (Tb b)^order, and what it assumes."""
    hi = settings.hibias or float(hi_bias(np.array(z)))
    other, rate = (settings.galbias or hi) if order == 1 else hi, float(cosmology.growth_rate(z)) * settings.rsd
    per_redshift = HUBBLE_DISTANCE * cosmology.background.inv_efunc(z)
    motion, blur = settings.sigmav / 299792.458 * (1 + z) * per_redshift, settings.zerror * per_redshift * (order == 1)
    linear: Callable[[Floats], Floats] = lambda k: cosmology.linear_power(k) * cosmology.growth(z) ** 2  # noqa: E731
    isotropic = linear if settings.matter == "linear" else partial(cosmology.halofit_power, z=z)

    def model(k_perp: Floats, k_par: Floats) -> Floats:
        k = np.hypot(k_perp, k_par)
        kaiser = (1 + rate / hi * (k_par / k) ** 2) * (1 + rate / other * (k_par / k) ** 2)
        damping = np.exp(-0.5 * (blur * k_par) ** 2) / (1 + (motion * k_par) ** 2)
        bias = settings.galbias if order == 1 and settings.galbias else 1
        return bias * kaiser * damping * (matter(k_perp, k_par) if matter else isotropic(k))

    conventions = {
        "cosmology": str(cosmology),
        "matter": "the user's" if matter else f"{settings.matter}, from CAMB",
        "mean_temperature": f"{1e3 * BRIGHTNESS_K:g} mK Omega_HI h (1 + z)^2 H0 / H(z)",
        "growth_rate": round(rate, 4),
        "hibias": round(hi, 4),
        "sigmav": settings.sigmav,
        "fitkmax": settings.fitkmax,
    }
    return model, conventions | ({"galbias": round(other, 4), "zerror": settings.zerror} if order == 1 else {})


class _LeastSquares(NamedTuple):
    scale: float
    sigma: float
    chi2: float
    dof: int
    weights: Floats  # [used bin]: `scale` is their product with the data


def _least_squares(values: Floats, template: Floats, covariance: Floats, used: Mask) -> _LeastSquares:
    values, template, err = values[used], template[used], np.sqrt(np.diag(covariance))[used]
    correlation = covariance[np.ix_(used, used)] / np.outer(err, err)
    inverse = np.linalg.pinv(correlation, 1e-6, hermitian=True) / np.outer(err, err)
    variance = 1 / (template @ inverse @ template)
    weights = variance * inverse @ template
    residual, dof = values - (weights @ values) * template, int(np.linalg.matrix_rank(correlation, rtol=1e-6)) - 1
    return _LeastSquares(
        float(weights @ values), float(variance**0.5), float(residual @ inverse @ residual), dof, weights
    )


def _quoted(scale: float, sigma: float, order: int, significance: float | None) -> tuple[Any, Any, Any, str]:
    """The value, error and upper limit of the amplitude whose `order`th power was fitted, and a note."""
    tail = np.log(1 - CONFIDENCE) + special.log_ndtr(scale / sigma)
    limit = float(scale - sigma * special.ndtri_exp(tail)) ** (1 / order)
    if significance is None:
        return None, None, limit, "an auto-spectrum includes the noise"
    if order == 1:
        return scale, sigma, limit, ""
    if significance < DETECTION or scale <= 0:
        return None, None, limit, f"under {DETECTION:g} sigma"
    return scale**0.5, sigma / (2 * scale**0.5), limit, ""
