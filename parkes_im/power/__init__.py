"""Power spectra, stacks, transfer functions and fits."""
