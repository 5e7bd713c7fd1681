"""How much of a mock's signal each statistic recovers, once the mock is in the maps.

T is the rise in the data's own statistic when a mock is added, over the mock's. Cleaning answers to the mock in two
parts. One is the *projected* mock, less all that it shares with the removed modes. The other is what the *shift* of
those modes draws from the residual. Where the last mode removed is hardly stronger than the next, that shift is large,
and its square is noise that no number of mocks averages away. So T keeps only the part that follows the mock.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from math import comb
from typing import Any, NamedTuple, cast

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.foregrounds.cubes import clean_again
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import Grid
from parkes_im.parallel import ordered_map
from parkes_im.power.interface import Estimate
from parkes_im.power.measure import Measurement, residuals
from parkes_im.power.mocks import MockSkies, MockSky, per_kelvin, sampled
from parkes_im.power.settings import MockSettings
from parkes_im.power.slope import STEP, Tilt, fit_tilt, shows_signal, slope_settings
from parkes_im.power.splits import Statistic
from parkes_im.power.transfer import Transfer, amplitude_weights
from parkes_im.power.wavenumbers import PowerSpectrum
from parkes_im.runtime.progress import progress
from parkes_im.scan import Floats
from parkes_im.simulation.signal import Signal
from parkes_im.stats import mad_std

log = logging.getLogger(__name__)

_LEAST_FOR_COVARIANCE = 10  # mocks
_WITH_ERRORS = 4  # mocks on which the estimator's own covariance is worked out
_TRIALS = 4  # mocks with which the slope is fitted
_SHIFTS, _USUAL_LOSS = 64, 0.05
_COHERENCE = 5e-4  # of the frequency: HI changes little within it


class Outcome(NamedTuple):
    """One statistic [bin] of one mock."""

    injected: Floats
    recovered: Floats
    observed: Floats  # of the projected mock, with only as many galaxies as the real survey has
    covariance: Floats | None  # that the estimator claims for `observed`


class Share(NamedTuple):
    value: float = 1.0
    err: float = 0.0


ALL = Share()
Outcomes = list[list[Outcome]]  # [depth][statistic]
# What a signal adds to each cube [channel, pixel], given the value of 1 K in their unit.
Inject = Callable[[Signal, float], Sequence[Floats]]


class MockRun:
    """The mocks of one survey, and what its statistics recover of them at each depth of cleaning.

    Parameters
    ----------
    cubes
        The data before cleaning: one map, or the splits or sides of a cross-spectrum.
    measure
        How they are cleaned and measured.
    settings
        The mocks' number, brightness and seed.
    nmodes
        Depths of cleaning, in place of the measurement's own.
    grid
        Holds every pixel and pointing, if that of the first cube does not.
    optional
        Kinds of statistic to pass over in silence if they cannot be measured.
    """

    def __init__(
        self,
        cubes: Sequence[Cube],
        measure: Measurement,
        settings: MockSettings,
        nmodes: Sequence[Any] = (),
        grid: Grid | None = None,
        optional: Collection[str] = (),
    ) -> None:
        first, measure = cubes[0], replace(measure, threads=1)  # mocks run side by side
        self.count, self.scale = settings.nmocks, settings.amplitude * per_kelvin(first.unit, first.freq, first.beam)
        depths = [replace(measure, cleaning=replace(measure.cleaning, nmodes=n)) for n in nmodes if measure.cleaning]
        self.recoveries, self.optional = [Recovery(cubes, each, optional) for each in depths or [measure]], optional
        cleaned = self.recoveries[0].cleaned
        self.skies = MockSkies(cleaned, first.beam, grid or first.grid, measure.galaxies, settings.seed)
        self._measure, self._prior = measure, Tilt(settings.tilt, settings.tilterr)
        self.tilt = Tilt(settings.tilt)
        self._trials: Sequence[Sequence[Outcomes]] = ()  # [redder or bluer][mock]

    def fit_tilt(self, inject: Inject, workers: int = 1, *, gridded: bool = False) -> None:
        """Give the mocks the slope of the data's cross-spectrum, if that is a detection. See `follow`."""
        cleanest = min(self.recoveries, key=lambda each: float(np.nanvar(each.cleaned[0].data)))
        if not (self._prior.err and cleanest.crossed):
            return
        shape = replace(self._measure, further={"pk2d": slope_settings(self._measure.further.get("pk"))})
        try:
            statistic = Statistic(shape.estimators(cleanest.cubes[0].grid)["pk2d"], cleanest.cleaned, cleanest.galaxies)
        except TaskError:  # the maps allow no P(k)
            return
        if not shows_signal(data := cast(PowerSpectrum, statistic.measure())):
            return

        def tried(mock: MockSky) -> Outcomes:
            changes, more = inject(mock.signal, self.scale), {cleanest: [statistic]}
            return [each.outcomes(mock, changes, self.scale, False, more.get(each, ())) for each in self.recoveries]

        tilts, depth = [self._prior.value - STEP, self._prior.value + STEP], self.recoveries.index(cleanest)
        found = self._each(tried, min(self.count, _TRIALS), tilts, workers, gridded, "the sky's slope")
        self._trials = found[::2], found[1::2]
        redder, bluer = (np.mean([mock[depth].pop().recovered for mock in side], 0) for side in self._trials)
        self.tilt = fit_tilt(data, redder, bluer, self._prior)
        log.info("the mocks are tilted by %.2f +- %.2f, to follow the data's spectrum", *self.tilt)

    def follow(self, inject: Inject, workers: int = 1, *, gridded: bool = False) -> list[Outcomes]:
        """What becomes of every mock. With `gridded`, `inject` is given signals that need no more smoothing."""

        def followed(mock: MockSky) -> Outcomes:
            changes = inject(mock.signal, self.scale)
            with_errors = self.count >= _LEAST_FOR_COVARIANCE and mock.number < _WITH_ERRORS
            return [each.outcomes(mock, changes, self.scale, with_errors) for each in self.recoveries]

        return self._each(followed, self.count, [self.tilt.value], workers, gridded, "mocks")

    def _each(
        self,
        work: Callable[[MockSky], Outcomes],
        count: int,
        tilts: Sequence[float],
        workers: int,
        gridded: bool,
        label: str,
    ) -> list[Outcomes]:
        def batch(numbers: range) -> list[Outcomes]:
            return [work(mock) for mock in self.skies.draw(numbers, tilts, gridded=gridded)]

        batches = self.skies.batches(count)
        with closing(ordered_map(batch, batches, workers)) as results:
            return [each for found in progress(results, label, len(batches)) for each in found]

    def transfers(self, outcomes: Sequence[Outcomes], kept: Share = ALL) -> tuple[Transfer, ...]:
        """The tables from every mock's outcomes, where only the share `kept` of each change is real."""
        tables = []
        for depth, recovery in enumerate(self.recoveries):
            main, *trials = (recovery.transfers([x[depth] for x in own], kept) for own in (outcomes, *self._trials))
            for estimate, table, *tried in zip(recovery.estimates, main, *trials, strict=True):
                by_tilt = self.tilt.err * _by_tilt(estimate, table, tried) if tried else None
                tables.append(replace(table, tilt=self.tilt.value, tilt_err=self.tilt.err, by_tilt=by_tilt))
        return _vetted(tables, self.optional)


