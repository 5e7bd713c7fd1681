"""Figures that are quick to draw. Fitting a layout to the labels would take longer than drawing them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator


def with_margins(
    width: float, height: float, *, left: float = 1.0, right: float = 0.3, top: float = 0.35, bottom: float = 0.6
) -> Figure:
    """An empty figure. All lengths are in inches."""
    figure = Figure((width, height))
    figure.set_layout_engine("none")  # whatever the user's matplotlibrc says
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height)
    return figure


def make_logarithmic(axes: Axes) -> None:
    """The y axis, once its data are drawn. Its labels are plain text, as typesetting them is slow."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "\u2212"))
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
    if np.ptp(np.log10(axes.get_ylim())) > 3:
        axes.yaxis.set_minor_locator(NullLocator())
