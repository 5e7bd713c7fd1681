"""Cubes in FITS, as WCS images or partial-sky HEALPix tables.

Either kind is whole in one file: after the maps come the tables CHANNELS (frequency, beam and both weights), WINDOW and
SCANS. Cubes from other programs lack these, and their finite pixels are given equal weights.
"""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.time import Time
from astropy.wcs import WCS, FITSFixedWarning

from parkes_im.errors import TaskError
from parkes_im.formats.products import check_version, new_header, open_fits, read_history, table
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid, HealpixGrid, WcsGrid, healpix
from parkes_im.provenance import ScanRecord
from parkes_im.scan import HI_REST_HZ, Floats
from parkes_im.sky import convert

UNSEEN = -1.6375e30
MAPS_PER_TABLE = 998  # FITS allows 999 columns, and the first is PIXEL


def is_cube(path: Path | str) -> bool:
    """Whether the file is a FITS image or HEALPix table, judged by its headers."""
    try:
        with open_fits(path) as hdus:
            return bool(hdus[0].header.get("NAXIS", 0) >= 2 and hdus[0].size) or _is_healpix(hdus[1])
    except TaskError:
        return False


def read_cube(path: Path | str) -> Cube:
    with open_fits(path) as hdus:
        header = hdus[0].header
        check_version(path, header)
        if header.get("NAXIS", 0) >= 2:
            cube = _read_image(path, hdus[0])
        elif len(hdus) > 1 and _is_healpix(hdus[1]):
            cube = _read_healpix(path, [hdu for hdu in hdus[1:] if _is_healpix(hdu)])
        else:
            raise TaskError(f"{path}: holds neither a WCS cube nor HEALPix maps")
        if header.get("PIMTYPE") == "cube" and len(hdus) > 2:  # a copy by another program has our cards alone
            cube = replace(cube, **_read_tables(hdus, cube.data.shape))
        else:
            # Other programs also pad with zeros.
            cube.data[:, ~np.nan_to_num(cube.data).any(axis=0)] = np.nan
        return replace(cube, history=read_history(header)).with_data(cube.data)


def read_mask(path: Path | str, grid: Grid) -> Floats:
    """[pixel]: a HEALPix map or image of weights from 0 to 1, looked up at each pixel of `grid`."""
    mask = read_cube(path)
    values = np.nan_to_num(mask.data)
    if len(values) != 1 or not values.any() or values.min() < -1e-3 or values.max() > 1 + 1e-3:
        raise TaskError(f"{path}: a mask must be one map of values from 0 to 1, not all zero")
    places = mask.grid.locate(convert(np.nan_to_num(grid.vectors), grid.frame, mask.grid.frame))
    return np.where(places >= 0, values[0, places].clip(0, 1), 0)


def write_cube(path: Path | str, cube: Cube) -> None:
    """Write values as float64 and weights as float32, replacing any file at `path`."""
    header = new_header("cube", cube.history)
    header["KERNEL"] = cube.kernel
    header["KERNFWHM"] = cube.kernel_fwhm, "[deg] width of the gridding kernel"
    header["CHANWID"] = cube.channel_width if np.isfinite(cube.channel_width) else 0.0, "[Hz] channel width"
    header["PROCESS"] = json.dumps(cube.processing)
    tables = [
        table(
            "CHANNELS",
            FREQ=(cube.freq, "Hz"),
            FWHM=(cube.beam, "deg"),
            WEIGHT=cube.weight.astype("f4"),
            MEASURED=cube.measured.astype("f4"),
        ),
        table("WINDOW", WINDOW=cube.window),
        _scan_table(cube.scans),
    ]
    if isinstance(cube.grid, WcsGrid):
        maps = [fits.PrimaryHDU(_planes(cube.data, cube.grid), _image_cards(cube, cube.grid, cube.unit) + header)]
    else:
        starts = range(0, cube.freq.size, MAPS_PER_TABLE)
        maps = [fits.PrimaryHDU(header=header), *(_healpix_table(cube, cube.grid, start) for start in starts)]
    fits.HDUList(maps + tables).writeto(path, "ignore", overwrite=True)  # verifying is quadratic in the columns


def write_weights(path: Path | str, cube: Cube) -> None:
    """Write a WCS cube's gridding weight as an image for viewers, with the measured weight as a second image."""
    assert isinstance(cube.grid, WcsGrid)
    cards = _image_cards(cube, cube.grid, "")
    gridding = fits.PrimaryHDU(_planes(cube.weight, cube.grid).astype("f4"), cards + new_header("weight", cube.history))
    measured = fits.ImageHDU(_planes(cube.measured, cube.grid).astype("f4"), cards, name="MEASURED")
    fits.HDUList([gridding, measured]).writeto(path, overwrite=True)


