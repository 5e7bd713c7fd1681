"""Reading, flagging, restoring and calibrating spectra in memory, by the stages that the tasks run over files."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from parkes_im import __version__
from parkes_im.errors import TaskError, naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.parallel import ordered_map, usable_memory
from parkes_im.pipeline import stream
from parkes_im.provenance import Processing, history_line, processing_of
from parkes_im.runtime.settings import from_keywords
from parkes_im.runtime.task import Summary, jsonable
from parkes_im.scan import Layout, Scan, make_scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import select

_BYTES_A_SAMPLE = 12  # its value and two marks, before and after a step


@dataclass(frozen=True, eq=False, repr=False)
class Observation:
    """The spectra of one file, or of one night, in memory. It is a sequence of its `Scan` blocks.

    Attributes
    ----------
    scans
        The blocks, each with arrays [beam, pol, cycle, channel].
    name
        The file that they came from.
    history
        What has been done to them, as a file's header would say it.
    summary
        The summary of the last step, as its task gives it.
    """

    scans: Sequence[Scan]
    name: str = ""
    history: tuple[str, ...] = ()
    summary: Summary = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scans", tuple(self.scans))
        if not self.scans or not all(isinstance(scan, Scan) for scan in self.scans):
            raise TaskError("an observation needs one Scan or more; make_scan makes one from arrays")

    def __repr__(self) -> str:
        samples = sum(scan.data.size for scan in self.scans)
        flagged = sum(np.count_nonzero(scan.flagged) for scan in self.scans) / samples
        parts = [f"{len(self)} blocks", f"{samples:.3g} samples", f"{flagged:.1%} flagged"]
        parts += [f"after {', '.join(self.processing)}"] * bool(self.processing)
        return f"<Observation{' ' * bool(self.name)}{Path(self.name).name}: {', '.join(parts)}>"

    def __len__(self) -> int:
        return len(self.scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self.scans)

    def __getitem__(self, number: int) -> Scan:
        return self.scans[number]

    @property
    def layouts(self) -> list[Layout]:
        """The coordinates of each block."""
        return [scan.layout for scan in self.scans]

    @property
    def processing(self) -> Processing:
        """Each step that has been run, with the version of its method and the values that it used."""
        return processing_of(self.history)


Spectral = TypeVar("Spectral", Observation, Scan, np.ndarray)


def read_spectra(path: str | Path, **selection: Any) -> Observation:
    """Read a file of spectra into memory. `open_spectra` reads one block at a time instead.

    Parameters
    ----------
    path
        SDFITS, SDHDF or a MeasurementSet.
    **selection
        `spw`, `scan`, `beam`, `pol`, `field`, `intent`, `timerange` and `joinscans`, as in the tasks.
    """
    path, chosen = Path(path).expanduser(), from_keywords(Selection, selection)
    stream.refuse_stride(chosen)
    with open_spectra(path, join=chosen.joinscans) as spectra, naming(path):
        picks = select(chosen, spectra.layouts)
        samples = sum(np.prod([axis.sum() for axis in vars(pick).values()], dtype=float) for pick in picks)
        if _BYTES_A_SAMPLE * samples > usable_memory():
            raise TaskError(f"{samples:.3g} samples are too many for memory; select fewer, or use the tasks")
        return Observation(list(stream.read_picked(spectra, picks)), str(path), tuple(spectra.history))


def flag(spectra: Spectral, freq: ArrayLike | None = None, *, workers: int = 0, **settings: Any) -> Spectral:
    """Find radio interference and flag it, as `flagdata_sigma` does.

    Parameters
    ----------
    spectra
        An `Observation`, a `Scan`, or an array [beam, pol, cycle, channel] of total power, whose leading axes may be
        left out. Masked samples, and those that are not finite, count as flagged.
    freq
        For an array: the channels' centres in Hz, or as a Quantity.
    workers
        Cores to use; 0 for all.
    **settings
        Those of `FlagSettings`, such as `nsigma` and `protect`. `mode` may be your own flagger: a function
        `(data, flagged, freq) -> flags` of one waterfall [cycle, channel], which gives True where samples are bad.

    Returns
    -------
    A copy of the same kind with more flags; for an array, a masked array.
    """
    from parkes_im.flagging.settings import FlagSettings
    from parkes_im.flagging.stage import Flag, summarise

    data = as_observation(spectra, freq)
    stage = Flag.for_file(from_keywords(FlagSettings, settings), data.layouts)
    return same_kind(spectra, run(data, "flagdata_sigma", stage, stage.record(), summarise, workers))


def restore(spectra: Spectral, freq: ArrayLike | None = None, *, workers: int = 0, **settings: Any) -> Spectral:
    """Fill flagged samples, as `inpaint_spectra` does. Measured samples do not change.

    Parameters
    ----------
    spectra, freq, workers
        As for `flag`.
    **settings
        Those of `RestoreSettings`, such as `model`, `maxgap` and `device`.

    Returns
    -------
    A copy of the same kind, in which filled samples are unflagged. A `Scan` marks them as restored, so that later steps
    do not take them for measurements; a masked array cannot.
    """
    from parkes_im.restoration.settings import RestoreSettings
    from parkes_im.restoration.stage import Restore, summarise

    data, stage = as_observation(spectra, freq), Restore.of(from_keywords(RestoreSettings, settings))
    stage.load()
    return same_kind(spectra, run(data, "inpaint_spectra", stage, stage.record(), summarise, workers))


def calibrate(spectra: Spectral, freq: ArrayLike | None = None, *, workers: int = 0, **settings: Any) -> Spectral:
    """Remove the bandpass and set the temperature scale, as `bandpass` does.

    Parameters
    ----------
    spectra, freq, workers
        As for `flag`. An array needs `tsys` to come out in K, and is otherwise in fractions of it.
    **settings
        Those of `CalibrationSettings`, such as `scale`, or `tsys` and `tcal` in K.

    Returns
    -------
    A copy of the same kind, holding each waterfall's departures from its mean spectrum. What cannot be calibrated is
    flagged.
    """
    from parkes_im.calibration.scales import choose_calibration
    from parkes_im.calibration.settings import CalibrationSettings
    from parkes_im.calibration.stage import summarise
    from parkes_im.pipeline.calibrate import measure_scales

    data, chosen = as_observation(spectra, freq), from_keywords(CalibrationSettings, settings)
    layouts = data.layouts
    picks = select(Selection(), layouts)
    with naming(data.name):
        stage = choose_calibration(layouts, picks, data.history, chosen)
        stage = measure_scales(stage, layouts, picks, data.__getitem__)
    return same_kind(spectra, run(data, "bandpass", stage, stage.record(), summarise, workers))


def run(
    data: Observation,
    task: str,
    stage: stream.Stage[Any],
    record: Processing,
    summarise: Callable[[Any], Summary],
    workers: int,
) -> Observation:
    """The observation after a stage, with the history that the task of that name would have left."""
    with naming(data.name):
        scans, results = zip(*ordered_map(stage, data.scans, workers), strict=True)
        summary = jsonable(summarise(results))
    call = f"parkes_im {__version__} {task}" + f" infile={shlex.quote(Path(data.name).name)}" * bool(data.name)
    lines = call.encode("unicode_escape").decode(), history_line(record)
    return replace(data, scans=scans, history=(*data.history, *lines), summary=summary)


def as_observation(spectra: Any, freq: ArrayLike | None = None) -> Observation:
    """An array gets no pointing, times of integration or Tsys, so that none is ever assumed."""
    if isinstance(spectra, Observation | Scan):
        if freq is not None:
            raise TaskError("freq= goes with an array; these spectra have their own frequencies")
        return spectra if isinstance(spectra, Observation) else Observation([spectra])
    values = np.asarray(spectra)
    if values.dtype.kind not in "iuf" or not 2 <= values.ndim <= 4 or not values.size:
        found = f"{type(spectra).__name__} of {values.dtype} {values.shape}"
        raise TaskError(f"spectra are an Observation, a Scan or real numbers [..., cycle, channel], not {found}")
    if freq is None or np.shape(freq) != values.shape[-1:]:
        raise TaskError(f"an array needs freq=, the centres of its {values.shape[-1]} channels in Hz")
    if values.ndim > 2 and values.shape[-3] > 2:
        raise TaskError("an array [beam, pol, cycle, channel] holds one or two total powers; add an axis for pol")
    hz = np.asarray(freq.to_value("Hz") if hasattr(freq, "to_value") else freq, float)
    if hz.max() < 1e6:
        raise TaskError(f"freq= reaches only {hz.max():g}: it must be in Hz, or have a unit")
    unknown: dict[str, Any] = dict.fromkeys(("lon", "lat", "tsys", "exposure"), np.nan)
    unknown |= {"frame": "", "unit": "", "field": "", "telescope": "", "site": None}
    return Observation([make_scan(values, np.ma.getmaskarray(spectra), freq=hz, **unknown)])


def same_kind(given: Any, result: Observation) -> Any:
    if isinstance(given, Observation | Scan):
        return result if isinstance(given, Observation) else result[0]
    return np.ma.masked_array(result[0].data, result[0].flagged).reshape(np.shape(given))
