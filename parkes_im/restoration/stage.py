"""The stage that fills flagged samples and checks itself. PyTorch is imported only when a model is needed."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.restoration import selfcheck
from parkes_im.restoration.settings import RestoreSettings
from parkes_im.scan import Ints, Mask, Scan

if TYPE_CHECKING:
    from parkes_im.restoration.blocks import Filler

POOL = 32  # waterfalls that one check stands for
STRETCH, FEWEST_CYCLES = 1 / 8, 96  # of a waterfall, when the check is shared among the beams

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


@dataclass(frozen=True)
class Restore(RestoreSettings):
    """Fills flagged samples."""

    def load(self) -> "Filler":
        """The model on its device, read once for each process and version of its file."""
        from parkes_im.restoration.blocks import Filler

        return Filler(self)

    def __call__(self, scan: Scan, *, in_place: bool = False) -> tuple[Scan, RestoreCounts]:
        """`in_place` puts the fills in the scan's own array, for a caller that has no more use for it."""
        layout, present, again = scan.layout, scan.layout.present[..., None], scan.restored.any()
        missing = scan.missing if again else scan.flagged
        wanted = scan.flagged if present.all() else scan.flagged & present
        if self.restore != "all":
            wanted = wanted & (missing.all(2, keepdims=True) == (self.restore == "channels"))
        data = np.require(scan.data, requirements=["C", "W"]) if in_place else np.empty(layout.shape, scan.data.dtype)
        filler = self.load()
        filled = filler.fill(scan.data, missing, wanted, data)
        done = Scan(layout, data, scan.flagged ^ filled, scan.restored | filled if again else filled)
        held, changed = present.any((2, 3)), np.asarray(filled.any((2, 3)))
        absent = int(np.count_nonzero(~present)) * layout.freq.size
        return done, RestoreCounts(
            layout.scan,
            data.size - absent,
            int(np.count_nonzero(filled)),
            int(np.count_nonzero(done.flagged)) - absent,
            int(held.sum()),
            sum(not filler.workable(missing[beam, pol]) for beam, pol in np.argwhere(held & ~changed)),
            self.checks(scan, missing, changed),
        )

    def _sample(self, order: Ints, cycles: int) -> tuple[Ints, int]:
        """Which of the shuffled waterfalls [count, 2] to check, and how many cycles of each."""
        if self.check in ("pooled", "none"):
            return order[: 0 if self.check == "none" else -(-len(order) // POOL)], cycles
        length = min(max(round(STRETCH * cycles), FEWEST_CYCLES), cycles)
        first = np.unique(order[:, 0], return_index=True)[1]  # of each beam
        count = len(first) if self.check == "beams" else max(round(len(first) * STRETCH * cycles / length), 1)
        return order[first[first <= np.sort(first)[:count].max(initial=0)]], length

    def checks(self, scan: Scan, missing: Mask, changed: Mask) -> tuple[Checked, ...]:
        """Check some of the waterfalls that reach the map and had anything filled; other scans draw other ones."""
        layout = scan.layout
        key = [self.seed, layout.scan % (1 << 32), layout.spw]
        with suppress(TaskError):  # with no Stokes I among the products, any will do
            changed = changed & np.isin(np.arange(len(layout.pols)), layout.stokes_i)
        cycles = layout.mjd.size
        order, length = self._sample(np.random.default_rng(key).permutation(np.argwhere(changed)), cycles)
        if not (places := order.tolist()):
            return ()
        rngs = [np.random.default_rng(key + place) for place in places]
        stretches = np.array([rng.integers(cycles - length + 1) for rng in rngs])[:, None] + np.arange(length)
        parts = order[:, :1], order[:, 1:], stretches
        sums = selfcheck.check(scan.data[parts], missing[parts], self.load().compare, rngs)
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
