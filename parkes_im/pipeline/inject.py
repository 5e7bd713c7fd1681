"""Mock HI, added to a survey's spectra and followed into its maps."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parkes_im import sky
from parkes_im.calibration.stage import Calibrate
from parkes_im.errors import naming
from parkes_im.formats.spectra import open_spectra
from parkes_im.imaging.gridding import Accumulator, Maps, Sums, grid_block
from parkes_im.imaging.plan import Plan, located
from parkes_im.parallel import ordered_map
from parkes_im.pipeline.stream import Chain
from parkes_im.pipeline.survey import Input, Reduction
from parkes_im.runtime.progress import progress
from parkes_im.scan import Floats, Layout, Scan
from parkes_im.simulation.signal import Signal

_DOPPLER_STEP = 2e-5  # spectra this close in Doppler factor see the same channels: a twentieth of the mock's resolution


def observe(signal: Signal, layout: Layout, plan: Plan) -> Floats:
    """The signal [beam, cycle, channel] in K as a block sees it, Doppler shift included; zero without a pointing."""
    layout = located(layout, plan.settings)
    vectors = sky.pointing(layout)
    doppler = sky.doppler(layout, vectors, plan.specsys if plan.settings.outframe == "native" else "BARYCENT")
    steps = np.where(np.isfinite(vectors[..., 0]), np.rint(doppler / _DOPPLER_STEP), np.nan)
    signal_k = np.zeros((*steps.shape, layout.freq.size), np.float32)
    for step in np.unique(steps[np.isfinite(steps)]):
        alike = steps == step
        points = sky.convert(vectors[alike], "icrs", signal.grid.frame)
        signal_k[alike] = signal.observe(points, layout.freq * doppler[alike].mean(), layout.channel_width)
    return signal_k


def inject(scan: Scan, signal_k: Floats, gain: Floats) -> Scan:
    """The block with an unpolarised `signal_k` [beam, cycle, channel] added, through `gain` [beam, pol, channel]."""
    data = scan.data.copy()
    for pol in scan.layout.stokes_i:
        with np.errstate(all="ignore"):  # anything may lie under a flag
            data[:, pol] += signal_k * gain[:, pol, None].astype(data.dtype)
    return replace(scan, data=data)


class _Job(NamedTuple):
    number: int  # of the signal
    source: Input
    chain: Chain
    scan: Scan
    gain: Floats


@dataclass(frozen=True)
class Injection:
    """Reruns the flagging, restoration, calibration and gridding of a survey that has been through them."""

    survey: Reduction
    scale: float  # what 1 K of a signal is to become in the maps
    workers: int = 0

    def maps(self, signals: Sequence[Signal]) -> Iterator[list[Maps]]:
        """For each signal, the maps of each side with that signal added. The spectra are read once."""
        plan = replace(self.survey.plan, images=())
        totals = [[Accumulator(plan) for _ in range(self.survey.sides)] for _ in signals]

        def work(job: _Job) -> tuple[int, int, Sums]:
            with naming(job.source.name):
                scan = inject(job.scan, observe(signals[job.number], job.scan.layout, plan), job.gain)
                return job.number, job.source.side, grid_block(plan, job.chain(scan)[0], job.source.name)

        with closing(ordered_map(work, self._jobs(len(signals)), self.workers)) as results:
            for number, side, sums in progress(results, f"injecting {len(signals)} mocks"):
                totals[number][side].add(sums)
        while totals:
            yield [total.maps() for total in totals.pop(0)]

    def _jobs(self, count: int) -> Iterator[_Job]:
        steps = self.survey.steps
        restore = steps.restore and replace(steps.restore, check="none")
        for source in self.survey.inputs:
            with naming(source.name):
                source.measure_scales(steps.calibrate)  # maps from the work folder came without them
            chain = Chain(list(filter(None, [steps.flag(source.source.layouts), restore, source.calibration])))
            for raw, flagged in _pieces(source):
                if self.survey.plan.includes(raw.layout):
                    gain = self.scale * _gain(flagged, source.calibration)
                    yield from (_Job(number, source, chain, raw, gain) for number in range(count))


def _pieces(source: Input) -> Iterator[tuple[Scan, Scan]]:
    """Each selected piece as it is on disk, and as flagging and restoring left it."""
    with open_spectra(source.file.path, join=source.file.join) as spectra:
        for number, pick in source.picks.items():
            raw, flagged = spectra.read(spectra.layouts[number]), source.block(number)
            yield from ((piece.cut(raw), piece.cut(flagged)) for piece in pick.pieces())


def _gain(scan: Scan, stage: Calibrate | None) -> Floats:
    """The block's units for each unit of the maps [beam, pol, channel]."""
    if not stage:
        return np.ones((*scan.data.shape[:2], 1))
    gain = stage.solve(scan).gain
    return np.where(np.isfinite(gain), gain, 0)
