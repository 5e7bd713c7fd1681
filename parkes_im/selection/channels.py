"""The `spw` grammar: windows, and channels within them by number or frequency."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from parkes_im import units
from parkes_im.scan import Layout, Mask
from parkes_im.selection import terms

log = logging.getLogger(__name__)


def channel_masks(text: str, layouts: Sequence[Layout]) -> list[Mask]:
    """For each layout, the channels that `text` selects. Raises ValueError with the cause."""
    entries = terms.split(text, ",")
    masks = [np.full(layout.freq.size, all(entry[0] == "!" for entry in entries)) for layout in layouts]
    for entry in sorted(entries, key=lambda entry: entry[0] == "!"):
        windows, colon, channels = (part.strip() for part in entry.removeprefix("!").partition(":"))
        chosen = _windows(windows or "*", layouts)
        members = [index for index, layout in enumerate(layouts) if layout.spw in chosen]
        if colon and not terms.split(channels):
            raise ValueError(f"no channels follow the colon in {entry!r}")
        if not colon:
            for index in members:
                masks[index][:] = entry[0] != "!"
        for term in terms.split(channels):
            for index, found in zip(members, _channels(term, [layouts[i] for i in members]), strict=True):
                masks[index][found] = entry[0] != "!"
    return masks


def _windows(text: str, layouts: Sequence[Layout]) -> set[int]:
    if not _is_frequency(text):
        return terms.numbers(text, sorted({layout.spw for layout in layouts}))
    log.warning("%s without a colon selects whole windows; *:%s selects channels", text, text)
    return {layout.spw for layout, found in zip(layouts, _channels(text, layouts), strict=True) if found.size}


def _channels(term: str, layouts: Sequence[Layout]) -> list[np.ndarray]:
    span, caret, stride = (part.strip() for part in term.partition("^"))
    if caret and not (stride.isdecimal() and int(stride) > 0):
        raise ValueError(f"the stride in {term!r} must be a whole number of channels")
    if _is_frequency(span):
        found = [_by_frequency(span, layout) for layout in layouts]
        if not any(channels.size for channels in found):
            low, high = min(one.freq.min() for one in layouts), max(one.freq.max() for one in layouts)
            raise ValueError(f"{span} is out of range; the data have {low / 1e6:.9g}~{high / 1e6:.9g}MHz")
    else:
        sizes = {layout.freq.size for layout in layouts}
        by_size = {size: np.array(sorted(terms.number_term(span, range(size)))) for size in sizes}
        found = [by_size[layout.freq.size] for layout in layouts]
    return [channels[:: int(stride or 1)] for channels in found]


def _is_frequency(term: str) -> bool:
    return bool(re.search(r"hz|\d\.|\de", term, re.IGNORECASE))


def _by_frequency(span: str, layout: Layout) -> np.ndarray:
    """The channels that overlap a range, and so those that contain its ends, in any of a drifting band's spectra."""
    ends = span.lstrip("<>=").split("~")
    if len(ends) > 2:
        raise ValueError(f"cannot read {span!r}; write frequencies as in 800~810MHz")
    unit = units.split(ends[-1])[1] or units.split(ends[0])[1] or "Hz"
    hertz = [units.parse(end, units.FREQUENCY, unit) for end in ends]
    low, high = -np.inf if span[0] == "<" else min(hertz), np.inf if span[0] == ">" else max(hertz)
    half = layout.channel_width / 2
    down, up = (0, 0) if layout.freq_offset is None else (layout.freq_offset.min(), layout.freq_offset.max())
    return np.flatnonzero((layout.freq + up + half > low) & (layout.freq + down - half <= high))
