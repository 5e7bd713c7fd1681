"""Running the experiments that are left. The failure of one costs only itself and those that need its model."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from parkes_im.errors import TaskError
from parkes_im.experiments.design import EXPERIMENTS, NETWORKS, Scale, repeats, unnumbered
from parkes_im.experiments.store import Store
from parkes_im.parallel import explain, run_jobs

log = logging.getLogger(__name__)


def choose(patterns: Sequence[str], nseeds: int) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in EXPERIMENTS):
            raise TaskError(f"only={pattern}: matches none of {', '.join(EXPERIMENTS)}")
    names = *EXPERIMENTS, *repeats(nseeds)
    return [name for name in names if any(fnmatchcase(unnumbered(name), pattern) for pattern in patterns)]


@dataclass(frozen=True)
class Experiments:
    """Libraries load as they are needed, so that a GPU node without astropy can do all but the C_l."""

    store: Store
    scale: Scale
    device: str
    backbone: str
    seconds: float  # for all the trainings together
    workers: int  # threads that clean

    def run(self, names: Sequence[str], jobs: int) -> None:
        """Run those of `names` that have no result yet, in up to `jobs` processes. Each takes all of one fill's."""
        by_fill = defaultdict(list)
        for name in names:
            if not self.store.has(name):
                by_fill[name.split("-", 1)[1]].append(name)
        groups = list(by_fill.values())
        trainings = sum(group[0].startswith("train-") for group in groups)
        each = replace(self, seconds=self.seconds / max(1, math.ceil(trainings / jobs)))
        for number, error in run_jobs(each._in_turn, groups, jobs):
            if error:
                log.error("%s: %s", ", ".join(groups[number]), error)

    def _in_turn(self, names: Sequence[str], cores: int) -> None:
        for name in names:
            started = time.time()
            log.info("%s: started", name)
            try:
                self.store.save(name, self._experiment(name, started + self.seconds))
                log.info("%s: done in %.0f s", name, time.time() - started)
            except Exception as error:
                log.error("%s: %s", name, explain(error))

    def _experiment(self, name: str, deadline: float) -> dict[str, Any]:
        kind, filler = name.split("-", 1)
        if kind == "train":
            from parkes_im.experiments.networks import train_network

            settings: dict[str, Any] = {"device": self.device, "backbone": self.backbone, "deadline": deadline}
            network, _, number = filler.partition(".")
            seed = self.scale.seed + int(number or 1) - 1
            return train_network(NETWORKS[network], self.scale, self.store.model(filler), seed=seed, **settings)
        if unnumbered(filler) in NETWORKS:
            if not self.store.has(f"train-{filler}"):
                raise TaskError(f"needs train-{filler} first")
            if "diverged" in self.store.load(f"train-{filler}"):
                return {}
        return self._measure(kind, filler)

    def _measure(self, kind: str, filler: str) -> dict[str, Any]:
        from parkes_im.experiments.waterfalls import residual_rms, score_fills
        from parkes_im.restoration.classical import CLASSICAL, load_filler
        from parkes_im.restoration.core import restore

        source = str(self.store.model(filler)) if unnumbered(filler) in NETWORKS else filler
        device = "cpu" if filler in CLASSICAL else self.device
        fill = None if filler == "none" else partial(restore, model=load_filler(source), device=device)
        if kind == "rms":
            return residual_rms(self.scale, fill, self.workers)
        if kind == "cl":
            from parkes_im.experiments.spectra import mock_spectra

            return mock_spectra(self.scale, fill, self.workers)
        assert fill
        drifting, example = score_fills(self.scale, fill, drifting=True)
        self.store.save_example(f"{kind}-{filler}", example)
        return score_fills(self.scale, fill)[0] | {"drifting": drifting}
