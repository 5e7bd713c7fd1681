"""Images and HEALPix tables as far as FITS conventions describe them, whichever program wrote them."""

import logging
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning

from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid, healpix
from parkes_im.scan import HI_REST_HZ, Floats, Ints
from parkes_im.sky import SPECSYS
from parkes_im.stats import bridge

log = logging.getLogger(__name__)

_AXIS_TYPES = {"VELOCITY": "VRAD", "FREQUENCY": "FREQ"}  # as GILDAS writes them
_VELREF = dict(enumerate(("LSRK", "BARYCENT", "TOPOCENT", "LSRD", "GEOCENTR", "SOURCE", "GALACTOC"), 1))
_INTENSITY_CODES = (1,), (-1, -2), (-5, -6)  # I; RR and LL; XX and YY
# Names of HEALPix columns, in capitals and without their numbers.
_INDEX = re.compile(r"(HPX?|HEALPIX|I)?_?(PIX|PIXELS?|INDEX|IDX|HEALPIX)(_?(ID|NUM|NUMBER|INDEX))?")
_INTENSITY = re.compile(r"(STOKES_?)?I(_?STOKES)?|T|TEMP|TEMPERATURE|INTENSITY|SIGNAL|MAP|DATA")
_STOKES_VECTOR = re.compile(r"[IT]QUV?|STOKES")
_NO_MAP = re.compile(
    r"(.*_)?([QUV]|(STOKES[QUV])|N?HITS?|N?OBS|COUNTS?|WEIGHTS?|WT|I?VAR|VARIANCE|COV|S?ERR|ERROR|SIGMA|RMS|NOISE"
    r"|EXPOSURE|.?MASK|FLAGS?|RA|DEC|GLON|GLAT)(_.*)?"
)


def is_healpix(hdu: Any) -> bool:
    header = hdu.header
    declared = str(header.get("PIXTYPE", "")).strip().upper() == "HEALPIX"
    return isinstance(hdu, fits.BinTableHDU) and (declared or ("NSIDE" in header and "ORDERING" in header))


def read_image(hdus: fits.HDUList, hdu: Any, *, padded: bool) -> Cube:
    """The image in `hdu`, with its axes in any order. If `padded`, zeros may stand for blanks."""
    header = hdu.header.copy()
    integers = header["BITPIX"] > 0
    wcs, data = _image_wcs(header), np.array(hdu.data, float)
    data = data.reshape((1,) * (wcs.naxis - data.ndim) + data.shape).T  # in the order of the WCS
    kinds = [str(kind).upper() for kind in wcs.wcs.ctype]
    if "STOKES" in kinds and data.shape[stokes := kinds.index("STOKES")] > 1:
        data = data.take(_intensity_planes(wcs.sub([stokes + 1]), data.shape[stokes]), stokes)
        data = data.mean(stokes, keepdims=True)
    if not wcs.has_celestial:
        raise TaskError("the image has no sky coordinates")
    sky = [wcs.wcs.lng, wcs.wcs.lat]
    others = [axis for axis in range(wcs.naxis) if axis not in sky and (data.shape[axis] > 1 or axis == wcs.wcs.spec)]
    if len(others) > 1:
        raise TaskError(f"has planes that are neither channels nor Stokes parameters: axes {', '.join(kinds)}")
    data = np.moveaxis(data, sky, [-1, -2]).reshape(-1, *(data.shape[axis] for axis in sky[::-1]))
    if padded:
        _blank_padding(data, integers)
    cube = Cube.from_image(data, wcs.sub([axis + 1 for axis in sky + others]), **_cards(header, hdus[0].header))
    return _with_beams(cube, hdus["BEAMS"]) if "BEAMS" in hdus else cube