def transfer_of_maps(
    cubes: Sequence[Cube], measure: Measurement, settings: MockSettings, nmodes: Sequence[Any] = ()
) -> tuple[Transfer, ...]:
    """The transfer functions of cleaning alone, for maps whose spectra are not at hand.

    The parameters are those of `MockRun`. The cubes must be on one grid, and give their frequencies and beam. Those
    that parkes_im restored or calibrated are refused, because `signal_loss` can measure what they lost before gridding.
    """
    if lossy := {"inpaint_spectra", "bandpass", "fgremove", "fgremove of spectra"} & {*cubes[0].processing}:
        raise TaskError(f"the maps have been through {min(lossy)}, whose loss only signal_loss on the spectra can see")
    if not all(np.isfinite(cube.freq).all() and np.isfinite(cube.beam).all() for cube in cubes):
        raise TaskError("mocks need a cube's frequencies and beam")
    run = MockRun(cubes, measure, settings, nmodes)

    def inject(signal: Signal, scale: float) -> list[Floats]:
        return [scale * sampled(signal, cube) for cube in cubes]

    run.fit_tilt(inject, measure.threads, gridded=True)
    return run.transfers(run.follow(inject, measure.threads, gridded=True))


class Recovery:
    """The statistics of the data after one cleaning, and how they answer to a change in the maps.

    What the measurement leaves to the data, such as the depth of cleaning, is held as the data chose it.
    """

    def __init__(self, cubes: Sequence[Cube], measure: Measurement, optional: Collection[str] = ()) -> None:
        self.cubes, self._fits = cubes, measure.clean(cubes)
        self.cleaned, self.galaxies = residuals(cubes, self._fits), measure.galaxies[0] if measure.galaxies else None
        self.statistics, self.estimates = [], []
        for kind, make in measure.estimators(cubes[0].grid).items():
            with suppress(*[TaskError] * (kind in optional)):
                statistic = Statistic(make, self.cleaned, self.galaxies)
                self.estimates.append(statistic.measure([replace(cube) for cube in self.cleaned]))
                self.statistics.append(statistic)
        self._models = [cube.data - np.nan_to_num(left.data) for cube, left in zip(cubes, self.cleaned, strict=True)]

    def outcomes(
        self, mock: MockSky, changes: Sequence[Floats], scale: float, with_errors: bool, more: Sequence[Statistic] = ()
    ) -> list[Outcome]:
        """Each statistic, and any `more`, of a mock which times `scale` changed each cube by [channel, pixel]."""
        response, projected = self._response(changes, [cube.data for cube in self.cubes]), self._projected(changes)
        shift = [a - b for a, b in zip(response, projected, strict=True)]
        ideal = [scale * sampled(mock.ideal, cube) for cube in self.cleaned]
        results = []
        for statistic in (*self.statistics, *more):

            def values(maps: Sequence[Floats], statistic: Statistic = statistic) -> Floats:
                return statistic.values(self._holding(maps), mock.tracers)

            injected = values(ideal)
            if self.galaxies:
                recovered = values(response)
            elif len(self.cubes) > 1:
                recovered = values(response) - values(shift)
            else:  # the noise is on both sides, and a shift takes from it just its product with the mock
                plus, minus = (values([changes[0] + sign * shift[0]]) for sign in (1, -1))
                recovered = values(projected) + (plus - minus) / 4
            observed = statistic.values(self._holding(projected), mock.galaxies) if self.crossed else recovered
            wanted = with_errors and self.crossed
            claimed = statistic.measure(self._holding(projected), mock.galaxies).covariance if wanted else None
            results.append(Outcome(injected, recovered, observed, claimed))
        return results

    def rms_over_noise(self, changes: Sequence[Floats]) -> float:
        """The rms of what cleaning leaves of the changes over that of the noise, in channels that HI would fill."""
        first, weight = self.cleaned[0], np.hstack([cube.measured for cube in self.cleaned])
        order = min(len(weight) - 1, 2)  # differences along the band leave out any foreground that is left
        rough = np.diff(np.hstack([cube.data for cube in self.cleaned]), order, 0) * np.sqrt(weight[order:])
        noise = mad_std(np.where(weight[order:] > 0, rough, np.nan).ravel()) / np.sqrt(comb(2 * order, order))
        noise *= np.sqrt(min(first.channel_width / first.freq.mean() / _COHERENCE, 1))
        left = self._weighted(self._projected(changes))[weight > 0]
        return float(np.sqrt(np.mean(left**2)) / noise) if noise > 0 else np.inf

    def share_kept(self, changes: Sequence[Floats], expected: Sequence[Floats]) -> Share:
        """The part of the `expected` changes that is found in `changes`, after cleaning.

        Its error is the chance agreement with shifted copies of `expected`. A loss that is poorly known counts less.
        """
        due = self._weighted(self._projected(expected))
        lost = due - self._weighted(self._projected(changes))
        shifts = np.random.default_rng(0).integers(due.shape, size=(_SHIFTS, 2))
        chance = [np.vdot(lost, np.roll(due, shift, (0, 1))) for shift in shifts]
        loss, err = np.array([np.vdot(lost, due), np.std(chance)]) / np.vdot(due, due)
        log.debug("a loss of %.4f +- %.4f", loss, err)
        trust = 1 / (1 + err**2 / max(loss**2 - err**2, _USUAL_LOSS**2))
        return Share(float(1 - trust * loss), float(np.sqrt(trust) * err))

    def transfers(self, outcomes: Sequence[Sequence[Outcome]], kept: Share) -> list[Transfer]:
        """Each statistic's T from `outcomes` [mock][statistic], where `kept` of the amplitude reaches the maps."""
        power = 1 if self.galaxies else 2
        factor = Share(kept.value**power, power * kept.err / kept.value)
        return [
            _transfer(estimate, own, factor, len(self.cubes) > 1)
            for estimate, own in zip(self.estimates, zip(*outcomes, strict=True), strict=True)
        ]

    @property
    def crossed(self) -> bool:
        """An auto-spectrum does not show how much of it is signal, by which the mocks' covariance must be scaled."""
        return bool(self.galaxies) or len(self.cubes) > 1

    def _projected(self, changes: Sequence[Floats]) -> list[Floats]:
        """With no residual to draw from, the modes can only take their own share."""
        return self._response(changes, self._models)

    def _response(self, changes: Sequence[Floats], maps: Sequence[Floats]) -> list[Floats]:
        """What the changes add to the cleaned `maps`. Taking them with either sign leaves the linear part."""
        if not self._fits:
            return list(changes)
        parts = list(zip(self.cubes, maps, changes, strict=True))
        plus, minus = (
            clean_again(self._fits, [replace(cube, data=data + sign * change) for cube, data, change in parts])
            for sign in (1, -1)
        )
        return [(a.data - b.data) / 2 for a, b in zip(plus, minus, strict=True)]

    def _holding(self, maps: Sequence[Floats]) -> list[Cube]:
        return [replace(cube, data=data) for cube, data in zip(self.cleaned, maps, strict=True)]

    def _weighted(self, maps: Sequence[Floats]) -> Floats:
        """[channel, pixel of each cube in turn]: values over their noise."""
        pairs = zip(maps, self.cleaned, strict=True)
        return np.hstack([np.nan_to_num(data) * np.sqrt(cube.measured) for data, cube in pairs])


