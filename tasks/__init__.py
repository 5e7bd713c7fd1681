"""The tasks. `from parkes_im.tasks import NAME` loads the file NAME.py and gives its function."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

__all__ = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))


class _Tasks(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds it here, where it would hide the function of the same name.
        is_task_file = name in __all__ and isinstance(value, ModuleType)
        super().__setattr__(name, getattr(value, name) if is_task_file else value)


def __getattr__(name: str) -> Callable[..., dict[str, Any]]:
    if name not in __all__:
        raise AttributeError(f"there is no task {name!r}; the tasks are {', '.join(__all__)}")
    return getattr(import_module(f"{__name__}.{name}"), name)


def __dir__() -> list[str]:
    return list(__all__)


sys.modules[__name__].__class__ = _Tasks
