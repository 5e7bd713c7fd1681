"""The order in which tasks take parameters by position. It is fixed, so a new parameter may be declared anywhere."""

_SELECTION = "spw scan beam pol field intent timerange joinscans"

POSITIONAL = {
    "assess_inpaint": f"infile outfile models classical fractions nwaterfalls {_SELECTION}"
    " device seed workers overwrite",
    "bandpass": "infile outfile scale tsys tcal calscan calfile calposition fluxdensity reffreq spix beamfwhm"
    f" fitorder {_SELECTION} workers overwrite",
    "convert": f"infile outfile format nanflagged {_SELECTION} overwrite",
    "extract_patches": f"infiles outfile size maxmasked validation seed {_SELECTION} overwrite",
    "fgremove": f"infile outfile method order nmodes fitspw center commonbeam modelfile modesfile {_SELECTION}"
    " seed workers overwrite",
    "flagdata": f"infile outfile mode inpfile reason {_SELECTION} overwrite",
    "flagdata_sigma": f"infile outfile mode nsigma protect {_SELECTION} workers overwrite",
    "imaging_cl": "infiles outfile cross randoms split transfer width outframe interpolation beamfwhm beamfreq"
    " beamindex deltaell lmax apodize mask gridfunction gwidth minweight frame nside cell imsize"
    f" phasecenter projection like telescope site {_SELECTION} seed workers overwrite",
    "inpaint_spectra": f"infile outfile model restore maxgap check device seed {_SELECTION} workers overwrite",
    "listobs": f"infile {_SELECTION}",
    "plotdata": f"infiles outfile flatten diode channel maxpages {_SELECTION} overwrite",
    "reduce": f"infiles outfile skip nmodes transfer check workdir keepwork scheduler {_SELECTION} seed workers"
    " overwrite mode nsigma protect model restore maxgap device scale tsys tcal calscan calfile"
    " calposition fluxdensity reffreq spix fitorder method order fitspw center commonbeam cross"
    " randoms split width outframe interpolation beamfwhm beamfreq beamindex deltaell lmax apodize"
    " mask gridfunction gwidth minweight frame nside cell imsize phasecenter projection like telescope"
    " site",
    "reproduce": "outfile scale only width niter minutes jobs device backbone seed workers",
    "signal_loss": f"infiles outfile nmocks amplitude workdir {_SELECTION} seed workers overwrite skip nmodes mode"
    " nsigma protect model restore maxgap device scale tsys tcal calscan calfile calposition"
    " fluxdensity reffreq spix fitorder method order fitspw center commonbeam cross randoms split"
    " width outframe interpolation beamfwhm beamfreq beamindex deltaell lmax apodize mask gridfunction"
    " gwidth minweight frame nside cell imsize phasecenter projection like telescope site check",
    "simulate": "outfile preset size ra dec nbeam npol ncycle nscan nstrip epochs nchan band cycletime beamfwhm"
    " tsys hi hiscale foregrounds leakage bandpass standingwaves gaindrifts noise noisescale rfi"
    " rfifile flagrfi maps nutable galaxies truth width deltaell format seed workers overwrite",
    "train_inpaint": "infiles outfile arch loss init niter batchsize learningrate width adversarial r1 features"
    " perceptual l1 backbone nvalid checkevery resume timelimit device precision workers seed"
    " overwrite",
}
