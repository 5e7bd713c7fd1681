"""Pictures and files of the library's objects."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from parkes_im.errors import TaskError
from parkes_im.formats.bandpowers import write_bandpowers, write_transfer
from parkes_im.formats.cubes import write_cube
from parkes_im.formats.nulls import write_nulls
from parkes_im.formats.spectra import create
from parkes_im.formats.stacks import write_stack
from parkes_im.formats.wavenumbers import write_spatial_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.gridding import Maps
from parkes_im.library.spectra import Observation, as_observation
from parkes_im.plots import products
from parkes_im.plots.bandpowers import draw_bandpowers
from parkes_im.plots.nulls import nulls_figure
from parkes_im.plots.waterfalls import Flatten, Waterfall, waterfall_figure
from parkes_im.plots.wavenumbers import spatial_figure, stack_figure
from parkes_im.power.amplitude import Amplitude
from parkes_im.power.galaxies import Catalogue
from parkes_im.power.nulls import NullTest
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.stacking import Stack
from parkes_im.power.transfer import Transfer
from parkes_im.power.wavenumbers import PowerSpectrum
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged
from parkes_im.runtime.settings import from_keywords
from parkes_im.scan import Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import select


def plot(
    *things: Any,
    names: list[str] | None = None,
    freq: ArrayLike | None = None,
    flatten: Flatten = "channels",
    channel: int | None = None,
    **selection: Any,
) -> Figure:
    """Draw spectra, cubes, a catalogue or a measurement, as `plotdata` does.

    Parameters
    ----------
    *things
        Several spectra or cubes are drawn side by side, such as one waterfall before and after flagging. P(k) may be
        followed by its fit.
    names
        A title for each.
    freq
        For arrays: the channels' centres in Hz, or as a Quantity.
    flatten
        What is taken off a waterfall to show its detail: the medians of its `channels`, of `both` axes, or `none`.
    channel
        The channel of a cube to map, counted from 0.
    **selection
        Such as `scan=2, beam=3, pol="YY"`. The first waterfall that matches is drawn.

    Returns
    -------
    A matplotlib Figure, which belongs to no window: call its `savefig`, or show it in a notebook.
    """
    given = [each for thing in things for each in (thing if isinstance(thing, list | tuple) else [thing])]
    things = tuple(thing.sphere if isinstance(thing, Maps) else thing for thing in given)
    titles = names or [f"{number}" * (len(things) > 1) for number in range(1, len(things) + 1)]
    if not things or len(set(titles)) != len(things):
        raise TaskError("give something to plot, and no names or a different one for each")
    if all(isinstance(thing, Cube) for thing in things):
        if channel is not None and not 0 <= channel < min(cube.freq.size for cube in things):
            raise TaskError(f"channel={channel}: the cube has no such channel")
        return products.cube_figure(zip(titles, things, strict=True), len(things), channel)
    if len(things) == 1 and isinstance(things[0], Catalogue):
        return products.catalogue_figure(things[0])
    if all(isinstance(thing, Bandpowers) for thing in things):
        figure = Figure((8 * len(things), 5), layout="constrained")
        panels = figure.subplots(1, len(things), sharey=True, squeeze=False)[0]
        for axes, title, power in zip(panels, titles, things, strict=True):
            draw_bandpowers(axes, power)
            axes.set_title(f"{title}\n{axes.get_title()}".strip(), parse_math=False)
        return figure
    if len(things) == 1 and isinstance(things[0], Stack):
        return stack_figure(things[0])
    if isinstance(things[0], PowerSpectrum):
        fit = next((thing for thing in things if isinstance(thing, Amplitude)), None)
        return spatial_figure([thing for thing in things if thing is not fit], fit)
    if all(isinstance(thing, NullTest) for thing in things):
        return nulls_figure(things)
    if all(isinstance(thing, Transfer) for thing in things):
        return products.transfer_figure({title: [table] for title, table in zip(titles, things, strict=True)})
    chosen = from_keywords(Selection, selection)
    waterfalls = [_first_waterfall(as_observation(thing, freq), chosen) for thing in things]
    return waterfall_figure(dict(zip(titles, waterfalls, strict=True)), flatten)


def write(thing: Any, path: str | Path, *, overwrite: bool = False) -> None:
    """Write spectra, a cube or a measurement, with its record of processing, to a file that the tasks take.

    Parameters
    ----------
    thing
        An `Observation` or `Scan`, a `Cube`, or what `measure`, `power_spectrum`, `stack`, `null_tests` or
        `transfer_function` gives.
    path
        Spectra become a MeasurementSet if it ends in `.ms`, and otherwise SDFITS. The rest become FITS.
    overwrite
        Replace a file that exists.
    """
    with staged(Path(path).expanduser(), overwrite=overwrite) as draft:
        if isinstance(thing, Observation | Scan):
            data = as_observation(thing)
            kind = "ms" if draft.suffix.lower() == ".ms" else "atnf"
            create(draft, data.scans, kind, history=[*data.history, history()])
        elif isinstance(thing, Cube):
            write_cube(draft, thing)
        elif isinstance(thing, Bandpowers):
            write_bandpowers(draft, thing, [history()])
        elif isinstance(thing, PowerSpectrum):
            write_spatial_spectra(draft, [thing], None, [history()])
        elif isinstance(thing, Stack):
            write_stack(draft, thing, [history()])
        elif isinstance(thing, list | tuple) and thing and isinstance(thing[0], Transfer):
            write_transfer(draft, thing, [history()])
        elif isinstance(thing, list | tuple) and thing and isinstance(thing[0], NullTest):
            write_nulls(draft, thing, [history()])
        else:
            raise TaskError(
                f"{path}: a {type(thing).__name__} cannot be written; give spectra, a cube or a measurement"
            )


def _first_waterfall(data: Observation, selection: Selection) -> Waterfall:
    scan, pick = next(pair for pair in zip(data, select(selection, data.layouts), strict=True) if pair[1])
    return Waterfall.of(scan, int(pick.beams.argmax()), int(pick.pols.argmax())).cropped(pick.cycles, pick.channels)