def _is_healpix(hdu: Any) -> bool:
    return str(hdu.header.get("PIXTYPE", "")).strip().upper() == "HEALPIX"


def _scan_table(scans: tuple[ScanRecord, ...]) -> fits.BinTableHDU:
    return table(
        "SCANS",
        ORIGIN=np.array([quote(scan.origin, errors="surrogateescape") for scan in scans] or [""], "S")[: len(scans)],
        SCAN=np.array([scan.scan for scan in scans], int),
        FIRST=(np.array([scan.first for scan in scans], float), "d"),
        LAST=(np.array([scan.last for scan in scans], float), "d"),
        DIGEST=np.array([scan.digest for scan in scans], "S16"),
    )


def _planes(values: Floats, grid: WcsGrid) -> Floats:
    return values.reshape(1, -1, *grid.shape)


def _common_cards(cube: Cube, unit: str) -> fits.Header:
    header = fits.Header({"BUNIT": unit, "SPECSYS": cube.specsys, "RESTFRQ": cube.restfreq, "TELESCOP": cube.telescope})
    resolution = float(np.hypot(np.median(cube.beam), cube.kernel_fwhm))
    if resolution > 0:
        header["BMAJ"] = header["BMIN"] = resolution, "[deg] beam and gridding kernel, at mid-band"
        header["BPA"] = 0.0
    if np.isfinite(cube.mjd):
        header["DATE-OBS"] = Time(cube.mjd, format="mjd", scale="tai").isot  # any scale prints the same digits
        header["MJD-OBS"] = cube.mjd
        header["TIMESYS"] = "UTC"
    return header


def _image_cards(cube: Cube, grid: WcsGrid, unit: str) -> fits.Header:
    header = grid.wcs.to_header()
    header["WCSAXES"] = 4
    header.remove("MJDREF", ignore_missing=True)
    step = cube.freq[1] - cube.freq[0] if cube.freq.size > 1 else cube.channel_width
    header.update(CTYPE3="FREQ", CRPIX3=1.0, CRVAL3=cube.freq[0], CDELT3=step, CUNIT3="Hz")
    header.update(CTYPE4="STOKES", CRPIX4=1.0, CRVAL4=1.0, CDELT4=1.0, CUNIT4="")
    if grid.frame == "icrs":
        header.setdefault("EQUINOX", 2000.0)
    header.update(_common_cards(cube, unit))
    return header


def _healpix_table(cube: Cube, grid: HealpixGrid, start: int) -> fits.BinTableHDU:
    """One column a channel. The header is spelt out, as astropy takes seconds to make a thousand columns."""
    data = cube.data[start : start + MAPS_PER_TABLE]
    rows = np.empty(grid.size, [("pixel", ">i8"), ("maps", ">f8", (len(data),))])
    rows["pixel"], rows["maps"] = grid.pixels, np.where(np.isnan(data), UNSEEN, data).T
    cards: list[tuple[str, Any]] = [
        *{"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": rows.itemsize, "NAXIS2": grid.size}.items(),
        *{"PCOUNT": 0, "GCOUNT": 1, "TFIELDS": len(data) + 1, "TTYPE1": "PIXEL", "TFORM1": "K"}.items(),
    ]
    for column in range(2, len(data) + 2):
        name = f"CHAN{start + column - 2}"
        cards += [(f"TTYPE{column}", name), (f"TFORM{column}", "D"), (f"TUNIT{column}", cube.unit)]
    cards += {
        "EXTNAME": "MAPS",
        "EXTVER": start // MAPS_PER_TABLE + 1,
        "PIXTYPE": "HEALPIX",
        "ORDERING": "RING",
        "COORDSYS": "G" if grid.frame == "galactic" else "C",
        "NSIDE": grid.nside,
        "INDXSCHM": "EXPLICIT",
        "OBJECT": "PARTIAL",
        "BAD_DATA": UNSEEN,
    }.items()
    header = fits.Header([*cards, *_common_cards(cube, cube.unit).cards])
    del header["BUNIT"]  # FITS allows it only in images
    return fits.BinTableHDU.fromstring(header.tostring().encode() + rows.tobytes() + bytes(-rows.nbytes % 2880))


