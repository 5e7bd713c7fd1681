"""The chain on objects in memory. `parkes_im` itself offers these names; docs/library.md shows their use."""
