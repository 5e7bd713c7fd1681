"""The angular power that each cleaner leaves in the paper's mock (Fig. 11)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.wcs import WCS

from parkes_im.experiments.data import paper_mock
from parkes_im.experiments.design import AVERAGED_CHANNELS, METHODS, Scale
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.cubes import clean_cube
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import WcsGrid
from parkes_im.parallel import ordered_map
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import Bandpowers, auto_spectrum
from parkes_im.restoration.classical import cycle_mean
from parkes_im.restoration.selfcheck import Fill
from parkes_im.scan import Floats, Mask, Scan
from parkes_im.simulation.survey import Survey

BANDS = 8


def mock_spectra(scale: Scale, fill: Fill | None, workers: int = 1) -> dict[str, Any]:
    """C_l in K^2 after `fill`; with none, that of the HI and of the data that fills are compared with."""
    mock = paper_mock(scale)
    observed = _averaged(mock.survey, _waterfalls(mock.scans(), fill))
    if fill:
        return {"restored": _cleaned(observed, workers)}
    hi, clean = (_averaged(mock.survey, _waterfalls(mock.scans(0, content))) for content in ("hi", "clean"))
    truth = _power(hi)
    return {
        "ell": truth.ell,
        "hi": truth.cl,
        "rfi-free": _cleaned(clean, workers),
        "mean": _cleaned(_mean_filled(observed), workers),
        "unrestored": _cleaned(observed, workers),
    }


def _waterfalls(scans: Iterable[Scan], fill: Fill | None = None) -> Iterator[tuple[Floats, Mask]]:
    """Each scan's data [beam, cycle, channel], and which of them hold a value."""
    for scan in scans:
        data, flagged = scan.data[:, 0], scan.flagged[:, 0]
        if fill:
            data, restored = fill(data, flagged)
            flagged = flagged & ~restored
        yield data, ~flagged


def _averaged(survey: Survey, scans: Iterable[tuple[Floats, Mask]]) -> Cube:
    """The raster as a cube of wide channels, each weighted by the number of narrow ones that hold a value."""

    def summed(values: Floats | Mask) -> Floats:
        return values.reshape(*values.shape[:-1], -1, AVERAGED_CHANNELS).sum(-1, dtype=float)

    freq = summed(survey.freq) / AVERAGED_CHANNELS
    sums = zip(*((summed(np.where(known, data, 0)), summed(known)) for data, known in scans), strict=True)
    total, count = (np.stack(parts, axis=1).reshape(-1, freq.size).T for parts in sums)  # scans interleave the beams
    cell, middle = survey.spans[0] / survey.ncycle, (survey.ncycle + 1) / 2
    across = {"CTYPE1": "RA---CAR", "CDELT1": cell, "CRPIX1": middle, "CRVAL1": survey.ra}
    up = {"CTYPE2": "DEC--CAR", "CDELT2": cell, "CRPIX2": middle - survey.dec / cell, "CRVAL2": 0.0}
    return Cube(
        grid=WcsGrid(WCS(across | up), (survey.ncycle, survey.ncycle)),
        data=np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0),
        weight=count,
        measured=count,
        freq=freq,
        channel_width=AVERAGED_CHANNELS * survey.channel_width,
        beam=np.zeros(freq.size),
        unit="K",
    )


def _mean_filled(cube: Cube) -> Cube:
    """The paper's unrestored data: empty channels hold their cycle's mean, and nothing is weighted."""
    mean = cycle_mean(np.nan_to_num(cube.data).T, ~cube.valid.T).T
    return _evenly_weighted(replace(cube, data=np.where(cube.valid, cube.data, mean)))


def _evenly_weighted(cube: Cube) -> Cube:
    weight = np.isfinite(cube.data).astype(float)
    return replace(cube, weight=weight, measured=weight)


def _cleaned(cube: Cube, workers: int) -> dict[str, Floats]:
    spectra = ordered_map(
        lambda method: _power(clean_cube(cube, Cleaner(method, nmodes=4, masksources=False)).cube).cl, METHODS, workers
    )
    return dict(zip(METHODS, spectra, strict=True))


def _power(cube: Cube) -> Bandpowers:
    """In the same bands for every cube, up to half the Nyquist multipole."""
    count = min(BANDS, int(np.sqrt(cube.grid.size)) // 8)  # a small field resolves fewer
    width = int(90 / cube.grid.cell / count)
    return auto_spectrum(_evenly_weighted(cube), SpectrumSettings(deltaell=width, lmax=1 + count * width))
