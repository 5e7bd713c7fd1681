"""The output of CRIME (Alonso et al. 2014): a HEALPix map in mK for each channel, and a table of channels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import healpy
import numpy as np

from parkes_im.errors import TaskError
from parkes_im.formats.products import open_fits
from parkes_im.scan import Floats


def read_channels(path: Path) -> tuple[list[int], tuple[float, float]]:
    """The channels' numbers in order of frequency, and the band's edges in Hz."""
    try:
        rows = np.loadtxt(path, usecols=(0, 1, 2), ndmin=2, encoding="utf-8-sig")
        number, low, high = rows[np.argsort(rows[:, 1])].T
        edges = np.linspace(low[0], high[-1], low.size + 1)
    except (ValueError, IndexError) as error:
        raise TaskError(f"{path}: not a table of channel number, low and high frequency in MHz") from error
    if not np.allclose([low, high], [edges[:-1], edges[1:]], rtol=0, atol=0.1 * (edges[1] - edges[0])):
        raise TaskError(f"{path}: the channels must be adjacent and of one width")
    return [int(value) for value in number], (1e6 * low[0], 1e6 * high[-1])


def read_maps(paths: Sequence[Path], channels: Sequence[int]) -> Iterator[Floats]:
    """For each of `channels`, the sum in K of the maps whose names end in its number, as NAME_001.fits does."""
    groups = defaultdict(list)
    for path in paths:
        if not (match := re.search(r"(\d+)\.fits(\.gz)?$", path.name)):
            raise TaskError(f"{path}: the name must end in its channel's number, as in sky_001.fits")
        groups[int(match[1])].append(path)
    expected = max(map(len, groups.values()))
    for channel in channels:
        if len(groups[channel]) < expected:
            raise TaskError(f"maps: one is missing for channel {channel}")
    for channel in channels:
        maps = [_read_map(path) for path in groups[channel]]
        nside = healpy.npix2nside(max(values.size for values in maps))
        alike = [values if values.size == 12 * nside**2 else healpy.ud_grade(values, nside) for values in maps]
        yield 1e-3 * np.sum(alike, axis=0)


def _read_map(path: Path) -> Floats:
    with open_fits(path) as hdus:
        values = healpy.read_map(hdus, dtype=np.float64)
    if not (np.abs(values) < 1e29).all():
        raise TaskError(f"{path}: has blank pixels; use maps of the whole sky")
    return values
