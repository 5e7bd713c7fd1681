"""The numbers that decide what is flagged, and why they are what they are. Heights are in sigma of one sample."""

# The least that can be searched. With fewer, RFI cannot be told from the bandpass or from the sky.
FEWEST_CYCLES, FEWEST_CHANNELS = 6, 16
FAINT_SEARCH_SHAPE = 16, 32  # cycles and channels, for the second search to have a baseline

# Runs of RFI in the residual. All these thresholds scale with the user's `nsigma`.
NSIGMA = 4.5  # for a lone sample: Gaussian noise passes it 3 times in a million
SWITCH = 6.5  # log odds against a run's beginning, and against its end
BRIGHT, FAINT = 3.0, 1.5  # heights of the runs that are sought, the bright first so that they hide no faint ones
FAINTEST = 1.2  # and of patches, which add up along both axes
MISFIT_MARGIN = 3.0  # times the model's own rms error, taken off the residual before it is searched

# A fit can absorb part of a patch of this many channels.
WIDE_PATCH = 8

# The model.
CELL = 16  # channels averaged for the smooth surface; a constant, so that the loops over it are vectorised
CLIP = 3.0  # times the scatter, beyond which a sample pulls no harder on a fit
MOST_SPECTRA = 12  # the gain, its tilt and curvature, and four standing waves
BREADTH = 0.4  # least ratio of a learnt spectrum's median size to its rms: 1 for a sine wave, near 0 for RFI
BLOCK = 16  # cycles over which a channel's level and noise are measured; up to four times as many in a long scan
QUIETEST = 0.06  # the share of the time for which a channel must be free of RFI to be worth keeping
NOISE_WINDOW = 41  # channels over which the noise, as a share of the power, is taken to be smooth
SAMPLED_CYCLES, SAMPLED_CHANNELS = 48, 128  # enough for a first guess, and for a cycle's noise to a tenth
# Standard deviations of the kernels that build the surface, in (cycles, cells), from stiff to flexible.
SURFACE_SCALES = ((48, 6), (24, 3), (12, 2), (12, 1), (5, 2), (5, 1), (0, 4), (0, 2))

# When to fit again.
MOST_ROUNDS = 7  # of fitting and searching; two are usual
LATE_SHARE = 0.05  # of the samples: if so many are found late, the fit has absorbed some RFI and starts afresh
CROWDED = 0.28  # and so it does if this share is found at all

# Bursts and carriers.
LONGEST_BURST = 8  # cycles; a longer rise across the band is a change of gain or of sky
NOISY_CYCLE = 2.2  # times the noise of the cycles around it, at which a cycle is lost
NARROW = 4  # channels; up to here the two edges of a carrier are tested together
WIDEST_CARRIER, WIDEST_SHARE = 400, 1 / 27  # in channels, and of the band; a wider plateau is taken for the bandpass
FAINTEST_CARRIER = 0.8  # a fainter one does less harm than the loss of its channels

# Sources crossing the beam. Widths are full widths at half maximum.
NARROWEST_SOURCE, WIDEST_SOURCE = 0.5, 4.0  # in beams; the first allows for the wings that the fit has absorbed
COMPACT = 2.0  # beams: the widest that is taken for sky when no other beam shows that it is not RFI
FASTEST, FASTEST_UNKNOWN = 1.4, 2.5  # cycles: a quicker crossing looks like a burst, sooner so if the beam is unknown
JUMP = 0.7  # beams: after a move of this much in one cycle, a change of power across the band is the sky's
USUAL_CROSSING = 8.0  # cycles, for the second search, if the pointing or the beam is unknown
WIDEST_LINE = 1 / 300  # of the frequency: 1000 km/s, beyond any galaxy
BEAM_ERROR, SIDELOBES = 0.1, 0.025  # how far a real beam strays from a Gaussian: of its value, and of its peak
LINE_MISFIT, CLEAR_LINE = 1.5, 60.0  # a line's chi-squared per cycle at most, and the sigma for which it may be 1 more
LINE_TOLERANCE = 0.25  # of a line's peak: RFI on top of a line must be brighter, since galaxies are not points
CONTINUUM_TOLERANCE = 0.2, 0.03  # the same for a continuum source, while its spectrum is being learnt and afterwards
BRIGHT_SOURCE = 30.0  # a continuum source above this raises the noise, and leaves a residual that is not RFI
BESIDE_SOURCE = 5  # cycles on each side of one, in all but one of which RFI must be found to be carried across it
FAR_BEAM = 1.2  # beams from the one that sees a source best, beyond which a beam sees under a sixth of that
FAINTEST_MASER = 10.0  # a fainter line in one polarisation alone is more likely RFI
MASER_CHANNELS, MASER_WIDTH = 5, 1e-4  # up to so many channels or this share of the frequency, a line may be polarised
