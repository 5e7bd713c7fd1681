"""The flag rules that the GBT filler and GBTIDL keep in a text file beside the spectra."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parkes_im.formats.base import blame
from parkes_im.scan import Ints, Mask

FIELDS = ("RECNUM", "SCAN", "INTNUM", "PLNUM", "IFNUM", "FDNUM")


@dataclass(frozen=True)
class Rule:
    ranges: dict[str, list[tuple[int, int]]]  # inclusive, for each field that is not a wildcard
    channels: list[slice]

    def concerns(self, scans: tuple[int, int]) -> bool:
        """Whether it can match a scan in this inclusive range."""
        return any(low <= scans[1] and scans[0] <= high for low, high in self.ranges.get("SCAN", [scans]))

    def matches(self, values: Mapping[str, Ints]) -> Mask:
        chosen = np.ones(values["SCAN"].shape, bool)
        for name, ranges in self.ranges.items():
            chosen &= np.any([(low <= values[name]) & (values[name] <= high) for low, high in ranges], axis=0)
        return chosen


def _range(text: str) -> tuple[int, int]:
    ends = [int(end) for end in text.split(":")]
    return min(ends), max(ends)


def _channels(first: str, last: str) -> list[slice]:
    starts, stops = ([end.strip() for end in ends.split(",")] for ends in (first, last))
    pairs = zip(starts, stops * len(starts) if stops == ["*"] else stops, strict=True)
    ends = [sorted((0 if start == "*" else int(start), 2**31 if stop == "*" else int(stop))) for start, stop in pairs]
    return [slice(max(low, 0), high + 1) for low, high in ends]


def _rule(line: str) -> Rule:
    *fields, first, last = (field.strip() for field in line.split("|")[:8])
    named = zip(FIELDS, fields, strict=True)
    ranges = {name: [_range(item) for item in text.split(",")] for name, text in named if text != "*"}
    return Rule(ranges, _channels(first, last))


def read_rules(spectra: Path) -> list[Rule]:
    """The rules that go with a file of spectra; none if it has no flag file."""
    path = (spectra.with_suffix("") if spectra.suffix == ".gz" else spectra).with_suffix(".flag")
    if not path.is_file():
        return []
    rules, in_header = [], False
    with blame(path):
        for number, line in enumerate(map(str.strip, path.read_text("utf-8-sig", "replace").splitlines()), 1):
            if line.startswith("["):
                in_header = line.lower() != "[flags]"
            elif line and not line.startswith("#") and not in_header:
                try:
                    rules.append(_rule(line))
                except ValueError:
                    raise ValueError(f"line {number} is not a rule {'|'.join(FIELDS)}|BCHAN|ECHAN|IDSTRING") from None
    return rules