def _vetted(transfers: Sequence[Transfer], optional: Collection[str]) -> tuple[Transfer, ...]:
    """The tables that are not mostly noise, with NaN in the bins that must not be divided by."""
    good, refusals = [], []
    for each in transfers:
        name = each.kind + f" with nmodes={each.nmodes}" * (each.nmodes is not None)
        try:
            usable = each.usable()
        except TaskError as error:
            refusals += [f"{name}: {error}"] * (each.kind not in optional)
            continue
        if not usable.all() and each.kind not in optional:
            log.warning("%s: T is nearly zero or poorly known in %d of %d bins", name, (~usable).sum(), usable.size)
        good.append(replace(each, value=np.where(usable, each.value, np.nan)))
    if all(each.kind in optional for each in good):
        raise TaskError(refusals[0])
    for refusal in refusals:
        log.warning("%s; it is left out", refusal)
    return tuple(good)


def _transfer(estimate: Estimate, outcomes: Sequence[Outcome], kept: Share, two_maps: bool) -> Transfer:
    injected, recovered, observed = (np.array([each[n] for each in outcomes]) for n in range(3))
    if two_maps:  # of the shift's square, the part that follows the projected mock is known from the first order
        projected = observed.mean(0)
        ratio = (recovered.mean(0) - projected) / np.where(projected > 0, 2 * projected, np.inf)
        recovered = recovered + np.clip(ratio, -1, 1) ** 2 * observed
    mean, excess = injected.mean(0), None
    if claimed := [each.covariance for each in outcomes if each.covariance is not None]:
        excess = kept.value**2 * _excess(observed, claimed)
    before, after = injected, kept.value * recovered
    if estimate.pooled:
        before, after = (np.outer(np.nan_to_num(x) @ np.nan_to_num(mean), np.ones(mean.size)) for x in (before, after))
    with np.errstate(divide="ignore", invalid="ignore"):
        value = after.mean(0) / before.mean(0)  # a mean of ratios would be thrown by a mock with little in some bin
        scatter = (after - value * before).std(0, ddof=1) / np.abs(before.mean(0))
    return Transfer(
        kind=estimate.kind,
        bins=estimate.bins,
        value=value,
        scatter=scatter,
        mocks=len(outcomes),
        recipe=estimate.recipe,
        unflagged=kept.value,
        common_err=kept.err,
        injected=mean,
        recovered=kept.value * recovered.mean(0),
        excess=excess,
    )


