"""Sharing a survey among subsets whose noise is independent, so that their cross-spectra hold none."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.grids import healpix
from parkes_im.imaging.settings import MapSettings
from parkes_im.scan import Floats, Ints, Layout, Scan
from parkes_im.selection.picks import Piece


@dataclass(frozen=True)
class Split:
    """Which subset each scan, day, beam or polarisation goes to. An unsplit survey is one subset."""

    by: str = "none"
    count: int = 1
    subsets: Mapping[Hashable, int] = field(default_factory=dict)

    @classmethod
    def plan(
        cls, settings: MapSettings, blocks: Sequence[tuple[str, Layout]], vectors: Sequence[Floats], nside: int
    ) -> "Split":
        """Give each, in order of time, to the subset that has seen least of its sky.

        `blocks` are the layouts with their files' names, and `vectors` their pointings [beam, cycle, 3] or NaN.
        """
        by: str = settings.split
        count = settings.nsplit
        if by == "none":
            return cls()
        if by == "pol":
            for name, layout in blocks:
                if len(layout.stokes_i) < 2:
                    raise TaskError(f"{name}: split=pol needs two hands, and scan {layout.scan} has {layout.pols[0]}")
            return cls(by, 2)
        pixels: dict[Hashable, list[Ints]] = defaultdict(list)
        for number in np.argsort([layout.mjd[0] for _, layout in blocks], kind="stable"):
            for key, track in zip(_keys(by, *blocks[number]), vectors[number], strict=True):
                pixels[key].append(healpix(nside).vec2pix(track[np.isfinite(track[:, 0])]))
        if len(pixels) < count:
            raise TaskError(f"split={by} needs at least {'two' if count == 2 else count} {by}s")
        covered = np.unique(np.concatenate([each for tracks in pixels.values() for each in tracks]))
        depth, subsets = np.zeros((count, covered.size)), {}
        for key, tracks in pixels.items():
            seen, hits = np.unique(np.searchsorted(covered, np.concatenate(tracks)), return_counts=True)
            subsets[key] = int(np.lexsort((depth.sum(1), depth[:, seen] @ hits))[0])
            depth[subsets[key], seen] += hits
        return cls(by, count, subsets)

    def pieces(self, source: str, layout: Layout) -> list[tuple[int, Piece | None]]:
        """Each subset that a block of the file `source` adds to, with its piece of the block; None for the whole."""
        beams, pols, whole = np.arange(len(layout.beams)), np.arange(len(layout.pols)), slice(None)
        if self.by == "none":
            return [(0, None)]
        if self.by == "pol":
            return [(n, Piece(beams, pols[[pol]], whole, whole)) for n, pol in enumerate(layout.stokes_i)]
        subset = np.array([self.subsets[key] for key in _keys(self.by, source, layout)])
        if not np.ptp(subset):
            return [(int(subset[0]), None)]
        return [(int(n), Piece(beams[subset == n], pols, whole, whole)) for n in np.unique(subset)]

    def cut(self, source: str, scan: Scan) -> list[tuple[int, Scan]]:
        """The same, with the pieces cut out."""
        return [(n, piece.cut(scan) if piece else scan) for n, piece in self.pieces(source, scan.layout)]


def _keys(by: str, source: str, layout: Layout) -> Sequence[Hashable]:
    """For each beam, what must stay in one subset. A day begins at local noon, so that no night is cut."""
    if by == "beam":
        return layout.beams
    east = np.arctan2(layout.site.y, layout.site.x) / (2 * np.pi) if layout.site else 0.5
    day = int(np.nan_to_num(layout.mjd[0]) + east - 0.5)
    return [day if by == "day" else (source, layout.scan, day)] * len(layout.beams)
