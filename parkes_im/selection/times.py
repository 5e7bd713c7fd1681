"""The `timerange` grammar."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from parkes_im import units
from parkes_im.scan import Layout, Mask
from parkes_im.selection import terms

_MJD_ZERO = datetime(1858, 11, 17)
_DAY_S = 86400
_SLACK_S = 1e-3  # times are shown to a millisecond, and one that is copied from there selects its own cycle
_DATE = r"(?:(?:(?P<year>\d{4})[/-])?(?P<month>\d\d?)[/-])?(?P<day>\d\d?)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?"


class Timeline:
    """The cycles of some layouts in order of time, in which a `timerange` is found without looking at the others."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        mjd = np.concatenate([layout.mjd for layout in layouts])
        order = np.argsort(mjd)[: np.count_nonzero(~np.isnan(mjd))]
        self._mjd, self._seconds = mjd[order], mjd[order] * _DAY_S
        self._owner = np.repeat(np.arange(len(layouts)), [layout.mjd.size for layout in layouts])[order]
        self._reach = max(np.nan_to_num(layout.exposure).max() for layout in layouts) / 2 + _SLACK_S

    def cycles(self, text: str) -> dict[int, Mask]:
        """The cycles that `text` selects, by the number of each layout with any. Raises ValueError if it cannot."""
        if not self._mjd.size:
            raise ValueError("the data give no times")
        masks: dict[int, Mask] = {}
        for entry in entries(text):
            start, stop = _interval(entry, _MJD_ZERO + timedelta(days=self._mjd[0]))
            near = self._owner[slice(*np.searchsorted(self._seconds, [start - self._reach, stop + 2 * self._reach]))]
            found = {
                n: mask for n in np.unique(near).tolist() if (mask := _within(self._layouts[n], start, stop)).any()
            }
            if not found:
                raise ValueError(f"{entry} is out of range; the data have {show(self._mjd[0])}~{show(self._mjd[-1])}")
            masks |= {n: mask | masks.get(n, False) for n, mask in found.items()}
        return masks


def entries(text: str) -> list[str]:
    """The ranges in `text`; none if it selects all times."""
    return [entry for entry in terms.split(text) if entry != "*"]


def show(mjd: float) -> str:
    """A time as `timerange` takes it; empty if it is unknown."""
    if not 0 < mjd < 1e6:
        return ""
    moment = _MJD_ZERO + timedelta(milliseconds=round(mjd * _DAY_S * 1000))
    return moment.strftime("%Y/%m/%d/%H:%M:%S.%f")[:-3]


def _within(layout: Layout, start: float, stop: float) -> Mask:
    """The cycles whose middles lie in the interval, or for a single moment the cycle that holds it."""
    seconds = layout.mjd * _DAY_S
    reach = np.nan_to_num(layout.exposure).max(axis=0) / 2 + _SLACK_S if start == stop else _SLACK_S
    return (seconds >= start - reach) & (seconds <= stop + reach)


def _interval(entry: str, first: datetime) -> tuple[float, float]:
    """Start and stop, in seconds of MJD."""
    if entry[0] in "<>":
        moment = _seconds(_moment(entry.lstrip("<>="), first))
        strict = 0 if "=" in entry else 2 * _SLACK_S
        return (-np.inf, moment - strict) if entry[0] == "<" else (moment + strict, np.inf)
    opening, *rest = re.split(r"([~+])", entry, maxsplit=1)
    start = stop = _moment(opening, first)
    if rest and rest[0] == "+":
        return _seconds(start), _seconds(start) + _duration(rest[1])
    if rest:
        stop = _moment(rest[1], start)
        if re.fullmatch(_DATE, rest[1].strip()):  # a range of dates includes the whole of its last day
            stop += timedelta(days=1, seconds=-2 * _SLACK_S)
    elif re.fullmatch(_DATE, entry):
        stop += timedelta(days=1, seconds=-2 * _SLACK_S)
    if stop < start:
        raise ValueError(f"{entry} ends before it starts; give the date of its end")
    return _seconds(start), _seconds(stop)


def _moment(text: str, default: datetime) -> datetime:
    """Leading fields that are missing come from `default`."""
    text = text.strip().removesuffix("Z")
    match = re.fullmatch(f"(?:{_DATE}[/T ])?{_CLOCK}", text) or re.fullmatch(_DATE, text)
    if not match or text.isdecimal():
        raise ValueError(f"cannot read the time {text!r}; write it as YYYY/MM/DD/HH:MM:SS")
    given = {name: float(value) for name, value in match.groupdict().items() if value}
    year, month, day = (int(given.get(name, getattr(default, name))) for name in ("year", "month", "day"))
    hours, minutes, seconds = (given.get(name, 0) for name in ("hour", "minute", "second"))
    if hours > 24 or minutes > 59 or seconds >= 61:
        raise ValueError(f"{text} is not a time of day")
    return datetime(year, month, day) + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _duration(text: str) -> float:
    if match := re.fullmatch(_CLOCK, text.strip()):
        return 3600 * int(match["hour"]) + 60 * int(match["minute"]) + float(match["second"] or 0)
    return units.parse(text, units.DURATION, "s")


def _seconds(moment: datetime) -> float:
    return (moment - _MJD_ZERO).total_seconds()
