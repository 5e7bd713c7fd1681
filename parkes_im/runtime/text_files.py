"""Parameter files and flag lists: lines of `name=value`, read as data and never executed."""

import re
from collections.abc import Iterator
from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import unquote

MAX_BYTES = 16 << 20

_QUOTED = "'[^']*'|\"[^\"]*\"|\u2018[^\u2019]*\u2019|\u201c[^\u201d]*\u201d"
# A quote opens only at the start of a value, so that 22.3' and O'Brien stay as they are.
_STRING = rf"(?<![^\s=:\[,])(?:{_QUOTED})"
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|(?:^|(?<=[\s'\"\]]))#.*")
_STRING_OR_NAME = re.compile(rf"{_STRING}|(?<![^\s,;])([A-Za-z_]\w*)\s*=")
_ITEM = re.compile(rf"\s*({_QUOTED}|[^,]+)")


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Where each line is, for messages, and its text; comments and empty lines are left out."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        path.stat()
        raise TaskError(f"{path}: is not a text file of at most {MAX_BYTES >> 20} MB")
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        text = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", line).strip()
        if "\ufffd" in text or "\0" in text:
            raise TaskError(f"{path}, line {number}: is not UTF-8 text; save the file as UTF-8")
        if text and not re.fullmatch(r"---|```\w*", text):  # as YAML and pasted Markdown begin
            yield f"{path}, line {number}", text


def assignments(line: str) -> dict[str, str]:
    """The values in a line such as `scan='1~3' spw=0:10~20`, by name."""
    names = [match for match in _STRING_OR_NAME.finditer(line) if match[1]]
    if not names or names[0].start():
        raise TaskError(f"cannot read {line[:60]!r}; write name='value'")
    found: dict[str, str] = {}
    for name, stop in zip(names, [*(match.start() for match in names[1:]), len(line)], strict=True):
        if name[1].lower() in found:
            raise TaskError(f"{name[1]} is given twice")
        value = line[name.end() : stop].strip().rstrip(",;").rstrip()
        if not re.fullmatch(rf"{_QUOTED}|\S*", re.sub(r"\s*([,;~])\s*", r"\1", " ".join(value.split()))):
            raise TaskError(f"cannot read {name[1]}={value[:60]}; put each value in one pair of quotes")
        found[name[1].lower()] = unquote(value)
    return found


def holds_names(value: str) -> bool:
    """Whether another `name=` follows, outside quotes."""
    return any(match[1] and match.start() for match in _STRING_OR_NAME.finditer(value))


def items(text: str) -> list[str]:
    """The entries of a list such as `["a, b.fits", c.fits]`."""
    return [item for item in map(unquote, _ITEM.findall(text[1:-1])) if item]
