"""A task's summary as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_LONGEST_LIST = 16


def lines(summary: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """`name: value` lines, with a table for each list of records."""
    for name, value in summary.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{printable(name)}:"
            if is_records(list(value.values())):
                yield from _table([{"": key, **record} for key, record in value.items()], indent + "  ")
            else:
                yield from lines(value, indent + "  ")
        elif is_records(value):
            yield f"{indent}{printable(name)}:"
            yield from _table(value, indent + "  ")
        else:
            yield f"{indent}{printable(name)}: {cell(value)}"


def is_records(value: Any) -> bool:
    """Whether `value` is a list of flat records, which a table can show."""
    if not isinstance(value, list) or not value or not all(isinstance(row, Mapping) for row in value):
        return False
    return not any(isinstance(item, Mapping) for row in value for item in row.values())


def cell(value: Any) -> str:
    if isinstance(value, list):
        more = f" ... ({len(value)} in all)" if len(value) > _LONGEST_LIST else ""
        between = "; " if any(isinstance(item, str) and " " in item for item in value) else " "
        return between.join(map(cell, value[:_LONGEST_LIST])) + more or "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value in (None, "", {}) else printable(str(value))


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a header cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _table(records: Sequence[Mapping[str, Any]], indent: str) -> Iterator[str]:
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = [names, *([cell(record.get(name)) for name in names] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (indent + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True))).rstrip()
