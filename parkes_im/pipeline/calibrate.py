"""Setting up the calibration of a file: the blocks that its temperature scale needs are read here."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from parkes_im.calibration.scales import calibrator_scans, choose_calibration, with_calibrator, with_diode
from parkes_im.calibration.settings import CalibrationSettings
from parkes_im.calibration.stage import Calibrate
from parkes_im.errors import naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.pipeline.stream import EVERYTHING
from parkes_im.scan import Layout, Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select


def plan_calibration(path: Path, settings: CalibrationSettings, selection: Selection = EVERYTHING) -> Calibrate:
    """The stage for one file. Only the diode and calibrator scales read samples here."""
    with open_spectra(path, join=selection.joinscans) as spectra, naming(path):
        layouts, picks = spectra.layouts, select(selection, spectra.layouts)
        stage = choose_calibration(layouts, picks, spectra.history, settings)
        return measure_scales(stage, layouts, picks, lambda number: spectra.read(layouts[number]))


def measure_scales(
    stage: Calibrate, layouts: Sequence[Layout], picks: Sequence[Pick], read: Callable[[int], Scan]
) -> Calibrate:
    """The stage with the diode's or the calibrator's scales, if it needs them. `read` gives a block by its number."""
    # Whole waterfalls, so that the scale does not depend on the choice of channels or times.
    fired = {layout.scan for layout in layouts if layout.diode}
    wanted = {layout.scan for layout, pick in zip(layouts, picks, strict=True) if pick and layout.scan in fired}
    field = map(read, (number for number in _numbers(layouts, wanted) if picks[number].beams.any()))
    if stage.scale != "calibrator":
        return with_diode(stage, field) if stage.scale == "diode" else stage
    settings = stage.settings
    if not settings.calfile:
        own = _numbers(layouts, calibrator_scans(layouts, settings))
        return with_calibrator(stage, lambda: map(read, own), field if wanted else None)

    def elsewhere(path: Path = settings.calfile) -> Iterator[Scan]:
        with open_spectra(path) as spectra, naming(path):
            for number in _numbers(spectra.layouts, calibrator_scans(spectra.layouts, settings)):
                yield spectra.read(spectra.layouts[number])

    return with_calibrator(stage, elsewhere, field if wanted else None)


def _numbers(layouts: Sequence[Layout], scans: Collection[int]) -> list[int]:
    """The blocks of these scans, scan by scan. Those with the diode off, which are the longer, come first."""
    chosen = (number for number, layout in enumerate(layouts) if layout.scan in scans)
    return sorted(chosen, key=lambda number: (layouts[number].scan, layouts[number].diode))
