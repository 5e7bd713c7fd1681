"""From any of our files to pictures: what kind of file it is, and what is read to draw it."""

import csv
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from parkes_im.errors import TaskError, naming
from parkes_im.formats.base import Spectra
from parkes_im.formats.spectra import HDF5_MAGIC, open_spectra
from parkes_im.plots.waterfalls import Flatten, Waterfall, waterfall_figure
from parkes_im.scan import Layout
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select

MAX_COLUMNS = 6
PATCHES_A_PAGE = 12
_OVERLAID = ("C_l", "transfer function")  # any number share one pair of axes
_SIDE_BY_SIDE = ("spectra", "cube")
_PRODUCTS = {
    "cl": "C_l",
    "truth": "C_l",
    "transfer": "transfer function",
    "pk": "P(k)",
    "stack": "stack",
    "nulls": "null tests",
    "modes": "modes",
    "galaxies": "catalogue",
    "randoms": "catalogue",
}

Key = tuple[int, int, bool, bool, int, str, int]  # scan, spw, diode, reference phase, beam, pol, and which such


@dataclass(frozen=True, kw_only=True)
class PlotRequest:
    paths: Sequence[Path]
    selection: Selection
    diode: bool | None = None
    flatten: Flatten = "channels"
    channel: int | None = None

    @property
    def names(self) -> list[str]:
        names = [path.name for path in self.paths]
        return names if len(set(names)) == len(names) else list(map(str, self.paths))


def plot(request: PlotRequest, outfile: Path, maxpages: int) -> dict[str, Any]:
    """Write the first figure, or to a PDF file the first `maxpages`, and return the summary."""
    kind = _common_kind(request)
    figures, titles = _DRAW[kind](request), []
    with ExitStack() as stack:
        if outfile.suffix.lower() == ".pdf":
            from matplotlib.backends.backend_pdf import PdfPages

            save = stack.enter_context(PdfPages(outfile)).savefig
        else:
            save, maxpages = lambda figure, dpi: figure.savefig(outfile, dpi=dpi), 1
        for figure in islice(figures, maxpages):
            save(figure, dpi=110)
            titles.append(figure.get_suptitle())
            gc.collect()  # figures are full of reference cycles, and would pile up
    return {"kind": kind, "pages": len(titles), "drawn": [{"title": title} for title in titles if title]}


def kind_of(path: Path) -> str:
    """What a file holds, judged by its content. A file of no known kind fails as spectra would."""
    try:
        with open_spectra(path):
            return "spectra"
    except TaskError:
        if path.is_file() and (kind := _product_kind(path)):
            return kind
        raise


def _product_kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(1000).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(HDF5_MAGIC):
        import h5py

        from parkes_im.training.patchfile import FORMAT

        try:
            with h5py.File(path) as patches:
                return "patches" if patches.attrs.get("format") == FORMAT else None
        except OSError:
            return None
    if b"step" in start.replace(b'"', b"").partition(b"\n")[0].strip().split(b","):
        return "loss curve"
    if start[8:10] == b'{"':
        raise TaskError(f"{path}: is a model, which has no picture; its loss curve is the .csv file beside it")
    from parkes_im.formats.catalogues import read_catalogue
    from parkes_im.formats.cubes import is_cube
    from parkes_im.formats.products import open_fits

    if is_cube(path):
        return "cube"
    try:
        with open_fits(path) as hdus:
            if (kind := _PRODUCTS.get(hdus[0].header.get("PIMTYPE"))) or "SINGLE DISH" in hdus:
                return kind
    except TaskError:
        if start.startswith(b"SIMPLE") or (b"\0" in start and path.suffix != ".gz"):
            return None
    try:
        read_catalogue(path, redshifts=False)
    except TaskError:
        return None
    return "catalogue"


def _common_kind(request: PlotRequest) -> str:
    kind, first = kind_of(request.paths[0]), request.paths[0]
    for path in request.paths[1:]:
        if (other := kind_of(path)) != kind:
            raise TaskError(f"{path}: is of another kind ({other}) than {first} ({kind}); plot them separately")
    most = len(request.paths) if kind in _OVERLAID else MAX_COLUMNS if kind in _SIDE_BY_SIDE else 1
    if len(request.paths) > most:
        raise TaskError(f"infiles: one picture takes at most {most} of this kind ({kind})")
    if kind != "spectra" and (request.selection or request.diode is not None):
        raise TaskError(f"{first}: holds no spectra, so {request.selection or 'diode='} cannot select from it")
    if kind != "cube" and request.channel is not None:
        raise TaskError(f"{first}: is not a cube, which channel= needs; spw= selects channels of spectra")
    return kind


def _waterfalls(request: PlotRequest) -> Iterator[Figure]:
    """The first file's waterfalls, each beside its counterparts in the others. One beam is read at a time."""
    with ExitStack() as stack:
        join = request.selection.joinscans
        files = [stack.enter_context(open_spectra(path, join=join, together=1)) for path in request.paths]
        indexes = [_index(spectra, request) for spectra in files]
        for key in sorted(indexes[0], key=lambda key: key[2:4]):  # the sky alone first
            stages = {}
            for name, spectra, index in zip(request.names, files, indexes, strict=True):
                if key not in index:
                    wanted = f"scan {key[0]}, spw {key[1]}, beam {key[4]}, {key[5]}"
                    raise TaskError(
                        f"{spectra.path}: lacks {wanted}, which {files[0].path} has; select what they share"
                    )
                layout, pick, beam, pol = index[key]
                stages[name] = Waterfall.of(spectra.read(layout), beam, pol).cropped(pick.cycles, pick.channels)
            yield waterfall_figure(stages, request.flatten)


