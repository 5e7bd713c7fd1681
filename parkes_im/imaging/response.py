"""What calibration and gridding make of a faint signal, with the data's own flags, models and weights.

The signal is taken as constant within each channel of the maps. Everything is summed over those beforehand, so a
signal costs far less than the spectra did.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from parkes_im import sky
from parkes_im.baseline.model import Baseline
from parkes_im.imaging.axis import band
from parkes_im.imaging.channels import MEASURED, RESTORED, WEIGHT, Placement, weighted_spectra
from parkes_im.imaging.gridding import placement
from parkes_im.imaging.plan import Plan
from parkes_im.imaging.receivers import weigh_block
from parkes_im.scan import Floats, Ints, Layout, Mask, Scan


class BandpassResponse:
    """Takes from a signal what calibration does: its mean over the scan, and what passes for standing waves.

    `summed` adds the last axis of an array into the maps' channels.
    """

    def __init__(self, fit: Baseline, summed: Callable[[Floats], Floats]) -> None:
        # The normal matrices stay those of the spectra's own channels, in which a short ripple is still resolved.
        self.solver, self.stiffness, depth = copy(fit.solver), fit.stiffness, fit.solver.depth
        self.solver.weight, self.solver.depth = summed(fit.solver.weight), summed(depth)
        self.fitted, weight = self.solver.depth > 0, depth + 1e-6 * depth.max()
        self.solver.modes, self.waves = (
            (summed(weight * modes) / np.maximum(summed(weight), 1e-30)).astype(np.float32)
            for modes in (fit.solver.modes, fit.basis.standing_waves(np.eye(fit.basis.size)))
        )

    def __call__(self, signal: Floats) -> Floats:
        """[cycle, channel]"""
        mean, rough = self.solver.fit(signal)
        amplitudes = self.solver.smoothed(rough, self.stiffness) if self.waves.any() else rough
        usual = np.average(amplitudes, 0, self.solver.normal[:, 0, 0])
        mean += self.solver.mean_of(rough - amplitudes) + usual @ self.solver.modes
        return signal - mean * self.fitted - (amplitudes - usual) @ self.waves


@dataclass(frozen=True, eq=False)
class BlockResponse:
    """The response of one block, or of the piece of it that goes into one split."""

    vectors: Floats  # [point, 3], in the maps' frame
    known: Mask  # [beam, cycle]: the spectra that those belong to
    freq: Floats  # [channel]: where the maps' channels lie, in the signal's frame
    bandpasses: Sequence[BandpassResponse | None]  # [beam]
    carried: Floats  # [point, channel]: the weight of the samples that hold the signal
    kernel: sparse.csr_array  # [row, point]
    rows: Ints  # places on the plan's sphere
    by_noise: bool  # whether its weights are measured, and not the header's

    @classmethod
    def of(cls, plan: Plan, scan: Scan, fits: Sequence[Baseline | None]) -> "tuple[BlockResponse, Floats] | None":
        """From a calibrated block and each beam's bandpass fit; with the weight [row, channel] that it gives the maps.

        None if it gives them none.
        """
        layout, size = scan.layout, plan.axis.size
        (waterfalls, report), vectors = weigh_block(plan, scan), sky.pointing(layout)
        known = np.isfinite(vectors[..., 0]) & np.array([bool(each) for each in waterfalls])[:, None]
        if not known.any():
            return None
        place, descending = placement(plan, layout, vectors), bool(layout.freq[-1] < layout.freq[0])
        carried, weight, bandpasses = [], [], [None] * len(waterfalls)
        for beam in np.flatnonzero(known.any(1)).tolist():
            waterfall, cycles = waterfalls[beam], np.flatnonzero(known[beam])
            assert waterfall
            own = Placement(*(each[beam, cycles] for each in place))
            planes = weighted_spectra(waterfall, cycles, own, descending, size)[1]
            # A fill's weight is the share of the residual that is not noise, and it holds that share of a signal.
            carried.append(planes[:, MEASURED] + waterfall.fill_weight**2 * planes[:, RESTORED])
            weight.append(planes[:, WEIGHT])
            if fit := fits[beam]:
                edges = np.median(own.start) + np.median(own.stride) * np.arange(size + 1)
                bandpasses[beam] = BandpassResponse(fit, partial(_summed, edges, descending))  # type: ignore[call-overload]
        points = sky.convert(vectors[known], "icrs", plan.sphere.frame)
        pixel, point, _, value = plan.kernel.pairs(plan.sphere, points)
        rows, row = np.unique(pixel, return_inverse=True)
        kernel = sparse.csr_array((value.astype("f4"), (row, point)), (rows.size, len(points)))
        freq, by_noise = _frequencies(plan, layout, vectors, place, known), bool(np.isfinite(report.noise).any())
        response = cls(points, known, freq, bandpasses, np.concatenate(carried), kernel, rows, by_noise)
        return response, kernel @ np.concatenate(weight)

    def __call__(self, signal: Floats) -> Floats:
        """[row, channel]: what a signal [point, channel] adds to the maps, times their weight."""
        waterfalls = np.zeros((*self.known.shape, self.freq.size), "f4")
        waterfalls[self.known] = signal
        for waterfall, bandpass in zip(waterfalls, self.bandpasses, strict=True):
            if bandpass:
                waterfall[:] = bandpass(waterfall)
        return self.kernel @ (self.carried * waterfalls[self.known])


def signal_doppler(plan: Plan, layout: Layout, vectors: Floats) -> Floats:
    """[beam, cycle]: the frequency in the frame in which the HI is at rest, over that in the spectra."""
    return sky.doppler(layout, vectors, plan.specsys if plan.settings.outframe == "native" else "BARYCENT")


def _frequencies(plan: Plan, layout: Layout, vectors: Floats, place: Placement, known: Mask) -> Floats:
    """Maps in the telescope's frame, or shifted by whole channels, see the HI a little off their own frequencies."""
    (low, spacing), doppler = band(layout), signal_doppler(plan, layout, vectors)
    edge = (low + (0 if layout.freq_offset is None else layout.freq_offset) + place.start * spacing) * doppler
    return edge[known].mean() + (place.stride * spacing * doppler)[known].mean() * (np.arange(plan.axis.size) + 0.5)


def _summed(edges: Floats, descending: bool, values: Floats) -> Floats:
    """The sums of values [..., channel] between `edges`, which count channels from the lowest frequency."""
    values, count = values[..., ::-1] if descending else values, values.shape[-1]
    edges = np.clip(edges, 0, count)
    channel = np.minimum(edges.astype(int), count - 1)
    below = values.cumsum(-1, float)[..., channel] - values[..., channel] * (channel + 1 - edges)
    return np.diff(below).astype("f4")
