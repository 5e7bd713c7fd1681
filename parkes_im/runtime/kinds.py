"""The types that a task's parameters may have, and how typed text or a Python value becomes one."""

import difflib
import glob
import inspect
import math
import os
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from parkes_im import units
from parkes_im.errors import TaskError


@dataclass(frozen=True)
class Range:
    """Inclusive limits on a number, as in `Annotated[int, Range(8, 4096)]`."""

    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False)
class Unit:
    noun: str
    table: Mapping[str, float]
    default: str = ""


POSITIVE, WRITTEN = "positive", "written"
REQUIRED = inspect.Parameter.empty

Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
Positive = Annotated[float, POSITIVE]
Fraction = Annotated[float, Range(0, 1)]
Angle = Annotated[float, Unit("angle", units.ANGLE)]  # degrees
Extent = Annotated[Angle, Range(0, 30)]  # of a beam or a taper
Frequency = Annotated[float, Unit("frequency", units.FREQUENCY)]  # Hz
Duration = Annotated[float, Unit("duration", units.DURATION, default="s")]  # seconds
Output = Annotated[Path, WRITTEN]  # a plain Path is an input, and must exist

_BOOLEANS = {"true": True, "t": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "f": False, "no": False, "off": False, "0": False}
_QUOTES = ("''", '""', "\u2018\u2019", "\u201c\u201d")


