"""Pictures of P(k), its fit, and stacks."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from parkes_im.power.amplitude import Amplitude, loss_status
from parkes_im.power.stacking import Stack
from parkes_im.power.wavenumbers import CylindricalSpectrum, PowerSpectrum

_LABELS = {"auto": "auto-spectrum (includes noise)", "cross": "cross-spectrum", "galaxies": "map x galaxies"}


def spatial_figure(spectra: Sequence[PowerSpectrum], fit: Amplitude | None = None) -> Figure:
    """A panel for each spectrum, spherical or cylindrical, under the result of any fit."""
    figure = Figure((6 * len(spectra), 4.8), layout="constrained")
    for axes, power in zip(figure.subplots(1, len(spectra), squeeze=False)[0], spectra, strict=True):
        if isinstance(power, CylindricalSpectrum):
            draw_cylindrical(axes, power)
        else:
            draw_spherical(axes, power, fit if fit and fit.statistic == power.kind else None)
    if fit:
        figure.suptitle(textwrap.fill(str(fit), 65 * len(spectra)), fontsize="medium", parse_math=False)
    return figure


def draw_spherical(axes: Axes, power: PowerSpectrum, fit: Amplitude | None = None) -> None:
    """k P(k) on a linear axis, on which a weak detection and a negative bin both show."""
    axes.axhline(0, color="0.8", linewidth=1)
    axes.errorbar(
        power.k, power.k * power.pk, power.k * power.err, fmt="o", markersize=4, label=_LABELS[power.estimator]
    )
    if fit and power.estimator != "auto":
        axes.plot(power.k, power.k * fit.model, ":", color="C1")
        axes.plot(power.k[fit.used], (power.k * fit.model)[fit.used], "_-", color="C1", label="fit")
    axes.set_xlabel("k (h/Mpc)")
    axes.set_ylabel(f"k P(k) [{_unit(power.unit, '²')}]", parse_math=False)
    axes.set_title(f"z = {power.redshift:.3g}, signal loss {loss_status(power)}")
    axes.legend()


def draw_cylindrical(axes: Axes, power: CylindricalSpectrum) -> None:
    """P(k_perp, k_par), in logarithmic colours which, if any bin is negative, are linear up to the least error."""
    edges = [np.union1d(power.bins[f"{axis}_min"], power.bins[f"{axis}_max"]) for axis in ("kperp", "kpar")]
    top = float(np.nanmax(np.abs(power.pk))) or 1
    norm = SymLogNorm(max(float(np.nanmin(power.err)), 1e-6 * top), vmin=-top, vmax=top)
    colours: dict[str, Any] = {"norm": "log"} if np.nanmin(power.pk) > 0 else {"norm": norm, "cmap": "RdBu_r"}
    axes.set_facecolor("0.7")
    mesh = axes.pcolormesh(*edges, power.pk.reshape(power.shape).T, **colours)
    axes.figure.colorbar(mesh, ax=axes).set_label(f"P [{_unit(power.unit, '³')}]", parse_math=False)
    axes.set(xlabel="k across the line of sight (h/Mpc)", ylabel="k along it (h/Mpc)")
    axes.set_title(f"signal loss {loss_status(power)}")


def stack_figure(stack: Stack) -> Figure:
    """The stacked image with its aperture, and the spectrum with the channels of the image shaded."""
    figure = Figure((12, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    mesh = left.pcolormesh(60 * stack.angle, 60 * stack.angle, stack.image, cmap="RdBu_r", norm=CenteredNorm())
    figure.colorbar(mesh, ax=left).set_label(stack.unit, parse_math=False)
    left.add_patch(Circle((0, 0), 60 * stack.aperture, fill=False, linestyle=":"))
    left.set(xlabel="east (arcmin)", ylabel="north (arcmin)", aspect="equal")
    left.invert_xaxis()

    mhz = stack.freq / 1e6
    edge = mhz[stack.line > 0].max() + (mhz[1] - mhz[0]) / 2
    right.axvspan(-edge, edge, color="0.92")
    right.axhline(0, color="0.8", linewidth=1)
    right.fill_between(mhz, stack.spectrum - stack.err, stack.spectrum + stack.err, step="mid", alpha=0.3)
    right.step(mhz, stack.spectrum, where="mid")
    right.set_xlabel("offset from the galaxy (MHz)")
    right.set_ylabel(f"mean within the aperture ({stack.unit})", parse_math=False)
    peak, err = stack.peak
    title = f"{stack.galaxies} galaxies: {peak:.3g} +/- {err:.2g} {stack.unit} ({stack.significance:.1f} sigma)"
    title += f", signal loss {loss_status(stack)}"
    figure.suptitle(title, fontsize="medium", parse_math=False)
    return figure


def _unit(unit: str, power: str) -> str:
    return f"{unit.replace('**2', '²')} (Mpc/h){power}".strip()
