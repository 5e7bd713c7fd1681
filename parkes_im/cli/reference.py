"""The reference page and the Stimela cabs, from the tasks' declarations. `make docs` writes both."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import parkes_im.tasks as tasks
from parkes_im import shell
from parkes_im.runtime.kinds import REQUIRED, Parameter
from parkes_im.runtime.task import SELECTION_NAMES, Task

_NOTICE = "Written by `make docs` from the declarations in tasks/. Edit those, not this file."
_INTRODUCTION = """# Tasks

<!-- {notice} -->

```sh
parkes-im listobs infile=scan.sdfits beam=1~4      # or --infile scan.sdfits --beam 1~4
```
```python
from parkes_im.tasks import listobs

summary = listobs(infile="scan.sdfits", beam="1~4")
```

A task prints its summary (`--json` for JSON), or returns it as a dict. It never changes its input, and its output
appears whole or not at all. On failure it exits non-zero with one line that gives the cause, or raises
`parkes_im.errors.TaskError`. Angles and frequencies need a unit (`22.3arcmin`, `800MHz`). Lists take commas, and lists
of files take patterns too. [casa.md](casa.md) has the selection grammar and parameter files. In Python, give
parameters by name; `inspect.signature(task)` shows those that may also go by position.
"""


def files() -> dict[Path, str]:
    """The text of each generated file, by its path from the project's root."""
    declared = [shell.find(name) for name in tasks.__all__]
    cabs = {"cabs": {f"parkes_im.{task.name}": _cab(task) for task in declared}}
    return {
        Path("docs/tasks.md"): "\n".join(_page(declared)),
        Path("parkes_im/cabs.yml"): f"# {_NOTICE}\n{yaml.safe_dump(cabs, sort_keys=False, width=120)}",
    }


def _page(declared: list[Task]) -> Iterator[str]:
    yield _INTRODUCTION.format(notice=_NOTICE)
    yield "| Task | Purpose |\n|---|---|"
    yield from (f"| [{task.name}](#{task.name}) | {task.description.splitlines()[0]} |" for task in declared)
    yield "\n## Selection\n"
    yield _table([shell.find("listobs").parameters[name] for name in SELECTION_NAMES])
    for task in declared:
        shared = SELECTION_NAMES if task.selects else ()
        yield f"## {task.name}\n\n{task.description}\n"
        yield _table([parameter for name, parameter in task.parameters.items() if name not in shared])
        if shared:
            yield "It also takes the [selection](#selection) parameters.\n"
        yield f"```sh\n{task.examples}\n```\n"


def _table(parameters: list[Parameter]) -> str:
    rows = [["Parameter", "Type", "Default", "Meaning"], ["---"] * 4]
    for parameter in parameters:
        shown = "" if parameter.default is REQUIRED else parameter.kind.show(parameter.default)
        default = "required" if parameter.default is REQUIRED else shown and f"`{shown}`"
        rows.append([f"`{parameter.name}`", parameter.kind.label, default, parameter.help])
    return "".join("| " + " | ".join(text.replace("|", "\\|") for text in row) + " |\n" for row in rows)


def _cab(task: Task) -> dict[str, Any]:
    written = {name for name, p in task.parameters.items() if p.kind.base is Path and not p.kind.is_input}
    return {
        "info": task.description.splitlines()[0],
        "command": f"parkes-im {task.name}",
        "policies": {"prefix": "--", "explicit_true": "true", "explicit_false": "false", "repeat": "repeat"},
        "inputs": {name: _schema(p) for name, p in task.parameters.items() if name not in written},
        "outputs": {name: _schema(p) for name, p in task.parameters.items() if name in written},
    }


def _schema(parameter: Parameter) -> dict[str, Any]:
    """Defaults are left to the task. A URI may be a file, a folder or an output's prefix; lists may hold patterns."""
    kind = parameter.kind
    dtype = "str" if kind.unit or kind.words or kind.base is Path else kind.base.__name__
    if kind.base is Path and not kind.container:
        dtype = "URI"
    schema = {
        "dtype": f"List[{dtype}]" if kind.container else dtype,
        "required": parameter.default is REQUIRED,
        "info": parameter.help,
    }
    return schema | ({"choices": list(kind.choices)} if kind.choices and not kind.container else {})


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
