"""Pass simulated surveys through the whole chain, and compare what comes out with the HI that went in.

python docs/validation.py    prints the table of validation.md and draws validation.png
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from parkes_im.tasks import imaging_cl, reduce, signal_loss, simulate

HI_SCALE = 50
SURVEY = {"epochs": 2, "npol": 1, "hiscale": HI_SCALE, "galaxies": 2e-3, "truth": "hi"}
NO_SKY = {"hi": False, "foregrounds": False, "galaxies": 0}
# With the noise lowered in place of the HI raised, foregrounds and drifts are as far above the HI as they really are.
DEEP = {"hi": False, "galaxies": 0, "noisescale": 1 / HI_SCALE, "flagrfi": True}
SEEDS = {0.2: 1, 0.4: 2}  # by share of RFI
MAPS = {"width": 20, "deltaell": 96, "lmax": 481}
CHAIN = {"check": "none", **MAPS}
CHAINS = {"restored": [], "not restored": ["restore"]}
HALVES, GALAXIES, NOISE, FOREGROUNDS = "half x half", "HI x galaxies", "noise alone", "foregrounds alone"
EXPECTED = {HALVES: 1, GALAXIES: 1, NOISE: 0, FOREGROUNDS: 0}


class Result(NamedTuple):
    """Bandpowers over those of the input HI."""

    ell: np.ndarray
    ratio: np.ndarray
    err: np.ndarray
    transfer: np.ndarray

    @classmethod
    def of(cls, measured, truth, factor=1):
        def column(summary, name):
            return np.array([band.get(name, 1) for band in summary["bands"]], float)

        ell = (column(truth, "ell_min") + column(truth, "ell_max")) / 2
        ratios = (factor * column(measured, name) / column(truth, "cl") for name in ("cl", "cl_err"))
        return cls(ell, *ratios, column(measured, "transfer"))

    def verdict(self, expected):
        """The inverse-variance mean of the bands, and chi-squared about `expected`."""
        known = np.isfinite(self.ratio)
        ratio, weight = self.ratio[known], self.err[known] ** -2
        if not known.any():
            return "no band left | "
        mean, chi2 = np.average(ratio, weights=weight), weight @ (ratio - expected) ** 2
        err = weight.sum() ** -0.5
        digits = 3 if err < 1 else 0
        return f"{mean:z.{digits}f} ± {err:.{digits}f} | {chi2:.1f} / {known.sum()}"


def run(folder, rfi, nmocks):
    """The results of one survey, by spectrum and chain."""
    sky, noise, deep = (
        simulate(folder / f"{name}.sdfits", **SURVEY | changes, rfi=rfi, seed=SEEDS[rfi])["outfiles"]
        for name, changes in (("sky", {}), ("noise", NO_SKY), ("deep", DEEP))
    )
    estimators = {
        HALVES: {"split": "day"},
        GALAXIES: {"cross": folder / "sky.galaxies.fits", "randoms": folder / "sky.randoms.fits"},
    }
    out, results = {"outfile": folder / "result", "overwrite": True}, {}
    for spectrum, estimator in estimators.items():
        truth = imaging_cl(sorted(folder.glob("sky.hi.*")), **estimator, **MAPS, **out)
        for name, skip in CHAINS.items():
            chain = {"skip": skip, "workdir": folder / f"{name}.work", **estimator, **CHAIN}
            loss = signal_loss(sky, folder / f"{name} {spectrum}.fits", nmocks=nmocks, amplitude=HI_SCALE, **chain)
            results[spectrum, name] = Result.of(reduce(sky, transfer=loss["outfile"], **chain, **out), truth)
            if spectrum == HALVES:
                chain["workdir"] = folder / "null.work"
                results[NOISE, name] = Result.of(reduce(noise, **chain, **out), truth)
                leak = reduce(deep, **chain | {"skip": [*skip, "flag"]}, **out)
                results[FOREGROUNDS, name] = Result.of(leak, truth, HI_SCALE**2)
    return results


def tabulate(results):
    print("| Spectrum | RFI | Restored | χ² / bands | Not restored | χ² / bands |\n" + "|---" * 6 + "|")
    for spectrum, expected in EXPECTED.items():
        for rfi, found in results.items():
            verdicts = " | ".join(found[spectrum, name].verdict(expected) for name in CHAINS)
            print(f"| {spectrum} | {rfi:.0%} | {verdicts} |")


def draw(results, path):
    figure = Figure((14, 6.5), layout="constrained")
    for row, name in zip(figure.subplots(len(CHAINS), len(EXPECTED), sharex=True), CHAINS, strict=True):
        for axes, (spectrum, expected) in zip(row, EXPECTED.items(), strict=True):
            axes.axhspan(expected - 0.1, expected + 0.1, color="0.88", label="±10% of the input")
            axes.axhline(expected, color="0.3", linewidth=1)
            for number, (rfi, found) in enumerate(results.items()):
                result, colour = found[spectrum, name], f"C{number}"
                ell = result.ell + 14 * number - 7
                axes.errorbar(ell, result.ratio, result.err, fmt="o", color=colour, label=f"{rfi:.0%} RFI")
                if name == "restored" and expected:
                    style = {"color": colour, "markerfacecolor": "none", "label": "before dividing by T" * number}
                    axes.plot(ell, result.ratio * result.transfer, "s", **style)
                    axes.set_ylim(0, 2)
            axes.set_title(f"{spectrum}, {name}".replace(" x ", " \u00d7 "))
        row[0].set_ylabel("C\u2113 / input C\u2113")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), ncols=4, loc="outside upper center")
    figure.supxlabel("multipole \u2113", fontsize="medium")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nmocks", type=int, default=3)
    nmocks, results = parser.parse_args().nmocks, {}
    for rfi in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            results[rfi] = run(Path(folder), rfi, nmocks)
    tabulate(results)
    draw(results, Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
