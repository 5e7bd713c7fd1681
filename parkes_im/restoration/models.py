"""Building models, and model files: safetensors with the format version, architecture, scaling and recipe."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from parkes_im import __version__
from parkes_im.errors import TaskError
from parkes_im.restoration.base import Restorer
from parkes_im.restoration.compact import Compact
from parkes_im.restoration.guess import Statistical
from parkes_im.restoration.lama import Flattened, Lama

FORMAT = "parkes_im model"
PLAIN, FLATTENED = "1", "2"  # versions; a release that knows only the first must not run a LaMa of the second
WIDEST = 256
SHIPPED = Path(__file__).with_name("default.safetensors")


def build_model(arch: str, *, flat: bool = True, **config: Any) -> Restorer:
    """An untrained network: `compact`, or one of the LaMa generators, which work on flattened data if `flat`."""
    if config.get("width", 0) > WIDEST:
        raise ValueError(f"a network's width can be at most {WIDEST}")
    if arch == "compact":
        return Compact(**config)
    network = Lama(arch=arch, flat=flat, **config)
    return Flattened(network) if flat else network


def save_model(path: Path, model: Restorer, recipe: Mapping[str, Any]) -> None:
    metadata = {
        "format": FORMAT,
        "version": FLATTENED if isinstance(model, Flattened) else PLAIN,
        "written_by": f"parkes_im {__version__}",
        "architecture": json.dumps({"arch": "compact"} | model.config),
        "scaling": model.scaling,
        "guarded": json.dumps(isinstance(model, Compact) and model.guarded),  # a fine-tuned model inherits it
        "recipe": json.dumps(recipe, default=str),
    }
    weights = {name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    Path(path).write_bytes(save(weights, metadata))


def load_model(name: str | Path) -> Restorer:
    """The shipped model (`default`), the first guess alone (`statistical`), or a model file; ready to fill."""
    if str(name) == "statistical":
        return Statistical()
    path = SHIPPED if str(name) == "default" else Path(name).expanduser()
    if not path.is_file():
        raise TaskError(f"{path}: no such model file; the built-in models are default and statistical")
    try:
        with safe_open(path, "pt") as file:
            metadata, weights = file.metadata() or {}, {key: file.get_tensor(key) for key in file.offset_keys()}
    except SafetensorError as error:
        raise TaskError(f"{path}: not a model file, or a damaged one ({error})") from None
    if metadata.get("format") != FORMAT:
        raise TaskError(f"{path}: a safetensors file, but not a model from train_inpaint")
    if metadata.get("version") not in (PLAIN, FLATTENED):
        raise TaskError(f"{path}: model format {metadata.get('version')} needs a newer parkes_im")
    if not all(value.isfinite().all() for value in weights.values()):
        raise TaskError(f"{path}: some of the model's weights are not finite")
    try:
        with torch.random.fork_rng(devices=[]):
            model = build_model(**json.loads(metadata["architecture"]), flat=metadata["version"] == FLATTENED)
        model.load_state_dict(weights)
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise TaskError(f"{path}: the weights do not fit the architecture that the file names") from None
    if isinstance(model, Compact):
        model.guarded = path == SHIPPED or metadata.get("guarded") == "true"
        model.thrifty = path == SHIPPED
    return model.eval()
