"""From a table with a row for each integration to blocks [beam, pol, cycle], for every format that has such a table."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.formats.base import Limits
from parkes_im.formats.conventions import DAY_S
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan

ABSENT = -1  # in place of a row number
PAUSE_STEPS = 10  # a gap of this many usual intervals ends a waterfall, as the receiver may have changed meanwhile
PAUSE_S = 60.0, 3600.0  # the least and the most that such a gap need last
_FIRST_MJD = 15020  # 1900; an earlier time is a placeholder


def by_runs(function: Callable[[NDArray[Any]], NDArray[Any]], values: NDArray[Any]) -> NDArray[Any]:
    """`function(values)`, worked out once for each run of equal values. A constant result takes no memory."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]] if values.strides[0] else [True])
    results = function(values[starts])
    if starts.size == 1:
        return np.broadcast_to(results, values.shape)
    return np.repeat(results, np.diff(starts, append=values.size))


def lean(values: NDArray[Any]) -> NDArray[Any]:
    """The same values [row, ...], read-only and in the memory of one row if all rows are alike."""
    return np.broadcast_to(values[:1].copy(), values.shape) if (values == values[0]).all() else values


def _numbered(values: NDArray[Any]) -> Ints:
    """Number distinct values in their order of first appearance."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def label(*keys: NDArray[Any]) -> Ints:
    """Number the distinct combinations of keys in their order of first appearance."""
    combined = np.broadcast_to(0, len(keys[0]))
    for numbers in (by_runs(_numbered, key) for key in keys):
        if largest := numbers.max():
            combined = by_runs(_numbered, combined * (largest + 1) + numbers)
    return combined


def members(labels: Ints) -> list[Ints]:
    """The positions that hold each label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def rank_within(group: Ints, values: NDArray[Any]) -> Ints:
    """For each row, how many distinct smaller values its group holds."""
    order = np.lexsort((values, group))
    new_group = np.r_[True, np.diff(group[order]) != 0]
    seen = np.cumsum(new_group | np.r_[True, values[order][1:] != values[order][:-1]])
    ranks = np.empty(order.size, int)
    ranks[order] = seen - np.maximum.accumulate(seen * new_group)
    return ranks


def cluster(group: Ints, values: Floats, tolerance: Floats | float) -> Ints:
    """Label the rows of each group whose values are linked by steps within the tolerance."""
    order = np.lexsort((values, group))
    apart = np.diff(values[order]) > np.broadcast_to(tolerance, values.shape)[order][1:]
    labels = np.empty(order.size, int)
    labels[order] = np.cumsum(np.r_[False, apart | (np.diff(group[order]) != 0)])
    return labels


def unusable(mjd: Floats, has_band: Mask) -> Mask:
    """The rows that lack a time or frequencies, where most rows have them."""
    lacking = np.zeros(mjd.size, bool)
    for has in (mjd > _FIRST_MJD) & np.isfinite(mjd), has_band:
        lacking |= ~has & (np.mean(has) >= 0.5)
    return lacking


def passes(group: Ints, scan: Ints, lane: Ints, mjd: Floats, counter: Ints | None = None) -> Ints:
    """Label the stretches of each group of rows that were observed without a break.

    A break is a long pause, a gap in which another `scan` began, or a fall in the `counter` of integrations.
    A group holds all switching phases, as a diode may fire seldom, and a lane is the rows of one beam, product and
    phase. Rows with no times are parted where another scan lies between them.
    """
    changes = np.r_[True, scan[1:] != scan[:-1]]
    seconds, stretch = mjd * DAY_S, np.zeros(group.size, int)
    beginnings, place = np.unique(seconds[changes]), np.cumsum(changes)
    for rows in members(group):
        if np.isnan(seconds[rows]).any():
            stretch[rows] = place[rows]
        elif np.ptp(seconds[rows]) > 0:
            longest = rows[lane[rows] == np.bincount(lane[rows]).argmax()]
            longest = longest[np.argsort(seconds[longest], kind="stable")]
            breaks = _gaps(np.unique(seconds[rows]), np.diff(seconds[longest]), beginnings)
            if counter is not None:
                before, after = seconds[longest[:-1]], seconds[longest[1:]]
                breaks = np.union1d(breaks, ((before + after) / 2)[(np.diff(counter[longest]) < 0) & (after > before)])
            stretch[rows] = np.searchsorted(breaks, seconds[rows])
    return label(group, stretch)


