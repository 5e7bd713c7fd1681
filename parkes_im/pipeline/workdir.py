"""Finished work, kept between runs under names that change with anything it depends on.

Values are arrays, numbers, text, and tuples, dicts and our own records of those. Nothing is pickled.
"""

import dataclasses
import errno
import fcntl
import hashlib
import json
import math
import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

import parkes_im
from parkes_im.errors import TaskError
from parkes_im.runtime.output import check_output, staged

_CHUNK = 1 << 20  # bytes that are read at a time
_DIGITS = 24
_PATTERN = "[0-9a-f]" * _DIGITS + ".npz"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    check_output(folder, overwrite=True)
    if folder.is_file():
        raise TaskError(f"{folder}: is a file, and workdir= needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some cluster file systems have no locks
            if error.errno == errno.EWOULDBLOCK:
                raise TaskError(f"{folder}: another run is using it; wait, or give another workdir=") from None
        yield


def entry(folder: Path, *facts: object) -> Path:
    """Where work that follows from these facts, and from this very code, is kept."""
    digest = hashlib.sha256(repr((code_digest(), facts)).encode()).hexdigest()
    return folder.resolve() / f"{digest[:_DIGITS]}.npz"


def is_done(path: Path) -> bool:
    return zipfile.is_zipfile(path)  # its directory comes last, so a file cut short by a power failure is not


def prune(folder: Path, keep: Collection[Path]) -> None:
    """Remove our entries but for `keep`, and what killed workers left. Anything else in the folder stays."""
    for path in set(folder.resolve().glob(_PATTERN)) - set(keep):
        path.unlink()
    for draft in folder.glob(".parkes_im-*"):
        if any(draft.glob(f"new/{_PATTERN}")):
            shutil.rmtree(draft, ignore_errors=True)
    if not keep:
        (folder / ".lock").unlink()
        with suppress(OSError):
            folder.rmdir()


def save(path: Path, values: Mapping[str, Any]) -> None:
    """Each value becomes two members of a zip file: its description, and its arrays end to end."""
    with staged(path, overwrite=True) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, value in values.items():
            with archive.open(f"{name}.arrays", "w", force_zip64=True) as stream:
                tree = _encode(value, stream)
            archive.writestr(f"{name}.json", json.dumps(tree))


def load(path: Path, name: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.arrays") as stream:
            return _decode(json.loads(archive.read(f"{name}.json")), stream)
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        path.unlink()
        raise TaskError(f"{path}: was damaged, and has been removed; run again to redo it") from None


def _encode(value: Any, arrays: IO[bytes]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.write((np.packbits(value) if value.dtype == bool else value.ravel().view("u1")).data)
        return {"array": value.dtype.str, "shape": value.shape}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        fields = {name: _encode(getattr(value, name), arrays) for name in names}
        return {"module": type(value).__module__, "record": type(value).__name__, "fields": fields}
    if isinstance(value, Mapping):
        return {"dict": _encode(tuple(value.items()), arrays)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(tree: Any, arrays: IO[bytes]) -> Any:
    match tree:
        case list():
            return tuple(_decode(item, arrays) for item in tree)
        case {"array": "|b1", "shape": shape}:
            packed = np.frombuffer(arrays.read(-(-math.prod(shape) // 8)), "u1")
            return np.unpackbits(packed, count=math.prod(shape)).view(bool).reshape(shape)
        case {"array": dtype, "shape": shape}:
            values = np.empty(math.prod(shape) * np.dtype(dtype).itemsize, "u1")
            for start in range(0, values.size, _CHUNK):
                values[start : start + _CHUNK] = np.frombuffer(arrays.read(min(_CHUNK, values.size - start)), "u1")
            return values.view(dtype).reshape(shape)
        case {"dict": items}:
            return dict(_decode(items, arrays))
        case {"module": module, "record": name, "fields": fields}:
            kind: Any = getattr(import_module(module), name, None) if module.startswith("parkes_im.") else None
            if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
                raise ValueError(name)
            return kind(**{key: _decode(item, arrays) for key, item in fields.items()})
    return tree


@cache
def code_digest() -> str:
    """A digest of the package, so that an upgrade never mixes old results with new."""
    digest = hashlib.sha256()
    for path in sorted(Path(parkes_im.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".safetensors"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
