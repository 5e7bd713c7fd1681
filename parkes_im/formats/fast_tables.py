"""The tables that go with FAST's spectra: the feed cabin's record, and the noise diode's temperature."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import openpyxl

from parkes_im.errors import TaskError
from parkes_im.fast.feeds import CabinTrack
from parkes_im.formats.base import blame
from parkes_im.formats.products import open_fits
from parkes_im.scan import Floats

CABIN_COLUMNS = (
    "SysTime", "SDP_PhaPos_X", "SDP_PhaPos_Y", "SDP_PhaPos_Z", "SDP_SwtDPose_Y", "SDP_SwtDPose_P", "SDP_SwtDPose_R",
    "SDP_AngleM",
)  # fmt: skip
MJD_ZERO_IN_BEIJING = np.datetime64("1858-11-17T08:00")


def read_cabin(paths: Sequence[Path]) -> CabinTrack:
    """The rows of one or more tables. Those without a measured position are left out."""
    rows = np.concatenate([_cabin_rows(path) for path in paths])
    rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
    return CabinTrack(rows[:, 0], rows[:, 1:4], rows[:, 4:])


def _cabin_rows(path: Path) -> Floats:
    with blame(path), path.open("rb") as file:
        try:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                lines = sheet.values
                if set(CABIN_COLUMNS) <= set(names := next(lines, ())):
                    places = [names.index(name) for name in CABIN_COLUMNS]
                    cells = [[line[place] for place in places] for line in lines if len(line) > max(places)]
                    break
            else:
                raise ValueError(f"no sheet has the feed cabin's columns, {', '.join(CABIN_COLUMNS)}")
        except (zipfile.BadZipFile, ParseError):
            raise ValueError("not an .xlsx table") from None
        times = np.array([line[0] for line in cells], "datetime64[us]")
        numbers = np.array([line[1:] for line in cells], float).reshape(-1, 7)
        rows = np.column_stack([(times - MJD_ZERO_IN_BEIJING) / np.timedelta64(1, "D"), numbers])
        rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 3] < 0)]
        if not rows.size:
            raise ValueError("it holds no measured position of the cabin")
    return rows


def read_tcal(path: Path) -> tuple[Floats, Floats]:
    """Frequencies [channel] in Hz, and the diode's temperature [beam, pol, channel] in K."""
    with open_fits(path) as hdus:
        freq, tcal = (np.array(hdus[1].data[name][0], float) for name in ("FREQ", "TCAL"))
    if tcal.size != 19 * 2 * freq.size or not (np.diff(freq) > 0).all():
        raise TaskError(f"{path}: is not FAST's table of Tcal, for 19 beams, rising frequencies and 2 polarisations")
    return 1e6 * freq, tcal.reshape(19, -1, 2).swapaxes(1, 2)
