"""Pass many simulated skies through the whole chain, and compare what comes out with the HI that went in.

python docs/validation.py FOLDER [--skies 30]    prints the tables of validation.md and draws validation.png

Each sky's spectra, cubes and results are kept in FOLDER, so a run can be stopped, resumed or lengthened.
"""

import argparse
import json
import logging
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import fft, stats

import parkes_im as pim
from parkes_im.cosmology import CRIME, hi_bias, hi_density, redshift
from parkes_im.power.transfer import apply_transfer
from parkes_im.simulation.hydrogen import Hydrogen
from parkes_im.simulation.patch import Beam, Patch, multipoles
from parkes_im.tasks import signal_loss, simulate

# With the noise lowered and not the HI raised, foregrounds and ripples are as far above the HI as they really are.
SURVEY = {
    "epochs": 2,
    "nbeam": 12,
    "nscan": 2,
    "ncycle": 320,
    "npol": 1,
    "nchan": 108,
    "band": "790MHz,830MHz",
    "noisescale": 0.12,
    "workers": 1,
}
GALAXIES = 2e-3
MAPS = {"width": 2, "split": "day", "workers": 1}
BANDS = {"deltaell": 96, "lmax": 385}
SHELLS = {"kmin": 0.05, "kmax": 0.3, "nbins": 4, "cosmology": "CRIME"}
NMOCKS, BOXES = 10, 24
HALVES, CROSS, TILTED = "half x half", "HI x galaxies", "HI x galaxies, tilted mocks"
NAMES = {"cl": "C_l", "pk": "P(k)", "stack": "stack"}
REDSHIFT = redshift(np.array(810e6))
BIAS = float(hi_bias(REDSHIFT))
MODEL = {"cosmology": "CRIME", "galbias": BIAS}
K_EDGES, MU_EDGES = np.r_[0, np.geomspace(0.03, 4, 36)], np.array([0, 0.25, 0.5, 0.65, 0.8, 0.9, 0.96, 0.99, 1])


def cell_of(k_perp, k_par):
    k = np.maximum(np.hypot(k_perp, k_par), 1e-4)
    row, column = np.searchsorted(K_EDGES[1:], k), np.searchsorted(MU_EDGES[1:-1], np.abs(k_par) / k)
    return k, row * (MU_EDGES.size - 1) + column


def measure_boxes():
    """[box, cell]: the spectrum of the simulator's HI in whole boxes, over today's linear one, in cells of k and mu."""
    patch, ratios = Patch.around(np.array([0, 10.0]), np.array([-5, 5.0]), Beam(0.4, 8e8)), []
    for seed in range(BOXES):
        box = Hydrogen.draw(np.random.default_rng(seed), patch, (770e6, 850e6))
        taper, depth = np.sqrt(np.hanning(len(box.overdensity))), box.distance[1] - box.distance[0]
        modes = fft.rfftn(box.overdensity * (taper / np.sqrt(np.mean(taper**2))).astype("f4")[:, None, None])
        down, across = multipoles(modes.shape[1:], box.cell)
        if not seed:
            k, cell = cell_of(
                np.hypot(down[:, None], across), 2 * np.pi * fft.fftfreq(len(modes), depth)[:, None, None]
            )
            linear = np.bincount(cell.ravel(), CRIME.linear_power(k).ravel(), K_EDGES.size * MU_EDGES.size)
        power = np.bincount(cell.ravel(), np.abs(modes.ravel()) ** 2, linear.size)
        ratios.append(power * depth * box.cell**2 / box.overdensity.size / np.where(linear > 0, linear, np.inf))
    return np.array(ratios)


def expectation(result, ratio):
    """[bin]: the mean over all skies of the HI's own C_l or P(k), from its spectrum and the windows."""

    def spectrum(k_perp, k_par):
        k, cell = cell_of(k_perp, k_par)
        return ratio[cell] * CRIME.linear_power(k)

    fit = pim.fit(result, cosmology="CRIME", matter=spectrum, rsd=False)
    return fit.model / fit.scale * hi_density(fit.redshift) ** (1 if result.estimator == "galaxies" else 2)


