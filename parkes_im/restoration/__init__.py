"""Filling flagged samples."""
