"""The simulate task."""

from pathlib import Path
from typing import Annotated, Literal

from parkes_im.runtime.kinds import Angle, Count, Duration, Fraction, Frequency, Positive, Range, Whole
from parkes_im.runtime.task import Summary, task

Amount = Annotated[float, Range(0)]


@task
def simulate(
    outfile: Path,
    *,
    preset: Literal["parkes", "paper", "wide", "fast"] = "parkes",
    realistic: bool = False,
    size: Annotated[int, Range(2, 4096)] = 512,
    ra: Angle | None = None,
    dec: Angle | None = None,
    nbeam: Annotated[int, Range(1, 1000)] | None = None,
    npol: Annotated[int, Range(1, 2)] | None = None,
    ncycle: Count | None = None,
    nscan: Count | None = None,
    nstrip: Count | None = None,
    epochs: Annotated[int, Range(1, 1000)] = 1,
    nchan: Count | None = None,
    band: tuple[Frequency, Frequency] | None = None,
    cycletime: Duration | None = None,
    beamfwhm: Angle | None = None,
    tsys: Amount | None = None,
    hi: bool = True,
    hiscale: Positive = 1.0,
    foregrounds: bool = True,
    leakage: Amount = 0.0,
    sources: Whole | None = None,
    sourceflux: Positive = 1.0,
    bandpass: bool | None = None,
    standingwaves: bool | None = None,
    rippleperiod: tuple[Frequency, ...] | None = None,
    rippledepth: tuple[Fraction, ...] | None = None,
    rippledrift: Amount | None = None,
    rippletime: Duration | None = None,
    ripplesky: Fraction | None = None,
    gaindrifts: bool | None = None,
    gainrms: Annotated[float, Range(0, 0.1)] | None = None,
    gaincurvature: Annotated[float, Range(0, 0.1)] | None = None,
    noise: bool | None = None,
    noisescale: Positive = 1.0,
    noisespread: Fraction | None = None,
    faults: tuple[Literal["noisy", "stuck", "dead"], ...] = (),
    rfi: Annotated[float, Range(0, 0.9)] = 0.2,
    rfifaintest: Positive | None = None,
    rfilocal: Fraction | None = None,
    rfifile: Path | None = None,
    flagrfi: bool | None = None,
    maps: list[Path] | None = None,
    nutable: Path | None = None,
    galaxies: Amount = 0.0,
    truth: Literal["all", "clean", "hi", "cl"] = "all",
    width: Count = 20,
    deltaell: Annotated[int, Range(8, 1000)] = 64,
    format: Literal["atnf", "gbt", "ms"] = "atnf",
    seed: Whole = 0,
    workers: Whole = 0,
    overwrite: bool = False,
) -> Summary:
    """Make a mock survey, and save its truth beside it.

    For `outfile=NAME.sdfits` the truth is `NAME.truth.fits` (the HI's C_l, the receivers, sources and settings),
    `NAME.clean.sdfits` (the same samples without RFI) and `NAME.hi.sdfits` (the HI alone, in K). With several
    epochs, each has its own spectra: `NAME.1.sdfits`, `NAME.clean.1.sdfits` and so on. A parameter that is not given
    takes the preset's value, shown below as (parkes; paper). `realistic` changes those shown in square brackets.

    Parameters
    ----------
    preset
        `parkes` is a drift-scan survey with the phased array feed. `paper` is the mock of Li et al.: RA 20-50 and
        Dec 25-55, with no beam, noise or instrument. `wide` is `parkes` over 750-900 MHz in 300 channels and four
        times the area, for P(k). `fast` is a drift scan with FAST's 19 beams over 1050-1150 MHz, with its quickly
        moving standing wave of 1.08 MHz.
    realistic
        Add the harder effects of real raw counts: more standing waves, faint RFI, uneven noise and bright sources.
    size
        Pointings along each side of the `paper` field.
    ra
        Right ascension of the field's centre (35deg).
    dec
        Declination of the field's centre (-5deg; 40deg).
    nbeam
        Beams, in a north-south line 0.35 degrees apart (16).
    npol
        2 gives XX and YY, and 1 gives Stokes I (2; 1).
    ncycle
        Integrations a scan (256; size).
    nscan
        Scans that interleave to fill the space between the beams (3; size / nbeam).
    nstrip
        Sets of `nscan` scans, side by side in declination (1).
    epochs
        How many times the same sky is surveyed, each time with new noise, drifts and RFI.
    nchan
        Channels (1080).
    band
        The band's lower and upper edges (800MHz,820MHz).
    cycletime
        Length of an integration (4.5s).
    beamfwhm
        The beam's width at the band's centre; it goes as the wavelength (22.3arcmin; 0).
    tsys
        System temperature besides the sky, in K (50; 0).
    hi
        Include cosmological HI.
    hiscale
        Multiplies the HI's brightness, so that a small survey detects it through a real telescope's noise.
    foregrounds
        Include synchrotron, point sources and free-free emission.
    leakage
        The fraction of the synchrotron's Stokes Q that leaks into the data; CRIME's sample value is 0.01.
    sources
        How many bright point sources lie in the field (0) [5].
    sourceflux
        The least flux density of those sources, in Jy.
    bandpass
        Multiply by each receiver's bandpass, which makes the unit counts instead of K (true; false).
    standingwaves
        Include drifting ripples (true; false).
    rippleperiod
        The period of each standing wave (5.7MHz) [5.7MHz,2.3MHz].
    rippledepth
        Their depth as a fraction of the total power: one for all, or one each (0.002) [0.003,0.001].
    rippledrift
        The rms of each wave's phase, in radians; its depth wanders by half that fraction (0.2) [0.5].
    rippletime
        The time scale of that drift (4500s).
    ripplesky
        The depth of a further ripple on the sky's own emission, with the first period (0) [0.01].
    gaindrifts
        Include slow changes in the gain (true; false).
    gainrms
        Their rms in the gain's level; its slope has a tenth of that (0.003).
    gaincurvature
        Their rms in the gain's curvature across the band (0) [0.0001].
    noise
        Include radiometer noise (true; false).
    noisescale
        Multiplies the noise and the RFI. Below 1, a small survey stands for a deep one.
    noisespread
        Makes each receiver noisier than its TSYS implies, by a factor whose logarithm has this rms (0) [0.3].
    faults
        Faulty receivers, one for each word, chosen by the seed.
    rfi
        The fraction of samples that RFI hits; 0 for none.
    rfifaintest
        The strength of the faintest RFI, in units of a sample's noise (4) [0.5].
    rfilocal
        The share of the RFI that only some of the beams see (0) [0.25].
    rfifile
        A flagged observation whose masks and RFI are used instead of made-up ones.
    flagrfi
        Write the true RFI mask as flags (false; true).
    maps
        HEALPix maps that CRIME wrote, to observe instead of the mock sky. Those of one channel are added.
    nutable
        CRIME's table of channels for `maps`; it sets the band and the channels.
    galaxies
        Galaxies per (Mpc/h)^3 for `NAME.galaxies.fits`, which traces the HI, and 20 times as many for
        `NAME.randoms.fits`; 0 for neither.
    truth
        Which of the `clean` and `hi` spectra to write; `cl` writes neither.
    width
        Channels averaged for the true C_l, as in imaging_cl.
    deltaell
        Width of the true C_l's bands.
    format
        ATNF or GBT SDFITS, or a MeasurementSet.

    Examples
    --------
    parkes-im simulate outfile=survey.sdfits
    parkes-im simulate outfile=deep.sdfits ncycle=800 nscan=4 epochs=15 truth=cl galaxies=3e-4
    parkes-im simulate outfile=hard.sdfits realistic=true faults=noisy,dead
    parkes-im simulate outfile=mock.sdfits preset=paper size=256 leakage=0.01
    """
    from parkes_im.pipeline.simulate import simulate_files
    from parkes_im.simulation.survey import FAST, REALISTIC, WIDE, Survey, paper_survey

    settings = {
        "ra": ra, "dec": dec, "nbeam": nbeam, "npol": npol, "ncycle": ncycle, "nscan": nscan, "nstrip": nstrip,
        "epochs": epochs, "nchan": nchan, "band": band, "cycle_time": cycletime, "beam_fwhm": beamfwhm, "tsys": tsys,
        "hi": hi, "foregrounds": foregrounds, "leakage": leakage, "bandpass": bandpass, "standing_waves": standingwaves,
        "gain_drifts": gaindrifts, "noise": noise, "noise_scale": noisescale, "rfi": rfi, "flag_rfi": flagrfi,
        "hi_scale": hiscale, "seed": seed, "sources": sources, "source_flux": sourceflux,
        "ripple_periods": rippleperiod, "ripple_depths": rippledepth, "ripple_drift": rippledrift,
        "ripple_time": rippletime, "ripple_sky": ripplesky, "gain_rms": gainrms, "gain_curvature": gaincurvature,
        "noise_spread": noisespread, "faults": faults, "rfi_faintest": rfifaintest, "rfi_local": rfilocal,
    }  # fmt: skip
    given = (REALISTIC if realistic else {}) | {"wide": WIDE, "fast": FAST}.get(preset, {})
    if rippleperiod and "ripple_depths" in given:
        given["ripple_depths"] = given["ripple_depths"][:1]
    given |= {name: value for name, value in settings.items() if value is not None}
    return simulate_files(
        paper_survey(size, **given) if preset == "paper" else Survey(**given),
        outfile,
        rfifile=rfifile,
        maps=maps or [],
        nutable=nutable,
        overwrite=overwrite,
        format=format,
        truth=[content for content in ("clean", "hi") if truth in (content, "all")],
        width=width,
        deltaell=deltaell,
        galaxies=galaxies,
        workers=workers,
    )