def statistics(sides, randoms, kparmin=None):
    found = {
        "cl": pim.measure(*sides, randoms=randoms, workers=1, **BANDS),
        "pk": pim.power_spectrum(*sides, randoms=randoms, kparmin=kparmin, **SHELLS),
    }
    return found | ({"stack": pim.stack(*sides, randoms)} if randoms else {})


def reduced(folder, name):
    """The cleaned map and its halves."""
    paths = [folder / f"{name}.{part}clean.fits" for part in ("", "half1.", "half2.")]
    if not paths[-1].exists():
        nights = [pim.read_spectra(path) for path in sorted(folder.glob(f"{name}.?.sdfits"))]
        for step in (pim.flag, partial(pim.restore, check="none"), pim.calibrate):
            nights = [step(night, workers=1) for night in nights]
        maps = pim.grid(nights, **MAPS)
        for cube, path in zip([pim.clean(maps.sphere), *pim.clean(maps.halves)], paths, strict=True):
            pim.write(cube, path, overwrite=True)
    whole, *halves = map(pim.read_cube, paths)
    return whole, halves


def amplitude_weights(result):
    """[bin]: those by which the stack's peak, or the default fit over the value put in, is a sum over the values."""
    if result.kind == "stack":
        return result.line
    fit, weights = pim.fit(result, **MODEL), np.zeros(result.values.size)
    weights[fit.used] = np.linalg.solve(result.gaussian[np.ix_(fit.used, fit.used)], fit.model[fit.used])
    put_in = (hi_density(fit.redshift) * hi_bias(fit.redshift)) ** (1 if result.estimator == "galaxies" else 2)
    return weights * fit.scale / (weights[fit.used] @ fit.model[fit.used]) / put_in


def significance(result):
    return (result if result.kind == "stack" else pim.fit(result, **MODEL)).significance


def run(folder, seed, ratio):
    """One sky's results, beside those of its HI alone and those of the same noise and RFI without HI."""
    folder.mkdir(exist_ok=True)
    for name, content in {"sky": {"galaxies": GALAXIES, "truth": "hi"}, "empty": {"hi": False, "truth": "cl"}}.items():
        if not (folder / f"{name}.truth.fits").exists():
            simulate(folder / f"{name}.sdfits", seed=seed, **content, **SURVEY)
    files = {"cross": folder / "sky.galaxies.fits", "randoms": folder / "sky.randoms.fits"}
    galaxies, randoms = (pim.read_catalogue(path) for path in files.values())
    alone = pim.grid([pim.read_spectra(path) for path in sorted(folder.glob("sky.hi.?.sdfits"))], **MAPS)
    maps = reduced(folder, "sky"), (alone.sphere, alone.halves), reduced(folder, "empty")
    crossed = [statistics((whole, galaxies), randoms) for whole, _ in maps]
    # The HI alone has not been cleaned, so it must be given the cut that cleaned halves get by default.
    kparmin = pim.power_spectrum(*maps[0][1], **SHELLS).recipe["power_spectrum"]["kparmin"]
    halved = [statistics(halves, None, kparmin) for _, halves in maps]
    # The product of one half's noise with the other's HI is zero on average, and is taken off like the noise itself.
    mixed = [
        statistics((noise, replace(hi, scans=())), None, kparmin)
        for noise, hi in zip(maps[2][1], alone.halves[::-1], strict=True)
    ]

    rows, raw = [], sorted(folder.glob("sky.?.sdfits"))
    for number, (pair, options) in enumerate({HALVES: {}, CROSS: files, TILTED: files | {"tilt": 0.5}}.items()):
        if not (path := folder / f"loss{number}.fits").exists():
            chain = {"nmocks": NMOCKS, "seed": seed, "workdir": folder / "sky.work", "check": "none", **options}
            signal_loss(raw, path, **chain, **MAPS, **BANDS, **SHELLS)
        transfers, (measured, true, without) = pim.read_transfer(path), crossed if options else halved
        for kind, plain in measured.items():
            result = apply_transfer(plain, transfers)
            noise = without[kind].values + sum(each[kind].values for each in mixed if not options)
            found = {
                "values": result.values, "covariance": result.covariance, "transfer": result.transfer,
                "weights": amplitude_weights(result), "true": true[kind].values,
                "expected": true[kind].values if kind == "stack" else expectation(result, ratio),
                "noise": apply_transfer(plain.revised(noise, plain.covariance), transfers).values,
                "significance": significance(without[kind]), "detection": significance(result),
                "unflagged": transfers[0].unflagged, "tilt": transfers[0].tilt, "tilt_err": transfers[0].tilt_err,
            }  # fmt: skip
            rows.append({"pair": pair, "kind": kind} | {name: np.array(x).tolist() for name, x in found.items()})
    whole, halves = maps[2]
    tests = pim.null_tests(whole, galaxies, splits=halves, randoms=randoms, statistics="all", **BANDS, **SHELLS)
    return {"statistics": rows, "nulls": [test.summary() for test in tests]}


