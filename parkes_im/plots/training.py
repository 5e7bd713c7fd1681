"""Loss curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Curve = Sequence[Mapping[str, float]]


def draw_curves(figure: Figure, curve: Curve) -> None:
    """The terms of the loss beside the validation scores, by step."""
    names = dict.fromkeys(name for row in curve for name in row if name not in ("step", "skipped"))
    losses, scores = figure.subplots(1, 2, sharex=True)
    _draw(losses, curve, [name for name in names if not name.startswith("valid_")], marker="")
    _draw(scores, curve, [name for name in names if name.startswith("valid_")], marker=".")
    losses.set(title="Training", ylabel="weighted loss")
    scores.set(title="Validation", ylabel="error on hidden samples / the first guess's")


def plot_curves(path: Path, curve: Curve) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    draw_curves(figure, curve)
    figure.savefig(path, dpi=110)


def _draw(axes: Axes, curve: Curve, names: list[str], marker: str) -> None:
    for name in names:
        steps, values = zip(*((row["step"], row[name]) for row in curve if name in row), strict=True)
        axes.plot(steps, values, marker=marker if len(steps) > 1 else ".", label=name.removeprefix("valid_"))
    if names:
        axes.legend(frameon=False)
        if 0 < 20 * axes.dataLim.ymin < axes.dataLim.ymax:
            axes.set_yscale("log")
    axes.set_xlabel("step")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
