"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class TaskError(Exception):
    """A failure that the user can put right. Its message is one line naming the file or parameter and the cause."""

    summary: dict[str, Any] | None = None  # of the work that was done all the same


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Make errors name the file that they arise from."""
    try:
        yield
    except TaskError as error:
        if str(error).startswith(str(source)):
            raise
        raise TaskError(f"{source}: {error}") from error
