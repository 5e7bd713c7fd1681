"""Stacks in FITS."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.formats.products import check_product, new_header, open_fits, table
from parkes_im.power.stacking import Stack


def write_stack(path: Path | str, stack: Stack, history: Iterable[str] = ()) -> None:
    """Write the spectrum and its covariance, and the image and the cubelet with their offsets as linear axes."""
    header = new_header("stack", history)
    header["NGAL"] = stack.galaxies, "galaxies stacked"
    header["APERTURE"] = stack.aperture, "[deg] radius within which SPECTRUM is averaged"
    header["CENFREQ"] = stack.centre_freq, "[Hz] the galaxies' weighted mean frequency"
    if stack.uncorrected:
        header["RAWPEAK"] = stack.uncorrected[0], "mean in aperture and line, before correction"
        header["RAWERR"] = stack.uncorrected[1], "its error"
    header["RECIPE"] = json.dumps(stack.recipe)
    columns: dict[str, Any] = {"OFFSET": (stack.freq, "Hz"), "STACK": (stack.spectrum, stack.unit)}
    columns |= {"STACK_ERR": (stack.err, stack.unit), "LINE": stack.line}
    if stack.transfer is not None:
        columns["TRANSFER"] = stack.transfer
    axes = [("EAST", "deg", stack.angle), ("NORTH", "deg", stack.angle), ("DFREQ", "Hz", stack.freq)]
    images = [fits.ImageHDU(stack.image, name="IMAGE"), fits.ImageHDU(stack.cubelet, name="CUBELET")]
    for hdu in images:
        hdu.header["BUNIT"] = stack.unit
        for number, (name, unit, offsets) in enumerate(axes[: hdu.data.ndim], 1):
            cards = {"CTYPE": name, "CUNIT": unit, "CRPIX": offsets.size // 2 + 1.0, "CRVAL": 0.0}
            cards["CDELT"] = offsets[1] - offsets[0]
            hdu.header.update({f"{key}{number}": value for key, value in cards.items()})
    images[0].header["NOISE"] = stack.image_err, "error of the central pixel"
    profile = fits.ImageHDU(stack.profile, name="PROFILE")
    spectrum = [table("SPECTRUM", **columns), fits.ImageHDU(stack.covariance, name="COVARIANCE")]
    fits.HDUList([fits.PrimaryHDU(header=header), *spectrum, *images, profile]).writeto(path, overwrite=True)


def read_stack(path: Path | str) -> Stack:
    """The stack in a file from the task `stack`."""
    with open_fits(path) as hdus:
        header = hdus[0].header
        check_product(path, header, "stack", "is not a stack; the task stack makes one")
        rows, cards = hdus["SPECTRUM"].data, hdus["IMAGE"].header
        columns = {name: np.array(rows[name], float) for name in rows.names}
        return Stack(
            freq=columns["OFFSET"],
            angle=(np.arange(cards["NAXIS1"]) + 1 - cards["CRPIX1"]) * cards["CDELT1"],
            cubelet=np.array(hdus["CUBELET"].data, float),
            image=np.array(hdus["IMAGE"].data, float),
            image_err=cards["NOISE"],
            spectrum=columns["STACK"],
            covariance=np.array(hdus["COVARIANCE"].data, float),
            line=columns["LINE"],
            profile=np.array(hdus["PROFILE"].data, float),
            aperture=header["APERTURE"],
            galaxies=header["NGAL"],
            centre_freq=header["CENFREQ"],
            unit=cards["BUNIT"],
            recipe=json.loads(header["RECIPE"]),
            transfer=columns.get("TRANSFER"),
            uncorrected=(header["RAWPEAK"], header["RAWERR"]) if "RAWPEAK" in header else None,
        )
