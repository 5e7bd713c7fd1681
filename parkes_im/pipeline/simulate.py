"""Writing a mock survey and its truth."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from parkes_im.errors import TaskError, naming
from parkes_im.formats.products import new_header, open_fits, read_history, table
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.parallel import ordered_map
from parkes_im.pipeline.stream import blocks
from parkes_im.runtime.call import has_run, history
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
    width: int,
    deltaell: int,
    galaxies: float,
    workers: int,
) -> dict[str, Any]:
    """Write the files in `drafts`, which has keys of `output_names`, and return the summary."""
    survey = mock.survey
    if galaxies and not survey.hi:
        raise TaskError("galaxies trace the mock's own HI, so they need hi=true and no maps")
    for kind, density in (("randoms", RANDOMS_PER_GALAXY * galaxies), ("galaxies", galaxies)) if galaxies else ():
        ra, dec, z = mock.galaxies(density, randoms=kind == "randoms")
        catalogue = table(kind.upper(), RA=(ra, "deg"), DEC=(dec, "deg"), Z=z)
        fits.HDUList([fits.PrimaryHDU(header=new_header(kind, [history()])), catalogue]).writeto(drafts[kind])
    _write_truth(drafts["truth"], mock, min(width, survey.nchan), deltaell)

    for content, epoch in (key for key in drafts if isinstance(key, tuple)):
        create(
            drafts[content, epoch], _observe(mock, epoch, content, workers), format, history=[history()], marks=False
        )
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
    truth: Collection[Content],
    galaxies: float,
    overwrite: bool,
    **settings: Any,
) -> dict[str, Any]:
    """Write a survey, whole or not at all. `settings` are those of `write_survey`.

    An earlier mock's truth goes with it, since it would not match the new spectra. Other files are never touched.
    """
    kinds = {"observed", "truth", *truth, *(("galaxies", "randoms") if galaxies else ())}
    kinds -= set() if survey.hi and not maps else {"hi"}
    every = output_names(outfile, survey.epochs)
    names = {key: path for key, path in every.items() if (key[0] if isinstance(key, tuple) else key) in kinds}
    earlier = {path for key, path in every.items() if path.exists() and _is_mock(path, isinstance(key, tuple))}
    for path in names.values():
        if path != outfile and path.exists() and path not in earlier:
            raise TaskError(f"{path}: exists, and simulate did not write it; move it or choose another outfile")
    with staged_all([*names.values(), *sorted(earlier - set(names.values()))], overwrite=overwrite) as paths:
        drafts = dict(zip(names, paths, strict=False))
        summary = write_survey(make_mock(survey, rfifile, maps, nutable), drafts, galaxies=galaxies, **settings)
    spectra = [names["observed", epoch] for epoch in range(survey.epochs)]
    return {"outfiles": spectra, "truth": [path for path in names.values() if path not in spectra], **summary}


def _is_mock(path: Path, spectra: bool) -> bool:
    """Whether simulate was the last task to write a file."""
    try:
        if spectra:
            with open_spectra(path) as opened:
                return has_run("simulate", opened.history[-1:])
        with open_fits(path) as hdus:
            return has_run("simulate", read_history(hdus[0].header)[-1:])
    except TaskError:
        return False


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
    receivers = [(beam + 1, pol) for beam in range(survey.nbeam) for pol in range(survey.npol)]
    beam, pol = np.transpose(receivers)
    noise = np.array([mock.noise(*receiver) * survey.noise for receiver in receivers])
    faults = np.array([mock.faults.get(receiver, "") for receiver in receivers], "S8")
    hdus.append(table("RECEIVERS", BEAM=beam, POL=pol, NOISE=noise, FAULT=faults))
    if survey.sources:
        found = mock.sources
        place = {"RA": (found.ra, "deg"), "DEC": (found.dec, "deg")}
        hdus.append(table("SOURCES", **place, FLUX=(found.flux_density, "Jy"), INDEX=found.index))
    fits.HDUList(hdus).writeto(path)
