"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class TaskError(Exception):
    """A failure that the user can put right. Its message is one line naming the file or parameter and the cause."""


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Make errors name the file that they arise from."""
    try:
        yield
    except TaskError as error:
        if str(error).startswith(str(source)):
            raise
        raise TaskError(f"{source}: {error}") from error
