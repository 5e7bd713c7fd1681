"""Where and when a mock survey points, and what it holds."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np
from scipy import constants

from parkes_im.errors import TaskError
from parkes_im.scan import PARKES, Floats, Layout, Site
from parkes_im.simulation.interference import BRIGHTEST, FAINTEST
from parkes_im.simulation.patch import Beam
from parkes_im.sky import unit_vectors
from parkes_im.telescopes import site_of

FIRST_MJD = 57646.0  # 15 September 2016
FIRST_ROTATION = 354.2  # degrees: the Earth's rotation angle then
SIDEREAL_DAY = 86164.0905  # s
MAX_WATERFALL = 1 << 28  # samples
MAX_POINTINGS = 50_000_000  # an epoch
MAX_SOURCES = 10_000

Fault = Literal["noisy", "stuck", "dead"]
# The effects of real raw counts that the plain survey lacks, as in Survey(**REALISTIC).
REALISTIC: dict[str, Any] = {
    "ripple_periods": (5.7e6, 2.3e6), "ripple_depths": (3e-3, 1e-3), "ripple_drift": 0.5, "ripple_sky": 0.01,
    "gain_curvature": 1e-4, "noise_spread": 0.3, "rfi_faintest": 0.5, "rfi_local": 0.25, "sources": 5,
}  # fmt: skip
# Deep enough along the line of sight, 600 Mpc/h, and wide enough for P(k).
WIDE: dict[str, Any] = {"band": (750e6, 900e6), "nchan": 300, "ncycle": 512, "nstrip": 2}
# The 19-beam receiver, turned so that its tracks are evenly spaced. The waves' phase moves 18 degrees in 10 s.
FAST: dict[str, Any] = {
    "telescope": "FAST", "dec": 25.0, "nbeam": 19, "nscan": 1, "ncycle": 512, "cycle_time": 1.00663296,
    "band": (1050e6, 1150e6), "nchan": 1638, "beam_pitch": 1.14 / 60, "beam_fwhm": 3.35 / 60, "beam_index": -0.68,
    "tsys": 20.0, "ripple_periods": (1.08e6, 1.92e6), "ripple_depths": (5e-3, 1e-3), "ripple_drift": 1.2,
    "ripple_time": 1270.0,
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A drift-scan survey, by default at Parkes. Angles are in degrees, frequencies in Hz and temperatures in K.

    The beams lie in a north-south line. The `nscan` scans of a strip fill the space between them, and `nstrip`
    strips lie side by side. Each epoch repeats all of them a whole number of days later.
    """

    telescope: str = "ATPKSMB"  # its name in the files, which also gives its site
    ra: float = 35.0
    dec: float = -5.0
    nbeam: int = 16
    npol: int = 2
    ncycle: int = 256
    nscan: int = 3
    nstrip: int = 1
    epochs: int = 1
    nchan: int = 1080
    band: tuple[float, float] = (800e6, 820e6)
    cycle_time: float = 4.5
    beam_pitch: float = 0.35
    raster: tuple[float, float] | None = None  # spans of RA and Dec to cover evenly, in place of drifting
    beam_fwhm: float = 22.3 / 60  # at the band's centre; 0 for no beam
    beam_index: float = -1.0  # the width goes as this power of the frequency
    tsys: float = 50.0  # besides the sky

    hi: bool = True
    hi_scale: float = 1.0  # of its brightness
    foregrounds: bool = True
    leakage: float = 0.0  # the fraction of Stokes Q that enters Stokes I
    sources: int = 0  # bright point sources in the field
    source_flux: float = 1.0  # Jy: the least that they have
    bandpass: bool = True
    standing_waves: bool = True
    ripple_periods: tuple[float, ...] = (5.7e6,)  # light's round trip between the dish and the focus at Parkes
    ripple_depths: tuple[float, ...] = (2e-3,)  # fractions of the total power: one for all the waves, or one each
    ripple_drift: float = 0.2  # rms of each wave's phase, in radians
    ripple_time: float = 4500.0  # s: 2 pi times the time in which that phase is forgotten
    ripple_sky: float = 0.0  # the depth of a further ripple, of the first period, on the sky's emission alone
    gain_drifts: bool = True
    gain_rms: float = 3e-3  # of the gain's level; its slope has a tenth of that
    gain_curvature: float = 0.0  # rms of its quadratic term across the band; the next two have a half and a quarter
    noise: bool = True
    noise_scale: float = 1.0  # of the noise and the RFI: below 1, a small survey stands for a deep one
    noise_spread: float = 0.0  # a receiver has exp(noise_spread x |a unit normal|) times the noise that TSYS implies
    faults: tuple[Fault, ...] = ()  # each befalls another receiver, for the whole survey
    doppler: bool = True  # whether the Earth's motion shifts the sky's spectrum
    rfi: float = 0.2  # the fraction of samples hit
    rfi_faintest: float = FAINTEST  # in units of a sample's noise
    rfi_local: float = 0.0  # the share of the RFI that only some of the beams see
    flag_rfi: bool = False  # whether those samples come flagged
    seed: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if (
                value is not None
                and "str" not in np.asarray(value).dtype.name
                and not np.isfinite(np.array(value, float)).all()
            ):
                raise TaskError(f"{field.name} must be finite")
        positive = "nbeam ncycle nscan nstrip epochs nchan cycle_time noise_scale hi_scale source_flux ripple_periods"
        for name in f"{positive} ripple_time rfi_faintest".split():
            if np.any(np.less_equal(getattr(self, name), 0)):
                raise TaskError(f"{name} must be positive")
        for name in ("tsys", "beam_fwhm", "leakage", "seed", "sources", "ripple_drift", "noise_spread", "rfi_local"):
            if getattr(self, name) < 0:
                raise TaskError(f"{name} cannot be negative")
        if not self.ripple_periods or len(self.ripple_depths) not in (1, len(self.ripple_periods)):
            raise TaskError("standing waves need at least one period, and one depth for all or one for each")
        if self.rfi_faintest > BRIGHTEST or self.rfi_local > 1:
            raise TaskError(f"rfi_faintest can be at most {BRIGHTEST:g}, and rfi_local at most 1")
        if self.sources > MAX_SOURCES or (self.sources and not self.beam_fwhm):
            raise TaskError(f"point sources need a beam, and there can be at most {MAX_SOURCES:,}")
        if not set(self.faults) <= set(get_args(Fault)) or len(self.faults) > self.nbeam * self.npol:
            raise TaskError("faults are noisy, stuck or dead, and there can be one for each beam and polarisation")
        if self.npol not in (1, 2):
            raise TaskError("npol must be 1 or 2")
        if not 0 <= self.rfi <= 0.9:
            raise TaskError("rfi is the fraction of samples hit, from 0 to 0.9")
        if not 0 < self.band[0] < self.band[1]:
            raise TaskError("the band must run from a lower to a higher positive frequency")
        if self.ncycle * self.nchan > MAX_WATERFALL:
            raise TaskError(f"ncycle x nchan can be at most {MAX_WATERFALL:,}")
        if self.ncycle * self.nbeam * self.scans > MAX_POINTINGS:
            raise TaskError(f"ncycle x nbeam x nscan x nstrip can be at most {MAX_POINTINGS:,}: add epochs instead")
        if abs(self.dec) + self.spans[1] / 2 > 90:
            raise TaskError(f"{self.spans[1]:.1f} degrees of declination about {self.dec:g} run past the pole")

    @property
    def scans(self) -> int:
        """How many scans an epoch has."""
        return self.nscan * self.nstrip

    @property
    def spans(self) -> tuple[float, float]:
        """The field's extent in RA and in Dec."""
        drift = 360 * self.ncycle * self.cycle_time / SIDEREAL_DAY
        return self.raster or (drift, self.nstrip * self.nbeam * self.beam_pitch)

    @property
    def channel_width(self) -> float:
        return (self.band[1] - self.band[0]) / self.nchan

    @property
    def freq(self) -> Floats:
        return self.band[0] + (np.arange(self.nchan) + 0.5) * self.channel_width

    @property
    def beam(self) -> Beam:
        return Beam(self.beam_fwhm, sum(self.band) / 2, self.beam_index)

    @property
    def site(self) -> Site:
        return site_of(self.telescope) or PARKES

    def pointing(self, scan: int) -> tuple[Floats, Floats]:
        """RA and Dec [beam, cycle] of a scan, counted from 0 in each epoch."""
        strip, offset = divmod(scan, self.nscan)
        row = (strip * self.nbeam + np.arange(self.nbeam)) * self.nscan + offset
        ra = self.ra + self.spans[0] * ((np.arange(self.ncycle) + 0.5) / self.ncycle - 0.5)
        dec = self.dec + self.spans[1] * ((row + 0.5) / (self.scans * self.nbeam) - 0.5)
        lon, lat = np.meshgrid(ra % 360, dec)
        return lon, lat

    def times(self, epoch: int, scan: int) -> Floats:
        """MJD [cycle]. Scans follow one another around the field's transit, at most six hours of them a day."""
        duration = self.ncycle * self.cycle_time + 60
        daily = int(np.clip(6 * 3600 // duration, 1, self.scans))
        day, slot = divmod(scan, daily)
        day += epoch * -(-self.scans // daily)
        overhead = FIRST_ROTATION + np.degrees(np.arctan2(self.site.y, self.site.x))
        transit = (day + (self.ra - overhead) % 360 / 360) * SIDEREAL_DAY
        elapsed = (slot - daily / 2) * duration + (np.arange(self.ncycle) + 0.5) * self.cycle_time
        return FIRST_MJD + (transit + elapsed) / 86400

    def layout(self, epoch: int, scan: int, beams: slice = slice(None)) -> Layout:
        """The coordinates of some beams of a scan. Its Tsys is the receiver's alone."""
        lon, lat = (angle[beams] for angle in self.pointing(scan))
        shape = len(lon), self.npol, self.ncycle
        return Layout(
            scan=epoch * self.scans + scan + 1,
            spw=0,
            beams=tuple(range(1, self.nbeam + 1)[beams]),
            pols=("XX", "YY") if self.npol == 2 else ("I",),
            freq=self.freq,
            channel_width=self.channel_width,
            mjd=self.times(epoch, scan),
            exposure=np.full(lon.shape, self.cycle_time),
            lon=lon,
            lat=lat,
            frame="icrs",
            tsys=np.full(shape, self.tsys or np.nan),
            tcal=np.full(shape, np.nan),
            unit="counts" if self.bandpass else "K",
            field="MOCK",
            specsys="TOPOCENT" if self.doppler else "BARYCENT",
            telescope=self.telescope,
            site=self.site,
        )


def sky_frequencies(layout: Layout, ra: Floats, dec: Floats) -> Floats:
    """The barycentric frequencies of a block's channels, from the Earth's orbit, at its mean time and position."""
    if layout.specsys != "TOPOCENT":
        return layout.freq
    import erfa

    velocity = erfa.epv00(erfa.DJM0, layout.mjd.mean())[1]["v"] * constants.au / 86400
    return layout.freq * (1 - np.mean(unit_vectors(ra, dec) @ velocity) / constants.c)


def paper_survey(size: int = 512, **changes: Any) -> Survey:
    """The mock of Li et al. on size x size pointings: no beam, noise or instrument, and RFI that comes flagged.

    Each row of the map is one waterfall; up to 16 rows share a scan, and so its RFI.
    """
    nbeam = next(count for count in range(16, 0, -1) if size % count == 0)
    mock = Survey(
        ra=35, dec=40, raster=(30, 30), ncycle=size, nbeam=nbeam, nscan=max(size // nbeam, 1), npol=1, tsys=0,
        beam_fwhm=0, bandpass=False, standing_waves=False, gain_drifts=False, noise=False, doppler=False, flag_rfi=True,
    )  # fmt: skip
    return replace(mock, **changes)
