"""The whole chain on a small mock survey: `make demo`, or `python docs/demo.py [FOLDER]`.

The survey is an hour of Parkes drift scans, with the noise scaled down until the HI can be seen, as in a far deeper
one. The same reduction is run with restoration, without it, and on a copy that never had any RFI. The spectra are
auto-spectra as they come: they hold the noise and any RFI that was missed, and lack the HI that went with the flags
and the foregrounds. docs/validation.md corrects for these.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from matplotlib.figure import Figure

from parkes_im import tasks
from parkes_im.formats.cubes import read_cube
from parkes_im.pipeline.stream import blocks
from parkes_im.plots.bandpowers import draw_cl
from parkes_im.plots.maps import draw_map
from parkes_im.plots.waterfalls import FLAGGED, RESTORED, Waterfall, draw_values, find_stretch

SURVEY = {"npol": 1, "ncycle": 320, "nchan": 216, "rfi": 0.2, "noisescale": 0.014, "standingwaves": False}
WIDTH = 4  # channels averaged into each map
NMODES = 3  # this mock has two bright modes, and each further one costs HI
BANDS = {"deltaell": 80, "lmax": 560}
CASES = {
    "unrestored": {"label": "Without restoration", "color": FLAGGED},
    "restored": {"label": "With restoration", "color": RESTORED, "zorder": 3},
    "ideal": {"label": "Same data with no RFI", "color": "0.5", "marker": "", "linestyle": "--"},
    "true": {"label": "True HI", "color": "black", "marker": "", "linestyle": "-"},
}


def run(name, **parameters):
    """Call a task, and say how long it took."""
    start = time.perf_counter()
    summary = getattr(tasks, name)(**parameters, overwrite=True)
    print(f"{name:16} {Path(parameters['outfile']).name:24} {time.perf_counter() - start:5.1f} s", flush=True)
    return summary


def measure(spectra, prefix):
    """Calibrate, grid, clean the cube and measure its C_l."""
    run("bandpass", infile=spectra, outfile=f"{prefix}.kelvin.sdfits")
    run("imaging_cl", infiles=f"{prefix}.kelvin.sdfits", outfile=f"{prefix}.sky", width=WIDTH, **BANDS)
    run("fgremove", infile=f"{prefix}.sky.cube.fits", outfile=f"{prefix}.cube.fits", nmodes=NMODES)
    run("imaging_cl", infiles=f"{prefix}.cube.fits", outfile=prefix, **BANDS)


def reduce_mock(work):
    run("simulate", outfile=work / "raw.sdfits", **SURVEY)
    run("flagdata_sigma", infile=work / "raw.sdfits", outfile=work / "flagged.sdfits")
    run("extract_patches", infiles=work / "flagged.sdfits", outfile=work / "patches.h5", size=128)
    model = work / "tuned.safetensors"
    run("train_inpaint", infiles=work / "patches.h5", outfile=model, init="default", niter=10, nvalid=8)
    run("inpaint_spectra", infile=work / "flagged.sdfits", outfile=work / "restored.sdfits", model=model)
    measure(work / "restored.sdfits", work / "restored")
    measure(work / "flagged.sdfits", work / "unrestored")
    measure(work / "raw.clean.sdfits", work / "ideal")
    run("imaging_cl", infiles=work / "raw.hi.sdfits", outfile=work / "true", width=WIDTH, **BANDS)


def draw_waterfalls(panels, work):
    raw, flagged, restored = (
        Waterfall.of(next(blocks([work / f"{name}.sdfits"]))[1]) for name in ("raw", "flagged", "restored")
    )
    stretch = find_stretch(restored, "both")
    draw_values(panels[0], raw, stretch)
    draw_values(panels[1], flagged, stretch)
    image = draw_values(panels[2], restored, stretch)
    panels[2].figure.colorbar(image, cax=panels[2].inset_axes((1.03, 0, 0.04, 1)), label=stretch.label)
    titles = "One beam, with RFI", f"Flagged ({flagged.share(flagged.flagged):.0%})", "Restored"
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="frequency (MHz)")


def draw_maps(panels, work):
    """The channel that lost the median share of its data, on one colour scale."""
    cubes = {name: read_cube(work / f"{name}.cube.fits") for name in ("true", "unrestored", "restored")}
    depth = cubes["restored"].measured.sum(1)
    channel = int(np.argsort(depth)[depth.size // 2])
    limit = 3e3 * np.nanstd(cubes["true"].data[channel])
    for axes, (name, cube) in zip(panels, cubes.items(), strict=True):
        shrink = 100 if name == "unrestored" else 1
        draw_map(axes, cube.with_data(1e3 * cube.data / shrink), channel)
        image = axes.images[0]
        image.set(cmap="RdBu_r", clim=(-limit, limit))
        image.colorbar.set_label(f"mK at {cube.freq[channel] / 1e6:.1f} MHz")
        image.colorbar.ax.set_visible(axes is panels[-1])
        axes.set(title=CASES[name]["label"] + f", \u00f7 {shrink}" * (shrink > 1), aspect="auto")


def draw_spectra(axes, spectra):
    for name, table in spectra.items():
        errors = None if "linestyle" in CASES[name] else table["CL_ERR"]
        draw_cl(axes, table["ELL"], table["CL"], errors, "K**2", **CASES[name])
    axes.set_title(f"Power left after removing {NMODES} modes")
    axes.legend(frameon=False)


def show(work, picture):
    spectra = {name: fits.getdata(work / f"{name}.cl.fits", "CL", memmap=False) for name in CASES}
    figure = Figure((14, 6.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[2.7, 1])
    rows = left.subplots(2, 3, sharey="row")
    draw_waterfalls(rows[0], work)
    draw_maps(rows[1], work)
    for axes in rows[:, 1:].flat:
        axes.set_ylabel("")
    draw_spectra(right.subplots(), spectra)
    figure.savefig(picture, dpi=90)
    print("\nC_l over the true HI's, in each band:")
    for name, table in spectra.items():
        ratios = "".join(f"{ratio:9.2f}" for ratio in table["CL"] / spectra["true"]["CL"])
        print(f"  {CASES[name]['label']:22}{ratios}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        reduce_mock(work)
        show(work, work / "demo.png")
        print("\nResults:")
        for kept in "restored.sdfits", "restored.cube.fits", "restored.cl.fits", "demo.png":
            print(" ", (work / kept).replace(folder / kept))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
