"""The end of `reduce`: P(k), the fits, the stack and the null tests, with their files and their part of the report."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from parkes_im.errors import TaskError, naming
from parkes_im.formats.nulls import write_nulls
from parkes_im.formats.stacks import write_stack
from parkes_im.formats.wavenumbers import write_spatial_spectra
from parkes_im.imaging.cube import Cube
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.pipeline.spatial import fit_if_any, summarise_spectrum, summarise_stack
from parkes_im.plots.nulls import nulls_figure
from parkes_im.plots.report import Section
from parkes_im.plots.wavenumbers import spatial_figure, stack_figure
from parkes_im.power.amplitude import Amplitude
from parkes_im.power.measure import Measurement
from parkes_im.power.nulls import NullTest
from parkes_im.power.spectrum import Bandpowers
from parkes_im.runtime.task import Summary

log = logging.getLogger(__name__)

_SUSPECT = 0.01  # the chance that sound data fail any of their null tests


@dataclass(frozen=True)
class Results:
    """Each is by the kind of statistic."""

    estimates: Mapping[str, Any] = field(default_factory=dict)
    fits: Mapping[str, Amplitude] = field(default_factory=dict)
    nulls: Sequence[NullTest] = ()
    jackknife: Mapping[str, Any] = field(default_factory=dict)  # errors [bin]

    @classmethod
    def measure(
        cls,
        measure: Measurement,
        settings: ChainSettings,
        power: Bandpowers | None,
        sides: Sequence[Cube],
        whole: Cube,
        splits: Sequence[Cube],
        name: str,
    ) -> "Results":
        """All that `settings` ask for beyond `power`, from cubes that are already clean."""
        estimates = {"cl": power} if power else {}
        for kind in measure.further:
            try:
                estimates[kind] = measure.estimate(kind, sides, name)
            except TaskError as error:
                if kind != "pk2d" or not measure.transfer:
                    raise
                log.warning("the cylindrical spectrum is left uncorrected: %s", error)
                estimates[kind] = replace(measure, transfer=None).estimate(kind, sides, name)
        wanted = [kind for kind in ("cl", "pk") if kind in estimates and settings.asks_for("fit")]
        found = {kind: fit_if_any(estimates[kind], settings.fit, settings.power.cosmology) for kind in wanted}
        results = cls(estimates, {kind: fit for kind, fit in found.items() if fit})
        if not settings.asks_for("nulls"):
            return results
        with naming(name):
            nulls = _reported(measure.nulls(whole, splits, estimates))
            return replace(results, nulls=nulls, jackknife=measure.jackknife(splits, estimates))

    def write(self, paths: Mapping[str, Path], history: Sequence[str]) -> None:
        if self._spatial:
            write_spatial_spectra(paths["pk.fits"], self._spatial, self.fits.get("pk"), history)
        if "stack" in self.estimates:
            write_stack(paths["stack.fits"], self.estimates["stack"], history)
        if self.nulls:
            write_nulls(paths["nulls.fits"], self.nulls, history)

    def summary(self) -> Summary:
        parts = {
            "pk": "pk" in self.estimates and summarise_spectrum(self.estimates["pk"]),
            "fit": {kind: fit.summary() for kind, fit in self.fits.items()},
            "stack": "stack" in self.estimates and summarise_stack(self.estimates["stack"]),
            "nulls": [test.summary() for test in self.nulls],
            "jackknife_err": self.jackknife,
        }
        return {name: part for name, part in parts.items() if part}

    def sections(self) -> Iterator[Section]:
        summary = self.summary()
        if self._spatial:
            text = f"In {summary['pk']['pk_unit']}, with k in h/Mpc. Signal loss: {summary['pk']['signal_loss']}."
            yield Section(
                "P(k)", text, partial(spatial_figure, self._spatial, self.fits.get("pk")), summary["pk"]["bins"]
            )
        if self.fits:
            columns = "statistic", "value", "error", "upper_limit", "significance", "chi2", "dof", "k_eff"
            rows = [{name: fit[name] for name in columns} for fit in summary["fit"].values()]
            best = list(self.fits.values())[-1]
            conventions = "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in best.conventions.items())
            yield Section("Amplitude", f"{best}. Conventions: {conventions}.", None, rows)
        if "stack" in self.estimates:
            text = "The mean around the galaxies, less that around the randoms."
            yield Section("Stack", text, partial(stack_figure, self.estimates["stack"]), [summary["stack"]])
        if self.nulls:
            text = "Each should be zero. The probability is that of a larger chi-squared if it is."
            yield Section("Null tests", text, partial(nulls_figure, self.nulls), summary["nulls"])

    @property
    def _spatial(self) -> list[Any]:
        return [self.estimates[kind] for kind in ("pk", "pk2d") if kind in self.estimates]


def _reported(tests: list[NullTest]) -> list[NullTest]:
    if not tests:
        log.warning("there are no null tests without galaxies, or a split into three or more")
    for test in tests:
        if test.probability < _SUSPECT / len(tests):
            log.warning("a null test of %s fails: %s has a probability of %.2g", test.kind, test.name, test.probability)
    return tests
