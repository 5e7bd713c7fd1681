"""The results as Markdown tables, with the paper's figures beside them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from parkes_im.experiments.design import ABLATIONS, ARCHITECTURES, FRACTION_EDGES, LABELS, METHODS, OTHERS, unnumbered

Results = Mapping[str, Any]

PAPER_SSIM_PSNR = {
    "dilated": "0.939, 36.9",
    "fourier": "0.944, 38.0",
    "regular": "0.932, 36.4",
    "big": "0.937, 36.4",
}
PAPER_CM_CU = {
    "dilated": "1.001",
    "no-adversarial": "diverged",
    "no-perceptual": "0.976",
    "no-features": "1.021",
    "no-r1": "diverged",
}
_BINS = [f"{low:.0%}-{high:.0%}" for low, high in pairwise(FRACTION_EDGES)]
_CLEANERS = {"poly": "Polynomial", "svd4": "SVD", "ica": "ICA"}


def tables(results: Results) -> str:
    """Every table for which there is a result. Figures are medians over patches, and their mean and sd over seeds."""
    fills = (*ARCHITECTURES, *OTHERS, "mean")
    sections = {
        "Networks (Table 3)": _scores(results, fills, "Paper's SSIM, PSNR", PAPER_SSIM_PSNR),
        "C_m/C_u by flagged fraction (Fig. 4)": _by_fraction(results, fills),
        "Losses (Table 2)": _scores(results, ("dilated", *ABLATIONS), "Paper's C_m/C_u", PAPER_CM_CU),
        "Patch sizes (Fig. 9)": _scores(
            results,
            ("half-patch", "dilated", "double-patch"),
            "Paper",
            {"half-patch": "worse", "dilated": "best", "double-patch": "worse"},
        ),
        "RMS after cleaning, and its change from the unrestored data (Figs 5 to 7)": _rms(results),
        "|C_l| over the HI's: geometric mean of the bands (Fig. 11)": _spectra(results),
    }
    return "\n".join(f"## {title}\n\n{table}\n" for title, rows in sections.items() if (table := _markdown(rows)))


def spectra_of(results: Results) -> dict[str, Any]:
    """Each data set's C_l by cleaner, from whichever experiments on the mock have ended."""
    restored = {name: results.get(f"cl-{name}", {}).get("restored") for name in ("mock", *OTHERS)}
    unrestored = {name: results.get("cl-none", {}).get(name) for name in ("rfi-free", "mean", "unrestored")}
    return {name: spectra for name, spectra in (unrestored | restored).items() if spectra and "cl-none" in results}


def _markdown(rows: Iterable[Sequence[str]]) -> str:
    heading, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body)) if body else ""


def _over_seeds(values: Sequence[float | None], form: str) -> str:
    """The mean, and the standard deviation if there are several."""
    if not (found := [value for value in values if value is not None]):
        return "-"
    spread = f" +/- {np.std(found, ddof=1):{form}}" if len(found) > 1 else ""
    return f"{np.mean(found):{form}}{spread}"


def _seeds(results: Results, name: str) -> list[Results]:
    """An experiment's result for each training that has one."""
    return [result for key, result in results.items() if unnumbered(key) == name and result]


def _scores(results: Results, names: Iterable[str], title: str, paper: Mapping[str, str]) -> Iterator[list[str]]:
    errors = ["Error, steady", "Smooth part", "Error, drifting", "Smooth part"]
    yield ["Fill", "Steps of each seed", *errors, "C_m/C_u", "SSIM", "PSNR, dB", title]
    for name in names:
        steps = ", ".join(str(training.get("steps", "diverged")) for training in _seeds(results, f"train-{name}"))
        steady = _seeds(results, f"fills-{name}")
        drifting = [scores["drifting"] for scores in steady]
        columns = [(scans, measure, ".3f") for scans in (steady, drifting) for measure in ("error", "smooth_error")]
        columns += [(steady, "cm_cu", ".4f"), (steady, "ssim", ".4f"), (steady, "psnr", ".3f")]
        if steady or "diverged" in steps:
            cells = (_over_seeds([one[measure]["all"][1] for one in scans], form) for scans, measure, form in columns)
            yield [LABELS[name], steps, *cells, paper.get(name, "")]


def _by_fraction(results: Results, names: Iterable[str]) -> Iterator[list[str]]:
    yield ["Fill", *_BINS]
    for name in names:
        medians = [[middle for _, middle, _ in one["cm_cu"]["binned"]] for one in _seeds(results, f"fills-{name}")]
        if medians:
            yield [LABELS[name], *(_over_seeds(column, ".4f") for column in zip(*medians, strict=True))]


def _rms(results: Results) -> Iterator[list[str]]:
    yield [
        "Fill",
        "Restored",
        *(f"{label}: {samples}" for label in _CLEANERS.values() for samples in ("all", "measured")),
    ]
    if "rms-none" not in results:
        return

    def medians(data_set: Results) -> list[float]:
        return [data_set[method][samples]["all"][1] for method in _CLEANERS for samples in ("rms", "rms_measured")]

    before = medians(results["rms-none"]["unrestored"])
    yield ["None", "nothing", *(f"{value:.1f} mK" for value in before)]
    yield ["None", "RFI left in", *(f"{value:.0f} mK" for value in medians(results["rms-none"]["unflagged"]))]
    for name in ("dilated", *OTHERS):
        for restored in ("outliers", "channels", "both") if results.get(f"rms-{name}") else ():
            after = medians(results[f"rms-{name}"][restored])
            yield [LABELS[name], restored, *(f"{new / old - 1:+.1%}" for old, new in zip(before, after, strict=True))]


def _spectra(results: Results) -> Iterator[list[str]]:
    def over_hi(cl: Sequence[float]) -> float:
        return np.exp(np.log(np.abs(np.divide(cl, results["cl-none"]["hi"]))).mean())

    yield ["Data", *_CLEANERS.values()]
    for name, first in spectra_of(results).items():
        seeds = [result["restored"] for result in _seeds(results, f"cl-{name}")] or [first]
        yield [LABELS[name], *(_over_seeds([over_hi(one[method]) for one in seeds], ".3g") for method in METHODS)]
