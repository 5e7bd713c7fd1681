"""`@task`: one typed function with a docstring is the whole declaration of a task."""

import dataclasses
import functools
import inspect
import math
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from parkes_im.errors import TaskError
from parkes_im.runtime.call import Call, running
from parkes_im.runtime.kinds import REQUIRED, Kind, Output, Parameter, suggest
from parkes_im.runtime.positional import POSITIONAL
from parkes_im.runtime.settings import declared, filled
from parkes_im.selection import Selection

Summary = dict[str, Any]
SELECTION_NAMES = tuple(field.name for field in dataclasses.fields(Selection))

_COMMON_HELP = {
    "infile": "The file to read. It is never changed.",
    "infiles": "The files to read: a list, or a pattern such as `*.sdfits`.",
    "outfile": "The file to write.",
    "overwrite": "Replace an output that exists.",
    "seed": "Seed of the random numbers.",
    "workers": "Cores to use; 0 for all. Results do not depend on it.",
    "device": "Where the network runs: auto, cpu, cuda or cuda:N.",
}
_NO_EFFECT_ON_RESULTS = ("overwrite", "workers", "scheduler", "workdir", "keepwork")
_MAY_BE_FILES = ("model", "models", "init", "backbone")  # or the name of something built in


class Task:
    """A task: call it with its parameters, as text or as Python values, to get a JSON-ready summary."""

    def __init__(self, function: Callable[..., Summary]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        self.description, sections = _sections(inspect.getdoc(function) or "")
        self.examples = sections.get("Examples", "").strip()
        hints = get_type_hints(function, include_extras=True)
        self._arguments = inspect.signature(function).parameters
        self.groups = {name: hints[name] for name in self._arguments if dataclasses.is_dataclass(hints[name])}
        self.parameters: dict[str, Parameter] = {}
        for parameter in self._declared(hints, _entries(sections.get("Parameters", ""))):
            self.parameters.setdefault(parameter.name, parameter)
        self.selects = Selection in self.groups.values()
        order = POSITIONAL.get(self.name, "").split() or self.parameters
        self.positional = [name for name in order if name in self.parameters]
        self.__signature__ = self._signature()

    def __call__(self, *args: Any, **given: Any) -> Summary:
        positional = dict(zip(self.positional, args, strict=False))
        if len(positional) < len(args) or positional.keys() & given.keys():
            raise TaskError(f"{self.name}: too many positional parameters; give them by name")
        values = self.resolve(positional | given)
        if absent := [name for name, value in values.items() if value is REQUIRED]:
            raise TaskError(f"{self.name} needs {' and '.join(f'{name}=' for name in absent)}")
        shown = tuple((name, self._shown(name, value)) for name, value in values.items())
        token = running.set(Call(self.name, self.arguments(values), tuple(self._inputs(values)), shown))
        try:
            for path in running.get().inputs:
                path.stat()
            own = {name: value for name, value in values.items() if name in self._arguments}
            shared = {name: value for name, value in values.items() if name not in own}
            groups = {name: filled(group(), shared) for name, group in self.groups.items()}
            return jsonable(self.function(**own, **groups))
        except OSError as error:
            raise TaskError(f"{error.filename or self._subject()}: {error.strerror or error}") from error
        except MemoryError as error:
            raise TaskError(f"{self._subject()}: not enough memory") from error
        finally:
            running.reset(token)

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __reduce__(self) -> str:
        return self.name

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value: the given one, converted, or the default, or REQUIRED."""
        for name in given:
            if name not in self.parameters:
                raise TaskError(f"{self.name} has no parameter {name!r}{suggest(name, self.parameters)}")
        return {name: p.convert(given[name]) if name in given else p.default for name, p in self.parameters.items()}

    def arguments(self, values: Mapping[str, Any]) -> str:
        """The values that decide the result, as a shell would take them."""
        shown = {name: self._shown(name, value) for name, value in values.items()}
        return " ".join(
            f"{name}={shlex.quote(text)}"
            for name, text in shown.items()
            if (text or self.parameters[name].default) and name not in _NO_EFFECT_ON_RESULTS
        )

    def _declared(self, hints: Mapping[str, Any], documented: Mapping[str, str]) -> Iterator[Parameter]:
        texts = {**_COMMON_HELP, **documented}
        for name, argument in self._arguments.items():
            if name in self.groups:
                fields = (p for p in declared(self.groups[name]()) if p.name not in self._arguments)
                yield from (dataclasses.replace(p, help=documented.get(p.name, p.help)) for p in fields)
            elif name not in texts:
                raise TypeError(f"the docstring of {self.name} does not describe {name}")
            else:
                kind = Kind.of(hints[name])
                if name == "outfile":
                    kind = dataclasses.replace(kind, notes=Kind.of(Output).notes)
                yield Parameter(name, kind, argument.default, texts[name])

    def _shown(self, name: str, value: Any) -> str:
        """For outputs, which others will read: an absolute path gives only its file's name."""
        kind = self.parameters[name].kind
        items = list(value) if kind.container and value else [value]
        if kind.base is Path or name in _MAY_BE_FILES:
            items = [Path(x).name if isinstance(x, str | Path) and Path(x).is_absolute() else x for x in items]
        return kind.show(items if kind.container and value else items[0])

    def _inputs(self, values: Mapping[str, Any]) -> Iterator[Path]:
        for name, value in values.items():
            kind = self.parameters[name].kind
            if kind.is_input and value and not callable(value):
                yield from value if kind.container else [value]

    def _subject(self) -> str:
        return str(next(iter(running.get().inputs), self.name))

    def _signature(self) -> inspect.Signature:
        style, defaulted, parameters = inspect.Parameter.POSITIONAL_OR_KEYWORD, False, []
        for name in dict.fromkeys([*self.positional, *self.parameters]):
            p = self.parameters[name]
            if (defaulted and p.default is REQUIRED) or name not in self.positional:
                style = inspect.Parameter.KEYWORD_ONLY  # type: ignore[assignment]
            defaulted |= p.default is not REQUIRED
            parameters.append(inspect.Parameter(p.name, style, default=p.default))
        return inspect.Signature(parameters)


def task(function: Callable[..., Summary]) -> Task:
    """Declare a task.

    An argument whose type is `Selection` or a class of `Settings` stands for the parameters that are its fields. A name
    that several share is one parameter. The docstring may reword any; one that the function declares itself reaches
    it directly, and not through the class.
    """
    return Task(function)


def jsonable(value: Any) -> Any:
    """Plain dicts, lists, text and numbers, with None for what is not finite."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    """The opening text of a NumPy-style docstring, and its sections by heading."""
    opening, *rest = re.split(r"^(\w+)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return opening.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(section: str) -> dict[str, str]:
    """The text of each parameter. An entry headed `a, b` serves both."""
    entries = re.findall(r"^(\w[\w, ]*).*\n((?:[ ]+.*\n?|\n)*)", section, flags=re.MULTILINE)
    return {name.strip(): " ".join(text.split()) for names, text in entries for name in names.split(",")}
