"""Pass many simulated skies through the whole chain, and compare what comes out with the HI that went in.

python docs/validation.py FOLDER [--skies 30]    prints the tables of validation.md and draws validation.png

Each sky's results are kept in FOLDER, so a run can be stopped, resumed or lengthened.
"""

import argparse
import json
import logging
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import parkes_im as pim
from parkes_im.tasks import signal_loss, simulate

# With the noise lowered and not the HI raised, foregrounds and ripples are as far above the HI as they really are.
SURVEY = {
    "epochs": 2,
    "nbeam": 12,
    "nscan": 2,
    "ncycle": 320,
    "npol": 1,
    "nchan": 108,
    "noisescale": 0.12,
    "workers": 1,
}
GALAXIES = 2e-3
MAPS = {"width": 4, "split": "day", "workers": 1}
BANDS = {"deltaell": 96, "lmax": 385}
SHELLS = {"kmin": 0.05, "kmax": 0.3, "nbins": 4, "cosmology": "CRIME"}
NMOCKS, TILT, TILTED_SKIES = 10, 0.5, 8
HALVES, CROSS, TILTED = "half x half", "HI x galaxies", "HI x galaxies, tilted mocks"
NAMES = {"cl": "C_l", "pk": "P(k)", "stack": "stack"}


def statistics(sides, randoms=None, transfer=None):
    shared = {"randoms": randoms, "transfer": transfer}
    found = {
        "cl": pim.measure(*sides, workers=1, **shared, **BANDS),
        "pk": pim.power_spectrum(*sides, **shared, **SHELLS),
    }
    return found | ({"stack": pim.stack(*sides, randoms, transfer=transfer)} if randoms else {})


def reduced(paths):
    """The cleaned map and its halves."""
    steps = pim.flag, pim.restore, pim.calibrate
    nights = [pim.read_spectra(path) for path in paths]
    for step in steps:
        nights = [step(night, workers=1) for night in nights]
    maps = pim.grid(nights, **MAPS)
    return pim.clean(maps.sphere), pim.clean(maps.halves)


def amplitude_weights(result):
    """[bin]: those by which the fit, or the stack's peak, is a sum over the values."""
    if result.kind == "stack":
        return result.line
    fit, weights = pim.fit(result, cosmology="CRIME"), np.zeros(result.values.size)
    weights[fit.used] = np.linalg.solve(result.gaussian[np.ix_(fit.used, fit.used)], fit.model[fit.used])
    return weights * fit.scale / (weights[fit.used] @ fit.model[fit.used])


def significance(result):
    return (result if result.kind == "stack" else pim.fit(result, cosmology="CRIME")).significance


def run(folder, seed):
    """One sky's results, beside those of its HI alone and those of the same noise and RFI without HI."""
    simulate(folder / "sky.sdfits", galaxies=GALAXIES, truth="hi", seed=seed, **SURVEY)
    simulate(folder / "empty.sdfits", hi=False, truth="cl", seed=seed, **SURVEY)
    raw, hi, empty = (sorted(folder.glob(f"{name}.?.sdfits")) for name in ("sky", "sky.hi", "empty"))
    files = {"cross": folder / "sky.galaxies.fits", "randoms": folder / "sky.randoms.fits"}
    galaxies, randoms = (pim.read_catalogue(path) for path in files.values())
    alone = pim.grid([pim.read_spectra(path) for path in hi], **MAPS)
    maps = reduced(raw), (alone.sphere, alone.halves), reduced(empty)

    results = {"statistics": [], "nulls": []}
    pairs = {HALVES: {}, CROSS: files} | ({TILTED: files | {"tilt": TILT}} if seed <= TILTED_SKIES else {})
    for pair, options in pairs.items():
        chain = {"nmocks": NMOCKS, "seed": seed, "workdir": folder / "work", "overwrite": True, **options}
        loss = signal_loss(raw, folder / "loss.fits", **chain, **MAPS, **BANDS, **SHELLS)
        sides = [(whole, galaxies) if options else halves for whole, halves in maps]
        corrected = statistics(sides[0], randoms if options else None, loss["outfile"])
        if pair != TILTED:
            true, without = (statistics(each, randoms if options else None) for each in sides[1:])
        for kind, result in corrected.items():
            found = {
                "values": result.values, "covariance": result.covariance, "transfer": result.transfer,
                "weights": amplitude_weights(result), "true": true[kind].values,
                "without": without[kind].values / result.transfer,
            }  # fmt: skip
            found = {name: values.tolist() for name, values in found.items()}
            found |= {"significance": float(significance(without[kind])), "unflagged": loss["unflagged"]}
            results["statistics"].append({"pair": pair, "kind": kind, **found})
    whole, halves = maps[2]
    tests = pim.null_tests(whole, galaxies, splits=halves, randoms=randoms, statistics="all", **BANDS, **SHELLS)
    results["nulls"] = [test.summary() for test in tests]
    return results


def collected(skies, pair, kind):
    """Each result as an array [sky, ...]."""
    rows = [row for sky in skies for row in sky["statistics"] if (row["pair"], row["kind"]) == (pair, kind)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]} if rows else None


