"""Pictures of null tests."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from parkes_im.power.nulls import NullTest

_TITLES = {"cl": "C\u2113", "pk": "P(k)", "pk2d": "cylindrical P(k)"}


def nulls_figure(tests: Sequence[NullTest]) -> Figure:
    """A panel for each statistic, with each test's bins in units of their errors."""
    kinds = list(dict.fromkeys(test.kind for test in tests))
    figure = Figure((11, 3.2 * len(kinds)), layout="constrained")
    for axes, kind in zip(figure.subplots(len(kinds), squeeze=False)[:, 0], kinds, strict=True):
        own = [test for test in tests if test.kind == kind]
        axes.axhspan(-2, 2, color="0.92")
        axes.axhline(0, color="0.3", linewidth=1)
        for number, test in enumerate(own):
            place = np.arange(test.values.size) + 1 + 0.5 * ((number + 0.5) / len(own) - 0.5)
            label = f"{test.name}: \u03c7\u00b2 = {test.chi2:.1f} / {test.dof}, p = {test.probability:.2g}"
            axes.plot(place, test.values / np.where(test.err > 0, test.err, np.nan), "o", markersize=4, label=label)
        axes.set(xlabel="bin", ylabel="value / error", title=f"Null tests of the {_TITLES.get(kind, kind)}")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return figure
