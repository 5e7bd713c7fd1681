"""Where each row of a MeasurementSet points: its antenna's track, and its feed's offset from that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im import sky
from parkes_im.formats import casa_tables as casa
from parkes_im.formats.casa_tables import Columns, is_filled, nearest, subtable
from parkes_im.formats.frames import standardise
from parkes_im.formats.rows import label, members
from parkes_im.scan import Floats, Ints, Site

SAME_TIME_S = 1e-3
_SAME_PLACE = 1e-5  # radians


def pointing(
    main: Any, rows: Columns, mjd: Floats, spw: Ints, sites: dict[int, Site | None]
) -> tuple[Floats, Floats, NDArray[np.object_]]:
    """Each row's longitude and latitude in degrees, NaN where they are not known, and their frame."""
    angles, frames, by_feed = _antenna_pointing(main, rows)
    lon, lat = np.degrees(angles.T)
    offsets = np.zeros((mjd.size, 2)) if by_feed else _feed_offsets(main, rows, spw)
    mounts = casa.lookup(main, "ANTENNA", "MOUNT", rows["ANTENNA1"], "")
    for own in members(rows["ANTENNA1"]):
        site = sites[rows["ANTENNA1"][own[0]]]
        lon[own], lat[own], frames[own] = standardise(lon[own], lat[own], frames[own], mjd[own], site)
        if np.nan_to_num(offsets[own]).any():
            rotates = mounts[own[0]].upper() == "ALT-AZ"
            for part in (own[alike] for alike in members(label(frames[own]))):
                centre = lon[part], lat[part], frames[part[0]], mjd[part], site
                lon[part], lat[part], frames[part] = *_displaced(*centre, offsets[part], rotates), "icrs"
    return np.where(np.isnan(offsets[:, 0]), np.nan, lon), np.where(np.isnan(offsets[:, 0]), np.nan, lat), frames


def _directions(table: Any) -> tuple[Floats, NDArray[np.object_]]:
    """Each POINTING row's [longitude, latitude] in radians, and its frame."""
    count, measure = table.nrows(), table.getcolkeywords("DIRECTION").get("MEASINFO", {})
    terms = table.getcol("DIRECTION").reshape(count, -1, 2)  # some writers transpose a lone pair
    elapsed = (table.getcol("TIME") - table.getcol("TIME_ORIGIN"))[:, None]
    angles = sum(terms[:, power] * elapsed**power for power in range(terms.shape[1]))
    references = table.getcol(measure["VarRefCol"]) if "VarRefCol" in measure else [measure.get("Ref")]
    names = (
        dict(zip(measure.get("TabRefCodes", ()), measure.get("TabRefTypes", ()), strict=True)) or casa.DIRECTION_CODES
    )
    frames = np.array([casa.FRAMES.get(names.get(reference, reference), "") for reference in references], object)
    return np.asarray(angles), np.broadcast_to(frames, count)


def _track(known: Floats, angles: Floats, reach: Floats, wanted: Floats) -> tuple[Floats, Ints]:
    """Angles at the wanted times, and the nearest known time; NaN where the antenna's track is not known."""
    near = nearest(known, wanted)
    offset = np.abs(known[near] - wanted)
    found = np.where((offset <= reach[near] + SAME_TIME_S)[:, None], angles[near], np.nan)
    if known.size > 1:
        steps, after = np.diff(known), np.searchsorted(known, wanted)
        gap = np.r_[np.inf, steps, np.inf][after]
        between = (gap <= 3 * np.median(steps)) & (offset > SAME_TIME_S)
        vectors = sky.interpolated(wanted[between], known, sky.unit_vectors(*np.degrees(angles.T)))
        found[between] = np.radians(sky.lon_lat(vectors)).T
    return found, near