def judged(found, weights):
    """A weighted sum over bins: its mean over the truth, the error of that, its errors over its scatter, and the
    share of skies within two errors of the truth.

    The truth is the HI alone, averaged over the skies. Taking off each sky's result without HI removes most of the
    noise from the mean, and whether those results are zero is tested apart.
    """
    values, without, covariance = (np.nan_to_num(found[name]) for name in ("values", "without", "covariance"))
    weights = np.where(np.isfinite(found["values"]), weights, 0)
    skies = np.flatnonzero(weights.any(1))

    def mean(some):
        return np.sum(weights[some] * (values - without)[some]) / (weights[some].sum(0) @ found["true"][some].mean(0))

    resampled = [mean(some) for some in np.random.default_rng(0).choice(skies, (1000, skies.size))]
    truth = weights[skies] @ found["true"][skies].mean(0)
    offset = np.sum(weights * values, 1)[skies] / truth - 1
    err = np.sqrt(np.einsum("sa,sab,sb->s", weights, covariance, weights))[skies] / truth
    return mean(skies), np.std(resampled), np.sqrt(np.mean(err**2)) / offset.std(ddof=1), np.mean(abs(offset) < 2 * err)


def show(rows, *columns):
    print(f"\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for row in rows:
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row) + " |")


def tabulate(skies):
    amplitudes, bands, empty, nulls = [], [], [], []
    for pair, (kind, name) in product((HALVES, CROSS, TILTED), NAMES.items()):
        if not (found := collected(skies, pair, kind)):
            continue
        mean, err, ratio, within = judged(found, found["weights"])
        amplitudes.append(
            [f"{name}, {pair}", str(len(found["values"])), f"{mean:.3f} ± {err:.3f}", ratio, f"{within:.0%}"]
        )
        if pair == TILTED:
            continue
        empty.append([f"{name}, {pair}", found["significance"].mean(), found["significance"].std(ddof=1)])
        for band, weights in enumerate(np.eye(found["values"].shape[1])) if kind == "cl" else ():
            mean, err, ratio, _ = judged(found, weights)
            low, kept = 2 + band * BANDS["deltaell"], np.nanmean(found["transfer"][:, band])
            bands.append([pair, f"{low}-{low + BANDS['deltaell'] - 1}", kept, f"{mean:.3f} ± {err:.3f}", ratio])
    tests = [test for sky in skies for test in sky["nulls"]]
    for kind, name in dict.fromkeys((test["kind"], test["name"]) for test in tests):
        own = [test for test in tests if (test["kind"], test["name"]) == (kind, name)]
        chance = np.array([test["probability"] for test in own])
        figures = np.mean([test["chi2"] / test["dof"] for test in own]), f"{np.sum(chance < 0.05)} of {chance.size}"
        nulls.append([name, NAMES[kind], *figures, stats.kstest(chance, "uniform").pvalue])
    show(amplitudes, "Amplitude of", "Skies", "Result / truth", "Errors / scatter", "Within two errors")
    show(bands, "C_l of", "l", "T", "Result / truth", "Errors / scatter")
    show(empty, "Without HI", "Mean significance", "Its scatter")
    show(nulls, "Null test", "Of", "Mean χ² / bins", "Probabilities under 0.05", "KS probability")
    unflagged = collected(skies, HALVES, "cl")["unflagged"]
    print(f"\nThe flagger's factor in T for {HALVES}: {unflagged.mean():.3f}, with a scatter of {unflagged.std():.3f}")


def draw(skies, path):
    figure = Figure((14, 4.2), layout="constrained")
    *spectra, nulls = figure.subplots(1, 3)
    for axes, pair in zip(spectra, (HALVES, CROSS), strict=True):
        found = collected(skies, pair, "cl")
        truth = found["true"].mean(0)
        ell = 1.5 + BANDS["deltaell"] * (np.arange(truth.size) + 0.5)
        axes.axhline(1, color="0.3", linewidth=1)
        aside = ell + np.linspace(-20, 20, len(skies))[:, None]
        axes.plot(aside.ravel(), (found["values"] / truth).ravel(), ".", color="0.7", label="each sky")
        mean, err = np.transpose([judged(found, weights)[:2] for weights in np.eye(truth.size)])
        axes.errorbar(ell, mean, err, fmt="o", color="C0", label="their mean")
        axes.plot(
            ell, mean * np.nanmean(found["transfer"], 0), "s", color="C1", mfc="none", label="before dividing by T"
        )
        axes.set(xlabel="multipole \u2113", ylabel="C\u2113 / true C\u2113", ylim=(-0.5, 2.5))
        axes.set_title(pair.replace(" x ", " \u00d7 "))
    spectra[1].legend()
    for kind, name in NAMES.items():
        chance = np.sort([test["probability"] for sky in skies for test in sky["nulls"] if test["kind"] == kind])
        nulls.step(chance, np.linspace(0, 1, chance.size), label=name.replace("_l", "\u2113"))
    nulls.plot([0, 1], [0, 1], color="0.3", linewidth=1)
    nulls.set(xlabel="probability", ylabel="share of tests below it", title="Null tests without HI")
    nulls.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--skies", type=int, default=30)
    options, skies = parser.parse_args(), []
    options.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    for seed in range(1, options.skies + 1):
        if not (path := options.folder / f"sky{seed}.json").exists():
            with tempfile.TemporaryDirectory() as scratch:
                path.write_text(json.dumps(run(Path(scratch), seed)))
        skies.append(json.loads(path.read_text()))
    tabulate(skies)
    draw(skies, Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
