"""As in CASA: show a task's parameters, save them, and run them again.

from parkes_im.shell import go, inp, tget, tput
"""

import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import parkes_im.tasks as tasks
from parkes_im import __version__
from parkes_im.errors import TaskError, naming
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.runtime import text_files
from parkes_im.runtime.kinds import REQUIRED, Parameter, suggest, unquote
from parkes_im.runtime.output import staged
from parkes_im.runtime.task import Summary, Task

FORMAT_VERSION = 1
_TITLE = "# Parameters for parkes_im"


def inp(task: Task | str, **given: Any) -> None:
    """Print a task's parameters, with `given` in place of the defaults. The text is a parameter file."""
    print(parameter_text(find(task), given), end="")


def tput(task: Task | str, path: str | Path, **given: Any) -> None:
    """Save a task's parameters. An earlier saved set is replaced; any other file is not."""
    path, text = Path(path), parameter_text(find(task), given)
    if path.is_file() and not _is_saved_set(path):
        raise TaskError(f"{path}: exists, and is not a saved set of parameters")
    with staged(path, overwrite=True) as draft:
        draft.write_text(text, "utf-8")


def tget(path: str | Path, task: Task | str | None = None) -> tuple[Task, dict[str, Any]]:
    """The task that a parameter file is for, and the values that it gives. `task` serves a file that names none."""
    entries = _entries(Path(path))
    place, version = entries.pop("fileversion", (path, FORMAT_VERSION))
    if unquote(str(version)) != str(FORMAT_VERSION):
        raise TaskError(f"{place}: fileversion {version} needs a newer parkes_im than {__version__}")
    place, name = entries.pop("taskname", (path, task))
    with naming(place):
        if not name:
            raise TaskError("names no task; add a line such as taskname = reduce")
        found = find(unquote(name) if isinstance(name, str) else name)
        if task and _share_a_chain(found, find(task)):  # the settings carry over, but not its outputs or defaults
            theirs = found.parameters
            found, shared = find(task), find(task).parameters.keys() - {"outfile", "overwrite"}
            entries = {
                name: entry
                for name, entry in entries.items()
                if name not in theirs or (name in shared and unquote(str(entry[1])) != _default_text(theirs[name]))
            }
        elif task and found is not find(task):
            raise TaskError(f"these are parameters for {found.name}, not for {find(task).name}")
    given = {}
    for name, (place, value) in entries.items():
        if name in found.parameters and value in ("", []):  # left blank: the default, or still to be given
            continue
        with naming(place):
            found.resolve({name: value})
        given[name] = value
    return found, given


def go(path: str | Path, **changes: Any) -> Summary:
    """Run the task of a parameter file, with `changes` in place of its values."""
    task, given = tget(path)
    return task(**given | changes)


def find(task: Task | str) -> Task:
    if isinstance(task, Task):
        return task
    if task not in tasks.__all__:
        raise TaskError(f"there is no task {task!r}{suggest(task, tasks.__all__)}")
    return getattr(tasks, task)


def _default_text(parameter: Parameter) -> str:
    return "" if parameter.default is REQUIRED else parameter.kind.show(parameter.default)


def _share_a_chain(one: Task, other: Task) -> bool:
    return one is not other and all(ChainSettings in task.groups.values() for task in (one, other))


def parameter_text(task: Task, given: Mapping[str, Any]) -> str:
    rows = [f"{_TITLE}. Run them with: parkes-im go FILE", f"taskname = {task.name}", f"fileversion = {FORMAT_VERSION}"]
    for name, value in task.resolve(given).items():
        parameter = task.parameters[name]
        note = f"({parameter.kind.label}{', required' * (parameter.default is REQUIRED)}) {parameter.help}"
        rows += ["", *textwrap.wrap(note, 100, initial_indent="# ", subsequent_indent="# ")]
        rows.append(f"{name} = {_written(parameter, value, given.get(name))}".rstrip())
    return "\n".join(rows) + "\n"


def _written(parameter: Parameter, value: Any, typed: Any) -> str:
    kind = parameter.kind
    if value is REQUIRED:
        return ""
    if callable(value):
        raise TaskError(f"{parameter.name}: a function cannot be written to a parameter file")
    if kind.base is Path and kind.container and value:
        return f"[{', '.join(_quoted(str(path)) for path in value)}]"
    text = unquote(typed) if kind.unit and isinstance(typed, str) else kind.show(value)
    is_plain = re.fullmatch(r"[\w.+-]+", text) or not (text or kind.show(parameter.default))
    return text if is_plain else _quoted(text)


def _quoted(text: str) -> str:
    quote = "'" if '"' in text else '"'
    if quote in text or not text.isprintable():
        raise TaskError(f"{text!r} cannot be written to a parameter file")
    return f"{quote}{text}{quote}"


def _is_saved_set(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_TITLE)) == _TITLE.encode()


def _entries(path: Path) -> dict[str, tuple[Any, Any]]:
    """Each name's place in the file, and its value: text, or a list of texts."""
    entries: dict[str, tuple[Any, Any]] = {}
    for place, line in _statements(path):
        match = re.fullmatch(r"(?:--)?([A-Za-z_]\w*)\s*[=:](.*)", line)
        if not match:
            raise TaskError(f"{place}: cannot read {line[:60]!r}; write name = value")
        name, value = match[1].lower(), match[2].strip().rstrip(",;").rstrip()
        if name in entries:
            raise TaskError(f"{place}: {name} is given twice")
        if text_files.holds_names(value):
            raise TaskError(f"{place}: give one parameter a line, or put the value in quotes")
        entries[name] = place, text_files.items(value) if value[:1] + value[-1:] == "[]" else value
    if not entries:
        raise TaskError(f"{path}: holds no parameters")
    return entries


def _statements(path: Path) -> Iterator[tuple[str, str]]:
    """The lines, with a list in brackets that runs over several of them joined into one."""
    lines = text_files.lines(path)
    for place, line in lines:
        parts = [line]
        while re.match(r"\w+\s*[=:]\s*\[[^\]]*$", line) and not parts[-1].rstrip(",;").endswith("]"):
            if (following := next(lines, None)) is None:
                raise TaskError(f"{place}: the list has no closing ]")
            parts.append(following[1])
        yield place, ",".join(parts)