def collected(skies, pair, kind):
    """Each result as an array [sky, ...]."""
    rows = [row for sky in skies for row in sky["statistics"] if (row["pair"], row["kind"]) == (pair, kind)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def judged(found, weights):
    """Figures, with their errors, of a weighted sum over bins.

    `chain` is the result over that of the same sky's HI alone, which is free of most of the sample variance. Taking
    off the result for the same noise frees it of most of that too; whether those results are zero is tested apart.
    `model` is the mean of the HI alone over all skies, with what the weights gain by following each sky.
    """
    weights = np.where(np.isfinite(found["values"]), weights, 0)
    used = weights.any(1)
    values, noise, true, expected = (np.nan_to_num(found[x])[used] for x in ("values", "noise", "true", "expected"))
    weights, covariance = weights[used], np.nan_to_num(found["covariance"])[used]
    results, variance = np.sum(weights * values, 1), np.einsum("sa,sab,sb->s", weights, covariance, weights)

    def chain(some):
        return np.sum((weights * (values - noise))[some]) / np.sum((weights * true)[some])

    def model(some):
        own, chance = weights[some], (true - expected)[some]
        return np.sum(own * (expected[some] + chance - chance.mean(0)), 1).mean()

    figures = {
        "chain": chain,
        "model": model,
        "both": lambda some: chain(some) * model(some),
        "empty": lambda some: np.sum(weights * noise, 1)[some].mean(),
        "plain": lambda some: results[some].mean(),
        "errors": lambda some: np.sqrt(variance[some].mean()) / results[some].std(ddof=1),
        "within": lambda some: np.mean((results[some] - model(some)) ** 2 < 4 * variance[some]),
    }
    draws = np.random.default_rng(0).integers(results.size, size=(500, results.size))
    return {name: np.array([of(slice(None)), np.std([of(some) for some in draws])]) for name, of in figures.items()}


def show(rows, *columns):
    def text(cell):
        if isinstance(cell, np.ndarray):
            return "{:.{digits}f} ± {:.{digits}f}".format(*cell, digits=2 if cell[1] > 0.05 else 3)
        return f"{cell:.2f}" if isinstance(cell, float) else cell

    print(f"\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for row in rows:
        print("| " + " | ".join(map(text, row)) + " |")


def significance_without_cut(folder):
    """Of half x half without HI, taking in the modes that hold what is left of the foregrounds."""
    return significance(pim.power_spectrum(*reduced(folder, "empty")[1], kparmin=0, **SHELLS))


def tabulate(skies, uncut):
    chain, fitted, bands, mocks, empty, nulls = [], [], [], [], [], []
    for pair, (kind, name) in product((CROSS, TILTED, HALVES), NAMES.items()):
        if (pair, kind) == (HALVES, "stack"):
            continue
        found, label = collected(skies, pair, kind), f"{name}, {pair}"
        judge = judged(found, found["weights"])
        chain.append([label, found["detection"].mean(), judge["chain"], judge["errors"], f"{judge['within'][0]:.0%}"])
        if kind != "stack":
            fitted.append([label, judge["model"], judge["both"], judge["empty"], judge["plain"]])
        if pair != TILTED:
            empty.append([label, found["significance"].mean(), found["significance"].std(ddof=1)])
        if kind != "cl":
            continue
        tilt, err, kept = found["tilt"], found["tilt_err"], found["unflagged"]
        mocks.append([pair, tilt.mean(), tilt.std(ddof=1), err.mean(), f"{kept.mean():.3f}"])
        for band, weights in enumerate(np.eye(found["values"].shape[1])):
            judge, low = judged(found, weights), 2 + band * BANDS["deltaell"]
            span, kept = f"{low}-{low + BANDS['deltaell'] - 1}", np.nanmean(found["transfer"][:, band])
            bands.append([pair, span, kept, judge["chain"], judge["errors"]])
    empty.append([f"P(k), {HALVES}, `kparmin=0`", np.mean(uncut), np.std(uncut, ddof=1)])
    tests = [test for sky in skies for test in sky["nulls"]]
    for kind, name in dict.fromkeys((test["kind"], test["name"]) for test in tests):
        own = [test for test in tests if (test["kind"], test["name"]) == (kind, name)]
        chance = np.array([test["probability"] for test in own])
        figures = np.mean([test["chi2"] / test["dof"] for test in own]), f"{np.sum(chance < 0.05)} of {chance.size}"
        nulls.append([name, NAMES[kind], *figures, stats.kstest(chance, "uniform").pvalue])
    show(chain, "Amplitude of", "Significance", "Result / HI alone", "Errors / scatter", "Within two errors")
    show(fitted, "Fit of", "HI alone / put in", "Result / put in", "Without HI / put in", "Plain mean / put in")
    show(bands, "C_l of", "l", "T", "Result / HI alone", "Errors / scatter")
    show(mocks, "Mocks of", "Fitted tilt", "Its scatter", "Its error", "Flagger's factor")
    show(empty, "Without HI", "Mean significance", "Its scatter")
    show(nulls, "Null test", "Of", "Mean χ² / bins", "Probabilities under 0.05", "KS probability")


def draw(skies, path):
    figure = Figure((14, 4.2), layout="constrained")
    *spectra, nulls = figure.subplots(1, 3)
    for axes, pair in zip(spectra, (HALVES, CROSS), strict=True):
        found = collected(skies, pair, "cl")
        truth = found["expected"].mean(0)
        ell = 1.5 + BANDS["deltaell"] * (np.arange(truth.size) + 0.5)
        axes.axhline(1, color="0.3", linewidth=1)
        aside = ell + np.linspace(-20, 20, len(skies))[:, None]
        axes.plot(aside.ravel(), (found["values"] / truth).ravel(), ".", color="0.7", label="each sky")
        mean, err = np.transpose([judged(found, weights)["chain"] for weights in np.eye(truth.size)])
        axes.errorbar(ell, mean, err, fmt="o", color="C0", label="mean, over the HI alone")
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
    if not (boxes := options.folder / "boxes.npy").exists():
        np.save(boxes, measure_boxes())
    for seed in range(1, options.skies + 1):
        if not (path := options.folder / f"sky{seed}.json").exists():
            path.write_text(json.dumps(run(options.folder / f"sky{seed}", seed, np.load(boxes).mean(0))))
        skies.append(json.loads(path.read_text()))
    tabulate(skies, [significance_without_cut(options.folder / f"sky{n + 1}") for n in range(len(skies))])
    draw(skies, Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
