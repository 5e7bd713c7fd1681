"""Figures of cubes, C_l tables, foreground modes, patches and catalogues. Each input has a name, shown as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parkes_im.foregrounds.fit import Modes
from parkes_im.imaging.cube import Cube
from parkes_im.plots.bandpowers import draw_cl
from parkes_im.plots.maps import draw_map
from parkes_im.plots.waterfalls import Flatten, Waterfall, draw_values, find_stretch
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.transfer import Transfer
from parkes_im.scan import Floats

Columns = Mapping[str, Floats]

MAX_MODES = 8
_ABSCISSAE = {"cl": "multipole \u2113", "pk": "k (h/Mpc)"}


def cube_figure(cubes: Iterable[tuple[str, Cube]], count: int, channel: int | None) -> Figure:
    """A column for each of `count` cubes, taken one at a time: a map, and each channel's scatter and weight."""
    figure = Figure((max(5.5 * count, 7.5), 8.5), layout="constrained")
    grid = figure.subplots(3, count, squeeze=False, height_ratios=[3, 1, 1])
    for (name, cube), (sky, scatter, depth) in zip(cubes, grid.T, strict=True):
        draw_map(sky, cube, channel)
        sky.set_title(f"{name}\n{sky.get_title()}", parse_math=False)
        known = np.isfinite(cube.freq).all()
        x, weight = cube.freq / 1e6 if known else np.arange(cube.freq.size), cube.weight.sum(1)
        scatter.plot(x, [_scatter(*channel) for channel in zip(cube.data, cube.weight, strict=True)], ".-", color="k")
        scatter.set_ylabel("map's rms" + (f" ({cube.unit})" if cube.unit else ""), parse_math=False)
        depth.plot(x, weight / weight.max(), ".-", label="measured and restored")
        depth.plot(x, cube.measured.sum(1) / weight.max(), ".-", color="black", label="measured")
        depth.set(xlabel="frequency (MHz)" if known else "map", ylabel="relative weight", ylim=(0, 1.05))
        depth.sharex(scatter)
        depth.legend(frameon=False, fontsize="small")
    return figure


def _scatter(values: Floats, weight: Floats) -> float:
    seen = weight > 0
    return float(np.sqrt(np.cov(values[seen], aweights=weight[seen], ddof=0))) if seen.any() else np.nan


def cl_figure(tables: Mapping[str, tuple[Columns, str]]) -> Figure:
    """C_l tables, each with its unit, on the same axes. One without errors is a mock's truth, and is a line."""
    figure = Figure((8, 5), layout="constrained")
    axes, handles = figure.subplots(), {}
    units = {unit.replace("**", "").replace("2", "²") for _, unit in tables.values()}
    reach = max((table["ELL_MAX"].max() for table, _ in tables.values() if "CL_ERR" in table), default=np.inf)
    for name, (whole, unit) in tables.items():
        table = {key: column[whole["ELL_MIN"] <= reach] for key, column in whole.items()}
        style = {} if "CL_ERR" in table else {"marker": "", "linestyle": "-"}
        label = name if len(units) == 1 else f"{name} ({unit})"
        draw_cl(axes, table["ELL"], table["CL"], table.get("CL_ERR"), min(units) * (len(units) == 1), **style)
        handles[label] = first = axes.containers[-1 - bool((table["CL"] < 0).any())]
        if "CL_NULL" in table:
            null = {"color": first[0].get_color(), "marker": "x", "alpha": 0.5}
            draw_cl(axes, table["ELL"], np.abs(table["CL_NULL"]), None, min(units) * (len(units) == 1), **null)
            handles[f"{label}, size of CL_NULL (for two maps, the noise power)"] = axes.containers[-1]
    negative = any((table["CL"] < 0).any() for table, _ in tables.values())
    _legend(axes, handles, "hollow: negative" if negative else None)
    return figure


