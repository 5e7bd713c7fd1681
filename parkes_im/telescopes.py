"""The dishes whose site and beam are known without being told."""

import re
from typing import NamedTuple

import numpy as np

from parkes_im.scan import PARKES, Floats, Site


class BeamModel(NamedTuple):
    """A beam whose width is a power of frequency."""

    arcmin: float  # FWHM at `freq`
    freq: float  # Hz
    power: float = -1.0


class Telescope(NamedTuple):
    """A dish, as `find_telescope` gives it."""

    name: str  # as CASA knows it
    pattern: str  # matches the names that files give it
    diameter: float  # m
    site: Site | None = None
    beams: tuple[tuple[float, BeamModel], ...] = ()  # each with the lowest band centre that it serves, in Hz

    def fwhm(self, freq: Floats, index: float | None = None) -> Floats:
        """The beam's FWHM in degrees at the frequencies `freq` [channel] in Hz; NaN if it is not known.

        `index` replaces the beam's own power of frequency, about the middle of the band.
        """
        middle = np.median(freq)
        serving = [beam for lowest, beam in self.beams if middle >= lowest]
        if not serving:
            return np.full(np.shape(freq), np.nan)
        arcmin, reference, own = serving[-1]
        return arcmin / 60 * (middle / reference) ** own * (freq / middle) ** (own if index is None else index)


_PARKES_PAF = BeamModel(22.3, 810e6)
_PARKES_HORN = BeamModel(14.3, 1394.5e6)  # the mean of the 21-cm multibeam's 13 beams: 1.24 wavelengths in 64 m
_GBT = BeamModel(742 / 60, 1e9)  # 1.2 wavelengths in 100 m
_FAST = BeamModel(2.82, 1420e6, -0.68)  # the central beam, which is 3.44 arcmin wide at 1060 MHz
_PARKES = "PKS|PARKES|MURRIYANG"

_KNOWN = (
    Telescope("PKS", f"({_PARKES}).*(HOH|UWL)", 64.0, PARKES, ((0, _PARKES_HORN),)),
    # The phased array feed's files are marked ATPKSMB, as the multibeam's are, so the band tells the two apart.
    Telescope("PKS", _PARKES, 64.0, PARKES, ((0, _PARKES_PAF), (1.15e9, _PARKES_HORN))),
    Telescope("GBT", "GBT|GREEN.?BANK", 100.0, Site(882589.65, -4924872.32, 3943729.35), ((0, _GBT),)),
    Telescope("FAST", "(?<![A-Z])FAST(?![A-Z])", 300.0, Site(-1668557.7, 5506839.0, 2744933.8), ((0, _FAST),)),
    Telescope("MOPRA", "MOPRA", 22.0),
    Telescope("NRO45M", "NRO45M", 45.0),
)


def find_telescope(name: str) -> Telescope | None:
    """The dish that a file or a user calls `name`, such as ATPKSMB, Parkes or NRAO_GBT; None if it is not known."""
    return next((telescope for telescope in _KNOWN if re.search(telescope.pattern, name, re.IGNORECASE)), None)


def site_of(telescope: str, position: Site | None = None) -> Site | None:
    """The position that a file gives, if it is one, or else the telescope's if that is known."""
    if position and np.linalg.norm(position) > 1e6:
        return position
    return known.site if (known := find_telescope(telescope)) else None
