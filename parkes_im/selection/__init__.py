"""CASA's data selection. This file is all that a task's declaration needs, so it imports nothing heavy."""

import dataclasses
from dataclasses import dataclass
from typing import Any


def _text(help: str) -> Any:
    return dataclasses.field(default="", metadata={"help": help})


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A selection as the user typed it. Empty text selects everything."""

    spw: str = _text("Windows and channels, counted from 0: `0,2`, `0:10~20;57~63` or `*:800~810MHz`.")
    scan: str = _text("Scan numbers: `1~8,12`, `>3` or `!5`.")
    beam: str = _text("Beams, counted from 1: `1~4,7` or `!13`.")
    pol: str = _text("Polarisations, by name or counted from 0: `XX,YY` or `0`.")
    field: str = _text("Fields, by name or counted from 0 in order of appearance: `3C*` or `0~1`.")
    intent: str = _text("Observing intents or modes, by name: `*ON_SOURCE*`.")
    timerange: str = _text("UTC times: `2016/09/15/10:00:00~10:30:00`, `10:00:00+0:05:00` or `>10:15:00`.")
    joinscans: bool = dataclasses.field(
        default=False, metadata={"help": "Treat consecutive scans of one integration each as one scan."}
    )

    def __str__(self) -> str:
        return " ".join(f"{name}={text}" for name, text in vars(self).items() if isinstance(text, str) and text)

    def __bool__(self) -> bool:
        return bool(str(self))
