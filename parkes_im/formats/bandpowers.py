"""C_l tables and transfer functions, in FITS."""

import json
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.formats.products import check_product, new_header, open_fits, table
from parkes_im.imaging.grids import Grid, HealpixGrid
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.transfer import Transfer
from parkes_im.scan import Floats
from parkes_im.sky import lon_lat

_NULLS = {"cross": "noise power, from half the difference; not zero", "galaxies": "with shuffled redshifts"}
_OF_MOCKS = ("injected", "recovered", "excess", "by_tilt")


def write_bandpowers(path: Path | str, power: Bandpowers, history: Iterable[str] = ()) -> None:
    """Write C_l with its covariance, windows and mask."""
    unit = power.unit
    columns: dict[str, Any] = {
        "ELL_MIN": power.ell_min,
        "ELL_MAX": power.ell_max,
        "ELL": power.ell,
        "CL": (power.cl, unit),
        "CL_ERR": (power.err, unit),
        "CL_CHAN": (power.channel_cl.T, unit),
        "CL_CHAN_ERR": (power.channel_err.T, unit),
    }
    if power.null:
        columns |= {"CL_NULL": (power.null.cl, unit), "CL_NULL_ERR": (power.null.err, unit)}
    if power.transfer is not None:
        columns["TRANSFER"] = power.transfer
    bands, header = table("CL", **columns), new_header("cl", history)
    for cards in (header, bands.header):
        cards["ESTIMATE"] = power.estimator, "auto, cross or galaxies"
        cards["HASNOISE"] = power.estimator == "auto", "whether CL includes the noise power"
        cards["NFIELDS"] = power.fields, "separate fields averaged"
        if np.isfinite(power.channel_width):
            cards["CHANWID"] = power.channel_width, "[Hz] channel width, on which C_l depends"
        if power.null:
            cards["NULLTEST"] = _NULLS[power.estimator]
    header["RECIPE"] = json.dumps(power.recipe)
    field = np.repeat(np.arange(power.fields) + 1, [edges.size for edges in power.edges])
    hdus = [
        fits.PrimaryHDU(header=header),
        bands,
        table("CHANNELS", FREQ=(power.freq, "Hz"), WEIGHT=power.channel_weight),
        fits.ImageHDU(power.covariance, name="COVARIANCE"),
        fits.ImageHDU(power.windows, name="WINDOWS"),
        *([_mask_table(power.grid, power.mask)] if power.grid else []),
        table("EDGES", FIELD=field, ELL=np.concatenate(power.edges)),
    ]
    if power.gaussian is not None:
        hdus.append(fits.ImageHDU(power.gaussian, name="GAUSSIAN"))
    fits.HDUList(hdus).writeto(path, overwrite=True)


def _mask_table(grid: Grid, mask: Floats) -> fits.BinTableHDU:
    used = mask > 0
    lon, lat = lon_lat(grid.vectors[used])
    pixels = grid.pixels[used] if isinstance(grid, HealpixGrid) else np.flatnonzero(used)
    hdu = table("MASK", PIXEL=pixels, MASK=mask[used], LON=(lon, "deg"), LAT=(lat, "deg"))
    hdu.header["COORDSYS"] = "G" if grid.frame == "galactic" else "C"
    if isinstance(grid, HealpixGrid):
        hdu.header.update(NSIDE=grid.nside, ORDERING="RING", INDXSCHM="EXPLICIT", OBJECT="PARTIAL")
    return hdu


def read_bandpowers(path: Path | str) -> Bandpowers:
    """The spectrum in a `.cl.fits` file. Its mask is on the pixels that were used, and its null has only variances."""
    with open_fits(path) as hdus:
        header = hdus[0].header
        check_product(path, header, "cl", "is not an angular power spectrum; imaging_cl makes one")
        bands, channels, edges = (_columns(hdus[name]) for name in ("CL", "CHANNELS", "EDGES"))
        grid, mask = None, np.zeros(0)
        if "MASK" in hdus and "NSIDE" in (cards := hdus["MASK"].header):
            pixels, frame = _columns(hdus["MASK"]), "galactic" if cards.get("COORDSYS") == "G" else "icrs"
            grid, mask = HealpixGrid(cards["NSIDE"], pixels["pixel"], frame), pixels["mask"]
        count = bands["cl"].size
        power = Bandpowers(
            estimator=header["ESTIMATE"],
            ell_min=bands["ell_min"],
            ell_max=bands["ell_max"],
            cl=bands["cl"],
            covariance=np.array(hdus["COVARIANCE"].data, float),
            windows=np.array(hdus["WINDOWS"].data, float),
            channel_cl=bands["cl_chan"].reshape(count, -1).T,
            channel_err=bands["cl_chan_err"].reshape(count, -1).T,
            channel_weight=channels["weight"],
            freq=channels["freq"],
            channel_width=header.get("CHANWID", np.nan),
            unit=hdus["CL"].columns["CL"].unit or "",
            grid=grid,
            mask=mask,
            edges=tuple(edges["ell"][edges["field"] == field] for field in np.unique(edges["field"])),
            recipe=json.loads(header["RECIPE"]),
            transfer=bands.get("transfer"),
            gaussian=np.array(hdus["GAUSSIAN"].data, float) if "GAUSSIAN" in hdus else None,
        )
    if "cl_null" not in bands:
        return power
    blank, variance = np.full(power.channel_cl.shape, np.nan), np.diag(bands["cl_null_err"] ** 2)
    null = replace(power, cl=bands["cl_null"], covariance=variance, channel_cl=blank, channel_err=blank)
    return replace(power, null=null)


