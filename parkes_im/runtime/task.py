"""`@task`: one typed function with a docstring is the whole declaration of a task."""

import dataclasses
import difflib
import functools
import inspect
import math
import os
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from parkes_im.errors import TaskError
from parkes_im.runtime.call import Call, running
from parkes_im.runtime.kinds import Kind, Output
from parkes_im.selection import Selection

Summary = dict[str, Any]
REQUIRED = inspect.Parameter.empty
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


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    default: Any
    help: str

    def convert(self, value: Any) -> Any:
        try:
            converted = self.kind.convert(value)
            if self.default is REQUIRED and self.kind.container and not converted:
                raise ValueError("it needs a value")
        except ValueError as error:
            shown = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            raise TaskError(f"{self.name}={textwrap.shorten(str(shown), 200)}: {error}") from None
        return converted


class Task:
    """A task: call it with its parameters, as text or as Python values, to get a JSON-ready summary."""

    def __init__(self, function: Callable[..., Summary], lenders: Mapping["Task", str] | None = None) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        self.description, sections = _sections(inspect.getdoc(function) or "")
        self.examples = sections.get("Examples", "").strip()
        self.lenders = lenders or {}
        lent = [lender.parameters[name] for lender, names in self.lenders.items() for name in names.split()]
        declared = _parameters(function, _entries(sections.get("Parameters", "")), lent)
        self.parameters: dict[str, Parameter] = {p.name: p for p in declared}
        self.selects = "selection" in inspect.signature(function).parameters
        self.__signature__ = self._signature()

    def __call__(self, *args: Any, **given: Any) -> Summary:
        positional = dict(zip(self.parameters, args, strict=False))
        if len(positional) < len(args) or positional.keys() & given.keys():
            raise TaskError(f"{self.name}: too many positional parameters; give them by name")
        values = self.resolve(positional | given)
        if absent := [name for name, value in values.items() if value is REQUIRED]:
            raise TaskError(f"{self.name} needs {' and '.join(f'{name}=' for name in absent)}")
        shown = tuple((name, self.parameters[name].kind.show(value)) for name, value in values.items())
        token = running.set(Call(self.name, self.arguments(values), tuple(self._inputs(values)), shown))
        try:
            for path in running.get().inputs:
                path.stat()
            if self.selects:
                values["selection"] = Selection(**{name: values.pop(name) for name in SELECTION_NAMES})
            return jsonable(self.function(**values))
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
        shown = {name: self.parameters[name].kind.show(value) for name, value in values.items()}
        return " ".join(
            f"{name}={shlex.quote(text)}"
            for name, text in shown.items()
            if (text or self.parameters[name].default) and name not in _NO_EFFECT_ON_RESULTS
        )

    def _inputs(self, values: Mapping[str, Any]) -> Iterator[Path]:
        for name, value in values.items():
            kind = self.parameters[name].kind
            if kind.is_input and value:
                yield from value if kind.container else [value]

    def _subject(self) -> str:
        return str(next(iter(running.get().inputs), self.name))

    def _signature(self) -> inspect.Signature:
        style, defaulted, parameters = inspect.Parameter.POSITIONAL_OR_KEYWORD, False, []
        for p in self.parameters.values():
            if defaulted and p.default is REQUIRED:
                style = inspect.Parameter.KEYWORD_ONLY  # type: ignore[assignment]
            defaulted |= p.default is not REQUIRED
            parameters.append(inspect.Parameter(p.name, style, default=p.default))
        return inspect.Signature(parameters)


def task(function: Callable[..., Summary]) -> Task:
    """Declare a task. A parameter `selection: Selection` stands for all of CASA's selection parameters."""
    return Task(function)


def borrowing_task(lenders: Mapping[Task, str]) -> Callable[[Callable[..., Summary]], Task]:
    """Declare a task that also takes the named parameters of others, as `**keywords`. Its docstring may reword them."""
    return functools.partial(Task, lenders=lenders)


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {close[0]}?" if close else f"; choose from {', '.join(known)}"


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


def _parameters(
    function: Callable[..., Summary], documented: Mapping[str, str], lent: Iterable[Parameter]
) -> Iterator[Parameter]:
    hints, texts = get_type_hints(function, include_extras=True), {**_COMMON_HELP, **documented}
    for name, declared in inspect.signature(function).parameters.items():
        if declared.kind is declared.VAR_KEYWORD:
            yield from (dataclasses.replace(p, help=documented.get(p.name, p.help)) for p in lent)
            continue
        if name == "selection":
            for field in dataclasses.fields(Selection):
                yield Parameter(
                    field.name, Kind.of(field.type), field.default, texts.get(field.name, field.metadata["help"])
                )
            continue
        if name not in texts:
            raise TypeError(f"the docstring of {function.__name__} does not describe {name}")
        kind = Kind.of(hints[name])
        if name == "outfile":
            kind = dataclasses.replace(kind, notes=Kind.of(Output).notes)
        yield Parameter(name, kind, declared.default, texts[name])
