"""What the FAST telescope leaves out of its spectra: where the beams point, and when the diode fires."""
