"""The cleaners side by side, on the surveys and by the measures of efficiency.py.

python tests/benchmarks/cleaners.py [SURVEY ...] [seed=N] [folder=PATH]

Each survey is observed twice, with its RFI truly flagged, and the maps of the two days are cleaned as a pair. The
figures are those of their mean. Maps that `folder` already holds are used again.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from efficiency import SIGNAL, SURVEYS, WIDTH, Modes, figures, on_grid, radiometer_variance, sample

from parkes_im import tasks
from parkes_im.foregrounds.cubes import clean_cubes
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.formats.cubes import read_cube, write_cube
from parkes_im.formats.spectra import create
from parkes_im.simulation.mock import Mock

CLEANERS = {
    "svd": CleanSettings("svd"),
    "svd masksources=false": CleanSettings("svd", masksources=False),
    "svd nmodes=4 masksources=false": CleanSettings("svd", nmodes=4, masksources=False),
    "pairsvd": CleanSettings("pairsvd"),
    "mpca": CleanSettings("mpca"),
}


def make_maps(survey, hydrogen, scale, folder):
    """Of the HI alone, and of each day's raw spectra with and without it."""
    folder.mkdir(parents=True)
    imaging = {"width": WIDTH, "outframe": "native", "beamfwhm": f"{survey.beam_fwhm}deg", "workers": 1}
    create(folder / "hi.sdfits", hydrogen, marks=False)
    tasks.imaging_cl(folder / "hi.sdfits", folder / "hi", **imaging)
    for hi in (False, True):
        mock, days = (
            Mock(replace(survey, hi=hi, hi_scale=scale, flag_rfi=True)),
            [folder / f"{hi}{day}.sdfits" for day in (1, 2)],
        )
        for epoch, path in enumerate(days):
            create(path, mock.scans(epoch))
        tasks.reduce(days, folder / f"{hi}", split="day", skip="flag,restore,clean", keepwork=False, **imaging)


def compare(survey, folder):
    """For each cleaner: its depth without and with HI, its efficiency, the amplitude kept and the worst mode."""
    mock, modes = Mock(survey), Modes(survey)
    variance, hydrogen = radiometer_variance(mock) / 2, list(mock.scans(0, "hi"))
    true = on_grid(survey, [scan.data[:, 0] for scan in hydrogen])
    true = true.reshape(*true.shape[:2], -1, WIDTH).mean(axis=-1, dtype=float)
    scale = SIGNAL * np.sqrt(variance * modes.counts[0, 0] / modes.power(true)[0].mean())
    if not folder.exists():
        make_maps(survey, hydrogen, scale, folder)
    truth = scale * true, scale * sample(folder / "hi.healpix.fits", survey)
    for name, settings in CLEANERS.items():
        maps, depths = [], []
        for hi in (False, True):
            cleaned = clean_cubes([read_cube(folder / f"{hi}.half{n}.healpix.fits") for n in (1, 2)], settings)
            first, second = (each.cube for each in cleaned)
            share = second.measured / (first.measured + second.measured).clip(1e-30)
            write_cube(folder / "mean.fits", first.with_data(first.data + share * (second.data - first.data)))
            maps.append(sample(folder / "mean.fits", survey))
            depths.append("+".join(str(n) for key, n in cleaned[0].summary.items() if key.endswith("modes")))
        yield name, ", ".join(depths), *figures(modes, variance, *truth, *maps)


def main(*words):
    given = dict(word.split("=", 1) for word in words if "=" in word)
    print("| Survey | Cleaner | Modes | Efficiency | Kept | Worst mode |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in [word for word in words if "=" not in word] or SURVEYS:
            survey = replace(SURVEYS[name], epochs=2, seed=100 * int(given.get("seed", 0)) + list(SURVEYS).index(name))
            for row in compare(survey, Path(given.get("folder", scratch), f"{name}{survey.seed}")):
                print("| {} | {} | {} | {:.2f} | {:.2f} | {:.1f} |".format(name, *row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
