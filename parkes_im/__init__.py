"""Tasks for single-dish 21-cm intensity mapping. The tasks are in `parkes_im.tasks`."""

__version__ = "0.1.0"
