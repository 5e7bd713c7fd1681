"""A survey's maps in the work folder, so that another cleaning needs no gridding."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Maps
from parkes_im.imaging.grids import WcsGrid
from parkes_im.imaging.plan import Plan
from parkes_im.pipeline import workdir


def save_spheres(path: Path, plan: Plan, sides: Sequence[Maps], found: Any) -> None:
    """Each side's HEALPix maps, and what was `found` on the way."""
    cubes = [([_fields(cube, plan) for cube in (side.sphere, *side.halves)], side.noise) for side in sides]
    workdir.save(path, {"sides": cubes, "found": found})


def load_spheres(path: Path, plan: Plan) -> tuple[list[Maps], Any]:
    sides = []
    for cubes, noise in workdir.load(path, "sides"):
        sphere, *halves = (_cube(fields, plan) for fields in cubes)
        sides.append(Maps(sphere, (), tuple(halves), noise))
    return sides, workdir.load(path, "found")


def save_images(path: Path, plan: Plan, images: Sequence[Cube]) -> None:
    workdir.save(path, {"images": [_fields(cube, plan) for cube in images]})


def load_images(path: Path, plan: Plan) -> tuple[Cube, ...]:
    return tuple(_cube(fields, plan) for fields in workdir.load(path, "images"))


def _fields(cube: Cube, plan: Plan) -> dict[str, Any]:
    """Without what the plan holds."""
    fields = {name: getattr(cube, name) for name in cube.__dataclass_fields__ if name != "processing"}
    return fields | ({"grid": plan.images.index(cube.grid)} if isinstance(cube.grid, WcsGrid) else {})


def _cube(fields: dict[str, Any], plan: Plan) -> Cube:
    grid = fields.pop("grid")
    grid = plan.images[grid] if isinstance(grid, int) else grid
    return Cube(grid=grid, processing=plan.processing, **fields)
