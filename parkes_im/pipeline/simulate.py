"""Writing a mock survey and its truth."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.errors import TaskError, naming
from parkes_im.formats.products import new_header, table
from parkes_im.formats.spectra import create
from parkes_im.parallel import ordered_map
from parkes_im.pipeline.stream import blocks
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged_all
from parkes_im.runtime.progress import progress
from parkes_im.scan import Scan
from parkes_im.simulation.interference import Lifted
from parkes_im.simulation.mock import Content, Mock
from parkes_im.simulation.survey import Survey

RANDOMS_PER_GALAXY = 20
TRUE_ELL_MAX = 1600


def make_mock(survey: Survey, rfifile: Path | None, maps: Sequence[Path], nutable: Path | None) -> Mock:
    """The mock, with RFI lifted from a flagged file and CRIME's maps as its sky where those are given."""
    lifted = sky = None
    if bool(maps) != bool(nutable):
        raise TaskError("maps and nutable go together")
    if rfifile:
        with naming(rfifile):
            lifted = Lifted.from_scans(scan for _, scan in blocks([rfifile]))
    if nutable:
        from parkes_im.formats import crime
        from parkes_im.simulation.skymaps import SkyMaps

        channels, band = crime.read_channels(nutable)
        survey = replace(survey, nchan=len(channels), band=band, doppler=False, hi=False)
        sky = SkyMaps.cut(progress(crime.read_maps(maps, channels), "maps", len(channels)), survey)
    return Mock(survey, lifted=lifted, maps=sky)


def output_names(outfile: Path, epochs: int) -> dict[Any, Path]:
    """Every file that a run may write: spectra under (content, epoch), and tables under their kind."""
    suffix = "".join(outfile.suffixes[-2:]) if outfile.suffix == ".gz" else outfile.suffix
    stem = outfile.name.removesuffix(suffix)
    names: dict[Any, str] = {kind: f"{stem}.{kind}.fits" for kind in ("truth", "galaxies", "randoms")}
    for epoch in range(epochs):
        number = f".{epoch + 1}" if epochs > 1 else ""
        for content, label in (("observed", ""), ("clean", ".clean"), ("hi", ".hi")):
            names[content, epoch] = f"{stem}{label}{number}{suffix}"
    return {key: outfile.with_name(name) for key, name in names.items()}


def write_survey(
    mock: Mock,
    drafts: dict[Any, Path],
    *,
    format: str,
    truth: Collection[Content],
    width: int,
    deltaell: int,
    galaxies: float,
    workers: int,
) -> dict[str, Any]:
    """Write the files of `output_names` that the settings ask for, and return the summary."""
    survey = mock.survey
    if galaxies and not survey.hi:
        raise TaskError("galaxies trace the mock's own HI, so they need hi=true and no maps")
    for kind, density in (("randoms", RANDOMS_PER_GALAXY * galaxies), ("galaxies", galaxies)) if galaxies else ():
        ra, dec, z = mock.galaxies(density, randoms=kind == "randoms")
        catalogue = table(kind.upper(), RA=(ra, "deg"), DEC=(dec, "deg"), Z=z)
        fits.HDUList([fits.PrimaryHDU(header=new_header(kind, [history()])), catalogue]).writeto(drafts[kind])
    _write_truth(drafts["truth"], mock, min(width, survey.nchan), deltaell)

    contents: list[Content] = ["observed", *(content for content in set(truth) if content != "hi" or survey.hi)]
    for epoch in range(survey.epochs):
        for content in contents:
            scans = _observe(mock, epoch, content, workers)
            create(drafts[content, epoch], scans, format, history=[history()], marks=False)
    cycles = survey.epochs * survey.scans * survey.ncycle
    return {
        "scans": survey.epochs * survey.scans,
        "hours": cycles * survey.cycle_time / 3600,
        "samples": cycles * survey.nbeam * survey.npol * survey.nchan,
        "area_deg2": np.prod(survey.spans) * np.cos(np.radians(survey.dec)) * np.sinc(survey.spans[1] / 360),
        "unit": survey.layout(0, 0).unit,
    }


def simulate_files(
    survey: Survey,
    outfile: Path,
    *,
    rfifile: Path | None,
    maps: Sequence[Path],
    nutable: Path | None,
    overwrite: bool,
    **settings: Any,
) -> dict[str, Any]:
    """Write a survey, whole or not at all. `settings` are those of `write_survey`."""
    names = output_names(outfile, survey.epochs)
    with staged_all(list(names.values()), overwrite=overwrite) as paths:
        drafts = dict(zip(names, paths, strict=True))
        summary = write_survey(make_mock(survey, rfifile, maps, nutable), drafts, **settings)
        spectra = [names["observed", epoch] for epoch in range(survey.epochs)]
        truth = [path for key, path in names.items() if drafts[key].exists() and path not in spectra]
    return {"outfiles": spectra, "truth": truth, **summary}


def _observe(mock: Mock, epoch: int, content: Content, workers: int) -> Iterator[Scan]:
    first, *others = mock.layouts(epoch)
    yield mock.block(first, content)  # draws the sky, before the threads share it
    scans = ordered_map(lambda layout: mock.block(layout, content), others, workers)
    yield from progress(scans, f"{content}, epoch {epoch + 1}", len(others))


def _write_truth(path: Path, mock: Mock, width: int, deltaell: int) -> None:
    survey = mock.survey
    header = new_header("truth", [history()])
    header["SURVEY"] = json.dumps(asdict(survey))
    hdus = [fits.PrimaryHDU(header=header)]
    if survey.hi:
        edges = np.arange(2, TRUE_ELL_MAX, deltaell)
        power = mock.true_cl(edges, width)
        low, high = edges[:-1], edges[1:] - 1
        spectra = {"CL": (power.mean(axis=1), "K2"), "CL_CHANNEL": (power, "K2")}
        hdus.append(table("CL", ELL_MIN=low, ELL_MAX=high, ELL=(low + high) / 2, **spectra))
        hdus[-1].header["CHANWID"] = width * survey.channel_width, "[Hz] width of the averaged channels"
    if survey.bandpass:
        gains = [[mock.bandpass(beam + 1, pol) for pol in range(survey.npol)] for beam in range(survey.nbeam)]
        hdus.append(fits.ImageHDU(np.array(gains), fits.Header({"BUNIT": "count/K"}), name="BANDPASS"))
    fits.HDUList(hdus).writeto(path)
