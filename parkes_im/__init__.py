"""Single-dish 21-cm intensity mapping: the library. The tasks, which go from file to file, are in `parkes_im.tasks`.

night = parkes_im.calibrate(parkes_im.restore(parkes_im.flag(parkes_im.read_spectra("night.sdfits"))))
halves = parkes_im.clean(parkes_im.grid(night, width=20, split="scan").halves)
parkes_im.plot(parkes_im.measure(*halves)).savefig("cl.png")
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported when it is first used, as some take seconds.
_MODULES = {
    "library.spectra": "Observation read_spectra flag restore calibrate",
    "library.maps": "grid clean",
    "library.statistics": "measure power_spectrum fit stack null_tests transfer_function",
    "library.output": "plot write",
    "errors": "TaskError",
    "scan": "Scan Layout make_scan",
    "imaging.cube": "Cube",
    "imaging.gridding": "Maps",
    "power.galaxies": "Catalogue",
    "power.spectrum": "Bandpowers",
    "power.wavenumbers": "PowerSpectrum",
    "power.stacking": "Stack",
    "power.amplitude": "Amplitude",
    "cosmology": "Cosmology",
    "formats.spectra": "open_spectra",
    "formats.cubes": "read_cube",
    "formats.catalogues": "read_catalogue",
    "formats.bandpowers": "read_bandpowers read_transfer",
    "formats.wavenumbers": "read_spatial_spectra",
    "formats.stacks": "read_stack",
    "flagging.settings": "FlagSettings",
    "restoration.settings": "RestoreSettings",
    "calibration.settings": "CalibrationSettings",
    "imaging.settings": "MapSettings",
    "foregrounds.settings": "CleanSettings",
    "power.settings": "SpectrumSettings MockSettings",
    "power.pk_settings": "PowerSettings FitSettings StackSettings",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parkes_im' has no attribute {name!r}")
    return getattr(import_module(f"parkes_im.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
