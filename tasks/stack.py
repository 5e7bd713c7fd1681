"""The stack task."""

from pathlib import Path

from parkes_im.power.pk_settings import CubeOptions, StackSettings
from parkes_im.runtime.task import Summary, task


@task
def stack(
    infiles: list[Path],
    outfile: Path,
    cross: Path,
    randoms: Path,
    *,
    transfer: Path | None = None,
    extent: StackSettings,
    options: CubeOptions,
    overwrite: bool = False,
) -> Summary:
    """Average a cube around galaxies, less the same around their randoms.

    With `outfile=P`, it writes P.stack.fits and P.stack.png: the mean cubelet, its image over the line, and its
    spectrum within an aperture, with a covariance. A beam holds many galaxies, so a stack is their cross-correlation
    with the HI, and not one galaxy's own emission.

    Parameters
    ----------
    infiles
        One WCS or HEALPix cube.
    outfile
        The start of each output's name.
    cross
        The galaxy catalogue.
    randoms
        Its random catalogue.
    transfer
        A transfer function from `signal_loss`, with which the lost signal is put back.

    Examples
    --------
    parkes-im stack infiles=clean.fits cross=galaxies.fits randoms=randoms.fits transfer=loss.fits outfile=gal
    """
    from parkes_im.pipeline.spatial import cube_request, measure_stack

    return measure_stack(cube_request(infiles, cross, randoms, options), extent, transfer, outfile, overwrite)
