"""Gridding, cleaning and measuring in memory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cubes import clean_cubes
from parkes_im.foregrounds.settings import CleanSettings
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Maps
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.library.spectra import Observation, as_observation, run, same_kind
from parkes_im.pipeline.image import grid_scans, with_history
from parkes_im.provenance import Source, describe, record
from parkes_im.runtime.settings import from_keywords
from parkes_im.scan import Scan

log = logging.getLogger(__name__)


def grid(
    spectra: Observation | Scan | Sequence[Observation | Scan],
    *,
    like: Cube | None = None,
    workers: int = 0,
    **settings: Any,
) -> Maps:
    """Grid spectra into cubes of Stokes I, as `imaging_cl` does.

    Parameters
    ----------
    spectra
        One or several, which must have been processed alike.
    like
        A cube whose grid and channels to use.
    workers
        Cores to use; 0 for all.
    **settings
        Those of `MapSettings`, such as `width`, `split` and `beamfwhm`. A plain number is in degrees or Hz.

    Returns
    -------
    Maps
        `sphere` is the HEALPix cube, `images` has a WCS cube for each field, and with `split`, `halves` has a HEALPix
        cube of each subset.
    """
    given = [spectra] if isinstance(spectra, Observation | Scan) else list(spectra)
    if not given or not all(isinstance(each, Observation | Scan) for each in given):
        raise TaskError("only an Observation or a Scan can be gridded; give make_scan your array and its pointing")
    observations = [as_observation(each) for each in given]
    sources = [_source(each) for each in observations]
    plan = plan_maps(sources, from_keywords(MapSettings, settings), like)
    for reason in plan.targets.reasons:
        log.warning("left out %s", reason)
    blocks = [(0, source.name, scan) for source, each in zip(sources, observations, strict=True) for scan in each]
    (maps,) = grid_scans(plan, [sources[0].name], blocks, workers)
    return with_history(maps, observations[0].history)


def clean(data: Any, freq: ArrayLike | None = None, *, workers: int = 0, **settings: Any) -> Any:
    """Remove foregrounds, as `fgremove` does.

    Parameters
    ----------
    data
        A `Cube`; a list of cubes that are to be crossed, such as `Maps.halves`; or
        spectra as for `flag`, which are cleaned waterfall by waterfall. An array [spectrum, channel] is one waterfall.
    freq
        For an array: the channels' centres in Hz, or as a Quantity.
    workers
        Cores to use; 0 for all.
    **settings
        Those of `CleanSettings`, such as `nmodes`. `method` may be your own cleaner: a function
        `(data, weight, freq) -> residual` of arrays [spectrum, channel]. Where the weight is 0, so are the data.

    Returns
    -------
    The residual, of the same kind as `data`. Its `processing` says how many modes were removed.
    """
    chosen = from_keywords(CleanSettings, settings)
    if isinstance(data, Cube):
        return clean_cubes([data], chosen, workers)[0].cube
    if isinstance(data, Maps):
        raise TaskError("these Maps hold several cubes; clean their sphere, their halves or one of their images")
    if isinstance(data, list | tuple) and data and all(isinstance(each, Cube) for each in data):
        return [each.cube for each in clean_cubes(data, chosen, workers)]
    from parkes_im.foregrounds.cleaner import Cleaner
    from parkes_im.foregrounds.stage import Clean, summarise

    if chosen.commonbeam:
        raise TaskError("commonbeam needs a cube")
    spectra = as_observation(data, freq)
    stage = Clean(Cleaner.of(chosen)).with_depth(spectra.layouts, spectra.__getitem__)
    return same_kind(data, run(spectra, "fgremove", stage, stage.record(), summarise, workers))


def _source(data: Observation) -> Source:
    """Spectra from no file are told apart by their values."""
    return describe(Path(data.name or f"spectra-{record(data[0], '').digest[:8]}"), data.layouts, data.history)
