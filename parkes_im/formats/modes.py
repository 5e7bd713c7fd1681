"""Foreground modes and eigenvalues, as FITS tables with a row for each fit."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from astropy.io import fits

from parkes_im.foregrounds.fit import Modes
from parkes_im.formats.products import new_header, table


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
