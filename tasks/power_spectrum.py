"""The power_spectrum task."""

from pathlib import Path

from parkes_im.power.pk_settings import CubeOptions, FitSettings, PowerSettings
from parkes_im.runtime.task import Summary, task


@task
def power_spectrum(
    infiles: list[Path],
    outfile: Path,
    *,
    cross: Path | None = None,
    randoms: Path | None = None,
    transfer: Path | None = None,
    power: PowerSettings,
    fit: FitSettings,
    options: CubeOptions,
    overwrite: bool = False,
) -> Summary:
    """Measure the three-dimensional power spectrum of a cube, and fit the HI's amplitude.

    With `outfile=P`, it writes P.pk.fits and P.pk.png: P(k) in shells and in (k_perp, k_par), their windows and
    covariances, and the fit. The beam, the channels, the gridding and the survey's shape are taken out. With galaxies
    the fit gives Omega_HI b r, and with a second cube Omega_HI b. An auto-spectrum includes the noise, and gives an
    upper limit. Calibrated or cleaned data give an amplitude only with `transfer`.

    Parameters
    ----------
    infiles
        One WCS or HEALPix cube.
    outfile
        The start of each output's name.
    cross
        Another cube, or a galaxy catalogue, to cross with `infiles`.
    randoms
        The random catalogue that goes with a galaxy catalogue.
    transfer
        A transfer function from `signal_loss`, to divide by.

    Examples
    --------
    parkes-im power_spectrum infiles=half1.clean.fits cross=half2.clean.fits transfer=loss.fits outfile=hi
    parkes-im power_spectrum infiles=clean.fits cross=galaxies.fits randoms=randoms.fits outfile=gal galbias=1.2
    """
    from parkes_im.pipeline.spatial import cube_request, measure_spatial_spectra

    request = cube_request(infiles, cross, randoms, options)
    return measure_spatial_spectra(request, power, fit, transfer, outfile, overwrite)
