"""The spectral lines that `protect` names."""

from collections.abc import Sequence

import numpy as np

from parkes_im.scan import HI_REST_HZ, Layout, Mask
from parkes_im.selection.picks import runs, select_channels

Band = tuple[float, float]  # Hz

GALACTIC_HI: Band = HI_REST_HZ - 1.5e6, HI_REST_HZ + 1.5e6  # 317 km/s either way, in any frame


def protected_bands(text: str, layouts: Sequence[Layout]) -> tuple[Band, ...]:
    """The frequencies that `protect` names: `HI`, `none`, or ranges of the given layouts in the grammar of `spw`."""
    bands = set()
    for term in filter(None, map(str.strip, text.split(","))):
        if term.lower() == "hi":
            bands.add(GALACTIC_HI)
        elif term.lower() != "none":
            masks = select_channels(term if ":" in term else f"*:{term}", layouts, name="protect")
            for layout, mask in zip(layouts, masks, strict=True):
                bands |= {(float(layout.freq[run].min()), float(layout.freq[run].max())) for run in runs(mask)}
    return tuple(sorted(bands))


def protected_channels(bands: Sequence[Band], layout: Layout) -> Mask:
    """[channel]: those that overlap a band in any of the block's spectra, however its tuning drifts."""
    offsets = np.zeros(1) if layout.freq_offset is None else layout.freq_offset
    bottom = layout.freq + offsets.min() - layout.channel_width / 2
    top = layout.freq + offsets.max() + layout.channel_width / 2
    protected = np.zeros(layout.freq.size, bool)
    for low, high in bands:
        protected |= (top > low) & (bottom < high)
    return protected