@dataclass(frozen=True)
class Kind:
    """An annotation taken apart."""

    base: type
    optional: bool = False
    container: type | None = None
    length: int | None = None
    choices: tuple[Any, ...] = ()
    notes: tuple[Any, ...] = ()
    words: tuple[str, ...] = ()  # that may stand for a number, as in `Count | Literal["auto"]`
    functions: bool = False  # whether a Python function may be given, as in `Path | Callable[..., Any]`

    @classmethod
    def of(cls, annotation: Any, **found: Any) -> "Kind":
        origin, args = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return cls.of(args[0], **found | {"notes": found.get("notes", ()) + args[1:]})
        if origin in (Union, types.UnionType):
            main, *others = args
            for other in others:
                if other is types.NoneType:
                    found["optional"] = True
                elif get_origin(other) is Callable:
                    found["functions"] = True
                elif get_origin(other) is Literal:
                    found["words"] = get_args(other)
                else:
                    raise TypeError(f"a task cannot take a parameter of type {annotation}")
            return cls.of(main, **found)
        if origin in (list, tuple):
            length = len(args) if origin is tuple and args[-1] is not ... else None
            return cls.of(args[0], container=origin, length=length, **found)
        if origin is Literal:
            return cls(type(args[0]), choices=args, **found)
        if annotation not in (bool, int, float, str, Path):
            raise TypeError(f"a task cannot take a parameter of type {annotation}")
        return cls(annotation, **found)

    @property
    def unit(self) -> Unit | None:
        return next((note for note in self.notes if isinstance(note, Unit)), None)

    @property
    def is_input(self) -> bool:
        return self.base is Path and WRITTEN not in self.notes

    @property
    def label(self) -> str:
        """The type in a word or two, for help."""
        words = {bool: "true|false", int: "integer", float: "number", str: "text", Path: "path"}
        word = self.unit.noun if self.unit else "|".join(map(str, self.choices)) or words[self.base]
        word = "|".join([word, *self.words])
        return f"{word},..." if self.container else word

    def convert(self, value: Any) -> Any:
        """The value that the task's function gets. Raises ValueError with the cause."""
        if self.functions and callable(value):
            from parkes_im.runtime.functions import UserFunction

            return value if isinstance(value, UserFunction) else UserFunction(value)
        if isinstance(value, str):
            value = unquote(value)
        if self.optional and (value is None or (isinstance(value, str) and self._means_none(value))):
            return None
        if value is None:
            raise ValueError("it needs a value")
        if not self.container:
            return self._single(value)
        items = [self._single(item) for item in self._items(value)]
        if self.length is not None and len(items) != self.length:
            raise ValueError(f"it needs {self.length} values, separated by commas")
        if self.is_input and len({path.resolve() for path in items}) < len(items):
            raise ValueError("it names a file twice")
        return self.container(items)

    def show(self, value: Any) -> str:
        """Text that `convert` turns back into `value`."""
        items = [] if value is None else value if self.container else [value]
        unit = next(iter(self.unit.table)) if self.unit else ""
        texts = [str(item).lower() if self.base is bool else f"{item}{unit}" for item in items]
        return ",".join(texts)

    def _means_none(self, text: str) -> bool:
        return not text or (text.lower() == "none" and "none" not in self.choices)

    def _items(self, value: Any) -> Iterable[Any]:
        if isinstance(value, str) and not (self.is_input and os.path.lexists(value)):
            bare = value[1:-1] if value[:1] + value[-1:] in ("[]", "()") else value
            for item in filter(None, map(unquote, bare.split(","))):
                yield from self._matches(item) if self.is_input else [item]
        elif isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
            yield value
        else:
            for item in value:
                yield from self._items(item)

    @staticmethod
    def _matches(pattern: str) -> list[str]:
        if os.path.lexists(pattern):
            return [pattern]
        return sorted(glob.glob(str(Path(pattern).expanduser()))) or [pattern]  # noqa: PTH207

    def _single(self, value: Any) -> Any:
        if self.base is str and isinstance(value, list | tuple | range):
            value = ",".join(map(str, value))  # scan=[1, 2]
        text = str(value)
        if text.lower() in self.words:
            return text.lower()
        if self.choices:
            return self._choice({str(choice).lower(): choice for choice in self.choices}, text)
        if self.base is bool:
            return self._choice(_BOOLEANS, text)
        if self.base is Path:
            if not text or b"\0" in os.fsencode(text):
                raise ValueError("it needs a path")
            return Path(text).expanduser()
        return text if self.base is str else self._number(text)

    def _choice(self, table: Mapping[str, Any], text: str) -> Any:
        if text.lower() not in table:
            raise ValueError(f"it must be one of {self.label.removesuffix(',...').replace('|', ', ')}")
        return table[text.lower()]

    def _number(self, text: str) -> float:
        if self.unit:
            number = units.parse(text, self.unit.table, self.unit.default)
        else:
            try:
                number = int(text) if self.base is int and text.isdecimal() else float(text)
            except ValueError:
                raise ValueError(" or ".join(["it must be a number", *self.words])) from None
            if not abs(number) < 1e300 or (self.base is int and number != int(number)):
                raise ValueError(f"it must be a {'whole' if self.base is int else 'finite'} number")
        if POSITIVE in self.notes and number <= 0:
            raise ValueError("it must be above zero")
        for limits in self.notes:
            if isinstance(limits, Range) and not limits.low <= number <= limits.high:
                bound = f"at least {limits.low:g}" if number < limits.low else f"at most {limits.high:g}"
                raise ValueError(f"it must be {bound}")
        return self.base(number)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    default: Any
    help: str

    def convert(self, value: Any, *, bare: bool = False) -> Any:
        """The value, checked. With `bare`, a plain number stands for degrees, Hz or seconds."""
        kind = self.kind
        if bare and (unit := kind.unit) and not isinstance(value, str):
            kind = replace(kind, notes=(replace(unit, default=next(iter(unit.table))), *kind.notes))
        try:
            converted = kind.convert(value)
            if self.default is REQUIRED and kind.container and not converted:
                raise ValueError("it needs a value")
        except ValueError as error:
            shown = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            raise TaskError(f"{self.name}={textwrap.shorten(str(shown), 200)}: {error}") from None
        return converted


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {close[0]}?" if close else f"; choose from {', '.join(known)}"


def unquote(text: str) -> str:
    """The text without the blanks and one pair of quotes around it."""
    text = text.strip()
    quoted = len(text) > 1 and text[0] + text[-1] in _QUOTES and text[-1] not in text[1:-1]
    return text[1:-1] if quoted else text