def read_healpix(hdus: fits.HDUList, first: fits.BinTableHDU, *, padded: bool) -> Cube:
    """The maps in the table `first`, and in later tables of the same name. If `padded`, zeros may stand for blanks."""
    header = first.header
    alike = [hdu for hdu in hdus[1:] if is_healpix(hdu) and _stem(hdu.name) == _stem(first.name)]
    pixels, maps, unit, integers = _table_maps(first)
    for hdu in alike[1:]:
        more_pixels, more, *_ = _table_maps(hdu)
        if not np.array_equal(more_pixels, pixels):
            raise TaskError("its HEALPix tables do not hold the same pixels")
        maps = np.concatenate([maps, more])
    nside = header.get("NSIDE") or round(np.sqrt(pixels.size / 12))
    ordering, system = (str(header.get(key, "")).strip().upper() for key in ("ORDERING", "COORDSYS"))
    if system.startswith("E") and not system.startswith("EQ"):
        raise TaskError("ecliptic coordinates are not supported")
    if not ordering.startswith(("RING", "NEST")):
        raise TaskError(f"ORDERING must be RING or NESTED, not {ordering!r}")
    if not pixels.size or pixels.min() < 0 or pixels.max() >= 12 * nside**2 or np.unique(pixels).size < pixels.size:
        raise TaskError(f"its pixel numbers do not fit NSIDE={nside}, or recur")
    if not system:
        log.warning("%s: has no COORDSYS, and is taken to be in RA and Dec", hdus.filename())
    pixels = healpix(nside).nest2ring(pixels) if ordering.startswith("NEST") else pixels
    keep = np.argsort(pixels)
    if padded:
        _blank_padding(maps, integers)
        seen = np.asarray((np.abs(maps) < 1e29).any(0))
        keep = keep[seen[keep]] if seen.any() else keep
    grid = HealpixGrid(nside, pixels[keep], "galactic" if system.startswith("G") else "icrs")
    cards = _cards(header, hdus[0].header)
    rest = header.get("RESTFRQ") or header.get("RESTFREQ") or HI_REST_HZ
    cards |= {"unit": cards["unit"] or unit, "specsys": _specsys(header) or "TOPOCENT", "restfreq": rest}
    return Cube.on_grid(grid, maps.take(keep, axis=1), **cards)


def _cards(header: fits.Header, primary: fits.Header) -> dict[str, Any]:
    """What images and tables say alike. An extension inherits from the primary header."""
    cards = {key: value for key in ("BUNIT", "BMAJ", "BMIN", "TELESCOP", "MJD-OBS")
             if (value := header.get(key, primary.get(key))) is not None}  # fmt: skip
    unit, major = str(cards.get("BUNIT", "")), cards.get("BMAJ", np.nan)
    return {
        "beam": np.sqrt(major * cards.get("BMIN", major)),
        "unit": "Jy/beam" if unit.lower().replace(" ", "") in ("jy/beam", "beam-1jy", "jybeam-1") else unit,
        "telescope": cards.get("TELESCOP", ""),
        "mjd": cards.get("MJD-OBS", np.nan),
    }


def _blank_padding(maps: Floats, integers: bool) -> None:
    """Blank the lines of sight and the channels of maps [channel, ...] that hold nothing but zeros.

    Among `integers` zero is also an ordinary value, so there it must be far commoner than any other.
    """
    empty = (maps == 0) | ~(np.abs(maps) < 1e29)
    sightlines = empty.all(0)
    if integers and len(maps) == 1:
        commonest = np.unique(maps[~empty], return_counts=True)[1].max(initial=0)
        sightlines &= np.count_nonzero(maps == 0) > 3 * commonest
    maps[:, sightlines] = np.nan
    maps[empty.reshape(len(maps), -1).all(1)] = np.nan


def _specsys(header: fits.Header) -> str:
    """The frame in SPECSYS, also by its short names, or else in AIPS's VELREF."""
    name = str(header.get("SPECSYS", "")).strip().upper()
    return (SPECSYS | {"LSR": "LSRK"}).get(name, name) or _VELREF.get(int(header.get("VELREF", 0)) % 256, "")


def _image_wcs(header: fits.Header) -> WCS:
    """wcslib turns AIPS's axes (VELO-LSR, FELO-HEL, FREQ-OBS) and units (KM/S) into standard ones."""
    for key, kind in header["CTYPE?"].items():
        header[key] = _AXIS_TYPES.get(str(kind).upper(), kind)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FITSFixedWarning)
        wcs = WCS(header, translate_units="s")
    wcs.wcs.specsys = _specsys(header) if header.get("SPECSYS") else wcs.wcs.specsys or _specsys(header)
    return wcs


