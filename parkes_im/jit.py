"""Loops compiled by numba, with a cache on disk that a run never depends on."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core import event
from numba.extending import overload

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger(__name__)


class _Notice(event.Listener):
    """Says why nothing seems to happen, the first time that one of our loops is not found in the cache."""

    def __init__(self) -> None:
        self.loops: set[Any] = set()
        self.given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].py_func in self.loops:
            self.given = True
            log.info("compiling for this machine, which can take half a minute; the result is kept for later runs")

    def on_end(self, compiling: Any) -> None:
        pass


_notice = _Notice()
event.register("numba:compile", _notice)


def compiled(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`numba.njit(cache=True, nogil=True, **options)`. The result can be called from Python or from another such loop.

    The cache is written anew when it is damaged, or `kernels.py` or a module in the loop's folder has changed.
    Where none can be written, each process compiles for itself.
    """

    def decorate(loop: Callable[P, R]) -> Callable[P, R]:
        # numba looks only at the loop's own file, though it takes in code and constants from others. It names the cache
        # after the loop, so a name that changes with the folder's source keeps stale code out.
        loop.__qualname__ += f"_{_checksum(Path(loop.__code__.co_filename).parent):08x}"

        _notice.loops.add(loop)
        extra: Any = {"no_cfunc_wrapper": True}  # less to compile and to load

        def dispatcher(cached: bool) -> Any:
            return numba.njit(cache=cached, nogil=True, **extra, **options)(loop)

        try:
            current = dispatcher(cached=True)
        except RuntimeError:  # no folder that numba tries can be written
            current = dispatcher(cached=False)

        @wraps(loop)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal current
            tried = current
            try:
                return tried(*args, **kwargs)
            except Exception as error:  # a damaged pickle can raise anything
                if not isinstance(error, OSError) and _is_the_loops_own(error, tried, args):
                    raise
                log.debug("numba's cache of %s is unusable", loop.__name__, exc_info=True)
            with suppress(OSError, RuntimeError):
                dispatcher(cached=True).recompile()  # having compiled nothing, it only empties the cache
                current = dispatcher(cached=True)
                return current(*args, **kwargs)
            current = dispatcher(cached=False)
            return current(*args, **kwargs)

        # A loop that is not inlined runs from whichever copy was linked first, and the copies round differently.
        inside: Any = {name: value for name, value in options.items() if name != "inline"} | {"forceinline": True}
        overload(call, jit_options=inside, strict=False, inline=options.get("inline", "never"))(lambda *_, **__: loop)
        return call

    return decorate


@cache
def _checksum(folder: Path) -> int:
    sources = [*sorted(folder.glob("[!.]*.py")), Path(__file__).with_name("kernels.py")]
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def _is_the_loops_own(error: Exception, dispatcher: Any, args: tuple[Any, ...]) -> bool:
    """Whether the loop cannot be compiled for these arguments, or was compiled and raised the error itself."""
    types = tuple(map(numba.typeof, args))
    return isinstance(error, numba.NumbaError) or any(known[: len(types)] == types for known in dispatcher.signatures)
