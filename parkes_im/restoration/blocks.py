"""`core.restore` as the stage runs it: with a model that is read once, on the GPU or on every core that is free."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from parkes_im.parallel import spare_map
from parkes_im.restoration import core, gaps
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.compact import Compact
from parkes_im.restoration.guess import Statistical
from parkes_im.restoration.models import load_model
from parkes_im.restoration.settings import RestoreSettings
from parkes_im.scan import Floats, Mask


@lru_cache(maxsize=4)
def _loaded(name: str, modified: int, device: torch.device) -> Restorer:
    return load_model(name).to(device)


class Filler:
    """Fills waterfalls [..., cycle, channel]."""

    def __init__(self, settings: RestoreSettings) -> None:
        path, self.maxgap, self.device = settings.model_file, settings.maxgap, core.choose_device(settings.device)
        self.model = _loaded(
            str(settings.model), path.stat().st_mtime_ns if path and path.is_file() else 0, self.device
        )

    def fill(self, data: Floats, missing: Mask, wanted: Mask, out: Floats) -> Mask:
        """Put the data with their fills in the C-ordered `out`, which may be `data`; return which were filled."""
        marks = np.empty(data.shape, bool)
        self._in_batches(partial(self._restore, self.model), [data, missing, wanted], [out, marks])
        return marks

    def compare(self, data: Floats, missing: Mask) -> tuple[Floats, Floats, Mask]:
        """The model's fills, the first guess's, and the samples that both have filled."""
        results = np.empty(data.shape, data.dtype), np.empty(data.shape, data.dtype), np.empty(data.shape, bool)
        self._in_batches(self._compare, [data, missing], results)
        return results

    @staticmethod
    def workable(missing: Mask) -> bool:
        """Whether one waterfall has enough measurements to learn from."""
        return bool(gaps.workable(torch.from_numpy(missing[None])))

    def _restore(self, model: Restorer, data: Floats, missing: Mask, wanted: Mask | None = None) -> tuple[Floats, Mask]:
        return core.restore(data, missing, model, wanted=wanted, maxgap=self.maxgap, device=self.device)

    def _compare(self, data: Floats, missing: Mask) -> tuple[Floats, Floats, Mask]:
        model = self.model
        if isinstance(model, Compact) and self.device.type == "cpu" and np.less_equal(data.shape[1:], model.tile).all():
            return core.with_first_guess(data, missing, model, self.maxgap)
        filled, marks = self._restore(model, data, missing)
        guessed, also = (
            (filled, marks) if isinstance(model, Statistical) else self._restore(Statistical(), data, missing)
        )
        return filled, guessed, marks & also

    def _in_batches(self, work: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        shape = inputs[0].shape
        inputs, outputs = ([part.reshape(-1, *shape[-2:]) for part in parts] for parts in (inputs, outputs))

        def run(batch: slice) -> None:
            for output, part in zip(outputs, work(*(stack[batch] for stack in inputs)), strict=True):
                output[batch] = part

        spare_map(run, [slice(None)] if self.device.type == "cuda" else core.batches(shape, core.CPU_SAMPLES))
