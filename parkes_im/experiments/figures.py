"""The paper's figures, drawn from the results of its experiments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parkes_im.experiments.design import ABLATIONS, ARCHITECTURES, FRACTION_EDGES, LABELS, MODE_SWEEP, OTHERS
from parkes_im.experiments.tables import Results, spectra_of
from parkes_im.scan import Floats

_CENTRES = 50 * np.add(FRACTION_EDGES[:-1], FRACTION_EDGES[1:])  # per cent
_FRACTION = "flagged fraction (%)"
_PATCHES = ("half-patch", "dilated", "double-patch")


def figures(results: Results, examples: Mapping[str, Floats]) -> Iterator[tuple[str, Figure]]:
    """Each figure for which there are results, named after those of the paper that it stands for."""
    groups = {"fig4": (*ARCHITECTURES, *OTHERS), "fig8": ("dilated", *ABLATIONS)}
    for name, fills in groups.items():
        if scored := {fill: results[f"fills-{fill}"] for fill in fills if results.get(f"fills-{fill}")}:
            yield name, _scores(scored)
    for name, fills in {"fig3": groups["fig4"], "fig9": _PATCHES}.items():
        if shown := {fill: examples[fill] for fill in fills if fill in examples}:
            yield name, _examples(shown)
    if "rms-none" in results:
        yield "fig5-7", _residuals(results)
    if "cl-none" in results:
        yield "fig11", _spectra(results)


def _examples(examples: Mapping[str, Floats]) -> Figure:
    measured = next(iter(examples.values()))[0]
    panels = {"Flagged": measured} | {LABELS[name]: pair[1] for name, pair in examples.items()}
    rows = -(-len(panels) // 4)
    figure = Figure(figsize=(11, 2.9 * rows), layout="constrained")
    low, high = np.nanpercentile(measured, [0.5, 99.5])
    colours = colormaps["viridis"].with_extremes(bad="white")
    for number, (title, values) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, 4, number, title=title, xticks=[], yticks=[])
        image = axes.imshow(values, colours, vmin=low, vmax=high, origin="lower", interpolation="nearest")
    figure.axes[0].set(xlabel="channel", ylabel="cycle")
    figure.colorbar(image, ax=figure.axes, label="K", shrink=0.8)
    return figure


def _scores(scored: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, steady, drifting = figure.subplots(1, 3, sharex=True)
    for number, (name, scores) in enumerate(scored.items()):
        shifted = _CENTRES + 0.7 * (number - (len(scored) - 1) / 2)
        _quartiles(left, shifted, scores["cm_cu"]["binned"], LABELS[name])
        _quartiles(steady, shifted, scores["error"]["binned"], LABELS[name])
        _quartiles(drifting, shifted, scores["drifting"]["error"]["binned"], LABELS[name])
    left.axhline(1, color="black", linestyle="--", linewidth=0.8)
    left.set(xlabel=_FRACTION, ylabel="$C_m/C_u$", title="The paper's measure")
    for axes, waves in (steady, "Steady"), (drifting, "Drifting"):
        axes.set(xlabel=_FRACTION, ylabel="RMS error / noise", title=f"{waves} standing waves", ylim=(0, None))
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _quartiles(axes: Axes, x: Floats, quartiles: Sequence[Sequence[float | None]], label: str) -> None:
    low, middle, high = np.array(quartiles, float).T
    axes.errorbar(x, middle, [middle - low, high - middle], fmt="o", markersize=4, label=label)


def _residuals(results: Results) -> Figure:
    def medians(data_set: Results, samples: str) -> list[Floats]:
        poly, ica = (np.array(data_set[method][samples]["binned"], float)[:, 1] for method in ("poly", "ica"))
        return [poly, np.array([data_set[f"svd{count}"][samples]["all"][1] for count in MODE_SWEEP]), ica]

    figure = Figure(figsize=(11, 8), layout="constrained")
    grid = figure.subplots(3, 3, sharex="col")
    unrestored = results["rms-none"]["unrestored"]
    data_sets = {LABELS["unrestored"]: unrestored}
    for name, restored in [
        ("dilated", "outliers"),
        ("dilated", "channels"),
        *((n, "both") for n in ("dilated", *OTHERS)),
    ]:
        if results.get(f"rms-{name}"):
            data_sets[f"{LABELS[name]}: {restored}"] = results[f"rms-{name}"][restored]
    before = medians(unrestored, "rms")
    for column, x in enumerate([_CENTRES, MODE_SWEEP, _CENTRES]):
        for label, data_set in data_sets.items():
            every, measured = (medians(data_set, samples)[column] for samples in ("rms", "rms_measured"))
            curves = every, 100 * (every / before[column] - 1), 100 * (measured / before[column] - 1)
            for axes, curve in zip(grid[:, column], curves, strict=True):
                axes.plot(x, curve, marker="o", markersize=4, label=label)
        grid[0, column].set_title(("Polynomial, order 2", "SVD", "FastICA, 4 components")[column])
        grid[2, column].set_xlabel("modes removed" if column == 1 else _FRACTION)
    grid[2, 1].set_xticks(MODE_SWEEP)
    for axes, label in zip(
        grid[:, 0], ("RMS (mK)", "change, all samples (%)", "change, measured samples (%)"), strict=True
    ):
        axes.set_ylabel(label)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _spectra(results: Results) -> Figure:
    from parkes_im.plots.bandpowers import draw_cl  # it needs astropy, as the other figures do not

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    ell, titles = results["cl-none"]["ell"], {"poly": "Polynomial, order 2", "svd": "SVD, 4 modes", "ica": "FastICA, 4"}
    for axes, (method, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        axes.plot(ell, results["cl-none"]["hi"], color="black", linewidth=2.5, label="HI")
        for name, spectra in spectra_of(results).items():
            draw_cl(axes, ell, np.array(spectra[method]), unit="K**2", linestyle="-", linewidth=1, label=LABELS[name])
        axes.set_title(title)
        axes.label_outer()
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False, title="hollow: negative")
    return figure
