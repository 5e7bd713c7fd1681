# Written by `make docs` from the declarations in tasks/. Edit those, not this file.
cabs:
  parkes_im.assess_inpaint:
    info: Score models and classical fills on your own spectra, by hiding measured samples and predicting them.
    command: parkes-im assess_inpaint
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      models:
        dtype: List[str]
        required: false
        info: Model files, `default` for the shipped model, or `statistical` for its first guess alone.
      classical:
        dtype: List[str]
        required: false
        info: The classical fills. `mean` is the cycle's mean, and `smooth` the model that the LaMa networks start from; the
          others tune themselves to each waterfall.
      fractions:
        dtype: List[float]
        required: false
        info: The fractions of the measured samples to hide, in RFI-like shapes.
      nwaterfalls:
        dtype: int
        required: false
        info: How many waterfalls to draw from the file.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The prefix of the table, PREFIX.csv, and of the plot, PREFIX.png.
  parkes_im.bandpass:
    info: Remove the bandpass and set the temperature scale.
    command: parkes-im bandpass
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      scale:
        dtype: str
        required: false
        info: 'Where Tsys comes from: the file''s TSYS, the noise `diode`, a `calibrator`, or the `level` of data that are
          already in K or Jy. `none` leaves fractions of it, in the unit `Tsys`. `auto` follows the other parameters, or else
          takes the first of level, calibrator, diode, tsys and none that the file allows.'
        choices:
        - auto
        - tsys
        - diode
        - calibrator
        - level
        - none
      tsys:
        dtype: float
        required: false
        info: System temperature in K, in place of the file's.
      tcal:
        dtype: float
        required: false
        info: The diode's temperature in K, in place of the file's.
      calscan:
        dtype: str
        required: false
        info: The calibrator's scans, on and off the source, as in `scan`; found if it is a known one.
      calfile:
        dtype: URI
        required: false
        info: A file of calibrator scans, if they are not among the data.
      calposition:
        dtype: str
        required: false
        info: The calibrator's name or position, as in `3C48` or `J2000 19h39m25.0s -63d42m46s`, if it is not found.
      fluxdensity:
        dtype: float
        required: false
        info: The calibrator's flux density at `reffreq`, in Jy, in place of its published model.
      reffreq:
        dtype: str
        required: false
        info: The frequency of `fluxdensity`.
      spix:
        dtype: float
        required: false
        info: 'The calibrator''s spectral index: flux density goes as frequency to this power.'
      beamfwhm:
        dtype: str
        required: false
        info: The beam's width, which turns the calibrator's Jy into K; known for Parkes, the GBT and FAST.
      beamfreq:
        dtype: str
        required: false
        info: The frequency at which `beamfwhm` holds; the middle of the band if not given.
      beamindex:
        dtype: float
        required: false
        info: The beam's width goes as frequency to this power; if not given, the telescope's own, or -1.
      telescope:
        dtype: str
        required: false
        info: The telescope's name, for files that lack it.
      site:
        dtype: List[float]
        required: false
        info: The telescope's geocentric x, y and z in metres, for files that lack them.
      protect:
        dtype: str
        required: false
        info: 'Spectral lines that keep their flux, as in flagdata_sigma: the bandpass is carried across them.'
      fitorder:
        dtype: int
        required: false
        info: Order of the polynomial in frequency through a Tsys measured by the diode or a calibrator.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.convert:
    info: Write spectra, or a selection of them, as SDFITS or as a MeasurementSet.
    command: parkes-im convert
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: SDFITS, SDHDF or a MeasurementSet. It is never changed.
      format:
        dtype: str
        required: false
        info: '`atnf` and `gbt` are the Parkes and Green Bank dialects of SDFITS, and `ms` is a MeasurementSet. `sdfits` is
          the input''s dialect, or else `atnf`. `auto` is `ms` if `outfile` ends in .ms, and else `sdfits`.'
        choices:
        - auto
        - sdfits
        - atnf
        - gbt
        - ms
      nanflagged:
        dtype: bool
        required: false
        info: Write NaN in place of flagged samples, for tools such as gbtgridder that ignore flags.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.extract_patches:
    info: Cut random training patches, with their flags, from flagged spectra.
    command: parkes-im extract_patches
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: 'The files to read: a list, or a pattern such as `*.sdfits`.'
      size:
        dtype: int
        required: false
        info: The side of a patch, in cycles and channels. The paper tries 128, 256 and 512.
      maxmasked:
        dtype: float
        required: false
        info: The largest flagged fraction of a patch.
      validation:
        dtype: float
        required: false
        info: The fraction of the data held out for validation.
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The HDF5 file of patches, for `train_inpaint`.
  parkes_im.fgremove:
    info: Remove spectrally smooth foregrounds from spectra or from a cube.
    command: parkes-im fgremove
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: Spectra or a cube. It is never changed.
      nmodes:
        dtype: List[str]
        required: false
        info: 'How many modes or components to remove, up to 100. `auto` removes what stands above the noise and HI. A list
          such as `2,4,8` writes a file for each: `clean.fits` becomes `clean.2modes.fits` and so on.'
      method:
        dtype: str
        required: false
        info: Remove the strongest singular modes (`svd`), a polynomial in frequency from each spectrum (`poly`), the mean
          spectrum and FastICA's components (`ica`), the modes that two halves of a survey share (`pairsvd`), or those of
          a cube's large and small angular scales apart (`mpca`). In Python, it may be a function `f(data, weight, freq)`
          that returns the residual of data [spectrum, channel].
        choices:
        - svd
        - poly
        - ica
        - pairsvd
        - mpca
      order:
        dtype: int
        required: false
        info: The polynomial's order, up to 30.
      fitspw:
        dtype: str
        required: false
        info: The channels that set each spectrum's fit, in the grammar of `spw`; the fit is subtracted from all channels.
          Spectral windows that it leaves out are fitted throughout.
      center:
        dtype: bool
        required: false
        info: With `svd` or `mpca`, take off the mean spectrum first, which makes it PCA.
      commonbeam:
        dtype: bool
        required: false
        info: Smooth a cube to its widest beam first.
      seed:
        dtype: int
        required: false
        info: Seed of FastICA's start.
      finemodes:
        dtype: str
        required: false
        info: With `mpca`, how many modes to remove from the small scales; as `nmodes` if not given.
      masksources:
        dtype: bool
        required: false
        info: In a cube, keep bright continuum sources from setting the modes, and weight down what they leave.
      cross:
        dtype: URI
        required: false
        info: For `pairsvd`, the cube of the survey's other half. Clean that one by a second call, with the two swapped.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The residual, in the input's format.
      modelfile:
        dtype: URI
        required: false
        info: Also write the foreground that was removed, in the input's format.
      modesfile:
        dtype: URI
        required: false
        info: Also write the modes and their eigenvalues, as FITS tables.
  parkes_im.flagdata:
    info: Flag or unflag a selection, apply a list of flag commands, or count flags.
    command: parkes-im flagdata
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      mode:
        dtype: str
        required: false
        info: '`manual` flags the selection and `unflag` clears its flags, except on samples that are not finite. `list` applies
          the commands in `inpfile`, in order, within the selection. `restored` flags the filled samples again. `summary`
          counts flagged and restored samples.'
        choices:
        - manual
        - list
        - unflag
        - summary
        - restored
      inpfile:
        dtype: URI
        required: false
        info: 'For `mode=list`: a text file with one command a line, such as `scan=''1~3'' spw=''0:10~20'' reason=''GPS''`.'
      reason:
        dtype: List[str]
        required: false
        info: 'For `mode=list`: apply only the commands with one of these reasons.'
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: false
        info: The flagged copy. `mode=summary` writes none.
  parkes_im.flagdata_sigma:
    info: Find radio interference (RFI) and flag it.
    command: parkes-im flagdata_sigma
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      mode:
        dtype: str
        required: false
        info: '`robust` fits the bandpass, gain and standing waves, finds carriers, bursts and faint extended RFI in what
          is left, and compares polarisations and beams. It leaves sources that cross the beam. `paper` clips channel means,
          then each cycle (Li et al. 2025).'
        choices:
        - robust
        - paper
      nsigma:
        dtype: float
        required: false
        info: 'The threshold for a lone sample: 4.5 for `robust`, where the thresholds for extended RFI follow it, and 3 for
          `paper`.'
      protect:
        dtype: str
        required: false
        info: 'Spectral lines to leave alone, separated by commas: `HI` (Galactic HI, 1420.4 +/- 1.5 MHz), ranges of frequency
          (`1665~1668MHz`) or of channels (`0:500~520`), or `none`. Only RFI that spans them is flagged there.'
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.imaging_cl:
    info: Grid spectra into cubes, and measure the angular power spectrum.
    command: parkes-im imaging_cl
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: Files of spectra (a list, or a pattern such as `*.sdfits`), or one WCS or HEALPix cube.
      cross:
        dtype: List[str]
        required: false
        info: Other spectra, another cube, or a galaxy catalogue, to cross with `infiles`.
      randoms:
        dtype: URI
        required: false
        info: The random catalogue that goes with a galaxy catalogue.
      mask:
        dtype: URI
        required: false
        info: A HEALPix map or FITS image of weights from 0 to 1, which multiplies the survey's own mask.
      like:
        dtype: URI
        required: false
        info: A cube whose grid and channels to use.
      transfer:
        dtype: URI
        required: false
        info: A transfer function from `signal_loss`, to divide by.
      split:
        dtype: str
        required: false
        info: Share the scans, days, beams or polarisations among subsets, write each as a cube, and cross them. With galaxies
          the whole map is crossed, and the subsets serve the null tests.
        choices:
        - none
        - scan
        - day
        - beam
        - pol
      nsplit:
        dtype: int
        required: false
        info: How many subsets `split` makes. All their pairs are crossed.
      width:
        dtype: int
        required: false
        info: Input channels to each output channel.
      outframe:
        dtype: str
        required: false
        info: The frame of the cube's frequencies; BARY if not given. `native` keeps the files' own.
        choices:
        - BARY
        - TOPO
        - LSRK
        - GEO
        - HELIO
        - native
      interpolation:
        dtype: str
        required: false
        info: How spectra are shifted to `outframe`. `auto` interpolates channels narrower than 30 km/s, and moves wider ones
          by whole channels, which keeps their power.
        choices:
        - auto
        - linear
        - nearest
      beamfwhm:
        dtype: str
        required: false
        info: The beam's full width at half maximum. It is known for Parkes, GBT and FAST, and recorded in cubes.
      beamfreq:
        dtype: str
        required: false
        info: The frequency at which `beamfwhm` holds; the middle of the band if not given.
      beamindex:
        dtype: float
        required: false
        info: The beam's width goes as frequency to this power; if not given, the telescope's own, or -1.
      weighting:
        dtype: str
        required: false
        info: '`measured` weights by each waterfall''s measured noise, and grids its smooth model apart from its residual,
          so that gaps neither leak foreground nor dilute the signal. `plain` averages measured and restored samples alike,
          weighted by TSYS and EXPOSURE, as Li et al. do.'
        choices:
        - measured
        - plain
      avoid:
        dtype: str
        required: false
        info: 'Spectra nearer than this to the Sun or the Moon are left out: five beams from the Sun''s limb and two from
          the Moon''s if not given, or 0 to keep them. Fields named Sun or Moon are always kept.'
      gridfunction:
        dtype: str
        required: false
        info: 'The gridding kernel: a Gaussian, or the pixel that holds the spectrum.'
        choices:
        - gauss
        - box
      gwidth:
        dtype: str
        required: false
        info: The Gaussian's half width at half maximum; a quarter of `beamfwhm` if not given.
      minweight:
        dtype: float
        required: false
        info: Pixels with less than this part of their field's median weight are blank.
      frame:
        dtype: str
        required: false
        info: The maps' coordinates.
        choices:
        - icrs
        - galactic
      nside:
        dtype: int
        required: false
        info: HEALPix resolution, a power of 2; by default at least three pixels to a beam.
      cell:
        dtype: str
        required: false
        info: Pixel size of the WCS cube; a third of the beam if not given.
      imsize:
        dtype: List[int]
        required: false
        info: Columns and rows of the WCS cube, or one number for both.
      phasecenter:
        dtype: str
        required: false
        info: Centre of the WCS cube, as in `J2000 20h00m00s -5d00m00s` or `GALACTIC 30deg 0deg`.
      projection:
        dtype: str
        required: false
        info: Of the WCS cube. `auto` is SIN, or for a field over 50 degrees across CAR (ZEA at a pole).
        choices:
        - auto
        - SIN
        - TAN
        - CAR
        - SFL
        - ZEA
      telescope:
        dtype: str
        required: false
        info: The telescope's name, for files that lack it.
      site:
        dtype: List[float]
        required: false
        info: The telescope's geocentric x, y and z in metres, for files that lack them.
      deltaell:
        dtype: int
        required: false
        info: Multipoles to a band; as few as the field can tell apart if not given.
      lmax:
        dtype: int
        required: false
        info: The highest multipole; by default, where the beam and gridding leave 1% of the power.
      apodize:
        dtype: str
        required: false
        info: Width of the taper at the field's edges; two beams if not given.
      seed:
        dtype: int
        required: false
        info: Seed for shuffling the galaxies' redshifts.
      fit:
        dtype: bool
        required: false
        info: Fit the HI's amplitude to C_l, as `power_spectrum` does to P(k). Giving a parameter of the fit asks for it too.
      cosmology:
        dtype: str
        required: false
        info: For the fit, as in `power_spectrum`; Planck18 if not given.
      galbias:
        dtype: float
        required: false
        info: The galaxies' linear bias. Without it, the fitted amplitude includes it.
      hibias:
        dtype: float
        required: false
        info: The HI's bias, assumed only for its redshift-space distortions; by default 0.904 + 0.135 (1 + z)^1.696.
      rsd:
        dtype: bool
        required: false
        info: Include Kaiser's redshift-space distortions in the model.
      sigmav:
        dtype: float
        required: false
        info: Each tracer's velocity dispersion, in km/s.
      zerror:
        dtype: float
        required: false
        info: The rms error of the galaxies' redshifts.
      matter:
        dtype: str
        required: false
        info: The matter spectrum, from CAMB.
        choices:
        - linear
        - halofit
      matterfile:
        dtype: URI
        required: false
        info: In its place, text with columns of k (h/Mpc) and the matter spectrum ((Mpc/h)^3) at the survey's redshift.
      fitkmax:
        dtype: float
        required: false
        info: The fit takes bins up to this k, or l / distance, in h/Mpc.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The start of each output's name.
  parkes_im.importfast:
    info: Turn FAST's raw spectra into SDFITS or a MeasurementSet that the other tasks take.
    command: parkes-im importfast
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: Files of one band, under their own names, as in `SOURCE_1_mode-M01_W_0001.fits`. They may hold any of the beams,
          and several observations, such as a calibrator's and a field's.
      pointing:
        dtype: List[str]
        required: false
        info: The feed cabin's .xlsx tables. Without them the data cannot be mapped.
      outside:
        dtype: str
        required: false
        info: 'What to do with spectra at times that the tables lack: `refuse` them, leave their positions `blank`, or take
          the cabin to have stayed `parked`, as in a drift scan whose table holds only its start.'
        choices:
        - refuse
        - blank
        - parked
      diode:
        dtype: List[int]
        required: false
        info: The diode's delay, and its times on and off, in integrations. It is checked against the data, or found from
          them if not given. 0,0,1 says that there is none.
      tcalfile:
        dtype: URI
        required: false
        info: FAST's table of the diode's temperature, as in `CAL.20220619.high.W.fits`.
      spw:
        dtype: str
        required: false
        info: One range of channels or frequencies, as in `*:1050~1150MHz`.
      width:
        dtype: int
        required: false
        info: How many channels to average.
      scanlength:
        dtype: str
        required: false
        info: An observation is cut into equal scans no longer than this. `bandpass` removes each scan's mean.
      format:
        dtype: str
        required: false
        info: 'As in `convert`: `auto` is a MeasurementSet if `outfile` ends in .ms, and else ATNF SDFITS.'
        choices:
        - auto
        - sdfits
        - atnf
        - gbt
        - ms
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.inpaint_spectra:
    info: Fill flagged samples with a neural network.
    command: parkes-im inpaint_spectra
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      model:
        dtype: str
        required: false
        info: '`default` (the shipped network), `statistical` (its first guess alone), or a file from train_inpaint.'
      restore:
        dtype: str
        required: false
        info: 'What to fill: `channels` flagged throughout the scan, the other samples (`outliers`), or `all`.'
        choices:
        - all
        - channels
        - outliers
      maxgap:
        dtype: int
        required: false
        info: A sample stays flagged if its gap is longer than this in both cycles and channels (half of this at an edge).
          So do more than 8 channels at a band edge that were never measured.
      check:
        dtype: str
        required: false
        info: 'Which waterfalls the self-check runs on: one in 32 and at least one a scan (`pooled`), a stretch of each beam
          in each scan (`beams`), the same of only a few beams where scans are short (`spread`), or `none`.'
        choices:
        - pooled
        - spread
        - beams
        - none
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      seed:
        dtype: int
        required: false
        info: Chooses the samples that the self-check hides. The fills do not depend on it.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.listobs:
    info: 'Summarise a file of spectra: its scans, windows, fields and history.'
    command: parkes-im listobs
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infile:
        dtype: URI
        required: true
        info: The file to read. It is never changed.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
    outputs: {}
  parkes_im.plotdata:
    info: Draw spectra, cubes, C_l, P(k), stacks, null tests, transfer functions, modes, patches, losses or galaxies.
    command: parkes-im plotdata
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: 'Files of one kind, which is told from their content: up to 6 of spectra or cubes, any number of C_l tables
          or transfer functions, or one of the others.'
      flatten:
        dtype: str
        required: false
        info: 'What is taken off a waterfall to show its detail: the median of each of its `channels`, those of `both` channels
          and cycles, or `none`.'
        choices:
        - channels
        - both
        - none
      diode:
        dtype: bool
        required: false
        info: Draw only waterfalls with the noise diode on (true) or off (false).
      channel:
        dtype: int
        required: false
        info: The channel of a cube to map, counted from 0; by default a well-measured one near the middle.
      maxpages:
        dtype: int
        required: false
        info: The most pages in a PDF file.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: A .png or .svg file shows the first selected waterfall (or fit, or dozen patches); a .pdf has a page for each.
  parkes_im.power_spectrum:
    info: Measure the three-dimensional power spectrum of a cube, and fit the HI's amplitude.
    command: parkes-im power_spectrum
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: One WCS or HEALPix cube.
      cross:
        dtype: URI
        required: false
        info: Another cube, or a galaxy catalogue, to cross with `infiles`.
      randoms:
        dtype: URI
        required: false
        info: The random catalogue that goes with a galaxy catalogue.
      transfer:
        dtype: URI
        required: false
        info: A transfer function from `signal_loss`, to divide by.
      cosmology:
        dtype: str
        required: false
        info: 'One of astropy''s by name, parameters that replace Planck18''s, or both: `WMAP9`, `H0=70,Om0=0.3`, `Planck15,sigma8=0.8`.
          `CRIME` is that of `simulate`.'
      kmin:
        dtype: float
        required: false
        info: Lower edge of the first bin of P(k), in h/Mpc; by default the survey's size.
      kmax:
        dtype: float
        required: false
        info: Upper edge of the last bin; by default as the beam and channels allow.
      nbins:
        dtype: int
        required: false
        info: Bins of P(k); by default up to 16, as the volume allows.
      logbins:
        dtype: bool
        required: false
        info: Space the bins of P(k) evenly in log k.
      kperpmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber across the line of sight.
      kperpmax:
        dtype: float
        required: false
        info: And those above this; by default where the beam leaves 1% of the power.
      kparmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber along the line of sight. By default none, but in the shells of two cleaned
          cubes those with under two periods in the band, or under 0.03 h/Mpc.
      kparmax:
        dtype: float
        required: false
        info: And those above this; by default the channels' Nyquist wavenumber.
      cylbins:
        dtype: List[int]
        required: false
        info: Bins of the cylindrical spectrum across and along the line of sight; by default up to 8 and 10.
      bandtaper:
        dtype: str
        required: false
        info: A taper over the band, which keeps what is left of the foregrounds at low k_par but costs volume.
        choices:
        - none
        - hann
        - blackmanharris
      apodize:
        dtype: str
        required: false
        info: Width of the taper at the field's edges; two beams if not given.
      galbias:
        dtype: float
        required: false
        info: The galaxies' linear bias. Without it, the fitted amplitude includes it.
      hibias:
        dtype: float
        required: false
        info: The HI's bias, assumed only for its redshift-space distortions; by default 0.904 + 0.135 (1 + z)^1.696.
      rsd:
        dtype: bool
        required: false
        info: Include Kaiser's redshift-space distortions in the model.
      sigmav:
        dtype: float
        required: false
        info: Each tracer's velocity dispersion, in km/s.
      zerror:
        dtype: float
        required: false
        info: The rms error of the galaxies' redshifts.
      matter:
        dtype: str
        required: false
        info: The matter spectrum, from CAMB.
        choices:
        - linear
        - halofit
      matterfile:
        dtype: URI
        required: false
        info: In its place, text with columns of k (h/Mpc) and the matter spectrum ((Mpc/h)^3) at the survey's redshift.
      fitkmax:
        dtype: float
        required: false
        info: The fit takes bins up to this k, or l / distance, in h/Mpc.
      spw:
        dtype: str
        required: false
        info: The channels to use, as in `0:10~99` or `*:750~850MHz`.
      width:
        dtype: int
        required: false
        info: Channels of the cube to average into one.
      mask:
        dtype: URI
        required: false
        info: A HEALPix map or FITS image of weights from 0 to 1, to multiply the survey's by.
      beamfwhm:
        dtype: str
        required: false
        info: The beam's full width at half maximum, if not the cube's own; 0 for none.
      beamfreq:
        dtype: str
        required: false
        info: Where `beamfwhm` holds; mid-band if not given.
      beamindex:
        dtype: float
        required: false
        info: It goes as frequency to this power; -1 if not given.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The start of each output's name.
  parkes_im.reduce:
    info: 'Reduce a survey: flag, restore, calibrate, grid, clean the cube and measure it.'
    command: parkes-im reduce
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: 'The files to read: a list, or a pattern such as `*.sdfits`.'
      statistics:
        dtype: List[str]
        required: false
        info: 'What to measure besides C_l: P(k) with its fit, the `fit` alone, the `stack` on the galaxies, null tests and
          a jackknife, or `all` that the data allow. Giving a parameter of P(k), the fit or the stack asks for it too.'
      deltaell:
        dtype: int
        required: false
        info: Multipoles to a band; as few as the field can tell apart if not given.
      lmax:
        dtype: int
        required: false
        info: The highest multipole; by default, where the beam and gridding leave 1% of the power.
      apodize:
        dtype: str
        required: false
        info: Width of the taper at the field's edges; two beams if not given.
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      cosmology:
        dtype: str
        required: false
        info: 'One of astropy''s by name, parameters that replace Planck18''s, or both: `WMAP9`, `H0=70,Om0=0.3`, `Planck15,sigma8=0.8`.
          `CRIME` is that of `simulate`.'
      kmin:
        dtype: float
        required: false
        info: Lower edge of the first bin of P(k), in h/Mpc; by default the survey's size.
      kmax:
        dtype: float
        required: false
        info: Upper edge of the last bin; by default as the beam and channels allow.
      nbins:
        dtype: int
        required: false
        info: Bins of P(k); by default up to 16, as the volume allows.
      logbins:
        dtype: bool
        required: false
        info: Space the bins of P(k) evenly in log k.
      kperpmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber across the line of sight.
      kperpmax:
        dtype: float
        required: false
        info: And those above this; by default where the beam leaves 1% of the power.
      kparmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber along the line of sight. By default none, but in the shells of two cleaned
          cubes those with under two periods in the band, or under 0.03 h/Mpc.
      kparmax:
        dtype: float
        required: false
        info: And those above this; by default the channels' Nyquist wavenumber.
      cylbins:
        dtype: List[int]
        required: false
        info: Bins of the cylindrical spectrum across and along the line of sight; by default up to 8 and 10.
      bandtaper:
        dtype: str
        required: false
        info: A taper over the band, which keeps what is left of the foregrounds at low k_par but costs volume.
        choices:
        - none
        - hann
        - blackmanharris
      galbias:
        dtype: float
        required: false
        info: The galaxies' linear bias. Without it, the fitted amplitude includes it.
      hibias:
        dtype: float
        required: false
        info: The HI's bias, assumed only for its redshift-space distortions; by default 0.904 + 0.135 (1 + z)^1.696.
      rsd:
        dtype: bool
        required: false
        info: Include Kaiser's redshift-space distortions in the model.
      sigmav:
        dtype: float
        required: false
        info: Each tracer's velocity dispersion, in km/s.
      zerror:
        dtype: float
        required: false
        info: The rms error of the galaxies' redshifts.
      matter:
        dtype: str
        required: false
        info: The matter spectrum, from CAMB.
        choices:
        - linear
        - halofit
      matterfile:
        dtype: URI
        required: false
        info: In its place, text with columns of k (h/Mpc) and the matter spectrum ((Mpc/h)^3) at the survey's redshift.
      fitkmax:
        dtype: float
        required: false
        info: The fit takes bins up to this k, or l / distance, in h/Mpc.
      stackradius:
        dtype: str
        required: false
        info: Half the side of the stacked image; four beams if not given.
      stackspan:
        dtype: str
        required: false
        info: How far the stacked spectrum reaches on each side; 3000 km/s, or half the band, if not given.
      aperture:
        dtype: str
        required: false
        info: Radius within which the stacked spectrum is averaged; one beam if not given.
      linewidth:
        dtype: str
        required: false
        info: Full width over which the stacked image is averaged; 1000 km/s if not given.
      skip:
        dtype: List[str]
        required: false
        info: Steps to leave out, for data that have had them or to see what they do.
      mode:
        dtype: str
        required: false
        info: '`robust` fits the bandpass, gain and standing waves, finds carriers, bursts and faint extended RFI in what
          is left, and compares polarisations and beams. It leaves sources that cross the beam. `paper` clips channel means,
          then each cycle (Li et al. 2025).'
        choices:
        - robust
        - paper
      nsigma:
        dtype: float
        required: false
        info: 'The threshold for a lone sample: 4.5 for `robust`, where the thresholds for extended RFI follow it, and 3 for
          `paper`.'
      protect:
        dtype: str
        required: false
        info: 'Spectral lines to leave alone, separated by commas: `HI` (Galactic HI, 1420.4 +/- 1.5 MHz), ranges of frequency
          (`1665~1668MHz`) or of channels (`0:500~520`), or `none`. Only RFI that spans them is flagged there.'
      model:
        dtype: str
        required: false
        info: '`default` (the shipped network), `statistical` (its first guess alone), or a file from train_inpaint.'
      restore:
        dtype: str
        required: false
        info: 'What to fill: `channels` flagged throughout the scan, the other samples (`outliers`), or `all`.'
        choices:
        - all
        - channels
        - outliers
      maxgap:
        dtype: int
        required: false
        info: A sample stays flagged if its gap is longer than this in both cycles and channels (half of this at an edge).
          So do more than 8 channels at a band edge that were never measured.
      check:
        dtype: str
        required: false
        info: 'Which waterfalls the self-check runs on: one in 32 and at least one a scan (`pooled`), a stretch of each beam
          in each scan (`beams`), the same of only a few beams where scans are short (`spread`), or `none`.'
        choices:
        - pooled
        - spread
        - beams
        - none
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      scale:
        dtype: str
        required: false
        info: 'Where Tsys comes from: the file''s TSYS, the noise `diode`, a `calibrator`, or the `level` of data that are
          already in K or Jy. `none` leaves fractions of it, in the unit `Tsys`. `auto` follows the other parameters, or else
          takes the first of level, calibrator, diode, tsys and none that the file allows.'
        choices:
        - auto
        - tsys
        - diode
        - calibrator
        - level
        - none
      tsys:
        dtype: float
        required: false
        info: System temperature in K, in place of the file's.
      tcal:
        dtype: float
        required: false
        info: The diode's temperature in K, in place of the file's.
      calscan:
        dtype: str
        required: false
        info: The calibrator's scans, on and off the source, as in `scan`; found if it is a known one.
      calfile:
        dtype: URI
        required: false
        info: A file of calibrator scans, if they are not among the data.
      calposition:
        dtype: str
        required: false
        info: The calibrator's name or position, as in `3C48` or `J2000 19h39m25.0s -63d42m46s`, if it is not found.
      fluxdensity:
        dtype: float
        required: false
        info: The calibrator's flux density at `reffreq`, in Jy, in place of its published model.
      reffreq:
        dtype: str
        required: false
        info: The frequency of `fluxdensity`.
      spix:
        dtype: float
        required: false
        info: 'The calibrator''s spectral index: flux density goes as frequency to this power.'
      beamfwhm:
        dtype: str
        required: false
        info: The beam's full width at half maximum. It is known for Parkes, GBT and FAST, and recorded in cubes.
      beamfreq:
        dtype: str
        required: false
        info: The frequency at which `beamfwhm` holds; the middle of the band if not given.
      beamindex:
        dtype: float
        required: false
        info: The beam's width goes as frequency to this power; if not given, the telescope's own, or -1.
      telescope:
        dtype: str
        required: false
        info: The telescope's name, for files that lack it.
      site:
        dtype: List[float]
        required: false
        info: The telescope's geocentric x, y and z in metres, for files that lack them.
      fitorder:
        dtype: int
        required: false
        info: Order of the polynomial in frequency through a Tsys measured by the diode or a calibrator.
      split:
        dtype: str
        required: false
        info: Share the scans, days, beams or polarisations among subsets, write each as a cube, and cross them. With galaxies
          the whole map is crossed, and the subsets serve the null tests.
        choices:
        - none
        - scan
        - day
        - beam
        - pol
      nsplit:
        dtype: int
        required: false
        info: How many subsets `split` makes. All their pairs are crossed.
      width:
        dtype: int
        required: false
        info: Input channels to each output channel.
      outframe:
        dtype: str
        required: false
        info: The frame of the cube's frequencies; BARY if not given. `native` keeps the files' own.
        choices:
        - BARY
        - TOPO
        - LSRK
        - GEO
        - HELIO
        - native
      interpolation:
        dtype: str
        required: false
        info: How spectra are shifted to `outframe`. `auto` interpolates channels narrower than 30 km/s, and moves wider ones
          by whole channels, which keeps their power.
        choices:
        - auto
        - linear
        - nearest
      weighting:
        dtype: str
        required: false
        info: '`measured` weights by each waterfall''s measured noise, and grids its smooth model apart from its residual,
          so that gaps neither leak foreground nor dilute the signal. `plain` averages measured and restored samples alike,
          weighted by TSYS and EXPOSURE, as Li et al. do.'
        choices:
        - measured
        - plain
      avoid:
        dtype: str
        required: false
        info: 'Spectra nearer than this to the Sun or the Moon are left out: five beams from the Sun''s limb and two from
          the Moon''s if not given, or 0 to keep them. Fields named Sun or Moon are always kept.'
      gridfunction:
        dtype: str
        required: false
        info: 'The gridding kernel: a Gaussian, or the pixel that holds the spectrum.'
        choices:
        - gauss
        - box
      gwidth:
        dtype: str
        required: false
        info: The Gaussian's half width at half maximum; a quarter of `beamfwhm` if not given.
      minweight:
        dtype: float
        required: false
        info: Pixels with less than this part of their field's median weight are blank.
      frame:
        dtype: str
        required: false
        info: The maps' coordinates.
        choices:
        - icrs
        - galactic
      nside:
        dtype: int
        required: false
        info: HEALPix resolution, a power of 2; by default at least three pixels to a beam.
      cell:
        dtype: str
        required: false
        info: Pixel size of the WCS cube; a third of the beam if not given.
      imsize:
        dtype: List[int]
        required: false
        info: Columns and rows of the WCS cube, or one number for both.
      phasecenter:
        dtype: str
        required: false
        info: Centre of the WCS cube, as in `J2000 20h00m00s -5d00m00s` or `GALACTIC 30deg 0deg`.
      projection:
        dtype: str
        required: false
        info: Of the WCS cube. `auto` is SIN, or for a field over 50 degrees across CAR (ZEA at a pole).
        choices:
        - auto
        - SIN
        - TAN
        - CAR
        - SFL
        - ZEA
      method:
        dtype: str
        required: false
        info: Remove the strongest singular modes (`svd`), a polynomial in frequency from each spectrum (`poly`), the mean
          spectrum and FastICA's components (`ica`), the modes that two halves of a survey share (`pairsvd`), or those of
          a cube's large and small angular scales apart (`mpca`). In Python, it may be a function `f(data, weight, freq)`
          that returns the residual of data [spectrum, channel].
        choices:
        - svd
        - poly
        - ica
        - pairsvd
        - mpca
      order:
        dtype: int
        required: false
        info: The polynomial's order, up to 30.
      nmodes:
        dtype: str
        required: false
        info: How many modes or components to remove, up to 100. `auto` removes what stands above the noise and HI.
      fitspw:
        dtype: str
        required: false
        info: The channels that set each spectrum's fit, in the grammar of `spw`; the fit is subtracted from all channels.
          Spectral windows that it leaves out are fitted throughout.
      center:
        dtype: bool
        required: false
        info: With `svd` or `mpca`, take off the mean spectrum first, which makes it PCA.
      commonbeam:
        dtype: bool
        required: false
        info: Smooth a cube to its widest beam first.
      finemodes:
        dtype: str
        required: false
        info: With `mpca`, how many modes to remove from the small scales; as `nmodes` if not given.
      masksources:
        dtype: bool
        required: false
        info: In a cube, keep bright continuum sources from setting the modes, and weight down what they leave.
      cross:
        dtype: List[str]
        required: false
        info: Other spectra, which are reduced alike, a cube that is already clean, or a galaxy catalogue.
      randoms:
        dtype: URI
        required: false
        info: The random catalogue that goes with a galaxy catalogue.
      mask:
        dtype: URI
        required: false
        info: A HEALPix map or FITS image of weights from 0 to 1, which multiplies the survey's own mask.
      like:
        dtype: URI
        required: false
        info: A cube whose grid and channels to use.
      transfer:
        dtype: URI
        required: false
        info: A transfer function from `signal_loss`, to divide by.
      nmocks:
        dtype: int
        required: false
        info: In its place, measure the transfer function with this many mocks, as `signal_loss` does, and divide by that.
      amplitude:
        dtype: float
        required: false
        info: The mocks' brightness, over that of `simulate`'s HI (0.142 mK on average at 810 MHz).
      tilt:
        dtype: float
        required: false
        info: Multiplies the mocks' P(k) by (k / 0.1 h/Mpc) to this power, before their slope is fitted to the data's.
      tilterr:
        dtype: float
        required: false
        info: The standard deviation of the sky's tilt about `tilt`, for that fit. With 0, the mocks keep `tilt`.
      injection:
        dtype: str
        required: false
        info: 'How mocks reach the maps: by the response of calibration and gridding with the data''s own models and weights
          (`linear`), or, as a check that costs a reduction for each, by being added to the flagged spectra (`full`).'
        choices:
        - linear
        - full
      keepwork:
        dtype: bool
        required: false
        info: Keep that work after a run in which nothing failed, so that other settings or more files cost less.
      scheduler:
        dtype: str
        required: false
        info: The address of a Dask scheduler, as in `tcp://node1:8786`, whose workers then flag and restore.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The start of each output's name.
      workdir:
        dtype: URI
        required: false
        info: The folder for finished work, which takes about as much room as the spectra; P.work if not given. On a cluster,
          every worker must see it and the inputs at the same paths.
  parkes_im.reproduce:
    info: Redo the experiments of Li et al. (arXiv:2506.06386) on simulated data, and draw their tables and figures.
    command: parkes-im reproduce
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      scale:
        dtype: str
        required: false
        info: '`tiny` only tries the machinery. `small` takes about an hour on one core. `medium` has the paper''s networks
          and patches but few steps, for a GPU. `paper` has all the paper''s sizes.'
        choices:
        - tiny
        - small
        - medium
        - paper
      only:
        dtype: List[str]
        required: false
        info: The experiments to run, as patterns of KIND-FILL. The kinds are `train`, `fills`, `rms` and `cl`.
      width:
        dtype: int
        required: false
        info: The networks' width, in place of the scale's. The paper's is 64.
      niter:
        dtype: int
        required: false
        info: Steps of training, in place of the scale's. The paper's are 300000.
      nseeds:
        dtype: int
        required: false
        info: 'How often each network is trained, from different seeds: by default 2 for `small`, and otherwise 1.'
      minutes:
        dtype: float
        required: false
        info: End training after this long in all, even short of `niter`. Each network gets an equal time.
      jobs:
        dtype: int
        required: false
        info: Processes that work side by side.
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      backbone:
        dtype: str
        required: false
        info: A local copy of the perceptual network's weights, in place of the download.
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The folder for results, models, `tables.md` and figures.
  parkes_im.signal_loss:
    info: 'Measure the transfer function: the part of the HI''s power that the reduction leaves in each band.'
    command: parkes-im signal_loss
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: The raw spectra. Files from flagdata_sigma serve too, but keep their flags, so that T then leaves out any HI
          that was taken for RFI.
      nmocks:
        dtype: int
        required: false
        info: Mock skies to inject. With 10 or more, their scatter also goes into the covariance.
      amplitude:
        dtype: float
        required: false
        info: The mocks' brightness, over that of `simulate`'s HI (0.142 mK on average at 810 MHz).
      tilt:
        dtype: float
        required: false
        info: Multiplies the mocks' P(k) by (k / 0.1 h/Mpc) to this power, before their slope is fitted to the data's.
      tilterr:
        dtype: float
        required: false
        info: The standard deviation of the sky's tilt about `tilt`, for that fit. With 0, the mocks keep `tilt`.
      injection:
        dtype: str
        required: false
        info: 'How mocks reach the maps: by the response of calibration and gridding with the data''s own models and weights
          (`linear`), or, as a check that costs a reduction for each, by being added to the flagged spectra (`full`).'
        choices:
        - linear
        - full
      seed:
        dtype: int
        required: false
        info: Seed of the mocks, and as in `reduce`.
      nmodes:
        dtype: List[str]
        required: false
        info: How many modes or components are removed. The same mocks serve each of a list such as `2,4,8`.
      statistics:
        dtype: List[str]
        required: false
        info: 'What to measure besides C_l: P(k) with its fit, the `fit` alone, the `stack` on the galaxies, null tests and
          a jackknife, or `all` that the data allow. Giving a parameter of P(k), the fit or the stack asks for it too.'
      deltaell:
        dtype: int
        required: false
        info: Multipoles to a band; as few as the field can tell apart if not given.
      lmax:
        dtype: int
        required: false
        info: The highest multipole; by default, where the beam and gridding leave 1% of the power.
      apodize:
        dtype: str
        required: false
        info: Width of the taper at the field's edges; two beams if not given.
      cosmology:
        dtype: str
        required: false
        info: 'One of astropy''s by name, parameters that replace Planck18''s, or both: `WMAP9`, `H0=70,Om0=0.3`, `Planck15,sigma8=0.8`.
          `CRIME` is that of `simulate`.'
      kmin:
        dtype: float
        required: false
        info: Lower edge of the first bin of P(k), in h/Mpc; by default the survey's size.
      kmax:
        dtype: float
        required: false
        info: Upper edge of the last bin; by default as the beam and channels allow.
      nbins:
        dtype: int
        required: false
        info: Bins of P(k); by default up to 16, as the volume allows.
      logbins:
        dtype: bool
        required: false
        info: Space the bins of P(k) evenly in log k.
      kperpmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber across the line of sight.
      kperpmax:
        dtype: float
        required: false
        info: And those above this; by default where the beam leaves 1% of the power.
      kparmin:
        dtype: float
        required: false
        info: Leave out modes below this wavenumber along the line of sight. By default none, but in the shells of two cleaned
          cubes those with under two periods in the band, or under 0.03 h/Mpc.
      kparmax:
        dtype: float
        required: false
        info: And those above this; by default the channels' Nyquist wavenumber.
      cylbins:
        dtype: List[int]
        required: false
        info: Bins of the cylindrical spectrum across and along the line of sight; by default up to 8 and 10.
      bandtaper:
        dtype: str
        required: false
        info: A taper over the band, which keeps what is left of the foregrounds at low k_par but costs volume.
        choices:
        - none
        - hann
        - blackmanharris
      galbias:
        dtype: float
        required: false
        info: The galaxies' linear bias. Without it, the fitted amplitude includes it.
      hibias:
        dtype: float
        required: false
        info: The HI's bias, assumed only for its redshift-space distortions; by default 0.904 + 0.135 (1 + z)^1.696.
      rsd:
        dtype: bool
        required: false
        info: Include Kaiser's redshift-space distortions in the model.
      sigmav:
        dtype: float
        required: false
        info: Each tracer's velocity dispersion, in km/s.
      zerror:
        dtype: float
        required: false
        info: The rms error of the galaxies' redshifts.
      matter:
        dtype: str
        required: false
        info: The matter spectrum, from CAMB.
        choices:
        - linear
        - halofit
      matterfile:
        dtype: URI
        required: false
        info: In its place, text with columns of k (h/Mpc) and the matter spectrum ((Mpc/h)^3) at the survey's redshift.
      fitkmax:
        dtype: float
        required: false
        info: The fit takes bins up to this k, or l / distance, in h/Mpc.
      stackradius:
        dtype: str
        required: false
        info: Half the side of the stacked image; four beams if not given.
      stackspan:
        dtype: str
        required: false
        info: How far the stacked spectrum reaches on each side; 3000 km/s, or half the band, if not given.
      aperture:
        dtype: str
        required: false
        info: Radius within which the stacked spectrum is averaged; one beam if not given.
      linewidth:
        dtype: str
        required: false
        info: Full width over which the stacked image is averaged; 1000 km/s if not given.
      skip:
        dtype: List[str]
        required: false
        info: Steps to leave out, for data that have had them or to see what they do.
      mode:
        dtype: str
        required: false
        info: '`robust` fits the bandpass, gain and standing waves, finds carriers, bursts and faint extended RFI in what
          is left, and compares polarisations and beams. It leaves sources that cross the beam. `paper` clips channel means,
          then each cycle (Li et al. 2025).'
        choices:
        - robust
        - paper
      nsigma:
        dtype: float
        required: false
        info: 'The threshold for a lone sample: 4.5 for `robust`, where the thresholds for extended RFI follow it, and 3 for
          `paper`.'
      protect:
        dtype: str
        required: false
        info: 'Spectral lines to leave alone, separated by commas: `HI` (Galactic HI, 1420.4 +/- 1.5 MHz), ranges of frequency
          (`1665~1668MHz`) or of channels (`0:500~520`), or `none`. Only RFI that spans them is flagged there.'
      model:
        dtype: str
        required: false
        info: '`default` (the shipped network), `statistical` (its first guess alone), or a file from train_inpaint.'
      restore:
        dtype: str
        required: false
        info: 'What to fill: `channels` flagged throughout the scan, the other samples (`outliers`), or `all`.'
        choices:
        - all
        - channels
        - outliers
      maxgap:
        dtype: int
        required: false
        info: A sample stays flagged if its gap is longer than this in both cycles and channels (half of this at an edge).
          So do more than 8 channels at a band edge that were never measured.
      check:
        dtype: str
        required: false
        info: As given to `reduce`, so that its `workdir` serves. No self-check is made without one.
        choices:
        - pooled
        - spread
        - beams
        - none
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      scale:
        dtype: str
        required: false
        info: 'Where Tsys comes from: the file''s TSYS, the noise `diode`, a `calibrator`, or the `level` of data that are
          already in K or Jy. `none` leaves fractions of it, in the unit `Tsys`. `auto` follows the other parameters, or else
          takes the first of level, calibrator, diode, tsys and none that the file allows.'
        choices:
        - auto
        - tsys
        - diode
        - calibrator
        - level
        - none
      tsys:
        dtype: float
        required: false
        info: System temperature in K, in place of the file's.
      tcal:
        dtype: float
        required: false
        info: The diode's temperature in K, in place of the file's.
      calscan:
        dtype: str
        required: false
        info: The calibrator's scans, on and off the source, as in `scan`; found if it is a known one.
      calfile:
        dtype: URI
        required: false
        info: A file of calibrator scans, if they are not among the data.
      calposition:
        dtype: str
        required: false
        info: The calibrator's name or position, as in `3C48` or `J2000 19h39m25.0s -63d42m46s`, if it is not found.
      fluxdensity:
        dtype: float
        required: false
        info: The calibrator's flux density at `reffreq`, in Jy, in place of its published model.
      reffreq:
        dtype: str
        required: false
        info: The frequency of `fluxdensity`.
      spix:
        dtype: float
        required: false
        info: 'The calibrator''s spectral index: flux density goes as frequency to this power.'
      beamfwhm:
        dtype: str
        required: false
        info: The beam's width, which turns the calibrator's Jy into K; known for Parkes, the GBT and FAST.
      beamfreq:
        dtype: str
        required: false
        info: The frequency at which `beamfwhm` holds; the middle of the band if not given.
      beamindex:
        dtype: float
        required: false
        info: The beam's width goes as frequency to this power; if not given, the telescope's own, or -1.
      telescope:
        dtype: str
        required: false
        info: The telescope's name, for files that lack it.
      site:
        dtype: List[float]
        required: false
        info: The telescope's geocentric x, y and z in metres, for files that lack them.
      fitorder:
        dtype: int
        required: false
        info: Order of the polynomial in frequency through a Tsys measured by the diode or a calibrator.
      split:
        dtype: str
        required: false
        info: Share the scans, days, beams or polarisations among subsets, write each as a cube, and cross them. With galaxies
          the whole map is crossed, and the subsets serve the null tests.
        choices:
        - none
        - scan
        - day
        - beam
        - pol
      nsplit:
        dtype: int
        required: false
        info: How many subsets `split` makes. All their pairs are crossed.
      width:
        dtype: int
        required: false
        info: Input channels to each output channel.
      outframe:
        dtype: str
        required: false
        info: The frame of the cube's frequencies; BARY if not given. `native` keeps the files' own.
        choices:
        - BARY
        - TOPO
        - LSRK
        - GEO
        - HELIO
        - native
      interpolation:
        dtype: str
        required: false
        info: How spectra are shifted to `outframe`. `auto` interpolates channels narrower than 30 km/s, and moves wider ones
          by whole channels, which keeps their power.
        choices:
        - auto
        - linear
        - nearest
      weighting:
        dtype: str
        required: false
        info: '`measured` weights by each waterfall''s measured noise, and grids its smooth model apart from its residual,
          so that gaps neither leak foreground nor dilute the signal. `plain` averages measured and restored samples alike,
          weighted by TSYS and EXPOSURE, as Li et al. do.'
        choices:
        - measured
        - plain
      avoid:
        dtype: str
        required: false
        info: 'Spectra nearer than this to the Sun or the Moon are left out: five beams from the Sun''s limb and two from
          the Moon''s if not given, or 0 to keep them. Fields named Sun or Moon are always kept.'
      gridfunction:
        dtype: str
        required: false
        info: 'The gridding kernel: a Gaussian, or the pixel that holds the spectrum.'
        choices:
        - gauss
        - box
      gwidth:
        dtype: str
        required: false
        info: The Gaussian's half width at half maximum; a quarter of `beamfwhm` if not given.
      minweight:
        dtype: float
        required: false
        info: Pixels with less than this part of their field's median weight are blank.
      frame:
        dtype: str
        required: false
        info: The maps' coordinates.
        choices:
        - icrs
        - galactic
      nside:
        dtype: int
        required: false
        info: HEALPix resolution, a power of 2; by default at least three pixels to a beam.
      cell:
        dtype: str
        required: false
        info: Pixel size of the WCS cube; a third of the beam if not given.
      imsize:
        dtype: List[int]
        required: false
        info: Columns and rows of the WCS cube, or one number for both.
      phasecenter:
        dtype: str
        required: false
        info: Centre of the WCS cube, as in `J2000 20h00m00s -5d00m00s` or `GALACTIC 30deg 0deg`.
      projection:
        dtype: str
        required: false
        info: Of the WCS cube. `auto` is SIN, or for a field over 50 degrees across CAR (ZEA at a pole).
        choices:
        - auto
        - SIN
        - TAN
        - CAR
        - SFL
        - ZEA
      method:
        dtype: str
        required: false
        info: Remove the strongest singular modes (`svd`), a polynomial in frequency from each spectrum (`poly`), the mean
          spectrum and FastICA's components (`ica`), the modes that two halves of a survey share (`pairsvd`), or those of
          a cube's large and small angular scales apart (`mpca`). In Python, it may be a function `f(data, weight, freq)`
          that returns the residual of data [spectrum, channel].
        choices:
        - svd
        - poly
        - ica
        - pairsvd
        - mpca
      order:
        dtype: int
        required: false
        info: The polynomial's order, up to 30.
      fitspw:
        dtype: str
        required: false
        info: The channels that set each spectrum's fit, in the grammar of `spw`; the fit is subtracted from all channels.
          Spectral windows that it leaves out are fitted throughout.
      center:
        dtype: bool
        required: false
        info: With `svd` or `mpca`, take off the mean spectrum first, which makes it PCA.
      commonbeam:
        dtype: bool
        required: false
        info: Smooth a cube to its widest beam first.
      finemodes:
        dtype: str
        required: false
        info: With `mpca`, how many modes to remove from the small scales; as `nmodes` if not given.
      masksources:
        dtype: bool
        required: false
        info: In a cube, keep bright continuum sources from setting the modes, and weight down what they leave.
      cross:
        dtype: List[str]
        required: false
        info: Other spectra, or a galaxy catalogue, to cross with `infiles`.
      randoms:
        dtype: URI
        required: false
        info: The random catalogue that goes with a galaxy catalogue.
      mask:
        dtype: URI
        required: false
        info: A HEALPix map or FITS image of weights from 0 to 1, which multiplies the survey's own mask.
      like:
        dtype: URI
        required: false
        info: A cube whose grid and channels to use.
      spw:
        dtype: str
        required: false
        info: 'Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.'
      scan:
        dtype: str
        required: false
        info: 'Scan numbers: `1~8,12`, `>3` or `!5`.'
      beam:
        dtype: str
        required: false
        info: 'Beams, counted from 1: `1~4,7` or `!13`.'
      pol:
        dtype: str
        required: false
        info: 'Polarisations, by name or counted from 0: `XX,YY` or `0`.'
      field:
        dtype: str
        required: false
        info: 'Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.'
      intent:
        dtype: str
        required: false
        info: 'Observing intents or modes, by name: `*ON_SOURCE*`.'
      timerange:
        dtype: str
        required: false
        info: 'UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.'
      joinscans:
        dtype: bool
        required: false
        info: Treat consecutive scans of one integration each as one scan.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: FITS tables of T, its error and its scatter between mocks, for each statistic and number of modes.
      workdir:
        dtype: URI
        required: false
        info: The work folder of `reduce`, whose reduction of the data is then used again. If not given, one is made beside
          `outfile` and removed.
  parkes_im.simulate:
    info: Make a mock survey, and save its truth beside it.
    command: parkes-im simulate
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      preset:
        dtype: str
        required: false
        info: '`parkes` is a drift-scan survey with the phased array feed. `paper` is the mock of Li et al.: RA 20-50 and
          Dec 25-55, with no beam, noise or instrument. `wide` is `parkes` over 750-900 MHz in 300 channels and four times
          the area, for P(k). `fast` is a drift scan with FAST''s 19 beams over 1050-1150 MHz, with its quickly moving standing
          wave of 1.08 MHz.'
        choices:
        - parkes
        - paper
        - wide
        - fast
      realistic:
        dtype: bool
        required: false
        info: 'Add the harder effects of real raw counts: more standing waves, faint RFI, uneven noise and bright sources.'
      size:
        dtype: int
        required: false
        info: Pointings along each side of the `paper` field.
      ra:
        dtype: str
        required: false
        info: Right ascension of the field's centre (35deg).
      dec:
        dtype: str
        required: false
        info: Declination of the field's centre (-5deg; 40deg).
      nbeam:
        dtype: int
        required: false
        info: Beams, in a north-south line 0.35 degrees apart (16).
      npol:
        dtype: int
        required: false
        info: 2 gives XX and YY, and 1 gives Stokes I (2; 1).
      ncycle:
        dtype: int
        required: false
        info: Integrations a scan (256; size).
      nscan:
        dtype: int
        required: false
        info: Scans that interleave to fill the space between the beams (3; size / nbeam).
      nstrip:
        dtype: int
        required: false
        info: Sets of `nscan` scans, side by side in declination (1).
      epochs:
        dtype: int
        required: false
        info: How many times the same sky is surveyed, each time with new noise, drifts and RFI.
      nchan:
        dtype: int
        required: false
        info: Channels (1080).
      band:
        dtype: List[str]
        required: false
        info: The band's lower and upper edges (800MHz,820MHz).
      cycletime:
        dtype: str
        required: false
        info: Length of an integration (4.5s).
      beamfwhm:
        dtype: str
        required: false
        info: The beam's width at the band's centre; it goes as the wavelength (22.3arcmin; 0).
      tsys:
        dtype: float
        required: false
        info: System temperature besides the sky, in K (50; 0).
      hi:
        dtype: bool
        required: false
        info: Include cosmological HI.
      hiscale:
        dtype: float
        required: false
        info: Multiplies the HI's brightness, so that a small survey detects it through a real telescope's noise.
      foregrounds:
        dtype: bool
        required: false
        info: Include synchrotron, point sources and free-free emission.
      leakage:
        dtype: float
        required: false
        info: The fraction of the synchrotron's Stokes Q that leaks into the data; CRIME's sample value is 0.01.
      sources:
        dtype: int
        required: false
        info: How many bright point sources lie in the field (0) [5].
      sourceflux:
        dtype: float
        required: false
        info: The least flux density of those sources, in Jy.
      bandpass:
        dtype: bool
        required: false
        info: Multiply by each receiver's bandpass, which makes the unit counts instead of K (true; false).
      standingwaves:
        dtype: bool
        required: false
        info: Include drifting ripples (true; false).
      rippleperiod:
        dtype: List[str]
        required: false
        info: The period of each standing wave (5.7MHz) [5.7MHz,2.3MHz].
      rippledepth:
        dtype: List[float]
        required: false
        info: 'Their depth as a fraction of the total power: one for all, or one each (0.002) [0.003,0.001].'
      rippledrift:
        dtype: float
        required: false
        info: The rms of each wave's phase, in radians; its depth wanders by half that fraction (0.2) [0.5].
      rippletime:
        dtype: str
        required: false
        info: The time scale of that drift (4500s).
      ripplesky:
        dtype: float
        required: false
        info: The depth of a further ripple on the sky's own emission, with the first period (0) [0.01].
      gaindrifts:
        dtype: bool
        required: false
        info: Include slow changes in the gain (true; false).
      gainrms:
        dtype: float
        required: false
        info: Their rms in the gain's level; its slope has a tenth of that (0.003).
      gaincurvature:
        dtype: float
        required: false
        info: Their rms in the gain's curvature across the band (0) [0.0001].
      noise:
        dtype: bool
        required: false
        info: Include radiometer noise (true; false).
      noisescale:
        dtype: float
        required: false
        info: Multiplies the noise and the RFI. Below 1, a small survey stands for a deep one.
      noisespread:
        dtype: float
        required: false
        info: Makes each receiver noisier than its TSYS implies, by a factor whose logarithm has this rms (0) [0.3].
      faults:
        dtype: List[str]
        required: false
        info: Faulty receivers, one for each word, chosen by the seed.
      rfi:
        dtype: float
        required: false
        info: The fraction of samples that RFI hits; 0 for none.
      rfifaintest:
        dtype: float
        required: false
        info: The strength of the faintest RFI, in units of a sample's noise (4) [0.5].
      rfilocal:
        dtype: float
        required: false
        info: The share of the RFI that only some of the beams see (0) [0.25].
      rfifile:
        dtype: URI
        required: false
        info: A flagged observation whose masks and RFI are used instead of made-up ones.
      flagrfi:
        dtype: bool
        required: false
        info: Write the true RFI mask as flags (false; true).
      maps:
        dtype: List[str]
        required: false
        info: HEALPix maps that CRIME wrote, to observe instead of the mock sky. Those of one channel are added.
      nutable:
        dtype: URI
        required: false
        info: CRIME's table of channels for `maps`; it sets the band and the channels.
      galaxies:
        dtype: float
        required: false
        info: Galaxies per (Mpc/h)^3 for `NAME.galaxies.fits`, which traces the HI, and 20 times as many for `NAME.randoms.fits`;
          0 for neither.
      truth:
        dtype: str
        required: false
        info: Which of the `clean` and `hi` spectra to write; `cl` writes neither.
        choices:
        - all
        - clean
        - hi
        - cl
      width:
        dtype: int
        required: false
        info: Channels averaged for the true C_l, as in imaging_cl.
      deltaell:
        dtype: int
        required: false
        info: Width of the true C_l's bands.
      format:
        dtype: str
        required: false
        info: ATNF or GBT SDFITS, or a MeasurementSet.
        choices:
        - atnf
        - gbt
        - ms
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      workers:
        dtype: int
        required: false
        info: Cores to use; 0 for all. Results do not depend on it.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The file to write.
  parkes_im.stack:
    info: Average a cube around galaxies, less the same around their randoms.
    command: parkes-im stack
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: One WCS or HEALPix cube.
      cross:
        dtype: URI
        required: true
        info: The galaxy catalogue.
      randoms:
        dtype: URI
        required: true
        info: Its random catalogue.
      transfer:
        dtype: URI
        required: false
        info: A transfer function from `signal_loss`, with which the lost signal is put back.
      stackradius:
        dtype: str
        required: false
        info: Half the side of the stacked image; four beams if not given.
      stackspan:
        dtype: str
        required: false
        info: How far the stacked spectrum reaches on each side; 3000 km/s, or half the band, if not given.
      aperture:
        dtype: str
        required: false
        info: Radius within which the stacked spectrum is averaged; one beam if not given.
      linewidth:
        dtype: str
        required: false
        info: Full width over which the stacked image is averaged; 1000 km/s if not given.
      apodize:
        dtype: str
        required: false
        info: Width of the taper at the field's edges; two beams if not given.
      spw:
        dtype: str
        required: false
        info: The channels to use, as in `0:10~99` or `*:750~850MHz`.
      width:
        dtype: int
        required: false
        info: Channels of the cube to average into one.
      mask:
        dtype: URI
        required: false
        info: A HEALPix map or FITS image of weights from 0 to 1, to multiply the survey's by.
      beamfwhm:
        dtype: str
        required: false
        info: The beam's full width at half maximum, if not the cube's own; 0 for none.
      beamfreq:
        dtype: str
        required: false
        info: Where `beamfwhm` holds; mid-band if not given.
      beamindex:
        dtype: float
        required: false
        info: It goes as frequency to this power; -1 if not given.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The start of each output's name.
  parkes_im.train_inpaint:
    info: Train a restoring network on patches, or fine-tune one.
    command: parkes-im train_inpaint
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
    inputs:
      infiles:
        dtype: List[str]
        required: true
        info: Files of patches from `extract_patches`.
      arch:
        dtype: str
        required: false
        info: The compact network, or one of the paper's four LaMa networks. By default that of `init`, or else compact.
        choices:
        - compact
        - dilated
        - regular
        - fourier
        - big
      loss:
        dtype: str
        required: false
        info: '`hidden` is the error on hidden samples. `paper` is the paper''s adversarial and perceptual loss.'
        choices:
        - hidden
        - paper
      init:
        dtype: str
        required: false
        info: 'The model to start from: `default` or a model file. Of it and its successors, the best in validation is kept.'
      niter:
        dtype: int
        required: false
        info: 'Steps: by default 400 with `init`, 5000 without, and 300000 with `loss=paper`.'
      batchsize:
        dtype: int
        required: false
        info: 'Patches a step, over all ranks: by default 4, and 16 with `loss=paper`.'
      learningrate:
        dtype: float
        required: false
        info: By default 0.0003 with `init`, and 0.001 without or with `loss=paper`, whose discriminator has a tenth of it.
      width:
        dtype: int
        required: false
        info: Channels in the network's first layer. The paper's networks have 64; the discriminator narrows with them.
      adversarial:
        dtype: float
        required: false
        info: With `loss=paper`, the weight of the adversarial loss. Any weight may be 0.
      r1:
        dtype: float
        required: false
        info: The weight of the gradient penalty on the discriminator.
      features:
        dtype: float
        required: false
        info: The weight of matching the discriminator's features.
      perceptual:
        dtype: float
        required: false
        info: The weight of the high-receptive-field perceptual loss.
      l1:
        dtype: float
        required: false
        info: The weight of the absolute error on the samples that the network is shown.
      backbone:
        dtype: str
        required: false
        info: The perceptual loss's ResNet-50, fetched once from the Hugging Face hub; or a copy of its model.safetensors.
      nvalid:
        dtype: int
        required: false
        info: The most patches scored at each validation.
      checkevery:
        dtype: int
        required: false
        info: 'Steps between validations and checkpoints: by default 50 with `init`, 250 without, and 1000 with `loss=paper`.'
      resume:
        dtype: bool
        required: false
        info: Go on from the checkpoint, if there is one. `niter` may be raised.
      timelimit:
        dtype: str
        required: false
        info: Stop after about this long, as in `11h`, and write the model and a checkpoint.
      device:
        dtype: str
        required: false
        info: 'Where the network runs: auto, cpu, cuda or cuda:N.'
      precision:
        dtype: str
        required: false
        info: '`mixed` uses bfloat16. `auto` does so on GPUs that have it, and with `loss=paper` on CPUs that have it.'
        choices:
        - auto
        - mixed
        - float32
      workers:
        dtype: int
        required: false
        info: 'Processes that read patches ahead: by default 4 for a GPU and none for the CPU. Results do not depend on it.'
      seed:
        dtype: int
        required: false
        info: Seed of the random numbers.
      overwrite:
        dtype: bool
        required: false
        info: Replace an output that exists.
    outputs:
      outfile:
        dtype: URI
        required: true
        info: The model file, for `inpaint_spectra model=`.
