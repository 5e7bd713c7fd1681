"""Pictures of angular power spectra."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from parkes_im.imaging.cube import Cube
from parkes_im.plots.layout import make_logarithmic, with_margins
from parkes_im.plots.maps import draw_map
from parkes_im.power.spectrum import Bandpowers
from parkes_im.scan import Floats

_LABELS = {
    "auto": ("auto-spectrum (includes noise)", ""),
    "cross": ("cross-spectrum", "noise power (half-difference)"),
    "galaxies": ("map x galaxies", "shuffled redshifts"),
}


def draw_cl(axes: Axes, ell: Floats, cl: Floats, err: Floats | None = None, unit: str = "", **style: Any) -> None:
    """One spectrum on a logarithmic axis. A negative bandpower is drawn at its size, with a hollow marker."""
    style = {"marker": "o", "markersize": 4, "linestyle": "none", **style}
    colour = axes.errorbar(ell, np.where(cl > 0, cl, np.nan), err, **style)[0].get_color()
    if (cl < 0).any():
        hollow: dict[str, Any] = {**style, "color": colour, "markerfacecolor": "white", "label": None}
        axes.errorbar(ell, np.where(cl < 0, -cl, np.nan), err, **hollow)
    if (np.abs(cl) > 0).any():
        make_logarithmic(axes)
    axes.set_xlabel("multipole \u2113")
    axes.set_ylabel("C\u2113" + (f" ({unit.replace('**2', '²')})" if unit else ""), parse_math=False)


def draw_bandpowers(axes: Axes, power: Bandpowers) -> None:
    label, null_label = _LABELS[power.estimator]
    draw_cl(axes, power.ell, power.cl, power.err, power.unit, label=label)
    if power.null:
        aside = power.ell + 0.1 * (power.ell_max - power.ell_min)
        draw_cl(axes, aside, power.null.cl, power.null.err, power.unit, label=null_label, color="0.6", marker="s")
    negative = (power.cl < 0).any() or (power.null and (power.null.cl < 0).any())
    axes.legend(title="hollow: negative" if negative else None)
    corrected = ", signal loss put back" if power.transfer is not None else ""
    axes.set_title(f"Mean of {np.count_nonzero(power.channel_weight)} channels{corrected}")


def save_overview(path: Path, cube: Cube, power: Bandpowers | None) -> None:
    """A map beside its spectrum."""
    figure = with_margins(12, 4.5) if power else with_margins(7, 4.5, right=1.2)
    figure.subplots_adjust(wspace=0.55)
    draw_map(figure.add_subplot(1, 2 if power else 1, 1), cube)
    if power:
        draw_bandpowers(figure.add_subplot(1, 2, 2), power)
    figure.savefig(path, format="png", dpi=100, pil_kwargs={"compress_level": 2})