def write_transfer(path: Path | str, transfers: Transfer | Sequence[Transfer], history: Iterable[str] = ()) -> None:
    """A table for each. Those of C_l are named TRANSFER, and the others as in TRANSFER_PK."""
    hdus, counts = [fits.PrimaryHDU(header=new_header("transfer", history))], Counter[str]()
    for transfer in [transfers] if isinstance(transfers, Transfer) else transfers:
        columns = {name.upper(): np.asarray(column) for name, column in transfer.bins.items()}
        if transfer.kind == "cl":
            columns["ELL"] = (columns["ELL_MIN"] + columns["ELL_MAX"]) / 2
        columns |= {"T": transfer.value, "T_ERR": transfer.err, "T_SCATTER": transfer.scatter}
        columns |= {name.upper(): found for name in _OF_MOCKS if (found := getattr(transfer, name)) is not None}
        hdu = table(f"TRANSFER_{transfer.kind.upper()}".removesuffix("_CL"), **columns)
        counts[transfer.kind] += 1
        hdu.ver = counts[transfer.kind]
        for header in [hdu.header, hdus[0].header] if len(hdus) == 1 else [hdu.header]:
            header["NMOCKS"] = transfer.mocks, "mock skies injected"
            header["RECIPE"] = json.dumps(transfer.recipe)
        hdu.header["UNFLAGGD"] = transfer.unflagged, "factor in T for HI that is taken for RFI"
        hdu.header["COMMERR"] = transfer.common_err, "relative error of T that all bins share"
        hdu.header["TILT"] = transfer.tilt, "power of k that multiplies the mocks' spectrum"
        hdu.header["TILTERR"] = transfer.tilt_err, "its error, or 0 if it was not fitted"
        if transfer.nmodes is not None:
            hdu.header["NMODES"] = transfer.nmodes, "foreground modes removed"
        hdus.append(hdu)
    fits.HDUList(hdus).writeto(path, overwrite=True)


def read_transfer(path: Path | str) -> tuple[Transfer, ...]:
    """The tables that `signal_loss` wrote: one for each statistic and each number of modes."""
    with open_fits(path) as hdus:
        check_product(path, hdus[0].header, "transfer", "is not a transfer function; signal_loss makes one")
        if not (tables := [hdu for hdu in hdus if hdu.name.startswith("TRANSFER")]):
            raise KeyError("it has no TRANSFER table")
        return tuple(_transfer(hdu, ChainMap(hdu.header, hdus[0].header)) for hdu in tables)


def _transfer(hdu: fits.BinTableHDU, cards: Mapping[str, Any]) -> Transfer:
    columns = {name: column for name, column in _columns(hdu).items() if name not in ("ell", "t_err")}
    value, scatter = columns.pop("t"), columns.pop("t_scatter")
    of_mocks = {name: columns.pop(name) for name in _OF_MOCKS if name in columns}
    if "excess" in of_mocks:
        of_mocks["excess"] = of_mocks["excess"].reshape(value.size, -1)
    return Transfer(
        kind=hdu.name.partition("_")[2].lower() or "cl",
        bins=columns,
        value=value,
        scatter=scatter,
        mocks=cards["NMOCKS"],
        unflagged=cards.get("UNFLAGGD", 1.0),
        common_err=cards.get("COMMERR", 0.0),
        tilt=cards.get("TILT", 0.0),
        tilt_err=cards.get("TILTERR", 0.0),
        recipe=json.loads(cards["RECIPE"]),
        **of_mocks,
    )


def _columns(hdu: fits.BinTableHDU) -> dict[str, Any]:
    columns = {name.lower(): np.asarray(hdu.data[name]) for name in hdu.columns.names}
    return {name: column.astype(column.dtype.newbyteorder("=")) for name, column in columns.items()}
