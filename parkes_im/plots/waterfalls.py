"""Waterfalls side by side, with their flagged and restored samples in colour."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from parkes_im.plots.layout import with_margins
from parkes_im.scan import Floats, Mask, Scan
from parkes_im.stats import bridge, quantile

Flatten = Literal["channels", "both", "none"]

FLAGGED, RESTORED = "#d7301f", "#1f78d1"
MAX_PIXELS = 800, 1200  # cycles, channels
_SMALL_PIXELS = 228, 226  # of a panel in the report
_LEGEND: dict[str, Any] = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 0.97),
    "ncols": 2,
    "frameon": False,
    "fontsize": "small",
    "handlelength": 1,
    "columnspacing": 1,
}
_LEVEL_CYCLES = 256  # enough for a median
_LEAST_TINT = 0.4  # of a pixel that stands for many samples, so that one flagged channel among them still shows


@dataclass(frozen=True, eq=False)
class Waterfall:
    """One beam and polarisation, as arrays [cycle, channel]. A NaN that is not flagged is left blank."""

    data: Floats
    flagged: Mask
    restored: Mask
    freq: Floats  # Hz
    unit: str = ""
    title: str = ""
    origin: tuple[int, int] = (0, 0)  # its first cycle and channel

    @classmethod
    def of(cls, scan: Scan, beam: int = 0, pol: int = 0) -> "Waterfall":
        """A copy from a block; `beam` and `pol` are places in it."""
        layout, present = scan.layout, scan.layout.present[beam, pol, :, None]
        words = [f"scan {layout.scan}", f"spw {layout.spw}", f"beam {layout.beams[beam]}", layout.pols[pol]]
        words += ["diode on"] * layout.diode + ["reference phase"] * layout.reference
        data, flagged = np.where(present, scan.data[beam, pol], np.nan), scan.flagged[beam, pol] & present
        title = ", ".join(filter(None, [layout.field, *words]))
        return cls(data, flagged, scan.restored[beam, pol].copy(), layout.freq, layout.unit, title)

    def cropped(self, cycles: Mask, channels: Mask) -> "Waterfall":
        """From the first chosen cycle and channel to the last, blank where they are not chosen."""
        rows, columns = (slice(found[0], found[-1] + 1) for found in map(np.flatnonzero, (cycles, channels)))
        chosen = cycles[rows, None] & channels[columns]
        flagged, restored = (mask[rows, columns] & chosen for mask in (self.flagged, self.restored))
        data, origin = np.where(chosen, self.data[rows, columns], np.nan), (rows.start, columns.start)
        return replace(self, data=data, flagged=flagged, restored=restored, freq=self.freq[columns], origin=origin)

    @property
    def usable(self) -> Mask:
        return ~self.flagged & np.isfinite(self.data)

    def share(self, mask: Mask) -> float:
        return int(np.count_nonzero(mask)) / max(int(np.count_nonzero(self.flagged | self.usable)), 1)


class Stretch(NamedTuple):
    """How samples become colours: `(data - level) / scale - drift`, between the limits."""

    level: Floats  # [channel]
    scale: Floats  # [channel]
    drift: Floats  # [cycle, 1]
    label: str
    limits: tuple[float, float] = (0, 1)

    def __call__(self, data: Floats) -> Floats:
        with np.errstate(all="ignore"):  # anything may lie under a flag
            flat = (data - self.level.astype(data.dtype)) / self.scale.astype(data.dtype)
            return np.subtract(flat, self.drift, out=flat)


def find_stretch(waterfall: Waterfall, flatten: Flatten = "channels") -> Stretch:
    """The stretch that shows a waterfall's unflagged samples. Total power is shown in per cent of the bandpass."""
    data, (ncycle, nchan) = np.where(waterfall.usable, waterfall.data, np.nan), waterfall.data.shape
    stretch = Stretch(np.zeros(nchan), np.ones(nchan), np.zeros((ncycle, 1)), waterfall.unit)
    if np.isnan(data).all():
        return stretch
    if flatten != "none" and ncycle > 2:
        rows = slice(None, None, -(-ncycle // _LEVEL_CYCLES))
        rows = rows if np.isfinite(data[rows]).any() else slice(None)
        level = bridge(quantile(data[rows], axis=0))
        relative = level.min() > 0 and np.median(level) > 5 * np.nanmedian(np.abs(data[rows] - level))
        unit = "%" if relative else waterfall.unit
        label = f"data \u2212 {'medians' if flatten == 'both' else 'channel medians'}" + (f" ({unit})" if unit else "")
        stretch = stretch._replace(level=level, scale=level / 100 if relative else stretch.scale, label=label)
        # Channels that lost different cycles have different medians, which would show as stripes.
        drift = np.nan_to_num(quantile(stretch(data), axis=1))[:, None]
        stretch = stretch._replace(
            level=level + stretch.scale * bridge(quantile((stretch(data) - drift)[rows], axis=0))
        )
        if flatten == "both":
            stretch = stretch._replace(drift=drift)
    low, high = np.nanpercentile(_binned(stretch(data), waterfall.usable), [0.5, 99.5])
    return stretch._replace(limits=(low, high) if high > low else (low - 1, low + 1))


def find_stretches(waterfalls: list[Waterfall], flatten: Flatten = "channels") -> list[Stretch]:
    """A stretch for each. Those that hold the same measurements share that of the last, so colours can be compared."""
    found: list[tuple[Waterfall, Stretch]] = []
    for waterfall in reversed(waterfalls):
        shared = next((stretch for later, stretch in found if _same_measurements(waterfall, later)), None)
        found.append((waterfall, shared or find_stretch(waterfall, flatten)))
    return [stretch for _, stretch in reversed(found)]


def waterfall_figure(stages: Mapping[str, Waterfall], flatten: Flatten = "channels") -> Figure:
    """A column for each stage of one waterfall: its values, the state of each sample, and its mean spectrum."""
    waterfalls = list(stages.values())
    marked = any(waterfall.flagged.any() or waterfall.restored.any() for waterfall in waterfalls)
    heights = [3, 3, 1.7] if marked else [4, 1.7]
    figure = Figure((max(5.2 * len(stages), 8), sum(heights) + 1.4), layout="constrained")
    grid = figure.subplots(len(heights), len(stages), sharex="col", squeeze=False, height_ratios=heights)
    for name, waterfall, stretch, column in zip(
        stages, waterfalls, find_stretches(waterfalls, flatten), grid.T, strict=True
    ):
        image = draw_values(column[0], waterfall, stretch)
        bar = figure.colorbar(image, cax=column[0].inset_axes((1.02, 0, 0.03, 1)))
        bar.set_label(stretch.label, parse_math=False)
        column[0].set_title(name, parse_math=False)
        _add_channel_axis(column[0], waterfall)
        if marked:
            draw_states(column[1], waterfall, stretch)
        _draw_spectrum(column[-1], waterfall)
    figure.suptitle(waterfalls[0].title, parse_math=False)
    return figure


def before_and_after_figure(before: Waterfall, after: Waterfall) -> Figure:
    """A row of small panels: the values before and after, the states after, and the mean spectrum after."""
    figure = with_margins(12, 3.9, left=0.7, right=0.9, top=0.8, bottom=0.55)
    stretch = find_stretch(after if after.usable.any() else before)
    panels = figure.subplots(1, 4, sharex=True, gridspec_kw={"wspace": 0.06})
    for axes, name, waterfall in (panels[0], "before", before), (panels[1], "after", after):
        image = draw_values(axes, waterfall, stretch, _SMALL_PIXELS)
        axes.set_title(name, y=1)
    bar = figure.colorbar(image, cax=figure.add_axes((0.06, 0.91, 0.2, 0.03)), location="top")
    bar.ax.tick_params(labelsize="small", pad=0, length=2)
    figure.text(0.27, 0.91, f"{stretch.label}; {after.title}", parse_math=False)
    draw_states(panels[2], after, stretch, _SMALL_PIXELS)
    _draw_spectrum(panels[3], after)
    panels[3].yaxis.set(ticks_position="right", label_position="right")
    panels[0].xaxis.set_major_locator(MaxNLocator(4, prune="upper"))
    for axes in panels[1:3]:
        axes.yaxis.set_visible(False)
    for axes in panels[:3]:
        axes.set_xlabel(panels[3].get_xlabel())
    return figure


def draw_values(axes: Axes, waterfall: Waterfall, stretch: Stretch, pixels: tuple[int, int] = MAX_PIXELS) -> AxesImage:
    """The samples that later tasks use. Flagged ones are white."""
    colours, (low, high) = colormaps["viridis"].with_extremes(bad="white"), stretch.limits
    picture = _binned(stretch(waterfall.data), waterfall.usable, pixels)
    return _show(axes, waterfall, picture, cmap=colours, vmin=low, vmax=high)


def draw_states(axes: Axes, waterfall: Waterfall, stretch: Stretch, pixels: tuple[int, int] = MAX_PIXELS) -> None:
    """All the samples in grey, tinted where they are flagged or restored."""
    low, high = stretch.limits
    values = np.clip(stretch(waterfall.data), low, high)
    light = (_binned(values, np.isfinite(values), pixels) - low) / (high - low)
    picture = np.repeat(np.nan_to_num(0.55 + 0.4 * light, nan=1)[..., None], 3, -1)
    handles = []
    for name, mask, colour in ("restored", waterfall.restored, RESTORED), ("flagged", waterfall.flagged, FLAGGED):
        share = _binned(mask, np.ones_like(mask), pixels)[..., None]
        picture += np.where(share > 0, np.interp(share, [0, 1], [_LEAST_TINT, 0.85]), 0) * (to_rgb(colour) - picture)
        handles.append(Patch(color=colour, label=f"{name}: {waterfall.share(mask):.1%}"))
    _show(axes, waterfall, picture.clip(0, 1))
    axes.legend(handles=handles[::-1], **_LEGEND)


def _draw_spectrum(axes: Axes, waterfall: Waterfall) -> None:
    """Means over the cycles. The axis follows the unflagged data, so strong RFI runs off it."""
    data, shape = waterfall.data, (1, MAX_PIXELS[1])
    edges = np.linspace(*_extent(waterfall)[:2], min(shape[1], data.shape[1]) + 1)
    x = (edges[1:] + edges[:-1]) / 2
    mean, measured = (
        _binned(data, mask, shape)[0] for mask in (waterfall.usable, waterfall.usable & ~waterfall.restored)
    )
    axes.plot(x, mean, color="black", linewidth=0.7, marker="." if x.size < 64 else "", label="unflagged")
    if (only_restored := np.isnan(measured) & np.isfinite(mean)).any():
        axes.plot(x[only_restored], mean[only_restored], ".", color=RESTORED, markersize=3, label="wholly restored")
    if waterfall.flagged.any():
        if np.isfinite(mean).any():
            axes.set_ylim(axes.get_ylim())
        everything = _binned(data, np.isfinite(data), shape)[0]
        axes.plot(x, everything, color=FLAGGED, linewidth=0.6, zorder=1, label="with flagged")
    axes.legend(**_LEGEND)
    axes.set_xlabel("frequency (MHz)" if _has_frequencies(waterfall) else "channel")
    axes.set_ylabel(f"mean ({waterfall.unit})" if waterfall.unit else "mean", parse_math=False)
    axes.set_xlim(edges.min(), edges.max())


def _show(axes: Axes, waterfall: Waterfall, picture: Floats, **style: object) -> AxesImage:
    extent = _extent(waterfall)
    image = axes.imshow(picture, origin="lower", aspect="auto", extent=extent, interpolation_stage="rgba", **style)  # type: ignore[arg-type]
    axes.set(xlim=sorted(extent[:2]), ylabel="cycle")
    axes.ticklabel_format(useOffset=False)
    axes.yaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    return image


def _add_channel_axis(axes: Axes, waterfall: Waterfall) -> None:
    if _has_frequencies(waterfall):
        (left, right), first = _extent(waterfall)[:2], waterfall.origin[1] - 0.5
        step = (right - left) / waterfall.freq.size
        both_ways = (lambda mhz: first + (mhz - left) / step, lambda channel: left + (channel - first) * step)
        axes.secondary_xaxis("top", functions=both_ways).set_xlabel("channel", fontsize="small")


def _has_frequencies(waterfall: Waterfall) -> bool:
    steps = np.diff(waterfall.freq)
    return bool(steps.size and steps[0] and np.allclose(steps, steps.mean(), rtol=0.1, atol=0))


def _extent(waterfall: Waterfall) -> tuple[float, float, float, float]:
    """The outer edges of the first and last channel, and of the first and last cycle."""
    (cycle, channel), (ncycle, nchan) = waterfall.origin, waterfall.data.shape
    first, last = waterfall.freq[[0, -1]] / 1e6 if _has_frequencies(waterfall) else (channel, channel + nchan - 1)
    half = (last - first) / (nchan - 1) / 2 if nchan > 1 else 0.5
    return first - half, last + half, cycle - 0.5, cycle + ncycle - 0.5


def _binned(values: Floats | Mask, counted: Mask, shape: tuple[int, int] = MAX_PIXELS) -> Floats:
    """Means of the counted samples in at most `shape` even bins; NaN where there are none."""
    total, count = np.where(counted, values, 0), counted
    with np.errstate(all="ignore"):
        for axis, (length, most) in enumerate(zip(values.shape, shape, strict=True)):
            if length > most:
                starts = np.arange(most) * length // most
                total, count = (np.add.reduceat(part, starts, axis, float) for part in (total, count))
        return total / count


def _same_measurements(a: Waterfall, b: Waterfall) -> bool:
    if a.data.shape != b.data.shape:
        return False
    both = a.usable & b.usable & ~a.restored & ~b.restored
    return bool(both.any()) and np.array_equal(a.data[both], b.data[both])
