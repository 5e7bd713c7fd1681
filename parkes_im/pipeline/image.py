"""From files of spectra to maps, and the files that hold maps and their spectrum."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import naming
from parkes_im.formats.bandpowers import write_bandpowers
from parkes_im.formats.cubes import write_cube, write_weights
from parkes_im.formats.spectra import open_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Accumulator, Maps, Sums, grid_block
from parkes_im.imaging.grids import HealpixGrid
from parkes_im.imaging.plan import Plan
from parkes_im.parallel import ordered_map
from parkes_im.pipeline import stream
from parkes_im.power.spectrum import Bandpowers
from parkes_im.provenance import Source, describe
from parkes_im.runtime.progress import progress
from parkes_im.scan import Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import select

SPECTRUM_FILES = ("cl.fits", "png")
_MAP_FILES = ("cube.fits", "weight.fits", "healpix.fits", "half1.healpix.fits", "half2.healpix.fits")
_FIELD_FILE = re.compile(r"field\d+\.(cube|weight)\.fits")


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
    plans = [plan, *(replace(plan, images=()) for _ in groups[1:])]
    totals = [Accumulator(each) for each in plans]
    group_of = {path: number for number, paths in enumerate(groups) for path in paths}

    def grid(job: tuple[Path, Scan]) -> tuple[int, Sums]:
        path, scan = job
        with naming(path):
            return group_of[path], grid_block(plans[group_of[path]], scan, str(path))

    with closing(ordered_map(grid, stream.blocks(list(group_of), selection), workers)) as parts:
        for number, sums in progress(parts, "gridding"):
            totals[number].add(sums)
    maps = []
    for paths in groups:
        with naming(paths[0]):
            maps.append(totals.pop(0).maps())
    return maps


def product_paths(prefix: Path, plan: Plan | None) -> dict[str, Path]:
    """Every file that imaging under `plan` may write or, as a stale product of the same prefix, remove; by its ending.

    Without a plan there are no maps to write.
    """
    endings = list(SPECTRUM_FILES)
    if plan:
        earlier = (path.name.removeprefix(f"{prefix.name}.") for path in prefix.parent.glob("*.field*.fits"))
        endings += [*_MAP_FILES, "cross.healpix.fits", *filter(_FIELD_FILE.fullmatch, earlier)]
        endings += [f"field{n + 1}.{kind}.fits" for n in range(1, len(plan.images)) for kind in ("cube", "weight")]
    return {ending: Path(f"{prefix}.{ending}") for ending in endings}


def write_maps(paths: Mapping[str, Path], maps: Maps, history: Sequence[str]) -> None:
    """Write the cubes to those of `product_paths`, or drafts of them."""
    cubes = {"healpix.fits": maps.sphere} | {f"half{n}.healpix.fits": half for n, half in enumerate(maps.halves, 1)}
    for number, image in enumerate(maps.images, 1):
        field = f"field{number}." * (number > 1)
        cubes[f"{field}cube.fits"] = image
        write_weights(paths[f"{field}weight.fits"], replace(image, history=tuple(history)))
    for ending, cube in cubes.items():
        write_cube(paths[ending], replace(cube, history=tuple(history)))


def write_spectrum(paths: Mapping[str, Path], cube: Cube, power: Bandpowers | None, history: Sequence[str]) -> None:
    from parkes_im.plots.bandpowers import save_overview

    if power:
        write_bandpowers(paths["cl.fits"], power, history)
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
        "fields": power.fields,
        "channels_used": int(np.count_nonzero(power.channel_weight)),
        "cl_unit": power.unit,
        "bands": [{name: values[band].item() for name, values in columns.items()} for band in range(power.cl.size)],
    }
