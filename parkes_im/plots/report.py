"""The report of a reduction: one HTML file that holds its own pictures and needs no script."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from parkes_im import __version__
from parkes_im.imaging.cube import Cube
from parkes_im.plots.bandpowers import draw_bandpowers
from parkes_im.plots.layout import make_logarithmic, with_margins
from parkes_im.plots.maps import draw_map
from parkes_im.plots.quality import Reading, occupancy_figure, receivers_figure, residual_figure
from parkes_im.plots.waterfalls import Waterfall, before_and_after_figure
from parkes_im.power.spectrum import Bandpowers
from parkes_im.runtime.display import cell, printable
from parkes_im.scan import Floats, Scan

_EIGENVALUES = 40


class Example(NamedTuple):
    caption: str
    before: Scan  # of one waterfall
    after: Scan


class Section(NamedTuple):
    """A heading, a paragraph, a picture and a table."""

    title: str
    text: str
    draw: Callable[[], Figure] | None
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class ReportContents:
    title: str
    summary: Mapping[str, Any]
    parameters: Sequence[tuple[str, str]]
    files: Sequence[Mapping[str, Any]]
    names: Mapping[int, str]  # of the files by number, the worst first
    readings: Mapping[str, Sequence[Reading]]
    occupancy: Mapping[str, list[Any]] = field(default_factory=dict)  # as in the summary of flagdata_sigma
    checked: Mapping[str, list[Any]] = field(default_factory=dict)  # as in that of inpaint_spectra, with `file`
    examples: Sequence[Example]
    eigenvalues: Floats
    dirty: Cube
    clean: Cube | None
    power: Bandpowers | None
    results: Sequence[Section]


class Checks(NamedTuple):
    """The self-check's error [scan, beam]; NaN where there was no check."""

    scans: list[tuple[str, int]]  # with their files
    beams: list[int]
    error: Floats


def render(contents: ReportContents) -> str:
    """The page."""
    checks, eigenvalues = _arranged(contents.checked), contents.eigenvalues
    removed = len(contents.summary.get("clean", {}).get("eigenvalues", ()))
    drawings: dict[int | str, Any] = {
        **{number: partial(_before_and_after, example) for number, example in enumerate(contents.examples)},
        **{section.title: section.draw for section in contents.results},
        "receivers": contents.readings and partial(receivers_figure, contents.readings, contents.names),
        "occupancy": contents.occupancy and partial(occupancy_figure, contents.occupancy),
        "spectrum": contents.power and partial(_spectrum, contents.power),
        "eigenvalues": (eigenvalues > 0).any() and partial(_eigenvalues, eigenvalues, removed),
        "checks": checks and partial(_self_check, checks),
        "maps": partial(_maps, contents.dirty, contents.clean),
        "residual": partial(residual_figure, contents.clean or contents.dirty),
    }
    pictures = {name: _png(draw()) for name, draw in drawings.items() if draw}
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": _cell, "text": printable, "percent": "{:.1%}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(**vars(contents), pictures=pictures, checks=checks, version=__version__)


def _cell(value: Any) -> str:
    return ("-" if np.isnan(value) else f"{value:.3g}") if isinstance(value, float) else cell(value)


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.set_dpi(90)
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 2})  # `savefig` would draw it twice
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _before_and_after(example: Example) -> Figure:
    return before_and_after_figure(Waterfall.of(example.before), Waterfall.of(example.after))


def _arranged(checked: Mapping[str, list[Any]]) -> Checks | None:
    """Where several windows or states of a scan were checked, the worst stands for them."""
    if not np.isfinite(checked.get("error", [])).any():
        return None
    keys = list(zip(checked["file"], checked["scan"], strict=True))
    rows = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    beams, columns = np.unique(checked["beam"], return_inverse=True)
    error = np.full((len(rows), beams.size), np.nan)
    np.fmax.at(error.ravel(), columns + beams.size * np.array([rows[key] for key in keys]), checked["error"])
    return Checks(list(rows), beams.tolist(), error)


def _self_check(checks: Checks) -> Figure:
    figure = with_margins(12, 3.6, left=0.7, right=0.9, top=0.15)
    axes = figure.add_subplot(xlabel="row of the table below (one for each scan)", ylabel="beam")
    top = max(1.5, np.nanpercentile(checks.error, 99))
    extent = (0.5, len(checks.scans) + 0.5, -0.5, len(checks.beams) - 0.5)
    style: dict[str, Any] = {"cmap": "YlOrRd", "vmin": 1, "vmax": top, "interpolation": "nearest"}
    image = axes.imshow(checks.error.T, origin="lower", aspect="auto", extent=extent, **style)
    every = slice(None, None, -(-len(checks.beams) // 16))
    axes.set_yticks(range(len(checks.beams))[every], map(str, checks.beams[every]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_facecolor("0.85")
    figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.015, 1)), label="error / noise", extend="both")
    return figure


def _eigenvalues(values: Floats, removed: int) -> Figure:
    figure = with_margins(8, 3.6, top=0.15)
    axes = figure.add_subplot(xlabel="mode", ylabel="mean square")
    values = values[: max(_EIGENVALUES, 2 * removed)]
    values = np.where(values > 1e-14 * values.max(), values, np.nan)  # the rest is round-off
    for label, modes in ("removed", slice(removed)), ("left", slice(removed, None)):
        if values[modes].size:
            axes.plot(np.arange(1, values.size + 1)[modes], values[modes], "o", markersize=4, label=label)
    make_logarithmic(axes)
    axes.legend(loc="upper right")
    return figure


def _maps(dirty: Cube, clean: Cube | None) -> Figure:
    cubes = {"Gridded": dirty} | ({"Cleaned": clean} if clean else {})
    figure = with_margins(12, 4.5, right=1.2)
    panels = figure.subplots(1, len(cubes), squeeze=False, gridspec_kw={"wspace": 0.5})[0]
    for axes, (name, cube) in zip(panels, cubes.items(), strict=True):
        draw_map(axes, cube)
        axes.set_title(f"{name}, {axes.get_title()}")
    return figure


def _spectrum(power: Bandpowers) -> Figure:
    figure = with_margins(8, 4.5)
    draw_bandpowers(figure.add_subplot(), power)
    return figure
