"""The one training loop.

A batch and torch's random numbers depend only on the step and the rank, so a checkpoint needs no random state and a
resumed run repeats an unbroken one. The host waits for the device only when it adds a row to the loss curve.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from parkes_im.errors import TaskError
from parkes_im.training import checkpoint, ranks
from parkes_im.training.checkpoint import State
from parkes_im.training.objective import Batch, Objective, Terms

Source = Callable[[int, int], Batch]  # (step, rank) to a batch, always the same one
Row = dict[str, float]

RUNAWAY = 1e3  # a loss this many times its first value has diverged


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    steps: int
    device: str | torch.device = "cpu"
    mixed: bool = False  # bfloat16 autocast
    seed: int = 0
    workers: int = 0  # processes that draw batches ahead, on the CPU
    log_every: int = 50
    check_every: int = 1000  # steps between validations, each followed by a checkpoint
    checkpoint: Path | None = None
    resume: bool = True  # from the checkpoint, if it exists
    curve: Path | None = None  # a CSV file of the loss curve, kept up to date
    identity: Mapping[str, Any] = field(default_factory=dict)  # what a resumed run must share with the first, as JSON
    keep_best: bool = False  # end with the model of lowest validation error, which may be the starting one
    seconds: float = math.inf  # end after this long; several ranks agree on it at the next row of the curve
    cooldown: float = 0.0  # the last share of the steps, or of one rank's time, in which the rates fall to zero
    progress: Callable[[Iterable[Batch]], Iterable[Batch]] = iter  # wraps the batches, as tqdm does


def train(
    objective: Objective,
    source: Source,
    settings: LoopSettings,
    validation: Iterable[Batch] = (),
    report: Callable[[Row], None] = lambda row: None,
) -> list[Row]:
    """Train `objective.model` in place, and return the loss curve. `report` gets each new row, on the first rank.

    `validation` is gone through many times. The model is left on the device, in eval mode.
    """
    with ranks.joined(torch.device(settings.device)) as device:
        objective.to(device)
        state = State(objective, objective.make_optimisers())
        run = _Run(state, settings, device, validation, report)
        if settings.resume and settings.checkpoint and settings.checkpoint.exists():
            checkpoint.load(settings.checkpoint, state, settings.identity)
            if state.step > settings.steps:
                raise TaskError(f"{settings.checkpoint}: already at step {state.step}, past step {settings.steps}")
        else:
            run.record({"step": 0}, check=True)
        run.advance(source)
    if state.best:
        objective.model.load_state_dict(state.best)
    objective.eval()
    return state.curve


@dataclass
class _Steps(Dataset[Batch]):
    source: Source
    rank: int

    def __getitem__(self, step: int) -> Batch:
        return self.source(step, self.rank)


@dataclass
class _Run:
    state: State
    settings: LoopSettings
    device: torch.device
    validation: Iterable[Batch]
    report: Callable[[Row], None]
    started: float = field(default_factory=time.monotonic)

    def advance(self, source: Source) -> None:
        state, settings = self.state, self.settings
        groups = [(group, group["lr"]) for optimiser in state.optimisers for group in optimiser.param_groups]
        batches = DataLoader(
            _Steps(source, ranks.rank()),
            batch_size=None,
            sampler=range(state.step, settings.steps),
            num_workers=settings.workers,
            pin_memory=settings.workers > 0 and self.device.type == "cuda",
        )
        deadline = self.started + settings.seconds
        recent: list[Tensor] = []
        state.objective.train()
        for batch in settings.progress(batches) if ranks.rank() == 0 else batches:
            factor = state.objective.rate(state.step, settings.steps) * self.cooling()
            for group, rate in groups:
                group["lr"] = rate * factor
            terms = self.step(self.to_device(batch))
            recent.append(torch.stack(list(terms.values())))
            state.step += 1
            check = state.step % settings.check_every == 0 or state.step == settings.steps
            overdue = ranks.count() == 1 and time.monotonic() > deadline
            if check or overdue or state.step == 1 or state.step % settings.log_every == 0:
                losses, late = torch.stack(recent), recent[0].new_tensor(time.monotonic() > deadline)
                ranks.average([losses, late])
                self.record({"step": state.step} | self.mean_losses(list(terms), losses), check or bool(late))
                recent.clear()
                if late:
                    return

    def cooling(self) -> float:
        settings = self.settings
        if not settings.cooldown:
            return 1.0
        spent = (time.monotonic() - self.started) / max(settings.seconds, 1e-9) if ranks.count() == 1 else 0.0
        return float(np.clip((1 - max(spent, self.state.step / settings.steps)) / settings.cooldown, 0, 1))

    def to_device(self, batch: Batch) -> Batch:
        return tuple(tensor.to(self.device, non_blocking=self.device.type == "cuda") for tensor in batch)

    def step(self, batch: Batch) -> Terms:
        """Move every optimiser once. A gradient that is not finite counts as zero, so one bad batch ends nothing."""
        state = self.state
        torch.manual_seed(np.random.SeedSequence([self.settings.seed, state.step, ranks.rank()]).generate_state(1)[0])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.settings.mixed):
            losses = state.objective.losses(batch)
        for optimiser, terms in zip(state.optimisers, losses, strict=True):
            weights = [weight for group in optimiser.param_groups for weight in group["params"] if weight.requires_grad]
            total = torch.stack([term.float() for term in terms.values()]).sum()
            total.backward(inputs=weights, retain_graph=terms is not losses[-1])
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            ranks.average(gradients)
            torch.nn.utils.clip_grad_norm_(weights, state.objective.clip)
            for gradient in gradients:
                gradient.nan_to_num_(0.0, 0.0, 0.0)
        for optimiser in state.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        state.objective.after_step(state.step)
        return {name: term.detach().float() for terms in losses for name, term in terms.items()}

    def mean_losses(self, names: list[str], losses: Tensor) -> Row:
        """The means of [step, term] losses over the steps where they are finite."""
        losses = losses.cpu()
        finite = losses.isfinite().all(dim=1)
        if 2 * finite.sum() < len(finite):
            raise self.diverged("the loss is not finite")
        row = dict(zip(names, losses[finite].mean(dim=0).tolist(), strict=True))
        first = self.state.curve[1] if len(self.state.curve) > 1 else row
        start, now = (sum(abs(values[name]) for name in names) for values in (first, row))
        if now > RUNAWAY * max(start, 1.0):
            raise self.diverged(f"the loss rose from {start:.3g} to {now:.3g}")
        return row | ({} if finite.all() else {"skipped": int((~finite).sum())})

    def record(self, row: Row, check: bool) -> None:
        """Add a row to the curve; with `check`, validate and write the checkpoint too."""
        state, settings = self.state, self.settings
        if check:
            ranks.copy_from_first(state.objective)
            if not torch.stack([value.isfinite().all() for value in state.objective.state_dict().values()]).all():
                raise self.diverged("some weights are not finite")
            row |= self.validate()
            lowest = min((old.get("valid_error", math.inf) for old in state.curve), default=math.inf)
            if settings.keep_best and row.get("valid_error", math.inf) < lowest:
                state.best = {name: value.clone() for name, value in state.objective.model.state_dict().items()}
        state.curve.append(row)
        if ranks.rank() == 0:
            if check and settings.checkpoint and state.step:
                checkpoint.save(settings.checkpoint, state, settings.identity)
            if check and settings.curve:
                checkpoint.save_curve(settings.curve, state.curve)
            self.report(row)

    @torch.no_grad()
    def validate(self) -> Row:
        objective = self.state.objective.eval()
        scores = [objective.validate(self.to_device(batch)) for batch in self.validation]
        objective.train()
        if not scores:
            return {}
        means = torch.stack([torch.stack([value.float() for value in score.values()]) for score in scores]).mean(dim=0)
        ranks.average([means])  # so that no rank decides otherwise than the rest
        if self.state.step and not means.isfinite().all():
            raise self.diverged("the validation scores are not finite")
        return {f"valid_{name}": mean for name, mean in zip(scores[0], means.tolist(), strict=True)}

    def diverged(self, sign: str) -> TaskError:
        path = self.settings.checkpoint
        kept = f"; the last checkpoint is kept in {path}" if path and path.exists() else ""
        return TaskError(f"training diverged by step {self.state.step}: {sign}. Try a lower learning rate{kept}")
