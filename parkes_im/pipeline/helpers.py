"""Spare interpreters, which take calls off this one.

A waterfall takes hundreds of short numpy or torch calls, and threads queue for the interpreter's lock between them.
Nothing waits for a helper or depends on one: a call that none can take is made here.
"""

import importlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple, ParamSpec, TypeVar

from parkes_im import __version__
from parkes_im.runtime import process

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger(__name__)


class _Line(NamedTuple):
    """Messages lie in a shared file, which takes a waterfall in one write, as a pipe cannot. A byte announces each."""

    box: int
    incoming: Any  # pipes
    outgoing: Any

    def send(self, value: object) -> None:
        with self._opened("wb") as file:
            pickle.dump(value, file, protocol=5)
        self.outgoing.write(b"!")

    def receive(self) -> Any:
        if not self.incoming.read(1):
            raise EOFError
        with self._opened("rb") as file:
            return pickle.load(file)

    def _opened(self, mode: str) -> IO[bytes]:
        os.lseek(self.box, 0, os.SEEK_SET)
        return open(self.box, mode, closefd=False)


_idle: ContextVar[SimpleQueue[_Line] | None] = ContextVar("idle", default=None)


@contextmanager
def helpers(count: int, *modules: str) -> Iterator[None]:
    """Start `count` helpers for `offload`. They import `modules` while this process makes its own start."""
    idle = SimpleQueue[_Line]()
    with ExitStack() as stack:
        stack.callback(_idle.reset, _idle.set(idle))
        with suppress(OSError):  # as when the system allows no more processes
            for _ in range(count):
                stack.enter_context(_helper(modules, idle))
        yield


def offload(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function that changes nothing outside itself, in a helper if one is idle."""
    if idle := _idle.get():
        try:
            line = idle.get_nowait()
            line.send((function, args, kwargs))
            result = line.receive()
            idle.put(line)
            return result
        except Empty:
            pass
        except (OSError, EOFError):
            log.debug("a helper was lost")  # if the function failed there, it is about to fail here too
    return function(*args, **kwargs)


@contextmanager
def _helper(modules: Sequence[str], idle: SimpleQueue[_Line]) -> Iterator[None]:
    """Run one helper, which joins the idle ones when it is ready."""
    environment = os.environ | process.ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with (
        tempfile.TemporaryFile() as box,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(box.fileno()), *modules], env=environment, bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pass_fds=[box.fileno()],
        ) as child,
        ThreadPoolExecutor(1) as greeter,
    ):  # fmt: skip
        try:
            greeter.submit(_greet, _Line(box.fileno(), child.stdout, child.stdin), idle)
            yield
        finally:
            child.kill()


def _greet(line: _Line, idle: SimpleQueue[_Line]) -> None:
    with suppress(EOFError):  # it failed to start, or the work was over first
        if line.receive() == __version__:  # a long session may have seen an upgrade
            idle.put(line)


def _serve(box: str, *modules: str) -> None:
    """Answer calls until the pipe closes, as it does when the parent dies."""
    line = _Line(int(box), sys.stdin.buffer, os.fdopen(os.dup(1), "wb", 0))
    os.dup2(2, 1)  # what a library prints must not pass for an announcement
    process.tune()
    for module in modules:
        importlib.import_module(module)
    line.send(__version__)
    while True:
        function, args, kwargs = line.receive()
        line.send(function(*args, **kwargs))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
