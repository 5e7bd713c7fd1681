"""Foreground modes and eigenvalues, as FITS tables with a row for each fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits

from parkes_im.foregrounds.fit import Modes
from parkes_im.formats.products import check_version, new_header, open_fits, table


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


def read_modes(path: Path) -> Iterator[Modes]:
    """Each fit in the file, in order."""
    arrays = ("FREQ", "MEAN", "MODES", "EIGENVALUES")
    with open_fits(path) as hdus:
        check_version(path, hdus[0].header)
        for hdu in hdus[1:]:
            for row in hdu.data:
                freq, mean, modes, eigenvalues = (np.array(row[name], float, ndmin=1) for name in arrays)
                origin = {name: row[name] for name in hdu.data.names if name not in arrays}
                yield Modes(origin, freq, mean, modes.reshape(-1, freq.size), eigenvalues)
