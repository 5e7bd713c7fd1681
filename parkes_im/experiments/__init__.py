"""The experiments of Li et al. (arXiv:2506.06386), on simulated data."""
