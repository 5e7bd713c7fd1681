"""Foreground removal from file to file, with its several outputs.

The libraries for cubes take as long to import as an hour of spectra takes to clean, so they load only for a cube.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parkes_im.errors import TaskError, naming
from parkes_im.foregrounds.cleaner import Cleaner
from parkes_im.foregrounds.fit import Modes
from parkes_im.foregrounds.stage import Clean, CleaningTotals, fit_windows, summarise
from parkes_im.formats.base import MAX_SAMPLES, Spectra
from parkes_im.formats.spectra import open_spectra
from parkes_im.pipeline.stream import BY_BEAM, edit
from parkes_im.runtime.call import history
from parkes_im.runtime.output import staged_all
from parkes_im.scan import Scan
from parkes_im.selection import Selection
from parkes_im.selection.picks import Pick, select

Paths = Mapping[str, Path]  # `outfile`, and `modelfile` if the model is wanted
Outcome = tuple[dict[str, Any], list[Modes]]


@dataclass(frozen=True, kw_only=True)
class Cleaning:
    """One input, cleaned in one or several ways."""

    infile: Path
    cleaners: Sequence[Cleaner]
    selection: Selection
    cross: Path | None = None  # the other side of a cross-spectrum, which is read but not written
    modesfile: Path | None = None
    workers: int = 0

    def run(self, paths: Paths, *, overwrite: bool) -> dict[str, Any]:
        """Write every output or none. With several cleaners, each one's files are named after its number of modes."""
        if self.modesfile and not self.cleaners[0].finds_modes:
            raise TaskError(f"method={self.cleaners[0].method} finds no modes for modesfile=; modelfile= saves its fit")
        single = len(self.cleaners) == 1
        named = [paths if single else _numbered(paths, cleaner.nmodes) for cleaner in self.cleaners]
        targets = [*(path for files in named for path in files.values()), self.modesfile]
        with staged_all(
            list(filter(None, targets)), overwrite=overwrite, inputs=[self.infile, self.cross or self.infile]
        ) as drafts:
            remaining = iter(drafts)
            drafted = [{name: next(remaining) for name in files} for files in named]
            summaries, modes = zip(*self._outcomes(drafted), strict=True)
            if self.modesfile:
                from parkes_im.formats.modes import write_modes

                write_modes(drafts[-1], (row for rows in modes for row in rows), [history()])
        runs = [{**files, **summary} for files, summary in zip(named, summaries, strict=True)]
        return (runs[0] if single else {"runs": runs}) | ({"modesfile": self.modesfile} if self.modesfile else {})

    def _outcomes(self, outputs: Sequence[Paths]) -> list[Outcome]:
        together = MAX_SAMPLES if self.infile.is_dir() else BY_BEAM  # a MeasurementSet's tiles hold all the beams
        with ExitStack() as stack:
            try:
                spectra = stack.enter_context(
                    open_spectra(self.infile, join=self.selection.joinscans, together=together)
                )
            except TaskError:
                from parkes_im.formats.cubes import is_cube

                if not is_cube(self.infile):
                    raise
                return list(self._cube(outputs))
            return list(self._spectra(spectra, outputs))

    def _cube(self, outputs: Sequence[Paths]) -> Iterator[Outcome]:
        from parkes_im.foregrounds.cubes import clean_cubes, keep_channels
        from parkes_im.formats.cubes import read_cube, write_cube

        if others := str(replace(self.selection, spw="")):
            raise TaskError(f"{self.infile}: is a cube, where only spw can select; {others} needs spectra")
        cube = read_cube(self.infile)
        with naming(self.infile):
            cube = keep_channels(replace(cube, history=(*cube.history, history())), self.selection.spw)
        sides = [cube]
        if self.cross and self.cleaners[0].method != "pairsvd":
            raise TaskError(f"cross={self.cross}: only method=pairsvd uses a second cube")
        if self.cross:
            with naming(self.cross):
                sides.append(keep_channels(read_cube(self.cross), self.selection.spw))
        elif self.cleaners[0].method == "pairsvd":
            raise TaskError(f"{self.infile}: method=pairsvd needs the survey's other half, as cross=")
        for cleaner, paths in zip(self.cleaners, outputs, strict=True):
            with naming(self.infile):
                cleaned = clean_cubes(sides, cleaner, self.workers)[0]
            write_cube(paths["outfile"], cleaned.cube)
            if "modelfile" in paths:
                write_cube(paths["modelfile"], cleaned.model)
            yield cleaned.summary, [Modes.of(cleaned.fit, cube.freq, cleaned.eigenvalues, {})] if self.modesfile else []

    def _spectra(self, spectra: Spectra, outputs: Sequence[Paths]) -> Iterator[Outcome]:
        if self.cleaners[0].commonbeam or self.cross:
            wish = f"cross={self.cross}" if self.cross else "commonbeam"
            raise TaskError(f"{self.infile}: holds spectra, and {wish} needs a cube")
        layouts = spectra.layouts
        for cleaner, paths in zip(self.cleaners, outputs, strict=True):
            with naming(self.infile):
                picks = select(self.selection, layouts)
                stage = Clean(cleaner).with_depth(layouts, lambda number: spectra.read(layouts[number]), picks)
            blocks = self._copy(spectra, picks, replace(stage, keep_modes=bool(self.modesfile)), paths["outfile"])
            with naming(self.infile):
                summary = summarise(blocks) | {"automatic": stage.automatic}
            if "modelfile" in paths:
                self._copy(spectra, picks, replace(stage, give_model=True), paths["modelfile"])
            yield summary, [row for totals in blocks for row in totals.modes]

    def _copy(self, spectra: Spectra, picks: Sequence[Pick], stage: Clean, destination: Path) -> list[CleaningTotals]:
        with naming(self.infile):
            windows = fit_windows(stage.cleaner.fitspw, spectra.layouts)

        def work(number: int, scan: Scan) -> tuple[Scan, CleaningTotals]:
            return scan, stage.in_place(scan, picks[number], windows[number])

        return edit(spectra, destination, work, range(len(picks)), record=stage.record(), workers=self.workers)


def _numbered(paths: Paths, nmodes: int | str) -> Paths:
    """`clean.fits.gz` as `clean.4modes.fits.gz`."""
    names = {}
    for key, path in paths.items():
        ending = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
        names[key] = path.with_name(f"{path.name.removesuffix(ending)}.{nmodes}modes{ending}")
    return names
