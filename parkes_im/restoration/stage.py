"""The stage that fills flagged samples and checks itself."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from parkes_im.errors import TaskError
from parkes_im.parallel import spare_map
from parkes_im.restoration import core, gaps, selfcheck
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.guess import Statistical
from parkes_im.restoration.models import load_model
from parkes_im.restoration.settings import RestoreSettings
from parkes_im.scan import Floats, Mask, Scan

POOL = 32  # waterfalls that one check stands for
STRETCH, FEWEST_CYCLES = 1 / 6, 96  # of a waterfall, when every beam is checked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    beam: int
    pol: str
    sums: selfcheck.Check


@dataclass(frozen=True)
class RestoreCounts:
    scan: int
    samples: int
    restored: int
    flagged: int  # still
    waterfalls: int
    skipped: int  # too small or too flagged
    checks: tuple[Checked, ...]


@lru_cache(maxsize=4)
def _loaded(name: str, modified: int, device: torch.device) -> Restorer:
    return load_model(name).to(device)


@dataclass(frozen=True)
class Restore(RestoreSettings):
    """Fills flagged samples."""

    def load(self) -> Restorer:
        """The model on its device, read once for each process and version of its file."""
        path = Path(self.model).expanduser()
        return _loaded(
            str(self.model), path.stat().st_mtime_ns if path.is_file() else 0, core.choose_device(self.device)
        )

    def __call__(self, scan: Scan) -> tuple[Scan, RestoreCounts]:
        layout, missing, present = scan.layout, scan.missing, scan.layout.present[..., None]
        wanted = scan.flagged if present.all() else scan.flagged & present
        if self.restore != "all":
            wanted = wanted & (missing.all(2, keepdims=True) == (self.restore == "channels"))
        data, filled = self._fill_all(scan.data, missing, wanted)
        done = Scan(layout, data, scan.flagged ^ filled, scan.restored | filled)
        held, changed = present.any((2, 3)), np.asarray(filled.any((2, 3)))
        idle = zip(*np.nonzero(held & ~changed), strict=True)
        absent = int(np.count_nonzero(~present)) * layout.freq.size
        return done, RestoreCounts(
            layout.scan,
            data.size - absent,
            int(np.count_nonzero(filled)),
            int(np.count_nonzero(done.flagged)) - absent,
            int(held.sum()),
            sum(not gaps.workable(torch.from_numpy(missing[index][None])) for index in idle),
            self.checks(scan, missing, changed),
        )

    def _fill(self, data: Floats, missing: Mask, wanted: Mask | None = None) -> tuple[Floats, Mask]:
        return core.restore(data, missing, self.load(), wanted=wanted, maxgap=self.maxgap, device=self.device)

    def _fill_all(self, *block: Any) -> tuple[Floats, Mask]:
        """`_fill` for a whole block, on the GPU or on every core that is free."""
        if self._on_gpu:
            return self._fill(*block)
        shape, stacks = block[0].shape, [part.reshape(-1, *part.shape[-2:]) for part in block]
        data, filled = np.empty_like(stacks[0]), np.empty_like(stacks[1])

        def fill(batch: slice) -> None:
            data[batch], filled[batch] = self._fill(*(stack[batch] for stack in stacks))

        spare_map(fill, core.batches(shape, core.CPU_SAMPLES))
        return data.reshape(shape), filled.reshape(shape)

    @property
    def _on_gpu(self) -> bool:
        return core.choose_device(self.device).type == "cuda"

    def checks(self, scan: Scan, missing: Mask, changed: Mask) -> tuple[Checked, ...]:
        """Check some of the waterfalls that reach the map and had anything filled; other scans draw other ones."""
        layout = scan.layout
        key = [self.seed, layout.scan % (1 << 32), layout.spw]
        with suppress(TaskError):  # with no Stokes I among the products, any will do
            changed = changed & np.isin(np.arange(len(layout.pols)), layout.stokes_i)
        order = np.random.default_rng(key).permutation(np.argwhere(changed))
        length = cycles = layout.mjd.size
        if self.check == "beams":
            length = min(max(round(STRETCH * cycles), FEWEST_CYCLES), cycles)
            order = order[np.unique(order[:, 0], return_index=True)[1]]
        else:
            order = order[: 0 if self.check == "none" else -(-len(order) // POOL)]
        if not (places := order.tolist()):
            return ()
        rngs = [np.random.default_rng(key + place) for place in places]
        stretches = np.array([rng.integers(cycles - length + 1) for rng in rngs])[:, None] + np.arange(length)
        parts = order[:, :1], order[:, 1:], stretches
        first_guess = None if isinstance(self.load(), Statistical) else replace(self, model="statistical")._fill_all
        sums = selfcheck.check(scan.data[parts], missing[parts], self._fill_all, first_guess, rngs)
        return tuple(
            Checked(layout.beams[beam], layout.pols[pol], own) for (beam, pol), own in zip(places, sums, strict=True)
        )


def _pooled(counts: Sequence[RestoreCounts]) -> dict[str, float | bool]:
    return selfcheck.pooled_errors([checked.sums for count in counts for checked in count.checks])


def remark(counts: Sequence[RestoreCounts]) -> str:
    """The self-check as a line of history."""
    result = _pooled(counts)
    if not result["samples"]:
        return "parkes_im self-check: no samples were hidden"
    return (
        f"parkes_im self-check: rms error {result['error']:.3f} x noise on {result['samples']} hidden samples;"
        f" first guess {result['first_guess_error']:.3f}"
    )


def summarise(counts: Sequence[RestoreCounts]) -> dict[str, Any]:
    """Shares of the selected samples, and the self-check: pooled, and for each waterfall that was checked."""
    samples, result = sum(count.samples for count in counts), _pooled(counts)
    if result["worse_than_first_guess"]:
        log.warning(
            "on these data the model's error is %.2f times the noise and the first guess's %.2f:"
            " use model=statistical, or fine-tune with train_inpaint init=default",
            result["error"],
            result["first_guess_error"],
        )
    rows = [
        (count.scan, checked, selfcheck.pooled_errors([checked.sums])) for count in counts for checked in count.checks
    ]
    return {
        "samples": samples,
        "restored": sum(count.restored for count in counts) / max(samples, 1),
        "flagged": sum(count.flagged for count in counts) / max(samples, 1),
        "waterfalls": sum(count.waterfalls for count in counts),
        "skipped": sum(count.skipped for count in counts),
        "self_check": result,
        "checked": {
            "scan": [scan for scan, _, _ in rows],
            "beam": [checked.beam for _, checked, _ in rows],
            "pol": [checked.pol for _, checked, _ in rows],
            "error": [figures["error"] for _, _, figures in rows],
            "first_guess_error": [figures["first_guess_error"] for _, _, figures in rows],
        },
    }
