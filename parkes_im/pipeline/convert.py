"""Spectra from one format to another."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.pipeline.stream import blocks
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged
from parkes_im.runtime.progress import progress
from parkes_im.scan import Scan
from parkes_im.selection import Selection

log = logging.getLogger(__name__)


def target_format(asked: str, outfile: Path, source: str) -> str:
    suffix = outfile.suffix.lower()
    if asked == "auto" and suffix in (".hdf", ".h5", ".hdf5", ".sdhdf"):
        raise TaskError(f"{outfile}: only SDFITS or a MeasurementSet can be written, not SDHDF")
    if asked == "auto" and suffix == ".ms":
        return "ms"
    if asked in ("auto", "sdfits"):
        return "gbt" if source == "gbt" else "atnf"
    return asked


def convert_file(
    infile: Path, outfile: Path, format: str, *, nanflagged: bool, selection: Selection, overwrite: bool
) -> dict[str, Any]:
    counts = {"samples": 0, "flagged": 0, "restored": 0}

    def prepare(scan: Scan) -> Scan:
        present = scan.layout.present[..., None]
        counts["samples"] += int(present.sum()) * scan.layout.freq.size
        counts["flagged"] += int(np.count_nonzero(scan.flagged & present))
        counts["restored"] += int(np.count_nonzero(scan.restored))
        return replace(scan, data=np.where(scan.flagged, np.nan, scan.data)) if nanflagged else scan

    with staged(outfile, overwrite=overwrite, inputs=[infile]) as draft, open_spectra(infile) as spectra:
        target = target_format(format, outfile, spectra.format)
        if target == spectra.format and not selection and not selection.joinscans:
            with spectra.edit(draft, marks=False) as editor:
                editor.add_history(history())
                for layout in progress(spectra.layouts, "convert", len(spectra.layouts)):
                    editor.write(prepare(spectra.read(layout)), samples=nanflagged)
        else:
            scans = (prepare(scan) for _, scan in progress(blocks([infile], selection), "convert", None))
            create(draft, scans, target, history=[*spectra.history, history()], marks=spectra.marked)
            if rows := spectra.layouts[0].unusable_rows:
                log.warning("%s: %d rows have no time or no frequency, and were left out", infile, rows)
    return {"outfile": outfile, "from": spectra.format, "to": target, **counts}