def transfer_figure(files: Mapping[str, Sequence[Transfer]]) -> Figure:
    """A panel for each statistic that has one T a bin, with a line for each file and number of modes."""
    tables = [(name, table) for name, own in files.items() for table in own]
    kinds = [kind for kind in _ABSCISSAE if any(table.kind == kind for _, table in tables)] or [tables[0][1].kind]
    figure = Figure((8, 1 + 4 * len(kinds)), layout="constrained")
    for axes, kind in zip(figure.subplots(len(kinds), squeeze=False)[:, 0], kinds, strict=True):
        axes.axhline(1, color="black", linestyle="--", linewidth=0.8)
        handles = {}
        for name, table in (pair for pair in tables if pair[1].kind == kind):
            x = np.mean([*table.bins.values()], 0) if kind in _ABSCISSAE else np.arange(table.value.size)
            label = ", ".join(filter(None, [name, table.nmodes and f"{table.nmodes} modes"]))  # type: ignore[list-item]
            handles[label] = axes.errorbar(x, table.value, table.err, fmt="o-")
        axes.set(xlabel=_ABSCISSAE.get(kind, "bin"), ylabel="T: the share of the signal that is left")
        _legend(axes, handles)
    return figure


def modes_figure(fitted: Modes) -> Figure:
    """The eigenvalues of one fit, and its strongest modes."""
    shown, values = fitted.modes[:MAX_MODES], fitted.eigenvalues
    figure = Figure((11, max(4, 1.1 * len(shown))), layout="constrained")
    places = figure.add_gridspec(len(shown), 2)
    axes, rank, removed = figure.add_subplot(places[:, 0]), np.arange(1, values.size + 1), len(fitted.modes)
    positive = np.where(values > 0, values, np.nan)
    axes.plot(rank[:removed], positive[:removed], "o", label="removed")
    if values.size > removed:
        axes.plot(rank[removed:], positive[removed:], ".", color="black", label="left")
    axes.set(xlabel="mode", ylabel="mean square", yscale="log" if (values > 0).any() else "linear")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.legend(frameon=False)
    known = np.isfinite(fitted.freq).all()
    for number, mode in enumerate(shown):
        axes = figure.add_subplot(places[number, 1], ylabel=f"mode {number + 1}", sharex=axes if number else None)
        axes.plot(fitted.freq / 1e6 if known else np.arange(mode.size), mode, linewidth=0.8)
        axes.tick_params(labelbottom=number == len(shown) - 1)
    axes.set_xlabel("frequency (MHz)" if known else "channel")
    figure.suptitle(", ".join(f"{name.lower()} {value}" for name, value in fitted.origin.items()), parse_math=False)
    return figure


def patches_figure(patches: Sequence[Waterfall], flatten: Flatten) -> Figure:
    columns = min(len(patches), 4)
    rows = -(-len(patches) // columns)
    figure = Figure((3 * columns + 0.5, 2.8 * rows + 0.5), layout="constrained")
    for number, patch in enumerate(patches, 1):
        axes = figure.add_subplot(rows, columns, number)
        draw_values(axes, patch, find_stretch(patch, flatten))
        axes.set(title=f"{patch.title}: {patch.share(patch.flagged):.0%} flagged", ylabel="")
    figure.supxlabel("channel")
    figure.supylabel("cycle")
    return figure


def catalogue_figure(catalogue: Catalogue) -> Figure:
    """Where the objects are on the sky and, if it is known, in redshift."""
    figure = Figure((7 if catalogue.z is None else 12, 4.5), layout="constrained")
    sky = figure.add_subplot(1, 1 if catalogue.z is None else 2, 1)
    middle = np.degrees(np.angle(np.exp(1j * np.radians(catalogue.ra)).sum())) % 360
    catalogue = replace(catalogue, ra=(catalogue.ra - middle + 180) % 360 - 180 + middle)  # a field may span RA 0
    counts = sky.hist2d(catalogue.ra, catalogue.dec, int(np.clip(np.sqrt(catalogue.ra.size / 10), 10, 200)))[3]
    figure.colorbar(counts, ax=sky, label="objects")
    sky.set(xlabel="RA (deg)", ylabel="Dec (deg)", xlim=sky.get_xlim()[::-1])
    sky.xaxis.set_major_formatter(lambda value, _: f"{round(value, 6) % 360:g}")
    if catalogue.z is not None:
        figure.add_subplot(1, 2, 2, xlabel="redshift", ylabel="objects").hist(catalogue.z, 50, histtype="step")
    return figure


def _legend(axes: Axes, handles: Mapping[str, Artist | tuple[Artist, ...]], title: str | None = None) -> None:
    for text in axes.legend(handles.values(), handles, title=title).get_texts():
        text.set_parse_math(False)