def _gaps(times: Floats, steps: Floats, beginnings: Floats) -> Floats:
    """The middles of those gaps between sorted times that are breaks, given the steps that one lane takes."""
    usual, gaps = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf, np.diff(times)
    interrupted = np.searchsorted(beginnings, times[1:]) > np.searchsorted(beginnings, times[:-1], "right")
    long = gaps > np.clip(PAUSE_STEPS * usual, *PAUSE_S)
    return (times[1:] - gaps / 2)[long | (interrupted & (gaps > 1.5 * usual))]


def tunings(group: Ints, centre: Floats, step: Floats, nchan: Ints) -> Ints:
    """Label the rows of each group that have one band, which Doppler tracking may move a little in each integration."""
    centre, step = np.nan_to_num(centre), np.nan_to_num(step)
    alike = cluster(label(group, nchan), step, np.abs(step) * np.maximum(0.01 / nchan, 2e-7))
    return cluster(alike, centre, np.maximum(np.abs(step) / 2, 1e-7 * np.abs(centre)))


def drift(grid: Ints, centres: Floats, middle: float) -> Floats | None:
    """A layout's `freq_offset`, from the `centres` [row] of its rows' bands and that of its own."""
    rows = grid.max(1)
    offset = np.where(rows == ABSENT, 0, np.nan_to_num(centres[rows] - middle))
    return offset if offset.any() else None


