"""A part of the report that another module fills."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure


class Section(NamedTuple):
    """A heading, a paragraph, a picture and a table."""

    title: str
    text: str
    draw: Callable[[], Figure] | None
    rows: Sequence[Mapping[str, Any]]
