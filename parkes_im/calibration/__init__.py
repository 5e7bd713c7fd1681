"""Bandpass and temperature scale."""
