"""What was wrong with a receiver in a scan, and what was done about it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

log = logging.getLogger(__name__)


class Fault(NamedTuple):
    scan: int
    beam: int
    pol: str  # empty for the whole beam
    problem: str
    removes_data: bool = False

    @staticmethod
    def describe(faults: Iterable["Fault"]) -> list[str]:
        """A line for each problem of each receiver, with its scans as `scan=` takes them."""
        scans = defaultdict(set)
        for fault in faults:
            scans[fault.beam, fault.pol, fault.problem].add(fault.scan)
        return [
            f"{f'beam {beam} {pol}'.strip()}, scan {_ranges(numbers)}: {problem}"
            for (beam, pol, problem), numbers in sorted(scans.items())
        ]


def warn_of(lines: Sequence[str]) -> None:
    if lines:
        log.warning("%s%s", lines[0], f" (and {len(lines) - 1} more, in the summary)" * (len(lines) > 1))


def _ranges(numbers: Iterable[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}~{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
