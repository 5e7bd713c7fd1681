"""The flag rules that the GBT filler and GBTIDL keep in a text file beside the spectra."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from parkes_im.formats.base import blame
from parkes_im.scan import Ints, Mask

FIELDS = ("RECNUM", "SCAN", "INTNUM", "PLNUM", "IFNUM", "FDNUM")
_APPLIED = "Flag file applied: {} rules, CRC-32 {:08x}"


@dataclass(frozen=True)
class FlagFileRule:
    ranges: dict[str, list[tuple[int, int]]]  # inclusive, for each field that is not a wildcard
    channels: list[slice]

    def span(self, name: str) -> tuple[float, float]:
        """The least and the greatest value of a field that it can match."""
        lows, highs = zip(*self.ranges.get(name, [(-np.inf, np.inf)]), strict=True)
        return min(lows), max(highs)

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


def _rule(line: str) -> FlagFileRule:
    *fields, first, last = (field.strip() for field in line.split("|")[:8])
    named = zip(FIELDS, fields, strict=True)
    ranges = {name: [_range(item) for item in text.split(",")] for name, text in named if text != "*"}
    return FlagFileRule(ranges, _channels(first, last))


class FlagFile:
    """The rules that a file of spectra has yet to be flagged by, and the line of history that records them."""

    def __init__(self, rules: Sequence[FlagFileRule] = (), history: Sequence[str] = ()) -> None:
        self.rules, self.history = rules, list(history)
        self._spans = {name: np.array([rule.span(name) for rule in rules]).T for name in ("SCAN", "RECNUM")}

    @classmethod
    def beside(cls, spectra: Path, history: Sequence[str]) -> "FlagFile":
        """The rules in the .flag file of the same stem as `spectra`, but for those that its `history` has applied.

        An output of ours takes none from a flag file that belongs to a .fits file beside it.
        """
        plain = spectra.with_suffix("") if spectra.suffix == ".gz" else spectra
        path, owner = plain.with_suffix(".flag"), plain.with_suffix(".fits")
        ours = any(line.startswith("parkes_im ") for line in history)
        if not path.is_file() or (ours and owner.is_file() and not owner.samefile(spectra)):
            return cls()
        rules = _read(path)
        sums = accumulate(rules, lambda crc, rule: zlib.crc32(repr(rule).encode(), crc), initial=0)
        lines, known = [_APPLIED.format(*pair) for pair in enumerate(sums)], set(history)
        done = max((count for count, line in enumerate(lines) if line in known), default=0)  # GBTIDL appends its rules
        return cls(rules[done:], lines[-1:] if rules[done:] else ())

    def rules_for(self, values: Mapping[str, Ints]) -> list[FlagFileRule]:
        """Those that may match rows with these values."""
        near = [(low <= values[name].max()) & (values[name].min() <= high) for name, (low, high) in self._spans.items()]
        return [self.rules[number] for number in np.flatnonzero(np.all(near, axis=0)).tolist()]


def _read(path: Path) -> list[FlagFileRule]:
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
