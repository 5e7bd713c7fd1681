"""Experiments on patches of waterfalls: how good the fills are, and the RMS that cleaning leaves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from parkes_im.experiments.data import filled_cases, patches, quartiles
from parkes_im.experiments.design import MODE_SWEEP, Scale
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.stage import Clean, summarise
from parkes_im.parallel import ordered_map
from parkes_im.restoration.measures import paper_measures
from parkes_im.restoration.selfcheck import Fill
from parkes_im.scan import Floats, Mask, Scan, make_scan

SMOOTHING = 2.0  # samples: the sigma of the Gaussian that parts an error from its texture
SAMPLES = ("rms", "rms_measured")
CLEANERS = {"poly": Cleaner("poly"), "ica": Cleaner("ica", nmodes=4)} | {
    f"svd{n}": Cleaner("svd", nmodes=n) for n in MODE_SWEEP
}


def score_fills(scale: Scale, fill: Fill, drifting: bool = False) -> tuple[dict[str, Any], Floats]:
    """The paper's measures, and the RMS error against the noise-free truth in units of the noise (Figs 4 and 8).

    Also gives one patch as [measured, filled] (Figs 3 and 9).
    """
    fractions: list[float] = []
    rows, example = [], np.empty(0)
    for case, filled, restored in filled_cases(scale, fill, drifting):
        wrong = np.where(restored, filled - case.truth, 0) / case.noise
        total, share = (gaussian_filter(values.astype(float), SMOOTHING) for values in (wrong, restored))
        errors = {"error": wrong, "smooth_error": total / np.where(restored, share, 1)}
        for square, fraction in patches(case.flagged, scale.patch):
            measures = paper_measures(filled[square], ~case.flagged[square], restored[square])
            inside = {name: error[square][restored[square]] for name, error in errors.items()}
            rms = {name: np.sqrt(np.mean(error**2)) if error.size else np.nan for name, error in inside.items()}
            rows.append(measures._asdict() | rms)
            if all(abs(fraction - 0.25) < abs(other - 0.25) for other in fractions):
                known = ~case.flagged, ~case.flagged | restored
                example = np.stack([np.where(mask, filled, np.nan)[square] for mask in known])
            fractions.append(fraction)
    scores = {name: quartiles(np.array([row[name] for row in rows]), np.array(fractions)) for name in rows[0]}
    return {"patches": len(rows), **scores}, example


def residual_rms(scale: Scale, fill: Fill | None, workers: int = 1) -> dict[str, Any]:
    """The RMS in mK after each cleaner, over all samples and over measured ones, for each data set (Figs 5 to 7)."""
    rng = np.random.default_rng(scale.seed)

    def chosen() -> Iterator[tuple[float, dict[str, Scan]]]:
        for case, filled, restored in filled_cases(scale, fill):
            squares = list(patches(case.flagged, scale.patch))
            for number in rng.permutation(len(squares))[: scale.rms_patches]:
                square, fraction = squares[number]
                if fill:
                    dead = np.broadcast_to(case.flagged.all(0), case.flagged.shape)
                    yield fraction, _restored_sets(*(part[square] for part in (filled, case.flagged, restored, dead)))
                else:
                    data = case.data[square]
                    yield fraction, {"unrestored": make_scan(data, case.flagged[square]), "unflagged": make_scan(data)}

    fractions, rows = zip(*ordered_map(lambda job: (job[0], _cleaned(job[1])), chosen(), workers), strict=True)
    result: dict[str, Any] = {"patches": len(rows)}
    for name, method, samples in rows[0]:
        values = np.array([row[name, method, samples] for row in rows])
        result.setdefault(name, {}).setdefault(method, {})[samples] = quartiles(values, np.array(fractions))
    return result


def _restored_sets(filled: Floats, flagged: Mask, restored: Mask, dead: Mask) -> dict[str, Scan]:
    """As for `inpaint_spectra restore=`, channels are those flagged throughout the scan, and the rest are outliers."""
    used = {"outliers": restored & ~dead, "channels": restored & dead, "both": restored}
    return {name: make_scan(filled, flagged & ~marks, marks) for name, marks in used.items()}


def _cleaned(data_sets: dict[str, Scan]) -> dict[tuple[str, str, str], float]:
    summaries = {
        (name, method): summarise([Clean(cleaner)(patch)[1]])
        for name, patch in data_sets.items()
        for method, cleaner in CLEANERS.items()
    }
    return {(*key, samples): 1e3 * summary[samples] for key, summary in summaries.items() for samples in SAMPLES}
