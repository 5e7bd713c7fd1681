"""Cubes in FITS, as WCS images or partial-sky HEALPix tables.

Either kind is whole in one file: after the maps come the tables CHANNELS (frequency, beam and both weights), WINDOW and
SCANS. Cubes from other programs lack these; `maps` reads what the standard cards say.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from astropy.io import fits
from astropy.time import Time

from parkes_im.errors import TaskError, naming
from parkes_im.formats.maps import is_healpix, read_healpix, read_image
from parkes_im.formats.products import check_version, new_header, open_fits, read_history, table
from parkes_im.imaging.cube import UNSEEN, Cube, per_gridded_beam
from parkes_im.imaging.grids import Grid, HealpixGrid, WcsGrid
from parkes_im.provenance import ScanRecord
from parkes_im.scan import Floats
from parkes_im.sky import convert

MAPS_PER_TABLE = 998  # FITS allows 999 columns, and the first is PIXEL


def is_cube(path: Path | str) -> bool:
    """Whether the file holds a FITS image or HEALPix table, judged by its headers."""
    try:
        with open_fits(path, whole=False) as hdus:
            return _maps_hdu(hdus) is not None
    except TaskError:
        return False


def read_cube(path: Path | str) -> Cube:
    """Read a WCS cube or HEALPix maps, ours or another program's.

    Of several Stokes parameters, I is read. Another program's blank and zero-padded voxels get no weight, and the
    rest equal weights.
    """
    with open_fits(path) as hdus, naming(path):
        header = hdus[0].header
        check_version(path, header)
        if (first := _maps_hdu(hdus)) is None:
            raise TaskError("holds neither a WCS cube nor HEALPix maps")
        ours = header.get("PIMTYPE") == "cube" and "CHANNELS" in hdus  # a copy by another program has our cards alone
        cube = (read_image if first.is_image else read_healpix)(hdus, first, padded=not ours)
        if ours:
            cube = _with_tables(cube, hdus)
        return replace(cube, history=read_history(header))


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
            WEIGHT=cube.weight.astype("f4", copy=False),
            MEASURED=cube.measured.astype("f4", copy=False),
        ),
        table("WINDOW", WINDOW=cube.window),
        _scan_table(cube.scans),
    ]
    if isinstance(cube.grid, WcsGrid):
        maps = [fits.PrimaryHDU(_planes(cube.data, cube.grid), _image_cards(cube, cube.grid, cube.unit) + header)]
        if cube.unit == "Jy/beam" and np.ptp(cube.beam) > 0:
            maps[0].header["CASAMBM"] = True, "each channel's beam is in the table BEAMS"
            maps.append(_beam_table(cube))  # CASA looks for it in the first extension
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


def _maps_hdu(hdus: fits.HDUList) -> Any:
    """The first HEALPix table or image of the sky, if there is one."""
    for number, hdu in enumerate(hdus):
        image = hdu.is_image and len(hdu.shape) >= 2 and all(hdu.shape) and (number == 0 or "CTYPE1" in hdu.header)
        if image or is_healpix(hdu):
            return hdu
        if number:  # a file of spectra may have thousands of tables
            break
    return None


def _beam_table(cube: Cube) -> fits.BinTableHDU:
    """Each channel's gridded beam, as CASA writes it."""
    width, channels = (3600 * cube.resolution).astype("f4"), np.arange(cube.freq.size, dtype="i4")
    sizes = {"BMAJ": (width, "arcsec"), "BMIN": (width, "arcsec"), "BPA": (0 * width, "deg")}
    hdu = table("BEAMS", **sizes, CHAN=channels, POL=0 * channels)
    hdu.header.update(EXTVER=1, NCHAN=channels.size, NPOL=1)
    return hdu


