"""The report of a reduction: one HTML file that holds its own pictures and needs no script."""

import base64
import io
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parkes_im import __version__
from parkes_im.imaging.cube import Cube
from parkes_im.plots.bandpowers import draw_bandpowers
from parkes_im.plots.maps import draw_map
from parkes_im.plots.waterfalls import Waterfall, waterfall_figure
from parkes_im.power.spectrum import Bandpowers
from parkes_im.runtime.display import cell, printable
from parkes_im.scan import Floats, Scan

_EIGENVALUES = 40
_DRAWING = threading.Lock()  # matplotlib is not thread-safe


class Example(NamedTuple):
    file: str
    before: Scan  # of one waterfall
    after: Scan


@dataclass(frozen=True, kw_only=True)
class Findings:
    title: str
    summary: Mapping[str, Any]
    parameters: Sequence[tuple[str, str]]
    files: Sequence[Mapping[str, Any]]
    occupancy: Mapping[str, list[Any]] = field(default_factory=dict)  # as in the summary of flagdata_sigma
    checked: Mapping[str, list[Any]] = field(default_factory=dict)  # as in that of inpaint_spectra, with `file`
    examples: Sequence[Example]
    eigenvalues: Floats
    dirty: Cube
    clean: Cube | None
    power: Bandpowers | None


class Checks(NamedTuple):
    """The self-check's error [scan, beam]; NaN where there was no check."""

    scans: list[tuple[str, int]]  # with their files
    beams: list[int]
    error: Floats


def write_report(path: Path, findings: Findings, mapper: Callable[..., Iterable[str]]) -> None:
    """`mapper` is a `map` that shares out the drawing."""
    checks = _arranged(findings.checked)
    removed = len(findings.summary.get("clean", {}).get("eigenvalues", ()))
    drawings: dict[int | str, Any] = {
        **{number: partial(_before_and_after, example) for number, example in enumerate(findings.examples)},
        "occupancy": findings.occupancy and partial(_occupancy, findings.occupancy),
        "spectrum": findings.power and partial(_spectrum, findings.power),
        "eigenvalues": (findings.eigenvalues > 0).any() and partial(_eigenvalues, findings.eigenvalues, removed),
        "checks": checks and partial(_self_check, checks),
    }
    wanted = {name: draw for name, draw in drawings.items() if draw}
    pictures = dict(zip(wanted, mapper(_png, wanted.values()), strict=True))
    pictures["maps"] = _png(partial(_maps, findings.dirty, findings.clean))  # the cubes are too large to send
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": cell, "text": printable, "percent": "{:.1%}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    path.write_text(template.render(**vars(findings), pictures=pictures, checks=checks, version=__version__), "utf-8")


def _png(draw: Callable[[], Figure]) -> str:
    buffer = io.BytesIO()
    with _DRAWING:
        draw().savefig(buffer, format="png", dpi=90)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _occupancy(shares: Mapping[str, list[Any]]) -> Figure:
    figure = Figure((12, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["channel", "channel"], ["time", "beam"]], width_ratios=[2, 1])
    spw, freq, by_channel = (np.array(shares[name], float) for name in ("spw", "freq_hz", "by_channel"))
    known = np.isfinite(freq).all()
    for window in np.unique(spw):
        x = freq[spw == window] / 1e6 if known else np.arange(np.count_nonzero(spw == window))
        axes["channel"].fill_between(x, by_channel[spw == window], step="mid", linewidth=0.5, edgecolor="face")
    axes["channel"].set(xlabel="frequency (MHz)" if known else "channel", xmargin=0)
    # Nights may be months apart, so the intervals stand side by side.
    mjd = np.array(shares["mjd"])
    axes["time"].fill_between(range(mjd.size), shares["by_time"], step="mid", linewidth=0.5, edgecolor="face")
    ticks = np.unique(np.linspace(0, mjd.size - 1, 6).astype(int))
    axes["time"].set_xticks(ticks, [f"{time:.2f}" for time in mjd[ticks]])
    axes["time"].set(xlabel="MJD, without the pauses", xmargin=0)
    axes["beam"].bar(shares["beam"], shares["by_beam"])
    axes["beam"].set_xlabel("beam")
    axes["beam"].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for panel in axes.values():
        panel.set(ylabel="flagged", ylim=(0, None))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _before_and_after(example: Example) -> Figure:
    return waterfall_figure({"before": Waterfall.of(example.before), "after": Waterfall.of(example.after)})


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
    figure = Figure((12, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="row of the table below (one for each scan)", ylabel="beam")
    top = max(1.5, np.nanpercentile(checks.error, 99))
    extent = (0.5, len(checks.scans) + 0.5, -0.5, len(checks.beams) - 0.5)
    style: dict[str, Any] = {"cmap": "YlOrRd", "vmin": 1, "vmax": top, "interpolation": "nearest"}
    image = axes.imshow(checks.error.T, origin="lower", aspect="auto", extent=extent, **style)
    every = slice(None, None, -(-len(checks.beams) // 16))
    axes.set_yticks(range(len(checks.beams))[every], map(str, checks.beams[every]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_facecolor("0.85")
    figure.colorbar(image, label="error / noise", extend="both", pad=0.01)
    return figure


def _eigenvalues(values: Floats, removed: int) -> Figure:
    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="mode", ylabel="mean square", yscale="log")
    values = values[: max(_EIGENVALUES, 2 * removed)]
    values = np.where(values > 1e-14 * values.max(), values, np.nan)  # the rest is round-off
    for label, modes in ("removed", slice(removed)), ("left", slice(removed, None)):
        if values[modes].size:
            axes.plot(np.arange(1, values.size + 1)[modes], values[modes], "o", markersize=4, label=label)
    axes.legend()
    return figure


def _maps(dirty: Cube, clean: Cube | None) -> Figure:
    cubes = {"Gridded": dirty} | ({"Cleaned": clean} if clean else {})
    figure = Figure((12, 4.5), layout="compressed")
    for axes, (name, cube) in zip(figure.subplots(1, len(cubes), squeeze=False)[0], cubes.items(), strict=True):
        draw_map(axes, cube)
        axes.set_title(f"{name}, {axes.get_title()}")
    return figure


def _spectrum(power: Bandpowers) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    draw_bandpowers(figure.add_subplot(), power)
    return figure