def _antenna_pointing(main: Any, rows: Columns) -> tuple[Floats, NDArray[np.object_], bool]:
    """Each row's [longitude, latitude] in radians, its frame, and whether these are already its own feed's."""
    time, antenna = rows["TIME"], rows["ANTENNA1"]
    found, frame = np.full((time.size, 2), np.nan), np.full(time.size, "", object)
    if "POINTING" not in main.keywordnames():
        return found, frame, False
    with subtable(main, "POINTING") as table:
        if not is_filled(table, "DIRECTION"):
            return found, frame, False
        known, owner, interval = (table.getcol(name) for name in ("TIME", "ANTENNA_ID", "INTERVAL"))
        angles, frames = _directions(table)
    moment = label(owner, known)
    first = np.unique(moment, return_index=True)[1]
    ambiguous = ~np.isclose(angles, angles[first[moment]], 0, _SAME_PLACE, equal_nan=True).all(1)
    # The table names no feed. Where it has several directions at once, only a row for each spectrum tells them apart.
    if ambiguous.any() and known.size == main.nrows():
        own = rows["ROW"]
        if (owner[own] == antenna).all() and (np.abs(known[own] - time) < SAME_TIME_S).all():
            return angles[own], frames[own], True
    angles[first[moment[ambiguous]]] = np.nan
    first = first[np.isfinite(known[first])]
    first = first[np.argsort(known[first])]
    for own in members(antenna):
        if (mine := first[owner[first] == antenna[own[0]]]).size:
            reach = np.maximum(interval[mine], np.median(rows["INTERVAL"][own])) / 2
            found[own], near = _track(known[mine], angles[mine], reach, time[own])
            frame[own] = frames[mine][near]
    return found, frame, False


def _feed_offsets(main: Any, rows: Columns, spw: Ints) -> Floats:
    """[row, 2]: FEED.BEAM_OFFSET in radians, as the mean of the receptors; NaN for a feed whose place is not known.

    The Parkes writer lists 13 feeds with offsets of zero, and gives POINTING the first beam's track. So where an
    antenna has no offsets, its track belongs only to feed 0, or to the one feed that it has.
    """
    with subtable(main, "FEED") as table:
        owner, feed, window, time = (
            table.getcol(name) for name in ("ANTENNA_ID", "FEED_ID", "SPECTRAL_WINDOW_ID", "TIME")
        )
        given = np.zeros((table.nrows(), 2))
        for row in range(table.nrows()):
            if is_filled(table, "BEAM_OFFSET", row) and (cell := table.getcell("BEAM_OFFSET", row)).size:
                given[row] = cell.reshape(-1, 2).mean(0)
    found = np.full((spw.size, 2), np.nan)
    for own in members(label(rows["ANTENNA1"], rows["FEED1"], spw if np.any(window >= 0) else rows["FEED1"])):
        same, number = owner == rows["ANTENNA1"][own[0]], rows["FEED1"][own[0]]
        if not given[same].any():
            found[own] = 0 if number == 0 or set(feed[same]) == {number} else np.nan
        elif (mine := np.flatnonzero(same & (feed == number) & np.isin(window, (-1, spw[own[0]])))).size:
            mine = mine[np.argsort(time[mine])]
            found[own] = given[mine[nearest(time[mine], rows["TIME"][own])]]
    return found


def _displaced(
    lon: Floats, lat: Floats, frame: str, mjd: Floats, site: Site | None, offsets: Floats, rotates: bool
) -> tuple[Floats, Floats]:
    """ICRS positions moved by `offsets`: along azimuth and elevation if the feeds rotate, or else west and north."""
    if not frame or (site is None and (rotates or frame == "altaz")):
        return lon * np.nan, lat * np.nan
    centre = sky.to_icrs(lon, lat, frame, mjd, site)
    pole = sky.to_icrs(np.zeros(mjd.size), np.full(mjd.size, 90.0), "altaz" if rotates else "icrs", mjd, site)
    across = np.cross(centre, pole)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    x, y = offsets.T[..., None]
    return sky.lon_lat(np.cos(y) * (np.cos(x) * centre + np.sin(x) * across) + np.sin(y) * np.cross(across, centre))
