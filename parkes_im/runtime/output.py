"""Output that appears whole or not at all."""

import errno
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from parkes_im.errors import TaskError
from parkes_im.runtime.call import running

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staged(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A path of the same name at which to make a file or folder. It becomes `path` if the block ends well."""
    with staged_all([path], overwrite=overwrite, inputs=inputs) as (draft,):
        yield draft


@contextmanager
def staged_all(paths: Sequence[Path], *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[list[Path]]:
    """`staged` for outputs that belong together. An earlier output for which no draft is made is removed.

    The running task's inputs, and any more in `inputs`, are never replaced.
    """
    protected = [*running.get().inputs, *inputs]
    targets = [path.resolve() for path in paths]  # write through a link, and on its target's disk
    for path, target in zip(paths, targets, strict=True):
        if targets.count(target) > 1:
            raise TaskError(f"{path}: is named for two outputs")
        check_output(path, overwrite=overwrite, inputs=protected)
    with ExitStack() as stack:
        benches = [stack.enter_context(_bench(target)) for target in targets]
        drafts = [bench / "new" / path.name for bench, path in zip(benches, paths, strict=True)]
        try:
            yield drafts
        except Exception as error:
            if cause := _lack_of_room(error):
                raise TaskError(f"{paths[0]}: {cause}") from error
            if not isinstance(error, OSError | TaskError):
                raise
            raise _renamed(error, dict(zip(drafts, paths, strict=True))) from error
        moves = []
        for path, bench, draft, target in zip(paths, benches, drafts, targets, strict=True):
            check_output(path, overwrite=overwrite, inputs=protected)  # it may have appeared meanwhile
            moves += _moves(draft, target, bench / "old", protected)
        _commit(moves)


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that may not be written."""
    _check_not_input(path, [*running.get().inputs, *inputs])
    if not path.exists() or (_is_plain_folder(path) and not any(path.iterdir())):
        return
    if not path.is_file() and not path.is_dir():
        raise TaskError(f"{path}: is not a regular file")
    if not overwrite:
        raise TaskError(f"{path}: exists; give overwrite=true to replace it")


def _check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    target = path.resolve()
    for source in filter(Path.exists, inputs):
        if path.exists() and path.samefile(source):
            raise TaskError(f"{path}: is an input, and a task never changes its input")
        inside = _is_table(source) and target.is_relative_to(source.resolve())
        if inside or (_is_table(path) and source.resolve().is_relative_to(target)):
            raise TaskError(f"{path}: overlaps the input {source}, and a task never changes its input")


def _is_table(path: Path) -> bool:
    """Whether a folder is one data set, as a MeasurementSet is."""
    return (path / "table.dat").is_file()


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not _is_table(path)


@contextmanager
def _bench(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`. Those that killed runs on this machine left for it are cleared away."""
    owner = zlib.crc32(os.fsencode(f"{os.uname().nodename}/{target.name}"))
    prefix = f".parkes_im-{owner:08x}-"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for stale in target.parent.glob(f"{prefix}*"):
            if not _is_alive(int(stale.name.split("-")[2])):
                shutil.rmtree(stale / "new", ignore_errors=True)
                if target.exists() or not (stale / "old").exists():  # else it holds the only copy of an earlier output
                    shutil.rmtree(stale, ignore_errors=True)
        bench = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=target.parent))
    except OSError as error:
        cause = "a part of its path is not a folder" if error.errno == errno.EEXIST else error.strerror
        raise TaskError(f"{target}: cannot be written: {cause}") from error
    try:
        (bench / "new").mkdir()
        yield bench
    finally:
        shutil.rmtree(bench, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def _lack_of_room(error: Exception) -> str:
    """The cause, if a write failed for lack of room. HDF5 and NumPy give that only in their messages."""
    if isinstance(error, TaskError):
        return ""
    stated = re.search(r"errno = (\d+)", str(error))
    number = int(stated[1]) if stated else getattr(error, "errno", None)
    if number in _WRITE_ERRORS:
        return os.strerror(number)
    return "No space left to write it" if re.search(r"\d+ requested and \d+ written", str(error)) else ""


def _renamed(error: OSError | TaskError, names: dict[Path, Path]) -> TaskError:
    """The error in terms of the outputs that the user named."""
    message, first = str(error), next(iter(names.values()), "")
    if isinstance(error, OSError):
        message = f"{error.filename or first}: {error.strerror or error}"
    for draft, path in names.items():
        message = message.replace(str(draft), str(path))
    return TaskError(message)


def _moves(draft: Path, target: Path, aside: Path, inputs: list[Path]) -> list[tuple[Path, Path]]:
    """The renames that put a draft in place. A plain folder is only added to, so nothing else in it is lost."""
    _check_not_input(target, inputs)
    if _is_plain_folder(target) and any(target.iterdir()):
        if not _is_plain_folder(draft):
            raise TaskError(f"{target}: is a folder of other files, which will not be replaced")
        aside.mkdir()
        return [
            move for new in sorted(draft.iterdir()) for move in _moves(new, target / new.name, aside / new.name, inputs)
        ]
    moves = [(draft, target)] if draft.exists() else []
    if target.exists() and not (draft.is_file() and target.is_file()):  # one file replaces another in a single step
        moves.insert(0, (target, aside))
    return moves


def _commit(moves: list[tuple[Path, Path]]) -> None:
    """Make every rename, even if Ctrl-C comes between two: what is set aside would otherwise be lost."""
    for done, (source, destination) in enumerate(moves):
        try:
            source.replace(destination)
        except KeyboardInterrupt:
            _commit(moves[done + (not source.exists()) :])
            raise
