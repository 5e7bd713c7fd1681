"""The imaging_cl task."""

from pathlib import Path
from typing import Annotated, Literal

from parkes_im.imaging.settings import Interpolation, Outframe, Projection, Split
from parkes_im.runtime.kinds import Angle, Count, Fraction, Frequency, Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection

Size = Annotated[Angle, Range(1e-6, 30)]
Extent = Annotated[Angle, Range(0, 30)]


@task
def imaging_cl(
    infiles: list[Path],
    outfile: Path,
    *,
    cross: tuple[Path, ...] = (),
    randoms: Path | None = None,
    split: Split = "none",
    transfer: Path | None = None,
    width: Count = 1,
    outframe: Outframe | None = None,
    interpolation: Interpolation = "auto",
    beamfwhm: Extent | None = None,
    beamfreq: Annotated[Frequency, Range(1e6)] | None = None,
    beamindex: Annotated[float, Range(-3, 3)] = -1.0,
    deltaell: Count | None = None,
    lmax: Annotated[int, Range(3)] | None = None,
    apodize: Extent | None = None,
    mask: Path | None = None,
    gridfunction: Literal["gauss", "box"] = "gauss",
    gwidth: Size | None = None,
    minweight: Fraction = 0.1,
    frame: Literal["icrs", "galactic"] = "icrs",
    nside: Annotated[int, Range(1, 2**24)] | None = None,
    cell: Size | None = None,
    imsize: tuple[Count, ...] = (),
    phasecenter: str = "",
    projection: Projection = "auto",
    like: Path | None = None,
    telescope: str = "",
    site: tuple[float, float, float] | None = None,
    selection: Selection,
    seed: Whole = 0,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Grid spectra into cubes, and measure the angular power spectrum.

    With `outfile=P`, spectra give P.cube.fits, P.weight.fits, P.healpix.fits, P.cl.fits and P.png; a cube gives the
    last two. C_l is corrected for the mask, the beam and the gridding. An auto-spectrum includes the noise: give
    `split` or `cross` for one that does not. Calibration scans stay out of the maps unless `field`, `intent` or
    `scan` selects nothing else.

    Parameters
    ----------
    infiles
        Files of spectra (a list, or a pattern such as `*.sdfits`), or one WCS or HEALPix cube.
    outfile
        The start of each output's name.
    cross
        Other spectra, another cube, or a galaxy catalogue, to cross with `infiles`.
    randoms
        The random catalogue that goes with a galaxy catalogue.
    split
        Share the scans or days between two halves, write each as a cube, and cross them.
    transfer
        A transfer function from `signal_loss`, to divide by.
    width
        Input channels to each output channel.
    outframe
        The frame of the cube's frequencies; BARY if not given. `native` keeps the files' own.
    interpolation
        How spectra are shifted to `outframe`. `auto` interpolates channels narrower than 30 km/s, and moves wider
        ones by whole channels, which keeps their power.
    beamfwhm
        The beam's full width at half maximum. It is known for Parkes and the GBT, and recorded in cubes.
    beamfreq
        The frequency at which `beamfwhm` holds; the middle of the band if not given.
    beamindex
        The beam's width goes as frequency to this power.
    deltaell
        Multipoles to a band; as few as the field can tell apart if not given.
    lmax
        The highest multipole; by default, where the beam and gridding leave 1% of the power.
    apodize
        Width of the taper at the field's edges; two beams if not given.
    mask
        A HEALPix map or FITS image of weights from 0 to 1, which multiplies the survey's own mask.
    gridfunction
        The gridding kernel: a Gaussian, or the pixel that holds the spectrum.
    gwidth
        The Gaussian's half width at half maximum; a quarter of `beamfwhm` if not given.
    minweight
        Pixels with less than this part of their field's median weight are blank.
    frame
        The maps' coordinates.
    nside
        HEALPix resolution, a power of 2; by default at least three pixels to a beam.
    cell
        Pixel size of the WCS cube; a third of the beam if not given.
    imsize
        Columns and rows of the WCS cube, or one number for both.
    phasecenter
        Centre of the WCS cube, as in `J2000 20h00m00s -5d00m00s` or `GALACTIC 30deg 0deg`.
    projection
        Of the WCS cube. `auto` is SIN, or for a field over 50 degrees across CAR (ZEA at a pole).
    like
        A cube whose grid and channels to use.
    telescope
        The telescope's name, for files that lack it.
    site
        The telescope's geocentric x, y and z in metres, for files that lack them.
    seed
        Seed for shuffling the galaxies' redshifts.

    Examples
    --------
    parkes-im imaging_cl infiles=night1.sdfits,night2.sdfits outfile=survey width=20 split=day
    parkes-im imaging_cl infiles=half1.clean.fits cross=half2.clean.fits transfer=loss.fits outfile=result
    parkes-im imaging_cl infiles=clean.fits cross=galaxies.fits randoms=randoms.fits outfile=galaxies
    """
    from parkes_im.errors import TaskError
    from parkes_im.imaging.settings import MapSettings, SpectrumSettings
    from parkes_im.pipeline.measure import Measurement, Request, image_and_measure
    from parkes_im.sky import parse_direction

    if randoms and len(cross) != 1:
        raise TaskError("randoms= goes with one galaxy catalogue, given as cross=")
    maps = MapSettings(
        width=width, outframe=outframe or "BARY", interpolation=interpolation, split=split, beamfwhm=beamfwhm,
        beamfreq=beamfreq, beamindex=beamindex, gridfunction=gridfunction, gwidth=gwidth, minweight=minweight,
        frame=frame, nside=nside, cell=cell, imsize=imsize, projection=projection, telescope=telescope, site=site,
        phasecenter=parse_direction(phasecenter, frame) if phasecenter else None,
    )  # fmt: skip
    measure = Measurement(
        SpectrumSettings(deltaell=deltaell, lmax=lmax, apodize=apodize, seed=seed),
        galaxies=(cross[0], randoms) if randoms else None,
        mask=mask,
        transfer=transfer,
    )
    request = Request(
        infiles=infiles, cross=() if randoms else cross, like=like, maps=maps, outframe_given=bool(outframe),
        selection=selection,
    )  # fmt: skip
    return image_and_measure(request, measure, outfile, overwrite=overwrite, workers=workers)
