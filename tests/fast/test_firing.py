"""Finding the diode's pattern in the total power."""

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.fast.firing import NO_DIODE, Pattern, PowerSteps

ROWS = np.arange(700)


def steps(on, strength=0.05, late=0.0, seed=0):
    """One beam's power, with two bright sources, a burst and a drifting gain."""
    on = on * (1 - abs(late)) + abs(late) * np.roll(on, int(np.sign(late)))
    sky = sum(peak * np.exp(-0.5 * ((ROWS - row) / 5) ** 2) for row, peak in ((130, 0.5), (421, 2)))
    power = (1 + sky + strength * on + 0.3 * (ROWS == 333)) * (1 + 1e-4 * ROWS)
    return PowerSteps.of(power[:, None] * np.random.default_rng(seed).normal(1, 1e-3, (ROWS.size, 16)))


@pytest.mark.parametrize("strength", [0.05, 0.5])
@pytest.mark.parametrize(
    "pattern", [(0, 1, 1), (1, 1, 1), (0, 1, 7), (6, 2, 8), (0, 4, 4), (50, 1, 15), (2, 2, 298), (0, 7, 1), (9, 60, 60)]
)
def test_the_pattern_is_found_and_a_wrong_one_refused(pattern, strength):
    pattern = Pattern(*pattern)
    seen = steps(pattern.states(ROWS.size), strength)
    assert seen.pattern(None) == seen.pattern(pattern) == pattern
    assert not seen.mixed_rows(pattern).any()
    for wrong in (pattern._replace(delay=pattern.delay + 1), pattern._replace(off=pattern.off + 1)):
        with pytest.raises(TaskError, match=f"show diode={pattern}"):
            seen.pattern(wrong)


def test_sources_and_a_burst_are_no_diode():
    seen = steps(np.zeros(ROWS.size))
    assert seen.pattern(None) == NO_DIODE
    with pytest.raises(TaskError, match="show no diode"):
        seen.pattern(Pattern(0, 2, 8))


def test_a_single_firing_is_found():
    on = (ROWS >= 10) & (ROWS < 20)
    assert np.array_equal(steps(on, 0.5).pattern(None).states(ROWS.size), on)


@pytest.mark.parametrize("given", [None, Pattern(0, 2, 8)])
def test_a_slip_is_refused(given):
    on = Pattern(0, 2, 8).states(ROWS.size)
    on[500:] = np.roll(on, 3)[500:]
    with pytest.raises(TaskError, match="leaves the pattern 0,2,8 at row 500"):
        steps(on).pattern(given)


@pytest.mark.parametrize("row", [60, 350])
def test_an_early_slip_is_not_taken_for_a_delay(row):
    on = Pattern(1, 2, 8).states(ROWS.size)
    on[row:] = np.roll(on, 3)[row:]
    with pytest.raises(TaskError, match="import the files on each side"):
        steps(on).pattern(None)


@pytest.mark.parametrize(("late", "mixed"), [(0.2, [3, 6]), (-0.2, [2, 5])])
def test_rows_in_which_the_diode_switches_are_known(late, mixed):
    pattern = Pattern(3, 3, 7)
    seen = steps(pattern.states(ROWS.size), late=late)
    assert seen.pattern(None) == pattern
    assert seen.leak(pattern) == pytest.approx(late, abs=0.03)
    assert np.array_equal(seen.mixed_rows(pattern), np.isin(ROWS % 10, mixed))
