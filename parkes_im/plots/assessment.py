"""The scores of fills on hidden samples."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_PANELS = {"error": "error on hidden samples / noise", "cm_cu": "$C_m/C_u$", "psnr": "PSNR (dB)", "ssim": "SSIM"}
_HOPELESS = 3.0  # a fill with this many times the best one's error must not squeeze the contenders together


def plot_assessment(path: Path, rows: Sequence[Mapping[str, Any]], errors: Mapping[str, float], title: str) -> None:
    """Each score by flagged fraction, a line for each fill. `errors` gives the fills' order and mean errors."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = dict(zip(_PANELS, figure.subplots(2, 2, sharex=True).flat, strict=True))
    shown = [name for name, error in errors.items() if error <= _HOPELESS * min(errors.values())]
    for number, (name, marker) in enumerate(zip(errors, cycle("os^vD<>"))):
        own = [row for row in rows if row["fill"] == name]
        style: dict[str, Any] = {"color": f"C{number}", "marker": marker, "fillstyle": "none", "linewidth": 1}
        for score, axes in panels.items():
            if score != "error" or name in shown:
                axes.plot([100 * row["flagged"] for row in own], [row[score] for row in own], **style)
    for score, axes in panels.items():
        axes.set_ylabel(_PANELS[score])
        axes.ticklabel_format(useOffset=False)
    for score in ("error", "cm_cu"):
        panels[score].axhline(1, color="black", linestyle="--", linewidth=0.8)
    figure.supxlabel("flagged fraction, hidden samples included (%)", fontsize="medium")
    figure.suptitle(title, parse_math=False)
    labels = [f"{name}: {error:.3f}{'' if name in shown else ' (off scale)'}" for name, error in errors.items()]
    legend = figure.legend(panels["ssim"].lines, labels, title="mean error", loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=110)
