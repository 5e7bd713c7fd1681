"""What a user may choose about the bandpass and the temperature scale."""
# ruff: noqa: RUF009

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from parkes_im.runtime.kinds import Extent, Frequency, Positive, Range
from parkes_im.runtime.settings import Settings, setting

# These describe one night's receiver or calibrator, so they may differ among files that are mapped together.
_of_the_night = partial(setting, recorded=False)


@dataclass(frozen=True, kw_only=True)
class CalibrationSettings(Settings):
    """The parameters of `bandpass`. Angles are in degrees and frequencies in Hz."""

    STEP, VERSION = "bandpass", 2

    scale: Literal["auto", "tsys", "diode", "calibrator", "level", "none"] = setting(
        "auto",
        """Where Tsys comes from: the file's TSYS, the noise `diode`, a `calibrator`, or the `level` of data that are
        already in K or Jy. `none` leaves fractions of it, in the unit `Tsys`. `auto` follows the other parameters,
        or else takes the first of level, calibrator, diode, tsys and none that the file allows.""",
    )
    tsys: Positive | None = _of_the_night(None, "System temperature in K, in place of the file's.")
    tcal: Positive | None = _of_the_night(None, "The diode's temperature in K, in place of the file's.")
    calscan: str = _of_the_night(
        "", "The calibrator's scans, on and off the source, as in `scan`; found if it is a known one."
    )
    calfile: Path | None = _of_the_night(None, "A file of calibrator scans, if they are not among the data.")
    calposition: str = _of_the_night(
        "", "The calibrator's name or position, as in `3C48` or `J2000 19h39m25.0s -63d42m46s`, if it is not found."
    )
    fluxdensity: Positive | None = _of_the_night(
        None, "The calibrator's flux density at `reffreq`, in Jy, in place of its published model."
    )
    reffreq: Frequency | None = _of_the_night(None, "The frequency of `fluxdensity`.")
    spix: Annotated[float, Range(-10, 10)] = _of_the_night(
        0.0, "The calibrator's spectral index: flux density goes as frequency to this power."
    )
    beamfwhm: Extent | None = _of_the_night(
        None, "The beam's width, which turns the calibrator's Jy into K; known for Parkes, the GBT and FAST."
    )
    beamfreq: Annotated[Frequency, Range(1e6)] | None = _of_the_night(
        None, "The frequency at which `beamfwhm` holds; the middle of the band if not given."
    )
    beamindex: Annotated[float, Range(-3, 3)] | None = _of_the_night(
        None, "The beam's width goes as frequency to this power; if not given, the telescope's own, or -1."
    )
    telescope: str = _of_the_night("", "The telescope's name, for files that lack it.")
    site: tuple[float, float, float] | None = _of_the_night(
        None, "The telescope's geocentric x, y and z in metres, for files that lack them."
    )
    protect: str = setting(
        "HI", "Spectral lines that keep their flux, as in flagdata_sigma: the bandpass is carried across them."
    )
    fitorder: Annotated[int, Range(0, 20)] = setting(
        3, "Order of the polynomial in frequency through a Tsys measured by the diode or a calibrator."
    )
