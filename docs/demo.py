"""The whole chain on a small mock survey: `make demo`, or `python docs/demo.py [FOLDER]`.

The survey is two nights of Parkes drift scans in raw counts, with the noise scaled down until the HI can be seen, as in
a far deeper one. The nights are crossed, and the spectrum is corrected for the HI that the reduction loses.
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
from parkes_im.plots.waterfalls import RESTORED, Waterfall, draw_values, find_stretch

SURVEY = {"epochs": 2, "npol": 1, "ncycle": 320, "nchan": 216, "rfi": 0.2, "noisescale": 0.03}
MAPS = {"width": 4, "deltaell": 80, "lmax": 560}


def run(name, **parameters):
    """Call a task, and say how long it took."""
    start = time.perf_counter()
    summary = getattr(tasks, name)(**parameters, overwrite=True)
    print(f"{name:16} {Path(parameters['outfile']).name:24} {time.perf_counter() - start:5.1f} s", flush=True)
    return summary


def reduce_mock(work):
    """The first night task by task, with a model fine-tuned on it; then the whole survey with `reduce`."""
    run("simulate", outfile=work / "raw.sdfits", truth="hi", **SURVEY)
    run("flagdata_sigma", infile=work / "raw.1.sdfits", outfile=work / "flagged.sdfits")
    run("extract_patches", infiles=work / "flagged.sdfits", outfile=work / "patches.h5", size=128)
    model = work / "tuned.safetensors"
    run("train_inpaint", infiles=work / "patches.h5", outfile=model, init="default", niter=10, nvalid=8)
    run("inpaint_spectra", infile=work / "flagged.sdfits", outfile=work / "restored.sdfits", model=model)
    chain = {"model": model, "split": "day", "nmocks": 20, "keepwork": False}
    run("reduce", infiles=sorted(work.glob("raw.?.sdfits")), outfile=work / "survey", **chain, **MAPS)
    run("imaging_cl", infiles=work / "raw.hi.1.sdfits", outfile=work / "true", like=work / "survey.cube.fits", **MAPS)


def draw_waterfalls(panels, work):
    raw, flagged, restored = (
        Waterfall.of(next(blocks([work / f"{name}.sdfits"]))[1]) for name in ("raw.1", "flagged", "restored")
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
    """The channel that lost the median share of its data."""
    names = {"survey": "The sky", "survey.clean": "Cleaned", "true": "True HI"}
    cubes = {name: read_cube(work / f"{name}.cube.fits") for name in names}
    depth = cubes["survey"].measured.sum(1)
    channel = int(np.argsort(depth)[depth.size // 2])
    for axes, (name, cube) in zip(panels, cubes.items(), strict=True):
        limit = 3e3 * np.nanstd(cubes["survey" if name == "survey" else "true"].data[channel])
        draw_map(axes, cube.with_data(1e3 * cube.data), channel)
        image = axes.images[0]
        image.set(cmap="RdBu_r", clim=(-limit, limit))
        image.colorbar.set_label(f"mK at {cube.freq[channel] / 1e6:.1f} MHz" if name == "true" else "")
        axes.set(title=names[name], aspect="auto")


def draw_spectra(axes, found, true):
    draw_cl(axes, true["ELL"], true["CL"], None, "K**2", label="True HI", color="black", marker="", linestyle="-")
    draw_cl(axes, found["ELL"], found["CL"], found["CL_ERR"], "K**2", label="Recovered", color=RESTORED, zorder=3)
    left = found["CL"] * found["TRANSFER"]
    draw_cl(axes, found["ELL"], left, None, "K**2", label="Before correction", color="0.6", marker="", linestyle="--")
    axes.set_title("Night 1 x night 2")
    axes.legend(frameon=False)


def show(work, picture):
    found, true = (fits.getdata(work / f"{name}.cl.fits", "CL", memmap=False) for name in ("survey", "true"))
    figure = Figure((14, 6.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[2.7, 1])
    rows = left.subplots(2, 3, sharey="row")
    draw_waterfalls(rows[0], work)
    draw_maps(rows[1], work)
    for axes in rows[:, 1:].flat:
        axes.set_ylabel("")
    draw_spectra(right.subplots(), found, true)
    figure.savefig(picture, dpi=90)
    print("\nC_l over the true HI's:")
    for band, truth in zip(found, true["CL"], strict=True):
        print(f"  l = {band['ELL']:3.0f}  {band['CL'] / truth:5.2f} +/- {band['CL_ERR'] / truth:.2f}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        reduce_mock(work)
        show(work, work / "demo.png")
        print("\nResults:")
        for kept in "restored.sdfits", "survey.clean.cube.fits", "survey.cl.fits", "survey.html", "demo.png":
            print(" ", (work / kept).replace(folder / kept))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
