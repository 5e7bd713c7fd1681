"""What a user may choose about filling gaps."""
# ruff: noqa: RUF009

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from parkes_im.runtime.kinds import Count, Whole
from parkes_im.runtime.settings import Settings, setting

MAXGAP = 128


@dataclass(frozen=True)
class RestoreSettings(Settings):
    """The parameters of `inpaint_spectra`."""

    STEP, VERSION = "inpaint_spectra", 3

    model: str = setting(
        "default",
        "`default` (the shipped network), `statistical` (its first guess alone), or a file from train_inpaint.",
    )
    restore: Literal["all", "channels", "outliers"] = setting(
        "all", "What to fill: `channels` flagged throughout the scan, the other samples (`outliers`), or `all`."
    )
    maxgap: Count = setting(
        MAXGAP,
        """A sample stays flagged if its gap is longer than this in both cycles and channels (half of this at an edge).
        So do more than 8 channels at a band edge that were never measured.""",
    )
    check: Literal["pooled", "spread", "beams", "none"] = setting(
        "pooled",
        """Which waterfalls the self-check runs on: one in 32 and at least one a scan (`pooled`), a stretch of each beam
        in each scan (`beams`), the same of only a few beams where scans are short (`spread`), or `none`.""",
        recorded=False,
    )
    device: str = setting("auto", "Where the network runs: auto, cpu, cuda or cuda:N.", recorded=False)
    seed: Whole = setting(
        0, "Chooses the samples that the self-check hides. The fills do not depend on it.", recorded=False
    )

    @property
    def model_file(self) -> Path | None:
        """None for a built-in model."""
        return None if self.model in ("default", "statistical") else Path(self.model).expanduser()

    def recorded(self) -> dict[str, Any]:
        """A model's file is known by its contents, as it may be trained again under one name, or be renamed."""
        if not (path := self.model_file):
            return super().recorded()
        with path.open("rb") as file:
            return super().recorded() | {"model": f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"}