def _plain_cube(grid: Grid, data: Floats, freq: Floats, width: float, header: fits.Header) -> Cube:
    """The cube as far as the standard cards describe it."""
    data[np.abs(data) > 1e29] = np.nan
    return Cube(
        grid=grid,
        data=data,
        weight=np.ones(data.shape, "f4"),
        measured=np.ones(data.shape, "f4"),
        freq=freq,
        channel_width=width,
        beam=np.full(len(data), np.sqrt(header.get("BMAJ", np.nan) * header.get("BMIN", header.get("BMAJ", np.nan)))),
        unit=header.get("BUNIT", ""),
        specsys=header.get("SPECSYS", "TOPOCENT"),
        restfreq=header.get("RESTFRQ") or header.get("RESTFREQ") or HI_REST_HZ,
        telescope=header.get("TELESCOP", ""),
        mjd=header.get("MJD-OBS", np.nan),
    )


def _read_image(path: Path | str, hdu: fits.PrimaryHDU) -> Cube:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FITSFixedWarning)
        wcs = WCS(hdu.header)
    if (wcs.wcs.lng, wcs.wcs.lat) != (0, 1) or wcs.wcs.lngtyp not in ("RA", "GLON"):
        raise TaskError(f"{path}: the first two axes must be RA and Dec, or Galactic longitude and latitude")
    if wcs.wcs.radesys.startswith("FK4"):
        raise TaskError(f"{path}: B1950 coordinates are not supported in maps")
    nchan = hdu.header.get(f"NAXIS{wcs.wcs.spec + 1}", 1)
    grid = WcsGrid(WCS(wcs.celestial.to_header()), hdu.shape[-2:])
    if hdu.data.size != nchan * grid.size:
        raise TaskError(f"{path}: has planes that are not channels; give a cube of Stokes I alone")
    freq = np.full(2, np.nan)
    if wcs.has_spectral:
        freq = np.asarray(wcs.spectral.pixel_to_world(np.arange(nchan + 1)).to_value(units.Hz))
    data = np.array(hdu.data, float).reshape(nchan, -1)
    cube = _plain_cube(grid, data, freq[:-1], abs(freq[1] - freq[0]), hdu.header)
    beams = [fits.getdata(path, "BEAMS")] if hdu.header.get("CASAMBM") else []
    return replace(cube, beam=np.sqrt(beams[0]["BMAJ"] * beams[0]["BMIN"]).astype(float) / 3600) if beams else cube


def _read_healpix(path: Path | str, tables: list[fits.BinTableHDU]) -> Cube:
    header = tables[0].header
    explicit = header.get("INDXSCHM") == "EXPLICIT" or header.get("OBJECT") == "PARTIAL"
    columns = [hdu.data.view(np.ndarray) for hdu in tables]
    data = np.array([rows[name].ravel() for rows in columns for name in rows.dtype.names[explicit:]], float)
    pixels = np.array(columns[0][columns[0].dtype.names[0]].ravel(), np.int64) if explicit else np.arange(data.shape[1])
    nside, system = header["NSIDE"], str(header.get("COORDSYS", "C")).upper()
    if system.startswith("E") and not system.startswith("EQ"):
        raise TaskError(f"{path}: ecliptic coordinates are not supported")
    if str(header.get("ORDERING", "RING")).upper().startswith("NEST"):
        pixels = healpix(nside).nest2ring(pixels)
    keep = np.argsort(pixels)
    if not explicit:
        keep = keep[((np.abs(data) < 1e29) & (data != 0)).any(axis=0)[keep]]
    grid = HealpixGrid(nside, pixels[keep], "galactic" if system.startswith("G") else "icrs")
    cube = _plain_cube(grid, data.take(keep, axis=1), np.full(len(data), np.nan), np.nan, header)
    return replace(cube, unit=cube.unit or header.get(f"TUNIT{1 + explicit}", ""))


def _read_tables(hdus: fits.HDUList, shape: tuple[int, ...]) -> dict[str, Any]:
    header, channels, scans = hdus[0].header, hdus["CHANNELS"].data, hdus["SCANS"].data
    return {
        "freq": np.array(channels["FREQ"], float),
        "beam": np.array(channels["FWHM"], float),
        "weight": np.array(channels["WEIGHT"], "f4").reshape(shape),
        "measured": np.array(channels["MEASURED"], "f4").reshape(shape),
        "window": np.array(hdus["WINDOW"].data["WINDOW"], float),
        "scans": tuple(
            ScanRecord(unquote(origin, errors="surrogateescape"), int(scan), float(first), float(last), str(digest))
            for origin, scan, first, last, digest in zip(*map(scans.field, range(5)), strict=True)
        ),
        "channel_width": header["CHANWID"] or np.nan,
        "kernel": header["KERNEL"],
        "kernel_fwhm": header["KERNFWHM"],
        "processing": json.loads(header["PROCESS"]),
    }
