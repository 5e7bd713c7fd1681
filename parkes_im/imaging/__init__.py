"""Gridding and angular power spectra."""
