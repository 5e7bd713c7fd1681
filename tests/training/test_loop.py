"""The loop, on a linear regression whose answer is known. Run as a script, this is one rank of that regression."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from parkes_im.errors import TaskError
from parkes_im.training import ranks
from parkes_im.training.loop import LoopSettings, train
from parkes_im.training.objective import Objective

SLOPES = [2.0, -1.0, 0.5]


class Regression(Objective):
    def __init__(self, rate=0.1, dropout=0.0, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.model = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(3, 1, bias=False))
        self.learning_rate = rate

    def make_optimisers(self):
        return [torch.optim.Adam(self.parameters(), self.learning_rate)]

    def rate(self, step, steps):
        return 1 - step / steps

    def losses(self, batch):
        return [{"square": self.validate(batch)["error"]}]

    def validate(self, batch):
        return {"error": (self.model(batch[0])[:, 0] - batch[1]).square().mean()}

    @property
    def slopes(self):
        return self.model[1].weight[0].tolist()


def line(step, rank=0):
    x = torch.randn(16, 3, generator=torch.Generator().manual_seed(step)).chunk(ranks.count())[rank]
    return x, x @ torch.tensor(SLOPES)


@pytest.mark.parametrize("mixed", [False, True])
def test_finds_the_slopes(mixed):
    objective = Regression()
    curve = train(objective, line, LoopSettings(steps=200, check_every=100, mixed=mixed), [line(999)])
    assert objective.slopes == pytest.approx(SLOPES, abs=0.02)
    assert [row["step"] for row in curve] == [0, 1, 50, 100, 150, 200]
    assert [row["step"] for row in curve if "valid_error" in row] == [0, 100, 200]


def test_a_broken_run_resumes_bit_for_bit(tmp_path):
    def interrupted(step, rank):
        if step == 27:
            raise KeyboardInterrupt
        return line(step)

    common = {"steps": 40, "check_every": 10, "log_every": 4, "keep_best": True}
    whole, resumed = Regression(dropout=0.2), Regression(dropout=0.2, seed=5)
    curve = train(whole, line, LoopSettings(**common), [line(999)])
    settings = LoopSettings(**common, checkpoint=tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        train(Regression(dropout=0.2), interrupted, settings, [line(999)])
    assert train(resumed, line, settings, [line(999)]) == curve
    assert resumed.slopes == whole.slopes


def test_another_runs_checkpoint_is_refused(tmp_path):
    train(Regression(), line, LoopSettings(steps=2, checkpoint=tmp_path / "run", identity={"batchsize": 4}))
    with pytest.raises(TaskError, match="began with batchsize=4"):
        train(Regression(), line, LoopSettings(steps=4, checkpoint=tmp_path / "run", identity={"batchsize": 8}))
    (tmp_path / "run").write_bytes((tmp_path / "run").read_bytes()[:-5])
    with pytest.raises(TaskError, match="damaged"):
        train(Regression(), line, LoopSettings(steps=4, checkpoint=tmp_path / "run"))


@pytest.mark.parametrize(("factor", "sign"), [(torch.nan, "not finite"), (1e4, "rose")])
def test_divergence_stops_the_run_and_spares_the_checkpoint(tmp_path, factor, sign):
    def spoilt(step, rank):
        x, y = line(step)
        return x, y * (factor if step >= 10 else 1)

    settings = LoopSettings(steps=30, check_every=10, checkpoint=tmp_path / "run")
    with pytest.raises(TaskError, match=f"diverged by step 20.*{sign}"):
        train(Regression(), spoilt, settings)
    resumed, whole = Regression(), Regression()
    train(resumed, line, settings)
    train(whole, line, LoopSettings(steps=30))
    assert resumed.slopes == whole.slopes


def test_one_bad_batch_is_skipped_and_counted():
    objective = Regression()
    curve = train(objective, lambda step, rank: [x / (step != 7) for x in line(step)], LoopSettings(steps=200))
    assert objective.slopes == pytest.approx(SLOPES, abs=0.02)
    assert sum(row.get("skipped", 0) for row in curve) == 1


def test_training_that_only_harms_gives_back_the_starting_model():
    objective = Regression()
    start, x = objective.slopes, line(999)[0]
    train(objective, line, LoopSettings(steps=20, check_every=5, keep_best=True), [(x, x @ torch.tensor(start))])
    assert objective.slopes == start


def test_a_time_limit_ends_the_run_with_a_checkpoint(tmp_path):
    curve = train(Regression(), line, LoopSettings(steps=1000, seconds=-1, checkpoint=tmp_path / "run"))
    assert curve[-1]["step"] == 1
    assert (tmp_path / "run").exists()


def test_cooling_brings_the_rate_down_over_the_last_steps():
    class Falling(Regression):
        def make_optimisers(self):
            return [torch.optim.SGD(self.parameters(), 1.0)]

        def rate(self, step, steps):
            return 1.0

        def losses(self, batch):
            return [{"slope": self.model[1].weight[0, 0]}]

    objective = Falling()
    start = objective.slopes[0]
    train(objective, line, LoopSettings(steps=10, cooldown=0.4))
    assert start - objective.slopes[0] == pytest.approx(7 + 0.75 + 0.5 + 0.25)


def test_two_ranks_with_half_a_batch_each_equal_one_with_all(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, "--nproc-per-node=2", __file__, tmp_path], check=True, timeout=600)
    alone = Regression()
    train(alone, line, LoopSettings(steps=20))
    first, second = (json.loads((tmp_path / str(rank)).read_text()) for rank in (0, 1))
    assert first["slopes"] == second["slopes"] == pytest.approx(alone.slopes, abs=1e-5)
    # A thread of the group that is still there at exit can abort a run that has succeeded.
    assert not [name for name in first["threads"] + second["threads"] if "gloo" in name]


if __name__ == "__main__":
    mine = Regression(seed=ranks.rank())
    train(mine, line, LoopSettings(steps=20, check_every=10, checkpoint=Path(sys.argv[1], "run")), [line(999)])
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    Path(sys.argv[1], str(ranks.rank())).write_text(json.dumps({"slopes": mine.slopes, "threads": threads}))