def _scan_table(scans: tuple[ScanRecord, ...]) -> fits.BinTableHDU:
    return table(
        "SCANS",
        ORIGIN=np.array([quote(scan.origin, errors="surrogateescape") for scan in scans] or [""], "S")[: len(scans)],
        SCAN=np.array([scan.scan for scan in scans], int),
        FIRST=(np.array([scan.first for scan in scans], float), "d"),
        LAST=(np.array([scan.last for scan in scans], float), "d"),
        DIGEST=np.array([scan.digest for scan in scans], "S16"),
        RECEIVERS=np.array([scan.receivers for scan in scans] or [""], "S")[: len(scans)],
    )


def _planes(values: Floats, grid: WcsGrid) -> Floats:
    return values.reshape(1, -1, *grid.shape)


def _common_cards(cube: Cube, unit: str) -> fits.Header:
    header = fits.Header({"BUNIT": unit, "SPECSYS": cube.specsys, "TELESCOP": cube.telescope})
    if np.isfinite(cube.restfreq):
        header["RESTFRQ"] = cube.restfreq
    if (resolution := float(np.median(cube.resolution))) > 0:
        header["BMAJ"] = header["BMIN"] = resolution, "[deg] beam and gridding kernel, at mid-band"
        header["BPA"] = 0.0
    if np.isfinite(cube.mjd):
        header["DATE-OBS"] = Time(cube.mjd, format="mjd", scale="tai").isot  # any scale prints the same digits
        header["MJD-OBS"] = cube.mjd
        header["TIMESYS"] = "UTC"
    return header


def _image_cards(cube: Cube, grid: WcsGrid, unit: str) -> fits.Header:
    header = cube.wcs.to_header()
    header["WCSAXES"] = 4
    header.remove("MJDREF", ignore_missing=True)
    if cube.spectral is None and cube.freq[0] > 0:  # wcslib prints too few digits for narrow channels
        header.update(CRVAL3=cube.freq[0], CDELT3=cube.wcs.wcs.cdelt[2])
    header.update(CTYPE4="STOKES", CRPIX4=1.0, CRVAL4=1.0, CDELT4=1.0, CUNIT4="")
    if grid.frame == "icrs":
        header.setdefault("EQUINOX", 2000.0)
    header.update(_common_cards(cube, unit))
    return header


def _healpix_table(cube: Cube, grid: HealpixGrid, start: int) -> fits.BinTableHDU:
    """One column a channel. The header is spelt out, as astropy takes seconds to make a thousand columns."""
    data = cube.data[start : start + MAPS_PER_TABLE]
    rows = np.empty(grid.size, [("pixel", ">i8"), ("maps", ">f8", (len(data),))])
    rows["pixel"], rows["maps"] = grid.pixels, data.T
    rows["maps"][np.isnan(data).T] = UNSEEN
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
    return fits.BinTableHDU.fromstring(b"".join([header.tostring().encode(), rows.data, bytes(-rows.nbytes % 2880)]))


def _with_tables(cube: Cube, hdus: fits.HDUList) -> Cube:
    header, channels, scans = hdus[0].header, hdus["CHANNELS"].data, hdus["SCANS"].data
    window = np.array(hdus["WINDOW"].data["WINDOW"], float)
    cube = replace(
        cube,
        freq=np.array(channels["FREQ"], float),
        beam=np.array(channels["FWHM"], float),
        weight=np.array(channels["WEIGHT"], "f4").reshape(cube.data.shape),
        measured=np.array(channels["MEASURED"], "f4").reshape(cube.data.shape),
        window=window,
        scans=tuple(
            ScanRecord(unquote(origin, errors="surrogateescape"), int(scan), float(first), float(last), *map(str, rest))
            for origin, scan, first, last, *rest in zip(*map(scans.field, scans.names), strict=True)
        ),
        channel_width=header["CHANWID"] or np.nan,
        kernel=header["KERNEL"],
        kernel_fwhm=header["KERNFWHM"],
        processing=json.loads(header["PROCESS"]),
    )
    if window[0] > 1.001 and (cube.beam_gain > 1).any():  # Jy/beam of one beam for all channels, as the window notes
        cube = per_gridded_beam(replace(cube, data=cube.data / window[0], window=window / window[0]))
    return cube.with_data(cube.data)
