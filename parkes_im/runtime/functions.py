"""Users' own functions as settings: known by what they do, and able to reach worker processes."""

import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_INSTALLED = ("site-packages", "dist-packages")


class UserFunction:
    """A callable whose text, `name:digest`, changes with its code and with the values that it refers to."""

    def __init__(self, function: Callable[..., Any], label: str = "") -> None:
        self.function, self.label = function, label or _label(function)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __repr__(self) -> str:
        return self.label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and other.label == self.label

    def __hash__(self) -> int:
        return hash(self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # unlike pickle, it takes lambdas and functions from notebooks

        return _unpickled, (cloudpickle.dumps(self.function), self.label)


def _unpickled(pickled: bytes, label: str) -> UserFunction:
    return UserFunction(pickle.loads(pickled), label)


def _label(function: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(function, {}):
        digest.update(part)
    named = function.func if isinstance(function, functools.partial) else function
    return f"{getattr(named, '__name__', type(named).__name__).strip('<>')}:{digest.hexdigest()[:12]}"


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    """Bytes that are the same in every process for the same code and data, wherever the code stands in its file."""
    if isinstance(value, np.ndarray | np.generic):
        yield repr((value.dtype, value.shape, getattr(value, "unit", None))).encode() + np.asarray(value).tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_parts(item, seen)) for item in value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code
        yield from _parts((value.co_names, value.co_consts), seen)
    elif inspect.ismodule(value) or _is_installed(value):
        yield value.__name__.encode()
    elif (contents := _contents(value)) is None:
        yield re.sub("0x[0-9a-f]+", "", repr(value)).encode()
        yield from _parts(list(_arrays(value, {})), seen)
    elif id(value) not in seen:
        seen[id(value)] = value
        yield from _parts(contents, seen)


def _arrays(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Those within a library's object, whose repr would shorten them. What it works out on demand is passed over."""
    if isinstance(value, np.ndarray):
        yield value
    elif hasattr(type(value), "detach") and hasattr(value, "numpy"):  # a tensor
        yield value.detach().cpu().numpy()
    elif id(value) not in seen and not (inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)):
        seen[id(value)] = value
        items = (
            enumerate(value) if isinstance(value, list | tuple) else value.items() if isinstance(value, dict) else ()
        )
        for name, item in [*items, *getattr(value, "__dict__", {}).items()]:
            if "cache" not in str(name) and not hasattr(getattr(type(value), str(name), None), "__get__"):
                yield from _arrays(item, seen)


def _contents(value: Any) -> Any:
    """What decides how a function or an object behaves; None for a plain value or a library's object."""
    if isinstance(value, FunctionType):
        referred = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that is not yet set
                referred.append(cell.cell_contents)
        return value.__code__, value.__defaults__, value.__kwdefaults__, referred
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if isinstance(value, type):
        return [[item for item in vars(base).values() if isinstance(item, FunctionType)] for base in value.__mro__]
    return (type(value), vars(value)) if hasattr(value, "__dict__") and not _is_installed(type(value)) else None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_installed(value: Any) -> bool:
    """Whether it is a function or class of a library, which its name identifies."""
    if not (inspect.isroutine(value) or inspect.isclass(value)) or inspect.ismethod(value):
        return False
    if "<locals>" in getattr(value, "__qualname__", ""):  # made to order, with values of its own
        return False
    module = inspect.getmodule(value)
    package = getattr(module, "__name__", "").partition(".")[0]
    return package in {"parkes_im", *sys.stdlib_module_names} or any(
        folder in (getattr(module, "__file__", None) or "") for folder in _INSTALLED
    )
