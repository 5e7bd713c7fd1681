"""What a user may choose about P(k), the fit of an amplitude, and a stack."""
# ruff: noqa: RUF009

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Count, Extent, Frequency, Positive, Range
from parkes_im.runtime.settings import Settings, setting

Wavenumber = Annotated[float, Range(0, 20)]
Bias = Annotated[float, Range(0.1, 20)]
_APODIZE = "Width of the taper at the field's edges; two beams if not given."


@dataclass(frozen=True, kw_only=True)
class CubeOptions(Settings):
    """How `power_spectrum` and `stack` take a cube from its file."""

    spw: str = setting("", "The channels to use, as in `0:10~99` or `*:750~850MHz`.")
    width: Count = setting(1, "Channels of the cube to average into one.")
    mask: Path | None = setting(
        None, "A HEALPix map or FITS image of weights from 0 to 1, to multiply the survey's by."
    )
    beamfwhm: Extent | None = setting(None, "The beam's full width at half maximum, if not the cube's own; 0 for none.")
    beamfreq: Annotated[Frequency, Range(1e6)] | None = setting(None, "Where `beamfwhm` holds; mid-band if not given.")
    beamindex: Annotated[float, Range(-3, 3)] | None = setting(
        None, "It goes as frequency to this power; -1 if not given."
    )


@dataclass(frozen=True, kw_only=True)
class PowerSettings(Settings):
    """The bins and cuts of P(k). Wavenumbers are in h/Mpc, angles in degrees, and None means automatic."""

    STEP, VERSION = "power_spectrum", 1

    cosmology: str = setting(
        "Planck18",
        """One of astropy's by name, parameters that replace Planck18's, or both: `WMAP9`, `H0=70,Om0=0.3`,
        `Planck15,sigma8=0.8`. `CRIME` is that of `simulate`.""",
    )
    kmin: Wavenumber | None = setting(
        None, "Lower edge of the first bin of P(k), in h/Mpc; by default the survey's size."
    )
    kmax: Wavenumber | None = setting(None, "Upper edge of the last bin; by default as the beam and channels allow.")
    nbins: Annotated[int, Range(1, 100)] | None = setting(
        None, "Bins of P(k); by default up to 16, as the volume allows."
    )
    logbins: bool = setting(False, "Space the bins of P(k) evenly in log k.")
    kperpmin: Wavenumber = setting(0.0, "Leave out modes below this wavenumber across the line of sight.")
    kperpmax: Wavenumber | None = setting(
        None, "And those above this; by default where the beam leaves 1% of the power."
    )
    kparmin: Wavenumber | None = setting(
        None,
        """Leave out modes below this wavenumber along the line of sight. By default none, but in the shells of two
        cleaned cubes those with under two periods in the band, or under 0.03 h/Mpc.""",
    )
    kparmax: Wavenumber | None = setting(None, "And those above this; by default the channels' Nyquist wavenumber.")
    cylbins: tuple[Annotated[int, Range(1, 20)], Annotated[int, Range(1, 20)]] | None = setting(
        None, "Bins of the cylindrical spectrum across and along the line of sight; by default up to 8 and 10."
    )
    bandtaper: Literal["none", "hann", "blackmanharris"] = setting(
        "none", "A taper over the band, which keeps what is left of the foregrounds at low k_par but costs volume."
    )
    apodize: Extent | None = setting(None, _APODIZE)

    def __post_init__(self) -> None:
        if not isinstance(self.cosmology, str):  # an astropy cosmology, or ours
            from parkes_im.cosmology import Cosmology

            object.__setattr__(self, "cosmology", str(Cosmology.of(self.cosmology)))
        super().__post_init__()
        for axis in ("k", "kperp", "kpar"):
            low, high = getattr(self, f"{axis}min"), getattr(self, f"{axis}max")
            if high is not None and high <= (low or 0):
                raise TaskError(f"{axis}max={high:g}: must be above {axis}min")
        if self.logbins and self.kmin == 0:
            raise TaskError("kmin=0: logarithmic bins must begin above zero")


@dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    """The model whose amplitude is fitted to P(k) or C_l."""

    STEP, VERSION = "fit", 1

    galbias: Bias | None = setting(None, "The galaxies' linear bias. Without it, the fitted amplitude includes it.")
    hibias: Bias | None = setting(
        None, "The HI's bias, assumed only for its redshift-space distortions; by default 0.904 + 0.135 (1 + z)^1.696."
    )
    rsd: bool = setting(True, "Include Kaiser's redshift-space distortions in the model.")
    sigmav: Annotated[float, Range(0, 3000)] = setting(0.0, "Each tracer's velocity dispersion, in km/s.")
    zerror: Annotated[float, Range(0, 0.1)] = setting(0.0, "The rms error of the galaxies' redshifts.")
    matter: Literal["linear", "halofit"] = setting("halofit", "The matter spectrum, from CAMB.")
    matterfile: Path | None = setting(
        None,
        "In its place, text with columns of k (h/Mpc) and the matter spectrum ((Mpc/h)^3) at the survey's redshift.",
    )
    fitkmax: Positive = setting(0.3, "The fit takes bins up to this k, or l / distance, in h/Mpc.")


@dataclass(frozen=True, kw_only=True)
class StackSettings(Settings):
    """The extent of a stack. Angles are in degrees, frequencies in Hz, and None means automatic."""

    STEP, VERSION = "stack", 1

    stackradius: Extent | None = setting(None, "Half the side of the stacked image; four beams if not given.")
    stackspan: Annotated[Frequency, Range(1)] | None = setting(
        None, "How far the stacked spectrum reaches on each side; 3000 km/s, or half the band, if not given."
    )
    aperture: Extent | None = setting(
        None, "Radius within which the stacked spectrum is averaged; one beam if not given."
    )
    linewidth: Annotated[Frequency, Range(1)] | None = setting(
        None, "Full width over which the stacked image is averaged; 1000 km/s if not given."
    )
    apodize: Extent | None = setting(None, _APODIZE)
