"""Files: spectra in each format behind one interface, cubes and tables."""
