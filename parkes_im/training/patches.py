"""Where patches are cut from waterfalls, and which are held out for validation."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.restoration.flatten import flattened
from parkes_im.scan import Floats, Layout, Mask, Scan
from parkes_im.training.patchfile import Origin, Split, StoredPatch, creating

Holdout = Literal["scan", "beam", "part"]  # what goes to validation whole; a part is the end of every waterfall
Window = tuple[slice, slice]

COVERAGE = 3  # the paper cuts enough patches to hold each sample three times
DRAWS = 8  # positions tried for each patch wanted
SMALLEST = 8  # cycles or channels


@dataclass(frozen=True)
class TrainingWaterfall:
    data: Floats  # [cycle, channel]
    missing: Mask
    origin: Origin = field(default_factory=Origin)
    scan: Hashable = None  # equal for the waterfalls of one scan, from whichever file


def waterfalls_of(scan: Scan, file: str = "") -> Iterator[TrainingWaterfall]:
    layout, missing = scan.layout, scan.missing
    for i, beam in enumerate(layout.beams):
        for j, pol in enumerate(layout.pols):
            origin = Origin(file, layout.scan, layout.spw, beam, pol)
            yield TrainingWaterfall(scan.data[i, j], missing[i, j], origin, _identity(layout))


def choose_holdout(layouts: Iterable[Layout], validation: float) -> Holdout:
    """The most independent unit of which there are enough to hold out the fraction `validation`."""
    beams = {(_identity(layout), beam) for layout in layouts for beam in layout.beams}
    if len({scan for scan, _ in beams}) * validation >= 1:
        return "scan"
    return "beam" if len(beams) * validation >= 1 else "part"


def _identity(layout: Layout) -> Hashable:
    """A scan's number and day, so that two copies of it fall on the same side."""
    return layout.scan, int(np.nan_to_num(layout.mjd[0]))


def write_patches(
    path: Path,
    waterfalls: Iterable[TrainingWaterfall],
    *,
    size: int = 256,
    maxmasked: float = 0.4,
    validation: float = 0.2,
    holdout: Holdout = "part",
    seed: int = 0,
    history: str = "",
    source: Path | str = "the waterfalls",
) -> dict[str, float]:
    """Cut patches into a new file, one waterfall at a time, and return counts of what was done."""
    rng = np.random.default_rng(seed)
    sides: dict[Hashable, Split] = {}
    counts = Counter({"train": 0, "valid": 0, "waterfalls": 0, "waterfalls_unused": 0})
    masked = 0.0
    with creating(path, size, history) as add:
        for waterfall in waterfalls:
            missing = np.asarray(waterfall.missing, bool) | ~np.isfinite(waterfall.data)
            unit = (waterfall.scan, waterfall.origin.beam if holdout == "beam" else None)
            owed: Split = "valid" if counts["valid"] < validation * (counts["valid"] + counts["train"]) else "train"
            whole = {sides.get(unit, owed): (slice(0, missing.shape[0]), slice(0, missing.shape[1]))}
            used, flat = False, flattened(waterfall.data, missing)
            for split, region in (parts(missing.shape, validation) if holdout == "part" else whole).items():
                for window in windows(missing, region, size, maxmasked, rng):
                    data, mask = waterfall.data[window], missing[window]
                    if np.ptp(data[~mask]) > 0:  # a dead beam teaches nothing
                        corner = window[0].start, window[1].start
                        add(split, StoredPatch(data, mask), flat[window], waterfall.origin, corner)
                        sides[unit], used = split, True
                        counts[split] += 1
                        masked += mask.mean()
            counts.update(waterfalls=1, waterfalls_unused=int(not used))
        if not counts["train"]:
            raise TaskError(
                f"{source}: no training patch can be cut; one needs {SMALLEST} cycles, {SMALLEST} channels, "
                f"values that vary, and at most maxmasked={maxmasked} of its samples flagged"
            )
    return {**counts, "masked_fraction": masked / (counts["train"] + counts["valid"])}


def parts(shape: tuple[int, ...], validation: float) -> dict[Split, Window]:
    """Hold out a waterfall's last cycles, so that training sees every channel; if it is short, its last channels."""
    cycles, channels = (slice(0, length) for length in shape)
    for axis, length in enumerate(shape):
        cut = length - round(validation * length)
        if min(cut, length - cut) >= SMALLEST:
            kept, held = slice(0, cut), slice(cut, length)
            if axis == 0:
                return {"train": (kept, channels), "valid": (held, channels)}
            return {"train": (cycles, kept), "valid": (cycles, held)}
    return {"train": (cycles, channels)}


def windows(missing: Mask, region: Window, size: int, maxmasked: float, rng: np.random.Generator) -> Iterator[Window]:
    """3 n1 n2 / S^2 different random windows in a region. Where it is narrower than S, so are they."""
    cycles, channels = missing[region].shape
    height, width = min(size, cycles), min(size, channels)
    if min(height, width) < SMALLEST:
        return
    wanted = round(COVERAGE * cycles * channels / (height * width))
    rows, columns = cycles - height + 1, channels - width + 1
    for position in rng.choice(rows * columns, min(DRAWS * wanted, rows * columns), replace=False):
        row, column = divmod(int(position), columns)
        row, column = row + region[0].start, column + region[1].start
        window = slice(row, row + height), slice(column, column + width)
        if np.count_nonzero(missing[window]) <= min(math.floor(maxmasked * height * width), height * width - 1):
            yield window
            if not (wanted := wanted - 1):
                return
