"""Running the experiments of one fill. The failure of one costs only itself and those that need its model."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from parkes_im.errors import TaskError
from parkes_im.experiments.design import NETWORKS, Scale
from parkes_im.experiments.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    """Libraries load as they are needed, so that a GPU node without astropy can do all but the C_l."""

    store: Store
    scale: Scale
    device: str
    backbone: str
    seconds: float  # for each training
    workers: int  # threads that clean

    def run(self, names: Sequence[str], pace: Callable[[float], None] = lambda step: None) -> None:
        """`pace` is told each step of training, and then infinity."""
        for name in names:
            started = time.time()
            log.info("%s: started", name)
            try:
                self.store.save(name, self._experiment(name, started + self.seconds, pace))
                log.info("%s: done in %.0f s", name, time.time() - started)
            except Exception as error:
                log.error("%s: %s", name, error, exc_info=not isinstance(error, TaskError | OSError))
            pace(float("inf"))

    def _experiment(self, name: str, deadline: float, pace: Callable[[float], None]) -> dict[str, Any]:
        kind, filler = name.split("-", 1)
        if kind == "train":
            from parkes_im.experiments.networks import train_network

            settings: dict[str, Any] = {"device": self.device, "backbone": self.backbone, "deadline": deadline}
            return train_network(NETWORKS[filler], self.scale, self.store.model(filler), **settings, pace=pace)
        if filler in NETWORKS:
            if not self.store.has(f"train-{filler}"):
                raise TaskError(f"needs train-{filler} first")
            if "diverged" in self.store.load(f"train-{filler}"):
                return {}
        return self._measure(kind, filler)

    def _measure(self, kind: str, filler: str) -> dict[str, Any]:
        from parkes_im.experiments.waterfalls import residual_rms, score_fills
        from parkes_im.restoration.classical import CLASSICAL, load_filler
        from parkes_im.restoration.core import restore

        source = str(self.store.model(filler)) if filler in NETWORKS else filler
        device = "cpu" if filler in CLASSICAL else self.device
        fill = None if filler == "none" else partial(restore, model=load_filler(source), device=device)
        if kind == "rms":
            return residual_rms(self.scale, fill, self.workers)
        if kind == "cl":
            from parkes_im.experiments.spectra import mock_spectra

            return mock_spectra(self.scale, fill, self.workers)
        assert fill
        scores, example = score_fills(self.scale, fill)
        self.store.save_example(f"{kind}-{filler}", example)
        return scores
