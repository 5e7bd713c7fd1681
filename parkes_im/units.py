"""Quantities as CASA users write them: `22.3arcmin`, `800MHz`, `4.5s`."""

import math
import re
from collections.abc import Mapping

# Each table gives its units in terms of the first.
ANGLE = {"deg": 1.0, "arcmin": 1 / 60, "arcsec": 1 / 3600, "rad": math.degrees(1), "'": 1 / 60, '"': 1 / 3600}
FREQUENCY = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}
DURATION = {"s": 1.0, "ms": 1e-3, "sec": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


def split(text: str) -> tuple[float, str]:
    """The number and the unit, which may be empty."""
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f"{text.strip()!r} is not a number with a unit")
    return float(match[1]), match[2]


def parse(text: str, units: Mapping[str, float], default: str = "") -> float:
    """The value in the table's first unit. A bare number is in `default`; without one it is refused, zero apart."""
    number, unit = split(text)
    if number == 0 and not unit:
        return 0.0
    for name, scale in units.items():
        if name.lower() == (unit or default).lower():
            return number * scale
    raise ValueError(f"it needs one of the units {', '.join(name for name in units if name.isalpha())}")
