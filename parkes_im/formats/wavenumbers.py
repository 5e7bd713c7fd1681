"""P(k) and fitted amplitudes in FITS, and matter spectra in text."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.cosmology import Cosmology, interpolate_power
from parkes_im.errors import TaskError
from parkes_im.formats.products import check_product, new_header, open_fits, table
from parkes_im.power.amplitude import Amplitude
from parkes_im.power.wavenumbers import CylindricalSpectrum, PowerSpectrum
from parkes_im.power.windows import Model, Windows

_SUFFIXES = {PowerSpectrum: "", CylindricalSpectrum: "2D"}


def write_spatial_spectra(
    path: Path | str, spectra: Iterable[PowerSpectrum], fit: Amplitude | None = None, history: Iterable[str] = ()
) -> None:
    """Write a spherical spectrum, a cylindrical one or both, and any fit to one of them."""
    hdus = [fits.PrimaryHDU(header=new_header("pk", history))]
    for power in spectra:
        suffix, unit = _SUFFIXES[type(power)], f"{power.unit} Mpc**3".strip()
        columns: dict[str, Any] = {name.upper(): (values, "Mpc**-1") for name, values in power.bins.items()}
        columns |= {"K": (power.k, "Mpc**-1"), "PK": (power.pk, unit), "PK_ERR": (power.err, unit)}
        if power.transfer is not None:
            columns["TRANSFER"] = power.transfer
        if fit and fit.statistic == power.kind:
            columns |= {"MODEL": (fit.model, unit), "FITTED": fit.used}
        bins = table(f"PK{suffix}", **columns)
        for cards in (hdus[0].header, bins.header):
            cards["ESTIMATE"] = power.estimator, "auto, cross or galaxies"
            cards["HASNOISE"] = power.estimator == "auto", "whether PK includes the noise power"
            cards["LENGTHS"] = "Mpc/h", "Mpc in a column's unit stands for this"
            cards["MAPUNIT"] = power.unit, "of the product of the two sides"
            cards["REDSHIFT"] = power.redshift, "weighted mean"
            cards["LONGSTRN"] = "OGIP 1.0"
            cards["COSMO"] = str(power.cosmology)
            cards["RECIPE"] = json.dumps(power.recipe)
        hdus += [
            bins,
            fits.ImageHDU(power.covariance, name=f"COVARIANCE{suffix}"),
            fits.ImageHDU(power.windows.weights, name=f"WINDOWS{suffix}"),
            table(f"NODES{suffix}", K_PERP=power.windows.k_perp[None], K_PAR=power.windows.k_par[None]),
        ]
        if power.gaussian is not None:
            hdus.append(fits.ImageHDU(power.gaussian, name=f"GAUSSIAN{suffix}"))
    fits.HDUList([*hdus, *([amplitude_table(fit)] if fit else [])]).writeto(path, overwrite=True)


def read_spatial_spectra(path: Path | str) -> tuple[PowerSpectrum, ...]:
    """The spectra in a file from `power_spectrum`: the spherical one, and then the cylindrical."""
    with open_fits(path) as hdus:
        check_product(path, hdus[0].header, "pk", "is not a P(k) table; power_spectrum makes one")
        return tuple(_read(hdus, kind, suffix) for kind, suffix in _SUFFIXES.items() if f"PK{suffix}" in hdus)


def amplitude_table(fit: Amplitude) -> fits.BinTableHDU:
    """The table FIT, of one row. A figure that was not given is NaN."""
    figures = fit.summary() | {
        "conventions": json.dumps(fit.conventions),
        "scale": fit.scale,
        "scale_err": fit.scale_err,
    }
    row = {name.upper(): np.array([np.nan if value is None else value]) for name, value in figures.items()}
    return table(
        "FIT", **{name: value.astype("S") if value.dtype.kind == "U" else value for name, value in row.items()}
    )


def read_amplitude(path: Path | str) -> Amplitude | None:
    """The fit that a file of P(k) or C_l holds, if any."""
    with open_fits(path) as hdus:
        if "FIT" not in hdus:
            return None
        row = hdus["FIT"].data
        figures = {name.lower(): np.asarray(row[name])[0].item() for name in row.names}
        figures = {name: value.decode() if isinstance(value, bytes) else value for name, value in figures.items()}
        figures = {name: None if value != value else value for name, value in figures.items()}
        bins = hdus[figures["statistic"].upper()].data
        figures |= {"conventions": json.loads(figures["conventions"])}
        return Amplitude(**figures, model=np.array(bins["MODEL"], float), used=np.array(bins["FITTED"], bool))


def read_matter(path: Path | str) -> Model:
    """The isotropic spectrum in two columns of text, k in h/Mpc and P in (Mpc/h)^3, as CAMB and CLASS write it."""
    try:
        lines = Path(path).read_text("utf-8-sig").replace(",", " ").splitlines()
        k, power = np.loadtxt([line for line in lines if not line.lstrip()[:1].isalpha()], ndmin=2).T
    except ValueError as error:
        raise TaskError(f"{path}: must be text with two columns of numbers, k and P(k)") from error
    if not ((k > 0).all() and (np.diff(k) > 0).all() and (power > 0).all() and np.isfinite(k * power).all()):
        raise TaskError(f"{path}: k must rise, and k and P(k) must be positive")
    if k[0] > 0.01 or k[-1] < 1:
        raise TaskError(f"{path}: must span at least k = 0.01 to 1 h/Mpc, as the windows reach beyond the bins")
    return lambda k_perp, k_par: interpolate_power(np.hypot(k_perp, k_par), k, power)


def _read(hdus: fits.HDUList, kind: type[PowerSpectrum], suffix: str) -> PowerSpectrum:
    rows, header, nodes = hdus[f"PK{suffix}"].data, hdus[f"PK{suffix}"].header, hdus[f"NODES{suffix}"].data[0]
    columns = {name.lower(): np.array(rows[name], float) for name in rows.names}
    arrays = (nodes["K_PERP"], nodes["K_PAR"], hdus[f"WINDOWS{suffix}"].data)
    return kind(
        estimator=header["ESTIMATE"],
        bins={name: values for name, values in columns.items() if name.endswith(("_min", "_max"))},
        k=columns["k"],
        pk=columns["pk"],
        covariance=np.array(hdus[f"COVARIANCE{suffix}"].data, float),
        windows=Windows(*(np.array(values, float) for values in arrays)),
        unit=header["MAPUNIT"],
        redshift=header["REDSHIFT"],
        cosmology=Cosmology.of(header["COSMO"]),
        recipe=json.loads(header["RECIPE"]),
        transfer=columns.get("transfer"),
        gaussian=np.array(hdus[f"GAUSSIAN{suffix}"].data, float) if f"GAUSSIAN{suffix}" in hdus else None,
    )
