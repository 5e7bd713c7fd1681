"""A stage's settings: one frozen dataclass, which gives its task's parameters, its cache key and its record."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, get_type_hints

from parkes_im.errors import TaskError
from parkes_im.runtime.kinds import Kind, Parameter, suggest

T = TypeVar("T")


def setting(default: Any, help: str, *, recorded: bool = True) -> Any:
    """A field that is a parameter of the tasks. Leave it `recorded` unless it cannot change the signal."""
    return dataclasses.field(default=default, metadata={"help": " ".join(help.split()), "recorded": recorded})


@dataclass(frozen=True)
class Settings:
    """Values are checked, and may be given as on the command line (`"22arcmin"`), as quantities, or as plain numbers
    in degrees, Hz and seconds."""

    STEP: ClassVar[str] = ""  # its name in the record of processing
    VERSION: ClassVar[int] = 1  # of the method: raise it when the same settings come to treat the signal otherwise

    def __post_init__(self) -> None:
        for name, parameter in _own(type(self)).items():  # type: ignore[arg-type]
            object.__setattr__(self, name, parameter.convert(getattr(self, name), bare=True))

    @classmethod
    def of(cls, settings: "Settings", **changes: Any) -> Self:
        """One of these, with the values that `settings` has for its fields."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in vars(settings).items() if name in names} | changes)

    def recorded(self) -> dict[str, Any]:
        """The values that decide what happens to the signal."""
        fields = dataclasses.fields(self)
        return {field.name: getattr(self, field.name) for field in fields if field.metadata.get("recorded")}

    def record(self, **used: Any) -> dict[str, dict[str, Any]]:
        """This step's entry in the record of processing. `used` gives what automatic settings came to."""
        values = {"version": self.VERSION} | self.recorded() | used
        return {self.STEP: {name: _plain(value) for name, value in values.items()}}


def declared(defaults: Any) -> Iterator[Parameter]:
    """The parameters that a dataclass and those within it stand for, with the values of `defaults` as their own."""
    own = _own(type(defaults))  # type: ignore[arg-type]
    for name, value in vars(defaults).items():
        if name in own:
            yield dataclasses.replace(own[name], default=value)
        elif isinstance(value, Settings):
            yield from declared(value)


def filled(defaults: T, values: Mapping[str, Any]) -> T:
    """`defaults` with each of its parameters that is named in `values` replaced, at any depth."""
    changes = {name: values[name] for name in _own(type(defaults)) if name in values}  # type: ignore[arg-type]
    within = {name: filled(value, values) for name, value in vars(defaults).items() if isinstance(value, Settings)}
    return dataclasses.replace(defaults, **changes, **within)  # type: ignore[type-var]


def from_keywords(kind: type[T], keywords: Mapping[str, Any]) -> T:
    """One of `kind`, from the keyword arguments of a function of the library."""
    known = {parameter.name: parameter for parameter in declared(kind())}
    for name in keywords.keys() - known.keys():
        raise TaskError(f"there is no setting {name!r}{suggest(name, known)}")
    if not issubclass(kind, Settings):  # which check their own values
        keywords = {name: known[name].convert(value, bare=True) for name, value in keywords.items()}
    return filled(kind(), keywords)


@cache
def _own(kind: type) -> dict[str, Parameter]:
    hints = get_type_hints(kind, include_extras=True)
    return {
        field.name: Parameter(field.name, Kind.of(hints[field.name]), field.default, field.metadata["help"])
        for field in dataclasses.fields(kind)
        if "help" in field.metadata
    }


def _plain(value: Any) -> Any:
    """As JSON holds it, with files by their names."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return value.name
    return repr(value) if callable(value) else value
