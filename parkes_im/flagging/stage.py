"""The stage that finds RFI."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.flagging.occupancy import FlagCounts, count_flags, summarise
from parkes_im.flagging.paper import sigma_clip
from parkes_im.flagging.search.constants import FEWEST_CHANNELS
from parkes_im.flagging.settings import FlagSettings
from parkes_im.parallel import spare_map
from parkes_im.scan import Layout, Mask, Scan
from parkes_im.selection.lines import Band, protected_bands, protected_channels
from parkes_im.selection.picks import runs

__all__ = ["Flag", "summarise"]


@dataclass(frozen=True)
class Flag(FlagSettings):
    """Adds flags for RFI."""

    bands: tuple[Band, ...] | None = None  # what `protect` names in a whole file; else it is read for each block

    @classmethod
    def for_file(cls, settings: FlagSettings, layouts: Sequence[Layout]) -> "Flag":
        return cls.of(settings, bands=protected_bands(settings.protect, layouts))

    def __call__(self, scan: Scan) -> tuple[Scan, FlagCounts]:
        layout, missing = scan.layout, scan.missing
        bands = protected_bands(self.protect, [layout]) if self.bands is None else self.bands
        protected = protected_channels(bands, layout)
        unused = missing | protected if protected.any() else missing
        search = self._own if callable(self.mode) else self._robust if self.mode == "robust" else self._paper
        found, searched = search(scan, unused)
        if self.mode == "robust":
            _cross_protected(found, protected, missing)
        added = int(np.count_nonzero(found))
        found |= scan.flagged
        scan = replace(scan, flagged=found)
        return scan, count_flags(scan, added, searched, protected)

    def _robust(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        """New flags, and which waterfalls [beam, pol] were searched."""
        from parkes_im.flagging.block import flag_block

        return flag_block(scan, unused, self.nsigma)

    def _paper(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        found, searched = np.zeros_like(unused), np.count_nonzero(~unused.all(2), axis=2) >= FEWEST_CHANNELS

        def clip(place: tuple[int, int]) -> None:
            found[place] = sigma_clip(scan.data[place], unused[place], self.nsigma or 3.0)

        spare_map(clip, zip(*np.nonzero(searched), strict=True))
        return found, searched

    def _own(self, scan: Scan, unused: Mask) -> tuple[Mask, Mask]:
        """The user's function gets copies, with NaN where it is not to look."""
        assert callable(self.mode)
        found, searched = np.zeros_like(unused), ~np.asarray(unused.all((2, 3)))
        for place in zip(*np.nonzero(searched), strict=True):
            data = np.where(unused[place], np.nan, scan.data[place])
            flags = np.asarray(self.mode(data, unused[place].copy(), scan.layout.freq.copy()))
            if flags.shape != data.shape or flags.dtype != bool:
                raise TaskError(f"mode={self.mode}: gave {flags.dtype} {flags.shape}, not bool {data.shape}")
            found[place] = flags & ~unused[place]
        return found, searched


def _cross_protected(found: Mask, protected: Mask, missing: Mask) -> None:
    """Carry wide RFI across protected channels, in the cycles where it was found on every side of them."""
    for run in runs(protected):
        sides = [slice(max(run.start - FEWEST_CHANNELS, 0), run.start), slice(run.stop, run.stop + FEWEST_CHANNELS)]
        beside, absent = (np.concatenate([mask[..., side] for side in sides], -1) for mask in (found, missing))
        crossed = (beside | absent).all(-1) & (beside.sum(-1) >= FEWEST_CHANNELS)
        found[..., run] = crossed[..., None] & ~missing[..., run]
