"""What a file of spectra holds, in the terms in which it is selected."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.scan import Floats, Layout
from parkes_im.selection import Selection, times
from parkes_im.selection.picks import field_names, select
from parkes_im.selection.terms import compact


def describe(path: Path, selection: Selection) -> dict[str, Any]:
    with open_spectra(path, join=selection.joinscans) as spectra, naming(path):
        picks = select(selection, spectra.layouts)
    layouts = [pick.layout(layout) for layout, pick in zip(spectra.layouts, picks, strict=True) if pick]
    scans, windows = defaultdict(list), defaultdict(list)
    for layout in layouts:
        scans[layout.scan, layout.field, layout.intent].append(layout)
        windows[layout.spw, layout.freq.size].append(layout)
    fields = {layout.field for layout in layouts}
    return {
        "infile": path,
        "format": spectra.format,
        "telescope": layouts[0].telescope,
        "timerange": _timerange(np.concatenate([layout.mjd for layout in layouts])),
        "beams": sorted({beam for layout in layouts for beam in layout.beams}),
        "units": sorted({layout.unit for layout in layouts}),
        "samples": sum(int(layout.present.sum()) * layout.freq.size for layout in layouts),
        "unusable_rows": layouts[0].unusable_rows,
        "restored_marks": spectra.marked,
        "scans": [_scan(group) for group in scans.values()],
        "windows": [_window(windows[key]) for key in sorted(windows)],
        "fields": [{"field": i, "name": name} for i, name in enumerate(field_names(spectra.layouts)) if name in fields],
        "history": [{"line": line} for line in spectra.history],
    }


def _scan(layouts: Sequence[Layout]) -> dict[str, Any]:
    first = layouts[0]
    return {
        "scan": first.scan,
        "field": first.field,
        "intent": first.intent,
        "timerange": _timerange(np.concatenate([layout.mjd for layout in layouts])),
        "cycles": _cycles(layouts),
        "exposure_s": first.exposure[0, 0],
        "spw": compact(layout.spw for layout in layouts),
        "beams": compact(beam for layout in layouts for beam in layout.beams),
        "diode": ",".join(sorted({"on" if layout.diode else "off" for layout in layouts})),
        "frame": first.frame,
        "lon_deg": first.lon[0, 0],
        "lat_deg": first.lat[0, 0],
    }


def _cycles(layouts: Sequence[Layout]) -> int:
    """The most cycles that one beam has in the scan, which may come as several blocks."""
    parts: dict[tuple[object, ...], dict[bytes, int]] = defaultdict(dict)
    for layout in layouts:
        parts[layout.spw, layout.beams, layout.diode, layout.reference][layout.mjd.tobytes()] = layout.mjd.size
    return max(sum(sizes.values()) for sizes in parts.values())


def _window(layouts: Sequence[Layout]) -> dict[str, Any]:
    first = layouts[0]
    return {
        "spw": first.spw,
        "channels": first.freq.size,
        "first_mhz": first.freq[0] / 1e6,
        "last_mhz": first.freq[-1] / 1e6,
        "width_khz": first.channel_width / 1e3,
        "specsys": first.specsys,
        "pols": list(dict.fromkeys(pol for layout in layouts for pol in layout.pols)),
    }


def _timerange(mjd: Floats) -> str:
    known = mjd[np.isfinite(mjd)]
    return f"{times.show(known.min())}~{times.show(known.max())}" if known.size else ""
