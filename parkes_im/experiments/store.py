"""The folder that a run fills: a small file for each experiment, saved as it ends, and the trained models."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.experiments.design import Scale
from parkes_im.runtime.output import staged
from parkes_im.runtime.task import jsonable
from parkes_im.scan import Floats

VERSION = 2


@dataclass(frozen=True)
class Store:
    folder: Path

    def claim(self, scale: Scale) -> None:
        """Start in a new or empty folder, or check that an earlier run there had the same scale."""
        wanted = {"version": VERSION, **asdict(scale)}
        del wanted["nseeds"]  # more may be added later
        if self.has("scale"):
            found = self.load("scale")
            if found.get("version") != VERSION:
                raise TaskError(f"{self.folder}: holds the experiments of another release; give a new folder")
            if changed := [f"{name}={found.get(name)}" for name in wanted if found.get(name) != wanted[name]]:
                raise TaskError(f"{self.folder}: was started with {' '.join(changed)}; give that, or another folder")
        elif self.folder.exists() and any(self.folder.iterdir()):
            raise TaskError(f"{self.folder}: holds other files; give a new folder")
        else:
            self.save("scale", wanted)
        (self.folder / "models").mkdir(exist_ok=True)

    def has(self, name: str) -> bool:
        return self._result(name).exists()

    def load(self, name: str) -> dict[str, Any]:
        try:
            return json.loads(self._result(name).read_text())
        except ValueError as error:
            raise TaskError(f"{self._result(name)}: damaged; delete it to have it made again") from error

    def save(self, name: str, result: dict[str, Any]) -> None:
        with staged(self._result(name), overwrite=True) as draft:
            draft.write_text(json.dumps(jsonable(result)))

    def results(self) -> dict[str, Any]:
        """The scale, and every experiment that has ended."""
        return {path.stem: self.load(path.stem) for path in sorted(self.folder.glob("results/[!.]*.json"))}

    def save_example(self, name: str, example: Floats) -> None:
        with staged(self._result(name).with_suffix(".npy"), overwrite=True) as draft:
            np.save(draft, example.astype("f4"))

    def examples(self) -> dict[str, Floats]:
        return {path.stem.removeprefix("fills-"): np.load(path) for path in self.folder.glob("results/*.npy")}

    def model(self, network: str) -> Path:
        return self.folder / "models" / f"{network}.safetensors"

    def _result(self, name: str) -> Path:
        return self.folder / "results" / f"{name}.json"
