"""From files of spectra to maps, and the files that hold maps and their spectrum."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.errors import naming
from parkes_im.formats.bandpowers import write_bandpowers
from parkes_im.formats.cubes import write_cube, write_weights
from parkes_im.formats.spectra import open_spectra
from parkes_im.formats.wavenumbers import amplitude_table
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Accumulator, Maps, WeightedBlock, weigh_scan
from parkes_im.imaging.grids import HealpixGrid
from parkes_im.imaging.plan import Plan
from parkes_im.parallel import ordered_map
from parkes_im.pipeline import stream
from parkes_im.power.amplitude import Amplitude
from parkes_im.power.spectrum import Bandpowers
from parkes_im.provenance import Source, describe
from parkes_im.runtime.progress import progress
from parkes_im.scan import Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import select

SPECTRUM_FILES = ("cl.fits", "png")


def read_sources(paths: Sequence[Path], selection: Selection = stream.EVERYTHING) -> list[Source]:
    """What the headers say of each file's selected data."""
    files = []
    for path in paths:
        with open_spectra(path, join=selection.joinscans) as spectra:
            files.append(describe(path, spectra.layouts, spectra.history))
    with naming(paths[0]):
        picks = iter(select(selection, [layout for file in files for layout in file.layouts]))
    return [
        replace(file, layouts=[piece.layout(layout) for layout in file.layouts for piece in next(picks).pieces()])
        for file in files
    ]


def grid_files(
    plan: Plan, groups: Sequence[Sequence[Path]], selection: Selection = stream.EVERYTHING, workers: int = 0
) -> list[Maps]:
    """The maps of each group of files, in one pass. Only the first group gets WCS images."""
    side_of = {path: number for number, paths in enumerate(groups) for path in paths}
    blocks = ((side_of[path], str(path), scan) for path, scan in stream.blocks(list(side_of), selection))
    return grid_scans(plan, [str(paths[0]) for paths in groups], blocks, workers)


def grid_scans(plan: Plan, sides: Sequence[str], blocks: Iterable[tuple[int, str, Scan]], workers: int) -> list[Maps]:
    """The maps of each of the named sides, from blocks that each come with their side's number and source's name."""
    plans = [plan, *(replace(plan, images=()) for _ in sides[1:])]
    totals = [Accumulator(each) for each in plans]

    def grid(job: tuple[int, str, Scan]) -> tuple[int, list[WeightedBlock]]:
        side, source, scan = job
        with naming(source):
            return side, weigh_scan(plans[side], scan, source)

    with closing(ordered_map(grid, blocks, workers)) as parts:
        for side, weighted in progress(parts, "gridding"):
            totals[side].add(weighted)
    maps = []
    for name in sides:
        with naming(name):
            maps.append(totals.pop(0).maps())
    return maps


def with_history(maps: Maps, history: Sequence[str]) -> Maps:
    def noted(*cubes: Cube) -> tuple[Cube, ...]:
        return tuple(replace(cube, history=tuple(history)) for cube in cubes)

    return replace(maps, sphere=noted(maps.sphere)[0], images=noted(*maps.images), halves=noted(*maps.halves))


def product_paths(prefix: Path, plan: Plan | None, *, cleaned: bool = False) -> dict[str, Path]:
    """Every file that imaging under `plan` may write or, as a stale product of the same prefix, remove; by its ending.

    Without a plan there are no maps to write. With `cleaned`, each cube may have a cleaned one beside it.
    """
    endings = list(SPECTRUM_FILES)
    if plan:
        subsets = ["", "cross.", *(f"half{n}." for n in range(1, plan.settings.nsplit + 1))]
        fields = [field_label(n) for n in range(max(len(plan.images), 1))]
        for path in prefix.parent.glob("*.fits"):
            if match := re.match(rf"{re.escape(prefix.name)}\.((half|field)\d+\.)", path.name):
                (subsets if match[2] == "half" else fields).append(match[1])
        endings += [f"{label}{kind}.fits" for label in fields for kind in ["cube", "weight", *["clean.cube"] * cleaned]]
        endings += [f"{label}{kind}.fits" for label in subsets for kind in ["healpix", *["clean"] * cleaned]]
    return {ending: Path(f"{prefix}.{ending}") for ending in endings}


def field_label(number: int) -> str:
    """What sets the files of a field, counted from 0, apart from those of the first."""
    return f"field{number + 1}." * (number > 0)


def write_maps(paths: Mapping[str, Path], maps: Maps, history: Sequence[str]) -> None:
    """Write the cubes to those of `product_paths`, or drafts of them."""
    cubes = {"healpix.fits": maps.sphere} | {f"half{n}.healpix.fits": half for n, half in enumerate(maps.halves, 1)}
    for ending, cube in cubes.items():
        write_cube(paths[ending], replace(cube, history=tuple(history)))
    write_images(paths, maps.images, history)


def write_images(paths: Mapping[str, Path], images: Sequence[Cube], history: Sequence[str]) -> None:
    for number, image in enumerate(replace(each, history=tuple(history)) for each in images):
        write_cube(paths[f"{field_label(number)}cube.fits"], image)
        write_weights(paths[f"{field_label(number)}weight.fits"], image)


def write_spectrum(
    paths: Mapping[str, Path], cube: Cube, power: Bandpowers | None, history: Sequence[str], fit: Amplitude | None
) -> None:
    from parkes_im.plots.bandpowers import save_overview

    if power:
        write_bandpowers(paths["cl.fits"], power, history)
    if fit:
        with fits.open(paths["cl.fits"], "append") as hdus:
            hdus.append(amplitude_table(fit))
    save_overview(paths["png"], cube, power)


def summarise(cube: Cube, power: Bandpowers | None) -> dict[str, Any]:
    summary = {
        "unit": cube.unit,
        "channels": cube.freq.size,
        "channel_width_hz": cube.channel_width,
        "specsys": cube.specsys,
        "nside": cube.grid.nside if isinstance(cube.grid, HealpixGrid) else None,
        "area_deg2": round(float(np.degrees(np.degrees(cube.grid.areas[cube.valid.any(0)].sum()))), 4),
        "beam_arcmin": round(float(np.median(cube.beam)) * 60, 3),
        "scans": len({(scan.origin, scan.scan) for scan in cube.scans}),
        "measured_fraction": round(float(cube.measured.sum(dtype=float) / cube.weight.sum(dtype=float)), 4),
    }
    if power is None:
        return summary | {"spectrum": None}
    columns = {"ell_min": power.ell_min, "ell_max": power.ell_max, "cl": power.cl, "cl_err": power.err}
    if power.null:
        columns |= {"null": power.null.cl, "null_err": power.null.err}
    if power.transfer is not None:
        columns["transfer"] = power.transfer
    return summary | {
        "spectrum": power.estimator,
        "includes_noise": power.estimator == "auto",
        "null_is": power.null and ("shuffled redshifts" if power.estimator == "galaxies" else "noise power"),
        "fields": power.fields,
        "channels_used": int(np.count_nonzero(power.channel_weight)),
        "cl_unit": power.unit,
        "bands": [{name: values[band].item() for name, values in columns.items()} for band in range(power.cl.size)],
    }
