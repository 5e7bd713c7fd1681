"""The pattern in which the noise diode fires, found or checked from the steps that it makes in the total power."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Ints, Mask
from parkes_im.stats import mad_std, median_and_std, quantile

FAINTEST = 0.005  # of the total power: FAST's weaker diode adds ten times that
MAX_MISSES = 3  # firings in a row that are not where they should be
MAX_LEAK = 0.02  # of the diode's power, in a row where it should be off


class Pattern(NamedTuple):
    """In rows, counted from 0 through all the files of a series."""

    delay: int
    on: int
    off: int

    def states(self, count: int) -> Mask:
        since = np.arange(count) - self.delay
        return (since >= 0) & (since % max(self.on + self.off, 1) < self.on)

    def edges(self, count: int) -> tuple[Ints, Ints]:
        """The rows at which the diode comes on, and those at which it goes off."""
        change = np.diff(self.states(count).astype(int))
        return np.flatnonzero(change > 0) + 1, np.flatnonzero(change < 0) + 1

    def __str__(self) -> str:
        return ",".join(map(str, self))


NO_DIODE = Pattern(0, 0, 1)


@dataclass(frozen=True, eq=False)
class PowerSteps:
    """The fractional rise in total power from the row before, with sources and RFI left out as far as may be."""

    rise: Floats  # [row]; 0 for the first
    noise: float

    @classmethod
    def of(cls, power: Floats) -> "PowerSteps":
        """From the power [row, series] in several beams, polarisations and parts of the band."""
        rises = np.diff(np.log(np.where(power > 0, power, np.nan)), axis=0)
        rise, spread = median_and_std(rises)
        noise = 1.25 * quantile(spread) / np.sqrt(power.shape[1])
        return cls(np.r_[0, np.nan_to_num(rise)], float(np.nan_to_num(noise)))

    @property
    def threshold(self) -> float:
        return max(FAINTEST, 5 * self.noise)

    @cached_property
    def jumps(self) -> tuple[Ints, Ints]:
        """The rows at which the power suddenly rises, and those at which it falls."""
        ups, downs = (np.flatnonzero(self._sudden(np.roll(r, 1), r, np.roll(r, -1))) for r in (self.rise, -self.rise))
        return ups, downs

    def height(self, pattern: Pattern) -> float:
        """The usual step at the pattern's edges; 0 unless that is clear and sudden, in both directions."""
        heights = []
        for sign, rows in zip((1, -1), pattern.edges(self.rise.size), strict=True):
            if rows.size:
                before, step, after = (sign * self._near(rows, shift) for shift in (-1, 0, 1))
                heights.append(step * self._sudden(before, step, after))
        return min(heights) if heights and min(heights) > max(heights) / 2 else 0.0

    def seen(self, pattern: Pattern) -> tuple[Ints, Mask]:
        """The pattern's edges in order, and whether each shows in the data."""
        ups, downs = pattern.edges(self.rise.size)
        rows, height = np.sort(np.r_[ups, downs]), self.height(pattern)
        return rows, (height > 0) & (self.rise[rows] * np.where(np.isin(rows, ups), 1, -1) > height / 3)

    def score(self, pattern: Pattern) -> int:
        """How many more of the pattern's edges show than do not."""
        seen = self.seen(pattern)[1]
        return 2 * int(seen.sum()) - seen.size

    def search(self) -> Pattern:
        """The pattern that explains the most steps."""
        count, best, (ups, downs) = self.rise.size, (0, NO_DIODE), self.jumps
        jumps = np.where(np.isin(np.arange(count), np.r_[ups, downs]), self.rise, 0)
        spacings = Counter(gap for rows in (ups, downs) for n in (1, 2, 3) for gap in (rows[n:] - rows[:-n]).tolist())
        for period in {count, *(gap for gap, _ in spacings.most_common(12))} - {1}:
            cycles = np.pad(jumps[1:], (1, -count % period), constant_values=np.nan).reshape(-1, period)
            folded = np.nan_to_num(quantile(cycles, axis=0))
            start = int(folded.argmax()) if folded.max() > self.threshold else 0
            if not (on := int(folded.argmin() - start) % period):
                continue
            # The series may begin within a firing, or long before the first.
            rows, seen = self.seen(pattern := Pattern(start - period, on, period - on))
            if seen.any():
                first = int(rows[seen.argmax()])
                pattern = pattern._replace(delay=first - (first - start) % period)
                if pattern.states(count).sum() > 1:  # one bright row may be RFI
                    best = max(best, (self.score(pattern), pattern))
        return best[1]

    def pattern(self, given: Pattern | None) -> Pattern:
        """The pattern that was given if the data bear it out, or else the one that they show."""
        found, count = self.search(), self.rise.size
        if (
            given
            and given.on
            and (given.states(count) != found.states(count)).any()
            and self.score(given) <= self.score(found)
        ):
            shows = "no diode" if found == NO_DIODE else f"diode={found}"
            raise TaskError(f"diode={given} disagrees with the data, which show {shows}")
        pattern = given or found
        rows, seen = self.seen(pattern)
        misses = np.convolve(~seen, np.ones(2 * MAX_MISSES), "same") if rows.size > 2 * MAX_MISSES else np.zeros(1)
        if misses.max() == 2 * MAX_MISSES:
            row = rows[misses.argmax() - MAX_MISSES]
            raise TaskError(f"the diode leaves the pattern {pattern} at row {row}; import the files on each side apart")
        # Before the first firing, or with no pattern at all, evenly spaced jumps are firings that were missed.
        ups = self.jumps[0][self.jumps[0] < (pattern.delay - 1 if pattern.on else count)]
        if (
            given != NO_DIODE
            and ups.size > MAX_MISSES
            and np.bincount(np.diff(ups)).max() >= max(ups.size / 2, MAX_MISSES)
        ):
            raise TaskError(
                f"the diode fires from row {ups[0]}, but not in one pattern; import the files on each side of the slip "
                "apart, or give diode=0,0,1 if it is no diode"
            )
        return pattern

    def leak(self, pattern: Pattern) -> float:
        """The share of a row by which the diode switches late; negative if it is early, and 0 if that is negligible."""
        ups, downs = pattern.edges(self.rise.size)
        if not (height := self.height(pattern)) or not ups.size or not downs.size or pattern.on + pattern.off < 3:
            return 0.0
        # What should be a flat stretch beside an edge holds the rest of the step.
        if pattern.off > 1:
            late, early = -self._near(downs, 1), self._near(ups, -1)
        else:
            late, early = self._near(ups, 1), -self._near(downs, -1)
        rest = max(late, early)
        error = max(self.noise, float(mad_std(self.rise[ups] - self._near(ups, 0)))) / np.sqrt(ups.size)
        if rest < max(MAX_LEAK * height, 5 * error):
            return 0.0
        rest, most = np.expm1([rest, self._near(ups, 0) if late > early else -self._near(downs, 0)])
        return float(np.sign(late - early) * rest / (rest + most))

    def mixed_rows(self, pattern: Pattern) -> Mask:
        """The rows in which the diode switches. The lone row of a firing is kept, as there is no other."""
        mixed, (ups, downs) = np.zeros(self.rise.size, bool), pattern.edges(self.rise.size)
        if leak := self.leak(pattern):
            mixed[np.r_[ups, downs] - (leak < 0)] = True
        return mixed & ~(pattern.states(mixed.size) & (pattern.on == 1))

    def _sudden(self, before: Any, step: Any, after: Any) -> Any:
        """Whether a clear rise is over within two rows, as a source's is not."""
        return (step > self.threshold) & (np.minimum(before, after) < step / 2) & (np.maximum(before, after) <= step)

    def _near(self, rows: Ints, shift: int) -> float:
        return float(np.median(self.rise[(rows + shift).clip(0, self.rise.size - 1)]))
