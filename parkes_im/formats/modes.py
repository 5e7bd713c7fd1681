"""Foreground modes and eigenvalues, as FITS tables with a row for each fit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

from parkes_im.foregrounds.fit import Fit
from parkes_im.formats.products import new_header, table
from parkes_im.scan import Floats


class Modes(NamedTuple):
    origin: Mapping[str, int | str]  # columns that say which waterfall was fitted
    freq: Floats
    mean: Floats  # [channel], zero unless it was taken off first
    modes: Floats  # [mode, channel], NaN in channels without a model
    eigenvalues: Floats

    @classmethod
    def of(cls, fit: Fit, freq: Floats, eigenvalues: Floats, origin: Mapping[str, int | str]) -> "Modes":
        modes, count = np.where(fit.channels, fit.modes, np.nan), fit.eigenvalues.size
        return cls(origin, freq, modes[0] * (len(modes) > count), modes[-count:], eigenvalues)


def write_modes(path: Path, fitted: Iterable[Modes], history: Iterable[str]) -> None:
    """Write a table MODES for each number of modes and channels."""
    groups = defaultdict(list)
    for row in fitted:
        groups[row.modes.shape].append(row)
    hdus = [fits.PrimaryHDU(header=new_header("modes", history))]
    for version, ((count, _), rows) in enumerate(groups.items(), 1):
        origins, *arrays = zip(*rows, strict=True)
        freq, mean, modes, eigenvalues = map(np.array, arrays)
        columns = {name: np.array([origin[name] for origin in origins]) for name in origins[0]}
        hdu = table("MODES", **columns, FREQ=(freq, "Hz"), MEAN=mean, MODES=modes, EIGENVALUES=eigenvalues)
        hdu.header.update(EXTVER=version, NMODES=count)
        hdus.append(hdu)
    fits.HDUList(hdus).writeto(path)
