"""`loss=hidden`: predict samples that the model was not shown, and lower the error there."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from parkes_im.restoration.compact import Compact
from parkes_im.restoration.detail import Detail, Points
from parkes_im.restoration.guess import first_guess
from parkes_im.restoration.overview import Overview, describe
from parkes_im.training.objective import Batch, Objective, Terms, warm_cosine

SAMPLES, BATCH_SAMPLES = 4096, 1 << 19  # the most that are scored in a waterfall, and in a batch
FLOOR = 0.02  # errors below this share of the residual's rms are not worth chasing


class PreparedBatch(NamedTuple):
    """All of a training batch that does not depend on the weights."""

    overview: Overview
    patches: Tensor
    points: Points
    target: Tensor  # [batch, sample]: the first guess's shortfall, in units of the noise
    kinds: Tensor  # [batch, kind, sample]: weights for all, dead channels, dead cycles and the rest


@torch.no_grad()
def prepare(data: Tensor, missing: Tensor, scored: Tensor, truth: Tensor, generator: torch.Generator) -> PreparedBatch:
    """The inputs and targets for predicting `truth` at some of the missing samples, those `scored`."""
    guess = first_guess(data * ~missing, missing)
    overview = describe(guess, missing)
    detail = Detail(guess.residual, missing, overview)

    batch, counts = len(data), scored.sum((1, 2))[:, None]
    each = min(SAMPLES, BATCH_SAMPLES // batch)
    draws = torch.rand(batch, each, generator=generator, device=data.device, dtype=torch.float64)
    everywhere = torch.cat([scored.nonzero(), missing.new_zeros(1, 3, dtype=torch.long)])
    where = everywhere[(counts.cumsum(0) - counts + (draws * counts).long()).flatten()]
    waterfall, cycle, channel = where.T
    points = detail.points(where)
    target = (truth.take(points.sample) - guess.waterfalls().take(points.sample)) / guess.noise[waterfall, channel]

    dead_channel, dead_cycle = missing.all(1)[waterfall, channel], missing.all(2)[waterfall, cycle]
    kinds = [torch.ones_like(dead_cycle), dead_channel, dead_cycle & ~dead_channel, ~(dead_channel | dead_cycle)]
    weights = torch.stack(kinds).unflatten(1, (batch, -1)).transpose(0, 1) * (counts > 0)[..., None]
    return PreparedBatch(overview, detail.patches, points, target.float().view(batch, -1), weights.float())


def _log_errors(error: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of the rms and of the mean absolute error, [batch, kind]."""
    count = kinds.sum(-1).clamp_min(1)
    square, absolute = ((kinds * part[:, None]).sum(-1) / count for part in (error.square(), error.abs()))
    return (square + FLOOR**2).log() / 2, (absolute + FLOOR).log()


class HiddenLoss(Objective):
    """Lowers each waterfall's error relative to its first guess, so that easy and hard ones count alike.

    Dead channels, dead cycles and the other gaps are also scored apart, as any one of them can hide the others.
    """

    model: Compact

    def __init__(self, model: Compact, learning_rate: float = 3e-4) -> None:
        super().__init__()
        self.model, self.learning_rate = model, learning_rate

    def make_optimisers(self) -> list[Optimizer]:
        weights = list(self.model.parameters())
        return [
            torch.optim.AdamW(weights, self.learning_rate, (0.9, 0.98), weight_decay=0.02, fused=weights[0].is_cuda)
        ]

    def rate(self, step: int, steps: int) -> float:
        return warm_cosine(step, steps)

    def prepared(self, batch: Batch) -> PreparedBatch:
        data, missing, hidden = batch
        generator = torch.Generator(data.device).manual_seed(int(hidden.sum()))
        return prepare(data, missing | hidden, hidden, data, generator)

    def log_ratios(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Log rms and log absolute errors over the first guess's, and each kind's share of the samples."""
        # The corrections are far smaller than the modes that they join, which bfloat16 cannot hold.
        with torch.autocast(batch[0].device.type, enabled=False):
            prepared = self.prepared(batch)
            coarse_output = self.model.coarse(prepared.overview)
            fine = self.model.refine(self.model.patch_features(coarse_output, prepared.patches), prepared.points)
            coarse = coarse_output.correction.flatten().index_select(0, prepared.points.sample).view_as(prepared.target)
            error = coarse + prepared.overview.texture[:, None] * fine.view_as(coarse) - prepared.target
            now, before = _log_errors(error, prepared.kinds), _log_errors(prepared.target, prepared.kinds)
        return now[0] - before[0], now[1] - before[1], prepared.kinds.mean(-1)

    def losses(self, batch: Batch) -> list[Terms]:
        rms, absolute, share = self.log_ratios(batch)
        weights = share.sqrt()
        return [{"hidden": ((rms + absolute) / 2 * weights).sum() / weights.sum().clamp_min(1e-6)}]

    def validate(self, batch: Batch) -> Terms:
        rms, absolute, share = self.log_ratios(batch)
        ratios = ((rms * (share > 0)).sum(0) / (share > 0).sum(0).clamp_min(1)).exp()
        names = ("error", "dead_channels", "dead_cycles", "other_gaps")
        return dict(zip(names, ratios, strict=True)) | {"absolute_error": absolute[:, 0].mean().exp()}