def _index(spectra: Spectra, request: PlotRequest) -> dict[Key, tuple[Layout, Pick, int, int]]:
    """Where each selected waterfall is."""
    index, seen = {}, Counter[tuple[Any, ...]]()
    with naming(spectra.path):
        for layout, pick in zip(spectra.layouts, select(request.selection, spectra.layouts), strict=True):
            if pick and request.diode in (None, layout.diode):
                for beam, pol in np.argwhere(pick.beams[:, None] & pick.pols & layout.present.any(2)).tolist():
                    key = layout.scan, layout.spw, layout.diode, layout.reference, layout.beams[beam], layout.pols[pol]
                    index[*key, seen[key]] = layout, pick, beam, pol
                    seen[key] += 1
        if not index:
            diode = "" if request.diode is None else f" diode={request.diode}".lower()
            raise TaskError(f"no data match {f'{request.selection}{diode}'.strip()}")
    return index


def _cubes(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.cubes import read_cube
    from parkes_im.imaging.cube import Cube
    from parkes_im.plots.products import cube_figure

    def read(path: Path) -> Cube:
        cube, channel = read_cube(path), request.channel
        if not cube.valid.any():
            raise TaskError(f"{path}: is blank throughout")
        if channel is not None and channel >= cube.freq.size:
            raise TaskError(f"{path}: channel={channel}: its channels are 0 to {cube.freq.size - 1}")
        return cube

    yield cube_figure(zip(request.names, map(read, request.paths), strict=True), len(request.paths), request.channel)


def _tables(request: PlotRequest) -> dict[str, Any]:
    """Each file's table of C_l, as its columns and its unit."""
    from parkes_im.formats.products import check_version, open_fits

    tables = {}
    for name, path in zip(request.names, request.paths, strict=True):
        with open_fits(path) as hdus:
            check_version(path, hdus[0].header)
            if "CL" not in hdus:
                raise TaskError(f"{path}: has no table CL")
            rows = hdus["CL"].data
            name += " (includes noise)" * hdus[0].header.get("HASNOISE", False)
            tables[name] = {key: np.array(rows[key], float) for key in rows.names}, rows.columns["CL"].unit or ""
    return tables


def _spectrum(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.plots.products import cl_figure

    yield cl_figure(_tables(request))


def _transfer(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.bandpowers import read_transfer
    from parkes_im.plots.products import transfer_figure

    yield transfer_figure(dict(zip(request.names, map(read_transfer, request.paths), strict=True)))


def _spatial(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.wavenumbers import read_amplitude, read_spatial_spectra
    from parkes_im.plots.wavenumbers import spatial_figure

    yield spatial_figure(read_spatial_spectra(request.paths[0]), read_amplitude(request.paths[0]))


def _stack(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.stacks import read_stack
    from parkes_im.plots.wavenumbers import stack_figure

    yield stack_figure(read_stack(request.paths[0]))


def _nulls(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.nulls import read_nulls
    from parkes_im.plots.nulls import nulls_figure

    yield nulls_figure(read_nulls(request.paths[0]))


def _modes(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.modes import read_modes
    from parkes_im.plots.products import modes_figure

    return map(modes_figure, read_modes(request.paths[0]))


def _patches(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.plots.products import patches_figure
    from parkes_im.training.patchfile import Patches

    patches = Patches(request.paths, "train")
    if not len(patches):
        raise TaskError(f"{request.paths[0]}: holds no training patches")
    # Neighbours in the file come from one waterfall, so a page takes every so many.
    pages = -(-len(patches) // PATCHES_A_PAGE)
    try:
        for page in range(pages):
            shown = []
            for number in range(page, len(patches), pages):
                data, missing = patches[number]
                patch = Waterfall(data, missing, np.zeros_like(missing), np.full(data.shape[1], np.nan))
                shown.append(replace(patch, title=f"patch {number}"))
            yield patches_figure(shown, request.flatten)
    finally:
        patches.close()


def _curves(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.plots.training import draw_curves

    path, figure = request.paths[0], Figure((10, 4), layout="constrained")
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
        draw_curves(figure, rows)
    except (ValueError, TypeError, KeyError, csv.Error) as error:
        raise TaskError(f"{path}: is not a loss curve as train_inpaint writes it ({error})") from error
    yield figure


def _catalogue(request: PlotRequest) -> Iterator[Figure]:
    from parkes_im.formats.catalogues import read_catalogue
    from parkes_im.plots.products import catalogue_figure

    yield catalogue_figure(read_catalogue(request.paths[0], redshifts=False))


_DRAW: dict[str, Callable[[PlotRequest], Iterator[Figure]]] = {
    "spectra": _waterfalls,
    "cube": _cubes,
    "C_l": _spectrum,
    "transfer function": _transfer,
    "P(k)": _spatial,
    "stack": _stack,
    "null tests": _nulls,
    "modes": _modes,
    "patches": _patches,
    "loss curve": _curves,
    "catalogue": _catalogue,
}
