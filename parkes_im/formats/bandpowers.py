"""C_l tables and transfer functions, in FITS."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.errors import TaskError
from parkes_im.formats.products import check_version, new_header, open_fits, table
from parkes_im.imaging.grids import HealpixGrid, lon_lat
from parkes_im.power.spectrum import Bandpowers
from parkes_im.power.transfer import Transfer

_NULLS = {"cross": "power in half the difference: noise, no sky", "galaxies": "with shuffled redshifts"}


def write_bandpowers(path: Path | str, power: Bandpowers, history: Iterable[str] = ()) -> None:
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
    used = power.mask > 0
    lon, lat = lon_lat(power.grid.vectors[used])
    pixels = power.grid.pixels[used] if isinstance(power.grid, HealpixGrid) else np.flatnonzero(used)
    mask = table("MASK", PIXEL=pixels, MASK=power.mask[used], LON=(lon, "deg"), LAT=(lat, "deg"))
    if isinstance(power.grid, HealpixGrid):
        mask.header.update(NSIDE=power.grid.nside, ORDERING="RING", INDXSCHM="EXPLICIT", OBJECT="PARTIAL")
    field = np.repeat(np.arange(power.fields) + 1, [edges.size for edges in power.edges])
    hdus = [
        fits.PrimaryHDU(header=header),
        bands,
        table("CHANNELS", FREQ=(power.freq, "Hz"), WEIGHT=power.channel_weight),
        fits.ImageHDU(power.covariance, name="COVARIANCE"),
        fits.ImageHDU(power.windows, name="WINDOWS"),
        mask,
        table("EDGES", FIELD=field, ELL=np.concatenate(power.edges)),
    ]
    fits.HDUList(hdus).writeto(path, overwrite=True)


def write_transfer(path: Path | str, transfer: Transfer, history: Iterable[str] = ()) -> None:
    header = new_header("transfer", history)
    header["NMOCKS"] = transfer.mocks, "mock skies injected"
    header["RECIPE"] = json.dumps(transfer.recipe)
    bands = table(
        "TRANSFER",
        ELL_MIN=transfer.ell_min,
        ELL_MAX=transfer.ell_max,
        ELL=(transfer.ell_min + transfer.ell_max) / 2,
        T=transfer.value,
        T_ERR=transfer.err,
        T_SCATTER=transfer.scatter,
    )
    fits.HDUList([fits.PrimaryHDU(header=header), bands]).writeto(path, overwrite=True)


def read_transfer(path: Path | str) -> Transfer:
    with open_fits(path) as hdus:
        header = hdus[0].header
        check_version(path, header)
        if header.get("PIMTYPE") != "transfer":
            raise TaskError(f"{path}: is not a transfer function; signal_loss makes one")
        rows = hdus["TRANSFER"].data
        return Transfer(
            ell_min=np.array(rows["ELL_MIN"], int),
            ell_max=np.array(rows["ELL_MAX"], int),
            value=np.array(rows["T"], float),
            scatter=np.array(rows["T_SCATTER"], float),
            mocks=header["NMOCKS"],
            recipe=json.loads(header["RECIPE"]),
        )