def typical_row(grid: Ints, centres: Floats) -> int:
    """The row of a block whose tuning is the median one."""
    rows = grid[grid != ABSENT]
    return int(rows[np.argpartition(centres[rows], rows.size // 2)[rows.size // 2]])


def join_scans(scan: Ints, setup: Ints, lane: Ints, mjd: Floats) -> Ints:
    """For each row, a row of the scan that it joins: runs of one-integration scans with one setup join the first.

    A longer scan ends a run, and so does a pause of ten times the usual interval.
    """
    leaders = np.arange(scan.size)
    for rows in members(setup):
        scans = sorted((rows[part] for part in members(scan[rows])), key=lambda own: mjd[own[0]])
        single = np.array([np.unique(lane[own]).size == own.size for own in scans])
        pauses = np.diff([mjd[own[0]] for own in scans])
        joins = single[1:] & single[:-1] & ~(pauses > PAUSE_STEPS * np.median(pauses)) if pauses.size else []
        leader = scans[0][0]
        for own, joined in zip(scans, [False, *joins], strict=True):
            leader = leader if joined else own[0]
            leaders[own] = leader
    return leaders


def _cycles(lane: Ints, mjd: Floats) -> Ints:
    """The cycle of each row of a scan, where a lane is the rows of one beam and product."""
    mjd = np.nan_to_num(mjd)
    order = np.lexsort((mjd, lane))
    steps = np.diff(mjd[order])[np.diff(lane[order]) == 0]
    step = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    counts = np.bincount(lane)
    if (counts == counts[0]).all() and np.ptp(mjd[order].reshape(counts.size, -1), axis=0).max() < 0.75 * step:
        return np.argsort(order) % counts[0]
    moment = cluster(np.zeros_like(lane), mjd, 0.25 * step)
    repeat = rank_within(label(moment, lane), np.argsort(order))  # rows that share a time keep their order
    return np.unique(moment * (repeat.max() + 1) + repeat, return_inverse=True)[1]


def _grids(rows: Ints, beam: Ints, product: Ints, mjd: Floats) -> Iterator[Ints]:
    beams, b = np.unique(beam[rows], return_inverse=True)
    products, p = np.unique(product[rows], return_inverse=True)
    has = np.zeros((beams.size, products.size), bool)
    has[b, p] = True
    if not has.all():  # beams with different products make different blocks
        for part in members(label(*has.T)[b]):
            yield from _grids(rows[part], beam, product, mjd)
        return
    cycle = _cycles(b * products.size + p, mjd[rows])
    if beams.size > 1 and has.size * (cycle.max() + 1) > 1.5 * rows.size:  # the beams did not observe together
        for part in members(b):
            yield from _grids(rows[part], beam, product, mjd)
        return
    grid = np.full((*has.shape, cycle.max() + 1), ABSENT)
    grid[b, p, cycle] = rows
    yield grid


def shares(count: int, most: int) -> list[slice]:
    """The fewest nearly equal slices of range(count) with at most `most` in each, or else one."""
    pieces = -(-count // max(most, 1))
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def cuts(nbeam: int, ncycle: int, size: int, limits: Limits) -> Iterator[tuple[slice, slice]]:
    """The beams and cycles of each block of a scan, for `size` samples in each cycle of a beam."""
    for beams in shares(nbeam, min(limits) // (ncycle * size)):
        for cycles in shares(ncycle, limits.alone // size):
            yield beams, cycles


def arrange(group: Ints, beam: Ints, product: Ints, mjd: Floats, size: Ints, limits: Limits) -> Iterator[Ints]:
    """The row numbers [beam, product, cycle] of each block, for rows of `size` samples."""
    for rows in members(group):
        for grid in _grids(rows, beam, product, mjd):
            for beams, cycles in cuts(len(grid), grid.shape[2], grid.shape[1] * int(size[rows[0]]), limits):
                block = grid[beams, :, cycles]
                if (held := (block != ABSENT).any((0, 1))).any():
                    yield block[:, :, held]


def coordinates(
    grid: Ints, npol: int, beam: Ints, mjd: Floats, exposure: Floats, lon: Floats, lat: Floats
) -> dict[str, Any]:
    """The fields of a block's layout that follow from these quantities of its rows, of `npol` polarisations each."""
    rows, shared = grid.max(1), {"exposure": exposure, "lon": lon, "lat": lat}
    return {
        "beams": tuple(beam[rows.max(1)].tolist()),
        "mjd": mjd[rows.max(0)],
        "absent": np.repeat(grid == ABSENT, npol, axis=1) if (grid == ABSENT).any() else None,
        **{name: np.where(rows == ABSENT, np.nan, values[rows]) for name, values in shared.items()},
    }


def per_pol(values: Floats, grid: Ints, npol: int) -> Floats:
    """[beam, pol, cycle] from [row, value], for rows of `npol` polarisations that have a value for each, or one."""
    picked = np.full((*grid.shape, npol), np.nan)
    known = values[grid][..., :npol]
    picked[..., : npol if known.shape[-1] == 1 else known.shape[-1]] = known
    picked[grid == ABSENT] = np.nan
    return picked.swapaxes(2, 3).reshape(len(grid), -1, grid.shape[2])


class Scatter:
    """Moves spectra between a block's arrays and its rows, which are taken in the order of the file."""

    def __init__(self, grid: Ints) -> None:
        order = np.argsort(grid, axis=None)[np.count_nonzero(grid == ABSENT) :]
        self.grid = grid
        self.rows: Ints = grid.ravel()[order]
        self._places = np.unravel_index(order, grid.shape)

    def _at(self, array: NDArray[Any], part: slice) -> tuple[NDArray[Any], tuple[Any, ...]]:
        beam, product, cycle = (index[part] for index in self._places)
        return array.reshape(*self.grid.shape[:2], -1, *array.shape[2:]), (beam, product, slice(None), cycle)

    def take(self, array: NDArray[Any], part: slice) -> NDArray[Any]:
        """[row, pol, channel] for a part of the rows."""
        view, index = self._at(array, part)
        return view[index]

    def put(self, array: NDArray[Any], part: slice, cells: NDArray[Any]) -> None:
        """The inverse of `take`, a pol at a time as numpy is slow where that is the cells' fastest axis."""
        view, (beam, product, _, cycle) = self._at(array, part)
        for pol in range(cells.shape[1]):
            view[beam, product, pol, cycle] = cells[:, pol]


def blank(layout: Layout, dtype: Any) -> Scan:
    """A block to read into."""
    scan = Scan(layout, np.empty(layout.shape, dtype), np.zeros(layout.shape, bool), np.zeros(layout.shape, bool))
    if layout.absent is not None:
        scan.data[layout.absent], scan.flagged[layout.absent] = np.nan, True
    return scan


def keep_codes(stored: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
    """A mask to store, in which samples that were already set keep their value."""
    if stored.dtype == "u1" and stored.max() <= 1:
        return wanted
    return np.where(wanted, np.where(stored != 0, stored, 1), 0)