def _by_tilt(estimate: Estimate, table: Any, trials: Sequence[Any]) -> Floats:
    """[bin]: how the correction of the mocks' `recovered` statistic changes with their tilt, from two trials."""
    if estimate.pooled:
        known = np.isfinite(estimate.values) & (np.diag(estimate.covariance) > 0)
        fit = amplitude_weights(table.recovered, estimate.covariance, known)[known]
        redder, bluer = ((x.injected - x.recovered) / (fit @ x.recovered[known]) for x in trials)
        return np.nan_to_num(bluer - redder) / (2 * STEP)
    with np.errstate(divide="ignore", invalid="ignore"):
        change = np.log(trials[0].value / trials[1].value) / (2 * STEP)
    return np.nan_to_num(np.clip(change, -1, 1) * table.injected)


def _excess(samples: Floats, claimed: Sequence[Floats]) -> Floats:
    """[bin, bin]: the covariance of `samples` [mock, bin] beyond that `claimed` for the first few, where it is more.

    It comes from the scatter of what cleaning takes, and from the HI's not being Gaussian.
    """
    samples, claim = np.nan_to_num(samples), np.nan_to_num(np.mean(claimed, 0))
    scale = np.sqrt(np.where(np.diag(claim) > 0, np.diag(claim), 1))
    samples, claim = samples / scale, claim / np.outer(scale, scale)
    power = np.sum(samples**2, 1)
    claim *= power.mean() / power[: len(claimed)].mean()  # the first few may be brighter or fainter than most
    variance, axes = np.linalg.eigh(claim)
    root = axes * np.sqrt(np.maximum(variance, 1e-6 * variance.max()))
    found, directions = np.linalg.eigh(np.atleast_2d(np.cov(np.linalg.solve(root, samples.T))))
    factor = scale[:, None] * root @ directions * np.sqrt(np.maximum(found - 1, 0))
    return factor @ factor.T
