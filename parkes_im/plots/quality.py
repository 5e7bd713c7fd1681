"""Pictures of a survey's health: its receivers by time, beam and frequency, its flags, and its residual."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parkes_im.imaging.cube import Cube
from parkes_im.plots.layout import make_logarithmic, with_margins
from parkes_im.plots.maps import draw_map
from parkes_im.scan import Floats
from parkes_im.stats import quantile

_COLOURS = [f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 9)]  # without grey, which the other files get
_FREQUENCY_BINS = 128


class Reading(NamedTuple):
    """One quantity in one block."""

    file: int
    mjd: float
    beams: Sequence[int]
    freq: Floats  # [bin], Hz
    values: Floats  # [beam, bin]; NaN where unknown


def utc(mjd: float) -> str:
    """To the minute; empty if it is no time."""
    return f"{datetime(1858, 11, 17) + timedelta(days=float(mjd)):%Y-%m-%d %H:%M}" if 0 <= mjd < 1e6 else ""


def receivers_figure(quantities: Mapping[str, Sequence[Reading]], names: Mapping[int, str]) -> Figure:
    """A row for each quantity, with its medians by time, beam and frequency.

    `names` has the files by number, those most worth a colour of their own first.
    """
    colours = dict(zip(names, _COLOURS, strict=False))
    labels = [names[file] for file in sorted(colours)] + ["other files"] * (len(names) > len(colours))
    top = 0.2 + 0.23 * -(-len(labels) // 3)
    figure = with_margins(12, top + 0.75 + 2.2 * len(quantities), top=top, bottom=0.75)
    figure.subplots_adjust(wspace=0.06, hspace=0.08)
    grid = figure.subplots(len(quantities), 3, sharex="col", sharey="row", squeeze=False, width_ratios=[3, 2, 2])
    everything = [reading for readings in quantities.values() for reading in readings]
    times = np.unique([reading.mjd for reading in everything])
    for (label, readings), (by_time, by_beam, by_frequency) in zip(quantities.items(), grid, strict=True):
        for file in sorted({reading.file for reading in readings}, key=lambda file: file in colours):
            own, colour = [reading for reading in readings if reading.file == file], colours.get(file, "0.75")
            levels = np.concatenate([quantile(reading.values) for reading in own])
            places = np.concatenate([np.full(len(x.beams), np.searchsorted(times, x.mjd)) for x in own])
            by_time.plot(places, levels, ".", color=colour, markersize=3, alpha=0.35)
            by_time.plot(*_medians(places, levels), "o-", color=colour, markersize=4, linewidth=1)
            by_beam.plot(*_medians(np.concatenate([x.beams for x in own]), levels), "o", color=colour, markersize=4)
            by_frequency.plot(*_spectrum(own), color=colour, linewidth=1)
        by_time.set_ylabel(label, parse_math=False)
        _scale(by_time)
    _time_axis(grid[-1, 0], times)
    grid[-1, 1].set_xlabel("beam")
    grid[-1, 1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[-1, 2].set_xlabel("frequency (MHz)")
    handles = [Line2D([], [], marker="o", color=colour) for colour in [*map(colours.get, sorted(colours)), "0.75"]]
    legend = figure.legend(handles[: len(labels)], labels, loc="upper center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def occupancy_figure(shares: Mapping[str, list[Any]]) -> Figure:
    """From the `occupancy` in the summary of flagdata_sigma."""
    figure = with_margins(12, 5.5, top=0.15, bottom=0.75)
    figure.subplots_adjust(wspace=0.22, hspace=0.3)
    axes = figure.subplot_mosaic([["channel", "channel"], ["time", "beam"]], width_ratios=[2, 1])
    spw, freq, by_channel = (np.array(shares[name], float) for name in ("spw", "freq_hz", "by_channel"))
    known = np.isfinite(freq).all()
    for window in np.unique(spw):
        x = freq[spw == window] / 1e6 if known else np.arange(np.count_nonzero(spw == window))
        axes["channel"].fill_between(x, by_channel[spw == window], step="mid", linewidth=0.5, edgecolor="face")
    axes["channel"].set(xlabel="frequency (MHz)" if known else "channel", xmargin=0)
    axes["time"].fill_between(range(len(shares["mjd"])), shares["by_time"], step="mid", linewidth=0.5, edgecolor="face")
    axes["time"].set_xmargin(0)
    _time_axis(axes["time"], np.array(shares["mjd"]))
    axes["beam"].bar(shares["beam"], shares["by_beam"])
    axes["beam"].set_xlabel("beam")
    axes["beam"].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for panel in axes.values():
        panel.set(ylabel="flagged", ylim=(0, None))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def residual_figure(cube: Cube) -> Figure:
    """The map of the measured weight, and each channel's rms beside the shape that noise alone would have."""
    figure = with_margins(12, 4.2)
    sky, spectrum = figure.subplots(1, 2, gridspec_kw={"wspace": 0.5})
    depth, weight = cube.measured.sum(0, float), cube.measured.sum(1, float)
    draw_map(sky, Cube.on_grid(cube.grid, np.where(depth > 0, depth / depth.max(), np.nan)[None], unit="weight"))
    sky.set_title("Measured weight, over the greatest")
    with np.errstate(invalid="ignore", divide="ignore"):
        rms = np.sqrt(
            [np.nansum(own * values**2) for own, values in zip(cube.measured, cube.data, strict=True)] / weight
        )
        expected = np.sqrt(np.count_nonzero(cube.measured, axis=1) / weight)
    spectrum.plot(cube.freq / 1e6, rms, ".-", color="black", linewidth=0.7, markersize=3, label="weighted rms")
    expected *= quantile(rms / expected)
    spectrum.plot(cube.freq / 1e6, expected, color="C1", linewidth=1, label="as the weights predict, to scale")
    spectrum.set(xlabel="frequency (MHz)", title="The residual's spectrum", ylim=(0, None))
    spectrum.set_ylabel(cube.unit, parse_math=False)
    spectrum.legend(loc="lower right")
    return figure


def _medians(labels: Any, values: Floats) -> tuple[Any, list[float]]:
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return distinct, [float(quantile(group)) for group in np.split(values[order], starts[1:])]


def _spectrum(readings: Sequence[Reading]) -> tuple[list[float], list[float]]:
    """In MHz. Bins bring together blocks whose tunings differ."""
    mhz = np.concatenate([reading.freq for reading in readings]) / 1e6
    bins = np.rint((mhz - mhz.min()) / (np.ptp(mhz) or 1) * _FREQUENCY_BINS)
    return _medians(bins, mhz)[1], _medians(bins, np.concatenate([quantile(x.values, axis=0) for x in readings]))[1]


def _scale(axes: Axes) -> None:
    """Linear over at least 20%, so that small scatter looks small; logarithmic if a receiver is far out."""
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 4 * low:
        make_logarithmic(axes)
    elif np.isfinite(low):
        bottom, top = axes.get_ylim()
        axes.set_ylim(min(bottom, 0.45 * (low + high)), max(top, 0.55 * (low + high)))


def _time_axis(axes: Axes, mjd: Floats) -> None:
    """For times that stand side by side at 0, 1, 2 and so on, as nights may be months apart."""
    ticks = np.unique(np.linspace(0, mjd.size - 1, 5).round().astype(int))
    axes.set_xticks(ticks, [utc(time).replace(" ", "\n") for time in mjd[ticks]], fontsize="small")
    axes.set_xlabel("UTC, without the pauses")
