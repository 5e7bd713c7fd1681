"""The plotdata task."""

from pathlib import Path
from typing import Annotated, Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def plotdata(
    infiles: list[Path],
    outfile: Path,
    *,
    flatten: Literal["channels", "both", "none"] = "channels",
    diode: bool | None = None,
    channel: Whole | None = None,
    maxpages: Annotated[int, Range(1, 1000)] = 32,
    selection: Selection,
    overwrite: bool = False,
) -> Summary:
    """Draw spectra, cubes, C_l, P(k), stacks, null tests, transfer functions, modes, patches, losses or galaxies.

    Give spectra from before and after a task to see the same waterfall side by side, with flagged samples in red and
    restored ones in blue. Stages that hold the same measurements share a colour scale.

    Parameters
    ----------
    infiles
        Files of one kind, which is told from their content: up to 6 of spectra or cubes, any number of C_l tables or
        transfer functions, or one of the others.
    outfile
        A .png or .svg file shows the first selected waterfall (or fit, or dozen patches); a .pdf has a page for each.
    flatten
        What is taken off a waterfall to show its detail: the median of each of its `channels`, those of `both` channels
        and cycles, or `none`.
    diode
        Draw only waterfalls with the noise diode on (true) or off (false).
    channel
        The channel of a cube to map, counted from 0; by default a well-measured one near the middle.
    maxpages
        The most pages in a PDF file.

    Examples
    --------
    parkes-im plotdata infiles=scan.sdfits,flagged.sdfits,filled.sdfits outfile=beam3.png beam=3 pol=YY
    parkes-im plotdata infiles=filled.ms outfile=scan1.pdf scan=1
    parkes-im plotdata infiles=survey.cube.fits,clean.fits outfile=maps.png channel=20
    parkes-im plotdata infiles=result.cl.fits,survey.truth.fits outfile=cl.png
    """
    if outfile.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise TaskError(f"outfile={outfile}: must end in .png, .pdf or .svg")
    from parkes_im.pipeline.plot import PlotRequest, plot
    from parkes_im.runtime.output import staged

    request = PlotRequest(paths=infiles, selection=selection, diode=diode, flatten=flatten, channel=channel)
    with staged(outfile, overwrite=overwrite) as draft:
        return {"outfile": outfile, **plot(request, draft, maxpages)}
