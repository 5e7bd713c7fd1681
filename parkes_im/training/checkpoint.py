"""The whole state of a run, in one safetensors file. Nothing in it is pickled."""

import csv
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor
from torch.optim import Optimizer

from parkes_im.errors import TaskError
from parkes_im.training.objective import Objective

KEY = "parkes_im.checkpoint"
VERSION = 2  # in version 1, a LaMa network saw raw data


@dataclass
class State:
    """A run after `step` steps. Each row of `curve` has a step, mean losses, and any scores as "valid_NAME"."""

    objective: Objective
    optimisers: list[Optimizer]
    step: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the model at its lowest validation error, if kept


def save(path: Path, state: State, identity: Mapping[str, Any]) -> None:
    """Replace the checkpoint in one move, so that a kill leaves the old one or the new."""
    tensors = {f"objective/{name}": value for name, value in state.objective.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in state.best.items()}
    for number, optimiser in enumerate(state.optimisers):
        for weight, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser{number}/{weight}/{name}": value for name, value in moments.items()}
    header = {"version": VERSION, "step": state.step, "curve": state.curve, "identity": dict(identity)}
    partial = path.with_name(f".{path.name}.partial")
    try:
        copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
        with partial.open("wb") as file:
            file.write(serialise(copies, {KEY: json.dumps(header)}))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise TaskError(f"{path}: cannot write the checkpoint: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def save_curve(path: Path, curve: list[dict[str, float]]) -> None:
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(name for row in curve for name in row)))
        table.writeheader()
        table.writerows(curve)


def read_header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[KEY])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise TaskError(f"{path}: not a training checkpoint, or a damaged one") from error
    if header["version"] > VERSION:
        raise TaskError(f"{path}: written by a later release of parkes_im")
    return header


def load(path: Path, state: State, identity: Mapping[str, Any]) -> None:
    """Bring `state` to where the checkpoint was written, if that was the same run."""
    header = read_header(path)
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    for name, value in json.loads(json.dumps(dict(identity))).items():
        if (before := header["identity"].get(name)) != value:
            raise TaskError(f"{path}: cannot resume with {name}={value}; the run began with {name}={before}")

    state.step, state.curve, state.best = header["step"], header["curve"], _under("best", tensors)
    state.objective.load_state_dict(_under("objective", tensors))
    for number, optimiser in enumerate(state.optimisers):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in _under(f"optimiser{number}", tensors).items():
            index, name = key.split("/")
            weight = weights[int(index)]
            if value.ndim and value.shape == weight.shape:  # fused optimisers need the weight's own memory layout
                value = weight.detach().clone().copy_(value)
            moments.setdefault(int(index), {})[name] = value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.partition("/")[2]: value for name, value in tensors.items() if name.startswith(f"{prefix}/")}
