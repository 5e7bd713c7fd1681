"""The task that is running: its inputs, which must not be overwritten, and its line of history."""

import re
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from parkes_im import __version__


@dataclass(frozen=True)
class Call:
    name: str = "python"
    arguments: str = ""
    inputs: tuple[Path, ...] = ()
    values: tuple[tuple[str, str], ...] = ()  # every parameter, as text


running: ContextVar[Call] = ContextVar("running", default=Call())  # noqa: B039


def history() -> str:
    """The version and the running call, as one line of printable ASCII for an output's header."""
    call = running.get()
    line = f"parkes_im {__version__} {call.name} {call.arguments}".rstrip()
    return line.encode("unicode_escape").decode("ascii")


def has_run(task: str, lines: Iterable[str]) -> bool:
    """Whether a file's history records a call of `task`."""
    return any(re.match(rf"parkes_im \S+ {task}\b", line) for line in lines)
