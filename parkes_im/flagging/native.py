"""Loops compiled by numba and kept on disk as machine code.

Numba's own cache needs numba, which takes longer to start than a small file takes to flag. This one needs only LLVM's
loader. In return a kernel takes nothing but C-ordered arrays and numbers, and may not allocate, raise or return.
If numba or LLVM will not play along, the kernel runs through plain `numba.njit`.
"""

import ctypes
import logging
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec

import llvmlite
import numpy as np
from llvmlite import binding as llvm

P = ParamSpec("P")
Kinds = tuple[tuple[type, int], ...]  # each argument's type and number of axes

_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_BARE: dict[str, Any] = {"_nrt": False}  # without numba's memory manager
_LOCK = threading.Lock()


def compiled(kernel: Callable[P, None]) -> Callable[P, None]:
    """The kernel as machine code that runs without the interpreter's lock. Numbers are passed as float32."""
    entries: dict[Kinds, Any] = {}

    @wraps(kernel)
    def call(*args: Any) -> None:
        kinds: list[tuple[type, int]] = []
        values = []
        for arg in args:
            if not isinstance(arg, np.ndarray):
                kinds.append((np.float32, 0))
                values.append(float(arg))
            elif arg.flags.c_contiguous and arg.dtype.isnative:
                kinds.append((arg.dtype.type, arg.ndim))
                values += arg.ctypes.data, *arg.shape
            else:
                raise ValueError(f"{kernel.__name__} needs C-ordered arrays in this machine's byte order")
        key = tuple(kinds)
        if key not in entries:
            with _LOCK:
                if key not in entries:
                    entries[key] = _entry(kernel, key)
        if entry := entries[key]:
            entry(*values)
        else:
            _plain(kernel)(*(arg if isinstance(arg, np.ndarray) else np.float32(arg) for arg in args))

    return call  # type: ignore[return-value]


def _entry(kernel: Callable[..., None], kinds: Kinds) -> Any:
    arguments = [[ctypes.c_void_p] + [ctypes.c_ssize_t] * axes if axes else [ctypes.c_float] for _, axes in kinds]
    prototype = ctypes.CFUNCTYPE(None, *(part for parts in arguments for part in parts))
    source = Path(kernel.__code__.co_filename)
    name = f"{kernel.__name__}-{zlib.crc32(repr(kinds).encode(), _version(source)):08x}.o"
    paths = [folder / name for folder in _cache_folders(source)]
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        try:
            code = _machine_code(_compile(kernel, kinds), name)
        except Exception:  # this leans on numba's internals, which another version may have moved
            logging.getLogger(__name__).debug("%s is left to numba's own cache", kernel.__name__, exc_info=True)
        if code is None:
            return None
        any(_write(path, code) for path in paths)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return prototype(engine.get_function_address(name))


def _cache_folders(source: Path) -> list[Path]:
    """Where numba is told to keep its cache; else beside the source, and failing that in the user's cache."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "parkes_im")]
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - Path's may raise
    return [source.parent / "__pycache__", Path(user, "parkes_im")]


@cache
def _plain(kernel: Callable[..., None]) -> Any:
    """The same kernel by numba's public route, which is only slower to start."""
    import numba

    return numba.njit(cache=True, nogil=True, **_OPTIONS)(kernel)


def _compile(kernel: Callable[..., None], kinds: Kinds) -> Any:
    """A C function that takes each array as its address and shape."""
    import numba

    names: list[str] = []
    types: list[Any] = []
    passed = []
    for number, (kind, axes) in enumerate(kinds):
        element, shape = numba.from_dtype(np.dtype(kind)), [f"n{number}_{axis}" for axis in range(axes)]
        names += f"a{number}", *shape
        types += [numba.types.CPointer(element)] + [numba.intp] * axes if axes else [element]
        passed.append(f"carray(a{number}, ({', '.join(shape)},))" if axes else f"a{number}")
    inner = numba.njit(inline="always", **_OPTIONS, **_BARE)(kernel)
    scope = {"kernel": inner, "carray": _array_view(), "__name__": __name__}
    outer = eval(f"lambda {', '.join(names)}: kernel({', '.join(passed)})", scope)
    return numba.cfunc(numba.void(*types), **_OPTIONS, **_BARE)(outer)


@cache
def _array_view() -> Any:
    """Like `numba.carray`, which needs numba's memory manager."""
    from numba import extending, types
    from numba.np.arrayobj import np_cfarray

    def typed(_: Any, pointer: Any, shape: Any) -> Any:
        return types.Array(pointer.dtype, shape.count, "C")(pointer, shape), np_cfarray

    return extending.intrinsic(typed)


def _machine_code(function: Any, name: str) -> bytes | None:
    """An object file that holds the function under `name`, or None if it cannot run without numba."""
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = name
    for part in (*module.functions, *module.global_variables):
        if not part.is_declaration and part.name != name:
            part.linkage = "internal"
    # These show that the kernel never raises, and drop the code that would tell Python if it did.
    machine, passes = _machine(), llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needed = [part.name for part in (*module.functions, *module.global_variables) if part.is_declaration]
    alone = all(re.match(r"llvm\.|mem(set|cpy|move)$", symbol) for symbol in needed)
    return machine.emit_object(module) if alone else None


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:4] == zlib.crc32(content[4:]).to_bytes(4):
            return content[4:]
    return None


def _write(path: Path, code: bytes) -> bool:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(zlib.crc32(code).to_bytes(4) + code)
            draft.replace(path)
        return True
    return False


@cache
def _version(source: Path) -> int:
    """Changes with the code and with the processor, since a cluster's nodes share their files."""
    machine = repr((llvm.get_process_triple(), *_processor(), llvmlite.__version__))
    return zlib.crc32(source.read_bytes() + Path(__file__).read_bytes() + machine.encode())


def _processor() -> tuple[str, str]:
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return llvm.get_host_cpu_name(), ""


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*_processor(), opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
