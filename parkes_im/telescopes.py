"""The dishes whose site and beam are known without being told."""

import re
from typing import NamedTuple

from parkes_im.scan import PARKES, Site


class Telescope(NamedTuple):
    names: str  # a pattern
    site: Site
    beam: float  # FWHM in degrees at 1 GHz


_KNOWN = (
    Telescope("PKS|PARKES|MURRIYANG", PARKES, 22.3 / 60 * 0.81),
    Telescope("GBT|GREEN.?BANK", Site(882589.65, -4924872.32, 3943729.35), 742 / 3600),  # 1.2 wavelengths in 100 m
)


def find_telescope(name: str) -> Telescope | None:
    return next((telescope for telescope in _KNOWN if re.search(telescope.names, name, re.IGNORECASE)), None)