def _intensity_planes(stokes: WCS, count: int) -> list[int]:
    codes = np.rint(stokes.wcs_pix2world(np.arange(count), 0)[0]).tolist()
    for wanted in _INTENSITY_CODES:
        if set(wanted) <= set(codes):
            return [codes.index(code) for code in wanted]
    raise TaskError("its STOKES axis has neither I nor two parallel hands")


def _with_beams(cube: Cube, beams: fits.BinTableHDU) -> Cube:
    """The cube with the beams of CASA's table. A blank channel has none worth the name, and takes its neighbours'."""
    rows, names = beams.data, beams.columns.names
    rows = rows[rows["POL"] == rows["POL"].min()] if "POL" in names else rows
    if len(rows) not in (1, cube.freq.size):
        raise TaskError(f"its table BEAMS has {len(rows)} beams for {cube.freq.size} channels")
    rows = rows[np.argsort(rows["CHAN"])] if "CHAN" in names else rows
    unit = units.Unit(beams.columns["BMAJ"].unit or "arcsec")
    fwhm = np.broadcast_to(unit.to(units.deg, np.sqrt(rows["BMAJ"].astype(float) * rows["BMIN"])), cube.freq.shape)
    used, known = cube.valid.any(1), fwhm > 0
    return replace(cube, beam=np.where(used, np.where(known, fwhm, np.nan), bridge(fwhm, used & known)))


def _stem(name: str) -> str:
    return re.sub(r"[-+.]?\d", "", name.upper()).strip("_ ")


def _table_maps(hdu: fits.BinTableHDU) -> tuple[Ints, Floats, str, bool]:
    """A table's pixel numbers, its maps [channel, pixel], their unit, and whether they are stored as integers."""
    header, rows, names = hdu.header, hdu.data, list(hdu.columns.names)
    explicit = header.get("INDXSCHM") == "EXPLICIT" or header.get("OBJECT") == "PARTIAL"
    index = next((name for name in names if _INDEX.fullmatch(_stem(name))), names[0] if explicit else None)
    if index:
        pixels = np.array(rows[index], np.int64).ravel()
    elif "NSIDE" in header:
        start = header.get("FIRSTPIX", 0) if rows.field(0).size % (12 * header["NSIDE"] ** 2) else 0
        pixels = np.arange(start, header["LASTPIX"] + 1 if start else 12 * header["NSIDE"] ** 2)
    else:
        pixels = np.arange(rows.field(0).size)
    chosen = _map_columns([name for name in names if name != index])
    maps, stored = [], rows.view(np.ndarray)
    for name in chosen:
        column = hdu.columns[name]
        values = np.array(rows[name], float)
        values[values == header.get("BAD_DATA", np.nan)] = np.nan
        if column.null is not None:
            values[stored[name].reshape(values.shape) == column.null] = np.nan
        if values.size == pixels.size or values.shape[-1] == pixels.size:  # a map in the column, or in each row
            maps.append(values.reshape(-1, pixels.size))
        elif values.ndim == 2 and len(values) == pixels.size:  # a spectrum in each row
            maps.append(values.T[:1] if _STOKES_VECTOR.fullmatch(_stem(name)) else values.T)
        else:
            raise TaskError(
                f"the column {name} has {values.size} values of shape {values.shape} for {pixels.size} pixels"
            )
    return pixels, np.concatenate(maps), column.unit or "", stored[name].dtype.kind != "f"


def _map_columns(names: list[str]) -> list[str]:
    """The columns of intensity. Several are channels only if their names differ by no more than a number."""
    stems = list(dict.fromkeys(map(_stem, names)))
    maps = [stem for stem in stems if _INTENSITY.fullmatch(stem)] or [s for s in stems if not _NO_MAP.fullmatch(s)]
    if len(maps := maps or stems) != 1:
        listed = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise TaskError(f"cannot tell which columns hold the map ({listed}); keep one, or number them as channels")
    return [name for name in names if _stem(name) == maps[0]]
